//! Exact numbers of up to 76 digits. Each value has a scale of its own, so no operation rounds but division.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use arrow::datatypes::i256;

use super::carriers::Packed;
use crate::sql::Outcome;

/// Reaches past the least and the greatest float.
const MAX_SCALE: i32 = 1000;
/// A quotient has at least this many significant digits.
pub(in crate::sql) const QUOTIENT_DIGITS: i32 = 16;

static POWERS_OF_TEN: LazyLock<Vec<i256>> =
    LazyLock::new(|| std::iter::successors(Some(i256::ONE), |power| power.checked_mul(i256::from(10))).collect());

/// `units` / 10^`scale`.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::sql) struct Decimal {
    pub(in crate::sql) units: i256,
    pub(in crate::sql) scale: i32,
}

#[derive(Clone, Copy)]
pub(in crate::sql) enum Rounding {
    Down,
    Up,
    TowardZero,
    /// Halves go away from zero.
    Nearest,
}

#[inline]
pub(in crate::sql) fn power_of_ten(exponent: i32) -> Option<i256> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

impl Decimal {
    /// A negative scale stays only where the zeros do not fit.
    #[inline]
    pub(in crate::sql) fn new(units: i256, scale: i32) -> Self {
        let written = Self { units, scale };
        if scale >= 0 { written } else { written.widened(0).map_or(written, |units| Self { units, scale: 0 }) }
    }

    #[inline]
    pub(in crate::sql) fn whole(value: impl Into<i128>) -> Self {
        Self { units: i256::from_i128(value.into()), scale: 0 }
    }

    pub(in crate::sql) fn parse(text: &str) -> Outcome<Self> {
        let invalid = || format!("'{text}' is not a number");
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole.strip_prefix(['+', '-']).unwrap_or(whole), fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(invalid());
        }
        let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
        let push = |units: i256, digit: u8| units.checked_mul(10.into())?.checked_add(i32::from(digit - b'0').into());
        match digits.bytes().try_fold(i256::ZERO, push).filter(|_| scale.abs() <= MAX_SCALE.into()) {
            Some(units) => Ok(Self::new(if whole.starts_with('-') { -units } else { units }, scale as i32)),
            None => Err(format!("{text} has too many digits")),
        }
    }

    /// The shortest decimal that reads back as `value`. From `exact_from` on, where all floats are whole, every digit.
    pub(in crate::sql) fn from_float<F: Copy + Into<f64> + fmt::LowerExp>(value: F, exact_from: f64) -> Outcome<Self> {
        let wide: f64 = value.into();
        if !wide.is_finite() {
            return Err(format!("a decimal cannot be {wide}"));
        }
        Self::parse(&if wide.abs() >= exact_from { format!("{wide:.0}") } else { format!("{value:e}") })
    }

    /// The nearest float. To become infinite, or zero, is an error.
    pub(in crate::sql) fn to_float<F: FromStr + Copy + Into<f64>>(self) -> Outcome<F> {
        let fits = |float: &F| (*float).into().is_finite() && ((*float).into() == 0.0) == self.is_zero();
        let float = format!("{}e{}", self.units, -self.scale).parse().ok().filter(fits);
        float.ok_or_else(|| format!("{self} is out of range for a float of {} bits", size_of::<F>() * 8))
    }

    pub(in crate::sql) fn to_double(self) -> Outcome<f64> {
        // Where both are exact as floats, one division rounds correctly.
        match (self.units.to_i128(), power_of_ten(self.scale).and_then(i256::to_i128)) {
            (Some(units), Some(divisor)) if units.unsigned_abs() < 1 << 53 && self.scale <= 18 => {
                Ok(units as i64 as f64 / divisor as i64 as f64)
            }
            _ => self.to_float(),
        }
    }

    #[inline]
    pub(in crate::sql) fn is_zero(self) -> bool {
        self.units == i256::ZERO
    }

    /// The value in units of 10^-`scale`, or `None` if those are too many.
    pub(in crate::sql) fn units_at(self, scale: i32, rounding: Rounding) -> Option<i256> {
        if scale >= self.scale {
            return self.widened(scale);
        }
        Some(divide(self.units, power_of_ten(self.scale - scale), rounding))
    }

    pub(in crate::sql) fn round(self, places: i64, rounding: Rounding) -> Outcome<Self> {
        let scale = places.clamp((-MAX_SCALE).into(), MAX_SCALE.into()) as i32;
        Ok(Self::new(self.units_at(scale, rounding).ok_or_else(overflow)?, scale))
    }

    pub(in crate::sql) fn negated(self) -> Outcome<Self> {
        Ok(Self { units: self.units.checked_neg().ok_or_else(overflow)?, ..self })
    }

    #[inline]
    pub(in crate::sql) fn plus(self, other: Self) -> Outcome<Self> {
        self.aligned(other, i256::checked_add)
    }

    #[inline]
    pub(in crate::sql) fn minus(self, other: Self) -> Outcome<Self> {
        self.aligned(other, i256::checked_sub)
    }

    pub(in crate::sql) fn remainder(self, other: Self) -> Outcome<Self> {
        if other.is_zero() { Err(division_by_zero()) } else { self.aligned(other, i256::checked_rem) }
    }

    #[inline]
    pub(in crate::sql) fn times(self, other: Self) -> Outcome<Self> {
        let scale = self.scale + other.scale;
        let units =
            multiply(self.units, other.units).filter(|_| self.scale.min(other.scale) >= 0 && scale <= MAX_SCALE);
        Ok(Self { units: units.ok_or_else(overflow)?, scale })
    }

    /// The quotient has the scale that PostgreSQL gives it, which counts digits in groups of four.
    pub(in crate::sql) fn over(self, other: Self) -> Outcome<Self> {
        if other.is_zero() {
            return Err(division_by_zero());
        }
        let ((our_place, ours), (their_place, theirs)) = (self.leading_group(), other.leading_group());
        let place = our_place - their_place - i32::from(ours <= theirs);
        let scale = (QUOTIENT_DIGITS - 4 * place).max(self.scale).max(other.scale).clamp(0, MAX_SCALE);
        let dividend = self.widened(scale + other.scale).filter(|_| other.scale >= 0).ok_or_else(overflow)?;
        Ok(Self { units: divide(dividend, Some(other.units), Rounding::Nearest), scale })
    }

    #[inline]
    pub(in crate::sql) fn order(self, other: Self) -> Ordering {
        let scale = self.scale.max(other.scale);
        match (self.widened(scale), other.widened(scale)) {
            (Some(ours), Some(theirs)) => ours.cmp(&theirs),
            (None, _) => self.units.cmp(&i256::ZERO),
            (_, None) => i256::ZERO.cmp(&other.units),
        }
    }

    /// The place and the value of the first digit in base 10,000.
    fn leading_group(self) -> (i32, i256) {
        let size = Self { units: self.units.wrapping_abs(), ..self };
        let digits = POWERS_OF_TEN.partition_point(|power| *power <= size.units) as i32;
        let place = if digits == 0 { 0 } else { (digits - 1 - self.scale).div_euclid(4) };
        (place, size.units_at(-4 * place, Rounding::TowardZero).unwrap_or_default())
    }

    #[inline]
    fn widened(self, scale: i32) -> Option<i256> {
        if scale == self.scale || self.is_zero() {
            return Some(self.units);
        }
        multiply(self.units, power_of_ten(scale - self.scale)?)
    }

    #[inline]
    fn aligned(self, other: Self, operation: impl Fn(i256, i256) -> Option<i256>) -> Outcome<Self> {
        let scale = self.scale.max(other.scale);
        let units = self.widened(scale).zip(other.widened(scale)).and_then(|(ours, theirs)| operation(ours, theirs));
        Ok(Self::new(units.ok_or_else(overflow)?, scale))
    }
}

#[inline]
fn multiply(left: i256, right: i256) -> Option<i256> {
    let small = |value: i256| {
        let (low, high) = value.to_parts();
        i64::try_from(low as i128).ok().map(i128::from).filter(|low| low >> 127 == high)
    };
    match (small(left), small(right)) {
        (Some(left), Some(right)) => Some(i256::from_i128(left * right)),
        _ => left.checked_mul(right),
    }
}

/// A divisor of `None` is larger than any number.
fn divide(dividend: i256, divisor: Option<i256>, rounding: Rounding) -> i256 {
    let quotient = divisor.and_then(|divisor| dividend.checked_div(divisor)).unwrap_or_default();
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor.unwrap_or_default())).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_some_and(i256::is_negative);
    let moves_away = rest != i256::ZERO
        && match rounding {
            Rounding::Down => is_negative,
            Rounding::Up => !is_negative,
            Rounding::TowardZero => false,
            Rounding::Nearest => divisor.is_some_and(|divisor| rest >= divisor.wrapping_abs().wrapping_sub(rest)),
        };
    quotient.wrapping_add(i256::from(i32::from(moves_away) * if is_negative { -1 } else { 1 }))
}

fn overflow() -> String {
    "overflow: an exact result needs more than 76 digits; round a part, or CAST it to double".to_owned()
}

pub(in crate::sql) fn division_by_zero() -> String {
    "division by zero".to_owned()
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (units, places) = (self.units.to_string(), self.scale.unsigned_abs() as usize);
        if self.scale <= 0 {
            return write!(f, "{units}{}", "0".repeat(places));
        }
        let digits = format!("{:0>width$}", units.trim_start_matches('-'), width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        write!(f, "{}{whole}.{fraction}", if self.units.is_negative() { "-" } else { "" })
    }
}

impl Packed for Decimal {
    const WIDTH: i32 = 36;

    #[inline]
    fn pack(self, bytes: &mut [u8]) {
        bytes[..32].copy_from_slice(&self.units.to_le_bytes());
        bytes[32..].copy_from_slice(&self.scale.to_le_bytes());
    }

    #[inline]
    fn unpack(bytes: &[u8]) -> Self {
        Self { units: i256::from_le_bytes(Self::part(bytes, 0)), scale: i32::from_le_bytes(Self::part(bytes, 32)) }
    }
}
