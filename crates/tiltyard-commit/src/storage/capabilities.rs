//! What a storage can do beyond the requests of an [`ObjectStore`](object_store::ObjectStore).

use std::path::PathBuf;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::{Error, Result};

/// How a storage behaves. The default claims nothing, and a wrong claim can lose commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Listings come in the order of their names.
    pub ordered_listing: bool,
    /// A request takes no effect after it has returned, and waiting mends no failure.
    pub synchronous: bool,
    /// A request costs so little that a commit always reads the head again, and nothing is read ahead.
    pub cheap_requests: bool,
    /// Several paths can lead to one directory, by links or by letter case.
    pub aliases: bool,
}

/// The front of a directory's [queue](FileSystem::line_up).
pub struct QueuePlace {
    pub(crate) guard: Box<dyn Send>,
    pub(crate) has_waited: bool,
}

impl QueuePlace {
    /// A place that ends with `guard`, and whether another writer was ahead.
    pub fn new(guard: impl Send + 'static, has_waited: bool) -> Self {
        Self { guard: Box::new(guard), has_waited }
    }
}

impl std::fmt::Debug for QueuePlace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("QueuePlace").field("has_waited", &self.has_waited).finish_non_exhaustive()
    }
}

/// The calls of a file system that an object store has no need of. `tiltyard-local` implements it.
#[async_trait]
pub trait FileSystem: Send + Sync {
    /// Up to `limit` names of files in `directory`, without examining them.
    async fn file_names(&self, directory: &Path, limit: usize) -> Result<Vec<String>>;

    /// Describes each of `paths` that is there.
    async fn head_all(&self, paths: &[Path]) -> Result<Vec<Option<ObjectMeta>>>;

    /// Overwrites a hint, which need be neither whole nor durable.
    async fn write_in_place(&self, path: &Path, bytes: Bytes) -> Result<()>;

    /// Makes the entries of `directory` durable, whoever wrote them.
    async fn fsync_directory(&self, directory: &Path) -> Result<()>;

    /// Makes files durable that another program has written, and their names.
    async fn fsync_files(&self, _files: &[Path]) -> Result<()> {
        Ok(())
    }

    /// Removes the temporary files below `root` that were last written before `before`, and returns them.
    async fn remove_leftovers(&self, root: &Path, before: SystemTime, dry_run: bool) -> Result<Vec<ObjectMeta>>;

    /// Removes the directories that hold no file, from `root` down.
    async fn remove_empty_directories(&self, root: &Path) -> Result<()>;

    /// Fails with [`Error::Unsupported`], and says why, if conditional puts in `directory` would not have one winner
    /// among all who can write there. It changes nothing, and the directory need not exist.
    async fn check_create_only(&self, _directory: &Path) -> Result<()> {
        Ok(())
    }

    /// Where `directory` lies once symbolic links are followed. `None` if that cannot be told, as when it is missing.
    async fn real_path(&self, _directory: &Path) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    /// Takes the exclusive lock on `directory`, until the result is dropped.
    async fn lock(&self, _directory: &Path) -> Result<Box<dyn Send>> {
        Err(Error::unsupported("this file system has no locks"))
    }

    /// Waits for the writers that came earlier to make their conditional puts in `directory`. The next one goes on when
    /// the place is dropped, or sooner. This only spares losers their work: the put still picks the winner.
    async fn line_up(&self, _directory: &Path) -> Option<QueuePlace> {
        None
    }

    /// Gives the directory `from` the name `to`, in one atomic step. It is [`Error::AlreadyExists`] if `to` holds a file.
    ///
    /// `lock` is released once the rename can no longer take effect, even if the future is dropped before that.
    async fn rename_directory(&self, _from: &Path, _to: &Path, _lock: Box<dyn Send>) -> Result<()> {
        Err(Error::unsupported("this file system cannot rename a directory atomically"))
    }

    /// Runs `work`, which makes many small calls, as cheaply as it can.
    async fn drive(&self, work: BoxFuture<'static, ()>) {
        work.await;
    }
}
