//! Checks every interleaving of the commit protocols, within a small scope.
//!
//! The models spell out the writes, one step each. What an answer means is left to the functions in
//! `tiltyard_commit::protocol`, which the shipped code calls too. Any client can stop for any time before any step, and
//! so for ever, which covers its crashes and its late writes.
//!
//! ```
//! use tiltyard_model::{Guard, Size, check_all};
//!
//! let mut reports = check_all(Size::Small, Some(Guard::CheckAfterPut));
//! assert!(reports.any(|report| report.violation.is_some()));
//! ```

mod catalog;
mod search;
mod table;

pub use search::{Report, Violation};

/// How much to explore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Size {
    /// Takes seconds in a debug build.
    Small,
    /// Has more clients and more faults.
    Large,
}

/// A safeguard that can be taken out, to show that the check then fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Guard {
    /// A commit reads the head after its put.
    CheckAfterPut,
    /// Cleanup waits before it removes a version.
    RemovalDelay,
    /// A request without an answer may yet take effect.
    Doubt,
    /// A deletion says which file it means.
    ConditionalDelete,
    /// Cleanup and drop look whether the table is still the same one, after they have listed it.
    SameTable,
    /// A newest manifest that does not follow the one below it is examined.
    Strays,
    /// A catalog grants no version that it has a record of.
    Record,
    /// A catalog looks at a table's storage, for the versions whose records it has retired.
    StorageCheck,
    /// A catalog checks the tables that a commit has only read.
    ReadCheck,
    /// A displaced commit over several tables is made again on top.
    CommitOnTop,
    /// Whoever does that first looks whether another has.
    FinishOnce,
}

/// Checks one scope after the other, with all guards or `without` one.
pub fn check_all(size: Size, without: Option<Guard>) -> impl Iterator<Item = Report> {
    let is_of_tables = |guard| {
        use Guard::*;
        matches!(guard, CheckAfterPut | RemovalDelay | Doubt | ConditionalDelete | SameTable | Strays)
    };
    let tables = table::scopes(size, without).filter(move |_| without.is_none_or(is_of_tables));
    let catalogs = catalog::scopes(size, without).filter(move |_| !without.is_some_and(is_of_tables));
    tables.map(search::check).chain(catalogs.map(search::check))
}
