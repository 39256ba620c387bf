//! Arithmetic. Integers and decimals are exact or fail. A float fails where it would become infinite, or vanish.

use std::fmt::{Display, LowerExp};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::datatypes::DataType;
use uuid::Uuid;

use super::casts::WHOLE_DOUBLES;
use super::{Entry, generic, overloads};
use crate::sql::Outcome;
use crate::sql::convert::unify;
use crate::sql::expr::{Expr, Node};
use crate::sql::values::decimal::{Decimal, Rounding, division_by_zero};

/// Results from `uint64` stay below this, so that they can be doubled.
const MAX_WIDE: u128 = 1 << 120;

pub(super) const ENTRIES: &[Entry] = &[
    strict!("+"(a: Int, b: Int) -> Int = fits(a.checked_add(b), a, "+", b)?),
    strict!("-"(a: Int, b: Int) -> Int = fits(a.checked_sub(b), a, "-", b)?),
    strict!("*"(a: Int, b: Int) -> Int = fits(a.checked_mul(b), a, "*", b)?),
    strict!("/"(a: Int, b: Int) -> Int = fits(a.checked_div(divisor(b)?), a, "/", b)?),
    strict!("%" | "mod"(a: Int, b: Int) -> Int = a.wrapping_rem(divisor(b)?)),
    strict!("&"(a: Int, b: Int) -> Int = a & b),
    strict!("|"(a: Int, b: Int) -> Int = a | b),
    strict!("+"(a: Int) -> Int = a),
    strict!("-"(a: Int) -> Int = fits(a.checked_neg(), 0, "-", a)?),
    strict!("abs"(a: Int) -> Int = fits(a.checked_abs(), 0, "-", a)?),
    strict!("sign" | "signum"(a: Int) -> Int = a.signum()),
    strict!("round" | "trunc" | "floor" | "ceil" | "ceiling"(a: Int) -> Int = a),
    strict!("round"(a: Int, places: Int) -> Int = round_integer(a.into(), places, Rounding::Nearest)?),
    strict!("trunc"(a: Int, places: Int) -> Int = round_integer(a.into(), places, Rounding::TowardZero)?),
    strict!("gcd"(a: Int, b: Int) -> Int = fits(gcd(a, b).try_into().ok(), a, "gcd", b)?),
    strict!("lcm"(a: Int, b: Int) -> Int = fits(lcm(a, b).try_into().ok(), a, "lcm", b)?),
    strict!("+"(a: Wide, b: Wide) -> Wide = wide(a.checked_add(b), a, "+", b)?),
    strict!("-"(a: Wide, b: Wide) -> Wide = wide(a.checked_sub(b), a, "-", b)?),
    strict!("*"(a: Wide, b: Wide) -> Wide = wide(a.checked_mul(b), a, "*", b)?),
    strict!("/"(a: Wide, b: Wide) -> Wide = a / divisor(b)?),
    strict!("%" | "mod"(a: Wide, b: Wide) -> Wide = a % divisor(b)?),
    strict!("&"(a: Wide, b: Wide) -> Wide = a & b),
    strict!("|"(a: Wide, b: Wide) -> Wide = a | b),
    strict!("+"(a: Wide) -> Wide = a),
    strict!("sign" | "signum"(a: Wide) -> Wide = a.signum()),
    strict!("-"(a: Wide) -> Wide = -a),
    strict!("abs"(a: Wide) -> Wide = a.abs()),
    strict!("round" | "trunc" | "floor" | "ceil" | "ceiling"(a: Wide) -> Wide = a),
    strict!("round"(a: Wide, places: Int) -> Wide = round_integer(a, places, Rounding::Nearest)?),
    strict!("trunc"(a: Wide, places: Int) -> Wide = round_integer(a, places, Rounding::TowardZero)?),
    strict!("+"(a: Decimal, b: Decimal) -> Decimal = a.plus(b)?),
    strict!("-"(a: Decimal, b: Decimal) -> Decimal = a.minus(b)?),
    strict!("*"(a: Decimal, b: Decimal) -> Decimal = a.times(b)?),
    strict!("/"(a: Decimal, b: Decimal) -> Decimal = a.over(b)?),
    strict!("%" | "mod"(a: Decimal, b: Decimal) -> Decimal = a.remainder(b)?),
    strict!("+"(a: Decimal) -> Decimal = a),
    strict!("-"(a: Decimal) -> Decimal = a.negated()?),
    strict!("abs"(a: Decimal) -> Decimal = if a.units.is_negative() { a.negated()? } else { a }),
    strict!("sign" | "signum"(a: Decimal) -> Decimal = Decimal::new(a.units.signum(), 0)),
    strict!("floor"(a: Decimal) -> Decimal = a.round(0, Rounding::Down)?),
    strict!("ceil" | "ceiling"(a: Decimal) -> Decimal = a.round(0, Rounding::Up)?),
    strict!("round"(a: Decimal) -> Decimal = a.round(0, Rounding::Nearest)?),
    strict!("trunc"(a: Decimal) -> Decimal = a.round(0, Rounding::TowardZero)?),
    strict!("round"(a: Decimal, places: Int) -> Decimal = a.round(places, Rounding::Nearest)?),
    strict!("trunc"(a: Decimal, places: Int) -> Decimal = a.round(places, Rounding::TowardZero)?),
    strict!("+"(a: Real, b: Real) -> Real = finite(a + b, &[a, b])?),
    strict!("-"(a: Real, b: Real) -> Real = finite(a - b, &[a, b])?),
    strict!("*"(a: Real, b: Real) -> Real = nonzero(a * b, &[a, b])?),
    strict!("/"(a: Real, b: Real) -> Real = nonzero(a / float_divisor(a, b)?, &[a, b])?),
    strict!("+"(a: Real) -> Real = a),
    strict!("-"(a: Real) -> Real = -a),
    strict!("abs"(a: Real) -> Real = a.abs()),
    strict!("round"(a: Real, places: Int) -> Real = round_float(a, places, Rounding::Nearest, Decimal::to_float)?),
    strict!("trunc"(a: Real, places: Int) -> Real = round_float(a, places, Rounding::TowardZero, Decimal::to_float)?),
    strict!("+"(a: Double, b: Double) -> Double = finite(a + b, &[a, b])?),
    strict!("-"(a: Double, b: Double) -> Double = finite(a - b, &[a, b])?),
    strict!("*"(a: Double, b: Double) -> Double = nonzero(a * b, &[a, b])?),
    strict!("/"(a: Double, b: Double) -> Double = nonzero(a / float_divisor(a, b)?, &[a, b])?),
    strict!("%" | "mod"(a: Double, b: Double) -> Double = a % float_divisor(a, b)? + 0.0),
    strict!("+"(a: Double) -> Double = a),
    strict!("-"(a: Double) -> Double = -a),
    strict!("abs"(a: Double) -> Double = a.abs()),
    strict!("sign" | "signum"(a: Double) -> Double = f64::from(i8::from(a > 0.0) - i8::from(a < 0.0))),
    strict!("floor"(a: Double) -> Double = a.floor()),
    strict!("ceil" | "ceiling"(a: Double) -> Double = a.ceil()),
    strict!("round"(a: Double) -> Double = a.round() + 0.0),
    strict!("trunc"(a: Double) -> Double = a.trunc()),
    strict!("round"(a: Double, places: Int) -> Double = round_float(a, places, Rounding::Nearest, Decimal::to_double)?),
    strict!("trunc"(a: Double, places: Int) -> Double = round_float(a, places, Rounding::TowardZero, Decimal::to_double)?),
    strict!("isnan"(a: Double) -> Bool = a.is_nan()),
    generic(&["nanvl"], 2..=2, |binder, operands| {
        let (operands, shared) = unify(binder, operands, "nanvl")?;
        let chosen = overloads::call(binder, "nanvl", operands)?;
        Ok(if shared.is_floating() { chosen.typed(shared) } else { chosen })
    }),
    strict!("nanvl"(a: Real, b: Real) -> Real = if a.is_nan() { b } else { a }),
    strict!("nanvl"(a: Double, b: Double) -> Double = if a.is_nan() { b } else { a }),
    strict!("pi"() -> Double = std::f64::consts::PI),
    strict!("sqrt"(a: Double) -> Double = defined(a.sqrt(), a, "sqrt")?),
    strict!("exp"(a: Double) -> Double = if a == 0.0 { 1.0 } else { nonzero(a.exp(), &[a])? }),
    strict!("power" | "pow"(a: Double, b: Double) -> Double = power(a, b)?),
    strict!("ln"(a: Double) -> Double = logarithm(a, f64::ln)?),
    strict!("log" | "log10"(a: Double) -> Double = logarithm(a, f64::log10)?),
    strict!("log2"(a: Double) -> Double = logarithm(a, f64::log2)?),
    strict!("log"(base: Double, a: Double) -> Double = logarithm_to(base, a)?),
    strict!("sin"(a: Double) -> Double = defined(a.sin(), a, "sin")?),
    strict!("cos"(a: Double) -> Double = defined(a.cos(), a, "cos")?),
    strict!("tan"(a: Double) -> Double = defined(a.tan(), a, "tan")?),
    strict!("asin"(a: Double) -> Double = defined(a.asin(), a, "asin")?),
    strict!("acos"(a: Double) -> Double = defined(a.acos(), a, "acos")?),
    strict!("atan"(a: Double) -> Double = a.atan()),
    strict!("tanh"(a: Double) -> Double = a.tanh()),
    strict!("atan2"(y: Double, x: Double) -> Double = y.atan2(x)),
    strict!("radians"(a: Double) -> Double = nonzero(a.to_radians(), &[a])?),
    strict!("degrees"(a: Double) -> Double = nonzero(a / 1_f64.to_radians(), &[a])?),
    generic(&["random"], 0..=0, |_, _| Expr::new(Node::Random(fractions), DataType::Float64)),
    // Integers become even and fractions odd, so that an integer and a float compare with neither being rounded.
    strict!("HALVES"(a: Wide) -> Wide = a * 2),
    strict!("HALVES"(a: Double) -> Wide = halves(a)),
];

#[inline]
fn fits<T: Display>(result: Option<T>, left: T, operator: &str, right: T) -> Outcome<T> {
    result.ok_or_else(move || format!("integer overflow in {left} {operator} {right}"))
}

fn wide(result: Option<i128>, left: i128, operator: &str, right: i128) -> Outcome<i128> {
    fits(result.filter(|result| result.unsigned_abs() < MAX_WIDE), left, operator, right)
}

#[inline]
fn divisor<T: Default + PartialEq>(value: T) -> Outcome<T> {
    if value == T::default() { Err(division_by_zero()) } else { Ok(value) }
}

fn float_divisor<F: Copy + Default + PartialEq + Into<f64>>(dividend: F, value: F) -> Outcome<F> {
    if dividend.into().is_nan() { Ok(value) } else { divisor(value) }
}

#[inline]
fn finite<F: Copy + Into<f64>>(result: F, operands: &[F]) -> Outcome<F> {
    let overflows = result.into().is_infinite() && operands.iter().all(|operand| (*operand).into().is_finite());
    if overflows { Err("overflow: a result is too large for a float".to_owned()) } else { Ok(result) }
}

#[inline]
fn nonzero<F: Copy + Into<f64>>(result: F, operands: &[F]) -> Outcome<F> {
    let is_ordinary = |operand: &F| (*operand).into().is_finite() && (*operand).into() != 0.0;
    if result.into() == 0.0 && operands.iter().all(is_ordinary) {
        return Err("underflow: a result is too small for a float".to_owned());
    }
    finite(result, operands)
}

fn defined(result: f64, operand: f64, name: &str) -> Outcome<f64> {
    if result.is_nan() && !operand.is_nan() { Err(format!("{name} is not defined for {operand}")) } else { Ok(result) }
}

fn logarithm(operand: f64, function: fn(f64) -> f64) -> Outcome<f64> {
    if operand <= 0.0 { Err(format!("there is no logarithm of {operand}")) } else { Ok(function(operand)) }
}

fn logarithm_to(base: f64, operand: f64) -> Outcome<f64> {
    let (top, bottom) = (logarithm(operand, f64::log10)?, logarithm(base, f64::log10)?);
    Ok(top / float_divisor(top, bottom)?)
}

fn power(base: f64, exponent: f64) -> Outcome<f64> {
    if (base == 0.0 && exponent < 0.0) || (base < 0.0 && exponent.floor() < exponent) {
        return Err(format!("{base} to the power of {exponent} is not defined"));
    }
    nonzero(base.powf(exponent), &[base, exponent])
}

fn gcd(left: i64, right: i64) -> u64 {
    let (mut left, mut right) = (left.unsigned_abs(), right.unsigned_abs());
    while right != 0 {
        (left, right) = (right, left % right);
    }
    left
}

fn lcm(left: i64, right: i64) -> u128 {
    (i128::from(left) * i128::from(right)).unsigned_abs().checked_div(gcd(left, right).into()).unwrap_or(0)
}

fn round_integer<T: TryFrom<i128>>(value: i128, places: i64, rounding: Rounding) -> Outcome<T> {
    let rounded = Decimal::whole(value).round(places.min(0), rounding)?;
    rounded
        .units
        .to_i128()
        .filter(|whole| whole.unsigned_abs() < MAX_WIDE)
        .and_then(|whole| whole.try_into().ok())
        .ok_or_else(|| format!("integer overflow in rounding {value}"))
}

/// Rounds the digits that the float shows, so 2.675 becomes 2.68 although its binary value is a little less.
fn round_float<F>(value: F, places: i64, rounding: Rounding, to_float: fn(Decimal) -> Outcome<F>) -> Outcome<F>
where
    F: Copy + Into<f64> + LowerExp,
{
    if !value.into().is_finite() {
        return Ok(value);
    }
    let shown = Decimal::from_float(value, f64::INFINITY)?;
    to_float(shown.round(places.min(shown.scale.into()), rounding)?)
}

fn halves(value: f64) -> i128 {
    let limit = MAX_WIDE as f64;
    let value = if value.is_nan() { limit } else { value.clamp(-limit, limit) };
    value.floor() as i128 * 2 + i128::from(value.fract() != 0.0)
}

fn fractions(count: usize) -> ArrayRef {
    let fraction = |_| (Uuid::new_v4().as_u64_pair().1 % WHOLE_DOUBLES as u64) as f64 / WHOLE_DOUBLES;
    Arc::new(Float64Array::from_iter_values((0..count).map(fraction)))
}
