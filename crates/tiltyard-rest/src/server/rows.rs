//! What the server needs of whoever knows about rows.

use std::fmt::Debug;

use async_trait::async_trait;
use bytes::Bytes;
use tiltyard_commit::{CommitOptions, Name, OperationKind, Result};

use crate::Written;

/// Carries out the data routes. `tiltyard::Catalog::server` sets one.
#[async_trait]
pub trait RowService: Debug + Send + Sync {
    /// Commits a write to the table, and returns once it is durable.
    async fn write(&self, table: &Name, write: RowWrite, options: CommitOptions) -> Result<Written>;

    /// The number of rows that match a SQL filter, in one version or in the latest.
    async fn count(&self, table: &Name, filter: Option<String>, version: Option<u64>) -> Result<u64>;

    /// The table's columns, as an Arrow IPC stream without rows.
    async fn columns(&self, table: &Name) -> Result<Vec<u8>>;
}

/// What a data route asks for. Rows are an Arrow IPC stream that nobody has looked into yet.
#[derive(Clone, Debug)]
pub enum RowWrite {
    /// Creates the table, or fails with "already exists".
    Create(Bytes),
    /// Replaces the table's rows and columns, or creates it.
    Replace(Bytes),
    /// Replaces the rows and columns of a table that exists.
    Overwrite(Bytes),
    /// Adds rows to a table that exists. It may share its version with other appends.
    Append(Bytes),
    /// Joins rows with the table's. Each clause is done to the rows for which its SQL is true.
    Merge {
        /// The source.
        rows: Bytes,
        /// The key columns.
        on: Vec<String>,
        /// Replaces a row of the table that a source row matches. `None` is always.
        update_when: Option<String>,
        /// Whether a source row that matches none is inserted.
        inserts: bool,
        /// Deletes a row of the table that no source row matches. `None` is never.
        delete_missing: Option<String>,
    },
    /// Sets columns to SQL expressions.
    Update {
        /// In which rows; all by default.
        filter: Option<String>,
        /// Each column with its expression.
        assignments: Vec<(String, String)>,
    },
    /// Deletes the rows that match a SQL filter.
    Delete(String),
}

impl RowWrite {
    pub(super) fn kind(&self) -> OperationKind {
        match self {
            Self::Create(_) | Self::Replace(_) | Self::Overwrite(_) => OperationKind::Overwrite,
            Self::Append(_) => OperationKind::Append,
            Self::Merge { .. } | Self::Update { .. } => OperationKind::Update,
            Self::Delete(_) => OperationKind::Delete,
        }
    }
}
