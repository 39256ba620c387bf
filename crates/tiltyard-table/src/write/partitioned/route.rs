//! Writes rows into their partitions. All are sorted first, so too many partitions are refused before any file is written.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::{Error, Result, Table};
use tiltyard_format::{Fragment, Schema};
use tiltyard_partition::{Partition, Share, Spec, Splitter, values_of};
use tokio::task::spawn_blocking;

use super::{room_for_partitions, too_many_for_store};
use crate::codec::FileVersion;
use crate::partitioned::{Formula, MAX_PARTITIONS_PER_WRITE};
use crate::scan::{Plan, leading_rows};
use crate::schema::TableSchema;
use crate::task::spawn;
use crate::write::draft::Draft;
use crate::write::input::Written;
use crate::write::{FragmentSet, Scratch};

/// A larger batch is sorted in pieces.
const PIECE_BYTES: u64 = 16 << 20;
/// Partitions are written side by side for as long as their rows take no more than this.
const WRITING_BYTES: usize = 128 << 20;
const PARTITIONS_AT_ONCE: usize = 32;

/// Where the routed fragments of a write are.
#[derive(Debug, Default)]
pub(in crate::write) struct Routes {
    /// By the name of each one's first file.
    by_file: HashMap<String, Arc<Route>>,
    /// By the partition's name below the table.
    tables: HashMap<Vec<String>, Table>,
    /// The rows that the last staging has routed at its end, and what became of them.
    last: Option<(Loose, Vec<Fragment>)>,
}

/// New fragments that are in no partition, each with its deleted rows; and the columns and the spec of then.
type Loose = (Vec<(Fragment, Option<RoaringBitmap>)>, Schema, Arc<Spec>);

#[derive(Debug)]
pub(super) struct Route {
    pub(super) spec: Arc<Spec>,
    pub(super) partition: Partition,
    pub(super) table: Table,
}

impl Routes {
    pub(super) fn of(&self, fragment: &Fragment) -> Result<Option<&Arc<Route>>> {
        Ok(fragment.decode()?.files.first().and_then(|file| self.by_file.get(&file.path)))
    }

    fn add(&mut self, fragment: &Fragment, route: &Arc<Route>) -> Result<()> {
        self.by_file.extend(fragment.decode()?.files.into_iter().take(1).map(|file| (file.path, route.clone())));
        Ok(())
    }
}

/// Takes rows that have some of the table's columns.
pub(in crate::write) struct Router {
    spec: Arc<Spec>,
    /// Away while it sorts.
    sorting: Option<(Splitter, Vec<Formula>)>,
    room: usize,
}

impl Router {
    pub(in crate::write) async fn new(draft: &Draft<'_>) -> Result<Self> {
        let (layout, room) = (draft.layout()?, room_for_partitions(draft.columns()).await?);
        let (spec, formulas) = (layout.spec()?.clone(), layout.formulas(draft.schema())?);
        Ok(Self {
            sorting: Some((Splitter::new(spec.clone(), room.min(MAX_PARTITIONS_PER_WRITE)), formulas)),
            spec,
            room,
        })
    }

    pub(in crate::write) async fn push(&mut self, mut rows: RecordBatch) -> Result<()> {
        let (mut splitter, formulas) = self.sorting.take().ok_or_else(interrupted)?;
        let sorted = spawn_blocking(move || {
            while rows.num_rows() > 0 {
                let count = leading_rows(&rows, PIECE_BYTES);
                let piece = rows.slice(0, count);
                let values = formulas.iter().map(|formula| formula.of_rows(&piece)).collect::<Result<Vec<_>>>()?;
                if !splitter.push(piece, &values)? {
                    return Ok(None);
                }
                rows = rows.slice(count, rows.num_rows() - count);
            }
            Ok::<_, Error>(Some((splitter, formulas)))
        });
        self.sorting = Some(sorted.await.map_err(Error::internal)??.ok_or_else(|| too_many(self.room))?);
        Ok(())
    }

    /// Writes the rows, which have the columns of `schema`.
    pub(in crate::write) async fn write(self, draft: &mut Draft<'_>, schema: &TableSchema) -> Result<Vec<Fragment>> {
        let (splitter, _) = self.sorting.ok_or_else(interrupted)?;
        let shares = spawn_blocking(|| splitter.finish()).await.map_err(Error::internal)??;
        let routes =
            draft.plan_routes(&self.spec, shares.iter().map(|share| share.partition.clone()).collect()).await?;
        draft.check_room(&routes, self.room).await?;
        let largest = shares.iter().map(|share| share.bytes).max().unwrap_or(0);
        let (version, rows_per_file) = (draft.file_version()?, draft.options.max_rows_per_file);
        let mut writes = Vec::new();
        for (share, route) in shares.into_iter().zip(&routes) {
            let storage = route.table.storage();
            let scratch = draft.scratch.in_partition(storage, draft.columns().cache().bases.id_of(storage));
            writes.push((scratch, share, schema.clone()));
        }
        // Every write is waited for even if one fails, so that no file is written after the sweep.
        let writes = stream::iter(writes)
            .map(move |(scratch, share, schema)| spawn(write_share(scratch, share, schema, version, rows_per_file)));
        let written: Vec<_> =
            writes.buffered((WRITING_BYTES / largest.max(1)).clamp(2, PARTITIONS_AT_ONCE)).collect().await;
        let mut all = Vec::new();
        for (fragments, route) in written.into_iter().zip(&routes) {
            for fragment in fragments? {
                draft.scratch.routes.add(&fragment, route)?;
                all.push(fragment);
            }
        }
        Ok(all)
    }
}

async fn write_share(
    mut scratch: Scratch,
    share: Share,
    schema: TableSchema,
    version: FileVersion,
    rows_per_file: u64,
) -> Result<Vec<Fragment>> {
    let (has_spilled, mut batches) = (share.has_spilled(), share.into_batches());
    let mut writer = scratch.writer(&schema, version, rows_per_file);
    loop {
        let read = move || (batches.next(), batches);
        let (batch, rest) = if has_spilled { spawn_blocking(read).await.map_err(Error::internal)? } else { read() };
        let Some(batch) = batch else { return writer.into_fragments().await };
        writer.write(&batch?).await?;
        batches = rest;
    }
}

fn too_many(room: usize) -> Error {
    if room < MAX_PARTITIONS_PER_WRITE {
        return too_many_for_store(room);
    }
    Error::invalid_input(format!(
        "the rows belong to more than {MAX_PARTITIONS_PER_WRITE} partitions, the limit of one write: partition by \
         something coarser, such as a bucket or a month, or write them in parts"
    ))
}

fn interrupted() -> Error {
    Error::internal("the sorting of rows into partitions has failed before")
}

impl Draft<'_> {
    async fn plan_routes(&mut self, spec: &Arc<Spec>, partitions: Vec<Partition>) -> Result<Vec<Arc<Route>>> {
        let (catalog, known) = (self.columns().partitions()?, &self.scratch.routes.tables);
        let plan = async |partition: Partition| {
            let table = match known.get(&partition.parts) {
                Some(table) => table.clone(),
                None => catalog.plan(&partition.parts).await?,
            };
            Ok::<_, Error>(Arc::new(Route { spec: spec.clone(), partition, table }))
        };
        let routes = try_join_all(partitions.into_iter().map(plan)).await?;
        self.scratch.routes.tables.extend(routes.iter().map(|it| (it.partition.parts.clone(), it.table.clone())));
        Ok(routes)
    }

    /// Fails if the changes so far and rows for the `new` routes would make too large a commit.
    async fn check_room(&self, new: &[Arc<Route>], room: usize) -> Result<()> {
        let earlier = self.added.iter().map(|fragment| self.scratch.routes.of(fragment)).collect::<Result<Vec<_>>>()?;
        let routes = earlier.into_iter().flatten().chain(new);
        let mut changed: HashSet<_> = routes.map(|route| route.table.storage().url().clone()).collect();
        if changed.len() > MAX_PARTITIONS_PER_WRITE {
            return Err(too_many(room));
        }
        let losing =
            self.columns().members().iter().filter(|it| it.ids().any(|(_, id)| self.deleted.contains_key(&id)));
        changed.extend(losing.map(|member| member.table.storage().url().clone()));
        // Only an overwrite starts from a view that is no anchor's.
        if !self.base.is_partitioned() && room < MAX_PARTITIONS_PER_WRITE {
            let filled = self
                .base
                .existing_partitions()
                .await?
                .into_iter()
                .filter(|(_, it)| !it.manifest().fragments.is_empty());
            changed.extend(filled.map(|(table, _)| table.storage().url().clone()));
        }
        if changed.len() > room { Err(too_many_for_store(room)) } else { Ok(()) }
    }

    /// Whether these fragments are in the partitions that their rows belong to by now.
    pub(in crate::write) fn are_in_place(&self, fragments: &[Fragment]) -> Result<bool> {
        let spec = self.layout()?.spec()?;
        fragments
            .iter()
            .try_fold(true, |all, one| Ok(all && self.scratch.routes.of(one)?.is_some_and(|it| it.spec == *spec)))
    }

    /// The spec and the partitions of fragments that are in place. `None` unless the table is partitioned.
    pub(in crate::write) fn routes_of(&self, fragments: &[Fragment]) -> Result<Option<(Spec, Vec<Partition>)>> {
        let Some(layout) = &self.layout else { return Ok(None) };
        let routes = fragments.iter().map(|fragment| self.scratch.routes.of(fragment)).collect::<Result<Vec<_>>>()?;
        Ok(Some((Spec::clone(layout.spec()?), routes.into_iter().flatten().map(|it| it.partition.clone()).collect())))
    }

    /// The rows of a worker, who may have written them into partitions.
    pub(in crate::write) async fn take_routed(&mut self, set: &FragmentSet) -> Result<Written> {
        let Some((spec, given)) = &set.partitions else { return Ok(set.written.clone()) };
        let known =
            self.layout.as_ref().and_then(|layout| layout.specs.get(&spec.id)).filter(|known| ***known == *spec);
        let known = known.filter(|_| given.len() == set.fragments().len()).cloned();
        let spec =
            known.ok_or_else(|| Error::invalid_input("a fragment set was written for another partitioned table"))?;
        let values = values_of(&spec, given.iter())?;
        let named =
            (0..given.len()).map(|at| Partition::of(&spec, &Vec::from_iter(values.iter().map(|it| it.slice(at, 1)))));
        let routes = self.plan_routes(&spec, named.collect::<Result<_>>()?).await?;
        let (cache, mut fragments) = (self.columns().cache().clone(), Vec::new());
        for (fragment, route) in set.fragments().iter().zip(&routes) {
            fragments.push(cache.bases.adopt(cache.bases.id_of(route.table.storage()), fragment.decode()?, 0));
            self.scratch.routes.add(fragment, route)?;
        }
        Ok(Written { fragments, ..set.written.clone() })
    }

    /// The new fragments, each in its partition. Any other rows that the changes have added are routed now.
    pub(in crate::write) async fn take_routed_fragments(&mut self) -> Result<Vec<Fragment>> {
        let (mut fragments, mut loose) = (Vec::new(), Vec::new());
        for fragment in &self.added {
            let is_in_place =
                !self.deleted.contains_key(&fragment.id()) && self.are_in_place(std::slice::from_ref(fragment))?;
            if is_in_place { &mut fragments } else { &mut loose }.push(fragment.clone());
        }
        if loose.is_empty() {
            return Ok(fragments);
        }
        let deletions = loose.iter().map(|fragment| (fragment.clone(), self.deleted.get(&fragment.id()).cloned()));
        let rows: Loose = (deletions.collect(), self.fields().clone(), self.layout()?.spec()?.clone());
        let routed = match self.scratch.routes.last.take().filter(|(earlier, _)| *earlier == rows) {
            Some((_, routed)) => routed,
            None => {
                let (view, mut router) = (self.view(), Router::new(self).await?);
                let mut morsels = Plan::new(&view).fragments(loose.clone()).morsels();
                while let Some(morsel) = morsels.try_next().await? {
                    router.push(morsel.batch).await?;
                }
                router.write(self, view.schema()).await?
            }
        };
        loose.iter().for_each(|fragment| drop(self.deleted.remove(&fragment.id())));
        fragments.extend(routed.iter().cloned());
        self.scratch.routes.last = Some((rows, routed));
        Ok(fragments)
    }
}
