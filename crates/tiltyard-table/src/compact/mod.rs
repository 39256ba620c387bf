//! Compaction: rewriting small and mostly-deleted fragments.

mod groups;

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use roaring::RoaringBitmap;
use serde::Serialize;
use tiltyard_commit::{CommitOptions, Error, IndexUpdate, Job, Operation, Result, Staging};
use tiltyard_format::Fragment;

use self::groups::{Candidate, Group, is_full, pack};
pub(crate) use self::groups::{FAN_IN, tier};
use crate::fragment::row_counts;
use crate::index::Remapper;
use crate::partitioned::only_describing;
use crate::progress::{Observer, Progress};
use crate::scan::Plan;
use crate::table_files::transaction;
use crate::view::{Uncommitted, View};
use crate::write::{DEFAULT_ROWS_PER_FILE, Scratch, check_writable, data_files};
use crate::{Dataset, lineage};

/// After this many conflicts, a fragment that other writers change is left as it is, so that they cannot starve us.
/// After more, they are changing many, and groups shrink so that some get through.
const PATIENCE: u32 = 2;

/// A compaction that has not started, from [`Dataset::compact`]. Set options on it, then `.await` it.
///
/// It streams, and is safe beside writers: work on a fragment that they change is redone. Indices are remapped in the
/// same commit, after one that reserves the new fragments' ids. Fragments are merged where the same indices cover them.
/// Their rows keep their order, and move behind the other rows. Fragments under an index of a kind that Tiltyard does
/// not build are left as they are, since their rows would leave it.
#[derive(Debug, Clone)]
#[must_use = "a compaction does nothing until it is awaited"]
pub struct Compaction {
    dataset: Dataset,
    target_rows: u64,
    min_deleted_fraction: f64,
    rewrite_all: bool,
    rewrite_indexed: bool,
    in_tiers: bool,
    options: CommitOptions,
    observer: Observer,
}

/// What a compaction did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Compacted {
    /// The version that it made, or `None` if there was nothing to do.
    pub version: Option<u64>,
    /// The fragments that it replaced.
    pub fragments_removed: usize,
    /// The fragments that took their place.
    pub fragments_added: usize,
    /// The fragments that it left as they were because other writers kept changing them.
    pub fragments_skipped: usize,
    /// The fragments that it would have rewritten, but left as they were because an index that it cannot remap covers them.
    pub fragments_indexed: usize,
    /// The rows that it rewrote.
    pub rows: u64,
}

/// What has been done so far, which outlives a conflict.
struct Work {
    asked: Compaction,
    /// The version that was last worked on.
    view: View,
    scratch: Option<Scratch>,
    done: Vec<Group>,
    skipped: HashSet<u64>,
    max_group_rows: u64,
    conflicts: u32,
    outcome: Compacted,
}

impl Compaction {
    pub(crate) fn new(dataset: Dataset) -> Self {
        let (options, observer) = Default::default();
        Self {
            dataset,
            target_rows: DEFAULT_ROWS_PER_FILE,
            min_deleted_fraction: 0.1,
            rewrite_all: false,
            rewrite_indexed: false,
            in_tiers: false,
            options,
            observer,
        }
    }

    /// Merges fragments into ones of up to this many rows. The default is 2^20.
    pub fn target_rows(self, target_rows: u64) -> Self {
        Self { target_rows, ..self }
    }

    /// Rewrites a fragment of any size once this share of its rows is deleted, from 0 to 1. The default is 0.1.
    pub fn min_deleted_fraction(self, min_deleted_fraction: f64) -> Self {
        Self { min_deleted_fraction, ..self }
    }

    /// Whether to rewrite every fragment, which frees the space of dropped columns and of all deleted rows.
    pub fn rewrite_all(self, rewrite_all: bool) -> Self {
        Self { rewrite_all, ..self }
    }

    /// Whether to rewrite fragments under an index that cannot be remapped. Their rows leave it, until it is updated.
    pub fn rewrite_indexed(self, rewrite_indexed: bool) -> Self {
        Self { rewrite_indexed, ..self }
    }

    /// Sets the terms of the commit.
    pub fn options(self, options: CommitOptions) -> Self {
        Self { options, ..self }
    }

    /// Calls `callback` after each batch of rows.
    pub fn progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(callback), ..self }
    }

    /// Merges only fragments of a like size, and only once there are enough of them.
    pub(crate) fn in_tiers(self) -> Self {
        Self { in_tiers: true, ..self }
    }

    /// The number of fragments that it would rewrite.
    pub(crate) async fn fragments_due(self) -> Result<usize> {
        let work = Work::new(self);
        let indices = Remapper::new(&work.view).await?;
        let candidates = work.candidates(&indices).await?;
        let free = candidates.iter().filter(|one| !is_among(&one.fragment, &indices.opaque));
        Ok(pack(free, work.max_group_rows).iter().map(|group| group.old.len()).sum())
    }

    async fn run_on_partitions(self) -> Result<Compacted> {
        only_describing(&self.options)?;
        let each = self.dataset.on_each_partition(|dataset| Self { dataset, ..self.clone() }.into_future()).await?;
        Ok(each.into_iter().fold(Compacted::default(), |total, one| Compacted {
            version: total.version.or(one.version.map(|_| self.dataset.version())),
            fragments_removed: total.fragments_removed + one.fragments_removed,
            fragments_added: total.fragments_added + one.fragments_added,
            fragments_skipped: total.fragments_skipped + one.fragments_skipped,
            fragments_indexed: total.fragments_indexed + one.fragments_indexed,
            rows: total.rows + one.rows,
        }))
    }

    async fn run(self) -> Result<Compacted> {
        if self.target_rows == 0 || !(0.0..=1.0).contains(&self.min_deleted_fraction) {
            return Err(Error::invalid_input(
                "a compaction needs a target of at least one row and a deleted fraction from 0 to 1",
            ));
        }
        if self.dataset.is_partitioned() {
            return self.run_on_partitions().await;
        }
        let (dataset, options) = (self.dataset.clone(), self.options.clone());
        let (base, view) = dataset.current();
        let mut work = Work { view, ..Work::new(self) };
        let committed = dataset.run_job(&mut work, base, options).await?;
        let mut outcome = Compacted { version: committed.as_ref().map(|committed| committed.version), ..work.outcome };
        for group in work.done.iter().filter(|_| committed.as_ref().is_some_and(|committed| !committed.already_applied))
        {
            outcome.fragments_removed += group.old.len();
            outcome.fragments_added += group.new.len();
            outcome.rows += group.rows;
        }
        Ok(outcome)
    }
}

#[async_trait]
impl Job for Work {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<tiltyard_commit::Plan> {
        let table = &mut tables[0];
        check_writable(self.view.storage(), table.existing()?)?;
        let view = self.view.at(table.existing()?)?;
        let indices = Remapper::new(&view).await?;
        let spared = if self.asked.rewrite_indexed { RoaringBitmap::new() } else { indices.opaque.clone() };
        if self.scratch.is_some() {
            self.keep_what_holds(&view, &spared, &indices)?;
        }
        self.view = view.clone();

        let candidates = self.candidates(&indices).await?;
        let groups = pack(candidates.iter().filter(|one| !is_among(&one.fragment, &spared)), self.max_group_rows);
        let wanted = pack(candidates.iter(), self.max_group_rows);
        self.outcome.fragments_indexed =
            wanted.iter().flat_map(|group| &group.old).filter(|old| is_among(old, &spared)).count();
        self.outcome.fragments_skipped = self.skipped.len();

        let scratch = self.scratch.get_or_insert_with(|| Scratch::new(table.files()));
        let mut pass = self.asked.observer.start(Some(groups.iter().map(|group| group.rows).sum()));
        for mut group in groups {
            let mut morsels = Plan::new(&view).fragments(group.old.clone()).morsels();
            let mut writer = scratch.writer(view.schema(), view.file_version()?, self.asked.target_rows);
            while let Some(morsel) = morsels.try_next().await? {
                writer.write(&morsel.batch).await?;
                pass.advance(morsel.batch.num_rows());
            }
            group.new = lineage::inherit_live(&view, &group.old, writer.into_fragments().await?).await?;
            // Dictionaries whose keys ran out can split the rows as they were.
            if group.is_wasteful || group.new.len() < group.old.len() {
                self.done.push(group);
            }
        }

        self.done.sort_by_key(|group| group.old.first().map(Fragment::id));
        let is_indexed = self.done.iter().flat_map(|group| &group.old).any(|old| !indices.covering(old).is_empty());
        let remapped = if is_indexed { self.remap(table, &indices).await? } else { IndexUpdate::default() };
        let groups = self.done.iter().map(|group| (group.old.iter().map(Fragment::id).collect(), group.new.clone()));
        let files = data_files(&self.done.iter().flat_map(|group| group.new.clone()).collect::<Vec<_>>())?;
        let rewrite =
            transaction(table.base(), Operation::rewrite_and_reindex(groups.collect(), remapped), view.cache());
        let rewrite = self.scratch.get_or_insert_with(|| Scratch::new(table.files())).attach(rewrite, &files).await?;
        Ok(tiltyard_commit::Plan::from_iter((!self.done.is_empty()).then_some(rewrite)))
    }
}

impl Work {
    fn new(asked: Compaction) -> Self {
        let (view, max_group_rows, (done, skipped, outcome)) =
            (asked.dataset.view(), asked.target_rows, Default::default());
        Self { asked, view, scratch: None, done, skipped, max_group_rows, conflicts: 0, outcome }
    }

    /// Writes the segments as they are once the groups are committed, which takes the ids of the new fragments.
    async fn remap(&self, table: &mut Staging, indices: &Remapper<'_>) -> Result<IndexUpdate> {
        let Self { asked, view, done, .. } = self;
        let count = done.iter().map(|group| group.new.len() as u32).sum();
        let mut ids = table.reserve_fragment_ids(count).await?;
        let mut numbered = Vec::new();
        for group in done {
            numbered
                .push(group.new.iter().zip(&mut ids).map(|(new, id)| new.with_id(id)).collect::<Result<Vec<_>, _>>()?);
        }
        let mut manifest = view.manifest().clone();
        manifest.fragments = numbered.iter().flatten().cloned().collect();
        let unsent = self.scratch.as_ref().map(Scratch::unsent).unwrap_or_default();
        let after = View::staged(
            view.storage(),
            Uncommitted { manifest, deleted: Default::default(), unsent },
            view.schema(),
            view.cache(),
        );
        let groups: Vec<_> = done.iter().zip(&numbered).map(|(group, new)| (&group.old[..], &new[..])).collect();
        indices.carry(&groups, &after, table.files(), &asked.observer).await
    }

    /// The fragments that may be worth rewriting and are not yet dealt with, by class and in table order.
    async fn candidates(&self, indices: &Remapper<'_>) -> Result<Vec<Candidate>> {
        let Self { asked, view, .. } = self;
        let done: HashSet<u64> = self.done.iter().flat_map(|group| &group.old).map(Fragment::id).collect();
        let mut candidates = Vec::new();
        for fragment in view.manifest().fragments.iter() {
            if done.contains(&fragment.id()) || self.skipped.contains(&fragment.id()) {
                continue;
            }
            let (physical, live_rows) = row_counts(view, &fragment).await?;
            let deleted = physical - live_rows;
            let is_wasteful =
                asked.rewrite_all || deleted > 0 && deleted as f64 >= asked.min_deleted_fraction * physical as f64;
            let is_small =
                if asked.in_tiers { !is_full(live_rows, asked.target_rows) } else { live_rows < asked.target_rows };
            if is_small || is_wasteful {
                let class = (indices.covering(&fragment), (asked.in_tiers && !is_wasteful).then(|| tier(live_rows)));
                candidates.push(Candidate { class, fragment, live_rows, is_wasteful });
            }
        }
        candidates.sort_by(|one, other| one.class.cmp(&other.class));
        Ok(candidates)
    }

    /// Forgets the groups that are no longer true of `latest`.
    fn keep_what_holds(&mut self, latest: &View, spared: &RoaringBitmap, indices: &Remapper<'_>) -> Result<()> {
        self.conflicts += 1;
        let now: HashMap<u64, Fragment> =
            latest.manifest().fragments.iter().map(|fragment| (fragment.id(), fragment)).collect();
        let has_changed = |old: &Fragment| now.get(&old.id()) != Some(old);
        if self.conflicts > PATIENCE {
            let lost = self.done.iter().filter(|group| group.old.iter().any(has_changed));
            self.max_group_rows = lost.map(|group| group.rows / 2).max().unwrap_or(self.max_group_rows);
        }
        if self.conflicts >= PATIENCE {
            let changed = self.done.iter().flat_map(|group| &group.old).filter(|old| has_changed(old));
            self.skipped.extend(changed.map(Fragment::id).filter(|id| now.contains_key(id)));
        }
        let same_columns =
            self.view.schema().is_part_of(latest.schema()) && self.view.file_version()? == latest.file_version()?;
        self.done
            .retain(|group| same_columns && !group.old.iter().any(|old| has_changed(old) || is_among(old, spared)));
        self.done
            .retain(|group| group.old.windows(2).all(|pair| indices.covering(&pair[0]) == indices.covering(&pair[1])));
        Ok(())
    }
}

fn is_among(fragment: &Fragment, ids: &RoaringBitmap) -> bool {
    u32::try_from(fragment.id()).is_ok_and(|id| ids.contains(id))
}

impl IntoFuture for Compaction {
    type Output = Result<Compacted>;
    type IntoFuture = BoxFuture<'static, Result<Compacted>>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}
