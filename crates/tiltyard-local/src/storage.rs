//! The store as the place of Tiltyard's tables.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_commit::{Capabilities, FileSystem, QueuePlace, Result, Storage};

use crate::error::if_present;
use crate::mount::Atomic;
use crate::pool::{self, blocking};
use crate::staged::write_failed;
use crate::store::trusted_mount;
use crate::{LocalStore, error, list, lock, paths, platform, sweep};

impl LocalStore {
    /// A directory on a local disk, which need not exist.
    pub fn storage(self, directory: impl AsRef<std::path::Path>) -> Result<Storage> {
        let (root, url) = Self::locate(directory.as_ref())?;
        let (store, mut capabilities) = (Arc::new(self), Capabilities::default());
        (capabilities.synchronous, capabilities.cheap_requests, capabilities.aliases) = (true, true, true);
        let storage = Storage::new(store.clone(), root, url).with_conditional_delete(store.clone());
        Ok(storage.with_file_system(store, capabilities))
    }
}

#[async_trait]
impl FileSystem for LocalStore {
    async fn file_names(&self, directory: &Path, limit: usize) -> Result<Vec<String>> {
        let dir = paths::resolve(directory);
        Ok(blocking(move || list::file_names(&dir, limit).map_err(|cause| error::failed("list", &dir, cause))).await?)
    }

    async fn head_all(&self, locations: &[Path]) -> Result<Vec<Option<ObjectMeta>>> {
        let locations = locations.to_vec();
        let head = |location: Path| {
            let path = paths::resolve(&location);
            list::describe_if_present(location, &path)
        };
        Ok(blocking(move || locations.into_iter().map(head).collect()).await?)
    }

    /// There is no temporary file and no sync, so a reader may see a mix of old and new bytes.
    async fn write_in_place(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let path = paths::resolve_for_writing(path)?;
        let written = self.run(move |store| {
            store.admit_write(&path)?;
            // Truncating to nothing first would make ext4 flush the file when it is closed.
            let write = || {
                let file = store.disk.open_or_create_file(&path)?;
                platform::write_at(&file, 0, &bytes)?;
                if file.metadata()?.len() > bytes.len() as u64 { file.set_len(bytes.len() as u64) } else { Ok(()) }
            };
            store.disk.with_parents(&path, write).map_err(|cause| write_failed(&path, cause))
        });
        Ok(written.await?)
    }

    /// Does nothing if syncing is off or `directory` is missing.
    async fn fsync_directory(&self, directory: &Path) -> Result<()> {
        if self.sync {
            let directory = paths::resolve(directory);
            self.run(move |store| store.make_durable(&directory)).await?;
        }
        Ok(())
    }

    /// Does nothing if syncing is off, and passes over files that are missing.
    async fn fsync_files(&self, files: &[Path]) -> Result<()> {
        if !self.sync {
            return Ok(());
        }
        let files: Vec<_> = files.iter().map(paths::resolve).collect();
        let synced = self.run(move |store| {
            for path in &files {
                // Windows flushes only what is open for writing.
                let file = File::options().read(true).write(cfg!(windows)).open(path);
                if_present(file.and_then(|file| store.disk.sync_file(&file, path)))
                    .map_err(|cause| error::failed("sync", path, cause))?;
            }
            let directories: BTreeSet<_> = files.iter().map(|path| paths::parent(path)).collect();
            directories.into_iter().try_for_each(|directory| store.make_durable(directory))
        });
        Ok(synced.await?)
    }

    /// Crashed writers leave such files, Lance's too. Removing one that is still in use fails its write.
    async fn remove_leftovers(&self, root: &Path, before: SystemTime, dry_run: bool) -> Result<Vec<ObjectMeta>> {
        let root = root.clone();
        Ok(self.run(move |store| sweep::leftovers(&store.disk, &root, before, dry_run)).await?)
    }

    async fn remove_empty_directories(&self, root: &Path) -> Result<()> {
        let root = paths::resolve(root);
        let removed = self.run(move |store| {
            let outcome = sweep::empty_directories(&store.disk, &root);
            store.durable.forget();
            outcome
        });
        Ok(removed.await?)
    }

    async fn check_create_only(&self, directory: &Path) -> Result<()> {
        let directory = paths::resolve(directory);
        Ok(blocking(move || trusted_mount(&directory).map(drop)).await?)
    }

    async fn real_path(&self, directory: &Path) -> Result<Option<PathBuf>> {
        let directory = paths::resolve(directory);
        Ok(blocking(move || Ok(directory.canonicalize().ok())).await?)
    }

    /// Waits for the lock, creating the directory if need be.
    ///
    /// The lock binds the tasks and processes that ask for it, however they spell the path. It has no lease: it ends
    /// when it is dropped or its process dies. A mount may keep its locks to one machine, so there is no lock where
    /// create-only writes, which then stand behind it, are refused.
    async fn lock(&self, directory: &Path) -> Result<Box<dyn Send>> {
        let directory = paths::resolve(directory);
        let checked = self.run(move |store| {
            if trusted_mount(&directory)? != Atomic::LinksAndRenames {
                store.rehearse(&directory)?;
            }
            Ok(directory)
        });
        Ok(Box::new(lock::acquire(self.disk.clone(), checked.await?).await?))
    }

    /// Without syncing, a lost race costs less than a wait.
    async fn line_up(&self, directory: &Path) -> Option<QueuePlace> {
        if self.sync { self.queues.join(paths::resolve(directory)).await } else { None }
    }

    async fn rename_directory(&self, from: &Path, to: &Path, lock: Box<dyn Send>) -> Result<()> {
        Ok(self.move_directory(paths::resolve(from), paths::resolve(to), lock).await?)
    }

    /// A call that does not sync takes less time than its trip to the blocking pool. So with syncing off, `work` itself
    /// is polled on the pool and makes its calls in place, one after the other. If the future is dropped, the call
    /// under way is the last. With syncing on, calls gain more from overlapping, and `work` is simply awaited.
    async fn drive(&self, work: BoxFuture<'static, ()>) {
        if self.sync { work.await } else { pool::drive(work).await }
    }
}
