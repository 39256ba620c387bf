//! The small files in a table's folder that say how it stands to a catalog.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tiltyard_commit::format::names::{VERSIONS_DIR, parse_manifest_name};
use tiltyard_commit::{Error, Name, Result, Storage};

use crate::naming;

/// Marks a declared table, which has no version yet.
const RESERVED: &str = ".lance-reserved";
/// Keeps a folder that has no row from counting as a table.
const DEREGISTERED: &str = ".lance-deregistered";
/// Holds an [`Owner`].
pub(crate) const OWNER: &str = "_tiltyard/catalog";

/// Room for the hint and a few staged files ahead of a manifest.
const SAMPLE: usize = 8;

/// What a folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    /// It has a version or is declared. The files of a creation that has not committed make no table.
    pub(crate) is_table: bool,
    pub(crate) is_hidden: bool,
}

impl Contents {
    pub(crate) async fn of(folder: &Storage) -> Result<Self> {
        let (version, is_reserved, is_hidden) =
            futures::try_join!(folder.latest_version(), has(folder, RESERVED), is_hidden(folder))?;
        Ok(Self { is_table: version.is_some() || is_reserved, is_hidden })
    }

    pub(crate) fn is_visible_table(self) -> bool {
        self.is_table && !self.is_hidden
    }

    pub(crate) fn is_vacant(self) -> bool {
        !self.is_table && !self.is_hidden
    }
}

async fn has(folder: &Storage, file: &str) -> Result<bool> {
    Ok(folder.head(&folder.path(file)?).await?.is_some())
}

/// [`Contents::is_table`] alone, for which one request is mostly enough.
pub(crate) async fn holds_table(folder: &Storage) -> Result<bool> {
    if folder.file_system().is_some() {
        let sample = folder.names(&folder.path(VERSIONS_DIR)?, SAMPLE).await?;
        if sample.iter().any(|name| parse_manifest_name(name).is_some()) {
            return Ok(true);
        }
    }
    Ok(folder.latest_version().await?.is_some() || has(folder, RESERVED).await?)
}

/// Whether the folder is on a disk that seems not to be mounted: behind a dangling link, or in a directory that is
/// missing or empty.
pub(crate) async fn is_out_of_reach(folder: &Storage) -> Result<bool> {
    let Some(path) = folder.url().to_file_path().ok().filter(|_| folder.capabilities().aliases) else {
        return Ok(false);
    };
    let look = tokio::task::spawn_blocking(move || {
        // Without its final slash, which would follow the link.
        let path: PathBuf = path.components().collect();
        let siblings = path.parent().and_then(|parent| parent.read_dir().ok());
        path.is_symlink() && !path.exists() || siblings.into_iter().flatten().next().is_none()
    });
    folder.env().wait_for(|| format!("the disk of {folder}"), look).await?.map_err(Error::internal)
}

pub(crate) async fn is_hidden(folder: &Storage) -> Result<bool> {
    has(folder, DEREGISTERED).await
}

pub(crate) async fn reserve(folder: &Storage) -> Result<()> {
    folder.write(&folder.path(RESERVED)?, "reserved").await.map(drop)
}

pub(crate) async fn unreserve(folder: &Storage) -> Result<()> {
    remove_marker(folder, RESERVED).await
}

/// Takes back [`hide`] from a folder whose table had left before that.
pub(crate) async fn unhide_if_bare(folder: &Storage) -> Result<()> {
    let is_bare = !holds_table(folder).await? && folder.list(folder.root()).await?.len() == 1;
    if is_bare { remove_marker(folder, DEREGISTERED).await } else { Ok(()) }
}

/// pylance and LanceDB list even an empty folder.
async fn remove_marker(folder: &Storage, marker: &str) -> Result<()> {
    folder.delete(&folder.path(marker)?).await?;
    folder.remove_empty_directories(folder.root()).await
}

/// Sees to it that the folder is not found once its row is gone.
pub(crate) async fn hide(folder: &Storage, location: &str) -> Result<()> {
    if naming::name_by_folder(location).is_some() {
        folder.write(&folder.path(DEREGISTERED)?, "deregistered").await?;
    }
    Ok(())
}

pub(crate) async fn unhide(folder: &Storage) -> Result<()> {
    folder.delete(&folder.path(DEREGISTERED)?).await
}

/// pylance finds a root table by its folder, so it must not find one that has another name by now.
pub(crate) async fn show_only_as(folder: &Storage, location: &str, name: &Name) -> Result<()> {
    if naming::is_plain_folder_of(location, name) { unhide(folder).await } else { hide(folder, location).await }
}

/// Leads from a table that does not lie next to `__manifest` to its catalog.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) catalog: String,
    pub(crate) location: String,
}

impl Owner {
    pub(crate) async fn read(folder: &Storage) -> Result<Option<Self>> {
        let path = folder.path(OWNER)?;
        let Some((bytes, _)) = folder.read_if_present(&path).await? else { return Ok(None) };
        serde_json::from_slice(&bytes).map_err(|cause| Error::corrupt(folder.describe(&path), cause))
    }

    pub(crate) async fn write(folder: &Storage, location: &str, root: &Storage) -> Result<()> {
        if location.contains('/') {
            let owner = Self { catalog: root.to_string(), location: location.into() };
            folder.write(&folder.path(OWNER)?, serde_json::json!(owner).to_string()).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove(folder: &Storage) -> Result<()> {
        folder.delete(&folder.path(OWNER)?).await
    }
}
