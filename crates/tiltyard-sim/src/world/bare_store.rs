//! A manifest store that does the least that its contract allows.

use std::collections::BTreeMap;
use std::slice;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use object_store::path::Path;
use tiltyard_commit::{Claim, ManifestStore, ReadClaim, Record, Reservation, Result, TableRef};

type Key = (Path, u64);

#[derive(Debug)]
pub(super) struct BareStore {
    records: Mutex<BTreeMap<Key, Item>>,
    /// A store for lone tables may grant a claim that follows no record, whatever records there are by then.
    takes_several: bool,
}

/// A record, and whether a claim has followed it.
type Item = (Record, bool);

fn key(table: &TableRef, version: u64) -> Key {
    (table.storage.root().clone(), version)
}

impl BareStore {
    pub(super) fn new(takes_several: bool) -> Self {
        Self { records: Mutex::default(), takes_several }
    }

    fn records(&self) -> MutexGuard<'_, BTreeMap<Key, Item>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl ManifestStore for BareStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        Ok(self.records().get(&key(table, version)).map(|(record, _)| record.clone()))
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        Ok(self
            .records()
            .range(key(table, 0)..=key(table, u64::MAX))
            .next_back()
            .map(|(_, (record, _))| record.clone()))
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let above = key(table, after + 1)..=key(table, u64::MAX);
        Ok(self.records().range(above).take(limit).map(|(_, (record, _))| record.clone()).collect())
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        self.create_checked(claims, &[]).await
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        let mut records = self.records();
        let written = claims.iter().map(|claim| (&claim.table, claim.record.version, claim.follows));
        for (table, next, follows) in
            written.chain(reads.iter().map(|read| (&read.table, read.version + 1, read.follows)))
        {
            let is_last = |version| records.get(&key(table, version)).is_some_and(|(_, is_followed)| !is_followed);
            let is_vacant = records.range(key(table, 0)..=key(table, u64::MAX)).next().is_none();
            if records.contains_key(&key(table, next)) || !follows.map_or(is_vacant || !self.takes_several, is_last) {
                return Ok(Reservation::Taken);
            }
        }
        for Claim { table, record, follows, .. } in claims {
            follows
                .and_then(|version| records.get_mut(&key(table, version)))
                .into_iter()
                .for_each(|item| item.1 = true);
            records.insert(key(table, record.version), (record.clone(), false));
        }
        Ok(Reservation::Reserved)
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let mut records = self.records();
        if let Some((record, _)) =
            records.get_mut(&key(table, staged.version)).filter(|item| item.0.path == staged.path)
        {
            record.clone_from(placed);
        }
        Ok(())
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        self.records().retain(|(root, version), _| root != table.storage.root() || *version > through);
        Ok(())
    }
}
