//! Copies the files of one version into another table, under the same names.
//!
//! They are not registered as staged, so that those of a run that fails are there for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use tiltyard_format::Manifest;
use tiltyard_format::names::{DATA_DIR, DELETIONS_DIR, INDICES_DIR};

use super::Copied;
use crate::head::floor;
use crate::keys::archive::{self, Archive};
use crate::maintenance::References;
use crate::retry::retry_request;
use crate::storage::layout::{KEY_ARCHIVE, OWN_DIR};
use crate::storage::relative;
use crate::{Error, Held, MAX_STAGED_AGE, Name, Result, Staging, Storage, Subject, Table, keys};

/// Every part but the last has this size, as some stores require.
const PART_BYTES: u64 = 16 << 20;
const PARALLEL_FILES: usize = 8;
/// What a failed run has left must outlast this one before cleanup may take it.
const REUSABLE_FOR: Duration = Duration::from_secs(MAX_STAGED_AGE.as_secs() / 2);

type Listing = BTreeMap<String, ObjectMeta>;

/// Returns when the oldest of the files that no version names yet was written.
pub(super) async fn copy(
    from: &Storage,
    version: &Manifest,
    to: &Staging,
    pins: &mut Vec<Held>,
    report: &mut Copied,
) -> Result<SystemTime> {
    let (target, now) = (to.files().storage(), to.files().storage().env().clock().now());
    let (originals, present) = futures::try_join!(list(from), list(target))?;
    let mut wanted = needed(from, version, &originals).await?;
    let written = |name: &String| {
        let copy = present.get(name).filter(|copy| copy.size == originals[name].size)?;
        Some(SystemTime::from(copy.last_modified))
    };
    if let Some(base) = to.base() {
        // Of a copy that has lost a file, what is there counts as left by a run that failed.
        if let Ok(named) = needed(target, base.manifest(), &present).await {
            wanted.retain(|name| !named.contains(name) || written(name).is_none());
            let is_old = |name: &&String| written(name).is_some_and(|time| Some(time) <= base.manifest().timestamp);
            let returning = wanted.iter().filter(|name| !named.contains(*name)).filter(is_old).cloned().collect();
            wanted = &wanted - &pin_owners(to.table(), returning, &present, pins).await?;
        }
    }
    let (mut oldest, mut copies) = (now, Vec::new());
    for name in wanted {
        match written(&name).filter(|time| now.duration_since(*time).unwrap_or_default() < REUSABLE_FOR) {
            Some(written) => oldest = oldest.min(written),
            None => copies.push(transfer(from, &originals[&name], target, target.path(&name)?)),
        }
    }
    let mut copies = stream::iter(copies).buffer_unordered(PARALLEL_FILES);
    while let Some(size) = copies.try_next().await? {
        (report.files, report.bytes) = (report.files + 1, report.bytes + size);
    }
    Ok(oldest)
}

/// After a restore in the original, files of the copy's earlier versions are needed again. Cleanup deletes those
/// whatever their age, so writing them anew would not save them. Returns the ones that pins now keep.
async fn pin_owners(
    table: &Table,
    mut returning: BTreeSet<String>,
    present: &Listing,
    pins: &mut Vec<Held>,
) -> Result<BTreeSet<String>> {
    let mut kept = BTreeSet::new();
    let mut versions = if returning.is_empty() { Vec::new() } else { table.versions().await? };
    while let Some(number) = versions.pop().filter(|_| !returning.is_empty()) {
        let Ok(version) = table.checkout(number).await else { continue };
        let owned = &needed(table.storage(), version.manifest(), present).await.unwrap_or_default() & &returning;
        if !owned.is_empty() {
            pins.push(Held::pin(Name::default(), table.clone(), version).await);
            if pins.last().is_some_and(Held::is_pinned) {
                returning = &returning - &owned;
                kept.extend(owned);
            }
        }
    }
    match returning.first() {
        Some(file) if floor::read(table.storage()).await? > 1 => Err(Error::unavailable(format!(
            "a cleanup of the copy is removing {}, which is needed again: copy again when it has ended. If none is \
             running, delete that file",
            table.storage().describe(&table.storage().path(file)?)
        ))),
        _ => Ok(kept),
    }
}

/// The files that versions can name, by their paths from the table's root.
async fn list(table: &Storage) -> Result<Listing> {
    let mut files = Listing::new();
    for directory in [DATA_DIR, DELETIONS_DIR, INDICES_DIR, &format!("{OWN_DIR}/{KEY_ARCHIVE}")] {
        for file in table.list(&table.path(directory)?).await? {
            files.extend(relative(&file.location, table.root()).map(str::to_owned).map(|name| (name, file)));
        }
    }
    Ok(files)
}

/// Those of `listed` that `version` needs. It is an error if one is not among them.
async fn needed(table: &Storage, version: &Manifest, listed: &Listing) -> Result<BTreeSet<String>> {
    let mut references = References::default();
    references.add(version)?;
    let root = keys::archived(version)?.map(|(root, _)| root);
    let (nodes, damage) = Archive::survey(table, version, root.into_iter().collect()).await?;
    damage.into_iter().try_for_each(|(_, error)| Err(error))?;
    let nodes: Vec<Path> = nodes.into_iter().map(|node| archive::path(table, node)).collect();

    let mut needed = BTreeSet::new();
    for name in references.contents().chain(nodes.iter().filter_map(|node| relative(node, table.root()))) {
        // An index segment is a directory, and so are the blobs beside a data file.
        let directory = format!("{}/", name.strip_suffix(".lance").unwrap_or(name));
        let after = listed.range(directory.clone()..).map(|(name, _)| name);
        let within: Vec<String> = after.take_while(|name| name.starts_with(&directory)).cloned().collect();
        if !listed.contains_key(name) && (within.is_empty() || !name.starts_with(INDICES_DIR)) {
            return Err(Error::not_found(Subject::File, table.describe(&table.path(name)?)));
        }
        needed.extend(within.into_iter().chain(listed.contains_key(name).then(|| name.to_owned())));
    }
    Ok(needed)
}

/// The file appears whole or not at all. Returns its size.
async fn transfer(from: &Storage, original: &ObjectMeta, to: &Storage, path: Path) -> Result<u64> {
    if original.size <= PART_BYTES {
        return to.write(&path, from.read(&original.location).await?).await.map(|_| original.size);
    }
    let source = from.object_store();
    let mut upload = to.object_store().put_multipart(&path).await?;
    let sent = async {
        for start in (0..original.size).step_by(PART_BYTES as usize) {
            let range = start..original.size.min(start + PART_BYTES);
            let read = || async { Ok(source.get_range(&original.location, range.clone()).await?) };
            upload.put_part(retry_request(from.env(), read).await?.into()).await?;
        }
        Ok::<_, Error>(upload.complete().await?)
    };
    let sent = sent.await;
    if sent.is_err() {
        upload.abort().await.ok();
    }
    sent.map(|_| original.size)
}
