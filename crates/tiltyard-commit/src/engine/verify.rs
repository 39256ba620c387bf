//! Gathers the facts that show where a proposal stands after it was sent.

use super::publish::Candidate;
use crate::fragments::share_a_file;
use crate::head::{Observed, Purpose, floor};
use crate::protocol::decide::{self, Head, InSlot, Standing};
use crate::protocol::guard;
use crate::snapshot::Slot;
use crate::table::ancestry::in_history;
use crate::{Attempt, Error, Result, Snapshot};

pub(super) struct Finding {
    pub(super) standing: Standing,
    /// Of our manifest, if that is known.
    pub(super) e_tag: Option<String>,
    /// The latest version that was come across in our slot or after it, unless that is ours.
    pub(super) later: Option<Snapshot>,
}

/// An error here means that the outcome is unknown. `in_doubt` says that a request of ours may still take effect.
pub(super) async fn verify(candidate: &Candidate<'_>, attempt: Attempt, in_doubt: bool) -> Result<Finding> {
    let (table, storage, version) = (&candidate.table, candidate.table.storage(), candidate.proposal.version);
    let (slot, occupant, e_tag) = match attempt {
        Attempt::Landed { e_tag } => (InSlot::Ours, Some(candidate.snapshot.with_e_tag(e_tag.clone())), e_tag),
        Attempt::Taken | Attempt::InDoubt(_) => {
            read_back(candidate).await.map(|(slot, occupant)| (slot, occupant, None))?
        }
    };
    let age = storage.env().at_most_since(candidate.seen_at);
    if let Some(standing) = guard::standing_by_slot(slot, age, table.is_strict()) {
        return Ok(Finding { standing, e_tag, later: occupant.filter(|_| slot != InSlot::Ours) });
    }

    let Observed { head, previous, .. } =
        table.observe(occupant.or(candidate.predecessor.clone()), Purpose::Settle).await?;
    // It counts only if the search began after our manifest had landed.
    let previous = previous.filter(|_| slot == InSlot::Ours);
    let saw_predecessor =
        candidate.predecessor.as_ref().zip(previous).is_some_and(|(ours, file)| ours.was_read_from(&file));
    let found = match (&head, &candidate.predecessor) {
        (Some(head), _) if head.version() > version => {
            Head::Later { descends_from_ours: descends_from(candidate, head).await? }
        }
        (Some(head), _) if head.is_same_commit(&candidate.snapshot) => {
            Head::Ours { on_dropped_table: !saw_predecessor && was_dropped(candidate).await? }
        }
        (Some(head), _) if head.version() == version => Head::Rival,
        (Some(head), Some(predecessor)) if head.is_same_commit(predecessor) => Head::Predecessor,
        (None, None) => Head::Predecessor,
        _ => Head::Gone,
    };
    let standing = decide::standing_by_head(found, in_doubt);
    if standing == Standing::Lost && slot == InSlot::Ours && found != Head::Gone {
        tracing::warn!(table = %storage, version, "removing a manifest that landed outside the table's history");
        storage.delete(&candidate.proposal.path).await?;
        if let Err(error) = table.clear_stale_records().await {
            tracing::warn!(%error, "the manifest store may still have a record of the removed manifest");
        }
    }
    Ok(Finding { standing, e_tag, later: head.filter(|head| head.version() > version) })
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

async fn descends_from(candidate: &Candidate<'_>, head: &Snapshot) -> Result<bool> {
    let (storage, version) = (candidate.table.storage(), candidate.proposal.version);
    if candidate.snapshot.written_by_tiltyard()
        && let Some(found) = in_history(storage, head, version, candidate.id()).await?
    {
        return Ok(found);
    }
    if let Some(found) = holds_new_fragment(candidate, head)? {
        return Ok(found);
    }
    // No commit log tells. But if the slot was never emptied, whoever is in it is the only one that ever was.
    let occupant = Snapshot::read(storage, candidate.snapshot.slot()).await?;
    match occupant {
        Some(occupant) if predecessor_stands(candidate).await? && floor::read(storage).await? <= version => {
            Ok(occupant.is_same_commit(&candidate.snapshot))
        }
        _ => Err(Error::unavailable("cleanup has removed the versions that would tell")),
    }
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

async fn predecessor_stands(candidate: &Candidate<'_>) -> Result<bool> {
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
    if predecessor_stands(candidate).await? {
        return Ok(false);
    }
    // Cleanup takes the predecessor as soon as we are the head, but only a drop takes the files that we name.
    let (storage, manifest) = (candidate.table.storage(), candidate.snapshot.manifest());
    let mut witnesses = Vec::new();
    if !manifest.transaction_file.is_empty() {
        witnesses.push(storage.transaction_path(&manifest.transaction_file)?);
    }
    let oldest = manifest.fragments.iter().next().map(|fragment| fragment.decode()).transpose()?;
    if let Some(file) = oldest.and_then(|fragment| fragment.files.into_iter().next()) {
        witnesses.push(storage.data_path(&file.path));
    }
    let missing = storage.head_all(&witnesses).await?.iter().any(Option::is_none);
    let cleaned = floor::read(storage).await? >= candidate.proposal.version;
    let head = candidate.table.observe(Some(candidate.snapshot.clone()), Purpose::Settle).await?.head;
    match head {
        Some(head) if head.version() > candidate.proposal.version => Ok(!descends_from(candidate, &head).await?),
        _ if cleaned => Ok(false),
        _ if missing => Ok(true),
        _ => {
            match storage
                .head(&Slot { version: candidate.proposal.version - 1, ..candidate.snapshot.slot() }.path(storage))
                .await?
            {
                None => Ok(false),
                Some(_) => Err(Error::unavailable("the version before it is not the one that it was built on")),
            }
        }
    }
}
