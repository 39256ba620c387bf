//! Three-valued logic, and the functions that choose among values.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{interleave, is_null};
use arrow::datatypes::DataType;

use super::compare::{any, compare};
use super::{Entry, MANY, exactly, generic};
use crate::sql::bind::Binder;
use crate::sql::condition::Condition;
use crate::sql::convert::unify;
use crate::sql::expr::{Expr, Node};
use crate::sql::values::Kind;
use crate::sql::values::carriers::{Rows, position};
use crate::sql::values::order::{Comparison, comparator, is_ordered};
use crate::sql::{Outcome, failed};

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["AND"], 2..=MANY, |_, operands| Expr::condition(Node::All(booleans(operands, "an operand of AND")?))),
    generic(&["OR"], 2..=MANY, |_, operands| any(booleans(operands, "an operand of OR")?)),
    generic(&["NOT"], 1..=1, |_, operand| truth(operand, "the operand of NOT")?.negated()),
    generic(&["IS TRUE"], 1..=1, |_, operand| Expr::condition(Node::IsTrue(truth(operand, "the operand of IS TRUE")?))),
    generic(&["IS FALSE"], 1..=1, |_, operand| {
        Expr::condition(Node::IsTrue(truth(operand, "the operand of IS FALSE")?.negated()?))
    }),
    generic(&["IS UNKNOWN"], 1..=1, |_, operand| test_null(truth(operand, "the operand of IS UNKNOWN")?)),
    generic(&["IS NULL"], 1..=1, |_, mut operand| test_null(operand.remove(0))),
    generic(&["CASE WHEN"], 3..=MANY, case),
    generic(&["coalesce"], 1..=MANY, coalesce),
    generic(&["ifnull", "nvl"], 2..=2, coalesce),
    generic(&["nvl2"], 3..=3, |binder, operands| {
        let [subject, present, absent] = exactly(operands)?;
        case(binder, vec![test_null(subject)?, absent, present])
    }),
    generic(&["nullif"], 2..=2, |binder, operands| {
        let [subject, unwanted] = exactly(operands)?;
        let (is_unwanted, data_type) =
            (compare(binder, Comparison::Equal, [subject.clone(), unwanted])?, subject.data_type().clone());
        Expr::new(Node::Case(vec![is_unwanted, Expr::null(data_type.clone()), subject]), data_type)
    }),
    generic(&["greatest"], 1..=MANY, |binder, operands| extreme(binder, operands, "greatest", Ordering::Greater)),
    generic(&["least"], 1..=MANY, |binder, operands| extreme(binder, operands, "least", Ordering::Less)),
];

pub(in crate::sql) fn boolean(expr: Expr, role: &str) -> Outcome<Expr> {
    match expr.kind() {
        Kind::Bool => Ok(expr),
        Kind::Null => Ok(Expr::null(DataType::Boolean)),
        _ => Err(format!("{role} must be true or false, but this is {}", expr.describe())),
    }
}

fn booleans(operands: Vec<Expr>, role: &str) -> Outcome<Vec<Expr>> {
    operands.into_iter().map(|operand| boolean(operand, role)).collect()
}

fn truth(mut operand: Vec<Expr>, role: &str) -> Outcome<Expr> {
    boolean(operand.remove(0), role)
}

fn test_null(subject: Expr) -> Outcome<Expr> {
    match subject.as_column() {
        Some(column) => Expr::condition(Node::Test(column.clone(), Condition::IsNull)),
        None => {
            Expr::call(vec![subject], DataType::Boolean, |values| Ok(Arc::new(is_null(&values[0]).map_err(failed)?)))
        }
    }
}

/// Conditions and results in turn, and then the result of `ELSE`.
fn case(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let results = operands.chunks(2).filter_map(|branch| branch.last().cloned()).collect();
    let (results, data_type) = unify(binder, results, "CASE")?;
    let mut branches = Vec::new();
    for (branch, result) in operands.chunks(2).zip(results) {
        if let [condition, _] = branch {
            branches.push(boolean(condition.clone(), "a condition of CASE")?);
        }
        branches.push(result);
    }
    Expr::new(Node::Case(branches), data_type)
}

fn coalesce(binder: &mut Binder, operands: Vec<Expr>) -> Outcome<Expr> {
    let (operands, data_type) = unify(binder, operands, "coalesce")?;
    Expr::new(Node::Coalesce(operands), data_type)
}

/// The first value that no other passes in the direction `wanted`. NULLs are left out.
fn extreme(binder: &mut Binder, operands: Vec<Expr>, name: &str, wanted: Ordering) -> Outcome<Expr> {
    let (operands, data_type) = unify(binder, operands, name)?;
    if !is_ordered(&data_type) {
        return Err(format!("`{name}` cannot order values of type {}", Kind::of(&data_type)));
    }
    Expr::call(operands, data_type.clone(), move |operands| {
        let keep_better = |best: ArrayRef, rival: &ArrayRef| {
            let (order, ours, theirs) = (comparator(&data_type, rival, &best), position(&best), position(rival));
            let pick = |row| match rival.is_valid(theirs(row)) && (best.is_null(ours(row)) || order(row, row) == wanted)
            {
                true => (1, theirs(row)),
                false => (0, ours(row)),
            };
            let picks: Vec<_> = (0..Rows::all(&[best.clone(), rival.clone()]).len).map(pick).collect();
            interleave(&[&best, rival], &picks).map_err(failed)
        };
        operands[1..].iter().try_fold(operands[0].clone(), keep_better)
    })
}
