//! How much the runs did.

use std::collections::BTreeMap;
use std::fmt;

use tiltyard_commit::Error;

use crate::log::Commit;
use crate::scenario::{Backend, Fault, Scenario};
use crate::world::State;

/// Counts over one run or many.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Runs, by backend.
    pub seeds: BTreeMap<Backend, u64>,
    /// Calls to commit, by how they ended.
    pub commits: BTreeMap<&'static str, u64>,
    /// Acknowledged commits that took a rarer way through the engine.
    pub ways: BTreeMap<&'static str, u64>,
    /// Faults, by kind.
    pub faults: BTreeMap<Fault, u64>,
    /// Requests to storage, stores and locks.
    pub requests: u64,
}

impl Tally {
    pub(crate) fn of(scenario: &Scenario, state: &State) -> Self {
        let mut commits = BTreeMap::new();
        add(&mut commits, state.log.commits.iter().map(|commit| (ending(commit), 1)));
        let mut ways = BTreeMap::new();
        let acknowledged = state.log.commits.iter().filter(|commit| ending(commit).starts_with("acknowledged"));
        add(&mut ways, acknowledged.filter_map(|commit| Some((way(scenario, commit)?, 1))));
        let seeds = [(scenario.backend, 1)].into();
        Self { seeds, commits, ways, faults: state.faults.clone(), requests: state.requests }
    }

    /// Counts `other` in.
    pub fn absorb(&mut self, other: Self) {
        add(&mut self.seeds, other.seeds);
        add(&mut self.commits, other.commits);
        add(&mut self.ways, other.ways);
        add(&mut self.faults, other.faults);
        self.requests += other.requests;
    }
}

fn add<K: Ord>(counts: &mut BTreeMap<K, u64>, more: impl IntoIterator<Item = (K, u64)>) {
    for (key, count) in more {
        *counts.entry(key).or_default() += count;
    }
}

fn ending(commit: &Commit) -> &'static str {
    match commit.answer.as_ref().map(|(_, answer)| answer) {
        Some(Ok(receipts)) if receipts.iter().any(|receipt| receipt.already_applied) => "already applied",
        Some(Ok(receipts)) if receipts.len() > 1 => "acknowledged, several tables",
        Some(Ok(_)) => "acknowledged",
        Some(Err(Error::Conflict(_) | Error::Contended { .. } | Error::AlreadyExists { .. })) => "lost to a rival",
        Some(Err(Error::OutcomeUnknown { .. })) => "outcome unknown",
        Some(Err(_)) => "failed",
        None => "never answered",
    }
}

fn way(scenario: &Scenario, commit: &Commit) -> Option<&'static str> {
    match commit.edits.as_slice() {
        _ if commit.way.is_some() => commit.way,
        edits if commit.lookups.iter().any(|lookup| edits.iter().all(|edit| edit.table != lookup.table)) => {
            Some("resting on another table")
        }
        [_, _, ..] if commit.stagings > 1 => Some("staged again, several tables"),
        _ if commit.stagings > 1 => Some("staged again"),
        [edit] if edit.reserved.is_some() => Some("with a reserved id"),
        _ => scenario.on_disk.then_some("on a file system"),
    }
}

fn section<K: fmt::Debug>(f: &mut fmt::Formatter<'_>, title: &str, counts: &BTreeMap<K, u64>) -> fmt::Result {
    writeln!(f, "{title:<32}{:>12}", counts.values().sum::<u64>())?;
    counts.iter().try_for_each(|(key, count)| writeln!(f, "  {:<30}{count:>12}", format!("{key:?}").trim_matches('"')))
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        section(f, "seeds", &self.seeds)?;
        section(f, "commits", &self.commits)?;
        section(f, "ways", &self.ways)?;
        section(f, "faults", &self.faults)?;
        write!(f, "{:<32}{:>12}", "requests", self.requests)
    }
}
