//! Splits a column among the data files that hold its parts, and puts the parts together again.
//!
//! A column usually lies in one file. But a struct can gain fields later, in other files or in none.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, GenericListArray, MapArray, OffsetSizeTrait, StructArray,
    new_null_array,
};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use lance_core::datatypes::Field as LanceField;

use crate::schema::used_values;

/// The part of `field` that a file holds, given the ids that it `holds`.
pub(super) fn part_held(field: &LanceField, holds: &impl Fn(i32) -> bool) -> Option<LanceField> {
    if field.children.is_empty() || field.is_blob() || (field.is_packed_struct() && holds(field.id)) {
        return holds(field.id).then(|| field.clone());
    }
    let children: Vec<_> = field.children.iter().filter_map(|child| part_held(child, holds)).collect();
    (!children.is_empty()).then(|| LanceField { children, ..field.clone() })
}

/// Splits `fields` into reads. The codec takes each item of a fixed-size list of structs for a row, and then refuses to
/// read it beside other fields.
pub(super) fn readable_together(fields: Vec<LanceField>) -> Vec<Vec<LanceField>> {
    fn is_miscounted(field: &LanceField) -> bool {
        !field.children.is_empty()
            && (field.logical_type.to_string().starts_with("fixed_size_list:")
                || field.children.iter().any(is_miscounted))
    }
    let (apart, together): (Vec<_>, Vec<_>) = fields.into_iter().partition(is_miscounted);
    let mut reads = Vec::from_iter(Some(together).filter(|fields| !fields.is_empty()));
    for field in apart {
        if field.logical_type.is_struct() && !field.is_packed_struct() {
            let parts = readable_together(field.children.clone());
            reads.extend(parts.into_iter().map(|children| vec![LanceField { children, ..field.clone() }]));
        } else {
            reads.push(vec![field]);
        }
    }
    reads
}

/// Builds `rows` values of type `whole` from `parts`. What no part has is null.
pub(super) fn assemble(whole: &DataType, parts: &[ArrayRef], rows: usize) -> Result<ArrayRef, ArrowError> {
    // A part that was added as all nulls says nothing about which rows are null, or how long their lists are.
    let Some(shape) = parts.iter().find(|part| part.null_count() < rows).or(parts.first()) else {
        return Ok(new_null_array(whole, rows));
    };
    let nulls = shape.nulls().cloned();
    Ok(match (whole, shape.data_type()) {
        (_, part) if part == whole => shape.clone(),
        (DataType::Struct(fields), DataType::Struct(_)) => {
            let child = |field: &FieldRef| {
                let part_of = |part: &ArrayRef| part.as_struct_opt()?.column_by_name(field.name()).cloned();
                assemble(field.data_type(), &parts.iter().filter_map(part_of).collect::<Vec<_>>(), rows)
            };
            Arc::new(StructArray::try_new(fields.clone(), fields.iter().map(child).collect::<Result<_, _>>()?, nulls)?)
        }
        (DataType::List(item), DataType::List(_)) => assemble_lists(item, shape.as_list::<i32>(), parts)?,
        (DataType::LargeList(item), DataType::LargeList(_)) => assemble_lists(item, shape.as_list::<i64>(), parts)?,
        (DataType::FixedSizeList(item, size), DataType::FixedSizeList(..)) => {
            let values = parts.iter().filter_map(|part| Some(part.as_fixed_size_list_opt()?.values().clone()));
            let values =
                assemble(item.data_type(), &values.collect::<Vec<_>>(), shape.as_fixed_size_list().values().len())?;
            Arc::new(FixedSizeListArray::try_new(item.clone(), *size, values, nulls)?)
        }
        (DataType::Map(entries, sorted), DataType::Map(..)) => {
            let used = |maps: &MapArray| used_values(maps.offsets(), maps.entries());
            let (offsets, pairs) = used(shape.as_map());
            let parts: Vec<_> = parts.iter().filter_map(|part| Some(used(part.as_map_opt()?).1)).collect();
            let pairs = assemble(entries.data_type(), &parts, pairs.len())?;
            Arc::new(MapArray::try_new(entries.clone(), offsets, StructArray::from(pairs.to_data()), nulls, *sorted)?)
        }
        (_, part) => return Err(ArrowError::SchemaError(format!("found {part} instead of {whole}"))),
    })
}

fn assemble_lists<O: OffsetSizeTrait>(
    item: &FieldRef,
    shape: &GenericListArray<O>,
    parts: &[ArrayRef],
) -> Result<ArrayRef, ArrowError> {
    let (offsets, values) = used_values(shape.offsets(), shape.values());
    let lists = parts.iter().filter_map(|part| part.as_list_opt::<O>());
    let parts: Vec<_> = lists
        .filter(|lists| lists.null_count() < lists.len())
        .map(|lists| used_values(lists.offsets(), lists.values()).1)
        .collect();
    let values = assemble(item.data_type(), &parts, values.len())?;
    Ok(Arc::new(GenericListArray::try_new(item.clone(), offsets, values, shape.nulls().cloned())?))
}
