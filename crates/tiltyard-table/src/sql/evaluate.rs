//! Runs an expression on a batch. A part that can fail runs only for the rows whose result depends on it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{interleave, is_not_null, not, take};

use super::columns::ColumnPath;
use super::expr::{Expr, Node};
use super::values::carriers::{position, spread};
use super::values::stored::load;
use super::{Outcome, failed};

/// Picking out rows costs about as much as testing this many times as many.
const PICKING_COST: usize = 16;

/// A filter computes so many rows at a time, so that the values in between stay in the processor's cache.
const STRIDE_ROWS: usize = 16_384;

/// The rows of `batch` for which `filter` is true.
pub(super) fn matches(filter: &Expr, batch: &RecordBatch) -> Outcome<BooleanArray> {
    let (rows, stride) = (batch.num_rows(), if filter.computes() { STRIDE_ROWS } else { usize::MAX });
    let mut matches = BooleanBufferBuilder::new(rows);
    for start in (0..rows).step_by(stride) {
        let values = each_row(filter, &batch.slice(start, stride.min(rows - start)))?;
        matches.append_buffer(&true_rows(values.as_boolean()));
    }
    Ok(BooleanArray::new(matches.finish(), None))
}

/// The carrier of `expr`, with a value for each row of `batch`, which is not empty.
pub(super) fn each_row(expr: &Expr, batch: &RecordBatch) -> Outcome<ArrayRef> {
    spread(&Selection { batch: Some(batch), rows: None, drawn: &RefCell::default() }.evaluate(expr)?, batch.num_rows())
}

/// The value of an expression that reads no column.
pub(super) fn constant(expr: &Expr) -> Outcome<ArrayRef> {
    Selection { batch: None, rows: None, drawn: &RefCell::default() }.evaluate(expr)
}

/// The rows that are true, and not false or NULL.
fn true_rows(values: &BooleanArray) -> BooleanBuffer {
    values.nulls().map_or_else(|| values.values().clone(), |nulls| values.values() & nulls.inner())
}

/// Some rows of a batch, and at least one.
#[derive(Clone)]
struct Selection<'a> {
    batch: Option<&'a RecordBatch>,
    /// `None` for all of them.
    rows: Option<UInt32Array>,
    /// The values of each [`Node::Random`], which must not change when `CASE` or `IN` looks at them again.
    drawn: &'a RefCell<HashMap<*const Node, ArrayRef>>,
}

impl Selection<'_> {
    fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.batch.map_or(1, RecordBatch::num_rows), UInt32Array::len)
    }

    fn keep(&self, positions: impl Iterator<Item = usize>) -> Self {
        let row = |position| self.rows.as_ref().map_or(position as u32, |rows| rows.value(position));
        Self { rows: Some(positions.map(row).collect::<Vec<_>>().into()), ..*self }
    }

    fn evaluate(&self, expr: &Expr) -> Outcome<ArrayRef> {
        Ok(match expr.node() {
            Node::Constant(value) => value.clone(),
            Node::Column(path) => load(&self.column(path)?)?,
            Node::Test(path, condition) => Arc::new(condition.evaluate(&self.column(path)?)?),
            Node::Not(operand) => Arc::new(not(self.evaluate(operand)?.as_boolean()).map_err(failed)?),
            Node::IsTrue(operand) => Arc::new(BooleanArray::new(true_rows(&self.condition(operand)?), None)),
            Node::All(operands) => self.connective(operands, false)?,
            Node::Any(operands) => self.connective(operands, true)?,
            Node::Case(operands) => self.case(operands)?,
            Node::Coalesce(operands) => self.coalesce(operands)?,
            Node::Call(kernel, arguments) => {
                kernel(&arguments.iter().map(|argument| self.evaluate(argument)).collect::<Outcome<Vec<_>>>()?)?
            }
            Node::Random(make) => {
                let draw = || make(self.batch.map_or(1, RecordBatch::num_rows));
                self.among(self.drawn.borrow_mut().entry(expr.node()).or_insert_with(draw))?
            }
        })
    }

    fn column(&self, path: &ColumnPath) -> Outcome<ArrayRef> {
        let values = path.extract(self.batch.ok_or("a constant cannot read a column")?).map_err(failed)?;
        if !values.data_type().equals_datatype(path.data_type()) {
            return Err(format!("column {path} is {}, but the rows have {}", path.data_type(), values.data_type()));
        }
        self.among(&values)
    }

    fn among(&self, values: &ArrayRef) -> Outcome<ArrayRef> {
        self.rows.as_ref().map_or_else(|| Ok(values.clone()), |rows| take(values, rows, None).map_err(failed))
    }

    fn condition(&self, expr: &Expr) -> Outcome<BooleanArray> {
        Ok(spread(&self.evaluate(expr)?, self.len())?.as_boolean().clone())
    }

    /// `OR` if a true operand is `decisive`, and `AND` if a false one is.
    fn connective(&self, operands: &[Expr], decisive: bool) -> Outcome<ArrayRef> {
        let (mut open, mut known) = (BooleanBuffer::new_set(self.len()), None);
        for operand in operands {
            let values = match open.count_set_bits() {
                0 => break,
                count if count == self.len() || (!operand.computes() && count * PICKING_COST > self.len()) => {
                    self.condition(operand)?
                }
                _ => {
                    let (values, nulls) = self.keep(open.set_indices()).condition(operand)?.into_parts();
                    BooleanArray::new(scatter(&values, &open), nulls.map(|nulls| scatter(nulls.inner(), &open).into()))
                }
            };
            known = NullBuffer::union(known.as_ref(), values.nulls());
            let decided = if decisive { true_rows(&values) } else { true_rows(&not(&values).map_err(failed)?) };
            open = &open & &!&decided;
        }
        let nulls = known.map(|known| NullBuffer::new(known.inner() | &!&open));
        Ok(Arc::new(BooleanArray::new(if decisive { !&open } else { open }, nulls)))
    }

    fn case(&self, operands: &[Expr]) -> Outcome<ArrayRef> {
        self.choose(operands.chunks(2), |open, branch| {
            let (taken, result) = match branch {
                [condition, result] => (true_rows(&open.condition(condition)?), result),
                _ => return Ok((BooleanBuffer::new_set(open.len()), Some(open.evaluate(&branch[0])?), false)),
            };
            let rows = open.keep(taken.set_indices());
            let values = (rows.len() > 0).then(|| rows.evaluate(result)).transpose()?;
            Ok((taken, values, true))
        })
    }

    fn coalesce(&self, operands: &[Expr]) -> Outcome<ArrayRef> {
        self.choose(operands.iter().zip(1..), |open, (operand, number)| {
            let values = open.evaluate(operand)?;
            let present = spread(&(Arc::new(is_not_null(&values).map_err(failed)?) as ArrayRef), open.len())?;
            let taken = if number == operands.len() {
                BooleanBuffer::new_set(open.len())
            } else {
                true_rows(present.as_boolean())
            };
            Ok((taken, Some(values), false))
        })
    }

    /// Offers each branch the rows that no earlier one took. `take_rows` says which it takes, gives the values, and
    /// says whether those are only for the rows taken. The last branch takes all.
    fn choose<B>(
        &self,
        branches: impl Iterator<Item = B>,
        take_rows: impl Fn(&Self, B) -> Outcome<(BooleanBuffer, Option<ArrayRef>, bool)>,
    ) -> Outcome<ArrayRef> {
        let (mut open, mut places): (Self, Vec<usize>) = (self.clone(), (0..self.len()).collect());
        let (mut sources, mut picks) = (Vec::new(), vec![(0, 0); self.len()]);
        for branch in branches {
            let (taken, values, is_dense) = take_rows(&open, branch)?;
            let Some(values) = values else { continue };
            if taken.count_set_bits() == self.len() {
                return Ok(values);
            }
            let position = position(&values);
            for (count, row) in taken.set_indices().enumerate() {
                picks[places[row]] = (sources.len(), position(if is_dense { count } else { row }));
            }
            sources.push(values);
            let left = !&taken;
            (open, places) = (open.keep(left.set_indices()), left.set_indices().map(|row| places[row]).collect());
            if places.is_empty() {
                break;
            }
        }
        interleave(&sources.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks).map_err(failed)
    }
}

/// Puts `bits` at the places that are set in `places`.
fn scatter(bits: &BooleanBuffer, places: &BooleanBuffer) -> BooleanBuffer {
    let mut scattered = BooleanBufferBuilder::new(places.len());
    scattered.append_n(places.len(), false);
    places.set_indices().zip(bits).filter(|(_, bit)| *bit).for_each(|(place, _)| scattered.set_bit(place, true));
    scattered.finish()
}
