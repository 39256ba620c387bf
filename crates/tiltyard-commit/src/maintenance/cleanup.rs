//! Removes old versions, and the files that only they need.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;
use tiltyard_format::names::{is_detached, parse_manifest_name, parse_staging_name};
use uuid::Uuid;

use super::catalog::{self, Opened};
use super::references::{DIRECTORIES, References, looks_like_table_file, own_directory};
use crate::fragments::check_consistent;
use crate::head::{all_slots, floor, write_hint};
use crate::keys::archive::Archive;
use crate::protocol::guard::REMOVAL_DELAY;
use crate::snapshot::Slot;
use crate::storage::layout::{KEY_ARCHIVE, OWN_DIR, UNNAMED_FILE_GRACE, WORKSPACES};
use crate::storage::relative;
use crate::table::history::read_each;
use crate::table::{retention, tags};
use crate::{Error, Intent, Result, RetryPolicy, Snapshot, Subject, Table, keys};

/// Which versions a cleanup removes. The latest version, tagged ones and those that branches start from always stay.
///
/// Any policy is safe beside writers. A reader that is still on a removed version gets an error, never wrong rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    older_than: Duration,
    pub(super) keep_last: usize,
    pub(super) keep_from: u64,
    dry_run: bool,
}

impl Default for CleanupPolicy {
    /// Versions that were replaced more than 7 days ago.
    fn default() -> Self {
        Self::older_than(Duration::from_secs(7 * 24 * 3600))
    }
}

impl CleanupPolicy {
    /// Removes the versions that were replaced more than `age` ago, so that the table can be read as it was at any
    /// moment since.
    pub fn older_than(age: Duration) -> Self {
        Self { older_than: age, keep_last: 1, keep_from: u64::MAX, dry_run: false }
    }

    /// Keeps the last `versions`, whatever their age. To go by count alone, start from an age of zero.
    pub fn keep_last(self, versions: usize) -> Self {
        Self { keep_last: versions.max(1), ..self }
    }

    /// Keeps `version` and all later ones, whatever their age.
    pub fn keep_from(self, version: u64) -> Self {
        Self { keep_from: version, ..self }
    }

    /// Only reports what would be removed.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What a cleanup removed, or in a dry run would have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct CleanupReport {
    /// The number of versions.
    pub versions: u64,
    /// The number of files, manifests included.
    pub files: u64,
    /// Their total size.
    pub bytes: u64,
}

/// The table's versions, sorted into those that stay and those that go.
#[derive(Default)]
struct Survey {
    needed: References,
    released: References,
    /// The manifests to remove.
    doomed: BTreeSet<Slot>,
    /// The roots of the archives of keys that stay.
    archives: BTreeSet<Uuid>,
    /// Every version, if the table is a catalog's.
    opened: Vec<Opened>,
    /// The numbers of the versions that stay.
    kept: BTreeSet<u64>,
    /// Whether a version that is being restored could not be read, so that any file may be needed.
    has_blind_spot: bool,
}

impl Survey {
    fn keep(&mut self, version: &Snapshot) -> Result<()> {
        self.archives.extend(keys::archived(version.manifest())?.map(|(root, _)| root));
        self.kept.insert(version.version());
        self.needed.add(version.manifest())
    }
}

impl Table {
    /// Removes old versions and the files that no remaining version needs. A file that no version ever named stays for
    /// 7 days, since a commit in flight may be about to. If any version cannot be understood, nothing is removed.
    pub async fn cleanup(&self, policy: CleanupPolicy) -> Result<CleanupReport> {
        self.clean_up_with_partitions(None, policy).await
    }

    /// Like [`Self::cleanup`], for the table that has the version `known`, and no later one in its place.
    pub async fn cleanup_after(&self, known: &Snapshot, policy: CleanupPolicy) -> Result<CleanupReport> {
        self.clean_up_with_partitions(Some(known), policy).await
    }

    pub(super) async fn clean_up(&self, known: Option<&Snapshot>, policy: CleanupPolicy) -> Result<CleanupReport> {
        let (storage, env) = (self.storage(), self.storage().env());
        if !policy.dry_run {
            self.admit(Intent::Maintain).await?;
        }
        let mut head = match known {
            Some(known) => self.latest_after(known).await?,
            None => self.latest().await?,
        };
        let mut seen = env.moment();
        self.check_writable(&head)?;
        self.check_store(&head).await?;
        // An earlier version may be the only sound one.
        check_consistent(storage, head.manifest())?;

        let (mut oldest, mut floor) = self.choose_floor(&head, policy).await?;
        if !policy.dry_run && oldest < floor && storage.holds_a_catalog() {
            catalog::renew_rows(self, &head).await?;
            (head, seen) = (self.latest_after(&head).await?, env.moment());
            (oldest, floor) = self.choose_floor(&head, policy).await?;
        }
        if !policy.dry_run && oldest < floor {
            self.raise_floor(&head, floor).await?;
        }
        // A pin makes way for a tag, and a tag can make way for a pin. Reading in this order misses neither.
        let (mut spared, _) = retention::pins(storage).await?;
        spared.extend(tags::referenced_versions(storage).await?);
        let (pinned, expired_pins) = retention::pins(storage).await?;
        let spared: BTreeSet<u64> = spared.into_iter().chain(pinned).collect();

        let survey = self.survey(&head, |version| version < floor && !spared.contains(&version)).await?;
        let cutoff = env.clock().now().checked_sub(UNNAMED_FILE_GRACE).unwrap_or(SystemTime::UNIX_EPOCH);
        let (manifests, mut files) = self.unneeded_files(&survey, &head, cutoff).await?;

        if !policy.dry_run {
            // A spared version keeps its manifest, but not its record.
            if !manifests.is_empty() || oldest < floor && self.handler().store_handler().is_some() {
                env.clock().sleep(REMOVAL_DELAY.saturating_sub(env.since(seen))).await;
            }
            // Since the table is still the same one, so are the files that were listed.
            let latest = self.latest_after(&head).await?;
            let paths: Vec<Path> = files.iter().map(|file| file.location.clone()).collect();
            if storage.holds_a_catalog() {
                storage.delete_all(&paths).await?;
            }
            if !manifests.is_empty() {
                write_hint(storage, latest.version()).await?;
                // Manifests go first, so that no version is left without its files.
                self.remove_manifests(&head, manifests.clone()).await?;
            }
            if !storage.holds_a_catalog() {
                storage.delete_all(&paths).await?;
            }
            let names = files.iter().filter_map(|file| relative(&file.location, storage.root()));
            for folder in names.filter_map(own_directory).collect::<BTreeSet<_>>() {
                storage.remove_empty_directories(&storage.path(folder)?).await?;
            }
            storage.remove_empty_directories(&storage.join([OWN_DIR, WORKSPACES])).await?;
            storage.discard(&expired_pins).await;
            if let Some(store) = self.store_with_records().filter(|_| floor > 1) {
                self.latest_after(&head).await?;
                store.forget(storage, floor - 1).await?;
            }
        }
        files.extend(storage.remove_leftovers(cutoff, policy.dry_run).await?);
        Ok(CleanupReport {
            versions: manifests.len() as u64,
            files: (manifests.len() + files.len()) as u64,
            bytes: manifests.iter().chain(&files).map(|file| file.size).sum(),
        })
    }

    /// Whether the oldest version that cleanups have kept is past the policy's age by an eighth of it. Since a cleanup
    /// reads every manifest, it is not worth running each time that one more has become old.
    pub async fn is_cleanup_due(&self, head: &Snapshot, policy: CleanupPolicy) -> Result<bool> {
        let storage = self.storage();
        let floor = Some(floor::read(storage).await?).filter(|floor| *floor <= head.version()).unwrap_or(0).max(1);
        let last_to_go = head.version().saturating_sub(policy.keep_last as u64).min(policy.keep_from.saturating_sub(1));
        if floor > last_to_go {
            return Ok(false);
        }
        let read =
            async |slot: Slot| Ok::<_, Error>(read_each(storage, vec![slot]).try_next().await?.and_then(|it| it.1));
        let mut successor = read(Slot { version: floor + 1, ..head.slot() }).await?;
        // Another program's cleanup raises no floor.
        if successor.is_none() {
            let mut slots = all_slots(storage).await?;
            slots.retain(|slot| slot.version >= floor);
            if let [oldest, next, ..] = slots[..]
                && oldest.version <= last_to_go
            {
                successor = read(next).await?;
            }
        }
        let (now, age) = (storage.env().clock().now(), policy.older_than.saturating_add(policy.older_than / 8));
        let replaced_at = successor.and_then(|successor| successor.manifest().timestamp);
        Ok(replaced_at.is_some_and(|time| now.duration_since(time).unwrap_or_default() >= age))
    }

    /// A late copy of a manifest's write can give it another ETag, so this looks whether they are gone.
    async fn remove_manifests(&self, head: &Snapshot, mut manifests: Vec<ObjectMeta>) -> Result<()> {
        let (storage, paths) =
            (self.storage(), HashSet::<Path>::from_iter(manifests.iter().map(|it| it.location.clone())));
        let mut backoff = RetryPolicy::TRANSIENT.start(storage.env());
        loop {
            storage.delete_unchanged(&manifests).await?;
            manifests = storage.list(&storage.versions_dir()).await?;
            manifests.retain(|file| paths.contains(&file.location));
            if manifests.is_empty() {
                return Ok(());
            }
            self.latest_after(head).await?;
            if !backoff.wait().await {
                return Err(Error::contended(storage, backoff.failures()));
            }
        }
    }

    /// The floor is taken back if it has landed in a later table, where it would get in the way of tags and restores.
    async fn raise_floor(&self, head: &Snapshot, floor: u64) -> Result<()> {
        let storage = self.storage();
        let (own, lower) = floor::raise(storage, floor, head).await?;
        match self.latest_after(head).await {
            Ok(_) => storage.delete_unchanged(&lower).await,
            Err(error) if matches!(error, Error::Conflict(_)) || error.is_not_found(Subject::Table) => {
                storage.delete_unchanged(&own).await?;
                storage.remove_empty_directories(storage.root()).await.and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    /// The oldest version there is, and the oldest that the policy keeps. All later ones stay too.
    async fn choose_floor(&self, head: &Snapshot, policy: CleanupPolicy) -> Result<(u64, u64)> {
        let mut slots = all_slots(self.storage()).await?;
        slots.retain(|slot| slot.version <= head.version());
        let oldest = slots.first().map_or(head.version(), |slot| slot.version);
        let below = slots.partition_point(|slot| slot.version < policy.keep_from);
        slots.truncate(slots.len().saturating_sub(policy.keep_last).min(below) + 1);

        // A version is as old as its successor, so the last old one stays: it was still the latest at the cutoff.
        let now = self.storage().env().clock().now();
        let is_old = |time: SystemTime| now.duration_since(time).is_ok_and(|age| age > policy.older_than);
        let (mut candidates, mut last_old) = (read_each(self.storage(), slots), None);
        while let Some((_, snapshot)) = candidates.try_next().await? {
            let Some(snapshot) = snapshot else { continue };
            if !policy.older_than.is_zero() && !snapshot.manifest().timestamp.is_some_and(is_old) {
                break;
            }
            if let Some(earlier) = last_old.replace(snapshot.clone()) {
                self.check_descent(&earlier, &snapshot).await?;
            }
        }
        Ok((oldest, last_old.as_ref().map_or(oldest, Snapshot::version)))
    }

    async fn survey(&self, head: &Snapshot, is_doomed: impl Fn(u64) -> bool) -> Result<Survey> {
        let storage = self.storage();
        let mut survey = Survey::default();
        let mut surveyed = BTreeSet::new();
        let mut backoff = RetryPolicy::TRANSIENT.start(storage.env());
        loop {
            let names = storage.names(&storage.versions_dir(), usize::MAX).await?;
            let listed = names.iter().filter_map(|name| parse_manifest_name(name));
            let mut slots: BTreeSet<Slot> = listed.map(|(naming, version)| Slot { version, naming }).collect();
            // A drop heeds no pins, and may fail. A restore of a version that it took has a pin now, or has landed.
            let (pinned, _) = retention::pins(storage).await?;
            // A listing beside another cleanup can miss a version. The latest, at least, must be counted.
            let latest = self.latest_after(head).await?;
            self.check_writable(&latest)?;
            survey.keep(&latest)?;
            slots.extend((head.version()..latest.version()).map(|version| Slot { version, ..head.slot() }));

            let mut complete = true;
            let mut descendant = latest.clone();
            let newest_first = slots.into_iter().rev().filter(|slot| !surveyed.contains(slot)).collect();
            let mut manifests = read_each(storage, newest_first);
            while let Some((slot, snapshot)) = manifests.try_next().await? {
                surveyed.insert(slot);
                let Some(snapshot) = snapshot else {
                    // Another cleanup took it. A restore may have brought its files back first, so look again.
                    complete &= is_doomed(slot.version);
                    continue;
                };
                self.check_writable(&snapshot)?;
                if storage.holds_a_catalog() {
                    let file = snapshot.first_data_file(storage)?.filter(|_| snapshot.written_by_tiltyard());
                    survey.opened.push(Opened { version: slot.version, file });
                }
                let genuine = is_ancestor(&snapshot, &descendant);
                if !is_doomed(slot.version) {
                    survey.keep(&snapshot)?;
                } else {
                    survey.doomed.insert(slot);
                    // The files of an orphan belong to a commit that is still in flight.
                    if genuine {
                        survey.released.add(snapshot.manifest())?;
                    }
                }
                if genuine && !is_detached(slot.version) && slot.version < descendant.version() {
                    descendant = snapshot;
                }
            }
            if complete {
                let is_unread = |version: u64| !is_doomed(version) && !survey.kept.contains(&version);
                survey.has_blind_spot = pinned.into_iter().any(|pin| pin < latest.version() && is_unread(pin));
                return Ok(survey);
            }
            if !backoff.wait().await {
                return Err(Error::contended(storage, backoff.failures()));
            }
        }
    }

    /// The manifests to remove, oldest first, and the other files.
    async fn unneeded_files(
        &self,
        survey: &Survey,
        head: &Snapshot,
        cutoff: SystemTime,
    ) -> Result<(Vec<ObjectMeta>, Vec<ObjectMeta>)> {
        let storage = self.storage();
        let is_old = |file: &ObjectMeta| SystemTime::from(file.last_modified) < cutoff;
        let (mut unneeded, mut staying) = (Vec::new(), HashSet::new());
        for directory in DIRECTORIES {
            let listed = storage.list(&storage.join([directory])).await?;
            staying.extend(listed.iter().filter(|_| !survey.opened.is_empty()).map(|file| file.location.clone()));
            unneeded.extend(listed.into_iter().filter(|file| {
                relative(&file.location, storage.root()).is_some_and(|name| {
                    !survey.has_blind_spot
                        && !survey.needed.contains(name)
                        && (survey.released.contains(name) || is_old(file) && looks_like_table_file(name))
                })
            }));
        }
        unneeded.extend(storage.list(&storage.join([OWN_DIR, WORKSPACES])).await?.into_iter().filter(is_old));
        let mut nodes = storage.list(&storage.join([OWN_DIR, KEY_ARCHIVE])).await?;
        nodes.retain(|node| is_old(node) && !survey.has_blind_spot);
        if !nodes.is_empty() {
            let (needed, damage) = Archive::survey(storage, head.manifest(), survey.archives.clone()).await?;
            let is_unneeded = |name: &str| name.parse().is_ok_and(|id| damage.is_empty() && !needed.contains(&id));
            unneeded.extend(nodes.into_iter().filter(|file| file.location.filename().is_some_and(is_unneeded)));
        }

        unneeded.iter().for_each(|file| _ = staying.remove(&file.location));
        let kept = catalog::slots_to_keep(&survey.opened, |file| staying.contains(file));
        let is_doomed = |slot: Slot| survey.doomed.contains(&slot) && !kept.contains(&slot.version);
        let mut manifests = Vec::new();
        for file in storage.list(&storage.versions_dir()).await? {
            let name = relative(&file.location, &storage.versions_dir()).unwrap_or_default();
            if let Some(slot) = Slot::of(name).filter(|slot| is_doomed(*slot)) {
                manifests.push((slot, file));
            // A manifest staged for a later version than the head may be one that the store has recorded.
            } else if is_old(&file) && parse_staging_name(name).is_some_and(|(_, slot)| slot < head.version()) {
                unneeded.push(file);
            }
        }
        manifests.sort_by_key(|(slot, _)| *slot);
        Ok((manifests.into_iter().map(|(_, file)| file).collect(), unneeded))
    }
}

/// Whether `earlier` is known not to be an orphan. Other programs keep no commit log, so their versions are taken on trust.
fn is_ancestor(earlier: &Snapshot, later: &Snapshot) -> bool {
    !earlier.written_by_tiltyard() || later.vouches_for(earlier)
}
