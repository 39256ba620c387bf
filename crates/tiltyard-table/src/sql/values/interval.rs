//! Lengths of time. Months and days are kept apart from nanoseconds, since their length depends on the calendar.

use std::sync::LazyLock;

use regex::Regex;

use super::calendar::{DAY, HOUR, MINUTE, SECOND, compiled};
use super::carriers::Packed;
use super::decimal::{Decimal, Rounding};
use crate::sql::Outcome;

/// Above any duration that a column can hold, and low enough that sums cannot overflow.
const MAX_NANOS: u128 = 1 << 100;

/// One part of an interval's text: `1:30:00`, or `1.5 hours`.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r"^ *([+-]?)(?:([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?: |$)|([0-9.]+) *([a-z]+))")
});

#[derive(Debug, Clone, Copy, Default)]
pub(in crate::sql) struct Interval {
    pub(in crate::sql) months: i32,
    pub(in crate::sql) days: i32,
    pub(in crate::sql) nanos: i128,
}

impl Interval {
    pub(in crate::sql) fn of_nanos(nanos: i128) -> Self {
        Self { nanos, ..Self::default() }
    }

    /// The time from `start` to `end`, in which each 24 hours count as a day.
    pub(in crate::sql) fn between(start: i128, end: i128) -> Outcome<Self> {
        Self::checked(0, (end - start) / DAY, (end - start) % DAY)
    }

    pub(in crate::sql) fn parse(text: &str) -> Outcome<Self> {
        let invalid = || format!("'{text}' is not an interval, such as '1 day 2 hours' or '1:30:00'");
        let lowercase = text.trim_ascii().to_ascii_lowercase();
        let (mut sum, mut rest) = (None::<Self>, lowercase.as_str());
        while let Some(part) = PART.captures(rest) {
            let group = |number| part.get(number).map_or("0", |found| found.as_str());
            let amounts = match part.get(6) {
                Some(unit) => vec![(group(5), unit.as_str())],
                None => vec![(group(2), "h"), (group(3), "m"), (group(4), "s")],
            };
            for (amount, unit) in amounts {
                let length = Self::of_unit(Decimal::parse(amount)?, unit).ok_or_else(invalid)?;
                sum = Some(sum.unwrap_or_default().plus(length.times(if group(1) == "-" { -1 } else { 1 })?)?);
            }
            rest = &rest[group(0).len()..];
        }
        sum.filter(|_| rest.is_empty()).ok_or_else(invalid)
    }

    /// `None` for an unknown unit, and for a fraction of a month or of a nanosecond.
    fn of_unit(amount: Decimal, unit: &str) -> Option<Self> {
        let whole = |factor: i128| {
            let product = amount.times(Decimal::whole(factor)).ok()?;
            let units = product.units_at(0, Rounding::Down)?;
            units.to_i128().filter(|_| product.order(Decimal::new(units, 0)).is_eq())
        };
        let days = |count| whole(count * DAY).map(|nanos| (0, nanos / DAY, nanos % DAY));
        let (months, days, nanos) = match unit {
            "y" | "yr" | "yrs" | "year" | "years" => (whole(12)?, 0, 0),
            "mon" | "mons" | "month" | "months" => (whole(1)?, 0, 0),
            "w" | "week" | "weeks" => days(7)?,
            "d" | "day" | "days" => days(1)?,
            "h" | "hr" | "hrs" | "hour" | "hours" => (0, 0, whole(HOUR)?),
            "m" | "min" | "mins" | "minute" | "minutes" => (0, 0, whole(MINUTE)?),
            "s" | "sec" | "secs" | "second" | "seconds" => (0, 0, whole(SECOND)?),
            "ms" | "millisecond" | "milliseconds" => (0, 0, whole(1_000_000)?),
            "us" | "microsecond" | "microseconds" => (0, 0, whole(1000)?),
            "ns" | "nanosecond" | "nanoseconds" => (0, 0, whole(1)?),
            _ => return None,
        };
        Self::checked(months, days, nanos).ok()
    }

    pub(in crate::sql) fn plus(self, other: Self) -> Outcome<Self> {
        let sum = |ours: i32, theirs: i32| i128::from(ours) + i128::from(theirs);
        Self::checked(sum(self.months, other.months), sum(self.days, other.days), self.nanos + other.nanos)
    }

    pub(in crate::sql) fn times(self, factor: i64) -> Outcome<Self> {
        let product = |part: i128| part.saturating_mul(factor.into());
        Self::checked(product(self.months.into()), product(self.days.into()), product(self.nanos))
    }

    /// The length by which intervals are compared: a month has 30 days, and a day 24 hours.
    pub(in crate::sql) fn nominal(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * DAY + self.nanos
    }

    pub(in crate::sql) fn fixed(self) -> Outcome<i128> {
        if self.months == 0 { Ok(self.nominal()) } else { Err("months have no fixed length".to_owned()) }
    }

    fn checked(months: i128, days: i128, nanos: i128) -> Outcome<Self> {
        match (months.try_into(), days.try_into()) {
            (Ok(months), Ok(days)) if nanos.unsigned_abs() < MAX_NANOS => Ok(Self { months, days, nanos }),
            _ => Err("overflow: an interval is too long".to_owned()),
        }
    }
}

impl Packed for Interval {
    const WIDTH: i32 = 24;

    fn pack(self, bytes: &mut [u8]) {
        bytes[..4].copy_from_slice(&self.months.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.days.to_le_bytes());
        bytes[8..].copy_from_slice(&self.nanos.to_le_bytes());
    }

    fn unpack(bytes: &[u8]) -> Self {
        let (months, days) = (i32::from_le_bytes(Self::part(bytes, 0)), i32::from_le_bytes(Self::part(bytes, 4)));
        Self { months, days, nanos: i128::from_le_bytes(Self::part(bytes, 8)) }
    }
}
