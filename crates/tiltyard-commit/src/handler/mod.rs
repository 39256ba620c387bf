//! How a manifest becomes version N.

mod builtin;
mod lock;
mod store;
pub(crate) mod together;

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use object_store::PutPayload;
use object_store::path::Path;
use tiltyard_format::Naming;

pub use builtin::{ConditionalPut, RenameIfAbsent, UnsafePut};
pub use lock::{CommitLease, CommitLock, DirectoryLock, LockHandler};
use store::Claims;
pub use store::StoreHandler;
use together::Rendezvous;

use crate::head::Basis;
use crate::{Attempt, Note, Result, Storage};

/// Picks one winner among the writers that want the same version of a table.
///
/// A handler makes one attempt. Retries, reading back and rebasing are done for it.
///
/// It must end its own waits, which [`Env::wait_for`](crate::Env::wait_for) does.
#[async_trait]
pub trait CommitHandler: Debug + Send + Sync {
    /// A short name for messages, such as `put`.
    fn name(&self) -> &str;

    /// Fails if this handler must not change `table`. It is awaited before every change, so remember slow answers.
    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        let _ = (table, intent);
        Ok(())
    }

    /// Tries to put `proposal` in its slot, [`Proposal::path`].
    ///
    /// - **Atomic:** of all proposals for one slot at most one ever appears there, and it appears whole.
    /// - **Repeatable:** the same proposal may be passed again, and then [`Attempt::Taken`] is a fine answer.
    /// - **Cancellation:** if the future is dropped, the slot holds the whole proposal or nothing of it.
    /// - **Errors:** `Err` promises that this call will never fill the slot. Otherwise answer [`Attempt::InDoubt`].
    /// - **Wrappers** pass on the proposal that they were given. In a commit over several tables, each table's call
    ///   waits for the others' in the [`StoreHandler`], so a wrapper must not keep those out meanwhile.
    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt>;

    /// The handler of the manifest store behind this one, if any. A handler that wraps another passes this on.
    fn store_handler(&self) -> Option<&StoreHandler> {
        None
    }
}

/// What is about to be done to a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// A new version.
    Commit,
    /// A change that picks no winner: cleanup, tags, repair or a detached commit.
    Maintain,
    /// A new version with the same rows, which the cleanup of a catalog's `__manifest` makes.
    Renew,
    /// The removal of the whole table, which picks no winner either.
    Drop,
    /// A new version of one of the table's branches, whose winner another handler picks.
    CommitToBranch,
}

/// An encoded manifest that wants to be a version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proposal {
    /// The version it wants to be.
    pub version: u64,
    /// How the table names its manifests.
    pub naming: Naming,
    /// Its slot: where readers will look for it.
    pub path: Path,
    /// The manifest file. A large one is in pieces, which `Bytes::from` joins.
    pub payload: PutPayload,
    pub(crate) basis: Option<Basis>,
    pub(crate) note: Note,
    /// Shared by all sendings of the proposal.
    claims: Arc<Mutex<Claims>>,
    /// Set if it is to land together with those of other tables.
    rendezvous: Option<Rendezvous>,
}

impl Proposal {
    /// Proposes `file` as `version` of `table`.
    pub fn new(table: &Storage, naming: Naming, version: u64, file: impl Into<PutPayload>) -> Self {
        let path = table.manifest_path(naming, version);
        let (basis, note, claims, rendezvous) = Default::default();
        Self { version, naming, path, payload: file.into(), basis, note, claims, rendezvous }
    }

    /// The size of the manifest file in bytes.
    pub fn size(&self) -> u64 {
        self.payload.content_length() as u64
    }

    pub(crate) fn claims(&self) -> MutexGuard<'_, Claims> {
        self.claims.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn attempt(table: &Storage, answer: Result<Option<String>>) -> Result<Attempt> {
    let is_over = answer.as_ref().is_err_and(|error| table.is_over(error));
    crate::protocol::decide::attempt(answer, is_over)
}
