//! Between the types that columns have and the carriers that expressions compute with.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, MapArray, UInt32Array, make_array};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options, is_null, nullif, take};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Field, Float16Type, Int64Type, TimeUnit, UInt64Type, i256,
};
use half::f16;

use super::calendar::{self, DAY, SECOND};
use super::carriers::{self, Rows, lists, structs};
use super::decimal::{Decimal, Rounding, power_of_ten};
use super::interval::Interval;
use super::types::{Kind, carrier, digits_of, item_of, plain, scale_of, unit_of};
use crate::sql::{Outcome, failed};

/// The values of a column, in their carrier.
pub(in crate::sql) fn load(column: &ArrayRef) -> Outcome<ArrayRef> {
    let data_type = column.data_type();
    let rows = || Rows::complete(std::slice::from_ref(column));
    match (Kind::of(data_type), data_type) {
        (_, DataType::Dictionary(_, values)) => load(&cast(column, values).map_err(failed)?),
        (Kind::Wide, _) => {
            let integers = column.as_primitive::<UInt64Type>();
            Ok(Arc::new(integers.unary::<_, Decimal128Type>(i128::from)))
        }
        (Kind::Decimal, DataType::Decimal128(_, scale)) => {
            let units = carriers::Wide::reader(column);
            carriers::Decimal::collect(&rows(), |row| {
                Ok(Some(Decimal::new(i256::from_i128(units(row)), (*scale).into())))
            })
        }
        (Kind::Decimal, _) => {
            let (precision, scale) = digits_of(data_type).unwrap_or_default();
            let wide = cast(column, &DataType::Decimal256(precision, scale)).map_err(failed)?;
            let units = carriers::Primitive::<Decimal256Type>::reader(&wide);
            carriers::Decimal::collect(&rows(), |row| Ok(Some(Decimal::new(units(row), scale.into()))))
        }
        (Kind::Interval, _) => {
            let nanos = nanoseconds(column)?;
            let nanos = carriers::Wide::reader(&nanos);
            carriers::Interval::collect(&rows(), |row| Ok(Some(Interval::of_nanos(nanos(row)))))
        }
        (kind, _) if kind.is_temporal() => nanoseconds(column),
        (Kind::List | Kind::Map, _) => load_lists(column),
        (_, DataType::Struct(fields)) => {
            let absent = is_null(column).map_err(failed)?;
            let child = |child: &ArrayRef| match column.null_count() == 0 || child.data_type().is_null() {
                true => load(child),
                false => load(&nullif(child, &absent).map_err(failed)?),
            };
            let children = column.as_struct().columns().iter().map(child).collect::<Outcome<_>>()?;
            structs(fields, children, column.nulls().cloned())
        }
        _ => cast(column, &carrier(data_type)).map_err(failed),
    }
}

fn nanoseconds(column: &ArrayRef) -> Outcome<ArrayRef> {
    let same_width = if column.data_type().primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
    let ticks = cast(column, &same_width).and_then(|ticks| cast(&ticks, &DataType::Int64)).map_err(failed)?;
    let tick = tick(column.data_type());
    Ok(Arc::new(ticks.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(|count| i128::from(count) * tick)))
}

fn load_lists(column: &ArrayRef) -> Outcome<ArrayRef> {
    let (bounds, items): (Vec<usize>, ArrayRef) = match column.data_type() {
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            (lists.offsets().iter().map(|offset| *offset as usize).collect(), lists.values().clone())
        }
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            (lists.offsets().iter().map(|offset| *offset as usize).collect(), lists.values().clone())
        }
        DataType::FixedSizeList(_, size) => {
            ((0..=column.len()).map(|row| row * *size as usize).collect(), column.as_fixed_size_list().values().clone())
        }
        _ => {
            let maps = column.as_map();
            (maps.offsets().iter().map(|offset| *offset as usize).collect(), Arc::new(maps.entries().clone()))
        }
    };
    carriers::offset(items.len())?;
    let ranges = (0..column.len()).map(|row| if column.is_valid(row) { bounds[row]..bounds[row + 1] } else { 0..0 });
    let offsets = OffsetBuffer::<i32>::from_lengths(ranges.clone().map(|range| range.len()));
    let items = if offsets.last().is_some_and(|used| *used as usize == items.len()) {
        items
    } else {
        take(&items, &ranges.flatten().map(|item| item as u32).collect::<UInt32Array>(), None).map_err(failed)?
    };
    lists(offsets, load(&items)?, column.nulls().cloned())
}

/// Puts values of the kind of `target` into its range, scale and unit. Lists and dictionaries keep a plain layout.
pub(in crate::sql) fn store(values: &ArrayRef, target: &DataType, or_null: bool) -> Outcome<ArrayRef> {
    let (target, rows) = (plain(target), Rows::complete(std::slice::from_ref(values)).or_null(or_null));
    match (Kind::of(target), target) {
        (Kind::Decimal, _) => {
            let (value, scale) = (carriers::Decimal::reader(values), scale_of(target));
            let limit = digits_of(target).and_then(|(precision, _)| power_of_ten(precision.into()));
            store_units(&rows, target, |row| {
                let units = value(row).units_at(scale, Rounding::Nearest);
                let fits = |units: &i256| units.checked_abs().zip(limit).is_some_and(|(size, limit)| size < limit);
                units.filter(fits).ok_or_else(|| format!("{} is out of range", value(row)))
            })
        }
        (Kind::Interval, _) => {
            let value = carriers::Interval::reader(values);
            store_units(&rows, target, |row| Ok(i256::from_i128(value(row).fixed()? / tick(target))))
        }
        (kind, _) if kind.is_temporal() || kind == Kind::Wide => {
            let (value, tick) = (carriers::Wide::reader(values), tick(target));
            store_units(&rows, target, |row| Ok(i256::from_i128(calendar::split(value(row), tick).0)))
        }
        (Kind::Int, _) if *target != DataType::Int64 => {
            let value = carriers::Int::reader(values);
            store_units(&rows, target, |row| Ok(value(row).into()))
        }
        (_, DataType::Float16) => {
            let value = carriers::Real::reader(values);
            carriers::Primitive::<Float16Type>::collect(&rows, |row| {
                let half = f16::from_f32(value(row));
                narrowed(value(row).into(), half.into()).map(|()| Some(half))
            })
        }
        (Kind::List | Kind::Map, _) => {
            let given = values.as_list::<i32>();
            let (offsets, nulls) = (given.offsets().clone(), given.nulls().cloned());
            let items = store(given.values(), item_of(target), or_null)?;
            if Kind::of(target) == Kind::List {
                return lists(offsets, items, nulls);
            }
            let entries = Field::new("entries", items.data_type().clone(), false).into();
            Ok(Arc::new(MapArray::try_new(entries, offsets, items.as_struct().clone(), nulls, false).map_err(failed)?))
        }
        (_, DataType::Struct(fields)) => {
            let children = values.as_struct().columns().iter().zip(fields);
            let children = children.map(|(child, field)| store(child, field.data_type(), or_null));
            structs(fields, children.collect::<Outcome<_>>()?, values.nulls().cloned())
        }
        _ => {
            cast_with_options(values, target, &CastOptions { safe: or_null, ..CastOptions::default() }).map_err(failed)
        }
    }
}

/// A float may be rounded to a narrower one, but not to infinity or to zero.
pub(in crate::sql) fn narrowed(before: f64, after: f64) -> Outcome<()> {
    let is_kept = before.is_finite() == after.is_finite() && (before == 0.0) == (after == 0.0);
    if is_kept { Ok(()) } else { Err(format!("{before:?} would become {after:?}")) }
}

fn store_units(rows: &Rows, target: &DataType, units: impl Fn(usize) -> Outcome<i256>) -> Outcome<ArrayRef> {
    let range = unit_range(target);
    let units = carriers::Primitive::<Decimal256Type>::collect(rows, |row| match units(row)? {
        units if range.contains(&units) => Ok(Some(units)),
        units if target.is_integer() => Err(format!("{units} is out of range for {target}")),
        _ => Err(format!("a value is out of range for {target}")),
    })?;
    from_units(&units, target)
}

/// Turns 256-bit integers, which lie in the [`unit_range`] of `data_type`, into the values that they count.
pub(in crate::sql) fn from_units(units: &dyn Array, data_type: &DataType) -> Outcome<ArrayRef> {
    let width = data_type.primitive_width().ok_or_else(|| format!("{data_type} does not count units"))?;
    let mut bytes = MutableBuffer::new(units.len() * width);
    for units in units.as_primitive::<Decimal256Type>().values() {
        bytes.extend_from_slice(&units.to_le_bytes()[..width]);
    }
    let data = ArrayData::builder(data_type.clone()).len(units.len()).nulls(units.nulls().cloned());
    data.add_buffer(bytes.into()).build().map(make_array).map_err(failed)
}

/// The integers that fit the bits of an integer, decimal or temporal type.
pub(in crate::sql) fn unit_range(data_type: &DataType) -> RangeInclusive<i256> {
    let bits = data_type.primitive_width().unwrap_or(1) * 8;
    if data_type.is_unsigned_integer() {
        return i256::ZERO..=i256::from_i128((1 << bits) - 1);
    }
    i256::MIN >> (256 - bits) as u8..=i256::MAX >> (256 - bits) as u8
}

/// The nanoseconds in one unit of a temporal type, and 1 for any other.
pub(in crate::sql) fn tick(data_type: &DataType) -> i128 {
    match (data_type, unit_of(data_type)) {
        (DataType::Date32, _) => DAY,
        (_, Some(TimeUnit::Second)) => SECOND,
        (DataType::Date64, _) | (_, Some(TimeUnit::Millisecond)) => 1_000_000,
        (_, Some(TimeUnit::Microsecond)) => 1000,
        _ => 1,
    }
}
