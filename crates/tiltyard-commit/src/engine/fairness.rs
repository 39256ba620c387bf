//! Lets a writer that keeps losing ask the others to wait. It is a courtesy: no guarantee of safety rests on it.
//!
//! The holder renews its file every 250 ms. Others remove it after a second without a renewal, or at once if a version
//! is two seconds younger than it.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};

use super::Staging;
use super::table_commit::TableCommit;
use crate::bounded::join_all;
use crate::head::Observed;
use crate::{Backoff, QueuePlace, Result, Storage};

/// How long a writer waits for a turn that is not renewed, before it takes its holder for dead.
const PATIENCE: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_millis(250);
const LOSSES_BEFORE_ASKING: u32 = 4;
/// How long a writer stands in a disk's queue, before it races those ahead.
const QUEUEING: Duration = Duration::from_millis(250);

/// Whether this commit has a turn on its tables.
pub(super) struct FairnessHint {
    tables: Vec<Storage>,
    asked: bool,
    /// Its job has taken one, and will end it.
    is_lent: bool,
}

impl FairnessHint {
    /// The writers of a table that it has `only_read` can starve it too.
    pub(super) fn new<'a>(parts: &'a [TableCommit], only_read: impl Iterator<Item = &'a Storage>) -> Self {
        let tables = parts.iter().map(TableCommit::storage).chain(only_read).cloned().collect();
        Self { tables, asked: false, is_lent: parts.iter().any(|part| part.table.has_turn) }
    }

    pub(super) fn is_ours(&self) -> bool {
        self.asked || self.is_lent
    }

    /// Waits for other writers, keeping `heads` fresh. What it returns holds later ones back.
    pub(super) async fn let_others_go_first(
        &self,
        parts: &[TableCommit],
        heads: &mut [Observed],
        backoff: &Backoff,
    ) -> Result<Option<Box<dyn Send>>> {
        if heads.iter().all(|observed| observed.turn.is_none()) {
            let place = self.line_up(parts, heads).await?;
            // Someone may have taken a turn meanwhile.
            if heads.iter().all(|observed| observed.turn.is_none()) {
                return Ok(place);
            }
        }
        self.wait_out_turns(parts, heads, backoff).await?;
        self.line_up(parts, heads).await
    }

    /// Half of the time left is kept for the commit.
    async fn wait_out_turns(&self, parts: &[TableCommit], heads: &mut [Observed], backoff: &Backoff) -> Result<()> {
        let reserve = backoff.remaining() / 2;
        for (part, observed) in
            parts.iter().zip(heads).filter(|(_, observed)| !self.is_ours() && observed.turn.is_some())
        {
            let env = part.storage().env();
            let (started, mut renewed) = (env.moment(), env.moment());
            while observed.turn.is_some() && backoff.remaining() > reserve {
                if env.since(renewed) >= PATIENCE || has_been_passed_over(observed) {
                    release(part.storage()).await;
                    break;
                }
                env.sleep_up_to((env.since(started) / 2).clamp(Duration::from_millis(2), RENEWAL)).await;
                let before = std::mem::replace(observed, part.observe(observed.head.clone()).await?);
                if before.turn != observed.turn {
                    renewed = env.moment();
                }
            }
        }
        Ok(())
    }

    /// Waits for the other processes' commits, on a disk where a lost race would cost a sync.
    async fn line_up(&self, parts: &[TableCommit], heads: &mut [Observed]) -> Result<Option<Box<dyn Send>>> {
        let ([part], [observed], false) = (parts, heads, self.is_ours()) else { return Ok(None) };
        let (storage, versions) = (part.storage(), part.storage().versions_dir());
        let Some(disk) = storage.file_system() else { return Ok(None) };
        let (place, has_waited) = match select(disk.line_up(&versions), storage.env().clock().sleep(QUEUEING)).await {
            Either::Left((None, _)) => (None, false),
            Either::Left((Some(QueuePlace { guard, has_waited }), _)) => (Some(guard), has_waited),
            Either::Right(_) => (None, true),
        };
        if has_waited {
            *observed = part.observe(observed.head.clone()).await?;
        }
        Ok(place)
    }

    /// Asks for a turn once the commit has lost for much longer than an attempt takes.
    pub(super) async fn ask_if_starving(&mut self, backoff: &Backoff, attempt_took: Duration) {
        let too_long = attempt_took.saturating_mul(30).clamp(PATIENCE / 10, PATIENCE);
        if self.is_lent || backoff.failures() < LOSSES_BEFORE_ASKING || backoff.elapsed() < too_long {
            return;
        }
        // Asking again after every loss renews a turn that the others have given up on.
        self.asked |= join_all(self.tables.iter().map(ask)).await.contains(&true);
    }

    pub(super) async fn end(self) {
        join_all(self.tables.iter().filter(|_| self.asked).map(release)).await;
    }
}

async fn ask(table: &Storage) -> bool {
    table.create(&table.fairness_hint_path(), table.env().uuid().to_string()).await.is_ok()
}

/// Whether others have given up on the turn, by the storage's own clock. It may be one that cannot be deleted.
fn has_been_passed_over(observed: &Observed) -> bool {
    let later = observed
        .previous
        .as_ref()
        .zip(observed.turn.as_ref())
        .map(|(version, turn)| version.last_modified - turn.last_modified);
    // Some disks keep times to two seconds only.
    later.and_then(|later| later.to_std().ok()).is_some_and(|later| later > PATIENCE * 2)
}

async fn release(table: &Storage) {
    briefly(table, table.delete_once(&table.fairness_hint_path())).await;
}

/// Some services limit how often one name can change, and their clients then wait and repeat the request.
async fn briefly(table: &Storage, request: impl Future) {
    match table.capabilities().synchronous {
        true => _ = request.await,
        false => _ = select(pin!(request), table.env().clock().sleep(RENEWAL)).await,
    }
}

/// After a conflict, asks for a turn that lasts while the job is staged again, if it would hardly win without one.
pub(super) async fn take_turn(tables: &mut [Staging], backoff: &Backoff, attempt_took: Duration) {
    if !turns(tables).is_empty() || attempt_took >= PATIENCE / 10 || backoff.failures() >= LOSSES_BEFORE_ASKING {
        // Asking again renews a turn that the others have given up on.
        let wanted = tables.iter_mut().filter(|staging| staging.base().is_some());
        join_all(wanted.map(|staging| async { staging.table.has_turn |= ask(staging.files.storage()).await })).await;
    }
}

/// The tables on which the job has its turn.
pub(super) fn turns(tables: &[Staging]) -> Vec<Storage> {
    tables.iter().filter(|staging| staging.table.has_turn).map(|staging| staging.files.storage().clone()).collect()
}

/// Runs `work`, and meanwhile shows that the holder of `turns` is alive.
pub(super) async fn renewing<T>(turns: Vec<Storage>, work: impl Future<Output = T>) -> T {
    let Some(env) = turns.first().map(Storage::env) else { return work.await };
    let mut work = pin!(work);
    // Each token has another length, since some disks keep times to two seconds only.
    for length in (1..64).cycle() {
        if let Either::Left((result, _)) = select(&mut work, env.clock().sleep(RENEWAL)).await {
            return result;
        }
        let renewals = turns.iter().map(|table| async move {
            table.write_advisory(&table.fairness_hint_path(), "+".repeat(length).into()).await.ok();
        });
        // A renewal is seen through, so that none lands after the turn has ended.
        if let Either::Left((result, renewals)) = select(&mut work, pin!(join_all(renewals))).await {
            briefly(&turns[0], renewals).await;
            return result;
        }
    }
    work.await
}

pub(super) async fn end_turn(tables: &[Staging]) {
    join_all(turns(tables).iter().map(release)).await;
}
