//! Values as text, spelled so that `tiltyard write` reads them back unchanged.

use anyhow::{Context, Result};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::json::writer::NullableEncoder;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::json;

/// Calls `each` with every row, as text or `None` for each column. Nested values are JSON.
pub(super) fn for_each_row(batch: &RecordBatch, mut each: impl FnMut(&[Option<&str>]) -> Result<()>) -> Result<()> {
    enum Spelling<'a> {
        Json(NullableEncoder<'a>),
        Plain(ArrayFormatter<'a>),
    }
    let (json, plain) = (json::options(), FormatOptions::new().with_display_error(false));
    let mut columns = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let values = array.as_any_dictionary_opt().map_or(array, |coded| coded.values()).data_type();
        let spelling = if values.is_nested() || values.is_temporal() {
            Spelling::Json(json::encoder(field, array, &json)?)
        } else {
            Spelling::Plain(ArrayFormatter::try_new(array, &plain)?)
        };
        columns.push((field, spelling, array.logical_nulls()));
    }
    let (mut text, mut encoded) = (String::new(), Vec::new());
    let mut spans = Vec::new();
    for row in 0..batch.num_rows() {
        text.clear();
        spans.clear();
        for (field, spelling, nulls) in &mut columns {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                spans.push(None);
                continue;
            }
            let start = text.len();
            match spelling {
                Spelling::Plain(formatter) => {
                    formatter.value(row).write(&mut text).with_context(|| json::unprintable(field))?
                }
                Spelling::Json(encoder) => {
                    encoded.clear();
                    encoder.encode(row, &mut encoded);
                    // A date or a time comes as a JSON string.
                    text.push_str(std::str::from_utf8(&encoded)?.trim_matches('"'));
                }
            }
            spans.push(Some(start..text.len()));
        }
        each(&spans.iter().map(|span| span.clone().map(|span| &text[span])).collect::<Vec<_>>())?;
    }
    Ok(())
}
