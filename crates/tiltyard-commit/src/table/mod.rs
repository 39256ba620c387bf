//! The handle of one table, and what can be read through it.

pub(crate) mod ancestry;
mod binding;
pub(crate) mod branches;
pub(crate) mod history;
pub(crate) mod intervening;
pub(crate) mod partitions;
pub(crate) mod refs;
pub(crate) mod retention;
pub(crate) mod tags;
pub(crate) mod together;

use std::sync::Arc;
use std::time::Duration;

use tiltyard_format::{Naming, flags};

use crate::head::{HeadTracker, Observed, Purpose, all_slots};
use crate::keys::archive::Archive;
use crate::protocol::guard::SKIP_CHECK_AFTER_PUT;
use crate::snapshot::Slot;
use crate::{
    BitmapFiles, CommitHandler, ConditionalPut, Error, Intent, Name, Record, Result, RetryPolicy, Snapshot, Storage,
    StoreHandler, Subject, TableFiles,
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
    pub(crate) author: Option<Arc<str>>,
    releases_store: bool,
    pub(crate) files: Arc<dyn TableFiles>,
    /// Whether the job that has this handle has asked the other writers to wait.
    pub(crate) has_turn: bool,
    pub(crate) heads: Arc<HeadTracker>,
    pub(crate) archive: Arc<Archive>,
    pub(crate) queue: Arc<tokio::sync::Mutex<()>>,
    /// If this is a branch of a catalog's table, that table, whose catalog has a say in changes.
    pub(crate) main: Option<Arc<Self>>,
}

impl Table {
    /// The table whose root is `storage`, with the [`ConditionalPut`] handler.
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            handler: Arc::new(ConditionalPut),
            retry_policy: RetryPolicy::default(),
            strict: false,
            releases_store: false,
            author: None,
            files: Arc::new(BitmapFiles),
            has_turn: false,
            heads: Arc::default(),
            archive: Arc::default(),
            queue: Arc::default(),
            main: None,
        }
    }

    /// Commits through another handler. All writers of a table must use handlers that exclude each other.
    pub fn with_handler(self, handler: Arc<dyn CommitHandler>) -> Self {
        Self { handler, ..self }
    }

    /// Sets how long commits keep trying, and how long any call waits without progress.
    pub fn with_retry_policy(self, retry_policy: RetryPolicy) -> Self {
        let storage = retry_policy.deadline.into_iter().fold(self.storage, Storage::with_patience);
        Self { retry_policy, storage, ..self }
    }

    /// Reads the head after every commit, even if the table's config has [`SKIP_CHECK_AFTER_PUT`].
    pub fn with_strict_guard(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Sets the [author](crate::CommitOptions::author) of the commits that name none.
    pub fn with_author(self, author: Option<&str>) -> Self {
        Self { author: author.map(Into::into), ..self }
    }

    /// Lets the handle finish another client's transaction when that takes reading rows.
    pub fn with_table_files(self, files: Arc<dyn TableFiles>) -> Self {
        Self { files, ..self }
    }

    /// The same handle, which tries nothing again once `limit` has passed.
    pub fn with_time_limit(self, limit: Duration) -> Self {
        let env = self.storage.env().clone().with_time_limit(limit);
        Self { storage: self.storage.with_env(env), ..self }
    }

    pub(crate) fn without_deadline(self) -> Self {
        Self { storage: self.storage.without_deadline(), ..self }
    }

    /// The table's name, if it was opened through a catalog.
    pub fn name(&self) -> Option<Name> {
        self.handler.store_handler()?.table_ref(&self.storage).name
    }

    /// Where the table is.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// What picks the winner of each version.
    pub fn handler(&self) -> &Arc<dyn CommitHandler> {
        &self.handler
    }

    /// The most tables that one commit with this one can cover.
    pub fn max_tables(&self) -> usize {
        self.handler.store_handler().map_or(1, |handler| handler.store().max_tables())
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
        ancestry::check_same_table(&self.storage, known, &latest).await?;
        Ok(latest)
    }

    /// The number of the latest version, whose manifest is then in place. That is not read, so this works whatever
    /// features the table needs.
    pub async fn latest_version(&self) -> Result<Option<u64>> {
        let decided = match self.handler.store_handler() {
            Some(store) => self.recover(store).await?,
            None => None,
        };
        let placed = self.heads.newest_slot(&self.storage).await?.map(|slot| slot.version);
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
            // They can be listed while a transaction awaits its repair.
            if let Some(joint) = store.recover(&self.storage).await?.filter(Record::is_joint) {
                self.complete(&joint).await.ok();
            }
        }
        Ok(all_slots(&self.storage).await?.iter().map(|slot| slot.version).collect())
    }

    async fn read_version(&self, version: u64) -> Result<Option<Snapshot>> {
        let head = match self.last_head() {
            Some(head) => Some(head.slot()),
            None => self.heads.newest_slot(&self.storage).await?,
        };
        let slot = Slot { version, naming: head.map_or(Naming::V2, |head| head.naming) };
        let Some(snapshot) = Snapshot::read(&self.storage, slot).await? else { return Ok(None) };
        Ok((!self.is_orphan(&snapshot).await?).then_some(snapshot))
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

    pub(crate) fn is_strict(&self) -> bool {
        self.strict || self.storage.capabilities().cheap_requests
    }

    /// Whether a commit on top of `head` may do without reading the head again.
    pub(crate) fn may_skip_check(&self, head: Option<&Snapshot>) -> bool {
        let setting = head.and_then(|head| head.manifest().config.get(SKIP_CHECK_AFTER_PUT));
        !self.is_strict() && setting.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(crate) async fn admit(&self, intent: Intent) -> Result<()> {
        if let Some(main) = &self.main {
            let intent = if intent == Intent::Commit { Intent::CommitToBranch } else { Intent::Maintain };
            main.handler.admit(&main.storage, intent).await?;
        }
        self.handler.admit(&self.storage, intent).await
    }

    pub(crate) fn last_head(&self) -> Option<Snapshot> {
        self.heads.last_seen()?.head
    }

    /// The newest manifest that is in place. `known` is not read again if it turns out to be that one.
    pub(crate) async fn observe(&self, known: Option<Snapshot>, purpose: Purpose) -> Result<Observed> {
        self.heads.observe(&self.storage, known, purpose).await
    }

    /// The store's highest record, once its commit has been finished. A client that cannot write gets it staged.
    async fn recover(&self, store: &StoreHandler) -> Result<Option<Record>> {
        let record = store.recover(&self.storage).await?;
        let Some(joint) = record.as_ref().filter(|record| record.is_joint()) else { return Ok(record) };
        match self.complete(joint).await {
            Err(error) if !error.bars_writing() => Err(error),
            Err(_) if self.storage.latest_version().await? < Some(joint.version) => Ok(record),
            // Another client may have put it in place meanwhile.
            Err(_) => self.complete(joint).await.map(|()| None),
            Ok(()) => Ok(None),
        }
    }

    /// Like [`Self::observe`], and counts a version that the manifest store has decided but that is not in place.
    pub(crate) async fn observe_decided(&self) -> Result<Observed> {
        let storage = self.storage();
        let Some(store) = self.handler().store_handler() else {
            return self.observe(self.last_head(), Purpose::Read).await;
        };
        // The store comes first: it may forget a version as soon as the manifest is in place.
        let decided = self.recover(store).await?;
        let observed = self.observe(self.last_head(), Purpose::Read).await?;
        let is_behind = |observed: &Observed, version| observed.head.as_ref().map_or(0, Snapshot::version) < version;
        let Some(record) = decided.filter(|record| is_behind(&observed, record.version)) else { return Ok(observed) };

        // One that does not follow the head is of a dropped table.
        if !is_behind(&observed, record.version - 1)
            && let Some(staged) = Snapshot::read_from(storage, record.slot(storage)?, record.path.clone()).await?
            && !observed.head.as_ref().is_some_and(|head| staged.disowns(head))
        {
            return Ok(Observed { head: Some(staged), ..observed });
        }
        // Someone has put the staged manifest in place since, or has dropped the table and perhaps begun another.
        let still_recorded = self.recover(store).await?;
        let observed = self.observe(observed.head, Purpose::Read).await?;
        if still_recorded.is_some_and(|now| now.version >= record.version) && is_behind(&observed, record.version) {
            return Err(Error::Corrupt(format!(
                "the manifest store has version {} of {storage}, but its manifest is not there. If the table's files \
                 were deleted, `tiltyard drop` or `tiltyard verify --repair` clears the store's records. If a table \
                 with the same key in another bucket shares the store, give each bucket a store of its own",
                record.version
            )));
        }
        Ok(observed)
    }

    /// Removes the table's records from its manifest store if the highest is of a manifest that storage does not have,
    /// as happens when a table's files are deleted or replaced by hand. Returns whether it did.
    pub async fn clear_stale_records(&self) -> Result<bool> {
        let storage = self.storage();
        let Some(store) = self.handler().store_handler() else { return Ok(false) };
        let Some(record) = store.recover(storage).await? else { return Ok(false) };
        // In this order, since a staged manifest goes only after the final one is there.
        let fits = match storage.head(&record.path).await? {
            Some(file) if record.is_final() => record.size.is_none_or(|size| size == file.size),
            Some(_) => storage.latest_version().await?.unwrap_or(0) >= record.version.saturating_sub(1),
            None => storage.latest_version().await? >= Some(record.version),
        };
        if fits {
            return Ok(false);
        }
        self.admit(Intent::Maintain).await?;
        store.forget(storage, record.version).await?;
        Ok(true)
    }
}
