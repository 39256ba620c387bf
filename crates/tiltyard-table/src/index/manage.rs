//! The index methods of [`Dataset`].

use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, StagedFiles};
use tiltyard_format::Index;

use super::inventory::{Named, fragment_ids};
use super::job::Settings;
use super::publish::{Edit, publish};
use super::upkeep::{Goal, Keep};
use super::{IndexJob, IndexSummary, Indexed, NewIndex, Segment, VectorModel, partitioned};
use crate::Dataset;
use crate::view::View;
use crate::write::check_writable;

const NO_SEGMENTS: &str = "its indices are built whole, each partition's by itself";

impl Dataset {
    /// Every index of this version, of any type, by name. No file is read, so a partitioned table needs
    /// [`Self::list_indices`].
    pub fn indices(&self) -> Result<Vec<IndexSummary>> {
        let view = self.view();
        refuse_partitioned(&view, "its indices are listed by `list_indices`")?;
        let live = fragment_ids(view.manifest());
        Named::all(&view).iter().map(|index| index.summary(&live)).collect()
    }

    /// Like [`Self::indices`], for a partitioned table too. Its partitions' fragments are numbered from 0, in order.
    pub async fn list_indices(&self) -> Result<Vec<IndexSummary>> {
        if self.is_partitioned() { partitioned::list(&self.view()).await } else { self.indices() }
    }

    /// The ids of this version's fragments, to share out among the workers of a scan or of [`Self::build_segment`].
    /// A partitioned table counts as one.
    pub fn fragment_ids(&self) -> Vec<u32> {
        if self.is_partitioned() { vec![0] } else { fragment_ids(self.view().manifest()).iter().collect() }
    }

    /// Builds an index over all rows and commits it. It replaces one of the same name, column and type.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use tiltyard_table::arrow::array::{Int64Array, RecordBatch};
    /// # use tiltyard_commit::{Storage, Table};
    /// # use tiltyard_table::Dataset;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..10_000)) as _)])?;
    /// let dataset = Dataset::create(Table::new(Storage::memory()), rows).await?;
    /// dataset.create_index("id").await?;
    ///
    /// let scan = dataset.scan().filter("id BETWEEN 10 AND 19");
    /// assert_eq!(scan.count().await?, 10);
    /// assert_eq!(scan.explain().await?.searches[0].pages_read, 1);
    /// # Ok(()) }
    /// ```
    pub fn create_index(&self, index: impl Into<NewIndex>) -> IndexJob<Indexed> {
        self.pursue(Goal::Create(index.into()))
    }

    /// Trains the model of a vector index, for the workers of a build to [share](NewIndex::model).
    pub fn train_index(&self, index: NewIndex) -> IndexJob<VectorModel> {
        IndexJob::new(self, |dataset, settings| async move {
            let view = dataset.view().reach_all().await?;
            index.trained(&settings.builder, &view, &index.resolve(&view)?.1).await
        })
    }

    /// Builds one segment of an index over these fragments, without committing it.
    ///
    /// A vector index that is given no model takes that of the index of its name, if it fits the parameters. Otherwise it
    /// trains one on the whole table, and so the same one as every worker on this version.
    pub fn build_segment(
        &self,
        index: impl Into<NewIndex>,
        fragments: impl IntoIterator<Item = u32>,
    ) -> IndexJob<Segment> {
        let (index, fragments) = (index.into(), RoaringBitmap::from_iter(fragments));
        IndexJob::new(self, |dataset, settings| async move {
            let (base, view) = dataset.current();
            check_writable(view.storage(), &base)?;
            refuse_partitioned(&view, NO_SEGMENTS)?;
            let (name, _) = index.resolve(&view)?;
            if let Some(unknown) = (&fragments - fragment_ids(view.manifest())).min() {
                let (version, table) = (view.manifest().version, view.storage());
                return Err(Error::invalid_input(format!("version {version} of {table} has no fragment {unknown}")));
            }
            let index = index.continuing(&view, &name).await?.blueprint(&settings.builder, &view).await?;
            let files = StagedFiles::new(view.storage());
            files.unless_failed(settings.builder.build(&view, &files, &index, &fragments).await).await
        })
    }

    /// Makes a [`Segment`] of an index of any type that another program has written to `_indices/<uuid>/`.
    ///
    /// It must have been built from this handle's version, and state its name, UUID, fields, details and coverage.
    pub async fn adopt_segment(&self, index: Index) -> Result<Segment> {
        refuse_partitioned(&self.view(), NO_SEGMENTS)?;
        Segment::adopt(&self.view(), index).await
    }

    /// Adds `segments` to their indices, which may be new, in one version.
    ///
    /// Segments that overlap each other, or one already in the index, are refused. Fragments that were compacted or
    /// whose column was rewritten since the build are left uncovered. Committing the same segments again does nothing.
    pub fn commit_segments(&self, segments: impl IntoIterator<Item = Segment>) -> IndexJob<Indexed> {
        let segments = segments.into_iter().collect();
        IndexJob::new(self, move |dataset, settings| publish_given(dataset, segments, Edit::Add, settings))
    }

    /// Like [`Self::commit_segments`], but `segments` take the place of all that their indices had.
    pub fn replace_segments(&self, segments: impl IntoIterator<Item = Segment>) -> IndexJob<Indexed> {
        let segments = segments.into_iter().collect();
        IndexJob::new(self, move |dataset, settings| publish_given(dataset, segments, Edit::Replace, settings))
    }

    /// Brings an index to full coverage with one new segment, and removes the segments that answer for nothing. A vector
    /// index keeps its model.
    pub fn update_index(&self, name: &str) -> IndexJob<Indexed> {
        self.pursue(Goal::Complete { name: Some(name.to_owned()), keep: Keep::UsableSegments })
    }

    /// [`Self::update_index`] for every index of [a kind that we build](crate::IndexKind), in one version.
    pub fn update_indices(&self) -> IndexJob<Indexed> {
        self.pursue(Goal::Complete { name: None, keep: Keep::UsableSegments })
    }

    /// Like [`Self::update_indices`], but the new segment takes in those of any size of which there are many.
    pub(crate) fn update_indices_in_tiers(&self) -> IndexJob<Indexed> {
        self.pursue(Goal::Complete { name: None, keep: Keep::SparseTiers })
    }

    /// Makes an index one segment with full coverage, so that a lookup reads one page instead of one per segment.
    pub fn merge_index(&self, name: &str) -> IndexJob<Indexed> {
        self.pursue(Goal::Complete { name: Some(name.to_owned()), keep: Keep::OnlyAWholeSegment })
    }

    /// Removes an index of any type. Its files stay until cleanup removes the versions that have it.
    pub fn drop_index(&self, name: &str) -> IndexJob<Indexed> {
        let name = name.to_owned();
        IndexJob::new(self, |dataset, settings| async move {
            let (base, view) = dataset.current();
            if view.is_partitioned() {
                return partitioned::drop_index(&dataset, &name, settings).await;
            }
            Named::get(&view, &name)?;
            publish(dataset, base, None, vec![Edit::Drop(name)], settings).await
        })
    }

    fn pursue(&self, goal: Goal) -> IndexJob<Indexed> {
        IndexJob::new(self, |dataset, settings| async move {
            match dataset.is_partitioned() {
                true => partitioned::pursue(&dataset, goal, settings).await,
                false => publish(dataset.clone(), dataset.snapshot(), Some(goal), Vec::new(), settings).await,
            }
        })
    }
}

/// Commits a caller's segments. Their files stay whatever happens, since the caller may try again.
async fn publish_given(
    dataset: Dataset,
    mut segments: Vec<Segment>,
    edit: fn(Vec<Segment>) -> Edit,
    settings: Settings,
) -> Result<Indexed> {
    let Some(built_on) = segments.iter().map(Segment::built_on).max() else {
        return Err(Error::invalid_input("there are no index segments to commit"));
    };
    refuse_partitioned(&dataset.view(), NO_SEGMENTS)?;
    let storage = dataset.table().storage();
    futures::future::try_join_all(segments.iter().map(|segment| segment.check_files(storage))).await?;
    let mut base = dataset.snapshot();
    if built_on > base.version() {
        base = dataset.table().latest_after(&base).await?;
    }
    segments.sort_by(|one, other| one.name().cmp(other.name()));
    let by_index = segments.chunk_by(|one, other| one.name() == other.name());
    let edits: Vec<_> = by_index.map(|segments| edit(segments.to_vec())).collect();
    publish(dataset, base, None, edits, settings).await
}

fn refuse_partitioned(view: &View, why: &str) -> Result<()> {
    if view.is_partitioned() { Err(Error::unsupported(format!("the table is partitioned, so {why}"))) } else { Ok(()) }
}
