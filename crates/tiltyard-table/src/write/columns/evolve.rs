//! Adds columns and widens types, so that rows of another schema fit.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, FieldRef};
use tiltyard_commit::{Error, Result};

use super::compute::{Computed, write_column};
use super::{add_nulls, check_unused};
use crate::blob::is_blob;
use crate::schema::widened;
use crate::write::draft::Draft;
use crate::write::redo::Kept;

/// The work on each column that is written anew, by name.
pub(in crate::write) type Evolved = BTreeMap<String, Kept<Computed>>;

pub(in crate::write) async fn evolve(draft: &mut Draft<'_>, given: &[FieldRef], earlier: &mut Evolved) -> Result<()> {
    draft.has_evolved = true;
    // The type of a column without values is not known yet.
    for field in given.iter().filter(|field| !field.data_type().is_null()) {
        let (table, name) = (draft.schema().clone(), field.name());
        if let Some((_, own)) = table.arrow().fields().find(name) {
            let wide = own.as_ref().clone().with_data_type(widened(own.data_type(), field.data_type()));
            if wide != **own && !is_blob(own) {
                write_column(draft, wide, None, earlier.entry(name.clone()).or_default()).await?;
            }
        } else if let Some(twin) = table.names().find(|own| own.to_lowercase() == name.to_lowercase()) {
            return Err(Error::invalid_input(format!(
                "the rows have column `{name}`, and the table spells it `{twin}`"
            )));
        } else {
            check_unused(name, &table.stored().fields)?;
            add_nulls(draft, &storable(field).with_nullable(true))?;
        }
    }
    Ok(())
}

/// The field without Arrow's views, which no data file holds.
pub(in crate::write) fn storable(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => other.clone(),
    })
}
