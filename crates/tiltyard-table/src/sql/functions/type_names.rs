//! The types that `CAST` and typed constants may name.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};

use crate::sql::Outcome;
use crate::sql::bind::Binder;
use crate::sql::syntax::TypeName;

const MICROS: TimeUnit = TimeUnit::Microsecond;
/// Stands for a timestamp in the zone of its surroundings.
const ZONED: Option<DataType> = None;

static TYPES: [(&[&str], Option<DataType>); 19] = [
    (&["boolean", "bool"], Some(DataType::Boolean)),
    (&["tinyint"], Some(DataType::Int8)),
    (&["smallint"], Some(DataType::Int16)),
    (&["int", "integer"], Some(DataType::Int32)),
    (&["bigint"], Some(DataType::Int64)),
    (&["tinyint unsigned"], Some(DataType::UInt8)),
    (&["smallint unsigned"], Some(DataType::UInt16)),
    (&["int unsigned", "integer unsigned"], Some(DataType::UInt32)),
    (&["bigint unsigned"], Some(DataType::UInt64)),
    (&["real"], Some(DataType::Float32)),
    (&["double", "double precision", "float"], Some(DataType::Float64)),
    (&["decimal", "numeric"], Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, 10))),
    (&["text", "string", "varchar"], Some(DataType::Utf8)),
    (&["binary", "bytea"], Some(DataType::Binary)),
    (&["date"], Some(DataType::Date32)),
    (&["time"], Some(DataType::Time64(MICROS))),
    (&["timestamp", "timestamp without time zone", "datetime"], Some(DataType::Timestamp(MICROS, None))),
    (&["timestamptz", "timestamp with time zone"], ZONED),
    (&["interval"], Some(DataType::Duration(MICROS))),
];

pub(in crate::sql) fn is_type_name(word: &str) -> bool {
    TYPES.iter().flat_map(|(names, _)| *names).any(|name| name.eq_ignore_ascii_case(word))
}

/// The type, or that of a list's items, and whether the name limits the range, scale or unit of its values.
pub(in crate::sql) fn resolve_type(binder: &mut Binder, name: &TypeName) -> Outcome<(DataType, bool)> {
    let TypeName { words, sizes, .. } = name;
    let found = TYPES.iter().find(|(names, _)| names.contains(&words.as_str()));
    let (_, data_type) = found.ok_or_else(|| format!("the type `{words}` is not supported"))?;
    binder.note(|| format!("type {words}"));
    let data_type = data_type.clone().unwrap_or_else(|| DataType::Timestamp(MICROS, Some(binder.zone.clone())));
    if sizes.is_empty() {
        let is_bounded = data_type.is_integer();
        return Ok((data_type, is_bounded));
    }
    let unit = match sizes[..] {
        [0] => Some(TimeUnit::Second),
        [3] => Some(TimeUnit::Millisecond),
        [6] => Some(MICROS),
        [9] => Some(TimeUnit::Nanosecond),
        _ => None,
    };
    let (precision, scale) = (sizes[0], sizes.get(1).copied().unwrap_or(0));
    let sized = match (data_type, unit) {
        (DataType::Decimal128(..), _) if (scale.max(1)..=DECIMAL128_MAX_PRECISION).contains(&precision) => {
            DataType::Decimal128(precision, scale as i8)
        }
        (DataType::Decimal128(..), _) if (scale.max(1)..=DECIMAL256_MAX_PRECISION).contains(&precision) => {
            DataType::Decimal256(precision, scale as i8)
        }
        (DataType::Timestamp(_, zone), Some(unit)) => DataType::Timestamp(unit, zone),
        _ => return Err(format!("the type `{words}` is not supported with the size {sizes:?}")),
    };
    Ok((sized, true))
}

pub(super) fn accepted() -> impl Iterator<Item = String> {
    TYPES.iter().flat_map(|(names, _)| *names).map(|name| format!("type {name}"))
}
