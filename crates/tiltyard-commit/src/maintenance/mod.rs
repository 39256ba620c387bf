//! What removes versions and files: cleanup, repair and drop.

mod cleanup;
mod drop;
mod references;
mod repair;

pub use cleanup::{CleanupPolicy, CleanupReport};
