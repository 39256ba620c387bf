//! Sends proposals until it is known whether they won.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use uuid::Uuid;

use super::lineage::{Verdict, judge};
use crate::env::Moment;
use crate::head::write_hint;
use crate::observe::{Basis, Observed};
use crate::store::StoreHandler;
use crate::{Attempt, Committed, Error, Proposal, Result, RetryPolicy, Snapshot, Table};

/// One table's proposal, and what it was built on.
pub(super) struct Bid<'a> {
    pub(super) table: &'a Table,
    pub(super) proposal: Proposal,
    pub(super) snapshot: Snapshot,
    pub(super) predecessor: Option<Snapshot>,
    /// When the slot was seen to be the next one.
    pub(super) seen_at: Moment,
}

impl<'a> Bid<'a> {
    pub(super) fn new(table: &'a Table, mut proposal: Proposal, snapshot: Snapshot, seen: &Observed) -> Self {
        proposal.basis = Some(Basis { table: table.clone(), head: seen.head.clone() });
        Self { table, proposal, snapshot, predecessor: seen.head.clone(), seen_at: seen.at }
    }

    pub(super) fn id(&self) -> Uuid {
        self.snapshot.transaction_id().unwrap_or_default()
    }
}

pub(super) enum Race {
    Won(Vec<Committed>),
    /// For each table, the latest version that was come across.
    Lost(Vec<Option<Snapshot>>),
}

/// Fails unless one commit point can cover all of `tables`.
pub(super) fn check_together(tables: &[&Table]) -> Result<()> {
    if tables.len() < 2 {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    if let Some(table) = tables.iter().find(|table| !seen.insert(table.storage().url())) {
        return Err(Error::invalid_input(format!("{} is in the commit twice", table.storage())));
    }
    let limit = StoreHandler::shared_by(tables)?.store().max_tables();
    match limit {
        _ if tables.len() <= limit => Ok(()),
        0 | 1 => Err(Error::unsupported("this catalog or manifest store has no multi-table commit")),
        _ => Err(Error::invalid_input(format!("one commit can cover {limit} tables here, not {}", tables.len()))),
    }
}

pub(super) async fn publish(bids: &[Bid<'_>]) -> Result<Race> {
    let Some(first) = bids.first() else { return Ok(Race::Won(Vec::new())) };
    let unknown = |cause| outcome_unknown(first.table, first.id(), first.proposal.version, cause);
    let mut backoff = RetryPolicy::TRANSIENT.start(first.table.storage().env());
    // Set once any request of ours may still take effect.
    let mut doubt = None;
    loop {
        // Even a refusal is read back: the store's client may have repeated a request that had succeeded.
        let (attempts, refusal) = match send(bids).await {
            Ok(attempts) => (attempts, None),
            Err(error) => (vec![Attempt::Taken; bids.len()], Some(error)),
        };
        let mut answered = refusal.is_none();
        for attempt in &attempts {
            if let Attempt::InDoubt(cause) = attempt {
                (doubt, answered) = (Some(cause.clone()), false);
            }
        }
        let verdicts = bids.iter().zip(attempts).map(|(bid, attempt)| judge(bid, attempt, doubt.is_some()));
        let verdicts = try_join_all(verdicts).await.map_err(unknown)?;

        let count = |wanted: fn(&Verdict) -> bool| verdicts.iter().filter(|verdict| wanted(verdict)).count();
        let ours = count(|verdict| matches!(verdict, Verdict::Ours { .. }));
        let empty = count(|verdict| matches!(verdict, Verdict::Empty));
        if ours == bids.len() {
            let announcements = bids.iter().zip(verdicts).map(|(bid, verdict)| announce(bid, verdict));
            return Ok(Race::Won(join_all(announcements).await));
        }
        if ours > 0 && empty == 0 {
            return Err(partially_applied(bids, &verdicts));
        }
        if ours == 0 && (empty == 0 || empty < bids.len() && answered) {
            tracing::debug!(version = first.proposal.version, "lost the race");
            return Ok(Race::Lost(verdicts.into_iter().map(Verdict::into_winner).collect()));
        }
        if let Some(error) = refusal.clone().filter(|_| ours == 0 && doubt.is_none()) {
            return Err(error);
        }

        // An empty slot proves nothing while a request may be on its way. Filling it with the same bytes does.
        if !backoff.wait().await {
            let cause = refusal.or(doubt).unwrap_or_else(|| Error::unavailable("the version is taken, but not there"));
            return Err(unknown(cause));
        }
    }
}

async fn send(bids: &[Bid<'_>]) -> Result<Vec<Attempt>> {
    if let [bid] = bids {
        return Ok(vec![bid.table.handler().publish(bid.table.storage(), &bid.proposal).await?]);
    }
    let tables: Vec<&Table> = bids.iter().map(|bid| bid.table).collect();
    let proposals = bids
        .iter()
        .filter_map(|bid| Some((bid.table.handler().store_handler()?.table_ref(bid.table.storage()), &bid.proposal)));
    StoreHandler::shared_by(&tables)?.publish_all(proposals.collect()).await
}

/// Housekeeping after a win. Nothing here can fail the commit.
async fn announce(bid: &Bid<'_>, verdict: Verdict) -> Committed {
    let (storage, version) = (bid.table.storage(), bid.proposal.version);
    let mut snapshot = bid.snapshot.clone();
    if let Verdict::Ours { e_tag, is_head } = verdict {
        snapshot = snapshot.with_e_tag(e_tag);
        if is_head {
            bid.table.remember(Observed { head: Some(snapshot.clone()), previous: None, turn: None, at: bid.seen_at });
            let hinted = async {
                write_hint(storage, version).await?;
                // After a pause we may have set the hint back behind a cleanup, which would mislead Lance's writers.
                if !storage.has_ordered_listing() && !bid.table.is_recent(bid.seen_at) {
                    write_hint(storage, storage.latest_version().await?.unwrap_or(version)).await?;
                }
                Ok::<_, Error>(())
            };
            hinted.await.unwrap_or_else(|error| tracing::warn!(%error, "the version hint was not updated"));
        }
    }
    tracing::debug!(table = %storage, version, "committed");
    Committed { version, snapshot, already_applied: false }
}

pub(super) fn outcome_unknown(table: &Table, transaction_id: Uuid, version: u64, cause: Error) -> Error {
    Error::OutcomeUnknown { table: table.storage().to_string(), transaction_id, version, cause: Box::new(cause) }
}

fn partially_applied(bids: &[Bid<'_>], verdicts: &[Verdict]) -> Error {
    let tables = |applied: bool| {
        let chosen =
            bids.iter().zip(verdicts).filter(|(_, verdict)| matches!(verdict, Verdict::Ours { .. }) == applied);
        chosen.map(|(bid, _)| bid.table.storage().to_string()).collect()
    };
    Error::PartiallyApplied { applied: tables(true), missing: tables(false) }
}
