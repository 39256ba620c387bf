//! What all the values of one column say about its type and its spelling.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::Timelike;

use super::moment::{self, Doubt, Moment};
use super::number::{self, Number};
use super::{Cell, Spelling, Syntax, dress, means_missing, readings};
use crate::error::quoted;
use crate::options::{DateOrder, DecimalMark, Options};

/// Counts of the kinds of value in a column. Its size does not grow with the file.
#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// Values other than the words for "missing".
    values: u64,
    missing_words: u64,
    booleans: u64,
    /// Plain short integers, which read the same with either decimal mark.
    small_integers: u64,
    non_finite: u64,
    with_point: Numbers,
    with_comma: Numbers,
    dates: Dates,
    /// The first value that is no number, date or boolean, with its line.
    first_text: Option<(u64, String)>,
    texts: u64,
    /// The texts that are a number with a currency sign.
    prices: u64,
    /// Some value is no spreadsheet's count of days.
    beyond_serials: bool,
    /// Some value is outside 40000 to 49999, the counts for the years 2009 to 2036.
    beyond_recent_serials: bool,
}

/// The values that are numbers, given one decimal mark.
#[derive(Debug, Default)]
struct Numbers {
    count: u64,
    /// Some are not numbers with the other mark.
    telling: bool,
    marked: bool,
    fractional: bool,
    bare_exponent: bool,
    beyond_i64: bool,
    beyond_f64: bool,
}

#[derive(Debug, Default)]
struct Dates {
    count: u64,
    zoned: u64,
    timed: bool,
    nanoseconds: bool,
    day_first: bool,
    month_first: bool,
}

/// What the columns of one file have in common. It decides for a column that cannot tell by itself.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Habits {
    pub(crate) delimiter: Option<u8>,
    points: bool,
    commas: bool,
    day_first: bool,
    month_first: bool,
}

fn one_of<T>(first: (bool, T), second: (bool, T)) -> Option<T> {
    match (first, second) {
        ((true, value), (false, _)) | ((false, _), (true, value)) => Some(value),
        _ => None,
    }
}

impl Habits {
    pub(crate) fn learn(&mut self, column: &Evidence) {
        let shows = |numbers: &Numbers| column.all_are(numbers) && numbers.telling && numbers.marked;
        self.points |= shows(&column.with_point);
        self.commas |= shows(&column.with_comma);
        if column.dates.count == column.values {
            self.day_first |= column.dates.day_first;
            self.month_first |= column.dates.month_first;
        }
    }

    fn mark(&self) -> Option<DecimalMark> {
        // Between commas, "1,2" may as well be a list, so it says nothing of other columns.
        one_of((self.points, DecimalMark::Point), (self.commas, DecimalMark::Comma))
            .filter(|mark| *mark == DecimalMark::Point || self.delimiter != Some(b','))
    }
}

impl Numbers {
    fn observe(&mut self, number: &Number<'_>, telling: bool) {
        self.count += 1;
        self.telling |= telling;
        self.marked |= number.has_mark();
        self.bare_exponent |= number.has_bare_exponent();
        self.fractional |= !number.is_spelled_as_integer();
        self.beyond_i64 |= number.is_spelled_as_integer() && !number.fits_i64();
        self.beyond_f64 |= !number.fits_f64();
    }
}

impl Evidence {
    pub(crate) fn observe(&mut self, cell: &Cell<'_>, line: u64, options: &Options) {
        let text = &*dress::narrowed(cell.text.trim());
        if means_missing(text) {
            self.missing_words += u64::from(!text.is_empty());
            return;
        }
        self.values += 1;
        self.beyond_serials = self.beyond_serials || Moment::parse_serial(text).is_none();
        self.beyond_recent_serials |= !text.starts_with('4');
        let typed = cell.syntax != Syntax::String;
        if typed && number::is_small_integer(text) {
            self.small_integers += 1;
        } else if typed && (text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")) {
            self.booleans += 1;
        } else if number::non_finite(text).is_some() {
            self.non_finite += 1;
        } else if !(typed && self.observe_number(text, cell.syntax) || self.observe_date(text, options)) {
            self.texts += 1;
            self.observe_price(text);
            self.first_text.get_or_insert_with(|| (line, quoted(cell.text.trim())));
        }
    }

    fn observe_number(&mut self, text: &str, syntax: Syntax) -> bool {
        // Without a separator in it, (1) is as likely a footnote, and 18- a range.
        let negative = dress::ledger_negative(text).filter(|_| text.contains(['.', ',']));
        let text = negative.as_deref().unwrap_or(text);
        let read = |mark| Number::parse(text, mark).filter(|number| !number.is_code());
        let point = read(DecimalMark::Point);
        let comma = if syntax == Syntax::Literal { None } else { read(DecimalMark::Comma) };
        if let Some(number) = &point {
            self.with_point.observe(number, comma.is_none());
            self.with_point.marked |= syntax == Syntax::Literal;
        }
        if let Some(number) = &comma {
            self.with_comma.observe(number, point.is_none());
        }
        point.is_some() || comma.is_some()
    }

    /// A price is text unless the user says otherwise, and then its decimal mark has to be known.
    fn observe_price(&mut self, text: &str) {
        let Some(amount) = dress::without_currency(text) else { return };
        let [point, comma] = readings(&dress::ledger_negative(&amount).unwrap_or(amount)).map(|value| value.is_some());
        self.prices += u64::from(point || comma);
        self.with_point.telling |= point && !comma;
        self.with_comma.telling |= comma && !point;
    }

    fn observe_date(&mut self, text: &str, options: &Options) -> bool {
        let Some(moment) = Moment::parse(text) else { return false };
        let doubtful = options.date_order.is_none() && moment::is_doubtful(&moment, text);
        if doubtful || moment.date(None, None) == Err(Doubt::NoSuchDay) {
            return false;
        }
        let dates = &mut self.dates;
        dates.count += 1;
        dates.zoned += u64::from(moment.offset.is_some());
        dates.timed |= moment.time.is_some();
        dates.nanoseconds |= moment.time.is_some_and(|time| time.nanosecond() % 1000 != 0);
        dates.day_first |= moment.evident_order() == Some(DateOrder::DayFirst);
        dates.month_first |= moment.evident_order() == Some(DateOrder::MonthFirst);
        true
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values + self.missing_words == 0
    }

    /// Whether every value is like `45322`, which a spreadsheet saves for a date that has lost its format.
    pub(crate) fn may_count_days(&self, named_like_a_date: bool) -> bool {
        self.values > 0 && !self.beyond_serials && (named_like_a_date || !self.beyond_recent_serials)
    }

    /// Whether the value on this line is the only text among numbers, dates or booleans.
    pub(crate) fn has_lone_text_on(&self, line: u64) -> bool {
        self.texts == 1 && self.values > 2 && self.first_text.as_ref().is_some_and(|(first, _)| *first == line)
    }

    fn all_are(&self, numbers: &Numbers) -> bool {
        let finite = self.small_integers + numbers.count;
        finite > 0 && finite + self.non_finite == self.values
    }

    /// How this column spells numbers and dates, as far as it or its file shows.
    pub(crate) fn spelling(&self, habits: &Habits, options: &Options) -> Spelling {
        let (points, commas) = (self.with_point.telling, self.with_comma.telling);
        let (day_first, month_first) = match (self.dates.day_first, self.dates.month_first) {
            (false, false) => (habits.day_first, habits.month_first),
            own => own,
        };
        let own_mark = one_of((points, DecimalMark::Point), (commas, DecimalMark::Comma));
        Spelling {
            mark: options.decimal.or(if points || commas { own_mark } else { habits.mark() }),
            lone_point_is_decimal: !commas && !habits.commas && habits.delimiter != Some(b';'),
            date_order: one_of((day_first, DateOrder::DayFirst), (month_first, DateOrder::MonthFirst)),
        }
    }

    /// The narrowest type that loses nothing, or `Null` when there are no values.
    pub(crate) fn data_type(&self, habits: &Habits, options: &Options) -> DataType {
        if self.is_empty() {
            DataType::Null
        } else if self.values > 0 && self.booleans == self.values {
            DataType::Boolean
        } else {
            self.number_type(habits, options).or_else(|| self.date_type(options)).unwrap_or(DataType::Utf8)
        }
    }

    fn number_type(&self, habits: &Habits, options: &Options) -> Option<DataType> {
        let given = options.decimal.filter(|_| habits.delimiter.is_some());
        let numbers = match given.or(self.spelling(habits, &Options::default()).mark) {
            Some(DecimalMark::Comma) => {
                // Unasked, 192.168.100.200 is an address, and "1,2" among decimal points is a list.
                let list = habits.points && habits.delimiter == Some(b',');
                (given.is_some() || (habits.commas && !list)).then_some(&self.with_comma)?
            }
            _ => &self.with_point,
        };
        if !self.all_are(numbers) || (numbers.bare_exponent && !numbers.marked) {
            None
        } else if numbers.fractional || self.non_finite > 0 {
            (!numbers.beyond_f64).then_some(DataType::Float64)
        } else {
            (!numbers.beyond_i64).then_some(DataType::Int64)
        }
    }

    fn date_type(&self, options: &Options) -> Option<DataType> {
        let dates = &self.dates;
        if dates.count == 0 || dates.count != self.values || (dates.day_first && dates.month_first) {
            return None;
        }
        let unit = if dates.nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        if !dates.timed {
            Some(DataType::Date32)
        } else if dates.zoned > 0 || options.timezone.is_some() {
            Some(DataType::Timestamp(unit, Some("UTC".into())))
        } else {
            Some(DataType::Timestamp(unit, None))
        }
    }

    /// What a user may not expect of reading this column as `data_type`.
    pub(crate) fn remark(&self, data_type: &DataType, inferred: bool, spelling: &Spelling) -> Option<String> {
        let is_text = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        if is_text && inferred && self.prices > 0 && self.prices == self.texts {
            Some("is kept as text, because of its currency signs; --type COLUMN=decimal(18,2) drops them".to_owned())
        } else if is_text && inferred && self.values > 0 && self.texts * 2 <= self.values {
            Some(match &self.first_text {
                Some((line, value)) => format!("is kept as text, because line {line} has {value}"),
                None => "is kept as text, because no other type holds all its values exactly".to_owned(),
            })
        } else if (data_type.is_primitive() || data_type == &DataType::Boolean) && self.missing_words > 0 {
            Some(format!("has words such as NA in {} of its rows, which are read as null", self.missing_words))
        } else if data_type.is_numeric() && spelling.mark == Some(DecimalMark::Comma) && self.with_comma.marked {
            Some("is read with a decimal comma".to_owned())
        } else {
            None
        }
    }
}
