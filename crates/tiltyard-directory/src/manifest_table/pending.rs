//! The records of table versions that are decided, but perhaps not in place yet.
//!
//! A table has at most one, in the metadata of `__manifest`: `tiltyard.pending.<location>` holds the staged manifest's
//! name, its size, and the version of `__manifest` that decided it. A record counts for as long as its staged manifest
//! is there, which goes only after the final one has come, or with the table. Any later commit may then retire it.

use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::bounded::join_all;
use tiltyard_commit::protocol::records::{Obstacle, obstacle};
use tiltyard_commit::{
    Claim, Error, ManifestStore, ReadClaim, Record, Reservation, Result, Snapshot, Storage, StoreHandler, Table,
    TableRef, format::names,
};

use super::{ManifestTable, Request};
use crate::lock;

const PREFIX: &str = "tiltyard.pending.";

/// Forgetting that a record is settled only costs a request.
const MAX_SETTLED: usize = 1 << 16;

pub(super) struct Pending<'a> {
    pub(super) location: &'a str,
    pub(super) version: u64,
    naming: tiltyard_format::Naming,
    staged: &'a str,
    size: Option<u64>,
    pub(super) decided_in: u64,
}

impl<'a> Pending<'a> {
    pub(super) fn key(location: &str) -> String {
        format!("{PREFIX}{location}")
    }

    pub(super) fn value(record: &Record, decided_in: u64) -> String {
        format!("{} {} {decided_in}", record.path.filename().unwrap_or_default(), record.size.unwrap_or(0))
    }

    pub(super) fn of(head: Option<&'a Snapshot>, location: &'a str) -> Result<Option<Self>> {
        let value = head.and_then(|head| head.manifest().table_metadata.get(&Self::key(location)));
        let Some(value) = value.filter(|value| !super::moves::is_fence(value)) else { return Ok(None) };
        let corrupt = || Error::corrupt(format_args!("the catalog's record of {location}"), "it is malformed");
        Self::parse(location, value).map(Some).ok_or_else(corrupt)
    }

    /// A malformed record is left out, so that it holds up no table but its own.
    pub(super) fn all(head: Option<&'a Snapshot>) -> impl Iterator<Item = Self> {
        let metadata = head.into_iter().flat_map(|head| &head.manifest().table_metadata);
        metadata.filter_map(|(key, value)| Self::parse(key.strip_prefix(PREFIX)?, value))
    }

    fn parse(location: &'a str, value: &'a str) -> Option<Self> {
        let mut parts = value.split(' ');
        let staged = parts.next()?;
        let (naming, version) = names::parse_staging_name(staged)?;
        let (size, decided_in) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { location, version, naming, staged, size: (size > 0).then_some(size), decided_in })
    }

    fn record(&self, table: &Storage) -> Result<Record> {
        Ok(Record::new(self.version, table.path(&format!("{}/{}", names::VERSIONS_DIR, self.staged))?, self.size))
    }
}

impl ManifestTable {
    pub(super) fn is_settled(&self, pending: &Pending<'_>) -> bool {
        lock(&self.settled).contains(pending.staged)
    }

    fn mark_settled(&self, staged: &str) {
        let mut settled = lock(&self.settled);
        if settled.len() >= MAX_SETTLED {
            settled.clear();
        }
        settled.insert(staged.into());
    }

    /// The record, if it still counts.
    pub(super) async fn live(&self, table: &Storage, pending: &Pending<'_>) -> Result<Option<Record>> {
        if self.is_settled(pending) {
            return Ok(None);
        }
        let record = pending.record(table)?;
        if table.head(&record.path).await?.is_none() {
            self.mark_settled(pending.staged);
            return Ok(None);
        }
        Ok(Some(record))
    }

    /// Puts the record's manifest in place, unless that has been done.
    pub(super) async fn settle(&self, pending: &Pending<'_>) -> Result<()> {
        let table = self.codec.equip(Table::new(self.places.open(pending.location)?));
        let table = table.with_handler(Arc::new(StoreHandler::new(Arc::new(self.clone()))));
        let Some(record) = self.live(table.storage(), pending).await? else { return Ok(()) };
        table.complete(&record).await?;
        // The version may have come and been cleaned up, while its staged manifest was left behind.
        if !self.is_settled(pending) && table.storage().latest_version().await? > Some(pending.version) {
            self.mark_settled(pending.staged);
        }
        Ok(())
    }

    /// Whether the record stands in the way of `version`.
    pub(super) async fn holds_up(&self, pending: &Pending<'_>, table: &Storage, version: u64) -> Result<bool> {
        match obstacle(pending.version, pending.record(table)?.is_joint(), version) {
            Obstacle::None => Ok(false),
            Obstacle::WhileStaged => Ok(self.live(table, pending).await?.is_some()),
            Obstacle::Unfinished => self.settle(pending).await.map(|()| false),
        }
    }

    /// Settles the records that at least `versions` commits have passed by. Any that fail stay for someone else.
    pub(super) async fn settle_older_than(&self, head: Option<&Snapshot>, versions: u64) {
        let now = head.map_or(0, Snapshot::version);
        let overdue = |pending: &Pending<'_>| now.saturating_sub(pending.decided_in) >= versions;
        let records: Vec<_> = Pending::all(head).filter(|one| overdue(one) && !self.is_settled(one)).collect();
        let results = join_all(records.iter().map(|pending| self.settle(pending))).await;
        for error in results.into_iter().filter_map(Result::err) {
            tracing::debug!(%error, "a decided version was not put in place");
        }
    }
}

/// The catalog as its own commit point. It forgets every record once its manifest is in place.
#[async_trait]
impl ManifestStore for ManifestTable {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        Ok(self.latest(table).await?.filter(|record| record.version == version))
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        let (storage, location) = (&table.storage, self.places.location(&table.storage)?);
        let head = self.head().await?;
        let pending = Pending::of(head.as_ref(), &location)?;
        let Some(pending) = pending.filter(|pending| !self.is_settled(pending)) else { return Ok(None) };
        let place = storage.manifest_path(pending.naming, pending.version);
        let (record, placed) = futures::try_join!(self.live(storage, &pending), storage.head(&place))?;
        Ok(record.filter(|record| placed.is_none() || record.is_joint()))
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        Ok(self.latest(table).await?.filter(|record| record.version > after && limit > 0).into_iter().collect())
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn checks_storage(&self) -> bool {
        true
    }

    fn is_catalog(&self) -> bool {
        true
    }

    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        self.create_checked(claims, &[]).await
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        let Some(first) = claims.first() else { return Ok(Reservation::Reserved) };
        let request = Request::Record(self.locate(claims)?, self.locate_reads(reads)?);
        let granted = self.on_behalf_of(&first.table.storage).submit(request).await?;
        Ok(if granted { Reservation::Reserved } else { Reservation::Taken })
    }

    async fn finalize(&self, _: &TableRef, staged: &Record, _: &Record) -> Result<()> {
        self.mark_settled(staged.path.filename().unwrap_or_default());
        Ok(())
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        let location = self.places.location(&table.storage)?;
        let head = self.head().await?;
        if Pending::of(head.as_ref(), &location)?.is_some_and(|pending| pending.version <= through) {
            self.submit_until_granted(|| async { Ok((Request::Forget { location: location.clone(), through }, ())) })
                .await?;
        }
        Ok(())
    }
}
