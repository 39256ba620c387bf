//! Dictionary columns with 8 or 16-bit keys, whose batches can together hold more values than the keys can number.
//!
//! The codec joins batches into pages, and pages into batches, without allowing for that: it writes a page that nothing
//! can decode. So such columns are joined here, get a new file when they overflow, and are read a page at a time.
//! In version 2.0, null is one of the values that the keys have to number.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, make_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema as ArrowSchema};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use lance_core::datatypes::{Field, Schema};
use tiltyard_commit::Result;

use super::FileVersion;
use crate::scan::unworkable;
use crate::schema::conform;

/// Coding rows anew gives each its own copy of its value, so only this much is done at a time.
const RECODED_BYTES: usize = 16 << 20;

/// The fields of `schema` that are such dictionaries, at any depth.
pub(crate) fn narrow_dictionaries(schema: &Schema) -> impl Iterator<Item = &Field> {
    schema.fields_pre_order().filter(|field| field.children.is_empty() && capacity(&field.data_type()).is_some())
}

fn capacity(data_type: &DataType) -> Option<usize> {
    let DataType::Dictionary(key, _) = data_type else { return None };
    let bits = key.primitive_width().filter(|bytes| *bytes <= 2)? * 8;
    Some(1 << (bits - usize::from(key.is_signed_integer())))
}

/// Batches that wait to become pages.
#[derive(Default)]
pub(super) struct Pending {
    batches: Vec<RecordBatch>,
    bytes: u64,
}

impl Pending {
    /// Returns the bytes that are now waiting.
    pub(super) fn push(&mut self, batch: &RecordBatch) -> u64 {
        self.bytes += batch.get_array_memory_size() as u64;
        self.batches.push(batch.clone());
        self.bytes
    }

    /// The waiting rows, in as few batches as their dictionaries allow.
    pub(super) fn take(&mut self, version: FileVersion) -> Vec<RecordBatch> {
        join(&std::mem::take(self).batches, version)
    }
}

fn join(batches: &[RecordBatch], version: FileVersion) -> Vec<RecordBatch> {
    let [first, _, ..] = batches else { return batches.to_vec() };
    // Arrow reports an overflow of keys as an error in most types, and by a panic in the rest.
    let joined = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| concat_batches(first.schema_ref(), batches)));
    if let Ok(Ok(batch)) = joined
        && Coded::all_in(&batch, version).iter().all(Coded::fits_a_page)
    {
        return vec![batch];
    }
    let (front, back) = batches.split_at(batches.len() / 2);
    [join(front, version), join(back, version)].concat()
}

/// The distinct values of each such dictionary in one file. Lance reads across pages, so all must fit the keys together.
pub(crate) struct Vocabulary {
    version: FileVersion,
    /// For each dictionary, its values in Arrow's row format. `None` is null.
    known: Vec<HashSet<Option<Box<[u8]>>>>,
}

impl Vocabulary {
    pub(crate) fn new(version: FileVersion) -> Self {
        Self { version, known: Vec::new() }
    }

    /// The first rows of `batch` that the file has room for, or `None` if it is full. An empty file takes at least one.
    pub(crate) fn admit(&mut self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        if self.add_if_room(batch)? {
            return Ok(Some(batch.clone()));
        }
        let plain = Arc::new(ArrowSchema::new(batch.schema_ref().fields().iter().map(plain).collect::<Fields>()));
        let mut rows = batch.num_rows().min((RECODED_BYTES / self.widest_row(batch)?.max(1)).max(1));
        loop {
            // Coded anew, a dictionary has only the values that its rows use.
            let first = conform(&conform(&batch.slice(0, rows), &plain)?, batch.schema_ref())?;
            if self.add_if_room(&first)? || (self.known.is_empty() && rows <= 1) {
                return Ok(Some(first));
            }
            if !self.known.is_empty() {
                return Ok(None);
            }
            rows /= 2;
        }
    }

    /// The bytes of each dictionary's longest value, added up.
    fn widest_row(&self, batch: &RecordBatch) -> Result<usize> {
        let longest = |coded: &Coded| {
            Ok(coded
                .distinct_values()
                .map_err(unworkable)?
                .iter()
                .flatten()
                .map(|value| value.len())
                .max()
                .unwrap_or(0))
        };
        Coded::all_in(batch, self.version).iter().map(longest).sum()
    }

    fn add_if_room(&mut self, batch: &RecordBatch) -> Result<bool> {
        let mut additions = Vec::new();
        for (position, coded) in Coded::all_in(batch, self.version).iter().enumerate() {
            let known = self.known.get(position);
            let mut new = coded.distinct_values().map_err(unworkable)?;
            new.retain(|value| !known.is_some_and(|known| known.contains(value)));
            if !coded.fits_a_page() || known.map_or(0, HashSet::len) + new.len() > coded.capacity {
                return Ok(false);
            }
            additions.push(new);
        }
        self.known.resize_with(additions.len(), HashSet::new);
        self.known.iter_mut().zip(additions).for_each(|(known, new)| known.extend(new));
        Ok(true)
    }
}

/// One such dictionary in a batch.
struct Coded {
    values: ArrayRef,
    capacity: usize,
    null_is_a_value: bool,
}

impl Coded {
    fn all_in(batch: &RecordBatch, version: FileVersion) -> Vec<Self> {
        let mut unvisited: Vec<_> = batch.columns().iter().map(|column| (column.to_data(), false)).collect();
        let mut found = Vec::new();
        while let Some((array, in_list)) = unvisited.pop() {
            match (capacity(array.data_type()), array.child_data()) {
                (Some(capacity), [values]) => {
                    // Arrow panics when it filters lists whose dictionary uses its last key.
                    let capacity = capacity - usize::from(in_list);
                    let null_is_a_value = version == FileVersion::V2_0 && array.null_count() + values.null_count() > 0;
                    found.push(Self { values: make_array(values.clone()), capacity, null_is_a_value });
                }
                (_, children) => {
                    let in_list = in_list || !matches!(array.data_type(), DataType::Struct(_));
                    unvisited.extend(children.iter().map(|child| (child.clone(), in_list)));
                }
            }
        }
        found
    }

    /// A page stores every value, also those that are repeated or that no row uses.
    fn fits_a_page(&self) -> bool {
        self.values.len() + usize::from(self.null_is_a_value && self.values.null_count() == 0) <= self.capacity
    }

    fn distinct_values(&self) -> Result<HashSet<Option<Box<[u8]>>>, ArrowError> {
        let converter = RowConverter::new(vec![SortField::new(self.values.data_type().clone())])?;
        let encoded = converter.convert_columns(std::slice::from_ref(&self.values))?;
        let valid = encoded.iter().enumerate().filter(|(position, _)| self.values.is_valid(*position));
        Ok(valid.map(|(_, value)| Some(value.data().into())).chain(self.null_is_a_value.then_some(None)).collect())
    }
}

/// The field with the values of such dictionaries in their place.
fn plain(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        coded @ DataType::Dictionary(_, values) if capacity(coded).is_some() => values.as_ref().clone(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        DataType::List(item) => DataType::List(plain(item)),
        DataType::LargeList(item) => DataType::LargeList(plain(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(plain(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
