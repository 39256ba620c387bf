//! Rows in and out of Lance tables: Arrow batches, SQL filters, indices, compaction and verification.
//!
//! ```
//! use tiltyard_commit::{Storage, Table};
//! use tiltyard_table::arrow::{array::record_batch, datatypes as arrow_schema};
//! use tiltyard_table::{Dataset, Update};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let table = Table::new(Storage::memory());
//! let stock = Dataset::create(table, record_batch!(("id", Int64, [1, 2]), ("left", Int64, [5, 0]))?).await?;
//!
//! stock.append(record_batch!(("id", Int64, [3]), ("left", Int64, [7]))?).key("delivery 17").await?;
//! stock.update(Update::new().set("left", "left - 1").filter("id = 1")).await?;
//! stock.delete("left = 0").await?;
//!
//! assert_eq!(stock.scan().filter("left > 4").count().await?, 1);
//! assert_eq!(stock.checkout(1).await?.count().await?, 2);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |-|-|
//! | open or create a table | [`Dataset`] |
//! | read, count, find nearest neighbours | [`Scan`] |
//! | follow a table's changes | [`Changes`] |
//! | stream large values | [`Scan::blobs`] |
//! | change rows, columns or config | [`Change`], [`Write`] |
//! | split a table into partitions | [`Change::partition_by`] |
//! | apply a change log | [`Merge`] |
//! | put values into a filter or an assignment | [`Params`] |
//! | write from many workers and commit once | [`FragmentSet`] |
//! | commit to several tables at once | [`CatalogTransaction`] |
//! | read, decide and write, serializably | [`run_serializable`], [`Dataset::run`] |
//! | change rows within a [`Job`](tiltyard_commit::Job) of your own | [`Staged`] |
//! | merge many tasks' appends into few versions | [`GroupWriter`], [`CatalogWriter`] |
//! | build and commit indices | [`NewIndex`], [`IndexJob`], [`Segment`] |
//! | maintain a table | [`Dataset::maintain`], [`Compaction`], [`Verify`] |
//!
//! It needs a Tokio runtime. Any storage, commit handler or catalog that makes a [`Table`](tiltyard_commit::Table) works.

mod blob;
mod cache;
mod codec;
mod compact;
mod dataset;
mod fragment;
mod group;
mod index;
mod lineage;
mod maintain;
mod partitioned;
mod progress;
mod reads;
mod scan;
mod schema;
mod sql;
mod table_files;
mod task;
mod verify;
mod view;
mod write;

/// The version of Arrow that batches are exchanged in.
pub use arrow;

pub use blob::Blob;
pub use codec::{FileVersion, encoder_threads};
pub use compact::{Compacted, Compaction};
pub use dataset::{At, Dataset};
pub use group::{CatalogWriter, GroupWriter};
pub use index::{
    BTree, IndexJob, IndexKind, IndexSearch, IndexSummary, Indexed, NewIndex, Segment, SegmentSummary, VectorModel,
};
pub use lineage::Changes;
pub use maintain::{Due, Maintained};
pub use partitioned::{MAX_PARTITIONS_PER_WRITE, Partition};
pub use progress::Progress;
pub use scan::{Approximate, Explanation, Pruning, RowStream, Scan};
#[doc(hidden)]
pub use sql::coverage as sql_coverage;
pub use sql::{MAX_SQL_BYTES, Param, Params};
pub use table_files::table_files;
pub use tiltyard_index::Metric;
pub use verify::{Problem, Verification, Verify};
pub use write::{
    CatalogTransaction, Change, FragmentSet, Merge, OpenTransaction, Outcome, Ran, RowCounts, Rows, Staged,
    TableOutcome, Target, TransactionTable, Update, Write, run_serializable,
};
