//! What removes versions and files: cleanup, repair and drop.

mod catalog;
mod cleanup;
mod drop;
mod references;
mod repair;

pub use cleanup::{CleanupPolicy, CleanupReport};
pub(crate) use references::References;
