//! The store as the place of Tiltyard's tables.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_commit::{Capabilities, FileSystem, Result, Storage};

use crate::LocalStore;

impl LocalStore {
    /// A directory on a local disk, which need not exist.
    pub fn storage(self, directory: impl AsRef<std::path::Path>) -> Result<Storage> {
        let (root, url) = Self::locate(directory.as_ref())?;
        let (store, mut capabilities) = (Arc::new(self), Capabilities::default());
        (capabilities.synchronous, capabilities.cheap_requests, capabilities.aliases) = (true, true, true);
        Ok(Storage::new(store.clone(), root, url).with_file_system(store, capabilities))
    }
}

#[async_trait]
impl FileSystem for LocalStore {
    async fn file_names(&self, directory: &Path, limit: usize) -> Result<Vec<String>> {
        Ok(self.file_names(directory, limit).await?)
    }

    async fn head_all(&self, paths: &[Path]) -> Result<Vec<Option<ObjectMeta>>> {
        Ok(self.head_all(paths).await?)
    }

    async fn write_in_place(&self, path: &Path, bytes: Bytes) -> Result<()> {
        Ok(self.write_in_place(path, bytes).await?)
    }

    async fn fsync_directory(&self, directory: &Path) -> Result<()> {
        Ok(self.sync_directory(directory).await?)
    }

    async fn remove_leftovers(&self, root: &Path, before: SystemTime, dry_run: bool) -> Result<Vec<ObjectMeta>> {
        Ok(self.remove_leftovers(root, before, dry_run).await?)
    }

    async fn remove_empty_directories(&self, root: &Path) -> Result<()> {
        Ok(self.remove_empty_directories(root).await?)
    }

    async fn lock(&self, directory: &Path) -> Result<Box<dyn Send>> {
        Ok(Box::new(self.lock(directory).await?))
    }

    async fn drive(&self, work: BoxFuture<'static, ()>) {
        self.drive(work).await;
    }
}
