//! G3: readers see versions of the history, no older than what anyone had been told, and split no commit.

use super::{Evidence, Verdict, require};
use crate::log::{Read, Seen, Tick};

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    let known = known_versions(evidence);
    for read in &evidence.log.reads {
        let Ok(snapshots) = &read.answer else { continue };
        require!(snapshots.len() == read.tables.len(), WholeSnapshots, "a snapshot lacks a table: {snapshots:?}");
        for (&table, Seen { version, transaction_id, .. }) in read.tables.iter().zip(snapshots) {
            let is_genuine =
                evidence.tables[table].get(*version).is_some_and(|it| it.transaction_id == *transaction_id);
            require!(is_genuine, WholeSnapshots, "a reader saw a version {version} that table {table} never had");
            let earlier = known[table].iter().filter(|(told, _)| *told < read.started);
            let wanted = read.version.or(earlier.map(|(_, version)| *version).max()).unwrap_or(0);
            let is_right = if read.version.is_some() { *version == wanted } else { *version >= wanted };
            require!(is_right, WholeSnapshots, "a reader saw version {version} of table {table} instead of {wanted}");
            let mut calls = evidence.tables[table].get(*version).into_iter().flat_map(|version| &version.calls);
            let early = calls.find(|call| evidence.log.commits[**call].started > read.as_of);
            require!(early.is_none(), WholeSnapshots, "an earlier state of table {table} has the later call {early:?}");
        }
        check_unsplit(evidence, read, snapshots)?;
    }
    Ok(())
}

/// For each table, when a client was told of which version.
fn known_versions(evidence: &Evidence<'_>) -> Vec<Vec<(Tick, u64)>> {
    let mut known = vec![Vec::new(); evidence.tables.len()];
    for commit in &evidence.log.commits {
        if let Some((at, Ok(receipts))) = &commit.answer {
            commit.edits.iter().zip(receipts).for_each(|(edit, told)| known[edit.table].push((*at, told.version)));
        }
    }
    for read in &evidence.log.reads {
        for (table, seen) in read.tables.iter().zip(read.answer.iter().flatten()) {
            known[*table].push((read.ended, seen.version));
        }
    }
    known
}

fn check_unsplit(evidence: &Evidence<'_>, read: &Read, snapshots: &[Seen]) -> Verdict {
    let commits = evidence.log.commits.iter().enumerate();
    for (call, _) in commits.filter(|(_, commit)| commit.edits.len() > 1 && snapshots.len() > 1) {
        let shows = read.tables.iter().zip(snapshots).filter_map(|(table, seen)| {
            evidence.tables[*table].holding(call).next().map(|version| version <= seen.version)
        });
        let shows: Vec<bool> = shows.collect();
        let is_split = shows.contains(&true) && shows.contains(&false);
        require!(!is_split, WholeSnapshots, "a snapshot has only part of call {call}: {snapshots:?}");
    }
    Ok(())
}
