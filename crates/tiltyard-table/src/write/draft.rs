//! The table as it will be once the changes staged so far are committed.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tiltyard_commit::{Alteration, ConfigUpdate, Error, KeyCheck, Operation, Result, RowsByFragment, Storage, Summary};
use tiltyard_format::{Fragment, Manifest, Schema, pb};

use super::input::Written;
use super::redo::Found;
use super::scratch::{FragmentWriter, Scratch, Trimmed};
use super::{RowCounts, WriteOptions};
use crate::blob::has_blobs;
use crate::codec::FileVersion;
use crate::fragment::address;
use crate::index::Carried;
use crate::lineage;
use crate::partitioned::{FIRST_ADDED_FRAGMENT, Layout};
use crate::progress::Pass;
use crate::scan::Plan;
use crate::schema::TableSchema;
use crate::sql::Predicate;
use crate::view::{Uncommitted, View};

pub(super) struct Draft<'a> {
    pub(super) content: Content,
    pub(super) scratch: &'a mut Scratch,
    pub(super) options: &'a WriteOptions,
}

/// What a draft has come to, which can be put aside and taken up again.
#[derive(Clone)]
pub(super) struct Content {
    /// The content before any change.
    pub(super) base: View,
    /// The same under the schema, and with the extra data files, that column changes gave it.
    pub(super) altered: View,
    /// New fragments, under ids that no fragment of `base` has had.
    pub(super) added: Vec<Fragment>,
    next_fragment_id: u64,
    /// No new field gets an id below this, which keeps a dropped column's id from being taken in the same version.
    pub(super) lowest_new_field_id: i32,
    /// Even if it has come back to the same columns, its files may have other field ids.
    pub(super) has_altered: bool,
    /// Rows may then bring columns that have no type, and so no value.
    pub(super) has_evolved: bool,
    pub(super) deleted: RowsByFragment,
    pub(super) filters: Vec<String>,
    pub(super) keys: Vec<Arc<dyn KeyCheck>>,
    /// The key columns of its merges.
    pub(super) on: Vec<String>,
    pub(super) counts: RowCounts,
    /// The filters of its deletes and updates, with `None` for all rows.
    pub(super) predicates: Vec<Option<Predicate>>,
    pub(super) settings: ConfigUpdate,
    /// If the table is partitioned.
    pub(super) layout: Option<Layout>,
    /// Whether it rests on rows in ways that its `keys` do not tell.
    pub(super) is_exclusive: bool,
}

/// What the changes do to the files of one table.
#[derive(Default)]
pub(super) struct Edit {
    pub(super) deleted: RowsByFragment,
    pub(super) fragments: Vec<Fragment>,
    /// The files of new columns, by fragment.
    pub(super) files: BTreeMap<u64, Vec<pb::DataFile>>,
    pub(super) keys: Vec<Arc<dyn KeyCheck>>,
}

impl Content {
    pub(super) fn new(base: View, layout: Option<Layout>) -> Self {
        let next_own_id = base.manifest().max_fragment_id.map_or(0, |id| id.saturating_add(1));
        Self {
            next_fragment_id: if layout.is_some() { FIRST_ADDED_FRAGMENT } else { next_own_id },
            lowest_new_field_id: layout.as_ref().map_or(0, |layout| layout.next_field_id),
            layout,
            is_exclusive: false,
            has_altered: false,
            has_evolved: false,
            altered: base.clone(),
            base,
            added: Vec::new(),
            deleted: RowsByFragment::new(),
            filters: Vec::new(),
            keys: Vec::new(),
            on: Vec::new(),
            counts: RowCounts::default(),
            predicates: Vec::new(),
            settings: ConfigUpdate::default(),
        }
    }
}

impl Deref for Draft<'_> {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.content
    }
}

impl DerefMut for Draft<'_> {
    fn deref_mut(&mut self) -> &mut Content {
        &mut self.content
    }
}

impl<'a> Draft<'a> {
    pub(super) fn new(content: Content, scratch: &'a mut Scratch, options: &'a WriteOptions) -> Self {
        Self { content, scratch, options }
    }

    pub(super) fn storage(&self) -> &Storage {
        self.base.storage()
    }

    pub(super) fn schema(&self) -> &TableSchema {
        self.altered.schema()
    }

    /// The schema as the manifest will list it.
    pub(super) fn fields(&self) -> &Schema {
        &self.altered.manifest().schema
    }

    pub(super) fn file_version(&self) -> Result<FileVersion> {
        self.base.file_version()
    }

    /// A view with the columns so far, whatever its rows.
    pub(super) fn columns(&self) -> &View {
        &self.altered
    }

    /// What a read sees after the changes so far.
    pub(super) fn view(&self) -> View {
        if self.added.is_empty() && self.deleted.is_empty() {
            return self.altered.clone();
        }
        let mut manifest = self.altered.manifest().clone();
        manifest.fragments.extend(self.added.iter().cloned());
        self.view_of(manifest, self.schema(), self.deleted.clone())
    }

    /// A read of rows that are written, but not added.
    pub(super) fn plan_over(&self, written: &Written) -> Plan {
        let manifest = Manifest::new(Schema::default(), &written.version.to_string());
        Plan::new(&self.view_of(manifest, &written.schema, RowsByFragment::new())).fragments(written.fragments.clone())
    }

    /// Like [`Self::plan_over`], for the rows with these ascending numbers.
    pub(super) fn plan_over_rows(&self, written: &Written, numbers: impl Iterator<Item = u64>) -> Result<Plan> {
        let (mut numbers, mut first) = (numbers.peekable(), 0);
        let (mut fragments, mut addresses) = (Vec::new(), RoaringTreemap::new());
        for (id, fragment) in (0..).zip(&written.fragments) {
            let end = first + fragment.physical_rows()?;
            let within = std::iter::from_fn(|| numbers.next_if(|number| *number < end));
            addresses.append(within.map(|number| address(id, (number - first) as u32))).map_err(Error::internal)?;
            fragments.push(fragment.with_id(id.into())?);
            first = end;
        }
        Ok(self.plan_over(written).fragments(fragments).only_rows(addresses))
    }

    fn view_of(&self, manifest: Manifest, schema: &TableSchema, deleted: RowsByFragment) -> View {
        let unsent = self.scratch.unsent();
        self.altered.restaged(Uncommitted { manifest, deleted, unsent }, schema)
    }

    pub(super) fn start_pass(&self, total: Option<u64>) -> Pass {
        self.options.observer.start(total)
    }

    pub(super) fn writer(&mut self, schema: &TableSchema) -> Result<FragmentWriter<'_>> {
        Ok(self.scratch.writer(schema, self.file_version()?, self.options.max_rows_per_file))
    }

    /// Where further files of `fragment` go, if it is in a partition.
    pub(super) fn scratch_beside(&self, fragment: &Fragment) -> Result<Option<Scratch>> {
        let base_id =
            self.layout.as_ref().map(|_| fragment.decode()).transpose()?.and_then(|it| it.files.first()?.base_id);
        Ok(self
            .base
            .cache()
            .bases
            .get(base_id)
            .zip(base_id)
            .map(|((partition, _), id)| self.scratch.in_partition(&partition, id)))
    }

    pub(super) fn column_writer<'w>(
        &'w mut self,
        schema: &TableSchema,
        partition: Option<&'w mut Scratch>,
    ) -> Result<FragmentWriter<'w>> {
        let version = self.file_version()?;
        Ok(partition.unwrap_or(self.scratch).column_writer(schema, version))
    }

    pub(super) fn add(&mut self, fragments: &[Fragment]) -> Result<()> {
        fragments.iter().try_for_each(|fragment| self.add_one(fragment).map(drop))
    }

    /// Returns the fragment under the id that it has in the draft.
    pub(super) fn add_one(&mut self, fragment: &Fragment) -> Result<Fragment> {
        let numbered = fragment.with_id(self.next_fragment_id)?;
        self.next_fragment_id = self.next_fragment_id.saturating_add(1);
        self.added.push(numbered.clone());
        Ok(numbered)
    }

    /// Deletes `rows`, and adds `fragments`.
    pub(super) fn replace(&mut self, rows: &Found, fragments: &[Fragment]) -> Result<()> {
        for (fragment, offsets) in rows.by_fragment() {
            *self.deleted.entry(fragment.into()).or_default() |= offsets;
        }
        self.add(fragments)
    }

    pub(super) fn next_field_id(&self) -> Result<i32> {
        Ok(self.view().manifest().next_field_id()?.max(self.lowest_new_field_id))
    }

    /// Sets the schema, and gives fragments further data files.
    pub(super) fn alter(&mut self, schema: Schema, files: &BTreeMap<u64, pb::DataFile>) -> Result<()> {
        let highest_field_id = self.fields().fields.iter().map(|field| field.id).max().unwrap_or(-1);
        self.lowest_new_field_id = self.lowest_new_field_id.max(highest_field_id.saturating_add(1));
        self.has_altered = true;
        let extend = |fragment: Fragment| {
            files.get(&fragment.id()).map_or(Ok(fragment.clone()), |file| fragment.with_file(file))
        };
        let mut manifest = self.altered.manifest().clone();
        if !files.is_empty() {
            manifest.fragments = manifest.fragments.iter().map(extend).collect::<Result<_, _>>()?;
            self.added = self.added.iter().cloned().map(extend).collect::<Result<_, _>>()?;
        }
        let columns = TableSchema::from_manifest(&schema)?;
        manifest.indices.retain(|segment| segment.metadata().fields.iter().all(|id| schema.field(*id).is_some()));
        manifest.schema = schema;
        self.altered = self.view_of(manifest, &columns, RowsByFragment::new());
        Ok(())
    }

    pub(super) async fn add_indices(&mut self, indices: Carried) -> Result<()> {
        let mut manifest = self.altered.manifest().clone();
        manifest.indices.extend(indices.segments(&self.altered, &self.scratch.staged).await?);
        self.altered = self.view_of(manifest, self.schema(), RowsByFragment::new());
        Ok(())
    }

    pub(super) fn summary(&self) -> Summary {
        let (RowCounts { inserted, updated, deleted }, mut summary) = (self.counts, Summary::default());
        let filters: Vec<&str> = self.predicates.iter().flatten().map(Predicate::sql).collect();
        (summary.inserted, summary.updated, summary.deleted) = (Some(inserted), Some(updated), Some(deleted));
        (summary.filter, summary.on) = (Some(filters.join("; ")).filter(|sql| !sql.is_empty()), self.on.clone());
        summary
    }

    /// The new fragments. Those with deleted rows are written again, since a deletion file needs a fragment's final id.
    pub(super) async fn take_added(&mut self) -> Result<Vec<Fragment>> {
        let mut fragments = Vec::with_capacity(self.added.len());
        for fragment in self.added.clone() {
            let unnumbered = fragment.with_id(0)?;
            let Some(deleted) = self.deleted.get(&fragment.id()).cloned() else {
                fragments.push(unnumbered);
                continue;
            };
            let (id, fields) = (fragment.id(), self.fields().fields.clone());
            let trimmed = match self.scratch.trimmed.remove(unnumbered.as_bytes()) {
                Some(earlier) if earlier.fields == fields && earlier.deleted == deleted => earlier,
                _ => Trimmed { fields, deleted, fragments: self.copy_live_rows(fragment).await? },
            };
            fragments.extend_from_slice(&trimmed.fragments);
            self.scratch.trimmed.insert(unnumbered.as_bytes().clone(), trimmed);
            self.deleted.remove(&id);
        }
        Ok(fragments)
    }

    async fn copy_live_rows(&mut self, fragment: Fragment) -> Result<Vec<Fragment>> {
        let view = self.view();
        let mut morsels = Plan::new(&view).fragments(vec![fragment.clone()]).morsels();
        let mut writer = self.writer(view.schema())?;
        while let Some(morsel) = morsels.try_next().await? {
            writer.write(&morsel.batch).await?;
        }
        lineage::inherit_live(&view, &[fragment], writer.into_fragments().await?).await
    }

    /// All that the changes do, given the `fragments` that they add.
    pub(super) fn take_edit(&mut self, fragments: Vec<Fragment>) -> Result<Edit> {
        let mut files = BTreeMap::new();
        if self.has_altered {
            for fragment in self.altered.manifest().fragments.iter() {
                let mut new = self.altered.decode(&fragment)?.files;
                new.retain(|file| file.fields.iter().any(|id| self.is_new(id)));
                files.extend((!new.is_empty()).then(|| (fragment.id(), new)));
            }
        }
        Ok(Edit { deleted: std::mem::take(&mut self.deleted), fragments, files, keys: std::mem::take(&mut self.keys) })
    }

    fn is_new(&self, field_id: &i32) -> bool {
        self.base.manifest().schema.field(*field_id).is_none() && self.fields().field(*field_id).is_some()
    }

    /// The narrowest operation that makes an edit of rows.
    pub(super) fn row_operation(&self, Edit { deleted, fragments, keys, .. }: Edit, only_appends: bool) -> Operation {
        match self.filters.as_slice() {
            _ if only_appends => Operation::append(fragments),
            [] => Operation::update(deleted, fragments, keys),
            _ if !fragments.is_empty() || !keys.is_empty() => Operation::update(deleted, fragments, keys),
            [filter] => Operation::delete(deleted, filter),
            filters => Operation::delete(deleted, format!("({})", filters.join(") OR ("))),
        }
    }

    /// The operation that makes the column changes, and any of rows.
    pub(super) fn column_operation(&self, Edit { deleted, fragments, files, keys }: Edit) -> Operation {
        let (before, fields) = (&self.base.manifest().schema, self.fields().fields.clone());
        let is_new = |id: &i32| self.is_new(id);
        let requires =
            fields.iter().any(|field| !field.nullable && before.field(field.id).is_some_and(|old| old.nullable));
        let changes_rows = !(fragments.is_empty() && deleted.is_empty() && keys.is_empty());
        if !(requires || changes_rows || fields.iter().any(|field| is_new(&field.id))) {
            return Operation::project(fields);
        }
        let segments = self.altered.manifest().indices.iter().filter(|it| it.metadata().fields.iter().any(is_new));
        let alteration = Alteration::new(fields, files).with_segments(segments.cloned().collect());
        let alteration = alteration.with_rows(deleted, fragments, keys);
        Operation::alter(if requires { alteration.with_checked_nulls() } else { alteration })
    }

    /// Fails if this table's data files cannot hold columns of these types.
    pub(super) fn check_storable(&self, columns: &TableSchema) -> Result<()> {
        let version = self.file_version()?;
        if version == FileVersion::Legacy && columns.has_dictionaries() {
            return Err(Error::unsupported("Tiltyard cannot write dictionary columns in data file version 0.1"));
        }
        if version != FileVersion::V2_2 && columns.stored().fields.iter().any(has_blobs) {
            return Err(Error::invalid_input(format!(
                "data file version {version} cannot store `lance.blob.v2` columns"
            )));
        }
        crate::codec::FileWriter::new(self.storage(), self.storage().root().clone(), columns, version).map(drop)
    }
}
