//! Rows in Lance data files, with the columns that pylance gives them.

use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::partitioned::spec_id;
use tiltyard_commit::{Error, Result, Snapshot, Staging, Table, Transaction};
use tiltyard_partition::{catalog_column, catalog_fields};
use tiltyard_table::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, new_null_array};
use tiltyard_table::arrow::compute::filter_record_batch;
use tiltyard_table::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tiltyard_table::{Change, Dataset, Staged};

use super::{Row, RowCodec, RowEdit};
use crate::naming::DELIMITER;

const ID: &str = "object_id";
const KIND: &str = "object_type";
const LOCATION: &str = "location";
const METADATA: &str = "metadata";

/// New rows are appended until there are this many fragments, each of which costs a new client a request.
const MAX_FRAGMENTS: usize = 16;

#[derive(Debug)]
pub(super) struct LanceRows;

#[async_trait]
impl RowCodec for LanceRows {
    async fn read(&self, table: &Table, version: &Snapshot) -> Result<Vec<Row>> {
        let dataset = Dataset::from_snapshot(table.clone(), version.clone())?;
        let names = [ID, KIND, LOCATION, METADATA];
        if let Some(name) = names.iter().find(|name| dataset.schema().field_with_name(name).is_err()) {
            return Err(corrupt(table, format_args!("it has no column {name}")));
        }
        let mut rows = Vec::new();
        for batch in dataset.scan().columns(names).collect().await? {
            let [ids, kinds, locations, metadata] = names.map(|name| text(table, &batch, name));
            for (((id, kind), location), metadata) in ids?.iter().zip(kinds?).zip(locations?).zip(metadata?) {
                let (id, kind) = id.zip(kind).ok_or_else(|| corrupt(table, "a row has no id or no type"))?;
                let (location, metadata) = (location.map(Into::into), metadata.map(Into::into));
                rows.push(Row { id: id.into(), kind: kind.into(), location, metadata });
            }
        }
        Ok(rows)
    }

    async fn stage(&self, table: &Table, staging: &Staging, edit: &RowEdit) -> Result<Transaction> {
        let change = match staging.base() {
            Some(base) => change(table, base, edit).await?,
            None => Change::append(with_partition_fields(table, batch(table, first_schema(), &edit.added)?, edit)?),
        };
        Staged::new(change).stage_on(staging).await
    }

    fn equip(&self, table: Table) -> Table {
        table.with_table_files(tiltyard_table::table_files())
    }
}

/// Rows and columns that other programs added are carried along.
async fn change(table: &Table, base: &Snapshot, edit: &RowEdit) -> Result<Change> {
    let dataset = Dataset::from_snapshot(table.clone(), base.clone())?;
    let added = with_partition_fields(table, batch(table, dataset.schema(), &edit.added)?, edit)?;
    if edit.removed.is_empty()
        && added.num_columns() == dataset.schema().fields().len()
        && base.manifest().fragments.len() < MAX_FRAGMENTS
    {
        return Ok(Change::append(added));
    }
    let mut batches = Vec::new();
    for batch in dataset.scan().collect().await? {
        let stays = BooleanArray::from_unary(text(table, &batch, ID)?, |id| !edit.removed.contains(id));
        let kept = filter_record_batch(&batch, &stays).map_err(|cause| corrupt(table, cause))?;
        batches.push(with_partition_fields(table, kept, edit)?);
    }
    batches.push(added);
    Ok(Change::overwrite(batches))
}

/// Adds the specification's typed columns, and fills in those that have no value at all from the rows' properties.
fn with_partition_fields(table: &Table, rows: RecordBatch, edit: &RowEdit) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (rows.schema_ref().fields().to_vec(), rows.columns().to_vec());
    for field in catalog_fields(&edit.partition_specs) {
        let is_in_root = |id: Option<&str>| id.and_then(|id| spec_id(id.split_once(DELIMITER)?.0)).is_some();
        let properties = text(table, &rows, ID)?.iter().zip(text(table, &rows, METADATA)?);
        let values = || catalog_column(&field, properties.map(|(id, json)| json.filter(|_| is_in_root(id))));
        match rows.schema_ref().column_with_name(field.name()) {
            Some((at, own)) if own.data_type() == field.data_type() && columns[at].null_count() == rows.num_rows() => {
                columns[at] = values();
            }
            Some(_) => {}
            None => {
                columns.push(values());
                fields.push(field.into());
            }
        }
    }
    let schema = Schema::new_with_metadata(fields, rows.schema_ref().metadata().clone());
    RecordBatch::try_new(schema.into(), columns).map_err(|cause| corrupt(table, cause))
}

fn first_schema() -> SchemaRef {
    let primary_key = [("lance-schema:unenforced-primary-key:position".into(), "0".into())];
    Arc::new(Schema::new(vec![
        Field::new(ID, DataType::Utf8, false).with_metadata(primary_key.into()),
        Field::new(KIND, DataType::Utf8, false),
        Field::new(LOCATION, DataType::Utf8, true),
        Field::new(METADATA, DataType::Utf8, true),
        Field::new_list("base_objects", Field::new(ID, DataType::Utf8, true), true),
    ]))
}

fn batch(table: &Table, schema: SchemaRef, rows: &[Row]) -> Result<RecordBatch> {
    let column =
        |value: fn(&Row) -> Option<&str>| Arc::new(rows.iter().map(value).collect::<StringArray>()) as ArrayRef;
    let columns = schema.fields().iter().map(|field| match field.name().as_str() {
        ID => column(|row| Some(&row.id)),
        KIND => column(|row| Some(&row.kind)),
        LOCATION => column(|row| row.location.as_deref()),
        METADATA => column(|row| row.metadata.as_deref()),
        _ => new_null_array(field.data_type(), rows.len()),
    });
    RecordBatch::try_new(schema.clone(), columns.collect())
        .map_err(|cause| Error::unsupported(format!("cannot add rows to {}: {cause}", table.storage())))
}

fn text<'a>(table: &Table, batch: &'a RecordBatch, name: &str) -> Result<&'a StringArray> {
    let column = batch.column_by_name(name).and_then(|column| column.as_string_opt());
    column.ok_or_else(|| corrupt(table, format_args!("its column {name} does not hold strings")))
}

fn corrupt(table: &Table, reason: impl std::fmt::Display) -> Error {
    Error::corrupt(format_args!("the catalog's table {}", table.storage()), reason)
}
