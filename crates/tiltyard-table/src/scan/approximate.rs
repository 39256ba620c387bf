//! Nearest neighbours through a vector index: it picks candidates, and the exact search ranks them.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};
use tiltyard_index::{Metric, VectorQuery};

use super::nearest::{Neighbour, Search, closer, keep_nearest};
use super::plan::Plan;
use crate::fragment::{address, deleted_rows, fragment_of};
use crate::index;
use crate::index::VectorIndex;
use crate::partitioned::Member;
use crate::sql::{ColumnPath, Predicate};
use crate::view::View;

const DEFAULT_PROBES: usize = 20;
const DEFAULT_REFINE: usize = 10;
/// A filter that leaves no more rows than this has them all compared, since they may lie in any partition.
const FEW_ROWS: u64 = 1024;
const PARTITIONS_AT_ONCE: usize = 8;

/// How hard [`Scan::nearest_approximate`](crate::Scan::nearest_approximate) looks. More is slower, and misses less.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct Approximate {
    metric: Option<Metric>,
    probes: Option<usize>,
    refine: Option<usize>,
}

impl Approximate {
    /// The default is that of the column's index, or else L2. An index of another metric is not used.
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric: Some(metric), ..self }
    }

    /// How many partitions of each segment are searched, 20 by default. More are if those have too few rows.
    pub fn probes(self, probes: usize) -> Self {
        Self { probes: Some(probes), ..self }
    }

    /// How many candidates are read and compared for each row that is wanted: by default 10 with IVF_PQ, and else 1.
    pub fn refine(self, refine: usize) -> Self {
        Self { refine: Some(refine), ..self }
    }

    /// All partitions must measure alike, whichever have the index.
    pub(super) async fn with_metric_for(self, view: &View, column: &ColumnPath) -> Result<Self> {
        let mut metric = self.metric.or(index::recipe_metric(view, column)?);
        for member in view.members().iter().filter(|member| !member.version.manifest().indices.is_empty()) {
            if metric.is_none() {
                metric = VectorIndex::find(&member.view(view)?, column, None).await?.map(|index| index.metric);
            }
        }
        Ok(self.metric(metric.unwrap_or_default()))
    }

    /// Searches each of the view's partitions through its own index.
    pub(super) async fn run_in_partitions(
        self,
        view: &View,
        filter: Option<&Predicate>,
        column: ColumnPath,
        vector: &[f32],
        limit: usize,
    ) -> Result<Vec<Neighbour>> {
        let (members, mut nearest) = (view.members(), Vec::new());
        let search = async |member: &Member| {
            let plan = Plan::new(&member.view(view)?).filter(filter.cloned(), true).await?;
            let found = self.run(plan, column.clone(), vector, limit, true).await?;
            let ids: HashMap<u64, u64> = member.ids().collect();
            let in_view = |(distance, row): Neighbour| {
                Some((distance, address(*ids.get(&fragment_of(row).into())? as u32, row as u32)))
            };
            Ok::<Vec<Neighbour>, Error>(found.into_iter().filter_map(in_view).collect())
        };
        let mut searches =
            stream::iter(0..members.len()).map(|at| search(&members[at])).buffer_unordered(PARTITIONS_AT_ONCE);
        while let Some(found) = searches.try_next().await? {
            nearest.extend(found);
            keep_nearest(&mut nearest, limit);
        }
        nearest.sort_by(closer);
        Ok(nearest)
    }

    pub(super) async fn run(
        self,
        plan: Plan,
        column: ColumnPath,
        vector: &[f32],
        limit: usize,
        use_index: bool,
    ) -> Result<Vec<Neighbour>> {
        if self.probes == Some(0) || self.refine == Some(0) {
            return Err(Error::invalid_input("probes and refine must be at least 1"));
        }
        let view = plan.view.clone();
        let index = if use_index || self.metric.is_none() {
            VectorIndex::find(&view, &column, self.metric).await?
        } else {
            None
        };
        let metric = index.as_ref().map(|index| index.metric).or(self.metric).unwrap_or_default();
        let search = Search::new(column, vector, metric, limit)?;
        let Some(index) = index.filter(|_| use_index) else { return search.run(vec![plan]).await };
        let covered = index.covered();
        let rows = limit.saturating_mul(self.refine.unwrap_or(if index.is_quantized { DEFAULT_REFINE } else { 1 }));
        let query = VectorQuery { vector, rows, probes: self.probes.unwrap_or(DEFAULT_PROBES), admits: &|_| true };
        let indexed = plan.clone().only_fragments(&covered);
        let candidates = if plan.filter.is_some() {
            let matching = addresses(indexed).await?;
            let admits = |address| matching.contains(address);
            if matching.len() <= FEW_ROWS {
                matching
            } else {
                index.candidates(VectorQuery { admits: &admits, ..query }).await?
            }
        } else {
            let mut deleted = HashMap::new();
            for work in indexed.work() {
                deleted.insert(work.fragment.id(), deleted_rows(&view, &work.fragment).await?);
            }
            let admits = |address: u64| {
                deleted.get(&u64::from(fragment_of(address))).is_some_and(|rows| !rows.contains(address as u32))
            };
            index.candidates(VectorQuery { admits: &admits, ..query }).await?
        };
        let all: RoaringBitmap = plan.work().iter().filter_map(|work| u32::try_from(work.fragment.id()).ok()).collect();
        search.run(vec![Plan::new(&view).only_rows(candidates), plan.only_fragments(&(all - covered))]).await
    }
}

async fn addresses(plan: Plan) -> Result<RoaringTreemap> {
    let add = async |mut all: RoaringTreemap, rows: RoaringTreemap| {
        all |= rows;
        Ok(all)
    };
    let morsels = plan.no_columns().map(|morsel| Ok(morsel.addresses().values().iter().collect()));
    morsels.try_fold(RoaringTreemap::new(), add).await
}
