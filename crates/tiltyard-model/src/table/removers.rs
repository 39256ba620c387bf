//! One cleanup, and one drop. Their deletions are under way side by side, and take effect in any order.

use super::bucket::{Commits, FOUNDER, Manifest, SUCCESSOR};
use super::writer::{Age, Writer};
use super::{Cleaner, Scope, State};
use crate::Guard;
use crate::search::Next;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cleanup {
    Idle,
    Listing(Manifest),
    /// With its table's id.
    Waiting(u8, Vec<Manifest>),
    Deleting(Vec<Manifest>),
}

pub(super) fn offer_cleanup(scope: &Scope, next: &mut Next<'_, State>) {
    let (Some(cleaner), now) = (scope.cleaner, next.now) else { return };
    let mut step = |does, change: &dyn Fn(&mut State) -> Cleanup| {
        next.step(("cleanup", 0), does, |state| state.cleanup = change(state));
    };
    match &now.cleanup {
        Cleanup::Idle => step("reads the head", &|state| match state.bucket.observe(false) {
            Some(head) if head.version > 1 => {
                age(state, Age::Fresh, if scope.may_skip { Age::Overtaken } else { Age::Fresh });
                Cleanup::Listing(head)
            }
            _ => Cleanup::Idle,
        }),
        Cleanup::Listing(head) => step("lists the older versions", &|state| {
            let older = state.bucket.listing().into_iter().filter(|it| it.version < head.version).collect();
            if cleaner == Cleaner::Ours { Cleanup::Waiting(head.table, older) } else { Cleanup::Deleting(older) }
        }),
        Cleanup::Waiting(table, older) => step("waits, and reads the head again", &|state| {
            age(state, Age::Overtaken, if scope.has(Guard::RemovalDelay) { Age::Old } else { Age::Fresh });
            Cleanup::Deleting(if is_still(scope, state, *table) { older.clone() } else { Vec::new() })
        }),
        Cleanup::Deleting(older) => (0..older.len()).for_each(|nth| {
            step("deletes a version", &|state| {
                Cleanup::Deleting(delete(
                    state,
                    older,
                    nth,
                    cleaner == Cleaner::Ours && scope.has(Guard::ConditionalDelete),
                ))
            });
        }),
    }
}

fn age(state: &mut State, from: Age, to: Age) {
    state.writers.iter_mut().filter_map(Writer::proposal).filter(|it| it.age == from).for_each(|it| it.age = to);
}

fn is_still(scope: &Scope, state: &mut State, table: u8) -> bool {
    state.bucket.observe(false).is_some_and(|head| head.table == table || !scope.has(Guard::SameTable))
}

/// Returns the others.
fn delete(state: &mut State, manifests: &[Manifest], nth: usize, has_condition: bool) -> Vec<Manifest> {
    let mut others = manifests.to_vec();
    match others.remove(nth) {
        meant if has_condition => state.bucket.delete_unchanged(meant),
        meant => state.bucket.delete(meant),
    }
    others
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dropping {
    Idle,
    Listing(Progress),
    Checking(Progress, Vec<Manifest>),
    Deleting(Progress, Vec<Manifest>),
    ListingLateFiles(Progress),
    DeletingFiles(Progress),
    DeletingNotes,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Progress {
    /// Those that are to go. None once they have.
    files: Option<Commits>,
    /// Whether no table was in the way of the listing of late files.
    has_listed_all: bool,
}

pub(super) fn offer_drop(scope: &Scope, next: &mut Next<'_, State>) {
    let now = next.now;
    let mut step = |does, change: &dyn Fn(&mut State) -> Dropping| {
        next.step(("drop", 0), does, |state| state.dropping = change(state));
    };
    // The files of a creation are marked, and spared.
    let files = |state: &State| state.bucket.files & !(1 << SUCCESSOR);
    let after_versions = |progress: Progress| match progress {
        Progress { files: Some(_), .. } => Dropping::ListingLateFiles(progress),
        Progress { has_listed_all: true, .. } => Dropping::DeletingNotes,
        _ => Dropping::Done,
    };
    match &now.dropping {
        Dropping::Idle if scope.drops => step("lists the files", &|state| {
            Dropping::Listing(Progress { files: Some(files(state)), has_listed_all: false })
        }),
        Dropping::Listing(progress) => step("lists the versions", &|state| match state.bucket.listing() {
            none if none.is_empty() => after_versions(*progress),
            listed => Dropping::Checking(*progress, listed),
        }),
        Dropping::Checking(progress, listed) => step("looks whether it is the same table", &|state| {
            let Some((newest, older)) = listed.split_last().filter(|_| is_still(scope, state, FOUNDER)) else {
                return after_versions(*progress);
            };
            // The newest goes last, after a note.
            match Vec::from_iter(older.iter().copied().filter(|it| it.table == newest.table)) {
                older if older.is_empty() => {
                    state.bucket.note = state.bucket.note.max(newest.version);
                    Dropping::Deleting(*progress, vec![*newest])
                }
                older => Dropping::Deleting(*progress, older),
            }
        }),
        Dropping::Deleting(progress, doomed) => (0..doomed.len()).for_each(|nth| {
            step("deletes a version", &|state| match delete(state, doomed, nth, scope.has(Guard::ConditionalDelete)) {
                others if others.is_empty() => Dropping::Listing(*progress),
                others => Dropping::Deleting(*progress, others),
            });
        }),
        Dropping::ListingLateFiles(progress) => step("lists the files again", &|state| {
            let all = Progress { files: Some(files(state)), has_listed_all: true };
            Dropping::DeletingFiles(if state.bucket.listing().is_empty() { all } else { *progress })
        }),
        Dropping::DeletingFiles(progress) => step("deletes the files", &|state| {
            state.bucket.files &= !progress.files.unwrap_or(0);
            Dropping::Listing(Progress { files: None, ..*progress })
        }),
        Dropping::DeletingNotes => step("deletes its notes", &|state| {
            state.bucket.note = 0;
            Dropping::Done
        }),
        Dropping::Idle | Dropping::Done => {}
    }
}
