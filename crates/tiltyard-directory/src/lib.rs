//! A catalog of Lance tables that needs nothing but a directory, with atomic commits over any number of them.
//!
//! ```
//! use tiltyard_commit::format::{Schema, pb};
//! use tiltyard_commit::{Catalog, Operation, Storage, Transaction, commit_together};
//! use tiltyard_directory::DirectoryCatalog;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> tiltyard_commit::Result<()> {
//! let catalog = DirectoryCatalog::builder(Storage::memory()).build()?;
//! let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
//! let create = Operation::create(Schema::new(vec![id], Default::default()), "2.2", Vec::new());
//!
//! let mut both = Vec::new();
//! for name in ["orders", "stock"] {
//!     both.push((catalog.plan_table(&name.parse()?).await?, Transaction::new(None, create.clone())));
//! }
//! commit_together(both).await?;
//! assert_eq!(catalog.list_tables(&"".parse()?, None, 10).await?.names, ["orders", "stock"]);
//! # Ok(()) }
//! ```
//!
//! The catalog's state is the Lance table `__manifest`. Its rows are the names, as pylance's directory namespace keeps
//! them. Its table metadata records the table versions that are decided but perhaps not in place yet, so one small
//! commit of `__manifest` decides any number of versions.
//!
//! | To | Use |
//! |-|-|
//! | name tables, and commit to them together | [`DirectoryCatalog`] |
//! | let DynamoDB or another store pick the winners | [`Builder::commit_point`] |
//! | keep handles that were opened by path from going around a catalog | [`PathGuard`] |

#![warn(clippy::disallowed_methods)]

mod builder;
mod catalog;
mod folder;
mod guard;
mod history;
mod listing;
mod lookup;
mod manifest_table;
mod names;
mod naming;
mod partitioned;
mod places;
mod rows;
mod store;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, stream};

pub use builder::Builder;
pub use catalog::DirectoryCatalog;
pub use guard::PathGuard;
pub use manifest_table::Background;
// For the simulator. Not part of the stable API.
#[doc(hidden)]
pub use rows::{Row, RowCodec, RowEdit};

/// How many tables are looked at side by side.
const PARALLEL_CHECKS: usize = 64;

/// The results come in the order given.
async fn side_by_side<F: Future>(work: Vec<F>) -> Vec<F::Output> {
    stream::iter(work).buffered(PARALLEL_CHECKS).collect().await
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
