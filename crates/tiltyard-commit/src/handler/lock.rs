//! Any lock makes a handler.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use super::{CommitHandler, Proposal, attempt};
use crate::{Attempt, Error, Result, Storage};

/// Mutual exclusion among all the writers of a table. [`LockHandler`] turns it into a [`CommitHandler`].
///
/// **Limit:** on storage without conditional puts, the lock is all that protects a version. If a lease runs out while
/// its holder is paused, or a write that timed out arrives after its lease was released, that write can replace an
/// acknowledged commit. A [`ManifestStore`](crate::ManifestStore) has no such limit.
#[async_trait]
pub trait CommitLock: Debug + Send + Sync {
    /// Waits until no one else holds the lock for `version` of `table`. Locking the whole table is fine too.
    async fn lock(&self, table: &Storage, version: u64) -> Result<Box<dyn CommitLease>>;
}

/// A held lock. It is dropped without [`Self::release`] when a commit is cancelled, and should come free then too.
#[async_trait]
pub trait CommitLease: Send {
    /// Gives the lock up. `committed` tells whether the holder is known to have written the version.
    async fn release(self: Box<Self>, committed: bool) -> Result<()>;
}

/// Commits under a [`CommitLock`].
#[derive(Clone, Debug)]
pub struct LockHandler {
    lock: Arc<dyn CommitLock>,
}

impl LockHandler {
    /// A handler that takes `lock` for every attempt.
    pub fn new(lock: Arc<dyn CommitLock>) -> Self {
        Self { lock }
    }

    async fn write_if_free(table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        if table.head(&proposal.path).await?.is_some() {
            return Ok(Attempt::Taken);
        }
        // This repeats a write that failed while the lease is still held, so that a late copy changes nothing.
        attempt(table, table.fill(&proposal.path, &proposal.payload).await)
    }
}

#[async_trait]
impl CommitHandler for LockHandler {
    fn name(&self) -> &str {
        "lock"
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let (env, lock) = (table.env(), || format!("the commit lock of {table}"));
        let lease = env.wait_for(lock, self.lock.lock(table, proposal.version)).await??;
        let attempt = Self::write_if_free(table, proposal).await;
        let released = env.wait_for(lock, lease.release(matches!(attempt, Ok(Attempt::Landed { .. })))).await;
        if let Err(error) = released.map_err(Error::from).flatten() {
            tracing::warn!(%error, "the commit lock was not released");
        }
        attempt
    }
}

/// The operating system's lock on a local table's `_versions` directory. It never runs out, and ends with its process.
#[derive(Clone, Copy, Debug, Default)]
pub struct DirectoryLock;

#[async_trait]
impl CommitLock for DirectoryLock {
    async fn lock(&self, table: &Storage, _version: u64) -> Result<Box<dyn CommitLease>> {
        let disk = table.file_system().ok_or_else(|| {
            Error::unsupported(format!(
                "the built-in lock works on local disks only, and {table} is not on one: use another commit handler, \
                 or supply a CommitLock"
            ))
        })?;
        Ok(Box::new(disk.lock(&table.versions_dir()).await?))
    }
}

#[async_trait]
impl CommitLease for Box<dyn Send> {
    async fn release(self: Box<Self>, _committed: bool) -> Result<()> {
        Ok(())
    }
}
