//! Makes a directory's entries durable, and the path that leads to it.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::disk::Disk;
use crate::platform;
use crate::shared_sync::SharedSyncs;

/// Forgetting a directory only costs syncing its ancestors again.
const MAX_REMEMBERED: usize = 4096;

/// Tells a directory from a later one of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Identity {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

impl From<Metadata> for Identity {
    fn from(metadata: Metadata) -> Self {
        let (device, inode) = platform::file_id(&metadata);
        Self { device, inode, created: metadata.created().ok() }
    }
}

/// The directories known to be reachable after a power loss.
///
/// Syncing only the directories that we create is not enough: another writer may have created one and then stalled,
/// died or been told not to sync. So the first write to a directory syncs its ancestors, whoever made them.
#[derive(Debug, Default)]
pub(crate) struct DurableDirectories {
    known: Mutex<HashMap<PathBuf, Identity>>,
    syncs: SharedSyncs,
}

impl DurableDirectories {
    pub(crate) fn sync(&self, disk: &Disk, directory: &Path) -> io::Result<()> {
        self.syncs.run(directory, || disk.sync_directory(directory))?;

        let mut anchored = Vec::new();
        let (mut child, mut identity) = (directory, Identity::from(directory.metadata()?));
        while self.known().get(child) != Some(&identity) {
            anchored.push((child.to_owned(), identity));
            let Some(parent) = child.parent() else { break };
            // The walk ends at the mount point, and at a directory that we may not read and so did not make.
            let parent_identity = match parent.metadata().map(Identity::from) {
                Ok(found) if found.device == identity.device => found,
                _ => break,
            };
            match disk.sync_directory(parent) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
                result => result?,
            }
            (child, identity) = (parent, parent_identity);
        }

        let mut known = self.known();
        if known.len() > MAX_REMEMBERED {
            known.clear();
        }
        known.extend(anchored);
        Ok(())
    }

    /// Called when directories are removed, since not every file system can tell a new one from the old.
    pub(crate) fn forget(&self) {
        self.known().clear();
    }

    fn known(&self) -> MutexGuard<'_, HashMap<PathBuf, Identity>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
