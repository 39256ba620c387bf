//! Dates, times and intervals. An instant's calendar is that of its zone.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveTime};

use super::{Entry, entries, exactly, generic};
use crate::sql::Outcome;
use crate::sql::bind::Binder;
use crate::sql::convert::{Mode, convert};
use crate::sql::expr::Expr;
use crate::sql::values::calendar::{
    self, DAY, HOUR, MINUTE, SECOND, Written, Zone, checked, civil, date, floor, split,
};
use crate::sql::values::decimal::Decimal;
use crate::sql::values::interval::Interval;
use crate::sql::values::{Kind, carriers};

/// What may follow `%` in the format of `to_char`, `to_date` and `to_timestamp`.
const FORMAT_FIELDS: &str = "YymdHIMSpjbBaAFT%";
/// 1970 began on a Thursday.
const FIRST_MONDAY: i128 = 4 * DAY;

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["now", "current_timestamp"], 0..=0, |binder, _| Ok(now(binder))),
    generic(&["current_date", "today"], 0..=0, |binder, _| part_of(binder, now(binder), Kind::Date)),
    generic(&["current_time"], 0..=0, |binder, _| part_of(binder, now(binder), Kind::Time)),
    strict!("+"(d: Date, days: Int) -> Date = checked(d + i128::from(days) * DAY)?),
    strict!("+"(days: Int, d: Date) -> Date = checked(d + i128::from(days) * DAY)?),
    strict!("-"(d: Date, days: Int) -> Date = checked(d - i128::from(days) * DAY)?),
    strict!("-"(end: Date, start: Date) -> Int = split(end - start, DAY).0 as i64),
    strict!("+"(t: Timestamp, i: Interval) -> Timestamp = Zone::UTC.add(t, i)?),
    strict!("+"(i: Interval, t: Timestamp) -> Timestamp = Zone::UTC.add(t, i)?),
    strict!("-"(t: Timestamp, i: Interval) -> Timestamp = Zone::UTC.add(t, i.times(-1)?)?),
    strict!("-"(end: Timestamp, start: Timestamp) -> Interval = Interval::between(start, end)?),
    strict!("+"(d: Date, t: Time) -> Timestamp = d + t),
    strict!("+"(t: Instant, i: Interval) in cx -> Instant = cx.zone.add(t, i)?),
    strict!("+"(i: Interval, t: Instant) in cx -> Instant = cx.zone.add(t, i)?),
    strict!("-"(t: Instant, i: Interval) in cx -> Instant = cx.zone.add(t, i.times(-1)?)?),
    strict!("-"(end: Instant, start: Instant) -> Interval = Interval::between(start, end)?),
    strict!("+"(t: Time, i: Interval) -> Time = split(t + i.nanos, DAY).1),
    strict!("-"(t: Time, i: Interval) -> Time = split(t - i.nanos, DAY).1),
    strict!("-"(end: Time, start: Time) -> Interval = Interval::of_nanos(end - start)),
    strict!("+"(a: Interval, b: Interval) -> Interval = a.plus(b)?),
    strict!("-"(a: Interval, b: Interval) -> Interval = a.plus(b.times(-1)?)?),
    strict!("-"(i: Interval) -> Interval = i.times(-1)?),
    strict!("*"(i: Interval, n: Int) -> Interval = i.times(n)?),
    strict!("*"(n: Int, i: Interval) -> Interval = i.times(n)?),
    strict!("AT TIME ZONE"(t: Timestamp, zone: Text) -> Instant = Zone::written(zone)?.instant(t)?),
    strict!("AT TIME ZONE"(t: Instant, zone: Text) -> Timestamp = Zone::written(zone)?.wall(t)?),
    generic(&["date_part", "datepart"], 2..=2, date_part),
    strict!("EXTRACT year"(t: Timestamp) -> Int = civil(t)?.year().into()),
    strict!("EXTRACT isoyear"(t: Timestamp) -> Int = civil(t)?.iso_week().year().into()),
    strict!("EXTRACT quarter"(t: Timestamp) -> Int = civil(t)?.quarter().into()),
    strict!("EXTRACT month"(t: Timestamp) -> Int = civil(t)?.month().into()),
    strict!("EXTRACT week"(t: Timestamp) -> Int = civil(t)?.iso_week().week().into()),
    strict!("EXTRACT day"(t: Timestamp) -> Int = civil(t)?.day().into()),
    strict!("EXTRACT doy"(t: Timestamp) -> Int = civil(t)?.ordinal().into()),
    strict!("EXTRACT dow"(t: Timestamp) -> Int = civil(t)?.weekday().num_days_from_sunday().into()),
    strict!("EXTRACT isodow"(t: Timestamp) -> Int = civil(t)?.weekday().number_from_monday().into()),
    strict!("EXTRACT hour"(t: Timestamp) -> Int = units_within(t, HOUR, DAY)),
    strict!("EXTRACT minute"(t: Timestamp) -> Int = units_within(t, MINUTE, HOUR)),
    strict!("EXTRACT second"(t: Timestamp) -> Decimal = seconds(split(t, MINUTE).1)),
    strict!("EXTRACT millisecond"(t: Timestamp) -> Decimal = shifted(seconds(split(t, MINUTE).1), 3)),
    strict!("EXTRACT microsecond"(t: Timestamp) -> Decimal = shifted(seconds(split(t, MINUTE).1), 6)),
    strict!("EXTRACT epoch"(t: Timestamp) -> Decimal = seconds(t)),
    strict!("EXTRACT hour"(t: Time) -> Int = units_within(t, HOUR, DAY)),
    strict!("EXTRACT minute"(t: Time) -> Int = units_within(t, MINUTE, HOUR)),
    strict!("EXTRACT second"(t: Time) -> Decimal = seconds(split(t, MINUTE).1)),
    strict!("EXTRACT epoch"(t: Instant) -> Decimal = seconds(t)),
    strict!("EXTRACT day"(i: Interval) -> Int = i.days.into()),
    strict!("EXTRACT epoch"(i: Interval) -> Decimal = seconds(i.fixed()?)),
    generic(&["date_trunc", "datetrunc"], 2..=2, date_trunc),
    strict!("TRUNC year"(t: Timestamp) -> Timestamp = first_of_months(t, 12)?),
    strict!("TRUNC quarter"(t: Timestamp) -> Timestamp = first_of_months(t, 3)?),
    strict!("TRUNC month"(t: Timestamp) -> Timestamp = first_of_months(t, 1)?),
    strict!("TRUNC week"(t: Timestamp) -> Timestamp = floor(t - FIRST_MONDAY, 7 * DAY) + FIRST_MONDAY),
    strict!("TRUNC day"(t: Timestamp) -> Timestamp = floor(t, DAY)),
    strict!("TRUNC hour"(t: Timestamp) -> Timestamp = floor(t, HOUR)),
    strict!("TRUNC minute"(t: Timestamp) -> Timestamp = floor(t, MINUTE)),
    strict!("TRUNC second"(t: Timestamp) -> Timestamp = floor(t, SECOND)),
    strict!("TRUNC millisecond"(t: Timestamp) -> Timestamp = floor(t, SECOND / 1000)),
    strict!("TRUNC microsecond"(t: Timestamp) -> Timestamp = floor(t, 1000)),
    strict!("AT THE OFFSET OF"(wall: Timestamp, t: Instant) in cx -> Instant = wall - cx.zone.offset(t)?),
    strict!("date_bin"(i: Interval, t: Timestamp) -> Timestamp = bin(i, t, 0)?),
    strict!("date_bin"(i: Interval, t: Instant) -> Instant = bin(i, t, 0)?),
    strict!("date_bin"(i: Interval, t: Timestamp, origin: Timestamp) -> Timestamp = bin(i, t, origin)?),
    strict!("date_bin"(i: Interval, t: Instant, origin: Instant) -> Instant = bin(i, t, origin)?),
    strict!("make_date"(year: Int, month: Int, day: Int) -> Date = date(year, month, day)?),
    strict!("make_time"(h: Int, m: Int, s: Int) -> Time = calendar::time(h, m, s).ok_or("that is not a time of day")?),
    strict!("to_date"(t: Timestamp) -> Date = floor(t, DAY)),
    strict!("to_date"(t: Instant) in cx -> Date = floor(cx.zone.wall(t)?, DAY)),
    strict!("to_date"(s: Text) -> Date = floor(Written::parse(s)?.wall, DAY)),
    strict!("to_date"(s: Text, format: Text) -> Date = floor(parse(s, format)?, DAY)),
    strict!("to_timestamp"(s: Text) in cx -> Instant = Written::parse(s)?.instant(cx.zone)?),
    strict!("to_timestamp"(s: Text, format: Text) in cx -> Instant = cx.zone.instant(parse(s, format)?)?),
    strict!("to_timestamp" | "to_timestamp_seconds" | "from_unixtime"(n: Int) -> Instant = since_1970(n, SECOND)?),
    strict!("to_timestamp"(x: Double) -> Instant = from_seconds(x)?),
    strict!("to_timestamp_millis"(n: Int) -> Instant = since_1970(n, 1_000_000)?),
    strict!("to_timestamp_micros"(n: Int) -> Instant = since_1970(n, 1000)?),
    strict!("to_timestamp_nanos"(n: Int) -> Instant = since_1970(n, 1)?),
    strict!("to_unixtime"(t: Timestamp) -> Int = split(checked(t)?, SECOND).0 as i64),
    strict!("to_unixtime"(t: Instant) -> Int = split(checked(t)?, SECOND).0 as i64),
    strict!("to_char" | "date_format"(t: Timestamp, format: Text) -> Text = print(t, format)?),
    strict!("to_char" | "date_format"(t: Instant, format: Text) in cx -> Text = print(cx.zone.wall(t)?, format)?),
];

fn now(binder: &Binder) -> Expr {
    binder.has_read_clock.set(true);
    Expr::value(carriers::Instant::one(binder.now), Kind::Instant.result_type(&[], &binder.zone))
}

/// What the wall clock shows of an instant. Anything else stays as it is.
fn part_of(binder: &mut Binder, moment: Expr, kind: Kind) -> Outcome<Expr> {
    let target = kind.result_type(&[moment.data_type()], &binder.zone);
    if moment.kind() == Kind::Instant { convert(binder, moment, &target, Mode::Cast) } else { Ok(moment) }
}

/// The name of the entry for `unit`, which may be in any case, and in the plural.
fn for_unit(function: &str, unit: &Expr) -> Outcome<String> {
    let unit = unit.constant_text().ok_or("a unit of time must be constant text, such as 'day'")?.to_lowercase();
    let name = format!("{function} {}", unit.strip_suffix('s').unwrap_or(&unit));
    if entries(&name).is_empty() { Err(format!("the unit '{unit}' is not supported here")) } else { Ok(name) }
}

fn date_part(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [unit, moment] = exactly(operands)?;
    let name = for_unit("EXTRACT", &unit)?;
    let moment = if name == "EXTRACT epoch" { moment } else { part_of(binder, moment, Kind::Timestamp)? };
    binder.call(&name, vec![moment])
}

/// A day starts at its own midnight, but an hour that the clocks show twice starts where this showing of it does.
fn date_trunc(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [unit, moment] = exactly(operands)?;
    let (name, wall) = (for_unit("TRUNC", &unit)?, part_of(binder, moment.clone(), Kind::Timestamp)?);
    let start = binder.call(&name, vec![wall])?;
    match moment.kind() {
        Kind::Instant if ["hour", "minute", "second"].iter().any(|unit| name.ends_with(unit)) => {
            binder.call("AT THE OFFSET OF", vec![start, moment])
        }
        Kind::Instant => convert(binder, start, moment.data_type(), Mode::Cast),
        _ => Ok(start),
    }
}

#[inline]
fn units_within(moment: i128, unit: i128, whole: i128) -> i64 {
    split(split(moment, whole).1, unit).0 as i64
}

fn seconds(nanos: i128) -> Decimal {
    match split(nanos, 1000) {
        (micros, 0) => Decimal { scale: 6, ..Decimal::whole(micros) },
        _ => Decimal { scale: 9, ..Decimal::whole(nanos) },
    }
}

fn shifted(seconds: Decimal, places: i32) -> Decimal {
    Decimal { scale: seconds.scale - places, ..seconds }
}

fn since_1970(count: i64, unit: i128) -> Outcome<i128> {
    checked(i128::from(count) * unit)
}

fn from_seconds(seconds: f64) -> Outcome<i128> {
    let micros = (seconds.fract() * 1e6).round_ties_even() as i128;
    checked(if seconds.is_finite() { i128::from(seconds as i64) * SECOND + micros * 1000 } else { i128::MAX })
}

fn first_of_months(moment: i128, months: u32) -> Outcome<i128> {
    let day = civil(moment)?;
    date(day.year().into(), (day.month0() / months * months + 1).into(), 1)
}

fn bin(stride: Interval, moment: i128, origin: i128) -> Outcome<i128> {
    match stride.fixed()? {
        stride @ 1.. => checked(floor(moment - origin, stride) + origin),
        _ => Err("the stride of date_bin must be above zero".to_owned()),
    }
}

fn format_items(format: &str) -> Outcome<StrftimeItems<'_>> {
    let mut chars = format.chars();
    let mut fields = std::iter::from_fn(|| chars.find(|ch| *ch == '%').map(|_| chars.next().unwrap_or(' '))).peekable();
    if fields.peek().is_none() || fields.any(|field| !FORMAT_FIELDS.contains(field)) {
        return Err(format!("'{format}' is not a format such as '%Y-%m-%d', with one of {FORMAT_FIELDS} after each %"));
    }
    Ok(StrftimeItems::new(format))
}

fn print(wall: i128, format: &str) -> Outcome<String> {
    let mut text = String::new();
    let printed = civil(wall)?.format_with_items(format_items(format)?).write_to(&mut text);
    if printed.is_ok() && wall < date(10_000, 1, 1)? {
        Ok(text)
    } else {
        Err("a format's years end at 9999".to_owned())
    }
}

fn parse(text: &str, format: &str) -> Outcome<i128> {
    let (mut fields, items) = (Parsed::new(), format_items(format)?);
    let parsed = chrono::format::parse(&mut fields, text, items).and_then(|()| {
        let has_time = fields.hour_mod_12().is_some() || fields.minute().is_some() || fields.second().is_some();
        Ok(fields.to_naive_date()?.and_time(if has_time { fields.to_naive_time()? } else { NaiveTime::MIN }))
    });
    checked(calendar::moment(parsed.map_err(|cause| format!("'{text}' does not fit '{format}': {cause}"))?))
}
