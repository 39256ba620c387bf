//! Gives computed values the type of the column that will store them, or says why it cannot.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};

use super::bind::Binder;
use super::columns::find;
use super::convert::{Mode, convert};
use super::expr::Expr;
use super::syntax::Name;
use super::values::decimal::{Decimal, Rounding, power_of_ten};
use super::values::stored::store;
use super::values::types::{holds, item_of, list_of, retyped, scale_of, zone_of};
use super::values::{Kind, carriers};
use super::{Outcome, evaluate, failed};
use crate::schema::conform_column;

/// The fewest significant digits that a decimal keeps if a new column rounds it.
const MIN_ROUNDED_DIGITS: i32 = 6;

/// The new value of the column `target`.
pub(super) fn existing(binder: &mut Binder, sql: &str, target: &Field) -> Outcome<Expr> {
    let expr = binder.value(sql, zone_of(target.data_type()))?;
    let spells_a_number = spells_a_number(expr.data_type(), target.data_type());
    let converted = convert(binder, expr, target.data_type(), Mode::Exact).map_err(|cause| unfit(target, &cause))?;
    // Whoever sets text to `01067`, `+4930` or `2024-01-01` forgot the quotes, and does not want the number's value.
    let is_respelled = converted.constant().is_some() && converted.constant_text() != Some(sql.trim());
    if spells_a_number && (is_respelled || binder.has_padded_number) {
        return Err(unfit(target, "a number would not be stored as it is written; text goes in single quotes"));
    }
    Ok(converted)
}

/// As by `CAST`, but a number that is to be an integer must be one.
pub(super) fn cast(binder: &mut Binder, sql: &str, target: &Field) -> Outcome<Expr> {
    let expr = binder.value(sql, zone_of(target.data_type()))?;
    let is_number = |leaf: &DataType| Kind::of(leaf).is_number();
    let is_exact = holds(expr.data_type(), &is_number) && holds(target.data_type(), &is_number);
    let mode = if is_exact { Mode::Exact } else { Mode::Cast };
    convert(binder, expr, target.data_type(), mode).map_err(|cause| unfit(target, &cause))
}

/// Whether storing `source` in `target` turns a number into text, at any depth.
fn spells_a_number(source: &DataType, target: &DataType) -> bool {
    match (source, target) {
        (DataType::Struct(ours), DataType::Struct(theirs)) => ours.iter().any(|field| {
            let partner = find(&Name::in_any_case(field.name()), theirs, "the struct");
            partner.is_ok_and(|partner| spells_a_number(field.data_type(), partner.data_type()))
        }),
        _ if Kind::of(target) == Kind::List => spells_a_number(item_of(source), item_of(target)),
        _ => Kind::of(source).is_number() && Kind::of(target) == Kind::Text,
    }
}

/// The value of a new column, in the type that the column gets.
pub(super) fn new(binder: &mut Binder, sql: &str) -> Outcome<Expr> {
    let expr = binder.value(sql, None)?;
    let data_type = column_type(expr.data_type(), binder.names_decimals);
    let converted = convert(binder, expr, &data_type, Mode::Exact)?;
    if converted.as_column().is_some() || !holds(&data_type, &DataType::is_decimal) {
        return Ok(converted);
    }
    Expr::call(vec![converted], data_type.clone(), move |values| {
        check_places(&values[0], &data_type).map(|()| values[0].clone())
    })
}

/// Nobody chose a new column's scale, so rounding to it must leave [`MIN_ROUNDED_DIGITS`].
fn check_places(values: &ArrayRef, data_type: &DataType) -> Outcome<()> {
    match (Kind::of(data_type), data_type) {
        (Kind::Decimal, _) => {
            let (value, scale) = (carriers::Decimal::reader(values), scale_of(data_type));
            let is_lost = |value: &Decimal| {
                value.units_at(scale, Rounding::Nearest).is_some_and(|units| {
                    Some(units.wrapping_abs()) < power_of_ten(MIN_ROUNDED_DIGITS - 1)
                        && value.order(Decimal { units, scale }).is_ne()
                })
            };
            let lost = (0..values.len()).filter(|row| values.is_valid(*row)).map(value).find(is_lost);
            lost.map_or(Ok(()), |value| {
                Err(format!("{value} needs more than {scale} places; CAST it to decimal(p, s) or double"))
            })
        }
        (Kind::List | Kind::Map, _) => check_places(values.as_list::<i32>().values(), item_of(data_type)),
        (_, DataType::Struct(fields)) => {
            let mut children = values.as_struct().columns().iter().zip(fields);
            children.try_for_each(|(child, field)| check_places(child, field.data_type()))
        }
        _ => Ok(()),
    }
}

/// `0.5` is exact, but `n * 0.5` makes a column of floats.
fn column_type(data_type: &DataType, keeps_decimals: bool) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        _ if keeps_decimals || !holds(data_type, &DataType::is_decimal) => data_type.clone(),
        DataType::List(_) => list_of(column_type(item_of(data_type), false)),
        DataType::Struct(fields) => {
            DataType::Struct(retyped(fields, fields.iter().map(|field| column_type(field.data_type(), false))))
        }
        _ => DataType::Float64,
    }
}

pub(super) fn evaluate(expr: &Expr, batch: &RecordBatch, target: &Field) -> Outcome<ArrayRef> {
    let values = match expr.as_column().filter(|path| path.data_type() == target.data_type()) {
        Some(path) => path.extract(batch).map_err(failed)?,
        None => {
            let values =
                evaluate::each_row(expr, batch).map_err(|cause| format!("column `{}`: {cause}", target.name()))?;
            store(&values, target.data_type(), false).map_err(|cause| unfit(target, &cause))?
        }
    };
    conform_column(&values, target).map_err(failed)
}

fn unfit(target: &Field, cause: &str) -> String {
    format!("column `{}` is {} and cannot hold the value: {cause}", target.name(), target.data_type())
}
