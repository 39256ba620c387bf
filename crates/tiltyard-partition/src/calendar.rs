//! The year, month, day and hour of dates and timestamps, in their column's time zone.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike};

use crate::{Side, Transform};

/// Coarsest first.
pub(crate) const PARTS: [Transform; 4] = [Transform::Year, Transform::Month, Transform::Day, Transform::Hour];

const DAY: i64 = 86_400;

/// How the integers of one type are read as times.
pub(crate) struct Calendar {
    /// That many units are that many seconds.
    scale: (i64, i64),
    zone: Option<Tz>,
}

impl Calendar {
    /// `None` unless it is a date, or a timestamp with a known zone or none.
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        let (scale, zone) = match data_type {
            DataType::Date32 => ((1, DAY), &None),
            DataType::Date64 => ((1000, 1), &None),
            DataType::Timestamp(TimeUnit::Second, zone) => ((1, 1), zone),
            DataType::Timestamp(TimeUnit::Millisecond, zone) => ((1000, 1), zone),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => ((1_000_000, 1), zone),
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => ((1_000_000_000, 1), zone),
            _ => return None,
        };
        let zone = zone.as_deref().filter(|zone| *zone != "UTC").map(str::parse).transpose().ok()?;
        Some(Self { scale, zone })
    }

    /// As Iceberg hashes them: days for a date, and microseconds for a timestamp.
    pub(crate) fn hashed(&self, units: i128, data_type: &DataType) -> i128 {
        match data_type {
            DataType::Date32 => units,
            DataType::Date64 => units.div_euclid(1000 * i128::from(DAY)),
            _ => (units * 1_000_000).div_euclid(self.scale.0.into()),
        }
    }

    /// The values of [`PARTS`]. `None` beyond some 260,000 years.
    pub(crate) fn parts(&self, units: i64) -> Option<[i32; 4]> {
        let time = self.utc(units)?;
        shifted(time, self.offset(time))
    }

    /// Parts that no time on this `side` of `units` goes beyond. Where clocks are put back, a later time can have
    /// earlier parts.
    pub(crate) fn limit(&self, units: i64, side: Side) -> Option<[i32; 4]> {
        let (time, sign) = (self.utc(units)?, if side == Side::AtLeast { 1 } else { -1 });
        let nearby = (0..=2).filter_map(|days| time.checked_add_signed(TimeDelta::days(sign * days)));
        let offsets = nearby.map(|time| self.offset(time));
        shifted(time, if side == Side::AtLeast { offsets.min()? } else { offsets.max()? })
    }

    fn utc(&self, units: i64) -> Option<NaiveDateTime> {
        Some(DateTime::from_timestamp(units.div_euclid(self.scale.0).checked_mul(self.scale.1)?, 0)?.naive_utc())
    }

    fn offset(&self, utc: NaiveDateTime) -> i32 {
        self.zone.map_or(0, |zone| zone.offset_from_utc_datetime(&utc).fix().local_minus_utc())
    }
}

fn shifted(time: NaiveDateTime, seconds: i32) -> Option<[i32; 4]> {
    let local = if seconds == 0 { time } else { time.checked_add_signed(TimeDelta::seconds(seconds.into()))? };
    Some([local.year(), local.month() as i32, local.day() as i32, local.hour() as i32])
}
