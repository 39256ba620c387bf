//! Everything that the checkers get to see: what storage did, and what clients asked and were told.

use bytes::Bytes;
use object_store::path::Path;
use tiltyard_commit::{Error, Resolution, Snapshot};

use crate::rows::Row;

/// A place in the order of all events.
pub(crate) type Tick = u64;

#[derive(Default)]
pub(crate) struct Log {
    /// Each table's root.
    pub(crate) roots: Vec<Path>,
    pub(crate) changes: Vec<Change>,
    pub(crate) commits: Vec<Commit>,
    pub(crate) reads: Vec<Read>,
    pub(crate) scans: Vec<Scan>,
    pub(crate) tags: Vec<Tag>,
    pub(crate) drops: Vec<Drop>,
    pub(crate) repairs: Vec<Repair>,
    /// The tables that were renamed, each time that it was acknowledged, with the names that still led to them.
    pub(crate) renames: Vec<(usize, Vec<String>)>,
    /// The errors of calls that have no record of their own.
    pub(crate) errors: Vec<Failure>,
    /// When faults had stopped, and their effects had passed.
    pub(crate) calm_since: Option<Tick>,
}

/// A file was written or removed.
pub(crate) struct Change {
    pub(crate) at: Tick,
    pub(crate) path: Path,
    pub(crate) contents: Option<Bytes>,
}

/// One call to commit. It is known by its place in [`Log::commits`].
pub(crate) struct Commit {
    pub(crate) started: Tick,
    pub(crate) edits: Vec<Edit>,
    /// What it rests on.
    pub(crate) lookups: Vec<Lookup>,
    /// The call whose idempotency key this one has.
    pub(crate) key: Option<usize>,
    /// Whether it may only land on its read version.
    pub(crate) exact: bool,
    /// What it is counted as, where its edits do not show that.
    pub(crate) way: Option<&'static str>,
    /// How often it was staged. The edits are those of the last time.
    pub(crate) stagings: u32,
    /// `None` if the client died or stopped waiting.
    pub(crate) answer: Option<(Tick, Result<Vec<Receipt>, Error>)>,
    /// What `Table::resolve` said of an unknown outcome, and when it was asked.
    pub(crate) resolutions: Vec<(Tick, Resolution)>,
}

/// A read of the rows with some keys.
#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    pub(crate) table: usize,
    pub(crate) version: u64,
    pub(crate) keys: std::ops::Range<u32>,
}

/// A call to drop a table.
pub(crate) struct Drop {
    pub(crate) table: usize,
    pub(crate) started: Tick,
    /// The id of the table that it is meant for. `None` if it is for whichever has the name.
    pub(crate) life: Option<String>,
}

/// A commit over several tables conflicted with an outsider's, and was settled.
pub(crate) struct Repair {
    pub(crate) table: usize,
    /// `None` if the commit was given up.
    pub(crate) version: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    /// The id of the table, which tells it from others at the same place.
    pub(crate) life: String,
    pub(crate) version: u64,
    pub(crate) already_applied: bool,
}

/// What a commit is meant to do to one table.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub(crate) table: usize,
    pub(crate) read_version: u64,
    pub(crate) kind: Kind,
    pub(crate) removes: Vec<Row>,
    pub(crate) adds: Vec<Row>,
    /// The id that was set aside for its fragment.
    pub(crate) reserved: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Create,
    Append,
    Delete,
    Upsert,
    Compact,
    Overwrite,
    Restore(u64),
}

/// A call for the latest versions of some tables, as one snapshot, or for a given version of one.
pub(crate) struct Read {
    pub(crate) started: Tick,
    pub(crate) ended: Tick,
    pub(crate) tables: Vec<usize>,
    pub(crate) version: Option<u64>,
    pub(crate) answer: Result<Vec<Seen>, Error>,
}

#[derive(Debug)]
pub(crate) struct Seen {
    pub(crate) life: String,
    pub(crate) version: u64,
    pub(crate) transaction_id: String,
}

/// A read of all partitions as of one version of their anchor.
pub(crate) struct Scan {
    pub(crate) started: Tick,
    pub(crate) ended: Tick,
    pub(crate) version: u64,
    pub(crate) answer: Result<Vec<Row>, Error>,
}

/// A time during which a tag certainly existed.
pub(crate) struct Tag {
    pub(crate) table: usize,
    pub(crate) version: u64,
    pub(crate) from: Tick,
    pub(crate) until: Tick,
}

pub(crate) struct Failure {
    pub(crate) call: &'static str,
    pub(crate) started: Tick,
    pub(crate) ended: Tick,
    pub(crate) table: usize,
    pub(crate) error: Error,
}

pub(crate) const TABLE_ID: &str = "tiltyard.table_id";

pub(crate) fn life_of(version: &Snapshot) -> String {
    version.manifest().table_metadata.get(TABLE_ID).cloned().unwrap_or_default()
}

/// The transaction property by which a version shows which call it holds. Members of a group commit can have no
/// properties, and are known by the rows in their data file.
pub(crate) const CALL_PROPERTY: &str = "call";
