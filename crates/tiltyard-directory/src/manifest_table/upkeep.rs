//! Keeps `__manifest` small: each commit adds two files to it.

use std::fmt::Debug;
use std::time::Duration;

use futures::future::BoxFuture;
use tiltyard_commit::{CleanupReport, Error, MaintenancePolicy, Operation, Result, Snapshot, Transaction};

use super::ManifestTable;

/// Whoever commits one of every so many versions looks whether a cleanup is due.
const VERSIONS_BETWEEN_LOOKS: u64 = 256;

/// Runs the work that a commit should not wait for.
pub trait Background: Debug + Send + Sync {
    /// Starts `work`, which may be cut off at any point.
    fn spawn(&self, work: BoxFuture<'static, ()>);
}

impl ManifestTable {
    pub(crate) async fn clean_up_if_due(&self, head: &Snapshot) -> Result<Option<CleanupReport>> {
        match MaintenancePolicy::of(head)?.cleanup {
            Some(policy) if self.table.is_cleanup_due(head, policy).await? => {
                self.table.as_sole_maintainer(self.table.cleanup_after(head, policy)).await
            }
            _ => Ok(None),
        }
    }

    pub(crate) async fn keep_for(&self, age: Duration) -> Result<()> {
        let head =
            self.head().await?.ok_or_else(|| Error::invalid_input("the catalog is empty: create a table first"))?;
        let change = Operation::update_config(MaintenancePolicy::keeping(age));
        self.table.commit(Transaction::new(Some(&head), change)).await.map(drop)
    }

    pub(super) fn look_after(&self, committed: &Snapshot) {
        let is_our_turn = committed.version().is_multiple_of(VERSIONS_BETWEEN_LOOKS);
        let Some(background) = self.background.as_ref().filter(|_| is_our_turn) else { return };
        let (this, head) = (self.clone(), committed.clone());
        background.spawn(Box::pin(async move {
            if let Err(error) = this.clean_up_if_due(&head).await {
                tracing::warn!(%error, "the catalog's old records were not cleaned up");
            }
        }));
    }
}
