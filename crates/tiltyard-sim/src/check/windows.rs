//! Which of the protocols' bounded windows and logs a run has outgrown.

use super::manifest;
use crate::log::Log;

pub(crate) fn outgrown(log: &Log) -> impl Iterator<Item = &'static str> {
    let (mut table, mut catalog, mut has_archive, mut has_children, mut has_receipts) = (0, 0, false, false, false);
    for change in &log.changes {
        let (Some((folder, path)), Some(bytes)) = (change.path.as_ref().split_once('/'), &change.contents) else {
            continue;
        };
        let highest = if folder == "__manifest" { &mut catalog } else { &mut table };
        *highest = manifest::version_at(path).unwrap_or(0).max(*highest);
        has_receipts |= path.starts_with("_tiltyard/receipts/");
        if path.starts_with("_tiltyard/keys/") {
            // A node has the ids of 16 children, and then 23 bytes for each key.
            has_archive |= bytes.len() > 256 + 1024 * 23;
            has_children |= bytes.iter().take(256).any(|byte| *byte != 0);
        }
    }
    let windows = [
        ("a table's commit log", table > 100),
        ("the keys in a manifest", has_archive),
        ("a node of the key archive", has_children),
        ("the server's receipts", has_receipts && table > 128),
        ("the catalog log's summary", catalog > 128),
        ("the catalog's own upkeep", catalog > 256),
    ];
    windows.into_iter().filter_map(|(window, is_outgrown)| is_outgrown.then_some(window))
}
