//! The engine under every read: fragments are cut into morsels, which are read and filtered in parallel.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use super::width::{fixed_width, row_bytes};
use crate::codec::Selection;
use crate::fragment::{FragmentReader, address, recorded_live_rows};
use crate::index::{self, Hits, IndexSearch};
use crate::schema::TableSchema;
use crate::sql::Predicate;
use crate::task::{parallelism, spawn};
use crate::view::View;

/// A morsel aims at this many decoded bytes, which with the number in flight bounds a scan's memory.
const MORSEL_BYTES: u64 = 8 << 20;
const MAX_MORSEL_ROWS: u64 = 128 << 10;
/// Compression hides how wide rows are, so morsels stay this small until one has been decoded.
const FIRST_MORSEL_ROWS: u64 = 256;
/// Decoding a morsel takes several times its size.
const MAX_MORSELS_IN_FLIGHT: usize = 16;
const FRAGMENTS_OPENING: usize = 32;

/// Some live rows of one fragment.
pub(crate) struct Morsel {
    pub(crate) fragment: u32,
    pub(crate) offsets: Selection,
    pub(crate) batch: RecordBatch,
}

impl Morsel {
    pub(crate) fn addresses(&self) -> UInt64Array {
        self.offsets.offsets().map(|offset| address(self.fragment, offset)).collect()
    }
}

/// Which rows and columns of a version to read.
#[derive(Clone)]
pub(crate) struct Plan {
    view: View,
    output: TableSchema,
    filter: Option<Predicate>,
    fragments: Option<Vec<Fragment>>,
    hits: Option<Arc<Hits>>,
    with_deleted_rows: bool,
    max_morsel_rows: u64,
}

/// One fragment's share of a plan.
pub(super) struct Work {
    pub(super) fragment: Fragment,
    /// The only rows that can match, when an index knows.
    pub(super) candidates: Option<RoaringBitmap>,
}

impl Plan {
    /// Every column of every live row.
    pub(crate) fn new(view: &View) -> Self {
        Self {
            view: view.clone(),
            output: view.schema().clone(),
            filter: None,
            fragments: None,
            hits: None,
            with_deleted_rows: false,
            max_morsel_rows: MAX_MORSEL_ROWS,
        }
    }

    /// Only these top-level columns, which may be none.
    pub(crate) fn columns(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Ok(Self { output: self.view.schema().project(names)?, ..self })
    }

    pub(crate) fn no_columns(self) -> Self {
        Self { output: self.output.retain(|_| false), ..self }
    }

    pub(crate) fn with_deleted_rows(self) -> Self {
        Self { with_deleted_rows: true, ..self }
    }

    pub(crate) fn only_fragments(self, ids: &RoaringBitmap) -> Self {
        let is_listed = |fragment: &Fragment| u32::try_from(fragment.id()).is_ok_and(|id| ids.contains(id));
        let fragments = self.view.manifest().fragments.iter().filter(is_listed).collect();
        self.fragments(fragments)
    }

    /// These fragments, in this order, in place of the version's.
    pub(crate) fn fragments(self, fragments: Vec<Fragment>) -> Self {
        Self { fragments: Some(fragments), ..self }
    }

    /// Only the rows that match, found through an index where one helps and `use_indices` allows.
    pub(crate) async fn filter(self, sql: Option<&str>, use_indices: bool) -> Result<Self> {
        let Some(sql) = sql else { return Ok(self) };
        let filter = Predicate::parse(sql, self.view.schema().arrow())?;
        let hits = if use_indices { index::by_filter(&self.view, &filter).await? } else { None };
        Ok(Self { filter: Some(filter), ..self }.narrowed(hits))
    }

    /// Skips the rows that `hits` rules out.
    pub(crate) fn narrowed(self, hits: Option<Hits>) -> Self {
        Self { hits: hits.map(Arc::new), ..self }
    }

    /// Avoids reading far beyond the first `rows` rows.
    pub(super) fn expecting(self, rows: u64) -> Self {
        if self.filter.is_some() {
            return self;
        }
        let mut missing = rows;
        let is_needed = |fragment: &Fragment| {
            let live = recorded_live_rows(&self.view, fragment).map_or(0, |(_, live)| live);
            let before = missing;
            missing = missing.saturating_sub(live);
            before > 0
        };
        let fragments = match &self.fragments {
            Some(chosen) => chosen.iter().cloned().take_while(is_needed).collect(),
            None => self.view.manifest().fragments.iter().take_while(is_needed).collect(),
        };
        Self { fragments: Some(fragments), max_morsel_rows: rows.clamp(1, MAX_MORSEL_ROWS), ..self }
    }

    pub(super) fn searches(&self) -> &[IndexSearch] {
        self.hits.as_ref().map_or(&[], |hits| &hits.searches)
    }

    /// The fragments that have to be opened.
    pub(super) fn work(&self) -> Vec<Work> {
        let fragments = self.fragments.clone().unwrap_or_else(|| self.view.manifest().fragments.iter().collect());
        let rows: HashMap<_, _> = self.hits.iter().flat_map(|hits| hits.rows.bitmaps()).collect();
        let share = |fragment: Fragment| match (&self.hits, u32::try_from(fragment.id())) {
            (Some(hits), Ok(id)) if hits.covered.contains(id) => {
                let candidates = rows.get(&id).filter(|rows| !rows.is_empty())?;
                Some(Work { fragment, candidates: Some((*candidates).clone()) })
            }
            _ => Some(Work { fragment, candidates: None }),
        };
        fragments.into_iter().filter_map(share).collect()
    }

    /// The rows in table order. No morsel is empty.
    pub(crate) fn morsels(self) -> BoxStream<'static, Result<Morsel>> {
        self.map(Ok)
    }

    /// Like [`Self::morsels`], but passes each through `process` on the task that read it.
    pub(crate) fn map<T: Send + 'static>(
        self,
        process: impl Fn(Morsel) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let work = self.work();
        let reading = match Reading::new(self) {
            Ok(reading) => Arc::new(reading),
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let (opening, process) = (reading.clone(), Arc::new(process));
        stream::iter(work)
            .map(move |work| spawn(Cutter::open(opening.clone(), work)))
            .buffered(FRAGMENTS_OPENING)
            .map_ok(|cutter| stream::iter(cutter.map(Ok)))
            .try_flatten()
            .map_ok(move |cut: Cut| {
                let (reading, process) = (reading.clone(), process.clone());
                spawn(async move { reading.read(cut).await?.map(&*process).transpose() })
            })
            .try_buffered((2 * parallelism()).clamp(8, MAX_MORSELS_IN_FLIGHT))
            .try_filter_map(|processed| std::future::ready(Ok(processed)))
            .boxed()
    }

    /// The rows at `addresses`, which must be live, in that order.
    pub(crate) async fn take(self, addresses: &[u64]) -> Result<RecordBatch> {
        let rows: RoaringTreemap = addresses.iter().collect();
        let sorted: Vec<u64> = rows.iter().collect();
        let fragments = rows.bitmaps().map(|(id, _)| id).collect();
        let (view, schema) = (self.view.clone(), self.output.arrow().clone());
        let plan = self.only_fragments(&fragments).narrowed(Some(Hits::exactly(fragments, rows)));
        let batches: Vec<_> = plan.map(|morsel| Ok(morsel.batch)).try_collect().await?;
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != sorted.len() {
            return Err(view.corrupt("rows that a scan found cannot be read again"));
        }
        let order: UInt64Array =
            addresses.iter().map(|row| sorted.partition_point(|other| other < row) as u64).collect();
        concat_batches(&schema, &batches).and_then(|batch| take_record_batch(&batch, &order)).map_err(unworkable)
    }
}

/// What the tasks of one scan share.
struct Reading {
    view: View,
    output: TableSchema,
    /// The filter, the columns it reads, and the columns of the output that it does not.
    filter: Option<(Predicate, TableSchema, TableSchema)>,
    all_columns: TableSchema,
    candidates_are_exact: bool,
    with_deleted_rows: bool,
    max_morsel_rows: u64,
    /// The decoded width of recent rows, or 0 before any is known.
    row_bytes: AtomicU64,
}

impl Reading {
    fn new(plan: Plan) -> Result<Self> {
        let Plan { view, output, filter, hits, with_deleted_rows, max_morsel_rows, .. } = plan;
        let tested = filter.as_ref().map_or(&[][..], Predicate::columns);
        let is_tested = |name: &str| tested.iter().any(|tested| tested == name);
        let all_columns = view.schema().retain(|name| output.has(name) || is_tested(name));
        all_columns.check_supported()?;
        let split = |filter| (filter, all_columns.retain(is_tested), output.retain(|name| !is_tested(name)));
        let width: Option<u64> = all_columns.arrow().fields().iter().map(|field| fixed_width(field.data_type())).sum();
        Ok(Self {
            filter: filter.clone().map(split),
            candidates_are_exact: hits.is_some_and(|hits| hits.exact),
            row_bytes: AtomicU64::new(width.map_or(0, |bytes| bytes.max(1))),
            view,
            output,
            all_columns,
            with_deleted_rows,
            max_morsel_rows,
        })
    }

    async fn read(&self, cut: Cut) -> Result<Option<Morsel>> {
        let Cut { fragment, mut offsets, from_index } = cut;
        let batch = match &self.filter {
            Some((filter, tested, untested)) if !(from_index && self.candidates_are_exact) => {
                let tested = fragment.read(tested, &offsets).await?;
                let matches = filter.evaluate(&tested)?;
                let tested_bytes = row_bytes(&tested);
                if matches.true_count() == 0 {
                    self.observe(tested_bytes);
                    return Ok(None);
                }
                if matches.false_count() > 0 {
                    offsets = offsets.keep(matches.values());
                }
                let untested = fragment.read(untested, &offsets).await?;
                self.observe(tested_bytes + row_bytes(&untested));
                self.combine(&filter_record_batch(&tested, &matches).map_err(unworkable)?, &untested)?
            }
            _ => {
                let batch = fragment.read(&self.output, &offsets).await?;
                self.observe(row_bytes(&batch));
                batch
            }
        };
        Ok(Some(Morsel { fragment: fragment.id(), offsets, batch }))
    }

    fn combine(&self, tested: &RecordBatch, untested: &RecordBatch) -> Result<RecordBatch> {
        let column = |name| tested.column_by_name(name).or_else(|| untested.column_by_name(name)).cloned();
        let columns = self.output.names().filter_map(column).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(tested.num_rows()));
        RecordBatch::try_new_with_options(self.output.arrow().clone(), columns, &options).map_err(unworkable)
    }

    /// Wide rows shrink morsels at once. Narrow ones let them grow slowly.
    fn observe(&self, row_bytes: u64) {
        let before = self.row_bytes.load(Ordering::Relaxed);
        self.row_bytes.store(row_bytes.max(before - before / 8).max(1), Ordering::Relaxed);
    }

    fn morsel_rows(&self, fragment: &FragmentReader) -> u32 {
        let decoded = self.row_bytes.load(Ordering::Relaxed);
        let reads_everything = self.all_columns.stored().fields.len() == self.view.schema().stored().fields.len();
        let stored = if decoded == 0 || reads_everything { fragment.stored_row_bytes() } else { 0 };
        let most = if decoded == 0 { FIRST_MORSEL_ROWS.min(self.max_morsel_rows) } else { self.max_morsel_rows };
        (MORSEL_BYTES / decoded.max(stored).max(1)).clamp(1, most) as u32
    }
}

/// The rows of a morsel, before they are read.
struct Cut {
    fragment: Arc<FragmentReader>,
    offsets: Selection,
    from_index: bool,
}

/// Cuts a fragment's live candidate rows into morsels.
struct Cutter {
    reading: Arc<Reading>,
    fragment: Arc<FragmentReader>,
    /// `None` when every row is wanted.
    wanted: Option<RoaringBitmap>,
    from_index: bool,
    next: u32,
}

impl Cutter {
    async fn open(reading: Arc<Reading>, work: Work) -> Result<Self> {
        let from_index = work.candidates.is_some();
        let columns = if from_index && reading.candidates_are_exact { &reading.output } else { &reading.all_columns };
        let fragment = FragmentReader::open(&reading.view, &work.fragment, columns).await?;
        if work.candidates.as_ref().and_then(RoaringBitmap::max).is_some_and(|last| last >= fragment.physical_rows()) {
            return Err(reading.view.corrupt(format!("an index names a row that fragment {} lacks", fragment.id())));
        }
        let wanted = match work.candidates {
            candidates if reading.with_deleted_rows => candidates,
            Some(candidates) => Some(candidates - fragment.deleted()),
            None if fragment.deleted().is_empty() => None,
            None => {
                let mut all = RoaringBitmap::new();
                all.insert_range(0..fragment.physical_rows());
                Some(all - fragment.deleted())
            }
        };
        Ok(Self { reading, fragment: Arc::new(fragment), wanted, from_index, next: 0 })
    }
}

impl Iterator for Cutter {
    type Item = Cut;

    fn next(&mut self) -> Option<Cut> {
        let start = match &self.wanted {
            Some(wanted) => wanted.range(self.next..).next()?,
            None => Some(self.next).filter(|next| *next < self.fragment.physical_rows())?,
        };
        let end = start.saturating_add(self.reading.morsel_rows(&self.fragment)).min(self.fragment.next_break(start));
        self.next = end;
        let offsets = match &self.wanted {
            Some(wanted) if !wanted.contains_range(start..end) => {
                Selection::Offsets(wanted.range(start..end).collect())
            }
            _ => Selection::Range(start.into()..end.into()),
        };
        Some(Cut { fragment: self.fragment.clone(), offsets, from_index: self.from_index })
    }
}

/// An Arrow kernel refused rows that were read without fault, usually because a column would pass 2 GiB.
pub(crate) fn unworkable(cause: arrow::error::ArrowError) -> Error {
    Error::invalid_input(format!("the rows cannot be put into one batch: {cause}"))
}
