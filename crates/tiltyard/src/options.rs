//! How to reach tables, and how to commit to them.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tiltyard_commit::{CommitHandler, Error, Result, RetryPolicy, Storage, StoreHandler, Table};
use tiltyard_table::Dataset;

use crate::CommitMode;
use crate::backend::Backends;
use crate::background::Tasks;
use crate::location::Location;
use crate::partitioned::unless_hidden;

/// Settings for the tables that are opened through it. Those in one bucket share a client, so keep it around.
///
/// A location is a path, or a URL:
///
/// | URL | Feature | Settings from the environment |
/// |-|-|-|
/// | `file:///path` | | |
/// | `memory://name/path`, kept while a handle on `name` lives; `memory://` is always a new one | | |
/// | `s3://bucket/key` | `aws` | `AWS_*` |
/// | `s3+ddb://bucket/key?ddbTableName=T` | `dynamodb` | `AWS_*`, `DYNAMODB_ENDPOINT` |
/// | `gs://bucket/key` | `gcp` | `GOOGLE_*` |
/// | `az://container/key`, `abfss://container@account.dfs.core.windows.net/key` | `azure` | `AZURE_*` |
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> tiltyard::Result<()> {
/// let options = tiltyard::Options::new().sync(false).deadline(Duration::from_secs(30));
/// let table = options.table("scratch/events.lance").await?;
/// assert!(table.latest_if_exists().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) backends: Backends,
    pub(crate) choice: Choice,
    pub(crate) retry_policy: RetryPolicy,
    pub(crate) strict_guard: bool,
    pub(crate) releases_store: bool,
    pub(crate) author: Option<String>,
    /// Whether a catalog elsewhere may pick the winners, so that the storage need not be able to.
    pub(crate) has_referee: bool,
    pub(crate) tasks: Tasks,
}

/// What the user said about the commit handler.
#[derive(Clone, Debug)]
pub(crate) enum Choice {
    Mode(CommitMode),
    Own(Arc<dyn CommitHandler>),
}

impl Default for Choice {
    fn default() -> Self {
        Self::Mode(CommitMode::Auto)
    }
}

impl Options {
    /// The defaults: safe, durable commits that keep trying for five minutes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Picks a built-in commit handler, in place of any [`commit_handler`](Self::commit_handler).
    pub fn commit_mode(self, mode: CommitMode) -> Self {
        Self { choice: Choice::Mode(mode), ..self }
    }

    /// Commits through your own handler. [`LockHandler`](crate::commit::LockHandler) makes one of any lock.
    pub fn commit_handler(self, handler: Arc<dyn CommitHandler>) -> Self {
        Self { choice: Choice::Own(handler), ..self }
    }

    /// Lets PostgreSQL at `postgres://USER@HOST:PORT/DB` decide the commits of tables and catalogs, which then refuse
    /// clients without it. It needs the feature `postgres`. The `PG*` variables give what the URL leaves out.
    ///
    /// The word `release` in its place lets the storage decide again: what is committed to forgets its store.
    pub fn store(mut self, url: &str) -> Result<Self> {
        self.releases_store = url == "release";
        if self.releases_store { Ok(self) } else { self.backends.set_manifest_store(url).map(|()| self) }
    }

    /// Whether a commit to a local disk waits for the disk. If not, it survives a crash but not a power loss.
    pub fn sync(mut self, sync: bool) -> Self {
        self.backends.no_sync = !sync;
        self
    }

    /// How long a commit keeps trying against other writers, and how long any call waits without progress. See
    /// [`RetryPolicy::with_deadline`].
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { retry_policy: self.retry_policy.with_deadline(deadline), ..self }
    }

    /// How often a commit tries against other writers.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { retry_policy: self.retry_policy.with_max_attempts(max_attempts), ..self }
    }

    /// Reads the head after every commit, whatever the table's config says. See [`Table::with_strict_guard`].
    pub fn strict_guard(self, strict_guard: bool) -> Self {
        Self { strict_guard, ..self }
    }

    /// Whom the logs put this client's changes down to, unless a commit [names its own](crate::CommitOptions::author).
    pub fn author(self, author: impl Into<String>) -> Self {
        Self { author: Some(author.into()), ..self }
    }

    /// Sets an option of the cloud client, such as `aws_region`. It overrides the environment. The keys are those of
    /// [`object_store`], and `aws_profile`, `client_max_retries`, `client_retry_timeout` (seconds) and `dynamodb_endpoint`.
    /// A REST catalog takes `catalog_token` or `catalog_api_key`, `catalog_timeout` (seconds) and `catalog_ca_file`.
    /// Unknown keys are refused when
    /// a table or catalog is opened, and values never show in `Debug` output.
    pub fn storage_option(mut self, key: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.backends.set_option(key.as_ref(), value.into());
        self
    }

    /// Sets several [storage options](Self::storage_option).
    pub fn storage_options(self, options: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>) -> Self {
        options.into_iter().fold(self, |this, (key, value)| this.storage_option(key, value))
    }

    /// Keeps tables in your own store, which is probed before the first commit.
    ///
    /// A location is then a URL of any scheme, whose path is the table's key in `store`. With the schemes `s3`, `gs`,
    /// `az` and `memory`, the store must list in the order of names.
    pub fn object_store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.backends.set_store(store);
        self
    }

    /// The table at a path or URL, which need not exist yet. Nothing is written.
    pub async fn table(&self, location: impl AsRef<OsStr>) -> Result<Table> {
        let location = Location::parse(location.as_ref())?;
        let storage = self.storage_at(&location)?;
        let handler = self.handler_for(&location)?;
        let handler = Arc::new(tiltyard_directory::PathGuard::new(handler));
        let table = Table::new(storage).with_handler(handler).with_table_files(tiltyard_table::table_files());
        Ok(table
            .with_retry_policy(self.retry_policy)
            .with_strict_guard(self.strict_guard)
            .with_store_released(self.releases_store)
            .with_author(self.author.as_deref()))
    }

    /// Opens the latest version of the table at a path or URL, which may be partitioned.
    pub async fn open(&self, location: impl AsRef<OsStr>) -> Result<Dataset> {
        let plain = self.table(&location).await?;
        let (opened, partitioned) =
            futures::join!(Dataset::open(plain.clone()), self.partitioned_at(location.as_ref()));
        match partitioned? {
            Some(partitioned) => Dataset::open(unless_hidden(partitioned, &plain).await?).await,
            None => opened,
        }
    }

    /// The files at a path or URL, with no way to commit attached. Sends no request.
    pub fn storage(&self, location: impl AsRef<OsStr>) -> Result<Storage> {
        self.storage_at(&Location::parse(location.as_ref())?)
    }

    pub(crate) fn storage_at(&self, location: &Location) -> Result<Storage> {
        let rely_on_storage = !self.has_referee
            && !self.backends.has_manifest_store()
            && matches!(self.choice, Choice::Mode(mode) if mode != CommitMode::Unsafe);
        let (storage, backends) = (self.backends.storage(location, rely_on_storage)?, self.backends.clone());
        let storage = storage.with_connector(move |other| backends.storage(&Location::parse(other.as_ref())?, false));
        Ok(storage.with_patience(self.retry_policy.deadline()))
    }

    /// Fails if a handler was chosen by hand although `decider` picks the winner. Obeying would go around it.
    pub(crate) fn refuse_choice(&self, decider: &str) -> Result<()> {
        let chosen = match &self.choice {
            Choice::Mode(CommitMode::Auto) => return Ok(()),
            Choice::Mode(mode) => mode.to_string(),
            Choice::Own(handler) => handler.name().to_owned(),
        };
        Err(Error::invalid_input(format!(
            "the commit handler '{chosen}' cannot be used here, since {decider} picks the winner of each version"
        )))
    }

    fn handler_for(&self, location: &Location) -> Result<Arc<dyn CommitHandler>> {
        if let Some((store, name)) = self.backends.manifest_store(location)? {
            self.refuse_choice(&name)?;
            return Ok(Arc::new(StoreHandler::new(store)));
        }
        Ok(self.chosen_handler())
    }

    /// The handler for storage that has no manifest store.
    pub(crate) fn chosen_handler(&self) -> Arc<dyn CommitHandler> {
        match &self.choice {
            Choice::Mode(mode) => mode.handler(),
            Choice::Own(handler) => handler.clone(),
        }
    }
}
