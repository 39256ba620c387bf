//! Sends proposals until it is known whether they won.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::joint::{self, Completion};
use super::verify::{Finding, untraceable, verify};
use crate::bounded::{join_all, try_join_all};
use crate::env::Moment;
use crate::fragments::share_a_file;
use crate::handler::together;
use crate::head::{Basis, Observed, Purpose, write_hint};
use crate::protocol::decide::{self, Sent, Standing, Verdict};
use crate::store::cannot_check_reads;
use crate::{
    Attempt, Committed, Error, Proposal, ReadClaim, Result, RetryPolicy, Snapshot, Storage, StoreHandler, Table,
    commit_log,
};

/// One table's proposal, and what it was built on.
pub(super) struct Candidate<'a> {
    /// Without the deadline: what has been sent is seen through.
    pub(super) table: Table,
    /// With it, for the steps before the commit point.
    bounded: &'a Storage,
    pub(super) proposal: Proposal,
    pub(super) snapshot: Snapshot,
    pub(super) predecessor: Option<Snapshot>,
    /// When the slot was seen to be the next one.
    pub(super) seen_at: Moment,
    /// Whether it is part of a commit over several tables.
    pub(super) is_joint: bool,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(
        table: &'a Table,
        mut proposal: Proposal,
        snapshot: Snapshot,
        seen: &Observed,
        is_joint: bool,
    ) -> Result<Self> {
        if let Some(lost) = &seen.lost_file
            && snapshot.first_data_file(table.storage())?.as_ref() == Some(lost)
        {
            return Err(Error::Corrupt(format!(
                "the latest version of {} needs {}, which is missing, so nothing was committed. If the table was \
                 dropped, that version arrived afterwards: drop it again. Otherwise put the file back, or overwrite \
                 the table",
                table.storage(),
                table.storage().describe(lost)
            )));
        }
        let witnesses = if seen.head.is_none() { snapshot.witnesses(table.storage())? } else { Vec::new() };
        proposal.basis = Some(Basis { heads: table.heads.clone(), head: seen.head.clone(), witnesses });
        let (table, bounded) = (table.clone().without_deadline(), table.storage());
        Ok(Self { table, bounded, proposal, snapshot, predecessor: seen.head.clone(), seen_at: seen.at, is_joint })
    }

    pub(super) fn id(&self) -> Uuid {
        self.snapshot.transaction_id().unwrap_or_default()
    }

    /// Whether it has its first fragment from its predecessor. A restore may have it from a later table in that place.
    pub(super) fn inherits_files(&self) -> bool {
        let Some(first) = self.snapshot.manifest().fragments.iter().next() else { return false };
        let before = self.predecessor.as_ref().and_then(|before| before.manifest().fragments.get(first.id()));
        before.is_some_and(|before| share_a_file(&before, &first).unwrap_or(false))
    }
}

/// A table that a commit only reads, and the head on which those reads hold.
pub(super) struct Premise {
    pub(super) table: Table,
    pub(super) head: Option<Snapshot>,
}

impl Premise {
    fn claim(&self) -> Result<ReadClaim> {
        let table =
            self.table.handler().store_handler().ok_or_else(cannot_check_reads)?.table_ref(self.table.storage());
        let basis = Basis { heads: self.table.heads.clone(), head: self.head.clone(), witnesses: Vec::new() };
        Ok(ReadClaim { basis: Some(basis), ..ReadClaim::new(table, self.version(), None) })
    }

    fn version(&self) -> u64 {
        self.head.as_ref().map_or(0, Snapshot::version)
    }

    async fn is_superseded(&self) -> bool {
        let now = self.table.clone().without_deadline().observe_decided().await;
        now.is_ok_and(|now| now.head.map_or(0, |head| head.version()) != self.version())
    }
}

pub(super) enum Race {
    Won(Vec<Committed>),
    /// What was found in each table. Empty if nothing was sent.
    Lost(Vec<Finding>),
}

/// Fails unless one commit point can cover the tables that are `written`, and those that are only `read`.
pub(crate) fn check_together(written: &[&Table], read: &[&Table]) -> Result<()> {
    let tables = &[written, read].concat();
    if tables.len() < 2 {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    if let Some(table) = tables.iter().find(|table| !seen.insert(table.storage().url())) {
        return Err(Error::invalid_input(format!("{} is in the commit twice", table.storage())));
    }
    let limit = shared_store(tables)?.store().max_tables();
    match limit {
        _ if tables.len() <= limit => Ok(()),
        0 | 1 if written.len() == 1 => Err(cannot_check_reads()),
        0 | 1 => Err(Error::unsupported("this catalog or manifest store has no multi-table commit")),
        _ => {
            let counted = if read.is_empty() { "" } else { " (those that must stay unchanged count too)" };
            Err(Error::invalid_input(format!(
                "one commit can cover {limit} tables here, not {}{counted}",
                tables.len()
            )))
        }
    }
}

pub(super) async fn publish(candidates: &[Candidate<'_>], premises: &[Premise]) -> Result<Race> {
    let Some(first) = candidates.first() else { return Ok(Race::Won(Vec::new())) };
    first.proposal.claims().reads = premises.iter().map(Premise::claim).collect::<Result<_>>()?;
    let unknown = |cause| outcome_unknown(&first.table, first.id(), first.proposal.version, cause);
    let mut backoff = RetryPolicy::TRANSIENT.start(first.table.storage().env());
    // Set once any request of ours may still take effect.
    let mut doubt = None;
    loop {
        // Known before the store is asked, so that an earlier request has been granted by then or never will be.
        let is_no_final = match doubt {
            None => !premises.is_empty(),
            Some(_) => join_all(premises.iter().map(Premise::is_superseded)).await.contains(&true),
        };
        let is_held_up = doubt.is_some() && may_be_held_up(candidates, premises).await;
        let sendings = candidates.iter().zip(send(candidates).await?);
        let results = try_join_all(sendings.map(|(candidate, answer)| follow_up(candidate, answer, doubt.is_some())));
        let (answers, findings): (Vec<_>, Vec<_>) = results.await.map_err(unknown)?.into_iter().unzip();
        retire_placed(candidates, &findings).await.map_err(unknown)?;
        let shut_out = is_no_final && answers.iter().all(|answer| matches!(answer, Ok(Attempt::Taken)));
        let (mut refusal, mut unanswered) = (None, is_held_up);
        for answer in answers {
            match answer {
                Ok(Attempt::InDoubt(cause)) => (doubt, unanswered) = (Some(cause), true),
                Err(error) => refusal = Some(error),
                Ok(_) => {}
            }
        }
        let sent = Sent { refused: refusal.is_some(), unanswered, in_doubt: doubt.is_some(), shut_out };

        let cause = refusal.or(doubt).unwrap_or_else(|| Error::unavailable("the version is taken, but not there"));
        match decide::verdict(&findings.iter().map(|finding| finding.standing).collect::<Vec<_>>(), sent) {
            Verdict::Landed => {
                return Ok(Race::Won(
                    join_all(candidates.iter().zip(findings).map(|(candidate, found)| announce(candidate, found)))
                        .await,
                ));
            }
            Verdict::Lost => {
                tracing::debug!(version = first.proposal.version, "lost the race");
                return Ok(Race::Lost(findings));
            }
            Verdict::Failed => return Err(cause),
            Verdict::Partial => return Err(partially_applied(candidates, &findings)),
            Verdict::Unknown if findings.iter().any(|found| found.later.is_some()) => {
                return Err(unknown(untraceable()));
            }
            Verdict::Unknown => return Err(unknown(first.table.not_found())),
            // Even "taken" leaves doubt: a bucket says so while an earlier copy of the request is under way.
            Verdict::Resend if backoff.wait().await => doubt = Some(cause),
            Verdict::Resend => return Err(unknown(cause)),
        }
    }
}

/// A catalog's server can die with its commit point on the way, and the next one refuses the same claim if a writer has
/// gone around it meanwhile. Only a decision in one of the tables shows that the first claim cannot be granted any more.
async fn may_be_held_up(candidates: &[Candidate<'_>], premises: &[Premise]) -> bool {
    let written = candidates.iter().map(|candidate| (&candidate.table, candidate.proposal.version));
    let next = Vec::from_iter(written.chain(premises.iter().map(|premise| (&premise.table, premise.version() + 1))));
    let is_served = |table: &Table| table.handler().store_handler().is_some_and(|it| it.store().is_server());
    if next.len() < 2 || !next.iter().all(|(table, _)| is_served(table)) {
        return false;
    }
    let decided = next.into_iter().map(|(table, version)| async move {
        let seen = table.clone().without_deadline().observe(table.last_head(), Purpose::Read).await;
        seen.is_ok_and(|seen| seen.head.is_some_and(|head| commit_log::last_decided(head.manifest()) >= version))
    });
    !join_all(decided).await.contains(&true)
}

/// Finishes any commit over several tables that the handler came across, and finds out where the candidate stands.
async fn follow_up(
    candidate: &Candidate<'_>,
    mut answer: Result<Attempt>,
    in_doubt: bool,
) -> Result<(Result<Attempt>, Finding)> {
    // Even a refusal is read back: the store's client may have repeated a request that had succeeded.
    let check = |answer: &Result<Attempt>| {
        let in_doubt = in_doubt || matches!(answer, Ok(Attempt::InDoubt(_)));
        verify(candidate, answer.clone().unwrap_or(Attempt::Taken), in_doubt)
    };
    let unfinished = candidate.proposal.claims().unfinished.take();
    let Some(record) = unfinished else { return check(&answer).await.map(|finding| (answer, finding)) };
    let is_ours = candidate.proposal.claims().sent.contains(&record.path);
    if matches!(answer, Ok(Attempt::Landed { .. })) {
        let finding = check(&answer).await?;
        if finding.standing == Standing::Landed {
            candidate.proposal.claims().placed = Some(record);
            return Ok((answer, finding));
        }
        answer = Ok(Attempt::Taken);
    }
    match joint::complete(&candidate.table, &record).await {
        Ok(Completion::Done) if is_ours => answer = Ok(Attempt::Taken),
        Ok(Completion::Done) => {}
        Ok(Completion::Blocked(_)) if is_ours => {
            let finding = Finding { standing: Standing::Blocked, ..check(&answer).await? };
            return Ok((answer, finding));
        }
        Err(error) if is_ours => answer = Ok(Attempt::InDoubt(error)),
        Ok(Completion::Blocked(error)) | Err(error) if matches!(answer, Ok(Attempt::Taken)) => answer = Err(error),
        Ok(Completion::Blocked(_)) | Err(_) => {}
    }
    check(&answer).await.map(|finding| (answer, finding))
}

async fn retire_placed(candidates: &[Candidate<'_>], findings: &[Finding]) -> Result<()> {
    let records: Vec<_> = candidates.iter().map(|candidate| candidate.proposal.claims().placed.take()).collect();
    let mut placed = Vec::new();
    for ((candidate, finding), record) in candidates.iter().zip(findings).zip(&records) {
        placed.extend(record.as_ref().map(|record| (&candidate.table, record, finding.snapshot.size())));
    }
    joint::retire_all(placed).await
}

/// One answer per candidate, from its own table's handler.
async fn send(candidates: &[Candidate<'_>]) -> Result<Vec<Result<Attempt>>> {
    if let [candidate] = candidates {
        return Ok(vec![candidate.table.handler().publish(candidate.bounded, &candidate.proposal).await]);
    }
    let store = shared_store(&candidates.iter().map(|candidate| &candidate.table).collect::<Vec<_>>())?;
    let all: Vec<_> = candidates
        .iter()
        .map(|candidate| (&**candidate.table.handler(), candidate.bounded, &candidate.proposal))
        .collect();
    Ok(together::publish(store, &all).await)
}

fn shared_store<'a>(tables: &[&'a Table]) -> Result<&'a StoreHandler> {
    let mut handlers = tables.iter().map(|table| table.handler().store_handler());
    let first = handlers.next().flatten();
    first
        .filter(|first| handlers.all(|other| other.is_some_and(|other| Arc::ptr_eq(first.store(), other.store()))))
        .ok_or_else(|| Error::invalid_input("the tables must be opened through one catalog or manifest store"))
}

/// Housekeeping after a win. Nothing here can fail the commit.
async fn announce(candidate: &Candidate<'_>, finding: Finding) -> Committed {
    let (storage, Finding { version, snapshot, later, has_looked, .. }) = (candidate.table.storage(), finding);
    if later.is_none() {
        if !has_looked {
            candidate.table.heads.remember(Observed::of(Some(snapshot.clone()), candidate.seen_at));
        }
        let hinted = async {
            write_hint(storage, version).await?;
            // After a pause we may have set the hint back behind a cleanup, which would mislead Lance's writers.
            if !storage.has_ordered_listing() && !storage.is_fresh(candidate.seen_at) {
                write_hint(storage, storage.latest_version().await?.unwrap_or(version)).await?;
            }
            Ok::<_, Error>(())
        };
        hinted.await.unwrap_or_else(|error| tracing::warn!(%error, "the version hint was not updated"));
    }
    tracing::debug!(table = %storage, version, "committed");
    Committed { version, snapshot, already_applied: false }
}

pub(super) fn outcome_unknown(table: &Table, transaction_id: Uuid, version: u64, cause: Error) -> Error {
    let cause = match cause {
        // A catalog's doubt about its own table names a transaction that the caller knows nothing of.
        Error::OutcomeUnknown { cause, .. } => cause,
        cause => Box::new(cause),
    };
    Error::OutcomeUnknown { table: table.storage().to_string(), transaction_id, version, cause }
}

fn partially_applied(candidates: &[Candidate<'_>], findings: &[Finding]) -> Error {
    let tables = |applied: bool| {
        let chosen =
            candidates.iter().zip(findings).filter(|(_, finding)| (finding.standing == Standing::Landed) == applied);
        chosen.map(|(candidate, _)| candidate.table.storage().to_string()).collect()
    };
    Error::PartiallyApplied { applied: tables(true), missing: tables(false) }
}
