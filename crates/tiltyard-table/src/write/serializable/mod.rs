//! Serializable transactions: a function reads and writes, and is run again if what it has read does not hold.
//!
//! | Part | Where |
//! |-|-|
//! | what the function is given | [`handles`] |
//! | one run of it: its tables, and the one state that they show | [`attempt`] |
//! | one table's reads | [`seen`] |
//! | the job that the engine stages as often as it takes | here |

mod attempt;
mod handles;
mod seen;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tiltyard_commit::{Catalog, CommitOptions, Conflict, Error, Job, Plan, Result, Staging};

use self::attempt::{Attempt, Ended};
pub use self::handles::{OpenTransaction, TransactionTable};
use super::TableOutcome;
use crate::Dataset;

/// A serializable transaction that has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ran<T> {
    /// What its function returned the last time. `None` if an earlier transaction had its key or sequence number.
    pub value: Option<T>,
    /// One entry for each table that it changed.
    pub tables: Vec<TableOutcome>,
    /// How often its function was run.
    pub attempts: u32,
}

impl<T> Ran<T> {
    /// The value of one that had no key or sequence number.
    pub fn into_value(self) -> Result<T> {
        self.value.ok_or_else(|| Error::invalid_input("the transaction was already applied, so it has no value"))
    }
}

/// Runs `work` as one serializable transaction on tables of `catalog`.
///
/// It reads one state of all tables, with its own changes on top. They commit together once it has returned `Ok`,
/// provided that what it has read still holds: other writers may have changed only rows that match none of its filters.
/// Otherwise it is run again from the start, until the tables' deadline, so it should have no other effects. If it
/// returns an error, nothing is committed.
pub async fn run_serializable<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
    catalog: Arc<dyn Catalog>,
    options: CommitOptions,
    mut work: impl FnMut(OpenTransaction) -> F + Send,
) -> Result<Ran<T>, E> {
    run(Scope::Catalog(catalog), options, move |attempt| work(OpenTransaction(attempt))).await
}

pub(crate) async fn run_on_dataset<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
    dataset: &Dataset,
    options: CommitOptions,
    mut work: impl FnMut(TransactionTable) -> F + Send,
) -> Result<Ran<T>, E> {
    run(Scope::Table(dataset.clone()), options, move |attempt| work(attempt.only_table())).await
}

/// Which tables a transaction can reach.
#[derive(Clone, Debug)]
enum Scope {
    Catalog(Arc<dyn Catalog>),
    Table(Dataset),
}

async fn run<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
    scope: Scope,
    options: CommitOptions,
    mut work: impl FnMut(Arc<Attempt>) -> F + Send,
) -> Result<Ran<T>, E> {
    let returned = Mutex::new(None);
    let keep = |result: Result<T, E>| returned.lock().unwrap_or_else(PoisonError::into_inner).insert(result).is_ok();
    let ran = commit(scope, options, &mut |attempt| work(attempt).map(keep).boxed()).await?;
    let returned = returned.into_inner().unwrap_or_else(PoisonError::into_inner).filter(|_| ran.value.is_some());
    Ok(Ran { value: returned.transpose()?, tables: ran.tables, attempts: ran.attempts })
}

/// Tells whether the function has succeeded.
type Work<'a, 'b> = &'a mut (dyn FnMut(Arc<Attempt>) -> BoxFuture<'b, bool> + Send);

/// The value says whether what the function returned counts. Not generic, so that it is compiled once.
fn commit<'a>(scope: Scope, options: CommitOptions, work: Work<'a, '_>) -> BoxFuture<'a, Result<Ran<()>>> {
    Box::pin(async move {
        if options.is_detached() || options.expected_version().is_some() {
            return Err(Error::invalid_input(
                "a serializable transaction can be neither detached nor expect a version",
            ));
        }
        let mut job = Serializable { scope: scope.clone(), options, work, attempts: 0, last: None, ended: None };
        let result = tiltyard_commit::run(&mut job, Vec::new()).await;
        job.tidy().await;
        let (tables, counts) = match (job.ended, result) {
            (Some(Ended::Failed), _) => (Vec::new(), true),
            (Some(Ended::AlreadyApplied(tables)), _) => (tables, false),
            (Some(Ended::Wrote(written)), Ok(committed)) => {
                if let (Scope::Table(dataset), [committed]) = (&scope, committed.as_slice()) {
                    dataset.advance(&committed.snapshot);
                }
                let outcomes = written.into_iter().zip(&committed);
                let outcomes =
                    outcomes.map(|(work, committed)| TableOutcome::of(work.name, committed, work.staged.rows()));
                (outcomes.collect(), !committed.iter().any(|committed| committed.already_applied))
            }
            (_, result) => result.map(|_| (Vec::new(), true))?,
        };
        Ok(Ran { value: counts.then_some(()), tables, attempts: job.attempts })
    })
}

struct Serializable<'a, 'b> {
    scope: Scope,
    options: CommitOptions,
    work: Work<'a, 'b>,
    attempts: u32,
    last: Option<Arc<Attempt>>,
    /// How the last run of the function has ended, unless that was in a conflict.
    ended: Option<Ended>,
}

impl Serializable<'_, '_> {
    async fn tidy(&mut self) {
        if let Some(workspace) = self.last.take().and_then(|attempt| attempt.workspace.get().cloned()) {
            workspace.remove().await;
        }
    }
}

#[async_trait]
impl Job for Serializable<'_, '_> {
    async fn gather(&mut self, tables: &mut Vec<Staging>) -> Result<()> {
        self.tidy().await;
        self.ended = None;
        let attempt = Attempt::begin(self.scope.clone(), tables).await?;
        (self.last, self.attempts) = (Some(attempt.clone()), self.attempts + 1);
        let has_succeeded = (self.work)(attempt.clone()).await;
        match self.ended.insert(attempt.end(has_succeeded, &self.options, tables).await?) {
            // The engine then tidies up as after any failure.
            Ended::Failed => Err(Error::invalid_input("the transaction's function has failed")),
            _ => Ok(()),
        }
    }

    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let (Some(Ended::Wrote(written)), Some(attempt)) = (&mut self.ended, &self.last) else {
            return Ok(Plan::default());
        };
        let mut plan = Plan::default();
        for work in written {
            let transaction = work.staged.stage_on(&tables[work.position]).boxed().await;
            let transaction = transaction.map_err(|error| super::together::about_table(&work.name, error))?;
            plan = plan.write(work.position, transaction.with_options(self.options.clone()));
        }
        let checks = attempt.tables().into_iter().filter_map(|seen| Some((seen.position, seen.read_set()?)));
        Ok(checks.fold(plan, |plan, (position, reads)| plan.read(position, Arc::new(reads))))
    }

    /// The function starts over, so it makes sense whatever has happened.
    fn retries(&self, _: &Conflict) -> bool {
        true
    }
}
