//! The cleanup of a partitioned table.

use super::{CleanupPolicy, CleanupReport};
use crate::storage::side_by_side;
use crate::{Result, Snapshot, Subject, Table};

impl Table {
    /// A partition's version is replaced no sooner than the anchor's that it belongs to, so an age means the same to
    /// both. A number of versions is of the anchor's.
    pub(super) async fn clean_up_with_partitions(
        &self,
        known: Option<&Snapshot>,
        policy: CleanupPolicy,
    ) -> Result<CleanupReport> {
        if self.storage().partitions().is_none() {
            return self.clean_up(known, policy).await;
        }
        let latest = match known {
            Some(known) => self.latest_after(known).await?,
            None => self.latest().await?,
        };
        let oldest = (latest.version() + 1).saturating_sub(policy.keep_last as u64).min(policy.keep_from);
        let partitions = self.all_partitions().await?;
        let heads = side_by_side(partitions.iter().map(Self::latest_if_exists).collect()).await?;
        // The anchor comes first, so that none of its versions outlasts its partitions', and vouches for `heads`.
        let mut total = self.clean_up(Some(&latest), policy).await?;
        let existing = partitions.iter().zip(heads).filter_map(|(partition, head)| Some((partition, head?)));
        let cleanups = existing.map(|(partition, head)| async move {
            let needed = match partition.as_of(self, oldest).await {
                Err(error) if error.is_not_found(Subject::Version) => None,
                needed => needed?,
            };
            let policy = policy.keep_last(1).keep_from(needed.as_ref().map_or(1, Snapshot::version));
            partition.clean_up(Some(&head), policy).await
        });
        for report in side_by_side(cleanups.collect()).await? {
            total.versions += report.versions;
            total.files += report.files;
            total.bytes += report.bytes;
        }
        Ok(total)
    }
}
