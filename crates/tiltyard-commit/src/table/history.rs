//! A table's past versions.

use std::collections::BTreeMap;
use std::time::SystemTime;

use chrono::{DateTime, SecondsFormat};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::Table;
use crate::author::AUTHOR;
use crate::commit_log::JOINT_TERMS;
use crate::fragments::share_a_file;
use crate::head::{all_slots, floor};
use crate::snapshot::Slot;
use crate::storage::PARALLEL_READS;
use crate::transaction::summary::{SUMMARY, Summary};
use crate::{Error, OperationKind, Result, Snapshot, Storage, Subject, commit_log};

/// Who made a version, when and how.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The version's number.
    pub version: u64,
    /// When it was committed, by its writer's clock.
    pub timestamp: Option<SystemTime>,
    /// The program that wrote it and its version, such as `lance 15.0.0`.
    pub writer: Option<String>,
    /// Its [author](crate::CommitOptions::author), by its own word.
    pub author: Option<String>,
    /// What it did. `None` if its transaction cannot be read or is newer than this release.
    pub operation: Option<OperationKind>,
    /// What it did to rows.
    pub summary: Summary,
    /// Its transaction's id.
    pub transaction_id: Option<String>,
    /// The version its work was based on.
    pub read_version: Option<u64>,
    /// Its transaction's label.
    pub tag: Option<String>,
    /// Its transaction's notes.
    pub properties: BTreeMap<String, String>,
}

impl Table {
    /// The versions that have not been cleaned up, newest first. They are read as the stream is.
    pub async fn history(&self) -> Result<BoxStream<'static, Result<HistoryEntry>>> {
        let unplaced = match self.handler().store_handler() {
            Some(_) => self.observe_decided().await?.head,
            None => None,
        };
        let slots = all_slots(self.storage()).await?;
        let unplaced = unplaced.filter(|head| Some(&head.slot()) > slots.last());
        if slots.is_empty() && unplaced.is_none() {
            return Err(self.not_found());
        }
        let storage = self.storage().clone();
        let placed = read_each(&storage, slots.into_iter().rev().collect());
        let snapshots = stream::iter(unplaced.map(Ok)).chain(placed.try_filter_map(|(_, read)| async { Ok(read) }));
        let mut later: Option<Snapshot> = None;
        let snapshots = snapshots.try_filter(move |snapshot| {
            let is_orphan = later.as_ref().is_some_and(|later| later.disowns(snapshot));
            if !is_orphan {
                later = Some(snapshot.clone());
            }
            std::future::ready(!is_orphan)
        });
        let entries = snapshots.map_ok(move |snapshot| describe(storage.clone(), snapshot));
        Ok(entries.try_buffered(PARALLEL_READS).boxed())
    }

    /// The version that was the latest at `time`, by its writers' clocks.
    pub async fn checkout_at(&self, time: SystemTime) -> Result<Snapshot> {
        let found = self.last_version_where(self.latest().await?, |version| version.is_as_old_as(time));
        let at = format!("of {} at {}", self.storage(), rfc3339(time));
        found.await?.ok_or_else(|| Error::not_found(Subject::Version, format!("{at} (the table was created later)")))
    }

    /// The last version up to `highest` that passes `is_early`, which all versions do up to some point and none after
    /// it. `None` if that point is before the first. It is an error if cleanup has removed the versions that would tell.
    pub async fn last_version_where(
        &self,
        highest: Snapshot,
        is_early: impl Fn(&Snapshot) -> bool,
    ) -> Result<Option<Snapshot>> {
        if is_early(&highest) {
            return Ok(Some(highest));
        }
        let mut versions = self.versions().await?;
        versions.retain(|version| *version < highest.version());
        let (mut unknown, mut last_early, mut first_late) = (versions.as_slice(), None, highest);
        while let (before, [version, after @ ..]) = unknown.split_at(unknown.len() / 2) {
            match self.checkout(*version).await {
                Ok(version) if is_early(&version) => (last_early, unknown) = (Some(version), after),
                Ok(version) => (first_late, unknown) = (version, before),
                Err(error) if error.is_not_found(Subject::Version) => unknown = after,
                Err(error) => return Err(error),
            }
        }
        if last_early.as_ref().map_or(0, Snapshot::version) + 1 == first_late.version() {
            return Ok(last_early);
        }
        let (version, since) = (first_late.version(), first_late.manifest().timestamp.map(rfc3339).unwrap_or_default());
        let cause = format!("cleanup has removed it: the history goes on with version {version}, of {since}");
        Err(Error::not_found(Subject::Version, format!("of {} at that time ({cause})", self.storage())))
    }

    /// Fails if the manifests are known to be of two tables, as when one was copied over another. Reads them all.
    #[doc(hidden)]
    pub async fn check_one_history(&self) -> Result<()> {
        let (mut manifests, mut previous) = (read_each(self.storage(), all_slots(self.storage()).await?), None);
        while let Some(read) = manifests.next().await {
            let later = match read {
                Ok((_, None)) | Err(Error::Corrupt(_)) => continue,
                Ok((_, Some(later))) => later,
                Err(error) => return Err(error),
            };
            if let Some(earlier) = previous.replace(later.clone()) {
                self.check_descent(&earlier, &later).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn check_descent(&self, earlier: &Snapshot, later: &Snapshot) -> Result<()> {
        let (storage, id) = (self.storage(), commit_log::table_id(earlier.manifest()));
        if id.is_some() && id == commit_log::table_id(later.manifest()) {
            return Ok(());
        }
        let is_alien = later.disowns(earlier) || lost_first_fragment(storage, earlier, later).await?;
        // A version 1 below the floor is an orphan: a creation that came too late.
        if !is_alien || earlier.version() == 1 && floor::read(storage).await? > 1 {
            return Ok(());
        }
        Err(Error::corrupt(
            storage.describe(&storage.versions_dir()),
            format_args!(
                "it holds two histories, since version {} does not descend from version {}, as when one table is \
                 copied over another. Move the manifests of one of them away",
                later.version(),
                earlier.version()
            ),
        ))
    }
}

pub(crate) fn rfc3339(time: SystemTime) -> String {
    let micros = time.duration_since(SystemTime::UNIX_EPOCH).ok().and_then(|since| since.as_micros().try_into().ok());
    let time = micros.and_then(DateTime::from_timestamp_micros);
    time.map_or_else(|| "a time out of range".into(), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// Whether the very next version has done to the first fragment of `earlier` what its operation cannot do.
async fn lost_first_fragment(storage: &Storage, earlier: &Snapshot, later: &Snapshot) -> Result<bool> {
    use OperationKind::{Append, CreateIndex, Delete, ReserveFragments, Rewrite, UpdateConfig};

    let first = earlier.manifest().fragments.iter().next().filter(|_| later.version() - 1 == earlier.version());
    let Some(first) = first else { return Ok(false) };
    let namesake = later.manifest().fragments.get(first.id());
    if first.decode()?.files.is_empty() || namesake.as_ref().map_or(Ok(false), |kept| share_a_file(&first, kept))? {
        return Ok(false);
    }
    Ok(match later.transaction(storage).await?.as_ref().and_then(OperationKind::of) {
        Some(Append | CreateIndex | ReserveFragments | UpdateConfig) => true,
        Some(Delete | Rewrite) => namesake.is_some(),
        _ => false,
    })
}

/// The manifests in `slots`, in that order. Those that are gone are `None`.
pub(crate) fn read_each(storage: &Storage, slots: Vec<Slot>) -> BoxStream<'static, Result<(Slot, Option<Snapshot>)>> {
    let storage = storage.clone();
    let read = move |slot| {
        let storage = storage.clone();
        async move { Ok((slot, Snapshot::read(&storage, slot).await?)) }
    };
    stream::iter(slots).map(read).buffered(PARALLEL_READS).boxed()
}

async fn describe(storage: Storage, snapshot: Snapshot) -> Result<HistoryEntry> {
    let record = snapshot.transaction(&storage).await?;
    let manifest = snapshot.manifest();
    let properties = record.iter().flat_map(|record| &record.transaction_properties);
    Ok(HistoryEntry {
        version: manifest.version,
        timestamp: manifest.timestamp,
        writer: manifest.writer.as_ref().map(|writer| format!("{} {}", writer.library, writer.version)),
        author: record.as_ref().and_then(|record| record.transaction_properties.get(AUTHOR).cloned()),
        operation: record.as_ref().and_then(OperationKind::of),
        summary: record.as_ref().map(Summary::of).unwrap_or_default(),
        transaction_id: manifest.transaction_id().map(str::to_owned),
        read_version: record.as_ref().map(|record| record.read_version),
        tag: record.as_ref().map(|record| record.tag.clone()).filter(|tag| !tag.is_empty()),
        properties: properties
            .filter(|(key, _)| ![JOINT_TERMS, AUTHOR, SUMMARY].contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    })
}
