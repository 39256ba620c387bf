//! Turns the versions of a private copy into one change to its table: the rows that are gone, and the new fragments.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use prost::Message;
use roaring::RoaringBitmap;
use tiltyard_commit::object_store::ObjectStoreExt;
use tiltyard_commit::{Conflict, Error, Name, OperationKind, Overlap, Result, Snapshot, StagedFiles};
use tiltyard_format::names::TRANSACTIONS_DIR;
use tiltyard_format::pb::transaction::{Operation as Recorded, Update};
use tiltyard_format::{Fragment, Manifest, Naming, flags, pb};

use super::PrivateCopy;
use super::upserted::Upserted;
use crate::FileVersion;
use crate::cache::Cache;
use crate::fragment::{deleted_rows, read_deletions_in, row_counts};
use crate::schema::TableSchema;
use crate::write::RowCounts;
use crate::write::change::Kind;
use crate::write::draft::Draft;

#[derive(Debug)]
pub(in crate::write) struct Adoption {
    copy: PrivateCopy,
    /// The copy's latest version.
    last: Manifest,
    kinds: BTreeSet<OperationKind>,
    filters: Vec<String>,
    counts: RowCounts,
    /// The field ids of whatever an upsert may have matched on.
    keys: BTreeSet<Vec<i32>>,
    /// The data files that may hold rows which an upsert has written.
    upserted: BTreeSet<String>,
    /// The names in the table of the data files that have been moved there.
    moved: BTreeMap<String, String>,
}

impl Adoption {
    /// `None` if nothing has been committed to the copy.
    pub(super) async fn read(name: &Name, copy: PrivateCopy) -> Result<Option<Self>> {
        let first = copy.base.as_ref().map_or(0, Snapshot::version) + 1;
        let refuse = |what: String| Error::unsupported(format!("table {name}: a transaction cannot hold {what}"));
        let references = copy.folder.path("_refs")?;
        let (latest, references) = futures::try_join!(copy.folder.latest_version(), copy.folder.list(&references))?;
        if !references.is_empty() {
            return Err(refuse("a tag or a branch: make it outside".into()));
        }
        // A writer that goes around the catalog makes versions too, and a drop of the table removes them all.
        let latest = latest.unwrap_or(0).max(copy.acknowledged);
        if latest < first {
            return Ok(None);
        }
        let (kinds, filters, counts, keys, upserted, moved) = Default::default();
        let last = copy.base.as_ref().map_or_else(|| Manifest::new(Default::default(), ""), |it| it.manifest().clone());
        let mut adoption = Self { copy, last, kinds, filters, counts, keys, upserted, moved };
        for version in first..=latest {
            let found = adoption.version(version).await?;
            let reason =
                "the transaction's work is gone, as after a drop, a rename or a cleanup inside the transaction";
            let gone = || Conflict::incompatible(adoption.copy.table.storage(), first, reason).over(Overlap::CleanedUp);
            let (manifest, record) = found.ok_or_else(gone)?;
            adoption.follow(manifest, record).map_err(|error| match error {
                Error::Unsupported(what) => refuse(what),
                error => error,
            })?;
        }
        let inherited = adoption.copy.base.as_ref().map_or(0, |base| base.manifest().base_paths.len() + 1);
        if adoption.last.base_paths.len() != inherited {
            return Err(refuse("new base paths".into()));
        }
        flags::check_writable(&adoption.last).map_err(|cause| refuse(format!("this table. {cause}")))?;
        Ok(Some(adoption))
    }

    async fn version(&self, version: u64) -> Result<Option<(Manifest, pb::Transaction)>> {
        let folder = &self.copy.folder;
        for naming in [Naming::V2, Naming::V1] {
            let Some((bytes, _)) = folder.read_if_present(&folder.manifest_path(naming, version)).await? else {
                continue;
            };
            let manifest = Manifest::decode(bytes)?;
            let record = match manifest.inline_transaction.clone() {
                Some(inline) => inline,
                None => {
                    folder.read(&folder.path(&format!("{TRANSACTIONS_DIR}/{}", manifest.transaction_file))?).await?
                }
            };
            let record = pb::Transaction::decode(record).map_err(|cause| Error::corrupt(folder, cause))?;
            return Ok(Some((manifest, record)));
        }
        Ok(None)
    }

    /// Takes note of the copy's next version.
    fn follow(&mut self, next: Manifest, record: pb::Transaction) -> Result<()> {
        let (before, after) = (live_rows(&self.last)?, live_rows(&next)?);
        let kind = OperationKind::of(&record);
        match record.operation {
            Some(Recorded::Overwrite(overwrite)) if !overwrite.config_upsert_values.is_empty() => {
                return Err(Error::unsupported("a new table's config: set that afterwards"));
            }
            Some(Recorded::Overwrite(_)) => self.counts = RowCounts { inserted: after, ..RowCounts::default() },
            Some(Recorded::Append(_)) => self.counts.inserted += after.saturating_sub(before),
            Some(Recorded::Delete(delete)) => {
                self.counts.deleted += before.saturating_sub(after);
                self.filters.push(delete.predicate);
            }
            Some(Recorded::Update(update)) => {
                let written: u64 = update.new_fragments.iter().map(|fragment| fragment.physical_rows).sum();
                self.counts.inserted += after.saturating_sub(before);
                self.counts.updated += written.saturating_sub(after.saturating_sub(before));
                self.counts.deleted += before.saturating_sub(after);
                self.keys.extend(possible_keys(&update, &next, before == after));
                // A later update moves the rows of an upsert.
                if !self.keys.is_empty() {
                    let files = update.new_fragments.into_iter().flat_map(|fragment| fragment.files);
                    self.upserted.extend(files.map(|file| file.path));
                }
            }
            _ => {
                let kind = kind.map_or("an unknown operation".into(), |kind| format!("the operation {kind}"));
                return Err(Error::unsupported(format!("{kind} of LanceDB or pylance: make that call outside it")));
            }
        }
        if kind != Some(OperationKind::Overwrite)
            && !next.schema.fields.iter().map(id).eq(self.last.schema.fields.iter().map(id))
        {
            return Err(Error::unsupported("a write that changes the columns"));
        }
        self.kinds.extend(kind);
        self.last = next;
        Ok(())
    }

    pub(in crate::write) fn base(&self) -> Option<&Snapshot> {
        self.copy.base.as_ref()
    }

    /// The table's other changes are worked out on this work's version, so none may rest on another.
    pub(in crate::write) fn check_same_base(&self, other: &Snapshot) -> Result<()> {
        let identity = |version: &Snapshot| (version.version(), version.manifest().timestamp);
        if self.base().map(identity) == Some(identity(other)) {
            return Ok(());
        }
        let reason = "a handle in the transaction is at another version than LanceDB or pylance has opened";
        let later = self.base().map_or(0, Snapshot::version).max(other.version());
        Err(Conflict::retryable(self.copy.table.storage(), later, reason).over(Overlap::Version))
    }

    pub(in crate::write) fn started(&self) -> SystemTime {
        self.copy.started
    }

    pub(in crate::write) fn replaces_table(&self) -> bool {
        self.kinds.contains(&OperationKind::Overwrite)
    }

    pub(in crate::write) fn has_stable_row_ids(&self) -> bool {
        self.last.has_stable_row_ids()
    }

    pub(in crate::write) fn only_appends(&self) -> bool {
        self.kinds.iter().eq([&OperationKind::Append])
    }

    /// Whether `change`, made when the workspace had taken this many commits, means the same after all of this work.
    pub(in crate::write) fn can_precede(&self, change: &Kind, commits: u64) -> bool {
        self.copy.last_commit <= commits || self.only_appends() && change.only_appends()
    }

    /// The schema and the file version that the work leaves the table with.
    pub(in crate::write) fn layout(&self) -> Result<(TableSchema, FileVersion)> {
        let schema = TableSchema::from_manifest(&self.last.schema)?;
        schema.check_supported()?;
        Ok((schema, self.last.file_version()?.parse()?))
    }

    /// Makes `draft`, which is of the base or empty, hold the rows of the copy.
    pub(in crate::write) async fn apply(&mut self, draft: &mut Draft<'_>, files: &StagedFiles) -> Result<()> {
        self.layout()?;
        let base = draft.view();
        let mut unmet: BTreeMap<u64, Fragment> = base.manifest().fragments.iter().map(|it| (it.id(), it)).collect();
        let mut upserted = Vec::new();
        for fragment in self.last.fragments.iter().collect::<Vec<_>>() {
            let mut new = fragment.decode()?;
            let is_borrowed = new.files.iter().all(|file| file.base_id.is_some());
            if let Some(old) = is_borrowed.then(|| unmet.remove(&new.id)).flatten() {
                if new.deletion_file.as_ref().is_some_and(|file| file.base_id.is_none()) {
                    let earlier = deleted_rows(&base, &old).await?;
                    draft.deleted.insert(new.id, self.take_deletions(&mut new).await? - &*earlier);
                }
                continue;
            }
            // So is a fragment whose columns were rewritten: under a new id, no index takes it for covered.
            let is_upserted = new.files.iter().any(|file| self.upserted.contains(&file.path));
            let deleted = self.take_deletions(&mut new).await?;
            for file in &mut new.files {
                self.move_in(file, files).await?;
            }
            let added = draft.add_one(&Fragment::from(&new).reopened(self.base().map_or(0, Snapshot::version))?)?;
            draft.deleted.insert(added.id(), deleted);
            upserted.extend(is_upserted.then_some(added));
        }
        for (id, gone) in unmet {
            let rows = u32::try_from(row_counts(&base, &gone).await?.0).map_err(|cause| base.corrupt(cause))?;
            draft.deleted.insert(id, RoaringBitmap::from_iter(0..rows) - &*deleted_rows(&base, &gone).await?);
        }
        draft.deleted.retain(|_, rows| !rows.is_empty());

        if !upserted.is_empty() && !self.replaces_table() {
            let (view, fragments) = (draft.view(), Arc::<[Fragment]>::from(upserted));
            for key in &self.keys {
                draft.keys.push(Arc::new(Upserted::new(view.clone(), fragments.clone(), key)?));
            }
        }
        if !self.kinds.contains(&OperationKind::Update) {
            draft.filters.clone_from(&self.filters);
        }
        draft.counts = self.counts;
        Ok(())
    }

    async fn take_deletions(&self, fragment: &mut pb::DataFragment) -> Result<RoaringBitmap> {
        let file = fragment.deletion_file.take();
        let storage = self.copy.folder.base(&self.last, file.as_ref().and_then(|file| file.base_id))?;
        read_deletions_in(&storage, &Cache::default(), fragment.id, file.as_ref()).await.map(Arc::unwrap_or_clone)
    }

    /// Makes `file` one of the table's own.
    async fn move_in(&mut self, file: &mut pb::DataFile, files: &StagedFiles) -> Result<()> {
        if file.base_id.is_some() {
            // The copy's last base is the table itself.
            file.base_id.take_if(|id| self.last.base_paths.last().is_some_and(|table| table.id == *id));
            return Ok(());
        }
        if !self.moved.contains_key(&file.path) {
            let (table, name) = (files.storage(), files.add_data_file());
            table.object_store().rename(&self.copy.folder.data_path(&file.path), &table.data_path(&name)).await?;
            if self.last.has_sidecars() {
                for sidecar in self.copy.folder.sidecars(&file.path).await? {
                    let moved = files.add_sidecar(&name, sidecar.filename().unwrap_or_default());
                    table.object_store().rename(&sidecar, &moved).await?;
                }
            }
            self.moved.insert(file.path.clone(), name);
        }
        file.path = self.moved[&file.path].clone();
        Ok(())
    }
}

fn id(field: &pb::Field) -> i32 {
    field.id
}

fn live_rows(manifest: &Manifest) -> Result<u64> {
    manifest.fragments.iter().try_fold(0u64, |rows, fragment| {
        let deleted = fragment.deletion_file()?.map_or(0, |file| file.num_deleted_rows);
        Ok(rows.saturating_add(fragment.physical_rows()?.saturating_sub(deleted)))
    })
}

/// None for a plain update. Lance names an upsert's key only if it is the primary key. Whatever any other key is made
/// of, two rows that share it are equal in at least one column.
fn possible_keys(update: &Update, table: &Manifest, keeps_row_count: bool) -> Vec<Vec<i32>> {
    let is_set = |column: &pb::Field| update.fields_set.iter().any(|id| i64::from(*id) == i64::from(column.id));
    let is_column = |id: &i32| table.schema.columns().any(|column| column.id == *id);
    match &update.key {
        _ if update.new_fragments.is_empty() => Vec::new(),
        Some(key) if !key.field_ids.is_empty() && key.field_ids.iter().all(is_column) => vec![key.field_ids.clone()],
        None if keeps_row_count && !update.fields_set.is_empty() && !table.schema.columns().all(is_set) => Vec::new(),
        _ => table.schema.columns().map(|column| vec![column.id]).collect(),
    }
}
