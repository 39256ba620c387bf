//! An operation, and the version that it was worked out on.

mod alteration;
pub(crate) mod operation;
pub(crate) mod summary;
mod table_files;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path;
pub use table_files::{BitmapFiles, KeyCheck, TableFiles};
use tiltyard_format::Manifest;
use uuid::Uuid;

pub use self::alteration::Alteration;
use self::operation::Operation;
use self::summary::Summary;
use crate::{CommitOptions, Intent, Result, Snapshot};

/// A layer that keeps its own books in a table's metadata, as a catalog does in `__manifest`.
#[async_trait]
pub trait Bookkeeper: Debug + Send + Sync {
    /// The keys to set, or with `None` to remove, in the version after `head`. Every attempt asks anew, so the last
    /// answer is the one that lands, and it lands on exactly that head. An error ends the commit.
    async fn entries(&self, head: Option<&Snapshot>) -> Result<BTreeMap<String, Option<String>>>;
}

/// The same entries on any head.
#[async_trait]
impl Bookkeeper for BTreeMap<String, Option<String>> {
    async fn entries(&self, _: Option<&Snapshot>) -> Result<Self> {
        Ok(self.clone())
    }
}

/// One change to one table, ready for [`Table::commit`](crate::Table::commit).
#[derive(Clone, Debug)]
pub struct Transaction {
    pub(crate) base: Option<Snapshot>,
    pub(crate) operation: Operation,
    pub(crate) options: CommitOptions,
    pub(crate) summary: Summary,
    pub(crate) attachments: Vec<(Path, Bytes)>,
    pub(crate) bookkeeper: Option<Arc<dyn Bookkeeper>>,
    pub(crate) files: Arc<dyn TableFiles>,
    pub(crate) staged_at: Option<SystemTime>,
    /// What no earlier commit may have had.
    pub(crate) unique: Vec<String>,
    /// The displaced commit that this one finishes.
    pub(crate) finishes: Option<Uuid>,
    pub(crate) intent: Intent,
    /// The contents of another table, whose files have been copied. They take the place of what the operation leaves.
    pub(crate) copy_of: Option<Arc<Manifest>>,
}

impl Transaction {
    /// `base` is the read version: the one that `operation` was worked out on, or `None` if there was no table.
    pub fn new(base: Option<&Snapshot>, operation: Operation) -> Self {
        Self {
            base: base.cloned(),
            operation,
            options: CommitOptions::default(),
            summary: Summary::default(),
            attachments: Vec::new(),
            bookkeeper: None,
            files: Arc::new(BitmapFiles),
            staged_at: None,
            unique: Vec::new(),
            finishes: None,
            intent: Intent::Commit,
            copy_of: None,
        }
    }

    /// Sets the terms of the commit.
    pub fn with_options(self, options: CommitOptions) -> Self {
        Self { options, ..self }
    }

    /// Says what it does to rows, for the log.
    pub fn with_summary(self, summary: Summary) -> Self {
        Self { summary, ..self }
    }

    /// Has a small file written before the manifest, side by side with the commit's first requests. That saves a round
    /// trip. The engine removes it after a failure only if it is among the [`StagedFiles`](crate::StagedFiles).
    pub fn attach(mut self, path: Path, bytes: Bytes) -> Self {
        self.attachments.push((path, bytes));
        self
    }

    /// Lets `bookkeeper` edit the table's metadata in the same version, whatever the operation.
    pub fn with_bookkeeper(self, bookkeeper: Arc<dyn Bookkeeper>) -> Self {
        Self { bookkeeper: Some(bookkeeper), ..self }
    }

    /// Lets the commit read deletion files of any kind, and bring old tables up to date.
    pub fn with_table_files(self, files: Arc<dyn TableFiles>) -> Self {
        Self { files, ..self }
    }

    /// When the oldest of the operation's files was written, if that was not just now. Past
    /// [`MAX_STAGED_AGE`](crate::MAX_STAGED_AGE) the commit is refused, since cleanup may remove them.
    pub fn staged_at(self, time: SystemTime) -> Self {
        Self { staged_at: Some(time), ..self }
    }

    /// Refuses the commit if the table has ever had one with this `file`, which another process has written. As with
    /// idempotency keys, a restore rewinds that.
    pub fn only_once(mut self, file: impl Into<String>) -> Self {
        self.unique.push(file.into());
        self
    }

    /// The terms of the commit.
    pub fn options(&self) -> &CommitOptions {
        &self.options
    }

    /// The change.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }
}

/// A commit that is in the table, durably.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Committed {
    /// The version that holds the change.
    pub version: u64,
    /// That version, or a later one if the change was already applied.
    pub snapshot: Snapshot,
    /// An earlier commit had the same key or sequence number. This one changed nothing, and its files are unused.
    pub already_applied: bool,
}
