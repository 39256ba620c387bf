//! Values as JSON, spelled so that `tiltyard write` reads them back unchanged.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{Array, AsArray, Float64Array, MapArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::moments;

/// A column's values as JSON.
pub(super) fn encoder<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
    options: &'a EncoderOptions,
) -> Result<NullableEncoder<'a>> {
    make_encoder(field, array, options).with_context(|| unprintable(field))
}

pub(super) fn unprintable(field: &FieldRef) -> String {
    format!("cannot print column {:?} as text, only as arrow or parquet", field.name())
}

pub(super) fn options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless))
}

/// Stands in where Arrow's JSON would not read back: it writes NaN as null, durations and far-off dates as prose, and a
/// null among a dictionary's values as a value. And it refuses maps whose keys are not text.
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = match array.data_type() {
            DataType::Duration(_) => {
                let ticks = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
                by_row(move |row, out| drop(write!(out, "{}", ticks.value(row))))
            }
            DataType::Map(..) => {
                let maps = array.as_map();
                entries(maps, make_encoder(field, maps.keys(), options)?, make_encoder(field, maps.values(), options)?)
            }
            DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let coded = array.as_any_dictionary();
                let (keys, mut values) = (coded.normalized_keys(), make_encoder(field, coded.values(), options)?);
                by_row(move |row, out| values.encode(keys[row], out))
            }
            temporal if temporal.is_temporal() => {
                let texts = moments::spell(array)?;
                by_row(move |row, out| drop(write!(out, "\"{}\"", texts.value(row))))
            }
            float if float.is_floating() => {
                let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                if values.values().iter().all(|value| value.is_finite()) {
                    return Ok(None);
                }
                floats(values, ArrayFormatter::try_new(array, &FormatOptions::new())?)
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// An encoder that calls `encode` with each row's number.
fn by_row<'a>(encode: impl FnMut(usize, &mut Vec<u8>) + 'a) -> Box<dyn Encoder + 'a> {
    struct ByRow<F>(F);

    impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for ByRow<F> {
        fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
            (self.0)(row, out);
        }
    }

    Box::new(ByRow(encode))
}

/// A map as an object. A key that is not a JSON string becomes one that holds its JSON.
fn entries<'a>(
    maps: &'a MapArray,
    mut keys: NullableEncoder<'a>,
    mut values: NullableEncoder<'a>,
) -> Box<dyn Encoder + 'a> {
    by_row(move |row, out| {
        let (start, end) = (maps.value_offsets()[row] as usize, maps.value_offsets()[row + 1] as usize);
        out.push(b'{');
        for entry in start..end {
            out.extend((entry > start).then_some(b','));
            let key_start = out.len();
            keys.encode(entry, out);
            if out.get(key_start) != Some(&b'"') {
                let json = out.split_off(key_start);
                let _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&json));
            }
            out.push(b':');
            if values.is_null(entry) { out.extend(b"null") } else { values.encode(entry, out) }
        }
        out.push(b'}');
    })
}

fn floats(values: Float64Array, finite: ArrayFormatter<'_>) -> Box<dyn Encoder + '_> {
    by_row(move |row, out| {
        let _ = match values.value(row) {
            f64::INFINITY => write!(out, "\"Infinity\""),
            f64::NEG_INFINITY => write!(out, "\"-Infinity\""),
            value if value.is_nan() => write!(out, "\"NaN\""),
            _ => write!(out, "{}", finite.value(row)),
        };
    })
}
