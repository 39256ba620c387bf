//! Fragments: runs of rows whose columns lie in one or more data files, less those listed as deleted.

mod assemble;
mod data_file;
mod deletions;
mod reader;

pub(crate) use data_file::DataFileReader;
pub(crate) use deletions::{deleted_rows, read_deletions, read_deletions_in};
pub(crate) use reader::{FragmentReader, recorded_live_rows, row_counts};

pub(crate) use tiltyard_index::{address, fragment_of};
