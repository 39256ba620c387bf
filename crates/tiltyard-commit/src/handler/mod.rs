//! How a manifest becomes version N.

mod builtin;
mod lock;

use std::fmt::Debug;

use async_trait::async_trait;
use object_store::PutPayload;
use object_store::path::Path;
use tiltyard_format::Naming;

pub use builtin::{ConditionalPut, RenameIfAbsent, UnsafePut};
pub use lock::{CommitLease, CommitLock, DirectoryLock, LockHandler};

use crate::observe::Basis;
use crate::store::StoreHandler;
use crate::{Error, Result, Storage};

/// Picks one winner among the writers that want the same version of a table.
///
/// A handler makes one attempt. Retries, reading back and rebasing are done for it.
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
    /// The removal of the whole table, which picks no winner either.
    Drop,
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
}

impl Proposal {
    /// Proposes `file` as `version` of `table`.
    pub fn new(table: &Storage, naming: Naming, version: u64, file: impl Into<PutPayload>) -> Self {
        Self { version, naming, path: table.manifest_path(naming, version), payload: file.into(), basis: None }
    }

    /// The size of the manifest file in bytes.
    pub fn size(&self) -> u64 {
        self.payload.content_length() as u64
    }
}

/// How one try at a slot ended.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub enum Attempt {
    /// The slot holds the proposal, durably.
    Landed {
        /// The manifest's entity tag, if known. It saves reading the manifest back before the next commit.
        e_tag: Option<String>,
    },
    /// The slot seems to be filled already, possibly by this very proposal.
    Taken,
    /// The request failed, but may have taken effect or may still.
    InDoubt(Error),
}

impl Attempt {
    /// What the answer to a write of the slot means.
    pub(crate) fn from_write(table: &Storage, answer: Result<Option<String>>) -> Result<Self> {
        match answer {
            Ok(e_tag) => Ok(Self::Landed { e_tag }),
            Err(Error::AlreadyExists { .. }) => Ok(Self::Taken),
            // A system call that has returned takes no effect later.
            Err(error) if error.is_refusal() || table.local_store().is_some() => Err(error),
            Err(error) => Ok(Self::InDoubt(error)),
        }
    }
}
