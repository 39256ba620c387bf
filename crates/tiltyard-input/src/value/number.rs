//! Numbers as people write them, kept as digits so that nothing is rounded unnoticed.

use std::fmt::Write;

use crate::options::DecimalMark;

/// Spreadsheets show numbers of this many digits in exponent form, and save them rounded.
const SPREADSHEET_DIGITS: i64 = 12;

#[derive(Debug, Clone, Copy)]
pub(super) struct Number<'a> {
    negative: bool,
    plus: bool,
    /// The digits before the mark, with whatever groups them.
    whole: &'a str,
    fraction: Option<&'a str>,
    /// With its sign, if it has one.
    exponent: Option<&'a str>,
}

/// The standard spelling of NaN or an infinity.
pub(super) fn non_finite(text: &str) -> Option<&'static str> {
    let (negative, word) = text.strip_prefix('-').map_or((false, text.trim_start_matches('+')), |word| (true, word));
    if word.eq_ignore_ascii_case("nan") {
        Some("NaN")
    } else if word.eq_ignore_ascii_case("inf") || word.eq_ignore_ascii_case("infinity") {
        Some(if negative { "-inf" } else { "inf" })
    } else {
        None
    }
}

/// Whether the text is an integer in its one plain spelling, short enough to be exact in a float64. Most are.
pub(super) fn is_small_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    (1..=15).contains(&digits.len()) && all_digits(digits) && (digits.len() == 1 || !digits.starts_with('0'))
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether digits are grouped as `1,234,567`, or as `12,34,567` in India.
fn well_grouped(whole: &str, mark: DecimalMark, has_fraction: bool) -> bool {
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else { return true };
    let allowed = match separator {
        ',' => mark == DecimalMark::Point,
        '.' => mark == DecimalMark::Comma,
        '\u{a0}' | '\u{202f}' | '\'' | '\u{2019}' => true,
        // Telephone numbers are grouped by plain spaces too.
        ' ' => has_fraction,
        _ => false,
    };
    let mut groups = whole.split(separator);
    let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else { return false };
    let sized = |size| groups.clone().all(|group| group.len() == size);
    allowed
        && whole.split(separator).all(all_digits)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (sized(3) || (separator == ',' && first.len() < 3 && sized(2)))
}

impl<'a> Number<'a> {
    pub(super) fn parse(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '\u{2212}', '+']).unwrap_or(text);
        let plus = text.starts_with('+');
        let point = if mark == DecimalMark::Point { '.' } else { ',' };
        if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == point) {
            return None;
        }
        let (mantissa, exponent) = split(unsigned, unsigned.bytes().position(|byte| byte | 0x20 == b'e'));
        let (whole, fraction) = split(mantissa, mantissa.bytes().position(|byte| char::from(byte) == point));
        let valid = fraction.is_none_or(all_digits)
            && (!whole.is_empty() || fraction.is_some_and(|digits| !digits.is_empty()))
            && exponent.is_none_or(|exponent| exponent.parse::<i16>().is_ok())
            && well_grouped(whole, mark, fraction.is_some());
        valid.then_some(Self { negative: !plus && unsigned.len() < text.len(), plus, whole, fraction, exponent })
    }

    pub(super) fn is_spelled_as_integer(&self) -> bool {
        self.fraction.is_none() && self.exponent.is_none()
    }

    pub(super) fn has_mark(&self) -> bool {
        self.fraction.is_some()
    }

    /// Whether reading it as a number drops characters, as in a postcode `01234` or a telephone number `+4930123456`.
    pub(super) fn is_code(&self) -> bool {
        (self.whole.len() > 1 && self.whole.starts_with('0'))
            || (self.plus && self.is_spelled_as_integer() && self.whole.len() > 6)
    }

    /// Whether it is like `12E34`, which is as often an identifier as a number.
    pub(super) fn has_bare_exponent(&self) -> bool {
        self.fraction.is_none() && self.exponent.is_some_and(all_digits)
    }

    fn digits(&self) -> impl Iterator<Item = char> {
        self.whole.chars().filter(char::is_ascii_digit).chain(self.fraction.unwrap_or_default().chars())
    }

    /// The digits without zeros at either end, and the power of ten that they are multiplied by.
    fn significand(&self) -> (String, i64) {
        let digits: String = self.digits().skip_while(|digit| *digit == '0').collect();
        let trimmed = digits.trim_end_matches('0');
        let exponent = self.exponent.and_then(|exponent| exponent.parse::<i64>().ok()).unwrap_or(0);
        let power = exponent + (digits.len() - trimmed.len()) as i64 - self.fraction.map_or(0, str::len) as i64;
        (trimmed.to_owned(), if trimmed.is_empty() { 0 } else { power })
    }

    /// Whether it is like `1.23457E+17`: what is left of a long id after a spreadsheet saved it.
    pub(super) fn is_abbreviated(&self) -> bool {
        self.exponent.is_some() && {
            let (digits, power) = self.significand();
            power > 0 && digits.len() > 1 && digits.len() as i64 + power >= SPREADSHEET_DIGITS
        }
    }

    /// Writes it as Rust and Arrow read a float.
    pub(super) fn write_float(&self, out: &mut String) {
        out.push_str(if self.negative { "-0" } else { "0" });
        out.extend(self.whole.chars().filter(char::is_ascii_digit));
        for (mark, part) in [('.', self.fraction), ('e', self.exponent)] {
            if let Some(part) = part.filter(|part| !part.is_empty()) {
                out.push(mark);
                out.push_str(part);
            }
        }
    }

    /// Writes it without an exponent. False if that takes more than `places` decimal places.
    pub(super) fn write_exact(&self, places: i8, out: &mut String) -> bool {
        let (digits, power) = self.significand();
        if digits.is_empty() {
            out.push('0');
            return true;
        }
        if -power > i64::from(places) {
            return false;
        }
        out.push_str(if self.negative { "-" } else { "" });
        let shift = power.unsigned_abs() as usize;
        if power >= 0 {
            out.push_str(&digits);
            out.extend(std::iter::repeat_n('0', shift));
        } else {
            let padded = format!("{digits:0>width$}", width = shift + 1);
            let (whole, fraction) = padded.split_at(padded.len() - shift);
            let _ = write!(out, "{whole}.{fraction}");
        }
        true
    }

    pub(super) fn fits_i64(&self) -> bool {
        let mut text = String::new();
        self.write_exact(0, &mut text) && text.parse::<i64>().is_ok()
    }

    /// Whether a float64 keeps every digit that matters.
    pub(super) fn fits_f64(&self) -> bool {
        // Programs print up to 17 digits of a float, and the last two are noise.
        let noise_only = self.whole.len() <= 15 && self.digits().skip_while(|digit| *digit == '0').count() <= 17;
        if noise_only && self.exponent.is_none_or(|exponent| exponent.len() <= 3 && !all_digits(exponent)) {
            return true;
        }
        let mut text = String::new();
        self.write_float(&mut text);
        text.parse::<f64>().is_ok_and(|value| value.is_finite() && self.has_digits_of(value))
    }

    /// Whether printing the float, briefly or at this number's length, gives this number's digits.
    pub(super) fn has_digits_of(&self, value: impl std::fmt::LowerExp) -> bool {
        let (digits, _) = self.significand();
        let same = |printed: String| {
            let mantissa: String = printed.chars().take_while(|c| *c != 'e').filter(char::is_ascii_digit).collect();
            mantissa.trim_end_matches('0') == digits
        };
        // No float64 has more than 767 digits.
        same(format!("{value:e}")) || same(format!("{value:.*e}", digits.len().saturating_sub(1).min(800)))
    }
}

/// The text before and after the one-byte character at `position`.
fn split(text: &str, position: Option<usize>) -> (&str, Option<&str>) {
    position.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}
