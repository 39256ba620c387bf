//! Finds out whether reads of one version would give the same on a later one.
//!
//! Only the rows that have gone and the rows that have come are read. They are compared by value, so a compaction is no
//! change, nor is an update of columns that a read did not use.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use futures::TryStreamExt;
use tiltyard_commit::{Error, ReadCheck, Result, Snapshot, Storage, Subject};
use tiltyard_partition::Group;

use super::redo::{Delta, has_same_columns};
use crate::cache::Cache;
use crate::partitioned::possible;
use crate::reads::Read;
use crate::scan::{Morsel, Plan, unworkable};
use crate::view::View;

/// Reads of one version of a table.
pub(super) struct ReadSet {
    storage: Storage,
    cache: Arc<Cache>,
    reads: Arc<[Read]>,
    /// The last version on which they were seen to hold. `None` stands for there being no table.
    verified: Mutex<Option<Snapshot>>,
}

impl ReadSet {
    pub(super) fn new(storage: &Storage, cache: &Arc<Cache>, version: Option<&Snapshot>, reads: Vec<Read>) -> Self {
        Self { storage: storage.clone(), cache: cache.clone(), reads: reads.into(), verified: version.cloned().into() }
    }

    pub(super) async fn holds_on(&self, head: Option<&Snapshot>) -> Result<bool> {
        let verified = || self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        let known = verified().clone();
        let holds = match (&known, head) {
            _ if self.reads.is_empty() => true,
            (Some(known), Some(head)) if known.is_same_commit(head) => true,
            (Some(known), Some(head)) => match self.compare(known, head).await {
                // What cleanup has removed cannot be compared, and a filter that fails on a new row no longer gives the same.
                Err(Error::NotFound { what: Subject::File | Subject::Version, .. } | Error::InvalidInput(_)) => false,
                same => same?,
            },
            (known, head) => known.is_none() && head.is_none(),
        };
        if holds {
            *verified() = head.cloned();
        }
        Ok(holds)
    }

    async fn compare(&self, old: &Snapshot, new: &Snapshot) -> Result<bool> {
        let old = View::new(&self.storage, old, self.cache.clone())?;
        let new = old.at(new)?;
        if !has_same_columns(&old, &new) {
            return Ok(false);
        }
        let wanted = |group: &Group| {
            let each = self
                .reads
                .iter()
                .map(|read| read.filter.as_ref().map_or(group.all(), |it| possible(group, it, old.schema())));
            each.fold(!&group.all(), |any, one| &any | &one)
        };
        let (old, new) = futures::try_join!(old.reach(&wanted), new.reach(&wanted))?;
        let delta = Delta::between(&old, &new).await?;
        let (lost, gained) = (delta.plans_of_lost(&old), [delta.plan(&new)]);
        let (matches, now) = futures::try_join!(self.count_matches(&lost), self.count_matches(&gained))?;
        if matches != now {
            return Ok(false);
        }
        let hasher = RandomState::new();
        for (read, matches) in self.reads.iter().zip(matches) {
            if matches > 0
                && read.columns.as_ref().is_none_or(|columns| !columns.is_empty())
                && digest(&lost, read, &hasher).await? != digest(&gained, read, &hasher).await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For each read, in one pass.
    async fn count_matches(&self, plans: &[Plan]) -> Result<Vec<u64>> {
        let filters = self.reads.iter().filter_map(|read| read.filter.as_ref());
        let columns: BTreeSet<&String> = filters.flat_map(|filter| filter.columns()).collect();
        let mut totals = vec![0; self.reads.len()];
        for plan in plans {
            let reads = self.reads.clone();
            let mut counts = plan.clone().columns(&columns)?.map(move |Morsel { offsets, batch, .. }| {
                let count = |read: &Read| match &read.filter {
                    Some(filter) => filter.evaluate(&batch).map(|matches| matches.true_count()),
                    None => Ok(offsets.len()),
                };
                reads.iter().map(count).collect::<Result<Vec<_>>>()
            });
            while let Some(counts) = counts.try_next().await? {
                totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count as u64);
            }
        }
        Ok(totals)
    }
}

/// Of the rows that `read` gives, in any order.
async fn digest(plans: &[Plan], read: &Read, hasher: &RandomState) -> Result<u64> {
    let mut sum = 0u64;
    for plan in plans {
        let plan = read.columns.iter().try_fold(plan.clone(), Plan::columns)?;
        let hasher = hasher.clone();
        let mut sums = plan.filter(read.filter.clone(), false).await?.map(move |Morsel { batch, .. }| {
            let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
            let rows = RowConverter::new(fields.collect()).and_then(|rows| rows.convert_columns(batch.columns()));
            Ok(rows.map_err(unworkable)?.iter().map(|row| hasher.hash_one(row.data())).fold(0, u64::wrapping_add))
        });
        while let Some(part) = sums.try_next().await? {
            sum = sum.wrapping_add(part);
        }
    }
    Ok(sum)
}

#[async_trait]
impl ReadCheck for ReadSet {
    async fn holds(&self, _: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        self.holds_on(head).await
    }
}

impl std::fmt::Debug for ReadSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReadSet")
            .field("table", &self.storage)
            .field("reads", &self.reads.len())
            .finish_non_exhaustive()
    }
}
