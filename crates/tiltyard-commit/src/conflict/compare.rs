//! Compares the read version with a later one, in just the respects that an operation relies on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tiltyard_format::names::deletion_file_path;
use tiltyard_format::{Fragment, Index, Manifest};

use super::deletions::Deletions;
use super::indices::{is_unchanged, misfit, trimmed};
use crate::fragments::{by_id, gained_files, stored_fields};
use crate::protocol::branch;
use crate::transaction::operation::{Change, ConfigUpdate, Edits, IndexUpdate, RowsByFragment};
use crate::{Alteration, KeyCheck, OperationKind, Overlap, Result, Snapshot, Storage};

/// Why an operation cannot be rebased.
#[derive(Debug)]
pub(super) struct Clash {
    pub(super) overlap: Overlap,
    pub(super) reason: String,
    pub(super) retryable: bool,
}

#[track_caller]
fn redo(overlap: Overlap, reason: impl Into<String>) -> Result<Option<Clash>> {
    branch(Ok(Some(Clash { overlap, reason: reason.into(), retryable: true })))
}

#[track_caller]
fn refuse(overlap: Overlap, reason: impl Into<String>) -> Result<Option<Clash>> {
    branch(Ok(Some(Clash { overlap, reason: reason.into(), retryable: false })))
}

/// A fragment's id, and what was done to it.
type Casualty = (u64, &'static str);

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
            Change::Overwrite { .. } | Change::Restore { .. } | Change::ReserveFragments { .. } => Ok(None),
            Change::Append { fragments } => self.new_rows_fit(fragments),
            Change::Delete { rows, .. } => self.rows_untouched(rows, deletions).await,
            Change::Update { rows, fragments, keys } => self.update_holds(rows, fragments, keys, deletions).await,
            Change::Rewrite { groups, indices } => {
                check!(self.new_rows_fit(groups.iter().flat_map(|(_, new)| new)));
                let rewritten = groups.iter().flat_map(|(old, _)| old.iter().copied()).collect();
                check!(self.fragments_untouched(&rewritten));
                check!(self.fragments_not_indexed(&rewritten));
                self.indices_unchanged(indices)
            }
            Change::Alter(alteration) => {
                check!(self.schema_unchanged());
                check!(self.new_columns_fit(alteration));
                if alteration.changes_rows() {
                    let Alteration { rows, fragments, keys, .. } = alteration;
                    check!(self.update_holds(rows, fragments, keys, deletions).await);
                }
                Ok(None)
            }
            Change::Project { .. } => self.schema_unchanged(),
            Change::UpdateConfig(update) => self.keys_untouched(update),
            Change::CreateIndex(update) => {
                check!(self.segments_fit(update));
                self.replacements_cover(update)
            }
        }
    }

    async fn update_holds(
        &self,
        rows: &RowsByFragment,
        fragments: &[Fragment],
        keys: &[Arc<dyn KeyCheck>],
        deletions: &mut Deletions,
    ) -> Result<Option<Clash>> {
        check!(self.new_rows_fit(fragments));
        check!(self.rows_untouched(rows, deletions).await);
        let changed = if keys.is_empty() { Vec::new() } else { self.fragments_with_new_data()? };
        for keys in keys.iter().filter(|_| !changed.is_empty()) {
            if keys.any_present(self.table, self.later, &changed).await? {
                return redo(
                    Overlap::NewRows,
                    "it wrote one of the keys being upserted, or a row that is to be replaced",
                );
            }
        }
        Ok(None)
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
            return redo(Overlap::Schema, "it changed the columns");
        }
        Ok(None)
    }

    /// Whether data files written for the base's schema mean the same under the later one.
    fn new_rows_fit<'f>(&self, fragments: impl IntoIterator<Item = &'f Fragment>) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        if base.file_version()? != later.file_version()? {
            return redo(Overlap::Schema, "it changed the version of the data files");
        }
        if self.field_ids_may_be_reused() {
            return redo(Overlap::Schema, "columns were both dropped and added");
        }
        if base.schema.fields == later.schema.fields {
            return Ok(None);
        }
        let stored = stored_fields(fragments)?;
        let some_dropped = base.schema.fields.iter().any(|field| later.schema.field(field.id).is_none());
        for field in &later.schema.fields {
            let fits = match base.schema.field(field.id) {
                Some(old) => {
                    (old.parent_id, &old.logical_type) == (field.parent_id, &field.logical_type)
                        && (field.nullable || !old.nullable)
                        && (old.name == field.name || !self.crossed_cleaned)
                }
                // The files of a displaced commit can be older than its base, and hold a column that had this id.
                None if stored.contains(&field.id) => false,
                // A cast drops a field and adds one, in which our values would read as nulls.
                None if field.parent_id < 0 => field.nullable && !some_dropped,
                None => base.schema.field(field.parent_id).is_none(),
            };
            if !fits {
                return redo(Overlap::Schema, format!("it added or changed the column {:?}", field.name));
            }
        }
        Ok(None)
    }

    /// The base's and the later version's form of each fragment, or the clash if one has gone or holds other values.
    fn surviving(&self, ids: &BTreeSet<u64>) -> Result<Result<Vec<(Fragment, Fragment)>, Casualty>> {
        let (base, later) = self.manifests();
        let mut later = by_id(later, |id| ids.contains(&id));
        let mut pairs = Vec::new();
        for (id, old) in by_id(base, |id| ids.contains(&id)) {
            let Some(new) = later.remove(&id) else { return Ok(Err((id, "removed or rewrote"))) };
            if !gained_files(&old, &new)?.is_empty() {
                return Ok(Err((id, "wrote columns of")));
            }
            pairs.push((old, new));
        }
        Ok(Ok(pairs))
    }

    async fn rows_untouched(&self, rows: &RowsByFragment, deletions: &mut Deletions) -> Result<Option<Clash>> {
        let pairs = match self.surviving(&rows.keys().copied().collect())? {
            Ok(pairs) => pairs,
            Err((id, did)) => return redo(Overlap::Fragment(id), format!("it {did} fragment {id}")),
        };
        let mut changed = Vec::new();
        for (old, new) in pairs {
            if !same_deletions(&old, &new)? {
                changed.push(new);
            }
        }
        deletions.load(self.table, self.later.manifest(), &changed).await?;
        let overlaps = |id: &u64| rows.get(id).is_some_and(|ours| deletions.overlap(*id, ours));
        match changed.iter().map(Fragment::id).find(overlaps) {
            Some(id) => {
                redo(Overlap::Rows(id), format!("it deleted or updated some of the same rows of fragment {id}"))
            }
            None => Ok(None),
        }
    }

    fn fragments_untouched(&self, ids: &BTreeSet<u64>) -> Result<Option<Clash>> {
        match self.surviving(ids)? {
            Err((id, did)) => redo(Overlap::Fragment(id), format!("it {did} fragment {id}")),
            Ok(pairs) => {
                for (old, new) in pairs {
                    if !same_deletions(&old, &new)? {
                        return redo(
                            Overlap::Rows(old.id()),
                            format!("it deleted or updated rows of fragment {}", old.id()),
                        );
                    }
                }
                Ok(None)
            }
        }
    }

    /// Rewritten rows leave every segment that is not remapped, which the writer can have meant only of those that it saw.
    fn fragments_not_indexed(&self, ids: &BTreeSet<u64>) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        let mut unseen = later.clone();
        unseen.indices.retain(|segment| !base.indices.iter().any(|seen| is_unchanged(seen, segment)));
        match unseen.indexed_fragments()?.iter().find(|id| ids.contains(&u64::from(*id))) {
            Some(id) => redo(Overlap::Fragment(id.into()), format!("it indexed fragment {id}")),
            None => Ok(None),
        }
    }

    fn indices_unchanged(&self, update: &IndexUpdate) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        for name in update.added.iter().chain(&update.removed).map(Index::name) {
            let [before, after] =
                [base, later].map(|it| Vec::from_iter(it.indices.iter().filter(|it| it.name() == name)));
            if before.len() != after.len() || before.iter().zip(after).any(|(old, new)| !is_unchanged(old, new)) {
                return redo(Overlap::Index(name.into()), format!("it changed the index {name:?}"));
            }
        }
        self.segments_fit(update)
    }

    /// A replacement that has lost fragments to a compaction would uncover the rows that the old index has followed.
    fn replacements_cover(&self, update: &IndexUpdate) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        for segment in update.added.iter().filter(|segment| update.removes(segment)) {
            let is_remapped = |other: &Index| {
                other.name() == segment.name() && !base.indices.iter().any(|seen| is_unchanged(seen, other))
            };
            if later.indices.iter().any(is_remapped) && trimmed(segment, base, later)? != *segment {
                return redo(
                    Overlap::Index(segment.name().into()),
                    format!("it remapped the index {:?}", segment.name()),
                );
            }
        }
        Ok(None)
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

    fn new_columns_fit(&self, alteration: &Alteration) -> Result<Option<Clash>> {
        let (Alteration { fields, files, .. }, (base, later)) = (alteration, self.manifests());
        let first_free = later.next_field_id()?;
        if fields.iter().any(|field| base.schema.field(field.id).is_none() && field.id < first_free) {
            return redo(Overlap::Schema, "it used the field id of a new column");
        }
        // On an empty table, a computed column has no files either.
        let may_be_computed = !files.is_empty() || base.fragments.is_empty() && alteration.adds_a_field(&base.schema);
        if may_be_computed && !self.fragments_with_new_data()?.is_empty() {
            return redo(Overlap::NewRows, "it wrote rows that the new columns were not computed from");
        }
        if !alteration.outdates_rows(&base.schema) {
            return Ok(None);
        }
        if !self.fragments_with_new_data()?.is_empty() {
            return redo(Overlap::NewRows, "it wrote rows that may have no value for a new or required column");
        }
        let is_lost =
            |segment: &&Index| segment.metadata().fields.iter().any(|id| fields.iter().all(|it| it.id != *id));
        if !base.indices.iter().filter(is_lost).eq(later.indices.iter().filter(is_lost)) {
            return redo(Overlap::Schema, "it changed an index of a column that is being replaced");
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
            return refuse(Overlap::Schema, "it replaced the schema");
        }
        let (before, after) = (&base.schema, &later.schema);
        check!(edits_stand("schema metadata key", &update.schema_metadata, &before.metadata, &after.metadata));
        for (id, edits) in &update.field_metadata {
            match before.field(*id).zip(after.field(*id)).filter(|_| !self.field_ids_may_be_reused()) {
                Some((old, new)) => check!(edits_stand("field metadata key", edits, &old.metadata, &new.metadata)),
                None => return redo(Overlap::Schema, format!("it dropped field {id}")),
            }
        }
        Ok(None)
    }

    fn segments_fit(&self, update: &IndexUpdate) -> Result<Option<Clash>> {
        let (base, later) = self.manifests();
        for removed in &update.removed {
            if !later.indices.iter().any(|segment| segment.metadata().uuid == removed.metadata().uuid) {
                return redo(
                    Overlap::Index(removed.name().into()),
                    format!("it changed the index {:?}", removed.name()),
                );
            }
        }
        if update.added.is_empty() {
            return Ok(None);
        }
        // Lance would apply a deferred remap to our segments as well.
        if later.indices.iter().any(|segment| segment.is_system() && !base.indices.contains(segment)) {
            return redo(Overlap::Table, "it compacted fragments and deferred the remapping of indices");
        }
        for segment in &update.added {
            let is_in = |manifest: &Manifest| manifest.indices.iter().any(|other| other.name() == segment.name());
            if is_in(base) && !is_in(later) && !update.removes(segment) {
                return redo(
                    Overlap::Index(segment.name().into()),
                    format!("it dropped the index {:?}", segment.name()),
                );
            }
            let is_gone = |id: &i32| later.schema.field(*id).is_none() || self.field_ids_may_be_reused();
            if segment.metadata().fields.iter().any(is_gone) {
                return redo(Overlap::Schema, format!("it dropped a column of the index {:?}", segment.name()));
            }
        }
        match misfit(update, later)? {
            Some((name, reason)) => redo(Overlap::Index(name.into()), reason),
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
            return refuse(Overlap::Setting(key.clone()), format!("it also changed the {what} {key:?}"));
        }
    }
    Ok(None)
}

fn same_deletions(old: &Fragment, new: &Fragment) -> Result<bool> {
    let identity = |fragment: &Fragment| -> Result<_> {
        Ok(fragment.deletion_file()?.map(|file| (deletion_file_path(fragment.id(), &file), file.inline_bitmap)))
    };
    Ok(identity(old)? == identity(new)?)
}
