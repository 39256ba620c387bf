//! One consistent set of versions of several tables.
//!
//! The heads cannot be read at one moment, so a commit may show in one and not in another. They are read three times
//! instead. Only a commit that landed between the first and the third reading can be split by the second, and the
//! tables' logs show those: the second reading is raised until it splits none. Tiltyard's writers cannot starve
//! this. Other programs keep no log, so a reading that their commits could have split is taken again.

use std::collections::BTreeSet;

use crate::bounded::try_join_all;
use crate::commit_log::{self, LogEntry};
use crate::snapshot::Slot;
use crate::storage::side_by_side;
use crate::{Error, Result, Snapshot, Subject, Table};

/// Versions of `tables`, in that order, that have every commit over several of them wholly or not at all, and every
/// commit that was acknowledged before this call.
pub async fn snapshot_together(tables: &[Table]) -> Result<Vec<Snapshot>> {
    let Some(first) = tables.first() else { return Ok(Vec::new()) };
    let mut backoff = first.retry_policy().start(first.storage().env());
    loop {
        if let Some(snapshots) = try_once(tables).await? {
            return Ok(snapshots);
        }
        if !backoff.wait().await {
            return Err(Error::contended(first.storage(), backoff.failures()));
        }
    }
}

/// `None` if cleanup removed a version that was needed, or another program's commit may be split.
pub(crate) async fn try_once(tables: &[Table]) -> Result<Option<Vec<Snapshot>>> {
    let heads = || side_by_side(tables.iter().map(Table::latest).collect());
    let versions = |heads: &[Snapshot]| heads.iter().map(Snapshot::version).collect::<Vec<_>>();
    let first = heads().await?;
    if tables.len() == 1 {
        return Ok(Some(first));
    }
    let second = heads().await?;
    if versions(&first) == versions(&second) {
        return Ok(Some(second));
    }
    let third = heads().await?;

    let logs = tables.iter().zip(&first).zip(&third).map(|((table, first), third)| log(table, first, third));
    let Some(logs) = try_join_all(logs).await?.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
    let cut = raise(versions(&second), &logs);
    if may_split_foreign_commit([&versions(&first), &cut, &versions(&third)], &logs) {
        return Ok(None);
    }

    let reads = tables.iter().zip(cut).zip(second.into_iter().zip(third)).map(|((table, version), known)| async move {
        match known {
            (known, _) | (_, known) if known.version() == version => Ok(Some(known)),
            _ => match table.checkout(version).await {
                Err(error) if error.is_not_found(Subject::Version) => Ok(None),
                other => other.map(Some),
            },
        }
    });
    let snapshots = try_join_all(reads).await?.into_iter().collect::<Option<Vec<_>>>();
    let is_genuine = |(snapshot, log): (&Snapshot, &Vec<LogEntry>)| {
        let entry = log.iter().find(|entry| entry.version == snapshot.version());
        entry.is_none_or(|entry| snapshot.transaction_id().map(commit_log::fingerprint) == Some(entry.fingerprint))
    };
    Ok(snapshots.filter(|snapshots| snapshots.iter().zip(&logs).all(is_genuine)))
}

/// The commits up to `last`, reaching back at least to `first`.
async fn log(table: &Table, first: &Snapshot, last: &Snapshot) -> Result<Option<Vec<LogEntry>>> {
    let mut entries: Vec<LogEntry> = commit_log::recent_commits(first.manifest()).collect();
    let mut witness = last.clone();
    loop {
        entries.extend(commit_log::recent_commits(witness.manifest()));
        let start = commit_log::start(witness.manifest());
        if start <= first.version() || start >= witness.version() {
            return Ok(Some(entries));
        }
        match Snapshot::read(table.storage(), Slot { version: start, ..last.slot() }).await? {
            Some(earlier) => witness = earlier,
            None => return Ok(None),
        }
    }
}

/// The lowest versions from `cut` up that split no commit.
fn raise(mut cut: Vec<u64>, logs: &[Vec<LogEntry>]) -> Vec<u64> {
    loop {
        let included: BTreeSet<u64> = (logs.iter().zip(&cut))
            .flat_map(|(log, version)| log.iter().filter(move |entry| entry.version <= *version))
            .map(LogEntry::transaction)
            .collect();
        let needed = logs.iter().zip(&cut).map(|(log, version)| {
            let shared = log.iter().filter(|entry| included.contains(&entry.transaction()));
            shared.map(|entry| entry.version).fold(*version, u64::max)
        });
        let raised: Vec<u64> = needed.collect();
        if raised == cut {
            return cut;
        }
        cut = raised;
    }
}

/// Whether one table has a version that no log explains just below the cut, and another has one just above it. A
/// REST catalog lets other programs commit to several tables at once.
fn may_split_foreign_commit([first, cut, third]: [&[u64]; 3], logs: &[Vec<LogEntry>]) -> bool {
    let tables_with_foreign = |after: &[u64], through: &[u64]| -> Vec<usize> {
        let has_foreign = logs.iter().zip(after).zip(through).map(|((log, after), through)| {
            (after + 1..=*through).any(|version| log.iter().all(|entry| entry.version != version))
        });
        has_foreign.enumerate().filter_map(|(table, has_foreign)| has_foreign.then_some(table)).collect()
    };
    let (below, above) = (tables_with_foreign(first, cut), tables_with_foreign(cut, third));
    below.iter().any(|one| above.iter().any(|other| one != other))
}
