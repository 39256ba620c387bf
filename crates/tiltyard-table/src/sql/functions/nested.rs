//! Making lists and structs, and taking them and maps apart. Items are counted from 1.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, UInt32Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, Fields};

use super::text::{joined, text_argument};
use super::{Entry, MANY, exactly, generic};
use crate::sql::bind::Binder;
use crate::sql::convert::{Mode, beside, convert, unify};
use crate::sql::expr::Expr;
use crate::sql::syntax::Name;
use crate::sql::values::Kind;
use crate::sql::values::carriers::{Int, Rows, Text, lists, position, spread, structs};
use crate::sql::values::order::items_at;
use crate::sql::values::types::{item_of, list_of};
use crate::sql::{Outcome, failed};

/// The most items that a function makes for one batch of rows.
const MAX_ITEMS: usize = 1 << 27;

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["make_array"], 0..=MANY, make_array),
    generic(&["named_struct"], 2..=MANY, named_struct),
    generic(&["[]", "array_element"], 2..=2, subscript),
    generic(&["[:]", "array_slice"], 3..=3, slice),
    generic(&["array_length"], 1..=2, |binder, mut operands| {
        let is_first = |dimension: &Expr| dimension.constant() == Some(&Int::one(1));
        match operands.get(1).is_none_or(is_first) {
            true => length(binder, operands.remove(0)),
            false => Err("`array_length` is not supported with a dimension other than 1".to_owned()),
        }
    }),
    generic(&["cardinality"], 1..=1, |binder, mut list| match Kind::of(item_of(list[0].data_type())) {
        // Other engines count the innermost items.
        Kind::List => Err("`cardinality` is not supported for lists of lists; `array_length` counts those".to_owned()),
        _ => length(binder, list.remove(0)),
    }),
    generic(&["empty", "array_empty"], 1..=1, |binder, mut list| {
        let sides = vec![length(binder, list.remove(0))?, Expr::value(Int::one(0), DataType::Int64)];
        binder.call("=", sides)
    }),
    generic(&["array_concat", "array_cat"], 1..=MANY, concat),
    generic(&["array_append"], 2..=2, |binder, operands| extend(binder, operands, 1)),
    generic(&["array_prepend"], 2..=2, |binder, operands| extend(binder, operands, 0)),
    generic(&["array_to_string"], 2..=2, to_string),
    strict!("string_to_array"(s: Text, separator: Text) -> List = match (s, separator) {
        ("", _) => Vec::new(),
        (_, "") => vec![Some(s)],
        _ => s.split(separator).map(Some).collect(),
    }),
    generic(&["map_keys"], 1..=1, |_, mut map| half_of_map(map.remove(0), 0)),
    generic(&["map_values"], 1..=1, |_, mut map| half_of_map(map.remove(0), 1)),
];

pub(super) fn list_argument(binder: &mut Binder, expr: Expr) -> Outcome<Expr> {
    match expr.kind() {
        Kind::List => Ok(expr),
        Kind::Null => convert(binder, expr, &list_of(DataType::Null), Mode::Exact),
        _ => Err(format!("expected a list, found {}", expr.describe())),
    }
}

fn integer_argument(binder: &mut Binder, expr: Expr) -> Outcome<Expr> {
    match expr.kind() {
        Kind::Int | Kind::Null => convert(binder, expr, &DataType::Int64, Mode::Exact),
        _ => Err(format!("a position in a list must be an integer, and not {}", expr.describe())),
    }
}

/// Lists of the items that `pick` chooses for each row, by their source and their position in it.
pub(super) fn gather<I>(rows: &Rows, sources: &[&dyn Array], pick: impl Fn(usize) -> I) -> Outcome<ArrayRef>
where
    I: IntoIterator<Item = (usize, usize)>,
{
    let (mut picks, mut ends) = (Vec::new(), vec![0]);
    let nulls = rows.compute(
        |row| Ok(Some(pick(row))),
        |_, items| {
            picks.extend(items.into_iter().flatten());
            ends.push(picks.len() as i32);
            if picks.len() > MAX_ITEMS {
                Err(format!("one batch's lists would pass {MAX_ITEMS} items"))
            } else {
                Ok(())
            }
        },
    )?;
    lists(OffsetBuffer::new(ends.into()), interleave(sources, &picks).map_err(failed)?, nulls)
}

/// For each row, the item at a position among `items`, or NULL.
pub(super) fn pick(rows: &Rows, items: &dyn Array, position: impl Fn(usize) -> Option<usize>) -> Outcome<ArrayRef> {
    let is_present = |row: &usize| rows.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
    let positions = (0..rows.len).map(|row| Some(position(Some(row).filter(is_present)?)? as u32));
    if items.is_empty() {
        return Ok(new_null_array(items.data_type(), rows.len));
    }
    take(items, &positions.collect::<UInt32Array>(), None).map_err(failed)
}

pub(super) fn make_array(binder: &mut Binder, items: Vec<Expr>) -> Outcome<Expr> {
    let (items, item_type) = unify(binder, items, "a list")?;
    Expr::call(items, list_of(item_type), |items| {
        let none = NullArray::new(0);
        let sources: Vec<&dyn Array> =
            if items.is_empty() { vec![&none] } else { items.iter().map(AsRef::as_ref).collect() };
        gather(&Rows::all(items), &sources, |row| items.iter().map(move |item| position(item)(row)).enumerate())
    })
}

fn named_struct(_: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let (mut fields, mut values) = (Vec::<Field>::new(), Vec::new());
    let mut names = HashSet::new();
    for pair in operands.chunks(2) {
        let (Some(name), [_, value]) = (pair[0].constant_text(), pair) else {
            return Err("named_struct takes names in single quotes, each with a value after it".to_owned());
        };
        if !names.insert(name) {
            return Err(format!("field `{name}` is given twice"));
        }
        fields.push(Field::new(name, value.data_type().clone(), true));
        values.push(value.clone());
    }
    let fields = Fields::from(fields);
    Expr::call(values, DataType::Struct(fields.clone()), move |values| {
        let len = Rows::all(values).len;
        structs(&fields, values.iter().map(|value| spread(value, len)).collect::<Outcome<_>>()?, None)
    })
}

/// A position below zero counts from the end.
fn index(items: &Range<usize>, position: i64) -> i64 {
    if position < 0 { position + items.len() as i64 } else { position - 1 }
}

fn subscript(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [container, key] = exactly(operands)?;
    if let (Kind::Struct, Some(name)) = (container.kind(), key.constant_text()) {
        return binder.field(container, &Name::exact(name));
    }
    if container.kind() == Kind::Map {
        let found = binder.call("array_position", vec![half_of_map(container.clone(), 0)?, key])?;
        return subscript(binder, vec![half_of_map(container, 1)?, found]);
    }
    let list = list_argument(binder, container)?;
    let item_type = item_of(list.data_type()).clone();
    Expr::call(vec![list, integer_argument(binder, key)?], item_type, |operands| {
        let (lists, position) = (operands[0].as_list::<i32>(), Int::reader(&operands[1]));
        pick(&Rows::complete(operands), lists.values(), |row| {
            let mut items = items_at(lists, row);
            items.nth(index(&items, position(row)).try_into().ok()?)
        })
    })
}

fn slice(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [list, first, last] = exactly(operands)?;
    let operands =
        vec![list_argument(binder, list)?, integer_argument(binder, first)?, integer_argument(binder, last)?];
    let data_type = list_of(item_of(operands[0].data_type()).clone());
    Expr::call(operands, data_type, |operands| {
        let (lists, first, last) = (operands[0].as_list::<i32>(), Int::reader(&operands[1]), Int::reader(&operands[2]));
        gather(&Rows::complete(operands), &[lists.values()], |row| {
            let items = items_at(lists, row);
            let wanted = index(&items, first(row))..=index(&items, last(row));
            items.zip(0..).filter(move |(_, index)| wanted.contains(index)).map(|(item, _)| (0, item))
        })
    })
}

fn length(binder: &mut Binder, list: Expr) -> Outcome<Expr> {
    let list = if list.kind() == Kind::Map { list } else { list_argument(binder, list)? };
    Expr::call(vec![list], DataType::Int64, |list| {
        Int::collect(&Rows::complete(list), |row| Ok(Some(items_at(list[0].as_list(), row).len() as i64)))
    })
}

/// NULL counts as an empty list, unless all are NULL.
fn concat(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let operands = operands.into_iter().map(|list| list_argument(binder, list)).collect::<Outcome<_>>()?;
    let (operands, data_type) = unify(binder, operands, "array_concat")?;
    Expr::call(operands, list_of(item_of(&data_type).clone()), |operands| {
        let lists: Vec<_> = operands.iter().map(|lists| lists.as_list::<i32>()).collect();
        let mut rows = Rows::all(operands);
        rows.nulls =
            Some((0..rows.len).map(|row| lists.iter().any(|list| list.is_valid(position(*list)(row)))).collect());
        gather(&rows, &lists.iter().map(|list| list.values().as_ref()).collect::<Vec<_>>(), |row| {
            lists.iter().enumerate().flat_map(move |(source, list)| items_at(list, row).map(move |item| (source, item)))
        })
    })
}

/// Joins a list and the item that is the operand at `item`, in the order of the operands.
fn extend(binder: &mut Binder, operands: Vec<Expr>, item: usize) -> Outcome<Expr> {
    let list = list_argument(binder, operands[1 - item].clone())?;
    let value = beside(binder, operands[item].clone(), item_of(list.data_type()))?;
    let (mut parts, single) = (vec![list], make_array(binder, vec![value])?);
    parts.insert(item, single);
    concat(binder, parts)
}

fn to_string(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [list, separator] = exactly(operands)?;
    let list = list_argument(binder, list)?;
    let texts = convert(binder, list, &list_of(DataType::Utf8), Mode::Cast)?;
    Expr::call(vec![texts, text_argument(binder, separator, "array_to_string")?], DataType::Utf8, |operands| {
        let (lists, separator) = (operands[0].as_list::<i32>(), Text::reader(&operands[1]));
        let texts = lists.values().as_string::<i32>();
        Text::collect(&Rows::complete(operands), |row| {
            let present = items_at(lists, row).filter(|item| texts.is_valid(*item)).map(|item| texts.value(item));
            joined(present.collect(), separator(row)).map(Some)
        })
    })
}

/// The list of a map's keys (0) or values (1).
fn half_of_map(map: Expr, half: usize) -> Outcome<Expr> {
    let data_type = match item_of(map.data_type()) {
        DataType::Struct(pair) if map.kind() == Kind::Map && pair.len() == 2 => list_of(pair[half].data_type().clone()),
        _ => return Err(format!("expected a map, found {}", map.describe())),
    };
    Expr::call(vec![map], data_type, move |map| {
        let maps = map[0].as_list::<i32>();
        lists(maps.offsets().clone(), maps.values().as_struct().column(half).clone(), maps.nulls().cloned())
    })
}
