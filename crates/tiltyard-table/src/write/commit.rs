//! A write to one table: its options, and its result.

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use tiltyard_commit::{CommitOptions, Committed, Error, Result, Snapshot, Staging, Table, already_applied};

use super::premises::Premises;
use super::{Change, RowCounts, Staged};
use crate::progress::{Observer, Progress};
use crate::{Dataset, FileVersion};

/// A write that is in the table, durably.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The version that holds the write.
    pub version: u64,
    /// An earlier commit had the same key or sequence number, so this one changed nothing.
    pub already_applied: bool,
    /// What it did to the rows. All zero if it was already applied.
    pub rows: RowCounts,
}

impl Outcome {
    /// That of a write which another process has committed.
    pub fn new(version: u64, already_applied: bool, rows: RowCounts) -> Self {
        Self { version, already_applied, rows }
    }

    pub(crate) fn of(&Committed { version, already_applied, .. }: &Committed, staged: RowCounts) -> Self {
        Self { version, already_applied, rows: if already_applied { RowCounts::default() } else { staged } }
    }
}

/// A write that has not started. Set options on it, then `.await` it.
///
/// It makes exactly one version, even if it changes no row. If it fails, it is not in the table and its files are
/// removed, unless [`Error::may_have_committed`] says otherwise. If it is dropped, the table has all of it or none.
#[derive(Debug)]
#[must_use = "a write does nothing until it is awaited"]
pub struct Write<T = Outcome> {
    table: Table,
    /// `None` if the table is not open, and may not exist.
    dataset: Option<Dataset>,
    staged: Box<Staged>,
    options: CommitOptions,
    output: fn(Dataset, Outcome) -> T,
}

impl Write {
    pub(crate) fn on_dataset(dataset: &Dataset, changes: impl IntoIterator<Item = Change>) -> Self {
        let staged = Box::new(Staged::for_dataset(dataset, changes));
        Self {
            dataset: Some(dataset.clone()),
            staged,
            ..Self::on_table(dataset.table().clone(), [], |_, outcome| outcome)
        }
    }

    /// Works the write out on the handle's version, and tells what it would do there. It commits nothing, and removes
    /// the files that it has written.
    pub async fn dry_run(mut self) -> Result<Outcome> {
        self.staged.options.is_dry_run = true;
        let base = self.dataset.as_ref().map(Dataset::snapshot);
        let version = base.as_ref().map_or(0, Snapshot::version);
        let table = Staging::new(self.table).at(base).with_options(self.options.clone());
        let mut earlier =
            already_applied(std::slice::from_ref(table.table()), &self.options).await?.unwrap_or_default();
        if earlier.is_empty() {
            earlier = tiltyard_commit::run(&mut *self.staged, vec![table]).await?;
        }
        let rows = self.staged.rows();
        Ok(earlier.first().map_or(Outcome { version, already_applied: false, rows }, |it| Outcome::of(it, rows)))
    }
}

impl<T> Write<T> {
    pub(crate) fn on_table(
        table: Table,
        changes: impl IntoIterator<Item = Change>,
        output: fn(Dataset, Outcome) -> T,
    ) -> Self {
        Self { table, dataset: None, staged: Box::new(Staged::new(changes)), options: CommitOptions::default(), output }
    }

    /// Sets all the terms of the commit at once, in place of any set so far.
    pub fn options(self, options: CommitOptions) -> Self {
        Self { options, ..self }
    }

    /// Labels the transaction. See [`CommitOptions::tag`].
    pub fn tag(self, tag: impl Into<String>) -> Self {
        Self { options: self.options.tag(tag), ..self }
    }

    /// Says who makes the commit. See [`CommitOptions::author`].
    pub fn author(self, author: impl Into<String>) -> Self {
        Self { options: self.options.author(author), ..self }
    }

    /// Adds a note to the transaction. See [`CommitOptions::property`].
    pub fn property(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { options: self.options.property(key, value), ..self }
    }

    /// Does nothing if the table has seen this idempotency key. See [`CommitOptions::key`].
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { options: self.options.key(key), ..self }
    }

    /// Does nothing if `application` has committed this number or a higher one. See [`CommitOptions::sequence`].
    pub fn sequence(self, application: impl Into<String>, number: u64) -> Self {
        Self { options: self.options.sequence(application, number), ..self }
    }

    /// Commits on top of exactly this version, or fails with a conflict. See [`CommitOptions::expect_version`].
    pub fn expect_version(self, version: u64) -> Self {
        Self { options: self.options.expect_version(version), ..self }
    }

    /// Commits beside the table's history. The dataset stays at its version. See [`CommitOptions::detached`].
    pub fn detached(self) -> Self {
        Self { options: self.options.detached(), ..self }
    }

    /// Starts a new fragment after this many rows, which is kept between 1 and 2^32 - 1. The default is 2^20.
    pub fn max_rows_per_file(mut self, rows: u64) -> Self {
        self.staged.options.max_rows_per_file = rows;
        self
    }

    /// Sets the format of the data files of a table that this write creates or overwrites.
    pub fn file_version(mut self, version: FileVersion) -> Self {
        self.staged.options.file_version = Some(version);
        self
    }

    /// Gives the table that this write creates stable row ids: a row keeps its `_rowid` through updates and compaction,
    /// and the table has a [change feed](Dataset::changes). It is an error if the table exists without them.
    pub fn stable_row_ids(mut self, is_wanted: bool) -> Self {
        self.staged.options.stable_row_ids = is_wanted;
        self
    }

    /// Streams the objects into the table that the given blobs name by a `uri`, in place of keeping the references.
    pub fn copy_blobs(mut self, is_wanted: bool) -> Self {
        self.staged.options.copies_blobs = is_wanted;
        self
    }

    /// Calls `callback` after each batch of rows.
    pub fn progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.staged.options.observer = Observer::new(callback);
        self
    }

    async fn run(mut self) -> Result<T> {
        // A detached commit changes nothing that anyone reads.
        let premises = Premises::of(self.dataset.iter().filter(|_| !self.options.is_detached()));
        self.staged.options.is_serializable = !premises.is_empty();
        let mut table = Staging::new(self.table.clone()).with_options(self.options);
        table = self.dataset.iter().fold(table, |table, dataset| table.at(Some(dataset.snapshot())));
        let committed = premises.run(&mut *self.staged, vec![table]).await?.pop();
        let committed = committed.ok_or_else(|| Error::internal("the write made no version"))?;
        let outcome = Outcome::of(&committed, self.staged.rows());
        let dataset = match self.dataset {
            Some(dataset) => {
                dataset.advance(&committed.snapshot);
                dataset
            }
            None => {
                // The version may have columns that we cannot read. That must not turn its commit into an error.
                let open = |snapshot| Dataset::with_cache(self.table.clone(), snapshot, self.staged.cache.clone());
                open(committed.snapshot).or_else(|error| self.staged.base.clone().map_or(Err(error), open))?
            }
        };
        Ok((self.output)(dataset, outcome))
    }
}

impl<T: 'static> IntoFuture for Write<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
