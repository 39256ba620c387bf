//! Writing. A [`Change`] says what to do and [`Staged`] does the work. [`Write`] hands one table's to the transaction
//! engine, and [`CatalogTransaction`] several.

mod assignments;
mod change;
mod columns;
mod commit;
mod draft;
mod fragment_set;
mod input;
mod keys;
mod merge;
mod modify;
mod partitioned;
mod premises;
mod read_set;
mod redo;
mod rows;
mod scratch;
mod serializable;
mod sieve;
mod staged;
mod together;
mod workspace;

use serde::Serialize;

use crate::codec::FileVersion;
use crate::progress::Observer;
pub use change::{Change, Update};
pub use commit::{Outcome, Write};
pub use fragment_set::FragmentSet;
pub(crate) use fragment_set::write_fragments;
pub(crate) use keys::Keys;
pub use merge::Merge;
pub(crate) use modify::Matching;
pub use rows::Rows;
pub(crate) use scratch::{DEFAULT_ROWS_PER_FILE, Scratch};
pub(crate) use serializable::run_on_dataset;
pub use serializable::{OpenTransaction, Ran, TransactionTable, run_serializable};
pub use staged::Staged;
pub(crate) use staged::{check_writable, data_files};
pub use together::{CatalogTransaction, TableOutcome, Target};

/// What a write did to a table's rows. Rows that an overwrite or a restore replaces are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RowCounts {
    /// Rows that are new.
    pub inserted: u64,
    /// Rows that an update or a merge replaced.
    pub updated: u64,
    /// Rows that a delete or a merge removed.
    pub deleted: u64,
}

#[derive(Debug, Clone)]
struct WriteOptions {
    max_rows_per_file: u64,
    file_version: Option<FileVersion>,
    observer: Observer,
    /// Whether the write rests on reads, and so has its own filters checked too.
    is_serializable: bool,
    is_dry_run: bool,
    stable_row_ids: bool,
    /// Whether the objects that blobs refer to are copied into the table.
    copies_blobs: bool,
}

impl Default for WriteOptions {
    fn default() -> Self {
        let (file_version, observer, is_serializable, is_dry_run, stable_row_ids, copies_blobs) = Default::default();
        Self {
            max_rows_per_file: DEFAULT_ROWS_PER_FILE,
            file_version,
            observer,
            is_serializable,
            is_dry_run,
            stable_row_ids,
            copies_blobs,
        }
    }
}
