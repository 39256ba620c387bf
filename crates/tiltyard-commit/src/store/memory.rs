//! A manifest store in memory.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use url::Url;

use super::{Claim, ManifestStore, ReadClaim, Record, Reservation, TableRef};
use crate::Result;

type Records = BTreeMap<u64, Record>;

/// A [`ManifestStore`] for the writers of one process, and for tests. It takes any number of tables in one commit.
#[derive(Debug, Default)]
pub struct MemoryStore {
    tables: Mutex<BTreeMap<Url, Records>>,
}

impl MemoryStore {
    fn tables(&self) -> MutexGuard<'_, BTreeMap<Url, Records>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_records<T>(&self, table: &TableRef, action: impl FnOnce(&mut Records) -> T) -> Result<T> {
        Ok(action(self.tables().entry(table.storage.url().clone()).or_default()))
    }
}

#[async_trait]
impl ManifestStore for MemoryStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        self.with_records(table, |records| records.get(&version).cloned())
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        self.with_records(table, |records| records.values().next_back().cloned())
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let above = (Bound::Excluded(after), Bound::Unbounded);
        self.with_records(table, |records| records.range(above).take(limit).map(|(_, record)| record.clone()).collect())
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        self.create_checked(claims, &[]).await
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        let mut tables = self.tables();
        let written = claims.iter().map(|claim| (&claim.table, claim.record.version, claim.follows));
        let read = reads.iter().map(|read| (&read.table, read.version.saturating_add(1), read.follows));
        for (table, next, follows) in written.chain(read) {
            let highest = tables.get(table.storage.url()).and_then(|records| records.keys().next_back().copied());
            if highest >= Some(next) || highest != follows {
                return Ok(Reservation::Taken);
            }
        }
        for Claim { table, record, .. } in claims {
            tables.entry(table.storage.url().clone()).or_default().insert(record.version, record.clone());
        }
        Ok(Reservation::Reserved)
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        self.with_records(table, |records| {
            if let Some(record) = records.get_mut(&staged.version).filter(|record| record.path == staged.path) {
                record.clone_from(placed);
            }
        })
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        self.with_records(table, |records| records.retain(|version, _| *version > through))
    }
}
