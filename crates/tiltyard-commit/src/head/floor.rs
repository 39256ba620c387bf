//! The retention floor: a low-water mark below which cleanup may have removed versions.

use object_store::ObjectMeta;

use crate::storage::layout::{FLOORS, OWN_DIR};
use crate::{Result, Snapshot, Storage, commit_log};

/// Cleanup may have removed, or be about to remove, versions below this one.
pub(crate) async fn read(table: &Storage) -> Result<u64> {
    let names = table.names(&table.join([OWN_DIR, FLOORS]), usize::MAX).await?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))
}

/// Whether cleanup may be about to remove `version`. A floor that a dropped table has left behind does not count.
pub(crate) async fn is_above(table: &Storage, version: &Snapshot) -> Result<bool> {
    let (names, id) =
        (table.names(&table.join([OWN_DIR, FLOORS]), usize::MAX).await?, commit_log::table_id(version.manifest()));
    for name in names.iter().filter(|name| name.parse().is_ok_and(|floor: u64| floor > version.version())) {
        let owner = table
            .read_if_present(&table.join([OWN_DIR, FLOORS, name]))
            .await?
            .map(|(owner, _)| owner)
            .unwrap_or_default();
        if owner.is_empty() || id.is_none_or(|id| owner == id) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Each floor is a file of its own, so that a slow cleanup cannot lower the floor of a later one. Returns that file,
/// and those of the lower floors. Each holds its table's id, which tells it from a later table's.
pub(crate) async fn raise(
    table: &Storage,
    version: u64,
    head: &Snapshot,
) -> Result<(Vec<ObjectMeta>, Vec<ObjectMeta>)> {
    let id = commit_log::table_id(head.manifest()).unwrap_or_default().to_owned();
    table.write(&table.join([OWN_DIR, FLOORS, &version.to_string()]), id).await?;
    let floor = |file: &ObjectMeta| file.location.filename()?.parse::<u64>().ok();
    let mut files = table.list(&table.join([OWN_DIR, FLOORS])).await?;
    files.retain(|file| floor(file).is_some_and(|floor| floor <= version));
    Ok(files.into_iter().partition(|file| floor(file) == Some(version)))
}
