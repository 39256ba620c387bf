//! Cuts a file's chunks of rows into batches that fit in memory, and whose dictionaries fit their keys.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, UInt64Array, make_array};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, take_arrays};
use arrow::datatypes::{DataType, Int64Type};

use crate::columnar::Batches;
use crate::columns::Mapping;
use crate::error::Result;
use crate::limits;
use crate::types::wide_keys;

/// Columns of equal length, in types close to the table's.
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

/// Passes as many rows at a time to `mapping` as it takes. What it refuses in a single row is an error.
pub(crate) fn cut(mut chunks: Chunks, mapping: Arc<Mapping>) -> Batches {
    let (mut chunk, mut rows, mut start, mut step) = (Vec::new(), 0, 0, usize::MAX);
    let mut next = move || loop {
        if start == rows {
            let Some(next) = chunks.next().transpose()? else { return Ok(None) };
            chunk = next.iter().map(|column| cast(column, &wide_keys(column.data_type()))).collect::<Result<_, _>>()?;
            (rows, start) = (next.first().map_or(0, |column| column.len()), 0);
            continue;
        }
        let size = step.min(rows - start);
        // Unlike a slice, a copy leaves the items of other rows' lists behind.
        let copy = || take_arrays(&chunk, &UInt64Array::from_iter_values(start as u64..(start + size) as u64), None);
        let piece = if size == rows { chunk.clone() } else { copy()? };
        let stays_coded = |own: &ArrayRef, to| wide_keys(to).equals_datatype(own.data_type()) && cast(own, to).is_ok();
        let columns = piece.iter().zip(mapping.present().map(|(_, field)| field.data_type()));
        let bytes: usize = columns.map(|(column, to)| bytes(&column.to_data(), stays_coded(column, to))).sum();
        match (size == 1 || bytes <= 2 * limits::BATCH_BYTES).then(|| mapping.assemble(&piece)) {
            Some(batch) if batch.is_ok() || size == 1 => {
                (start, step) = (start + size, step.saturating_add(step / 8 + 1));
                return batch.map(Some);
            }
            _ => step = (size / 2).min(limits::batch_rows(1)),
        }
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

/// The bytes that an array takes once each row has its own copy of its value, which views and dictionaries share.
/// A dictionary that `stays_coded` counts only its keys: the table would store all its values again for each piece.
fn bytes(data: &ArrayData, stays_coded: bool) -> usize {
    if stays_coded && matches!(data.data_type(), DataType::Dictionary(..)) {
        return data.len() * size_of::<i32>();
    } else if data.data_type().is_nested() {
        return data.child_data().iter().map(|child| bytes(child, stays_coded)).sum();
    }
    match length(&make_array(data.clone())).and_then(|lengths| cast(&lengths, &DataType::Int64)) {
        Ok(lengths) => lengths.as_primitive::<Int64Type>().iter().flatten().sum::<i64>() as usize,
        Err(_) => data.len() * data.data_type().primitive_width().unwrap_or(1),
    }
}
