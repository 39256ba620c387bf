//! Removes a table, in an order that leaves it whole or absent at every step.
//!
//! A drop can be held up for any time, while someone else finishes it and a new table is created. So it makes sure that
//! the table is still the same one after each listing, and deletes what a new table would name alike on condition.

use std::collections::BTreeSet;
use std::time::SystemTime;

use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_format::Naming;
use tiltyard_format::names::{
    DATA_DIR, DELETIONS_DIR, TRANSACTIONS_DIR, VERSION_HINT, VERSIONS_DIR, parse_manifest_name, parse_staging_name,
};

use super::references::{References, is_uuid, looks_like_table_file};
use crate::head::{Purpose, all_slots, write_hint};
use crate::protocol::guard::REMOVAL_DELAY;
use crate::snapshot::Slot;
use crate::storage::layout::{
    DROPS, FAIRNESS_HINT, FIRST_FILE_SUFFIX, FLOORS, KEY_ARCHIVE, OWN_DIR, PINS, UNNAMED_FILE_GRACE,
};
use crate::storage::{is_same_file, relative};
use crate::table::ancestry::check_same_table;
use crate::table::history::read_each;
use crate::table::tags::{BRANCHES, REFS_DIR, TAGS};
use crate::{Error, Intent, Result, RetryPolicy, Snapshot, Storage, Table, commit_log};

const BRANCHES_DIR: &str = "tree";
const RESERVED: &str = ".lance-reserved";

/// The table that a drop is of.
struct Doomed {
    /// Its newest manifest when the drop began.
    file: ObjectMeta,
    /// A damaged table can be dropped too.
    head: Result<Snapshot>,
}

/// The files at the table's place, by their paths from its root.
type Listing = Vec<(String, ObjectMeta)>;

impl Table {
    /// Removes the table: its versions, tags, branches and files, and its records in the manifest store. Files that
    /// are not a Lance table's stay, and so do those of a creation that may be under way. Calling it again finishes a
    /// drop that was interrupted.
    pub async fn drop_table(&self) -> Result<()> {
        self.drop_if(None).await
    }

    /// Like [`Self::drop_table`] for the table that `version` is of, and never for a later one in its place.
    pub async fn drop_table_of(&self, version: &Snapshot) -> Result<()> {
        self.drop_if(Some(version)).await
    }

    async fn drop_if(&self, known: Option<&Snapshot>) -> Result<()> {
        let (storage, started) = (self.storage(), self.storage().env().clock().now());
        self.admit(Intent::Drop).await?;
        let record = match self.handler().store_handler() {
            Some(store) => store.recover(storage).await?,
            None => None,
        };
        // This takes strays out of the way, and says which table is meant. A damaged one is found below.
        let seen = self.observe(None, Purpose::Read).await.ok().and_then(|seen| seen.head);
        let doomed = self.find_doomed().await?;
        if let (Some(known), Some(doomed)) = (known.or(seen.as_ref()), &doomed) {
            check_same_table(storage, known, doomed.head.as_ref().map_err(Error::clone)?).await?;
        }
        let mut files = self.list_files(doomed.as_ref()).await?;
        let has_manifest = doomed.as_ref().is_some_and(|doomed| !matches!(doomed.head, Err(Error::Corrupt(_))));
        let is_table = has_manifest || record.is_some() || files.iter().any(|(name, _)| marks_a_table(name));
        if !is_table || !self.is_still(doomed.as_ref()).await? {
            return Err(self.not_found());
        }

        // Only their refs show that these are branches.
        storage.delete_unchanged(&take(&mut files, |name| is_within(name, &[BRANCHES_DIR]))).await?;
        // What a new table must not inherit goes before the last version does.
        let is_needed_meanwhile =
            |name: &str| [KEY_ARCHIVE, DROPS, FLOORS, PINS].iter().any(|own| is_within(name, &[OWN_DIR, own]));
        let is_inherited =
            |name: &str| is_within(name, &[REFS_DIR]) || is_within(name, &[OWN_DIR]) && !is_needed_meanwhile(name);
        storage.delete_unchanged(&take(&mut files, is_inherited)).await?;
        let versions = take(&mut files, |name| is_within(name, &[VERSIONS_DIR]));
        let is_staged = |path: &Path| path.filename().and_then(Slot::of).is_none() && *path != storage.hint_path();
        self.forget_records(doomed.as_ref()).await?;
        let staged = paths(versions).into_iter().chain(record.map(|record| record.path)).filter(is_staged);
        storage.delete_all(&staged.collect::<Vec<_>>()).await?;

        let (earlier_notes, mut notes) =
            (paths(take(&mut files, |name| is_within(name, &[OWN_DIR, DROPS]))), Vec::new());
        let own = files.iter().map(|(name, _)| name.as_str()).filter(|name| is_of_a_creation(name));
        let own = own.collect::<Vec<_>>().join("\n");
        if let Some(doomed) = &doomed {
            self.remove_versions(doomed, &own, &mut notes).await?;
            // A commit that skips the check after its put is answered within this time.
            if self.may_skip_check(doomed.head.as_ref().ok()) {
                storage.env().clock().sleep(REMOVAL_DELAY).await;
                self.remove_versions(doomed, &own, &mut notes).await?;
            }
            // Writers may have added files since. Those of a new table are among them only once it has a version.
            let mut now = self.list_files(Some(doomed)).await?;
            if self.is_still(None).await? {
                now.retain(|(name, _)| {
                    !is_within(name, &[VERSIONS_DIR]) && (looks_like_table_file(name) || is_needed_meanwhile(name))
                });
                let known: BTreeSet<&String> = files.iter().map(|(name, _)| name).collect();
                now.retain(|(name, _)| !known.contains(name));
                files.extend(without_unclaimed_data(storage, now).await?);
            } else if let Err(damage) = &doomed.head {
                // There is no telling whether that is a new table, or needs these files.
                return Err(damage.clone());
            }
        }
        storage.delete(&storage.hint_path()).await?;
        let marks = take(&mut files, |name| !name.contains('/') || is_within(name, &[OWN_DIR, FLOORS]));
        let mut rest = Vec::from_iter(files.into_iter().map(|(_, file)| file.location).collect::<BTreeSet<_>>());
        rest.sort_by_key(|path| path.extension() == Some("txn"));
        storage.delete_all(&rest).await?;
        // A writer that came while the files were still there took the table for whole.
        if let Some(doomed) = &doomed {
            self.remove_versions(doomed, &own, &mut notes).await?;
        }
        storage.delete_unchanged(&marks).await?;
        storage.delete_all(&[earlier_notes, notes].concat()).await?;
        storage.remove_leftovers(started, false).await?;
        storage.remove_empty_directories(storage.root()).await
    }

    async fn find_doomed(&self) -> Result<Option<Doomed>> {
        let storage = self.storage();
        let mut backoff = RetryPolicy::TRANSIENT.start(storage.env());
        loop {
            let Some(slot) = all_slots(storage).await?.pop() else { return Ok(None) };
            if let Some((bytes, file)) = storage.read_if_present(&slot.path(storage)).await? {
                let head = Snapshot::decode(storage, slot, file.location.clone(), bytes, file.e_tag.clone());
                return Ok(Some(Doomed { file, head }));
            }
            if !backoff.wait().await {
                return Err(Error::contended(storage, backoff.failures()));
            }
        }
    }

    /// Whether the table here is that one, or with `None`, whether there is none.
    async fn is_still(&self, doomed: Option<&Doomed>) -> Result<bool> {
        let storage = self.storage();
        let Some(Doomed { file, head }) = doomed else { return Ok(storage.latest_version().await?.is_none()) };
        let is_in_place =
            async || Ok::<_, Error>(storage.head(&file.location).await?.is_some_and(|now| is_same_file(file, &now)));
        let Ok(known) = head else { return is_in_place().await };
        match self.observe(Some(known.clone()), Purpose::Read).await.map(|seen| seen.head) {
            Ok(Some(now)) => match check_same_table(storage, known, &now).await {
                Err(Error::Conflict(_)) => Ok(false),
                same => same.map(|()| true),
            },
            Ok(None) => Ok(false),
            Err(Error::Corrupt(_) | Error::Unsupported(_)) if is_in_place().await? => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// The files to remove.
    async fn list_files(&self, doomed: Option<&Doomed>) -> Result<Listing> {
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
        // A creation that has ended up in this table must not come back by a late claim, without its files.
        for (name, file) in files.iter().filter(|(name, _)| is_within(name, &[VERSIONS_DIR])) {
            let first = Slot { version: 1, naming: Naming::V2 };
            if spared.contains(name)
                && let Ok(Some(staged)) = Snapshot::read_from(storage, first, file.location.clone()).await
                && let Some(data) = staged.first_data_file(storage)?
                && !relative(&data, storage.root()).is_some_and(|data| spared.contains(data))
            {
                spared.remove(name);
            }
        }
        files.retain(|(name, _)| !spared.contains(name));
        Ok(files)
    }

    async fn forget_records(&self, doomed: Option<&Doomed>) -> Result<()> {
        match self.store_with_records() {
            Some(store) if self.is_still(doomed).await? => store.forget(self.storage(), u64::MAX).await,
            _ => Ok(()),
        }
    }

    /// Removes the versions, and those that late writers add. Each time that it comes to the last one, it leaves a note,
    /// which has the `files` of a creation that are this table's own. The notes are added to `notes`.
    async fn remove_versions(&self, doomed: &Doomed, files: &str, notes: &mut Vec<Path>) -> Result<()> {
        let storage = self.storage();
        let id = doomed.head.as_ref().ok().and_then(|head| commit_log::table_id(head.manifest())).unwrap_or("unknown");
        let mut backoff = RetryPolicy::TRANSIENT.start(storage.env());
        loop {
            let version_of =
                |file: &ObjectMeta| Some(Slot::of(relative(&file.location, &storage.versions_dir())?)?.version);
            let mut older = storage.list(&storage.versions_dir()).await?;
            older.retain(|file| version_of(file).is_some());
            older.sort_by_key(version_of);
            let Some(newest) = older.pop() else { return Ok(()) };
            if !self.is_still(Some(doomed)).await? {
                return Ok(());
            }
            let version = version_of(&newest).unwrap_or(0);
            // Once the table is gone, what lies below a late version may be a new table.
            if !notes.is_empty() {
                older = of_the_same_table(storage, &newest, older).await?;
            }
            // The newest goes last, so that an older one never takes its place.
            if older.is_empty() {
                let note = storage.join([OWN_DIR, DROPS, &format!("{id}-{version}")]);
                storage.write(&note, files.to_owned()).await?;
                notes.push(note);
                self.forget_records(Some(doomed)).await?;
                storage.delete_unchanged(&[newest]).await?;
            } else {
                // If we are interrupted, the hint leads readers across the gaps that we have left.
                write_hint(storage, version).await?;
                storage.delete_unchanged(&older).await?;
            }
            if !backoff.wait().await {
                return Err(Error::contended(storage, backoff.failures()));
            }
        }
    }
}

/// Those of the manifests `others` that have the table id of `one`.
async fn of_the_same_table(storage: &Storage, one: &ObjectMeta, others: Vec<ObjectMeta>) -> Result<Vec<ObjectMeta>> {
    let id_of = async |file: &ObjectMeta| {
        let Some(slot) = file.location.filename().and_then(Slot::of) else { return Ok(None) };
        let version = Snapshot::read(storage, slot).await?;
        Ok::<_, Error>(version.and_then(|version| commit_log::table_id(version.manifest()).map(str::to_owned)))
    };
    let mut same = Vec::new();
    if !others.is_empty()
        && let Some(id) = id_of(one).await?
    {
        for other in others {
            if id_of(&other).await?.as_ref() == Some(&id) {
                same.push(other);
            }
        }
    }
    Ok(same)
}

/// Leaves out the data files that no transaction among `files` names. Another program may be creating a table with them.
async fn without_unclaimed_data(storage: &Storage, mut files: Listing) -> Result<Listing> {
    let mut records = String::new();
    for (_, file) in files.iter().filter(|(name, _)| is_within(name, &[TRANSACTIONS_DIR])) {
        let record = storage.read_if_present(&file.location).await?;
        records.extend(record.iter().map(|(bytes, _)| String::from_utf8_lossy(bytes)));
    }
    let is_claimed = |file: &ObjectMeta| file.location.filename().is_some_and(|name| records.contains(name));
    files.retain(|(name, file)| !is_within(name, &[DATA_DIR]) || is_claimed(file));
    Ok(files)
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

fn take(files: &mut Listing, is_taken: impl Fn(&str) -> bool) -> Vec<ObjectMeta> {
    files.extract_if(.., |(name, _)| is_taken(name)).map(|(_, file)| file).collect()
}

fn paths(files: Vec<ObjectMeta>) -> Vec<Path> {
    files.into_iter().map(|file| file.location).collect()
}

fn is_within(relative: &str, directory: &[&str]) -> bool {
    directory.iter().try_fold(relative, |rest, part| rest.strip_prefix(part)?.strip_prefix('/')).is_some()
}

/// Whether a file was written by a commit that found no table.
fn is_of_a_creation(relative: &str) -> bool {
    match relative.split_once('/') {
        Some((DATA_DIR, name)) => name.ends_with(FIRST_FILE_SUFFIX),
        Some((TRANSACTIONS_DIR, name)) => name.starts_with("0-"),
        Some((VERSIONS_DIR, name)) => parse_staging_name(name).is_some_and(|(_, version)| version == 1),
        _ => false,
    }
}

/// Where the branch that this file names is kept, as a table of its own.
fn branch_directory(relative: &str) -> Option<String> {
    let name = relative.strip_prefix(&format!("{REFS_DIR}/{BRANCHES}/"))?.strip_suffix(".json")?;
    Some(format!("{BRANCHES_DIR}/{}/", name.replace("%2F", "/")))
}

/// Whether only a table, whole or half dropped, has such a file. Other programs have a `data/` or a `1.manifest` too.
fn marks_a_table(relative: &str) -> bool {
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
