//! Compaction, index updates and cleanup, each when the table's policy says that it is due.

use std::fmt;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use tiltyard_commit::{CleanupReport, MaintenancePolicy, Result};

use crate::partitioned::Layout;
use crate::write::check_writable;
use crate::{Compaction, Dataset, index};

/// A compaction can fill the next tier. Beside busy writers one is always due, so this many is all that a call does.
const MAX_COMPACTIONS: usize = 4;

/// What [`Dataset::maintain`] would work on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Due {
    /// The number of fragments to rewrite.
    pub fragments: usize,
    /// The indices that lack rows.
    pub indices: Vec<String>,
    /// Whether there are old versions to remove.
    pub cleanup: bool,
}

impl Due {
    /// Whether there is anything to do.
    pub fn any(&self) -> bool {
        *self != Self::default()
    }
}

impl fmt::Display for Due {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks =
            [("compaction", self.fragments > 0), ("index update", !self.indices.is_empty()), ("cleanup", self.cleanup)];
        let due: Vec<_> = tasks.into_iter().filter_map(|(task, is_due)| is_due.then_some(task)).collect();
        f.write_str(&if due.is_empty() { "nothing".to_owned() } else { due.join(", ") })
    }
}

/// What [`Dataset::maintain`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Maintained {
    /// Something was due, but another maintainer is at work on the table.
    pub left_to_another: bool,
    /// The fragments that it replaced.
    pub fragments_removed: usize,
    /// The fragments that took their place.
    pub fragments_added: usize,
    /// The rows that it rewrote.
    pub rows_rewritten: u64,
    /// The index segments that it built for rows that lacked one.
    pub segments_added: usize,
    /// What it removed.
    pub cleanup: CleanupReport,
}

impl Dataset {
    /// What is due at the handle's version, by the table's [policy](MaintenancePolicy). Nothing is written.
    pub async fn maintenance_due(&self) -> Result<Due> {
        let policy = MaintenancePolicy::of(&self.snapshot())?;
        let mut due = self.due_by(&policy).await?;
        if !self.is_partitioned() {
            return Ok(due);
        }
        let (layout, policy) = (&Layout::of(self.snapshot().manifest())?, &policy);
        let of_one = |partition: Self| async move {
            let mut due = partition.due_by(policy).await?;
            if policy.update_indices {
                due.indices.extend(index::lacking(&partition, layout).await?.into_iter().map(|(name, _)| name));
            }
            Ok(due)
        };
        for own in self.on_each_partition(|partition| of_one(partition).boxed()).await? {
            due.fragments += own.fragments;
            due.indices.extend(own.indices);
            due.cleanup |= own.cleanup;
        }
        due.indices.sort();
        due.indices.dedup();
        Ok(due)
    }

    /// In this table's own files.
    async fn due_by(&self, policy: &MaintenancePolicy) -> Result<Due> {
        let ((version, view), mut due) = (self.current(), Due::default());
        if policy.compact {
            due.fragments = self.compaction_by(policy).fragments_due().await?;
        }
        if policy.update_indices {
            due.indices = index::behind(&view).await?;
        }
        if let Some(cleanup) = policy.cleanup {
            due.cleanup = self.table().is_cleanup_due(&version, cleanup).await?;
        }
        Ok(due)
    }

    /// Does what is due at the latest version: compacts, updates indices and cleans up. It is safe beside writers, and
    /// costs a few reads if nothing is due.
    ///
    /// Fragments are merged once 16 are of a like size, so a row is rewritten a logarithmic number of times.
    pub fn maintain(&self) -> BoxFuture<'_, Result<Maintained>> {
        async move {
            let latest = self.fork();
            latest.catch_up().await?;
            let due = latest.maintenance_due().await?;
            if !due.any() {
                return Ok(Maintained::default());
            }
            check_writable(self.table().storage(), &latest.snapshot())?;
            let done = self.table().as_sole_maintainer(latest.do_what_is_due(self, &due)).await?;
            Ok(done.unwrap_or(Maintained { left_to_another: true, ..Maintained::default() }))
        }
        .boxed()
    }

    /// `asker` moves along with each commit.
    async fn do_what_is_due(&self, asker: &Self, due: &Due) -> Result<Maintained> {
        // The last holder of the lease may have done it all.
        self.catch_up().await?;
        let (policy, mut done) = (MaintenancePolicy::of(&self.snapshot())?, Maintained::default());
        for _ in (0..MAX_COMPACTIONS).filter(|_| policy.compact) {
            let compacted = self.compaction_by(&policy).await?;
            if compacted.version.is_none() {
                break;
            }
            asker.advance(&self.snapshot());
            done.fragments_removed += compacted.fragments_removed;
            done.fragments_added += compacted.fragments_added;
            done.rows_rewritten += compacted.rows;
        }
        // What is due in a partitioned table is not seen in its anchor.
        let in_partitions = |is_due| self.is_partitioned() && is_due;
        if policy.update_indices
            && (in_partitions(!due.indices.is_empty()) || !index::behind(&self.view()).await?.is_empty())
        {
            done.segments_added = self.update_indices_in_tiers().await?.segments_added;
            asker.advance(&self.snapshot());
        }
        // All that may have taken long, and the policy may keep more by now.
        self.catch_up().await?;
        if let Some(cleanup) = MaintenancePolicy::of(&self.snapshot())?.cleanup
            && (in_partitions(due.cleanup) || self.table().is_cleanup_due(&self.snapshot(), cleanup).await?)
        {
            done.cleanup = self.table().cleanup_after(&self.snapshot(), cleanup).await?;
        }
        Ok(done)
    }

    /// Moves to the latest version of this very table, and not of a later one in its place.
    async fn catch_up(&self) -> Result<()> {
        let latest = self.table().latest_after(&self.snapshot()).await?;
        self.view().at(&latest)?;
        self.advance(&latest);
        Ok(())
    }

    fn compaction_by(&self, policy: &MaintenancePolicy) -> Compaction {
        let compaction = policy.target_rows.into_iter().fold(self.compact().in_tiers(), Compaction::target_rows);
        policy.min_deleted_fraction.into_iter().fold(compaction, Compaction::min_deleted_fraction)
    }
}
