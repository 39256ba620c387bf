//! The guarantees where tables are dropped and created again. Each table that a place has had is a *life*.
//!
//! A life begins with a version 1, and ends when its latest manifest is removed. Whatever arrives for it after that is a
//! stray, of which nothing is promised but that it leaves the next life alone.

use std::collections::{BTreeMap, BTreeSet};

use tiltyard_commit::{Error, Subject};

use super::history::{Files, History};
use super::{Verdict, manifest, require};
use crate::log::{Log, Tick};
use crate::scenario::{Role, Scenario};

struct Life {
    id: String,
    history: History,
    /// When a client was first told that it had committed to it.
    acknowledged: Tick,
    ended: Tick,
}

impl Life {
    /// Whether it was certainly the table at its place for all of that time.
    fn spans(&self, from: Tick, to: Tick) -> bool {
        self.acknowledged < from && to < self.ended
    }
}

pub(super) fn check(scenario: &Scenario, log: &Log) -> Verdict {
    let places = (0..log.roots.len()).map(|table| replay(log, table)).collect::<Verdict<Vec<_>>>()?;
    check_commits(scenario, log, &places)?;
    for read in log.reads.iter().filter(|read| read.version.is_none()) {
        for (position, table) in read.tables.iter().enumerate() {
            let Some(life) = places[*table].iter().find(|life| life.spans(read.started, read.ended)) else { continue };
            let is_right = match &read.answer {
                Ok(seen) => seen[position].life == life.id,
                Err(error) => read.tables.len() > 1 || !error.is_not_found(Subject::Table),
            };
            require!(is_right, WholeSnapshots, "a reader of table {table} missed {}: {:?}", life.id, read.answer);
        }
    }
    Ok(())
}

fn check_commits(scenario: &Scenario, log: &Log, places: &[Vec<Life>]) -> Verdict {
    for (call, commit) in log.commits.iter().enumerate() {
        let mut tables_that_have_it = 0;
        for (position, table) in commit.edits.iter().map(|edit| edit.table).enumerate() {
            let holders = places[table].iter().flat_map(|life| life.history.holding(call).map(move |at| (life, at)));
            let holders: Vec<(&Life, u64)> = holders.filter(|(life, _)| life.ended == Tick::MAX).collect();
            require!(holders.len() <= 1, ExactlyOnce, "call {call} is in table {table} more than once");
            tables_that_have_it += holders.len();
            match &commit.answer {
                Some((at, Ok(receipts))) if !receipts[position].already_applied => {
                    let (id, number) = (&receipts[position].life, receipts[position].version);
                    let life = places[table].iter().find(|life| life.id == *id);
                    let is_there = life.is_some_and(|life| life.history.holding(call).any(|at| at == number));
                    let is_stray = life.is_some_and(|life| life.ended < *at)
                        && !places[table].iter().any(|life| life.spans(commit.started, *at));
                    require!(is_there || is_stray, ExactlyOnce, "call {call} is not version {number} of {id}");
                }
                Some((_, Err(error))) if !error.may_have_committed() => {
                    require!(holders.is_empty(), ExactlyOnce, "call {call} is in table {table}, but failed: {error}");
                    let is_calm = log.calm_since.is_some_and(|calm| commit.started > calm);
                    let is_of_a_stray = matches!(error, Error::NotFound { .. } | Error::Conflict(_))
                        && !places[table].iter().any(|life| life.spans(commit.started, Tick::MAX - 1));
                    require!(!is_calm || is_of_a_stray, Progress, "call {call} failed after the storm: {error}");
                }
                _ => {}
            }
        }
        let may_lack_it = |table: usize| {
            log.drops.iter().any(|drop| drop.table == table)
                || scenario.has(Role::ForeignCleaner) && log.repairs.iter().any(|repair| repair.table == table)
        };
        let needed = commit.edits.iter().filter(|edit| !may_lack_it(edit.table)).count();
        let is_atomic = tables_that_have_it == 0 || tables_that_have_it >= needed;
        require!(is_atomic, WholeSnapshots, "call {call} is in only {tables_that_have_it} of its tables");
    }
    Ok(())
}

fn replay(log: &Log, table: usize) -> Verdict<Vec<Life>> {
    let mut acknowledged: BTreeMap<&str, Tick> = BTreeMap::new();
    for (at, receipts) in log.commits.iter().filter_map(|commit| commit.answer.as_ref()) {
        for receipt in receipts.iter().flatten() {
            acknowledged.entry(&receipt.life).and_modify(|first| *first = (*first).min(*at)).or_insert(*at);
        }
    }
    let (root, mut files, mut lives) = (format!("{}/", log.roots[table]), Files::new(), Vec::<Life>::new());
    // The id of the table that each slot holds a manifest of, and the ids that have had a version 1.
    let (mut slots, mut begun) = (BTreeMap::<u64, String>::new(), BTreeSet::new());
    for change in &log.changes {
        let Some(path) = change.path.as_ref().strip_prefix(&root) else { continue };
        let current = lives.last_mut().filter(|life| life.ended == Tick::MAX);
        match (manifest::version_at(path), &change.contents, current) {
            (None, Some(bytes), _) => drop(files.insert(path, bytes)),
            (None, None, current) => {
                files.remove(path);
                match current {
                    Some(life) if life.acknowledged == Tick::MAX || may_be_dropped(log, table, life, change.at, false) => {}
                    Some(life) => life.history.file_removed(path)?,
                    None => {}
                }
            }
            (Some(number), Some(bytes), current) => {
                let (id, was_empty) = (manifest::table_id(bytes), slots.is_empty());
                slots.insert(number, id.clone());
                let acknowledged = acknowledged.get(id.as_str()).copied();
                let is_whole = manifest::named_files(bytes).iter().all(|file| files.contains_key(file.as_str()));
                match current {
                    Some(life) if life.id == id => life.history.manifest_written(number, bytes, change.at, &files)?,
                    None if number == 1 && is_whole && (was_empty || acknowledged.is_some()) && begun.insert(id.clone()) => {
                        let mut history = History::new(table);
                        history.manifest_written(number, bytes, change.at, &files)?;
                        lives.push(Life { id, history, acknowledged: acknowledged.unwrap_or(Tick::MAX), ended: Tick::MAX });
                    }
                    _ => {}
                }
            }
            (Some(number), None, current) => {
                let id = slots.remove(&number);
                let Some(life) = current.filter(|life| Some(&life.id) == id.as_ref()) else { continue };
                if number < life.history.versions.len() as u64 {
                    life.history.manifest_removed(number, change.at, 1)?;
                    continue;
                }
                let is_stillborn = life.acknowledged == Tick::MAX;
                let is_meant = is_stillborn || may_be_dropped(log, table, life, change.at, true);
                require!(is_meant, SafeMaintenance, "table {table} was destroyed by a call that was not meant for it");
                life.ended = change.at;
            }
        }
    }
    Ok(lives)
}

/// Whether a drop has begun that can be meant for `life`. Only one that removes the folder at once takes files first.
fn may_be_dropped(log: &Log, table: usize, life: &Life, at: Tick, is_manifest: bool) -> bool {
    let mut drops = log.drops.iter().filter(|drop| drop.table == table && drop.started < at);
    match is_manifest {
        true => drops.any(|drop| drop.life.as_ref().is_none_or(|id| *id == life.id)),
        false => drops.next_back().is_some_and(|drop| {
            let between = log.changes.iter().filter(|change| (drop.started..at).contains(&change.at));
            between.count() as u64 == at - drop.started - 1
        }),
    }
}
