//! Dates, times and zones. A moment is a count of nanoseconds from 1970, on the wall or in UTC.

use std::ops::Range;
use std::sync::LazyLock;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};
use regex::Regex;

use super::interval::Interval;
use crate::sql::Outcome;

pub(in crate::sql) const SECOND: i128 = 1_000_000_000;
pub(in crate::sql) const MINUTE: i128 = 60 * SECOND;
pub(in crate::sql) const HOUR: i128 = 60 * MINUTE;
pub(in crate::sql) const DAY: i128 = 24 * HOUR;

/// From the year 1 to the year 99,999. Columns may hold moments outside, which can be compared but not computed with.
const CALENDAR: Range<i128> = -719_162 * DAY..35_804_722 * DAY;
/// The zone database ends with these years, which have every layout that a year can have.
const LAST_LISTED_YEARS: Range<i32> = 2070..2098;

const CLOCK: &str = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.([0-9]{1,9}))?)?";
static TIME: LazyLock<Regex> = LazyLock::new(|| compiled(&format!("^{CLOCK}$")));
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    compiled(&format!(r"^([0-9]{{4,5}})-([0-9]{{1,2}})-([0-9]{{1,2}})(?:[Tt ]{CLOCK} ?([-+A-Za-z][^ ]*)?)?$"))
});

#[expect(clippy::expect_used, reason = "the patterns are constants")]
pub(super) fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

#[derive(Debug, Clone, Copy)]
pub(in crate::sql) struct Zone(Option<Tz>);

impl Zone {
    pub(in crate::sql) const UTC: Self = Self(None);

    /// From a name in the zone database, or an offset such as `+05:30`.
    pub(in crate::sql) fn parse(name: &str) -> Outcome<Self> {
        if ["UTC", "Z", "+00:00"].iter().any(|utc| name.eq_ignore_ascii_case(utc)) {
            return Ok(Self::UTC);
        }
        name.parse().map(|zone| Self(Some(zone))).map_err(|_| format!("'{name}' is not a time zone"))
    }

    /// Like [`Self::parse`], without abbreviations: in summer, `CET` is one offset to some and another to others.
    pub(in crate::sql) fn written(name: &str) -> Outcome<Self> {
        let is_plain = |zone: &Self| zone.is_utc() || name.contains('/') || name.starts_with(['+', '-']);
        Self::parse(name)
            .ok()
            .filter(is_plain)
            .ok_or_else(|| format!("'{name}' is not a zone such as 'Europe/Berlin' or '+05:30'"))
    }

    pub(in crate::sql) fn is_utc(self) -> bool {
        self.0.is_none()
    }

    /// How far the wall clock is ahead of UTC at `instant`.
    pub(in crate::sql) fn offset(self, instant: i128) -> Outcome<i128> {
        let Some(zone) = self.0 else { return Ok(0) };
        let mut utc = any_civil(instant).ok_or_else(out_of_range)?;
        if utc.year() >= LAST_LISTED_YEARS.end {
            let is_alike = |twin: &NaiveDateTime| {
                twin.weekday() == utc.weekday() && twin.date().leap_year() == utc.date().leap_year()
            };
            utc = LAST_LISTED_YEARS.filter_map(|year| utc.with_year(year)).find(is_alike).unwrap_or(utc);
        }
        Ok(i128::from(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()) * SECOND)
    }

    pub(in crate::sql) fn wall(self, instant: i128) -> Outcome<i128> {
        Ok(instant + self.offset(instant)?)
    }

    /// A time that the clocks show twice is the later one. One that they skip is read by the offset before the change.
    pub(in crate::sql) fn instant(self, wall: i128) -> Outcome<i128> {
        let (before, after) = (self.offset(wall - DAY)?, self.offset(wall + DAY)?);
        Ok(wall - if before == after || self.offset(wall - after)? == after { after } else { before })
    }

    /// Months and days move the wall clock, one after the other, and the rest is elapsed time.
    pub(in crate::sql) fn add(self, mut instant: i128, interval: Interval) -> Outcome<i128> {
        if interval.months != 0 {
            let (start, months) = (civil(self.wall(instant)?)?, Months::new(interval.months.unsigned_abs()));
            let end =
                if interval.months < 0 { start.checked_sub_months(months) } else { start.checked_add_months(months) };
            instant = self.instant(checked(moment(end.ok_or_else(out_of_range)?))?)?;
        }
        if interval.days != 0 {
            instant = self.instant(checked(self.wall(instant)? + i128::from(interval.days) * DAY)?)?;
        }
        checked(instant + interval.nanos)
    }
}

/// A date or a timestamp, as text gives it.
pub(in crate::sql) struct Written {
    pub(in crate::sql) wall: i128,
    pub(in crate::sql) has_time: bool,
    pub(in crate::sql) zone: Option<Zone>,
}

impl Written {
    pub(in crate::sql) fn parse(text: &str) -> Outcome<Self> {
        let invalid = || format!("'{text}' is not a date or a timestamp, such as '2025-01-31 12:00:00'");
        let parts = MOMENT.captures(text.trim_ascii()).ok_or_else(invalid)?;
        let day = date(number(&parts, 1), number(&parts, 2), number(&parts, 3)).map_err(|_| invalid())?;
        let zone = parts.get(8).map(|name| Zone::written(name.as_str())).transpose()?;
        Ok(Self { wall: day + clock(&parts, 4).ok_or_else(invalid)?, has_time: parts.get(4).is_some(), zone })
    }

    /// Text without a zone is read in `zone`.
    pub(in crate::sql) fn instant(&self, zone: Zone) -> Outcome<i128> {
        self.zone.unwrap_or(zone).instant(self.wall)
    }
}

pub(in crate::sql) fn parse_time(text: &str) -> Outcome<i128> {
    let time = TIME.captures(text.trim_ascii()).and_then(|parts| clock(&parts, 1));
    time.ok_or_else(|| format!("'{text}' is not a time of day, such as '12:00:00'"))
}

fn number(parts: &regex::Captures<'_>, group: usize) -> i64 {
    parts.get(group).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0)
}

fn clock(parts: &regex::Captures<'_>, first: usize) -> Option<i128> {
    let [hours, minutes, seconds, fraction] = [0, 1, 2, 3].map(|group| number(parts, first + group));
    let nanos = i128::from(fraction) * 10_i128.pow(9 - parts.get(first + 3).map_or(0, |digits| digits.len() as u32));
    Some(time(hours, minutes, seconds)? + nanos)
}

pub(in crate::sql) fn date(year: i64, month: i64, day: i64) -> Outcome<i128> {
    let found = || NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    checked(moment(found().ok_or_else(|| format!("{year}-{month}-{day} is not a date"))?.and_time(NaiveTime::MIN)))
}

pub(in crate::sql) fn time(hour: i64, minute: i64, second: i64) -> Option<i128> {
    let is_valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..60).contains(&second);
    is_valid.then(|| i128::from(hour * 3600 + minute * 60 + second) * SECOND)
}

pub(in crate::sql) fn moment(civil: NaiveDateTime) -> i128 {
    i128::from(civil.and_utc().timestamp()) * SECOND + i128::from(civil.and_utc().timestamp_subsec_nanos())
}

pub(in crate::sql) fn civil(moment: i128) -> Outcome<NaiveDateTime> {
    any_civil(checked(moment)?).ok_or_else(out_of_range)
}

fn any_civil(moment: i128) -> Option<NaiveDateTime> {
    let (seconds, nanos) = split(moment, SECOND);
    DateTime::from_timestamp(seconds.try_into().ok()?, nanos as u32).map(|utc| utc.naive_utc())
}

/// The whole `unit`s up to `moment`, and the rest.
#[inline]
pub(in crate::sql) fn split(moment: i128, unit: i128) -> (i128, i128) {
    // Division in 128 bits is several times slower.
    let count = match (i64::try_from(moment), i64::try_from(unit)) {
        (Ok(moment), Ok(unit)) => moment.div_euclid(unit).into(),
        _ => moment.div_euclid(unit),
    };
    (count, moment - count * unit)
}

#[inline]
pub(in crate::sql) fn floor(moment: i128, unit: i128) -> i128 {
    moment - split(moment, unit).1
}

pub(in crate::sql) fn checked(moment: i128) -> Outcome<i128> {
    if CALENDAR.contains(&moment) { Ok(moment) } else { Err(out_of_range()) }
}

fn out_of_range() -> String {
    "a date is out of range: the calendar runs from the year 1 to the year 99999".to_owned()
}

pub(in crate::sql) fn date_text(moment: i128) -> Outcome<String> {
    civil(moment).map(|date| format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day()))
}

pub(in crate::sql) fn time_text(moment: i128) -> String {
    let time = split(moment, DAY).1 as i64;
    let (seconds, nanos) = (time / SECOND as i64, time % SECOND as i64);
    let text = format!("{:02}:{:02}:{:02}.{nanos:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub(in crate::sql) fn timestamp_text(moment: i128) -> Outcome<String> {
    Ok(format!("{} {}", date_text(moment)?, time_text(moment)))
}

pub(in crate::sql) fn instant_text(instant: i128, zone: Zone) -> Outcome<String> {
    let offset = zone.offset(instant)?;
    let (sign, size) = (if offset < 0 { '-' } else { '+' }, time_text(offset.abs()));
    Ok(format!("{}{sign}{}", timestamp_text(instant + offset)?, size.trim_end_matches(":00")))
}
