//! What Tiltyard's own tests share: pylance, emulated services and faulty storage.
//!
//! ```
//! use object_store::{ObjectStoreExt, path::Path};
//! use tiltyard_testkit::{Fault, FaultyStore, Op, When};
//!
//! # futures::executor::block_on(async {
//! let store = FaultyStore::in_memory();
//! store.inject(When::op(Op::Put).path("_versions/").once(), Fault::FailAfter);
//!
//! let manifest = Path::from("t/_versions/1.manifest");
//! assert!(store.put(&manifest, "bytes".into()).await.is_err());
//! assert!(store.head(&manifest).await.is_ok(), "the reply was lost, not the write");
//! # });
//! ```
//!
//! | To | Use | Mark the test |
//! |-|-|-|
//! | inject storage faults, count requests and round trips | [`FaultyStore`], [`When`], [`Fault`], [`Gate`] | |
//! | ask pylance, or race it | [`python::run`], [`python::Session`] | `#[ignore = "needs pylance"]` |
//! | ask PostgreSQL, or serve it, on Linux | `Postgres`, `PostgresServer` | `#[ignore = "needs PostgreSQL"]` |
//! | get a bucket and a DynamoDB table | [`Aws`] | `#[ignore = "needs moto"]` |
//! | get a container of Azure | [`Azurite`] | `#[ignore = "needs Azurite"]`, and `azurite` in its name |
//! | inject HTTP faults below a real client | [`Proxy`], [`HttpFault`] | `#[ignore = "needs moto"]` |
//! | get a directory without hard links | [`exfat_dir`] | `#[ignore = "needs exFAT"]`, and `exfat` in its name |
//! | mount a bucket, on Linux | `S3fs` | `#[ignore = "needs s3fs"]`, and `s3fs` in its name |
//!
//! `cargo xtask test` starts the services and runs the ignored tests too. Some words in an ignored test's name, module
//! path included, keep it ignored: `exfat` and `s3fs` where no such mount can be made, `azurite` without `npm`, and
//! `opt_in` unless `--opt-in` is
//! given.
//!
//! The kit finds the services through `TILTYARD_TEST_PYTHON`, `TILTYARD_TEST_MOTO` and `TILTYARD_TEST_EXFAT`, and
//! panics when one that a test needs is unset. [`FaultyStore`] and [`Gate`] are async. Everything else blocks the
//! calling thread and needs no runtime.

#![expect(clippy::expect_used, clippy::panic, reason = "a broken fixture fails the test that uses it")]

mod aws;
mod azurite;
mod certificate;
mod gate;
mod http;
#[cfg(target_os = "linux")]
mod postgres;
mod proxy;
pub mod python;
mod rules;
#[cfg(target_os = "linux")]
mod s3fs;
mod store;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use aws::{Aws, isolate};
pub use azurite::Azurite;
pub use certificate::Certificate;
pub use gate::Gate;
pub use http::HttpRequest;
#[cfg(target_os = "linux")]
pub use postgres::{Postgres, PostgresServer};
pub use proxy::{HttpFault, Proxy};
pub use rules::{Injected, When};
#[cfg(target_os = "linux")]
pub use s3fs::S3fs;
pub use store::{Fault, FaultyStore, Op, Request};

/// A fresh directory on an exFAT volume, removed when dropped.
pub fn exfat_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(service("TILTYARD_TEST_EXFAT")).expect("create a directory on the exFAT volume")
}

fn service(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this test with `cargo xtask test`"))
}

/// Ignores poisoning, so that one failed test does not fail its neighbours.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
