//! G3: each version names the manifests before it. Strays in a row would otherwise hide a later table.

use std::collections::BTreeSet;

use super::history::Version;
use super::{Evidence, Verdict, require};

/// So many strays in a row are promised to be told apart.
const NAMED: usize = 4;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for (table, history) in evidence.tables.iter().enumerate() {
        for version @ Version { number, .. } in &history.versions {
            let entries = version.listed("tiltyard.follows").chain(version.listed("tiltyard.followed"));
            let named: BTreeSet<u64> = entries.filter_map(|entry| entry.split_once(':')?.0.parse().ok()).collect();
            let forgotten = (1..*number).rev().take(NAMED).find(|earlier| !named.contains(earlier));
            require!(forgotten.is_none(), WholeSnapshots, "version {number} of table {table} omits {forgotten:?}");
        }
    }
    Ok(())
}
