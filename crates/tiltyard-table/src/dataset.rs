//! The handle through which a table's rows are read and written.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use tiltyard_commit::{CommitOptions, Committed, Error, HistoryEntry, Job, Result, Snapshot, Staging, Table};
use tiltyard_format::names::is_detached;

use crate::cache::Cache;
use crate::reads::{Read, SnapshotReads, Tracker};
use crate::view::View;
use crate::{
    Change, Compaction, FileVersion, FragmentSet, Merge, Outcome, Ran, Rows, Scan, TransactionTable, Update, Write,
};

/// An open table, at one version.
///
/// Reads see that version, and writes are worked out on it and then rebased onto the latest. The version moves forward
/// when a write through the handle commits, and on [`refresh`](Self::refresh). Clones are cheap and share it.
///
/// Tags, cleanup and dropping are methods of the [`Table`].
#[derive(Clone)]
pub struct Dataset(Arc<Inner>);

struct Inner {
    table: Table,
    current: Mutex<(Snapshot, View)>,
    /// Present if it is one of a snapshot's handles.
    tracker: Option<Tracker>,
}

/// Names a version of a table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum At {
    /// The latest.
    #[default]
    Latest,
    /// The one with this number, which may be detached.
    Version(u64),
    /// The one that this tag points to.
    Tag(String),
    /// The one that was the latest at this time.
    Time(SystemTime),
}

impl From<u64> for At {
    fn from(version: u64) -> Self {
        Self::Version(version)
    }
}

impl From<&str> for At {
    fn from(tag: &str) -> Self {
        Self::Tag(tag.to_owned())
    }
}

impl From<SystemTime> for At {
    fn from(time: SystemTime) -> Self {
        Self::Time(time)
    }
}

impl At {
    async fn find(self, table: &Table) -> Result<Snapshot> {
        match self {
            Self::Latest => table.latest().await,
            Self::Version(version) => table.checkout(version).await,
            Self::Tag(name) => table.checkout_tag(&name).await,
            Self::Time(time) => table.checkout_at(time).await,
        }
    }
}

impl Dataset {
    /// Opens the latest version.
    pub async fn open(table: Table) -> Result<Self> {
        Self::open_at(table, At::Latest).await
    }

    /// Opens a version by number, tag or time. This works even if the latest version is damaged.
    pub async fn open_at(table: Table, at: impl Into<At>) -> Result<Self> {
        let snapshot = at.into().find(&table).await?;
        Self::from_snapshot(table, snapshot)
    }

    /// Opens a version of `table` that is already in memory.
    pub fn from_snapshot(table: Table, snapshot: Snapshot) -> Result<Self> {
        Self::with_cache(table, snapshot, Arc::default())
    }

    pub(crate) fn with_cache(table: Table, snapshot: Snapshot, cache: Arc<Cache>) -> Result<Self> {
        let view = View::new(table.storage(), &snapshot, cache)?;
        Ok(Self(Arc::new(Inner { table, current: Mutex::new((snapshot, view)), tracker: None })))
    }

    /// Opens versions that belong together, as [`snapshot_together`](tiltyard_commit::snapshot_together) finds them.
    ///
    /// A write through any of these handles, or a transaction on it, commits only if what was read through all of them
    /// still holds. A handle's reads count until it is refreshed, or is moved by a commit that has checked them.
    pub fn from_snapshots(versions: Vec<(Table, Snapshot)>) -> Result<Vec<Self>> {
        let trackers = SnapshotReads::begin(versions.iter().map(|(table, _)| table.clone()).collect());
        let open = |((table, snapshot), tracker)| Ok(Self::from_snapshot(table, snapshot)?.tracked_by(Some(tracker)));
        versions.into_iter().zip(trackers).map(open).collect()
    }

    /// A handle at this version that does not move with this one. It belongs to the same snapshot, if any.
    pub fn fork(&self) -> Self {
        self.tracked_by(self.tracker().map(Tracker::for_another_handle))
    }

    /// Like [`Self::fork`], but its reads count as this handle's.
    pub fn pinned(&self) -> Self {
        self.tracked_by(self.tracker().cloned())
    }

    fn tracked_by(&self, tracker: Option<Tracker>) -> Self {
        Self(Arc::new(Inner { table: self.table().clone(), current: self.current().into(), tracker }))
    }

    /// Counts as a read of the whole table through this handle, for one that another program makes at its version.
    pub fn mark_read(&self) {
        self.tracker().inspect(|tracker| tracker.record(&self.snapshot(), Read::default()));
    }

    /// Whether the table has been read through the snapshot that this handle belongs to. `None` if it belongs to none.
    pub fn has_been_read(&self) -> Option<bool> {
        self.tracker().map(Tracker::has_reads)
    }

    pub(crate) fn tracker(&self) -> Option<&Tracker> {
        self.0.tracker.as_ref()
    }

    /// Creates a table with these rows and their schema, or fails with "already exists".
    pub fn create(table: Table, rows: impl Into<Rows>) -> Write<Self> {
        Write::on_table(table, Change::create(rows), |dataset, _| dataset)
    }

    /// Commits changes to the latest version of a table, and opens the result. An append or an overwrite creates the
    /// table if it is missing.
    pub fn write(table: Table, changes: impl IntoIterator<Item = Change>) -> Write<(Self, Outcome)> {
        Write::on_table(table, changes, |dataset, outcome| (dataset, outcome))
    }

    /// The table, whatever its version.
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// The handle's version, whose manifest has the table's config, metadata, fragments and indices.
    pub fn snapshot(&self) -> Snapshot {
        self.lock().0.clone()
    }

    /// The number of the handle's version.
    pub fn version(&self) -> u64 {
        self.lock().0.version()
    }

    /// The columns.
    pub fn schema(&self) -> SchemaRef {
        self.lock().1.schema().arrow().clone()
    }

    /// The format in which the table's data files are written.
    pub fn file_version(&self) -> Result<FileVersion> {
        self.view().file_version()
    }

    /// Moves the handle to the latest version, and returns its number.
    pub async fn refresh(&self) -> Result<u64> {
        let (before, view) = self.current();
        let latest = self.table().latest().await?;
        let view = view.at(&latest)?;
        self.tracker().inspect(|tracker| tracker.forget(u64::MAX));
        let mut current = self.lock();
        // A commit through a clone may have overtaken the request.
        if current.0.version() == before.version() || current.0.version() < latest.version() {
            *current = (latest, view);
        }
        Ok(current.0.version())
    }

    /// A handle of its own, at a version given by number, tag or time.
    pub async fn checkout(&self, at: impl Into<At>) -> Result<Self> {
        let snapshot = at.into().find(self.table()).await?;
        Self::with_cache(self.table().clone(), snapshot, self.view().cache().clone())
    }

    /// The table's versions that have not been cleaned up, newest first, whichever the handle is at.
    pub async fn history(&self) -> Result<BoxStream<'static, Result<HistoryEntry>>> {
        self.table().history().await
    }

    /// Starts a query on the handle's version.
    pub fn scan(&self) -> Scan {
        let (version, view) = self.current();
        Scan::new(view, self.tracker().map(|tracker| tracker.observer(version)))
    }

    /// The number of rows. To count those that match a filter, use [`Scan::count`].
    pub async fn count(&self) -> Result<u64> {
        self.scan().count().await
    }

    /// Commits one change, or several, as one version.
    pub fn apply(&self, changes: impl IntoIterator<Item = Change>) -> Write {
        Write::on_dataset(self, changes)
    }

    /// Adds rows. See [`Change::append`].
    pub fn append(&self, rows: impl Into<Rows>) -> Write {
        self.apply(Change::append(rows))
    }

    /// Replaces the rows and the schema. See [`Change::overwrite`].
    pub fn overwrite(&self, rows: impl Into<Rows>) -> Write {
        self.apply(Change::overwrite(rows))
    }

    /// Deletes the rows for which a SQL expression is true.
    pub fn delete(&self, filter: impl Into<String>) -> Write {
        self.apply(Change::delete(filter))
    }

    /// Sets columns to the values of SQL expressions. See [`Change::update`].
    pub fn update(&self, update: Update) -> Write {
        self.apply(Change::update(update))
    }

    /// Replaces the rows that have the given rows' keys, and inserts the rest. See [`Change::upsert`].
    pub fn upsert(&self, rows: impl Into<Rows>, keys: impl IntoIterator<Item = impl Into<String>>) -> Write {
        self.apply(Change::upsert(rows, keys))
    }

    /// An upsert with conditions, deletions and repeated keys. See [`Merge`].
    pub fn merge(&self, rows: impl Into<Rows>, merge: Merge) -> Write {
        self.apply(Change::merge(rows, merge))
    }

    /// Makes a new version with the rows, schema and indices of an earlier one.
    pub fn restore(&self, version: u64) -> Write {
        self.apply(Change::restore(version))
    }

    /// Runs `work` on the latest version as one serializable transaction, and again from the start after a conflict.
    /// See [`run_serializable`](crate::run_serializable).
    pub async fn run<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        work: impl FnMut(TransactionTable) -> F + Send,
    ) -> Result<T, E> {
        Ok(self.run_with(CommitOptions::default(), work).await?.into_value()?)
    }

    /// Like [`Self::run`], with an idempotency key, a label or other terms.
    pub async fn run_with<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        options: CommitOptions,
        work: impl FnMut(TransactionTable) -> F + Send,
    ) -> Result<Ran<T>, E> {
        crate::write::run_on_dataset(self, options, work).await
    }

    /// Writes rows into the table's directory without committing them: the workers' half of a distributed write.
    pub async fn write_fragments(&self, rows: impl Into<Rows>) -> Result<FragmentSet> {
        let (snapshot, view) = self.current();
        crate::write::write_fragments(&snapshot, view, rows.into()).await
    }

    /// Rewrites small fragments into larger ones, and those with many deleted rows without them.
    pub fn compact(&self) -> Compaction {
        Compaction::new(self.clone())
    }

    /// Reads every row and checks every file of the handle's version, and fails with the first problem it finds.
    pub async fn validate(&self) -> Result<()> {
        crate::verify::validate(self.table(), &self.snapshot()).await?;
        crate::verify::validate_partitions(self).await
    }

    pub(crate) fn view(&self) -> View {
        self.lock().1.clone()
    }

    pub(crate) fn current(&self) -> (Snapshot, View) {
        self.lock().clone()
    }

    /// Runs a job on `base`, and moves the handle forward. `None` if there was nothing to commit.
    pub(crate) async fn run_job(
        &self,
        job: &mut dyn Job,
        base: Snapshot,
        options: CommitOptions,
    ) -> Result<Option<Committed>> {
        let table = Staging::new(self.table().clone()).at(Some(base)).with_options(options);
        Ok(tiltyard_commit::run(job, vec![table]).await?.pop().inspect(|committed| self.advance(&committed.snapshot)))
    }

    /// Moves the handle to a version of its table that you committed yourself, unless it is past that already.
    ///
    /// A detached version, or one of a table in another place, is ignored.
    pub fn advance(&self, committed: &Snapshot) {
        let (current, view) = self.current();
        if is_detached(committed.version()) || committed.path().parent() != current.path().parent() {
            return;
        }
        match view.at(committed) {
            Ok(view) => {
                let mut current = self.lock();
                if current.0.version() < committed.version() {
                    *current = (committed.clone(), view);
                }
            }
            // The commit has landed, so a schema that we cannot read must not turn it into an error.
            Err(error) => tracing::warn!(%error, "the handle stays at its version"),
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Snapshot, View)> {
        self.0.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").field("table", self.table().storage()).field("version", &self.version()).finish()
    }
}
