//! The guarantees where tables are dropped and created again. Each table that a place has had is a *life*.
//!
//! A life begins with a version 1, and ends when its latest manifest is removed. Whatever arrives for it after that is a
//! stray, of which nothing is promised but that it leaves the next life alone.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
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
    /// When a drop first left its note, just before it removes the latest manifest.
    noted: Tick,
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
            let lives = &places[*table];
            let Some(nth) = lives.iter().position(|life| life.spans(read.started, read.ended)) else { continue };
            let life = &lives[nth];
            // A drop takes effect somewhere between its note and the removal. A reader that may not write cannot help
            // that along, and goes straight to the next table.
            let may_be_over = life.noted < read.ended && life.ended < Tick::MAX;
            let is_later = |id: &String| lives[..nth].iter().all(|earlier| earlier.id != *id);
            let is_right = match &read.answer {
                Ok(seen) => seen[position].life == life.id || may_be_over && is_later(&seen[position].life),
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
                || scenario.has(Role::ForeignCleaner) && log.surrenders.contains(&table)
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
    let (mut slots, mut begun) = (BTreeMap::<u64, &Bytes>::new(), BTreeSet::new());
    for change in &log.changes {
        let Some(path) = change.path.as_ref().strip_prefix(&root) else { continue };
        let current = lives.last_mut().filter(|life| life.ended == Tick::MAX);
        match (manifest::version_at(path), &change.contents) {
            (None, Some(bytes)) => {
                files.insert(path, bytes);
                let note = path.strip_prefix("_tiltyard/drops/").filter(|note| !note.contains("-files-"));
                if let Some(life) = current.filter(|life| note.is_some_and(|note| note.starts_with(&life.id))) {
                    life.noted = life.noted.min(change.at);
                }
            }
            (None, None) => {
                files.remove(path);
                let is_kept =
                    |life: &&mut Life| life.acknowledged < Tick::MAX && !is_folder_removal(log, table, change.at);
                current.filter(is_kept).map_or(Ok(()), |life| life.history.file_removed(path))?;
            }
            (Some(number), Some(bytes)) => {
                slots.insert(number, bytes);
                if let Some(life) = current.filter(|life| life.id == manifest::table_id(bytes)) {
                    life.history.manifest_written(number, bytes, change.at, &files)?;
                }
            }
            (Some(number), None) => {
                let id = slots.remove(&number).map(|bytes| manifest::table_id(bytes));
                match current.filter(|life| Some(&life.id) == id.as_ref()) {
                    Some(life) if number < life.history.versions.len() as u64 => {
                        life.history.manifest_removed(number, change.at, 1)?;
                    }
                    Some(life) => {
                        let mut drops = log.drops.iter().filter(|drop| drop.table == table && drop.started < change.at);
                        let is_meant = drops.any(|drop| drop.life.as_ref().is_none_or(|id| *id == life.id));
                        let is_stillborn = life.acknowledged == Tick::MAX;
                        require!(is_meant || is_stillborn, SafeMaintenance, "table {table} was destroyed: {}", life.id);
                        life.ended = change.at;
                    }
                    None => {}
                }
            }
        }

        // A version 1 may have arrived while the life before was ending, or below one of its strays.
        let Some(first) = slots.get(&1).filter(|_| lives.iter().all(|life| life.ended < Tick::MAX)) else { continue };
        let id = manifest::table_id(first);
        let acknowledged = acknowledged.get(id.as_str()).copied();
        let is_whole = manifest::named_files(first).iter().all(|file| files.contains_key(file.as_str()));
        if is_whole && (slots.len() == 1 || acknowledged.is_some()) && begun.insert(id.clone()) {
            let mut history = History::new(table);
            history.manifest_written(1, first, change.at, &files)?;
            let acknowledged = acknowledged.unwrap_or(Tick::MAX);
            lives.push(Life { id, history, acknowledged, noted: Tick::MAX, ended: Tick::MAX });
        }
    }
    Ok(lives)
}

/// Whether nothing but changes have happened since a drop began, as when it removes the whole folder at once.
fn is_folder_removal(log: &Log, table: usize, at: Tick) -> bool {
    log.drops.iter().rfind(|drop| drop.table == table && drop.started < at).is_some_and(|drop| {
        let between = log.changes.iter().filter(|change| (drop.started..at).contains(&change.at));
        between.count() as u64 == at - drop.started - 1
    })
}
