//! Tells a *stray* from the head: a manifest of a dropped table that was held up, and arrived after the drop.
//!
//! It can have a higher number than any version of the table that has been created in that place since. Its writer
//! takes it back if it is alive. Otherwise the next client does, here.
//!
//! A manifest's witnesses are its transaction's file and its first data file, which go with a drop.

use std::fmt::Display;

use object_store::ObjectMeta;
use object_store::path::Path;

use super::find::{Found, list_slots};
use crate::protocol::strays::{Suspect, follows_plainly};
use crate::storage::layout::{DROPS, OWN_DIR};
use crate::{Conflict, Overlap, Result, Snapshot, Storage, commit_log};

/// How many strays in a row are looked past.
const MAX_RUN: usize = 8;

/// What the newest manifest has turned out to be.
pub(super) enum Newest {
    /// With its first data file, if that is missing and no earlier version shows that this is mere damage.
    Head { lost_file: Option<Path> },
    /// With the head of the table below it, if there is one.
    Stray(Option<Snapshot>),
    /// It is not the newest any more.
    Superseded,
}

/// As a rule the search that `found` the manifest has shown that it is the head, and no request is sent.
///
/// A stray with nothing below it looks like a table after a cleanup. Only a writer spends a request on that.
pub(super) async fn examine(storage: &Storage, newest: &Snapshot, found: &Found, is_writer: bool) -> Result<Newest> {
    let is_suspect = match (&found.previous, found.has_earlier) {
        (Some(previous), _) => {
            let below = [(newest.version().saturating_sub(1), &previous.e_tag)]
                .into_iter()
                .chain(found.lower.iter().map(|(slot, file)| (slot.version, &file.e_tag)));
            let below = below
                .map(|(version, e_tag)| (version, commit_log::follows(newest.manifest(), version, e_tag.as_deref())));
            !follows_plainly(newest.version(), below)
        }
        (None, has_earlier) => has_earlier || is_writer,
    };
    if !is_suspect {
        return Ok(Newest::Head { lost_file: None });
    }
    // In this order, since a drop takes its note away last.
    let follows_a_drop = found.has_earlier && follows_a_drop(storage, newest).await?;
    let witnesses = newest.witnesses(storage)?;
    let mut present = storage.head_all(&witnesses).await?;
    // A creation that lost its race has taken its data files to the winner, whose drop may be about to remove them.
    let mut is_abandoned = newest.version() == 1 && matches!(present.as_slice(), [None, Some(_)]);
    if is_abandoned {
        is_abandoned = !drop_notes(storage).await?.is_empty();
        present = storage.head_all(&witnesses).await?;
    }
    let missing = present.iter().filter(|file| file.is_none()).count();
    let suspect = Suspect { witnesses: witnesses.len(), missing, follows_a_drop };
    if suspect.is_cleared() {
        return Ok(Newest::Head { lost_file: None });
    }

    let mut slots = list_slots(storage).await?;
    // Cleanup takes a version's files too, once there is a later one.
    if slots.pop() != Some(newest.slot()) {
        return Ok(Newest::Superseded);
    }
    let mut has_a_past = false;

    for slot in slots.iter().rev().take(MAX_RUN) {
        let Some(earlier) = Snapshot::read(storage, *slot).await? else { return Ok(Newest::Superseded) };

        let id = commit_log::table_id(earlier.manifest());
        let is_same_table = id == commit_log::table_id(newest.manifest()) || newest.vouches_for(&earlier);
        has_a_past |= is_same_table;
        if !is_same_table
            && suspect.yields_to_another_table(id.is_some())
            && has_own_files(storage, &earlier, &witnesses).await?
        {
            return Ok(Newest::Stray(Some(earlier)));
        }
    }
    if slots.is_empty() && is_writer && newest.written_by_tiltyard() && suspect.is_stray_alone(is_abandoned) {
        return Ok(Newest::Stray(None));
    }
    // The listing may have shown another manifest in its slot, whose predecessors cleanup has removed.
    if !Snapshot::read(storage, newest.slot()).await?.is_some_and(|there| there.is_same_commit(newest)) {
        return Ok(Newest::Superseded);
    }
    let is_lost = !has_a_past && newest.written_by_tiltyard() && present.last().is_some_and(Option::is_none);
    Ok(Newest::Head { lost_file: newest.first_data_file(storage)?.filter(|_| is_lost) })
}

/// The names of the notes that drops have left, since files of their tables may still be there.
pub(crate) async fn drop_notes(storage: &Storage) -> Result<Vec<String>> {
    storage.names(&storage.join([OWN_DIR, DROPS]), usize::MAX).await
}

/// Where a drop of the table of `version` leaves a note on `subject`.
pub(crate) fn drop_note(storage: &Storage, version: Option<&Snapshot>, subject: impl Display) -> Path {
    let id = version.and_then(|version| commit_log::table_id(version.manifest())).unwrap_or("unknown");
    storage.join([OWN_DIR, DROPS, &format!("{id}-{subject}")])
}

/// Whether a drop has come to its table's last version, and this one was made no later than on that.
async fn follows_a_drop(storage: &Storage, version: &Snapshot) -> Result<bool> {
    let Some(id) = commit_log::table_id(version.manifest()) else { return Ok(false) };
    let notes = drop_notes(storage).await?;
    let mut lasts = notes.iter().filter_map(|note| note.strip_prefix(id)?.strip_prefix('-')?.parse::<u64>().ok());
    Ok(lasts.any(|last| version.version() - 1 <= last))
}

async fn has_own_files(storage: &Storage, version: &Snapshot, others: &[Path]) -> Result<bool> {
    let own = version.witnesses(storage)?;
    Ok(!own.iter().any(|file| others.contains(file)) && storage.first_missing(&own).await?.is_none())
}

/// Does nothing if the slot has another manifest by now.
pub(super) async fn set_aside(storage: &Storage, stray: &Snapshot, file: &ObjectMeta) -> Result<()> {
    tracing::warn!(table = %storage, version = stray.version(), "setting aside a manifest of a dropped table");
    if let Some((bytes, _)) = storage.read_if_present(&file.location).await? {
        let there = Snapshot::decode(storage, stray.slot(), file.location.clone(), bytes.clone(), None);
        if !there.is_ok_and(|there| there.is_same_commit(stray)) {
            return Ok(());
        }
        storage.write(&storage.set_aside_path(stray.naming(), stray.version()), bytes).await?;
    }
    // While the drop has left its files, a writer may have taken it for the head, and its successor be on its way.
    if follows_a_drop(storage, stray).await? {
        let note = drop_note(storage, Some(stray), stray.version());
        if storage.head(&note).await?.is_none() {
            storage.write(&note, "").await?;
        }
    }
    storage.delete_unchanged(std::slice::from_ref(file)).await
}

/// Fails if one of `files` is gone, which a commit has written that found no table.
pub(crate) async fn check_first_files(storage: &Storage, files: &[Path]) -> Result<()> {
    let Some(missing) = storage.first_missing(files).await? else { return Ok(()) };
    let reason = format!("{missing} is missing, as when the drop of a table that came and went has removed the files");
    Err(Conflict::incompatible(storage, 1, reason).over(Overlap::CleanedUp))
}
