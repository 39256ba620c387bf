//! A durable [`ObjectStore`](object_store::ObjectStore) on local disks, with create-only writes that also work
//! without hard links.
//!
//! ```
//! use object_store::{Error, ObjectStore, PutMode};
//! use tiltyard_local::LocalStore;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let store = LocalStore::new();
//! let (path, _url) = LocalStore::locate(&folder.path().join("winner"))?;
//!
//! store.put_opts(&path, "first".into(), PutMode::Create.into()).await?;
//! let second = store.put_opts(&path, "second".into(), PutMode::Create.into()).await;
//! assert!(matches!(second, Err(Error::AlreadyExists { .. })));
//! # Ok(())
//! # }
//! ```
//!
//! Every write fills a hidden temporary file, syncs it, gives it its name and syncs the directory. A create-only
//! write takes the name by the first [`CreateMethod`] that the file system accepts and is known to do
//! atomically. Where there is none, as on a mounted bucket, it is refused.
//!
//! Two features help to test code built on this store: `faults` makes chosen file-system calls fail, and
//! `power-loss` records what a disk would hold if power failed after each call.

mod claim;
mod create;
mod disk;
mod durability;
mod error;
#[cfg(feature = "faults")]
pub mod faults;
mod list;
mod lock;
mod mount;
mod multipart;
mod names;
mod paths;
mod platform;
mod pool;
#[cfg(feature = "power-loss")]
pub mod power_loss;
mod queue;
mod read;
mod removal;
mod rename;
mod shared_sync;
mod staged;
mod storage;
mod store;
mod sweep;

pub use create::CreateMethod;
pub use store::LocalStore;
