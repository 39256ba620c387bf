//! The decisions that safety rests on, as pure functions. Other modules gather the facts and carry the verdicts out.
//! The model check calls the same functions, and `tiltyard-rules` has their tests.

pub mod decide;
pub mod guard;
pub mod records;
pub mod strays;

/// The target of the `tracing` event, at the level `TRACE`, that gives the `file` and `line` of each decision.
pub const DECISION: &str = "tiltyard::decision";

/// Marks one branch of a decision, so that the simulator can report those that it never takes.
#[track_caller]
pub(crate) fn branch<T>(outcome: T) -> T {
    let place = std::panic::Location::caller();
    tracing::trace!(target: DECISION, file = place.file(), line = place.line());
    outcome
}
