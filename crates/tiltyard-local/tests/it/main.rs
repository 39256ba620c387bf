//! Tests of the local store on real directories.

#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod create_only;
mod durability;
#[cfg(target_os = "linux")]
mod mounts;
mod objects;
mod processes;
#[cfg(unix)]
mod removal;

use std::io;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutResult, Result};
use tempfile::TempDir;
use tiltyard_local::LocalStore;
use tiltyard_local::faults::Call;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn exfat() -> Self {
        Self(tiltyard_testkit::exfat_dir())
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn path(&self, name: &str) -> Path {
        LocalStore::locate(&self.file(name)).unwrap().0
    }

    /// Everything in a directory, hidden or not.
    fn entries(&self, directory: &str) -> Vec<String> {
        let entries = self.file(directory).read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn unsynced() -> LocalStore {
    LocalStore::new().with_sync(false)
}

/// A store on a mount that does not implement these calls.
fn lacking(calls: &'static [Call]) -> LocalStore {
    unsynced().with_fault(|call, _| if calls.contains(&call) { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) })
}

fn plain_renames_only() -> LocalStore {
    lacking(&[Call::HardLink, Call::ExclusiveRename])
}

async fn create(store: &LocalStore, path: &Path, text: &str) -> Result<PutResult> {
    store.put_opts(path, text.to_owned().into(), PutMode::Create.into()).await
}

async fn read(path: &Path) -> String {
    String::from_utf8(unsynced().get(path).await.unwrap().bytes().await.unwrap().into()).unwrap()
}
