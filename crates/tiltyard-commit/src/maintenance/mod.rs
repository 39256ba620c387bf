//! What removes versions and files: cleanup, repair and drop. And when, and by whom, a table is maintained.

mod catalog;
mod cleanup;
mod drop;
mod lease;
mod partitions;
mod policy;
mod references;
mod repair;

pub use cleanup::{CleanupPolicy, CleanupReport};
pub use policy::MaintenancePolicy;
pub(crate) use references::References;
