//! Removes a table, in an order that leaves it whole or absent at every step.

use object_store::path::Path;
use tiltyard_format::Naming;
use tiltyard_format::names::{
    DATA_DIR, DELETIONS_DIR, TRANSACTIONS_DIR, VERSION_HINT, VERSIONS_DIR, parse_manifest_name, parse_staging_name,
};

use super::references::{References, is_uuid, looks_like_table_file};
use crate::head::{all_slots, write_hint};
use crate::protocol::guard::REMOVAL_DELAY;
use crate::snapshot::Slot;
use crate::storage::layout::{FAIRNESS_HINT, OWN_DIR};
use crate::storage::relative;
use crate::table::tags::{BRANCHES, REFS_DIR, TAGS};
use crate::{Error, Intent, Result, RetryPolicy, Snapshot, Table, commit_log};

const BRANCHES_DIR: &str = "tree";
const RESERVED: &str = ".lance-reserved";

impl Table {
    /// Removes the table: its versions, tags, branches and files, and its records in the manifest store. Files that
    /// are not a Lance table's stay. Calling it again finishes a drop that was interrupted.
    pub async fn drop_table(&self) -> Result<()> {
        let (storage, env) = (self.storage(), self.storage().env());
        self.admit(Intent::Drop).await?;
        let store = self.handler().store_handler();
        let record = match store {
            Some(store) => store.recover(storage).await?,
            None => None,
        };

        // Listed first, so that the files of a table created here a moment later are not among them.
        let started = env.clock().now();
        let files = storage.list(storage.root()).await?;
        let newest = all_slots(storage).await?.pop();
        let read = match newest {
            Some(slot) => Snapshot::read(storage, slot).await,
            None => Ok(None),
        };
        let mut named = References::default();
        if let Ok(Some(last_head)) = &read {
            // A damaged table can be dropped too.
            _ = named.add(last_head.manifest());
        }
        let mut files: Vec<(&str, &Path)> =
            files.iter().filter_map(|file| Some((relative(&file.location, storage.root())?, &file.location))).collect();
        let branches: Vec<String> = files.iter().filter_map(|(name, _)| branch_directory(name)).collect();
        let is_of_a_branch = |name: &str| branches.iter().filter_map(|branch| name.strip_prefix(branch)).any(is_lances);
        files.retain(|(name, _)| named.contains(name) || is_lances(name) || is_of_a_branch(name));
        let has_manifest = matches!(read, Ok(Some(_)) | Err(Error::Unsupported(_)));
        if !has_manifest && record.is_none() && !files.iter().any(|(name, _)| marks_a_table(name)) {
            return Err(read.err().filter(|error| !matches!(error, Error::Corrupt(_))).unwrap_or(self.not_found()));
        }
        let last_head = read.ok().flatten();
        let mut take = |directories: &[&str]| -> Vec<Path> {
            let is_within = |name: &str| name.split_once('/').is_some_and(|(top, _)| directories.contains(&top));
            files.extract_if(.., |(name, _)| is_within(name)).map(|(_, path)| path.clone()).collect()
        };

        // Only their refs show that these are branches.
        storage.delete_all(&take(&[BRANCHES_DIR])).await?;
        // What a new table must not inherit goes before the last version does.
        storage.delete_all(&take(&[REFS_DIR, OWN_DIR])).await?;
        let mut others = take(&[VERSIONS_DIR]);
        others.retain(|path| path.filename().and_then(Slot::of).is_none() && *path != storage.hint_path());
        if let Some(store) = store {
            store.forget(storage, u64::MAX).await?;
        }
        storage.delete_all(&others).await?;
        self.remove_versions().await?;

        // A commit that saw the table and is answered within the guard window does not look again.
        if let Some(last_head) = &last_head {
            if !storage.capabilities().cheap_requests {
                env.clock().sleep(REMOVAL_DELAY).await;
            }
            self.remove_stragglers(last_head).await?;
        }
        // Transaction files go last: they are how a second call knows that there is something to finish.
        let mut rest: Vec<Path> = files.into_iter().map(|(_, path)| path.clone()).collect();
        rest.sort_by_key(|path| path.extension() == Some("txn"));
        storage.delete_all(&rest).await?;
        // A writer that came while the files were still there took the table for whole.
        if let Some(last_head) = &last_head {
            self.remove_stragglers(last_head).await?;
        }
        storage.remove_leftovers(started, false).await?;
        storage.remove_empty_directories(storage.root()).await
    }

    /// The newest version goes last, so that an older one never takes its place.
    async fn remove_versions(&self) -> Result<()> {
        let storage = self.storage();
        let mut backoff = RetryPolicy::TRANSIENT.start(storage.env());
        loop {
            let mut older = all_slots(storage).await?;
            let Some(newest) = older.pop() else { return storage.delete(&storage.hint_path()).await };
            if older.is_empty() {
                return storage.delete_all(&[storage.hint_path(), newest.path(storage)]).await;
            }
            // If we are interrupted, the hint leads readers across the gaps that we have left.
            write_hint(storage, newest.version).await?;
            storage.delete_all(&older.iter().map(|slot| slot.path(storage)).collect::<Vec<_>>()).await?;
            if !backoff.wait().await {
                return Err(Error::contended(storage, backoff.failures()));
            }
        }
    }

    /// Removes the versions that writers added to the dropped table, but none of a new one.
    async fn remove_stragglers(&self, last_head: &Snapshot) -> Result<()> {
        let storage = self.storage();
        let Some(newest) = all_slots(storage).await?.pop().filter(|slot| slot.version >= last_head.version()) else {
            return Ok(());
        };
        let Some(straggler) = Snapshot::read(storage, newest).await? else { return Ok(()) };
        let is_old_table = match commit_log::table_id(last_head.manifest()) {
            Some(id) => commit_log::table_id(straggler.manifest()) == Some(id),
            None => storage.head(&Slot { version: 1, ..newest }.path(storage)).await?.is_none(),
        };
        if is_old_table {
            if let Some(store) = self.handler().store_handler() {
                store.forget(storage, u64::MAX).await?;
            }
            self.remove_versions().await?;
        }
        Ok(())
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
        _ => relative == RESERVED,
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
