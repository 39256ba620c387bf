//! Searching and sorting the items of lists, which compare as single values do.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::DataType;

use super::nested::{gather, list_and_item, list_argument, pick};
use super::{Entry, exactly, generic};
use crate::sql::Outcome;
use crate::sql::bind::Binder;
use crate::sql::convert::unify;
use crate::sql::expr::Expr;
use crate::sql::values::carriers::{Bool, Int, Rows};
use crate::sql::values::order::{Comparator, comparator, is_ordered, items_at};
use crate::sql::values::types::{item_of, list_of};

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["array_has", "array_contains"], 2..=2, |binder, operands| {
        search(binder, operands, DataType::Boolean, |found| {
            Bool::collect(&Rows::complete(found.operands), |row| Ok(Some(found.first(row).is_some())))
        })
    }),
    generic(&["= ANY"], 2..=2, |binder, mut operands| {
        operands.reverse();
        search(binder, operands, DataType::Boolean, equals_any)
    }),
    generic(&["array_position"], 2..=2, |binder, operands| {
        search(binder, operands, DataType::Int64, |found| {
            Int::collect(&found.rows(), |row| {
                Ok(found.first(row).map(|item| (item - found.items(row).start) as i64 + 1))
            })
        })
    }),
    generic(&["array_remove", "array_remove_all"], 2..=2, remove),
    generic(&["array_has_any"], 2..=2, |binder, operands| overlap(binder, operands, false)),
    generic(&["array_has_all"], 2..=2, |binder, operands| overlap(binder, operands, true)),
    generic(&["array_reverse"], 1..=1, |binder, list| rearrange(binder, list, |items, _| items.reverse())),
    generic(&["array_sort"], 1..=1, |binder, list| rearrange(binder, list, |items, order| sort(items, order))),
    generic(&["array_distinct"], 1..=1, |binder, list| {
        rearrange(binder, list, |items, order| {
            sort(items, order);
            items.dedup_by(|one, other| order(*one, *other).is_eq());
            items.sort_unstable();
        })
    }),
    generic(&["array_min"], 1..=1, |binder, list| extreme(binder, list, Ordering::Less)),
    generic(&["array_max"], 1..=1, |binder, list| extreme(binder, list, Ordering::Greater)),
];

fn ordered_list(binder: &mut Binder, expr: Expr) -> Outcome<(Expr, DataType)> {
    let list = list_argument(binder, expr)?;
    let item = item_of(list.data_type()).clone();
    if is_ordered(&item) { Ok((list, item)) } else { Err(format!("cannot compare the items of {}", list.describe())) }
}

/// A value, and the list in which it is sought. NULL is found where the list has one.
struct Search<'a> {
    operands: &'a [ArrayRef],
    lists: &'a ListArray,
    order: Comparator<'a>,
}

impl Search<'_> {
    fn rows(&self) -> Rows {
        Rows::all(self.operands).having(&self.operands[0])
    }

    fn items(&self, row: usize) -> Range<usize> {
        items_at(self.lists, row)
    }

    fn first(&self, row: usize) -> Option<usize> {
        self.items(row).find(|item| (self.order)(*item, row).is_eq())
    }
}

fn search(
    binder: &mut Binder,
    operands: Vec<Expr>,
    result: DataType,
    answer: fn(&Search) -> Outcome<ArrayRef>,
) -> Outcome<Expr> {
    let [list, item] = exactly(operands)?;
    let operands = list_and_item(binder, list, item)?;
    let (_, item_type) = ordered_list(binder, operands[0].clone())?;
    Expr::call(operands, result, move |operands| {
        let lists = operands[0].as_list::<i32>();
        answer(&Search { operands, lists, order: comparator(&item_type, lists.values(), &operands[1]) })
    })
}

/// As `IN` does, this gives NULL where a NULL might have been the value.
fn equals_any(found: &Search) -> Outcome<ArrayRef> {
    let (values, items) = (Rows::complete(found.operands).nulls, found.lists.values().logical_nulls());
    Bool::collect(&found.rows(), |row| {
        let is_known = values.as_ref().is_none_or(|values| values.is_valid(row));
        let is_doubtful = |item| !is_known || items.as_ref().is_some_and(|items| items.is_null(item));
        let is_found = is_known && found.first(row).is_some();
        Ok((is_found || !found.items(row).any(is_doubtful)).then_some(is_found))
    })
}

fn remove(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [list, item] = exactly(operands)?;
    let operands = list_and_item(binder, list, item)?;
    let data_type = operands[0].data_type().clone();
    search(binder, operands, data_type, |found| {
        let others = |row| found.items(row).filter(move |item| (found.order)(*item, row).is_ne()).map(|item| (0, item));
        gather(&found.rows(), &[found.lists.values()], others)
    })
}

/// Whether the first list has any item of the second, or all. A NULL is in no list.
fn overlap(binder: &mut Binder, operands: Vec<Expr>, needs_all: bool) -> Outcome<Expr> {
    let operands = operands.into_iter().map(|list| list_argument(binder, list)).collect::<Outcome<_>>()?;
    let (operands, _) = unify(binder, operands, "a search in a list")?;
    let (_, item_type) = ordered_list(binder, operands[0].clone())?;
    Expr::call(operands, DataType::Boolean, move |operands| {
        let (held, sought) = (operands[0].as_list::<i32>(), operands[1].as_list::<i32>());
        let (order, nulls) = (comparator(&item_type, held.values(), sought.values()), sought.values().logical_nulls());
        Bool::collect(&Rows::complete(operands), |row| {
            let is_value = |item| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(item));
            let is_held = |item| is_value(item) && items_at(held, row).any(|ours| order(ours, item).is_eq());
            Ok(Some(if needs_all { items_at(sought, row).all(is_held) } else { items_at(sought, row).any(is_held) }))
        })
    })
}

fn sort(items: &mut [usize], order: &Comparator) {
    items.sort_by(|one, other| order(*one, *other));
}

fn rearrange(binder: &mut Binder, mut list: Vec<Expr>, change: fn(&mut Vec<usize>, &Comparator)) -> Outcome<Expr> {
    let (list, item_type) = ordered_list(binder, list.remove(0))?;
    Expr::call(vec![list], list_of(item_type.clone()), move |list| {
        let lists = list[0].as_list::<i32>();
        let order = comparator(&item_type, lists.values(), lists.values());
        gather(&Rows::complete(list), &[lists.values()], |row| {
            let mut items = items_at(lists, row).collect();
            change(&mut items, &order);
            items.into_iter().map(|item| (0, item))
        })
    })
}

fn extreme(binder: &mut Binder, mut list: Vec<Expr>, wanted: Ordering) -> Outcome<Expr> {
    let (list, item_type) = ordered_list(binder, list.remove(0))?;
    Expr::call(vec![list], item_type.clone(), move |list| {
        let (lists, items) = (list[0].as_list::<i32>(), list[0].as_list::<i32>().values());
        let order = comparator(&item_type, items, items);
        let better = |best, rival| if order(best, rival) == wanted { best } else { rival };
        pick(&Rows::complete(list), items, |row| {
            items_at(lists, row).filter(|item| items.is_valid(*item)).reduce(better)
        })
    })
}
