//! Finds out what landed between two versions, reading as few manifests as it can.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use crate::snapshot::Slot;
use crate::storage::PARALLEL_READS;
use crate::{OperationKind, Result, Snapshot, Storage, commit_log};

/// What is known of a version that someone else committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intervening {
    Did(OperationKind),
    /// The version exists, but its transaction is missing, damaged or newer than this release.
    Unreadable,
    /// Cleanup has removed it. One such entry can stand for a run of older versions too.
    Cleaned,
}

/// The versions after `after`, up to and including `head`.
pub(crate) async fn since(table: &Storage, after: u64, head: &Snapshot) -> Result<BTreeMap<u64, Intervening>> {
    let mut rivals = BTreeMap::new();
    let mut read = vec![head.clone()];
    let mut unvisited = (after.saturating_add(1)..head.version()).rev();
    while !read.is_empty() {
        read.retain(|snapshot| snapshot.version() > after);
        let kinds = try_join_all(read.iter().map(|snapshot| operation_of(table, snapshot))).await?;
        for (snapshot, rival) in read.iter().zip(kinds) {
            rivals.insert(snapshot.version(), rival);
            for entry in commit_log::recent_commits(snapshot.manifest()).rev().take_while(|entry| entry.version > after)
            {
                if let Some(kind) = entry.kind.filter(|_| entry.version < snapshot.version()) {
                    rivals.entry(entry.version).or_insert(Intervening::Did(kind));
                }
            }
        }

        let wanted: Vec<u64> =
            unvisited.by_ref().filter(|version| !rivals.contains_key(version)).take(PARALLEL_READS).collect();
        let slots = wanted.iter().map(|&version| Slot { version, naming: head.naming() });
        read = try_join_all(slots.map(|slot| Snapshot::read(table, slot))).await?.into_iter().flatten().collect();
        // Those that were found are entered again above. If none was, we have reached what cleanup removed.
        rivals.extend(wanted.into_iter().map(|version| (version, Intervening::Cleaned)));
    }
    Ok(rivals)
}

async fn operation_of(table: &Storage, snapshot: &Snapshot) -> Result<Intervening> {
    if let Some(kind) = snapshot.transaction(table).await?.as_ref().and_then(OperationKind::of) {
        return Ok(Intervening::Did(kind));
    }
    // Cleanup removes a manifest before its transaction's file.
    Ok(if table.head(snapshot.path()).await?.is_some() { Intervening::Unreadable } else { Intervening::Cleaned })
}
