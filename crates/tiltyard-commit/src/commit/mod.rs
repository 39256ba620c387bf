//! The commit loop, for one table or several: look at the heads, check for conflicts, build, publish, and go round
//! again after a lost race.

mod apply;
pub(crate) mod deletions;
pub(crate) mod indices;
mod lineage;
mod part;
mod prepared;
mod publish;
mod record;
mod turn;
mod upgrade;
mod validate;

use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use tokio::sync::MutexGuard;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;
use uuid::Uuid;

pub use lineage::Resolution;
use part::Part;
pub use prepared::publish_prepared;
use publish::{Bid, Race};
use turn::Turn;

use crate::layout::GUARD_WINDOW;
use crate::maintenance::fence::Pin;
use crate::observe::Observed;
use crate::state::{self, Applied};
use crate::{Committed, Conflict, Env, Error, Intent, Result, Snapshot, Subject, Table, Transaction};

const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Commits one transaction on each of several tables, all or nothing. Results come in the order given.
///
/// The tables must share one [`ManifestStore`](crate::ManifestStore) that takes that many. Each transaction is rebased
/// as if it were alone, and a conflict on any table fails them all. Give them all the same idempotency key, or none.
pub async fn commit_together(transactions: Vec<(Table, Transaction)>) -> Result<Vec<Committed>> {
    let tables: Vec<&Table> = transactions.iter().map(|(table, _)| table).collect();
    let Some(first) = tables.first() else { return Ok(Vec::new()) };
    publish::check_together(&tables)?;
    let env = first.storage().env().clone();
    let id = env.uuid();
    let span = tracing::info_span!("commit", transaction = %id, table = %first.storage(), tables = tables.len());

    let parts = transactions.into_iter().map(|(table, transaction)| Part::new(table, transaction, id));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    async {
        let mut turn = Turn::default();
        let result = match parts.as_mut_slice() {
            [part] if part.transaction.options.detached => detach(part, id).await.map(|committed| vec![committed]),
            all if all.iter().any(|part| part.transaction.options.detached) => {
                return Err(Error::invalid_input("a commit over several tables cannot be detached"));
            }
            all => contend(all, &env, id, &mut turn).await,
        };
        turn.end(&parts).await;
        if !result.as_ref().is_err_and(Error::may_have_committed) {
            let landed = result.as_ref().is_ok_and(|all| all.iter().all(|committed| !committed.already_applied));
            join_all(parts.into_iter().map(|part| part.tidy(landed))).await;
        }
        result
    }
    .instrument(span)
    .await
}

pub(crate) async fn alone(table: &Table, transaction: Transaction) -> Result<Committed> {
    let commit = commit_together(vec![(table.clone(), transaction)]).boxed();
    let committed = match table.storage().local_store() {
        Some(disk) => disk.drive(commit.in_current_span().with_current_subscriber()).await,
        None => commit.await,
    };
    committed?.pop().ok_or_else(|| table.not_found())
}

async fn contend(parts: &mut [Part], env: &Env, id: Uuid, turn: &mut Turn) -> Result<Vec<Committed>> {
    let tables: Vec<Table> = parts.iter().map(|part| part.table.clone()).collect();
    let Some(first) = tables.first() else { return Ok(Vec::new()) };
    let prepared = join_all(parts.iter().map(|part| part.prepare(Intent::Commit)));
    let (prepared, (_queues, heads)) = futures::join!(prepared, queue_and_observe(&tables, parts));
    prepared.into_iter().collect::<Result<()>>()?;
    let mut heads = heads?;

    let mut backoff = first.retry_policy().start(env);
    loop {
        turn.yield_to_others(parts, &mut heads, &backoff).await?;
        let started = env.moment();
        let span = tracing::debug_span!("attempt", number = backoff.failures() + 1);
        let winners = match attempt(parts, &mut heads, id).instrument(span).await? {
            Race::Won(committed) => return Ok(committed),
            Race::Lost(winners) => winners,
        };

        // The more often we lose, the more writers there must be, and the longer it takes to give each a go.
        let took = env.since(started);
        let wait = if turn.is_ours() { Duration::ZERO } else { took.saturating_mul(backoff.failures()) };
        if !backoff.wait_up_to(wait.min(LONGEST_WAIT)).await {
            return Err(Error::contended(first.storage(), backoff.failures()));
        }
        turn.ask_if_starving(parts, &backoff, took).await;
        let guesses = winners.into_iter().zip(heads).map(|(winner, observed)| winner.or(observed.head));
        heads = try_join_all(parts.iter().zip(guesses).map(|(part, guess)| part.observe(guess))).await?;
    }
}

/// Waits for this process's other commits through the same handles, then looks for the heads.
async fn queue_and_observe<'a>(
    tables: &'a [Table],
    parts: &[Part],
) -> (Vec<MutexGuard<'a, ()>>, Result<Vec<Observed>>) {
    // One order for all, so that two commits never wait for each other.
    let mut in_order: Vec<&Table> = tables.iter().collect();
    in_order.sort_by_key(|table| table.storage().url());
    let (mut queues, mut waited) = (Vec::new(), false);
    for table in in_order {
        let free = table.shared.queue.try_lock().ok();
        waited |= free.is_none();
        queues.push(match free {
            Some(queue) => queue,
            None => table.shared.queue.lock().await,
        });
    }

    let heads = parts.iter().map(|part| async move {
        // The commit ahead of us has just made the head. If someone was faster since, that costs one lost race.
        let read_version = part.transaction.base.as_ref().map_or(1, Snapshot::version);
        let fresh = part.table.last_seen().filter(|seen| {
            part.storage().env().at_most_since(seen.at) < GUARD_WINDOW / 2
                && seen.head.as_ref().is_some_and(|head| head.version() > read_version)
                && part.transaction.options.expected_version.is_none()
        });
        match fresh.filter(|_| waited && !part.table.always_guards()) {
            Some(seen) => Ok(seen),
            None => part.observe(None).await,
        }
    });
    (queues, try_join_all(heads).await)
}

async fn attempt(parts: &mut [Part], heads: &mut [Observed], id: Uuid) -> Result<Race> {
    if let Some(committed) = already_applied(parts, heads, id).await? {
        return Ok(Race::Won(committed));
    }
    let proposals = join_all(parts.iter_mut().zip(&*heads).map(|(part, seen)| part.propose(seen.head.as_ref()))).await;
    let mut bids = Vec::new();
    for ((part, seen), proposal) in parts.iter().zip(&*heads).zip(proposals) {
        match proposal {
            Ok((proposal, snapshot)) => bids.push(Bid::new(&part.table, proposal, snapshot, seen)),
            // Cleanup removes a head's files once a later version has done without them.
            Err(error) if error.is_not_found(Subject::File) && has_moved(part, seen).await? => {
                return Ok(Race::Lost(vec![None; parts.len()]));
            }
            Err(error) => return Err(error),
        }
    }
    publish::publish(&bids).await
}

async fn has_moved(part: &Part, seen: &Observed) -> Result<bool> {
    let now = part.observe(seen.head.clone()).await?;
    Ok(now.head.as_ref().map(Snapshot::version) != seen.head.as_ref().map(Snapshot::version))
}

/// The result of a commit whose keys or sequence numbers the tables have already.
async fn already_applied(parts: &[Part], heads: &mut [Observed], id: Uuid) -> Result<Option<Vec<Committed>>> {
    let mut applied = recognize(parts, heads).await?;
    if applied.iter().all(|applied| *applied == Applied::None) {
        return Ok(None);
    }
    if parts.len() > 1 {
        // The heads were not read at one moment. Read now, they all show a commit that one of them showed.
        heads.clone_from_slice(&try_join_all(parts.iter().map(|part| part.table.observe_decided())).await?);
        applied = recognize(parts, heads).await?;
    }

    let (mut committed, mut having, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for ((part, seen), applied) in parts.iter().zip(&*heads).zip(applied) {
        let table = part.storage();
        match (applied, seen.head.clone()) {
            (Applied::Some(version), _) => {
                let reason = "it applied some of this commit's keys or sequence numbers, but not all";
                return Err(Conflict::retryable(table, version, reason).into());
            }
            (Applied::All(version), Some(snapshot)) => {
                // Its writer may not have got as far as syncing it.
                table.sync_directory_of(snapshot.path()).await?;
                let already_applied = state::journal_version(snapshot.manifest(), id).is_none();
                committed.push(Committed { version, snapshot, already_applied });
                having.push(table.to_string());
            }
            (_, Some(snapshot)) if state::has_forgotten_keys(snapshot.manifest()) => {
                committed.push(Committed { version: snapshot.version(), snapshot, already_applied: true });
            }
            _ => missing.push(table.to_string()),
        }
    }
    match (having.is_empty(), missing.is_empty()) {
        (true, _) => Ok(None),
        (false, true) => Ok(Some(committed)),
        (false, false) => Err(Error::PartiallyApplied { applied: having, missing }),
    }
}

async fn recognize(parts: &[Part], heads: &[Observed]) -> Result<Vec<Applied>> {
    try_join_all(parts.iter().zip(heads).map(|(part, seen)| part.recognize(seen.head.as_ref()))).await
}

/// A detached version has a random number, so there is no race to win.
async fn detach(part: &mut Part, id: Uuid) -> Result<Committed> {
    let (table, base) = (part.table.clone(), part.transaction.base.clone());
    let base = base.ok_or_else(|| table.not_found())?;
    if base.naming() != tiltyard_format::Naming::V2 {
        return Err(Error::unsupported("Lance cannot open a table that has V1 manifest names and a detached version"));
    }
    part.prepare(Intent::Maintain).await?;
    let (stored, pin) = Pin::hold(&table, base.version()).await?;
    let result = async {
        part.recognize(Some(&stored)).await?;
        let (proposal, snapshot) = part.propose(Some(&base)).await?;
        match table.storage().fill(&proposal.path, &proposal.payload).await {
            Ok(_) => Ok(Committed { version: proposal.version, snapshot, already_applied: false }),
            Err(cause) => Err(publish::outcome_unknown(&table, id, proposal.version, cause)),
        }
    }
    .await;
    if !result.as_ref().is_err_and(Error::may_have_committed) {
        pin.release().await;
    }
    result
}
