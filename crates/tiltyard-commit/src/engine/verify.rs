//! Gathers the facts that show where a proposal stands after it was sent.

use super::publish::Candidate;
use crate::fragments::share_a_file;
use crate::head::{Observed, Purpose, all_slots, drop_notes, floor};
use crate::protocol::decide::{self, Head, InSlot, Standing};
use crate::protocol::guard;
use crate::table::ancestry::{finished_as, in_history};
use crate::table::tags::is_spared;
use crate::{Attempt, Error, Result, Snapshot, commit_log};

pub(super) struct Finding {
    pub(super) standing: Standing,
    /// The version that holds the proposal if it has landed: its own, unless it was displaced.
    pub(super) version: u64,
    /// That version as it is stored, or a later one.
    pub(super) snapshot: Snapshot,
    /// The latest version that was come across in our slot or after it, unless that is ours.
    pub(super) later: Option<Snapshot>,
    /// Whether the head was read again.
    pub(super) has_looked: bool,
    /// Whether a drop or another program's cleanup may have taken its files for those of a version that it removes.
    pub(super) is_exposed: bool,
}

/// An error here means that the outcome is unknown. `in_doubt` says that a request of ours may still take effect.
pub(super) async fn verify(candidate: &Candidate<'_>, attempt: Attempt, in_doubt: bool) -> Result<Finding> {
    let (table, storage, version) = (&candidate.table, candidate.table.storage(), candidate.proposal.version);
    let (slot, occupant) = match attempt {
        Attempt::Landed { e_tag } => (InSlot::Ours, Some(candidate.snapshot.with_e_tag(e_tag))),
        Attempt::Taken | Attempt::InDoubt(_) => read_back(candidate).await?,
    };
    let snapshot = occupant.clone().filter(|_| slot == InSlot::Ours).unwrap_or_else(|| candidate.snapshot.clone());
    let age = storage.env().at_most_since(candidate.seen_at);
    // A repair can empty the slot of a torn manifest again, and a joint commit can land on top of a rival.
    let is_final = slot == InSlot::Ours || occupant.is_some() && !candidate.is_joint;
    let may_skip = table.may_skip_check(candidate.predecessor.as_ref()) && is_final;
    if let Some(standing) = guard::standing_by_slot(slot, age, may_skip) {
        let later = occupant.filter(|_| slot != InSlot::Ours);
        return Ok(Finding { standing, version, snapshot, later, has_looked: false, is_exposed: false });
    }

    let Observed { head, previous, .. } =
        table.observe(occupant.or(candidate.predecessor.clone()), Purpose::Settle).await?;
    // It counts only if the search began after our manifest had landed.
    let previous = previous.filter(|_| slot == InSlot::Ours);
    let saw_predecessor =
        candidate.predecessor.as_ref().zip(previous).is_some_and(|(ours, file)| ours.was_read_from(&file));
    let found = match (&head, &candidate.predecessor) {
        (Some(head), _) if head.version() > version => descends_from(candidate, head)
            .await?
            .map_or(Head::Untraceable, |descends_from_ours| Head::Later { descends_from_ours }),
        (Some(head), _) if head.is_same_commit(&candidate.snapshot) => {
            Head::Ours { on_dropped_table: !saw_predecessor && was_dropped(candidate).await? }
        }
        (Some(head), _) if head.version() == version => Head::Rival,
        (Some(head), Some(predecessor)) if head.is_same_commit(predecessor) => Head::Predecessor,
        (None, None) if slot != InSlot::Ours => Head::Predecessor,
        _ => Head::Gone,
    };
    let standing = decide::standing_by_head(found, in_doubt);
    if standing == Standing::Lost && slot == InSlot::Ours {
        take_back(candidate).await?;
    }
    let snapshot = head.clone().filter(|head| head.is_same_commit(&snapshot)).unwrap_or(snapshot);
    let later = head.filter(|head| head.version() > version);
    if let Some(head) = later.as_ref().filter(|_| candidate.is_joint && standing != Standing::Landed)
        && let Some(version) = finished_as(storage, head, version, candidate.id()).await?
    {
        storage.fsync_directory_of(head.path()).await?;
        return Ok(Finding {
            standing: Standing::Landed,
            version,
            snapshot: head.clone(),
            later,
            has_looked: true,
            is_exposed: false,
        });
    }
    let may_have_been_orphan = slot == InSlot::Ours || slot == InSlot::Nothing && later.is_some();
    // A creation that seems to have lost may have been a table that is gone again, and can go on in the next one.
    let is_exposed = standing == Standing::Lost
        && (may_have_been_orphan && floor::read(storage).await? <= version
            || candidate.predecessor.is_none() && !drop_notes(storage).await?.is_empty());
    Ok(Finding { standing, version, snapshot, later, has_looked: true, is_exposed })
}

/// Removes our manifest from a slot that is outside the table's history.
async fn take_back(candidate: &Candidate<'_>) -> Result<()> {
    let (table, storage) = (&candidate.table, candidate.table.storage());
    let Some((bytes, file)) = storage.read_if_present(&candidate.proposal.path).await? else { return Ok(()) };
    if !Snapshot::decode(storage, candidate.snapshot.slot(), file.location.clone(), bytes, None)?
        .is_same_commit(&candidate.snapshot)
    {
        return Ok(());
    }
    let version = candidate.proposal.version;
    tracing::warn!(table = %storage, version, "removing a manifest that landed outside the table's history");
    storage.delete_unchanged(&[file]).await?;
    if let Err(error) = table.clear_stale_records().await {
        tracing::warn!(%error, "the manifest store may still have a record of the removed manifest");
    }
    Ok(())
}

async fn read_back(candidate: &Candidate<'_>) -> Result<(InSlot, Option<Snapshot>)> {
    let storage = candidate.table.storage();
    Ok(match Snapshot::read(storage, candidate.snapshot.slot()).await {
        // The damage may be in the answer only, so it takes another size to show that the file is a rival's.
        Err(Error::Corrupt(_)) => match storage.head(&candidate.proposal.path).await? {
            Some(file) if file.size != candidate.snapshot.size() => (InSlot::Another, None),
            _ => (InSlot::Nothing, None),
        },
        Ok(Some(ours)) if ours.is_same_commit(&candidate.snapshot) => {
            storage.fsync_directory_of(ours.path()).await?;
            (InSlot::Ours, Some(ours))
        }
        other => other?.map_or((InSlot::Nothing, None), |other| (InSlot::Another, Some(other))),
    })
}

/// `None` if cleanup has removed the versions that would tell.
async fn descends_from(candidate: &Candidate<'_>, head: &Snapshot) -> Result<Option<bool>> {
    let (storage, version) = (candidate.table.storage(), candidate.proposal.version);
    if candidate.snapshot.written_by_tiltyard()
        && let Some(found) = in_history(storage, head, version, candidate.id()).await?
    {
        return Ok(Some(found));
    }
    if let Some(found) = holds_new_fragment(candidate, head)? {
        return Ok(Some(found));
    }
    // No commit log tells. But if the slot was never emptied, whoever is in it is the only one that ever was.
    let Some(occupant) = Snapshot::read(storage, candidate.snapshot.slot()).await? else { return Ok(None) };
    let was_never_emptied = predecessor_stands(candidate).await?
        && floor::read(storage).await? <= version
        && !is_spared(storage, version - 1).await?;
    Ok(was_never_emptied.then(|| occupant.is_same_commit(&candidate.snapshot)))
}

/// A fragment id is given out once. If `head` has the one that the candidate gave out, its files show who won.
fn holds_new_fragment(candidate: &Candidate<'_>, head: &Snapshot) -> Result<Option<bool>> {
    let given_before = candidate.predecessor.as_ref().and_then(|predecessor| predecessor.manifest().max_fragment_id);
    let ours = candidate.snapshot.manifest().fragments.iter().find(|fragment| Some(fragment.id()) > given_before);
    let pair = ours.and_then(|ours| Some((head.manifest().fragments.get(ours.id())?, ours)));
    match pair {
        Some((theirs, ours)) if !ours.decode()?.files.is_empty() => share_a_file(&ours, &theirs).map(Some),
        _ => Ok(None),
    }
}

pub(super) async fn predecessor_stands(candidate: &Candidate<'_>) -> Result<bool> {
    let Some(predecessor) = &candidate.predecessor else { return Ok(true) };
    let storage = candidate.table.storage();
    Ok(match storage.head(&predecessor.slot().path(storage)).await? {
        None => false,
        Some(file) if predecessor.was_read_from(&file) => true,
        Some(_) => {
            Snapshot::read(storage, predecessor.slot()).await?.is_some_and(|now| now.is_same_commit(predecessor))
        }
    })
}

/// Whether the candidate, which is the newest manifest, sits on a table that has gone or is another one by now.
async fn was_dropped(candidate: &Candidate<'_>) -> Result<bool> {
    let (storage, ours) = (candidate.table.storage(), &candidate.snapshot);
    let is_missing_files = async || Ok::<_, Error>(storage.first_missing(&ours.witnesses(storage)?).await?.is_some());
    if if candidate.predecessor.is_some() { predecessor_stands(candidate).await? } else { !is_missing_files().await? } {
        return Ok(false);
    }
    // Cleanup takes the predecessor as soon as we are the head, but only a drop takes the files that we name.
    let is_dropped = is_missing_files().await?;
    let head = candidate.table.observe(Some(ours.clone()), Purpose::Settle).await?.head;
    if let Some(head) = head.filter(|head| head.version() > ours.version()) {
        return descends_from(candidate, &head).await?.map(|descends| !descends).ok_or_else(untraceable);
    }
    if is_dropped {
        return Ok(true);
    }
    // Our own files may have arrived after the drop. If we name no others, it takes the new table to show it.
    let below = all_slots(storage).await?.into_iter().rfind(|slot| slot.version < ours.version());
    let Some(below) = below.filter(|_| !candidate.inherits_files()) else { return Ok(false) };
    let Some(below) = Snapshot::read(storage, below).await? else { return Ok(false) };
    let id = commit_log::table_id(below.manifest());
    let is_another_tables =
        id != commit_log::table_id(ours.manifest()) && (id.is_some() || below.version() + 1 == ours.version());
    Ok(is_another_tables && floor::read(storage).await? < ours.version())
}

pub(super) fn untraceable() -> Error {
    Error::unavailable("cleanup has removed the versions that would tell")
}
