//! What follows the commit point. Any client may take these steps, any number of times and side by side.

use std::slice;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectMeta, PutPayload};

use super::{ManifestStore, Record, TableRef};
use crate::protocol::records;
use crate::retry::retry_transient;
use crate::snapshot::Slot;
use crate::{Attempt, Error, Result, Snapshot, Storage};

/// Finishes a commit whose writer may have died.
pub(crate) async fn complete(store: &dyn ManifestStore, table: &TableRef, record: &Record) -> Result<()> {
    let storage = &table.storage;
    let slot = record.slot(storage)?;
    if record.is_final() || record.is_joint() {
        return Ok(());
    }
    let (staged, before) = futures::try_join!(storage.read_if_present(&record.path), predecessor(storage, slot))?;
    if let Some((bytes, _)) = staged.filter(|_| records::may_place(slot.version, before.is_some())) {
        // A damaged read must not become the version.
        Snapshot::decode(storage, slot, record.path.clone(), bytes.clone(), None)?;
        let (attempt, placed) = fill_slot(storage, record, &bytes.clone().into(), true).await?;
        if matches!(attempt, Attempt::Landed { .. }) && came_too_late(storage, record, &bytes, before).await? {
            return take_back(storage, &placed.path, &bytes).await;
        }
        mark_final(store, table, record, placed).await;
        return Ok(());
    }
    // The staged manifest goes only after the final one is there.
    let placed = storage.head(&slot.path(storage)).await?;
    if let Some(file) = placed.filter(|file| record.size.is_none_or(|size| size == file.size)) {
        mark_final(store, table, record, Record::new(record.version, slot.path(storage), Some(file.size))).await;
    }
    Ok(())
}

/// Finishes the writer's own commit. The engine then checks that the table still has a place for it, and a joint
/// record stays staged until it has.
pub(crate) async fn place(
    store: &dyn ManifestStore,
    table: &TableRef,
    staged: &Record,
    file: &PutPayload,
    may_be_stale: bool,
) -> Result<Attempt> {
    let (attempt, placed) = fill_slot(&table.storage, staged, file, may_be_stale).await?;
    if !staged.is_joint() {
        mark_final(store, table, staged, placed).await;
    }
    Ok(attempt)
}

/// Copies a reserved manifest to its final name. If a writer that goes around the store has taken that name, its
/// version stands, and the reservation is *displaced*.
///
/// A stale reservation is one of a version that the store had forgotten. A tag may keep that version in its slot, and
/// storage may ignore the write's condition. Unless it is known not to, the slot is looked at first.
async fn fill_slot(
    storage: &Storage,
    staged: &Record,
    file: &PutPayload,
    may_be_stale: bool,
) -> Result<(Attempt, Record)> {
    let path = staged.slot(storage)?.path(storage);
    if may_be_stale
        && !storage.is_known_create_only()
        && let Some((present, meta)) = storage.read_if_present(&path).await?
        && present != Bytes::from(file.clone())
    {
        return Ok((Attempt::Taken, Record::new(staged.version, path, Some(meta.size))));
    }
    let (attempt, size) = match storage.fill(&path, file).await {
        Ok(e_tag) => (Attempt::Landed { e_tag }, Some(file.content_length() as u64)),
        Err(Error::AlreadyExists { .. }) => {
            let reason = "a writer went around the manifest store, or the store had forgotten the version";
            tracing::warn!(table = %storage, version = staged.version, "the reservation was displaced: {reason}");
            (Attempt::Taken, storage.head(&path).await?.map(|file| file.size))
        }
        Err(error) => return Err(error),
    };
    Ok((attempt, Record::new(staged.version, path, size)))
}

async fn predecessor(storage: &Storage, slot: Slot) -> Result<Option<ObjectMeta>> {
    match slot.version {
        0 | 1 => Ok(None),
        version => storage.head(&Slot { version: version - 1, ..slot }.path(storage)).await,
    }
}

/// Whether the version was dropped or cleaned up while its manifest was on the way to the slot.
///
/// Nothing else takes all of the staged manifest, the predecessor that was there `before`, and the transaction's file.
/// A drop that has yet to remove the last of these looks at the slot again afterwards.
async fn came_too_late(storage: &Storage, staged: &Record, bytes: &Bytes, before: Option<ObjectMeta>) -> Result<bool> {
    let slot = staged.slot(storage)?;
    if storage.head(&staged.path).await?.is_some() || before.is_some() && predecessor(storage, slot).await? == before {
        return Ok(false);
    }
    let snapshot = Snapshot::decode(storage, slot, staged.path.clone(), bytes.clone(), None)?;
    let name = &snapshot.manifest().transaction_file;
    Ok(!name.is_empty() && storage.head(&storage.transaction_path(name)?).await?.is_none())
}

async fn take_back(storage: &Storage, path: &Path, bytes: &Bytes) -> Result<()> {
    if let Some((_, file)) = storage.read_if_present(path).await?.filter(|(present, _)| present == bytes) {
        tracing::warn!(table = %storage, %path, "removing a manifest that was put in place after its version had gone");
        storage.delete_unchanged(&[file]).await?;
    }
    Ok(())
}

async fn mark_final(store: &dyn ManifestStore, table: &TableRef, staged: &Record, placed: Record) {
    if finalize(store, table, staged, placed).await {
        table.storage.discard(slice::from_ref(&staged.path)).await;
    }
}

/// Whether the staged manifest may go. The commit stands either way: the next client would do this again.
pub(crate) async fn finalize(store: &dyn ManifestStore, table: &TableRef, staged: &Record, placed: Record) -> bool {
    let answer = retry_transient(table.storage.env(), || store.finalize(table, staged, &placed)).await;
    answer
        .inspect_err(|error| tracing::warn!(%error, placed.version, "the record still names the staged manifest"))
        .is_ok()
}
