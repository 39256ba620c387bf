//! Searches one BTREE segment: the lookup picks pages, and a binary search picks rows in each.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::{DataType, UInt32Type, UInt64Type};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};

use super::write::TreeWriter;
use super::{DATA_FILE, PAGE_ROWS, PAGE_ROWS_KEY, PARTITIONED_KEY, open_lookup};
use crate::addresses::{drain_into, fragment_of};
use crate::pages::{Page, Shelf};
use crate::probe::comparator;
use crate::{Chunk, Chunks, Family, FileReader, Files, KeySearch, Moves, Probe, Search, Segment, Wanted, unworkable};

/// Adjacent pages are read together, up to about this many bytes.
const READ_BYTES: u64 = 2 << 20;
const PARALLEL_READS: usize = 8;
/// Addresses are sorted before they enter a bitmap, this many at a time.
const ADDRESS_BUFFER: usize = 1 << 20;

/// An open segment.
pub(crate) struct Tree {
    data: Box<dyn FileReader>,
    page_rows: u64,
    /// By page: null if the page has any null, and otherwise its first key.
    lowest: ArrayRef,
    highest: ArrayRef,
    cache: Shelf,
}

impl Tree {
    pub(crate) async fn open(files: &dyn Files, cache: Shelf) -> Result<Option<Self>> {
        let (prefix, Some(lookup)) = open_lookup(files).await? else { return Ok(None) };
        let corrupt = |reason: &str| Error::corrupt(lookup.name(), reason);
        let metadata = lookup.schema().metadata;
        if metadata.get(PARTITIONED_KEY).is_some_and(|partitioned| partitioned == "true") {
            return Ok(None);
        }
        let page_rows = metadata.get(PAGE_ROWS_KEY).map_or(Some(PAGE_ROWS as u32), |rows| rows.parse().ok());
        let page_rows =
            u64::from(page_rows.filter(|rows| *rows > 0).ok_or_else(|| corrupt("its page size is invalid"))?);
        let data = files.open(&format!("{prefix}{DATA_FILE}")).await?;
        let data = data.ok_or_else(|| corrupt("its data file is of an older format"))?;
        if lookup.rows() != data.rows().div_ceil(page_rows) {
            return Err(corrupt(&format!("it lists {} pages for {} rows", lookup.rows(), data.rows())));
        }
        let key_type = match data.schema().fields().iter().map(|field| field.data_type()).collect::<Vec<_>>()[..] {
            [key_type, DataType::UInt64] => key_type.clone(),
            _ => return Err(Error::corrupt(data.name(), "its columns are not keys and row addresses")),
        };
        if !Family::BTree.takes(&key_type) {
            return Ok(None);
        }
        let (lowest, highest) = match lookup.rows() {
            0 => (new_empty_array(&key_type), new_empty_array(&key_type)),
            pages => page_bounds(&lookup.read(0..pages).await?, &key_type)
                .ok_or_else(|| corrupt("it does not list its data file's pages in order"))?,
        };
        Ok(Some(Self { data, page_rows, lowest, highest, cache }))
    }
}

#[async_trait]
impl KeySearch for Tree {
    fn pages(&self) -> usize {
        self.lowest.len()
    }

    fn locate(&self, probe: &Probe) -> Result<Wanted> {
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

    async fn find(&self, probe: &Probe, wanted: &Wanted, fragments: &RoaringBitmap) -> Result<RoaringTreemap> {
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
            match self.cache.get(number) {
                Some(page) => collect(number, &page)?,
                None => missing.push(number),
            }
        }
        let mut reads = self.read_all(missing);
        while let Some(pages) = reads.try_next().await? {
            for (number, page) in pages {
                collect(number, &page)?;
                self.cache.insert(number, page);
            }
        }
        drain_into(&mut buffer, &mut rows);
        Ok(rows)
    }
}

#[async_trait]
impl Segment for Tree {
    fn key_type(&self) -> &DataType {
        self.lowest.data_type()
    }

    fn search(&self) -> Search<'_> {
        Search::Keys(self)
    }

    async fn fragments(&self) -> Result<RoaringBitmap> {
        let mut fragments = RoaringBitmap::new();
        let mut reads = self.read_all(0..self.pages());
        while let Some(pages) = reads.try_next().await? {
            fragments.extend(pages.iter().flat_map(|(_, page)| page.addresses.iter().copied()).map(fragment_of));
        }
        Ok(fragments)
    }

    /// The keys stay in order, but those that are dropped shift the pages.
    async fn remap(&self, moves: &Moves, _: Chunks<'_>, files: &dyn Files) -> Result<()> {
        let (mut writer, page_rows) = (TreeWriter::new(files, self.key_type())?, self.page_rows as usize);
        let (mut keys, mut addresses) = (vec![new_empty_array(self.key_type())], Vec::new());
        let (mut reads, mut is_done) = (self.read_all(0..self.pages()), false);
        while !is_done {
            let pages = reads.try_next().await?;
            is_done = pages.is_none();
            for (_, page) in pages.into_iter().flatten() {
                let moved: Vec<_> = page.addresses.iter().map(|address| moves.translate(*address)).collect();
                let stays: BooleanArray = moved.iter().map(|address| Some(address.is_some())).collect();
                keys.push(filter(&page.keys, &stays).map_err(unworkable)?);
                addresses.extend(moved.into_iter().flatten());
            }
            let all = concat(&keys.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(unworkable)?;
            let whole = if is_done { all.len() } else { all.len() - all.len() % page_rows };
            keys = vec![all.slice(whole, all.len() - whole)];
            writer
                .write(Chunk { keys: all.slice(0, whole), addresses: addresses.drain(..whole).collect() }, page_rows)
                .await?;
        }
        writer.finish().await
    }
}

impl Tree {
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
            let alone = move |page: usize| async move {
                self.split(page..page + 1, &self.data.read(self.rows_of(page..page + 1)).await?)
            };
            let together = if run.len() > 1 { self.data.read_if_small(self.rows_of(run.clone())).await? } else { None };
            Ok::<_, Error>(match together {
                Some(batch) => stream::iter([self.split(run, &batch)]).boxed(),
                None => stream::iter(run).then(alone).boxed(),
            })
        };
        stream::iter(self.runs(pages)).map(read).buffered(PARALLEL_READS).try_flatten().boxed()
    }

    fn rows_of(&self, pages: Range<usize>) -> Range<u64> {
        let start = |page: usize| (page as u64).saturating_mul(self.page_rows).min(self.data.rows());
        start(pages.start)..start(pages.end)
    }

    fn split(&self, pages: Range<usize>, batch: &RecordBatch) -> Result<Vec<(usize, Page)>> {
        let first = self.rows_of(pages.clone()).start;
        let page = |number| {
            let rows = self.rows_of(number..number + 1);
            let rows = (rows.start - first) as usize..(rows.end - first) as usize;
            let page = self.checked_page(number, batch, rows);
            let reason = || format!("page {number} is not sorted within the bounds that the lookup gives for it");
            page.map(|page| (number, page)).ok_or_else(|| Error::corrupt(self.data.name(), reason()))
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
