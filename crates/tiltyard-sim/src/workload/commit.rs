//! Makes one call to commit, the way that the table layer would, and logs it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{Either, select};
use tiltyard_commit::format::{Fragment, Lineage};
use tiltyard_commit::{
    Alteration, CommitOptions, Committed, Conflict, Error, Job, KeyCheck, Operation, Overlap, Plan, Result,
    RowsByFragment, Snapshot, Staging, Subject, Transaction, run,
};

use super::client::Client;
use super::premises::Premise;
use crate::bugs::BlindKeyCheck;
use crate::log::{CALL_PROPERTY, Commit, Edit, Kind, Receipt, life_of};
use crate::rows::{self, DataFile, FILE_VERSION, Key, Located, Row};
use crate::world::World;
use crate::{Bug, Fault};

/// One table's part in a commit.
pub(super) struct Draft {
    pub(super) table: usize,
    pub(super) base: Option<Snapshot>,
    pub(super) kind: Kind,
    /// The rows that are deleted, replaced or moved.
    pub(super) doomed: Vec<Located>,
    /// The keys of the new rows.
    pub(super) keys: Vec<u32>,
    /// The data file that an earlier staging wrote.
    pub(super) written: Option<DataFile>,
}

#[derive(Default)]
pub(super) struct Terms {
    pub(super) keyed: bool,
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

impl Draft {
    pub(super) fn new(table: usize, base: Option<Snapshot>, kind: Kind) -> Self {
        Self { table, base, kind, doomed: Vec::new(), keys: Vec::new(), written: None }
    }

    fn read_version(&self) -> u64 {
        self.base.as_ref().map_or(0, Snapshot::version)
    }

    pub(super) fn new_rows(&self, call: usize) -> Vec<Row> {
        self.keys.iter().map(|key| Row { call: call as u32, key: *key }).collect()
    }

    fn doomed_rows(&self) -> Vec<Row> {
        self.doomed.iter().map(|found| found.row).collect()
    }

    fn edit(&self, call: usize) -> Edit {
        let removes = if self.kind == Kind::Compact { Vec::new() } else { self.doomed_rows() };
        let (table, read_version, kind) = (self.table, self.read_version(), self.kind);
        Edit { table, read_version, kind, removes, adds: self.new_rows(call), reserved: None }
    }

    /// Finds the rows again, on a later base.
    async fn redo(&mut self, staging: &Staging) -> Result<()> {
        if matches!(self.kind, Kind::Delete | Kind::Upsert) {
            let fragments: Vec<_> = staging.existing()?.manifest().fragments.iter().collect();
            let (mut live, doomed) = (rows::scan(staging.files().storage(), &fragments).await?, self.doomed_rows());
            live.retain(|found| doomed.contains(&found.row) || self.keys.contains(&found.row.key));
            self.doomed = live;
        }
        Ok(())
    }

    /// The rows of a compaction keep their ids, and an upsert's row takes that of the first one that it replaces.
    fn with_lineage(&self, fragment: &Fragment, bug: Option<Bug>) -> Result<Fragment> {
        let Some(base) = self.base.as_ref().map(Snapshot::manifest).filter(|base| base.has_stable_row_ids()) else {
            return Ok(fragment.clone());
        };
        let (mut lineage, rows) = (Lineage::default(), fragment.physical_rows()?);
        for found in self.doomed.iter().take(rows as usize) {
            let origin = Lineage::of(&base.fragments.get(found.fragment).unwrap_or(fragment.clone()))?;
            lineage.extend_from(&origin, found.offset.into()..u64::from(found.offset) + 1);
        }
        lineage.push_new(rows - lineage.rows());
        if bug == Some(Bug::IdsFromReadVersion) {
            lineage = lineage.committed(base.version + 1, &mut { base.next_row_id })?;
        }
        Ok(fragment.with_lineage(&if self.kind == Kind::Upsert {
            lineage.updated_at(Lineage::PENDING)
        } else {
            lineage
        })?)
    }

    fn operation(&self, file: Option<&DataFile>, world: &World) -> Result<Operation> {
        let bug = world.bug;
        let fragments = file.iter().map(|file| self.with_lineage(&file.fragment, bug)).collect::<Result<_>>()?;
        let mut doomed = RowsByFragment::new();
        for found in &self.doomed {
            doomed.entry(found.fragment).or_default().insert(found.offset);
        }
        let check = |key: &u32| -> Arc<dyn KeyCheck> {
            if bug == Some(Bug::MissedConflict) { Arc::new(BlindKeyCheck) } else { Arc::new(Key(*key)) }
        };
        let operation = match self.kind {
            Kind::Create => Operation::create(rows::schema(), FILE_VERSION, fragments),
            Kind::Append if self.base.is_none() => Operation::create_or_append(rows::schema(), FILE_VERSION, fragments),
            Kind::Append => Operation::append(fragments),
            Kind::Delete => Operation::delete(doomed, "some rows"),
            // As it is committed together with a change of columns.
            Kind::Upsert if self.base.as_ref().is_some_and(|base| base.version() % 3 == 0) => {
                let alteration = Alteration::new(rows::schema().fields, Default::default());
                Operation::alter(alteration.with_rows(doomed, fragments, self.keys.iter().map(check).collect()))
            }
            Kind::Upsert => Operation::update(doomed, fragments, self.keys.iter().map(check).collect()),
            Kind::Compact => Operation::rewrite(vec![(doomed.into_keys().collect(), fragments)]),
            Kind::Overwrite => Operation::overwrite(rows::schema(), FILE_VERSION, fragments),
            Kind::Restore(version) => Operation::restore(version),
        };
        Ok(operation.with_stable_row_ids(world.scenario.stable_row_ids))
    }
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
                draft.base = staging.base().cloned();
                draft.redo(staging).await?;
            }
            let mut edit = draft.edit(*call);
            if draft.kind == Kind::Compact && world.percent(50) {
                edit.reserved = Some(staging.reserve_fragment_ids(1).await?.start);
            }
            client.process.note(format_args!("stages call {call}: {edit:?}"));
            world.state().log.commits[*call].edits[position] = edit;
            transactions.push(client.stage(*call, draft, staging).await?);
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

    async fn stage(&self, call: usize, draft: &mut Draft, staging: &Staging) -> Result<Transaction> {
        let storage = staging.files().storage();
        let rows = if draft.kind == Kind::Compact { draft.doomed_rows() } else { draft.new_rows(call) };
        let transaction =
            |draft: &Draft, file| Ok(Transaction::new(staging.base(), draft.operation(file, &self.world)?));
        if rows.is_empty() || draft.written.is_some() && self.world.percent(50) {
            return transaction(draft, draft.written.as_ref());
        }
        let file = DataFile::new(staging.files(), &rows);
        let transaction = transaction(draft, Some(&file))?;
        if self.world.percent(50) {
            return Ok(transaction.attach(file.path, file.bytes));
        }
        storage.write(&file.path, file.bytes.clone()).await?;
        draft.written = Some(file);
        Ok(transaction)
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
        let commit = Commit { started, edits, lookups, key, exact, way, stagings: 0, answer: None, resolutions };
        self.world.state().log.commits.push(commit);
        let options = match key {
            Some(key) if key % 2 == 0 => {
                let others = if self.world.scenario.many_keys { 600 } else { 0 };
                (0..=others).fold(CommitOptions::default(), |options, other| options.key(format!("{key} {other}")))
            }
            Some(key) => CommitOptions::default().sequence(key.to_string(), 1),
            None => CommitOptions::default(),
        };
        (call, options)
    }

    /// Logs the answer to a call, unless the caller stops waiting first.
    pub(super) async fn finish(&self, call: usize, terms: &Terms, work: impl Future<Output = Result<Vec<Committed>>>) {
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
        let receipt = |one: &Committed| Receipt {
            life: life_of(&one.snapshot),
            version: one.version,
            already_applied: one.already_applied,
        };
        let receipts = answer.as_ref().map(|all| all.iter().map(receipt).collect()).map_err(Error::clone);
        self.process.note(format_args!("ends call {call}: {receipts:?}"));
        let now = self.world.tick();
        self.world.state().log.commits[call].answer = Some((now, receipts));
        self.resolve(call).await;
    }

    /// Asks what became of a call, if its outcome was unknown.
    pub(super) async fn resolve(&self, call: usize) {
        let (table, id, version) = match &self.world.state().log.commits[call] {
            Commit { edits, answer: Some((_, Err(Error::OutcomeUnknown { transaction_id, version, .. }))), .. } => {
                (edits[0].table, *transaction_id, *version)
            }
            _ => return,
        };
        let asked = self.world.tick();
        if let Some(resolution) = self.call("resolve", table, self.table(table).resolve(id, version)).await {
            self.process.note(format_args!("call {call} is {resolution:?}"));
            self.world.state().log.commits[call].resolutions.push((asked, resolution));
        }
    }
}
