//! The types that hold a column's values and those of rows of another type.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, Field, FieldRef};

/// The narrowest type that holds both. It is `own` if that does, and also if there is none.
pub(crate) fn widened(own: &DataType, given: &DataType) -> DataType {
    let wider = || if given.primitive_width() > own.primitive_width() { given.clone() } else { own.clone() };
    let within = |field: &FieldRef, given: &Field| {
        Arc::new(field.as_ref().clone().with_data_type(widened(field.data_type(), given.data_type())))
    };
    match (own, given) {
        (_, Dictionary(_, values)) => widened(own, values),
        (Null, _) => given.clone(),
        (Struct(ours), Struct(theirs)) => {
            let known = ours.iter().map(|own| theirs.find(own.name()).map_or(own.clone(), |(_, it)| within(own, it)));
            let new = theirs.iter().filter(|field| ours.find(field.name()).is_none());
            Struct(known.chain(new.map(|field| field.as_ref().clone().with_nullable(true).into())).collect())
        }
        (List(item), List(other) | LargeList(other)) => List(within(item, other)),
        (LargeList(item), List(other) | LargeList(other)) => LargeList(within(item, other)),
        (Date32, Timestamp(_, None)) => given.clone(),
        (Timestamp(unit, zone), Timestamp(other, theirs)) if zone.is_some() == theirs.is_some() => {
            Timestamp(*unit.max(other), zone.clone())
        }
        (Duration(unit), Duration(other)) => Duration(*unit.max(other)),
        _ if own.is_floating() && given.is_floating() => wider(),
        _ if own.is_integer() && given.is_floating() => Float64,
        _ if own.is_integer() && given.is_integer() && own.is_signed_integer() == given.is_signed_integer() => wider(),
        _ => digits(own).zip(digits(given)).and_then(|(a, b)| exact(own, given, a, b)).unwrap_or_else(|| own.clone()),
    }
}

/// For a signed and an unsigned integer, or a decimal and either.
fn exact(own: &DataType, given: &DataType, ours: (i16, i8), theirs: (i16, i8)) -> Option<DataType> {
    let (whole, scale) = (ours.0.max(theirs.0), ours.1.max(theirs.1));
    if own.is_integer() && given.is_integer() {
        let bytes = |of: &DataType| of.primitive_width().unwrap_or(8) * if of.is_signed_integer() { 1 } else { 2 };
        let fitting = [Int16, Int32, Int64].into_iter().find(|it| bytes(it) >= bytes(own).max(bytes(given)));
        return fitting.or(Some(Decimal128(20, 0)));
    }
    match u8::try_from(whole + i16::from(scale)).ok()? {
        _ if own.is_decimal() && (whole, scale) == ours => None,
        precision @ ..=DECIMAL128_MAX_PRECISION if !matches!(own, Decimal256(..)) => Some(Decimal128(precision, scale)),
        precision => (precision <= DECIMAL256_MAX_PRECISION).then_some(Decimal256(precision, scale)),
    }
}

/// Those before the point, and after it.
fn digits(number: &DataType) -> Option<(i16, i8)> {
    Some(match *number {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(all, scale) | Decimal64(all, scale) | Decimal128(all, scale) | Decimal256(all, scale) => {
            (i16::from(all) - i16::from(scale), scale)
        }
        _ => return None,
    })
}
