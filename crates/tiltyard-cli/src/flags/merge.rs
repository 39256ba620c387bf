//! The flags that make a merge of an upsert, and the changes that read files by key.

use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatchReader;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use clap::Args;
use tiltyard::{Change, Error, Merge, Rows};
use tiltyard_input::find_column;

use super::{assignment, filter};
use crate::sources::Inputs;

/// The column that says which values each row gives. No table is likely to have it.
const MASK: &str = "<values given>";

#[derive(Args, Clone, Debug, Default, PartialEq, Eq)]
#[command(next_help_heading = "Merge (in SQL, source.x is the file's value and target.x the table's)")]
pub(crate) struct MergeFlags {
    /// For each key, the row with the highest value here wins, the table's own row included
    #[arg(long, value_name = "COLUMN")]
    pub(crate) latest_by: Option<String>,
    /// A row of the file that matches this deletes its key; the table need not have the columns that it reads
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    pub(crate) delete_when: Option<String>,
    /// Update a row only if this is true; "false" only inserts
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    pub(crate) update_when: Option<String>,
    /// Insert a row only if this is true; "false" only updates
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    pub(crate) insert_when: Option<String>,
    /// Have an update set only these columns, as in "n=target.n + source.n"
    #[arg(long = "set", value_name = "COL=SQL", value_parser = assignment)]
    pub(crate) assignments: Vec<(String, String)>,
    /// Delete the table's rows that match this filter, and whose keys the file lacks
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    pub(crate) delete_missing: Option<String>,
}

impl MergeFlags {
    /// Reads a file as a merge, in which whatever a row leaves out keeps its value. Also returns the columns read.
    pub(crate) async fn change(
        self,
        file: &PathBuf,
        keys: &[String],
        table: SchemaRef,
        inputs: Inputs<'_>,
    ) -> Result<(Change, SchemaRef)> {
        let Self { latest_by, delete_when, update_when, insert_when, assignments, delete_missing } = self;
        let has_sql =
            delete_when.is_some() || update_when.is_some() || insert_when.is_some() || !assignments.is_empty();
        // A row that is not inserted needs no values.
        let relaxed =
            table.fields().iter().map(|field| field.as_ref().clone().with_nullable(field.is_nullable() || has_sql));
        let options = inputs.flags.options(Some(Arc::new(Schema::new(Fields::from_iter(relaxed)))))?;
        let options = options.omit_absent(true).keep_extra(has_sql || inputs.flags.keeps_extra());
        let reader = inputs.read(slice::from_ref(file), options.mask(MASK)).await?;

        let (found, column) = (reader.schema(), |name: &str| column(&reader.schema(), name));
        let mut merge = Merge::on(keys.iter().map(|key| column(key)));
        merge = found.fields().find(MASK).into_iter().fold(merge, |merge, _| merge.mask(MASK));
        merge = latest_by.as_deref().map(column).into_iter().fold(merge, Merge::latest_by);
        merge = delete_when.into_iter().fold(merge, Merge::delete_when);
        merge = update_when.into_iter().fold(merge, Merge::update_when);
        merge = insert_when.into_iter().fold(merge, Merge::insert_when);
        merge = delete_missing.into_iter().fold(merge, Merge::delete_missing);
        merge = assignments.into_iter().fold(merge, |merge, (name, sql)| merge.set(name, sql));
        merge = if inputs.flags.evolve { merge.evolve() } else { merge };
        merge = if inputs.flags.ignore_extra && has_sql { merge.ignore_extra() } else { merge };
        let rows =
            if reader.expected_rows() == Some(0) { Rows::empty(found.clone()) } else { Rows::from_reader(reader) };
        let columns = Fields::from_iter(found.fields().iter().filter(|field| field.name() != MASK).cloned());
        Ok((Change::merge(rows, merge), Schema::new(columns).into()))
    }
}

/// Deletes the rows whose keys are in a file.
pub(crate) async fn delete_keys(
    file: &PathBuf,
    keys: &[String],
    table: SchemaRef,
    inputs: Inputs<'_>,
) -> Result<Change> {
    let keys: Vec<String> = keys.iter().map(|key| column(&table, key)).collect();
    let known = Schema::new(Fields::from_iter(keys.iter().filter_map(|key| Some(table.fields().find(key)?.1.clone()))));
    if let Some(key) = keys.iter().find(|key| known.index_of(key).is_err()) {
        let names: Vec<_> = table.fields().iter().map(|field| format!("`{}`", field.name())).collect();
        return Err(
            Error::invalid_input(format!("the table has no column `{key}`; it has {}", names.join(", "))).into()
        );
    }
    let options = inputs.flags.options(Some(known.into()))?.omit_absent(true).keep_extra(false).ignore_extra(true);
    Ok(Change::delete_keys(Rows::from_reader(inputs.read(slice::from_ref(file), options).await?), keys))
}

/// The column that a header of this name would stand for.
fn column(schema: &Schema, name: &str) -> String {
    find_column(schema.fields(), name.trim()).map_or(name.trim(), |field| field.name()).to_owned()
}
