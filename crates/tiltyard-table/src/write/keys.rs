//! The keys of an upsert's rows.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::row::{RowConverter, Rows as KeyRows, SortField};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use futures::TryStreamExt;
use tiltyard_commit::{Error, KeyCheck, Result, Snapshot, Storage};
use tiltyard_format::Fragment;

use crate::scan::{Plan, unworkable};
use crate::schema::TableSchema;
use crate::sql::canonical;
use crate::view::View;

/// Distinct keys, each numbered by its row's position among the upsert's rows.
pub(crate) struct Keys {
    columns: TableSchema,
    converter: RowConverter,
    positions: HashMap<Box<[u8]>, usize>,
}

impl Keys {
    pub(super) fn new(columns: TableSchema) -> Result<Self> {
        let fields = columns.arrow().fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(fields.collect())
            .map_err(|cause| Error::invalid_input(format!("these columns cannot be keys: {cause}")))?;
        Ok(Self { columns, converter, positions: HashMap::new() })
    }

    /// The keys that rows have which were written earlier. Among them may be repeats.
    pub(crate) async fn stored_in(view: &View, fragments: &[Fragment], field_ids: &[i32]) -> Result<Self> {
        let mut keys = Self::new(key_columns(view.schema(), field_ids)?)?;
        let mut morsels = Plan::new(view).columns(keys.columns.names())?.fragments(fragments.to_vec()).morsels();
        while let Some(morsel) = morsels.try_next().await? {
            for key in &keys.encode(&morsel.batch)? {
                let position = keys.len();
                keys.positions.entry(key.data().into()).or_insert(position);
            }
        }
        Ok(keys)
    }

    pub(super) fn columns(&self) -> &TableSchema {
        &self.columns
    }

    pub(super) fn len(&self) -> usize {
        self.positions.len()
    }

    /// Adds the keys of the next rows, refusing nulls and repeats.
    pub(super) fn extend(&mut self, keys: &RecordBatch) -> Result<()> {
        for (name, column) in self.columns.names().zip(keys.columns()) {
            if let Some(row) = column.logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid)) {
                let row = self.len() + row + 1;
                return Err(Error::invalid_input(format!("key column `{name}` is null in row {row} of the upsert")));
            }
        }
        for (row, key) in self.encode(keys)?.iter().enumerate() {
            let position = self.len();
            if let Some(first) = self.positions.insert(key.data().into(), position) {
                let (key, first, again) = (self.show(keys, row), first + 1, position + 1);
                return Err(Error::invalid_input(format!(
                    "the key {key} is in both rows {first} and {again} of the upsert"
                )));
            }
        }
        Ok(())
    }

    /// For each row of `keys`, the position of the upsert's row with that key.
    pub(super) fn find(&self, keys: &RecordBatch) -> Result<Vec<Option<usize>>> {
        Ok(self.encode(keys)?.iter().map(|key| self.positions.get(key.data()).copied()).collect())
    }

    pub(super) fn encode(&self, keys: &RecordBatch) -> Result<KeyRows> {
        // Keys are equal where `=` says so, which for floats is not where their bits are.
        let columns = keys.columns().iter().map(canonical).collect::<Result<Vec<_>, _>>();
        columns.and_then(|columns| self.converter.convert_columns(&columns)).map_err(unworkable)
    }

    fn show(&self, keys: &RecordBatch, row: usize) -> String {
        let part = |(name, column): (&str, &ArrayRef)| {
            let value: String = array_value_to_string(column, row).unwrap_or_default().chars().take(80).collect();
            format!("{name} = {value:?}")
        };
        self.columns.names().zip(keys.columns()).map(part).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn key_columns(table: &TableSchema, field_ids: &[i32]) -> Result<TableSchema> {
    let name_of = |id: &i32| {
        let column = table.stored().fields.iter().find(|field| field.id == *id);
        column.map(|field| field.name.as_str()).ok_or_else(|| Error::Corrupt(format!("no key column has id {id}")))
    };
    table.project(&field_ids.iter().map(name_of).collect::<Result<Vec<_>>>()?)
}

#[async_trait]
impl KeyCheck for Keys {
    async fn any_present(&self, table: &Storage, snapshot: &Snapshot, fragments: &[Fragment]) -> Result<bool> {
        let view = View::new(table, snapshot, Arc::default())?;
        // If a key column has been renamed or dropped, the upsert must be looked at again.
        if !self.columns.is_part_of(view.schema()) {
            return Ok(true);
        }
        let mut morsels = Plan::new(&view).columns(self.columns.names())?.fragments(fragments.to_vec()).morsels();
        while let Some(morsel) = morsels.try_next().await? {
            if self.find(&morsel.batch)?.iter().any(Option::is_some) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn field_ids(&self) -> Vec<i32> {
        self.columns.stored().fields.iter().map(|field| field.id).collect()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").field("columns", &self.columns.names().collect::<Vec<_>>()).finish_non_exhaustive()
    }
}
