//! One version of a table, read into memory.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::ObjectMeta;
use object_store::path::Path;
use prost::Message;
use tiltyard_format::names::{is_detached, parse_manifest_name};
use tiltyard_format::{Manifest, Naming, WRITER_NAME, pb};
use uuid::Uuid;

use crate::protocol::decide::Applied;
use crate::{CommitOptions, Error, Result, Storage, commit_log, keys};

/// A manifest's place in `_versions/`. Ordered by version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub(crate) version: u64,
    pub(crate) naming: Naming,
}

impl Slot {
    /// The slot of a file name, unless it is detached or no manifest.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let (naming, version) = parse_manifest_name(name)?;
        (!is_detached(version)).then_some(Self { version, naming })
    }

    pub(crate) fn plus(self, versions: u64) -> Self {
        Self { version: self.version.saturating_add(versions), ..self }
    }

    /// `None` for version 1.
    pub(crate) fn before(self) -> Option<Self> {
        (self.version > 1).then(|| Self { version: self.version - 1, ..self })
    }

    pub(crate) fn path(self, storage: &Storage) -> Path {
        storage.manifest_path(self.naming, self.version)
    }
}

/// One version of a table. It never changes, and is cheap to clone.
#[derive(Clone)]
pub struct Snapshot {
    manifest: Arc<Manifest>,
    file: Arc<File>,
}

struct File {
    naming: Naming,
    path: Path,
    size: u64,
    e_tag: Option<String>,
}

impl Snapshot {
    /// The version's number.
    pub fn version(&self) -> u64 {
        self.manifest.version
    }

    /// What the version consists of.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The key of the manifest file.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The size of the manifest file in bytes.
    pub fn size(&self) -> u64 {
        self.file.size
    }

    /// How the table names its manifests.
    pub fn naming(&self) -> Naming {
        self.file.naming
    }

    /// Whether it was made by `time`, going by its writer's clock, and to the microsecond, as times are mostly shown.
    pub fn is_as_old_as(&self, time: SystemTime) -> bool {
        let later_by = self.manifest.timestamp.and_then(|made| made.duration_since(time).ok());
        later_by.is_none_or(|later_by| later_by.as_micros() == 0)
    }

    /// The version that applied the idempotency keys and sequence numbers of `options`, if this manifest has them all.
    /// It has the latest [`REMEMBERED_KEYS`](crate::REMEMBERED_KEYS): [`already_applied`](crate::already_applied) knows
    /// every key.
    pub fn applied(&self, options: &CommitOptions) -> Result<Option<u64>> {
        Ok(match keys::recently_applied(&self.manifest, options)? {
            Applied::All(version) => Some(version),
            _ => None,
        })
    }

    /// The highest sequence number that `application` has committed.
    pub fn sequence(&self, application: &str) -> Result<Option<u64>> {
        Ok(keys::sequence(&self.manifest, application)?.map(|(number, _)| number))
    }

    /// The transaction that made this version, or `None` if its record is missing or damaged.
    pub async fn transaction(&self, table: &Storage) -> Result<Option<pb::Transaction>> {
        let decode = |bytes: &Bytes| pb::Transaction::decode(&**bytes).ok().filter(|record| !record.uuid.is_empty());
        if let Some(record) = self.manifest.inline_transaction.as_ref().and_then(decode) {
            return Ok(Some(record));
        }
        let name = &self.manifest.transaction_file;
        match table.transaction_path(name) {
            Ok(path) if !name.is_empty() => Ok(table.read_if_present(&path).await?.and_then(|file| decode(&file.0))),
            _ => Ok(None),
        }
    }

    /// The manifest in `slot`, whatever features it needs.
    pub(crate) async fn read(table: &Storage, slot: Slot) -> Result<Option<Self>> {
        Self::read_from(table, slot, slot.path(table)).await
    }

    pub(crate) async fn read_from(table: &Storage, slot: Slot, path: Path) -> Result<Option<Self>> {
        let file = table.read_if_present(&path).await?;
        file.map(|(bytes, meta)| Self::decode(table, slot, path, bytes, meta.e_tag)).transpose()
    }

    pub(crate) fn decode(table: &Storage, slot: Slot, path: Path, bytes: Bytes, e_tag: Option<String>) -> Result<Self> {
        let size = bytes.len() as u64;
        let corrupt = |reason: String| Error::corrupt(format_args!("manifest {}", table.describe(&path)), reason);
        let manifest = Manifest::decode(bytes).map_err(|error| match error {
            tiltyard_format::Error::Corrupt(reason) => corrupt(reason),
            other => Error::unsupported(format!("{}: {other}", table.describe(&path))),
        })?;
        if manifest.version != slot.version {
            return Err(corrupt(format!("it holds version {}, not {}", manifest.version, slot.version)));
        }
        Ok(Self { manifest: Arc::new(manifest), file: Arc::new(File { naming: slot.naming, path, size, e_tag }) })
    }

    /// The version that `manifest` would be, in a file of this size.
    pub(crate) fn proposed(table: &Storage, naming: Naming, manifest: Manifest, size: u64) -> Self {
        let file = File { naming, path: table.manifest_path(naming, manifest.version), size, e_tag: None };
        Self { manifest: Arc::new(manifest), file: Arc::new(file) }
    }

    pub(crate) fn with_e_tag(&self, e_tag: Option<String>) -> Self {
        let file = File { path: self.file.path.clone(), e_tag, ..*self.file };
        Self { manifest: self.manifest.clone(), file: Arc::new(file) }
    }

    pub(crate) fn e_tag(&self) -> Option<&str> {
        self.file.e_tag.as_deref()
    }

    pub(crate) fn slot(&self) -> Slot {
        Slot { version: self.version(), naming: self.file.naming }
    }

    /// Whether `file` is certainly the one that this was read from. Listings and reads quote ETags differently.
    pub(crate) fn was_read_from(&self, file: &ObjectMeta) -> bool {
        let tags = self.file.e_tag.as_ref().zip(file.e_tag.as_ref());
        file.location == self.file.path
            && file.size == self.file.size
            && tags.is_some_and(|(ours, theirs)| ours.trim_matches('"') == theirs.trim_matches('"'))
    }

    /// Whether both come from one commit, as opposed to having the same number in two lives of a table.
    pub fn is_same_commit(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.manifest, &other.manifest);
        (ours.version, ours.timestamp, ours.transaction_id())
            == (theirs.version, theirs.timestamp, theirs.transaction_id())
    }

    /// Whether this version's commit log has the commit that made `earlier`.
    pub(crate) fn vouches_for(&self, earlier: &Self) -> bool {
        earlier.transaction_id().and_then(|id| commit_log::version_of(&self.manifest, id)) == Some(earlier.version())
    }

    /// Whether this version's commit log shows another commit in the place of `earlier`.
    pub(crate) fn disowns(&self, earlier: &Self) -> bool {
        let entry = commit_log::entry(&self.manifest, earlier.version());
        entry.is_some_and(|entry| earlier.transaction_id().map(commit_log::fingerprint) != Some(entry.fingerprint))
            && !earlier.starts_a_clone()
    }

    pub(crate) fn transaction_id(&self) -> Option<Uuid> {
        self.manifest.transaction_id()?.parse().ok()
    }

    /// The oldest of its data files, unless that lies in another table.
    pub(crate) fn first_data_file(&self, table: &Storage) -> Result<Option<Path>> {
        let oldest = self.manifest.fragments.iter().next().map(|fragment| fragment.decode()).transpose()?;
        let file = oldest.and_then(|fragment| fragment.files.into_iter().next());
        Ok(file.filter(|file| file.base_id.is_none()).map(|file| table.data_path(&file.path)))
    }

    /// Files that stay for as long as this is the latest version, and that a drop removes.
    pub(crate) fn witnesses(&self, table: &Storage) -> Result<Vec<Path>> {
        let record = Some(&self.manifest.transaction_file).filter(|name| !name.is_empty());
        let record = record.and_then(|name| table.transaction_path(name).ok());
        Ok(record.into_iter().chain(self.first_data_file(table)?).collect())
    }

    /// Whether Tiltyard has built its manifest, as opposed to another Lance program.
    pub fn written_by_tiltyard(&self) -> bool {
        // Lance's restores and clones copy the writer's name, but make no entry in the commit log.
        self.manifest.writer.as_ref().is_some_and(|writer| writer.library == WRITER_NAME)
            && (is_detached(self.version()) || self.vouches_for(self))
    }

    /// The first version of a branch or a clone may have its source's commit log, but a transaction of its own.
    fn starts_a_clone(&self) -> bool {
        let name = &self.manifest.transaction_file;
        let read_version = name.split_once('-').and_then(|(read_version, _)| read_version.parse().ok());
        // Any other transaction has read an earlier version than it makes.
        !self.manifest.base_paths.is_empty() && read_version == Some(self.version())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("version", &self.version()).field("path", self.path()).finish()
    }
}
