//! Reshapes a caller's batches into a table's types.
//!
//! Columns and struct fields are matched by name. Types must hold the same kind of value, and may differ in how Arrow
//! lays it out: offset width, views, dictionary encoding, the name of a list's child, the spelling of a time zone.
//! They may be narrower than the table's.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, GenericListArray, MapArray, OffsetSizeTrait, RecordBatch,
    RecordBatchOptions, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use tiltyard_commit::{Error, Result};

use super::widened;
use crate::blob::is_blob;

/// Returns `batch` with exactly the columns and types of `target`.
pub(crate) fn conform(batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch> {
    let columns = if batch.schema_ref().fields() == target.fields() {
        batch.columns().to_vec()
    } else {
        check_names(batch.schema_ref().fields(), target.fields(), "")?;
        let conform_column = |field: &FieldRef| match batch.column_by_name(field.name()) {
            Some(column) => conform_column(column, field),
            None => Err(Error::invalid_input(format!("a batch lacks column `{}`, which its schema has", field.name()))),
        };
        target.fields().iter().map(conform_column).collect::<Result<_>>()?
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(target.clone(), columns, &options)
        .map_err(|cause| Error::invalid_input(cause.to_string()))
}

/// Returns `column` in the type of `field`, checking that it has no nulls where none are allowed.
pub(crate) fn conform_column(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    conform_field(column, field, field.name(), None)
}

/// Checks that `given` has only columns of `table`, each once, and all that cannot be null.
pub(crate) fn check_columns(given: &Schema, table: &Schema) -> Result<()> {
    check_names(given.fields(), table.fields(), "")?;
    match table.fields().iter().find(|field| !field.is_nullable() && given.fields().find(field.name()).is_none()) {
        Some(field) => Err(missing(field.name())),
        None => Ok(()),
    }
}

/// Checks that every name in `given` is in `expected`, once.
pub(crate) fn check_names(given: &Fields, expected: &Fields, prefix: &str) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for field in given {
        if !seen.insert(field.name()) {
            return Err(Error::invalid_input(format!("column `{prefix}{}` appears twice", field.name())));
        }
        if expected.find(field.name()).is_none() {
            return Err(super::unknown_column(&format!("{prefix}{}", field.name()), expected));
        }
    }
    Ok(())
}

fn conform_field(array: &ArrayRef, field: &Field, path: &str, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    if !field.is_nullable()
        && let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0)
        && !parent.is_some_and(|parent| parent.contains(&nulls))
    {
        return Err(Error::invalid_input(format!("column `{path}` cannot be null, but the rows have nulls in it")));
    }
    if is_blob(field) && array.data_type() != field.data_type() {
        return reshape(&as_blobs(array), field.data_type(), path);
    }
    reshape(array, field.data_type(), path)
}

/// Bytes are a blob's data, and a field that no blob uses need not be in the table.
fn as_blobs(array: &ArrayRef) -> ArrayRef {
    let (mut parts, nulls): (Vec<(&str, &ArrayRef)>, _) = match array.as_struct_opt() {
        Some(blobs) => (blobs.column_names().into_iter().zip(blobs.columns()).collect(), blobs.nulls()),
        None if array.data_type().is_binary() => (vec![("data", array)], array.nulls()),
        None => return array.clone(),
    };
    parts.retain(|(_, values)| values.logical_null_count() < values.len());
    let fields = parts.iter().map(|(name, values)| Field::new(*name, values.data_type().clone(), true)).collect();
    let columns = parts.into_iter().map(|(_, values)| values.clone()).collect();
    StructArray::try_new_with_length(fields, columns, nulls.cloned(), array.len())
        .map_or(array.clone(), |it| Arc::new(it))
}

fn reshape(array: &ArrayRef, target: &DataType, path: &str) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), target) {
        (given, _) if given == target => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(target, array.len())),
        (Dictionary(_, values), _) => reshape(&cast(array, values, path)?, target, path),
        (_, Dictionary(_, values)) => cast(&reshape(array, values, path)?, target, path),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8) | (Binary | LargeBinary | BinaryView, Binary | LargeBinary) => {
            cast(array, target, path)
        }
        (Timestamp(given, Some(_)), Timestamp(unit, Some(_))) if given == unit => cast(array, target, path),
        (Struct(_), Struct(fields)) => Ok(Arc::new(reshape_struct(array.as_struct(), fields, path)?)),
        (List(_), List(item)) => reshape_list(array.as_list::<i32>(), item, path),
        (LargeList(_), LargeList(item)) => reshape_list(array.as_list::<i64>(), item, path),
        (FixedSizeList(_, given), FixedSizeList(item, size)) if given == size => {
            let lists = array.as_fixed_size_list();
            let masked = lists.nulls().map(|nulls| nulls.expand(lists.value_length().unsigned_abs() as usize));
            let values = conform_field(lists.values(), item, &format!("{path}[]"), masked.as_ref())?;
            let lists = FixedSizeListArray::try_new(item.clone(), *size, values, lists.nulls().cloned());
            Ok(Arc::new(lists.map_err(|cause| unfit(path, &cause))?))
        }
        (List(item) | LargeList(item), FixedSizeList(_, size)) => {
            reshape(&cast(array, &FixedSizeList(item.clone(), *size), path)?, target, path)
        }
        (LargeList(item) | FixedSizeList(item, _), List(_)) => {
            reshape(&cast(array, &List(item.clone()), path)?, target, path)
        }
        (List(item) | FixedSizeList(item, _), LargeList(_)) => {
            reshape(&cast(array, &LargeList(item.clone()), path)?, target, path)
        }
        (Map(..), Map(entries, sorted)) => reshape_map(array.as_map(), entries, *sorted, path),
        // Arrow's own cast to a finer unit overflows unchecked.
        (Date32, Timestamp(_, None)) => cast(&cast(array, &Timestamp(TimeUnit::Second, None), path)?, target, path),
        (given, _) if is_narrower(given, target) => {
            let wide = cast(array, target, path)?;
            let is_rounded = |back: ArrayRef| distinct(array, &back).is_ok_and(|rows| rows.true_count() > 0);
            if given.is_integer() && target.is_floating() && is_rounded(cast(&wide, given, path)?) {
                return Err(Error::invalid_input(format!("column `{path}` has an integer that {target} would round")));
            }
            Ok(wide)
        }
        (given, _) => Err(Error::invalid_input(format!(
            "column `{path}` has type {target} in the table, but the rows have {given}"
        ))),
    }
}

/// Whether a column of `given` can be widened to `target`.
fn is_narrower(given: &DataType, target: &DataType) -> bool {
    match (widened(given, target), target) {
        (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(wanted, Some(_))) => unit == *wanted,
        (wide, _) => !given.is_nested() && wide == *target,
    }
}

fn reshape_struct(array: &StructArray, fields: &Fields, path: &str) -> Result<StructArray> {
    check_names(array.fields(), fields, &format!("{path}."))?;
    let child = |field: &FieldRef| {
        let path = format!("{path}.{}", field.name());
        match array.column_by_name(field.name()) {
            Some(child) => conform_field(child, field, &path, array.nulls()),
            None if field.is_nullable() => Ok(new_null_array(field.data_type(), array.len())),
            None => Err(missing(&path)),
        }
    };
    let children = fields.iter().map(child).collect::<Result<_>>()?;
    StructArray::try_new_with_length(fields.clone(), children, array.nulls().cloned(), array.len())
        .map_err(|cause| unfit(path, &cause))
}

fn reshape_list<O: OffsetSizeTrait>(lists: &GenericListArray<O>, item: &FieldRef, path: &str) -> Result<ArrayRef> {
    let (offsets, values) = used_values(lists.offsets(), lists.values());
    let values = conform_field(&values, item, &format!("{path}[]"), None)?;
    let lists = GenericListArray::try_new(item.clone(), offsets, values, lists.nulls().cloned());
    Ok(Arc::new(lists.map_err(|cause| unfit(path, &cause))?))
}

/// Keys and values are matched by position, since every Arrow library names them differently.
fn reshape_map(maps: &MapArray, entries: &FieldRef, sorted: bool, path: &str) -> Result<ArrayRef> {
    let DataType::Struct(fields) = entries.data_type() else {
        return Err(Error::invalid_input(format!("column `{path}` is a map whose entries are not pairs")));
    };
    let child =
        |(child, field): (&ArrayRef, &FieldRef)| conform_field(child, field, &format!("{path}.{}", field.name()), None);
    let (offsets, pairs) = used_values(maps.offsets(), maps.entries());
    let children = pairs.as_struct().columns().iter().zip(fields).map(child).collect::<Result<_>>()?;
    let maps = StructArray::try_new(fields.clone(), children, None)
        .and_then(|pairs| MapArray::try_new(entries.clone(), offsets, pairs, maps.nulls().cloned(), sorted));
    Ok(Arc::new(maps.map_err(|cause| unfit(path, &cause))?))
}

/// Narrows the values of a sliced list array to those its offsets reach, and makes the offsets start at zero.
pub(crate) fn used_values<O: OffsetSizeTrait>(
    offsets: &OffsetBuffer<O>,
    values: &dyn Array,
) -> (OffsetBuffer<O>, ArrayRef) {
    let starts_at_zero = offsets.first().is_none_or(|offset| offset.as_usize() == 0);
    let rebased = if starts_at_zero { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    (rebased, used_items(offsets, values))
}

/// The values that the offsets of a sliced list array reach.
pub(crate) fn used_items<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, values: &dyn Array) -> ArrayRef {
    let start = offsets.first().map_or(0, |offset| offset.as_usize());
    let end = offsets.last().map_or(0, |offset| offset.as_usize());
    values.slice(start, end - start)
}

fn cast(array: &ArrayRef, target: &DataType, path: &str) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, target, &strict).map_err(|cause| unfit(path, &cause))
}

fn unfit(path: &str, cause: &ArrowError) -> Error {
    Error::invalid_input(format!("the rows do not fit column `{path}`: {cause}"))
}

fn missing(path: &str) -> Error {
    Error::invalid_input(format!("the rows lack column `{path}`, which cannot be null"))
}
