//! G2: what each caller was told is what happened.

use std::collections::BTreeMap;

use object_store::path::Path;
use tiltyard_commit::format::pb::transaction::Operation;
use tiltyard_commit::{Error, Resolution};

use super::history::{History, Version};
use super::{Evidence, Guarantee, Verdict, Violation, require};
use crate::log::{Commit, Edit, Receipt, Tick};
use crate::scenario::Role;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    let mut applied_keys = BTreeMap::new();
    for (call, commit) in evidence.log.commits.iter().enumerate() {
        let landed = where_landed(evidence, call, commit)?;
        if let Some(key) = commit.key.filter(|_| landed.is_some()) {
            let twin = applied_keys
                .insert(key, call)
                .filter(|twin| !was_undone(evidence, *twin) && !was_undone(evidence, call));
            require!(twin.is_none(), ExactlyOnce, "call {call} was applied, and so was {twin:?} with its key");
        }
        match &commit.answer {
            None => {}
            Some((at, Ok(receipts))) => check_receipts(evidence, call, *at, receipts, landed.as_deref())?,
            Some((_, Err(Error::OutcomeUnknown { table, version, .. }))) => {
                let as_said = landed.as_ref().is_none_or(|landed| landed.contains(version))
                    || commit.is_resent
                    || evidence.scenario.displaces();
                require!(as_said, ExactlyOnce, "call {call} could only be version {version}, but is {landed:?}");
                // An answer is of one table, and a commit that was given up there stays in the others.
                let lacks_it = |(root, history): (&Path, &History)| {
                    table.ends_with(root.as_ref()) && history.holding(call).next().is_none()
                };
                let is_missing =
                    was_given_up(evidence, commit) && evidence.log.roots.iter().zip(&evidence.tables).any(lacks_it);
                check_resolutions(evidence, call, commit, landed.is_some() && !is_missing)?;
            }
            Some((_, Err(Error::PartiallyApplied { .. }))) if evidence.scenario.displaces() => {
                let is_settled = landed.is_some() || was_given_up(evidence, commit);
                require!(is_settled, WholeSnapshots, "call {call} passed its commit point, but is in no table");
            }
            Some((_, Err(error))) => {
                require!(landed.is_none(), ExactlyOnce, "call {call} is version {landed:?}, but failed: {error}");
            }
        }
    }
    Ok(())
}

/// The version of each of its tables that holds the call, unless none does.
fn where_landed(evidence: &Evidence<'_>, call: usize, commit: &Commit) -> Verdict<Option<Vec<u64>>> {
    let mut landed = Vec::new();
    for edit in &commit.edits {
        let versions: Vec<u64> = evidence.tables[edit.table].holding(call).collect();
        require!(versions.len() <= 1, ExactlyOnce, "call {call} is in versions {versions:?} of table {}", edit.table);
        landed.extend(versions);
    }
    let is_whole = |edit: &Edit| {
        evidence.tables[edit.table].holding(call).next().is_some() || was_unchanged(evidence, commit, edit)
    };
    let is_atomic = landed.is_empty() || commit.edits.iter().all(is_whole) || was_given_up(evidence, commit);
    require!(is_atomic, WholeSnapshots, "call {call} is in only {} of its {} tables", landed.len(), commit.edits.len());
    Ok((!landed.is_empty()).then_some(landed))
}

/// Whether another program's cleanup can have removed what it took to finish the commit.
fn was_given_up(evidence: &Evidence<'_>, commit: &Commit) -> bool {
    let has_surrendered = commit.edits.iter().any(|edit| evidence.log.surrenders.contains(&edit.table));
    has_surrendered && evidence.scenario.has(Role::ForeignCleaner)
}

/// Whether the table had no need of its part in the restore of a catalog.
fn was_unchanged(evidence: &Evidence<'_>, commit: &Commit, edit: &Edit) -> bool {
    let next = evidence.tables[edit.table].get(edit.read_version + 1);
    edit.is_conditional && next.is_none_or(|next| next.landed > commit.started)
}

/// Whether a repair has taken an outsider's call out of its table again, and so its key.
fn was_undone(evidence: &Evidence<'_>, call: usize) -> bool {
    let [edit] = evidence.log.commits[call].edits.as_slice() else { return false };
    let history = &evidence.tables[edit.table];
    let goes_behind =
        |repair: &Version, number| matches!(&repair.operation, Some(Operation::Restore(to)) if to.version < number);
    let mut repairs = history.holding(call).flat_map(|number| {
        history.after(number).iter().filter(move |it| evidence.is_repair(it) && goes_behind(it, number))
    });
    repairs.any(|repair| repair.rows.iter().all(|row| row.call as usize != call))
}

fn check_receipts(
    evidence: &Evidence<'_>,
    call: usize,
    answered: Tick,
    receipts: &[Receipt],
    landed: Option<&[u64]>,
) -> Verdict {
    let commits = &evidence.log.commits;
    require!(receipts.len() == commits[call].edits.len(), ExactlyOnce, "call {call} was told only {receipts:?}");
    for (edit, receipt) in commits[call].edits.iter().zip(receipts) {
        let (table, number) = (edit.table, receipt.version);
        let version = evidence.tables[table].get(number).ok_or_else(|| Violation {
            guarantee: Guarantee::ExactlyOnce,
            details: format!("call {call} was told of version {number}, which table {table} never had"),
        })?;
        if edit.is_conditional && number == edit.read_version {
            let is_true = was_unchanged(evidence, &commits[call], edit);
            require!(is_true, ExactlyOnce, "call {call} was wrongly told that table {table} was unchanged");
        } else if receipt.already_applied {
            let key = commits[call].key;
            // A repair takes the keys of the rows that it keeps for its own.
            let kept = version.rows.iter().filter(|_| evidence.is_repair(version)).map(|row| row.call as usize);
            let has_twin = version
                .calls
                .iter()
                .copied()
                .chain(kept)
                .any(|twin| commits.get(twin).is_some_and(|twin| twin.key == key));
            require!(
                key.is_some() && has_twin,
                ExactlyOnce,
                "version {number} of table {table} lacks the key of call {call}"
            );
            let is_true = landed.is_none() || commits[call].is_resent;
            require!(is_true, ExactlyOnce, "call {call} was told that it changed nothing, but is {landed:?}");
        } else {
            let is_there = version.calls.contains(&call);
            require!(is_there, ExactlyOnce, "call {call} was wrongly told it is version {number} of table {table}");
            require!(version.landed < answered, ExactlyOnce, "call {call} was acknowledged before it was in place");
        }
    }
    Ok(())
}

fn check_resolutions(evidence: &Evidence<'_>, call: usize, commit: &Commit, landed: bool) -> Verdict {
    for (asked, resolution) in &commit.resolutions {
        let is_true = match resolution {
            Resolution::Committed => landed,
            Resolution::NotCommitted => !landed,
            // The last client asks after there has been a further commit to every table.
            Resolution::Pending => evidence.log.calm_since.is_none_or(|calm| *asked < calm),
            _ => commit
                .edits
                .iter()
                .flat_map(|edit| &evidence.tables[edit.table].versions)
                .any(|version| version.removed < Tick::MAX),
        };
        require!(is_true, ExactlyOnce, "call {call} was wrongly resolved as {resolution:?}");
    }
    Ok(())
}
