//! Judges a run from its log alone. Nothing here calls the code under test, but to decode row ids.

mod ancestors;
mod catalog;
mod columns;
mod commits;
mod errors;
mod history;
mod indices;
mod inquiries;
mod isolation;
mod lives;
mod manifest;
mod partitions;
mod reads;
mod row_ids;
mod serializability;
mod windows;

use std::fmt;

use history::{History, Version};
pub(crate) use manifest::{TORN, attempt_in, named_files, table_id};
pub(crate) use windows::outgrown;

use crate::log::{Edit, Log};
use crate::scenario::{Role, Scenario};

/// Something that Tiltyard promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarantee {
    /// G1: each version has one winner, which is never replaced.
    OneWinner,
    /// G2: a commit is in the history once if it was acknowledged, and never if it failed.
    ExactlyOnce,
    /// G3: readers see whole, current snapshots, and commits over several tables are atomic.
    WholeSnapshots,
    /// G4: each version has the right rows, and each conflict a real rival.
    Isolation,
    /// G6: maintenance changes no rows and removes nothing that is needed.
    SafeMaintenance,
    /// G8: a failure is not passed off as absence, as a lost race or as damage.
    HonestErrors,
    /// G9: the commits that declare their reads can be put in one order with all others.
    Serializable,
    /// Every call ends without a panic, and succeeds once faults have stopped.
    Progress,
}

/// A broken guarantee.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which one.
    pub guarantee: Guarantee,
    /// What happened.
    pub details: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.guarantee, self.details)
    }
}

type Verdict<T = ()> = Result<T, Violation>;

/// Returns a violation of the named guarantee unless the condition holds.
macro_rules! require {
    ($holds:expr, $guarantee:ident, $($details:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            let guarantee = $crate::Guarantee::$guarantee;
            return Err($crate::Violation { guarantee, details: format!($($details)+) });
        }
    };
}
use require;

/// A run, with the history of each table worked out.
struct Evidence<'a> {
    scenario: &'a Scenario,
    log: &'a Log,
    tables: Vec<History>,
}

impl Evidence<'_> {
    /// What the calls that a version of `table` holds were meant to do to it, each with its call.
    fn edits(&self, table: usize, version: &Version) -> impl Iterator<Item = (usize, &Edit)> {
        let edits =
            version.calls.iter().flat_map(|call| self.log.commits[*call].edits.iter().map(|edit| (*call, edit)));
        edits.filter(move |(_, edit)| edit.table == table)
    }

    /// Whether the version settles a displaced commit against the outsiders' versions.
    fn is_repair(&self, version: &Version) -> bool {
        version.follows_displaced_tag && version.calls.iter().any(|call| self.log.commits[*call].edits.len() > 1)
    }
}

/// Finds the first violation, if there is one.
pub(crate) fn check(scenario: &Scenario, log: &Log) -> Verdict {
    catalog::check(log)?;
    if scenario.has(Role::Dropper) {
        return lives::check(scenario, log);
    }
    let tables = (0..log.roots.len()).map(|table| History::replay(scenario, log, table)).collect::<Verdict<_>>()?;
    let evidence = Evidence { scenario, log, tables };
    commits::check(&evidence)?;
    inquiries::check(&evidence)?;
    ancestors::check(&evidence)?;
    if scenario.partitioned {
        return reads::check(&evidence).and_then(|()| partitions::check(&evidence));
    }
    isolation::check(&evidence)?;
    columns::check(&evidence)?;
    indices::check(&evidence)?;
    row_ids::check(&evidence)?;
    serializability::check(&evidence)?;
    reads::check(&evidence)?;
    errors::check(&evidence)
}
