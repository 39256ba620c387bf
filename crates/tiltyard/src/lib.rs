#![doc = include_str!("../README.md")]
//!
//! | To | Use |
//! |-|-|
//! | get at a table by path or URL | [`open`], [`table`], or [`Options`] for credentials, handlers and limits |
//! | read and change rows | [`Dataset`], [`Scan`], [`Change`] |
//! | split a table into partitions | [`Options::partitioned`], [`Change::partition_by`] |
//! | see history, tag, clean up, drop | [`Table`] |
//! | name tables, commit to several at once, read them at one moment | [`Catalog`], [`CatalogTransaction`] |
//! | read, decide and write, serializably | [`Catalog::run`], [`Dataset::run`] |
//! | see, tag, restore or copy a whole catalog | [`Catalog::log`], [`Catalog::restore`], [`Catalog::copy_to`] |
//! | find out whether a storage is safe | [`Options::doctor`] |
//! | plug in a lock, handler or manifest store | [`commit`] |
//!
//! It needs a Tokio runtime.

mod backend;
mod background;
mod catalog;
mod doctor;
mod location;
mod mode;
mod options;
mod partitioned;

use std::ffi::OsStr;

/// The layer below: transactions on manifests, and the traits for handlers, locks and manifest stores.
pub use tiltyard_commit as commit;
pub use tiltyard_commit::{
    Branch, CatalogCommit, CatalogTag, CleanupPolicy, CleanupReport, CommitOptions, Conflict, Copied, CreateOnly,
    Error, HistoryEntry, MaintenancePolicy, Name, NameChange, OperationKind, Overlap, Past, Resolution, Restored,
    Result, SKIP_CHECK_AFTER_PUT, Snapshot, Storage, Subject, Summary, Table, Tag, object_store,
};
pub use tiltyard_local::{CreateMethod, LocalStore};
/// The REST catalog's client, and with the feature `server` its server.
#[cfg(feature = "rest")]
pub use tiltyard_rest as rest;
pub use tiltyard_table::*;
pub use uuid::Uuid;

pub use catalog::{Catalog, CatalogMaintained};
pub use doctor::{Diagnosis, Race};
pub use mode::CommitMode;
pub use options::Options;

/// The table at a path or URL, which need not exist yet. Short for [`Options::table`].
pub async fn table(location: impl AsRef<OsStr>) -> Result<Table> {
    Options::new().table(location).await
}

/// Opens the latest version of the table at a path or URL. Short for [`Options::open`].
pub async fn open(location: impl AsRef<OsStr>) -> Result<Dataset> {
    Options::new().open(location).await
}

#[cfg(doctest)]
#[doc = concat!(include_str!("../../../docs/tables.md"), include_str!("../../../docs/compatibility.md"))]
struct TablesManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/changes.md")]
struct ChangesManual;
