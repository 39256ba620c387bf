//! One transaction: read its tables, have the catalog decide their next versions, and put those in place.

use std::ops::Range;

use tiltyard_commit::protocol::decide::{self, Sent, Standing, Verdict};
use tiltyard_commit::protocol::records::{self, Obstacle};

use super::finisher::Finisher;
use super::tables::{Record, TABLES};
use super::{CatalogHead, Scope, State};
use crate::Guard;
use crate::search::Next;

/// Which tables a transaction writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Both,
    One(usize),
    OneAfterReadingTheOther(usize),
}

impl Plan {
    pub(super) fn written(self) -> Range<usize> {
        match self {
            Self::Both => 0..TABLES,
            Self::One(table) | Self::OneAfterReadingTheOther(table) => table..table + 1,
        }
    }

    fn read(self) -> Range<usize> {
        if matches!(self, Self::One(_)) { self.written() } else { 0..TABLES }
    }
}

/// The version of each table that a transaction is built on.
type Bases = [u8; TABLES];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Transaction {
    Idle,
    Staged(Bases),
    /// The catalog's head has been read, and these tables are yet to be looked at.
    Checking(Bases, CatalogHead, Vec<usize>),
    /// For each table that it writes.
    Placing(Vec<Result<Standing, Finisher>>),
    Acknowledged,
    Abandoned,
}

pub(super) fn offer(scope: &Scope, number: usize, next: &mut Next<'_, State>) {
    let (plan, now) = (scope.plans[number], next.now);
    let mut step = |does, change: &dyn Fn(&mut State) -> Transaction| {
        next.step(("transaction", number), does, |state| state.transactions[number] = change(state));
    };
    match &now.transactions[number] {
        Transaction::Idle => step("reads its tables and stages", &|state| {
            let base = |table| if plan.read().contains(&table) { state.tables[table].version() } else { 0 };
            Transaction::Staged(std::array::from_fn(base))
        }),
        Transaction::Staged(bases) => step("reads the catalog's head", &|state| {
            let checked = if scope.has(Guard::ReadCheck) { plan.read() } else { plan.written() };
            Transaction::Checking(*bases, state.head, checked.collect())
        }),
        Transaction::Checking(bases, head, tables) => match tables.split_first() {
            Some((table, others)) => {
                if let Some(is_free) = is_free(scope, now, head, *table, bases[*table]) {
                    let checked = Transaction::Checking(*bases, *head, others.into());
                    step("looks at a table", &|_| if is_free { checked.clone() } else { Transaction::Idle });
                }
            }
            None if now.head.version != head.version => {
                step("loses the catalog's next version", &|_| Transaction::Staged(*bases))
            }
            None => step("is decided", &|state| decide(scope, state, number, bases)),
        },
        Transaction::Placing(parts) => {
            for (nth, finisher) in parts.iter().enumerate().filter_map(|(nth, part)| Some((nth, part.err()?))) {
                step(finisher.does(), &|state| {
                    let mut parts = parts.clone();
                    parts[nth] = finisher.advance(scope, state);
                    let Ok(standings) = parts.iter().copied().collect::<Result<Vec<_>, _>>() else {
                        return Transaction::Placing(parts);
                    };
                    match decide::verdict(&standings, Sent::default()) {
                        Verdict::Landed => Transaction::Acknowledged,
                        Verdict::Lost => Transaction::Idle,
                        _ => Transaction::Abandoned,
                    }
                });
            }
        }
        Transaction::Acknowledged | Transaction::Abandoned => {}
    }
}

/// Whether the version after `base` can be had. `None` while a record has yet to be finished, which a helper does.
fn is_free(scope: &Scope, state: &State, head: &CatalogHead, table: usize, base: u8) -> Option<bool> {
    let files = &state.tables[table];
    let live = head.records[table].filter(|record| files.is_staged(*record) && scope.has(Guard::Record));
    match live.map(|record| records::obstacle(record.version.into(), record.is_joint, u64::from(base) + 1)) {
        Some(Obstacle::WhileStaged) => Some(false),
        Some(Obstacle::Unfinished) => None,
        Some(Obstacle::None) | None => Some(files.version() == base || !scope.has(Guard::StorageCheck)),
    }
}

/// The commit point: one version of `__manifest`, which also leaves out the records that count no more.
fn decide(scope: &Scope, state: &mut State, number: usize, bases: &Bases) -> Transaction {
    let (plan, transaction) = (scope.plans[number], number as u8);
    let lacks_one =
        |table: usize| state.tables[table].owed.iter().any(|owed| !state.tables[table].had(bases[table], *owed));
    state.has_stale_decision |= plan.read().any(lacks_one);
    state.head =
        CatalogHead { version: state.head.version + 1, records: std::array::from_fn(|table| state.live(table)) };
    let place = |table: usize| {
        let record = Record { table, version: bases[table] + 1, transaction, is_joint: plan == Plan::Both };
        state.head.records[table] = Some(record);
        state.tables[table].stage(record);
        state.tables[table].owed.extend((record.is_joint || scope.outsiders == 0).then_some(transaction));
        Err(Finisher::of_own(record))
    };
    Transaction::Placing(plan.written().map(place).collect())
}
