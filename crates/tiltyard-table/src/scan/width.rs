//! How much memory rows take, which decides how many are read or written at a time.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields};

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
    fields.iter().map(|field| least_bytes(field.data_type())).fold(0, u64::saturating_add)
}

fn least_bytes(data_type: &DataType) -> u64 {
    match data_type {
        DataType::Struct(fields) => least_row_bytes(fields),
        DataType::FixedSizeList(item, size) => least_bytes(item.data_type()).saturating_mul(size.unsigned_abs().into()),
        other => fixed_width(other).unwrap_or(1),
    }
}

/// The most [`growth`] that is held in memory at a time.
pub(crate) const MAX_GROWTH: u64 = 64 << 20;

/// The bytes that the untyped nulls, dictionaries and views in `batch` come to once they have the types of `table`.
pub(crate) fn growth(batch: &RecordBatch, table: &Fields) -> u64 {
    growth_of_columns(batch.schema_ref().fields(), batch.columns(), table)
}

fn growth_of_columns(given: &Fields, columns: &[ArrayRef], table: &Fields) -> u64 {
    let of = |(field, column): (&FieldRef, &ArrayRef)| Some(growth_of(column, table.find(field.name())?.1.data_type()));
    given.iter().zip(columns).filter_map(of).fold(0, u64::saturating_add)
}

fn growth_of(array: &dyn Array, target: &DataType) -> u64 {
    use DataType::*;
    let of_items = |items: &dyn Array| match target {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => growth_of(items, item.data_type()),
        _ => 0,
    };
    match (array.data_type(), target) {
        (given, _) if given == target => 0,
        (Null, _) => least_bytes(target).saturating_mul(array.len() as u64),
        (Utf8View, _) => array.as_string_view().lengths().map(u64::from).sum(),
        (BinaryView, _) => array.as_binary_view().lengths().map(u64::from).sum(),
        (Dictionary(..), _) if !array.as_any_dictionary().values().is_empty() => {
            let (coded, mut sizes) = (array.as_any_dictionary(), HashMap::new());
            let size = |value: ArrayRef| used_bytes(&value).saturating_add(growth_of(&value, target));
            let of_key = |key| *sizes.entry(key).or_insert_with(|| size(coded.values().slice(key, 1)));
            coded.normalized_keys().into_iter().map(of_key).fold(0, u64::saturating_add)
        }
        (Struct(given), Struct(fields)) => growth_of_columns(given, array.as_struct().columns(), fields),
        (List(_), _) => of_items(&used_items(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())),
        (LargeList(_), _) => of_items(&used_items(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())),
        (FixedSizeList(..), _) => of_items(array.as_fixed_size_list().values()),
        (Map(..), _) => of_items(&used_items(array.as_map().offsets(), array.as_map().entries())),
        _ => 0,
    }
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

    use arrow::array::{DictionaryArray, Int32Array, Int64Array, ListArray};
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
