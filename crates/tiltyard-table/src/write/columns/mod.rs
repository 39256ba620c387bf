//! Changes of columns. Data files name fields by id, so a new name or a column of nulls writes no data.
//!
//! | Part | Where |
//! |-|-|
//! | what each change comes to | here |
//! | writing a column's values anew | [`compute`] |
//! | making room for rows of another schema | [`evolve`] |

mod compute;
mod evolve;

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use lance_core::datatypes::Field as LanceField;
use tiltyard_commit::{Error, Result};
use tiltyard_format::pb;

pub(super) use self::compute::Computed;
use self::compute::write_column;
pub(super) use self::evolve::{Evolved, evolve, storable};
use super::change::ColumnChange;
use super::draft::Draft;
use super::redo::Kept;
use crate::codec::FileVersion;
use crate::scan::Plan;
use crate::schema::{TableSchema, check_new_name, retyped};
use crate::sql::{ColumnPath, Value};

/// Field metadata that says how to read the values that are already stored.
const LAYOUT_KEYS: [&str; 4] = ["ARROW:extension:name", "lance-encoding:blob", "lance-encoding:packed", "packed"];

pub(super) async fn apply(draft: &mut Draft<'_>, change: &ColumnChange, earlier: &mut Kept<Computed>) -> Result<()> {
    draft.reach_all().await?;
    let table = draft.schema().clone();
    match change {
        ColumnChange::Compute { name, sql } => {
            let (root, path) = place_for(&table, name)?;
            let value = Value::derive(sql, table.arrow(), path.last().unwrap_or(name))?;
            let field = root.and_then(|root| retyped(root, &path, Some(value.field())));
            write_column(draft, field.unwrap_or_else(|| value.field().clone()), Some((path, value)), earlier).await
        }
        ColumnChange::AddNulls(field) => {
            let name = field.name();
            if !field.is_nullable() {
                return Err(Error::invalid_input(format!(
                    "column `{name}` starts as all nulls, so it must be nullable"
                )));
            }
            let (root, path) = place_for(&table, name)?;
            let leaf = field.clone().with_name(path.last().unwrap_or(name));
            match root.and_then(|root| retyped(root, &path, Some(&leaf))) {
                // Lance reads a struct only from files that have all its fields.
                Some(grown) => write_column(draft, grown, None, earlier).await,
                None => add_nulls(draft, field),
            }
        }
        ColumnChange::Cast { name, to, sql } => {
            let found = Found::in_table(&table, name)?;
            let mut target = found.column.field().as_ref().clone().with_data_type(to.clone());
            target
                .metadata_mut()
                .retain(|key, _| !key.starts_with("ARROW:extension:") && !key.starts_with("lance-encoding:"));
            let value = match sql {
                Some(sql) => Value::assign(sql, table.arrow(), &target)?,
                None if found.column.data_type() == to => return Ok(()),
                None => Value::cast(&found.column, table.arrow(), &target)?,
            };
            write_column(draft, found.root_with(Some(&target)), Some((found.path, value)), earlier).await
        }
        ColumnChange::SetNullable(name, nullable) => {
            let found = Found::in_table(&table, name)?;
            if *nullable && found.field.is_unenforced_primary_key() {
                return Err(Error::invalid_input(format!("`{name}` is part of the primary key, which cannot be null")));
            }
            // Lance checks the deleted rows too, so their nulls have to go. A live one fails the rewriting.
            if found.field.nullable && !nullable && has_nulls(draft, &found.column).await? {
                let required = found.column.field().as_ref().clone().with_nullable(false);
                return write_column(draft, found.root_with(Some(&required)), None, earlier).await;
            }
            edit(draft, found.field.id, |field| field.nullable = *nullable)
        }
        ColumnChange::Drop(name) => {
            let found = Found::in_table(&table, name)?;
            if found.siblings.len() == 1 {
                return Err(Error::invalid_input(format!("cannot drop `{name}`, since it would leave no column")));
            }
            if found.is_packed {
                return Err(Error::unsupported(format!("cannot drop `{name}`, which is a field of a packed struct")));
            }
            // Which rows of a struct are null is stored with its fields, and perhaps with this one alone.
            if !found.path.is_empty() && is_scattered(draft, table.column(found.column.root())?)? {
                return write_column(draft, found.root_with(None), None, earlier).await;
            }
            let mut schema = draft.fields().clone();
            let dropped = schema.with_descendants([found.field.id]);
            schema.fields.retain(|field| !dropped.contains(&field.id));
            draft.alter(schema, &BTreeMap::new())
        }
        ColumnChange::Rename { from, to } => {
            let found = Found::in_table(&table, from)?;
            check_unused(to, found.siblings)?;
            edit(draft, found.field.id, |field| field.name.clone_from(to))
        }
    }
}

/// The id of the field `name`, whose metadata `key` may be edited.
pub(super) fn annotatable(schema: &TableSchema, name: &str, key: &str) -> Result<i32> {
    if LAYOUT_KEYS.contains(&key) || key.starts_with("lance-schema:") {
        return Err(Error::invalid_input(format!(
            "cannot change {key:?} of column `{name}`: the stored rows depend on it"
        )));
    }
    Ok(Found::in_table(schema, name)?.field.id)
}

fn edit(draft: &mut Draft<'_>, id: i32, change: impl FnMut(&mut pb::Field)) -> Result<()> {
    let mut schema = draft.fields().clone();
    schema.fields.iter_mut().filter(|field| field.id == id).for_each(change);
    draft.alter(schema, &BTreeMap::new())
}

fn add_nulls(draft: &mut Draft<'_>, field: &Field) -> Result<()> {
    if draft.file_version()? == FileVersion::Legacy {
        let name = field.name();
        return Err(Error::invalid_input(format!("data file version 0.1 cannot leave column `{name}` without values")));
    }
    let column = TableSchema::numbered_from(draft.next_field_id()?, &Schema::new(vec![field.clone()]))?;
    draft.check_storable(&column)?;
    let mut schema = draft.fields().clone();
    schema.fields.extend(column.to_manifest().fields);
    draft.alter(schema, &BTreeMap::new())
}

fn check_not_a_blob(parent: &LanceField) -> Result<()> {
    if parent.is_blob() {
        return Err(Error::invalid_input(format!("`{}` holds blobs, whose fields cannot be changed", parent.name)));
    }
    Ok(())
}

fn check_unused(name: &str, siblings: &[LanceField]) -> Result<()> {
    if siblings.iter().any(|sibling| sibling.name == name) {
        return Err(Error::invalid_input(format!("there is already a column `{name}`")));
    }
    check_new_name(name)
}

/// The column that a new field `name` goes into, and the way to it. There is none for a new column.
fn place_for<'a>(table: &'a TableSchema, name: &str) -> Result<(Option<&'a Field>, Vec<String>)> {
    let parent = name.rsplit_once('.').and_then(|(parent, leaf)| Some((Found::in_table(table, parent).ok()?, leaf)));
    match parent.filter(|(parent, _)| matches!(parent.column.data_type(), DataType::Struct(_))) {
        Some((Found { field, root, path, .. }, leaf)) => {
            check_not_a_blob(field)?;
            check_unused(leaf, &field.children).map(|()| (Some(root), [path, vec![leaf.to_owned()]].concat()))
        }
        None => check_unused(name, &table.stored().fields).map(|()| (None, Vec::new())),
    }
}

/// Whether any row, deleted or not, has a null there within a struct that is not null.
async fn has_nulls(draft: &Draft<'_>, column: &ColumnPath) -> Result<bool> {
    let (plan, column) = (Plan::new(&draft.view()).columns([column.root()])?.with_deleted_rows(), column.clone());
    let morsels = plan.map(move |morsel| {
        let (mut values, mut excused) = (morsel.batch.column(0), None);
        for name in column.names().skip(1) {
            excused = arrow::buffer::NullBuffer::union(excused.as_ref(), values.nulls());
            values = values.as_struct_opt().and_then(|parent| parent.column_by_name(name)).unwrap_or(values);
        }
        let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(nulls.is_some_and(|nulls| !excused.is_some_and(|excused| excused.contains(&nulls))))
    });
    morsels.try_any(std::future::ready).await
}

/// Whether a file holds only some of the column's fields.
fn is_scattered(draft: &Draft<'_>, column: &LanceField) -> Result<bool> {
    let (view, ids) = (draft.view(), draft.fields().with_descendants([column.id]));
    let is_blob = |id: i32| draft.schema().stored().field_by_id(id).is_some_and(LanceField::is_blob);
    let is_within_blob = |id: i32| draft.fields().field(id).is_some_and(|field| is_blob(field.parent_id));
    let is_leaf = |id: &&i32| {
        is_blob(**id) || !is_within_blob(**id) && draft.fields().fields.iter().all(|field| field.parent_id != **id)
    };
    let leaves: Vec<&i32> = ids.iter().filter(is_leaf).collect();
    for fragment in view.manifest().fragments.iter() {
        let held = |file: &pb::DataFile| leaves.iter().filter(|id| file.fields.contains(id)).count();
        if view.decode(&fragment)?.files.iter().any(|file| (1..leaves.len()).contains(&held(file))) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A column, or a field of a struct.
struct Found<'a> {
    column: ColumnPath,
    /// The top-level column, and the names that lead here from it.
    root: &'a Field,
    path: Vec<String>,
    field: &'a LanceField,
    siblings: &'a [LanceField],
    /// Whether its parent is a packed struct.
    is_packed: bool,
}

impl<'a> Found<'a> {
    fn in_table(table: &'a TableSchema, name: &str) -> Result<Self> {
        let (column, unknown) =
            (ColumnPath::parse(name, table.arrow())?, || crate::schema::unknown_column(name, table.arrow().fields()));
        let (root, field) =
            (table.arrow().field_with_name(column.root()).map_err(|_| unknown())?, table.column(column.root())?);
        let path: Vec<String> = column.names().skip(1).map(Into::into).collect();
        let mut found =
            Self { column, root, path: path.clone(), field, siblings: &table.stored().fields, is_packed: false };
        for step in &path {
            check_not_a_blob(found.field)?;
            (found.siblings, found.is_packed) = (&found.field.children, found.field.is_packed_struct());
            found.field = found.siblings.iter().find(|child| child.name == *step).ok_or_else(unknown)?;
        }
        Ok(found)
    }

    /// The top-level column, with `new` or nothing in this one's place.
    fn root_with(&self, new: Option<&Field>) -> Field {
        retyped(self.root, &self.path, new).unwrap_or_else(|| self.root.clone())
    }
}
