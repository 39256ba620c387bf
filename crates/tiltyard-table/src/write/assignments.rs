//! The new values that an update or a merge gives to columns and to fields of structs.

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use tiltyard_commit::{Error, Result};

use crate::scan::unworkable;
use crate::schema::{Graft, Scion};
use crate::sql::{ColumnPath, Value};

/// Each with the names of its column and of the fields below that.
#[derive(Clone, Default)]
pub(super) struct Assignments(Vec<(Vec<String>, Value)>);

impl Assignments {
    /// Columns of `table`, each with SQL over the columns of `scope`.
    pub(super) fn compile(given: &[(String, String)], table: &Schema, scope: &Schema) -> Result<Self> {
        let mut all = Self::default();
        for (name, sql) in given {
            let column = ColumnPath::parse(name, table)?;
            let path: Vec<String> = column.names().map(Into::into).collect();
            if all.0.iter().any(|(other, _)| other.starts_with(&path) || path.starts_with(other)) {
                return Err(Error::invalid_input(format!("the update sets column `{name}` twice")));
            }
            // In a struct that stays null, even a required field has no value.
            let nullable = column.field().is_nullable() || path.len() > 1;
            all.0.push((path, Value::assign(sql, scope, &column.field().as_ref().clone().with_nullable(nullable))?));
        }
        Ok(all)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().map(|(_, value)| value)
    }

    /// `rows`, which have all the table's columns, with the values that `scope` gives them.
    pub(super) fn apply(&self, rows: &RecordBatch, scope: &RecordBatch) -> Result<RecordBatch> {
        let column = |(field, old): (&FieldRef, _)| {
            let own = self.0.iter().filter(|(path, _)| path[0] == *field.name());
            let new: Vec<Scion> =
                own.map(|(path, value)| Ok((&path[1..], value.evaluate(scope)?))).collect::<Result<_>>()?;
            if new.is_empty() {
                Ok(Clone::clone(old))
            } else {
                Graft::MakesStruct.apply(Some(old), field, &new, rows.num_rows())
            }
        };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(column).collect::<Result<_>>()?;
        RecordBatch::try_new(rows.schema(), columns).map_err(unworkable)
    }
}
