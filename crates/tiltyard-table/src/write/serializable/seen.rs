//! What one run of a transaction's function sees of one table, and has read of it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::datatypes::Schema;
use async_trait::async_trait;
use tiltyard_commit::{Conflict, Error, Result, Snapshot, Subject, Table};

use crate::cache::Cache;
use crate::reads::{Read, ReadObserver};
use crate::schema::TableSchema;
use crate::view::View;
use crate::write::read_set::ReadSet;
use crate::{FileVersion, Scan};

pub(super) struct Seen {
    pub(super) name: String,
    /// Among the job's tables.
    pub(super) position: usize,
    pub(super) table: Table,
    /// The version that is read, and that changes are worked out on. `None` if there is no table.
    pub(super) base: Option<Snapshot>,
    pub(super) cache: Arc<Cache>,
    /// The first conflict on any of the run's tables. The function may have swallowed it.
    conflict: Arc<OnceLock<Error>>,
    state: Mutex<State>,
}

struct State {
    /// With the transaction's changes. It has no columns while there is no table.
    view: View,
    reads: Vec<Read>,
    /// Its version in the state that the run shows, which is later than `base` once another table has come in. Each
    /// read must give the same on both.
    shown: Option<Snapshot>,
    /// The highest version that it may have had at the moment of that state.
    horizon: u64,
    /// Why it can no longer be used.
    closed: Option<&'static str>,
}

impl Seen {
    pub(super) fn new(
        (name, position): (String, usize),
        table: Table,
        base: Option<Snapshot>,
        cache: Arc<Cache>,
        conflict: Arc<OnceLock<Error>>,
    ) -> Result<Self> {
        let view = match &base {
            Some(base) => View::new(table.storage(), base, cache.clone())?,
            None => View::empty(
                table.storage(),
                &TableSchema::from_arrow(&Schema::empty())?,
                FileVersion::default(),
                false,
                &cache,
            ),
        };
        let state = State { view, reads: Vec::new(), shown: base.clone(), horizon: 0, closed: None }.into();
        Ok(Self { name, position, table, base, cache, conflict, state })
    }

    pub(super) fn view(&self) -> View {
        self.lock().view.clone()
    }

    pub(super) fn exists(&self) -> bool {
        self.base.is_some() || !self.view().schema().is_empty()
    }

    pub(super) fn set_view(&self, view: View) {
        self.lock().view = view;
    }

    pub(super) fn scan(self: &Arc<Self>) -> Scan {
        let view = self.view();
        let has_base_columns =
            self.base.as_ref().is_some_and(|base| base.manifest().schema.fields == view.manifest().schema.fields);
        Scan::new(view, Some(Arc::new(Observer { seen: self.clone(), has_base_columns })))
    }

    pub(super) fn close(&self, reason: &'static str) {
        self.lock().closed = Some(reason);
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if let Some(reason) = self.lock().closed {
            return Err(Error::invalid_input(format!("table {}: {reason}", self.name)));
        }
        self.conflict.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if the read would give something else in the state that the run shows.
    pub(super) async fn read(&self, read: Read) -> Result<()> {
        let shown = {
            let mut state = self.lock();
            state.reads.push(read.clone());
            if Read::are_too_many(state.reads.iter()) {
                state.reads = vec![Read::default()];
            }
            state.shown.clone()
        };
        self.check(&self.set_of(vec![read]), shown.as_ref()).await
    }

    pub(super) fn read_set(&self) -> Option<ReadSet> {
        Some(self.lock().reads.clone()).filter(|reads| !reads.is_empty()).map(|reads| self.set_of(reads))
    }

    pub(super) fn shown(&self) -> Option<Snapshot> {
        self.lock().shown.clone()
    }

    /// Moves on to a later state, in which the reads so far must hold.
    pub(super) async fn show(&self, version: Option<Snapshot>, horizon: u64) -> Result<()> {
        let reads = {
            let mut state = self.lock();
            (state.shown, state.horizon) = (version.clone(), horizon);
            state.reads.clone()
        };
        self.check(&self.set_of(reads), version.as_ref()).await
    }

    /// For a run that no commit point checks. Its reads are those of one moment if they hold on every version that the
    /// table may have had at it.
    pub(super) async fn check_up_to_horizon(&self) -> Result<()> {
        let (Some(reads), Some(shown)) = (self.read_set(), self.shown()) else { return Ok(()) };
        let horizon = self.lock().horizon;
        for number in shown.version() + 1..=horizon {
            match self.table.checkout(number).await {
                Err(error) if error.is_not_found(Subject::Version) => return Err(self.lose(number)),
                version => self.check(&reads, Some(&version?)).await?,
            }
        }
        Ok(())
    }

    /// A read may have failed for the files that a cleanup has removed, which takes their manifest first.
    pub(super) async fn check_not_cleaned_up(&self) -> Result<()> {
        match &self.base {
            Some(base) if self.table.storage().head(base.path()).await?.is_none() => Err(self.lose(base.version() + 1)),
            _ => Ok(()),
        }
    }

    pub(super) fn lose(&self, rival: u64) -> Error {
        self.conflict.get_or_init(|| Conflict::of_reads(self.table.storage(), rival)).clone()
    }

    async fn check(&self, reads: &ReadSet, version: Option<&Snapshot>) -> Result<()> {
        if reads.holds_on(version).await? { Ok(()) } else { Err(self.lose(version.map_or(0, Snapshot::version))) }
    }

    fn set_of(&self, reads: Vec<Read>) -> ReadSet {
        ReadSet::new(self.table.storage(), &self.cache, self.base.as_ref(), reads)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
struct Observer {
    seen: Arc<Seen>,
    /// Otherwise the transaction has changed them, and its filters mean nothing to the table.
    has_base_columns: bool,
}

#[async_trait]
impl ReadObserver for Observer {
    async fn observe(&self, read: Read) -> Result<()> {
        self.seen.check_open()?;
        self.seen.read(if self.has_base_columns { read } else { Read::default() }).await
    }
}

impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seen").field("name", &self.name).field("base", &self.base).finish_non_exhaustive()
    }
}
