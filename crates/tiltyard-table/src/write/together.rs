//! One commit over several tables of a catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::partitioned::{anchor_of, user_name};
use tiltyard_commit::{
    Catalog, CommitOptions, Committed, Conflict, Error, Job, Plan, Result, Staging, Subject, Table, Transaction,
};

use super::change::Kind;
use super::premises::Premises;
use super::workspace::{Adoption, Workspace};
use crate::{Change, Dataset, Outcome, RowCounts, Rows, Staged, Update};

/// How many tables have their files written at once. Each holds rows in memory meanwhile.
const STAGED_AT_ONCE: usize = 16;

/// Changes to several tables that land together or not at all. Add them, then `.await` it.
///
/// Each table gets one new version, however many changes it has, and is rebased as if it were alone. After a retryable
/// conflict on any table, the work is done again on the latest versions. If the transaction fails, no table has changed
/// and its files are removed, unless [`Error::may_have_committed`] says otherwise.
///
/// If it is given a [`Dataset`] of a snapshot, it commits only if what was read through that snapshot still holds.
///
/// The result has one entry per table, in the order in which the tables were first given.
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is awaited"]
pub struct CatalogTransaction {
    catalog: Arc<dyn Catalog>,
    steps: Vec<(Target, Step)>,
    /// With a version, and perhaps a filter.
    reads: Vec<(Target, u64, Option<String>)>,
    options: CommitOptions,
    redo: bool,
    workspace: Option<Arc<Workspace>>,
}

#[derive(Debug)]
enum Step {
    /// With the number of commits that the workspace had taken by then.
    Change(Change, u64),
    Expect(u64),
}

/// A table in a [`CatalogTransaction`]: its dotted name, or a [`Dataset`] that was opened through the same catalog.
///
/// Changes to a name are worked out on the table's latest version. Those to a dataset are worked out on its version,
/// which saves looking the table up, and the dataset moves forward when they commit.
#[derive(Clone, Debug)]
pub struct Target(Handle);

#[derive(Clone, Debug)]
enum Handle {
    Named(String),
    Open(Dataset),
}

impl From<&str> for Target {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<&String> for Target {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<String> for Target {
    fn from(name: String) -> Self {
        Self(Handle::Named(name))
    }
}

impl From<&Dataset> for Target {
    fn from(dataset: &Dataset) -> Self {
        Self(Handle::Open(dataset.clone()))
    }
}

/// One table's part in a transaction that has committed, durably.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TableOutcome {
    /// The table's dotted name.
    pub table: String,
    /// The version that holds the transaction.
    pub version: u64,
    /// An earlier transaction had the same key or sequence number, so this one changed nothing.
    pub already_applied: bool,
    /// What it did to the rows. All zero if it was already applied.
    pub rows: RowCounts,
}

impl TableOutcome {
    pub(super) fn of(table: String, committed: &Committed, staged: RowCounts) -> Self {
        let Outcome { version, already_applied, rows } = Outcome::of(committed, staged);
        Self { table, version, already_applied, rows }
    }
}

impl CatalogTransaction {
    /// A transaction on tables of `catalog`, with no change yet.
    pub fn new(catalog: Arc<dyn Catalog>) -> Self {
        let (steps, reads, options, workspace) = Default::default();
        Self { catalog, steps, reads, options, redo: true, workspace }
    }

    /// Adds changes of any kind to a table, after those that it has. [`Change`] says which can share a version.
    pub fn apply(mut self, table: impl Into<Target>, changes: impl IntoIterator<Item = Change>) -> Self {
        let (table, commits) = (table.into(), self.workspace.as_ref().map_or(0, |workspace| workspace.commits()));
        self.steps.extend(changes.into_iter().map(|change| (table.clone(), Step::Change(change, commits))));
        self
    }

    /// A catalog through which another Lance program takes part. It has a private copy of each table, which costs no
    /// copy of rows. What is committed there is seen by nobody else, and lands when this transaction does.
    ///
    /// Such work is rebased but never done again, so a conflict on its table fails the transaction. It may create,
    /// overwrite, append, delete, update and upsert. On one table it comes before this transaction's own changes.
    pub fn workspace(&mut self) -> Arc<dyn Catalog> {
        self.workspace.get_or_insert_with(|| Arc::new(Workspace::new(self.catalog.clone()))).clone()
    }

    /// Commits nothing, and removes what has been written through the [workspace](Self::workspace).
    pub async fn abort(self) {
        if let Some(workspace) = self.workspace {
            workspace.remove().await;
        }
    }

    /// Adds rows, and creates the table if it is missing. See [`Change::append`].
    pub fn append(self, table: impl Into<Target>, rows: impl Into<Rows>) -> Self {
        self.apply(table, Change::append(rows))
    }

    /// Deletes the rows for which a SQL expression is true.
    pub fn delete(self, table: impl Into<Target>, filter: impl Into<String>) -> Self {
        self.apply(table, Change::delete(filter))
    }

    /// Sets columns to the values of SQL expressions. See [`Change::update`].
    pub fn update(self, table: impl Into<Target>, update: Update) -> Self {
        self.apply(table, Change::update(update))
    }

    /// Replaces the rows that have the given rows' keys, and inserts the rest. See [`Change::upsert`].
    pub fn upsert(
        self,
        table: impl Into<Target>,
        rows: impl Into<Rows>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.apply(table, Change::upsert(rows, keys))
    }

    /// Commits on top of exactly this version of a table that the transaction changes, or fails with a conflict.
    /// 0 means that there is no such table.
    pub fn expect_version(mut self, table: impl Into<Target>, version: u64) -> Self {
        self.steps.push((table.into(), Step::Expect(version)));
        self
    }

    /// Commits only if the rows of a table that match `filter`, or all its rows, are still what they were in `version`.
    /// Otherwise it is a retryable conflict. Version 0 means that there is no such table.
    pub fn read(mut self, table: impl Into<Target>, version: u64, filter: Option<&str>) -> Self {
        self.reads.push((table.into(), version, filter.map(Into::into)));
        self
    }

    /// Does nothing if the tables have seen this idempotency key. See [`CommitOptions::key`].
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { options: self.options.key(key), ..self }
    }

    /// Sets the terms that hold for every table, in place of any set so far.
    pub fn options(self, options: CommitOptions) -> Self {
        Self { options, ..self }
    }

    /// Fails with a retryable conflict instead of doing the work again.
    ///
    /// Use it when you have computed the changes from rows that you read, and not through a snapshot: doing them again
    /// would write values that are out of date.
    pub fn without_redo(self) -> Self {
        Self { redo: false, ..self }
    }

    async fn run(self) -> Result<Vec<TableOutcome>> {
        let workspace = self.workspace.clone();
        let result = self.commit().await;
        // What a version names has been moved out of it.
        if let Some(workspace) = workspace {
            workspace.remove().await;
        }
        result
    }

    async fn commit(self) -> Result<Vec<TableOutcome>> {
        let Self { catalog, steps, reads, options, redo, workspace } = self;
        if options.is_detached() {
            return Err(Error::invalid_input("a transaction through a catalog cannot be detached"));
        }
        if options.expected_version().is_some() {
            return Err(Error::invalid_input("each table has its own expected version: use `expect_version`"));
        }
        let adopted = match workspace {
            Some(workspace) => workspace.close().await?,
            None if steps.is_empty() => return Err(Error::invalid_input("the transaction has no change to commit")),
            None => Vec::new(),
        };
        let tables = by_table(&*catalog, adopted, steps).await?;
        let mut premises = Premises::of(tables.iter().flat_map(|work| &work.datasets));
        for (Target(handle), version, filter) in reads {
            let table = match handle {
                Handle::Open(dataset) => dataset.table().clone(),
                Handle::Named(name) => open(&*catalog, &name, version == 0).await?,
            };
            premises.declare(&table, version, filter.as_deref()).await?;
        }
        let mut job = Together { tables, redo, is_serializable: !premises.is_empty() };
        let tables = job.tables.iter().map(|work| work.staging(&options)).collect();
        let committed = premises.run(&mut job, tables).await?;
        let outcomes = job.tables.into_iter().zip(committed).map(|(work, committed)| {
            work.datasets.iter().for_each(|dataset| dataset.advance(&committed.snapshot));
            TableOutcome::of(work.name, &committed, work.staged.rows())
        });
        Ok(outcomes.collect())
    }
}

impl IntoFuture for CatalogTransaction {
    type Output = Result<Vec<TableOutcome>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

struct Together {
    tables: Vec<TableWork>,
    redo: bool,
    is_serializable: bool,
}

struct TableWork {
    name: String,
    table: Table,
    staged: Staged,
    expected: Option<u64>,
    /// The caller's handles, which move forward with the commit.
    datasets: Vec<Dataset>,
}

#[async_trait]
impl Job for Together {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        // Every table is waited for even if one fails, so that no file is written after the sweep.
        let staging: Vec<_> = self.tables.iter_mut().zip(&*tables).map(|(work, table)| work.stage(table)).collect();
        let plan = stream::iter(staging)
            .buffered(STAGED_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<_>>()?;
        let checked = self.tables.iter().zip(&*tables).enumerate().filter(|_| self.is_serializable);
        Ok(checked.fold(plan, |plan: Plan, (position, (work, table))| plan.read(position, work.staged.read_set(table))))
    }

    fn can_stage_again(&self) -> bool {
        self.tables.iter().all(|work| work.staged.can_stage_again())
    }

    fn retries(&self, conflict: &Conflict) -> bool {
        let is_tied =
            |work: &TableWork| work.staged.adoption().is_some() && conflict.table == work.table.storage().to_string();
        self.redo && conflict.retryable && !self.tables.iter().any(is_tied)
    }
}

/// The table that a dotted name stands for.
pub(super) async fn open(catalog: &dyn Catalog, name: &str, may_be_new: bool) -> Result<Table> {
    let open =
        |name| async move { if may_be_new { catalog.plan_table(&name).await } else { catalog.table(&name).await } };
    catalog.on_table(name, open).await
}

/// A table's dotted name, which for an anchor is that of its partitioned table.
pub(super) fn name_of(table: &Table) -> Option<String> {
    table.name().map(|name| user_name(name).to_string())
}

/// The error of a change, which names its table as the caller does.
pub(super) fn about_table(name: &str, error: Error) -> Error {
    match error {
        Error::InvalidInput(fault) => Error::invalid_input(format!("table {name}: {fault}")),
        Error::NotFound { what: Subject::Table, .. } => Error::not_found(Subject::Table, name),
        Error::AlreadyExists { what: Subject::Table, .. } => Error::already_exists(Subject::Table, name),
        error => error,
    }
}

async fn by_table(
    catalog: &(dyn Catalog + 'static),
    adopted: Vec<(String, Table, Adoption)>,
    steps: Vec<(Target, Step)>,
) -> Result<Vec<TableWork>> {
    // Each name is looked up once, so that it means one table throughout.
    let names = steps
        .iter()
        .filter_map(|(Target(handle), _)| if let Handle::Named(name) = handle { Some(name.clone()) } else { None });
    let names: BTreeSet<String> = names.collect();
    let partitioned = steps.iter().filter_map(|step| match step {
        (Target(Handle::Named(name)), Step::Change(change, _)) if matches!(change.0, Kind::PartitionBy(_)) => {
            Some(name)
        }
        _ => None,
    });
    let partitioned: BTreeSet<String> = partitioned.cloned().collect();
    let plan = async |name: &String| match partitioned.contains(name) {
        true => catalog.plan_table(&anchor_of(&name.parse()?)).await,
        false => open(catalog, name, true).await,
    };
    let planned = try_join_all(names.iter().map(plan)).await?;
    let named: BTreeMap<String, Table> = names.into_iter().zip(planned).collect();

    let (mut all, mut positions) = (Vec::<TableWork>::new(), BTreeMap::new());
    for (name, table, adoption) in adopted {
        positions.insert(table.storage().url().clone(), all.len());
        let staged = Staged::new(Change::adopt(adoption));
        all.push(TableWork { name, table, staged, expected: None, datasets: Vec::new() });
    }
    for (Target(handle), step) in steps {
        let (table, name, dataset) = match handle {
            Handle::Named(name) => (named[&name].clone(), Some(name), None),
            Handle::Open(open) => (open.table().clone(), name_of(open.table()), Some(open)),
        };
        let position = *positions.entry(table.storage().url().clone()).or_insert(all.len());
        if position == all.len() {
            let by_path =
                || Error::invalid_input(format!("{} was opened by path, not through the catalog", table.storage()));
            let staged = dataset.as_ref().map_or_else(|| Staged::new([]), |dataset| Staged::for_dataset(dataset, []));
            all.push(TableWork {
                name: name.ok_or_else(by_path)?,
                table,
                staged,
                expected: None,
                datasets: Vec::new(),
            });
        }
        let work = &mut all[position];
        if let Some((adoption, dataset)) = work.staged.adoption().zip(dataset.as_ref()) {
            adoption.check_same_base(&dataset.snapshot())?;
        }
        work.datasets.extend(dataset);
        match step {
            Step::Change(change, commits) => {
                if work.staged.adoption().is_some_and(|adoption| !adoption.can_precede(&change.0, commits)) {
                    return Err(Error::invalid_input(format!(
                        "table {}: LanceDB and pylance do not see the transaction's own changes, so on one table \
                         their calls must come first",
                        work.name
                    )));
                }
                work.staged.push(change);
            }
            Step::Expect(version) if *work.expected.get_or_insert(version) == version => {}
            Step::Expect(_) => return Err(Error::invalid_input(format!("{} has two expected versions", work.name))),
        }
    }
    match all.iter().find(|work| work.staged.changes.is_empty()) {
        Some(idle) => Err(Error::invalid_input(format!("{} has an expected version, but no change", idle.name))),
        None => Ok(all),
    }
}

impl TableWork {
    /// Of several handles the oldest counts, since the caller may have read from any of them.
    fn staging(&self, options: &CommitOptions) -> Staging {
        let options = self.expected.into_iter().fold(options.clone(), CommitOptions::expect_version);
        let oldest = self.datasets.iter().map(Dataset::snapshot).min_by_key(|snapshot| snapshot.version());
        let base = self.staged.adoption().map(|adoption| adoption.base().cloned()).or(oldest.map(Some));
        base.into_iter().fold(Staging::new(self.table.clone()).with_options(options), Staging::at)
    }

    async fn stage(&mut self, table: &Staging) -> Result<Transaction> {
        // Boxed, or proving that the whole future is `Send` exceeds the compiler's limit on recursion.
        self.staged.stage_on(table).boxed().await.map_err(|error| about_table(&self.name, error))
    }
}
