//! Text values as an Arrow array of a given type. A value that the type would change is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryBuilder, Int64Builder, StringArray, StringBuilder, new_null_array};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float16Type, TimeUnit};
use chrono::{NaiveDateTime, NaiveTime, TimeZone};

use super::moment::{Doubt, Moment};
use super::number::{self, Number};
use super::{Cell, Syntax, dress, means_missing};
use crate::error::{Error, Result, quoted};
use crate::options::{DateOrder, DecimalMark, Options};
use crate::types::type_name;

const SECOND: i128 = 1_000_000_000;

/// How one column spells its values. What is `None` here makes an error of a value that depends on it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spelling {
    pub(super) mark: Option<DecimalMark>,
    /// Whether `1.234` is a fraction even when the mark is unknown.
    pub(super) lone_point_is_decimal: bool,
    pub(super) date_order: Option<DateOrder>,
}

/// Values on their way to a type that is not nested.
pub(crate) struct Column<'a> {
    pub(crate) cells: &'a [Option<Cell<'a>>],
    pub(crate) data_type: &'a DataType,
    pub(crate) spelling: Spelling,
    /// Whether the user named the type.
    pub(crate) insisted: bool,
    /// The fractions of a vector are approximate by nature, so they may round.
    pub(crate) in_vector: bool,
    pub(crate) options: &'a Options,
}

/// What is wrong with a value, as the rest of a sentence that begins with it.
type Refusal = String;

impl Column<'_> {
    pub(crate) fn convert(&self) -> Result<ArrayRef> {
        use DataType::*;
        let (to, texts) = (self.data_type, self.cells.iter().map(|cell| cell.as_ref().map(|cell| &cell.text)));
        match to {
            Utf8 | LargeUtf8 | Utf8View => Ok(cast(&texts.collect::<StringArray>(), to)?),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => self.bytes(),
            Date32 | Date64 | Timestamp(..) => self.moments(),
            Time32(unit) | Time64(unit) => self.respelled(|text, _, out| self.write_time(text, unit, out)),
            Duration(_) => Ok(cast(&Column { data_type: &Int64, ..*self }.convert()?, to)?),
            Null => match self.values().position(|value| value.is_some()) {
                Some(row) => Err(self.refuse(row, "is in a column that holds only nulls")),
                None => Ok(new_null_array(to, self.cells.len())),
            },
            _ if to.is_numeric() => self.respelled(|text, syntax, out| self.write_number(text, syntax, out)),
            _ => self.finish(Arc::new(self.values().map(|value| Some(value?.0)).collect::<StringArray>())),
        }
    }

    fn values(&self) -> impl Iterator<Item = Option<(&str, Syntax)>> {
        let trimmed = self.cells.iter().map(|cell| cell.as_ref().map(|cell| (cell.text.trim(), cell.syntax)));
        trimmed.map(|value| value.filter(|(text, _)| !means_missing(text)))
    }

    fn refuse(&self, row: usize, reason: &str) -> Error {
        let text = self.cells.get(row).and_then(Option::as_ref).map_or("", |cell| &cell.text);
        Error::new(format!("{} {reason}", quoted(text))).at_row(row)
    }

    fn misfit(&self) -> Refusal {
        format!("does not fit the column's type, {}", type_name(self.data_type))
    }

    fn too_precise(&self) -> Refusal {
        format!("is more precise than the column's type, {}", type_name(self.data_type))
    }

    /// Casts with Arrow, which makes a null of whatever does not fit.
    fn finish(&self, values: ArrayRef) -> Result<ArrayRef> {
        let array = cast(&values, self.data_type)?;
        if array.null_count() > values.null_count() {
            let row = (0..array.len()).find(|row| array.is_null(*row) && values.is_valid(*row));
            return Err(self.refuse(row.unwrap_or(0), &self.misfit()));
        }
        Ok(array)
    }

    /// Rewrites each value in the spelling that Arrow reads, and has Arrow read them.
    fn respelled(&self, write: impl Fn(&str, Syntax, &mut String) -> Result<(), Refusal>) -> Result<ArrayRef> {
        let mut standard = StringBuilder::with_capacity(self.cells.len(), self.cells.len() * 8);
        let mut buffer = String::new();
        for (row, value) in self.values().enumerate() {
            let Some((text, syntax)) = value else {
                standard.append_null();
                continue;
            };
            buffer.clear();
            write(text, syntax, &mut buffer).map_err(|reason| self.refuse(row, &reason))?;
            standard.append_value(&buffer);
        }
        self.finish(Arc::new(standard.finish()))
    }

    fn number<'t>(&self, text: &'t str, syntax: Syntax) -> Result<Number<'t>, Refusal> {
        let mark = if syntax == Syntax::Literal { Some(DecimalMark::Point) } else { self.spelling.mark };
        let read = |wanted| mark.is_none_or(|mark| mark == wanted).then(|| Number::parse(text, wanted)).flatten();
        match (read(DecimalMark::Point), read(DecimalMark::Comma)) {
            (Some(point), Some(comma))
                if comma.has_mark() || (point.has_mark() && !self.spelling.lone_point_is_decimal) =>
            {
                Err("may have a decimal mark or a thousands separator; pass --decimal point or --decimal comma".into())
            }
            (Some(number), _) | (_, Some(number)) => Ok(number),
            (None, None) => Err(format!("{}; if it stands for no value, pass it to --null", self.misfit())),
        }
    }

    fn write_number(&self, text: &str, syntax: Syntax, out: &mut String) -> Result<(), Refusal> {
        let floating = self.data_type.is_floating();
        if number::is_small_integer(text) && (self.data_type.is_integer() || self.data_type == &DataType::Float64) {
            out.push_str(text);
            return Ok(());
        }
        if let Some(word) = number::non_finite(text).filter(|_| floating) {
            out.push_str(word);
            return Ok(());
        }
        let text = dress::narrowed(text);
        let amount = dress::without_currency(&text);
        let negative = dress::ledger_negative(amount.as_deref().unwrap_or(&text));
        let number = self.number(negative.as_deref().or(amount.as_deref()).unwrap_or(&text), syntax)?;
        let insist = |loss: &str| match (!self.insisted).then(|| type_name(self.data_type)) {
            Some(name) => Err(format!("{loss} as {name}; to accept that, pass --type COLUMN={name}")),
            None => Ok(()),
        };
        if amount.is_some() {
            insist("would lose its currency sign")?;
        }
        if number.is_code() {
            insist("would lose its leading zeros or plus sign")?;
        }
        if floating {
            number.write_float(out);
            let keeps_digits = self.float_keeps(&number, out).ok_or_else(|| self.misfit())?;
            let may_round = self.in_vector && !number.is_spelled_as_integer();
            return if keeps_digits || may_round { Ok(()) } else { insist("would be rounded") };
        }
        if self.data_type.is_integer() && number.is_abbreviated() {
            insist("looks like a long id that a spreadsheet rounded, and would get zeros for its last digits")?;
        }
        let places = match self.data_type {
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => *scale,
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale,
            _ => 0,
        };
        if number.write_exact(places, out) { Ok(()) } else { Err(self.misfit()) }
    }

    /// Whether this float type keeps the number's digits; `None` if the number is out of its range.
    fn float_keeps(&self, number: &Number<'_>, standard: &str) -> Option<bool> {
        let value: f64 = standard.parse().ok()?;
        let narrow = match self.data_type {
            DataType::Float64 => return value.is_finite().then(|| number.fits_f64()),
            DataType::Float32 => value as f32,
            _ => <Float16Type as ArrowPrimitiveType>::Native::from_f64(value).to_f32(),
        };
        // 60100 has the digits of the float16 60096, and is another number.
        let is_other_whole = number.is_spelled_as_integer() && value.abs() < 1e7 && f64::from(narrow) != value;
        narrow.is_finite().then(|| !is_other_whole && number.has_digits_of(narrow))
    }

    fn write_time(&self, text: &str, unit: &TimeUnit, out: &mut String) -> Result<(), Refusal> {
        if i128::from(string_to_time_nanoseconds(text).map_err(|_| self.misfit())?) % nanoseconds(unit) != 0 {
            return Err(self.too_precise());
        }
        out.push_str(text);
        Ok(())
    }

    fn bytes(&self) -> Result<ArrayRef> {
        let mut builder = BinaryBuilder::new();
        for (row, cell) in self.cells.iter().enumerate() {
            let refuse = || self.refuse(row, "is not binary data in hexadecimal");
            builder.append_option(cell.as_ref().map(|cell| unhex(&cell.text).ok_or_else(refuse)).transpose()?);
        }
        self.finish(Arc::new(builder.finish()))
    }

    fn moments(&self) -> Result<ArrayRef> {
        let mut ticks = Int64Builder::with_capacity(self.cells.len());
        for (row, value) in self.values().enumerate() {
            let value = value.map(|(text, _)| self.ticks(text)).transpose();
            ticks.append_option(value.map_err(|reason| self.refuse(row, &reason))?);
        }
        self.finish(Arc::new(ticks.finish()))
    }

    /// A date or a time as a count of the column's units since 1970.
    fn ticks(&self, text: &str) -> Result<i64, Refusal> {
        let text = &*dress::narrowed(text);
        let serial = Moment::parse_serial(text);
        if serial.is_some() && !self.insisted {
            let name = type_name(self.data_type);
            return Err(format!("may be a spreadsheet's count of days since 1900; if so, pass --type COLUMN={name}"));
        }
        let (near, cycles) = with_near_year(text).unzip();
        let moment = Moment::parse(near.as_deref().unwrap_or(text)).or_else(|| Moment::parse_compact(text)).or(serial);
        let moment =
            moment.ok_or_else(|| format!("{}; write it like 2024-01-31 or 2024-01-31T12:00:00", self.misfit()))?;
        let date = moment.date(self.options.date_order, self.spelling.date_order).map_err(|doubt| match doubt {
            Doubt::Order => "may have the day or the month first; pass --date-order dmy or --date-order mdy",
            Doubt::Century => "has a two-digit year; pass --date-order dmy, mdy or ymd, or --type COLUMN=string",
            Doubt::NoSuchDay => "is not a day of the calendar, in the order that the dates are read; see --date-order",
        })?;
        let written = date.and_time(moment.time.unwrap_or(NaiveTime::MIN));
        let (instant, unit) = match self.data_type {
            DataType::Timestamp(unit, zone) => {
                (self.on_column_clock(written, &moment, zone.is_some())?, nanoseconds(unit))
            }
            DataType::Date64 => (written, 1_000_000),
            _ => (written, 86_400 * SECOND),
        };
        let instant = instant.and_utc();
        let seconds = i128::from(instant.timestamp()) + i128::from(cycles.unwrap_or(0)) * 146_097 * 86_400;
        let nanos = seconds * SECOND + i128::from(instant.timestamp_subsec_nanos());
        if nanos % unit != 0 {
            return Err(self.too_precise());
        }
        i64::try_from(nanos / unit).map_err(|_| self.misfit())
    }

    /// A column with a zone holds UTC. One without holds what the wall clock showed.
    fn on_column_clock(&self, written: NaiveDateTime, moment: &Moment, zoned: bool) -> Result<NaiveDateTime, Refusal> {
        match (moment.offset, zoned, self.options.timezone) {
            (None, false, _) => Ok(written),
            (Some(offset), true, _) => Ok(written - offset),
            (Some(offset), false, Some(zone)) => Ok(zone.from_utc_datetime(&(written - offset)).naive_local()),
            (None, true, Some(zone)) => match zone.from_local_datetime(&written).single() {
                Some(instant) => Ok(instant.naive_utc()),
                None => Err("is skipped or repeated when the clocks change; write it with its offset".into()),
            },
            (None, true, None) => {
                Err("has no offset, but the column has a time zone; pass --timezone, such as UTC".into())
            }
            (Some(_), false, None) => {
                Err("has an offset, but the column has no time zone; pass the column's to --timezone".into())
            }
        }
    }
}

/// Moves a signed year, as in `+10183-09-21`, to one of four digits. Says by how many of the calendar's 400-year cycles.
fn with_near_year(text: &str) -> Option<(String, i64)> {
    let (digits, rest) = text.strip_prefix(['+', '-'])?.split_once('-').filter(|(digits, _)| digits.len() > 3)?;
    let year: i64 = text[..=digits.len()].parse().ok()?;
    let (cycle, near) = (year.div_euclid(400), year.div_euclid(400).clamp(3, 24));
    Some((format!("{}-{rest}", 400 * near + year.rem_euclid(400)), cycle - near))
}

fn nanoseconds(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let pairs = text.as_bytes().chunks(2);
    pairs.map(|pair| if let [high, low] = pair { Some(digit(*high)? << 4 | digit(*low)?) } else { None }).collect()
}
