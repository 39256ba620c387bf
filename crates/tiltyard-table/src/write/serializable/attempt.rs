//! One run of a transaction's function.
//!
//! It opens its tables one by one, and yet must see them as of one moment. So with each new table the others' heads are
//! read again. If one has moved, the run goes on to a later state, in which all that it has read must give the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::{fmt, slice};

use async_trait::async_trait;
use futures::FutureExt;
use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::{
    Catalog, CommitOptions, Conflict, Error, Name, Result, Snapshot, Staging, Subject, Table, already_applied,
    snapshot_together,
};
use tokio::sync::MutexGuard;

use super::seen::Seen;
use super::{Scope, TransactionTable};
use crate::reads::Read;
use crate::write::together::{about_table, name_of, open};
use crate::write::workspace::{Lender, Workspace};
use crate::{Change, RowCounts, Staged, TableOutcome};

const HAS_ENDED: &str = "the transaction that this handle belongs to has ended";
const WRITTEN_BY_LANCE: &str =
    "LanceDB or pylance has changed it in this transaction, which only their own handles see: go on with those";
const WRITTEN_BY_US: &str = "the transaction has changed it, which LanceDB and pylance would not see";

pub(super) struct Attempt {
    scope: Scope,
    /// Held throughout each call of the function's.
    state: tokio::sync::Mutex<State>,
    seen: Mutex<Vec<Arc<Seen>>>,
    conflict: Arc<OnceLock<Error>>,
    pub(super) workspace: OnceLock<Arc<Workspace>>,
}

#[derive(Default)]
struct State {
    /// The job's tables, those of earlier runs included.
    stagings: Vec<Staging>,
    /// By position.
    changes: BTreeMap<usize, Changes>,
    by_name: BTreeMap<String, Arc<Seen>>,
    /// The names that were found to be free.
    absent: BTreeSet<String>,
    has_ended: bool,
}

struct Changes {
    staged: Staged,
    /// How many have succeeded, and what those come to.
    kept: usize,
    rows: RowCounts,
    filters: usize,
}

impl Changes {
    fn of(seen: &Seen, changes: impl IntoIterator<Item = Change>) -> Self {
        let mut staged = Staged::new(changes);
        staged.cache = seen.cache.clone();
        Self { kept: staged.changes.len(), staged, rows: RowCounts::default(), filters: 0 }
    }
}

pub(super) enum Ended {
    Failed,
    OnlyRead,
    AlreadyApplied(Vec<TableOutcome>),
    /// In the order of their positions.
    Wrote(Vec<Written>),
}

pub(super) struct Written {
    pub(super) name: String,
    pub(super) position: usize,
    pub(super) staged: Staged,
}

impl Attempt {
    /// Takes `stagings` until its end. Their tables will most likely be wanted again, so they are opened together.
    pub(super) async fn begin(scope: Scope, stagings: &mut Vec<Staging>) -> Result<Arc<Self>> {
        let (state, seen, conflict, workspace) = Default::default();
        let attempt = Self { scope, state, seen, conflict, workspace };
        let mut state = attempt.state.lock().await;
        state.stagings = std::mem::take(stagings);
        let opened = async {
            let Scope::Table(dataset) = &attempt.scope else {
                let names = state.stagings.iter().filter_map(|staging| staging.table().name());
                let names: Vec<String> = names.map(|name| name.to_string()).collect();
                return attempt.look_up(&mut state, &names, false).await;
            };
            let (table, latest) = (dataset.table(), dataset.table().latest_after(&dataset.snapshot()).await);
            // It is not the table that the caller has opened, however often this is tried.
            let latest = latest.map_err(|error| match error {
                Error::Conflict(recreated) => {
                    Error::not_found(Subject::Table, format!("{} ({})", table.storage(), recreated.reason))
                }
                error => error,
            })?;
            attempt.enter(&mut state, table, Some(latest)).map(drop)
        };
        if let Err(error) = opened.await {
            *stagings = std::mem::take(&mut state.stagings);
            return Err(error);
        }
        drop(state);
        Ok(Arc::new(attempt))
    }

    pub(super) fn tables(&self) -> Vec<Arc<Seen>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Of a transaction on one table.
    pub(super) fn only_table(self: Arc<Self>) -> TransactionTable {
        TransactionTable::new(self.tables().swap_remove(0), self)
    }

    fn catalog(&self) -> Result<&Arc<dyn Catalog>> {
        match &self.scope {
            Scope::Catalog(catalog) => Ok(catalog),
            Scope::Table(_) => Err(Error::internal("a transaction on one table has no catalog")),
        }
    }

    pub(super) fn workspace(self: &Arc<Self>) -> Result<Arc<Workspace>> {
        let catalog = self.catalog()?.clone();
        Ok(self
            .workspace
            .get_or_init(|| Arc::new(Workspace::lent_by(catalog, Arc::new(Loans(Arc::downgrade(self))))))
            .clone())
    }

    async fn call(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock().await;
        if state.has_ended {
            return Err(Error::invalid_input(HAS_ENDED));
        }
        self.conflict.get().cloned().map_or(Ok(state), Err)
    }

    /// The tables of these names, which must exist unless they `may_be_new`.
    pub(super) async fn open(&self, names: &[String], may_be_new: bool) -> Result<Vec<Arc<Seen>>> {
        let mut state = self.call().await?;
        self.look_up(&mut state, names, may_be_new).await?;
        let mut tables = Vec::new();
        for name in names {
            match state.by_name.get(name) {
                Some(seen) if may_be_new || seen.exists() => tables.push(seen.clone()),
                Some(seen) => return seen.read(Read::default()).await.and(Err(Error::not_found(Subject::Table, name))),
                None => {
                    state.absent.insert(name.clone());
                    return Err(Error::not_found(Subject::Table, name));
                }
            }
        }
        Ok(tables)
    }

    /// Enters those of the names that stand for a table.
    async fn look_up(&self, state: &mut State, names: &[String], may_be_new: bool) -> Result<()> {
        let catalog = &**self.catalog()?;
        let unknown: BTreeSet<&String> = names.iter().filter(|name| !state.by_name.contains_key(*name)).collect();
        let lookups = unknown.into_iter().map(|name| async move {
            match open(catalog, name, may_be_new).await {
                Err(error) if !may_be_new && error.is_not_found(Subject::Table) => Ok(None),
                table => table.map(|table| Some((name.clone(), table))),
            }
        });
        let found: Vec<(String, Table)> = try_join_all(lookups).await?.into_iter().flatten().collect();
        let new = found.iter().filter(|(_, table)| self.find(table).is_none());
        let new: BTreeMap<_, _> = new.map(|(_, table)| (table.storage().url(), table.clone())).collect();
        if !new.is_empty() {
            self.bring_in(state, new.into_values().collect()).await?;
            self.check_still_absent(state).await?;
        }
        state.by_name.extend(found.iter().filter_map(|(name, table)| Some((name.clone(), self.find(table)?))));
        Ok(())
    }

    fn find(&self, table: &Table) -> Option<Arc<Seen>> {
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.iter().find(|seen| seen.table.storage().url() == table.storage().url()).cloned()
    }

    async fn bring_in(&self, state: &mut State, new: Vec<Table>) -> Result<()> {
        let known = self.tables();
        let all: Vec<Table> = known.iter().map(|seen| seen.table.clone()).chain(new.iter().cloned()).collect();
        let mut versions: Vec<_> = known.iter().map(|seen| seen.shown()).chain(heads(&new).await?).collect();
        // When a single new table was read, it had that version.
        let again = heads(&all[..all.len() - usize::from(new.len() == 1)]).await?;
        let mut horizons = vec![0; all.len()];
        if !versions.iter().zip(&again).all(|(before, now)| is_same(before.as_ref(), now.as_ref())) {
            versions.iter_mut().zip(again).for_each(|(version, now)| *version = now);
            let existing = all.iter().zip(&versions).filter(|(_, version)| version.is_some());
            let together = snapshot_together(&existing.map(|(table, _)| table.clone()).collect::<Vec<_>>()).await?;
            versions.iter_mut().flatten().zip(together).for_each(|(version, together)| *version = together);
            for (place, later) in heads(&all).await?.into_iter().enumerate() {
                horizons[place] = later.as_ref().map_or(0, Snapshot::version);
                if later.is_some() != versions[place].is_some() {
                    return Err(self.lose(all[place].storage()));
                }
            }
        }
        for (table, base) in new.iter().zip(&versions[known.len()..]) {
            self.enter(state, table, base.clone())?;
        }
        let tables = self.tables();
        let moves =
            tables.iter().zip(versions).zip(horizons).map(|((seen, version), horizon)| seen.show(version, horizon));
        try_join_all(moves).await.map(drop)
    }

    fn enter(&self, state: &mut State, table: &Table, base: Option<Snapshot>) -> Result<Arc<Seen>> {
        let is_its = |staging: &Staging| staging.table().storage().url() == table.storage().url();
        let position = state.stagings.iter().position(is_its).unwrap_or(state.stagings.len());
        let staging =
            if position < state.stagings.len() { state.stagings.remove(position) } else { Staging::new(table.clone()) };
        state.stagings.insert(position, staging.at(base.clone()));
        let name = name_of(table).unwrap_or_else(|| table.storage().to_string());
        let cache =
            if let Scope::Table(dataset) = &self.scope { dataset.view().cache().clone() } else { Arc::default() };
        let seen = Arc::new(Seen::new((name, position), table.clone(), base, cache, self.conflict.clone())?);
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).push(seen.clone());
        Ok(seen)
    }

    async fn check_still_absent(&self, state: &State) -> Result<()> {
        for name in &state.absent {
            match async { open(&**self.catalog()?, name, false).await?.latest().await }.await {
                Err(error) if error.is_not_found(Subject::Table) => {}
                found => return found.and_then(|_| Err(self.lose(name))),
            }
        }
        Ok(())
    }

    fn lose(&self, created: impl fmt::Display) -> Error {
        self.conflict.get_or_init(|| Conflict::of_reads(created, 1)).clone()
    }

    /// If one of the changes fails, none of them is made.
    pub(super) async fn apply(&self, seen: &Seen, new: Vec<Change>) -> Result<RowCounts> {
        let mut state = self.call().await?;
        seen.check_open()?;
        let State { stagings, changes, .. } = &mut *state;
        let Changes { staged, kept, rows: before, filters } =
            changes.entry(seen.position).or_insert_with(|| Changes::of(seen, []));
        // A call that failed or was dropped has left its own behind.
        staged.truncate(*kept);
        staged.changes.extend(new);
        if staged.changes.len() == *kept {
            return Ok(RowCounts::default());
        }
        let view = match staged.preview(&stagings[seen.position]).boxed().await {
            // From its failure the function may learn anything about the table.
            Err(error @ (Error::InvalidInput(_) | Error::NotFound { what: Subject::Table, .. })) => {
                return seen.read(Read::default()).await.and(Err(about_table(&seen.name, error)));
            }
            view => view.map_err(|error| about_table(&seen.name, error))?,
        };
        for read in staged.reads.iter().skip(*filters) {
            seen.read(Read { columns: None, ..read.clone() }).await?;
        }
        (*kept, *filters) = (staged.changes.len(), staged.reads.len());
        seen.set_view(view);
        let (before, RowCounts { inserted, updated, deleted }) =
            (std::mem::replace(before, staged.rows()), staged.rows());
        Ok(RowCounts {
            inserted: inserted - before.inserted,
            updated: updated - before.updated,
            deleted: deleted - before.deleted,
        })
    }

    /// Gives the job's tables back. It is a conflict if the function has to be run again.
    pub(super) async fn end(
        &self,
        has_succeeded: bool,
        options: &CommitOptions,
        stagings: &mut Vec<Staging>,
    ) -> Result<Ended> {
        let adopted = match self.workspace.get().filter(|_| has_succeeded) {
            Some(workspace) => workspace.close().await,
            None => Ok(Vec::new()),
        };
        let mut state = self.state.lock().await;
        state.has_ended = true;
        let ended = async {
            self.conflict.get().cloned().map_or(Ok(()), Err)?;
            state.changes.retain(|_, changes| changes.kept > 0);
            for (name, table, adoption) in adopted? {
                let seen = self.find(&table).ok_or_else(|| Error::internal("a table was copied without being lent"))?;
                if state.changes.insert(seen.position, Changes::of(&seen, Change::adopt(adoption))).is_some() {
                    return Err(Error::invalid_input(format!("table {name}: {WRITTEN_BY_US}")));
                }
            }
            self.conclude(&mut state, has_succeeded, options).await
        };
        let ended = ended.await;
        self.tables().iter().for_each(|seen| seen.close(HAS_ENDED));
        *stagings = std::mem::take(&mut state.stagings);
        ended
    }

    async fn conclude(&self, state: &mut State, has_succeeded: bool, options: &CommitOptions) -> Result<Ended> {
        // The function has then seen its own earlier work, and may have done anything.
        let earlier = self.earlier_outcomes(options).await?;
        let tables = self.tables();
        if let Some(TableOutcome { table: with_key, .. }) = earlier.first() {
            let mut changed = tables.iter().filter(|seen| has_succeeded && state.changes.contains_key(&seen.position));
            return match changed.find(|seen| earlier.iter().all(|outcome| outcome.table != seen.name)) {
                None => Ok(Ended::AlreadyApplied(earlier)),
                Some(without) => Err(Error::invalid_input(format!(
                    "table {with_key} has this key or sequence number, but {}, which the function would change, has not. \
                     Nothing was changed: if this is no repeat, give it a key of its own",
                    without.name
                ))),
            };
        }
        if !has_succeeded {
            try_join_all(tables.iter().map(|seen| seen.check_not_cleaned_up())).await?;
        }
        if !has_succeeded || state.changes.is_empty() {
            try_join_all(tables.iter().map(|seen| seen.check_up_to_horizon())).await?;
            return Ok(if has_succeeded { Ended::OnlyRead } else { Ended::Failed });
        }
        for name in std::mem::take(&mut state.absent) {
            let table = match open(&**self.catalog()?, &name, true).await {
                // No table can have that name, for now.
                Err(Error::InvalidInput(_) | Error::NotFound { .. }) => continue,
                table => table?,
            };
            match self.find(&table).map_or_else(|| self.enter(state, &table, None), Ok)? {
                seen if seen.base.is_none() => seen.read(Read::default()).await?,
                _ => return Err(self.lose(name)),
            }
        }
        let mut written = Vec::new();
        for seen in tables {
            if let Some(Changes { mut staged, kept, .. }) = state.changes.remove(&seen.position) {
                staged.truncate(kept);
                written.push(Written { name: seen.name.clone(), position: seen.position, staged });
            }
        }
        written.sort_by_key(|work| work.position);
        Ok(Ended::Wrote(written))
    }

    /// Of the tables that have the keys and sequence numbers already.
    async fn earlier_outcomes(&self, options: &CommitOptions) -> Result<Vec<TableOutcome>> {
        let tables = self.tables();
        let asked = tables.iter().filter(|seen| options.runs_once() && seen.base.is_some()).map(|seen| async move {
            let found = already_applied(slice::from_ref(&seen.table), options).await?.into_iter().flatten().next();
            Ok::<_, Error>(found.map(|committed| TableOutcome::of(seen.name.clone(), &committed, RowCounts::default())))
        });
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }
}

async fn heads(tables: &[Table]) -> Result<Vec<Option<Snapshot>>> {
    try_join_all(tables.iter().map(Table::latest_if_exists)).await
}

fn is_same(one: Option<&Snapshot>, other: Option<&Snapshot>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.is_same_commit(other))
}

/// What another program opens, it may have read all of.
#[derive(Debug)]
struct Loans(Weak<Attempt>);

#[async_trait]
impl Lender for Loans {
    async fn lend(&self, name: &Name, is_new: bool) -> Result<(Table, Option<Snapshot>)> {
        let attempt = self.0.upgrade().ok_or_else(|| Error::invalid_input(HAS_ENDED))?;
        let seen = attempt.open(&[name.to_string()], is_new).await?.swap_remove(0);
        if attempt.call().await?.changes.get(&seen.position).is_some_and(|changes| changes.kept > 0) {
            return Err(Error::invalid_input(format!("table {name}: {WRITTEN_BY_US}")));
        }
        seen.read(Read::default()).await?;
        Ok((seen.table.clone(), seen.base.clone()))
    }

    fn note_commit(&self, table: &Table) {
        self.0.upgrade().and_then(|attempt| attempt.find(table)).inspect(|seen| seen.close(WRITTEN_BY_LANCE));
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").field("tables", &self.tables()).finish_non_exhaustive()
    }
}
