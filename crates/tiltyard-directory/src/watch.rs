//! Keeps a handle from taking the place that its table has left for that table.
//!
//! Before a folder moves, its mover adds a numbered, empty file for it in `__manifest/_tiltyard/moves/`. A handle knows
//! which number is next, and looks for that file whenever it looks for the table's latest version. So a commit that was
//! decided before the move ends as "outcome unknown" at worst, and is never taken for lost.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_commit::format::Manifest;
use tiltyard_commit::format::names::TRANSACTIONS_DIR;
use tiltyard_commit::{
    Attempt, CommitHandler, Error, FileSystem, Intent, Proposal, QueuePlace, Result, Storage, StoreHandler, Subject,
};

use crate::manifest_table::ManifestTable;
use crate::naming;

/// The file that will announce the next move of the folder at `location`, if that can move.
pub(crate) async fn next_move(manifest: &ManifestTable, location: &str) -> Result<Option<Path>> {
    if manifest.disk().is_none() || naming::name_by_folder(location).is_none() {
        return Ok(None);
    }
    let moves = manifest.moves_directory()?.child(location)?;
    let past = moves.names(moves.root(), usize::MAX).await?;
    let last = past.iter().filter_map(|number| number.parse::<u32>().ok()).max().unwrap_or(0);
    moves.path(&(u64::from(last) + 1).to_string()).map(Some)
}

pub(crate) async fn announce_move(manifest: &ManifestTable, location: &str) -> Result<()> {
    match next_move(manifest, location).await? {
        Some(path) => manifest.places.root.write(&path, "").await.map(drop),
        None => Ok(()),
    }
}

/// A handle's file system and commit handler, until its folder moves.
pub(crate) struct Watch {
    pub(crate) manifest: ManifestTable,
    pub(crate) location: String,
    /// Without the watch.
    pub(crate) folder: Storage,
    pub(crate) next_move: Path,
    pub(crate) handler: StoreHandler,
}

impl Watch {
    pub(crate) fn into_parts(self) -> (Storage, Arc<dyn CommitHandler>) {
        let watch = Arc::new(self);
        (watch.folder.clone().with_file_system(watch.clone(), watch.folder.capabilities()), watch)
    }

    fn disk(&self) -> Result<&dyn FileSystem> {
        self.folder.file_system().ok_or_else(|| Error::internal("a folder that can move has no file system"))
    }

    fn moved(&self) -> Error {
        Error::not_found(Subject::Table, format_args!("{} (renamed since it was opened)", self.folder))
    }

    async fn has_moved(&self) -> Result<bool> {
        Ok(self.folder.head(&self.next_move).await?.is_some())
    }

    async fn check(&self) -> Result<()> {
        if self.has_moved().await? { Err(self.moved()) } else { Ok(()) }
    }

    /// If the folder moved while a write was on its way, removes the `stray` file that this has left at the old place.
    async fn take_back(&self, stray: impl Future<Output = Result<Option<&Path>>>) {
        let taken_back = async {
            if self.has_moved().await? {
                // The table must not come back meanwhile.
                let _lock = self.manifest.lock_moves().await?;
                if let Some(path) = stray.await? {
                    self.folder.delete(path).await?;
                }
                self.folder.remove_empty_directories(self.folder.root()).await?;
            }
            Ok::<_, Error>(())
        };
        taken_back.await.unwrap_or_else(|error| tracing::debug!(%error, "a late write was not looked for"));
    }

    /// A manifest in its own table has its transaction's file beside it.
    async fn stray_manifest<'a>(&self, proposal: &'a Proposal) -> Result<Option<&'a Path>> {
        let Some((placed, _)) = self.folder.read_if_present(&proposal.path).await? else { return Ok(None) };
        if !proposal.payload.iter().flat_map(|piece| piece.iter()).eq(placed.iter()) {
            return Ok(None);
        }
        let name = Manifest::decode(placed)?.transaction_file;
        let record = self.folder.path(&format!("{TRANSACTIONS_DIR}/{name}"))?;
        Ok((!name.is_empty() && self.folder.head(&record).await?.is_none()).then_some(&proposal.path))
    }
}

#[async_trait]
impl CommitHandler for Watch {
    fn name(&self) -> &str {
        self.handler.name()
    }

    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        self.manifest.await_move(&self.location).await?;
        self.check().await?;
        self.handler.admit(table, intent).await
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let attempt = self.handler.publish(table, proposal).await;
        self.take_back(self.stray_manifest(proposal)).await;
        attempt
    }

    fn store_handler(&self) -> Option<&StoreHandler> {
        Some(&self.handler)
    }
}

/// The announcement is looked for last, so that its absence vouches for what was seen before.
#[async_trait]
impl FileSystem for Watch {
    async fn file_names(&self, directory: &Path, limit: usize) -> Result<Vec<String>> {
        let names = self.disk()?.file_names(directory, limit).await?;
        self.check().await.map(|()| names)
    }

    async fn head_all(&self, paths: &[Path]) -> Result<Vec<Option<ObjectMeta>>> {
        let files = self.disk()?.head_all(paths).await?;
        self.check().await.map(|()| files)
    }

    async fn write_in_place(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let written = self.disk()?.write_in_place(path, bytes).await;
        self.take_back(async { Ok(Some(path)) }).await;
        written
    }

    async fn fsync_directory(&self, directory: &Path) -> Result<()> {
        self.disk()?.fsync_directory(directory).await
    }

    async fn fsync_files(&self, files: &[Path]) -> Result<()> {
        self.disk()?.fsync_files(files).await
    }

    async fn remove_leftovers(&self, root: &Path, before: SystemTime, dry_run: bool) -> Result<Vec<ObjectMeta>> {
        self.disk()?.remove_leftovers(root, before, dry_run).await
    }

    async fn remove_empty_directories(&self, root: &Path) -> Result<()> {
        self.disk()?.remove_empty_directories(root).await
    }

    async fn check_create_only(&self, directory: &Path) -> Result<()> {
        self.disk()?.check_create_only(directory).await
    }

    async fn real_path(&self, directory: &Path) -> Result<Option<PathBuf>> {
        self.disk()?.real_path(directory).await
    }

    async fn lock(&self, directory: &Path) -> Result<Box<dyn Send>> {
        self.disk()?.lock(directory).await
    }

    async fn line_up(&self, directory: &Path) -> Option<QueuePlace> {
        self.folder.file_system()?.line_up(directory).await
    }

    async fn rename_directory(&self, from: &Path, to: &Path, lock: Box<dyn Send>) -> Result<()> {
        self.disk()?.rename_directory(from, to, lock).await
    }

    async fn drive(&self, work: BoxFuture<'static, ()>) {
        match self.folder.file_system() {
            Some(disk) => disk.drive(work).await,
            None => work.await,
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.handler).finish()
    }
}
