//! Hands a protocol to `stateright`.

use std::fmt::{self, Debug, Display};
use std::hash::Hash;
use std::num::NonZeroUsize;

use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};

/// A protocol within one scope, which it displays as.
pub(crate) trait Protocol: Display + Send + Sync + Sized + 'static {
    type State: Clone + Debug + Eq + Hash + Send + Sync;

    fn start(&self) -> Self::State;

    /// Offers everything that can happen next.
    fn offer(&self, next: &mut Next<'_, Self::State>);

    /// What must always hold, and what must sometimes happen for that to mean anything.
    fn properties(&self) -> Vec<Property<Checked<Self>>>;
}

pub(crate) struct Next<'a, S> {
    pub(crate) now: &'a S,
    steps: &'a mut Vec<Step<S>>,
}

impl<S: Clone> Next<'_, S> {
    pub(crate) fn step(&mut self, who: Who, does: &'static str, change: impl FnOnce(&mut S)) {
        let mut then = self.now.clone();
        change(&mut then);
        self.steps.push(Step { who, does, then });
    }
}

/// A kind of client, and its number.
pub(crate) type Who = (&'static str, usize);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step<S> {
    who: Who,
    does: &'static str,
    then: S,
}

pub(crate) struct Checked<P>(pub(crate) P);

impl<P: Protocol> Model for Checked<P> {
    type State = P::State;
    type Action = Step<P::State>;

    fn init_states(&self) -> Vec<P::State> {
        vec![self.0.start()]
    }

    fn actions(&self, now: &P::State, steps: &mut Vec<Self::Action>) {
        self.0.offer(&mut Next { now, steps });
    }

    fn next_state(&self, _: &P::State, step: Self::Action) -> Option<P::State> {
        Some(step.then)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        self.0.properties()
    }
}

/// What came of one scope.
#[derive(Debug)]
pub struct Report {
    /// Its clients and faults.
    pub scope: String,
    /// How many different states were reached.
    pub states: usize,
    /// A property that does not hold. The search ends at the first.
    pub violation: Option<Violation>,
    /// What the scope is meant to include, and never happened.
    pub unreached: Vec<&'static str>,
}

/// A property that does not hold.
#[derive(Debug)]
pub struct Violation {
    /// Which one.
    pub property: &'static str,
    /// The steps that lead there.
    pub trace: Vec<String>,
}

pub(crate) fn check<P: Protocol>(protocol: P) -> Report {
    let (scope, properties) = (protocol.to_string(), protocol.properties());
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let checker =
        Checked(protocol).checker().threads(threads).finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let (mut found, mut violation, mut unreached) = (checker.discoveries(), None, Vec::new());
    for Property { name, expectation, .. } in properties {
        match (expectation, found.remove(name)) {
            (Expectation::Sometimes, None) => unreached.push(name),
            (Expectation::Always, Some(path)) => {
                let trace =
                    path.into_actions().into_iter().map(|Step { who, does, .. }| format!("{} {} {does}", who.0, who.1));
                violation = Some(Violation { property: name, trace: trace.collect() });
            }
            _ => {}
        }
    }
    unreached.retain(|_| violation.is_none());
    Report { scope, states: checker.unique_state_count(), violation, unreached }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>10} states: {}", self.states, self.scope)?;
        self.unreached.iter().try_for_each(|name| write!(f, "\n  it never happens that {name}"))?;
        let Some(Violation { property, trace }) = &self.violation else { return Ok(()) };
        write!(f, "\n  it is not true that {property}:")?;
        trace.iter().try_for_each(|step| write!(f, "\n    {step}"))
    }
}
