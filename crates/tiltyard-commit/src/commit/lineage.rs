//! Finds out whether a manifest is part of its table's history.
//!
//! Being in its slot is not enough: a create-only write also succeeds in a slot that cleanup has emptied, or in a
//! table that was dropped meanwhile. Such a manifest is a *stray*. Nor does an empty slot mean failure, since a
//! version can land and be cleaned up before its writer looks.

use tiltyard_format::names::is_detached;
use uuid::Uuid;

use super::publish::Bid;
use crate::conflict::compare::share_a_file;
use crate::conflict::rivals::{self, Rival};
use crate::head::Slot;
use crate::maintenance::fence;
use crate::observe::{Observed, Purpose};
use crate::{Attempt, Error, OperationKind, Result, Snapshot, Storage, Table, state};

pub(super) enum Verdict {
    Ours {
        e_tag: Option<String>,
        /// No later version has been seen.
        is_head: bool,
    },
    /// The proposal is not in the table and never can be. This has the latest version that was come across.
    Lost(Option<Snapshot>),
    /// The slot is still the next one.
    Empty,
}

impl Verdict {
    pub(super) fn into_winner(self) -> Option<Snapshot> {
        match self {
            Self::Lost(winner) => winner,
            Self::Ours { .. } | Self::Empty => None,
        }
    }
}

/// What became of a commit whose outcome was unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// It is in the table.
    Committed,
    /// It is not in the table and never will be.
    NotCommitted,
    /// Its version is still free, so a delayed request could yet land. Any further commit to the table settles it.
    Pending,
    /// Cleanup has removed every trace of that version.
    Forgotten,
}

impl Table {
    /// Settles an [`Error::OutcomeUnknown`], given the transaction id and the version that it carries. Any client can
    /// ask, at any time.
    pub async fn resolve(&self, transaction_id: Uuid, version: u64) -> Result<Resolution> {
        let storage = self.storage();
        let head = match self.observe_decided().await?.head {
            _ if version == 0 => return Err(Error::invalid_input("there is no version 0: the first is 1")),
            None if version > 1 => return Err(self.not_found()),
            Some(head) if head.version() >= version || is_detached(version) => head,
            _ => return Ok(Resolution::Pending),
        };
        // No journal has a detached commit, or one whose manifest another program built.
        let occupant = match Snapshot::read(storage, Slot { version, ..head.slot() }).await {
            Err(Error::Corrupt(_)) => None,
            read => read?.filter(|occupant| occupant.transaction_id() == Some(transaction_id)),
        };
        let found = match occupant {
            None if is_detached(version) => return Ok(Resolution::Pending),
            Some(_) if is_detached(version) => Some(true),
            Some(foreign) if !foreign.written_by_tiltyard() => {
                (fence::floor(storage).await? <= version).then_some(true)
            }
            _ => in_history(storage, &head, version, transaction_id).await?,
        };
        if found == Some(true) {
            storage.sync_directory_of(head.path()).await?;
        }
        Ok(found.map_or(Resolution::Forgotten, |found| match found {
            true => Resolution::Committed,
            false => Resolution::NotCommitted,
        }))
    }

    /// Whether a manifest that was just read from its slot is a stray, or may be one and is being cleaned up anyway.
    pub(crate) async fn is_stray(&self, snapshot: &Snapshot) -> Result<bool> {
        let (storage, version) = (self.storage(), snapshot.version());
        let Some(id) = snapshot.transaction_id().filter(|_| snapshot.written_by_tiltyard()) else { return Ok(false) };
        let is_vouched_for = self.last_head().is_some_and(|head| head.vouches_for(snapshot));
        if is_vouched_for || is_detached(version) || fence::floor(storage).await? <= version {
            return Ok(false);
        }
        let found = async {
            match self.observe(self.last_head(), Purpose::Read).await?.head {
                Some(head) if head.version() > version => in_history(storage, &head, version, id).await,
                // The floor is left over from an earlier table.
                _ => Ok(Some(true)),
            }
        };
        match found.await {
            Ok(Some(true)) => Ok(false),
            // Another program can wipe a version from the journal, so a tag or a branch counts for more.
            Ok(_) => Ok(!fence::is_spared(storage, version).await?),
            Err(Error::Corrupt(_)) if fence::is_spared(storage, version).await? => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// An error here means that the outcome is unknown. `doubted` says that a request of ours may still take effect.
pub(super) async fn judge(bid: &Bid<'_>, attempt: Attempt, doubted: bool) -> Result<Verdict> {
    let (table, storage, version) = (bid.table, bid.table.storage(), bid.proposal.version);
    let (occupant, e_tag) = match attempt {
        Attempt::Landed { e_tag } => (Some(bid.snapshot.with_e_tag(e_tag.clone())), e_tag),
        Attempt::Taken | Attempt::InDoubt(_) => match Snapshot::read(storage, bid.snapshot.slot()).await {
            // The damage may be in the answer only, so it takes another size to show that the file is a rival's.
            Err(Error::Corrupt(_)) => match storage.head(&bid.proposal.path).await? {
                Some(file) if file.size != bid.snapshot.size() && table.is_recent(bid.seen_at) => {
                    return Ok(Verdict::Lost(None));
                }
                _ => (None, None),
            },
            Ok(Some(ours)) if ours.is_same_commit(&bid.snapshot) => {
                storage.sync_directory_of(ours.path()).await?;
                (Some(ours), None)
            }
            other => (other?, None),
        },
    };
    let in_slot = occupant.as_ref().is_some_and(|occupant| occupant.is_same_commit(&bid.snapshot));
    if occupant.is_some() && table.is_recent(bid.seen_at) {
        if !in_slot {
            return Ok(Verdict::Lost(occupant));
        } else if !table.always_guards() {
            return Ok(Verdict::Ours { e_tag, is_head: true });
        }
    }

    let Observed { head, previous, .. } = table.observe(occupant.or(bid.predecessor.clone()), Purpose::Settle).await?;
    // It counts only if the search began after our manifest had landed.
    let previous = previous.filter(|_| in_slot);
    let saw_predecessor = bid.predecessor.as_ref().zip(previous).is_some_and(|(ours, file)| ours.was_read_from(&file));
    let is_ours = match &head {
        Some(head) if head.version() > version => descends_from(bid, head).await?,
        Some(head) if head.is_same_commit(&bid.snapshot) => saw_predecessor || !was_dropped(bid).await?,
        Some(head) if head.version() == version => false,
        // The slot is empty: still the next one, or the table has been dropped.
        _ => {
            let unchanged = match (&head, &bid.predecessor) {
                (Some(head), Some(predecessor)) => head.is_same_commit(predecessor),
                (head, predecessor) => head.is_none() && predecessor.is_none(),
            };
            return match (unchanged, doubted) {
                (true, _) => Ok(Verdict::Empty),
                (false, false) => Ok(Verdict::Lost(None)),
                (false, true) => Err(table.not_found()),
            };
        }
    };
    if is_ours {
        return Ok(Verdict::Ours { e_tag, is_head: head.is_some_and(|head| head.version() == version) });
    }
    if in_slot {
        tracing::warn!(table = %storage, version, "removing a manifest that landed outside the table's history");
        storage.delete(&bid.proposal.path).await?;
        if let Err(error) = table.clear_stale_records().await {
            tracing::warn!(%error, "the manifest store may still have a record of the removed manifest");
        }
    }
    Ok(Verdict::Lost(head.filter(|head| head.version() > version)))
}

async fn descends_from(bid: &Bid<'_>, head: &Snapshot) -> Result<bool> {
    let (storage, version) = (bid.table.storage(), bid.proposal.version);
    if bid.snapshot.written_by_tiltyard()
        && let Some(found) = in_history(storage, head, version, bid.id()).await?
    {
        return Ok(found);
    }
    if let Some(found) = holds_new_fragment(bid, head)? {
        return Ok(found);
    }
    // No journal tells. But if the slot was never emptied, whoever is in it is the only one that ever was.
    let occupant = Snapshot::read(storage, bid.snapshot.slot()).await?;
    match occupant {
        Some(occupant) if predecessor_stands(bid).await? && fence::floor(storage).await? <= version => {
            Ok(occupant.is_same_commit(&bid.snapshot))
        }
        _ => Err(Error::unavailable("cleanup has removed the versions that would tell")),
    }
}

/// A fragment id is given out once. If `head` has the one that the bid gave out, its files show who won.
fn holds_new_fragment(bid: &Bid<'_>, head: &Snapshot) -> Result<Option<bool>> {
    let given_before = bid.predecessor.as_ref().and_then(|predecessor| predecessor.manifest().max_fragment_id);
    let ours = bid.snapshot.manifest().fragments.iter().find(|fragment| Some(fragment.id()) > given_before);
    let pair = ours.and_then(|ours| Some((head.manifest().fragments.get(ours.id())?, ours)));
    pair.map(|(theirs, ours)| share_a_file(&ours, &theirs)).transpose()
}

/// Whether `head` descends from Tiltyard's transaction `id` as `version`, if the table still tells.
async fn in_history(table: &Storage, head: &Snapshot, version: u64, id: Uuid) -> Result<Option<bool>> {
    // Each journal reaches back some way. Follow them to the one that covers `version`.
    let mut witness = head.clone();
    loop {
        let start = state::journal_start(witness.manifest());
        if start <= version {
            break;
        }
        let earlier = Snapshot::read(table, Slot { version: start, ..head.slot() }).await?;
        match earlier.filter(|earlier| earlier.version() < witness.version() && witness.vouches_for(earlier)) {
            Some(earlier) => witness = earlier,
            None => return Ok(None),
        }
    }
    if let Some(entry) = state::journal(witness.manifest()).find(|entry| entry.version == version) {
        return Ok(Some(entry.fingerprint == state::fingerprint(id)));
    }

    // Another program made that version, unless one has wiped our entry since: by a restore, by replacing the table's
    // metadata, or by being too old to carry it.
    let later = rivals::since(table, version, &witness).await?;
    let reaches_past = state::journal(witness.manifest()).any(|entry| entry.version < version);
    let may_wipe = |rival: &Rival| match rival {
        Rival::Did(kind) => matches!(kind, OperationKind::Restore | OperationKind::UpdateConfig),
        Rival::Unreadable => true,
        Rival::Cleaned => !reaches_past,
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
    let found = state::journal_version(successor.manifest(), id) == Some(version);
    let wiped = later.get(&successor.version()).is_some_and(may_wipe) || predates_table_metadata(&successor);
    Ok((found || !wiped).then_some(found))
}

fn predates_table_metadata(snapshot: &Snapshot) -> bool {
    let writer = snapshot.manifest().writer.as_ref();
    writer.is_none_or(|writer| writer.library == "lance" && writer.version.starts_with("0."))
}

async fn predecessor_stands(bid: &Bid<'_>) -> Result<bool> {
    let Some(predecessor) = &bid.predecessor else { return Ok(true) };
    let storage = bid.table.storage();
    Ok(match storage.head(&predecessor.slot().path(storage)).await? {
        None => false,
        Some(file) if predecessor.was_read_from(&file) => true,
        Some(_) => {
            Snapshot::read(storage, predecessor.slot()).await?.is_some_and(|now| now.is_same_commit(predecessor))
        }
    })
}

/// Whether the bid, which is the newest manifest, sits on a table that has gone or is another one by now.
async fn was_dropped(bid: &Bid<'_>) -> Result<bool> {
    if predecessor_stands(bid).await? {
        return Ok(false);
    }
    // Cleanup takes the predecessor as soon as we are the head, but only a drop takes the files that we name.
    let (storage, manifest) = (bid.table.storage(), bid.snapshot.manifest());
    let mut witnesses = Vec::new();
    if !manifest.transaction_file.is_empty() {
        witnesses.push(storage.transaction_path(&manifest.transaction_file)?);
    }
    let oldest = manifest.fragments.iter().next().map(|fragment| fragment.decode()).transpose()?;
    if let Some(file) = oldest.and_then(|fragment| fragment.files.into_iter().next()) {
        witnesses.push(storage.data_path(&file.path));
    }
    let missing = storage.head_all(&witnesses).await?.iter().any(Option::is_none);
    let cleaned = fence::floor(storage).await? >= bid.proposal.version;
    let head = bid.table.observe(Some(bid.snapshot.clone()), Purpose::Settle).await?.head;
    match head {
        Some(head) if head.version() > bid.proposal.version => Ok(!descends_from(bid, &head).await?),
        _ if cleaned => Ok(false),
        _ if missing => Ok(true),
        _ => {
            match storage.head(&Slot { version: bid.proposal.version - 1, ..bid.snapshot.slot() }.path(storage)).await?
            {
                None => Ok(false),
                Some(_) => Err(Error::unavailable("the version before it is not the one that it was built on")),
            }
        }
    }
}
