//! A partition field, bound to a table's columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{Field as Column, Schema};
use arrow::row::{OwnedRow, Row, RowConverter, SortField};
use tiltyard_commit::{Error, Result};
use tiltyard_partition::{Field, Rule, Term, Transform, plain};

use crate::scan::unworkable;
use crate::schema::TableSchema;
use crate::sql::{ColumnPath, Value};

/// Works out one field's values.
#[derive(Clone)]
pub(crate) struct Formula {
    pub(crate) sources: Vec<ColumnPath>,
    how: How,
}

#[derive(Clone)]
enum How {
    Transform(Transform),
    Expression(Value),
}

impl Formula {
    /// `None` if the table no longer has one of its sources.
    pub(crate) fn bind(field: &Field, schema: &TableSchema) -> Result<Option<Self>> {
        let sources: Option<Vec<_>> = field.source_ids.iter().map(|id| schema.path_of(*id)).collect();
        sources.map(|sources| Self::new(sources, &field.rule)).transpose()
    }

    /// The field that a user asks for.
    pub(super) fn define(term: &Term, schema: &TableSchema) -> Result<Field> {
        let sources =
            term.columns.iter().map(|name| ColumnPath::parse(name, schema.arrow())).collect::<Result<Vec<_>>>()?;
        let ids = sources.iter().map(|source| match schema.field_at(source) {
            // It is not read back as it was written.
            Some(field) if field.logical_type.to_string() != "json" => Ok(field.id),
            _ => Err(Error::invalid_input(format!("cannot partition by {source}, which holds JSON"))),
        });
        let (ids, names) =
            (ids.collect::<Result<_>>()?, sources.iter().flat_map(ColumnPath::names).collect::<Vec<_>>().join("_"));
        let nothing: Vec<_> = sources.iter().map(|source| new_empty_array(source.data_type())).collect();
        let values =
            Self::new(sources, &term.rule).and_then(|formula| formula.apply(&nothing)).map_err(|error| match error {
                Error::InvalidInput(fault) => Error::invalid_input(format!("cannot partition by {term}: {fault}")),
                error => error,
            });
        Field::new(&names, ids, term.rule.clone(), values?.data_type())
    }

    fn new(sources: Vec<ColumnPath>, rule: &Rule) -> Result<Self> {
        let Some(sql) = rule.expression.as_ref().filter(|_| rule.transform.is_none()) else {
            return Ok(Self { sources, how: How::Transform(rule.transform.unwrap_or(Transform::Unknown)) });
        };
        let value = Value::derive(sql, &arguments(&sources), "partition")?;
        if value.is_volatile() {
            return Err(Error::invalid_input("a partition cannot depend on the clock or on chance"));
        }
        Ok(Self { sources, how: How::Expression(value) })
    }

    /// Its values for `rows`, in which a column that is left out is null.
    pub(crate) fn of_rows(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let extract = |source: &ColumnPath| match rows.column_by_name(source.root()) {
            Some(_) => source.extract(rows),
            None => Ok(new_null_array(source.data_type(), rows.num_rows())),
        };
        self.apply(&self.sources.iter().map(extract).collect::<Result<Vec<_>>>()?)
    }

    /// Its values for these of its sources.
    pub(super) fn apply(&self, sources: &[ArrayRef]) -> Result<ArrayRef> {
        match &self.how {
            How::Transform(transform) => transform.apply(sources),
            How::Expression(value) => {
                let columns =
                    sources.iter().map(|source| cast(source, plain(source.data_type()))).collect::<Result<_, _>>();
                let rows =
                    columns.and_then(|columns| RecordBatch::try_new(Arc::new(arguments(&self.sources)), columns));
                value.evaluate(&rows.map_err(unworkable)?)
            }
        }
    }
}

fn arguments(sources: &[ColumnPath]) -> Schema {
    let column = |(number, source): (usize, &ColumnPath)| {
        Column::new(format!("col{number}"), plain(source.data_type()).clone(), true)
    };
    Schema::new(sources.iter().enumerate().map(column).collect::<Vec<_>>())
}

/// The distinct rows among some columns.
pub(crate) struct Distinct {
    converter: RowConverter,
    rows: HashSet<OwnedRow>,
}

impl Distinct {
    pub(crate) fn of(columns: &[ArrayRef]) -> Result<Self> {
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let mut distinct =
            Self { converter: RowConverter::new(fields.collect()).map_err(unworkable)?, rows: HashSet::new() };
        distinct.extend(columns).map(|()| distinct)
    }

    pub(crate) fn extend(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let encoded = self.converter.convert_columns(columns).map_err(unworkable)?;
        let new: HashSet<_> = encoded.iter().collect();
        self.rows.extend(new.into_iter().map(|row| row.owned()));
        Ok(())
    }

    pub(crate) fn count(&self) -> usize {
        self.rows.len()
    }

    /// Whether each row of `columns` is among them.
    pub(crate) fn has(&self, columns: &[ArrayRef]) -> Result<Vec<bool>> {
        let encoded = self.converter.convert_columns(columns).map_err(unworkable)?;
        let mut last = None;
        let is_among = |row| match last.filter(|(before, _)| *before == row) {
            Some((_, answer)) => answer,
            None => last.insert((row, self.rows.contains(&Row::owned(&row)))).1,
        };
        Ok(encoded.iter().map(is_among).collect())
    }

    pub(crate) fn columns(&self) -> Result<Vec<ArrayRef>> {
        self.converter.convert_rows(self.rows.iter().map(OwnedRow::row)).map_err(unworkable)
    }
}
