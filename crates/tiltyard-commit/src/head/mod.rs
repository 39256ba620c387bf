//! A table's latest version: where it is, what it holds, and how far back cleanup may have gone.

mod find;
pub(crate) mod floor;
mod observe;
mod stray;

pub(crate) use find::{all_slots, write_hint};
pub(crate) use observe::{Basis, HeadTracker, Observed, Purpose};
pub(crate) use stray::{check_first_files, drop_note, drop_notes};
