//! What a write does, before it is done.

use arrow::datatypes::{DataType, Field, SchemaRef};

use super::columns::{Computed, Evolved};
use super::input::Input;
use super::merge::Merging;
use super::modify::{Deleted, Updated};
use super::redo::Kept;
use super::workspace::Adoption;
use super::{FragmentSet, Merge, Rows};

/// One change to a table. Pass one, or several to commit as one version, to [`Dataset::apply`](crate::Dataset::apply).
///
/// A later change sees the earlier ones. Changes of rows and of columns can share a version, also after a create or an
/// overwrite. So can those of config and metadata. A restore stands alone.
#[derive(Debug)]
pub struct Change(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    Create(Vec<Input>),
    Overwrite(Vec<Input>),
    Append(Vec<Input>),
    Replace { filter: String, input: Input, earlier: Kept<Deleted> },
    ReplacePartitions(Input),
    PartitionBy(Vec<String>),
    Delete(String, Kept<Deleted>),
    Update(Update, Kept<Updated>),
    Merge(Box<Merging>),
    Adopt(Box<Adoption>),
    Restore(u64),
    Column(ColumnChange, Kept<Computed>),
    Evolve(SchemaRef, Evolved),
    Setting { map: SettingMap, key: String, value: Option<String> },
}

impl Kind {
    pub(super) fn only_appends(&self) -> bool {
        matches!(self, Self::Append(_)) || matches!(self, Self::Adopt(adoption) if adoption.only_appends())
    }

    pub(super) fn inputs(&self) -> &[Input] {
        match self {
            Self::Create(inputs) | Self::Overwrite(inputs) | Self::Append(inputs) => inputs,
            Self::Replace { input, .. } | Self::ReplacePartitions(input) => std::slice::from_ref(input),
            Self::Merge(merging) => std::slice::from_ref(&merging.input),
            Self::Delete(..)
            | Self::Update(..)
            | Self::Adopt(_)
            | Self::Restore(_)
            | Self::Column(..)
            | Self::Evolve(..)
            | Self::PartitionBy(_)
            | Self::Setting { .. } => &[],
        }
    }
}

#[derive(Debug)]
pub(super) enum ColumnChange {
    Compute { name: String, sql: String },
    AddNulls(Field),
    Cast { name: String, to: DataType, sql: Option<String> },
    SetNullable(String, bool),
    Drop(String),
    Rename { from: String, to: String },
}

#[derive(Debug)]
pub(super) enum SettingMap {
    Config,
    TableMetadata,
    SchemaMetadata,
    ColumnMetadata(String),
}

impl Change {
    /// Creates the table, or fails with "already exists".
    pub fn create(rows: impl Into<Rows>) -> Self {
        Self(Kind::Create(vec![rows.into().into()]))
    }

    /// Replaces the table's rows and schema, and drops its indices. Creates a missing table.
    pub fn overwrite(rows: impl Into<Rows>) -> Self {
        Self(Kind::Overwrite(vec![rows.into().into()]))
    }

    /// Adds rows, matching columns by name. A nullable column that they lack is null. Creates a missing table.
    pub fn append(rows: impl Into<Rows>) -> Self {
        Self(Kind::Append(vec![rows.into().into()]))
    }

    /// Like [`Self::append`], with rows that workers have already written.
    pub fn append_fragments(sets: impl IntoIterator<Item = FragmentSet>) -> Self {
        Self(Kind::Append(sets.into_iter().map(Input::Staged).collect()))
    }

    /// Like [`Self::overwrite`], with rows that workers have already written. The first set gives the schema.
    pub fn overwrite_fragments(sets: impl IntoIterator<Item = FragmentSet>) -> Self {
        Self(Kind::Overwrite(sets.into_iter().map(Input::Staged).collect()))
    }

    /// Deletes the rows for which a SQL expression is true, and adds `rows`, for all of which it must be. Matching rows
    /// that another writer adds meanwhile are deleted too. Creates a missing table.
    pub fn replace_where(filter: impl Into<String>, rows: impl Into<Rows>) -> Self {
        Self(Kind::Replace { filter: filter.into(), input: rows.into().into(), earlier: Kept::default() })
    }

    /// Replaces the partitions that `rows` belong to, and leaves the others. Rows that were written under an earlier spec
    /// go too, if they would belong to one of those.
    pub fn replace_partitions(rows: impl Into<Rows>) -> Self {
        Self(Kind::ReplacePartitions(rows.into().into()))
    }

    /// Says how new rows are partitioned: by `country`, `day(ts)` or `bucket(16, id)`, for example. Put it before the
    /// change that creates a partitioned table. On one that exists, the rows so far stay in their partitions.
    pub fn partition_by(terms: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Kind::PartitionBy(terms.into_iter().map(Into::into).collect()))
    }

    /// Deletes the rows for which a SQL expression is true.
    pub fn delete(filter: impl Into<String>) -> Self {
        Self(Kind::Delete(filter.into(), Kept::default()))
    }

    /// Sets columns to the values of SQL expressions. Updated rows move to the end of the table.
    pub fn update(update: Update) -> Self {
        Self(Kind::Update(update, Kept::default()))
    }

    /// Replaces the rows whose `keys` columns equal those of a given row, and inserts the other given rows.
    ///
    /// A column that the given rows lack keeps its values, and is null in inserted rows. A key that is null, or given
    /// twice, is an error. The keys are held in memory; the rows are not.
    pub fn upsert(rows: impl Into<Rows>, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::upsert_masked(rows, keys, None)
    }

    /// Like [`Self::upsert`], for rows that each give only some of their values, as JSON objects do.
    ///
    /// `mask` names an extra column of the rows: a struct with a field for each column. Where that field is null, the
    /// row leaves the value out, and the table keeps the one it has. For a struct column the field may be a struct in
    /// turn, which says the same of its fields. Other fields of the mask are boolean.
    pub fn upsert_masked(
        rows: impl Into<Rows>,
        keys: impl IntoIterator<Item = impl Into<String>>,
        mask: Option<&str>,
    ) -> Self {
        Self::merge(rows, mask.into_iter().fold(Merge::on(keys), Merge::mask))
    }

    /// An upsert with conditions, deletions and repeated keys. See [`Merge`].
    pub fn merge(rows: impl Into<Rows>, merge: Merge) -> Self {
        Self(Kind::Merge(Box::new(Merging::new(rows.into(), merge))))
    }

    /// Deletes the rows whose `keys` columns equal those of a given row. Keys may repeat, and other columns are ignored.
    pub fn delete_keys(rows: impl Into<Rows>, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::merge(rows, Merge::deleting(keys))
    }

    /// Makes a new version with the rows, schema and indices of an earlier one.
    pub fn restore(version: u64) -> Self {
        Self(Kind::Restore(version))
    }

    /// Adds a nullable column, or with `a.b` a field to a struct, computed for each row by a SQL expression.
    pub fn add_column(name: impl Into<String>, sql: impl Into<String>) -> Self {
        Self::column(ColumnChange::Compute { name: name.into(), sql: sql.into() })
    }

    /// Adds a column that is null in every row, which writes no data. One named `a.b` is a field of a struct.
    pub fn add_null_column(field: Field) -> Self {
        Self::column(ColumnChange::AddNulls(field))
    }

    /// Gives a column, or with `a.b` a field of a struct, another type. It keeps its position, and its indices are built
    /// again. Values are converted as by `CAST`, but a fraction that an integer would lose is an error.
    pub fn cast_column(name: impl Into<String>, to: DataType) -> Self {
        Self::column(ColumnChange::Cast { name: name.into(), to, sql: None })
    }

    /// Like [`Self::cast_column`], with the new values computed by a SQL expression.
    pub fn cast_column_using(name: impl Into<String>, to: DataType, sql: impl Into<String>) -> Self {
        Self::column(ColumnChange::Cast { name: name.into(), to, sql: Some(sql.into()) })
    }

    /// Allows nulls in a column or a field of a struct, or forbids them, which fails if there is one.
    pub fn set_nullable(name: impl Into<String>, nullable: bool) -> Self {
        Self::column(ColumnChange::SetNullable(name.into(), nullable))
    }

    /// Adds the columns and struct fields of `schema` that the table lacks, and widens its types to hold those of
    /// `schema`. Put it before a change that brings such rows. For a missing table it does nothing.
    pub fn evolve(schema: SchemaRef) -> Self {
        Self(Kind::Evolve(schema, Evolved::new()))
    }

    /// Drops a column, or with `a.b` a field of a struct, and the indices on it. Its values stay in
    /// the data files until those are [rewritten](crate::Compaction::rewrite_all).
    pub fn drop_column(name: impl Into<String>) -> Self {
        Self::column(ColumnChange::Drop(name.into()))
    }

    /// Renames a column, or with `a.b` a field of a struct. `to` is the new name alone, without its parents.
    pub fn rename_column(from: impl Into<String>, to: impl Into<String>) -> Self {
        Self::column(ColumnChange::Rename { from: from.into(), to: to.into() })
    }

    /// Sets a key of the table's config: settings that writers act on.
    pub fn set_config(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::setting(SettingMap::Config, key.into(), Some(value.into()))
    }

    /// Removes a key of the table's config, if it is there.
    pub fn remove_config(key: impl Into<String>) -> Self {
        Self::setting(SettingMap::Config, key.into(), None)
    }

    /// Sets a key of the table's metadata: notes that survive an overwrite.
    pub fn set_metadata(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::setting(SettingMap::TableMetadata, key.into(), Some(value.into()))
    }

    /// Removes a key of the table's metadata, if it is there.
    pub fn remove_metadata(key: impl Into<String>) -> Self {
        Self::setting(SettingMap::TableMetadata, key.into(), None)
    }

    /// Sets a key of the Arrow schema's metadata.
    pub fn set_schema_metadata(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::setting(SettingMap::SchemaMetadata, key.into(), Some(value.into()))
    }

    /// Removes a key of the Arrow schema's metadata, if it is there.
    pub fn remove_schema_metadata(key: impl Into<String>) -> Self {
        Self::setting(SettingMap::SchemaMetadata, key.into(), None)
    }

    /// Sets a key of the Arrow metadata of a column, or with `a.b` of a field of a struct.
    pub fn set_column_metadata(column: impl Into<String>, key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::setting(SettingMap::ColumnMetadata(column.into()), key.into(), Some(value.into()))
    }

    /// Removes a key of a column's Arrow metadata, if it is there.
    pub fn remove_column_metadata(column: impl Into<String>, key: impl Into<String>) -> Self {
        Self::setting(SettingMap::ColumnMetadata(column.into()), key.into(), None)
    }

    pub(super) fn adopt(adoption: Adoption) -> Self {
        Self(Kind::Adopt(Box::new(adoption)))
    }

    fn column(change: ColumnChange) -> Self {
        Self(Kind::Column(change, Kept::default()))
    }

    fn setting(map: SettingMap, key: String, value: Option<String>) -> Self {
        Self(Kind::Setting { map, key, value })
    }
}

/// Lets one change stand wherever several may.
impl IntoIterator for Change {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

/// Which columns an update sets, and in which rows.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Update {
    pub(super) assignments: Vec<(String, String)>,
    pub(super) filter: Option<String>,
}

impl Update {
    /// An update of every row that sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a column, or with `a.b` a field of a struct, to a SQL expression. Every expression sees the row as it was before the update.
    pub fn set(mut self, column: impl Into<String>, sql: impl Into<String>) -> Self {
        self.assignments.push((column.into(), sql.into()));
        self
    }

    /// Updates only the rows for which this SQL expression is true.
    pub fn filter(self, sql: impl Into<String>) -> Self {
        Self { filter: Some(sql.into()), ..self }
    }
}
