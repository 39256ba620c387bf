//! The kinds of operation that a version can be made by.

use std::fmt;

use tiltyard_format::pb;

/// Every operation that a Lance transaction can record, under Lance's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[non_exhaustive]
pub enum OperationKind {
    /// Adds rows.
    Append = 100,
    /// Deletes rows.
    Delete = 101,
    /// Creates a table or replaces its contents.
    Overwrite = 102,
    /// Adds or removes index segments.
    CreateIndex = 103,
    /// Compaction.
    Rewrite = 104,
    /// Adds or rewrites columns.
    Merge = 105,
    /// Goes back to an earlier version.
    Restore = 106,
    /// Sets fragment ids aside, ahead of a compaction by Lance.
    ReserveFragments = 107,
    /// Updates or upserts rows.
    Update = 108,
    /// Drops or renames columns.
    Project = 109,
    /// Edits config or metadata.
    UpdateConfig = 110,
    /// Swaps data files within fragments.
    DataReplacement = 111,
    /// Keeps the books of Lance's write-ahead log.
    UpdateMemWalState = 112,
    /// Starts a branch or a shallow clone.
    Clone = 113,
    /// Adds base paths.
    UpdateBases = 114,
    /// Adds overlay files.
    DataOverlay = 115,
}

impl OperationKind {
    pub(crate) const ALL: [Self; 16] = [
        Self::Append,
        Self::Delete,
        Self::Overwrite,
        Self::CreateIndex,
        Self::Rewrite,
        Self::Merge,
        Self::Restore,
        Self::ReserveFragments,
        Self::Update,
        Self::Project,
        Self::UpdateConfig,
        Self::DataReplacement,
        Self::UpdateMemWalState,
        Self::Clone,
        Self::UpdateBases,
        Self::DataOverlay,
    ];

    /// What `record` did, or `None` for an operation newer than this release.
    pub fn of(record: &pb::Transaction) -> Option<Self> {
        use pb::transaction::Operation as Recorded;
        Some(match record.operation.as_ref()? {
            Recorded::Append(_) => Self::Append,
            Recorded::Delete(_) => Self::Delete,
            Recorded::Overwrite(_) => Self::Overwrite,
            Recorded::CreateIndex(_) => Self::CreateIndex,
            Recorded::Rewrite(_) => Self::Rewrite,
            Recorded::Merge(_) => Self::Merge,
            Recorded::Restore(_) => Self::Restore,
            Recorded::ReserveFragments(_) => Self::ReserveFragments,
            Recorded::Update(_) => Self::Update,
            Recorded::Project(_) => Self::Project,
            Recorded::UpdateConfig(_) => Self::UpdateConfig,
            Recorded::DataReplacement(_) => Self::DataReplacement,
            Recorded::UpdateMemWalState(_) => Self::UpdateMemWalState,
            Recorded::Clone(_) => Self::Clone,
            Recorded::UpdateBases(_) => Self::UpdateBases,
            Recorded::DataOverlay(_) => Self::DataOverlay,
        })
    }

    /// The operation's field in the `Transaction` message.
    pub(crate) fn field_number(self) -> u32 {
        self as u32
    }

    pub(crate) fn from_field_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.field_number() == number)
    }
}

impl fmt::Display for OperationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
