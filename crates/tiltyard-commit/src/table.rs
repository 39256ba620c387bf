//! The handle of one table.

use std::sync::{Arc, Mutex, PoisonError};

use tiltyard_format::{Naming, flags};

use crate::conflict::Rebase;
use crate::env::Moment;
use crate::head::{HeadFinder, Slot, all_slots};
use crate::layout::GUARD_WINDOW;
use crate::observe::Observed;
use crate::{
    CommitHandler, Committed, ConditionalPut, Error, Result, RetryPolicy, Snapshot, Storage, Subject, Transaction,
    commit,
};

/// A place where a table is, or will be, and the way to commit to it.
///
/// Making one sends no request. Clones queue their commits instead of racing each other, so share one per table.
#[derive(Clone, Debug)]
pub struct Table {
    storage: Storage,
    handler: Arc<dyn CommitHandler>,
    retry_policy: RetryPolicy,
    strict: bool,
    pub(crate) shared: Arc<Shared>,
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub(crate) finder: HeadFinder,
    pub(crate) queue: tokio::sync::Mutex<()>,
    /// Only ever a guess, which storage confirms before it is used.
    last_seen: Mutex<Option<Observed>>,
}

impl Table {
    /// The table whose root is `storage`, with the [`ConditionalPut`] handler.
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            handler: Arc::new(ConditionalPut),
            retry_policy: RetryPolicy::default(),
            strict: false,
            shared: Arc::default(),
        }
    }

    /// Commits through another handler. All writers of a table must use handlers that exclude each other.
    pub fn with_handler(self, handler: Arc<dyn CommitHandler>) -> Self {
        Self { handler, ..self }
    }

    /// Sets how long commits keep trying.
    pub fn with_retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    /// Checks after every commit that it did not fill a slot which a cleanup had just emptied.
    ///
    /// A local disk is always checked. On an object store the check costs a round trip, and is otherwise skipped for
    /// commits that took under 250 ms: Tiltyard's cleanup is slower than that by design, but another program's need not be.
    pub fn with_strict_guard(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Where the table is.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// What picks the winner of each version.
    pub fn handler(&self) -> &Arc<dyn CommitHandler> {
        &self.handler
    }

    /// How long commits keep trying.
    pub fn retry_policy(&self) -> RetryPolicy {
        self.retry_policy
    }

    /// The latest version. It includes every commit that was acknowledged before this call.
    pub async fn latest(&self) -> Result<Snapshot> {
        self.latest_if_exists().await?.ok_or_else(|| self.not_found())
    }

    /// Like [`Self::latest`], with `None` if there is no table.
    pub async fn latest_if_exists(&self) -> Result<Option<Snapshot>> {
        let head = self.observe_decided().await?.head;
        head.map(|head| self.readable(head)).transpose()
    }

    /// Like [`Self::latest`], for redoing work that began on `known`: it is a conflict if the table has been dropped and
    /// created again since.
    pub async fn latest_after(&self, known: &Snapshot) -> Result<Snapshot> {
        let latest = self.latest().await?;
        Rebase::new(known.clone()).check_same_table(&self.storage, &latest).await?;
        Ok(latest)
    }

    /// The number of the latest version, whose manifest is then in place. That is not read, so this works whatever
    /// features the table needs.
    pub async fn latest_version(&self) -> Result<Option<u64>> {
        let decided = match self.handler.store_handler() {
            Some(store) => store.recover(&self.storage).await?,
            None => None,
        };
        let placed = self.newest_slot().await?.map(|slot| slot.version);
        match decided.filter(|record| !record.is_final() && placed < Some(record.version)) {
            Some(record) if self.storage.head(&record.path).await?.is_some() => {
                Err(Error::unavailable(format!("version {} of {} is not in place yet", record.version, self.storage)))
            }
            Some(_) => self.storage.latest_version().await,
            None => Ok(placed),
        }
    }

    /// One version, which may be a detached one. It opens even if the latest is damaged.
    pub async fn checkout(&self, version: u64) -> Result<Snapshot> {
        if let Some(snapshot) = self.read_version(version).await? {
            return self.readable(snapshot);
        }
        // A manifest store may have decided a version that is not in place yet.
        let head = self.observe_decided().await?.head.ok_or_else(|| self.not_found())?;
        let latest = head.version();
        let found = if latest == version { Some(head) } else { self.read_version(version).await? };
        let name = format!("{version} of {} (the latest is {latest})", self.storage);
        self.readable(found.ok_or_else(|| Error::not_found(Subject::Version, name))?)
    }

    /// The numbers of the versions in storage, oldest first. No manifest is read.
    pub async fn versions(&self) -> Result<Vec<u64>> {
        if let Some(store) = self.handler.store_handler() {
            store.recover(&self.storage).await?;
        }
        Ok(all_slots(&self.storage).await?.iter().map(|slot| slot.version).collect())
    }

    /// Makes `transaction` the next version, rebasing it over whatever has landed since its read version.
    ///
    /// If the future is dropped, the table has the whole commit or none of it.
    pub async fn commit(&self, transaction: Transaction) -> Result<Committed> {
        commit::alone(self, transaction).await
    }

    async fn read_version(&self, version: u64) -> Result<Option<Snapshot>> {
        let head = match self.last_head() {
            Some(head) => Some(head.slot()),
            None => self.newest_slot().await?,
        };
        let slot = Slot { version, naming: head.map_or(Naming::V2, |head| head.naming) };
        let Some(snapshot) = Snapshot::read(&self.storage, slot).await? else { return Ok(None) };
        Ok((!self.is_stray(&snapshot).await?).then_some(snapshot))
    }

    async fn newest_slot(&self) -> Result<Option<Slot>> {
        let found = self.shared.finder.find(&self.storage, None).await?.of_one_history(&self.storage)?;
        Ok(found.newest.map(|(slot, _)| slot))
    }

    pub(crate) fn readable(&self, snapshot: Snapshot) -> Result<Snapshot> {
        flags::check_readable(snapshot.manifest()).map_err(|error| self.refusal(&snapshot, error))?;
        Ok(snapshot)
    }

    pub(crate) fn check_writable(&self, snapshot: &Snapshot) -> Result<()> {
        flags::check_writable(snapshot.manifest()).map_err(|error| self.refusal(snapshot, error))
    }

    fn refusal(&self, snapshot: &Snapshot, error: tiltyard_format::Error) -> Error {
        match error {
            tiltyard_format::Error::Corrupt(reason) => Error::corrupt(self.storage.describe(snapshot.path()), reason),
            other => Error::unsupported(format!("version {} of {}: {other}", snapshot.version(), self.storage)),
        }
    }

    pub(crate) fn not_found(&self) -> Error {
        Error::not_found(Subject::Table, &self.storage)
    }

    /// Whether our cleanup could not yet have removed a version that was made after `moment`.
    pub(crate) fn is_recent(&self, moment: Moment) -> bool {
        self.storage.env().at_most_since(moment) < GUARD_WINDOW
    }

    pub(crate) fn always_guards(&self) -> bool {
        self.strict || self.storage.local_store().is_some()
    }

    pub(crate) fn last_seen(&self) -> Option<Observed> {
        self.shared.last_seen.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn last_head(&self) -> Option<Snapshot> {
        self.last_seen()?.head
    }

    pub(crate) fn remember(&self, observed: Observed) {
        *self.shared.last_seen.lock().unwrap_or_else(PoisonError::into_inner) = Some(observed);
    }
}
