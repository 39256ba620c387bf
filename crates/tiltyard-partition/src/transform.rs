//! The transforms of the specification.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, LargeStringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use murmur3::murmur3_32_of_slice;
use serde::{Deserialize, Serialize};
use tiltyard_commit::{Error, Result};

use crate::calendar::{Calendar, PARTS};
use crate::unworkable;
use crate::value::{Values, from_units, is_text, plain};

/// A function from columns to a partition's value. Null gives null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Transform {
    /// The value itself.
    Identity,
    /// The year, in the column's time zone.
    Year,
    /// The month of the year, from 1.
    Month,
    /// The day of the month, from 1.
    Day,
    /// The hour of the day, from 0.
    Hour,
    /// `abs(murmur3(value)) % num_buckets`.
    Bucket {
        /// How many there are.
        num_buckets: i64,
    },
    /// The same over several columns, leaving nulls out.
    MultiBucket {
        /// How many there are.
        num_buckets: i64,
    },
    /// The first characters of a text, or a number rounded toward zero.
    Truncate {
        /// How many characters, or to a multiple of what.
        width: i64,
    },
    /// One that a later specification has added.
    #[serde(other)]
    Unknown,
}

impl Transform {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Bucket { .. } => "bucket",
            Self::MultiBucket { .. } => "multi_bucket",
            Self::Truncate { .. } => "truncate",
            Self::Unknown => "unknown",
        }
    }

    /// One value for each row of `sources`. With no rows, it only checks their types.
    pub fn apply(self, sources: &[ArrayRef]) -> Result<ArrayRef> {
        let sources = sources.iter().map(|source| cast(source, plain(source.data_type())).map_err(unworkable));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        match (self, sources.as_slice(), PARTS.iter().position(|part| *part == self)) {
            (Self::Identity, [source], _) => Ok(source.clone()),
            (_, [source], Some(part)) => self.calendar_part(source, part),
            (Self::Bucket { num_buckets: count @ 1.. }, [_], _)
            | (Self::MultiBucket { num_buckets: count @ 1.. }, [_, ..], _) => self.bucket(&sources, count),
            (Self::Truncate { width: width @ 1.. }, [source], _) => self.truncate(source, width),
            _ => Err(Error::unsupported(format!("Tiltyard cannot partition by {self:?} of {} columns", sources.len()))),
        }
    }

    fn calendar_part(self, source: &ArrayRef, part: usize) -> Result<ArrayRef> {
        let calendar = Calendar::of(source.data_type()).ok_or_else(|| self.needs("a date or a timestamp", source))?;
        let Values::Units(all) = Values::of(source).map_err(unworkable)? else {
            return Err(self.needs("a date", source));
        };
        let too_far = || Error::invalid_input(format!("{}() is given a time that no calendar has", self.name()));
        let of = |units: i128| calendar.parts(units as i64).map(|parts| parts[part]).ok_or_else(too_far);
        Ok(Arc::new(all.into_iter().map(|units| units.map(of).transpose()).collect::<Result<Int32Array>>()?))
    }

    fn bucket(self, sources: &[ArrayRef], count: i64) -> Result<ArrayRef> {
        let mut columns = Vec::new();
        for source in sources {
            let (data_type, calendar) = (source.data_type(), Calendar::of(source.data_type()));
            let is_bytes = matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_));
            if !(is_exact_number(data_type) || is_text(data_type) || is_bytes || calendar.is_some()) {
                return Err(self.needs("integers, decimals, text, bytes, dates or timestamps", source));
            }
            let mut values = Values::of(source).map_err(unworkable)?;
            if let (Values::Units(all), Some(calendar)) = (&mut values, calendar) {
                all.iter_mut().flatten().for_each(|units| *units = calendar.hashed(*units, data_type));
            }
            columns.push((values, data_type));
        }
        let mut bytes = Vec::new();
        let bucket = |row| {
            bytes.clear();
            let written = columns.iter().filter_map(|(values, data_type)| values.write(row, data_type, &mut bytes));
            (written.count() > 0).then(|| (i64::from(murmur3_32_of_slice(&bytes, 0) as i32).abs() % count) as i32)
        };
        Ok(Arc::new((0..sources[0].len()).map(bucket).collect::<Int32Array>()))
    }

    fn truncate(self, source: &ArrayRef, width: i64) -> Result<ArrayRef> {
        let data_type = source.data_type();
        if is_text(data_type) {
            let texts = cast(source, &DataType::LargeUtf8).map_err(unworkable)?;
            let left = |text| left(text, width.try_into().unwrap_or(usize::MAX));
            let cut = texts.as_string::<i64>().iter().map(|text| text.map(left));
            return cast(&cut.collect::<LargeStringArray>(), data_type).map_err(unworkable);
        }
        let scale = if let DataType::Decimal128(_, scale) = data_type { u32::try_from(*scale).ok() } else { Some(0) };
        match (scale.filter(|_| is_exact_number(data_type)), Values::of(source)) {
            (Some(scale), Ok(Values::Units(all))) => {
                let step = 10i128.saturating_pow(scale).saturating_mul(width.into());
                from_units(all.into_iter().map(|units| units.map(|units| units - units % step)), data_type)
                    .map_err(unworkable)
            }
            _ => Err(self.needs("text, integers or decimals", source)),
        }
    }

    fn needs(self, what: &str, source: &ArrayRef) -> Error {
        Error::invalid_input(format!("{}() takes {what}, not {}", self.name(), source.data_type()))
    }
}

fn is_exact_number(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, DataType::Decimal128(..))
}

fn left(text: &str, characters: usize) -> &str {
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}
