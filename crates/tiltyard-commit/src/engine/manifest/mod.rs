//! From an operation and a head to the next manifest.

pub(super) mod apply;
pub(super) mod record;
pub(super) mod upgrade;
pub(super) mod validate;
