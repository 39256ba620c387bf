//! Kinds of value, and the type in which two others meet.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, DecimalType, Field, Fields, TimeUnit,
};

use super::carriers::Packed;
use super::{decimal, interval};

/// The least room that a computed decimal type leaves before the point.
const MIN_WHOLE_DIGITS: u8 = 16;

/// Among numbers, and among moments, a later kind is the wider.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sql) enum Kind {
    Null,
    Bool,
    Int,
    /// `uint64`, and integers computed from it.
    Wide,
    Decimal,
    /// `float16` and `float32`.
    Real,
    Double,
    Text,
    Bytes,
    Date,
    /// A date and a time on the wall.
    Timestamp,
    /// A timestamp with a zone.
    Instant,
    Time,
    Interval,
    List,
    Struct,
    Map,
    /// Can be copied and tested for NULL, and no more.
    Opaque,
}

impl Kind {
    pub(in crate::sql) fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Null => Self::Null,
            Boolean => Self::Bool,
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Self::Int,
            UInt64 => Self::Wide,
            Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Self::Decimal,
            Float16 | Float32 => Self::Real,
            Float64 => Self::Double,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytes,
            Date32 | Date64 => Self::Date,
            Timestamp(_, None) => Self::Timestamp,
            Timestamp(_, Some(_)) => Self::Instant,
            Time32(_) | Time64(_) => Self::Time,
            Duration(_) => Self::Interval,
            List(_) | LargeList(_) | FixedSizeList(..) => Self::List,
            Struct(_) => Self::Struct,
            Map(..) => Self::Map,
            Dictionary(_, values) => Self::of(values),
            _ => Self::Opaque,
        }
    }

    pub(in crate::sql) fn is_number(self) -> bool {
        (Self::Int..=Self::Double).contains(&self)
    }

    pub(in crate::sql) fn is_integer(self) -> bool {
        matches!(self, Self::Int | Self::Wide)
    }

    pub(in crate::sql) fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    pub(in crate::sql) fn is_moment(self) -> bool {
        (Self::Date..=Self::Instant).contains(&self)
    }

    pub(in crate::sql) fn is_temporal(self) -> bool {
        (Self::Date..=Self::Interval).contains(&self)
    }

    /// The type of a result of this kind that is computed from `sources`. It takes their finest scale or unit, and
    /// their first zone or else `zone`.
    pub(in crate::sql) fn result_type(self, sources: &[&DataType], zone: &Arc<str>) -> DataType {
        let is_fine = sources.iter().any(|source| unit_of(source) == Some(TimeUnit::Nanosecond));
        let unit = if is_fine { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Wide => DataType::UInt64,
            Self::Decimal => decimal_type(sources.iter().map(|source| scale_of(source)).max().unwrap_or(0), sources),
            Self::Real => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(unit, None),
            Self::Instant => {
                let zone = sources.iter().find_map(|source| zone_of(source)).unwrap_or(zone);
                DataType::Timestamp(unit, Some(zone.clone()))
            }
            Self::Time => DataType::Time64(unit),
            Self::Interval => DataType::Duration(unit),
            Self::List => list_of(DataType::Utf8),
            Self::Null | Self::Struct | Self::Map | Self::Opaque => DataType::Null,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("boolean"),
            Self::Int => f.write_str("integer"),
            Self::Wide => f.write_str("uint64"),
            Self::Instant => f.write_str("timestamptz"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

/// The Arrow type of the arrays that hold values of `data_type` while an expression runs.
pub(in crate::sql) fn carrier(data_type: &DataType) -> DataType {
    match (Kind::of(data_type), plain(data_type)) {
        (Kind::Wide | Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Time, _) => Decimal128Type::DEFAULT_TYPE,
        (Kind::Decimal, _) => DataType::FixedSizeBinary(decimal::Decimal::WIDTH),
        (Kind::Interval, _) => DataType::FixedSizeBinary(interval::Interval::WIDTH),
        (Kind::List | Kind::Map, lists) => list_of(carrier(item_of(lists))),
        (_, DataType::Struct(fields)) => {
            DataType::Struct(retyped(fields, fields.iter().map(|field| carrier(field.data_type()))))
        }
        (Kind::Opaque, opaque) => opaque.clone(),
        (kind, _) => kind.result_type(&[], &Arc::default()),
    }
}

/// The type that can stand for both, as the branches of a `CASE` need one.
pub(in crate::sql) fn common(left: &DataType, right: &DataType) -> Option<DataType> {
    let (left, right) = (plain(left), plain(right));
    let (a, b) = (Kind::of(left), Kind::of(right));
    let widest = || Some(a.max(b).result_type(&[left, right], &Arc::default()));
    match (left, right) {
        _ if left == right || b == Kind::Null => Some(left.clone()),
        _ if a == Kind::Null => Some(right.clone()),
        _ if a == Kind::List && b == Kind::List => common(item_of(left), item_of(right)).map(list_of),
        (DataType::Struct(ours), DataType::Struct(theirs)) if ours.len() == theirs.len() => {
            let merged = ours.iter().map(|field| common(field.data_type(), theirs.find(field.name())?.1.data_type()));
            Some(DataType::Struct(retyped(ours, merged.collect::<Option<Vec<_>>>()?)))
        }
        // A narrow float has too few digits for most decimals.
        _ if (a.min(b), a.max(b)) == (Kind::Decimal, Kind::Real) => Some(DataType::Float64),
        _ if (a == b && a < Kind::List) || (a.is_number() && b.is_number()) || (a.is_moment() && b.is_moment()) => {
            widest()
        }
        _ if a.min(b) == Kind::Text && (a.max(b).is_temporal() || a.max(b) == Kind::Bytes) => widest(),
        _ => None,
    }
}

/// `data_type` without its dictionary encoding.
pub(in crate::sql) fn plain(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// The type of a list's items, or of a map's entries.
pub(in crate::sql) fn item_of(data_type: &DataType) -> &DataType {
    use DataType::*;
    match plain(data_type) {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => item.data_type(),
        _ => &Null,
    }
}

pub(in crate::sql) fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

/// Nullable fields with the names of `fields`, and these types.
pub(in crate::sql) fn retyped(fields: &Fields, types: impl IntoIterator<Item = DataType>) -> Fields {
    fields.iter().zip(types).map(|(field, data_type)| Field::new(field.name(), data_type, true)).collect()
}

/// The first zone in `data_type`, at any depth.
pub(in crate::sql) fn zone_of(data_type: &DataType) -> Option<&Arc<str>> {
    match plain(data_type) {
        DataType::Timestamp(_, zone) => zone.as_ref(),
        DataType::Struct(fields) => fields.iter().find_map(|field| zone_of(field.data_type())),
        lists if matches!(Kind::of(lists), Kind::List | Kind::Map) => zone_of(item_of(lists)),
        _ => None,
    }
}

pub(in crate::sql) fn unit_of(data_type: &DataType) -> Option<TimeUnit> {
    use DataType::*;
    match plain(data_type) {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => Some(*unit),
        _ => None,
    }
}

/// The precision and scale of a decimal type.
pub(in crate::sql) fn digits_of(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    match plain(data_type) {
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => Some((*p, *s)),
        _ => None,
    }
}

pub(in crate::sql) fn scale_of(data_type: &DataType) -> i32 {
    digits_of(data_type).map_or(0, |(_, scale)| scale.into())
}

/// The widest decimal type with this scale, of 128 bits unless the scale or one of `sources` needs more.
pub(in crate::sql) fn decimal_type(scale: i32, sources: &[&DataType]) -> DataType {
    let scale = scale.clamp(0, DECIMAL256_MAX_PRECISION.into()) as i8;
    let is_wide = sources.iter().any(|source| matches!(plain(source), DataType::Decimal256(..)));
    if is_wide || scale as u8 + MIN_WHOLE_DIGITS > DECIMAL128_MAX_PRECISION {
        DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale)
    } else {
        DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale)
    }
}

/// Whether `data_type`, or a type inside it, passes `test`.
pub(in crate::sql) fn holds(data_type: &DataType, test: &impl Fn(&DataType) -> bool) -> bool {
    match plain(data_type) {
        DataType::Struct(fields) => fields.iter().any(|field| holds(field.data_type(), test)),
        lists if matches!(Kind::of(lists), Kind::List | Kind::Map) => holds(item_of(lists), test),
        leaf => test(leaf),
    }
}
