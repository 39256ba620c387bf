//! One append: stage, read the head, put, read back, read the head again, and go round if another was first.

use std::time::Duration;

use tiltyard_commit::protocol::decide::{self, Head, InSlot, Sent, Standing, Verdict};
use tiltyard_commit::protocol::guard::{self, REMOVAL_DELAY};
use tiltyard_commit::{Attempt, Error, Subject};

use super::bucket::{Bucket, FIRST_WRITER, Manifest};
use super::{Scope, State};
use crate::Guard;
use crate::search::Next;

pub(super) fn commit_of(writer: usize) -> u8 {
    FIRST_WRITER + writer as u8
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Writer {
    Idle,
    /// It has read this table, and its files are yet to be written.
    Staging(u8),
    Staged(u8),
    Sending(Proposal),
    ReadingBack(Proposal),
    Verifying(Proposal, InSlot),
    TakingBack(Proposal),
    Done(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Outcome {
    /// With its table.
    Acknowledged(u8),
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Proposal {
    manifest: Manifest,
    pub(super) age: Age,
    sent: Sent,
}

/// The least time that can have passed since the head was read. More only makes a writer look again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Age {
    Fresh,
    /// The same, and cleanup has read the head since.
    Overtaken,
    /// And has then waited.
    Old,
}

impl Writer {
    pub(super) fn proposal(&mut self) -> Option<&mut Proposal> {
        match self {
            Self::Sending(it) | Self::ReadingBack(it) | Self::Verifying(it, _) | Self::TakingBack(it) => Some(it),
            _ => None,
        }
    }
}

pub(super) fn offer(scope: &Scope, number: usize, next: &mut Next<'_, State>) {
    let (commit, now) = (commit_of(number), next.now);
    let mut step = |does, change: &dyn Fn(&mut State) -> Writer| {
        next.step(("writer", number), does, |state| {
            state.writers[number] = change(state);
            if state.writers[number] == Writer::Done(Outcome::Failed) {
                state.bucket.files &= !(1 << commit);
            }
        });
    };
    match now.writers[number] {
        Writer::Idle => step("opens the table", &|state| {
            state.bucket.observe(false).map_or(Writer::Idle, |head| Writer::Staging(head.table))
        }),
        Writer::Staging(table) => step("writes its files", &|state| {
            state.bucket.write_files(commit);
            Writer::Staged(table)
        }),
        Writer::Staged(table) => step("reads the head", &|state| match state.bucket.observe(true) {
            // Two can build on each other's strays in turn, until their deadlines.
            Some(head) if head.version > scope.rivals + scope.writers as u8 => Writer::Done(Outcome::Failed),
            Some(head) if head.table == table && state.bucket.has_files(table) => {
                Writer::Sending(Proposal { manifest: head.followed_by(commit), age: Age::Fresh, sent: Sent::default() })
            }
            _ => Writer::Done(Outcome::Failed),
        }),
        Writer::Sending(proposal) => {
            step("puts its manifest", &|state| {
                let taken = Error::already_exists(Subject::File, "");
                answered(scope, proposal, if state.bucket.put(proposal.manifest) { Ok(None) } else { Err(taken) })
            });
            if now.faults_left > 0 {
                step("is refused its put", &|state| {
                    state.faults_left -= 1;
                    answered(scope, proposal, Err(Error::denied("")))
                });
                step("hears nothing of its put", &|state| {
                    state.faults_left -= 1;
                    state.on_their_way.push(proposal.manifest);
                    state.on_their_way.sort_unstable();
                    answered(scope, proposal, Err(Error::unavailable("")))
                });
            }
        }
        Writer::ReadingBack(proposal) => step("reads its slot", &|state| {
            let occupant = state.bucket.get(proposal.manifest.version);
            let slot = occupant
                .map_or(InSlot::Nothing, |it| if it == proposal.manifest { InSlot::Ours } else { InSlot::Another });
            with_slot(scope, proposal, slot)
        }),
        Writer::Verifying(proposal, slot) => step("reads the head again", &|state| match decide::standing_by_head(
            locate(&mut state.bucket, proposal.manifest),
            proposal.sent.in_doubt,
        ) {
            Standing::Lost if slot == InSlot::Ours => Writer::TakingBack(proposal),
            standing => conclude(proposal, standing),
        }),
        Writer::TakingBack(proposal) => step("takes its manifest back", &|state| {
            state.bucket.delete_unchanged(proposal.manifest);
            conclude(proposal, Standing::Lost)
        }),
        Writer::Done(_) => {}
    }
}

fn answered(scope: &Scope, proposal: Proposal, answer: Result<Option<String>, Error>) -> Writer {
    let attempt = decide::attempt(answer, !scope.has(Guard::Doubt));
    let unanswered = matches!(attempt, Ok(Attempt::InDoubt(_)));
    let sent =
        Sent { refused: attempt.is_err(), unanswered, in_doubt: proposal.sent.in_doubt || unanswered, shut_out: false };
    match attempt {
        Ok(Attempt::Landed { .. }) => with_slot(scope, Proposal { sent, ..proposal }, InSlot::Ours),
        _ => Writer::ReadingBack(Proposal { sent, ..proposal }),
    }
}

fn with_slot(scope: &Scope, proposal: Proposal, slot: InSlot) -> Writer {
    let age = if proposal.age == Age::Old { REMOVAL_DELAY } else { Duration::ZERO };
    match guard::standing_by_slot(slot, age, scope.may_skip || !scope.has(Guard::CheckAfterPut)) {
        Some(standing) => conclude(proposal, standing),
        None => Writer::Verifying(proposal, slot),
    }
}

fn locate(bucket: &mut Bucket, ours: Manifest) -> Head {
    match bucket.observe(false) {
        Some(head) if head.version > ours.version => Head::Later { descends_from_ours: head.has(ours.commit) },
        Some(head) if head == ours => {
            let has_predecessor = bucket.get(ours.version - 1).is_some_and(|below| ours.is_built_on(below));
            Head::Ours { on_dropped_table: !has_predecessor && bucket.missing_witnesses(ours) > 0 }
        }
        Some(head) if head.version == ours.version => Head::Rival,
        Some(head) if ours.is_built_on(head) => Head::Predecessor,
        _ => Head::Gone,
    }
}

fn conclude(proposal: Proposal, standing: Standing) -> Writer {
    match decide::verdict(&[standing], proposal.sent) {
        Verdict::Landed => Writer::Done(Outcome::Acknowledged(proposal.manifest.table)),
        Verdict::Lost => Writer::Staged(proposal.manifest.table),
        Verdict::Resend => Writer::Sending(Proposal { sent: Sent { in_doubt: true, ..Sent::default() }, ..proposal }),
        Verdict::Failed => Writer::Done(Outcome::Failed),
        Verdict::Partial | Verdict::Unknown => Writer::Done(Outcome::Unknown),
    }
}
