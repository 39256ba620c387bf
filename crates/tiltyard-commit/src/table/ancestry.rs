//! Finds out whether a manifest is part of its table's history.
//!
//! Being in its slot is not enough: a conditional put also succeeds in a slot that cleanup has emptied, or in a
//! table that was dropped meanwhile. Such a manifest is an *orphan*. Nor does an empty slot mean failure, since a
//! version can land and be cleaned up before its writer looks.

use tiltyard_format::names::{is_detached, parse_staging_name};
use uuid::Uuid;

use super::Table;
use super::intervening::{self, Intervening};
use super::tags::is_spared;
use crate::fragments::{by_id, share_a_file};
use crate::head::{Purpose, floor};
use crate::snapshot::Slot;
use crate::{Conflict, Error, OperationKind, Record, Result, Snapshot, Storage, StoreHandler, commit_log};

/// What became of a commit whose outcome was unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// It is in the table.
    Committed,
    /// It is not in the table and never will be.
    NotCommitted,
    /// A delayed request could yet land. Any further commit to the table, by the same store or catalog, settles it.
    Pending,
    /// Cleanup has removed every trace of that version.
    Forgotten,
}

impl Table {
    /// Settles an [`Error::OutcomeUnknown`], given the transaction id and the version that it carries. Any client can
    /// ask, at any time.
    pub async fn resolve(&self, transaction_id: Uuid, version: u64) -> Result<Resolution> {
        let storage = self.storage();
        // Asked first. Until a store has a record in its way, it can yet accept a claim whose slot is taken.
        let may_be_recorded = match self.store_with_records() {
            Some(store) => store.recover(storage).await?.is_none_or(|highest| highest.version < version),
            None => false,
        };
        let head = match self.observe_decided().await?.head {
            _ if version == 0 => return Err(Error::invalid_input("there is no version 0: the first is 1")),
            None if version > 1 => return Err(self.not_found()),
            Some(head) if head.version() >= version || is_detached(version) => head,
            _ => return Ok(Resolution::Pending),
        };
        if !is_detached(version) && finished_as(storage, &head, version, transaction_id).await?.is_some() {
            storage.fsync_directory_of(head.path()).await?;
            return Ok(Resolution::Committed);
        }
        // No commit log has a detached commit, or one whose manifest another program built.
        let occupant = match Snapshot::read(storage, Slot { version, ..head.slot() }).await {
            Err(Error::Corrupt(_)) => None,
            read => read?.filter(|occupant| occupant.transaction_id() == Some(transaction_id)),
        };
        let found = match occupant {
            None if is_detached(version) => return Ok(Resolution::Pending),
            Some(_) if is_detached(version) => Some(true),
            Some(foreign) if !foreign.written_by_tiltyard() => (floor::read(storage).await? <= version).then_some(true),
            _ => in_history(storage, &head, version, transaction_id).await?,
        };
        if found == Some(true) {
            storage.fsync_directory_of(head.path()).await?;
        }
        let may_be_recorded =
            may_be_recorded || found == Some(false) && self.may_yet_be_granted(&head, version).await?;
        Ok(found.map_or(Resolution::Forgotten, |found| match found {
            true => Resolution::Committed,
            false if may_be_recorded => Resolution::Pending,
            false => Resolution::NotCommitted,
        }))
    }

    pub(crate) fn has_catalog_store(&self) -> bool {
        self.handler().store_handler().is_some_and(|handler| handler.store().is_catalog())
    }

    /// The manifest store, unless its records end with their staged manifests and so need no removing.
    pub(crate) fn store_with_records(&self) -> Option<&StoreHandler> {
        self.handler().store_handler().filter(|store| !store.store().checks_storage())
    }

    /// A catalog looks at the slots before its commit point, which can be held up until it decides something else. A
    /// commit over several tables then lands even if a writer has gone around the catalog, and taken its slot.
    async fn may_yet_be_granted(&self, head: &Snapshot, version: u64) -> Result<bool> {
        if !self.has_catalog_store() || commit_log::last_decided(head.manifest()) >= version {
            return Ok(false);
        }
        let is_claim = |name: &String| {
            parse_staging_name(name).is_some_and(|(_, staged)| staged == version)
                && Record::new(version, name.as_str().into(), None).is_joint()
        };
        let storage = self.storage();
        // A claim that was granted and finished meanwhile has left no staged manifest either.
        Ok(storage.names(&storage.versions_dir(), usize::MAX).await?.iter().any(is_claim)
            || has_finished_one(head, &self.latest().await?))
    }

    /// Whether a manifest that was just read from its slot is an orphan, or may be one and is being cleaned up anyway.
    pub(crate) async fn is_orphan(&self, snapshot: &Snapshot) -> Result<bool> {
        let (storage, version) = (self.storage(), snapshot.version());
        // Its manifest may stay, to keep its slot taken, when its files go.
        if storage.holds_a_catalog() && version < floor::read(storage).await? {
            return Ok(!is_spared(storage, version).await?);
        }
        let Some(id) = snapshot.transaction_id().filter(|_| snapshot.written_by_tiltyard()) else { return Ok(false) };
        if is_detached(version) || self.last_head().is_some_and(|head| head.vouches_for(snapshot)) {
            return Ok(false);
        }
        // Other programs' cleanup raises no floor.
        let (floor, successor) = futures::join!(floor::read(storage), Snapshot::read(storage, snapshot.slot().plus(1)));
        let is_below_floor = version < floor?;
        if !is_below_floor && successor.is_ok_and(|next| next.is_some_and(|next| next.vouches_for(snapshot))) {
            return Ok(false);
        }
        let verdict = async {
            let head = self.observe(self.last_head(), Purpose::Read).await?.head;
            // Otherwise the floor is left over from an earlier table.
            let Some(head) = head.filter(|head| head.version() > version) else { return Ok(Some(false)) };
            let unsure = (!is_below_floor).then_some(false);
            let Some(witness) = witness_of(storage, &head, version).await? else { return Ok(unsure) };
            Ok(match in_history(storage, &witness, version, id).await? {
                Some(true) => Some(false),
                Some(false) => witness.disowns(snapshot).then_some(true),
                None => unsure,
            })
        };
        match verdict.await {
            Ok(Some(is_orphan)) => Ok(is_orphan),
            // Another program can wipe a version from the commit log, so a tag or a branch counts for more than its silence.
            Ok(None) => Ok(!is_spared(storage, version).await?),
            Err(Error::Corrupt(_) | Error::Unsupported(_))
                if !is_below_floor || is_spared(storage, version).await? =>
            {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether a displaced commit was finished after `earlier`.
fn has_finished_one(earlier: &Snapshot, later: &Snapshot) -> bool {
    commit_log::recent_commits(later.manifest())
        .any(|entry| entry.version > earlier.version() && entry.finishes.is_some())
}

/// The version that has finished the transaction `id`, if that was displaced from `version`.
pub(crate) async fn finished_as(table: &Storage, head: &Snapshot, version: u64, id: Uuid) -> Result<Option<u64>> {
    // It is the first commit through the store after `version`, so the log that covers that has it too.
    let witness = witness_of(table, head, version).await?;
    Ok([Some(head), witness.as_ref()]
        .into_iter()
        .flatten()
        .find_map(|it| commit_log::version_finishing(it.manifest(), id)))
}

/// Each commit log reaches back some way. This follows them to the version whose log covers `version`.
async fn witness_of(table: &Storage, head: &Snapshot, version: u64) -> Result<Option<Snapshot>> {
    let mut witness = head.clone();
    loop {
        let start = commit_log::start(witness.manifest());
        if start <= version {
            return Ok(Some(witness));
        }
        let earlier = Snapshot::read(table, Slot { version: start, ..head.slot() }).await?;
        match earlier.filter(|earlier| earlier.version() < witness.version() && witness.vouches_for(earlier)) {
            Some(earlier) => witness = earlier,
            None => return Ok(None),
        }
    }
}

/// Whether `head` descends from Tiltyard's transaction `id` as `version`, if the table still tells.
pub(crate) async fn in_history(table: &Storage, head: &Snapshot, version: u64, id: Uuid) -> Result<Option<bool>> {
    let Some(witness) = witness_of(table, head, version).await? else { return Ok(None) };
    if let Some(entry) = commit_log::entry(witness.manifest(), version) {
        return Ok(Some(entry.fingerprint == commit_log::fingerprint(id)));
    }

    // Another program made that version, unless one has wiped our entry since: by a restore, by replacing the table's
    // metadata, or by being too old to carry it.
    let later = intervening::since(table, version, &witness).await?;
    let reaches_past = commit_log::recent_commits(witness.manifest()).any(|entry| entry.version < version);
    let may_wipe = |rival: &Intervening| match rival {
        Intervening::Did(kind) => matches!(kind, OperationKind::Restore | OperationKind::UpdateConfig),
        Intervening::Unreadable => true,
        Intervening::Cleaned => !reaches_past,
    };
    if !later.values().any(may_wipe) && !predates_table_metadata(&witness) {
        return Ok(Some(false));
    }
    if let Some(occupant) = Snapshot::read(table, Slot { version, ..head.slot() }).await?
        && !occupant.written_by_tiltyard()
    {
        return Ok(Some(false));
    }
    let Some(successor) = Snapshot::read(table, Slot { version, ..head.slot() }.plus(1)).await? else {
        return Ok(None);
    };
    let found = commit_log::version_of(successor.manifest(), id) == Some(version);
    let wiped = later.get(&successor.version()).is_some_and(may_wipe) || predates_table_metadata(&successor);
    Ok((found || !wiped).then_some(found))
}

fn predates_table_metadata(snapshot: &Snapshot) -> bool {
    let writer = snapshot.manifest().writer.as_ref();
    writer.is_none_or(|writer| writer.library == "lance" && writer.version.starts_with("0."))
}

/// Fails unless `head` descends from `known`, as opposed to belonging to a new table at the same place.
pub(crate) async fn check_same_table(table: &Storage, known: &Snapshot, head: &Snapshot) -> Result<()> {
    let id = commit_log::table_id(known.manifest());
    let same = if head.version() <= known.version() {
        head.is_same_commit(known)
    } else if id.is_some() && id == commit_log::table_id(head.manifest()) {
        true
    } else if let Some(stored) = Snapshot::read(table, known.slot()).await? {
        // A late copy of it may have landed in a slot that the new table's cleanup has emptied.
        stored.is_same_commit(known) && !head.disowns(known)
    } else {
        shares_data(known, head)? || id.is_none() && known.manifest().fragments.is_empty()
    };
    if same {
        return Ok(());
    }
    let reason = format!("version {} is not in its history: it was dropped and created again", known.version());
    Err(Conflict::incompatible(table, head.version(), reason).into())
}

fn shares_data(earlier: &Snapshot, later: &Snapshot) -> Result<bool> {
    let earlier = by_id(earlier.manifest(), |_| true);
    for fragment in later.manifest().fragments.iter() {
        if let Some(old) = earlier.get(&fragment.id())
            && share_a_file(old, &fragment)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
