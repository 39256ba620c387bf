//! Single values of partition fields: the bytes that are hashed, and the text that a catalog keeps.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Int32Array, Int64Array,
    LargeBinaryArray, UInt64Array, downcast_integer_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type};
use arrow::error::ArrowError;
use chrono::NaiveDate;
use sha2::{Digest, Sha256};

const NAME_DIGITS: u32 = 16;

/// The type of the values that a column of this type holds.
pub fn plain(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// The values of an array, in one of two shapes.
pub(crate) enum Values {
    /// Booleans, integers, and the integers that store decimals, dates and times.
    Units(Vec<Option<i128>>),
    Bytes(LargeBinaryArray),
}

impl Values {
    pub(crate) fn of(array: &dyn Array) -> Result<Self, ArrowError> {
        Ok(downcast_integer_array!(
            array => Self::Units(array.iter().map(|value| value.map(i128::from)).collect()),
            DataType::Decimal128(..) => Self::Units(array.as_primitive::<Decimal128Type>().iter().collect()),
            DataType::Boolean | DataType::Date32 => Self::of(&cast(array, &DataType::Int32)?)?,
            DataType::Date64 | DataType::Timestamp(..) => {
                let units = cast(array, &DataType::Int64)?;
                Self::Units(units.as_primitive::<Int64Type>().iter().map(|value| value.map(i128::from)).collect())
            }
            _ => Self::Bytes(cast(array, &DataType::LargeBinary)?.as_binary().clone()),
        ))
    }

    /// Adds a value's bytes, as Iceberg encodes them, unless it is null.
    pub(crate) fn write(&self, row: usize, data_type: &DataType, bytes: &mut Vec<u8>) -> Option<()> {
        match (self, data_type) {
            (Self::Units(units), DataType::Decimal128(..)) => {
                let units = units[row]?;
                let sign_bits = if units < 0 { units.leading_ones() } else { units.leading_zeros() };
                bytes.extend(&units.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
            }
            (Self::Units(units), _) => bytes.extend((units[row]? as i64).to_le_bytes()),
            (Self::Bytes(values), _) => bytes.extend(values.is_valid(row).then(|| values.value(row))?),
        }
        Some(())
    }

    /// A text that [`parse`] turns into the same value.
    pub(crate) fn text(&self, row: usize, data_type: &DataType) -> Option<String> {
        match (self, data_type) {
            (Self::Units(units), DataType::Boolean) => Some((units[row]? != 0).to_string()),
            (Self::Units(units), DataType::Date32) => {
                let days = units[row]?;
                Some(Date32Type::to_naive_date_opt(days as i32).map_or(days.to_string(), |date| date.to_string()))
            }
            (Self::Units(units), _) => Some(units[row]?.to_string()),
            (Self::Bytes(values), _) if values.is_null(row) => None,
            (Self::Bytes(values), _) if is_text(data_type) => Some(String::from_utf8_lossy(values.value(row)).into()),
            (Self::Bytes(values), _) => Some(hex::encode(values.value(row))),
        }
    }

    /// The name of a value's namespace. It follows from the value, so that racing writers create one table.
    pub(crate) fn name(&self, row: usize, data_type: &DataType) -> String {
        let mut bytes = vec![1];
        let digest = Sha256::digest(self.write(row, data_type, &mut bytes).map_or(vec![0], |()| bytes));
        let number = digest.iter().take(size_of::<u128>()).fold(0, |number, byte| number << 8 | u128::from(*byte));
        (0..NAME_DIGITS)
            .rev()
            .filter_map(|place| char::from_digit((number / 36u128.pow(place) % 36) as u32, 36))
            .collect()
    }
}

pub(crate) fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8)
}

/// The values with these integers. One that the type cannot hold is null.
pub(crate) fn from_units(
    units: impl Iterator<Item = Option<i128>>,
    data_type: &DataType,
) -> Result<ArrayRef, ArrowError> {
    match data_type {
        DataType::Decimal128(precision, scale) => {
            Ok(Arc::new(Decimal128Array::from_iter(units).with_precision_and_scale(*precision, *scale)?))
        }
        DataType::UInt64 => Ok(Arc::new(UInt64Array::from_iter(units.map(|units| units?.try_into().ok())))),
        _ => cast(&Int64Array::from_iter(units.map(|units| i64::try_from(units?).ok())), data_type),
    }
}

/// The values that [`Values::text`] has these texts for. A text that is none of those gives null.
pub(crate) fn parse<'a>(
    texts: impl Iterator<Item = Option<&'a str>>,
    data_type: &DataType,
) -> Result<ArrayRef, ArrowError> {
    match data_type {
        DataType::Boolean => Ok(Arc::new(BooleanArray::from_iter(texts.map(|text| text?.parse::<bool>().ok())))),
        DataType::Utf8 | DataType::LargeUtf8 => cast(&LargeBinaryArray::from_iter(texts), data_type),
        DataType::Binary | DataType::LargeBinary => {
            cast(&LargeBinaryArray::from_iter(texts.map(|text| hex::decode(text?).ok())), data_type)
        }
        DataType::FixedSizeBinary(width) => {
            let values = texts.map(|text| hex::decode(text?).ok().filter(|bytes| bytes.len() == *width as usize));
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *width)?))
        }
        DataType::Date32 => {
            let days =
                |text: &str| text.parse::<NaiveDate>().map(Date32Type::from_naive_date).or_else(|_| text.parse());
            cast(&Int32Array::from_iter(texts.map(|text| days(text?).ok())), data_type)
        }
        _ => from_units(texts.map(|text| text?.parse().ok()), data_type),
    }
}
