//! Tests of a column against constants, restated in the column's own type.
//!
//! A scan runs them on the stored values as they are, and an index turns the same tests into ranges of keys.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use ahash::AHashSet;
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, PrimitiveArray, StringArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, is_null, like, take};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal256Type, i256};

use super::values::decimal::{Decimal, Rounding};
use super::values::order::{Comparison, canonical};
use super::values::stored::{from_units, tick, unit_range};
use super::values::types::{plain, scale_of};
use super::values::{Kind, calendar, carriers};
use super::{Outcome, failed};

/// Up to this many keys are quicker to compare with one by one than to look up.
const FEW_KEYS: usize = 4;

/// A value of a column's type.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Key {
    Null,
    /// A boolean, an integer, or the integer that stores a decimal or a time.
    Units(i256),
    Float(f64),
    Bytes(Vec<u8>),
}

impl Key {
    /// The order of a BTREE: null first, floats by their bits.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Units(ours), Self::Units(theirs)) => ours.cmp(theirs),
            (Self::Float(ours), Self::Float(theirs)) => ours.total_cmp(theirs),
            (Self::Bytes(ours), Self::Bytes(theirs)) => ours.cmp(theirs),
            _ => (*self != Self::Null).cmp(&(*other != Self::Null)),
        }
    }

    pub(crate) fn array(keys: &[&Self], data_type: &DataType) -> Outcome<ArrayRef> {
        let keys = keys.iter().copied();
        let units = keys.clone().map(|key| if let Self::Units(units) = key { Some(*units) } else { None });
        let floats = keys.clone().map(|key| if let Self::Float(float) = key { Some(*float) } else { None });
        let bytes = keys.map(|key| if let Self::Bytes(bytes) = key { Some(bytes) } else { None });
        match Kind::of(data_type) {
            Kind::Bool => Ok(Arc::new(units.map(|units| Some(units? != i256::ZERO)).collect::<BooleanArray>())),
            Kind::Real | Kind::Double => cast(&floats.collect::<Float64Array>(), data_type).map_err(failed),
            Kind::Text | Kind::Bytes => cast(&bytes.collect::<BinaryArray>(), data_type).map_err(failed),
            _ => from_units(&units.collect::<PrimitiveArray<Decimal256Type>>(), data_type),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Condition {
    IsNull,
    /// The value equals one of the keys. If one of those is null, a value that equals none gives NULL.
    Among(Vec<Key>, Lookup),
    /// Never [`Comparison::Equal`], and never with a null key.
    Compare(Comparison, Key),
    /// The pattern escapes with backslashes.
    Like(String),
}

impl Condition {
    pub(super) fn among(keys: Vec<Key>) -> Self {
        Self::Among(keys, Lookup::default())
    }

    /// `column comparison constant`, if the type of the column can express it. `constant` is the carrier of `kind`.
    pub(super) fn fit(column: &DataType, comparison: Comparison, constant: &ArrayRef, kind: Kind) -> Option<Self> {
        let (column, is_exact) = (plain(column), |kind: Kind| kind.is_integer() || kind == Kind::Decimal);
        let key = match (Kind::of(column), kind) {
            (ours, _) if ours == Kind::Null || ours >= Kind::List => return None,
            (_, Kind::Null) => Key::Null,
            (ours, _) if is_exact(ours) && is_exact(kind) => {
                return Some(Self::number(column, comparison, constant, kind));
            }
            (ours, _) if ours != kind && !(ours.is_moment() && kind.is_moment()) => return None,
            _ if constant.is_null(0) => Key::Null,
            (Kind::Bool, _) => Key::Units(i32::from(carriers::Bool::reader(constant)(0)).into()),
            (Kind::Real, _) => float_key(column, carriers::Real::reader(constant)(0).into())?,
            (Kind::Double, _) => float_key(column, carriers::Double::reader(constant)(0))?,
            (Kind::Text, _) => Key::Bytes(carriers::Text::reader(constant)(0).into()),
            (Kind::Bytes, _) => match (column, carriers::Bytes::reader(constant)(0)) {
                (DataType::FixedSizeBinary(width), bytes) if bytes.len() != *width as usize => return None,
                (_, bytes) => Key::Bytes(bytes.into()),
            },
            (ours, _) => {
                let nanos = match ours {
                    Kind::Interval => carriers::Interval::reader(constant)(0).nominal(),
                    _ => carriers::Wide::reader(constant)(0),
                };
                let (ticks, rest) = calendar::split(nanos, tick(column));
                return Some(Self::discrete(column, comparison, i256::from_i128(ticks), rest == 0));
            }
        };
        Some(Self::exactly(comparison, key))
    }

    fn number(column: &DataType, comparison: Comparison, constant: &ArrayRef, kind: Kind) -> Self {
        let value = match kind {
            _ if constant.is_null(0) => return Self::exactly(comparison, Key::Null),
            Kind::Int => Decimal::whole(carriers::Int::reader(constant)(0)),
            Kind::Wide => Decimal::whole(carriers::Wide::reader(constant)(0)),
            _ => carriers::Decimal::reader(constant)(0),
        };
        let scale = scale_of(column);
        match value.units_at(scale, Rounding::Down) {
            Some(units) => Self::discrete(column, comparison, units, value.order(Decimal { units, scale }).is_eq()),
            None => Self::beyond(column, comparison, !value.units.is_negative()),
        }
    }

    /// For a constant that is at `floor`, or between that and the next unit.
    fn discrete(column: &DataType, comparison: Comparison, floor: i256, is_exact: bool) -> Self {
        match comparison {
            _ if !unit_range(column).contains(&floor) => Self::beyond(column, comparison, !floor.is_negative()),
            _ if is_exact => Self::exactly(comparison, Key::Units(floor)),
            Comparison::Equal => Self::among(Vec::new()),
            Comparison::Less | Comparison::AtMost => Self::Compare(Comparison::AtMost, Key::Units(floor)),
            Comparison::Greater | Comparison::AtLeast => Self::Compare(Comparison::Greater, Key::Units(floor)),
        }
    }

    /// For a constant above or below all values of the type.
    fn beyond(column: &DataType, comparison: Comparison, is_above: bool) -> Self {
        if comparison.holds(if is_above { Ordering::Less } else { Ordering::Greater }) {
            Self::Compare(Comparison::AtMost, Key::Units(*unit_range(column).end()))
        } else {
            Self::among(Vec::new())
        }
    }

    fn exactly(comparison: Comparison, key: Key) -> Self {
        if comparison == Comparison::Equal || key == Key::Null {
            Self::among(vec![key])
        } else {
            Self::Compare(comparison, key)
        }
    }

    pub(super) fn evaluate(&self, column: &ArrayRef) -> Outcome<BooleanArray> {
        let data_type = column.data_type();
        match (self, column.as_any_dictionary_opt()) {
            (Self::IsNull, _) => is_null(column).map_err(failed),
            (_, Some(dictionary)) if dictionary.values().len() > column.len() => {
                self.evaluate(&cast(column, plain(data_type)).map_err(failed)?)
            }
            (_, Some(dictionary)) => {
                let by_value = self.evaluate(dictionary.values())?;
                Ok(take(&by_value, dictionary.keys(), None).map_err(failed)?.as_boolean().clone())
            }
            (Self::Among(keys, lookup), _) => lookup.find(keys, &canonical(column).map_err(failed)?),
            (Self::Compare(comparison, key), _) => {
                comparison.of_stored(&canonical(column).map_err(failed)?, &Key::array(&[key], data_type)?)
            }
            (Self::Like(pattern), _) => {
                let pattern = cast(&StringArray::from(vec![pattern.as_str()]), data_type).map_err(failed)?;
                like(column, &arrow::array::Scalar::new(pattern)).map_err(failed)
            }
        }
    }
}

fn float_key(column: &DataType, value: f64) -> Option<Key> {
    let fits = *column != DataType::Float16 || value.is_nan() || half::f16::from_f64(value).to_f64() == value;
    fits.then_some(Key::Float(if value.is_nan() { f64::NAN } else { value + 0.0 }))
}

/// A condition's keys, prepared on first use for quick finding.
#[derive(Debug, Default)]
pub(crate) struct Lookup(OnceLock<Outcome<(KeyTable, bool)>>);

#[derive(Debug)]
enum KeyTable {
    Few(ArrayRef),
    Words(AHashSet<u64>),
    Bytes(AHashSet<Box<[u8]>>),
}

impl Lookup {
    fn find(&self, keys: &[Key], column: &ArrayRef) -> Outcome<BooleanArray> {
        let prepare = || Ok((KeyTable::new(keys, column.data_type())?, keys.contains(&Key::Null)));
        let (table, has_null) = self.0.get_or_init(prepare).as_ref().map_err(String::clone)?;
        let found = table.find(column)?;
        let unknown = has_null.then(|| NullBuffer::new(found.clone()));
        Ok(BooleanArray::new(found, NullBuffer::union(column.nulls(), unknown.as_ref())))
    }
}

impl KeyTable {
    fn new(keys: &[Key], data_type: &DataType) -> Outcome<Self> {
        let mut keys: Vec<_> = keys.iter().filter(|key| **key != Key::Null).collect();
        if *data_type == DataType::Boolean {
            keys.sort_by(|one, other| one.order(other));
            keys.dedup();
        }
        let keys = if keys.is_empty() { new_null_array(data_type, 0) } else { Key::array(&keys, data_type)? };
        let keys = canonical(&keys).map_err(failed)?;
        if keys.len() <= FEW_KEYS {
            return Ok(Self::Few(keys));
        }
        let (mut words, mut bytes) = (AHashSet::new(), AHashSet::new());
        Ok(match test_words(&keys, |word| words.insert(word)) {
            Some(_) => Self::Words(words),
            None => test_bytes(&keys, |key| bytes.insert(key.into())).map(|_| Self::Bytes(bytes))?,
        })
    }

    fn find(&self, column: &ArrayRef) -> Outcome<BooleanBuffer> {
        match self {
            Self::Few(keys) => (0..keys.len()).try_fold(BooleanBuffer::new_unset(column.len()), |found, key| {
                Ok(&found | Comparison::Equal.of_stored(column, &keys.slice(key, 1))?.values())
            }),
            Self::Words(keys) => {
                test_words(column, |word| keys.contains(&word)).ok_or("the column's type changed".into())
            }
            Self::Bytes(keys) => test_bytes(column, |bytes| keys.contains(bytes)),
        }
    }
}

/// Tests the bits of each value, if the type has up to 64.
fn test_words(values: &ArrayRef, test: impl FnMut(u64) -> bool) -> Option<BooleanBuffer> {
    fn each<W: ArrowNativeType + Into<u64>>(values: &ArrayRef, mut test: impl FnMut(u64) -> bool) -> BooleanBuffer {
        let data = values.to_data();
        let words = data.buffer::<W>(0);
        BooleanBuffer::collect_bool(values.len(), |row| test(words[row].into()))
    }
    match values.data_type().primitive_width()? {
        1 => Some(each::<u8>(values, test)),
        2 => Some(each::<u16>(values, test)),
        4 => Some(each::<u32>(values, test)),
        8 => Some(each::<u64>(values, test)),
        _ => None,
    }
}

fn test_bytes(values: &ArrayRef, mut test: impl FnMut(&[u8]) -> bool) -> Outcome<BooleanBuffer> {
    if let Some(width) = values.data_type().primitive_width() {
        let data = values.to_data();
        let bytes = &data.buffers()[0][data.offset() * width..];
        return Ok(BooleanBuffer::collect_bool(values.len(), |row| test(&bytes[row * width..][..width])));
    }
    let values = cast(values, &DataType::Binary).map_err(failed)?;
    let values = values.as_binary::<i32>();
    Ok(BooleanBuffer::collect_bool(values.len(), |row| test(values.value(row))))
}
