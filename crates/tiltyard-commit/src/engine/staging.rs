//! What a job is given to work on, and what it hands back.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;

use super::StagedFiles;
use crate::table::ancestry;
use crate::transaction::operation::Change;
use crate::{CommitOptions, Error, Operation, Result, Snapshot, Subject, Table, Transaction};

/// One table of a [`Job`](super::Job): the version that the job works on, and the files that it has written there.
#[derive(Debug)]
pub struct Staging {
    pub(super) table: Table,
    /// The outer `None` until it has been looked up.
    base: Option<Option<Snapshot>>,
    pub(super) options: CommitOptions,
    pub(super) files: StagedFiles,
    pub(super) reserved: Range<u64>,
    /// A version that has none of the keys and sequence numbers of `options`.
    pub(super) lacks_keys: OnceLock<Snapshot>,
    pub(super) is_only_read: bool,
    /// What the last staging does to the partitions, if this is an anchor.
    pub(super) partitions: Mutex<Vec<(Table, Transaction)>>,
}

impl Staging {
    /// Starts from the latest version of `table`, if it has one.
    pub fn new(table: Table) -> Self {
        let files = StagedFiles::new(table.storage());
        Self {
            table,
            base: None,
            options: CommitOptions::default(),
            files,
            reserved: 0..0,
            lacks_keys: OnceLock::new(),
            is_only_read: false,
            partitions: Mutex::default(),
        }
    }

    /// Says that the job will not write the table. Such tables come last.
    pub fn only_read(self) -> Self {
        Self { is_only_read: true, ..self }
    }

    /// Starts from this version, or from there being no table.
    pub fn at(mut self, base: Option<Snapshot>) -> Self {
        self.files.may_create = base.is_none();
        self.move_to(base);
        self
    }

    /// Sets the terms of the table's commit, which its transaction then need not have. A key among them spares a job
    /// that was applied before its staging. A table that is only read takes none.
    pub fn with_options(self, options: CommitOptions) -> Self {
        Self { options, ..self }
    }

    /// The table.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The version to work on. `None` if there is no table.
    pub fn base(&self) -> Option<&Snapshot> {
        self.base.as_ref()?.as_ref()
    }

    /// The version to work on, for a job that needs a table.
    pub fn existing(&self) -> Result<&Snapshot> {
        self.base().ok_or_else(|| self.table.not_found())
    }

    /// Where to register the files that the job writes.
    pub fn files(&self) -> &StagedFiles {
        &self.files
    }

    /// Sets ids aside, which the new fragments of this staging's plan get, in order. That takes a version of its own,
    /// unless the staging's terms rule out a rebase.
    pub async fn reserve_fragment_ids(&mut self, count: u32) -> Result<Range<u64>> {
        if count == 0 || self.options.detached || self.options.expected_version.is_some() {
            let next = self.existing()?.manifest().max_fragment_id.map_or(0, |highest| highest.saturating_add(1));
            self.reserved = next..next.saturating_add(count.into());
            return Ok(self.reserved.clone());
        }
        let reservation = Transaction::new(Some(self.existing()?), Operation(Change::ReserveFragments { count }));
        // Ids that may have been set aside are only never used, and say nothing about the job's own outcome.
        let committed = Box::pin(super::run_within(&self.table, reservation)).await.map_err(|error| match error {
            Error::OutcomeUnknown { cause, .. } => *cause,
            error => error,
        })?;
        let end = committed.snapshot.manifest().max_fragment_id.unwrap_or(0) + 1;
        self.reserved = end - u64::from(count)..end;
        Ok(self.reserved.clone())
    }

    pub(super) async fn pin(&mut self) -> Result<()> {
        let is_unexpected = |expected| expected != self.base().map_or(0, Snapshot::version);
        if self.base.is_none() || self.options.expected_version.is_some_and(is_unexpected) {
            self.refresh().await?;
        }
        self.files.may_create = self.base().is_none();
        Ok(())
    }

    /// Moves to the latest version, and tells whether that is another one. It is a conflict if it is another table's.
    pub(super) async fn refresh(&mut self) -> Result<bool> {
        let (known, latest) = (self.base().cloned(), self.table.latest_if_exists().await?);
        self.move_to(latest);
        if let Some(known) = &known {
            ancestry::check_same_table(self.table.storage(), known, self.existing()?).await?;
        }
        Ok(self.base().map(Snapshot::version) != known.as_ref().map(Snapshot::version))
    }

    pub(super) fn move_to(&mut self, base: Option<Snapshot>) {
        (self.base, self.reserved, self.lacks_keys) = (Some(base), 0..0, OnceLock::new());
    }

    /// The latest version, without moving to it. It is a conflict if it is another table's.
    pub(super) async fn latest(&self) -> Result<Option<Snapshot>> {
        match self.base() {
            Some(known) => self.table.latest_after(known).await.map(Some),
            None => self.table.latest_if_exists().await,
        }
    }

    /// The first call starts it. Work that took long to stage again then has as long to land, so that it is not wasted.
    pub(super) fn start_deadline(&mut self, staging_took: Duration) {
        let limit = self.table.retry_policy().deadline();
        let time_left = self.table.storage().env().time_left().max(staging_took).min(limit);
        self.table = self.table.clone().without_deadline().with_time_limit(time_left);
    }

    pub(super) async fn sweep(&self, failure: Option<&Error>) {
        let has_no_table = failure.is_some_and(|error| self.base().is_none() || error.is_not_found(Subject::Table));
        // pylance lists any folder called `*.lance` in a catalog as a table, even an empty one.
        if self.files.sweep(failure).await && has_no_table && self.table.name().is_some() {
            let storage = self.files.storage();
            storage.remove_empty_directories(storage.root()).await.ok();
        }
    }
}

/// Something that a transaction has read, and rests on.
#[async_trait]
pub trait ReadCheck: Debug + Send + Sync {
    /// Runs once, beside the commit's first requests, for what [`Self::holds`] can ask ahead of time.
    async fn prepare(&self, _base: Option<&Snapshot>) {}

    /// Whether what was read in `base` is the same in `head`. `None` stands for there being no table.
    async fn holds(&self, base: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool>;

    /// Whether the last check has shown that there is nothing left to commit.
    fn is_moot(&self) -> bool {
        false
    }
}

/// What a [`Job`](super::Job) has staged. Its tables are given by their positions. An empty plan commits nothing.
#[derive(Debug, Default)]
pub struct Plan {
    pub(super) writes: BTreeMap<usize, Transaction>,
    pub(super) reads: Vec<(usize, Arc<dyn ReadCheck>)>,
}

impl Plan {
    /// Sets the change to a table.
    pub fn write(mut self, table: usize, transaction: Transaction) -> Self {
        self.writes.insert(table, transaction);
        self
    }

    /// Makes it a retryable conflict if `check` does not hold at the commit point. For a table that the plan does not
    /// write, that takes a manifest store which [checks reads](crate::ManifestStore::create_checked).
    pub fn read(mut self, table: usize, check: Arc<dyn ReadCheck>) -> Self {
        self.reads.push((table, check));
        self
    }
}

/// One change to each table, from the first on.
impl FromIterator<Transaction> for Plan {
    fn from_iter<I: IntoIterator<Item = Transaction>>(transactions: I) -> Self {
        Self { writes: transactions.into_iter().enumerate().collect(), reads: Vec::new() }
    }
}
