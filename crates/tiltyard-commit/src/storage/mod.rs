//! A place in an object store, and what is known about how that store behaves.

mod bases;
mod capabilities;
mod delivery;
pub(crate) mod layout;
mod probe;
mod removal;
mod requests;
mod retrying;
mod watched;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::memory::InMemory;
use object_store::path::Path;
use tokio::sync::OnceCell;
use url::Url;

pub use capabilities::{Capabilities, FileSystem, QueuePlace};
pub use delivery::Delivery;
pub use probe::CreateOnly;
pub use removal::ConditionalDelete;
pub(crate) use removal::is_same_file;
pub(crate) use requests::{PARALLEL_READS, discard_together, relative, side_by_side};

use crate::env::Moment;
use crate::protocol::guard;
use crate::{Env, Error, Result};

/// A directory in an object store: a table's root, or a catalog's. Cheap to clone.
#[derive(Clone)]
pub struct Storage {
    store: Arc<dyn ObjectStore>,
    root: Path,
    url: Arc<Url>,
    env: Env,
    capabilities: Capabilities,
    file_system: Option<Arc<dyn FileSystem>>,
    paged_listing: Option<Arc<dyn PaginatedListStore>>,
    conditional_delete: Option<Arc<dyn ConditionalDelete>>,
    probes: Arc<Probes>,
    connector: Option<bases::Connector>,
    /// What a higher layer knows of this very directory.
    pub(crate) attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// Answers that hold for the whole store, and are asked for once.
#[derive(Default)]
struct Probes {
    create_only: OnceCell<CreateOnly>,
    rename_if_absent: OnceCell<CreateOnly>,
    /// Learned from the first such request that fails.
    lacks_conditional_put: AtomicBool,
    lacks_bulk_delete: AtomicBool,
}

impl Storage {
    /// The directory `root` of any store. `url` names it in messages and to manifest stores; its query and password
    /// are dropped. Listings count as ordered for the schemes of S3, GCS, Azure and `memory`.
    pub fn new(store: Arc<dyn ObjectStore>, root: Path, mut url: Url) -> Self {
        url.set_query(None);
        // This fails only for URLs that cannot have a password.
        url.set_password(None).ok();
        let express = url.host_str().is_some_and(Self::is_s3_express);
        let ordered_listing = matches!(url.scheme(), "s3" | "s3+ddb" | "gs" | "az" | "memory") && !express;
        Self {
            capabilities: Capabilities { ordered_listing, ..Capabilities::default() },
            store,
            root,
            url: Arc::new(url),
            env: Env::default(),
            file_system: None,
            paged_listing: None,
            conditional_delete: None,
            probes: Arc::default(),
            connector: None,
            attachment: None,
        }
    }

    /// Whether this is the name of one of S3's directory buckets, or of an access point to one. They list in no order.
    pub fn is_s3_express(bucket: &str) -> bool {
        bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3")
    }

    /// A new, empty store in memory.
    #[expect(clippy::expect_used, reason = "the URL is a constant")]
    pub fn memory() -> Self {
        let url = Url::parse("memory:///").expect("a valid URL");
        Self::new(Arc::new(InMemory::new()), Path::ROOT, url).with_known_create_only()
    }

    /// Uses this clock and randomness.
    pub fn with_env(self, env: Env) -> Self {
        Self { env, ..self }
    }

    /// Sets the longest wait [without progress](Env::with_patience). So does a
    /// [deadline](crate::RetryPolicy::with_deadline) that is given to its table.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { env: self.env.with_patience(patience), ..self }
    }

    /// Says whether listings come in the order of their names. Wrongly saying so can lose commits.
    pub fn with_ordered_listing(self, ordered_listing: bool) -> Self {
        Self { capabilities: Capabilities { ordered_listing, ..self.capabilities }, ..self }
    }

    /// Says that the store is a file system, and how it behaves. It is asked in place of being probed.
    pub fn with_file_system(self, file_system: Arc<dyn FileSystem>, capabilities: Capabilities) -> Self {
        Self { file_system: Some(file_system), capabilities, probes: Arc::default(), ..self }
    }

    /// The same storage for work that outlasts the commit whose deadline this one has.
    pub fn without_deadline(mut self) -> Self {
        self.env.deadline = None;
        self
    }

    /// Lets the search for the latest version ask the same store for a short page instead of a thousand names.
    pub fn with_paged_listing(self, store: Arc<dyn PaginatedListStore>) -> Self {
        Self { paged_listing: Some(store), ..self }
    }

    /// Vouches that the store honours conditional puts, so that it is not probed.
    pub fn with_known_create_only(self) -> Self {
        let create_only = OnceCell::from(CreateOnly::Honoured);
        Self { probes: Arc::new(Probes { create_only, ..Probes::default() }), ..self }
    }

    /// A directory within this one.
    pub fn child(&self, relative: &str) -> Result<Self> {
        let mut url = Url::clone(&self.url);
        url.path_segments_mut()
            .map_err(|()| Error::invalid_input(format!("{self} has no directories")))?
            .pop_if_empty()
            .extend(relative.split('/').filter(|part| !part.is_empty()));
        Ok(Self { root: self.path(relative)?, url: Arc::new(url), attachment: None, ..self.clone() })
    }

    /// The directory that this one is in, unless it is the top of its store.
    pub fn parent(&self) -> Option<Self> {
        let mut url = Url::clone(&self.url);
        url.path_segments_mut().ok()?.pop_if_empty().pop();
        Some(Self { root: self.root.parent()?, url: Arc::new(url), attachment: None, ..self.clone() })
    }

    /// The key of a file within this directory. `relative` is taken literally, and cannot lead out of it.
    pub fn path(&self, relative: &str) -> Result<Path> {
        let invalid = |reason: &dyn fmt::Display| Error::invalid_input(format!("bad path {relative:?}: {reason}"));
        let parsed = Path::parse(relative).map_err(|error| invalid(&error))?;
        if parsed.is_root() || relative.starts_with('/') || (cfg!(windows) && relative.contains('\\')) {
            return Err(invalid(&"it must name something inside the table"));
        }
        Ok(self.root.parts().chain(parsed.parts()).collect())
    }

    /// The key of a file within this directory, with each part escaped as Lance does it.
    pub(crate) fn join<const N: usize>(&self, parts: [&str; N]) -> Path {
        parts.into_iter().fold(self.root.clone(), Path::join)
    }

    /// The directory's key.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory's URL.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The clock and randomness in use.
    pub fn env(&self) -> &Env {
        &self.env
    }

    /// The store, wrapped so that reads and plain writes outlast throttling and other passing errors, and so
    /// that every request ends.
    pub fn object_store(&self) -> Arc<dyn ObjectStore> {
        let watched = Arc::new(self.watched());
        match self.capabilities.synchronous {
            true => watched,
            false => Arc::new(retrying::Retrying::new(watched, self.env.clone())),
        }
    }

    /// How the store behaves.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// The store's further calls, if it is a file system.
    pub fn file_system(&self) -> Option<&dyn FileSystem> {
        self.file_system.as_deref()
    }

    /// Whether listings come in the order of their names.
    pub fn has_ordered_listing(&self) -> bool {
        self.capabilities.ordered_listing
    }

    /// Whether what was seen at `moment` is too recent for our cleanup to have removed anything made since.
    pub(crate) fn is_fresh(&self, moment: Moment) -> bool {
        guard::is_fresh(self.env.at_most_since(moment))
    }

    /// How to call a file of this store in a message.
    pub fn describe(&self, path: &Path) -> String {
        match path.prefix_match(&self.root) {
            Some(parts) => format!("{}/{}", self.to_string().trim_end_matches('/'), parts.collect::<Path>()),
            None => path.to_string(),
        }
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url.to_file_path().ok().filter(|_| self.url.scheme() == "file") {
            Some(path) => path.components().as_path().display().fmt(f),
            None => self.url.fmt(f),
        }
    }
}

/// Shows only the URL, since a store's own `Debug` output may hold credentials.
impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Storage").field(&self.url.as_str()).finish()
    }
}
