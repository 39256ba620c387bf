//! Arrow arrays of any type from JSON values, whether those come from a JSON file or from CSV fields.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, FixedSizeListArray, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::node::Node;
use crate::columns::Names;
use crate::error::{Error, Result, quoted};
use crate::options::Options;
use crate::shape::Shape;
use crate::types::type_name;
use crate::value::{Cell, Column, Evidence, Habits, Syntax};

/// A value, unless it is left out.
pub(crate) type Json<'a> = Option<&'a str>;

/// Converts the values of one column, or of one field inside it.
#[derive(Clone, Copy)]
pub(crate) struct Builder<'a> {
    pub(crate) field: &'a Field,
    /// What the first pass saw here.
    pub(crate) shape: Option<&'a Shape>,
    pub(crate) habits: &'a Habits,
    /// Whether the user named the column's type.
    pub(crate) insisted: bool,
    pub(crate) in_vector: bool,
    pub(crate) options: &'a Options,
}

impl<'a> Builder<'a> {
    /// Converts CSV fields. Those of a nested type hold JSON.
    pub(crate) fn cells(&self, cells: &[Option<Cell<'_>>]) -> Result<ArrayRef> {
        if self.field.data_type().is_nested() {
            let texts = cells.iter().map(|cell| cell.as_ref().map(|cell| cell.text.trim()));
            return self.json(&texts.map(|text| text.filter(|text| !text.is_empty())).collect::<Vec<_>>());
        }
        let unseen = Evidence::default();
        let spelling = self.shape.map_or(&unseen, |shape| &shape.scalars).spelling(self.habits, self.options);
        let Self { field, insisted, in_vector, options, .. } = *self;
        Column { cells, data_type: field.data_type(), spelling, insisted, in_vector, options }.convert()
    }

    pub(crate) fn json(&self, values: &[Option<&str>]) -> Result<ArrayRef> {
        let data_type = self.field.data_type();
        match data_type {
            DataType::List(item) | DataType::LargeList(item) => Ok(cast(&self.list(values, item, None)?, data_type)?),
            DataType::FixedSizeList(item, size) => Self { in_vector: true, ..*self }.list(values, item, Some(*size)),
            DataType::Struct(fields) => self.object(values, fields),
            DataType::Map(entries, sorted) => self.map(values, entries, *sorted),
            _ if data_type.is_nested() => Err(Error::new(format!("{data_type} cannot be read from text"))),
            _ => {
                let holds_json = self.field.extension_type_name() == Some("arrow.json");
                let cell = |(row, value): (usize, &Option<_>)| match parse(row, *value)? {
                    Node::Null => Ok(None),
                    Node::Scalar(cell) => Ok(Some(cell)),
                    _ if self.insisted || *value == Some("{}") || holds_json => {
                        Ok(value.map(|json: &str| Cell { text: json.into(), syntax: Syntax::String }))
                    }
                    _ => Err(self.misfit(row, *value, "; to keep it as JSON text, pass --type COLUMN=string")),
                };
                self.cells(&values.iter().enumerate().map(cell).collect::<Result<Vec<_>, _>>()?)
            }
        }
    }

    fn misfit(&self, row: usize, value: Option<&str>, advice: &str) -> Error {
        let (value, name) = (quoted(value.unwrap_or_default()), type_name(self.field.data_type()));
        Error::new(format!("{value} does not fit the column's type, {name}{advice}")).at_row(row)
    }

    fn list(&self, values: &[Json<'_>], item: &'a FieldRef, size: Option<i32>) -> Result<ArrayRef> {
        let fixed = size.map(|size| size.unsigned_abs() as usize);
        let (mut lengths, mut items) = (Vec::new(), Vec::new());
        for (row, value) in values.iter().enumerate() {
            let list = match parse(row, *value)? {
                Node::List(list) if fixed.is_none_or(|size| size == list.len()) => list,
                Node::List(list) => return Err(self.misfit(row, *value, &format!(": it has {} items", list.len()))),
                Node::Null => vec!["null"; fixed.unwrap_or(0)],
                _ => return Err(self.misfit(row, *value, "")),
            };
            lengths.push(list.len());
            items.extend(list.into_iter().map(Some));
        }
        let offsets = OffsetBuffer::from_lengths(lengths);
        let builder = Self { field: item, shape: self.shape.and_then(Shape::items), ..*self };
        let items = builder.json(&items).map_err(|error| in_list(error, &offsets))?;
        Ok(match size {
            Some(size) => Arc::new(FixedSizeListArray::try_new(item.clone(), size, items, nulls(values))?),
            None => Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls(values))?),
        })
    }

    fn object(&self, values: &[Json<'_>], fields: &'a Fields) -> Result<ArrayRef> {
        if let Some(row) = values.iter().position(|json| is_value(json) && json.is_some_and(|j| !j.starts_with('{'))) {
            return Err(self.misfit(row, values[row], ""));
        }
        let child = |(field, members): (&'a FieldRef, Vec<_>)| {
            let shape = self.shape.and_then(|shape| shape.member(field.name()));
            required(field, Self { field, shape, ..*self }.json(&members), |row| is_value(&values[row]))
        };
        let children = fields.iter().zip(members(fields, values, self.options.ignore_extra)?).map(child);
        let children = children.collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls(values), values.len())?))
    }

    fn map<'v>(&self, values: &[Json<'v>], entries: &'a FieldRef, sorted: bool) -> Result<ArrayRef> {
        let DataType::Struct(fields) = entries.data_type() else { return Err(self.misfit(0, None, "")) };
        let [key, value] = fields.as_ref() else { return Err(self.misfit(0, None, "")) };
        let object = |(row, json): (usize, &Json<'v>)| match parse(row, *json)? {
            Node::Object(object) => Ok(object),
            Node::Null => Ok(Vec::new()),
            _ => Err(self.misfit(row, *json, "")),
        };
        let objects = values.iter().enumerate().map(object).collect::<Result<Vec<_>>>()?;
        let offsets = OffsetBuffer::from_lengths(objects.iter().map(Vec::len));
        let entry = |(text, json)| (Some(Cell { text, syntax: Syntax::Literal }), Some(json));
        let (keys, members): (Vec<_>, Vec<_>) = objects.into_iter().flatten().map(entry).unzip();
        let part = |field| Self { field, shape: None, ..*self };
        let parts = [part(key).cells(&keys), part(value).json(&members)].into_iter().collect::<Result<_>>();
        let pairs = StructArray::try_new(fields.clone(), parts.map_err(|error| in_list(error, &offsets))?, None)?;
        Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls(values), sorted)?))
    }
}

/// Names `field` in an error, and refuses a null that it does not allow in a row that `counts`.
pub(crate) fn required(field: &Field, array: Result<ArrayRef>, counts: impl Fn(usize) -> bool) -> Result<ArrayRef> {
    let array = array.map_err(|error| error.in_column(field.name()))?;
    match (0..array.len()).find(|row| !field.is_nullable() && counts(*row) && array.is_null(*row)) {
        Some(row) => Err(Error::new("a value is required here").at_row(row).in_column(field.name())),
        None => Ok(array),
    }
}

/// For each of `fields`, its value in each of the `objects`.
pub(crate) fn members<'a>(fields: &Fields, objects: &[Json<'a>], ignore_extra: bool) -> Result<Vec<Vec<Json<'a>>>> {
    let names = Names::new(fields);
    let mut members = vec![vec![None; objects.len()]; fields.len()];
    for (row, value) in objects.iter().enumerate() {
        let Node::Object(object) = parse(row, *value)? else { continue };
        for (key, member) in object {
            let refuse = |message| Err(Error::new(message).at_row(row).in_column(&key));
            match names.position(&key) {
                Some(index) if members[index][row].replace(member).is_none() => {}
                Some(_) => return refuse("the object has this key twice"),
                None if ignore_extra => {}
                None => return refuse("the table has no such field; pass --ignore-extra to leave it out"),
            }
        }
    }
    Ok(members)
}

fn parse(row: usize, value: Option<&str>) -> Result<Node<'_>> {
    value.map_or(Ok(Node::Null), Node::parse).map_err(|error| error.at_row(row))
}

fn is_value(json: &Json<'_>) -> bool {
    json.is_some_and(|json| json != "null")
}

fn nulls(values: &[Json<'_>]) -> Option<NullBuffer> {
    Some(values.iter().map(is_value).collect::<NullBuffer>()).filter(|nulls| nulls.null_count() > 0)
}

/// Moves an error from an item to the row that holds it.
fn in_list(error: Error, offsets: &[i32]) -> Error {
    let starts_before = offsets.partition_point(|start| *start as usize <= error.row);
    error.at_row(starts_before.saturating_sub(1))
}
