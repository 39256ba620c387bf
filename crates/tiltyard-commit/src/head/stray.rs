//! Tells a *stray* from the head: a manifest of a dropped table that was held up, and arrived after the drop.
//!
//! It can have a higher number than any version of the table that has been created in that place since. Its writer
//! takes it back if it is alive. Otherwise the next client does, here.

use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_format::Manifest;

use super::find::{Found, list_slots};
use crate::storage::layout::{DROPS, OWN_DIR};
use crate::{Result, Snapshot, Storage, commit_log};

/// How many strays in a row are looked past.
const MAX_RUN: usize = 8;

/// What lies below a stray.
pub(super) enum Below {
    Nothing,
    Table(Snapshot),
}

/// `None` unless `newest` is a stray. As a rule the search that `found` it has shown that, and no request is sent.
///
/// A stray with nothing below it looks like a table after a cleanup. Only a writer spends a request on that.
pub(super) async fn examine(storage: &Storage, newest: &Snapshot, found: &Found, is_writer: bool) -> Result<Option<Below>> {
    let is_suspect = match (&found.previous, found.has_earlier) {
        (Some(previous), _) => commit_log::follows(newest.manifest(), previous.e_tag.as_deref()) == Some(false),
        (None, has_earlier) => has_earlier || is_writer,
    };
    if !is_suspect {
        return Ok(None);
    }
    // In this order, since a drop takes its note away last.
    let is_being_dropped = found.has_earlier && is_being_dropped(storage, newest.manifest()).await?;
    let witnesses = newest.witnesses(storage)?;
    let is_bare = !witnesses.is_empty() && storage.head_all(&witnesses).await?.iter().all(Option::is_none);
    if !is_bare && !is_being_dropped {
        return Ok(None);
    }

    let mut slots = list_slots(storage).await?;
    // Cleanup takes a version's files too, once there is a later one.
    if slots.pop() != Some(newest.slot()) {
        return Ok(None);
    }
    for slot in slots.iter().rev().take(MAX_RUN) {
        let Some(earlier) = Snapshot::read(storage, *slot).await? else { continue };
        if commit_log::table_id(earlier.manifest()) != commit_log::table_id(newest.manifest())
            && !newest.vouches_for(&earlier)
            && has_own_files(storage, &earlier, &witnesses).await?
        {
            return Ok(Some(Below::Table(earlier)));
        }
    }
    Ok((slots.is_empty() && is_bare && is_writer && newest.written_by_tiltyard()).then_some(Below::Nothing))
}

/// Whether a drop of the table that `manifest` is of has come as far as its last version.
async fn is_being_dropped(storage: &Storage, manifest: &Manifest) -> Result<bool> {
    let Some(id) = commit_log::table_id(manifest) else { return Ok(false) };
    Ok(storage.head(&storage.join([OWN_DIR, DROPS, id])).await?.is_some())
}

async fn has_own_files(storage: &Storage, version: &Snapshot, others: &[Path]) -> Result<bool> {
    let own = version.witnesses(storage)?;
    Ok(!own.iter().any(|file| others.contains(file)) && storage.head_all(&own).await?.iter().all(Option::is_some))
}

pub(super) async fn set_aside(storage: &Storage, stray: &Snapshot, file: &ObjectMeta) -> Result<()> {
    tracing::warn!(table = %storage, version = stray.version(), "setting aside a manifest of a dropped table");
    if let Some((bytes, _)) = storage.read_if_present(&file.location).await? {
        storage.write(&storage.set_aside_path(stray.naming(), stray.version()), bytes).await?;
    }
    storage.delete_unchanged(std::slice::from_ref(file)).await
}
