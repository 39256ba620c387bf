//! Works out from a staged manifest what its commit does, so that another client can make it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use tiltyard_format::names::deletion_file_path;
use tiltyard_format::pb::transaction::{Operation as Recorded, UpdateMap};
use tiltyard_format::{Fragment, Index, Manifest, pb};
use uuid::Uuid;

use super::sweep::directory_of;
use crate::commit_log::JOINT_TERMS;
use crate::fragments::{by_id, gained_files, stored_fields};
use crate::transaction::operation::{Change, Edits, IfExists};
use crate::{
    Alteration, CommitOptions, ConfigUpdate, Conflict, Error, Operation, OperationKind, Record, Result, RowsByFragment,
    Snapshot, Storage, Subject, Table, Transaction, keys, partitioned,
};

/// What a commit over several tables rests on that its record would not show. It is a property of the transaction.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct JointTerms {
    /// The field ids of each upsert's key.
    keys: Vec<Vec<i32>>,
    /// Those that no new row may match.
    filters: Vec<String>,
    /// See [`Transaction::only_once`].
    only_once: Vec<String>,
    /// Whether it may go on top of no other version, as with an expected version or a creation that must be the first.
    is_exact: bool,
    /// How many fragments a change of columns adds.
    fragments: usize,
}

impl JointTerms {
    fn of(record: &pb::Transaction) -> Option<Self> {
        serde_json::from_str(record.transaction_properties.get(JOINT_TERMS).map_or("{}", String::as_str)).ok()
    }

    pub(super) fn note_in(transaction: &mut Transaction) {
        let is_exact = transaction.options.expected_version.is_some();
        let mut terms = Self { only_once: transaction.unique.clone(), is_exact, ..Self::default() };
        if let Change::Alter(alteration) = &transaction.operation.0 {
            terms.fragments = alteration.fragments.len();
        }
        match &transaction.operation.0 {
            Change::Update { keys, .. } | Change::Alter(Alteration { keys, .. }) => {
                terms.keys.extend(keys.iter().map(|key| key.field_ids()).filter(|ids| !ids.is_empty()));
                terms.filters.extend(keys.iter().filter_map(|key| key.filter()).map(Into::into));
            }
            Change::Overwrite { if_exists: IfExists::Fail | IfExists::Conflict, .. } => terms.is_exact = true,
            _ => {}
        }
        if terms != Self::default() {
            transaction.options.properties.insert(JOINT_TERMS.into(), serde_json::json!(terms).to_string());
        }
    }
}

pub(super) struct Displaced {
    pub(super) id: Uuid,
    pub(super) bytes: Bytes,
    pub(super) manifest: Snapshot,
    /// What it was built on. If cleanup has removed that, it is the staged manifest itself, under the lower number.
    pub(super) base: Option<Snapshot>,
    has_true_base: bool,
}

impl Displaced {
    /// `None` if the staged manifest is gone.
    pub(super) async fn read(table: &Table, record: &Record) -> Result<Option<Self>> {
        let (storage, slot) = (table.storage(), record.slot(table.storage())?);
        let Some((bytes, _)) = storage.read_if_present(&record.path).await? else { return Ok(None) };
        let manifest = Snapshot::decode(storage, slot, slot.path(storage), bytes.clone(), None)?;
        let (mut base, mut has_true_base) = (None, true);
        if let Some(before) = slot.before() {
            let is_ancestor = |base: &Snapshot| !base.written_by_tiltyard() || manifest.vouches_for(base);
            base = Snapshot::read(storage, before).await?.filter(|base| is_ancestor(base) && !manifest.disowns(base));
            has_true_base = base.is_some();
            base.get_or_insert_with(|| {
                let mut stand_in = manifest.manifest().clone();
                stand_in.version = before.version;
                Snapshot::proposed(storage, slot.naming, stand_in, 0)
            });
        }
        Ok(Some(Self { id: manifest.transaction_id().unwrap_or_default(), bytes, manifest, base, has_true_base }))
    }

    /// The same change on the same base, to be rebased.
    pub(super) async fn again(&self, table: &Table) -> Result<Transaction> {
        let (storage, staged) = (table.storage(), self.manifest.manifest());
        let cannot = |reason: &str| Error::from(Conflict::incompatible(storage, staged.version, reason));
        let record = self.manifest.transaction(storage).await?.ok_or_else(|| cannot("its transaction is missing"))?;
        let terms = JointTerms::of(&record).ok_or_else(|| cannot("its terms are malformed"))?;
        if terms.is_exact {
            return Err(cannot("it was meant for exactly the version before"));
        }
        let base = || {
            let base = self.base.as_ref().filter(|_| self.has_true_base).map(Snapshot::manifest);
            base.ok_or_else(|| cannot("the version that it was built on has been cleaned up"))
        };
        let (new, mut checks) = (pending_fragments(staged, &record)?, Vec::new());
        for key in &terms.keys {
            checks.push(table.files.keys_in(storage, &self.manifest, &new, key).await?);
        }
        for filter in &terms.filters {
            let check = table.files.matching(storage, &self.manifest, filter);
            checks.push(check.map_err(|cause| cannot(&format!("its filter cannot be checked again: {cause}")))?);
        }
        let mut written = data_files(&new)?;
        let operation = match &record.operation {
            Some(Recorded::Overwrite(_) | Recorded::Append(_)) if self.base.is_none() => {
                Operation::create_or_append(staged.schema.clone(), &staged.file_version()?, new)
                    .with_stable_row_ids(staged.has_stable_row_ids())
            }
            Some(Recorded::Overwrite(_)) => Operation::overwrite(staged.schema.clone(), &staged.file_version()?, new),
            Some(Recorded::Append(_)) => Operation::append(new),
            Some(Recorded::Delete(delete)) => {
                Operation::delete(deleted_rows(table, base()?, staged).await?, &delete.predicate)
            }
            Some(Recorded::Update(update)) if update.fields_modified.is_empty() => {
                Operation::update(deleted_rows(table, base()?, staged).await?, new, checks)
            }
            Some(Recorded::Merge(_)) => {
                let (before, mut files) = (by_id(base()?, |_| true), BTreeMap::new());
                for fragment in staged.fragments.iter() {
                    let gained = before.get(&fragment.id()).map(|old| gained_files(old, &fragment)).transpose()?;
                    files.extend(gained.filter(|gained| !gained.is_empty()).map(|gained| (fragment.id(), gained)));
                }
                written.extend(files.values().flatten().map(|file| file.path.clone()));
                let (rows, base) = (deleted_rows(table, base()?, staged).await?, base()?);
                // The fragments that it has emptied need no file.
                if !files.is_empty() || staged.fragments.len() == new.len() {
                    files = before.keys().map(|id| (*id, Vec::new())).chain(files).collect();
                }
                let segments = staged
                    .indices
                    .iter()
                    .filter(|segment| segment.metadata().fields.iter().any(|id| base.schema.field(*id).is_none()));
                for segment in segments.clone() {
                    if !has_files(storage, segment).await? {
                        return Err(Error::not_found(
                            Subject::File,
                            storage.describe(&directory_of(storage, segment)?),
                        ));
                    }
                }
                let alteration = Alteration::new(staged.schema.fields.clone(), files).with_checked_nulls();
                Operation::alter(alteration.with_rows(rows, new, checks).with_segments(segments.cloned().collect()))
            }
            Some(Recorded::Project(_)) => base().map(|_| Operation::project(staged.schema.fields.clone()))?,
            Some(Recorded::Restore(restore)) => Operation::restore(restore.version),
            Some(Recorded::UpdateConfig(update)) => base().map(|_| {
                Operation::update_config(ConfigUpdate {
                    config: edits(update.config_updates.as_ref()),
                    table_metadata: edits(update.table_metadata_updates.as_ref()),
                    schema_metadata: edits(update.schema_metadata_updates.as_ref()),
                    field_metadata: update
                        .field_metadata_updates
                        .iter()
                        .map(|(id, map)| (*id, edits(Some(map))))
                        .collect(),
                })
            })?,
            _ => return Err(cannot("its operation cannot be made again")),
        };
        if let Some(file) = first_missing(storage, written).await? {
            return Err(Error::not_found(Subject::File, file));
        }
        let transaction =
            Transaction::new(self.base.as_ref(), operation).with_options(self.terms(table, record).await?);
        let books: Edits = partitioned::entries(staged).map(|(key, value)| (key, Some(value))).collect();
        Ok(Transaction { unique: terms.only_once, ..transaction.with_bookkeeper(Arc::new(books)) })
    }

    /// The table as the commit would have left it, with the rows that have been appended since, and the versions that
    /// this undoes, among them any that have been cleaned up. `None` if that takes files that are gone.
    pub(super) async fn prevailing_over(
        &self,
        table: &Table,
        head: &Snapshot,
    ) -> Result<Option<(Transaction, Vec<u64>)>> {
        let (storage, staged) = (table.storage(), self.manifest.manifest());
        let Some(record) = self.manifest.transaction(storage).await? else { return Ok(None) };
        // The writers that displaced it have given the ids of its new fragments out again.
        let (mut added, mut kept) = (pending_fragments(staged, &record)?, staged.clone());
        kept.fragments = staged.fragments.iter().take(staged.fragments.len() - added.len()).collect();

        let (mut undone, mut applied, mut unlisted) = (Vec::new(), keys::terms_of(staged)?, Vec::new());
        for version in staged.version..=head.version() {
            let theirs = match table.checkout(version).await {
                Err(error) if error.is_not_found(Subject::Version) => {
                    undone.push(version);
                    continue;
                }
                theirs => theirs?,
            };
            let record = theirs.transaction(storage).await?;
            let new = Vec::from_iter(record.iter().flat_map(|record| new_fragments(theirs.manifest(), record)));
            match record.as_ref().and_then(OperationKind::of) {
                Some(OperationKind::Append) if rows_fit(&new, theirs.manifest(), staged)? => {
                    added.extend(new);
                    applied.absorb_keys(&keys::terms_of(theirs.manifest())?);
                    unlisted.extend(table.archive.unlisted_of(storage, theirs.manifest()).await?);
                }
                _ => undone.push(version),
            }
        }
        let in_head = data_files(&Vec::from_iter(head.manifest().fragments.iter()))?;
        let needed = data_files(&kept.fragments.iter().chain(added.iter().cloned()).collect::<Vec<_>>())?;
        if first_missing(storage, &needed - &in_head).await?.is_some() {
            return Ok(None);
        }
        let mut deletions = Vec::new();
        for fragment in kept.fragments.iter() {
            let own = fragment.deletion_file()?.filter(|file| file.base_id.is_none());
            let file = own.and_then(|file| deletion_file_path(fragment.id(), &file));
            deletions.extend(file.map(|file| storage.path(&file)).transpose()?);
        }
        if storage.first_missing(&deletions).await?.is_some() {
            return Ok(None);
        }
        for segment in std::mem::take(&mut kept.indices) {
            let is_there = head.manifest().indices.contains(&segment) || has_files(storage, &segment).await?;
            kept.indices.extend(is_there.then_some(segment));
        }
        // The keys stay with the rows. As terms of this commit they would make it "already applied".
        kept.version = head.version() + 1;
        let archived = table.archive.record(storage, &mut kept, &applied, &unlisted).await?;
        let instead = Some((Snapshot::proposed(storage, head.naming(), kept, 0), added));
        let restore = Operation(Change::Restore { version: staged.version - 1, instead });
        let terms = CommitOptions { tag: record.tag, properties: record.transaction_properties, ..Default::default() };
        let restore = Transaction::new(Some(head), restore).with_options(terms.expect_version(head.version()));
        Ok(Some((Transaction { attachments: archived, ..restore }, undone)))
    }

    async fn terms(&self, table: &Table, record: pb::Transaction) -> Result<CommitOptions> {
        let mut keys = keys::terms_of(self.manifest.manifest())?;
        if keys.key_digests.len() == keys::REMEMBERED_KEYS {
            // The manifest had no room for any more.
            keys.key_digests.extend(table.archive.unlisted_of(table.storage(), self.manifest.manifest()).await?);
        }
        Ok(CommitOptions { tag: record.tag, properties: record.transaction_properties, ..keys })
    }
}

/// The fragments that a transaction has added to `manifest`, which are its last ones.
fn new_fragments(manifest: &Manifest, record: &pb::Transaction) -> Vec<Fragment> {
    let count = match &record.operation {
        Some(Recorded::Merge(_)) => JointTerms::of(record).map_or(0, |terms| terms.fragments),
        Some(Recorded::Append(append)) => append.fragments.len(),
        Some(Recorded::Overwrite(overwrite)) => overwrite.fragments.len(),
        Some(Recorded::Update(update)) => update.new_fragments.len(),
        Some(Recorded::Rewrite(rewrite)) => rewrite.groups.iter().map(|group| group.new_fragments.len()).sum(),
        _ => 0,
    };
    manifest.fragments.iter().skip(manifest.fragments.len().saturating_sub(count)).collect()
}

/// The same, as they were before the commit gave their new rows ids.
fn pending_fragments(manifest: &Manifest, record: &pb::Transaction) -> Result<Vec<Fragment>> {
    new_fragments(manifest, record).iter().map(|new| Ok(new.reopened(manifest.version - 1)?)).collect()
}

async fn deleted_rows(table: &Table, base: &Manifest, staged: &Manifest) -> Result<RowsByFragment> {
    let (mut rows, after) = (RowsByFragment::new(), by_id(staged, |_| true));
    let deleted = async |fragment: &Fragment| {
        table.files.deleted_rows(&table.storage().home_of_deletions(staged, fragment)?, fragment).await
    };
    for old in base.fragments.iter().filter(|old| after.get(&old.id()) != Some(old)) {
        let all = match after.get(&old.id()) {
            Some(new) => deleted(new).await?,
            None => RoaringBitmap::from_iter(0..u32::try_from(old.physical_rows()?).unwrap_or(u32::MAX)),
        };
        rows.insert(old.id(), all - deleted(&old).await?);
    }
    rows.retain(|_, rows| !rows.is_empty());
    Ok(rows)
}

fn edits(map: Option<&UpdateMap>) -> Edits {
    map.iter().flat_map(|map| &map.update_entries).map(|entry| (entry.key.clone(), entry.value.clone())).collect()
}

/// Whether the fragments that were appended to `theirs` read the same under our schema, with nulls in any new column.
fn rows_fit(appended: &[Fragment], theirs: &Manifest, ours: &Manifest) -> Result<bool> {
    let stored = stored_fields(appended)?;
    let fits = |field: &pb::Field| match theirs.schema.field(field.id) {
        Some(known) => {
            (known.parent_id, &known.name, &known.logical_type) == (field.parent_id, &field.name, &field.logical_type)
                && (field.nullable || !known.nullable)
        }
        None if stored.contains(&field.id) => false,
        None => field.nullable || theirs.schema.field(field.parent_id).is_none() && field.parent_id >= 0,
    };
    let has_their_columns = theirs.schema.columns().all(|column| ours.schema.field(column.id).is_some());
    Ok(theirs.file_version()? == ours.file_version()? && has_their_columns && ours.schema.fields.iter().all(fits))
}

fn data_files(fragments: &[Fragment]) -> Result<BTreeSet<String>> {
    let decoded = fragments.iter().map(Fragment::decode).collect::<Result<Vec<_>, _>>()?;
    let own = decoded.into_iter().flat_map(|fragment| fragment.files).filter(|file| file.base_id.is_none());
    Ok(own.map(|file| file.path).collect())
}

async fn has_files(storage: &Storage, segment: &Index) -> Result<bool> {
    Ok(segment.metadata().base_id.is_some() || !storage.names(&directory_of(storage, segment)?, 1).await?.is_empty())
}

/// Another program's cleanup knows nothing of a staged manifest.
async fn first_missing(storage: &Storage, names: BTreeSet<String>) -> Result<Option<String>> {
    let paths: Vec<_> = names.iter().map(|name| storage.data_path(name)).collect();
    Ok(storage.first_missing(&paths).await?.map(|path| storage.describe(path)))
}
