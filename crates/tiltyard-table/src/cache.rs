//! What a [`Dataset`](crate::Dataset) remembers between reads.
//!
//! Entries are keyed by the paths of immutable files with random names, so none can go stale.

use std::sync::Arc;

use object_store::path::Path;
use quick_cache::Weighter;
use roaring::RoaringBitmap;

use crate::fragment::DataFileReader;
use crate::partitioned::{Bases, LastListing};

/// Roughly the most bytes that each kind of entry takes.
const BUDGET_BYTES: u64 = 64 << 20;
const EXPECTED_ENTRIES: usize = 64;

pub(crate) struct Cache {
    pub(crate) data_files: quick_cache::sync::Cache<Path, DataFileReader, Size>,
    pub(crate) deletions: quick_cache::sync::Cache<Path, Arc<RoaringBitmap>, Size>,
    pub(crate) indices: crate::index::Cache,
    pub(crate) bases: Bases,
    pub(crate) listing: LastListing,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            data_files: quick_cache::sync::Cache::with_weighter(EXPECTED_ENTRIES, BUDGET_BYTES, Size),
            deletions: quick_cache::sync::Cache::with_weighter(EXPECTED_ENTRIES, BUDGET_BYTES, Size),
            indices: crate::index::Cache::default(),
            bases: Bases::default(),
            listing: LastListing::default(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Size;

impl Weighter<Path, DataFileReader> for Size {
    /// A small file is held whole. Of a large one, its metadata is.
    fn weight(&self, _: &Path, reader: &DataFileReader) -> u64 {
        (8 << 10) + reader.size().min(2 << 20)
    }
}

impl Weighter<Path, Arc<RoaringBitmap>> for Size {
    fn weight(&self, _: &Path, deleted: &Arc<RoaringBitmap>) -> u64 {
        256 + deleted.serialized_size() as u64
    }
}
