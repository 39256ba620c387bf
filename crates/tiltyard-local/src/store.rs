//! The store: each call is one trip to Tokio's blocking pool.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::path::{Path as FsPath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    Attributes, CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, RenameTargetMode,
    Result,
};
use url::Url;

use crate::disk::Disk;
use crate::durability::DurableDirectories;
use crate::error::{self, if_present};
use crate::mount::Atomic;
use crate::multipart::Upload;
use crate::pool::blocking;
use crate::queue::Queues;
use crate::staged::{IfExists, StagedFile, write_failed};
use crate::{CreateMethod, list, names, paths, read};

/// How many deletions share one trip to the blocking pool, and one sync of their directory.
pub(crate) const DELETE_BATCH: usize = 256;

/// An [`ObjectStore`] over the whole file system, in which an object's path is its absolute path.
///
/// - No reader ever sees part of a file.
/// - [`PutMode::Create`], `copy_if_not_exists` and `rename_if_not_exists` have one winner among all processes. On a
///   file system that is not known to give them one, such as a mounted bucket, they are `NotSupported`.
/// - Unless [syncing is off](Self::with_sync), a change has reached the disk when its call returns.
/// - `NotFound` means that the file is absent. `AlreadyExists`, `PermissionDenied` and `NotSupported` from a put
///   mean that it had no effect; after any other error it may have had.
///
/// A call whose future is dropped runs to its end in the background.
#[derive(Clone, Debug)]
pub struct LocalStore {
    pub(crate) disk: Disk,
    pub(crate) sync: bool,
    requires_create_only: bool,
    pub(crate) durable: Arc<DurableDirectories>,
    pub(crate) queues: Arc<Queues>,
}

impl LocalStore {
    /// A store that syncs every change.
    pub fn new() -> Self {
        let (disk, durable, queues) = Default::default();
        Self { disk, sync: true, requires_create_only: false, durable, queues }
    }

    /// Turns syncing on or off. Without it, changes survive the death of the process but not a power loss.
    #[must_use]
    pub fn with_sync(mut self, sync: bool) -> Self {
        self.sync = sync;
        self
    }

    /// Refuses every write to a file system that is not known to link or rename atomically. A commit there then fails
    /// before its first file, and not at its last.
    #[must_use]
    pub fn with_create_only_required(mut self, is_required: bool) -> Self {
        self.requires_create_only = is_required;
        self
    }

    /// The object path and `file://` URL of a file or directory, which need not exist.
    ///
    /// A relative path starts at the working directory. `..` removes the name before it, even that of a symbolic link.
    pub fn locate(path: &FsPath) -> Result<(Path, Url)> {
        paths::locate(path)
    }

    /// Finds out how create-only writes work in `dir` by making one, creating the directory if need be.
    pub async fn create_method(&self, dir: &Path) -> Result<CreateMethod> {
        let directory = paths::resolve(dir);
        self.run(move |store| store.rehearse(&directory)).await
    }

    pub(crate) fn rehearse(&self, directory: &FsPath) -> Result<CreateMethod> {
        trusted_mount(directory)?;
        StagedFile::create(self, directory.join(names::temporary()))?.rehearse()
    }

    pub(crate) fn admit_write(&self, target: &FsPath) -> Result<()> {
        if self.requires_create_only { trusted_mount(paths::parent(target)).map(drop) } else { Ok(()) }
    }

    /// Syncs `directory` after a change in it, unless syncing is off or the directory has gone since.
    pub(crate) fn make_durable(&self, directory: &FsPath) -> Result<()> {
        if self.sync {
            if_present(self.durable.sync(&self.disk, directory))
                .map_err(|cause| error::after_effect("sync", directory, cause))?;
        }
        Ok(())
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || call(&store)).await
    }

    fn stage(&self, target: PathBuf, if_exists: IfExists) -> Result<StagedFile> {
        // A race that is already lost is not worth a sync.
        if self.sync && if_exists == IfExists::Fail && target.exists() {
            return Err(error::already_exists(&target));
        }
        StagedFile::create(self, target)
    }

    /// Copies the bytes. A link would be cheaper, but would give the copy the age of its source.
    fn copy_file(&self, from: &FsPath, to: PathBuf, if_exists: IfExists) -> Result<()> {
        let (mut source, _) = read::open(from).map_err(|cause| error::on_existing("copy", from, cause))?;
        let mut copy = self.stage(to, if_exists)?;
        copy.copy_from(&mut source)?;
        copy.publish(if_exists).map(drop)
    }

    fn rename_file(&self, from: &FsPath, to: PathBuf, mode: RenameTargetMode) -> Result<()> {
        match mode {
            RenameTargetMode::Create => {
                self.copy_file(from, to, IfExists::Fail)?;
                if_present(self.disk.remove_file(from)).map_err(|cause| error::after_effect("remove", from, cause))?;
            }
            RenameTargetMode::Overwrite => {
                read::open(from).map_err(|cause| error::on_existing("rename", from, cause))?;
                let renamed = self.disk.with_parents(&to, || self.disk.rename(from, &to));
                renamed.map_err(|cause| match from.try_exists() {
                    Ok(false) => error::on_existing("rename", from, cause),
                    _ => write_failed(&to, cause),
                })?;
                self.make_durable(paths::parent(&to))?;
            }
        }
        self.make_durable(paths::parent(from))
    }

    fn delete_batch(&self, locations: Vec<Result<Path>>) -> Result<Vec<Result<Path>>> {
        let mut directories = BTreeSet::new();
        let mut delete = |location: Path| {
            let path = paths::resolve(&location);
            self.disk.remove_file(&path).map_err(|cause| error::on_existing("remove", &path, cause))?;
            directories.insert(paths::parent(&path).to_owned());
            Ok(location)
        };
        let outcomes = locations.into_iter().map(|location| delete(location?)).collect();
        directories.iter().try_for_each(|directory| self.make_durable(directory))?;
        Ok(outcomes)
    }
}

impl Default for LocalStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for LocalStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LocalStore")
    }
}

#[async_trait]
impl ObjectStore for LocalStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        refuse_attributes(&options.attributes)?;
        let if_exists = match options.mode {
            PutMode::Overwrite => IfExists::Replace,
            PutMode::Create => IfExists::Fail,
            PutMode::Update(_) => return Err(not_implemented("a put with `PutMode::Update`")),
        };
        let target = paths::resolve_for_writing(location)?;
        self.run(move |store| {
            let file = store.stage(target, if_exists)?;
            file.write_at(0, &payload)?;
            file.publish(if_exists)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        refuse_attributes(&options.attributes)?;
        let target = paths::resolve_for_writing(location)?;
        let file = self.run(move |store| StagedFile::create(store, target)).await?;
        Ok(Box::new(Upload::new(file)))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let location = location.clone();
        blocking(move || read::get(location, &options)).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (path, ranges) = (paths::resolve(location), ranges.to_vec());
        blocking(move || read::get_ranges(&path, ranges).map_err(|cause| error::on_existing("read", &path, cause)))
            .await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let batches = locations.ready_chunks(DELETE_BATCH).then(move |batch| {
            let store = store.clone();
            blocking(move || store.delete_batch(batch))
        });
        batches.map_ok(stream::iter).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        list::recursive(prefix.cloned().unwrap_or_default(), None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        list::recursive(prefix.cloned().unwrap_or_default(), Some(offset.clone()))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        blocking(move || list::one_level(&prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let (from, to) = (paths::resolve(from), paths::resolve_for_writing(to)?);
        let if_exists = match options.mode {
            CopyMode::Overwrite => IfExists::Replace,
            CopyMode::Create => IfExists::Fail,
        };
        self.run(move |store| store.copy_file(&from, to, if_exists)).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        let (from, to) = (paths::resolve(from), paths::resolve_for_writing(to)?);
        self.run(move |store| store.rename_file(&from, to, options.target_mode)).await
    }
}

/// What the file system of `directory` does atomically, unless that is nothing.
pub(crate) fn trusted_mount(directory: &FsPath) -> Result<Atomic> {
    let atomic = Atomic::at(directory).and_then(|atomic| atomic.require_links().map(|()| atomic));
    atomic.map_err(|cause| error::failed("write to", directory, cause))
}

fn refuse_attributes(attributes: &Attributes) -> Result<()> {
    if attributes.is_empty() { Ok(()) } else { Err(not_implemented("a put with attributes")) }
}

fn not_implemented(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.into(), implementer: "LocalStore".into() }
}
