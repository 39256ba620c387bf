//! Which partitions of one spec can have rows that match a filter. In doubt, a partition can.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{Schema, i256};
use tiltyard_partition::{Group, Side, Transform, plain};

use super::Formula;
use crate::schema::TableSchema;
use crate::sql::{ColumnPath, Comparison, Condition, Expr, Key, Node, Predicate};

/// A field of several columns is tried on no more combinations of their values than this.
const MAX_COMBINATIONS: usize = 1 << 16;

pub(crate) fn possible(group: &Group, filter: &Predicate, schema: &TableSchema) -> BooleanBuffer {
    Pruner::new(group, schema).possible(filter.expr(), true)
}

struct Pruner<'a> {
    group: &'a Group,
    schema: &'a TableSchema,
    /// With the position of each one's field.
    formulas: Vec<(usize, Formula)>,
    /// The columns that have one value throughout a partition, and in which partitions those are all known.
    constants: Option<(RecordBatch, BooleanBuffer)>,
}

impl<'a> Pruner<'a> {
    fn new(group: &'a Group, schema: &'a TableSchema) -> Self {
        let (mut formulas, mut fields, mut columns, mut all_known) = (Vec::new(), Vec::new(), Vec::new(), group.all());
        for (position, field) in group.spec().iter().flat_map(|spec| &spec.fields).enumerate() {
            let (Ok(Some(formula)), (values, known)) = (Formula::bind(field, schema), group.values(position)) else {
                continue;
            };
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            if let ([source], Some(Transform::Identity)) = (formula.sources.as_slice(), field.rule.transform)
                && source.names().count() == 1
                && plain(source.data_type()) == values.data_type()
                && let Ok(values) = cast_with_options(values, source.data_type(), &strict)
            {
                fields.push(source.field().as_ref().clone().with_nullable(true));
                columns.push(values);
                all_known = &all_known & known;
            }
            formulas.push((position, formula));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(group.count()));
        let constants = RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options);
        Self { group, schema, formulas, constants: constants.ok().map(|constants| (constants, all_known)) }
    }

    /// Those in which `expr` can have this `outcome`. NULL is neither.
    fn possible(&self, expr: &Expr, outcome: bool) -> BooleanBuffer {
        if let Some(exact) = self.evaluate(expr, outcome) {
            return exact;
        }
        match expr.node() {
            Node::Not(operand) => self.possible(operand, !outcome),
            Node::IsTrue(operand) if outcome => self.possible(operand, true),
            Node::All(operands) | Node::Any(operands) => {
                let each = operands.iter().map(|operand| self.possible(operand, outcome));
                if matches!(expr.node(), Node::All(_)) == outcome {
                    each.fold(self.by_values(expr, outcome, true), |all, one| &all & &one)
                } else {
                    each.fold(!&self.group.all(), |any, one| &any | &one)
                }
            }
            Node::Test(path, condition) => {
                let by_values = self.by_values(expr, outcome, false);
                self.by_order(path, condition, outcome).map_or(by_values.clone(), |found| &by_values & &found)
            }
            _ => self.group.all(),
        }
    }

    /// The answer for an expression that reads only constant columns, whatever it does with them.
    fn evaluate(&self, expr: &Expr, outcome: bool) -> Option<BooleanBuffer> {
        let ((constants, known), mut is_constant) = (self.constants.as_ref()?, !expr.is_random());
        expr.visit_columns(&mut |path| is_constant &= constants.column_by_name(path.root()).is_some());
        let (values, nulls) = is_constant.then(|| expr.truth_in(constants)).flatten()?.into_parts();
        let values = if outcome { values } else { !&values };
        Some(&nulls.map_or(values.clone(), |nulls| &values & nulls.inner()) | &!known)
    }

    fn by_order(&self, path: &ColumnPath, condition: &Condition, outcome: bool) -> Option<BooleanBuffer> {
        let source = self.schema.field_at(path)?.id;
        let Condition::Compare(comparison, key) = condition else {
            return (!matches!(condition, Condition::IsNull) || !outcome).then(|| self.group.not_null(source));
        };
        let (side, is_strict) = match (comparison, outcome) {
            (Comparison::Greater, true) | (Comparison::AtMost, false) => (Side::AtLeast, true),
            (Comparison::AtLeast, true) | (Comparison::Less, false) => (Side::AtLeast, false),
            (Comparison::Less, true) | (Comparison::AtLeast, false) => (Side::AtMost, true),
            (Comparison::AtMost, true) | (Comparison::Greater, false) => (Side::AtMost, false),
            (Comparison::Equal, _) => return None,
        };
        let value = |key: &Key| Key::array(&[key], plain(path.data_type())).ok().filter(|it| it.null_count() == 0);
        // So `ts < midnight` does not reach into the next day.
        let tighter = match key {
            Key::Units(units) if is_strict => {
                value(&Key::Units(units.wrapping_add(if side == Side::AtLeast { i256::ONE } else { i256::MINUS_ONE })))
            }
            _ => None,
        };
        Some(self.group.within(source, side, &tighter.or_else(|| value(key))?))
    }

    /// By the fields of one source, or of `several`, whose values `expr` lists.
    fn by_values(&self, expr: &Expr, outcome: bool, several: bool) -> BooleanBuffer {
        let formulas = self.formulas.iter().filter(|(_, formula)| (formula.sources.len() > 1) == several);
        let mut listed = BTreeMap::new();
        if formulas.clone().next().is_some() {
            list_values(expr, outcome, &mut listed);
        }
        formulas.fold(self.group.all(), |possible, (position, formula)| {
            let sources: Option<Vec<_>> = formula.sources.iter().map(|path| listed.get(&path.to_string())).collect();
            let values = sources.and_then(|sources| formula.apply(&combinations(&sources)?).ok());
            values.map_or(possible.clone(), |values| &possible & &self.group.having(*position, &values))
        })
    }
}

/// Notes the only values that columns can have where `expr` has this outcome.
fn list_values(expr: &Expr, outcome: bool, listed: &mut BTreeMap<String, ArrayRef>) {
    match (expr.node(), outcome) {
        (Node::Not(operand), _) => list_values(operand, !outcome, listed),
        (Node::All(operands), true) | (Node::Any(operands), false) => {
            operands.iter().for_each(|operand| list_values(operand, outcome, listed));
        }
        (Node::Test(path, Condition::IsNull), true) => {
            listed.insert(path.to_string(), new_null_array(plain(path.data_type()), 1));
        }
        // Equal floats can differ, as 0 and -0 do.
        (Node::Test(path, Condition::Among(keys, _)), true) if !plain(path.data_type()).is_floating() => {
            let keys: Vec<&Key> = keys.iter().filter(|key| **key != Key::Null).collect();
            listed.extend(Key::array(&keys, plain(path.data_type())).map(|values| (path.to_string(), values)));
        }
        _ => {}
    }
}

fn combinations(sources: &[&ArrayRef]) -> Option<Vec<ArrayRef>> {
    let count = sources.iter().try_fold(1usize, |count, values| count.checked_mul(values.len()))?;
    let mut stride = 1;
    let spread = |values: &&ArrayRef| {
        let positions: UInt32Array = (0..count).map(|row| (row / stride % values.len()) as u32).collect();
        stride *= values.len();
        take(values, &positions, None).ok()
    };
    (count <= MAX_COMBINATIONS || sources.len() == 1).then(|| sources.iter().map(spread).collect()).flatten()
}
