//! Keeps cleanup away from an old version that is about to be needed again.
//!
//! Cleanup raises the table's *floor*, and then looks for pins. A restore or a new tag *pins* its version, and then
//! looks at the floor. Each writes before it reads, so at least one of them sees the other.

use bytes::Bytes;
use object_store::path::Path;
use tiltyard_format::names::is_detached;

use super::Table;
use super::tags::is_spared;
use crate::head::floor;
use crate::storage::layout::{OWN_DIR, PINS, UNNAMED_FILE_GRACE};
use crate::{Error, Result, Snapshot, Storage, Subject};

/// The pinned versions, and the pins that their holders must have abandoned.
pub(crate) async fn pins(table: &Storage) -> Result<(Vec<u64>, Vec<Path>)> {
    let (mut pinned, mut expired) = (Vec::new(), Vec::new());
    let now = table.env().clock().now();
    for file in table.list(&table.join([OWN_DIR, PINS])).await? {
        if now.duration_since(file.last_modified.into()).is_ok_and(|age| age > UNNAMED_FILE_GRACE) {
            expired.push(file.location);
        } else {
            pinned.extend(file.location.filename().and_then(|name| name.split_once('-')?.0.parse::<u64>().ok()));
        }
    }
    Ok((pinned, expired))
}

/// Keeps `version` from cleanup and reads it. The pin's file holds until it is removed, or a week has passed. Fails if
/// cleanup has got there first.
pub(crate) async fn pin(table: &Table, version: u64) -> Result<(Snapshot, Path)> {
    let storage = table.storage();
    // Before anything is written, so that a missing table stays missing.
    let wanted = table.checkout(version).await?;
    let pin = storage.join([OWN_DIR, PINS, &format!("{version}-{}", storage.env().uuid())]);
    let held = async {
        storage.write(&pin, Bytes::new()).await?;
        let below_floor = !is_detached(version) && floor::is_above(storage, &wanted).await?;
        if below_floor && !is_spared(storage, version).await? {
            return Err(Error::not_found(Subject::Version, format!("{version} of {storage} (it is being cleaned up)")));
        }
        table.checkout(version).await
    };
    let held = held.await;
    if held.is_err() {
        storage.discard(std::slice::from_ref(&pin)).await;
    }
    Ok((held?, pin))
}
