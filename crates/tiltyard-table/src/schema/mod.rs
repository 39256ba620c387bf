//! A table's columns, in the three forms they take: Arrow's, the manifest's and the file codec's.

mod conform;
mod graft;
mod widen;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use lance_arrow::json::{has_json_fields, lance_json_to_arrow_json};
use lance_core::datatypes::{Field as LanceField, Schema as LanceSchema};
use lance_file::datatypes::{Fields as LanceFields, FieldsWithMeta};
use prost::Message;
use tiltyard_commit::{Error, Result};
use tiltyard_format::pb;

use crate::blob;
use crate::codec::describe;
use crate::lineage::columns;
use crate::sql::ColumnPath;
pub(crate) use conform::{check_columns, check_names, conform, conform_column, used_items, used_values};
pub(crate) use graft::{Graft, Scion, retyped};
pub(crate) use widen::widened;

/// How deeply types may nest. Arrow's and Lance's code recurses over them.
const MAX_DEPTH: usize = 32;
/// The columns that Lance reserves count down from here, below the ids that data files use.
const FIRST_SYSTEM_ID: i32 = -100;

/// Columns with their field ids. Cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct TableSchema {
    stored: Arc<LanceSchema>,
    /// As callers see it. It differs from `stored` in JSON columns, which are stored in binary and shown as text.
    arrow: SchemaRef,
    has_json: bool,
}

impl TableSchema {
    /// Numbers the fields of a caller's schema from 0.
    pub(crate) fn from_arrow(schema: &Schema) -> Result<Self> {
        Self::numbered_from(0, schema)
    }

    pub(crate) fn numbered_from(first_id: i32, schema: &Schema) -> Result<Self> {
        check_new_fields(schema.fields(), "", 1)?;
        schema.fields().iter().try_for_each(|field| check_new_name(field.name()))?;
        Self::with_any_names(first_id, schema)
    }

    /// For files of Lance's own, which may use the names that it reserves.
    pub(crate) fn with_any_names(first_id: i32, schema: &Schema) -> Result<Self> {
        let invalid = |error| Error::invalid_input(format!("the schema cannot be stored: {}", describe(&error)));
        let convert = |field: &Arc<Field>| {
            LanceField::try_from(field.as_ref()).map_err(|error| {
                Error::invalid_input(format!("column `{}` cannot be stored: {}", field.name(), describe(&error)))
            })
        };
        let fields = schema.fields().iter().map(convert).collect::<Result<_>>()?;
        let mut stored = LanceSchema { fields, metadata: schema.metadata().clone() };
        check_types(&stored.fields).map_err(Error::invalid_input)?;
        stored.try_reassign_field_ids(Some(first_id - 1)).map_err(invalid)?;
        stored.validate().and_then(|()| stored.verify_primary_key()).map_err(invalid)?;
        let schema = Self::new(stored);
        schema.check_supported()?;
        Ok(schema)
    }

    pub(crate) fn from_manifest(schema: &tiltyard_format::Schema) -> Result<Self> {
        let unusable = |reason: String| Error::unsupported(format!("the table's schema cannot be read: {reason}"));
        check_depth(&schema.fields).map_err(unusable)?;
        let fields = LanceFields(transcode(&schema.fields));
        let metadata = schema.metadata.clone().into_iter().collect();
        let stored = LanceSchema::try_from(FieldsWithMeta { fields, metadata }).map_err(|e| unusable(describe(&e)))?;
        check_types(&stored.fields).map_err(unusable)?;
        Ok(Self::new(stored))
    }

    pub(crate) fn new(stored: LanceSchema) -> Self {
        let Schema { fields, metadata } = Schema::from(&stored);
        let has_json = fields.iter().any(|field| has_json_fields(field));
        let fields =
            if has_json { fields.iter().map(|field| lance_json_to_arrow_json(field)).collect() } else { fields };
        Self { stored: Arc::new(stored), arrow: Arc::new(Schema { fields, metadata }), has_json }
    }

    pub(crate) fn to_manifest(&self) -> tiltyard_format::Schema {
        let FieldsWithMeta { fields, metadata } = self.stored().into();
        tiltyard_format::Schema::new(transcode(&fields.0), metadata.into_iter().collect())
    }

    pub(crate) fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }

    pub(crate) fn stored(&self) -> &LanceSchema {
        &self.stored
    }

    pub(crate) fn has_json(&self) -> bool {
        self.has_json
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stored.fields.is_empty()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.stored.fields.iter().map(|field| field.name.as_str())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    /// The top-level column with this name.
    pub(crate) fn column(&self, name: &str) -> Result<&LanceField> {
        let field = self.stored.fields.iter().find(|field| field.name == name);
        field.ok_or_else(|| unknown_column(name, self.arrow.fields()))
    }

    /// The column with this field id, if it is reached through structs alone.
    pub(crate) fn path_of(&self, field_id: i32) -> Option<ColumnPath> {
        let ancestry = self.stored.field_ancestry_by_id(field_id)?;
        ColumnPath::from_names(ancestry.iter().map(|field| field.name.as_str()), &self.arrow)
    }

    /// The stored field of `column`, which has its id.
    pub(crate) fn field_at(&self, column: &ColumnPath) -> Option<&LanceField> {
        column.names().skip(1).try_fold(self.column(column.root()).ok()?, |parent, name| parent.child(name))
    }

    /// The same columns, under the ids that they have in `earlier` if they have the same type there.
    pub(crate) fn keeping_ids_of(&self, earlier: &Self) -> Self {
        fn keep(new: &mut LanceField, old: &LanceField) {
            (new.id, new.parent_id) = (old.id, old.parent_id);
            new.children.iter_mut().zip(&old.children).for_each(|(new, old)| keep(new, old));
        }
        let mut fields = self.stored.fields.clone();
        for field in &mut fields {
            let same = earlier.column(&field.name).ok();
            let same =
                same.filter(|old| old.logical_type == field.logical_type && old.data_type() == field.data_type());
            same.into_iter().for_each(|old| keep(field, old));
        }
        self.with_fields(fields)
    }

    /// The same, with those of the columns that Lance reserves which `is_wanted` accepts.
    pub(crate) fn with_system_columns(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut added = columns::ALL.into_iter().filter(|name| is_wanted(name) && !self.has(name)).peekable();
        if added.peek().is_none() {
            return self.clone();
        }
        self.with_fields(self.stored.fields.iter().cloned().chain(added.filter_map(system_column)).collect())
    }

    pub(crate) fn system_columns(&self) -> impl Iterator<Item = &str> {
        self.stored.fields.iter().filter(|field| field.id <= FIRST_SYSTEM_ID).map(|field| field.name.as_str())
    }

    /// The named top-level columns, each once, in the order given. They may be among those that Lance reserves.
    pub(crate) fn project(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut fields: Vec<LanceField> = Vec::new();
        for name in names {
            let name = name.as_ref();
            let field = self.column(name).cloned().or_else(|unknown| system_column(name).ok_or(unknown))?;
            if fields.iter().all(|taken| taken.id != field.id) {
                fields.push(field);
            }
        }
        Ok(self.with_fields(fields))
    }

    /// The top-level columns whose names `keep` accepts.
    pub(crate) fn retain(&self, keep: impl Fn(&str) -> bool) -> Self {
        if self.names().all(&keep) {
            return self.clone();
        }
        self.with_fields(self.stored.fields.iter().filter(|field| keep(&field.name)).cloned().collect())
    }

    fn with_fields(&self, fields: Vec<LanceField>) -> Self {
        Self::new(LanceSchema { fields, metadata: self.stored.metadata.clone() })
    }

    /// Whether files written with these columns mean the same under `table`, and satisfy its nullability.
    pub(crate) fn is_part_of(&self, table: &Self) -> bool {
        fn is_same(ours: &LanceField, theirs: &LanceField) -> bool {
            (ours.id, &ours.name, &ours.logical_type) == (theirs.id, &theirs.name, &theirs.logical_type)
                && ours.is_packed_struct() == theirs.is_packed_struct()
                && (theirs.nullable || !ours.nullable)
                && ours.children.len() == theirs.children.len()
                && ours.children.iter().zip(&theirs.children).all(|(ours, theirs)| is_same(ours, theirs))
        }
        self.stored.fields.iter().all(|ours| table.stored.fields.iter().any(|theirs| is_same(ours, theirs)))
    }

    pub(crate) fn has_dictionaries(&self) -> bool {
        self.stored.fields.iter().any(LanceField::has_dictionary_types)
    }

    /// Refuses columns whose values we can neither read nor write. The table's other columns are still usable.
    pub(crate) fn check_supported(&self) -> Result<()> {
        self.stored.fields.iter().try_for_each(|column| match unsupported_part(column, (false, false)) {
            Some(part) => Err(Error::unsupported(format!(
                "column `{}` holds {part}, which Tiltyard cannot read or write",
                column.name
            ))),
            None => Ok(()),
        })
    }
}

fn system_column(name: &str) -> Option<LanceField> {
    let position = columns::ALL.iter().position(|known| *known == name)?;
    let field = LanceField::try_from(&Field::new(name, DataType::UInt64, true)).ok()?;
    Some(LanceField { id: FIRST_SYSTEM_ID - position as i32, ..field })
}

/// `within` says whether a parent of `field` is a list or map, and whether one is a fixed-size list.
fn unsupported_part(field: &LanceField, within: (bool, bool)) -> Option<&'static str> {
    let name = field.logical_type.to_string();
    if name == "blob" || !blob::is_reachable(field) {
        return Some("blobs within a map or a fixed-size list, or of an unknown layout");
    }
    let is_list = name.starts_with("list") || name.starts_with("large_list") || name == "map";
    match (within.0 || is_list, within.1 || name.starts_with("fixed_size_list:struct")) {
        // The codec writes these, but cannot read them back.
        (true, true) => Some("a fixed-size list of structs within or around a list or map"),
        within => field.children.iter().find_map(|child| unsupported_part(child, within)),
    }
}

#[expect(clippy::expect_used, reason = "our field message and the codec's are the same on the wire")]
fn transcode<From: Message, To: Message + Default>(fields: &[From]) -> Vec<To> {
    fields
        .iter()
        .map(|field| To::decode(field.encode_to_vec().as_slice()).expect("a field that was just encoded"))
        .collect()
}

pub(crate) fn unknown_column(name: &str, known: &Fields) -> Error {
    let names: Vec<_> = known.iter().map(|field| format!("`{}`", field.name())).collect();
    Error::invalid_input(format!("the table has no column `{name}`; it has {}", names.join(", ")))
}

/// Checks the name of a new top-level column.
pub(crate) fn check_new_name(name: &str) -> Result<()> {
    let fault = match name {
        "" => "it is empty",
        _ if name.contains('.') => "a dot separates a struct from its fields",
        _ if lance_core::is_system_column(name) => "Lance reserves it",
        _ => return Ok(()),
    };
    Err(Error::invalid_input(format!("a column cannot be named `{name}`: {fault}")))
}

fn check_new_fields(fields: &Fields, prefix: &str, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid_input(format!("column `{prefix}` nests more than {MAX_DEPTH} levels deep")));
    }
    check_names(fields, fields, prefix)?;
    fields.iter().try_for_each(|field| {
        let children = match field.data_type() {
            DataType::Struct(children) => children.clone(),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => Fields::from([item.clone()]),
            _ => return Ok(()),
        };
        check_new_fields(&children, &format!("{prefix}{}.", field.name()), depth + 1)
    })
}

fn check_depth(fields: &[pb::Field]) -> Result<(), String> {
    let mut depths = HashMap::new();
    for field in fields {
        let depth = depths.get(&field.parent_id).map_or(1, |parent| parent + 1);
        if depth > MAX_DEPTH || field.logical_type.matches("fixed_size_list").count() > MAX_DEPTH {
            return Err(format!("field `{}` nests more than {MAX_DEPTH} levels deep", field.name));
        }
        if depths.insert(field.id, depth).is_some() {
            return Err(format!("field `{}` repeats the id {}", field.name, field.id));
        }
    }
    Ok(())
}

/// Checks that every field has a type that Arrow can hold. The codec panics on one that does not.
pub(crate) fn check_types(fields: &[LanceField]) -> Result<(), String> {
    fields.iter().try_for_each(|field| {
        check_types(&field.children)?;
        let name = field.logical_type.to_string();
        let is_sound = match (name.as_str(), field.children.as_slice()) {
            ("struct", _) => true,
            ("list" | "list.struct" | "large_list" | "large_list.struct", children) => children.len() == 1,
            ("map", children) => matches!(children, [entries] if entries.children.len() == 2),
            (name, children) => match name.strip_prefix("fixed_size_list:struct:") {
                Some(size) => children.len() == 1 && size.parse::<i32>().is_ok_and(|size| size > 0),
                None => DataType::try_from(&field.logical_type).is_ok_and(|leaf| is_sound_leaf(&leaf)),
            },
        };
        is_sound.then_some(()).ok_or_else(|| format!("column `{}` has the unsupported type `{name}`", field.name))
    })
}

fn is_sound_leaf(leaf: &DataType) -> bool {
    match leaf {
        DataType::FixedSizeList(item, size) => *size > 0 && is_sound_leaf(item.data_type()),
        DataType::FixedSizeBinary(size) => *size >= 0,
        DataType::Dictionary(key, _) => key.is_dictionary_key_type(),
        _ => true,
    }
}
