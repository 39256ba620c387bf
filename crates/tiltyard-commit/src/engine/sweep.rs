//! The one place that decides whether staged files may be deleted, and deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use object_store::path::Path;
use tiltyard_format::names::{DATA_DIR, INDICES_DIR, data_file_name, sidecar_directory, sidecar_owner};
use tiltyard_format::{Fragment, Index};
use url::Url;

use crate::bounded::join_all;
use crate::storage::layout::FIRST_FILE_SUFFIX;
use crate::transaction::operation::Change;
use crate::{Alteration, Error, Result, Storage};

/// The files that have been written into a table, and that no version names yet. Clones share them.
#[derive(Clone, Debug)]
pub struct StagedFiles {
    storage: Storage,
    /// With the time at which each was begun.
    files: Arc<Mutex<BTreeMap<Path, SystemTime>>>,
    /// Those that an orphan has named, and that another program's cleanup may be about to remove.
    exposed: Arc<Mutex<BTreeSet<Path>>>,
    /// Whether the job began without a table.
    pub(super) may_create: bool,
    /// Those in the partitions, if the table is an anchor.
    partitions: Arc<Mutex<BTreeMap<Url, Self>>>,
}

impl StagedFiles {
    /// For files that another process will commit. Within a job, [`Staging::files`](super::Staging::files) has them.
    pub fn new(table: &Storage) -> Self {
        Self {
            storage: table.clone().without_deadline(),
            files: Arc::default(),
            exposed: Arc::default(),
            may_create: false,
            partitions: Arc::default(),
        }
    }

    /// The table.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Where to register the files in one of the table's partitions, which are swept with these.
    pub fn of_partition(&self, partition: &Storage) -> Self {
        let mut partitions = self.partitions.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Self { may_create: self.may_create, ..Self::new(partition) };
        partitions.entry(partition.url().clone()).or_insert_with(new).clone()
    }

    /// Registers a file, before it is written.
    pub fn add(&self, path: Path) {
        self.lock().entry(path).or_insert(self.storage.env().clock().now());
    }

    /// Registers a new data file, and returns its name within the table's data directory.
    ///
    /// The files of a creation are marked, so that the drop of a table that came and went meanwhile spares them.
    pub fn add_data_file(&self) -> String {
        let name = data_file_name(self.storage.env().uuid());
        let name = if self.may_create { name.replace(".lance", FIRST_FILE_SUFFIX) } else { name };
        self.add(self.storage.data_path(&name));
        name
    }

    /// Registers a file of blobs beside a new data file, and returns its key.
    pub fn add_sidecar(&self, data_file: &str, name: &str) -> Path {
        let path = self.storage.data_path(sidecar_directory(data_file)).join(name);
        self.add(path.clone());
        path
    }

    /// Passes on the result of writing files for another process to commit, and deletes them if it is an error.
    pub async fn unless_failed<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.sweep(Some(error)).await;
        }
        result
    }

    pub(super) fn oldest(&self) -> Option<SystemTime> {
        self.lock().values().min().copied()
    }

    /// A version that has landed names these files with their sidecars, and all that are in these directories.
    pub(super) fn hand_over(&self, named: &BTreeSet<Path>) {
        let owner = |path: &Path| sidecar_owner(path.as_ref()).map_or_else(|| path.parent(), |it| Path::parse(it).ok());
        self.lock().retain(|path, _| !named.contains(path) && !owner(path).is_some_and(|owner| named.contains(&owner)));
    }

    /// Deletes what has not been handed over to a version, unless one may yet name it. Tells whether it did.
    pub(super) async fn sweep(&self, failure: Option<&Error>) -> bool {
        if failure.is_some_and(Error::may_have_committed) {
            return false;
        }
        let partitions = std::mem::take(&mut *self.partitions.lock().unwrap_or_else(PoisonError::into_inner));
        let sweeps = partitions.values().map(|partition| async move {
            let has_files = !partition.lock().is_empty();
            partition.delete_all().await;
            if has_files && partition.storage.latest_version().await.is_ok_and(|version| version.is_none()) {
                partition.storage.remove_empty_directories(partition.storage.root()).await.ok();
            }
        });
        join_all(sweeps).await;
        self.delete_all().await;
        true
    }

    async fn delete_all(&self) {
        let (table, unused) = (&self.storage, Vec::from_iter(std::mem::take(&mut *self.lock()).into_keys()));
        table.discard(&unused).await;
        let nesting = [INDICES_DIR, DATA_DIR].map(|directory| Some(table.join([directory])));
        let folders = unused.iter().filter_map(Path::parent).filter(|folder| nesting.contains(&folder.parent()));
        for folder in folders.collect::<BTreeSet<_>>() {
            table.remove_empty_directories(&folder).await.ok();
        }
    }

    pub(super) fn exposed(&self) -> MutexGuard<'_, BTreeSet<Path>> {
        self.exposed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Path, SystemTime>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Clones are equal.
impl PartialEq for StagedFiles {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.files, &other.files)
    }
}

/// The data files and index directories that `change` brings into a version.
pub(super) fn named_by(table: &Storage, change: &Change) -> Result<BTreeSet<Path>> {
    let (mut named, mut new): (BTreeSet<Path>, Vec<&Fragment>) = Default::default();
    match change {
        Change::Overwrite { fragments, .. } | Change::Append { fragments } | Change::Update { fragments, .. } => {
            new.extend(fragments);
        }
        Change::Rewrite { groups, indices } => {
            new.extend(groups.iter().flat_map(|(_, new)| new));
            for segment in &indices.added {
                named.insert(directory_of(table, segment)?);
            }
        }
        Change::Alter(Alteration { files, fragments, segments, .. }) => {
            named.extend(files.values().flatten().map(|file| table.data_path(&file.path)));
            new.extend(fragments);
            for segment in segments {
                named.insert(directory_of(table, segment)?);
            }
        }
        Change::CreateIndex(update) => {
            for segment in &update.added {
                named.insert(directory_of(table, segment)?);
            }
        }
        Change::Delete { .. }
        | Change::Project { .. }
        | Change::Restore { .. }
        | Change::ReserveFragments { .. }
        | Change::UpdateConfig(_) => {}
    }
    for fragment in new {
        named.extend(fragment.decode()?.files.iter().map(|file| table.data_path(&file.path)));
    }
    Ok(named)
}

pub(super) fn directory_of(table: &Storage, segment: &Index) -> Result<Path> {
    Ok(table.join([INDICES_DIR, &segment.uuid()?.to_string()]))
}
