//! SQL filters and value expressions over an Arrow schema. `docs/sql.md` has the rules.
//!
//! | Step | Modules |
//! |-|-|
//! | Values into the text | [`params`] |
//! | Text to syntax | [`tokens`], [`parse`], [`syntax`] |
//! | Syntax to a typed expression | [`bind`], with names from [`columns`] and all else from [`functions`] |
//! | Expression to values | [`evaluate`], on [`values`], and [`assign`] to store them |
//!
//! There is no optimiser. Operations on constants are done once, and a comparison of a column with constants becomes a
//! [`Condition`], which an index can answer.

mod assign;
mod bind;
mod columns;
mod condition;
mod convert;
pub mod coverage;
mod evaluate;
mod expr;
mod functions;
mod params;
mod parse;
mod syntax;
mod tokens;
mod values;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use arrow::datatypes::{Field, Schema};
use tiltyard_commit::{Error, Result};

use bind::Binder;
pub(crate) use columns::ColumnPath;
pub(crate) use condition::{Condition, Key};
pub(crate) use expr::{Expr, Node};
pub use params::{Param, Params};
pub use tokens::MAX_SQL_BYTES;
pub(crate) use values::order::{Comparison, canonical};

/// An error is a cause, to which the expression's text is added on the way out.
type Outcome<T> = Result<T, String>;

/// A condition on rows. Cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct Predicate(Arc<Program>);

impl Predicate {
    /// Compiles `sql`, which must be a boolean expression over the columns of `schema`.
    pub(crate) fn parse(sql: &str, schema: &Schema) -> Result<Self> {
        Program::compile(sql, schema, |binder| binder.filter(sql)).map(Self)
    }

    /// The top-level columns that a batch must hold, in schema order. May be empty.
    pub(crate) fn columns(&self) -> &[String] {
        &self.0.columns
    }

    /// Which rows match. The result has no nulls: a row for which the condition is NULL does not match.
    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        evaluate::matches(&self.0.expr, batch).map_err(|cause| invalid(&self.0.sql, &cause))
    }

    pub(crate) fn sql(&self) -> &str {
        &self.0.sql
    }

    pub(crate) fn expr(&self) -> &Expr {
        &self.0.expr
    }
}

/// An expression that computes new values for a column. Cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct Value {
    program: Arc<Program>,
    target: Arc<Field>,
}

impl Value {
    /// Compiles `sql` over the columns of `schema`, to be stored in the existing column `target`.
    pub(crate) fn assign(sql: &str, schema: &Schema, target: &Field) -> Result<Self> {
        let program = Program::compile(sql, schema, |binder| assign::existing(binder, sql, target))?;
        Ok(Self { program, target: Arc::new(target.clone()) })
    }

    /// The values of `column`, in the type of `target`.
    pub(crate) fn cast(column: &ColumnPath, schema: &Schema, target: &Field) -> Result<Self> {
        let sql = column.quoted();
        let program = Program::compile(&sql, schema, |binder| assign::cast(binder, &sql, target))?;
        Ok(Self { program, target: Arc::new(target.clone()) })
    }

    /// Compiles `sql` for a new nullable column `name`, whose type follows from the expression.
    pub(crate) fn derive(sql: &str, schema: &Schema, name: &str) -> Result<Self> {
        let program = Program::compile(sql, schema, |binder| assign::new(binder, sql))?;
        Ok(Self { target: Arc::new(Field::new(name, program.expr.data_type().clone(), true)), program })
    }

    /// The column that the values are for.
    pub(crate) fn field(&self) -> &Field {
        &self.target
    }

    /// The top-level columns that a batch must hold, in schema order. May be empty.
    pub(crate) fn columns(&self) -> &[String] {
        &self.program.columns
    }

    pub(crate) fn expr(&self) -> &Expr {
        &self.program.expr
    }

    /// Whether the same row can get another value next time.
    pub(crate) fn is_volatile(&self) -> bool {
        self.program.reads_clock || self.program.expr.is_random()
    }

    /// One value per row, of exactly the column's type. A value that the column cannot hold is an error.
    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        if batch.num_rows() == 0 {
            return Ok(new_empty_array(self.target.data_type()));
        }
        assign::evaluate(&self.program.expr, batch, &self.target).map_err(|cause| invalid(&self.program.sql, &cause))
    }
}

struct Program {
    sql: String,
    columns: Vec<String>,
    expr: Expr,
    reads_clock: bool,
}

impl Program {
    fn compile(sql: &str, schema: &Schema, bind: impl FnOnce(&mut Binder) -> Outcome<Expr>) -> Result<Arc<Self>> {
        let mut binder = Binder::new(schema);
        let expr = bind(&mut binder).map_err(|cause| invalid(sql, &cause))?;
        Ok(Arc::new(Self {
            sql: sql.to_owned(),
            reads_clock: binder.has_read_clock.get(),
            columns: binder.columns(),
            expr,
        }))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        excerpt(&self.sql, 80).fmt(f)
    }
}

fn invalid(sql: &str, cause: &str) -> Error {
    // A cause can quote a value of any length. A list of columns is of use only whole.
    let most = if cause.starts_with("unknown column") { usize::MAX } else { 600 };
    Error::invalid_input(format!("SQL {:?}: {}", excerpt(sql, 80), excerpt(cause, most)))
}

fn failed(cause: impl fmt::Display) -> String {
    cause.to_string()
}

fn excerpt(text: &str, max_chars: usize) -> String {
    let mut chars = text.chars();
    let start: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() { start + "..." } else { start }
}
