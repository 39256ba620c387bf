//! Where a partition is in its catalog, and what the catalog's rows say of it.
//!
//! A row's properties are the authority on its values, since pylance erases the typed columns whenever it changes a row.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field as Column};
use serde::{Deserialize, Serialize};
use tiltyard_commit::partitioned::DATASET;
use tiltyard_commit::{Properties, Result};

use crate::value::{Values, parse};
use crate::{Field, Spec, unworkable};

const VALUE: &str = "partition.";
const NULL: &str = "partition_null.";
pub(crate) const COLUMN: &str = "partition_field_";

/// One partition, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// The parts of its name below the partitioned table: `v<N>`, one for each field, and `dataset`.
    pub parts: Vec<String>,
    /// The value of each field, as text.
    pub values: Vec<Option<String>>,
}

impl Partition {
    /// The one that has these values, of which there is one for each field of `spec`.
    pub fn of(spec: &Spec, values: &[ArrayRef]) -> Result<Self> {
        let mut partition = Self { parts: vec![format!("v{}", spec.id)], values: Vec::new() };
        for array in values {
            let value = Values::of(array).map_err(unworkable)?;
            partition.parts.push(value.name(0, array.data_type()));
            partition.values.push(value.text(0, array.data_type()));
        }
        partition.parts.push(DATASET.into());
        Ok(partition)
    }

    /// The properties of the catalog's row for each of its [parts](Self::parts).
    pub fn rows(&self, spec: &Spec) -> Vec<Properties> {
        let (mut rows, mut so_far) = (vec![[("partition_spec".into(), spec.to_json())].into()], Properties::new());
        for (field, value) in spec.fields.iter().zip(&self.values) {
            let (prefix, text) = value.clone().map_or((NULL, "true".into()), |text| (VALUE, text));
            so_far.insert(format!("{prefix}{}", field.field_id), text);
            rows.push(so_far.clone());
        }
        rows.push(so_far);
        rows
    }
}

/// One value for each of these partitions, for each field of `spec` whose type is known.
pub fn values_of<'a>(spec: &Spec, partitions: impl Iterator<Item = &'a Partition> + Clone) -> Result<Vec<ArrayRef>> {
    let column = |(position, field): (usize, &Field)| {
        let texts = partitions.clone().map(|partition| partition.values.get(position)?.as_deref());
        parse(texts, &field.data_type().unwrap_or(DataType::Utf8)).map_err(unworkable)
    };
    spec.fields.iter().enumerate().map(column).collect()
}

/// The typed columns that a catalog's table has for these specs, which are given as JSON.
pub fn catalog_fields(specs: &[String]) -> Vec<Column> {
    let fields = specs.iter().filter_map(|json| Spec::from_json(json).ok()).flat_map(|spec| spec.fields);
    let types: BTreeMap<_, _> = fields.filter_map(|field| Some((field.field_id.clone(), field.data_type()?))).collect();
    types.into_iter().map(|(id, data_type)| Column::new(format!("{COLUMN}{id}"), data_type, true)).collect()
}

/// One of those columns, for rows that have these properties, as JSON.
pub fn catalog_column<'a>(column: &Column, properties: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    let properties: Vec<Properties> = properties.map(parse_properties).collect();
    read_values(column.name().strip_prefix(COLUMN).unwrap_or_default(), column.data_type(), &properties).0
}

pub(crate) fn parse_properties(json: Option<&str>) -> Properties {
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// A field's value in each row, and whether the row says what that is.
pub(crate) fn read_values(field_id: &str, data_type: &DataType, rows: &[Properties]) -> (ArrayRef, BooleanBuffer) {
    let (value, null) = (format!("{VALUE}{field_id}"), format!("{NULL}{field_id}"));
    let values = parse(rows.iter().map(|row| row.get(&value).map(String::as_str)), data_type);
    let values = values.unwrap_or_else(|_| new_null_array(data_type, rows.len()));
    let known = BooleanBuffer::collect_bool(rows.len(), |row| values.is_valid(row) || rows[row].contains_key(&null));
    (values, known)
}
