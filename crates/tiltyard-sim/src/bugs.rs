//! Protocol bugs that show that the checkers bite.
//!
//! Each is planted from outside, in a handler, store, clock or callback that the real code is given. The shipped crates
//! have no switch for any of them.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path;
use tiltyard_commit::format::{Fragment, Manifest, Naming};
use tiltyard_commit::{
    Attempt, Claim, CommitHandler, CreateOnly, Error, Intent, KeyCheck, Proposal, Result, Snapshot, Storage,
};

use crate::scenario::{Backend, Fault, Role, Scenario};
use crate::world::Process;

/// A mistake that a commit protocol could make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    /// Writers look whether the slot is free, and then write it.
    UnsafeHandler,
    /// A writer whose request failed takes whatever is in the slot for a rival's.
    NoReadBack,
    /// A writer trusts a create-only write, however long it took.
    NoEmptiedSlotGuard,
    /// A reserved manifest is copied over whatever has its final name.
    OverwritingFinalize,
    /// A manifest gets its final name before the store has recorded it.
    FinalizeBeforeCommitPoint,
    /// An upsert does not look for its key among the rows of its rivals.
    MissedConflict,
    /// Cleanup gives files that no version names no time to be committed.
    CleanupOfFilesInFlight,
    /// Cleanup sees no tags.
    CleanupIgnoresTags,
    /// A reader of several tables reads each head once.
    SnapshotInOnePass,
    /// A reader takes a throttled request for "not found".
    ErrorReadAsAbsence,
    /// A lock stays held when its holder dies.
    LockOutlivesHolder,
    /// A prompt commit does not read the head again, although another program cleans up.
    NoCheckAfterPut,
    /// A record whose slot is taken counts for nothing, even if its commit is in other tables.
    VoidsDisplaced,
    /// Keys that have left the manifest are forgotten.
    ForgetsKeys,
    /// A deletion removes whatever has the name by the time that it arrives.
    UnconditionalDelete,
    /// Nobody looks whether a newest manifest is of a dropped table.
    TrustsStrays,
    /// A creation does not look whether its files are still there.
    TrustsFirstFiles,
    /// `__manifest` is cleaned up like any table.
    EmptiesCatalogSlots,
    /// The store does not look at the tables that a commit has only read. The writer has, just before.
    SkipsReadCheck,
    /// A reader of a partitioned table takes each partition's latest version.
    IgnoresStamps,
    /// An upsert into a partitioned table is rebased over other writes, which may have put its key into any partition.
    UpsertsPassAnchor,
    /// New rows get their ids from the version that the writer has read, and keep them in a rebase.
    IdsFromReadVersion,
    /// A compaction leaves its new fragment out of the indices.
    CompactionUncovers,
}

impl Bug {
    /// The backend whose protocol has the bug, unless they all do.
    pub(crate) fn backend(self) -> Option<Backend> {
        match self {
            Self::UnsafeHandler => Some(Backend::Unsafe),
            Self::NoReadBack
            | Self::NoEmptiedSlotGuard
            | Self::NoCheckAfterPut
            | Self::ForgetsKeys
            | Self::UnconditionalDelete
            | Self::TrustsStrays
            | Self::TrustsFirstFiles => Some(Backend::Put),
            Self::EmptiesCatalogSlots | Self::IgnoresStamps | Self::UpsertsPassAnchor => Some(Backend::Directory),
            Self::OverwritingFinalize
            | Self::FinalizeBeforeCommitPoint
            | Self::SnapshotInOnePass
            | Self::SkipsReadCheck
            | Self::VoidsDisplaced => Some(Backend::Store),
            Self::LockOutlivesHolder => Some(Backend::Lock),
            Self::MissedConflict
            | Self::CleanupOfFilesInFlight
            | Self::CleanupIgnoresTags
            | Self::IdsFromReadVersion
            | Self::CompactionUncovers
            | Self::ErrorReadAsAbsence => None,
        }
    }

    /// Whether the bug is part of `scenario` at all.
    pub(crate) fn applies_to(self, scenario: &Scenario) -> bool {
        match self {
            Self::NoEmptiedSlotGuard => scenario.skips_check && !scenario.on_disk,
            Self::NoCheckAfterPut => scenario.tables_exist && scenario.has(Role::ForeignCleaner) && !scenario.on_disk,
            Self::VoidsDisplaced => scenario.displaces(),
            Self::ForgetsKeys => scenario.many_keys && !scenario.rewinds,
            Self::UnconditionalDelete => {
                let delays = [Fault::Late, Fault::Echoed].iter().all(|fault| scenario.faults.contains_key(fault));
                scenario.has(Role::Dropper) && delays && scenario.tables == 1
            }
            Self::TrustsStrays | Self::TrustsFirstFiles => scenario.has(Role::Dropper),
            Self::OverwritingFinalize => scenario.create_only == CreateOnly::Honoured && scenario.has(Role::Outsider),
            Self::SkipsReadCheck => scenario.serializable && scenario.commits_together(),
            Self::SnapshotInOnePass => scenario.commits_together(),
            Self::ErrorReadAsAbsence => scenario.faults.contains_key(&Fault::Throttled),
            Self::IgnoresStamps | Self::UpsertsPassAnchor => scenario.partitioned,
            Self::IdsFromReadVersion => scenario.stable_row_ids,
            Self::CompactionUncovers => scenario.has(Role::Indexer) && scenario.has(Role::Compactor),
            _ => !scenario.partitioned,
        }
    }
}

/// A handler that misleads the engine about its attempts.
#[derive(Debug)]
pub(crate) struct Misleading {
    pub(crate) handler: Arc<dyn CommitHandler>,
    pub(crate) process: Arc<Process>,
}

#[async_trait]
impl CommitHandler for Misleading {
    fn name(&self) -> &str {
        self.handler.name()
    }

    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        self.handler.admit(table, intent).await
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let world = &self.process.world;
        let started = world.state().now();
        let attempt = self.handler.publish(table, proposal).await?;
        match attempt {
            Attempt::Landed { .. } if world.has(Bug::NoEmptiedSlotGuard) => {
                let took = world.state().now() - started;
                self.process.overlook(took);
            }
            Attempt::Taken | Attempt::InDoubt(_) if world.has(Bug::NoReadBack) => self.process.disown(&proposal.path),
            _ => {}
        }
        Ok(attempt)
    }
}

/// The same version of a table, as its writer would not recognize it.
pub(crate) fn disguise(file: Bytes) -> Bytes {
    let disguised = Manifest::decode(file.clone()).and_then(|mut manifest| {
        manifest.timestamp = Some(SystemTime::UNIX_EPOCH);
        manifest.encode()
    });
    disguised.unwrap_or(file)
}

/// A node of the archive of keys with no children and no keys, and its checksum.
pub(crate) fn empty_archive() -> Bytes {
    [[0; 256].as_slice(), &0x0d96_8558_u32.to_be_bytes()].concat().into()
}

/// Whether a planted bug makes a client believe in `path` without looking.
pub(crate) fn is_taken_on_trust(bug: Option<Bug>, path: &Path) -> bool {
    let name = path.filename().unwrap_or_default();
    let is_of_a_creation = name.ends_with("-first.lance") || name.starts_with("0-");
    match bug {
        Some(Bug::TrustsStrays) => name.ends_with(".lance") || name.ends_with(".txn") && !is_of_a_creation,
        Some(Bug::TrustsFirstFiles) => is_of_a_creation,
        _ => false,
    }
}

pub(crate) async fn finalize_early(claims: &[Claim]) -> Result<()> {
    for Claim { table, record, .. } in claims {
        let (storage, path) = (&table.storage, table.storage.manifest_path(Naming::V2, record.version));
        match storage.create(&path, storage.read(&record.path).await?).await {
            Ok(_) | Err(Error::AlreadyExists { .. } | Error::Unsupported(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Finds no key anywhere.
#[derive(Debug)]
pub(crate) struct BlindKeyCheck;

#[async_trait]
impl KeyCheck for BlindKeyCheck {
    async fn any_present(&self, _: &Storage, _: &Snapshot, _: &[Fragment]) -> Result<bool> {
        Ok(false)
    }
}
