//! How much memory rows take, which decides how many are read or written at a time.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Fields};

use crate::schema::used_items;

/// The bytes that each value of a type takes, if all take the same.
pub(crate) fn fixed_width(data_type: &DataType) -> Option<u64> {
    match data_type {
        DataType::Boolean | DataType::Null => Some(1),
        DataType::FixedSizeBinary(size) => u64::try_from(*size).ok(),
        DataType::FixedSizeList(item, size) => {
            Some(fixed_width(item.data_type())?.checked_mul(u64::try_from(*size).ok()?)?.min(u32::MAX.into()))
        }
        other => other.primitive_width().map(|bytes| bytes as u64),
    }
}

/// The bytes that a row of these fields takes even if it is all nulls.
pub(crate) fn least_row_bytes(fields: &Fields) -> u64 {
    fn least(data_type: &DataType) -> u64 {
        match data_type {
            DataType::Struct(fields) => least_row_bytes(fields),
            DataType::FixedSizeList(item, size) => least(item.data_type()).saturating_mul(size.unsigned_abs().into()),
            other => fixed_width(other).unwrap_or(1),
        }
    }
    fields.iter().map(|field| least(field.data_type())).fold(0, u64::saturating_add)
}

pub(crate) fn batch_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(|column| used_bytes(column)).sum()
}

/// The bytes that a row of `batch` takes, on average.
pub(crate) fn row_bytes(batch: &RecordBatch) -> u64 {
    batch_bytes(batch) / batch.num_rows().max(1) as u64
}

/// How many of the first rows of `batch` take no more than `max_bytes`. The very first always counts.
pub(crate) fn leading_rows(batch: &RecordBatch, max_bytes: u64) -> usize {
    if batch_bytes(batch) <= max_bytes {
        return batch.num_rows();
    }
    let (mut fitting, mut too_many) = (1, batch.num_rows());
    while fitting + 1 < too_many {
        let rows = fitting.midpoint(too_many);
        *(if batch_bytes(&batch.slice(0, rows)) <= max_bytes { &mut fitting } else { &mut too_many }) = rows;
    }
    fitting
}

/// Arrow's own measures count all the items behind a sliced list, and a whole dictionary however few rows use it.
pub(crate) fn used_bytes(array: &dyn Array) -> u64 {
    let rows = array.len() as u64;
    if let Some(lists) = array.as_list_opt::<i32>() {
        4 * rows + used_bytes(&used_items(lists.offsets(), lists.values()))
    } else if let Some(lists) = array.as_list_opt::<i64>() {
        8 * rows + used_bytes(&used_items(lists.offsets(), lists.values()))
    } else if let Some(lists) = array.as_fixed_size_list_opt() {
        used_bytes(lists.values())
    } else if let Some(maps) = array.as_map_opt() {
        4 * rows + used_bytes(&used_items(maps.offsets(), maps.entries()))
    } else if let Some(fields) = array.as_struct_opt() {
        fields.columns().iter().map(|field| used_bytes(field)).sum()
    } else if let Some(coded) = array.as_any_dictionary_opt() {
        let values = coded.values().len() as u64;
        used_bytes(coded.keys()) + used_bytes(coded.values()) / values.max(1) * rows.min(values)
    } else {
        array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()) as u64
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, DictionaryArray, Int32Array, Int64Array, ListArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn a_slice_is_as_wide_as_the_whole() {
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>((0..1000).map(|n| Some([Some(n); 3])));
        let coded =
            DictionaryArray::new(Int32Array::from_iter_values(0..1000), Arc::new(Int64Array::from(vec![7; 1000])));
        let batch = RecordBatch::try_from_iter([("a", Arc::new(lists) as ArrayRef), ("b", Arc::new(coded))]).unwrap();
        assert_eq!((row_bytes(&batch), row_bytes(&batch.slice(500, 2))), (40, 40));
    }

    #[test]
    fn leading_rows_are_counted_by_their_own_sizes() {
        let lengths = (0..1000).map(|row| if row < 990 { 0 } else { 10_000 });
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lengths.map(|n| Some(vec![Some(0); n])));
        let batch = RecordBatch::try_from_iter([("a", Arc::new(lists) as ArrayRef)]).unwrap();
        assert_eq!([1, 200_000, 1 << 20].map(|bytes| leading_rows(&batch, bytes)), [1, 992, 1000]);
    }
}
