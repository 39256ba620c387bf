//! What a commit does to a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;
use tiltyard_format::{Fragment, Index, Schema, pb};

use super::{Alteration, KeyCheck};
use crate::{OperationKind, Snapshot};

/// Row offsets by fragment id.
pub type RowsByFragment = BTreeMap<u64, RoaringBitmap>;

/// A change to a table, whose data files are already written. New fragments get their ids when it is committed.
#[derive(Clone, Debug)]
pub struct Operation(pub(crate) Change);

/// A restore with `instead` brings back that manifest, which never was a version, and adds those fragments to it.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Overwrite {
        schema: Schema,
        file_version: String,
        fragments: Vec<Fragment>,
        if_exists: IfExists,
        stable_row_ids: bool,
    },
    Append {
        fragments: Vec<Fragment>,
    },
    Delete {
        rows: RowsByFragment,
        predicate: String,
    },
    Update {
        rows: RowsByFragment,
        fragments: Vec<Fragment>,
        keys: Vec<Arc<dyn KeyCheck>>,
    },
    Rewrite {
        groups: Vec<(Vec<u64>, Vec<Fragment>)>,
        indices: IndexUpdate,
    },
    Alter(Alteration),
    Project {
        fields: Vec<pb::Field>,
    },
    Restore {
        version: u64,
        instead: Option<(Snapshot, Vec<Fragment>)>,
    },
    ReserveFragments {
        count: u32,
    },
    UpdateConfig(ConfigUpdate),
    CreateIndex(IndexUpdate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Conflict,
    Append,
    Replace,
}

impl Operation {
    /// Creates a table whose data files are of `file_version`, such as `2.2`. Fails if there is one.
    pub fn create(schema: Schema, file_version: &str, fragments: Vec<Fragment>) -> Self {
        Self::whole_table(schema, file_version, fragments, IfExists::Fail)
    }

    /// Creates a table because there is none. It is a retryable conflict if another writer has created it first.
    pub fn create_missing(schema: Schema, file_version: &str, fragments: Vec<Fragment>) -> Self {
        Self::whole_table(schema, file_version, fragments, IfExists::Conflict)
    }

    /// Creates a table. If another writer has created it with the same fields first, appends to it instead.
    pub fn create_or_append(schema: Schema, file_version: &str, fragments: Vec<Fragment>) -> Self {
        Self::whole_table(schema, file_version, fragments, IfExists::Append)
    }

    /// Replaces schema and rows and drops all indices, or creates the table. Config and table metadata stay.
    pub fn overwrite(schema: Schema, file_version: &str, fragments: Vec<Fragment>) -> Self {
        Self::whole_table(schema, file_version, fragments, IfExists::Replace)
    }

    fn whole_table(schema: Schema, file_version: &str, fragments: Vec<Fragment>, if_exists: IfExists) -> Self {
        Self(Change::Overwrite {
            schema,
            file_version: file_version.into(),
            fragments,
            if_exists,
            stable_row_ids: false,
        })
    }

    /// Gives the table stable row ids, if this creates it. It is a retryable conflict if there is one without them.
    ///
    /// The rows of new fragments get their ids in the commit. Those that an update or a rewrite moves keep theirs if
    /// the fragment has a [`Lineage`](tiltyard_format::Lineage).
    pub fn with_stable_row_ids(mut self, is_wanted: bool) -> Self {
        if let Change::Overwrite { stable_row_ids, .. } = &mut self.0 {
            *stable_row_ids = is_wanted;
        }
        self
    }

    /// Adds rows.
    pub fn append(fragments: Vec<Fragment>) -> Self {
        Self(Change::Append { fragments })
    }

    /// Deletes `rows`, which are live in the read version. The commit writes the deletion files. `predicate` is only
    /// recorded.
    pub fn delete(rows: RowsByFragment, predicate: impl Into<String>) -> Self {
        Self(Change::Delete { rows, predicate: predicate.into() })
    }

    /// Deletes `rows` and adds `fragments` at once: an update, or with `keys` an upsert. It is a retryable conflict
    /// if any of `keys` has entered the table since the read version.
    pub fn update(rows: RowsByFragment, fragments: Vec<Fragment>, keys: Vec<Arc<dyn KeyCheck>>) -> Self {
        Self(Change::Update { rows, fragments, keys })
    }

    /// Compaction: each group's fragments, given by id, make way for new ones with the same live rows. Indices no
    /// longer cover those rows.
    pub fn rewrite(groups: Vec<(Vec<u64>, Vec<Fragment>)>) -> Self {
        Self::rewrite_and_reindex(groups, IndexUpdate::default())
    }

    /// Like [`Self::rewrite`], with segments that cover the new fragments under [the ids reserved for
    /// them](crate::Staging::reserve_fragment_ids). It is a retryable conflict if another writer has changed one of
    /// their indices.
    pub fn rewrite_and_reindex(groups: Vec<(Vec<u64>, Vec<Fragment>)>, indices: IndexUpdate) -> Self {
        Self(Change::Rewrite { groups, indices })
    }

    /// Sets the schema's fields, some of them new, and adds `files` that hold the new ones, by fragment id. With no
    /// files at all the new columns are null. Otherwise every fragment of the read version needs one.
    pub fn add_columns(fields: Vec<pb::Field>, files: BTreeMap<u64, Vec<pb::DataFile>>) -> Self {
        Self::alter(Alteration::new(fields, files))
    }

    /// Like [`Self::add_columns`], with changes of rows and indices in the same version.
    pub fn alter(alteration: Alteration) -> Self {
        Self(Change::Alter(alteration))
    }

    /// Drops or renames columns: sets the schema's fields to these, which keep their ids and types.
    pub fn project(fields: Vec<pb::Field>) -> Self {
        Self(Change::Project { fields })
    }

    /// Makes a new version with the contents of an old one.
    pub fn restore(version: u64) -> Self {
        Self(Change::Restore { version, instead: None })
    }

    /// Changes config and metadata.
    pub fn update_config(update: ConfigUpdate) -> Self {
        Self(Change::UpdateConfig(update))
    }

    /// Adds and removes index segments, of any type.
    pub fn create_index(update: IndexUpdate) -> Self {
        Self(Change::CreateIndex(update))
    }

    /// What the operation is recorded as.
    pub fn kind(&self) -> OperationKind {
        self.0.kind()
    }
}

impl Change {
    pub(crate) fn kind(&self) -> OperationKind {
        match self {
            Self::Overwrite { .. } => OperationKind::Overwrite,
            Self::Append { .. } => OperationKind::Append,
            Self::Delete { .. } => OperationKind::Delete,
            Self::Update { .. } => OperationKind::Update,
            Self::Rewrite { .. } => OperationKind::Rewrite,
            Self::Alter(_) => OperationKind::Merge,
            Self::Project { .. } => OperationKind::Project,
            Self::Restore { .. } => OperationKind::Restore,
            Self::ReserveFragments { .. } => OperationKind::ReserveFragments,
            Self::UpdateConfig(_) => OperationKind::UpdateConfig,
            Self::CreateIndex(_) => OperationKind::CreateIndex,
        }
    }
}

/// New values by key. `None` removes the key.
pub(crate) type Edits = BTreeMap<String, Option<String>>;

/// Edits of a table's key-value maps. A value of `None` removes its key.
#[derive(Clone, Debug, Default)]
pub struct ConfigUpdate {
    pub(crate) config: Edits,
    pub(crate) table_metadata: Edits,
    pub(crate) schema_metadata: Edits,
    pub(crate) field_metadata: BTreeMap<i32, Edits>,
}

impl ConfigUpdate {
    /// Edits a setting that writers act on.
    pub fn config(mut self, key: impl Into<String>, value: Option<String>) -> Self {
        self.config.insert(key.into(), value);
        self
    }

    /// Edits a note about the table. Keys that start with `tiltyard.` are refused.
    pub fn table_metadata(mut self, key: impl Into<String>, value: Option<String>) -> Self {
        self.table_metadata.insert(key.into(), value);
        self
    }

    /// Edits the schema's metadata.
    pub fn schema_metadata(mut self, key: impl Into<String>, value: Option<String>) -> Self {
        self.schema_metadata.insert(key.into(), value);
        self
    }

    /// Edits one field's metadata.
    pub fn field_metadata(mut self, field_id: i32, key: impl Into<String>, value: Option<String>) -> Self {
        self.field_metadata.entry(field_id).or_default().insert(key.into(), value);
        self
    }
}

/// A change to a table's index segments.
///
/// New segments state their coverage, and describe the data of the transaction's read version. Fragments whose indexed
/// columns have changed since then are taken out of that coverage. Segments of one name must not overlap.
#[derive(Clone, Debug, Default)]
pub struct IndexUpdate {
    pub(crate) added: Vec<Index>,
    pub(crate) removed: Vec<Index>,
    pub(crate) cleared: Vec<String>,
    /// Positions in `removed` and `added`.
    pub(crate) remapped: Vec<(usize, usize)>,
}

impl IndexUpdate {
    /// Adds a segment.
    pub fn add_segment(mut self, segment: Index) -> Self {
        self.added.push(segment);
        self
    }

    /// Removes a segment. It is a retryable conflict if another writer has removed it.
    pub fn remove_segment(mut self, segment: Index) -> Self {
        self.removed.push(segment);
        self
    }

    /// Puts a copy of a segment, with the addresses that a rewrite gives its rows, in its place.
    pub fn remap_segment(mut self, old: Index, new: Index) -> Self {
        self.remapped.push((self.removed.len(), self.added.len()));
        self.remove_segment(old).add_segment(new)
    }

    /// Removes whatever segments have this name when the commit lands. This drops an index, or, with new segments,
    /// replaces it: of several replacements the last one wins.
    pub fn clear(mut self, name: impl Into<String>) -> Self {
        self.cleared.push(name.into());
        self
    }

    pub(crate) fn removes(&self, segment: &Index) -> bool {
        self.cleared.iter().any(|name| name == segment.name())
            || self.removed.iter().any(|removed| removed.metadata().uuid == segment.metadata().uuid)
    }
}
