//! The values that expressions compute with.
//!
//! Every Arrow type belongs to a [`Kind`], and each kind has one form in memory, its carrier, which holds all values of
//! all its types. So a function is written once per kind, and no width, unit or encoding can change its answer.

pub(super) mod calendar;
pub(super) mod carriers;
pub(super) mod decimal;
pub(super) mod interval;
pub(super) mod order;
pub(super) mod stored;
pub(super) mod types;

pub(super) use types::Kind;
