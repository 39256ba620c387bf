//! Everything that the checkers get to see: what storage did, and what clients asked and were told.

use bytes::Bytes;
use object_store::path::Path;
use tiltyard_commit::{Committed, Error, Resolution, Snapshot};
use uuid::Uuid;

use crate::columns::ColumnChange;
use crate::indices::IndexChange;
use crate::rows::Row;

/// A place in the order of all events.
pub(crate) type Tick = u64;

#[derive(Default)]
pub(crate) struct Log {
    /// Each table's root.
    pub(crate) roots: Vec<Path>,
    pub(crate) changes: Vec<Change>,
    pub(crate) commits: Vec<Commit>,
    pub(crate) inquiries: Vec<Inquiry>,
    pub(crate) reads: Vec<Read>,
    pub(crate) scans: Vec<Scan>,
    pub(crate) tags: Vec<Tag>,
    pub(crate) drops: Vec<Drop>,
    /// A table for each repair that has given a commit up, or that has not been heard of again.
    pub(crate) surrenders: Vec<usize>,
    /// The tables that were renamed, each time that it was acknowledged, with the names that still led to them.
    pub(crate) renames: Vec<(usize, Vec<String>)>,
    /// The names that a catalog listed once the storm was over, and that led to no table.
    pub(crate) dangling_names: Vec<String>,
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
    pub(crate) keying: Keying,
    /// Whether a client underneath sends it again until it is answered, so that it can find its own key.
    pub(crate) is_resent: bool,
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

/// One try of a transaction for a version.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) id: Uuid,
    pub(crate) version: u64,
}

/// What `Table::resolve` told a client of an attempt that was not its own.
pub(crate) struct Inquiry {
    pub(crate) table: usize,
    pub(crate) attempt: Attempt,
    pub(crate) answer: Resolution,
}

/// How a call makes sure that it is applied once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Keying {
    #[default]
    Key,
    /// Beside the key, it has a sequence number that no other call has.
    KeyAndMore,
    /// It commits a set of fragments, which no table takes twice.
    FragmentSet,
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

#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    /// The id of the table, which tells it from others at the same place.
    pub(crate) life: String,
    pub(crate) version: u64,
    pub(crate) already_applied: bool,
}

impl From<Committed> for Receipt {
    fn from(Committed { version, snapshot, already_applied, .. }: Committed) -> Self {
        Self { life: life_of(&snapshot), version, already_applied }
    }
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
    /// The columns that its rows have values for.
    pub(crate) columns: Vec<usize>,
    /// Whether the table is left alone if it is still at the read version, as in the restore of a catalog.
    pub(crate) is_conditional: bool,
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
    Alter(ColumnChange),
    Index(IndexChange),
}

/// A call for the latest versions of some tables, as one snapshot, or for a given version of one.
pub(crate) struct Read {
    pub(crate) started: Tick,
    pub(crate) ended: Tick,
    pub(crate) tables: Vec<usize>,
    pub(crate) version: Option<u64>,
    /// No call that began later may show in it.
    pub(crate) as_of: Tick,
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
