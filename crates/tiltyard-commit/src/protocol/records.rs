//! What a record in a manifest store asks of the client that comes across it.

use super::branch;
use super::decide::Standing;

/// What a table's record in a catalog means for a claim on one of that table's versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    None,
    /// The version is taken for as long as the record's staged manifest exists. After that, storage shows it.
    WhileStaged,
    /// The record's slot may hold the manifest of a writer that went around the catalog, so it is finished first.
    Unfinished,
}

pub fn obstacle(recorded: u64, is_joint: bool, claimed: u64) -> Obstacle {
    match (recorded >= claimed, is_joint) {
        (true, _) => branch(Obstacle::WhileStaged),
        (false, true) => branch(Obstacle::Unfinished),
        (false, false) => branch(Obstacle::None),
    }
}

/// Whether a client may put another's staged manifest in its slot. Without its predecessor the version has been
/// cleaned up or dropped, and must not come back.
pub fn may_place(version: u64, has_predecessor: bool) -> bool {
    if version == 1 || has_predecessor {
        return branch(true);
    }
    branch(false)
}

/// The next step in finishing one table's part in a commit over several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollForward {
    Place,
    /// It was displaced, and other tables may have it, so it cannot be void.
    CommitOnTop,
    Retire,
    /// Nothing tells whether the table has it.
    Repair,
}

pub fn roll_forward(standing: Standing) -> RollForward {
    match standing {
        Standing::Open => branch(RollForward::Place),
        Standing::Lost => branch(RollForward::CommitOnTop),
        Standing::Landed => branch(RollForward::Retire),
        Standing::Unknown | Standing::Blocked => branch(RollForward::Repair),
    }
}
