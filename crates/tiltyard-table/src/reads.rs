//! What has been read of a table, so that a transaction can check that it still holds.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use tiltyard_commit::{Result, Snapshot, Table};

use crate::sql::Predicate;

/// How much SQL a table's reads may have before they count as one of the whole table. Each counts as a KiB at least.
const MAX_SQL_KIB: usize = 4096;

/// Some columns of the rows that match a filter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Read {
    /// `None` for all rows.
    pub(crate) filter: Option<Predicate>,
    /// Top-level ones, or `None` for all. With none, only the number of rows was read.
    pub(crate) columns: Option<Vec<String>>,
}

impl Read {
    pub(crate) fn kib(&self) -> usize {
        self.filter.as_ref().map_or(0, |filter| filter.sql().len() >> 10) + 1
    }

    /// Whether so many reads are better kept as one of everything.
    pub(crate) fn are_too_many<'a>(reads: impl Iterator<Item = &'a Self>) -> bool {
        reads.skip(1).map(Self::kib).sum::<usize>() > MAX_SQL_KIB
    }
}

/// Is told of each read of a scan before it happens, and can refuse it.
#[async_trait]
pub(crate) trait ReadObserver: Debug + Send + Sync {
    async fn observe(&self, read: Read) -> Result<()>;
}

/// The reads through the handles of one snapshot.
#[derive(Debug)]
pub(crate) struct SnapshotReads {
    pub(crate) tables: Vec<Table>,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    /// One list for each table.
    reads: Vec<Vec<Logged>>,
    last_number: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Logged {
    pub(crate) version: Snapshot,
    pub(crate) read: Read,
    number: u64,
    /// The handle that it was made through. `None` if it stands for reads through several.
    handle: Option<u64>,
}

/// One handle's place in a snapshot.
#[derive(Clone, Debug)]
pub(crate) struct Tracker {
    pub(crate) snapshot: Arc<SnapshotReads>,
    table: usize,
    handle: u64,
}

impl SnapshotReads {
    /// One tracker for each table.
    pub(crate) fn begin(tables: Vec<Table>) -> impl Iterator<Item = Tracker> {
        let log = Log { reads: vec![Vec::new(); tables.len()], last_number: 0 }.into();
        let snapshot = Arc::new(Self { tables, log });
        (0..snapshot.tables.len()).map(move |table| Tracker { snapshot: snapshot.clone(), table, handle: 0 })
    }

    /// Each table's reads after the one with this number, and a number that only later ones exceed.
    pub(crate) fn after(&self, number: u64) -> (Vec<Vec<Logged>>, u64) {
        let log = self.lock();
        let later = |reads: &Vec<Logged>| reads.iter().filter(|logged| logged.number > number).cloned().collect();
        (log.reads.iter().map(later).collect(), log.last_number)
    }

    fn lock(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Tracker {
    pub(crate) fn for_another_handle(&self) -> Self {
        Self { handle: self.snapshot.lock().next_number(), ..self.clone() }
    }

    pub(crate) fn record(&self, version: &Snapshot, read: Read) {
        let mut log = self.snapshot.lock();
        let number = log.next_number();
        let reads = &mut log.reads[self.table];
        reads.push(Logged { version: version.clone(), read, number, handle: Some(self.handle) });
        if Read::are_too_many(reads.iter().map(|logged| &logged.read)) {
            let handle = Some(self.handle).filter(|own| reads.iter().all(|logged| logged.handle == Some(*own)));
            reads.sort_by_key(|logged| logged.version.version());
            reads.dedup_by_key(|logged| logged.version.version());
            reads
                .iter_mut()
                .for_each(|logged| (logged.read, logged.number, logged.handle) = (Read::default(), number, handle));
        }
    }

    pub(crate) fn has_reads(&self) -> bool {
        !self.snapshot.lock().reads[self.table].is_empty()
    }

    /// The handle has left the version that its reads up to this number were of.
    pub(crate) fn forget(&self, through: u64) {
        let is_spent = |logged: &Logged| logged.handle == Some(self.handle) && logged.number <= through;
        self.snapshot.lock().reads[self.table].retain(|logged| !is_spent(logged));
    }

    pub(crate) fn observer(&self, version: Snapshot) -> Arc<dyn ReadObserver> {
        Arc::new((self.clone(), version))
    }
}

#[async_trait]
impl ReadObserver for (Tracker, Snapshot) {
    async fn observe(&self, read: Read) -> Result<()> {
        self.0.record(&self.1, read);
        Ok(())
    }
}
