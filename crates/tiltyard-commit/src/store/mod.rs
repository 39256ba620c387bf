//! Manifest stores: they decide who holds each version, where storage cannot, or for several tables at once.

pub(crate) mod finish;
mod memory;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::SystemTime;

use async_trait::async_trait;
use object_store::path::Path;
use tiltyard_format::names::{VERSIONS_DIR, parse_manifest_name, parse_staging_name};
use uuid::Uuid;

pub use memory::MemoryStore;

use crate::author::AUTHOR;
use crate::head::{Basis, check_first_files};
use crate::snapshot::Slot;
use crate::storage::relative;
use crate::{Error, Name, Result, Snapshot, Storage, partitioned};

/// The kind of UUID in the staging names of a commit over several tables. Every store keeps the name, and so the mark.
const JOINT: uuid::Version = uuid::Version::Custom;

/// A register of table versions: for each, where its manifest is. [`StoreHandler`](crate::StoreHandler) makes a commit handler of it.
///
/// A store holds [`Record`]s and never needs to touch a manifest. Every read must see every write that completed
/// before it, from any client. Any call may be repeated, and any future may be dropped.
///
/// Report throttling and time-outs as [`Error::Unavailable`], which is retried, and never as `None` or
/// [`Reservation::Taken`]. After that error or [`Error::Storage`] a write may still take effect. Any other error says
/// that the request was turned down.
///
/// A store may forget records once they are final, if it still refuses to create those versions again. Unless it [checks
/// storage](Self::checks_storage) it should keep the highest, without which a lost commit resolves as pending.
///
/// The `conformance` feature has a test suite for implementations.
#[async_trait]
pub trait ManifestStore: Debug + Send + Sync {
    /// The record of one version, or `None` if it certainly has none.
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>>;

    /// The record of the highest version. Every open and every commit asks, so the cost must not grow with history.
    async fn latest(&self, table: &TableRef) -> Result<Option<Record>>;

    /// Up to `limit` records of versions above `after`, lowest first. Only the end of the records gives an empty page.
    /// Pages need not come from one moment.
    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>>;

    /// Adds the claim's record, atomically, unless its version has one or the record it [follows](Claim::follows) is
    /// gone. This is the commit point: once it succeeds the record must be durable.
    ///
    /// A store that can should refuse the claim whenever the table has a later record than the one it follows. That
    /// covers claims which follow none, and versions that a writer has made without the store.
    async fn create(&self, claim: &Claim) -> Result<Reservation>;

    /// Whether the store itself asks [`Claim::is_next`] of every claim, after reading the state that it adds the record
    /// to. Writers then skip their own look at store and storage, and their claims follow no record.
    fn checks_storage(&self) -> bool {
        false
    }

    /// Whether it is a catalog, which may grant a claim on several tables after a writer has gone around it and taken a
    /// slot, with no record to show for it meanwhile. [`Table::resolve`](crate::Table::resolve) then looks further.
    fn is_catalog(&self) -> bool {
        false
    }

    /// Whether it is a server that answers with the versions in storage too, whoever made them. A version in a claim's way
    /// then does not show that an unanswered copy of the claim has been refused.
    fn is_server(&self) -> bool {
        false
    }

    /// The most tables that [`Self::create_all`] takes. The default, 1, says that the store has no such thing.
    fn max_tables(&self) -> usize {
        1
    }

    /// Like [`Self::create`] for claims on different tables: all of them are added, or none. Once any read has shown
    /// one of the records, every later read shows the others.
    ///
    /// Clients finish only a table's highest record. So a store with this method must refuse every claim, lone ones too,
    /// whose table's highest record is not the one that it follows. If its requests can arrive late, it should refuse
    /// this one when records of its tables have been deleted since it was sent.
    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        match claims {
            [claim] => self.create(claim).await,
            _ => Err(Error::unsupported("this manifest store cannot commit to several tables at once")),
        }
    }

    /// Like [`Self::create_all`], for a commit that rests on other tables: in the same atomic step, each of `reads` must
    /// still hold, or the answer is [`Reservation::Taken`]. Those tables count towards [`Self::max_tables`], and their
    /// records do not change. The default refuses.
    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        let _ = (claims, reads);
        Err(cannot_check_reads())
    }

    /// Replaces `staged` with `placed`, the same version with its manifest in the final place. The check and the write
    /// are atomic: unless the version's record has the path of `staged`, this succeeds and does nothing. So a late call
    /// neither brings a deleted record back nor touches a new table's.
    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()>;

    /// Removes the records of all versions up to and including `through`, lowest first, and no manifest. Once a table
    /// has no records left, a new table at the same place can start again from version 1. It need not be atomic.
    async fn delete(&self, table: &TableRef, through: u64) -> Result<()>;

    /// What tells this store from all others, by whichever address it is reached. A table remembers it, and then refuses
    /// the clients that come without the store. The default, `None`, lets them write. Every commit asks, so remember it.
    async fn identity(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

pub(crate) fn cannot_check_reads() -> Error {
    Error::unsupported("this catalog or manifest store cannot check what a transaction has read in another table")
}

/// Which table a store is asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableRef {
    /// Where it is. [`Storage::url`] makes a good key.
    pub storage: Storage,
    /// Its name, if it was opened through a catalog.
    pub name: Option<Name>,
}

impl TableRef {
    /// The table at `storage`.
    pub fn new(storage: Storage, name: Option<Name>) -> Self {
        Self { storage, name }
    }
}

/// Where one version's manifest is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The version.
    pub version: u64,
    /// The manifest's whole key: first a staging name, then the final one.
    pub path: Path,
    /// The manifest's size in bytes, if known.
    pub size: Option<u64>,
}

impl Record {
    /// A record of `version`.
    pub fn new(version: u64, path: Path, size: Option<u64>) -> Self {
        Self { version, path, size }
    }

    /// Whether the manifest is in the place where every Lance reader looks.
    pub fn is_final(&self) -> bool {
        self.path.extension() == Some("manifest")
    }

    /// Whether it is still staged, and part of a commit over several tables. Such a commit must land even if a writer
    /// that goes around the store takes its version, which [`Table::complete`](crate::Table::complete) sees to.
    pub fn is_joint(&self) -> bool {
        let id = self.path.filename().and_then(|name| Uuid::try_parse(name.split_once('-')?.1).ok());
        id.is_some_and(|id| id.get_version() == Some(JOINT))
    }

    /// A record of `version` under a fresh staging name.
    pub(crate) fn staged(table: &Storage, slot: Slot, size: u64, is_joint: bool) -> Self {
        let id = uuid::Builder::from_bytes(table.env().uuid().into_bytes());
        let id = if is_joint { id.with_version(JOINT) } else { id };
        let path = table.join([VERSIONS_DIR, &slot.naming.staging_name(slot.version, id.into_uuid())]);
        Self::new(slot.version, path, Some(size))
    }

    /// Puts the manifest in its final place for a writer that may have died, and tells `store`. Any client may do so.
    /// A [joint](Self::is_joint) record is left as it is.
    pub async fn complete(&self, store: &dyn ManifestStore, table: &TableRef) -> Result<()> {
        finish::complete(store, table, self).await
    }

    /// The slot that the record stands for. A store must not lead us to files outside the table.
    pub(crate) fn slot(&self, table: &Storage) -> Result<Slot> {
        let name = relative(&self.path, &table.versions_dir());
        match name.and_then(|name| parse_manifest_name(name).or_else(|| parse_staging_name(name))) {
            Some((naming, version)) if version == self.version => Ok(Slot { version, naming }),
            _ => Err(Error::corrupt(
                format_args!("the manifest store's record of version {} of {table}", self.version),
                format_args!("it points to {}", self.path),
            )),
        }
    }
}

/// A writer's request for a version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// The table. The [`Env`](crate::Env) of its storage has the writer's deadline.
    pub table: TableRef,
    /// The record to add. Its path is a staging name that no other claim has.
    pub record: Record,
    /// The table's highest record when the writer looked. If that one is gone, the claimed version's may have come and
    /// gone too, so the claim must fail.
    pub follows: Option<u64>,
    /// What the version says of itself, for a store that keeps a log.
    pub note: Note,
    pub(crate) basis: Option<Basis>,
}

/// Who has made a version, why and when, by its own word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// See [`CommitOptions::author`](crate::CommitOptions::author).
    pub author: Option<String>,
    /// See [`CommitOptions::tag`](crate::CommitOptions::tag).
    pub message: Option<String>,
    /// The time in its manifest.
    pub timestamp: Option<SystemTime>,
    /// What a catalog is to say of it, if it is part of a partitioned table.
    #[doc(hidden)]
    pub rows: Vec<BTreeMap<String, String>>,
}

impl Note {
    pub(crate) fn of(version: &Snapshot, label: &str, properties: &BTreeMap<String, String>) -> Self {
        Self {
            author: properties.get(AUTHOR).cloned(),
            message: Some(label.to_owned()).filter(|label| !label.is_empty()),
            timestamp: version.manifest().timestamp,
            rows: version
                .manifest()
                .table_metadata
                .get(partitioned::ROWS)
                .map(|json| partitioned::rows(json))
                .unwrap_or_default(),
        }
    }
}

/// A writer's condition that a table which it has only read gets no further version.
///
/// It holds as long as a [`Claim`] on the next version, following the same record, would be granted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReadClaim {
    /// The table.
    pub table: TableRef,
    /// Its latest version, or 0 if there is no table. The next one must have no record.
    pub version: u64,
    /// See [`Claim::follows`].
    pub follows: Option<u64>,
    pub(crate) basis: Option<Basis>,
}

impl ReadClaim {
    /// The condition that `version` is the latest.
    pub fn new(table: TableRef, version: u64, follows: Option<u64>) -> Self {
        Self { table, version, follows, basis: None }
    }

    /// The transaction that made the version, if known. It tells the table from a later one of the same name.
    pub fn transaction_id(&self) -> Option<&str> {
        self.basis.as_ref()?.head.as_ref()?.manifest().transaction_id()
    }

    /// Whether the newest manifest in storage is the one that was read. A store that [checks
    /// storage](ManifestStore::checks_storage) asks this.
    pub async fn is_latest(&self) -> Result<bool> {
        match &self.basis {
            Some(basis) => basis.is_newest(&self.table.storage).await,
            None => Ok(self.table.storage.latest_version().await?.unwrap_or(0) == self.version),
        }
    }
}

impl Claim {
    /// A claim to `record.version`.
    pub fn new(table: TableRef, record: Record, follows: Option<u64>) -> Self {
        Self { table, record, follows, note: Note::default(), basis: None }
    }

    /// Whether the newest manifest in storage is the one that the claimed version was built on. This is how a store
    /// that forgets final records refuses their versions. It is an error if a table that the claim creates has lost its
    /// files to a drop.
    pub async fn is_next(&self) -> Result<bool> {
        match &self.basis {
            Some(basis) if !basis.is_newest(&self.table.storage).await? => Ok(false),
            Some(basis) => check_first_files(&self.table.storage, &basis.witnesses).await.map(|()| true),
            None => Ok(self.table.storage.latest_version().await?.unwrap_or(0) + 1 == self.record.version),
        }
    }
}

/// A store's answer to claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Reservation {
    /// The records were added.
    Reserved,
    /// The records were added, and the store has put the manifests in their final places itself.
    Finalized,
    /// This call added nothing, and no copy of it that is still under way can. The record in the way may come from an
    /// earlier copy: the caller looks.
    Taken,
}
