//! Which of the files at a table's place a drop removes.

use std::collections::BTreeSet;
use std::time::SystemTime;

use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_format::Naming;
use tiltyard_format::names::{
    DATA_DIR, DELETIONS_DIR, TRANSACTIONS_DIR, VERSION_HINT, VERSIONS_DIR, parse_manifest_name, parse_staging_name,
    sidecar_owner,
};

use super::Doomed;
use crate::maintenance::references::{References, is_uuid, looks_like_table_file};
use crate::snapshot::Slot;
use crate::storage::layout::{
    BRANCHES_DIR, DROPS, FAIRNESS_HINT, FIRST_FILE_SUFFIX, FLOORS, KEY_ARCHIVE, OWN_DIR, PINS, UNNAMED_FILE_GRACE,
};
use crate::storage::relative;
use crate::table::history::read_each;
use crate::table::refs::{BRANCHES, REFS_DIR, Refs, TAGS};
use crate::{Error, Result, Snapshot, Storage, Table};

const RESERVED: &str = ".lance-reserved";

/// The files at the table's place, by their paths from its root.
type Listing = Vec<(String, ObjectMeta)>;

impl Table {
    /// The files to remove.
    pub(super) async fn list_files(&self, doomed: Option<&Doomed>) -> Result<Listing> {
        let (storage, mut named) = (self.storage(), References::default());
        if let Some(head) = doomed.and_then(|doomed| doomed.head.as_ref().ok()) {
            _ = named.add(head.manifest());
        }
        let located = |file: ObjectMeta| Some((relative(&file.location, storage.root())?.to_owned(), file));
        let mut files: Listing = storage.list(storage.root()).await?.into_iter().filter_map(located).collect();
        let branches: Vec<String> = files.iter().filter_map(|(name, _)| branch_directory(name)).collect();
        let is_of_a_branch = |name: &str| branches.iter().filter_map(|branch| name.strip_prefix(branch)).any(is_lances);
        files.retain(|(name, _)| named.contains(name) || is_lances(name) || is_of_a_branch(name));

        let cutoff = storage.env().clock().now().checked_sub(UNNAMED_FILE_GRACE).unwrap_or(SystemTime::UNIX_EPOCH);
        let is_young = |file: &ObjectMeta| SystemTime::from(file.last_modified) >= cutoff;
        let unclaimed =
            files.iter().filter(|(name, file)| is_of_a_creation(name) && is_young(file) && !named.contains(name));
        let mut spared: BTreeSet<String> = unclaimed.map(|(name, _)| name.clone()).collect();
        for (_, note) in files.iter().filter(|(name, _)| is_within(name, &[OWN_DIR, DROPS])) {
            let note = storage.read_if_present(&note.location).await?.unwrap_or((Default::default(), note.clone())).0;
            String::from_utf8_lossy(&note).lines().for_each(|name| _ = spared.remove(name));
        }
        if doomed.is_some() {
            let slots =
                files.iter().filter_map(|(name, _)| Slot::of(name.strip_prefix(VERSIONS_DIR)?.strip_prefix('/')?));
            claim_for_versions(storage, slots.collect(), &mut spared).await?;
        }
        // A cleanup or another drop may have removed the late versions that named them.
        let head = doomed.and_then(|doomed| doomed.head.as_ref().ok()).map_or(1, Snapshot::version);
        if spared.iter().any(|name| is_within(name, &[DATA_DIR])) {
            let late = files.iter().filter(|(name, _)| read_version(name).is_some_and(|version| version >= head));
            let records = Records::read(storage, late.collect()).await?;
            spared.retain(|name| !records.claim(name));
        }
        // A creation that has ended up in this table, or has given up, must not come back by a late claim.
        for (name, file) in files.iter().filter(|(name, _)| is_within(name, &[VERSIONS_DIR])) {
            let first = Slot { version: 1, naming: Naming::V2 };
            let is_removed = |data: Path| !relative(&data, storage.root()).is_some_and(|data| spared.contains(data));
            if spared.contains(name)
                && let Ok(Some(staged)) = Snapshot::read_from(storage, first, file.location.clone()).await
                && (staged.first_data_file(storage)?.is_some_and(is_removed)
                    || storage.first_missing(&staged.witnesses(storage)?).await?.is_some())
            {
                spared.remove(name);
            }
        }
        files.retain(|(name, _)| !spared.contains(name));
        Ok(files)
    }

    /// Adds the files that writers have stored since `files` were listed, and tells whether it could. It cannot while
    /// there is a version, since a new table's files may then be among them.
    pub(super) async fn add_late_files(&self, doomed: &Doomed, files: &mut Listing) -> Result<bool> {
        let mut late = self.list_files(Some(doomed)).await?;
        if !self.is_still(None).await? {
            // If the head was damaged, there is no telling whether that is a new table, or needs the files.
            return doomed.head.as_ref().map(|_| false).map_err(Error::clone);
        }
        let known: BTreeSet<&String> = files.iter().map(|(name, _)| name).collect();
        late.retain(|(name, _)| !known.contains(name) && (looks_like_table_file(name) || is_needed_meanwhile(name)));
        files.extend(without_unclaimed_data(self.storage(), late).await?);
        Ok(true)
    }
}

/// Leaves out the data files that no transaction among `files` names. Another program may be creating a table with them.
async fn without_unclaimed_data(storage: &Storage, mut files: Listing) -> Result<Listing> {
    let records =
        Records::read(storage, files.iter().filter(|(name, _)| read_version(name).is_some()).collect()).await?;
    files.retain(|(name, _)| !is_within(name, &[DATA_DIR]) || records.claim(name));
    Ok(files)
}

/// The files of some transactions, searched as text, so that any program's operations count.
struct Records(String);

impl Records {
    async fn read(storage: &Storage, files: Vec<&(String, ObjectMeta)>) -> Result<Self> {
        let mut records = String::new();
        for (_, file) in files {
            let record = storage.read_if_present(&file.location).await?;
            records.extend(record.iter().map(|(bytes, _)| String::from_utf8_lossy(bytes)));
        }
        Ok(Self(records))
    }

    /// Whether one of them names this file, and it is a data file or its sidecar.
    fn claim(&self, relative: &str) -> bool {
        let owner = sidecar_owner(relative);
        is_within(relative, &[DATA_DIR])
            && owner.as_deref().unwrap_or(relative).rsplit('/').next().is_some_and(|name| self.0.contains(name))
    }
}

/// The version that a transaction was made on, if this is its file.
fn read_version(relative: &str) -> Option<u64> {
    relative.strip_prefix(TRANSACTIONS_DIR)?.strip_prefix('/')?.split_once('-')?.0.parse().ok()
}

/// Takes out of `files` those that one of these versions names. As a rule the oldest names them all.
async fn claim_for_versions(storage: &Storage, slots: BTreeSet<Slot>, files: &mut BTreeSet<String>) -> Result<()> {
    let (mut manifests, mut named) = (read_each(storage, slots.into_iter().collect()), References::default());
    while !files.is_empty() {
        match manifests.try_next().await {
            Ok(Some((_, Some(version)))) => _ = named.add(version.manifest()),
            Ok(Some((_, None))) | Err(Error::Corrupt(_) | Error::Unsupported(_)) => {}
            Ok(None) => break,
            Err(error) => return Err(error),
        }
        files.retain(|name| !named.contains(name));
    }
    Ok(())
}

pub(super) fn take(files: &mut Listing, is_taken: impl Fn(&str) -> bool) -> Vec<ObjectMeta> {
    files.extract_if(.., |(name, _)| is_taken(name)).map(|(_, file)| file).collect()
}

pub(super) fn paths(files: Vec<ObjectMeta>) -> Vec<Path> {
    files.into_iter().map(|file| file.location).collect()
}

pub(super) fn is_within(relative: &str, directory: &[&str]) -> bool {
    directory.iter().try_fold(relative, |rest, part| rest.strip_prefix(part)?.strip_prefix('/')).is_some()
}

/// Whether it is one of Tiltyard's own files that has to stay for as long as the table has a version.
pub(super) fn is_needed_meanwhile(relative: &str) -> bool {
    [KEY_ARCHIVE, DROPS, FLOORS, PINS].iter().any(|own| is_within(relative, &[OWN_DIR, own]))
}

/// Whether a file was written by a commit that found no table.
pub(super) fn is_of_a_creation(relative: &str) -> bool {
    match relative.split_once('/') {
        Some((DATA_DIR, name)) => sidecar_owner(name).as_deref().unwrap_or(name).ends_with(FIRST_FILE_SUFFIX),
        Some((TRANSACTIONS_DIR, name)) => name.starts_with("0-"),
        Some((VERSIONS_DIR, name)) => parse_staging_name(name).is_some_and(|(_, version)| version == 1),
        _ => false,
    }
}

/// Where the branch that this file names is kept, as a table of its own.
pub(super) fn branch_directory(relative: &str) -> Option<String> {
    let name = Refs::name_in(relative.strip_prefix(&format!("{REFS_DIR}/{BRANCHES}/"))?)?;
    Some(format!("{BRANCHES_DIR}/{name}/"))
}

/// Whether only a table, whole or half dropped, has such a file. Other programs have a `data/` or a `1.manifest` too.
pub(super) fn marks_a_table(relative: &str) -> bool {
    match relative.split_once('/') {
        Some((VERSIONS_DIR, name)) => {
            parse_staging_name(name).is_some() || matches!(parse_manifest_name(name), Some((Naming::V2, _)))
        }
        Some((TRANSACTIONS_DIR, _)) => looks_like_table_file(relative),
        _ => relative == RESERVED || is_within(relative, &[OWN_DIR, DROPS]),
    }
}

/// Whether Lance or Tiltyard writes a file of this name. People keep their own in any of a table's directories.
fn is_lances(relative: &str) -> bool {
    match relative.split('/').collect::<Vec<_>>().as_slice() {
        [DATA_DIR | DELETIONS_DIR | TRANSACTIONS_DIR | VERSIONS_DIR, name] if name.starts_with(".tmp") => true,
        [DATA_DIR, _, name] => name.ends_with(".blob"),
        [VERSIONS_DIR, name] => {
            parse_manifest_name(name).or(parse_staging_name(name)).is_some()
                || [VERSION_HINT, FAIRNESS_HINT].contains(name)
        }
        [REFS_DIR, TAGS | BRANCHES, name] => name.ends_with(".json"),
        ["_mem_wal", shard, _, ..] => is_uuid(shard),
        [OWN_DIR, _, ..] | ["_latest.manifest" | RESERVED | ".lance-deregistered"] => true,
        _ => looks_like_table_file(relative),
    }
}
