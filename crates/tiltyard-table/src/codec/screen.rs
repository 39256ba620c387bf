//! Refuses the values that no data file should be given.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use tiltyard_commit::{Error, Result};

use crate::blob::is_reference;
use crate::schema::used_items;

/// Lance's parsers of JSON and JSONPath recurse, and have no limit of their own.
const MAX_JSON_DEPTH: usize = 100;

pub(super) fn check(batch: &RecordBatch) -> Result<()> {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        screen(field, column).map_err(|fault| Error::invalid_input(format!("column `{}`: {fault}", field.name())))?;
    }
    Ok(())
}

fn screen(field: &Field, array: &ArrayRef) -> Result<(), String> {
    let is_json = field.extension_type_name() == Some("arrow.json");
    match array.data_type() {
        DataType::Utf8 if is_json => array.as_string::<i32>().iter().flatten().try_for_each(check_json_depth),
        DataType::LargeUtf8 if is_json => array.as_string::<i64>().iter().flatten().try_for_each(check_json_depth),
        DataType::Struct(fields) => {
            let uris = array.as_struct().column_by_name("uri").and_then(|uris| uris.as_string_opt::<i32>());
            // Only a blob column takes the bytes along. Here they would go with the next cleanup.
            if fields.find("data").is_some() && uris.is_some_and(|uris| uris.iter().flatten().any(is_reference)) {
                return Err("it is no blob column, so it cannot hold the large blobs of one".into());
            }
            fields.iter().zip(array.as_struct().columns()).try_for_each(|(field, child)| screen(field, child))
        }
        DataType::List(item) => {
            screen(item, &used_items(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()))
        }
        DataType::LargeList(item) => {
            screen(item, &used_items(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()))
        }
        DataType::FixedSizeList(item, _) => screen(item, array.as_fixed_size_list().values()),
        DataType::Map(entry, _) => {
            let entries: ArrayRef = std::sync::Arc::new(array.as_map().entries().clone());
            screen(entry, &used_items(array.as_map().offsets(), &entries))
        }
        _ => Ok(()),
    }
}

/// For a document or a path. The parsers take single quotes too.
pub(crate) fn check_json_depth(text: &str) -> Result<(), String> {
    let (mut depth, mut quote, mut bytes) = (0_usize, None, text.bytes());
    while let Some(byte) = bytes.next().filter(|_| depth <= MAX_JSON_DEPTH) {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'[' | b'{' | b'(') => depth += 1,
            (None, b']' | b'}' | b')') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
    }
    if depth > MAX_JSON_DEPTH { Err(format!("JSON is nested more than {MAX_JSON_DEPTH} levels deep")) } else { Ok(()) }
}
