//! From one kind to another. Ranges, scales and units are for [`store`](crate::sql::values::stored::store).

use std::fmt::{Display, LowerExp};
use std::str::FromStr;

use super::Entry;
use crate::sql::Outcome;
use crate::sql::convert::Mode;
use crate::sql::values::calendar::{self, DAY, Written, floor, split};
use crate::sql::values::decimal::{Decimal, Rounding};
use crate::sql::values::interval::Interval;
use crate::sql::values::stored::narrowed;

/// From here on, every float of the width is a whole number.
const WHOLE_REALS: f64 = (1_u64 << f32::MANTISSA_DIGITS) as f64;
pub(super) const WHOLE_DOUBLES: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub(super) const ENTRIES: &[Entry] = &[
    strict!("CAST"(b: Bool) -> Int = b.into()),
    strict!("CAST"(b: Bool) -> Text = if b { "true" } else { "false" }),
    strict!("CAST"(n: Int) -> Bool = n != 0),
    strict!("CAST"(n: Int) -> Wide = n.into()),
    strict!("CAST"(n: Int) -> Decimal = Decimal::whole(n)),
    strict!("CAST"(n: Int) -> Real = n as f32),
    strict!("CAST"(n: Int) -> Double = n as f64),
    strict!("CAST"(n: Int) -> Text = n.to_string()),
    strict!("CAST"(n: Wide) -> Int = integer(Some(n), n)?),
    strict!("CAST"(n: Wide) -> Decimal = Decimal::whole(n)),
    strict!("CAST"(n: Wide) -> Real = n as f32),
    strict!("CAST"(n: Wide) -> Double = n as f64),
    strict!("CAST"(n: Wide) -> Text = n.to_string()),
    strict!("CAST"(d: Decimal) -> Int = integer(rounded(d), d)?),
    strict!("CAST"(d: Decimal) -> Wide = integer::<u64>(rounded(d), d)?.into()),
    strict!("CAST"(d: Decimal) -> Real = d.to_float()?),
    strict!("CAST"(d: Decimal) -> Double = d.to_double()?),
    strict!("CAST"(d: Decimal) -> Text = d.to_string()),
    strict!("CAST"(x: Real) -> Decimal = Decimal::from_float(x, WHOLE_REALS)?),
    strict!("CAST"(x: Real) -> Double = x.into()),
    strict!("CAST"(x: Real) -> Text = float_text(x, f32::DIGITS)),
    strict!("CAST"(x: Double) -> Int = integer(whole(x.round_ties_even()), x)?),
    strict!("CAST"(x: Double) -> Wide = integer::<u64>(whole(x.round_ties_even()), x)?.into()),
    strict!("CAST"(x: Double) -> Decimal = Decimal::from_float(x, WHOLE_DOUBLES)?),
    strict!("CAST"(x: Double) -> Real = narrowed(x, (x as f32).into()).map(|()| x as f32)?),
    strict!("CAST"(x: Double) -> Text = float_text(x, f64::DIGITS)),
    strict!("CAST"(s: Text) -> Bool = parse_bool(s)?),
    strict!("CAST"(s: Text) -> Int = integer(s.trim_ascii().parse().ok(), format_args!("'{s}'"))?),
    strict!("CAST"(s: Text) -> Wide = integer::<u64>(s.trim_ascii().parse().ok(), format_args!("'{s}'"))?.into()),
    strict!("CAST"(s: Text) -> Decimal = Decimal::parse(s.trim_ascii())?),
    strict!("CAST"(s: Text) -> Real = parse_float(s)?),
    strict!("CAST"(s: Text) -> Double = parse_float(s)?),
    strict!("CAST"(s: Text) -> Bytes = s.as_bytes()),
    strict!("CAST"(s: Text) -> Date = floor(Written::parse(s)?.wall, DAY)),
    strict!("CAST"(s: Text) -> Timestamp = parse_wall(s)?),
    strict!("CAST"(s: Text) in cx -> Instant = Written::parse(s)?.instant(cx.zone)?),
    strict!("CAST"(s: Text) -> Time = calendar::parse_time(s)?),
    strict!("CAST"(s: Text) -> Interval = Interval::parse(s)?),
    strict!("CAST"(b: Bytes) -> Text = str::from_utf8(b).map_err(|_| "the bytes are not UTF-8 text")?),
    strict!("CAST"(d: Date) -> Timestamp = d),
    strict!("CAST"(d: Date) in cx -> Instant = cx.zone.instant(d)?),
    strict!("CAST"(d: Date) -> Text = calendar::date_text(d)?),
    strict!("CAST"(t: Timestamp) -> Date = floor(t, DAY)),
    strict!("CAST"(t: Timestamp) in cx -> Instant = cx.zone.instant(t)?),
    strict!("CAST"(t: Timestamp) -> Time = split(t, DAY).1),
    strict!("CAST"(t: Timestamp) -> Text = calendar::timestamp_text(t)?),
    strict!("CAST"(t: Instant) in cx -> Date = floor(cx.zone.wall(t)?, DAY)),
    strict!("CAST"(t: Instant) in cx -> Timestamp = cx.zone.wall(t)?),
    strict!("CAST"(t: Instant) in cx -> Time = split(cx.zone.wall(t)?, DAY).1),
    strict!("CAST"(t: Instant) in cx -> Text = calendar::instant_text(t, cx.zone)?),
    strict!("CAST"(t: Time) -> Text = calendar::time_text(t)),
    strict!("EXACT CAST"(n: Int) -> Bool = unchanged(n != 0, matches!(n, 0 | 1), n)?),
    strict!("EXACT CAST"(n: Int) -> Real = unchanged(n as f32, n as f32 as i128 == i128::from(n), n)?),
    strict!("EXACT CAST"(n: Int) -> Double = unchanged(n as f64, n as f64 as i128 == i128::from(n), n)?),
    strict!("EXACT CAST"(n: Wide) -> Real = unchanged(n as f32, n as f32 as i128 == n, n)?),
    strict!("EXACT CAST"(n: Wide) -> Double = unchanged(n as f64, n as f64 as i128 == n, n)?),
    strict!("EXACT CAST"(d: Decimal) -> Int = integer(unrounded(d), d)?),
    strict!("EXACT CAST"(d: Decimal) -> Wide = integer::<u64>(unrounded(d), d)?.into()),
    strict!("EXACT CAST"(x: Double) -> Int = integer(whole(x), x)?),
    strict!("EXACT CAST"(x: Double) -> Wide = integer::<u64>(whole(x), x)?.into()),
    strict!("EXACT CAST"(s: Text) -> Date = parse_day(s)?),
    strict!("EXACT CAST"(t: Timestamp) -> Date = whole_day(t)?),
    strict!("EXACT CAST"(t: Instant) in cx -> Date = whole_day(cx.zone.wall(t)?)?),
    strict!("LOSSLESS CAST"(d: Decimal) -> Double = same_digits(d)?),
];

/// Where to look for a cast. A stricter one takes the place of one that could change a value unasked.
pub(super) fn names(mode: Mode) -> &'static [&'static str] {
    match mode {
        Mode::Cast | Mode::Try => &["CAST"],
        Mode::Exact => &["EXACT CAST", "CAST"],
        Mode::Lossless => &["LOSSLESS CAST", "EXACT CAST", "CAST"],
    }
}

fn integer<T: TryFrom<i128>>(value: Option<i128>, shown: impl Display) -> Outcome<T> {
    value
        .and_then(|value| value.try_into().ok())
        .ok_or_else(|| format!("{shown} is not an integer, or is out of range"))
}

fn whole(float: f64) -> Option<i128> {
    (float.fract() == 0.0).then_some(float as i128)
}

fn rounded(decimal: Decimal) -> Option<i128> {
    decimal.units_at(0, Rounding::Nearest)?.to_i128()
}

fn unrounded(decimal: Decimal) -> Option<i128> {
    rounded(decimal).filter(|whole| decimal.order(Decimal::whole(*whole)).is_eq())
}

fn unchanged<T>(converted: T, is_same: bool, shown: impl Display) -> Outcome<T> {
    if is_same { Ok(converted) } else { Err(would_change(shown)) }
}

pub(in crate::sql) fn would_change(shown: impl Display) -> String {
    format!("{shown} would become another value; CAST it to allow that")
}

/// The float that gives `decimal` back. One such as 1e300, whose digits no decimal can hold, need only show it.
fn same_digits(decimal: Decimal) -> Outcome<f64> {
    let float = decimal.to_double()?;
    let back = Decimal::from_float(float, WHOLE_DOUBLES).or_else(|_| Decimal::from_float(float, f64::INFINITY))?;
    unchanged(float, back.order(decimal).is_eq(), decimal)
}

fn whole_day(wall: i128) -> Outcome<i128> {
    if split(wall, DAY).1 == 0 { Ok(wall) } else { Err(would_change(calendar::timestamp_text(wall)?)) }
}

/// The shortest digits, with an exponent for small numbers and for those of more than `digits` digits.
fn float_text<F: Copy + Into<f64> + Display + LowerExp>(float: F, digits: u32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((_, exponent)) if (-4..digits as i32).contains(&exponent) => float.to_string(),
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => scientific.replace("inf", "Infinity"),
    }
}

fn parse_float<F: FromStr + Copy + Into<f64>>(text: &str) -> Outcome<F> {
    let float: F = text.trim_ascii().parse().map_err(|_| format!("'{text}' is not a number"))?;
    let has_digits =
        text.split(['e', 'E']).next().is_some_and(|mantissa| mantissa.contains(|ch| ('1'..='9').contains(&ch)));
    let is_lost = has_digits && (float.into() == 0.0 || float.into().is_infinite());
    if is_lost {
        Err(format!("'{text}' is out of range for a float of {} bits", size_of::<F>() * 8))
    } else {
        Ok(float)
    }
}

fn parse_bool(text: &str) -> Outcome<bool> {
    match text.trim_ascii().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(format!("'{text}' is neither true nor false")),
    }
}

fn parse_wall(text: &str) -> Outcome<i128> {
    match Written::parse(text)? {
        Written { zone: None, wall, .. } => Ok(wall),
        _ => Err(format!("'{text}' has a zone that would be lost; CAST it to timestamptz")),
    }
}

fn parse_day(text: &str) -> Outcome<i128> {
    whole_day(parse_wall(text)?)
}
