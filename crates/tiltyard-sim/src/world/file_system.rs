//! The storage as a file system. It has no empty directories, and no temporary files.

use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt};
use tiltyard_commit::{FileSystem, Result};

use super::ClientStore;

impl ClientStore {
    async fn stat(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.head(path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }
}

#[async_trait]
impl FileSystem for ClientStore {
    async fn file_names(&self, directory: &Path, limit: usize) -> Result<Vec<String>> {
        let names = self.list(Some(directory)).map_ok(|file| file.location.filename().unwrap_or_default().to_owned());
        Ok(names.take(limit).try_collect().await?)
    }

    async fn head_all(&self, paths: &[Path]) -> Result<Vec<Option<ObjectMeta>>> {
        try_join_all(paths.iter().map(|path| self.stat(path))).await
    }

    async fn write_in_place(&self, path: &Path, bytes: Bytes) -> Result<()> {
        Ok(self.put(path, bytes.into()).await.map(drop)?)
    }

    /// Everything is durable at once, but the call can fail as any other.
    async fn fsync_directory(&self, directory: &Path) -> Result<()> {
        self.stat(directory).await.map(drop)
    }

    async fn remove_leftovers(&self, _: &Path, _: SystemTime, _: bool) -> Result<Vec<ObjectMeta>> {
        Ok(Vec::new())
    }

    async fn remove_empty_directories(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}
