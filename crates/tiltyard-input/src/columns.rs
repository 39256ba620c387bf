//! Matches a file's columns to a schema's, by name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};

use crate::conform;
use crate::error::{Error, Result, quoted};
use crate::json::{Json, mask};
use crate::options::Options;

/// A name without its letter case and word breaks, so that `Unit Price` finds `unit_price`.
pub(crate) fn fold(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-' | '.')).flat_map(char::to_lowercase).collect()
}

/// The name that a file's column gets in a table, where a dot separates a struct from its fields.
pub(crate) fn undotted(name: &str) -> String {
    name.replace('.', "_")
}

/// Finds fields by their exact name, or else by the folded name if only one has it.
pub(crate) struct Names<'a> {
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, Option<usize>>,
}

impl<'a> Names<'a> {
    pub(crate) fn new(fields: &'a Fields) -> Self {
        let mut names = Self { exact: HashMap::new(), folded: HashMap::new() };
        for (index, field) in fields.iter().enumerate() {
            names.exact.insert(field.name(), index);
            names.folded.entry(fold(field.name())).and_modify(|only| *only = None).or_insert(Some(index));
        }
        names
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.exact.get(name).copied().or_else(|| *self.folded.get(&fold(name))?)
    }
}

/// The field that a header of this name stands for: exactly, or else ignoring case, spaces, `_`, `-` and `.`.
pub fn find_column<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    fields.get(Names::new(fields).position(name)?)
}

/// For each of `fields`, the position of the column among `columns` that feeds it.
pub(crate) fn pair(fields: &Fields, columns: &[&str], options: &Options) -> Result<Vec<Option<usize>>> {
    let names = Names::new(fields);
    let mut sources = vec![None; fields.len()];
    for (position, column) in columns.iter().enumerate() {
        let refuse = |message: String| Err(Error::new(message).in_column(column));
        match names.position(column) {
            Some(index) => {
                if let Some(twin) = sources[index].replace(position) {
                    return refuse(format!("this and {} are the same column of the table", quoted(columns[twin])));
                }
            }
            None if options.ignore_extra => {}
            None => {
                return Err(unknown(column, fields));
            }
        }
    }
    match fields.iter().zip(&sources).find(|(field, source)| source.is_none() && !field.is_nullable()) {
        Some((field, _)) => Err(Error::new("the file lacks this column, which cannot be null").in_column(field.name())),
        None => Ok(sources),
    }
}

pub(crate) fn unknown(column: &str, fields: &Fields) -> Error {
    let known = fields.iter().map(|field| quoted(field.name())).collect::<Vec<_>>().join(", ");
    let advice = "--evolve adds it, and --ignore-extra leaves it out";
    Error::new(format!("the table has no such column, only {known}; {advice}")).in_column(column)
}

/// The first few names, for a message.
pub(crate) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 20;
    let shown = names.take(SHOWN + 1).enumerate().map(|(n, name)| if n < SHOWN { quoted(name) } else { "...".into() });
    shown.collect::<Vec<_>>().join(", ")
}

/// How one file's columns become batches of the schema.
pub(crate) struct Mapping {
    schema: SchemaRef,
    /// The fields of the schema without its mask, if it has one.
    fields: Fields,
    sources: Vec<Option<usize>>,
    pub(crate) options: Arc<Options>,
}

impl Mapping {
    pub(crate) fn new(schema: SchemaRef, fields: Fields, columns: &[&str], options: &Arc<Options>) -> Result<Self> {
        let sources = pair(&fields, columns, options)?;
        if sources.iter().all(Option::is_none) {
            return Err(Error::new("the file has none of the table's columns"));
        }
        Ok(Self { schema, fields, sources, options: options.clone() })
    }

    /// The fields that the file has, each with the position of its column there.
    pub(crate) fn present(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.sources.iter().zip(&self.fields).filter_map(|(source, field)| Some(((*source)?, field.as_ref())))
    }

    /// The names of the fields that the file lacks.
    pub(crate) fn absent(&self) -> impl Iterator<Item = &str> {
        let pairs = self.sources.iter().zip(&self.fields);
        pairs.filter(|(source, _)| source.is_none()).map(|(_, field)| field.name().as_str())
    }

    /// About how many values a row takes even when they are all null.
    pub(crate) fn width(&self) -> usize {
        let slots = |field: &&Field| match field.data_type() {
            DataType::FixedSizeList(_, size) => size.unsigned_abs() as usize,
            _ => 1,
        };
        self.schema.flattened_fields().iter().map(slots).sum()
    }

    /// The mask, if the schema has one. `json` gives the values of a column of the file.
    pub(crate) fn mask<'a>(&self, rows: usize, json: &dyn Fn(usize) -> Vec<Json<'a>>) -> Result<Option<ArrayRef>> {
        let values = self.sources.iter().map(|source| source.map_or_else(|| vec![None; rows], json));
        let is_masked = self.fields.len() < self.schema.fields().len();
        is_masked.then(|| mask::mirror(&self.fields, values.collect(), NullBuffer::new_valid(rows))).transpose()
    }

    /// Makes a batch from the fields that are [`present`](Self::present) and the mask, with nulls for the rest.
    pub(crate) fn assemble(&self, arrays: &[ArrayRef]) -> Result<RecordBatch> {
        let (rows, mut arrays) = (arrays.first().map_or(0, |array| array.len()), arrays.iter());
        let column = |(source, field): (&Option<usize>, &FieldRef)| match source.and_then(|_| arrays.next()) {
            Some(array) => conform::column(array, field, &self.options),
            None => Ok(new_null_array(field.data_type(), rows)),
        };
        let columns = self.sources.iter().chain([&Some(0)]).zip(self.schema.fields()).map(column);
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
    }
}
