//! The content of a table as a read sees it: a committed version, or one with staged changes on top.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use roaring::RoaringBitmap;
use tiltyard_commit::partitioned::is_anchor;
use tiltyard_commit::{Error, Result, RowsByFragment, Snapshot, Storage};
use tiltyard_format::{Fragment, Fragments, Manifest, flags, pb};
use tokio::sync::OnceCell;

use crate::cache::Cache;
use crate::codec::{FileVersion, load_dictionaries};
use crate::fragment::{recorded_live_rows, row_counts};
use crate::lineage::Locator;
use crate::partitioned::Reached;
use crate::schema::TableSchema;
use crate::sql::Predicate;

const PARALLEL_COUNTS: usize = 32;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct View(Arc<Inner>);

struct Inner {
    storage: Storage,
    content: Content,
    schema: TableSchema,
    cache: Arc<Cache>,
    legacy_dictionaries: OnceCell<TableSchema>,
    locator: OnceCell<Locator>,
    /// Of a partitioned table, whose other partitions are missing from the content.
    reached: Option<Arc<Reached>>,
}

enum Content {
    Committed(Snapshot),
    Staged(Box<Uncommitted>),
}

/// Content that is not committed yet.
pub(crate) struct Uncommitted {
    pub(crate) manifest: Manifest,
    /// Rows that are deleted beyond those the fragments list.
    pub(crate) deleted: RowsByFragment,
    /// Data files that are not in storage yet.
    pub(crate) unsent: HashMap<Path, Bytes>,
}

impl View {
    pub(crate) fn new(storage: &Storage, snapshot: &Snapshot, cache: Arc<Cache>) -> Result<Self> {
        let schema = TableSchema::from_manifest(&snapshot.manifest().schema)?;
        Ok(Self::committed(storage, snapshot, schema, cache))
    }

    pub(crate) fn staged(storage: &Storage, staging: Uncommitted, schema: &TableSchema, cache: &Arc<Cache>) -> Self {
        Self::assemble(storage, Content::Staged(Box::new(staging)), schema.clone(), cache.clone(), None)
    }

    /// Other content of the same table, from the same partitions.
    pub(crate) fn restaged(&self, staging: Uncommitted, schema: &TableSchema) -> Self {
        let content = Content::Staged(Box::new(staging));
        Self::assemble(self.storage(), content, schema.clone(), self.cache().clone(), self.0.reached.clone())
    }

    pub(crate) fn with_fragments(&self, fragments: Fragments, reached: Reached) -> Self {
        let (deleted, unsent) = self.staging().map(|it| (it.deleted.clone(), it.unsent.clone())).unwrap_or_default();
        let mut manifest = self.manifest().clone();
        manifest.fragments = fragments;
        let content = Content::Staged(Box::new(Uncommitted { manifest, deleted, unsent }));
        Self::assemble(self.storage(), content, self.schema().clone(), self.cache().clone(), Some(Arc::new(reached)))
    }

    /// A table that has no rows yet.
    pub(crate) fn empty(
        storage: &Storage,
        schema: &TableSchema,
        version: FileVersion,
        stable_row_ids: bool,
        cache: &Arc<Cache>,
    ) -> Self {
        let mut manifest = Manifest::new(schema.to_manifest(), &version.to_string());
        manifest.reader_flags = if stable_row_ids { flags::STABLE_ROW_IDS } else { 0 };
        Self::staged(
            storage,
            Uncommitted { manifest, deleted: Default::default(), unsent: Default::default() },
            schema,
            cache,
        )
    }

    /// The same table before its first version.
    pub(crate) fn without_history(&self) -> Self {
        let mut manifest = self.manifest().clone();
        (manifest.version, manifest.fragments) = (0, Fragments::default());
        self.restaged(Uncommitted { manifest, deleted: Default::default(), unsent: Default::default() }, self.schema())
    }

    /// Another version of the same table.
    pub(crate) fn at(&self, snapshot: &Snapshot) -> Result<Self> {
        if snapshot.manifest().schema != self.manifest().schema {
            return Self::new(self.storage(), snapshot, self.0.cache.clone());
        }
        Ok(Self::committed(self.storage(), snapshot, self.schema().clone(), self.0.cache.clone()))
    }

    fn committed(storage: &Storage, snapshot: &Snapshot, schema: TableSchema, cache: Arc<Cache>) -> Self {
        let reached = is_anchor(snapshot.manifest()).then(|| Arc::new(Reached::nothing(snapshot)));
        Self::assemble(storage, Content::Committed(snapshot.clone()), schema, cache, reached)
    }

    fn assemble(
        storage: &Storage,
        content: Content,
        schema: TableSchema,
        cache: Arc<Cache>,
        reached: Option<Arc<Reached>>,
    ) -> Self {
        // The cache keeps the files that a commit opens through this.
        let storage = storage.clone().without_deadline();
        Self(Arc::new(Inner {
            storage,
            content,
            schema,
            cache,
            legacy_dictionaries: OnceCell::new(),
            locator: OnceCell::new(),
            reached,
        }))
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.0.storage
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        match &self.0.content {
            Content::Committed(snapshot) => snapshot.manifest(),
            Content::Staged(staging) => &staging.manifest,
        }
    }

    pub(crate) fn schema(&self) -> &TableSchema {
        &self.0.schema
    }

    pub(crate) fn cache(&self) -> &Arc<Cache> {
        &self.0.cache
    }

    pub(crate) fn reached(&self) -> Option<&Reached> {
        self.0.reached.as_deref()
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.0.reached.is_some()
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.staging().is_none()
    }

    /// The table that a deletion file or an index segment with this base id is in.
    pub(crate) fn base(&self, id: Option<u32>) -> Result<Storage> {
        match self.cache().bases.get(id) {
            Some((partition, _)) => Ok(Storage::clone(&partition)),
            None => self.storage().base(self.manifest(), id),
        }
    }

    /// The store and the key of a data file.
    pub(crate) fn data_file(&self, file: &pb::DataFile) -> Result<(Storage, Path)> {
        if file.base_id.is_none() || self.cache().bases.get(file.base_id).is_some() {
            let table = self.base(file.base_id)?;
            let path = table.data_path(&file.path);
            return Ok((table, path));
        }
        let folder = self.storage().data_folder(self.manifest(), file.base_id)?;
        let path = folder.root().clone().join(file.path.as_str());
        Ok((folder, path))
    }

    /// The columns that a filter or a list of columns can name: the table's, and those of Lance's own that `text` has.
    pub(crate) fn scope(&self, text: &str) -> TableSchema {
        let text = text.to_ascii_lowercase();
        self.schema().with_system_columns(|name| text.contains(name) && !self.is_partitioned())
    }

    pub(crate) fn filter(&self, sql: &str) -> Result<Predicate> {
        Predicate::parse(sql, self.scope(sql).arrow())
    }

    /// Where the live rows are, by their stable ids.
    pub(crate) async fn locator(&self) -> Result<&Locator> {
        self.0.locator.get_or_try_init(|| Locator::of(self)).await
    }

    /// The version in which the table's data files are written.
    pub(crate) fn file_version(&self) -> Result<FileVersion> {
        self.manifest().file_version()?.parse()
    }

    pub(crate) fn staged_deletions(&self, fragment: u32) -> Option<&RoaringBitmap> {
        self.staging()?.deleted.get(&fragment.into())
    }

    pub(crate) fn unsent(&self, path: &Path) -> Option<Bytes> {
        self.staging()?.unsent.get(path).cloned()
    }

    fn staging(&self) -> Option<&Uncommitted> {
        match &self.0.content {
            Content::Committed(_) => None,
            Content::Staged(staging) => Some(staging),
        }
    }

    /// The schema with the values of its dictionaries, for reading data files of version 0.1.
    pub(crate) async fn legacy_dictionaries(&self) -> Result<&TableSchema> {
        let load = || async {
            let Content::Committed(snapshot) = &self.0.content else {
                return Err(Error::unsupported(
                    "a table with dictionary columns in data file version 0.1 is read-only",
                ));
            };
            let mut schema = self.schema().stored().clone();
            load_dictionaries(self.storage(), snapshot.path().clone(), &mut schema).await?;
            Ok(TableSchema::new(schema))
        };
        self.0.legacy_dictionaries.get_or_try_init(load).await
    }

    /// The number of rows that the fragments hold, less those they list as deleted.
    pub(crate) async fn count(&self) -> Result<u64> {
        self.count_in(self.manifest().fragments.iter()).await
    }

    pub(crate) async fn count_in(&self, fragments: impl Iterator<Item = Fragment>) -> Result<u64> {
        let (mut rows, mut unrecorded) = (0, Vec::new());
        for fragment in fragments {
            match recorded_live_rows(self, &fragment) {
                Some((_, live)) => rows += live,
                None => unrecorded.push(fragment),
            }
        }
        let counts = stream::iter(unrecorded).map(|fragment| async move { row_counts(self, &fragment).await });
        counts.buffer_unordered(PARALLEL_COUNTS).try_fold(rows, |rows, (_, live)| async move { Ok(rows + live) }).await
    }

    pub(crate) fn decode(&self, fragment: &Fragment) -> Result<pb::DataFragment> {
        fragment.decode().map_err(|cause| self.corrupt(format_args!("fragment {}: {cause}", fragment.id())))
    }

    /// Blames the manifest.
    pub(crate) fn corrupt(&self, reason: impl fmt::Display) -> Error {
        match &self.0.content {
            Content::Committed(snapshot) => Error::corrupt(self.storage().describe(snapshot.path()), reason),
            Content::Staged(_) => Error::corrupt(self.storage(), reason),
        }
    }
}
