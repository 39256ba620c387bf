//! Appends to one table, against other programs' commits, cleanup, and a drop that a new table follows.

mod bucket;
mod removers;
mod writer;

use std::fmt;

use stateright::Property;

use self::bucket::{Bucket, FOUNDER, Manifest, SUCCESSOR};
use self::removers::{Cleanup, Dropping};
use self::writer::{Outcome, Writer};
use crate::search::{Checked, Next, Protocol};
use crate::{Guard, Size};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cleaner {
    /// Waits before it removes a version, and deletes on condition.
    Ours,
    /// Does neither.
    Foreign,
}

pub(crate) struct Scope {
    writers: usize,
    /// Commits by another program, each of one step.
    rivals: u8,
    cleaner: Option<Cleaner>,
    /// Whether the table's owner has said that the check after the put may be skipped.
    may_skip: bool,
    drops: bool,
    /// How many puts of a manifest can be refused, or go unanswered.
    faults: u8,
    without: Option<Guard>,
}

pub(crate) fn scopes(size: Size, without: Option<Guard>) -> impl Iterator<Item = Scope> {
    let [(writers, faults), (writers_of_dropped, faults_of_dropped)] = match size {
        Size::Small => [(1, 2), (1, 1)],
        Size::Large => [(2, 2), (2, 1)],
    };
    let alone = move |cleaner, may_skip| Scope {
        writers,
        rivals: 2,
        cleaner: Some(cleaner),
        may_skip,
        drops: false,
        faults,
        without,
    };
    let dropped = Scope {
        writers: writers_of_dropped,
        rivals: 0,
        cleaner: None,
        drops: true,
        faults: faults_of_dropped,
        ..alone(Cleaner::Ours, false)
    };
    let rivals = if size == Size::Small { 1 } else { 2 };
    let both = Scope { writers: usize::from(size == Size::Large), rivals, cleaner: Some(Cleaner::Ours), ..dropped };
    [
        alone(Cleaner::Foreign, false),
        alone(Cleaner::Ours, true),
        Scope { rivals: u8::from(size == Size::Small), ..dropped },
        both,
    ]
    .into_iter()
}

impl Scope {
    fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one table; writers: {}, rival commits: {}, faults: {}", self.writers, self.rivals, self.faults)?;
        let extras = [
            (self.cleaner == Some(Cleaner::Ours), "our cleanup"),
            (self.cleaner == Some(Cleaner::Foreign), "another program's cleanup"),
            (self.may_skip, "no check after a prompt put"),
            (self.drops, "a drop and a new table"),
        ];
        extras.iter().filter(|(is_in, _)| *is_in).try_for_each(|(_, extra)| write!(f, "; {extra}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    bucket: Bucket,
    writers: Vec<Writer>,
    /// The puts that have timed out, and may yet arrive.
    on_their_way: Vec<Manifest>,
    rivals_left: u8,
    faults_left: u8,
    cleanup: Cleanup,
    dropping: Dropping,
    creation: Creation,
}

/// How far the client has got that creates a table once it finds none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Creation {
    Idle,
    Sending,
    Verifying,
    Done,
}

fn offer_creation(next: &mut Next<'_, State>) {
    let (first, now) = (Manifest::first(SUCCESSOR), next.now);
    let mut step = |does, change: &dyn Fn(&mut Bucket) -> Creation| {
        next.step(("creator", 0), does, |state| state.creation = change(&mut state.bucket));
    };
    match now.creation {
        Creation::Idle => step("looks for a table", &|bucket| {
            if bucket.observe(true).is_some() {
                return Creation::Idle;
            }
            bucket.write_files(SUCCESSOR);
            Creation::Sending
        }),
        Creation::Sending => step("puts its version 1", &|bucket| {
            bucket.put(first);
            Creation::Verifying
        }),
        Creation::Verifying => step("reads the head again", &|bucket| {
            bucket.is_created = bucket.observe(false).is_some_and(|head| head.table == SUCCESSOR);
            if !bucket.is_created {
                bucket.delete_unchanged(first);
            }
            Creation::Done
        }),
        Creation::Done => {}
    }
}

impl State {
    fn outcomes(&self, wanted: Outcome) -> impl Iterator<Item = u8> {
        let done = self.writers.iter().enumerate().filter(move |(_, writer)| **writer == Writer::Done(wanted));
        done.map(|(number, _)| writer::commit_of(number))
    }
}

impl Protocol for Scope {
    type State = State;

    fn start(&self) -> State {
        State {
            bucket: Bucket::new(self.has(Guard::Strays)),
            writers: vec![Writer::Idle; self.writers],
            on_their_way: Vec::new(),
            rivals_left: self.rivals,
            faults_left: self.faults,
            cleanup: Cleanup::Idle,
            dropping: Dropping::Idle,
            creation: Creation::Idle,
        }
    }

    fn offer(&self, next: &mut Next<'_, State>) {
        (0..self.writers).for_each(|number| writer::offer(self, number, next));
        removers::offer_cleanup(self, next);
        removers::offer_drop(self, next);
        for late in 0..next.now.on_their_way.len() {
            next.step(("late put", late), "arrives", |state| _ = state.bucket.put(state.on_their_way.remove(late)));
        }
        if let Some(head) = next.now.bucket.true_head().filter(|_| next.now.rivals_left > 0) {
            next.step(("another program", 0), "commits", |state| {
                state.rivals_left -= 1;
                let commit = bucket::FIRST_RIVAL + state.rivals_left;
                state.bucket.write_files(commit);
                state.bucket.put(head.followed_by(commit));
            });
        }
        if self.drops {
            offer_creation(next);
        }
    }

    fn properties(&self) -> Vec<Property<Checked<Self>>> {
        type Rule = Property<Checked<Scope>>;
        let mut rules = vec![
            Rule::always("an acknowledged commit is in its table, or came just before the drop", |_, state| {
                let have_landed =
                    |table| state.outcomes(Outcome::Acknowledged(table)).all(|it| state.bucket.has_landed(it));
                have_landed(SUCCESSOR) && (have_landed(FOUNDER) || state.bucket.is_dropped)
            }),
            Rule::always("a commit that has failed is never in the table that is there", |_, state| {
                !state
                    .outcomes(Outcome::Failed)
                    .any(|commit| state.bucket.true_head().is_some_and(|head| head.has(commit)))
            }),
            Rule::always("no commit lands twice", |_, state| !state.bucket.has_doubled),
            Rule::always("a reader finds the latest version of the table that is there, and its files", |_, state| {
                let Some(head) = state.bucket.true_head() else { return true };
                let has_files = head.commits().all(|commit| state.bucket.has_files(commit));
                has_files && state.bucket.clone().observe(false) == Some(head)
            }),
        ];
        if self.cleaner.is_some() && !self.drops {
            rules.push(Rule::sometimes("a put lands in a slot that cleanup has emptied", |_, state| {
                state.bucket.has_orphan()
            }));
        }
        if self.writers > 0 {
            rules.push(Rule::sometimes("a commit is acknowledged", |_, state| {
                state.outcomes(Outcome::Acknowledged(FOUNDER)).count() > 0
            }));
        }
        if self.drops && self.writers > 0 {
            rules.push(Rule::sometimes("a stray lies above the new table", |_, state| {
                state.bucket.true_head().is_some_and(|head| head.table == SUCCESSOR)
                    && state.bucket.listing().last().is_some_and(|newest| newest.table == FOUNDER)
            }));
        }
        rules
    }
}
