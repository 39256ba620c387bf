//! Comparisons, `IN` and `BETWEEN`. They compare values, so neither side is rounded to suit the other, except that a
//! constant takes the width of a float, and a decimal beside a float is one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{concat, or_kleene};
use arrow::datatypes::DataType;

use super::nested::make_array;
use super::{Entry, MANY, exactly, generic, parse_zone};
use crate::sql::bind::Binder;
use crate::sql::condition::{Condition, Key};
use crate::sql::convert::{Mode, convert, meet, nearest, read_as_written};
use crate::sql::expr::{Expr, Node};
use crate::sql::values::Kind;
use crate::sql::values::carriers::{self, Rows};
use crate::sql::values::order::{Comparison, comparator, is_ordered};
use crate::sql::values::types::{carrier, common, item_of, plain, zone_of};
use crate::sql::{ColumnPath, Outcome, failed};

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["=", "=="], 2..=2, |binder, sides| compare(binder, Comparison::Equal, exactly(sides)?)),
    generic(&["!=", "<>"], 2..=2, |binder, sides| compare(binder, Comparison::Equal, exactly(sides)?)?.negated()),
    generic(&["<"], 2..=2, |binder, sides| compare(binder, Comparison::Less, exactly(sides)?)),
    generic(&["<="], 2..=2, |binder, sides| compare(binder, Comparison::AtMost, exactly(sides)?)),
    generic(&[">"], 2..=2, |binder, sides| compare(binder, Comparison::Greater, exactly(sides)?)),
    generic(&[">="], 2..=2, |binder, sides| compare(binder, Comparison::AtLeast, exactly(sides)?)),
    generic(&["IS DISTINCT FROM"], 2..=2, is_distinct),
    generic(&["BETWEEN"], 3..=3, between),
    generic(&["IN"], 1..=MANY, is_in),
];

// The ways in which values are compared, each of which the differential test must try for every kind.
const COMPUTED: &str = "compare computed";
const STORED: &str = "compare stored";
const LOOKED_UP: &str = "look up";

pub(super) fn accepted() -> impl Iterator<Item = String> {
    use Kind::*;
    let kinds = [Bool, Int, Wide, Decimal, Real, Double, Text, Bytes, Date, Timestamp, Instant, Time, Interval, List];
    let pairs = [COMPUTED, STORED, LOOKED_UP].into_iter().flat_map(move |way| kinds.map(|kind| (way, kind)));
    pairs.filter(|pair| *pair != (STORED, List)).map(|(way, kind)| format!("{way} {kind}"))
}

pub(super) fn compare(binder: &mut Binder, comparison: Comparison, [left, right]: [Expr; 2]) -> Outcome<Expr> {
    if left.constant().is_some() && right.constant().is_none() {
        return compare(binder, comparison.mirrored(), [right, left]);
    }
    let [left, right] = suited(binder, [left, right])?;
    if let Some(test) = test_column(binder, &left, comparison, &right) {
        return test;
    }
    let (sides, shared) = align(binder, left, right)?;
    binder.note(|| format!("{COMPUTED} {}", Kind::of(&shared)));
    Expr::call(sides, DataType::Boolean, move |sides| Ok(Arc::new(comparison.of(&shared, &sides[0], &sides[1])?)))
}

fn is_distinct(binder: &mut Binder, sides: Vec<Expr>) -> Outcome<Expr> {
    let [left, right] = suited(binder, exactly(sides)?)?;
    let (sides, shared) = align(binder, left, right)?;
    Expr::call(sides, DataType::Boolean, move |sides| {
        let order = comparator(&shared, &sides[0], &sides[1]);
        carriers::Bool::collect(&Rows::all(sides), |row| Ok(Some(order(row, row).is_ne())))
    })
}

fn between(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [subject, low, high] = exactly(operands)?;
    let from = compare(binder, Comparison::AtLeast, [subject.clone(), low])?;
    Expr::condition(Node::All(vec![from, compare(binder, Comparison::AtMost, [subject, high])?]))
}

/// The `OR` of an equality with each item, in which constants that meet the subject in one way share one lookup.
pub(super) fn is_in(binder: &mut Binder, mut items: Vec<Expr>) -> Outcome<Expr> {
    let subject = items.remove(0);
    if items.is_empty() {
        return Err("the list after IN is empty".to_owned());
    }
    let (mut tests, mut others) = (Vec::new(), Vec::new());
    let mut groups: Vec<(Kind, Expr, Vec<ArrayRef>)> = Vec::new();
    for item in items {
        if item.constant().is_none() || subject.constant().is_some() {
            others.push(compare(binder, Comparison::Equal, [subject.clone(), item])?);
            continue;
        }
        let [subject, item] = suited(binder, [subject.clone(), item])?;
        if let Some(test) = test_column(binder, &subject, Comparison::Equal, &item) {
            tests.push(test?);
            continue;
        }
        let kind = item.kind();
        let (sides, shared) = align(binder, subject, item)?;
        let [subject, item] = exactly(sides)?;
        let is_alike =
            |group: &&mut (Kind, Expr, _)| group.0 == kind && (group.1.data_type() == &shared || kind != Kind::List);
        match groups.iter_mut().find(is_alike) {
            Some((.., values)) => values.extend(item.constant().cloned()),
            None => groups.push((kind, subject, item.constant().into_iter().cloned().collect())),
        }
    }
    for (_, subject, values) in groups {
        binder.note(|| format!("{LOOKED_UP} {}", subject.kind()));
        tests.push(look_up(subject, &values)?);
    }
    let (computed, tested): (Vec<_>, Vec<_>) = others.into_iter().partition(Expr::computes);
    let computed = (!computed.is_empty()).then(|| any_of_all(computed)).transpose()?;
    any(computed.into_iter().chain(tests).chain(tested).collect())
}

/// `OR` that computes every operand, so that whether one fails does not depend on their order.
fn any_of_all(operands: Vec<Expr>) -> Outcome<Expr> {
    Expr::call(operands, DataType::Boolean, |values| {
        let len = Rows::all(values).len;
        let or = |any, next| or_kleene(&any, carriers::spread(next, len)?.as_boolean()).map_err(failed);
        Ok(Arc::new(values.iter().try_fold(BooleanArray::from(vec![false; len]), or)?))
    })
}

/// `OR`, with neighbouring equalities on one column as one lookup.
pub(super) fn any(operands: Vec<Expr>) -> Outcome<Expr> {
    fn keys_of(expr: &Expr) -> Option<(&ColumnPath, &[Key])> {
        if let Node::Test(column, Condition::Among(keys, _)) = expr.node() { Some((column, keys)) } else { None }
    }
    let share_a_column = |one: &Expr, next: &Expr| keys_of(one).zip(keys_of(next)).is_some_and(|(a, b)| a.0 == b.0);
    let merge = |run: &[Expr]| match keys_of(&run[0]).filter(|_| run.len() > 1) {
        Some((column, _)) => {
            let keys = run.iter().filter_map(keys_of).flat_map(|(_, keys)| keys).cloned().collect();
            Expr::condition(Node::Test(column.clone(), Condition::among(keys)))
        }
        None => Ok(run[0].clone()),
    };
    let mut merged = operands.chunk_by(share_a_column).map(merge).collect::<Outcome<Vec<_>>>()?;
    if merged.len() == 1 { Ok(merged.remove(0)) } else { Expr::condition(Node::Any(merged)) }
}

/// Whether a computed `subject` is among `values`, which are carriers of its type.
fn look_up(subject: Expr, values: &[ArrayRef]) -> Outcome<Expr> {
    let (data_type, kind) = (subject.data_type().clone(), subject.kind());
    if matches!(kind, Kind::Int | Kind::Text) {
        let keys = values.iter().flat_map(|value| {
            match Condition::fit(&carrier(&data_type), Comparison::Equal, value, kind) {
                Some(Condition::Among(keys, _)) => keys,
                _ => Vec::new(),
            }
        });
        let among = Condition::among(keys.collect());
        return Expr::call(vec![subject], DataType::Boolean, move |subject| Ok(Arc::new(among.evaluate(&subject[0])?)));
    }
    let values = concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(failed)?;
    let mut sorted: Vec<usize> = (0..values.len()).collect();
    {
        let order = comparator(&data_type, &values, &values);
        sorted.sort_unstable_by(|one, other| order(*one, *other));
    }
    let otherwise = (values.logical_null_count() == 0).then_some(false);
    Expr::call(vec![subject], DataType::Boolean, move |subject| {
        let order = comparator(&data_type, &values, &subject[0]);
        let find = |row| sorted.binary_search_by(|value| order(*value, row)).map_or(otherwise, |_| Some(true));
        carriers::Bool::collect(&Rows::complete(subject), |row| Ok(find(row)))
    })
}

/// Each side, read as the other suggests.
pub(super) fn suited(binder: &mut Binder, [left, right]: [Expr; 2]) -> Outcome<[Expr; 2]> {
    let left = suit(binder, left, right.data_type(), right.constant().is_some())?;
    let right = suit(binder, right, left.data_type(), left.constant().is_some())?;
    Ok([left, right])
}

/// Reads `side` as its peer suggests: text as a time or as bytes, a number at a float's width, a day in a zone.
pub(super) fn suit(binder: &mut Binder, side: Expr, peer_type: &DataType, peer_is_constant: bool) -> Outcome<Expr> {
    let peer_type = plain(peer_type);
    match (side.kind(), Kind::of(peer_type)) {
        (Kind::List, Kind::List) if item_of(side.data_type()) != item_of(peer_type) => {
            let Some(items) = side.constant_items() else { return Ok(side) };
            let items = items.into_iter().map(|item| suit(binder, item, item_of(peer_type), peer_is_constant));
            let items = items.collect::<Outcome<_>>()?;
            make_array(binder, items)
        }
        (Kind::Text, theirs) if theirs.is_moment() => {
            let moment = match read_as_written(binder, side, peer_type)? {
                text if text.kind() == Kind::Text => {
                    let target = theirs.max(Kind::Timestamp).result_type(&[peer_type], &binder.zone);
                    convert(binder, text, &target, Mode::Exact)?
                }
                moment => moment,
            };
            suit(binder, moment, peer_type, peer_is_constant)
        }
        (Kind::Text, Kind::Time | Kind::Interval | Kind::Bytes) => convert(binder, side, peer_type, Mode::Exact),
        (Kind::Date | Kind::Timestamp, Kind::Instant) if side.constant().is_some() => {
            convert(binder, side, peer_type, Mode::Exact)
        }
        (ours, theirs) if ours.is_number() && theirs.is_float() && side.constant().is_some() && !peer_is_constant => {
            let rounded = nearest(binder, side.clone(), peer_type);
            rounded.or_else(|_beyond_that_width| convert(binder, side, &DataType::Float64, Mode::Cast))
        }
        _ => Ok(side),
    }
}

fn test_column(binder: &mut Binder, column: &Expr, comparison: Comparison, constant: &Expr) -> Option<Outcome<Expr>> {
    let (path, value) = (column.as_column()?, constant.constant()?);
    // Only in UTC does a time on the wall have the same count as its instant.
    if constant.kind() == Kind::Instant && column.kind() != Kind::Instant {
        parse_zone(zone_of(constant.data_type()).map(Arc::as_ref)).ok().filter(|zone| zone.is_utc())?;
    }
    let condition = Condition::fit(path.data_type(), comparison, value, constant.kind())?;
    binder.note(|| format!("{STORED} {}", column.kind()));
    Some(binder.charge(constant).and_then(|()| Expr::condition(Node::Test(path.clone(), condition))))
}

/// The sides in one type, in which they compare as they should.
fn align(binder: &mut Binder, left: Expr, right: Expr) -> Outcome<(Vec<Expr>, DataType)> {
    let (ours, theirs) = (left.kind(), right.kind());
    if ours.min(theirs).is_integer() && ours.max(theirs).is_float() {
        let sides = [left, right].into_iter().map(|side| binder.call("HALVES", vec![side]));
        return Ok((sides.collect::<Outcome<_>>()?, DataType::UInt64));
    }
    if !common(left.data_type(), right.data_type()).is_some_and(|shared| is_ordered(&shared)) {
        return Err(format!(
            "cannot compare {} with {}; use CAST or change the quotes",
            left.describe(),
            right.describe()
        ));
    }
    meet(binder, vec![left, right], "a comparison", Mode::Exact)
}
