//! Finishes one table's part in a *joint* commit, which is one over several tables, once it has passed its commit point.
//!
//! As a rule that means putting the staged manifest in its slot. But a writer that goes around the store may have taken
//! the slot. The commit is then *displaced*, and is made again on top. Until that has landed its record stays staged,
//! which keeps every client of the store from reading the table or committing to it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use uuid::Uuid;

use super::displaced::Displaced;
use super::publish::Candidate;
use super::verify::{untraceable, verify};
use super::{Job, Plan, ReadCheck, Staging, run};
use crate::bounded::try_join_all;
use crate::head::Observed;
use crate::protocol::records::{RollForward, roll_forward};
use crate::retry::retry_transient;
use crate::storage::discard_together;
use crate::store::finish::{finalize, place};
use crate::{
    Attempt, ConditionalPut, CreateOnly, Error, Intent, Proposal, Record, Result, Snapshot, StoreHandler, Subject,
    Table, Transaction, commit_log,
};

pub(super) enum Completion {
    /// The table has the commit, or has been dropped.
    Done,
    /// The commit conflicts with what displaced it.
    Blocked(Error),
}

impl Table {
    /// Finishes the commit that the manifest store has this record of, whose writer may have died. Any client may do so,
    /// and every read does. It is [`Error::Corrupt`] if that takes [`Self::repair_transaction`].
    pub async fn complete(&self, record: &Record) -> Result<()> {
        let store = store_of(self)?;
        if !record.is_joint() {
            return record.complete(&**store.store(), &store.table_ref(self.storage())).await;
        }
        match complete(self, record).await? {
            Completion::Done => Ok(()),
            Completion::Blocked(error) => Err(error),
        }
    }

    /// Settles a commit over several tables that conflicts with what a writer did that went around the manifest store.
    /// Returns what was done, if anything.
    ///
    /// The commit came first, and wins. Rows that the others have appended stay, unless those versions have been cleaned
    /// up. Their other changes are undone, and the table as they left it gets the tag `displaced-<version>`.
    pub async fn repair_transaction(&self) -> Result<Option<String>> {
        let Some(store) = self.handler().store_handler() else { return Ok(None) };
        let Some(record) = store.recover(self.storage()).await?.filter(Record::is_joint) else { return Ok(None) };
        let Completion::Blocked(_) = complete(self, &record).await? else { return Ok(None) };
        self.admit(Intent::Commit).await?;
        let Some(displaced) = Displaced::read(self, &record).await? else { return Ok(None) };
        let (direct, id) = (direct(self), displaced.id);
        let head = direct.latest().await?;
        let Some((transaction, undone)) = displaced.prevailing_over(&direct, &head).await? else {
            retire(self, &record, displaced.manifest.size()).await?;
            return Ok(Some(format!(
                "gave up on transaction {id}, since another program has removed files that it needs. Its \
                 other tables may have it: restore them, or make the change to this one again"
            )));
        };
        let tag = format!("displaced-{}", head.version());
        match direct.create_tag(&tag, head.version()).await {
            Ok(()) | Err(Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(error),
        }
        commit_on_top(self, &record, id, transaction).await?;
        retire(self, &record, displaced.manifest.size()).await?;
        Ok(Some(format!(
            "finished transaction {id}, and undid the versions that went around the catalog: {undone:?}. The rows that \
             the other versions appended are kept, and the tag {tag} has the table as it was"
        )))
    }
}

fn store_of(table: &Table) -> Result<&StoreHandler> {
    table.handler().store_handler().ok_or_else(|| Error::invalid_input("the table has no manifest store"))
}

/// Boxed, since it can take a commit, and a commit can come across such a record.
pub(super) fn complete<'a>(table: &'a Table, record: &'a Record) -> BoxFuture<'a, Result<Completion>> {
    Box::pin(async move {
        let (store, storage) = (store_of(table)?, table.storage());
        // The staged manifest goes only when the commit is in the table, or with the table.
        let Some(displaced) = Displaced::read(table, record).await? else {
            return retire(table, record, record.size.unwrap_or(0)).await.map(|()| Completion::Done);
        };
        let (staged, id) = (&displaced.manifest, displaced.id);
        let proposal = Proposal::new(storage, staged.naming(), record.version, displaced.bytes.clone());
        let seen = Observed::of(displaced.base.clone(), storage.env().moment());
        let strict = table.clone().with_strict_guard(true);
        let candidate = Candidate::new(&strict, proposal, staged.clone(), &seen, true)?;

        let mut finding = verify(&candidate, Attempt::Taken, false).await?;
        if roll_forward(finding.standing) == RollForward::Place {
            let payload = &candidate.proposal.payload;
            let placed = place(&**store.store(), &store.table_ref(storage), record, payload, true).await?;
            finding = verify(&candidate, placed, false).await?;
        }
        let obstacle = match roll_forward(finding.standing) {
            RollForward::Retire => None,
            RollForward::Place => {
                return Err(Error::unavailable(format!("{} vanished", storage.describe(staged.path()))));
            }
            RollForward::Repair => Some(untraceable()),
            RollForward::CommitOnTop if storage.latest_version().await? < Some(record.version) => None,
            // Such storage cannot be shared with writers that go around the store.
            RollForward::CommitOnTop if storage.probe_create_only().await? != CreateOnly::Honoured => None,
            RollForward::CommitOnTop => {
                match async { commit_on_top(table, record, id, displaced.again(table).await?).await }.await {
                    Ok(()) => None,
                    Err(
                        error @ (Error::Conflict(_) | Error::NotFound { what: Subject::File | Subject::Version, .. }),
                    ) => Some(error),
                    Err(Error::OutcomeUnknown { cause, .. }) => return Err(Error::unavailable(cause)),
                    Err(error) => return Err(error),
                }
            }
        };
        match obstacle {
            // Someone else may have got further.
            Some(cause) if is_staged(table, record).await? => Ok(Completion::Blocked(Error::Corrupt(format!(
                "{storage} lacks its part of transaction {id}, which is committed: a writer that went around the catalog \
                 took version {}, and the two cannot be combined ({cause}). `tiltyard verify --repair` settles that, \
                 if --catalog is not a server",
                record.version
            )))),
            _ => retire(table, record, staged.size()).await.map(|()| Completion::Done),
        }
    })
}

async fn retire(table: &Table, record: &Record, own_size: u64) -> Result<()> {
    retire_all(vec![(table, record, own_size)]).await
}

/// Lets the store's clients go on, with whatever manifest is in each record's slot.
pub(super) async fn retire_all(records: Vec<(&Table, &Record, u64)>) -> Result<()> {
    let finalized = records.into_iter().map(|(table, record, own_size)| async move {
        let (store, storage) = (store_of(table)?, table.storage());
        let path = record.slot(storage)?.path(storage);
        let is_own = table.last_head().is_some_and(|head| (head.path(), head.size()) == (&path, own_size));
        let size = if is_own { Some(own_size) } else { storage.head(&path).await.ok().flatten().map(|file| file.size) };
        let placed = Record::new(record.version, path, size);
        let is_final = finalize(&**store.store(), &store.table_ref(storage), record, placed).await;
        Ok::<_, Error>(is_final.then(|| (storage, record.path.clone())))
    });
    let staged: Vec<_> = try_join_all(finalized).await?.into_iter().flatten().collect();
    discard_together(&staged).await;
    Ok(())
}

async fn is_staged(table: &Table, record: &Record) -> Result<bool> {
    let (store, storage) = (store_of(table)?, table.storage());
    let table = store.table_ref(storage);
    let held = retry_transient(storage.env(), || store.store().get(&table, record.version)).await?;
    Ok(held.is_some_and(|held| held.path == record.path) && storage.head(&record.path).await?.is_some())
}

/// A handle that races the writers around the store on their own terms. No client of the store commits meanwhile.
fn direct(table: &Table) -> Table {
    let mut direct = table.clone().with_handler(Arc::new(ConditionalPut)).with_strict_guard(true);
    // The caller may be a commit that holds the queue.
    (direct.queue, direct.has_turn) = (Arc::default(), true);
    direct
}

async fn commit_on_top(table: &Table, record: &Record, id: Uuid, transaction: Transaction) -> Result<()> {
    let staging = Staging::new(direct(table)).at(transaction.base.clone());
    let unfinished =
        Arc::new(Unfinished { table: table.clone(), record: record.clone(), id, is_over: Default::default() });
    let transaction = Transaction { finishes: Some(id), ..transaction }.with_table_files(table.files.clone());
    run(&mut Once(Some(Plan::default().write(0, transaction).read(0, unfinished))), vec![staging]).await.map(drop)
}

struct Once(Option<Plan>);

#[async_trait]
impl Job for Once {
    async fn stage(&mut self, _: &mut [Staging]) -> Result<Plan> {
        Ok(self.0.take().unwrap_or_default())
    }

    fn can_stage_again(&self) -> bool {
        false
    }
}

/// Any number of clients may be finishing one commit. Each looks, on every head, whether another has.
#[derive(Debug)]
struct Unfinished {
    table: Table,
    record: Record,
    id: Uuid,
    is_over: std::sync::OnceLock<()>,
}

#[async_trait]
impl ReadCheck for Unfinished {
    async fn holds(&self, _: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        let is_finished = head.is_some_and(|head| commit_log::version_finishing(head.manifest(), self.id).is_some());
        if is_finished || !is_staged(&self.table, &self.record).await? {
            self.is_over.set(()).ok();
        }
        Ok(true)
    }

    fn is_moot(&self) -> bool {
        self.is_over.get().is_some()
    }
}
