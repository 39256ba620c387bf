//! Finds the columns, nested or not, that names in an expression stand for.

use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use tiltyard_commit::{Error, Result};

use super::syntax::Name;
use super::values::types::item_of;
use super::{Outcome, excerpt, parse};

/// A column, or a field reached from one through structs. Displays as SQL that names it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ColumnPath {
    parents: Vec<FieldRef>,
    leaf: FieldRef,
}

impl ColumnPath {
    /// Looks up what a user typed: a column's exact name, or else a path as in SQL, such as ``a.`b c` ``.
    pub(crate) fn parse(text: &str, schema: &Schema) -> Result<Self> {
        let exact = [Name::exact(text)];
        let names = parse::dotted_names(text).filter(|_| schema.index_of(text).is_err());
        Self::resolve(names.as_deref().unwrap_or(&exact), schema).map_err(Error::invalid_input)
    }

    /// The path with exactly these names, outermost first.
    pub(crate) fn from_names<'a>(names: impl IntoIterator<Item = &'a str>, schema: &Schema) -> Option<Self> {
        let names: Vec<_> = names.into_iter().map(Name::exact).collect();
        Self::resolve(&names, schema).ok()
    }

    /// Whether `text` would name a column or a field if it were read as a name or a path, in any case.
    pub(super) fn resembles(text: &str, schema: &Schema) -> bool {
        let is_name = |text: &str| has_field(&DataType::Struct(schema.fields().clone()), &text.to_lowercase());
        let is_path = |names: &[Name]| {
            let loose: Vec<_> = names.iter().map(|name| Name::in_any_case(&name.text)).collect();
            Self::resolve(&loose, schema).is_ok() || matches!(names, [only] if is_name(&only.text))
        };
        is_name(text)
            || is_path(&text.split('.').map(Name::exact).collect::<Vec<_>>())
            || (text.contains('`') && parse::dotted_names(text).is_some_and(|names| is_path(&names)))
    }

    pub(super) fn resolve(names: &[Name], schema: &Schema) -> Outcome<Self> {
        let (first, rest) = names.split_first().ok_or("a column name is missing")?;
        let root = Self { parents: Vec::new(), leaf: find(first, schema.fields(), "the table")? };
        rest.iter().try_fold(root, Self::child)
    }

    pub(super) fn child(mut self, name: &Name) -> Outcome<Self> {
        let DataType::Struct(fields) = self.data_type() else {
            return Err(format!("column {self} is not a struct, so it has no field {name}"));
        };
        let child = find(name, fields, &self.to_string())?;
        self.parents.push(std::mem::replace(&mut self.leaf, child));
        Ok(self)
    }

    /// The names along the path, outermost first.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.parents.iter().chain([&self.leaf]).map(|field| field.name().as_str())
    }

    /// SQL that names it, even if it is named like a keyword.
    pub(crate) fn quoted(&self) -> String {
        self.names().map(|name| format!("`{}`", name.replace('`', "``"))).collect::<Vec<_>>().join(".")
    }

    /// The top-level column.
    pub(crate) fn root(&self) -> &str {
        self.parents.first().unwrap_or(&self.leaf).name()
    }

    pub(crate) fn field(&self) -> &FieldRef {
        &self.leaf
    }

    pub(crate) fn data_type(&self) -> &DataType {
        self.leaf.data_type()
    }

    /// The values in `batch`, null wherever an enclosing struct is.
    pub(crate) fn extract(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let missing = || Error::invalid_input(format!("the rows have no column {self}"));
        let mut values = batch.column_by_name(self.root()).ok_or_else(missing)?.clone();
        for name in self.names().skip(1) {
            let child = values.as_struct_opt().and_then(|parent| parent.column_by_name(name)).ok_or_else(missing)?;
            values = if values.null_count() == 0 || child.data_type().is_null() {
                child.clone()
            } else {
                is_null(&values)
                    .and_then(|absent| nullif(child, &absent))
                    .map_err(|error| Error::invalid_input(format!("cannot read column {self}: {error}")))?
            };
        }
        Ok(values)
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, name) in self.names().enumerate() {
            let separator = if position == 0 { "" } else { "." };
            let plain = name.starts_with(|ch: char| ch.is_alphabetic() || ch == '_')
                && name.chars().all(|ch| ch.is_alphanumeric() || ch == '_');
            if plain {
                write!(f, "{separator}{name}")?;
            } else {
                write!(f, "{separator}`{}`", name.replace('`', "``"))?;
            }
        }
        Ok(())
    }
}

/// Whether a struct in `data_type`, at any depth, has a field of this name in any case.
fn has_field(data_type: &DataType, lowercase: &str) -> bool {
    match (data_type, item_of(data_type)) {
        (DataType::Struct(fields), _) => fields
            .iter()
            .any(|field| field.name().to_lowercase() == lowercase || has_field(field.data_type(), lowercase)),
        // No expression names a map's key and value.
        (DataType::Map(..), DataType::Struct(pair)) => pair.iter().any(|half| has_field(half.data_type(), lowercase)),
        (_, item) => !item.is_null() && has_field(item, lowercase),
    }
}

/// An exact match wins. A name without backticks also matches a single field that differs only in case.
pub(super) fn find(name: &Name, fields: &Fields, owner: &str) -> Outcome<FieldRef> {
    if let Some((_, field)) = fields.find(&name.text) {
        return Ok(field.clone());
    }
    let lowercase = name.text.to_lowercase();
    let mut similar = fields.iter().filter(|field| field.name().to_lowercase() == lowercase);
    match (similar.next(), similar.next()) {
        (Some(field), None) if !name.exact => Ok(field.clone()),
        (Some(one), Some(other)) => Err(format!("column {name} could be `{}` or `{}`", one.name(), other.name())),
        _ => {
            let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
            Err(format!("unknown column `{}`; {owner} has: {}", excerpt(&name.text, 80), names.join(", ")))
        }
    }
}
