//! Lance's columnar files, over any storage.
//!
//! The `lance-*` crates do the encoding. Their errors and panics stop here, and their I/O goes through [`Storage`].
//!
//! [`Storage`]: tiltyard_commit::Storage

mod allowance;
mod dictionaries;
mod legacy;
mod lossless;
mod meter;
mod pages;
mod reader;
pub(crate) mod screen;
mod sink;
mod source;
mod writer;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use lance_file::version::ConcreteFileVersion;
use tiltyard_commit::{Error, Result};

pub(crate) use allowance::{Allowance, BATCH_BYTES, Fit, MAX_BATCH_BYTES, TooLarge};
pub(crate) use dictionaries::{Vocabulary, narrow_dictionaries};
pub(crate) use legacy::{LegacyReader, load_dictionaries};
pub(crate) use reader::FileReader;
pub(crate) use sink::Sink;
pub(crate) use source::{Source, check_size};
pub use writer::encoder_threads;
pub(crate) use writer::{FileWriter, SealedFile, WrittenFile};

/// The format of a table's data files. A table keeps its version until an overwrite names another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileVersion {
    /// Version 0.1. It stores nulls only in string and binary columns, where it cannot tell them from empty values.
    Legacy,
    /// Version 2.0. It cannot store a null struct.
    V2_0,
    /// Version 2.1.
    V2_1,
    /// Version 2.2, which adds maps.
    #[default]
    V2_2,
}

impl FileVersion {
    const ALL: [Self; 4] = [Self::Legacy, Self::V2_0, Self::V2_1, Self::V2_2];

    fn into_lance(self) -> ConcreteFileVersion {
        match self {
            Self::Legacy => ConcreteFileVersion::V1,
            Self::V2_0 => ConcreteFileVersion::V2_0,
            Self::V2_1 => ConcreteFileVersion::V2_1,
            Self::V2_2 => ConcreteFileVersion::V2_2,
        }
    }

    /// The version that a data file's entry in the manifest names.
    pub(crate) fn from_numbers(major: u32, minor: u32) -> Result<Self> {
        let known = ConcreteFileVersion::from_data_file_numbers(major, minor).ok();
        let version = Self::ALL.into_iter().find(|version| Some(version.into_lance()) == known);
        version.ok_or_else(|| Error::unsupported(format!("Tiltyard cannot read data file version {major}.{minor}")))
    }

    pub(crate) fn numbers(self) -> (u32, u32) {
        self.into_lance().to_data_file_numbers()
    }

    /// The field ids and column positions that the manifest lists for a file with this schema.
    pub(crate) fn columns(self, schema: &lance_core::datatypes::Schema) -> (Vec<i32>, Vec<i32>) {
        let (mut ids, positions) = lance_file::versions::data_file_columns(self.into_lance(), schema);
        if self == Self::Legacy {
            ids.sort_unstable();
            return (ids, Vec::new());
        }
        (ids, positions)
    }
}

impl fmt::Display for FileVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.into_lance().to_manifest_string())
    }
}

impl FromStr for FileVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let version = Self::ALL.into_iter().find(|version| version.into_lance().to_manifest_string() == text);
        version
            .ok_or_else(|| Error::unsupported(format!("data file version {text} is not one of 0.1, 2.0, 2.1 and 2.2")))
    }
}

/// Rows of a file, by position.
#[derive(Debug, Clone)]
pub(crate) enum Selection {
    Range(Range<u64>),
    /// Ascending, without repeats.
    Offsets(Arc<[u32]>),
}

impl Selection {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.end.saturating_sub(range.start) as usize,
            Self::Offsets(offsets) => offsets.len(),
        }
    }

    /// The offsets of the rows within a fragment, which has fewer than 2^32 of them.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = u32> + '_ {
        let (range, listed) = match self {
            Self::Range(range) => (range.start as u32..range.end as u32, &[][..]),
            Self::Offsets(offsets) => (0..0, &offsets[..]),
        };
        range.chain(listed.iter().copied())
    }

    /// The number of rows from the first to the last, selected or not.
    pub(crate) fn span(&self) -> u64 {
        match self {
            Self::Range(_) => self.len() as u64,
            Self::Offsets(offsets) => {
                offsets.first().zip(offsets.last()).map_or(0, |(first, last)| u64::from(last - first) + 1)
            }
        }
    }

    fn count_within(&self, rows: &Range<u64>) -> u64 {
        match self {
            Self::Range(range) => range.end.min(rows.end).saturating_sub(range.start.max(rows.start)),
            Self::Offsets(offsets) => {
                let before = |row| offsets.partition_point(|offset| u64::from(*offset) < row) as u64;
                before(rows.end) - before(rows.start)
            }
        }
    }

    /// The same rows, this many at a time.
    pub(crate) fn chunks(&self, rows: usize) -> Vec<Self> {
        match self {
            Self::Range(range) => {
                let chunk = |start: u64| Self::Range(start..range.end.min(start + rows as u64));
                range.clone().step_by(rows).map(chunk).collect()
            }
            Self::Offsets(offsets) => offsets.chunks(rows).map(|chunk| Self::Offsets(chunk.into())).collect(),
        }
    }

    /// The rows for which `mask`, which has an entry per row, is set.
    pub(crate) fn keep(&self, mask: &arrow::buffer::BooleanBuffer) -> Self {
        Self::Offsets(match self {
            Self::Range(range) => mask.set_indices_u32().map(|index| range.start as u32 + index).collect(),
            Self::Offsets(offsets) => mask.set_indices().filter_map(|index| offsets.get(index).copied()).collect(),
        })
    }
}

/// What a Lance error says, without the location in Lance's source that it ends with.
pub(crate) fn describe(error: &lance_core::Error) -> String {
    use lance_core::Error::*;
    match error.find_root() {
        InvalidInput { source, .. } | CorruptFile { source, .. } | NotSupported { source, .. } | IO { source, .. } => {
            source.to_string()
        }
        Internal { message, .. } | Arrow { message, .. } | Schema { message, .. } | VersionConflict { message, .. } => {
            message.clone()
        }
        other => other.to_string(),
    }
}
