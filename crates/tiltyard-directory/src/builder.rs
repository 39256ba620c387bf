//! The settings of a catalog.

use std::sync::Arc;

use tiltyard_commit::{
    CommitHandler, ConditionalPut, ManifestStore, Result, RetryPolicy, Storage, StoreHandler, Table,
};

use crate::DirectoryCatalog;
use crate::manifest_table::{Background, ManifestTable};
use crate::places::{MANIFEST, Places};
use crate::rows::{self, RowCodec};
use crate::store::External;

/// Describes a [`DirectoryCatalog`]. All clients of one catalog must agree on its handler or commit point.
#[derive(Debug)]
#[must_use]
pub struct Builder {
    places: Places,
    handler: Arc<dyn CommitHandler>,
    commit_point: Option<Arc<dyn ManifestStore>>,
    tuning: Tuning,
    codec: Option<Arc<dyn RowCodec>>,
    background: Option<Arc<dyn Background>>,
}

/// What holds for `__manifest` and for every table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tuning {
    retry_policy: RetryPolicy,
    strict_guard: bool,
    releases_store: bool,
    author: Option<String>,
}

impl Tuning {
    pub(crate) fn table(&self, storage: Storage, handler: Arc<dyn CommitHandler>) -> Table {
        Table::new(storage)
            .with_handler(handler)
            .with_retry_policy(self.retry_policy)
            .with_strict_guard(self.strict_guard)
            .with_store_released(self.releases_store)
            .with_author(self.author.as_deref())
    }
}

impl Builder {
    pub(crate) fn new(root: Storage) -> Self {
        let places = Places { root, warehouse: None };
        Self {
            places,
            handler: Arc::new(ConditionalPut),
            commit_point: None,
            tuning: Tuning::default(),
            codec: None,
            background: None,
        }
    }

    /// Picks the winner of each version of `__manifest` with this handler, in place of [`ConditionalPut`].
    pub fn handler(self, handler: Arc<dyn CommitHandler>) -> Self {
        Self { handler, commit_point: None, ..self }
    }

    /// Lets `store` decide the versions of the tables and of `__manifest`, which then keeps only the names.
    ///
    /// Its records know a table by its folder, so a table in a `name.lance` folder of the root cannot be renamed.
    pub fn commit_point(self, store: Arc<dyn ManifestStore>) -> Self {
        Self { handler: Arc::new(StoreHandler::new(store.clone())), commit_point: Some(store), ..self }
    }

    /// Makes new tables in this directory instead of the root. Its storage need not be able to pick a winner.
    pub fn warehouse(mut self, warehouse: Storage) -> Self {
        self.places.warehouse = Some(warehouse);
        self
    }

    /// Sets how long commits keep trying.
    pub fn retry_policy(mut self, retry_policy: RetryPolicy) -> Self {
        self.tuning.retry_policy = retry_policy;
        self
    }

    /// See [`Table::with_strict_guard`].
    pub fn strict_guard(mut self, strict_guard: bool) -> Self {
        self.tuning.strict_guard = strict_guard;
        self
    }

    /// See [`Table::with_store_released`].
    pub fn release_store(mut self, releases_store: bool) -> Self {
        self.tuning.releases_store = releases_store;
        self
    }

    /// Sets whom the log puts this client's changes down to, unless a commit names its own author.
    pub fn author(mut self, author: Option<&str>) -> Self {
        self.tuning.author = author.map(Into::into);
        self
    }

    /// Lets commits start the cleanup of `__manifest` when it is due. Without this, they never do.
    pub fn background(self, background: Arc<dyn Background>) -> Self {
        Self { background: Some(background), ..self }
    }

    /// Replaces Lance's codec, for the simulator. Not part of the stable API.
    #[doc(hidden)]
    pub fn codec(self, codec: Arc<dyn RowCodec>) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// The catalog. No request is sent.
    pub fn build(self) -> Result<DirectoryCatalog> {
        let tuning = self.tuning.clone();
        let (manifest, commit_point) = self.into_manifest_table()?;
        let store: Arc<dyn ManifestStore> = match commit_point {
            Some(store) => Arc::new(External { manifest: manifest.clone(), store }),
            None => Arc::new(manifest.clone()),
        };
        Ok(DirectoryCatalog::new(manifest, store, tuning))
    }

    pub(crate) fn into_manifest_table(self) -> Result<(ManifestTable, Option<Arc<dyn ManifestStore>>)> {
        let table = self.tuning.table(self.places.root.child(MANIFEST)?, self.handler).with_author(None);
        let codec = self.codec.map_or_else(rows::default_codec, Ok)?;
        Ok((
            ManifestTable::new(
                self.places,
                table,
                codec,
                self.commit_point.clone(),
                self.tuning.author,
                self.background,
            ),
            self.commit_point,
        ))
    }
}
