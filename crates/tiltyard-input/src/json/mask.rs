//! Says which values each row gives, so that one that is left out differs from a null.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType::{self, Struct};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};

use super::members;
use crate::error::Result;
use crate::options::Options;

/// Mirrors `fields` and their struct fields. It is null where a column of JSON `values`, or an object in it, has a gap.
pub(crate) fn mirror(fields: &Fields, values: Vec<Vec<Option<&str>>>, given: NullBuffer) -> Result<ArrayRef> {
    let (mut mirrored, mut columns) = (Vec::new(), Vec::new());
    for (field, values) in fields.iter().zip(values) {
        let given = values.iter().map(Option::is_some).collect();
        let column: ArrayRef = match field.data_type() {
            Struct(fields) => mirror(fields, members(fields, &values, true)?, given)?,
            _ => Arc::new(BooleanArray::new(BooleanBuffer::new_set(values.len()), Some(given))),
        };
        mirrored.push(Field::new(field.name(), column.data_type().clone(), true));
        columns.push(column);
    }
    Ok(Arc::new(StructArray::try_new_with_length(mirrored.into(), columns, Some(given.clone()), given.len())?))
}

/// An object that has the keys of a value of this field.
pub(crate) fn outline(field: &Field) -> serde_json::Value {
    let Struct(fields) = field.data_type() else { return serde_json::Value::Null };
    fields.iter().map(|field| (field.name(), outline(field))).collect()
}

/// The schema with a mask, if one is wanted and rows can leave something out; and its other fields.
pub(crate) fn add(schema: SchemaRef, rows_differ: bool, options: &Options) -> Result<(SchemaRef, Fields)> {
    let has_gaps = rows_differ || schema.fields().iter().any(|field| matches!(field.data_type(), Struct(_)));
    let (Some(name), true) = (&options.mask, has_gaps) else { return Ok((schema.clone(), schema.fields().clone())) };
    let fields = nullable(schema.fields());
    let mask = mirror(&fields, vec![Vec::new(); fields.len()], NullBuffer::new_valid(0))?;
    let all = fields.iter().cloned().chain([Arc::new(Field::new(name, mask.data_type().clone(), true))]);
    Ok((Arc::new(Schema::new(all.collect::<Fields>())), fields))
}

fn nullable(fields: &Fields) -> Fields {
    let within = |of: &DataType| if let Struct(own) = of { Struct(nullable(own)) } else { of.clone() };
    fields.iter().map(|f| f.as_ref().clone().with_nullable(true).with_data_type(within(f.data_type()))).collect()
}
