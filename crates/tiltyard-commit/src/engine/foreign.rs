//! What a manifest that another program has built needs before it is published.

use std::collections::{BTreeMap, BTreeSet};

use tiltyard_format::names::{INDICES_DIR, deletion_file_path};
use tiltyard_format::pb::transaction::Operation;
use tiltyard_format::{Fragment, Manifest, pb};

use super::publish::Candidate;
use crate::fragments::{differing, gained_files, share_a_file};
use crate::{Error, Result, Snapshot, commit_log};

/// Refuses a manifest that was built on an earlier table in the same place, whose files are gone. Lance does not
/// notice a drop, so its handle goes on with the next version number, which may happen to be right.
pub(super) async fn check_same_table(candidate: &Candidate<'_>) -> Result<()> {
    let Some(head) = candidate.predecessor.as_ref().filter(|_| !candidate.snapshot.written_by_tiltyard()) else {
        return Ok(());
    };
    let (storage, head, next) = (candidate.table.storage(), head.manifest(), candidate.snapshot.manifest());
    let operation = candidate.snapshot.transaction(storage).await?.and_then(|record| record.operation);
    let has_other_id = match (commit_log::table_id(head), commit_log::table_id(next)) {
        (Some(_), None) => !matches!(operation, Some(Operation::UpdateConfig(_)) | None),
        (ours, theirs) => ours.is_some() && ours != theirs,
    };
    let is_same_table = match operation {
        Some(Operation::Overwrite(_) | Operation::Restore(_)) => true,
        _ if has_other_id => false,
        Some(Operation::Append(append)) => follows(head, next, [], append.fragments.len())?,
        Some(Operation::Delete(delete)) => follows(head, next, delete.deleted_fragment_ids, 0)?,
        Some(Operation::Update(update)) if update.fields_modified.is_empty() => {
            follows(head, next, update.removed_fragment_ids, update.new_fragments.len())?
        }
        Some(Operation::Rewrite(rewrite)) => {
            let old = rewrite.groups.iter().flat_map(|group| &group.old_fragments).chain(&rewrite.old_fragments);
            let new = rewrite.groups.iter().flat_map(|group| &group.new_fragments).chain(&rewrite.new_fragments);
            follows(head, next, old.map(|fragment| fragment.id), new.count())?
        }
        Some(Operation::CreateIndex(_) | Operation::ReserveFragments(_) | Operation::UpdateConfig(_)) => {
            follows(head, next, [], 0)?
        }
        // The others may change the columns, and replace every file of a fragment.
        _ => match next.fragments.iter().next() {
            Some(first) if head.fragments.get(first.id()).is_some_and(|old| old == first) => true,
            Some(first) => match first.decode()?.files.first().filter(|file| file.base_id.is_none()) {
                Some(file) => storage.head(&storage.data_path(&file.path)).await?.is_some(),
                None => true,
            },
            None => head.fragments.is_empty(),
        },
    };
    if is_same_table {
        return Ok(());
    }
    Err(Error::invalid_input(format!("{storage} was dropped and created again: open it again")))
}

/// Whether `next` has the columns and fragments of `head`, but for those that its operation removes and adds.
fn follows(head: &Manifest, next: &Manifest, removed: impl IntoIterator<Item = u64>, added: usize) -> Result<bool> {
    fn outline(field: &pb::Field) -> (i32, &str, &str) {
        (field.id, &field.name, &field.logical_type)
    }
    let (removed, (old, new)) = (BTreeSet::from_iter(removed), differing(head, next));
    let mut new: BTreeMap<u64, Fragment> = new.into_iter().map(|fragment| (fragment.id(), fragment)).collect();
    for old in old.into_iter().filter(|old| !removed.contains(&old.id())) {
        match new.remove(&old.id()) {
            Some(kept) if kept == old || share_a_file(&old, &kept)? => {}
            _ => return Ok(false),
        }
    }
    Ok(new.len() <= added && head.schema.fields.iter().map(outline).eq(next.schema.fields.iter().map(outline)))
}

fn changed_fragments(candidate: &Candidate<'_>) -> (Vec<Fragment>, Vec<Fragment>) {
    let next = candidate.snapshot.manifest();
    match &candidate.predecessor {
        Some(head) => differing(head.manifest(), next),
        None => (Vec::new(), next.fragments.iter().collect()),
    }
}

/// Fragments are decoded only when they are needed, so a malformed one would land unseen.
pub(super) fn check_fragments(candidate: &Candidate<'_>) -> Result<()> {
    let decoded = changed_fragments(candidate).1.iter().try_for_each(|fragment| fragment.decode().map(drop));
    decoded.map_err(|error| {
        Error::invalid_input(format!("not a manifest of version {}: {error}", candidate.proposal.version))
    })
}

/// Lance does not fsync, and a version must not outlast its files in a power loss.
pub(super) async fn fsync_new_files(candidate: &Candidate<'_>) -> Result<()> {
    let (storage, next) = (candidate.table.storage(), candidate.snapshot.manifest());
    let Some(disk) = storage.file_system() else { return Ok(()) };
    let head = candidate.predecessor.as_ref().map(Snapshot::manifest);
    let (before, after) = changed_fragments(candidate);
    let before: BTreeMap<u64, Fragment> = before.into_iter().map(|fragment| (fragment.id(), fragment)).collect();
    let mut files = Vec::from_iter(
        storage.transaction_path(&next.transaction_file).ok().filter(|_| !next.transaction_file.is_empty()),
    );
    for fragment in after.into_iter().filter(|fragment| before.get(&fragment.id()) != Some(fragment)) {
        let gained = match before.get(&fragment.id()) {
            Some(old) => gained_files(old, &fragment)?,
            None => fragment.decode()?.files,
        };
        for file in gained.iter().filter(|file| file.base_id.is_none()) {
            files.push(storage.data_path(&file.path));
            if next.has_sidecars() {
                files.extend(storage.sidecars(&file.path).await?);
            }
        }
        let deletions = fragment.deletion_file()?.filter(|file| file.base_id.is_none());
        let deletions = deletions.and_then(|file| deletion_file_path(fragment.id(), &file));
        files.extend(deletions.map(|name| storage.path(&name)).transpose()?);
    }
    for segment in next.indices.iter().filter(|segment| head.is_none_or(|head| !head.indices.contains(segment))) {
        let parts = storage.list(&storage.join([INDICES_DIR, &segment.uuid()?.to_string()])).await?;
        files.extend(parts.into_iter().map(|part| part.location));
    }
    disk.fsync_files(&files).await
}
