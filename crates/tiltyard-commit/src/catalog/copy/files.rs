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
use crate::keys::archive::{self, Archive};
use crate::maintenance::References;
use crate::retry::retry_request;
use crate::storage::layout::{KEY_ARCHIVE, OWN_DIR};
use crate::storage::relative;
use crate::{Error, MAX_STAGED_AGE, Result, Staging, Storage, Subject, keys};

/// Every part but the last has this size, as some stores require.
const PART_BYTES: u64 = 16 << 20;
const PARALLEL_FILES: usize = 8;
/// What a failed run has left must outlast this one before cleanup may take it.
const REUSABLE_FOR: Duration = Duration::from_secs(MAX_STAGED_AGE.as_secs() / 2);

type Listing = BTreeMap<String, ObjectMeta>;

/// Returns when the oldest of the files that no version names yet was written.
pub(super) async fn copy(from: &Storage, version: &Manifest, to: &Staging, report: &mut Copied) -> Result<SystemTime> {
    let (target, now) = (to.files().storage(), to.files().storage().env().clock().now());
    let (originals, present) = futures::try_join!(list(from), list(target))?;
    // Of a copy that has lost a file, all is copied again.
    let named = match to.base() {
        Some(base) => needed(target, base.manifest(), &present).await.unwrap_or_default(),
        None => BTreeSet::new(),
    };
    let since = to.base().and_then(|base| base.manifest().timestamp);
    let (mut oldest, mut copies) = (now, Vec::new());
    for name in needed(from, version, &originals).await? {
        let original = &originals[&name];
        match present.get(&name).filter(|copy| copy.size == original.size).map(|copy| copy.last_modified.into()) {
            Some(_) if named.contains(&name) => {}
            // One from before the latest version belongs to an earlier one, and may be going with it.
            Some(written)
                if Some(written) > since && now.duration_since(written).unwrap_or_default() < REUSABLE_FOR =>
            {
                oldest = oldest.min(written);
            }
            _ => copies.push(transfer(from, original, target, target.path(&name)?)),
        }
    }
    let mut copies = stream::iter(copies).buffer_unordered(PARALLEL_FILES);
    while let Some(size) = copies.try_next().await? {
        (report.files, report.bytes) = (report.files + 1, report.bytes + size);
    }
    Ok(oldest)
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
    let (nodes, damage) = Archive::survey(table, root.into_iter().collect()).await?;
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
