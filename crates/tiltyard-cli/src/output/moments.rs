//! Dates and times as text that names exactly the stored value.

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::FormatOptions;

/// The calendar repeats after 400 years.
const DAYS_IN_CYCLE: i64 = 146_097;
const SECONDS_IN_DAY: i64 = 86_400;

/// Arrow prints no year past 262,143, so far-off values are moved closer by whole cycles, and their years moved back.
pub(super) fn spell(array: &dyn Array) -> Result<StringArray, ArrowError> {
    let ticks_in_day = match array.data_type() {
        DataType::Date32 => 1,
        DataType::Date64 => SECONDS_IN_DAY * 1000,
        DataType::Timestamp(unit, _) => SECONDS_IN_DAY * ticks_in_second(*unit),
        _ => return by_arrow(array),
    };
    let ticks = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    let excess_cycles = |ticks: i64| {
        let cycles = ticks / ticks_in_day / DAYS_IN_CYCLE;
        cycles - cycles.clamp(-100, 100)
    };
    let near = ticks.unary(|ticks| ticks - excess_cycles(ticks) * DAYS_IN_CYCLE * ticks_in_day);
    let texts = with_exact_offsets(&near, array.data_type())?;
    if near == ticks {
        return Ok(texts);
    }
    let restore = |(text, ticks): (Option<&str>, &i64)| match excess_cycles(*ticks) {
        0 => text.map(str::to_owned),
        cycles => {
            let (year, rest) = text?.split_at(text?.get(1..)?.find('-')? + 1);
            Some(format!("{:+}{rest}", year.parse::<i64>().ok()? + 400 * cycles))
        }
    };
    Ok(texts.iter().zip(ticks.values()).map(restore).collect())
}

/// An offset is printed in whole minutes, which some zones did not keep until 1972. Those times are printed in UTC.
fn with_exact_offsets(ticks: &Int64Array, data_type: &DataType) -> Result<StringArray, ArrowError> {
    let local = by_arrow(&cast(ticks, data_type)?)?;
    let DataType::Timestamp(unit, Some(_)) = *data_type else { return Ok(local) };
    let has_other_seconds = |(text, ticks): (Option<&str>, &i64)| {
        let seconds: i64 = text?.split(':').nth(2)?.get(..2)?.parse().ok()?;
        Some(seconds != ticks.div_euclid(ticks_in_second(unit)).rem_euclid(60))
    };
    let inexact: BooleanArray = local.iter().zip(ticks.values()).map(has_other_seconds).collect();
    if inexact.true_count() == 0 {
        return Ok(local);
    }
    let utc = by_arrow(&cast(ticks, &DataType::Timestamp(unit, Some("UTC".into())))?)?;
    Ok(zip(&inexact, &utc, &local)?.as_string().clone())
}

fn by_arrow(array: &dyn Array) -> Result<StringArray, ArrowError> {
    let strict = CastOptions { safe: false, format_options: FormatOptions::new().with_display_error(false) };
    Ok(cast_with_options(array, &DataType::Utf8, &strict)?.as_string().clone())
}

fn ticks_in_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
