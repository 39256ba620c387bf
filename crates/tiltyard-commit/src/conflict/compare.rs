//! Compares the read version with a later one, in just the respects that an operation relies on.

use std::collections::{BTreeMap, BTreeSet};

use tiltyard_format::names::deletion_file_path;
use tiltyard_format::{Fragment, Manifest, pb};

use crate::commit::deletions::Deletions;
use crate::operation::{Change, ConfigUpdate, Edits, IndexUpdate, RowsByFragment};
use crate::{OperationKind, Result, Snapshot, Storage};

/// Why an operation cannot be rebased.
#[derive(Debug)]
pub(super) struct Clash {
    pub(super) reason: String,
    pub(super) retryable: bool,
}

fn redo(reason: impl Into<String>) -> Result<Option<Clash>> {
    Ok(Some(Clash { reason: reason.into(), retryable: true }))
}

fn refuse(reason: impl Into<String>) -> Result<Option<Clash>> {
    Ok(Some(Clash { reason: reason.into(), retryable: false }))
}

/// Returns from the enclosing check with the first clash.
macro_rules! check {
    ($verdict:expr) => {
        if let Some(clash) = $verdict? {
            return Ok(Some(clash));
        }
    };
}

pub(super) struct Comparison<'a> {
    pub(super) table: &'a Storage,
    pub(super) base: &'a Snapshot,
    pub(super) later: &'a Snapshot,
    /// A version from `base` to `later` that is known to hold none of an upsert's keys but those it saw.
    pub(super) keys_checked: &'a Snapshot,
    /// The operations known to have landed since `base`.
    pub(super) crossed: &'a BTreeSet<OperationKind>,
    /// Whether unknown ones have too.
    pub(super) crossed_cleaned: bool,
}

impl Comparison<'_> {
    pub(super) async fn clash(&self, change: &Change, deletions: &mut Deletions) -> Result<Option<Clash>> {
        match change {
            Change::Overwrite { .. } | Change::Restore { .. } => Ok(None),
            Change::Append { .. } => self.new_rows_fit(),
            Change::Delete { rows, .. } => self.rows_untouched(rows, deletions).await,
            Change::Update { rows, keys, .. } => {
                check!(self.new_rows_fit());
                check!(self.rows_untouched(rows, deletions).await);
                let changed = if keys.is_empty() { Vec::new() } else { self.fragments_with_new_data()? };
                for keys in keys.iter().filter(|_| !changed.is_empty()) {
                    if keys.any_present(self.table, self.later, &changed).await? {
                        return redo("it wrote one of the keys being upserted");
                    }
                }
                Ok(None)
            }
            Change::Rewrite { groups } => {
                check!(self.new_rows_fit());
                let rewritten = groups.iter().flat_map(|(old, _)| old.iter().copied()).collect();
                check!(self.fragments_untouched(&rewritten));
                self.fragments_not_indexed(&rewritten)
            }
            Change::AddColumns { fields, files } => {
                check!(self.schema_unchanged());
                self.new_columns_fit(fields, files)
            }
            Change::Project { .. } => self.schema_unchanged(),
            Change::UpdateConfig(update) => self.keys_untouched(update),
            Change::CreateIndex(update) => self.segments_fit(update),
        }
    }

    fn manifests(&self) -> (&Manifest, &Manifest) {
        (self.base.manifest(), self.later.manifest())
    }

    /// A column that was dropped and another that was added can have the same field id.
    fn field_ids_may_be_reused(&self) -> bool {
        self.crossed.contains(&OperationKind::Project) && self.crossed.contains(&OperationKind::Merge)
    }

    fn schema_unchanged(&self) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        if base.schema.fields != later.schema.fields || self.field_ids_may_be_reused() {
            return redo("it changed the columns");
        }
        Ok(None)
    }

    /// Whether data files written for the base's schema mean the same under the later one.
    fn new_rows_fit(&self) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        if base.file_version()? != later.file_version()? {
            return redo("it changed the version of the data files");
        }
        if self.field_ids_may_be_reused() {
            return redo("columns were both dropped and added");
        }
        if base.schema.fields == later.schema.fields {
            return Ok(None);
        }
        let some_dropped = base.schema.fields.iter().any(|field| later.schema.field(field.id).is_none());
        for field in &later.schema.fields {
            let fits = match base.schema.field(field.id) {
                Some(old) => {
                    (old.parent_id, &old.logical_type) == (field.parent_id, &field.logical_type)
                        && (field.nullable || !old.nullable)
                        && (old.name == field.name || !self.crossed_cleaned)
                }
                // A cast drops a field and adds one, in which our values would read as nulls.
                None if field.parent_id < 0 => field.nullable && !some_dropped,
                None => base.schema.field(field.parent_id).is_none(),
            };
            if !fits {
                return redo(format!("it added or changed the column {:?}", field.name));
            }
        }
        Ok(None)
    }

    /// The base's and the later version's form of each fragment, or the clash if one has gone or holds other values.
    fn surviving(&self, ids: &BTreeSet<u64>) -> Result<Result<Vec<(Fragment, Fragment)>, String>> {
        let (base, later) = self.manifests();
        let mut later = by_id(later, |id| ids.contains(&id));
        let mut pairs = Vec::new();
        for (id, old) in by_id(base, |id| ids.contains(&id)) {
            let Some(new) = later.remove(&id) else { return Ok(Err(format!("it removed or rewrote fragment {id}"))) };
            if !gained_files(&old, &new)?.is_empty() {
                return Ok(Err(format!("it wrote columns of fragment {id}")));
            }
            pairs.push((old, new));
        }
        Ok(Ok(pairs))
    }

    async fn rows_untouched(&self, rows: &RowsByFragment, deletions: &mut Deletions) -> Result<Option<Clash>> {
        let pairs = match self.surviving(&rows.keys().copied().collect())? {
            Ok(pairs) => pairs,
            Err(reason) => return redo(reason),
        };
        let mut changed = Vec::new();
        for (old, new) in pairs {
            if !same_deletions(&old, &new)? {
                changed.push(new);
            }
        }
        deletions.load(self.table, &changed).await?;
        let overlaps = |id: &u64| rows.get(id).is_some_and(|ours| deletions.overlap(*id, ours));
        match changed.iter().map(Fragment::id).find(overlaps) {
            Some(id) => redo(format!("it deleted or updated some of the same rows of fragment {id}")),
            None => Ok(None),
        }
    }

    fn fragments_untouched(&self, ids: &BTreeSet<u64>) -> Result<Option<Clash>> {
        match self.surviving(ids)? {
            Err(reason) => redo(reason),
            Ok(pairs) => {
                for (old, new) in pairs {
                    if !same_deletions(&old, &new)? {
                        return redo(format!("it deleted or updated rows of fragment {}", old.id()));
                    }
                }
                Ok(None)
            }
        }
    }

    /// Rewritten rows leave their indices, which the writer can have meant only of those that it saw.
    fn fragments_not_indexed(&self, ids: &BTreeSet<u64>) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        match (later.indexed_fragments()? - base.indexed_fragments()?).iter().find(|id| ids.contains(&u64::from(*id))) {
            Some(id) => redo(format!("it indexed fragment {id}")),
            None => Ok(None),
        }
    }

    fn fragments_with_new_data(&self) -> Result<Vec<Fragment>> {
        let checked = by_id(self.keys_checked.manifest(), |_| true);
        let mut changed = Vec::new();
        for fragment in self.later.manifest().fragments.iter() {
            let old = checked.get(&fragment.id());
            if old.map(|old| gained_files(old, &fragment)).transpose()?.is_none_or(|gained| !gained.is_empty()) {
                changed.push(fragment);
            }
        }
        Ok(changed)
    }

    fn new_columns_fit(&self, fields: &[pb::Field], files: &BTreeMap<u64, Vec<pb::DataFile>>) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        let first_free = later.next_field_id()?;
        if fields.iter().any(|field| base.schema.field(field.id).is_none() && field.id < first_free) {
            return redo("it used the field id of a new column");
        }
        if !files.is_empty() && !self.fragments_with_new_data()?.is_empty() {
            return redo("it wrote rows that the new columns were not computed from");
        }
        let needs_values =
            |field: &pb::Field| field.parent_id < 0 && !field.nullable && base.schema.field(field.id).is_none();
        if files.is_empty() && !later.fragments.is_empty() && fields.iter().any(needs_values) {
            return redo("it wrote rows that have no value for a new column, which cannot be null");
        }
        Ok(None)
    }

    fn keys_untouched(&self, update: &ConfigUpdate) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        check!(edits_stand("config key", &update.config, &base.config, &later.config));
        check!(edits_stand("metadata key", &update.table_metadata, &base.table_metadata, &later.table_metadata));
        if update.schema_metadata.is_empty() && update.field_metadata.is_empty() {
            return Ok(None);
        }
        if self.crossed.contains(&OperationKind::Overwrite) || self.crossed.contains(&OperationKind::Restore) {
            return refuse("it replaced the schema");
        }
        let (before, after) = (&base.schema, &later.schema);
        check!(edits_stand("schema metadata key", &update.schema_metadata, &before.metadata, &after.metadata));
        for (id, edits) in &update.field_metadata {
            match before.field(*id).zip(after.field(*id)).filter(|_| !self.field_ids_may_be_reused()) {
                Some((old, new)) => check!(edits_stand("field metadata key", edits, &old.metadata, &new.metadata)),
                None => return redo(format!("it dropped field {id}")),
            }
        }
        Ok(None)
    }

    fn segments_fit(&self, update: &IndexUpdate) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        for removed in &update.removed {
            if !later.indices.iter().any(|segment| segment.metadata().uuid == removed.metadata().uuid) {
                return redo(format!("it changed the index {:?}", removed.name()));
            }
        }
        if update.added.is_empty() {
            return Ok(None);
        }
        // Lance would apply a deferred remap to our segments as well.
        if later.indices.iter().any(|segment| segment.is_system() && !base.indices.contains(segment)) {
            return redo("it compacted fragments and deferred the remapping of indices");
        }
        for segment in &update.added {
            let is_in = |manifest: &Manifest| manifest.indices.iter().any(|other| other.name() == segment.name());
            if is_in(base) && !is_in(later) && !update.removes(segment) {
                return redo(format!("it dropped the index {:?}", segment.name()));
            }
            let is_gone = |id: &i32| later.schema.field(*id).is_none() || self.field_ids_may_be_reused();
            if segment.metadata().fields.iter().any(is_gone) {
                return redo(format!("it dropped a column of the index {:?}", segment.name()));
            }
        }
        match crate::commit::indices::misfit(update, later)? {
            Some(reason) => redo(reason),
            None => Ok(None),
        }
    }
}

/// A key that a rival has set to something other than our value is a real disagreement.
fn edits_stand<V: AsRef<[u8]>>(
    what: &str,
    edits: &Edits,
    before: &BTreeMap<String, V>,
    after: &BTreeMap<String, V>,
) -> Result<Option<Clash>> {
    for (key, ours) in edits {
        let theirs = after.get(key).map(V::as_ref);
        if theirs != before.get(key).map(V::as_ref) && theirs != ours.as_ref().map(String::as_bytes) {
            return refuse(format!("it also changed the {what} {key:?}"));
        }
    }
    Ok(None)
}

pub(crate) fn by_id(manifest: &Manifest, wanted: impl Fn(u64) -> bool) -> BTreeMap<u64, Fragment> {
    manifest.fragments.iter().filter(|fragment| wanted(fragment.id())).map(|found| (found.id(), found)).collect()
}

/// The data files that `new` has and `old` has not. Data files never change, so no other value can have.
pub(crate) fn gained_files(old: &Fragment, new: &Fragment) -> Result<Vec<pb::DataFile>> {
    if old == new {
        return Ok(Vec::new());
    }
    let (old, mut new) = (old.decode()?.files, new.decode()?.files);
    new.retain(|file| old.iter().all(|known| known.path != file.path));
    Ok(new)
}

/// Data files have random names, so two fragments never share one by chance.
pub(crate) fn share_a_file(old: &Fragment, new: &Fragment) -> Result<bool> {
    Ok(gained_files(old, new)?.len() < new.decode()?.files.len())
}

fn same_deletions(old: &Fragment, new: &Fragment) -> Result<bool> {
    let identity = |fragment: &Fragment| -> Result<_> {
        Ok(fragment.deletion_file()?.map(|file| (deletion_file_path(fragment.id(), &file), file.inline_bitmap)))
    };
    Ok(identity(old)? == identity(new)?)
}
