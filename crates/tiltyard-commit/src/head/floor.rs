//! The retention floor: a low-water mark below which cleanup may have removed versions.

use bytes::Bytes;
use object_store::path::Path;

use crate::storage::layout::OWN_DIR;
use crate::{Result, Storage};

const FLOORS: &str = "floors";

async fn floors(table: &Storage) -> Result<Vec<u64>> {
    let names = table.names(&table.join([OWN_DIR, FLOORS]), usize::MAX).await?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

fn floor_path(table: &Storage, version: u64) -> Path {
    table.join([OWN_DIR, FLOORS, &version.to_string()])
}

/// Cleanup may have removed, or be about to remove, versions below this one.
pub(crate) async fn read(table: &Storage) -> Result<u64> {
    Ok(floors(table).await?.into_iter().max().unwrap_or(0))
}

/// Each floor is a file of its own, so that a slow cleanup cannot lower the floor of a later one.
pub(crate) async fn raise(table: &Storage, version: u64) -> Result<()> {
    table.write(&floor_path(table, version), Bytes::new()).await?;
    let lower = floors(table).await?.into_iter().filter(|floor| *floor < version);
    table.discard(&lower.map(|floor| floor_path(table, floor)).collect::<Vec<_>>()).await;
    Ok(())
}
