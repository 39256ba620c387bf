//! The transaction engine. Every change goes through it, to one table or to several.
//!
//! | Step | Where |
//! |-|-|
//! | stage a job, and stage it again after a conflict | here, with [`staging`] |
//! | rebase the plan onto the heads, and again after a lost race | [`rebase`], with [`table_commit`], [`creation`] and [`manifest`] |
//! | send the manifests until it is known whether they landed | [`publish`], with [`verify`] |
//! | finish a commit over several tables, whoever began it | [`joint`], with [`displaced`] |
//! | take the partitions of a partitioned table along | [`partitions`] |
//! | delete the staged files that no version names | [`sweep`] |

mod creation;
mod displaced;
mod exposed;
mod fairness;
mod foreign;
mod joint;
mod manifest;
mod partitions;
mod prepared;
mod publish;
mod rebase;
mod replay;
mod staging;
mod sweep;
mod table_commit;
mod verify;

use async_trait::async_trait;
use futures::future::BoxFuture;
pub(crate) use manifest::upgrade::upgraded;
pub use partitions::PartitionedWrite;
pub use prepared::{publish_checked, publish_prepared};
pub(crate) use publish::check_together;
pub use replay::already_applied;
pub use staging::{Plan, ReadCheck, Staging};
pub use sweep::StagedFiles;

use crate::bounded::{join_all, try_join_all};
use crate::{Committed, Conflict, Env, Error, Overlap, Result, Subject, Table, Transaction};

/// A whole transaction, which the engine stages as often as it takes.
#[async_trait]
pub trait Job: Send {
    /// For a job that is [run] on no tables, since it finds them as it goes: puts them into `tables`, at the versions to
    /// work on. It comes before each staging. Those that are there must stay, for their files to be swept.
    async fn gather(&mut self, _tables: &mut Vec<Staging>) -> Result<()> {
        Ok(())
    }

    /// Works the change out on the bases of `tables`, registering every file that it writes.
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan>;

    /// Whether another call of [`Self::stage`] could be of use. Not so once the job's input is used up.
    fn can_stage_again(&self) -> bool {
        true
    }

    /// Whether staging again on the latest versions is still what the caller means.
    fn retries(&self, conflict: &Conflict) -> bool {
        conflict.retryable
    }
}

/// Stages `job` on `tables` and commits its plan, all or nothing. There is one result per table written, in order.
///
/// The first table's [`RetryPolicy`](crate::RetryPolicy) starts when the job has first been staged. If the future is
/// dropped, the tables have the whole commit or none of it, and no file is deleted.
///
/// Two things outlast the deadline: a staging that is under way, which then has as long again to land, and the settling
/// of a manifest that has been sent. While nothing answers, each request of that gets a quarter of the deadline.
pub fn run(job: &mut dyn Job, mut tables: Vec<Staging>) -> BoxFuture<'_, Result<Vec<Committed>>> {
    // Boxed here, so that it is compiled once and not in every crate that awaits it.
    Box::pin(async move {
        let result = stage_until_committed(job, &mut tables).await;
        fairness::end_turn(&tables).await;
        join_all(tables.iter().map(|table| table.sweep(result.as_ref().err()))).await;
        result
    })
}

/// Commits a step of another job, which keeps its turn.
async fn run_within(table: &Table, transaction: Transaction) -> Result<Committed> {
    let mut tables = vec![Staging::new(table.clone().without_deadline()).at(transaction.base.clone())];
    let result = stage_until_committed(&mut vec![transaction], &mut tables).await;
    tables[0].sweep(result.as_ref().err()).await;
    result?.pop().ok_or_else(|| table.not_found())
}

async fn stage_until_committed(job: &mut dyn Job, tables: &mut Vec<Staging>) -> Result<Vec<Committed>> {
    try_join_all(tables.iter_mut().map(Staging::pin)).await?;
    let (mut backoff, mut last_missing) = (None, None);
    let gathers = tables.is_empty();
    let env = tables.first().map_or_else(Env::default, |first| first.table.storage().env().clone());
    loop {
        let started = env.moment();
        let mut error = match fairness::renewing(fairness::turns(tables), attempt(job, tables, &env)).await {
            Ok(committed) => return Ok(committed),
            Err(error) if job.can_stage_again() => error,
            Err(error) => return Err(error),
        };
        // A file that the next version lacks too was not taken by a cleanup.
        if let Error::NotFound { what: Subject::File, name } = &error
            && last_missing.replace(name.clone()).as_ref() != Some(name)
        {
            error = blame_cleanup(tables, name).await;
        }
        let (Error::Conflict(conflict), Some(first)) = (&error, tables.first()) else { return Err(error) };
        let took = env.since(started);
        let is_futile = conflict.overlap == Overlap::IdempotencyKeys || first.options.detached;
        let backoff = backoff.get_or_insert_with(|| first.table.retry_policy().start(first.table.storage().env()));
        if is_futile || !job.retries(conflict) || !backoff.wait().await {
            return Err(error);
        }
        fairness::take_turn(tables, backoff, took).await;
        let mut has_moved = gathers || partitions::may_have_moved(tables, conflict);
        for refreshed in join_all(tables.iter_mut().filter(|_| !gathers).map(Staging::refresh)).await {
            has_moved |= matches!(&refreshed, Err(Error::Conflict(recreated)) if job.retries(recreated)) || refreshed?;
        }
        // On the same versions it would only happen again.
        if !has_moved {
            return Err(error);
        }
        tracing::debug!(%error, "staging again on the latest versions");
    }
}

async fn attempt(job: &mut dyn Job, tables: &mut Vec<Staging>, env: &Env) -> Result<Vec<Committed>> {
    if let Some(committed) = replay::before_staging(tables).await? {
        return Ok(committed);
    }
    let started = env.moment();
    let plan = async {
        job.gather(tables).await?;
        if tables.is_empty() {
            return Ok(Plan::default());
        }
        tables.iter().try_for_each(|table| replay::check_expected(&table.table, &table.options, table.base()))?;
        job.stage(tables).await
    };
    let plan = plan.await;
    tables.iter_mut().for_each(|table| table.start_deadline(env.since(started)));
    match plan {
        Ok(plan) => rebase::commit(plan, tables).await,
        // What was applied before need not be possible any more.
        Err(error) => replay::on_latest(tables).await.ok().flatten().ok_or(error),
    }
}

/// A file that is missing from a superseded version was most likely cleaned up, which is a conflict.
async fn blame_cleanup(tables: &[Staging], file: &str) -> Error {
    let missing = Error::not_found(Subject::File, file);
    let holders = tables.iter().filter(|staging| file.starts_with(&format!("{}/", staging.table.storage())));
    let innermost = holders.max_by_key(|staging| staging.table.storage().root().parts().count());
    if innermost.is_none()
        && let Some(conflict) = partitions::blame_cleanup(tables, &missing)
    {
        return conflict;
    }
    // A store's own errors name a file in their own way, and then it may be any table's.
    for staging in innermost.map_or(tables, std::slice::from_ref) {
        let (table, Some(base)) = (&staging.table, staging.base()) else { continue };
        match table.latest_after(base).await {
            Ok(latest) if latest.version() > base.version() => {
                let reason = format!("version {} has been superseded, and {missing}", base.version());
                return Conflict::retryable(table.storage(), latest.version(), reason).over(Overlap::CleanedUp);
            }
            Err(dropped) if dropped.is_not_found(Subject::Table) || matches!(dropped, Error::Conflict(_)) => {
                return dropped;
            }
            _ => {}
        }
    }
    missing
}

/// Transactions that were worked out beforehand.
#[async_trait]
impl Job for Vec<Transaction> {
    async fn stage(&mut self, _: &mut [Staging]) -> Result<Plan> {
        Ok(self.drain(..).collect())
    }

    fn can_stage_again(&self) -> bool {
        false
    }
}

/// Commits one transaction on each of several tables, all or nothing. Results come in the order given.
///
/// The tables must share one [`ManifestStore`](crate::ManifestStore) that takes that many. Each transaction is rebased
/// as if it were alone, and a conflict on any table fails them all. Give them all the same idempotency key, or none.
pub async fn commit_together(transactions: Vec<(Table, Transaction)>) -> Result<Vec<Committed>> {
    let on_its_base = |(table, transaction): (Table, Transaction)| {
        (Staging::new(table).at(transaction.base.clone()).with_options(transaction.options.clone()), transaction)
    };
    let (tables, mut transactions): (Vec<_>, Vec<_>) = transactions.into_iter().map(on_its_base).unzip();
    run(&mut transactions, tables).await
}

impl Table {
    /// Makes `transaction` the next version, rebasing it over whatever has landed since its read version.
    ///
    /// If the future is dropped, the table has the whole commit or none of it.
    pub async fn commit(&self, transaction: Transaction) -> Result<Committed> {
        commit_together(vec![(self.clone(), transaction)]).await?.pop().ok_or_else(|| self.not_found())
    }
}
