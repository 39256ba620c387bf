//! Stands in for columns. Each has a copy of the rows for its values, and a type that no other has had.
//!
//! A data file lists the types that it was written for beside its field ids, so a field id that has come to mean
//! another column shows.

use tiltyard_commit::format::{Schema, pb};

/// The field that holds the rows themselves.
pub(crate) const ROWS: i32 = 0;

/// A change of columns. A column is known by the call that added it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ColumnChange {
    /// Adds a column without files.
    AddNulls,
    AddComputed {
        is_required: bool,
    },
    Cast(usize),
    Drop(usize),
}

/// The column that the call `origin` has added, with the type that the call `typed_by` has given it.
pub(crate) fn field(id: i32, origin: usize, typed_by: usize, nullable: bool) -> pb::Field {
    let (name, logical_type) = (format!("c{origin}"), format!("fixed_size_binary:{}", typed_by + 1));
    pb::Field { id, parent_id: -1, name, logical_type, nullable, ..Default::default() }
}

/// `None` for the rows' own field.
pub(crate) fn origin(field: &pb::Field) -> Option<usize> {
    field.name.strip_prefix('c')?.parse().ok()
}

pub(crate) fn origins(schema: &Schema) -> Vec<usize> {
    schema.fields.iter().filter_map(origin).collect()
}

/// The number that a data file has for the field's type.
pub(crate) fn type_code(field: &pb::Field) -> i32 {
    field.logical_type.split_once(':').and_then(|(_, code)| code.parse().ok()).unwrap_or(0)
}
