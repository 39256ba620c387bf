//! The pages of BTREEs and the partitions of vector indices that have been read.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef};
use arrow::buffer::ScalarBuffer;
use quick_cache::Weighter;

const CACHED_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(crate) struct Page {
    pub(crate) keys: ArrayRef,
    pub(crate) addresses: ScalarBuffer<u64>,
}

type Pages = quick_cache::sync::Cache<(u64, usize), Page, PageBytes>;

/// Up to 256 MiB of pages, for any number of segments. Their files never change, so no entry goes stale.
pub struct PageCache {
    pages: Arc<Pages>,
    shelves: AtomicU64,
}

impl Default for PageCache {
    fn default() -> Self {
        // Few expected entries make for few shards, each of which has room for a large partition.
        Self { pages: Arc::new(Pages::with_weighter(64, CACHED_BYTES, PageBytes)), shelves: AtomicU64::new(0) }
    }
}

impl PageCache {
    pub(crate) fn shelf(&self) -> Shelf {
        Shelf { pages: self.pages.clone(), id: self.shelves.fetch_add(1, Ordering::Relaxed) }
    }
}

impl fmt::Debug for PageCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageCache").field("bytes", &self.pages.weight()).finish_non_exhaustive()
    }
}

/// One segment's part of the cache.
pub(crate) struct Shelf {
    pages: Arc<Pages>,
    id: u64,
}

impl Shelf {
    pub(crate) fn get(&self, number: usize) -> Option<Page> {
        self.pages.get(&(self.id, number))
    }

    pub(crate) fn insert(&self, number: usize, page: Page) {
        self.pages.insert((self.id, number), page);
    }
}

#[derive(Clone)]
struct PageBytes;

impl Weighter<(u64, usize), Page> for PageBytes {
    fn weight(&self, _: &(u64, usize), page: &Page) -> u64 {
        (page.keys.get_array_memory_size() + page.addresses.inner().len()) as u64
    }
}
