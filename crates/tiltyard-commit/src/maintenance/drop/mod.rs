//! Removes a table, in an order that leaves it whole or absent at every step.
//!
//! A drop can be held up for any time, while someone else finishes it and a new table is created. So it makes sure that
//! the table is still the same one after each listing, and deletes what a new table would name alike on condition.

mod dependants;
mod files;

use std::collections::BTreeSet;
use std::fmt::Display;

use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_format::names::VERSIONS_DIR;

use self::files::{is_needed_meanwhile, is_of_a_creation, is_within, marks_a_table, paths, take};
use crate::head::{Purpose, all_slots, drop_note, write_hint};
use crate::protocol::guard::REMOVAL_DELAY;
use crate::snapshot::Slot;
use crate::storage::layout::{BRANCHES_DIR, DROPS, FLOORS, OWN_DIR};
use crate::storage::{is_same_file, relative};
use crate::table::ancestry::check_same_table;
use crate::table::branches::CLONE_TAG;
use crate::table::refs::REFS_DIR;
use crate::{Error, Intent, Result, RetryPolicy, Snapshot, Storage, Table, commit_log};

/// The table that a drop is of.
struct Doomed {
    /// Its newest manifest when the drop began.
    file: ObjectMeta,
    /// A damaged table can be dropped too.
    head: Result<Snapshot>,
}

impl Doomed {
    fn note(&self, storage: &Storage, subject: impl Display) -> Path {
        drop_note(storage, self.head.as_ref().ok(), subject)
    }
}

impl Table {
    /// Removes the table: its versions, tags, branches and files, and its records in the manifest store. Files that
    /// are not a Lance table's stay, and so do those of a creation that may be under way. Calling it again finishes a
    /// drop that was interrupted.
    pub async fn drop_table(&self) -> Result<()> {
        match self.storage().partitions() {
            Some(partitions) => partitions.drop_all(None).await,
            None => self.drop_if(None).await,
        }
    }

    /// Like [`Self::drop_table`] for the table that `version` is of, and never for a later one in its place.
    pub async fn drop_table_of(&self, version: &Snapshot) -> Result<()> {
        match self.storage().partitions() {
            Some(partitions) => partitions.drop_all(Some(version)).await,
            None => self.drop_if(Some(version)).await,
        }
    }

    async fn drop_if(&self, known: Option<&Snapshot>) -> Result<()> {
        let (storage, started) = (self.storage(), self.storage().env().clock().now());
        futures::try_join!(self.admit(Intent::Drop), self.check_droppable())?;
        let record = match self.handler().store_handler() {
            Some(store) => store.recover(storage).await?,
            None => None,
        };
        // This takes strays out of the way, and says which table is meant. A damaged one is found below.
        let seen = self.observe(None, Purpose::Read).await.ok().and_then(|seen| seen.head);
        if let Some(head) = &seen {
            self.check_store(head).await?;
        }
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

        // A clone may have been made since the first look.
        if files.iter().any(|(name, _)| is_within(name, &[REFS_DIR]) && name.contains(CLONE_TAG)) {
            self.check_droppable().await?;
        }
        if let Some(store) = self.handler().store_handler().filter(|_| self.name().is_none()) {
            for branch in files.iter().filter_map(|(name, _)| files::branch_directory(name)).collect::<Vec<_>>() {
                store.forget(&storage.child(&branch)?, u64::MAX).await?;
            }
        }
        // Only their refs show that these are branches.
        storage.delete_unchanged(&take(&mut files, |name| is_within(name, &[BRANCHES_DIR]))).await?;
        // What a new table must not inherit goes before the last version does.
        let is_inherited =
            |name: &str| is_within(name, &[REFS_DIR]) || is_within(name, &[OWN_DIR]) && !is_needed_meanwhile(name);
        storage.delete_unchanged(&take(&mut files, is_inherited)).await?;
        let versions = take(&mut files, |name| is_within(name, &[VERSIONS_DIR]));
        let is_staged = |path: &Path| path.filename().and_then(Slot::of).is_none() && *path != storage.hint_path();
        self.forget_records(doomed.as_ref()).await?;
        let staged = paths(versions).into_iter().chain(record.map(|record| record.path)).filter(is_staged);
        storage.delete_all(&staged.collect::<Vec<_>>()).await?;

        let (mut notes, mut has_listed_all) = (Vec::new(), true);
        let own = files.iter().map(|(name, _)| name.as_str()).filter(|name| is_of_a_creation(name));
        let own = own.collect::<Vec<_>>().join("\n");
        if let Some(doomed) = &doomed {
            // Only older versions may show whose these files are, and another drop may have to finish this one.
            if !own.is_empty() && doomed.head.as_ref().is_ok_and(|head| head.version() > 1) {
                let note = doomed.note(storage, format!("files-{}", storage.env().uuid()));
                storage.write(&note, own.clone()).await?;
            }
            self.remove_versions(doomed, &own, &mut notes).await?;
            // A commit that skips the check after its put is answered within this time.
            if self.may_skip_check(doomed.head.as_ref().ok()) {
                storage.env().clock().sleep(REMOVAL_DELAY).await;
                self.remove_versions(doomed, &own, &mut notes).await?;
            }
            has_listed_all = self.add_late_files(doomed, &mut files).await?;
            // What was in the way may be no new table, but one more late version.
            if !has_listed_all {
                self.remove_versions(doomed, &own, &mut notes).await?;
                has_listed_all = self.add_late_files(doomed, &mut files).await?;
            }
        }
        storage.delete(&storage.hint_path()).await?;
        let listed_notes = paths(take(&mut files, |name| is_within(name, &[OWN_DIR, DROPS])));
        let marks = take(&mut files, |name| !name.contains('/') || is_within(name, &[OWN_DIR, FLOORS]));
        let mut rest = Vec::from_iter(files.into_iter().map(|(_, file)| file.location).collect::<BTreeSet<_>>());
        rest.sort_by_key(|path| path.extension() == Some("txn"));
        storage.delete_all(&rest).await?;
        // A writer that came while the files were still there took the table for whole.
        if let Some(doomed) = &doomed {
            self.remove_versions(doomed, &own, &mut notes).await?;
        }
        storage.delete_unchanged(&marks).await?;
        // While any of the table's files may be left, only a note gives its strays away.
        if has_listed_all {
            storage.delete_all(&Vec::from_iter(BTreeSet::from_iter(notes.into_iter().chain(listed_notes)))).await?;
        }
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
                let note = doomed.note(storage, version);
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
