//! Searches one BTREE segment: the lookup picks pages, and a binary search picks rows in each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, UInt32Type, UInt64Type};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use quick_cache::Weighter;
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_format::Index;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::entry::is_key_type;
use super::files::{PAGE_ROWS, PAGE_ROWS_KEY, PARTITIONED_KEY, Pair};
use super::keys::{Probe, comparator};
use crate::codec::{Allowance, FileReader, Selection};
use crate::scan::unworkable;

const CACHED_PAGE_BYTES: u64 = 256 << 20;
const CACHED_SEGMENTS: usize = 1024;
/// Adjacent pages are read together, up to about this many bytes.
const READ_BYTES: u64 = 2 << 20;
const PARALLEL_READS: usize = 8;
/// Addresses are sorted before they enter a bitmap, this many at a time.
const ADDRESS_BUFFER: usize = 1 << 20;

/// Open segments and their pages. A segment's files never change, so no entry goes stale.
#[derive(Default)]
pub(crate) struct Cache(std::sync::OnceLock<Caches>);

struct Caches {
    segments: quick_cache::sync::Cache<Uuid, Option<Arc<Tree>>>,
    pages: quick_cache::sync::Cache<(Uuid, usize), Page, PageBytes>,
}

impl Cache {
    /// Most handles never use an index, and opening one should not pay for these.
    fn get(&self) -> &Caches {
        self.0.get_or_init(|| Caches {
            segments: quick_cache::sync::Cache::new(CACHED_SEGMENTS),
            pages: quick_cache::sync::Cache::with_weighter(4096, CACHED_PAGE_BYTES, PageBytes),
        })
    }

    /// [`Tree::open`], once per segment.
    pub(super) async fn open(&self, table: &Storage, segment: &Index) -> Result<Option<Arc<Tree>>> {
        let open = async { Ok(Tree::open(table, segment).await?.map(Arc::new)) };
        self.get().segments.get_or_insert_async(&segment.uuid()?, open).await
    }
}

#[derive(Clone)]
struct Page {
    keys: ArrayRef,
    addresses: ScalarBuffer<u64>,
}

#[derive(Clone)]
struct PageBytes;

impl Weighter<(Uuid, usize), Page> for PageBytes {
    fn weight(&self, _: &(Uuid, usize), page: &Page) -> u64 {
        (page.keys.get_array_memory_size() + page.addresses.inner().len()) as u64
    }
}

/// For each page that may hold a probe's keys, the positions of the probe's ranges that reach into it.
pub(super) type Wanted = BTreeMap<usize, Vec<usize>>;

/// An open segment.
pub(super) struct Tree {
    id: Uuid,
    data: FileReader,
    data_name: String,
    page_rows: u64,
    /// By page: null if the page has any null, and otherwise its first key.
    lowest: ArrayRef,
    highest: ArrayRef,
    fragments: OnceCell<RoaringBitmap>,
}

impl Tree {
    /// `None` for a segment that is sound but laid out in a way we do not read.
    pub(super) async fn open(table: &Storage, segment: &Index) -> Result<Option<Self>> {
        Self::new(table, segment, Pair::open(table, segment).await?).await
    }

    pub(super) async fn new(table: &Storage, segment: &Index, files: Pair) -> Result<Option<Self>> {
        let Pair { lookup: Some(lookup), lookup_name, data_path, data_size } = files else { return Ok(None) };
        let corrupt = |reason: &str| Error::corrupt(&lookup_name, reason);
        let metadata = lookup.arrow_schema().metadata;
        if metadata.get(PARTITIONED_KEY).is_some_and(|partitioned| partitioned == "true") {
            return Ok(None);
        }
        let page_rows = metadata.get(PAGE_ROWS_KEY).map_or(Some(PAGE_ROWS as u32), |rows| rows.parse().ok());
        let page_rows =
            u64::from(page_rows.filter(|rows| *rows > 0).ok_or_else(|| corrupt("its page size is invalid"))?);
        let data_name = table.describe(&data_path);
        let data = FileReader::open(table, data_path, data_size).await?;
        if lookup.rows() != data.rows().div_ceil(page_rows) {
            return Err(corrupt(&format!("it lists {} pages for {} rows", lookup.rows(), data.rows())));
        }
        let key_type = match data.arrow_schema().fields().iter().map(|field| field.data_type()).collect::<Vec<_>>()[..]
        {
            [key_type, DataType::UInt64] => key_type.clone(),
            _ => return Err(Error::corrupt(data_name, "its columns are not keys and row addresses")),
        };
        if !is_key_type(&key_type) {
            return Ok(None);
        }
        let (lowest, highest) = match lookup.rows() {
            0 => (new_empty_array(&key_type), new_empty_array(&key_type)),
            pages => {
                page_bounds(&lookup.read_columns(Selection::Range(0..pages), &Allowance::unlimited()).await?, &key_type)
                    .ok_or_else(|| corrupt("it does not list its data file's pages in order"))?
            }
        };
        Ok(Some(Self { id: segment.uuid()?, data, data_name, page_rows, lowest, highest, fragments: OnceCell::new() }))
    }

    pub(super) fn key_type(&self) -> &DataType {
        self.lowest.data_type()
    }

    pub(super) fn pages(&self) -> usize {
        self.lowest.len()
    }

    /// The pages that may hold keys of `probe`.
    pub(super) fn locate(&self, probe: &Probe) -> Result<Wanted> {
        let lowest = probe.against(&self.lowest).map_err(unworkable)?;
        let highest = probe.against(&self.highest).map_err(unworkable)?;
        let mut wanted = Wanted::new();
        for (position, range) in probe.ranges().iter().enumerate() {
            for page in highest.position(&range.start)..lowest.position(&range.end) {
                wanted.entry(page).or_default().push(position);
            }
        }
        Ok(wanted)
    }

    /// The addresses of the rows with a key of `probe`, among those of `fragments`.
    pub(super) async fn search(
        &self,
        cache: &Cache,
        probe: &Probe,
        wanted: &Wanted,
        fragments: &RoaringBitmap,
    ) -> Result<RoaringTreemap> {
        let (mut rows, mut buffer) = (RoaringTreemap::new(), Vec::new());
        let mut collect = |number: usize, page: &Page| {
            let ruler = probe.against(&page.keys).map_err(unworkable)?;
            for range in wanted.get(&number).into_iter().flatten().filter_map(|range| probe.ranges().get(*range)) {
                let found = page.addresses.get(ruler.position(&range.start)..ruler.position(&range.end));
                buffer.extend(found.into_iter().flatten().filter(|address| fragments.contains(fragment_of(**address))));
            }
            if buffer.len() >= ADDRESS_BUFFER {
                drain_into(&mut buffer, &mut rows);
            }
            Ok::<_, Error>(())
        };
        let mut missing = Vec::new();
        for &number in wanted.keys() {
            match cache.get().pages.get(&(self.id, number)) {
                Some(page) => collect(number, &page)?,
                None => missing.push(number),
            }
        }
        let mut reads = self.read_all(missing);
        while let Some(pages) = reads.try_next().await? {
            for (number, page) in pages {
                collect(number, &page)?;
                cache.get().pages.insert((self.id, number), page);
            }
        }
        drain_into(&mut buffer, &mut rows);
        Ok(rows)
    }

    /// The fragments that the files have rows of. The first call reads the whole segment.
    pub(super) async fn fragments(&self) -> Result<&RoaringBitmap> {
        let read = || async {
            let mut fragments = RoaringBitmap::new();
            let mut reads = self.read_all(0..self.pages());
            while let Some(pages) = reads.try_next().await? {
                fragments.extend(pages.iter().flat_map(|(_, page)| page.addresses.iter().copied()).map(fragment_of));
            }
            Ok(fragments)
        };
        self.fragments.get_or_try_init(read).await
    }

    /// Groups ascending page numbers into runs that are each worth one read.
    fn runs(&self, pages: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
        let page_bytes = (self.data.size() / self.pages().max(1) as u64).max(self.page_rows * 16);
        let longest = (READ_BYTES / page_bytes) as usize;
        let mut runs: Vec<Range<usize>> = Vec::new();
        for page in pages {
            match runs.last_mut() {
                Some(run) if run.end == page && run.len() < longest => run.end += 1,
                _ => runs.push(page..page + 1),
            }
        }
        runs
    }

    /// The pages with these ascending numbers, a few at a time. A run of long keys is read page by page.
    fn read_all(&self, pages: impl IntoIterator<Item = usize>) -> BoxStream<'_, Result<Vec<(usize, Page)>>> {
        let read = move |run: Range<usize>| async move {
            let allowance = Allowance::for_parts(run.len());
            let alone = move |page: usize| async move { self.read(page..page + 1, &Allowance::unlimited()).await };
            Ok::<_, Error>(match allowance.settle(self.read(run.clone(), &allowance).await)? {
                Ok(pages) => stream::iter([Ok(pages)]).boxed(),
                Err(_) => stream::iter(run).then(alone).boxed(),
            })
        };
        stream::iter(self.runs(pages)).map(read).buffered(PARALLEL_READS).try_flatten().boxed()
    }

    async fn read(&self, pages: Range<usize>, allowance: &Allowance) -> Result<Vec<(usize, Page)>> {
        let start = |page: usize| (page as u64).saturating_mul(self.page_rows).min(self.data.rows());
        let first = start(pages.start);
        let batch = self.data.read_columns(Selection::Range(first..start(pages.end)), allowance).await?;
        let page = |number| {
            let rows = (start(number) - first) as usize..(start(number + 1) - first) as usize;
            let page = self.checked_page(number, &batch, rows);
            let reason = || format!("page {number} is not sorted within the bounds that the lookup gives for it");
            page.map(|page| (number, page)).ok_or_else(|| Error::corrupt(&self.data_name, reason()))
        };
        pages.map(page).collect()
    }

    /// Copies a page out of `batch`, so that the cache holds no more than it weighs. A binary search in a page that is
    /// out of order would miss rows without a word, so that is checked here.
    fn checked_page(&self, number: usize, batch: &RecordBatch, rows: Range<usize>) -> Option<Page> {
        let [keys, addresses] = batch.columns() else { return None };
        let addresses = addresses.as_primitive_opt::<UInt64Type>().filter(|addresses| addresses.null_count() == 0)?;
        let addresses = addresses.values().get(rows.clone())?.to_vec().into();
        let keys = take(keys, &UInt32Array::from_iter_values(rows.start as u32..rows.end as u32), None).ok()?;
        let is_sound = is_ascending(&keys)
            && comparator(&self.lowest, &keys).ok()?(number, 0).is_le()
            && comparator(&self.highest, &keys).ok()?(number, keys.len().checked_sub(1)?).is_ge();
        is_sound.then_some(Page { keys, addresses })
    }
}

/// The lowest and highest key of each page, if `lookup` is well formed.
fn page_bounds(lookup: &RecordBatch, key_type: &DataType) -> Option<(ArrayRef, ArrayRef)> {
    let [lowest, highest, null_counts, numbers] = lookup.columns() else { return None };
    let in_place = numbers.as_primitive_opt::<UInt32Type>()?.values().iter().copied().eq(0..numbers.len() as u32);
    // Early writers left nulls out of a page's minimum.
    let has_nulls = null_counts.as_primitive_opt::<UInt32Type>()?.values().iter().map(|nulls| Some(*nulls > 0));
    let lowest = arrow::compute::nullif(lowest, &has_nulls.collect()).ok()?;
    let is_sound = in_place
        && lowest.data_type() == key_type
        && highest.data_type() == key_type
        && is_ascending(&lowest)
        && is_ascending(highest);
    is_sound.then(|| (lowest, highest.clone()))
}

fn is_ascending(keys: &ArrayRef) -> bool {
    comparator(keys, keys).is_ok_and(|compare| (1..keys.len()).all(|row| compare(row - 1, row).is_le()))
}

pub(super) fn fragment_of(address: u64) -> u32 {
    (address >> 32) as u32
}

fn drain_into(addresses: &mut Vec<u64>, rows: &mut RoaringTreemap) {
    addresses.sort_unstable();
    *rows |= addresses.drain(..).collect::<RoaringTreemap>();
}
