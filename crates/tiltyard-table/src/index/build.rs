//! Feeds a column to a kind of index, and describes the segment that it writes.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::AsArray;
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Result, StagedFiles};
use tiltyard_format::{Fragment, Index, pb};
use tiltyard_index::{Chunk, Chunks, Family, Format, Ivf, Kind, Resources, Training};

use super::files::Directory;
use super::inventory::{self, family, holds_row_ids};
use super::segment::Segment;
use crate::fragment::{address, row_counts};
use crate::lineage::columns::ROW_ID;
use crate::progress::Observer;
use crate::scan::Plan;
use crate::sql::ColumnPath;
use crate::view::View;

const DEFAULT_MEMORY_BYTES: usize = 256 << 20;

/// What a build may use, and whom it tells.
#[derive(Debug, Clone)]
pub(super) struct Builder {
    pub(super) resources: Resources,
    pub(super) observer: Observer,
}

impl Default for Builder {
    fn default() -> Self {
        let resources = Resources { memory_bytes: DEFAULT_MEMORY_BYTES, spill_directory: std::env::temp_dir() };
        Self { resources, observer: Observer::default() }
    }
}

/// What the segments of one index have in common.
pub(super) struct Blueprint {
    pub(super) name: String,
    pub(super) key: ColumnPath,
    pub(super) kind: Arc<dyn Kind>,
    /// A segment that the new one is to stand beside.
    pub(super) sibling: Option<Index>,
}

impl Builder {
    /// Writes a segment over `fragments`.
    pub(super) async fn build(
        &self,
        view: &View,
        staged: &StagedFiles,
        index: &Blueprint,
        fragments: &RoaringBitmap,
    ) -> Result<Segment> {
        let Blueprint { name, key, kind, sibling } = index;
        let metadata = pb::IndexMetadata {
            fields: vec![inventory::field(view, key)?.id],
            name: name.to_owned(),
            dataset_version: view.manifest().version,
            ..Default::default()
        };
        let (directory, started) = (Directory::create(view, staged)?, view.storage().env().clock().now());
        let mut format = kind.format();
        format.version = sibling.as_ref().and_then(|it| it.metadata().index_version).unwrap_or_else(|| {
            // Beside stable row ids, the first version of each kind that has a choice holds those, and the next addresses.
            format.version.max(view.manifest().has_stable_row_ids().into())
        });
        let described = || describe(metadata.clone(), &directory, format.clone(), sibling.as_ref(), started);
        let (plan, by_id) = (Plan::new(view).only_fragments(fragments), holds_row_ids(view, &described()));
        let rows = match by_id {
            // A deleted row may share its id with a live one.
            true => entries(plan, key, true, &self.observer, None)?,
            // Deleted rows are indexed too, so that the segment depends on data files alone and outlives a restore.
            false => chunks(plan.with_deleted_rows(), key, &self.observer, recorded_rows(view, fragments))?,
        };
        kind.write(key.data_type(), rows, &directory, &self.resources).await?;
        let segment = described().with_coverage(Some(fragments))?;
        if by_id { Segment::adopt(view, segment).await } else { Segment::new(view, segment) }
    }

    /// Trains on a sample of the live rows, which is the same for everyone who reads this version.
    pub(super) async fn train(&self, view: &View, key: &ColumnPath, training: Training) -> Result<Ivf> {
        let mut fragments = Vec::new();
        for (id, fragment) in inventory::fragments_among(view.manifest(), &inventory::fragment_ids(view.manifest())) {
            fragments.push((id, row_counts(view, &fragment).await?.0 as usize));
        }
        let rows = fragments.iter().map(|(_, rows)| rows).sum();
        let (mut positions, mut sample, mut start) =
            (training.sample(key.data_type(), rows)?.into_iter().peekable(), RoaringTreemap::new(), 0);
        for (id, rows) in fragments {
            let within = std::iter::from_fn(|| positions.next_if(|position| *position < start + rows));
            sample.extend(within.map(|position| address(id, (position - start) as u32)));
            start += rows;
        }
        let sampled = Some(sample.len());
        let sample = chunks(Plan::new(view).only_rows(sample), key, &self.observer, sampled)?;
        training.train(key.data_type(), rows, sample, chunks(Plan::new(view), key, &self.observer, None)?).await
    }
}

/// The keys of the rows of `plan`. Nothing is read or reported until they are asked for.
pub(super) fn chunks<'a>(
    plan: Plan,
    key: &ColumnPath,
    observer: &'a Observer,
    total: Option<u64>,
) -> Result<Chunks<'a>> {
    entries(plan, key, false, observer, total)
}

/// The same, and `by_id` with stable row ids in the place of the addresses.
fn entries<'a>(
    plan: Plan,
    key: &ColumnPath,
    by_id: bool,
    observer: &'a Observer,
    total: Option<u64>,
) -> Result<Chunks<'a>> {
    let (plan, key, mut pass) =
        (plan.columns([key.root()].into_iter().chain(by_id.then_some(ROW_ID)))?, key.clone(), None);
    let chunks = plan.map(move |rows| {
        let addresses = if by_id { rows.batch.column(1).as_primitive().clone() } else { rows.addresses() };
        Ok(Chunk { keys: key.extract(&rows.batch)?, addresses })
    });
    Ok(chunks
        .inspect_ok(move |chunk| pass.get_or_insert_with(|| observer.start(total)).advance(chunk.keys.len()))
        .boxed())
}

/// `metadata` with what is particular to the segment that has been written to `directory`.
pub(super) fn describe(
    metadata: pb::IndexMetadata,
    directory: &Directory,
    format: Format,
    sibling: Option<&Index>,
    started: SystemTime,
) -> Index {
    let mut metadata = pb::IndexMetadata {
        uuid: Some(pb::Uuid { uuid: directory.id.as_bytes().to_vec() }),
        index_details: sibling.and_then(|sibling| sibling.metadata().index_details.clone()),
        index_version: Some(format.version),
        created_at: started.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_millis() as u64),
        files: directory.files(),
        base_id: None,
        ..metadata
    };
    let details = metadata.index_details.get_or_insert_default();
    if details.type_url.is_empty() {
        details.type_url = format.type_url.to_owned();
    }
    // A vector index's details hold what its owner asked for. Those of other kinds describe the files.
    if sibling.and_then(family) != Some(Family::Vector) {
        details.value = format.details;
    }
    metadata.into()
}

fn recorded_rows(view: &View, ids: &RoaringBitmap) -> Option<u64> {
    let rows = |fragment: &Fragment| fragment.physical_rows().ok().filter(|rows| *rows > 0);
    let fragments = inventory::fragments_among(view.manifest(), ids);
    fragments.values().try_fold(0_u64, |sum, fragment| sum.checked_add(rows(fragment)?))
}
