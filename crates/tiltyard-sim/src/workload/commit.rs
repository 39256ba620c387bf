//! Makes one call to commit, the way that the table layer would, and logs it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{Either, select};
use tiltyard_commit::{CommitOptions, Conflict, Error, Job, Overlap, Plan, Result, Snapshot, Staging, Subject, run};

use super::client::Client;
use super::draft::Draft;
use super::premises::Premise;
use crate::Fault;
use crate::log::{CALL_PROPERTY, Commit, Keying, Kind, Receipt};

#[derive(Default)]
pub(super) struct Terms {
    pub(super) keyed: bool,
    pub(super) keying: Keying,
    pub(super) is_resent: bool,
    /// The call whose key to use, instead of a new one.
    pub(super) replays: Option<usize>,
    pub(super) exact: bool,
    /// Whether a conflict is met by staging again.
    pub(super) redoes: bool,
    /// Until when the files lie staged.
    pub(super) holiday: Option<Duration>,
    /// Whether the caller stops waiting at some point.
    pub(super) cancel: bool,
    /// What it has read beforehand.
    pub(super) premises: Vec<Arc<Premise>>,
    pub(super) way: Option<&'static str>,
}

/// One call, as the engine sees it.
struct Drafts<'a> {
    client: &'a Client,
    call: usize,
    drafts: Vec<Draft>,
    terms: &'a Terms,
    /// The numbers of the job's tables.
    tables: Vec<usize>,
}

#[async_trait]
impl Job for Drafts<'_> {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let Self { client, call, drafts, terms, tables: numbers } = self;
        let world = &client.world;
        let mut transactions = Vec::new();
        world.state().log.commits[*call].stagings += 1;
        for (position, (draft, staging)) in drafts.iter_mut().zip(tables).enumerate() {
            let has_moved = staging.base().map_or(0, Snapshot::version) != draft.read_version();
            if has_moved && draft.kind == Kind::Create {
                return Err(Error::already_exists(Subject::Table, staging.files().storage()));
            } else if has_moved {
                draft.redo(staging).await?;
            }
            let mut edit = draft.edit(*call);
            if draft.needs_id() || draft.kind == Kind::Compact && world.percent(50) {
                edit.reserved = Some(staging.reserve_fragment_ids(1).await?.start);
            }
            client.process.note(format_args!("stages call {call}: {edit:?}"));
            world.state().log.commits[*call].edits[position] = edit.clone();
            let transaction = draft.stage(*call, &edit, staging, world).await?;
            transactions.push(match terms.keying {
                Keying::FragmentSet => transaction.only_once(terms.replays.unwrap_or(*call).to_string()),
                Keying::Key | Keying::KeyAndMore => transaction,
            });
        }
        if let Some(holiday) = terms.holiday {
            world.sleep_until(holiday).await;
            world.announce(|state| state.activity += 1);
        }
        client.think().await;
        let position = |premise: &Premise| numbers.iter().position(|table| *table == premise.lookup.table).unwrap_or(0);
        let read = |plan: Plan, premise: &Arc<Premise>| plan.read(position(premise), premise.clone());
        Ok(terms.premises.iter().fold(transactions.into_iter().collect(), read))
    }

    fn can_stage_again(&self) -> bool {
        self.terms.redoes
    }

    fn retries(&self, conflict: &Conflict) -> bool {
        conflict.retryable && conflict.overlap != Overlap::Reads
    }
}

impl Client {
    pub(super) async fn commit(&self, drafts: Vec<Draft>, terms: Terms) {
        let (call, options) = self.begin(&drafts, &terms);
        let options = options.property(CALL_PROPERTY, call.to_string());
        let staging = |draft: &Draft| {
            let options =
                if terms.exact { options.clone().expect_version(draft.read_version()) } else { options.clone() };
            Staging::new(self.table(draft.table)).at(draft.base.clone()).with_options(options)
        };
        let (mut tables, mut stagings): (Vec<_>, Vec<_>) =
            drafts.iter().map(|draft| (draft.table, staging(draft))).unzip();
        for Premise { lookup, version, .. } in terms.premises.iter().map(|premise| &**premise) {
            if !tables.contains(&lookup.table) {
                tables.push(lookup.table);
                stagings.push(Staging::new(self.table(lookup.table)).at(Some(version.clone())).only_read());
            }
        }
        self.finish(call, &terms, run(&mut Drafts { client: self, call, drafts, terms: &terms, tables }, stagings))
            .await;
    }

    /// Logs the start of a call, and returns its number and the options for its key.
    pub(super) fn begin(&self, drafts: &[Draft], terms: &Terms) -> (usize, CommitOptions) {
        let call = self.world.state().log.commits.len();
        let edits = drafts.iter().map(|draft| draft.edit(call));
        let (edits, key) = (edits.collect(), terms.keyed.then(|| terms.replays.unwrap_or(call)));
        self.process.note(format_args!("begins call {call} with key {key:?}: {edits:?}"));
        let started = self.world.tick();
        let (exact, way, resolutions) = (terms.exact, terms.way, Vec::new());
        let lookups = terms.premises.iter().map(|premise| premise.lookup.clone()).collect();
        let Terms { keying, is_resent, .. } = *terms;
        let commit = Commit {
            started,
            edits,
            lookups,
            key,
            keying,
            is_resent,
            exact,
            way,
            stagings: 0,
            answer: None,
            resolutions,
        };
        self.world.state().log.commits.push(commit);
        let options = match key.filter(|_| keying != Keying::FragmentSet) {
            Some(key) if key % 2 == 0 => {
                let others = if self.world.scenario.many_keys { 600 } else { 0 };
                (0..=others).fold(CommitOptions::default(), |options, other| options.key(format!("{key} {other}")))
            }
            Some(key) => CommitOptions::default().sequence(key.to_string(), 1),
            None => CommitOptions::default(),
        };
        (call, if keying == Keying::KeyAndMore { options.sequence(format!("call {call}"), 1) } else { options })
    }

    /// Logs the answer to a call, unless the caller stops waiting first.
    pub(super) async fn finish<T: Into<Receipt>>(
        &self,
        call: usize,
        terms: &Terms,
        work: impl Future<Output = Result<Vec<T>>>,
    ) {
        let answer = if terms.cancel {
            let scenario = &self.world.scenario;
            let patience = self.world.draw(|rng| rng.up_to(scenario.think_time + scenario.latency * 20));
            match select(pin!(work), self.world.sleep(patience)).await {
                Either::Left((answer, _)) => answer,
                Either::Right(_) => {
                    self.process.note(format_args!("cancels call {call}"));
                    self.world.state().count(Fault::Cancelled);
                    return;
                }
            }
        } else {
            work.await
        };
        let receipts = answer.map(|all| all.into_iter().map(Into::into).collect());
        self.process.note(format_args!("ends call {call}: {receipts:?}"));
        let now = self.world.tick();
        self.world.state().log.commits[call].answer = Some((now, receipts));
        self.resolve(call).await;
    }

    /// Asks what became of a call, if its outcome was unknown.
    pub(super) async fn resolve(&self, call: usize) {
        let answer = self.world.state().log.commits[call].answer.clone();
        // Only a key settles rows that a server was to commit, and they have no version.
        let Some((_, Err(Error::OutcomeUnknown { table, transaction_id: id, version: version @ 1.., .. }))) = answer
        else {
            return;
        };
        let table = self.number_of(&table);
        let asked = self.world.tick();
        if let Some(resolution) = self.call("resolve", table, self.table(table).resolve(id, version)).await {
            self.process.note(format_args!("call {call} is {resolution:?}"));
            self.world.state().log.commits[call].resolutions.push((asked, resolution));
        }
    }
}
