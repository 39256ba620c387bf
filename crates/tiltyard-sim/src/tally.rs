//! How much the runs did.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tiltyard_commit::Error;

use crate::Branch;
use crate::check::outgrown;
use crate::log::{Commit, Kind};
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
    /// Runs that went beyond a window or a log of the protocols, by which one.
    pub outgrown: BTreeMap<&'static str, u64>,
    /// The branches of the decision functions that were taken.
    pub branches: BTreeSet<Branch>,
    /// Faults, by kind.
    pub faults: BTreeMap<Fault, u64>,
    /// Requests to storage, stores and locks.
    pub requests: u64,
}

impl Tally {
    pub(crate) fn of(scenario: &Scenario, state: &State, branches: BTreeSet<Branch>) -> Self {
        let mut commits = BTreeMap::new();
        add(&mut commits, state.log.commits.iter().map(|commit| (ending(commit), 1)));
        let mut ways = BTreeMap::new();
        let acknowledged = state.log.commits.iter().filter(|commit| ending(commit).starts_with("acknowledged"));
        add(&mut ways, acknowledged.filter_map(|commit| Some((way(scenario, commit)?, 1))));
        let seeds = [(scenario.backend, 1)].into();
        let outgrown = outgrown(&state.log).map(|window| (window, 1)).collect();
        Self { seeds, commits, ways, outgrown, branches, faults: state.faults.clone(), requests: state.requests }
    }

    /// Counts `other` in.
    pub fn absorb(&mut self, other: Self) {
        add(&mut self.seeds, other.seeds);
        add(&mut self.commits, other.commits);
        add(&mut self.ways, other.ways);
        add(&mut self.outgrown, other.outgrown);
        self.branches.extend(other.branches);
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
        [edit] if matches!(edit.kind, Kind::Index(_)) => Some("to an index"),
        edits if edits.iter().any(|edit| matches!(edit.kind, Kind::Alter(_))) => Some("changing columns"),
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
        section(f, "outgrown", &self.outgrown)?;
        let missed: Vec<Branch> = Branch::all().filter(|branch| !self.branches.contains(branch)).collect();
        writeln!(f, "{:<32}{:>12}", "branches not reached", format!("{} of {}", missed.len(), Branch::all().count()))?;
        missed.iter().try_for_each(|branch| writeln!(f, "  {branch}"))?;
        write!(f, "{:<32}{:>12}", "requests", self.requests)
    }
}
