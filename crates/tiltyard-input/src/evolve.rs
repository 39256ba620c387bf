//! A table's schema, grown to hold what some files have.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::columns::{Names, find_column};
use crate::error::Result;
use crate::folders::is_in_folders;
use crate::options::Options;
use crate::reader::File;
use crate::source::Body;
use crate::types::{item_of, map_children, settle, widen};

/// `found` is the schema that the files would give a new table.
pub(crate) fn evolved(table: &Schema, found: &Schema, files: &[File], options: &Options) -> Result<SchemaRef> {
    let mut fields: Vec<Field> = table.fields().iter().map(|field| field.as_ref().clone()).collect();
    let names = Names::new(table.fields());
    for file in files.iter().filter(|_| options.widen) {
        let mut doubtful = Vec::new();
        for (index, given) in file.fields.iter().enumerate() {
            let Some(position) = names.position(given.name()) else { continue };
            let own = &mut fields[position];
            own.set_data_type(with_new_fields(own.data_type(), given.data_type()));
            let wide = wider(own.data_type(), given.data_type());
            doubtful.extend((wide != *own.data_type()).then_some((index, position, wide)));
        }
        // Text has no types of its own, so only a value that does not fit is a reason.
        let misfits = match &file.body {
            Body::Text(text) if !doubtful.is_empty() => text
                .misfits(&doubtful.iter().map(|(index, at, _)| (*index, &fields[*at])).collect::<Vec<_>>(), options)?,
            _ => vec![true; doubtful.len()],
        };
        for ((_, position, wide), _) in doubtful.into_iter().zip(misfits).filter(|(_, is_misfit)| *is_misfit) {
            fields[position].set_data_type(wide);
        }
    }
    for field in fields.iter_mut().filter(|_| options.widen) {
        options.named_type(field.name()).inspect(|given| field.set_data_type((*given).clone()));
    }
    let is_extra = |name: &str| options.keep_extra && names.position(name).is_none();
    for field in found.fields().iter().filter(|field| is_extra(field.name())) {
        let mut given = files.iter().filter_map(|file| find_column(&file.fields, field.name()));
        let has_type = options.named_type(field.name()).is_some() || given.any(|field| !field.data_type().is_null());
        let field = field.as_ref().clone().with_nullable(true);
        fields.push(if has_type { field } else { field.with_data_type(DataType::Null) });
    }
    for (name, data_type) in options.types.iter().filter(|(name, _)| is_extra(name) && !is_in_folders(name, files)) {
        if fields.iter().all(|field| field.name() != name) {
            fields.push(Field::new(name, data_type.clone(), true));
        }
    }
    Ok(Arc::new(Schema::new_with_metadata(fields, table.metadata().clone())))
}

/// `own` with the fields that the structs in `given` have and its own lack.
fn with_new_fields(own: &DataType, given: &DataType) -> DataType {
    let grown = within(own, given, with_new_fields);
    let (DataType::Struct(ours), DataType::Struct(theirs)) = (&grown, given) else { return grown };
    let new = theirs.iter().filter(|field| find_column(ours, field.name()).is_none());
    let new = new.map(|field| Arc::new(Field::new(field.name(), settle(field.data_type()), true)));
    DataType::Struct(ours.iter().cloned().chain(new).collect())
}

/// Vectors, dictionaries and exact numbers stay what they are.
fn wider(own: &DataType, given: &DataType) -> DataType {
    match own {
        DataType::FixedSizeList(..) | DataType::Dictionary(..) | DataType::Map(..) => own.clone(),
        _ if own.is_nested() => within(own, given, wider),
        _ if own.is_decimal() && given.is_floating() => own.clone(),
        _ => widen(own, given, false),
    }
}

/// `own` with each child that `given` has too made of the two.
fn within(own: &DataType, given: &DataType, join: fn(&DataType, &DataType) -> DataType) -> DataType {
    map_children(own, |field| {
        let twin = match (own, given) {
            (DataType::Struct(_), DataType::Struct(theirs)) => find_column(theirs, field.name()),
            _ => item_of(own).and(item_of(given)),
        };
        let data_type = twin.map_or(field.data_type().clone(), |twin| join(field.data_type(), twin.data_type()));
        field.with_data_type(data_type)
    })
}
