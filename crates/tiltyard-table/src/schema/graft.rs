//! Puts new values into a column, or into fields of a struct, and leaves the rest of it as it is.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, FieldRef};
use tiltyard_commit::Result;

use super::conform_column;
use crate::scan::unworkable;

/// New values, and the names that lead to their field from the column.
pub(crate) type Scion<'a> = (&'a [String], ArrayRef);

/// What becomes of a struct that is null where one of its fields gets a value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Graft {
    KeepsNull,
    MakesStruct,
}

impl Graft {
    /// `old` in the type of `target`, whose structs may have lost and gained fields, with the new values.
    pub(crate) fn apply(self, old: Option<&ArrayRef>, target: &Field, new: &[Scion], rows: usize) -> Result<ArrayRef> {
        conform_column(&self.join(old.cloned(), target, new, rows)?, target)
    }

    /// Its structs allow nulls throughout.
    fn join(self, old: Option<ArrayRef>, target: &Field, new: &[Scion], rows: usize) -> Result<ArrayRef> {
        if let Some((_, whole)) = new.iter().find(|(path, _)| path.is_empty()) {
            return Ok(whole.clone());
        }
        let old = old.unwrap_or_else(|| new_null_array(target.data_type(), rows));
        let (Some(structs), DataType::Struct(fields)) = (old.as_struct_opt(), target.data_type()) else {
            return Ok(old);
        };
        let (mut children, mut valid) = (Vec::new(), structs.nulls().cloned());
        for field in fields {
            let own = new.iter().filter(|(path, _)| path.first() == Some(field.name()));
            let own: Vec<Scion> = own.map(|(path, values)| (&path[1..], values.clone())).collect();
            let mut before = structs.column_by_name(field.name()).cloned();
            // What lies under a null is arbitrary, and may come to light.
            if structs.null_count() > 0 && !field.data_type().is_null() {
                let hidden = before.map(|values| nullif(&values, &is_null(structs)?));
                before = hidden.transpose().map_err(unworkable)?;
            }
            let child = self.join(before, field, &own, rows)?;
            if self == Self::MakesStruct && !own.is_empty() {
                let set = valid.zip(child.logical_nulls());
                valid = set.map(|(before, set)| NullBuffer::new(before.inner() | set.inner()));
            }
            children.push((Field::new(field.name(), child.data_type().clone(), true), child));
        }
        let (fields, children): (Vec<_>, _) = children.into_iter().unzip();
        Ok(Arc::new(StructArray::try_new_with_length(fields.into(), children, valid, rows).map_err(unworkable)?))
    }
}

/// `column` with `new` as the field that `path` leads to. That may be missing so far, and `None` removes it.
pub(crate) fn retyped(column: &Field, path: &[String], new: Option<&Field>) -> Option<Field> {
    let (Some((name, rest)), DataType::Struct(fields)) = (path.split_first(), column.data_type()) else {
        return new.cloned();
    };
    let child = |field: &FieldRef| match field.name() == name {
        true => retyped(field, rest, new),
        false => Some(field.as_ref().clone()),
    };
    let added = new.filter(|_| fields.find(name).is_none()).cloned();
    Some(column.clone().with_data_type(DataType::Struct(fields.iter().filter_map(child).chain(added).collect())))
}
