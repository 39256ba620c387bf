//! Publishes manifests that another writer has built, as a catalog server must.

use futures::future::try_join_all;
use tiltyard_format::names::{INDICES_DIR, deletion_file_path, is_detached};
use tiltyard_format::pb::transaction::Operation;
use tiltyard_format::{Manifest, pb};

use super::publish::{self, Candidate, Race};
use crate::fragments::{by_id, gained_files, share_a_file};
use crate::snapshot::Slot;
use crate::{Committed, Conflict, Error, Intent, Overlap, Proposal, Result, Snapshot, Table, commit_log};

/// Makes each proposal a version of its table, all or nothing, exactly as it is: nothing is rebased.
///
/// A version other than the latest plus one is a retryable conflict. Repeating a call that succeeded succeeds again,
/// as "already applied". Several tables must share a store, as for [`commit_together`](crate::commit_together).
pub async fn publish_prepared(proposals: Vec<(Table, Proposal)>) -> Result<Vec<Committed>> {
    publish::check_together(&proposals.iter().map(|(table, _)| table).collect::<Vec<_>>())?;
    let is_joint = proposals.len() > 1;
    let candidates = proposals.iter().map(|(table, Proposal { naming, version, payload, .. })| async move {
        let storage = table.storage();
        if is_detached(*version) {
            return Err(Error::invalid_input(format!("version {version} is a detached one")));
        }
        let (admitted, seen) = futures::join!(table.admit(Intent::Commit), table.observe_decided());
        let seen = admitted.and(seen)?;
        if seen.head.as_ref().is_some_and(|head| head.naming() != *naming) {
            return Err(Error::invalid_input(format!("{storage} does not use {naming:?} manifest names")));
        }
        let proposal = Proposal::new(storage, *naming, *version, payload.clone());
        let slot = Slot { version: *version, naming: *naming };
        let snapshot = Snapshot::decode(storage, slot, proposal.path.clone(), payload.clone().into(), None)
            .map_err(|error| Error::invalid_input(format!("not a manifest of version {version}: {error}")))?;
        Candidate::new(table, proposal, snapshot, &seen, is_joint)
    });
    let candidates = try_join_all(candidates).await?;

    let latest = |candidate: &Candidate<'_>| candidate.predecessor.as_ref().map_or(0, Snapshot::version);
    let Some(misplaced) = candidates.iter().find(|candidate| candidate.proposal.version != latest(candidate) + 1)
    else {
        try_join_all(candidates.iter().map(check_same_table)).await?;
        try_join_all(candidates.iter().map(fsync_new_files)).await?;
        return match publish::publish(&candidates).await? {
            Race::Won(committed) => Ok(committed),
            Race::Lost(findings) => {
                let loser = candidates
                    .iter()
                    .zip(&findings)
                    .find(|(_, finding)| finding.later.is_some())
                    .map(|(candidate, _)| candidate);
                Err(loser
                    .or(candidates.first())
                    .map_or_else(|| Error::invalid_input("there is nothing to commit"), taken))
            }
        };
    };

    let repeats = candidates.iter().map(|candidate| async move {
        let stored = match candidate.table.checkout(candidate.proposal.version).await {
            Ok(stored) => stored,
            Err(Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        let version = stored.version();
        Ok(stored.is_same_commit(&candidate.snapshot).then_some(Committed {
            version,
            snapshot: stored,
            already_applied: true,
        }))
    });
    try_join_all(repeats).await?.into_iter().collect::<Option<_>>().ok_or_else(|| {
        let (wanted, latest) = (misplaced.proposal.version, latest(misplaced));
        let reason = format!("version {wanted} is not the next one");
        Conflict::retryable(misplaced.table.storage(), latest.min(wanted), reason).over(Overlap::Version)
    })
}

/// Refuses a manifest that was built on an earlier table in the same place, whose files are gone. Lance does not
/// notice a drop, so its handle goes on with the next version number, which may happen to be right.
async fn check_same_table(candidate: &Candidate<'_>) -> Result<()> {
    let Some(head) = candidate.predecessor.as_ref().filter(|_| !candidate.snapshot.written_by_tiltyard()) else {
        return Ok(());
    };
    let (storage, head, next) = (candidate.table.storage(), head.manifest(), candidate.snapshot.manifest());
    let has_other_id = matches!((commit_log::table_id(head), commit_log::table_id(next)), (Some(a), Some(b)) if a != b);
    let has_other_columns = || !head.schema.fields.iter().map(outline).eq(next.schema.fields.iter().map(outline));
    let is_other_table = match candidate.snapshot.transaction(storage).await?.and_then(|record| record.operation) {
        Some(Operation::Overwrite(_) | Operation::Restore(_)) => false,
        _ if has_other_id => true,
        Some(Operation::Append(append)) => {
            let expected = head.fragments.len() + append.fragments.len();
            has_other_columns() || next.fragments.len() != expected || has_other_files(head, next)?
        }
        Some(Operation::Update(update)) if !update.fields_modified.is_empty() => {
            has_other_columns() || has_other_files(head, next)? && has_lost_files(candidate).await?
        }
        // These may replace every file of a fragment.
        Some(Operation::Merge(_) | Operation::Project(_) | Operation::DataReplacement(_)) | None => {
            next.fragments.is_empty() && !head.fragments.is_empty()
                || has_other_files(head, next)? && has_lost_files(candidate).await?
        }
        Some(Operation::Rewrite(_)) => has_other_columns() || has_other_files(head, next)?,
        Some(operation) => {
            let removed = match &operation {
                Operation::Delete(delete) => delete.deleted_fragment_ids.as_slice(),
                Operation::Update(update) => &update.removed_fragment_ids,
                _ => &[],
            };
            let kept = by_id(next, |_| true);
            let is_lost = |id: u64| !kept.contains_key(&id) && !removed.contains(&id);
            has_other_columns() || head.fragments.iter().any(|old| is_lost(old.id())) || has_other_files(head, next)?
        }
    };
    if is_other_table {
        return Err(Error::invalid_input(format!("{storage} was dropped and created again: open it again")));
    }
    Ok(())
}

fn outline(field: &pb::Field) -> (i32, &str) {
    (field.id, &field.name)
}

/// Whether its first data file is gone, as after a drop. No other table's file is looked for.
async fn has_lost_files(candidate: &Candidate<'_>) -> Result<bool> {
    let (storage, first) = (candidate.table.storage(), candidate.snapshot.manifest().fragments.iter().next());
    let files = first.map(|first| first.decode()).transpose()?.map(|first| first.files).unwrap_or_default();
    let Some(file) = files.first().filter(|file| file.base_id.is_none()) else { return Ok(false) };
    Ok(storage.head(&storage.data_path(&file.path)).await?.is_none())
}

/// Lance does not fsync, and a version must not outlast its files in a power loss.
async fn fsync_new_files(candidate: &Candidate<'_>) -> Result<()> {
    let (storage, next) = (candidate.table.storage(), candidate.snapshot.manifest());
    let Some(disk) = storage.file_system() else { return Ok(()) };
    let head = candidate.predecessor.as_ref().map(Snapshot::manifest);
    let before = head.map(|head| by_id(head, |_| true)).unwrap_or_default();
    let mut files = Vec::from_iter(
        storage.transaction_path(&next.transaction_file).ok().filter(|_| !next.transaction_file.is_empty()),
    );
    for fragment in next.fragments.iter().filter(|fragment| before.get(&fragment.id()) != Some(fragment)) {
        let gained = match before.get(&fragment.id()) {
            Some(old) => gained_files(old, &fragment)?,
            None => fragment.decode()?.files,
        };
        files.extend(gained.iter().map(|file| storage.data_path(&file.path)));
        let deletions = fragment.deletion_file()?.and_then(|file| deletion_file_path(fragment.id(), &file));
        files.extend(deletions.map(|name| storage.path(&name)).transpose()?);
    }
    for segment in next.indices.iter().filter(|segment| head.is_none_or(|head| !head.indices.contains(segment))) {
        let parts = storage.list(&storage.join([INDICES_DIR, &segment.uuid()?.to_string()])).await?;
        files.extend(parts.into_iter().map(|part| part.location));
    }
    disk.fsync_files(&files).await
}

/// Whether the first fragment of `next` is in `head` under the same id, but with none of its files.
fn has_other_files(head: &Manifest, next: &Manifest) -> Result<bool> {
    let Some(ours) = next.fragments.iter().next() else { return Ok(false) };
    let Some(theirs) = head.fragments.get(ours.id()) else { return Ok(false) };
    Ok(!ours.decode()?.files.is_empty() && !share_a_file(&theirs, &ours)?)
}

fn taken(candidate: &Candidate<'_>) -> Error {
    Conflict::retryable(candidate.table.storage(), candidate.proposal.version, "another writer took that version")
        .over(Overlap::Version)
}
