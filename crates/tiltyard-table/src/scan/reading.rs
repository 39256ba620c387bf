//! Cuts fragments into runs of rows, and reads each run into a morsel.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use roaring::RoaringBitmap;
use tiltyard_commit::Result;

use super::plan::{Morsel, Plan, Work, unworkable};
use super::width::{fixed_width, row_bytes, used_bytes};
use crate::codec::{BATCH_BYTES, MAX_BATCH_BYTES, Selection, TooLarge};
use crate::fragment::FragmentReader;
use crate::lineage::columns;
use crate::schema::TableSchema;
use crate::sql::{Predicate, Value};
use crate::view::View;

/// Compression hides how wide rows are, so morsels stay this small until one has been decoded.
const FIRST_MORSEL_ROWS: u64 = 256;
/// How many rows of a morsel show how large the values are that will be computed from it.
const SAMPLE_ROWS: u64 = 64;

/// What the tasks of one scan share.
pub(super) struct Reading {
    view: View,
    output: TableSchema,
    /// The filter, the columns it reads, and the columns of the output that it does not.
    filter: Option<(Predicate, TableSchema, TableSchema)>,
    all_columns: TableSchema,
    computed: Vec<Value>,
    candidates_are_exact: bool,
    with_deleted_rows: bool,
    max_morsel_rows: u64,
    /// The decoded width of recent rows, or 0 before any is known.
    row_bytes: AtomicU64,
}

/// What became of a cut.
pub(super) enum Read<T> {
    Rows(T),
    NoMatch,
    /// Its rows are wider than those before them, and have to be read in these parts.
    Split(Vec<Cut>),
}

impl Reading {
    pub(super) fn new(plan: Plan) -> Result<Self> {
        let Plan { view, output, filter, hits, computed, with_deleted_rows, max_morsel_rows, .. } = plan;
        let tested = filter.as_ref().map_or(&[][..], Predicate::columns);
        let is_tested = |name: &str| tested.iter().any(|tested| tested == name);
        let is_read = |name: &str| output.has(name) || is_tested(name);
        let all_columns = view.schema().with_system_columns(is_read).retain(is_read);
        all_columns.check_supported().and(columns::check(&view, &all_columns))?;
        let split = |filter| (filter, all_columns.retain(is_tested), output.retain(|name| !is_tested(name)));
        let width: Option<u64> = all_columns.arrow().fields().iter().map(|field| fixed_width(field.data_type())).sum();
        Ok(Self {
            filter: filter.clone().map(split),
            candidates_are_exact: hits.is_some_and(|hits| hits.exact),
            row_bytes: AtomicU64::new(width.map_or(0, |bytes| bytes.max(1))),
            view,
            output,
            all_columns,
            computed,
            with_deleted_rows,
            max_morsel_rows,
        })
    }

    pub(super) async fn read(&self, mut cut: Cut) -> Result<Read<Morsel>> {
        let batch = match &self.filter {
            Some((filter, tested, untested)) if !cut.all_match => {
                let tested = match cut.fragment.read(tested, &cut.offsets).await? {
                    Ok(tested) => tested,
                    Err(size) => return Ok(self.split(&cut, size)),
                };
                let matches = filter.evaluate(&tested)?;
                let tested_bytes = row_bytes(&tested);
                if matches.true_count() == 0 {
                    self.observe(tested_bytes);
                    return Ok(Read::NoMatch);
                }
                if matches.false_count() > 0 {
                    cut.offsets = cut.offsets.keep(matches.values());
                }
                cut.all_match = true;
                match cut.fragment.read(untested, &cut.offsets).await? {
                    Ok(untested) => {
                        self.observe(tested_bytes + row_bytes(&untested));
                        Ok(self.combine(&filter_record_batch(&tested, &matches).map_err(unworkable)?, &untested)?)
                    }
                    too_large => too_large,
                }
            }
            _ => cut.fragment.read(&self.output, &cut.offsets).await?.inspect(|batch| self.observe(row_bytes(batch))),
        };
        Ok(match batch.and_then(|batch| self.computed_size(&batch).map_or(Ok(batch), Err)) {
            Ok(batch) => Read::Rows(Morsel { fragment: cut.fragment.id(), offsets: cut.offsets, batch }),
            Err(size) => self.split(&cut, size),
        })
    }

    fn combine(&self, tested: &RecordBatch, untested: &RecordBatch) -> Result<RecordBatch> {
        let column = |name| tested.column_by_name(name).or_else(|| untested.column_by_name(name)).cloned();
        let columns = self.output.names().filter_map(column).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(tested.num_rows()));
        RecordBatch::try_new_with_options(self.output.arrow().clone(), columns, &options).map_err(unworkable)
    }

    /// Whether a sample shows that too much would be computed from `batch`. Errors are left to the real evaluation.
    fn computed_size(&self, batch: &RecordBatch) -> Option<TooLarge> {
        let rows = batch.num_rows() as u64;
        if self.computed.is_empty() || rows <= SAMPLE_ROWS {
            return None;
        }
        let spread: UInt64Array = (0..SAMPLE_ROWS).map(|nth| nth * (rows - 1) / (SAMPLE_ROWS - 1)).collect();
        let sample = match batch.num_columns() {
            0 => batch.slice(0, spread.len()),
            _ => take_record_batch(batch, &spread).ok()?,
        };
        let values = self.computed.iter().filter_map(|value| value.evaluate(&sample).ok());
        let bytes = values.map(|values| used_bytes(&values)).sum::<u64>() / SAMPLE_ROWS * rows;
        (bytes > MAX_BATCH_BYTES).then_some(TooLarge { bytes })
    }

    fn split(&self, cut: &Cut, size: TooLarge) -> Read<Morsel> {
        self.observe(size.bytes / cut.offsets.span().max(1));
        let parts = cut.offsets.chunks(size.fewer(cut.offsets.len()));
        let part = |offsets| Cut { fragment: cut.fragment.clone(), offsets, all_match: cut.all_match };
        Read::Split(parts.into_iter().map(part).collect())
    }

    /// Wide rows shrink morsels at once. Narrow ones let them grow slowly.
    fn observe(&self, row_bytes: u64) {
        let before = self.row_bytes.load(Ordering::Relaxed);
        self.row_bytes.store(row_bytes.max(before - before / 8).max(1), Ordering::Relaxed);
    }

    /// A guess, from the rows so far. Where it is far too high, the read is stopped and its cut is split.
    fn morsel_rows(&self, fragment: &FragmentReader) -> u32 {
        let decoded = self.row_bytes.load(Ordering::Relaxed);
        let reads_everything = self.all_columns.stored().fields.len() == self.view.schema().stored().fields.len();
        let stored = if decoded == 0 || reads_everything { fragment.stored_row_bytes() } else { 0 };
        let most = if decoded == 0 { FIRST_MORSEL_ROWS.min(self.max_morsel_rows) } else { self.max_morsel_rows };
        (BATCH_BYTES / decoded.max(stored).max(1)).clamp(1, most) as u32
    }
}

/// The rows of a morsel, before they are read.
pub(super) struct Cut {
    fragment: Arc<FragmentReader>,
    offsets: Selection,
    /// Whether the rows are known to pass the filter.
    all_match: bool,
}

/// Cuts a fragment's live candidate rows into morsels.
pub(super) struct Cutter {
    reading: Arc<Reading>,
    fragment: Arc<FragmentReader>,
    /// `None` when every row is wanted.
    wanted: Option<RoaringBitmap>,
    all_match: bool,
    next: u32,
}

impl Cutter {
    pub(super) async fn open(reading: Arc<Reading>, work: Work) -> Result<Self> {
        let all_match = work.candidates.is_some() && reading.candidates_are_exact;
        let columns = if all_match { &reading.output } else { &reading.all_columns };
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
        Ok(Self { reading, fragment: Arc::new(fragment), wanted, all_match, next: 0 })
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
        Some(Cut { fragment: self.fragment.clone(), offsets, all_match: self.all_match })
    }
}
