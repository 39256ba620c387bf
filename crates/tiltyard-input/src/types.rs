//! Short names for Arrow types, and the type that holds the values of two others.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef, Fields, TimeUnit, validate_decimal_precision_and_scale};

use crate::error::{Error, Result, quoted};
use crate::limits;

/// The most dimensions that `vector(N)` takes.
const MAX_DIMENSIONS: i32 = 1 << 16;

fn plain_types() -> [(&'static str, DataType); 18] {
    [
        ("string", Utf8),
        ("binary", Binary),
        ("bool", Boolean),
        ("int8", Int8),
        ("int16", Int16),
        ("int32", Int32),
        ("int64", Int64),
        ("uint8", UInt8),
        ("uint16", UInt16),
        ("uint32", UInt32),
        ("uint64", UInt64),
        ("float16", Float16),
        ("float32", Float32),
        ("float64", Float64),
        ("date", Date32),
        ("time", Time64(TimeUnit::Microsecond)),
        ("timestamp", Timestamp(TimeUnit::Microsecond, None)),
        ("timestamptz", Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
    ]
}

/// Reads the name of a type: `string`, `int64`, `float32`, `bool`, `date`, `timestamp`, `decimal(10,2)`,
/// `vector(128)`, `list(string)` and the like, or Arrow's own spelling, such as `Timestamp(ns)`.
pub fn parse_type(name: &str) -> Result<DataType> {
    if name.matches('(').count() > limits::DEPTH {
        return Err(limits::too_deep());
    }
    short_type(&name.trim().to_lowercase()).or_else(|| name.parse().ok()).ok_or_else(|| {
        let names = plain_types().map(|(name, _)| name).join(", ");
        Error::new(format!("unknown type {}; use {names}, decimal(P,S), vector(N) or list(TYPE)", quoted(name)))
    })
}

fn short_type(name: &str) -> Option<DataType> {
    let Some((outer, inner)) = name.strip_suffix(')').and_then(|name| name.split_once('(')) else {
        return plain_types().into_iter().find(|(known, _)| *known == name).map(|(_, data_type)| data_type);
    };
    match outer {
        "list" => Some(list_of(short_type(inner.trim())?)),
        "vector" => inner.trim().parse().ok().filter(|size| (1..=MAX_DIMENSIONS).contains(size)).map(vector),
        "decimal" => {
            let (precision, scale) = inner.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            validate_decimal_precision_and_scale::<arrow::datatypes::Decimal128Type>(precision, scale).ok()?;
            Some(Decimal128(precision, scale))
        }
        _ => None,
    }
}

/// The name that [`parse_type`] reads as this type.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        List(item) => format!("list({})", type_name(item.data_type())),
        FixedSizeList(item, size) if item.data_type() == &Float32 => format!("vector({size})"),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        _ => match plain_types().into_iter().find(|(_, known)| known == data_type) {
            Some((name, _)) => name.to_owned(),
            None => data_type.to_string(),
        },
    }
}

pub(crate) fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(crate) fn vector(size: i32) -> DataType {
    DataType::new_fixed_size_list(Float32, size, true)
}

pub(crate) fn item_of(of: &DataType) -> Option<&FieldRef> {
    if let List(x) | LargeList(x) | FixedSizeList(x, _) | ListView(x) | LargeListView(x) = of { Some(x) } else { None }
}

/// The type with each of its children changed.
pub(crate) fn map_children(data_type: &DataType, mut map: impl FnMut(Field) -> Field) -> DataType {
    let mut child = |field: &FieldRef| Arc::new(map(field.as_ref().clone()));
    match data_type {
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        List(item) | ListView(item) => List(child(item)),
        LargeList(item) | LargeListView(item) => LargeList(child(item)),
        FixedSizeList(item, size) => FixedSizeList(child(item), *size),
        Map(entries, sorted) => Map(child(entries), *sorted),
        _ => data_type.clone(),
    }
}

/// The type with every part that has no children changed, in order.
pub(crate) fn map_leaves(data_type: &DataType, map: &mut dyn FnMut(&DataType) -> DataType) -> DataType {
    let mut is_leaf = true;
    let mapped = map_children(data_type, |field| {
        is_leaf = false;
        field.clone().with_data_type(map_leaves(field.data_type(), map))
    });
    if is_leaf { map(data_type) } else { mapped }
}

/// The type with the values of its dictionaries in their place.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    map_leaves(data_type, &mut |leaf| if let Dictionary(_, values) = leaf { plain(values) } else { leaf.clone() })
}

/// The type with dictionary keys that cannot overflow. Arrow panics when it copies lists that fill narrower ones.
pub(crate) fn wide_keys(data_type: &DataType) -> DataType {
    let wide = |values: &DataType| Dictionary(Int32.into(), values.clone().into());
    map_leaves(data_type, &mut |leaf| if let Dictionary(_, values) = leaf { wide(values) } else { leaf.clone() })
}

/// Makes text of whatever had no value to infer a type from.
pub(crate) fn settle(data_type: &DataType) -> DataType {
    map_leaves(data_type, &mut |leaf| if matches!(leaf, Null | Struct(_)) { Utf8 } else { leaf.clone() })
}

/// The type for a column that is `a` in one file and `b` in another. If the types were `inferred`, text holds any two
/// scalars. Where nothing holds both, the first value that does not fit is an error.
pub(crate) fn widen(a: &DataType, b: &DataType, inferred: bool) -> DataType {
    let wider = || if b.primitive_width() > a.primitive_width() { b.clone() } else { a.clone() };
    let join = |field: Field, twin: Option<&FieldRef>| {
        let nullable = field.is_nullable() || twin.is_none_or(|twin| twin.is_nullable());
        let data_type = widen(field.data_type(), twin.map_or(&Null, |twin| twin.data_type()), inferred);
        field.with_nullable(nullable).with_data_type(data_type)
    };
    match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(x, v), Dictionary(y, w)) => Dictionary(widen(x, y, false).into(), widen(v, w, inferred).into()),
        (Dictionary(..), _) | (_, Dictionary(..)) => widen(&plain(a), &plain(b), inferred),
        _ if a.is_floating() && b.is_floating() => wider(),
        _ if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => Float64,
        _ if a.is_integer() && b.is_integer() && a.is_signed_integer() == b.is_signed_integer() => wider(),
        _ if a.is_integer() && b.is_integer() && *a != UInt64 && *b != UInt64 => Int64,
        _ if a.is_numeric() && b.is_numeric() => {
            let ((whole, scale), (other_whole, other_scale)) = (digits(a), digits(b));
            let precision = (whole.max(other_whole) + i16::from(scale.max(other_scale))).clamp(1, 76) as u8;
            (if precision > 38 { Decimal256 } else { Decimal128 })(precision, scale.max(other_scale))
        }
        (Date32 | Date64, stamp @ Timestamp(_, None)) | (stamp @ Timestamp(_, None), Date32 | Date64) => stamp.clone(),
        (Timestamp(x, tz), Timestamp(y, other)) if tz.is_some() == other.is_some() => Timestamp(*x.max(y), tz.clone()),
        (Time32(x) | Time64(x) | Duration(x), Time32(y) | Time64(y) | Duration(y)) if y > x => b.clone(),
        (FixedSizeBinary(_), _) if b.is_binary() => Binary,
        (Struct(x), Struct(y)) => {
            let shared = x.iter().map(|field| join(field.as_ref().clone(), y.find(field.name()).map(|(_, twin)| twin)));
            let more = y.iter().filter(|field| x.find(field.name()).is_none());
            Struct(shared.chain(more.map(|field| join(field.as_ref().clone(), None))).collect::<Fields>())
        }
        // Every library has its own names for a map's keys and values.
        (Map(..), Map(entries, _)) if let Struct(twins) = entries.data_type() => map_children(a, |own| {
            let mut twins = twins.iter();
            own.clone().with_data_type(map_children(own.data_type(), |field| join(field, twins.next())))
        }),
        (FixedSizeList(..), _) if inferred => a.clone(),
        _ if item_of(a).and(item_of(b)).is_some() => map_children(a, |field| join(field, item_of(b))),
        _ if a.is_nested() || !inferred => a.clone(),
        _ if b.is_nested() => b.clone(),
        _ => Utf8,
    }
}

/// The digits that a decimal or an integer has before the point, and after it.
fn digits(number: &DataType) -> (i16, i8) {
    let (Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s)) = *number else { return (20, 0) };
    (i16::from(p) - i16::from(s), s)
}
