//! Lets a writer that keeps losing ask the others to wait. It is a courtesy: no guarantee rests on it.

use std::time::Duration;

use futures::future::join_all;

use super::table_commit::TableCommit;
use crate::head::Observed;
use crate::{Backoff, Result};

/// How long a writer waits for another's turn before it takes that writer for dead.
const PATIENCE: Duration = Duration::from_secs(1);
const LOSSES_BEFORE_ASKING: u32 = 4;

/// Whether this commit has asked for a turn on its tables.
#[derive(Default)]
pub(super) struct FairnessHint {
    asked: bool,
}

impl FairnessHint {
    pub(super) fn is_ours(&self) -> bool {
        self.asked
    }

    /// Waits while it is someone else's turn, keeping `heads` fresh.
    pub(super) async fn yield_to_others(
        &self,
        parts: &[TableCommit],
        heads: &mut [Observed],
        backoff: &Backoff,
    ) -> Result<()> {
        for (part, observed) in parts.iter().zip(heads).filter(|_| !self.asked) {
            let Some(first_seen) = observed.turn.clone() else { continue };
            let env = part.storage().env();
            let started = env.moment();
            while observed.turn.is_some() && env.since(started) < PATIENCE && !backoff.remaining().is_zero() {
                env.sleep_up_to((env.since(started) / 2).max(Duration::from_millis(2))).await;
                *observed = part.observe(observed.head.clone()).await?;
            }
            if observed.turn == Some(first_seen) && env.since(started) >= PATIENCE {
                part.storage().discard(&[part.storage().fairness_hint_path()]).await;
            }
        }
        Ok(())
    }

    /// Asks for a turn once the commit has lost for much longer than an attempt takes.
    pub(super) async fn ask_if_starving(&mut self, parts: &[TableCommit], backoff: &Backoff, attempt_took: Duration) {
        let too_long = attempt_took.saturating_mul(30).clamp(PATIENCE / 10, PATIENCE);
        if backoff.failures() < LOSSES_BEFORE_ASKING || backoff.elapsed() < too_long {
            return;
        }
        // Asking again after every loss renews a turn that the others have given up on.
        let requests = parts.iter().map(|part| async {
            let token = part.storage().env().uuid().to_string();
            part.storage().create(&part.storage().fairness_hint_path(), token).await.is_ok()
        });
        self.asked |= join_all(requests).await.contains(&true);
    }

    pub(super) async fn end(self, parts: &[TableCommit]) {
        let releases = parts.iter().filter(|_| self.asked);
        join_all(releases.map(|part| async { part.storage().discard(&[part.storage().fairness_hint_path()]).await }))
            .await;
    }
}
