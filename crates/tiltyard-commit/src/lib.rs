//! Safe commits to Lance tables, on any storage. This crate deals in manifests; `tiltyard-table` adds the rows.
//!
//! ```
//! use tiltyard_commit::format::{Fragment, Schema, pb};
//! use tiltyard_commit::{Operation, Storage, Table, Transaction};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> tiltyard_commit::Result<()> {
//! let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
//! let table = Table::new(Storage::memory());
//! let create = Operation::create(Schema::new(vec![id], Default::default()), "2.2", Vec::new());
//! let first = table.commit(Transaction::new(None, create)).await?.snapshot;
//!
//! // Two writers start from version 1. The second is rebased over the first.
//! for path in ["a.lance", "b.lance"] {
//!     let file = pb::DataFile { path: path.into(), fields: vec![0], ..Default::default() };
//!     table.commit(Transaction::new(Some(&first), Operation::append(vec![Fragment::new(vec![file], 10)]))).await?;
//! }
//! let latest = table.latest().await?;
//! assert_eq!((latest.version(), latest.manifest().fragments.len()), (3, 2));
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |-|-|
//! | say where a table is | [`Storage`] |
//! | read versions, commit, tag, branch, clean up, drop | [`Table`], [`Snapshot`], [`Transaction`], [`Operation`] |
//! | have work staged, retried after conflicts and swept up | a [`Job`], and [`run`] |
//! | choose how a version's winner is picked | a [`CommitHandler`], a [`CommitLock`] or a [`ManifestStore`] |
//! | commit to or read several tables at once | [`commit_together`], [`snapshot_together`] |
//! | merge concurrent appends into one version | [`GroupCommit`] |
//! | name tables, and tag, restore or copy them together | [`Catalog`], [`CatalogHistory`] |
//! | run under simulation | [`Env`] |

#![warn(clippy::disallowed_methods)]

mod attempt;
mod author;
#[doc(hidden)]
pub mod bounded;
mod catalog;
mod commit_log;
mod conflict;
#[cfg(feature = "conformance")]
#[expect(clippy::disallowed_methods, reason = "the suites test real services, in real time")]
pub mod conformance;
mod engine;
mod env;
mod error;
mod fragments;
mod group;
mod handler;
mod head;
mod json_schema;
mod keys;
mod maintenance;
mod name;
mod operation_kind;
mod options;
#[doc(hidden)]
pub mod partitioned;
mod patience;
#[doc(hidden)]
pub mod protocol;
mod retry;
mod snapshot;
mod storage;
mod store;
mod table;
mod transaction;

pub use attempt::Attempt;
pub use author::{authenticated_author, on_behalf_of};
pub use catalog::{
    Catalog, CatalogCommit, CatalogHistory, CatalogTag, Copied, Held, NameChange, Page, Past, PastTable, Properties,
    Restored, TableEntry,
};
pub use engine::{
    Job, PartitionedWrite, Plan, ReadCheck, StagedFiles, Staging, already_applied, commit_together, publish_checked,
    publish_prepared, run,
};
pub use env::{Clock, Entropy, Env};
#[doc(hidden)]
pub use error::with_causes;
pub use error::{Cause, Conflict, Error, Overlap, Result, Subject};
pub use group::{Appender, GroupCommit};
pub use handler::{
    CommitHandler, CommitLease, CommitLock, ConditionalPut, DirectoryLock, Intent, LockHandler, Proposal,
    RenameIfAbsent, StoreHandler, UnsafePut,
};
pub use json_schema::json_schema;
pub use keys::REMEMBERED_KEYS;
pub use maintenance::{CleanupPolicy, CleanupReport, MaintenancePolicy};
pub use name::Name;
pub use operation_kind::OperationKind;
pub use options::CommitOptions;
pub use patience::{Heartbeat, Stalled, WAITING};
pub use protocol::guard::SKIP_CHECK_AFTER_PUT;
pub use retry::{Backoff, RetryPolicy};
pub use snapshot::Snapshot;
pub use storage::layout::MAX_STAGED_AGE;
pub use storage::{Capabilities, ConditionalDelete, CreateOnly, Delivery, FileSystem, QueuePlace, Storage};
pub use store::{Claim, ManifestStore, MemoryStore, Note, ReadClaim, Record, Reservation, TableRef};
pub use table::Table;
pub use table::ancestry::Resolution;
pub use table::branches::Branch;
pub use table::history::HistoryEntry;
pub use table::partitions::{CatalogRows, Partitions};
pub use table::tags::Tag;
pub use table::together::snapshot_together;
pub use transaction::operation::{ConfigUpdate, IndexUpdate, Operation, RowsByFragment};
pub use transaction::summary::Summary;
pub use transaction::{Alteration, BitmapFiles, Bookkeeper, Committed, KeyCheck, TableFiles, Transaction};
pub use {object_store, tiltyard_format as format};
