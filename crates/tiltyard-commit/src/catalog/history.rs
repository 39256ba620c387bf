//! What a catalog remembers: its commits, and the states that times and tags stand for.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::storage::side_by_side;
use crate::table::history::rfc3339;
use crate::{Error, Name, Result, Snapshot, Subject, Table};

/// The past of a [`Catalog`]. What a catalog cannot keep is [`Error::Unsupported`].
#[async_trait]
pub trait CatalogHistory: Send + Sync {
    /// The commits below the position `before`, newest first: up to `limit` of them, and any that share the last
    /// one's position. Only the end of the log gives none.
    async fn log(&self, before: Option<u64>, limit: usize) -> Result<Vec<CatalogCommit>>;

    /// The versions that these tables had, or with no names all tables. They split no transaction.
    ///
    /// A name stands for the table that had it then, and failing that for the one that has it now. It is
    /// [`Error::NotFound`] if one of them has been dropped since, or cleanup has removed its version.
    async fn state(&self, past: &Past, names: &[Name]) -> Result<Vec<PastTable>>;

    /// Names the present state of all tables, and keeps it from cleanup. An existing tag is not moved.
    async fn create_tag(&self, name: &str) -> Result<CatalogTag>;

    /// All tags, in the order of their names.
    async fn tags(&self) -> Result<Vec<CatalogTag>>;

    /// Removes a tag, which leaves its versions to cleanup.
    async fn delete_tag(&self, name: &str) -> Result<()>;
}

/// An earlier state of a catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Past {
    /// The one that this tag names.
    Tag(String),
    /// The one after the last commit that the log has at or before this time.
    Time(SystemTime),
}

impl From<&str> for Past {
    fn from(tag: &str) -> Self {
        Self::Tag(tag.to_owned())
    }
}

impl From<SystemTime> for Past {
    fn from(time: SystemTime) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Past {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(name) => write!(f, "tag {name}"),
            Self::Time(time) => f.write_str(&rfc3339(*time)),
        }
    }
}

/// One entry of a catalog's log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CatalogCommit {
    /// Its place in the log. Commits that were decided together share it, and their time.
    pub position: u64,
    /// When it was decided. The log's time never goes back, whatever the writers' clocks say.
    pub time: SystemTime,
    /// The name of the token that a server took it from, or else what it says itself.
    pub author: Option<String>,
    /// Its label.
    pub message: Option<String>,
    /// The versions that it made, under the names that their tables had.
    pub tables: BTreeMap<Name, u64>,
    /// What it did to names.
    pub names: Vec<NameChange>,
}

impl CatalogCommit {
    /// An entry that says nothing yet.
    pub fn new(position: u64, time: SystemTime) -> Self {
        Self { position, time, author: None, message: None, tables: BTreeMap::new(), names: Vec::new() }
    }
}

/// A change to the names in a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all")]
pub enum NameChange {
    /// It was created, declared or registered.
    AddTable {
        name: Name,
    },
    /// It was dropped or deregistered.
    RemoveTable {
        name: Name,
    },
    RenameTable {
        name: Name,
        to: Name,
    },
    CreateNamespace {
        name: Name,
    },
    DropNamespace {
        name: Name,
    },
    CreateTag {
        name: String,
    },
    DeleteTag {
        name: String,
    },
    /// One that a later release has logged.
    #[serde(other)]
    Other,
}

impl fmt::Display for NameChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddTable { name } => write!(f, "added table {name}"),
            Self::RemoveTable { name } => write!(f, "removed table {name}"),
            Self::RenameTable { name, to } => write!(f, "renamed {name} to {to}"),
            Self::CreateNamespace { name } => write!(f, "created namespace {name}"),
            Self::DropNamespace { name } => write!(f, "dropped namespace {name}"),
            Self::CreateTag { name } => write!(f, "created tag {name}"),
            Self::DeleteTag { name } => write!(f, "deleted tag {name}"),
            Self::Other => f.write_str("a change that this release does not know"),
        }
    }
}

/// A name for one state of all of a catalog's tables.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CatalogTag {
    /// The name.
    pub name: String,
    /// When it was made.
    pub time: SystemTime,
    /// The versions, under the names that their tables had.
    pub tables: BTreeMap<Name, u64>,
}

impl CatalogTag {
    /// A tag of these versions.
    pub fn new(name: String, time: SystemTime, tables: BTreeMap<Name, u64>) -> Self {
        Self { name, time, tables }
    }
}

/// One table in an earlier state of a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastTable {
    /// The name that it had.
    pub name: Name,
    /// The name that it has.
    pub now: Name,
    /// The version that it had.
    pub version: u64,
    /// Tells that version from one of a later table of the same name.
    transaction_id: Option<String>,
}

impl PastTable {
    /// The table that was called `name`, at `version`.
    pub fn new(name: Name, now: Name, version: &Snapshot) -> Self {
        let transaction_id = version.manifest().transaction_id().map(str::to_owned);
        Self { name, now, version: version.version(), transaction_id }
    }

    /// The error for an earlier state whose tables were looked for while names changed.
    pub fn renamed(past: &Past) -> Error {
        Error::unavailable(format!("a table of {past} has been renamed or dropped just now"))
    }

    /// The error for a table of an earlier state that is no longer in the catalog.
    pub fn dropped(name: &Name, past: &Past) -> Error {
        let remedy = "it has been dropped since; to do without it, name the tables that you want";
        Error::not_found(Subject::Table, format_args!("{name} of {past} ({remedy})"))
    }
}

impl dyn Catalog + '_ {
    /// Opens what [`CatalogHistory::state`] finds.
    pub async fn checkout(&self, past: &Past, names: &[Name]) -> Result<Vec<(PastTable, Table, Snapshot)>> {
        let open = async |then: PastTable| {
            let table = self.table(&then.now).await?;
            let version = table.checkout(then.version).await?;
            if version.manifest().transaction_id() != then.transaction_id.as_deref() {
                return Err(PastTable::dropped(&then.name, past));
            }
            Ok((then, table, version))
        };
        let state = self.history()?.state(past, names).await?;
        match side_by_side(state.iter().cloned().map(open).collect()).await {
            Err(Error::NotFound { .. }) if self.history()?.state(past, names).await? != state => {
                Err(PastTable::renamed(past))
            }
            opened => opened,
        }
    }
}
