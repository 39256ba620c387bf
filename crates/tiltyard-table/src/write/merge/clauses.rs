//! A merge's SQL, which sees a source row and a target row side by side.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{Field, Fields, Schema};
use tiltyard_commit::{Error, Result};

use super::Merge;
use crate::scan::unworkable;
use crate::sql::{ColumnPath, Expr, Predicate};
use crate::write::assignments::Assignments;

const SOURCE: &str = "source";
const TARGET: &str = "target";

/// What becomes of a row of the table that a source row matches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Kept,
    Updated,
    Deleted,
}

/// Compiled once, so that `now()` is the same for every row.
#[derive(Clone)]
pub(super) struct Clauses {
    is_latest: Option<Predicate>,
    delete: Option<Predicate>,
    update: Option<Predicate>,
    insert: Option<Predicate>,
    pub(super) assignments: Option<Assignments>,
    /// The columns that the conditions read.
    pub(super) read: Columns,
}

/// Top-level columns of the two sides.
#[derive(Clone, Default)]
pub(super) struct Columns {
    pub(super) source: BTreeSet<String>,
    pub(super) target: BTreeSet<String>,
}

impl Columns {
    pub(super) fn read_by<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> Self {
        let mut columns = Self::default();
        let mut note = |path: &ColumnPath| {
            let side = if path.root() == TARGET { &mut columns.target } else { &mut columns.source };
            match (path.root(), path.names().nth(1), path.data_type()) {
                (SOURCE | TARGET, None, arrow::datatypes::DataType::Struct(all)) => {
                    side.extend(all.iter().map(|field| field.name().clone()));
                }
                (SOURCE | TARGET, Some(name), _) | (name, ..) => drop(side.insert(name.to_owned())),
            }
        };
        expressions.into_iter().for_each(|expression| expression.visit_columns(&mut note));
        columns
    }
}

/// With `plain`, the source's columns have their own names too.
pub(super) fn scope(source: &Fields, target: &Fields, plain: bool) -> Schema {
    let own = source.iter().filter(|field| plain && ![SOURCE, TARGET].contains(&field.name().as_str())).cloned();
    let sides =
        [(SOURCE, source), (TARGET, target)].map(|(name, side)| Arc::new(Field::new_struct(name, side.clone(), true)));
    Schema::new(own.chain(sides).collect::<Fields>())
}

/// The rows of the two sides, which need only the columns that are read, as those of the scope.
pub(super) fn side_by_side(source: &RecordBatch, target: &RecordBatch) -> Result<RecordBatch> {
    let schema = scope(source.schema_ref().fields(), target.schema_ref().fields(), true);
    let column = |field: &Arc<Field>| match field.name().as_str() {
        SOURCE => Arc::new(StructArray::from(source.clone())) as ArrayRef,
        TARGET => Arc::new(StructArray::from(target.clone())),
        name => source[name].clone(),
    };
    let (columns, rows) = (schema.fields().iter().map(column).collect(), Some(source.num_rows()));
    RecordBatch::try_new_with_options(schema.into(), columns, &RecordBatchOptions::new().with_row_count(rows))
        .map_err(unworkable)
}

impl Clauses {
    pub(super) fn compile(
        rules: &Merge,
        keys: &[String],
        order: Option<&str>,
        source: &Fields,
        table: &Schema,
    ) -> Result<Self> {
        let [qualified, plain] = [false, true].map(|plain| scope(source, table.fields(), plain));
        let parse = |sql: &Option<String>, scope| sql.as_ref().map(|sql| Predicate::parse(sql, scope)).transpose();
        let quoted = order.map(|name| format!("`{}`", name.replace('`', "``")));
        let is_latest =
            parse(&quoted.as_ref().map(|it| format!("target.{it} IS NULL OR source.{it} >= target.{it}")), &qualified)?;
        let (delete, insert) = (parse(&rules.delete_when, &plain)?, parse(&rules.insert_when, &plain)?);
        let update = parse(&rules.update_when, &qualified)?;
        let mut assignments = None;
        if !rules.assignments.is_empty() {
            let mut given = rules.assignments.clone();
            let set: Vec<_> = given.iter().map(|(name, _)| ColumnPath::parse(name, table)).collect::<Result<_>>()?;
            if let Some(key) = set.iter().find(|column| keys.iter().any(|key| key == column.root())) {
                return Err(Error::invalid_input(format!("a merge cannot set {key}, which is part of its key")));
            }
            // Or a late event would overwrite this one.
            let is_left_out = set.iter().all(|column| Some(column.root()) != order);
            given.extend(quoted.filter(|_| is_left_out).map(|name| (name.clone(), format!("source.{name}"))));
            assignments = Some(Assignments::compile(&given, table, &qualified)?);
        }
        let read = Columns::read_by([&is_latest, &delete, &update, &insert].into_iter().flatten().map(Predicate::expr));
        Ok(Self { is_latest, delete, update, insert, assignments, read })
    }

    pub(super) fn reads_source_column(&self, name: &str) -> bool {
        let values = self.assignments.iter().flat_map(Assignments::values).map(crate::sql::Value::expr);
        self.read.source.contains(name) || Columns::read_by(values).source.contains(name)
    }

    pub(super) fn updates_all(&self) -> bool {
        self.is_latest.is_none() && self.delete.is_none() && self.update.is_none()
    }

    pub(super) fn inserts_all(&self) -> bool {
        self.delete.is_none() && self.insert.is_none()
    }

    /// Each condition sees only the rows that those before it have left.
    pub(super) fn fates(&self, mut matches: RecordBatch) -> Result<Vec<Fate>> {
        let (mut fates, mut open) = (vec![Fate::Updated; matches.num_rows()], Vec::from_iter(0..matches.num_rows()));
        let steps = [
            (&self.is_latest, false, Fate::Kept),
            (&self.delete, true, Fate::Deleted),
            (&self.update, false, Fate::Kept),
        ];
        for (condition, settles, fate) in steps {
            let Some(condition) = condition else { continue };
            let holds = condition.evaluate(&matches)?;
            let goes_on = if settles { not(&holds).map_err(unworkable)? } else { holds };
            let mut verdicts = goes_on.values().iter();
            open.retain(|row| {
                let stays = verdicts.next() == Some(true);
                fates[*row] = if stays { Fate::Updated } else { fate };
                stays
            });
            matches = filter_record_batch(&matches, &goes_on).map_err(unworkable)?;
        }
        Ok(fates)
    }

    /// Which of these source rows, beside a target of nulls, are to be inserted.
    pub(super) fn inserted(&self, unmatched: RecordBatch) -> Result<BooleanArray> {
        let as_matches = Self { is_latest: None, update: self.insert.clone(), ..self.clone() };
        Ok(as_matches.fates(unmatched)?.into_iter().map(|fate| Some(fate == Fate::Updated)).collect())
    }
}
