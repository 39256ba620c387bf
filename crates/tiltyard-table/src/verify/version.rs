//! Checks one version: its manifest, the files it names, and their counts.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tiltyard_commit::{Error, Result, Snapshot, Storage, Subject};
use tiltyard_format::names::INDICES_DIR;
use tiltyard_format::{Fragment, Fragments, Index, flags};

use crate::Blob;
use crate::codec::check_size;
use crate::fragment::{FragmentReader, recorded_live_rows};
use crate::progress::{Observer, Pass};
use crate::scan::Plan;
use crate::view::View;

const PARALLEL_CHECKS: usize = 16;

/// Checks versions one after another. What a version shares with the one checked before it is not checked again.
pub(super) struct Checker {
    storage: Storage,
    /// Those of the last version.
    fragments: Fragments,
    /// The encoded index segments of the last version.
    segments: HashSet<Bytes>,
    pub(super) files: u64,
    pub(super) rows: u64,
}

/// Sorts a result into sound, damaged, and "cannot tell", which is no finding and ends the check.
pub(super) fn damage<T>(result: Result<T>) -> Result<Option<Error>> {
    match result {
        Ok(_) => Ok(None),
        Err(error) if matches!(error, Error::Corrupt(_)) || error.is_not_found(Subject::File) => Ok(Some(error)),
        Err(error) => Err(error),
    }
}

impl Checker {
    pub(super) fn new(storage: &Storage) -> Self {
        Self { storage: storage.clone(), fragments: Fragments::default(), segments: HashSet::new(), files: 0, rows: 0 }
    }

    pub(super) fn forget_last_version(&mut self) {
        self.fragments = Fragments::default();
        self.segments.clear();
    }

    /// Checks the manifest, and that the files it names are there and agree with it. It reads no row.
    pub(super) async fn check_files(&mut self, snapshot: &Snapshot) -> Result<Vec<Error>> {
        let (mut problems, manifest) = (self.check_fragments(snapshot).await?, snapshot.manifest());
        if !manifest.transaction_file.is_empty() && snapshot.transaction(&self.storage).await?.is_none() {
            let record = format!("the transaction record {} of {}", manifest.transaction_file, self.storage);
            problems.push(Error::corrupt(record, "it is missing or unreadable"));
        }
        let checked =
            std::mem::replace(&mut self.segments, manifest.indices.iter().map(|s| s.as_bytes().clone()).collect());
        for segment in manifest.indices.iter().filter(|segment| !checked.contains(segment.as_bytes())) {
            problems.extend(
                self.tally(check_segment(&self.storage.base(manifest, segment.metadata().base_id)?, segment).await)?,
            );
        }
        Ok(problems)
    }

    /// The part of [`Self::check_files`] that a power loss can fail: the files that hold the rows.
    pub(super) async fn check_fragments(&mut self, snapshot: &Snapshot) -> Result<Vec<Error>> {
        let (view, fragments) = (self.view(snapshot)?, &snapshot.manifest().fragments);
        let mut problems = Vec::new();
        let unchecked = fragments.not_in(&std::mem::replace(&mut self.fragments, fragments.clone()));
        let mut results =
            stream::iter(unchecked).map(move |f| check_fragment(view.clone(), f)).buffered(PARALLEL_CHECKS);
        while let Some(result) = results.next().await {
            problems.extend(self.tally(result)?);
        }
        Ok(problems)
    }

    fn tally(&mut self, files: Result<usize>) -> Result<Option<Error>> {
        self.files += files.as_ref().map_or(0, |files| *files as u64);
        damage(files)
    }

    /// Decodes every row and every BTREE page. After a failure it goes on with the next fragment.
    pub(super) async fn check_rows(&mut self, snapshot: &Snapshot, observer: &Observer) -> Result<Vec<Error>> {
        let view = self.view(snapshot)?;
        let is_readable =
            |name: &&str| view.schema().project([name]).and_then(|column| column.check_supported()).is_ok();
        let plan = Plan::new(&view).columns(view.schema().names().filter(is_readable))?;
        let total = view.count().await.ok();
        let mut problems = Vec::new();
        for segment in &view.manifest().indices {
            problems.extend(damage(crate::index::verify(&view.base(segment.metadata().base_id)?, segment).await)?);
        }
        if view.manifest().has_stable_row_ids() && view.manifest().reader_flags & flags::SPILLED_LINEAGE == 0 {
            problems.extend(damage(view.locator().await.and_then(|rows| rows.check(&view)))?);
        }
        let (rows, problem) = decode(&self.storage, plan.clone(), &mut observer.start(total)).await?;
        if problem.is_none() {
            self.rows += rows;
            return Ok(problems);
        }
        // One at a time is slower, but finds every damaged fragment.
        let mut pass = observer.start(total);
        for fragment in view.manifest().fragments.iter() {
            let (rows, problem) = decode(&self.storage, plan.clone().fragments(vec![fragment]), &mut pass).await?;
            self.rows += rows;
            problems.extend(problem);
        }
        Ok(problems)
    }

    /// With a cache of its own, since the point is to see what is in storage now.
    fn view(&self, snapshot: &Snapshot) -> Result<View> {
        View::new(&self.storage, snapshot, Arc::default())
    }
}

/// The number of rows that were decoded, and the damage that stopped it.
async fn decode(table: &Storage, plan: Plan, pass: &mut Pass) -> Result<(u64, Option<Error>)> {
    let (mut morsels, mut rows) = (plan.morsels(), 0);
    while let Some(morsel) = morsels.next().await {
        let checked = async {
            let morsel = morsel?;
            Blob::check_stored(table, &morsel.batch).await.map(|()| morsel.offsets.len())
        };
        match checked.await {
            Ok(more) => {
                rows += more as u64;
                pass.advance(more);
            }
            failed => return Ok((rows, damage(failed)?)),
        }
    }
    Ok((rows, None))
}

/// What old Lance releases got wrong, and pylance stumbles over until a commit mends it.
pub(super) fn unmended(storage: &Storage, snapshot: &Snapshot) -> Vec<Error> {
    let manifest = snapshot.manifest();
    // A fragment that cannot be decoded is reported with the version's files.
    let mut faults = Vec::from_iter(manifest.contradiction().ok().flatten());
    if let Ok(actual) = manifest.file_version()
        && let Some(named) = manifest.data_format.as_ref().filter(|format| format.version != actual)
    {
        faults.push(format!("it names data file version {}, but its files are of {actual}", named.version));
    }
    for segment in manifest.indices.iter().filter(|segment| !segment.is_system()) {
        if !manifest.has_reliable_coverage() || segment.metadata().fragment_bitmap.is_empty() {
            faults.push(format!(
                "it has no reliable record of the fragments that the index {:?} covers; a commit by pylance mends that",
                segment.name()
            ));
        }
    }
    faults.into_iter().map(|fault| Error::corrupt(storage.describe(snapshot.path()), fault)).collect()
}

/// Returns the number of files checked.
async fn check_fragment(view: View, fragment: Fragment) -> Result<usize> {
    let entry = view.decode(&fragment)?;
    for file in &entry.files {
        let (storage, path) = view.data_file(file)?;
        check_size(&storage, &path, file.file_size_bytes).await?;
    }
    let reader = FragmentReader::open(&view, &fragment, view.schema()).await?;
    let live = u64::from(reader.physical_rows()) - reader.deleted().len();
    if let Some((_, recorded)) = recorded_live_rows(&view, &fragment).filter(|(_, recorded)| *recorded != live) {
        return Err(view.corrupt(format!("it counts {recorded} rows in fragment {}, which has {live}", entry.id)));
    }
    Ok(entry.files.len() + usize::from(entry.deletion_file.is_some()))
}

/// Returns the number of files checked. Their contents are not read.
async fn check_segment(storage: &Storage, segment: &Index) -> Result<usize> {
    segment.coverage()?;
    if segment.is_system() {
        return Ok(0);
    }
    let directory = format!("{INDICES_DIR}/{}", segment.uuid()?);
    for file in &segment.metadata().files {
        check_size(storage, &storage.path(&format!("{directory}/{}", file.path))?, file.size_bytes).await?;
    }
    if !segment.metadata().files.is_empty() {
        return Ok(segment.metadata().files.len());
    }
    let directory = storage.path(&directory)?;
    match storage.list(&directory).await?.len() {
        0 => Err(Error::not_found(Subject::File, storage.describe(&directory))),
        files => Ok(files),
    }
}
