//! The engine under every read: fragments are cut into morsels, which are read and filtered in parallel.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, take_record_batch};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use super::read_ahead::read_ahead;
use super::reading::{Cutter, Read, Reading};
use super::width::batch_bytes;
use crate::codec::{Fit, MAX_BATCH_BYTES, Selection, TooLarge};
use crate::fragment::{address, recorded_live_rows};
use crate::index::{self, Hits, IndexSearch};
use crate::schema::TableSchema;
use crate::sql::{Predicate, Value};
use crate::task::spawn;
use crate::view::View;

const MAX_MORSEL_ROWS: u64 = 128 << 10;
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
    pub(super) view: View,
    pub(super) output: TableSchema,
    pub(super) filter: Option<Predicate>,
    fragments: Option<Vec<Fragment>>,
    pub(super) hits: Option<Arc<Hits>>,
    pub(super) computed: Vec<Value>,
    pub(super) with_deleted_rows: bool,
    pub(super) max_morsel_rows: u64,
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
            computed: Vec::new(),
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

    /// Keeps morsels small enough that the caller can compute `values` from each.
    pub(crate) fn computing(self, values: impl IntoIterator<Item = Value>) -> Self {
        Self { computed: values.into_iter().collect(), ..self }
    }

    /// Keeps morsels small enough that the caller can turn each row into this many bytes.
    pub(super) fn widening_to(self, row_bytes: u64) -> Self {
        Self { max_morsel_rows: (MAX_BATCH_BYTES / row_bytes.max(1)).clamp(1, self.max_morsel_rows), ..self }
    }

    pub(crate) fn only_fragments(mut self, ids: &RoaringBitmap) -> Self {
        let is_listed = |fragment: &Fragment| u32::try_from(fragment.id()).is_ok_and(|id| ids.contains(id));
        let fragments = match self.fragments.take() {
            Some(chosen) => chosen.into_iter().filter(is_listed).collect(),
            None => self.view.manifest().fragments.iter().filter(is_listed).collect(),
        };
        self.fragments(fragments)
    }

    /// Only the rows at these addresses.
    pub(crate) fn only_rows(self, rows: RoaringTreemap) -> Self {
        let fragments = rows.bitmaps().map(|(id, _)| id).collect();
        self.only_fragments(&fragments).narrowed(Some(Hits::exactly(fragments, rows)))
    }

    /// These fragments, in this order, in place of the version's.
    pub(crate) fn fragments(self, fragments: Vec<Fragment>) -> Self {
        Self { fragments: Some(fragments), ..self }
    }

    /// Only the rows that match, found through an index where one helps and `use_indices` allows.
    pub(crate) async fn filter(self, filter: Option<Predicate>, use_indices: bool) -> Result<Self> {
        let Some(filter) = filter else { return Ok(self) };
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
        let cuts = stream::iter(work)
            .map(move |work| spawn(Cutter::open(opening.clone(), work)))
            .buffered(FRAGMENTS_OPENING)
            .map_ok(|cutter| stream::iter(cutter.map(Ok)))
            .try_flatten();
        read_ahead(cuts.boxed(), move |cut| {
            let (reading, process) = (reading.clone(), process.clone());
            spawn(async move {
                Ok(match reading.read(cut).await? {
                    Read::Rows(morsel) => Read::Rows(process(morsel)?),
                    Read::NoMatch => Read::NoMatch,
                    Read::Split(parts) => Read::Split(parts),
                })
            })
        })
    }

    /// The rows at `addresses`, which must be live, in that order. One row may take more than `max_bytes`.
    pub(crate) async fn take(self, addresses: &[u64], max_bytes: u64) -> Result<Fit<RecordBatch>> {
        let rows: RoaringTreemap = addresses.iter().collect();
        let sorted: Vec<u64> = rows.iter().collect();
        let (view, schema) = (self.view.clone(), self.output.arrow().clone());
        let (mut morsels, mut batches, mut rows, mut bytes) = (self.only_rows(rows).morsels(), Vec::new(), 0, 0);
        while let Some(Morsel { batch, .. }) = morsels.try_next().await? {
            rows += batch.num_rows();
            bytes += batch_bytes(&batch);
            if bytes > max_bytes && sorted.len() > 1 {
                return Ok(Err(TooLarge { bytes: bytes / rows as u64 * sorted.len() as u64 }));
            }
            batches.push(batch);
        }
        if rows != sorted.len() {
            return Err(view.corrupt("rows that a scan found cannot be read again"));
        }
        let order: UInt64Array =
            addresses.iter().map(|row| sorted.partition_point(|other| other < row) as u64).collect();
        let joined = concat_batches(&schema, &std::mem::take(&mut batches));
        joined.and_then(|batch| take_record_batch(&batch, &order)).map(Ok).map_err(unworkable)
    }
}

/// An Arrow kernel refused rows that were read without fault, usually because a column would pass 2 GiB.
pub(crate) fn unworkable(cause: arrow::error::ArrowError) -> Error {
    Error::invalid_input(format!("the rows cannot be put into one batch: {cause}"))
}
