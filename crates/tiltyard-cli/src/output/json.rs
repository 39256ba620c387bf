//! Values as JSON, spelled so that `tiltyard write` reads them back unchanged.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{Array, AsArray, Float64Array, Int64Array, MapArray, StringArray};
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
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Duration(_) => {
                Box::new(Ticks(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
            }
            DataType::Map(..) => Box::new(Entries::new(field, array.as_map(), options)?),
            DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let coded = array.as_any_dictionary();
                Box::new(Coded { keys: coded.normalized_keys(), values: make_encoder(field, coded.values(), options)? })
            }
            temporal if temporal.is_temporal() => Box::new(Moments(moments::spell(array)?)),
            float if float.is_floating() => {
                let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                if values.values().iter().all(|value| value.is_finite()) {
                    return Ok(None);
                }
                Box::new(Floats { values, finite: ArrayFormatter::try_new(array, &FormatOptions::new())? })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// A map as an object. A key that is not a JSON string becomes one that holds its JSON.
struct Entries<'a> {
    maps: &'a MapArray,
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl<'a> Entries<'a> {
    fn new(field: &'a FieldRef, maps: &'a MapArray, options: &'a EncoderOptions) -> Result<Self, ArrowError> {
        let (keys, values) = (make_encoder(field, maps.keys(), options)?, make_encoder(field, maps.values(), options)?);
        Ok(Self { maps, keys, values })
    }
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let (start, end) = (self.maps.value_offsets()[row] as usize, self.maps.value_offsets()[row + 1] as usize);
        out.push(b'{');
        for entry in start..end {
            out.extend((entry > start).then_some(b','));
            let key_start = out.len();
            self.keys.encode(entry, out);
            if out.get(key_start) != Some(&b'"') {
                let json = out.split_off(key_start);
                let _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&json));
            }
            out.push(b':');
            if self.values.is_null(entry) { out.extend(b"null") } else { self.values.encode(entry, out) }
        }
        out.push(b'}');
    }
}

struct Coded<'a> {
    keys: Vec<usize>,
    values: NullableEncoder<'a>,
}

impl Encoder for Coded<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.values.encode(self.keys[row], out);
    }
}

struct Moments(StringArray);

impl Encoder for Moments {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let _ = write!(out, "\"{}\"", self.0.value(row));
    }
}

struct Ticks(Int64Array);

impl Encoder for Ticks {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let _ = write!(out, "{}", self.0.value(row));
    }
}

struct Floats<'a> {
    values: Float64Array,
    finite: ArrayFormatter<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let _ = match self.values.value(row) {
            f64::INFINITY => write!(out, "\"Infinity\""),
            f64::NEG_INFINITY => write!(out, "\"-Infinity\""),
            value if value.is_nan() => write!(out, "\"NaN\""),
            _ => write!(out, "{}", self.finite.value(row)),
        };
    }
}
