//! Transactions on a directory catalog of two tables: decide, place and roll forward, beside a writer that goes
//! around the catalog.

mod finisher;
mod tables;
mod transaction;

use std::fmt;

use stateright::Property;

use self::finisher::Finisher;
use self::tables::{OUTSIDER, Record, TABLES, Table};
use self::transaction::{Plan, Transaction};
use crate::search::{Checked, Next, Protocol};
use crate::{Guard, Size};

pub(crate) struct Scope {
    plans: Vec<Plan>,
    /// The clients that finish whatever record they come across.
    helpers: usize,
    /// Commits that go around the catalog, each of one step.
    outsiders: u8,
    without: Option<Guard>,
}

pub(crate) fn scopes(size: Size, without: Option<Guard>) -> impl Iterator<Item = Scope> {
    let scope = move |plans: &[Plan], helpers, outsiders| Scope { plans: plans.into(), helpers, outsiders, without };
    let (both, one, skewed) =
        (Plan::Both, Plan::One(0), [Plan::OneAfterReadingTheOther(0), Plan::OneAfterReadingTheOther(1)]);
    match size {
        Size::Small => vec![scope(&[both, one], 1, 0), scope(&[both], 1, 1), scope(&skewed, 1, 0)],
        Size::Large => vec![
            scope(&[both, both], 1, 1),
            scope(&[both, one], 1, 2),
            scope(&[both], 2, 2),
            scope(&[skewed[0], skewed[1], both], 1, 0),
        ],
    }
    .into_iter()
}

impl Scope {
    fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plans, helpers, outsiders, .. } = self;
        write!(f, "a catalog; transactions: {plans:?}, helpers: {helpers}, commits around it: {outsiders}")
    }
}

/// The head of `__manifest`, whose own commits are those of the other model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct CatalogHead {
    version: u8,
    records: [Option<Record>; TABLES],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    head: CatalogHead,
    tables: [Table; TABLES],
    transactions: Vec<Transaction>,
    helpers: Vec<Option<Finisher>>,
    outsiders_left: u8,
    /// What no client sees: whether a transaction was decided on versions that lack an earlier one.
    has_stale_decision: bool,
}

impl State {
    /// The table's record, if it counts.
    fn live(&self, table: usize) -> Option<Record> {
        self.head.records[table].filter(|record| self.tables[table].is_staged(*record))
    }

    /// Whether a reader through the catalog, who first finishes the table's record, would find the transaction in it.
    fn shows(&self, table: usize, transaction: u8) -> bool {
        self.tables[table].has(transaction) || self.live(table).is_some_and(|record| record.transaction == transaction)
    }
}

impl Protocol for Scope {
    type State = State;

    fn start(&self) -> State {
        State {
            head: CatalogHead::default(),
            tables: Default::default(),
            transactions: vec![Transaction::Idle; self.plans.len()],
            helpers: vec![None; self.helpers],
            outsiders_left: self.outsiders,
            has_stale_decision: false,
        }
    }

    fn offer(&self, next: &mut Next<'_, State>) {
        (0..self.plans.len()).for_each(|number| transaction::offer(self, number, next));
        for (number, helper) in next.now.helpers.iter().enumerate() {
            if let Some(finisher) = helper {
                next.step(("helper", number), finisher.does(), |state| {
                    state.helpers[number] = finisher.advance(self, state).err()
                });
            }
            for record in (0..TABLES).filter_map(|table| next.now.live(table)).filter(|_| helper.is_none()) {
                next.step(("helper", number), "comes across a record", |state| {
                    state.helpers[number] = Some(Finisher::of_another(record));
                });
            }
        }
        for table in (0..TABLES).filter(|_| next.now.outsiders_left > 0) {
            next.step(("outsider", table), "commits to its table", |state| {
                state.outsiders_left -= 1;
                let next = state.tables[table].version() + 1;
                state.tables[table].put(next, OUTSIDER);
            });
        }
    }

    fn properties(&self) -> Vec<Property<Checked<Self>>> {
        type Rule = Property<Checked<Scope>>;
        let mut rules = vec![
            Rule::always("readers see a transaction in both of its tables, or in neither", |Checked(scope), state| {
                (0..)
                    .zip(&scope.plans)
                    .all(|(number, plan)| *plan != Plan::Both || state.shows(0, number) == state.shows(1, number))
            }),
            Rule::always("an acknowledged transaction is in place in its tables", |Checked(scope), state| {
                let mut acknowledged = (0..)
                    .zip(&scope.plans)
                    .zip(&state.transactions)
                    .filter(|(_, it)| **it == Transaction::Acknowledged);
                acknowledged.all(|((number, plan), _)| plan.written().all(|table| state.tables[table].has(number)))
            }),
            Rule::always("no transaction is in a table twice", |_, state| !state.tables.iter().any(Table::has_doubled)),
            Rule::always("a transaction is decided on the versions that all earlier ones have left", |_, state| {
                !state.has_stale_decision
            }),
            Rule::sometimes("all transactions are acknowledged", |_, state| {
                state.transactions.iter().all(|it| *it == Transaction::Acknowledged)
            }),
        ];
        if self.outsiders > 0 {
            rules.push(Rule::sometimes("a displaced transaction is made again on top", |_, state| {
                (0..TABLES).filter_map(|table| state.live(table)).any(|record| {
                    let table = &state.tables[record.table];
                    table.in_slot(record.version) == Some(OUTSIDER) && table.has(record.transaction)
                })
            }));
        }
        rules
    }
}
