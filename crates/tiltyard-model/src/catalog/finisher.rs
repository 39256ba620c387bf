//! What follows the commit point in one table, whether the transaction's own writer does it or another client.

use tiltyard_commit::protocol::decide::{self, Head, Standing};
use tiltyard_commit::protocol::records::{self, RollForward};

use super::tables::Record;
use super::{Scope, State};
use crate::Guard;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Finisher {
    record: Record,
    step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    ReadStaged,
    Verify,
    Put(u8),
    ReadHead,
    Retire(Standing),
}

impl Finisher {
    pub(super) fn of_own(record: Record) -> Self {
        Self { record, step: Step::Put(record.version) }
    }

    pub(super) fn of_another(record: Record) -> Self {
        Self { record, step: Step::ReadStaged }
    }

    pub(super) fn does(self) -> &'static str {
        match self.step {
            Step::ReadStaged => "reads the staged manifest",
            Step::Verify => "looks where the manifest stands",
            Step::Put(version) if version == self.record.version => "places the manifest",
            Step::Put(_) => "commits on top",
            Step::ReadHead => "reads the head to commit on",
            Step::Retire(_) => "deletes the staged manifest",
        }
    }

    /// Takes one step, and gives where the transaction stands if it was the last.
    pub(super) fn advance(self, scope: &Scope, state: &mut State) -> Result<Standing, Self> {
        let (record, table) = (self.record, &mut state.tables[self.record.table]);
        let step = match self.step {
            Step::ReadStaged if !table.is_staged(record) => return Ok(Standing::Unknown),
            Step::ReadStaged if record.is_joint => Step::Verify,
            Step::ReadStaged if records::may_place(record.version.into(), true) => Step::Put(record.version),
            Step::ReadStaged => return Ok(Standing::Unknown),
            Step::Put(version) => {
                table.put(version, record.transaction);
                Step::Verify
            }
            Step::Verify => {
                // The commit log shows a displaced transaction that has been finished.
                let head = match table.version().checked_sub(record.version) {
                    None => Head::Predecessor,
                    Some(0) if table.has(record.transaction) => Head::Ours { on_dropped_table: false },
                    Some(0) => Head::Rival,
                    Some(_) => Head::Later { descends_from_ours: table.has(record.transaction) },
                };
                let standing = decide::standing_by_head(head, false);
                match records::roll_forward(standing) {
                    RollForward::Place => Step::Put(record.version),
                    RollForward::CommitOnTop if record.is_joint && scope.has(Guard::CommitOnTop) => Step::ReadHead,
                    RollForward::CommitOnTop | RollForward::Retire => Step::Retire(standing),
                    RollForward::Repair => return Ok(Standing::Blocked),
                }
            }
            Step::ReadHead if table.has(record.transaction) && scope.has(Guard::FinishOnce) => Step::Verify,
            Step::ReadHead => Step::Put(table.version() + 1),
            Step::Retire(standing) => {
                table.unstage(record);
                return Ok(standing);
            }
        };
        Err(Self { step, ..self })
    }
}
