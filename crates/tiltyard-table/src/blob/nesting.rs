//! Takes the blobs out of a column, and puts something else in their place. They may be within structs and lists.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use arrow::error::ArrowError;
use lance_core::datatypes::Field as LanceField;

use crate::schema::{used_items, used_values};

/// Whether it is a blob column of the kind that has sidecars. The older kind is binary, and needs nothing special.
pub(crate) fn is_blob(field: &Field) -> bool {
    field.extension_type_name() == Some(lance_arrow::BLOB_V2_EXT_NAME)
        && matches!(field.data_type(), DataType::Struct(_))
}

pub(crate) fn has_blobs(field: &LanceField) -> bool {
    field.is_blob_v2() || field.children.iter().any(has_blobs)
}

/// Whether [`blobs_in`] would find the blobs that are directly within `field`, and they have a layout that we know.
pub(crate) fn is_reachable(field: &LanceField) -> bool {
    let kind = field.logical_type.to_string();
    if field.is_blob_v2() {
        let layout: Vec<_> = field.children.iter().map(|it| format!("{}:{}", it.name, it.logical_type)).collect();
        let known = ["data:large_binary", "uri:string", "position:uint64", "size:uint64"];
        return layout == known[..2] || layout == known;
    }
    !has_blobs(field)
        || kind == "struct" && !field.is_packed_struct()
        || kind.starts_with("list")
        || kind.starts_with("large_list")
}

/// Each array within `array` that stands where `field` has a blob, with that blob's field.
pub(super) fn blobs_in(field: &FieldRef, array: &ArrayRef) -> Vec<(FieldRef, ArrayRef)> {
    match (field.data_type(), array.as_struct_opt(), array.as_list_opt::<i32>(), array.as_list_opt::<i64>()) {
        _ if is_blob(field) => vec![(field.clone(), array.clone())],
        (DataType::Struct(fields), Some(structs), ..) => {
            let within = |(field, child): (&FieldRef, &ArrayRef)| blobs_in(field, &masked(child, structs, field));
            fields.iter().zip(structs.columns()).flat_map(within).collect()
        }
        (DataType::List(item), _, Some(lists), _) => blobs_in(item, &used_items(lists.offsets(), lists.values())),
        (DataType::LargeList(item), .., Some(lists)) => blobs_in(item, &used_items(lists.offsets(), lists.values())),
        _ => Vec::new(),
    }
}

/// What lies under a null struct is no value.
fn masked(child: &ArrayRef, parent: &StructArray, field: &Field) -> ArrayRef {
    let is_maskable = parent.null_count() > 0 && matches!(field.data_type(), DataType::Struct(_));
    let masked = is_maskable.then(|| arrow::compute::nullif(child, &arrow::compute::is_null(parent).ok()?).ok());
    masked.flatten().unwrap_or_else(|| child.clone())
}

/// `array` with `new` arrays in the places that [`blobs_in`] has found, and `field` with their types.
fn replaced(
    field: &FieldRef,
    array: &ArrayRef,
    new: &mut impl Iterator<Item = ArrayRef>,
) -> Result<(FieldRef, ArrayRef), ArrowError> {
    let array = match (field.data_type(), array.as_struct_opt(), array.as_list_opt::<i32>(), array.as_list_opt::<i64>())
    {
        _ if is_blob(field) => new.next().ok_or_else(|| ArrowError::ComputeError("a blob column is missing".into()))?,
        (DataType::Struct(fields), Some(structs), ..) => {
            let children = fields.iter().zip(structs.columns()).map(|(field, child)| replaced(field, child, new));
            let (fields, children): (Vec<_>, Vec<_>) = children.collect::<Result<Vec<_>, _>>()?.into_iter().unzip();
            Arc::new(StructArray::try_new_with_length(
                fields.into(),
                children,
                structs.nulls().cloned(),
                structs.len(),
            )?)
        }
        (DataType::List(item), _, Some(lists), _) => replaced_items(item, lists, new)?,
        (DataType::LargeList(item), .., Some(lists)) => replaced_items(item, lists, new)?,
        _ => array.clone(),
    };
    Ok((field.as_ref().clone().with_data_type(array.data_type().clone()).into(), array))
}

fn replaced_items<O: OffsetSizeTrait>(
    item: &FieldRef,
    lists: &GenericListArray<O>,
    new: &mut impl Iterator<Item = ArrayRef>,
) -> Result<ArrayRef, ArrowError> {
    let (offsets, values) = used_values(lists.offsets(), lists.values());
    let (item, values) = replaced(item, &values, new)?;
    Ok(Arc::new(GenericListArray::try_new(item, offsets, values, lists.nulls().cloned())?))
}

/// A batch of `fields`, with the `new` arrays where those have blobs.
pub(super) fn rebuilt(fields: &Fields, batch: &RecordBatch, new: Vec<ArrayRef>) -> Result<RecordBatch, ArrowError> {
    let mut new = new.into_iter();
    let columns = fields.iter().zip(batch.columns()).map(|(field, column)| replaced(field, column, &mut new));
    let (fields, columns): (Vec<_>, Vec<_>) = columns.collect::<Result<Vec<_>, _>>()?.into_iter().unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}
