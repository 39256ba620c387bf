//! Optimistic concurrency, for one table or several: read the heads, check for conflicts, build the next manifests,
//! publish them, and go round again if another writer was first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::MutexGuard;
use tracing::Instrument;
use uuid::Uuid;

use super::fairness::FairnessHint;
use super::publish::{self, Candidate, Premise, Race};
use super::table_commit::TableCommit;
use super::verify::predecessor_stands;
use super::{Plan, ReadCheck, Staging, partitions, replay};
use crate::bounded::{join_all, try_join_all};
use crate::head::Observed;
use crate::protocol::guard;
use crate::{Committed, Conflict, Error, Result, Snapshot, Subject, Table, Transaction};

const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// One plan on its way into its tables.
struct Commit {
    id: Uuid,
    parts: Vec<TableCommit>,
    /// How many of them are the job's own tables. The others are partitions, which have no keys and get no result.
    own: usize,
    /// For each, the position of its anchor.
    anchors: Vec<Option<usize>>,
    reads: Vec<Read>,
    /// The tables that are read and not written.
    only_read: Vec<Table>,
    /// The version that was last proposed, or 0.
    proposed: Arc<AtomicU64>,
}

struct Read {
    table: Table,
    base: Option<Snapshot>,
    /// The table's place among those that are written, followed by those that are only read.
    place: usize,
    check: Arc<dyn ReadCheck>,
}

pub(super) async fn commit(Plan { writes, reads }: Plan, tables: &[Staging]) -> Result<Vec<Committed>> {
    let staging = |position: usize| {
        tables.get(position).ok_or_else(|| Error::invalid_input("the plan names a table that the job lacks"))
    };
    let mut partitions = Vec::new();
    for (position, transaction) in &writes {
        partitions.extend(staging(*position)?.take_partitions(transaction));
    }
    let (partitions, their_writes): (Vec<Staging>, Vec<Transaction>) = partitions.into_iter().unzip();
    let stagings: Vec<&Staging> = writes.keys().map(|position| staging(*position)).collect::<Result<_>>()?;
    let (own, stagings) = (stagings.len(), Vec::from_iter(stagings.into_iter().chain(&partitions)));
    let written: Vec<&Table> = stagings.iter().map(|staging| &staging.table).collect();
    let Some(storage) = written.first().map(|first| first.storage()) else { return Ok(Vec::new()) };
    let others: BTreeSet<usize> = reads.iter().map(|read| read.0).filter(|read| !writes.contains_key(read)).collect();
    let only_read: Vec<&Table> = others.iter().map(|position| Ok(&staging(*position)?.table)).collect::<Result<_>>()?;
    publish::check_together(&written, &only_read)?;
    let id = storage.env().uuid();
    let span = tracing::info_span!("commit", transaction = %id, table = %storage, tables = written.len());

    let places: BTreeMap<usize, usize> =
        writes.keys().copied().zip(0..).chain(others.iter().copied().zip(written.len()..)).collect();
    let read = |(position, check)| {
        let (table, base) = staging(position).map(|staging| (staging.table.clone(), staging.base().cloned()))?;
        Ok(Read { table, base, place: places[&position], check })
    };
    let reads = reads.into_iter().map(read).collect::<Result<_>>()?;
    let part = |(staging, transaction)| TableCommit::new(staging, transaction, id, written.len() > 1);
    let parts =
        stagings.iter().copied().zip(writes.into_values().chain(their_writes)).map(part).collect::<Result<_>>()?;
    let (anchors, proposed) = (partitions::anchors_among(&written), Arc::new(AtomicU64::new(0)));
    let only_read = only_read.into_iter().cloned().collect();
    let commit = Commit { id, parts, own, anchors, reads, only_read, proposed: proposed.clone() };
    let is_detached = commit.parts.iter().any(|part| part.transaction.options.detached);
    let commit = commit.run().instrument(span);
    let ([table], false) = (written.as_slice(), is_detached) else { return commit.await };
    storage.drive(commit.boxed()).await.map_err(|stalled| match proposed.load(Ordering::SeqCst) {
        0 => stalled,
        version => publish::outcome_unknown(table, id, version, stalled),
    })?
}

impl Commit {
    async fn run(mut self) -> Result<Vec<Committed>> {
        let existing = self.reads.iter().filter(|read| read.place >= self.parts.len() && read.base.is_some());
        let mut turn = FairnessHint::new(&self.parts, existing.map(|read| read.table.storage()));
        let result = match self.parts.as_mut_slice() {
            [part] if part.transaction.options.detached => part.detach().await.map(|committed| vec![committed]),
            all if all.iter().any(|part| part.transaction.options.detached) => {
                return Err(Error::invalid_input("a commit over several tables cannot be detached"));
            }
            _ => self.contend(&mut turn).await,
        };
        turn.end().await;
        let result = match (result, self.parts.as_mut_slice()) {
            (Err(error), [part]) => part.give_up(error).await.map(|committed| vec![committed]),
            (result, _) => result,
        };
        let mut committed = result?;
        committed.truncate(self.own);
        for (position, part) in self.parts.iter().enumerate() {
            let result = committed.get(position).or(committed.get(self.anchors[position].unwrap_or(0)));
            if result.is_some_and(|result| !result.already_applied) {
                part.hand_files_over();
            }
        }
        if let Some(anchor) = self.anchors.iter().flatten().next() {
            partitions::tidy(&self.parts[*anchor].table, self.anchors.iter().flatten().count()).await;
        }
        Ok(committed)
    }

    async fn contend(&mut self, turn: &mut FairnessHint) -> Result<Vec<Committed>> {
        let tables: Vec<Table> = self.parts.iter().map(|part| part.table.clone()).collect();
        let Some(first) = tables.first() else { return Ok(Vec::new()) };
        let prepared = join_all(self.parts.iter().map(|part| part.prepare(part.transaction.intent)));
        let checks = join_all(self.reads.iter().map(|read| read.check.prepare(read.base.as_ref())));
        let (prepared, _, (_queues, heads)) = futures::join!(prepared, checks, queue_and_observe(&tables, &self.parts));
        prepared.into_iter().collect::<Result<()>>()?;
        let (mut heads, env) = (heads?, first.storage().env());

        let mut backoff = first.retry_policy().start(env);
        loop {
            let place = turn.let_others_go_first(&self.parts, &mut heads, &backoff).await?;
            let started = env.moment();
            let span = tracing::debug_span!("attempt", number = backoff.failures() + 1);
            let findings = match self.attempt(&mut heads).instrument(span).await? {
                Race::Won(committed) => return Ok(committed),
                Race::Lost(findings) => findings,
            };
            drop(place);
            self.parts.iter_mut().zip(&findings).for_each(|(part, found)| part.lose(found));

            // The more often we lose, the more writers there must be, and the longer it takes to give each a go.
            let took = env.since(started);
            let wait = if turn.is_ours() { Duration::ZERO } else { took.saturating_mul(backoff.failures()) };
            if !backoff.wait_up_to(wait.min(LONGEST_WAIT)).await {
                return Err(Error::contended(first.storage(), backoff.failures()));
            }
            turn.ask_if_starving(&backoff, took).await;
            let winners = findings.into_iter().map(|found| found.later).chain(std::iter::repeat(None));
            let guesses = winners.zip(heads).map(|(winner, observed)| winner.or(observed.head));
            heads = try_join_all(self.parts.iter().zip(guesses).map(|(part, guess)| part.observe(guess))).await?;
        }
    }

    async fn attempt(&mut self, heads: &mut [Observed]) -> Result<Race> {
        if let ([part], [seen]) = (self.parts.as_slice(), &*heads)
            && let Some(committed) = part.landed_late(seen)
        {
            return Ok(Race::Won(vec![committed]));
        }
        match self.replay(heads).await {
            Ok(Some(committed)) => return Ok(Race::Won(committed)),
            Ok(None) => {}
            Err(error) => return self.lost_if_superseded(error, heads).await,
        }
        let premises = self.only_read.iter().map(|table| async {
            Ok::<_, Error>(Premise { table: table.clone(), head: table.latest_if_exists().await? })
        });
        let premises = try_join_all(premises).await?;
        let all: Vec<_> = heads.iter().map(|seen| &seen.head).chain(premises.iter().map(|read| &read.head)).collect();
        let checked = try_join_all(self.reads.iter().map(|read| read.check(all[read.place].as_ref()))).await;
        if self.reads.iter().any(|read| read.check.is_moot()) {
            return Ok(Race::Won(Vec::new()));
        }
        checked?;
        let next_of = |anchor: usize| heads[anchor].head.as_ref().map_or(0, Snapshot::version) + 1;
        let parts = self.parts.iter_mut().zip(&*heads).zip(&self.anchors);
        let proposals = parts.map(|((part, seen), anchor)| part.propose(seen.head.as_ref(), anchor.map(next_of)));
        let (proposals, mut candidates) = (join_all(proposals).await, Vec::new());
        for ((part, seen), proposal) in self.parts.iter().zip(&*heads).zip(proposals) {
            match proposal {
                Ok((proposal, snapshot)) => {
                    candidates.push(Candidate::new(&part.table, proposal, snapshot, seen, heads.len() > 1)?);
                }
                Err(error) => return self.lost_if_superseded(error, heads).await,
            }
        }
        // Missing files give a stray away. A drop removes the candidate's own only if they were stored before it ended.
        let on_their_own = candidates.iter().filter(|candidate| !candidate.inherits_files());
        if try_join_all(on_their_own.map(predecessor_stands)).await?.contains(&false) {
            return Ok(Race::Lost(Vec::new()));
        }
        self.proposed.store(candidates.first().map_or(0, |first| first.proposal.version), Ordering::SeqCst);
        publish::publish(&candidates, &premises).await
    }

    /// Cleanup removes a head's files once a later version has done without them.
    async fn lost_if_superseded(&self, error: Error, heads: &[Observed]) -> Result<Race> {
        for (part, seen) in self.parts.iter().zip(heads).filter(|_| error.is_not_found(Subject::File)) {
            let now = part.observe(seen.head.clone()).await?;
            if now.head.as_ref().map(Snapshot::version) != seen.head.as_ref().map(Snapshot::version) {
                return Ok(Race::Lost(Vec::new()));
            }
        }
        Err(error)
    }

    /// The result of a commit whose keys or sequence numbers the tables have already.
    async fn replay(&self, heads: &mut [Observed]) -> Result<Option<Vec<Committed>>> {
        let terms = self.terms(heads).await?;
        let mut known = self.parts.iter().zip(&*heads).filter_map(|(part, seen)| Some((part, seen.head.as_ref()?)));
        if !known.any(|(part, head)| part.may_have_keys(head)) || !replay::is_suspected(&terms).await? {
            return Ok(None);
        }
        // A head that was read for a race may be an orphan. Read now, they all show a commit that one of them showed.
        heads.clone_from_slice(&try_join_all(self.parts.iter().map(|part| part.table.observe_decided())).await?);
        replay::answer(&self.terms(heads).await?, Some(self.id)).await
    }

    async fn terms<'a>(&'a self, heads: &'a [Observed]) -> Result<Vec<replay::Terms<'a>>> {
        let terms = try_join_all(self.parts.iter().zip(heads).map(|(part, seen)| part.terms_on(seen.head.as_ref())));
        Ok(terms.await?.into_iter().take(self.own).collect())
    }
}

impl Read {
    async fn check(&self, head: Option<&Snapshot>) -> Result<()> {
        if self.check.holds(self.base.as_ref(), head).await? {
            return Ok(());
        }
        Err(Conflict::of_reads(self.table.storage(), head.map_or(0, Snapshot::version)))
    }
}

/// Waits for this process's other commits through the same handles, then looks for the heads.
async fn queue_and_observe<'a>(
    tables: &'a [Table],
    parts: &[TableCommit],
) -> (Vec<MutexGuard<'a, ()>>, Result<Vec<Observed>>) {
    // One order for all, so that two commits never wait for each other.
    // Those in the queue may be waiting for a job that has its turn.
    let mut in_order: Vec<&Table> = tables.iter().filter(|table| !table.has_turn).collect();
    in_order.sort_by_key(|table| table.storage().url());
    let (mut queues, mut waited) = (Vec::new(), false);
    for table in in_order {
        let free = table.queue.try_lock().ok();
        waited |= free.is_none();
        queues.push(match free {
            Some(queue) => queue,
            None => {
                let ahead = || format!("an earlier commit to {} in this process", table.storage());
                let head = || table.last_head().map(|head| head.version());
                match table.storage().env().wait_in_line(ahead, head, table.queue.lock()).await {
                    Ok(queue) => queue,
                    Err(stalled) => return (Vec::new(), Err(stalled.into())),
                }
            }
        });
    }

    let heads = parts.iter().map(|part| async move {
        let Some(seen) = part.table.heads.last_seen().filter(|_| part.transaction.options.expected_version.is_none())
        else {
            return part.observe(None).await;
        };
        let (age, is_strict) = (part.storage().env().at_most_since(seen.at), part.table.is_strict());
        let version = seen.head.as_ref().map_or(0, Snapshot::version);
        let read_version = part.transaction.base.as_ref().map(Snapshot::version);
        // The commit ahead of us has just made the head. If someone was faster since, that costs one lost race.
        let was_just_made = waited && version > read_version.unwrap_or(1) && guard::may_reuse_head(age, is_strict);
        // With its predecessor in sight, a reader has examined the head as a writer would.
        let store_checks = part.table.handler().store_handler().is_some_and(|handler| handler.store().checks_storage());
        let was_just_read = parts.len() > 1
            && store_checks
            && Some(version) == read_version
            && seen.previous.is_some()
            && guard::may_leave_head_to_store(age, is_strict);
        if was_just_made || was_just_read { Ok(seen) } else { part.observe(None).await }
    });
    (queues, try_join_all(heads).await)
}
