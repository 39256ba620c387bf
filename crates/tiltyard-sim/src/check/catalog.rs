//! A catalog's names are safe from, and for, clients that do things their own way.

use std::collections::{BTreeMap, BTreeSet};

use super::{Verdict, manifest, require};
use crate::log::Log;

pub(super) fn check(log: &Log) -> Verdict {
    for (table, given_up) in &log.renames {
        require!(given_up.is_empty(), SafeMaintenance, "after a rename, {given_up:?} still led to table {table}");
    }
    let dangling = &log.dangling_names;
    require!(dangling.is_empty(), WholeSnapshots, "{dangling:?} are listed, and cannot be opened");
    check_idle_clients(log)
}

/// pylance commits on the version that it has open, whenever it can read that one's rows and the next slot is empty.
fn check_idle_clients(log: &Log) -> Verdict {
    let (mut rows_of, mut removed) = (BTreeMap::new(), BTreeSet::new());
    for change in &log.changes {
        let Some(path) = change.path.as_ref().strip_prefix("__manifest/") else { continue };
        match (manifest::version_at(path), &change.contents) {
            (version, Some(bytes)) => {
                if let Some(version) = version {
                    let files = manifest::named_files(bytes).into_iter().filter(|file| file.starts_with("data/"));
                    rows_of.entry(version).or_insert_with(|| files.collect::<Vec<_>>());
                }
            }
            (version, None) => {
                removed.insert(path);
                let Some(files) = version.and_then(|version| rows_of.get(&(version - 1))) else { continue };
                let is_readable = files.iter().all(|file| !removed.contains(file.as_str()));
                require!(!is_readable, ExactlyOnce, "an idle client can commit into slot {version:?} of the catalog");
            }
        }
    }
    Ok(())
}
