//! Changing a value's kind: by `CAST`, to meet other values, or to be stored.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Fields, Float32Type, TimeUnit};
use half::f16;

use super::Outcome;
use super::bind::Binder;
use super::columns::find;
use super::expr::Expr;
use super::functions::{self, Context};
use super::syntax::{Name, TypeName};
use super::values::Kind;
use super::values::calendar::{Written, Zone};
use super::values::carriers::{lists, structs};
use super::values::interval::Interval;
use super::values::stored::{load, store};
use super::values::types::{carrier, common, holds, item_of, list_of, plain, unit_of, zone_of};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Rounds, as it was asked to.
    Cast,
    /// Gives NULL where a cast would fail.
    Try,
    /// Nobody asked for it, so an integer must stay the same number, and a number must not lose a fraction.
    Exact,
    /// Also keeps every digit of a decimal, for a value that only passes through, as a branch of `CASE` does.
    Lossless,
}

type Conversion = Box<dyn Fn(&ArrayRef) -> Outcome<ArrayRef> + Send + Sync>;

/// `expr` in the kind of `target`, but not yet in its range, scale or unit.
pub(super) fn convert(binder: &mut Binder, mut expr: Expr, target: &DataType, mode: Mode) -> Outcome<Expr> {
    if Kind::of(target) == Kind::Timestamp && written_kind(&expr) == Some(Kind::Instant) {
        expr = read_as_written(binder, expr, target)?;
    }
    match conversion(binder, expr.data_type(), target, mode)? {
        Some(conversion) => Expr::call(vec![expr], target.clone(), move |values| conversion(&values[0])),
        None => Ok(expr.typed(target.clone())),
    }
}

/// `expr` as a column of `target` would give it back.
pub(super) fn narrow(expr: Expr, target: &DataType, or_null: bool) -> Outcome<Expr> {
    let stored = target.clone();
    Expr::call(vec![expr], target.clone(), move |values| load(&store(&values[0], &stored, or_null)?))
}

pub(super) fn cast(binder: &mut Binder, expr: Expr, name: &TypeName, or_null: bool) -> Outcome<Expr> {
    let (mut target, is_bounded) = functions::resolve_type(binder, name)?;
    // To drop the offset of `timestamp '... 12:00Z'` would make it another instant.
    if let (DataType::Timestamp(unit, None), Some(Kind::Instant)) = (&target, written_kind(&expr)) {
        target = DataType::Timestamp(*unit, Some(binder.zone.clone()));
    }
    if !is_bounded && Kind::of(&target).is_temporal() {
        let finest = finest_unit(std::slice::from_ref(&expr));
        target = Kind::of(&target).result_type(&[expr.data_type(), &finest], &binder.zone);
    }
    binder.names_decimals |= target.is_decimal();
    if name.is_list {
        if or_null {
            return Err("TRY_CAST to a list is not supported".to_owned());
        }
        target = list_of(target);
    }
    let converted = convert(binder, expr, &target, if or_null { Mode::Try } else { Mode::Cast })?;
    if is_bounded { narrow(converted, &target, or_null) } else { Ok(converted) }
}

/// A source for [`Kind::result_type`] that has nanoseconds if one of `exprs` has, in its type or in its text.
pub(super) fn finest_unit(exprs: &[Expr]) -> DataType {
    let spells_nanoseconds = |text: &str| {
        text.split_once('.').is_some_and(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() > 6)
            || Interval::parse(text).is_ok_and(|interval| interval.nanos % 1000 != 0)
    };
    let has_nanoseconds = |expr: &Expr| {
        holds(expr.data_type(), &|leaf| unit_of(leaf) == Some(TimeUnit::Nanosecond))
            || expr.constant_text().is_some_and(spells_nanoseconds)
    };
    DataType::Duration(if exprs.iter().any(has_nanoseconds) { TimeUnit::Nanosecond } else { TimeUnit::Second })
}

/// Brings `exprs` to the one type that can stand for them all, and changes none of their values.
pub(super) fn unify(binder: &mut Binder, mut exprs: Vec<Expr>, owner: &str) -> Outcome<(Vec<Expr>, DataType)> {
    let peer = exprs.iter().find(|expr| expr.kind().is_moment() || expr.kind() == Kind::Real);
    if let Some(peer) = peer.map(|expr| expr.data_type().clone()) {
        exprs = exprs.into_iter().map(|expr| beside(binder, expr, &peer)).collect::<Outcome<_>>()?;
    }
    meet(binder, exprs, owner, Mode::Lossless)
}

/// Converts `exprs` to their [`common`] type.
pub(super) fn meet(binder: &mut Binder, exprs: Vec<Expr>, owner: &str, mode: Mode) -> Outcome<(Vec<Expr>, DataType)> {
    let mut shared = exprs.iter().try_fold(DataType::Null, |shared, expr| {
        let clash = || format!("{owner} cannot mix {} with {}; use CAST", Kind::of(&shared), expr.describe());
        common(&shared, expr.data_type()).ok_or_else(clash)
    })?;
    if Kind::of(&shared).is_temporal() && exprs.iter().any(|expr| expr.kind() == Kind::Text) {
        shared = Kind::of(&shared).result_type(&[&shared, &finest_unit(&exprs)], &binder.zone);
    }
    let converted = exprs.into_iter().map(|expr| convert(binder, expr, &shared, mode));
    Ok((converted.collect::<Outcome<_>>()?, shared))
}

/// A constant as a value like `peer`, where that changes nothing: text as a moment, a number as a narrow float.
pub(super) fn beside(binder: &mut Binder, expr: Expr, peer: &DataType) -> Outcome<Expr> {
    if Kind::of(peer).is_moment() {
        return read_as_written(binder, expr, peer);
    }
    let is_exact_constant = expr.constant().is_some() && expr.kind().is_number() && !expr.kind().is_float();
    if Kind::of(peer) != Kind::Real || !is_exact_constant {
        return Ok(expr);
    }
    let mut if_held = || {
        let wide = convert(binder, expr.clone(), &DataType::Float64, Mode::Lossless).ok()?;
        let near = nearest(binder, expr.clone(), plain(peer)).ok()?;
        let widened = convert(binder, near.clone(), &DataType::Float64, Mode::Cast).ok()?;
        (widened.constant() == wide.constant()).then_some(near)
    };
    Ok(if_held().unwrap_or(expr))
}

/// A number, rounded to the width of `float`.
pub(super) fn nearest(binder: &mut Binder, number: Expr, float: &DataType) -> Outcome<Expr> {
    narrow(convert(binder, number, float, Mode::Cast)?, float, false)
}

/// Whether constant text spells a date, a timestamp or an instant.
pub(super) fn written_kind(expr: &Expr) -> Option<Kind> {
    let written = Written::parse(expr.constant_text()?).ok()?;
    Some(match written {
        Written { zone: Some(_), .. } => Kind::Instant,
        Written { has_time: true, .. } => Kind::Timestamp,
        _ => Kind::Date,
    })
}

/// Constant text beside a date or a timestamp is the moment that it spells, with its time of day and its offset.
pub(super) fn read_as_written(binder: &mut Binder, expr: Expr, peer: &DataType) -> Outcome<Expr> {
    let Some(kind) = written_kind(&expr) else { return Ok(expr) };
    let target = kind.result_type(&[peer, &finest_unit(std::slice::from_ref(&expr))], &binder.zone);
    convert(binder, expr, &target, Mode::Exact)
}

/// `None` where the carriers already agree.
fn conversion(binder: &mut Binder, from: &DataType, to: &DataType, mode: Mode) -> Outcome<Option<Conversion>> {
    let (from, to) = (plain(from), plain(to));
    let refusal = || format!("{from} cannot become {to}");
    Ok(Some(match (Kind::of(from), Kind::of(to), from, to) {
        _ if from == to => return Ok(None),
        (Kind::Null, ..) => {
            let carrier = carrier(to);
            Box::new(move |values| Ok(new_null_array(&carrier, values.len())))
        }
        (Kind::List, Kind::List, ..) | (Kind::Map, Kind::Map, ..) => {
            let items = match (item_of(from), item_of(to)) {
                // Arrow libraries do not agree on what a map's key and value are called.
                (DataType::Struct(ours), DataType::Struct(theirs)) if Kind::of(to) == Kind::Map => {
                    Some(fields(binder, ours, (0..ours.len()).collect(), theirs, mode)?)
                }
                (ours, theirs) => conversion(binder, ours, theirs, mode)?,
            };
            let Some(items) = items else { return Ok(None) };
            Box::new(move |values| {
                let given = values.as_list::<i32>();
                lists(given.offsets().clone(), items(given.values())?, given.nulls().cloned())
            })
        }
        (_, _, DataType::Struct(ours), DataType::Struct(theirs)) => {
            fields(binder, ours, by_name(ours, theirs)?, theirs, mode)?
        }
        (ours, theirs, ..) if ours == theirs => return if ours == Kind::Opaque { Err(refusal()) } else { Ok(None) },
        (Kind::Real, Kind::Int | Kind::Wide, ..) => {
            let first = conversion(binder, from, &DataType::Float64, mode)?;
            let steps: Vec<_> = first.into_iter().chain(conversion(binder, &DataType::Float64, to, mode)?).collect();
            Box::new(move |values| steps.iter().try_fold(values.clone(), |values, step| step(&values)))
        }
        (Kind::Int | Kind::Wide, _, _, DataType::Float16) if mode == Mode::Exact => {
            let to_real = conversion(binder, from, &DataType::Float32, mode)?.ok_or_else(refusal)?;
            Box::new(move |values| {
                let reals = to_real(values)?;
                let is_rounded = |real: &f32| f16::from_f32(*real).to_f32() != *real;
                let rounded = reals.as_primitive::<Float32Type>().iter().flatten().find(is_rounded);
                rounded.map_or(Ok(reals), |integer| Err(functions::would_change(integer)))
            })
        }
        (Kind::Instant, Kind::Timestamp, _, _) if mode == Mode::Exact && !zone(from, to)?.is_utc() => {
            return Err("its zone would be lost; say whose clock is meant, as in AT TIME ZONE 'UTC'".to_owned());
        }
        (ours, theirs, ..) => {
            let kernel = functions::find_cast(binder, ours, theirs, mode).ok_or_else(refusal)?;
            let zone = zone(from, to)?;
            Box::new(move |values| kernel(std::slice::from_ref(values), &Context { zone, or_null: mode == Mode::Try }))
        }
    }))
}

fn zone(from: &DataType, to: &DataType) -> Outcome<Zone> {
    functions::parse_zone(zone_of(from).or(zone_of(to)).map(Arc::as_ref))
}

/// For each field of `theirs`, the position of the one of `ours` with its name. None may be missing or left over.
fn by_name(ours: &Fields, theirs: &Fields) -> Outcome<Vec<usize>> {
    let mut sources = vec![None; theirs.len()];
    for (source, field) in ours.iter().enumerate() {
        let found = find(&Name::in_any_case(field.name()), theirs, "the struct")?;
        let position = theirs.iter().position(|other| Arc::ptr_eq(other, &found)).unwrap_or_default();
        if sources[position].replace(source).is_some() {
            return Err(format!("field `{}` is given twice", found.name()));
        }
    }
    let given = sources.into_iter().zip(theirs);
    given.map(|(source, field)| source.ok_or_else(|| format!("field `{}` is missing", field.name()))).collect()
}

fn fields(binder: &mut Binder, ours: &Fields, sources: Vec<usize>, theirs: &Fields, mode: Mode) -> Outcome<Conversion> {
    let step = |(source, field): (usize, &FieldRef)| {
        Ok((source, conversion(binder, ours[source].data_type(), field.data_type(), mode)?))
    };
    let (steps, theirs) = (sources.into_iter().zip(theirs).map(step).collect::<Outcome<Vec<_>>>()?, theirs.clone());
    Ok(Box::new(move |values| {
        let children = steps.iter().map(|(source, step)| {
            let child = values.as_struct().column(*source);
            step.as_ref().map_or_else(|| Ok(child.clone()), |step| step(child))
        });
        structs(&theirs, children.collect::<Outcome<_>>()?, values.nulls().cloned())
    }))
}
