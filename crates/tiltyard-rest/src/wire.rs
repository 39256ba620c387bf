//! What client and server both put on the wire. Fields that neither has a use for are left out, and ignored if sent.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tiltyard_commit::{CatalogCommit, CatalogTag, CommitOptions, Name, NameChange};

/// Joins the parts of a name in a URL, unless a request chooses another. Alone, it is the root namespace.
pub(crate) const DELIMITER: &str = "$";

/// How much of an error's message is passed on.
pub(crate) const MAX_MESSAGE_CHARS: usize = 1000;

/// The specification's error codes.
pub(crate) mod code {
    pub(crate) const UNSUPPORTED: u32 = 0;
    pub(crate) const NAMESPACE_NOT_FOUND: u32 = 1;
    pub(crate) const NAMESPACE_EXISTS: u32 = 2;
    pub(crate) const NAMESPACE_NOT_EMPTY: u32 = 3;
    pub(crate) const TABLE_NOT_FOUND: u32 = 4;
    pub(crate) const TABLE_EXISTS: u32 = 5;
    pub(crate) const TAG_NOT_FOUND: u32 = 8;
    pub(crate) const TAG_EXISTS: u32 = 9;
    pub(crate) const VERSION_NOT_FOUND: u32 = 11;
    pub(crate) const INVALID_INPUT: u32 = 13;
    pub(crate) const CONFLICT: u32 = 14;
    pub(crate) const PERMISSION_DENIED: u32 = 15;
    pub(crate) const UNAUTHENTICATED: u32 = 16;
    pub(crate) const UNAVAILABLE: u32 = 17;
    pub(crate) const INTERNAL: u32 = 18;
    pub(crate) const INVALID_TABLE_STATE: u32 = 19;
    pub(crate) const THROTTLED: u32 = 21;
}

/// A request's `context`. The protocol leaves its keys open, so other servers pass over ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Context(Value);

impl Context {
    const DECLARE: &str = "tiltyard.declare";
    const ON_COMMIT: &str = "on_commit";

    /// The field that asks for a new table's name to be taken by its first version, and not by `declare`.
    pub(crate) fn declare_on_commit() -> Value {
        json!({ "context": { Self::DECLARE: Self::ON_COMMIT } })
    }

    #[cfg(feature = "server")]
    pub(crate) fn declares_on_commit(&self) -> bool {
        self.0[Self::DECLARE] == Self::ON_COMMIT
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ErrorBody {
    pub(crate) error: Option<String>,
    pub(crate) code: u32,
}

/// Where one version's manifest is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableVersion {
    pub(crate) version: u64,
    pub(crate) manifest_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) manifest_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) e_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) timestamp_millis: Option<i64>,
}

/// A proposal for a version, alone or in a batch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CreateVersion {
    pub(crate) id: Option<Vec<String>>,
    pub(crate) version: u64,
    pub(crate) manifest_path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) manifest_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) naming_scheme: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) branch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<Context>,
}

/// From `start_version` up to, but without, `end_version`. An end of -1 takes in the latest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct VersionRange {
    pub(crate) start_version: u64,
    pub(crate) end_version: i64,
}

/// A commit that rests on tables which it has only read. It has a route of its own, since other servers would pass over
/// a field that they do not know.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CheckedCommit {
    pub(crate) entries: Vec<CreateVersion>,
    pub(crate) reads: Vec<ReadVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<Context>,
}

/// A table that must still be at this version. 0 stands for there being none.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReadVersion {
    pub(crate) id: Vec<String>,
    pub(crate) version: u64,
    pub(crate) transaction_id: Option<String>,
}

/// An entry of the catalog's log.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LoggedCommit {
    position: u64,
    time_micros: u64,
    author: Option<String>,
    message: Option<String>,
    tables: BTreeMap<Name, u64>,
    names: Vec<NameChange>,
}

/// A tag of the catalog.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Tagged {
    name: String,
    time_micros: u64,
    tables: BTreeMap<Name, u64>,
}

/// Asks for an earlier state, by one of `tag` and `time_micros`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StateRequest {
    pub(crate) tag: Option<String>,
    pub(crate) time_micros: Option<u64>,
    #[serde(default)]
    pub(crate) tables: Vec<Name>,
}

pub(crate) fn micros(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}

pub(crate) fn time(micros: u64) -> SystemTime {
    // Some systems cannot hold a later one.
    const YEAR_10000: u64 = 253_402_300_800_000_000;
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.min(YEAR_10000))
}

impl From<CatalogCommit> for LoggedCommit {
    fn from(CatalogCommit { position, time, author, message, tables, names, .. }: CatalogCommit) -> Self {
        Self { position, time_micros: micros(time), author, message, tables, names }
    }
}

impl From<LoggedCommit> for CatalogCommit {
    fn from(LoggedCommit { position, time_micros, author, message, tables, names }: LoggedCommit) -> Self {
        let mut commit = Self::new(position, time(time_micros));
        (commit.author, commit.message, commit.tables, commit.names) = (author, message, tables, names);
        commit
    }
}

impl From<CatalogTag> for Tagged {
    fn from(CatalogTag { name, time, tables, .. }: CatalogTag) -> Self {
        Self { name, time_micros: micros(time), tables }
    }
}

impl From<Tagged> for CatalogTag {
    fn from(Tagged { name, time_micros, tables }: Tagged) -> Self {
        Self::new(name, time(time_micros), tables)
    }
}

/// The media type of a body of rows.
pub(crate) const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";

/// The terms of a write of rows. They go in the query parameter `terms`, as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Terms {
    keys: Vec<String>,
    sequences: BTreeMap<String, u64>,
    message: String,
    properties: BTreeMap<String, String>,
}

impl Terms {
    pub(crate) fn of(options: &CommitOptions) -> Self {
        Self {
            keys: options.keys().map(Into::into).collect(),
            sequences: options.sequences().map(|(application, number)| (application.into(), number)).collect(),
            message: options.label().into(),
            properties: options.properties().clone(),
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn into_options(self) -> CommitOptions {
        let options = self.keys.into_iter().fold(CommitOptions::default().tag(self.message), CommitOptions::key);
        let options =
            self.sequences.into_iter().fold(options, |all, (application, number)| all.sequence(application, number));
        self.properties.into_iter().fold(options, |all, (key, value)| all.property(key, value))
    }
}

/// What a server did with a write of rows, in the protocol's words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Written {
    /// The version that holds it, perhaps with other writes.
    pub version: u64,
    /// An earlier commit had the same key or sequence number, so this one changed nothing.
    pub already_applied: bool,
    /// Rows that are new.
    pub num_inserted_rows: u64,
    /// Rows that were replaced.
    pub num_updated_rows: u64,
    /// Rows that were removed.
    pub num_deleted_rows: u64,
}
