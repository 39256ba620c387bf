//! Searching and sorting the items of lists, which compare as single values do.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::DataType;

use super::compare::{is_in, suit, suited};
use super::nested::{gather, list_argument, pick};
use super::{Entry, exactly, generic};
use crate::sql::Outcome;
use crate::sql::bind::Binder;
use crate::sql::convert::{Mode, convert, meet};
use crate::sql::expr::Expr;
use crate::sql::values::carriers::{Bool, Int, Rows};
use crate::sql::values::order::{Comparator, comparator, is_ordered, items_at};
use crate::sql::values::types::{common, item_of, list_of};

pub(super) const SEARCHES: &[Entry] = &[
    generic(&["array_has", "array_contains", "list_has", "list_contains"], 2..=2, |binder, operands| {
        search(binder, operands, DataType::Boolean, |found| {
            Bool::collect(&Rows::complete(found.operands), |row| Ok(Some(found.first(row).is_some())))
        })
    }),
    generic(&["= ANY"], 2..=2, |binder, mut operands| {
        if let Some(items) = operands[1].constant_items() {
            return is_in(binder, operands.into_iter().take(1).chain(items).collect());
        }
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
];

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["array_reverse"], 1..=1, |binder, list| rearrange(binder, list, |items, _| items.reverse())),
    generic(&["array_sort"], 1..=1, |binder, list| rearrange(binder, list, |items, order| sort(items, order))),
    generic(&["array_distinct"], 1..=1, |binder, list| {
        rearrange(binder, list, |items, order| {
            sort_distinct(items, order);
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
    /// See [`sorted_items`].
    sorted: Option<&'a [usize]>,
}

impl Search<'_> {
    fn rows(&self) -> Rows {
        Rows::all(self.operands).having(&self.operands[0])
    }

    fn items(&self, row: usize) -> Range<usize> {
        items_at(self.lists, row)
    }

    fn first(&self, row: usize) -> Option<usize> {
        find(self.items(row), self.sorted, |item| (self.order)(item, row))
    }
}

/// Where the distinct items of a constant list lie, in the order of their values, so that no row need read them all.
fn sorted_items(list: &Expr) -> Option<Vec<usize>> {
    let lists = list.constant()?.as_list::<i32>();
    let mut items = items_at(lists, 0).collect();
    sort_distinct(&mut items, &comparator(item_of(list.data_type()), lists.values(), lists.values()));
    Some(items)
}

/// The first of `items` that `order` calls equal.
fn find(mut items: Range<usize>, sorted: Option<&[usize]>, order: impl Fn(usize) -> Ordering) -> Option<usize> {
    match sorted {
        Some(sorted) => sorted.binary_search_by(|item| order(*item)).ok().map(|found| sorted[found]),
        None => items.find(|item| order(*item).is_eq()),
    }
}

/// A list and a value, read and converted as `=` would the value and an item.
fn comparable(binder: &mut Binder, list: Expr, item: Expr) -> Outcome<Vec<Expr>> {
    let list = list_argument(binder, list)?;
    let item = suit(binder, item, item_of(list.data_type()), list.constant().is_some())?;
    let list = suit(binder, list, &list_of(item.data_type().clone()), item.constant().is_some())?;
    let clash = || format!("cannot mix the items of {} with {}; use CAST", list.describe(), item.describe());
    let shared = common(item_of(list.data_type()), item.data_type()).ok_or_else(clash)?;
    Ok(vec![
        convert(binder, list, &list_of(shared.clone()), Mode::Exact)?,
        convert(binder, item, &shared, Mode::Exact)?,
    ])
}

fn search(
    binder: &mut Binder,
    operands: Vec<Expr>,
    result: DataType,
    answer: fn(&Search) -> Outcome<ArrayRef>,
) -> Outcome<Expr> {
    let [list, item] = exactly(operands)?;
    let operands = comparable(binder, list, item)?;
    search_among(binder, operands, result, answer)
}

/// The first two `operands` are [`comparable`].
fn search_among(
    binder: &mut Binder,
    operands: Vec<Expr>,
    result: DataType,
    answer: fn(&Search) -> Outcome<ArrayRef>,
) -> Outcome<Expr> {
    let (_, item_type) = ordered_list(binder, operands[0].clone())?;
    let sorted = sorted_items(&operands[0]);
    Expr::call(operands, result, move |operands| {
        let lists = operands[0].as_list::<i32>();
        let order = comparator(&item_type, lists.values(), &operands[1]);
        answer(&Search { operands, lists, order, sorted: sorted.as_deref() })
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

/// The items that stay are those of the list as it was given, and not as it was converted to be compared.
fn remove(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let [list, item] = exactly(operands)?;
    let given = list_argument(binder, list)?;
    let data_type = list_of(item_of(given.data_type()).clone());
    let mut operands = comparable(binder, given.clone(), item)?;
    if !given.is_same(&operands[0]) {
        operands.push(given);
    }
    search_among(binder, operands, data_type, |found| {
        let given = found.operands.get(2).map_or(found.lists, |given| given.as_list());
        gather(&found.rows(), &[given.values()], |row| {
            let pairs = found.items(row).zip(items_at(given, row));
            pairs.filter(move |(compared, _)| (found.order)(*compared, row).is_ne()).map(|(_, item)| (0, item))
        })
    })
}

/// Whether the first list has any item of the second, or all. A NULL is in no list.
fn overlap(binder: &mut Binder, operands: Vec<Expr>, needs_all: bool) -> Outcome<Expr> {
    let operands = operands.into_iter().map(|list| list_argument(binder, list)).collect::<Outcome<_>>()?;
    let operands = suited(binder, exactly(operands)?)?;
    let (mut operands, _) = meet(binder, operands.into(), "a search in a list", Mode::Exact)?;
    if !needs_all && operands[1].constant().is_some() {
        operands.reverse();
    }
    let (sorted_held, sorted_sought) = (sorted_items(&operands[0]), sorted_items(&operands[1]));
    let (_, item_type) = ordered_list(binder, operands[0].clone())?;
    Expr::call(operands, DataType::Boolean, move |operands| {
        let (held, sought) = (operands[0].as_list::<i32>(), operands[1].as_list::<i32>());
        let (order, nulls) = (comparator(&item_type, held.values(), sought.values()), sought.values().logical_nulls());
        Bool::collect(&Rows::complete(operands), |row| {
            let is_value = |item| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(item));
            let place = |item| find(items_at(held, row), sorted_held.as_deref(), |ours| order(ours, item));
            let is_held = |item| is_value(item) && place(item).is_some();
            Ok(Some(match &sorted_sought {
                _ if !needs_all => items_at(sought, row).any(is_held),
                Some(distinct) => distinct.iter().copied().all(is_held),
                None => items_at(sought, row).all(is_held),
            }))
        })
    })
}

fn sort(items: &mut [usize], order: &Comparator) {
    items.sort_by(|one, other| order(*one, *other));
}

/// Of equal items, the first stays.
fn sort_distinct(items: &mut Vec<usize>, order: &Comparator) {
    sort(items, order);
    items.dedup_by(|one, other| order(*one, *other).is_eq());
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
