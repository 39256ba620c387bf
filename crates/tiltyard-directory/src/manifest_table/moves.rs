//! Renames that move a folder, because pylance and LanceDB take `name.lance` in the root for the table `name`.
//!
//! The mover takes the catalog's lock, gives both names a row, fences both folders, and renames the directory, which is
//! the commit point. Whoever holds the lock next *ends* the move: each row stays only if its folder holds a table. So
//! nobody ever moves a folder on another's behalf, and a move that stalls cannot be overtaken.

use std::time::Duration;

use futures::future::{Either, select};
use tiltyard_commit::{Error, FileSystem, Name, Result, Snapshot, Storage, Table};

use super::pending::Pending;
use super::{ManifestTable, Request};
use crate::folder::{self, Contents};
use crate::names::Names;
use crate::naming::{self, folded};
use crate::watch;

/// Begins the value of a fence. That takes the place of the folder's pending record, so a release that knows no moves
/// finds the record malformed, and refuses the table.
const FENCE: &str = "moving ";

/// Lets the commits that were decided before the fence see their versions in place, and so be acknowledged.
const GRACE: Duration = Duration::from_millis(300);

/// How long a client that has no need of a move's end waits for the mover.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) type Lock = Box<dyn Send>;

/// A move that has begun. Both folders are directly in the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    id: String,
    pub(crate) source: String,
    pub(crate) target: String,
}

pub(super) fn is_fence(value: &str) -> bool {
    value.starts_with(FENCE)
}

impl Move {
    pub(crate) fn all(head: Option<&Snapshot>) -> impl Iterator<Item = Self> + Send {
        let metadata = head.into_iter().flat_map(|head| &head.manifest().table_metadata);
        let moves = metadata.filter_map(|(key, value)| {
            let (id, target) = value.strip_prefix(FENCE)?.split_once(" to ").filter(|(id, _)| !id.contains(' '))?;
            Some(Self { id: id.into(), source: key.strip_prefix(&Pending::key(""))?.into(), target: target.into() })
        });
        moves.collect::<Vec<_>>().into_iter()
    }

    /// The keys and values in the metadata of `__manifest`.
    pub(super) fn fences(&self) -> [(String, String); 2] {
        let Self { id, source, target } = self;
        [
            (Pending::key(source), format!("{FENCE}{id} to {target}")),
            (Pending::key(target), format!("{FENCE}{id} from {source}")),
        ]
    }

    fn involves(head: Option<&Snapshot>, location: &str) -> bool {
        head.and_then(|head| head.manifest().table_metadata.get(&Pending::key(location))).is_some_and(|it| is_fence(it))
    }

    pub(super) fn check_none(head: Option<&Snapshot>, names: &Names, location: &str) -> Result<()> {
        if !Self::involves(head, location) {
            return Ok(());
        }
        let name = names.owner(location).map_or_else(|| location.into(), |row| names.name(row));
        Err(Error::invalid_input(format!("a table is being renamed from or to {name}: open it again")))
    }
}

impl ManifestTable {
    /// The root's file system, unless it has none or another store knows the tables by their folders.
    pub(crate) fn disk(&self) -> Option<&dyn FileSystem> {
        self.places.root.file_system().filter(|_| self.commit_point.is_none())
    }

    /// The directory whose lock a mover holds.
    pub(crate) fn moves_directory(&self) -> Result<Storage> {
        self.table.storage().child("_tiltyard/moves")
    }

    /// Keeps every folder where it is. [`Error::Unsupported`] says that none can move.
    pub(crate) async fn lock_moves(&self) -> Result<Lock> {
        self.lock_moves_within(self.table.retry_policy().deadline().max(PATIENCE)).await
    }

    async fn lock_moves_within(&self, limit: Duration) -> Result<Lock> {
        let (disk, directory) = (self.disk().ok_or_else(immovable)?, self.moves_directory()?);
        match select(disk.lock(directory.root()), self.env.clock().sleep(limit)).await {
            Either::Left((lock, _)) => lock,
            Either::Right(_) => Err(Error::unavailable(format!(
                "another client has been renaming a table of the catalog {} for {limit:?}",
                self.places.root
            ))),
        }
    }

    /// Takes the lock, and picks the folder in the root that a new table `to` would get.
    pub(crate) async fn plan_move(&self, source: &str, to: &Name) -> Result<(Move, Lock)> {
        let lock = self.lock_moves().await?;
        if Table::new(self.places.open(source)?).has_dependants().await? {
            return Err(Error::invalid_input(format!(
                "the rename would move the folder {source}, by which the table's branches or shallow clones find their files: delete them first"
            )));
        }
        self.end_moves().await?;
        let (_, names) = self.read().await?;
        for target in naming::folders(to) {
            let is_free = match names.overlapping(&target) {
                Some(other) if other.location.as_deref() != Some(source) => false,
                _ if folded(&target) == folded(source) => !self.plain_folders().await?.contains(&target),
                _ => Contents::of(&self.places.open(&target)?).await?.is_vacant(),
            };
            if is_free {
                return Ok((Move { id: self.env.uuid().to_string(), source: source.into(), target }, lock));
            }
        }
        Err(Error::invalid_input(format!("every folder that {to} could have is taken")))
    }

    /// Carries out a move that has begun under `lock`, and ends it.
    pub(crate) async fn carry_out(&self, folders: &Move, lock: Lock) -> Result<()> {
        let (source, target) = (self.places.open(&folders.source)?, self.places.open(&folders.target)?);
        let renamed = async {
            self.env.clock().sleep(GRACE).await;
            watch::announce_move(self, &folders.source).await?;
            let rename = self.disk().ok_or_else(immovable)?.rename_directory(source.root(), target.root(), lock);
            source.env().wait_for(|| format!("the move of {source}"), rename).await?
        };
        let renamed = renamed.await;
        if let Err(error) = self.await_move(&folders.source).await {
            tracing::warn!(%error, "the next client will bring the catalog in line with the table's folder");
        }
        renamed.map_err(|error| match error {
            Error::AlreadyExists { .. } => Error::invalid_input(format!(
                "the table's new folder {target} holds files, as while a table is being created there: try again, or \
                 remove that folder if it is no table and nothing writes to it"
            )),
            other => other,
        })
    }

    /// Waits for the mover, if there is one, of the folder that has or is to have this name, and ends its move.
    pub(crate) async fn await_move_of(&self, name: &Name) -> Result<()> {
        if self.disk().is_none() {
            return Ok(());
        }
        let (head, names) = self.read().await?;
        let location = names.table(name)?.and_then(|row| row.location.as_deref());
        self.end_moves_if(location.is_some_and(|location| Move::involves(head.as_ref(), location))).await
    }

    /// The same for a folder.
    pub(crate) async fn await_move(&self, location: &str) -> Result<()> {
        let head = self.head().await?;
        self.end_moves_if(Move::involves(head.as_ref(), location)).await
    }

    async fn end_moves_if(&self, is_needed: bool) -> Result<()> {
        if is_needed {
            let _lock = self.lock_moves().await?;
            self.end_moves().await?;
        }
        Ok(())
    }

    /// A reader can do without, so a move that it fails to end stays for someone else.
    pub(super) async fn end_abandoned_moves(&self, head: Option<&Snapshot>) {
        if Move::all(head).next().is_none() {
            return;
        }
        let ended = async {
            let _lock = self.lock_moves_within(PATIENCE).await?;
            self.end_moves().await
        };
        ended.await.unwrap_or_else(|error| tracing::debug!(%error, "a move was not ended"));
    }

    /// The caller holds the lock, so no mover that it finds will rename anything.
    async fn end_moves(&self) -> Result<()> {
        let head = self.head().await?;
        for folders in Move::all(head.as_ref()) {
            let vacant = self.vacant_folders(&folders).await?;
            if vacant == [&*folders.source] {
                // The mover may have died before its sync.
                self.places.root.fsync_directory_of(self.places.open(&folders.target)?.root()).await?;
                folder::unhide(&self.places.open(&folders.target)?).await?;
            }
            // Writers that the fence turned away leave these, and LanceDB lists even an empty folder.
            for location in &vacant {
                let folder = self.places.open(location)?;
                folder.remove_empty_directories(folder.root()).await?;
            }
            self.submit_chore(Request::EndMove { folders, vacant }).await?;
        }
        Ok(())
    }

    /// Those of the two that hold no table. The source is looked at first, so a table that moves meanwhile is not missed.
    pub(crate) async fn vacant_folders(&self, folders: &Move) -> Result<Vec<String>> {
        let mut vacant = Vec::new();
        for location in [&folders.source, &folders.target] {
            // A disk that folds case answers to both spellings. Only its listing has the true one.
            let is_alias =
                folded(&folders.source) == folded(&folders.target) && !self.plain_folders().await?.contains(location);
            if is_alias || !folder::holds_table(&self.places.open(location)?).await? {
                vacant.push(location.clone());
            }
        }
        Ok(vacant)
    }
}

fn immovable() -> Error {
    Error::unsupported("this catalog cannot move a folder")
}
