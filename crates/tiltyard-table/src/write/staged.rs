//! Does the work of a write against one version, which yields a transaction.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use futures::FutureExt;
use tiltyard_commit::{
    Error, Job, Operation, PartitionedWrite, Plan, Result, Snapshot, Staging, Storage, Subject, Summary, Transaction,
};
use tiltyard_format::{Fragment, flags, pb};

use super::change::{Kind, SettingMap};
use super::draft::{Content, Draft, Edit};
use super::input::{Input, Required};
use super::partitioned::Scope;
use super::read_set::ReadSet;
use super::scratch::Scratch;
use super::workspace::Adoption;
use super::{Change, RowCounts, WriteOptions, columns, modify, partitioned};
use crate::cache::Cache;
use crate::reads::Read;
use crate::schema::TableSchema;
use crate::table_files::transaction;
use crate::view::View;
use crate::{Dataset, FileVersion};

/// Changes to one table, as a [`Job`] or as a part of one. Staged again, they redo only what the bases differ in.
/// They can be run once.
pub struct Staged {
    pub(super) changes: Vec<Change>,
    pub(super) options: WriteOptions,
    scratch: Option<Scratch>,
    pub(super) cache: Arc<Cache>,
    /// A version seen before, whose schema need not be converted again.
    known: Option<View>,
    counts: RowCounts,
    /// When the oldest of the fragment sets was begun.
    started: Option<SystemTime>,
    /// The first data file of each fragment set, which stands for the set.
    sets: BTreeSet<String>,
    /// The version that was staged on last.
    pub(super) base: Option<Snapshot>,
    /// What a [preview](Self::preview) has made of this many changes.
    previewed: Option<(usize, Content)>,
    /// What the last transaction's deletes and updates have read to find their rows.
    pub(super) reads: Vec<Read>,
}

/// What the changes have come to.
struct Work {
    operation: Operation,
    /// The data files that it adds.
    files: Vec<pb::DataFile>,
    summary: Summary,
    group: Group,
    partitions: Option<PartitionedWrite>,
}

/// Changes of one group can share a version.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Group {
    WholeTable,
    /// Rows and columns.
    Contents,
    Settings,
    Restore(u64),
}

impl Staged {
    /// Changes to a table that need not exist yet. Nothing is read or written until they are staged.
    pub fn new(changes: impl IntoIterator<Item = Change>) -> Self {
        let (options, scratch, cache, known, counts, started, sets, base, previewed, reads) = Default::default();
        let changes = changes.into_iter().collect();
        Self { changes, options, scratch, cache, known, counts, started, sets, base, previewed, reads }
    }

    /// Like [`Self::new`], sharing the files that `dataset` has open.
    pub fn for_dataset(dataset: &Dataset, changes: impl IntoIterator<Item = Change>) -> Self {
        let view = dataset.view();
        Self { cache: view.cache().clone(), known: Some(view), ..Self::new(changes) }
    }

    /// Adds a change after the others.
    pub fn push(&mut self, change: Change) {
        self.changes.push(change);
    }

    /// What the last transaction does to the table's rows.
    pub fn rows(&self) -> RowCounts {
        self.counts
    }

    /// Does the work on the table's base, and returns the transaction for the job's plan.
    pub async fn stage_on(&mut self, table: &Staging) -> Result<Transaction> {
        let Work { operation, files, summary, group, partitions } =
            self.work(table).await.map_err(|error| partitioned::blame_cleanup(table, error))?;
        let mut seen = HashSet::new();
        if let Some(file) = files.iter().find(|file| !seen.insert(&file.path)) {
            return Err(Error::invalid_input(format!("a fragment set is given twice: it has data file {}", file.path)));
        }
        let transaction = transaction(self.base.as_ref(), operation, &self.cache).with_summary(summary);
        let transaction = self.started.into_iter().fold(transaction, Transaction::staged_at);
        let transaction = self.sets.iter().fold(transaction, Transaction::only_once);
        let transaction = match (group, partitions) {
            (Group::Restore(version), _) => table.restoring(transaction, version).await?,
            (_, Some(partitions)) => table.with_partitions(transaction, partitions),
            (_, None) => transaction,
        };
        match &mut self.scratch {
            Some(scratch) => scratch.attach(transaction, &files).await,
            None => Ok(transaction),
        }
    }

    /// What a read sees after the changes. Those that come later go on from there, so the base must stay the same.
    pub(super) async fn preview(&mut self, table: &Staging) -> Result<View> {
        let done = self.changes.len();
        let (draft, group) = self.draft(table).await?;
        let (view, content) = (draft.view(), draft.content);
        self.previewed = Some((done, content));
        match group {
            Group::Restore(version) => view.at(&table.table().checkout(version).await?),
            _ => Ok(view),
        }
    }

    /// Takes back the changes after the first `kept`.
    pub(super) fn truncate(&mut self, kept: usize) {
        self.changes.truncate(kept);
        self.previewed.take_if(|(done, _)| *done > kept);
    }

    /// The check that makes the last transaction serializable: no other row may have come to match its filters.
    pub(super) fn read_set(&self, table: &Staging) -> Arc<ReadSet> {
        Arc::new(ReadSet::new(table.files().storage(), &self.cache, self.base.as_ref(), self.reads.clone()))
    }

    fn choose_base(&mut self, table: &Staging) -> Result<()> {
        if self.scratch.as_ref().is_some_and(|scratch| scratch.staged != *table.files()) {
            return Err(Error::invalid_input("these changes have been run before, and their files may be gone"));
        }
        self.started = self.inputs().filter_map(Input::fragment_set).map(|set| set.started).chain(self.started).min();
        for set in self.changes.iter().flat_map(|change| change.0.inputs()).filter_map(Input::fragment_set) {
            self.sets.extend(set.first_file()?);
        }
        self.started = self.adoption().map(Adoption::started).into_iter().chain(self.started).min();
        self.base = self.adoption().map_or(table.base(), Adoption::base).cloned();
        Ok(())
    }

    fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.changes.iter().flat_map(|change| change.0.inputs())
    }

    /// Another program's work, which cannot be done again, and so ties all the changes to its version.
    pub(super) fn adoption(&self) -> Option<&Adoption> {
        if let Some(Change(Kind::Adopt(adoption))) = self.changes.first() { Some(adoption) } else { None }
    }

    /// A table that is still to be made has no columns to evolve.
    fn first_change(&self) -> usize {
        let first = self
            .changes
            .iter()
            .position(|change| self.base.is_some() || !matches!(change.0, Kind::Evolve(..) | Kind::PartitionBy(_)));
        first.unwrap_or(0)
    }

    /// Makes the changes.
    async fn draft(&mut self, table: &Staging) -> Result<(Draft<'_>, Group)> {
        self.choose_base(table)?;
        let (storage, base) = (table.files().storage(), self.base.as_ref());
        let first = self.first_change();
        let group = group_of(&self.changes[first..], base.is_some())?;
        match (base, self.changes[first..].iter().find(|change| !matches!(change.0, Kind::PartitionBy(_)))) {
            (Some(_), Some(Change(Kind::Create(_)))) => return Err(Error::already_exists(Subject::Table, storage)),
            (Some(base), _) => check_writable(storage, base)?,
            (None, _) if group != Group::WholeTable => return Err(Error::not_found(Subject::Table, storage)),
            (None, _) => {}
        }
        partitioned::refuse_partition(table.table(), base, group)?;
        let layout = partitioned::layout_of(storage, base)?;
        if self.options.stable_row_ids && layout.is_some() {
            return Err(Error::unsupported("a partitioned table cannot have stable row ids"));
        }
        if self.options.stable_row_ids && base.is_some_and(|base| !base.manifest().has_stable_row_ids()) {
            return Err(Error::invalid_input(format!(
                "{storage} has no stable row ids, and only a new table can get them"
            )));
        }
        let (done, content) = match (self.previewed.take(), base) {
            (Some(previewed), _) => previewed,
            (None, Some(base)) if group != Group::WholeTable => (0, Content::new(self.view_of(storage, base)?, layout)),
            (None, _) => {
                let empty = self.empty_table(storage, base)?;
                (0, partitioned::whole_table(empty, base, layout, &self.changes).await?)
            }
        };
        let scratch = self.scratch.get_or_insert_with(|| Scratch::new(table.files()));
        let mut draft = Draft::new(content, scratch, &self.options);
        if group == Group::WholeTable {
            draft.check_storable(draft.schema())?;
        }
        for Change(change) in self.changes.iter_mut().skip(first.max(done)) {
            match change {
                Kind::Create(inputs) | Kind::Overwrite(inputs) | Kind::Append(inputs) => {
                    append(&mut draft, inputs).await?
                }
                Kind::Delete(filter, earlier) => drop(modify::delete(&mut draft, filter, earlier).await?),
                Kind::Update(update, earlier) => modify::update(&mut draft, update, earlier).await?,
                Kind::Replace { filter, input, earlier } => modify::replace(&mut draft, filter, input, earlier).await?,
                Kind::ReplacePartitions(input) => partitioned::replace_partitions(&mut draft, input).boxed().await?,
                Kind::PartitionBy(terms) => draft.partition_by(terms)?,
                Kind::Merge(merging) => merging.apply(&mut draft).boxed().await?,
                Kind::Adopt(adoption) => adoption.apply(&mut draft, table.files()).await?,
                Kind::Column(change, earlier) => columns::apply(&mut draft, change, earlier).boxed().await?,
                Kind::Evolve(schema, earlier) => columns::evolve(&mut draft, schema.fields(), earlier).boxed().await?,
                Kind::Setting { map, key, value } => edit(&mut draft, map, key, value.clone())?,
                Kind::Restore(_) => {}
            }
        }
        self.counts = draft.counts;
        // After an overwrite, the rows that they find are the write's own.
        let filters = draft.predicates.iter().filter(|_| group == Group::Contents);
        let read = |filter: &Option<_>| match draft.has_altered {
            // Its filter may mean nothing to the table as it is.
            true => Read::default(),
            false => Read { filter: filter.clone(), columns: Some(Vec::new()) },
        };
        self.reads = filters.map(read).collect();
        Ok((draft, group))
    }

    async fn work(&mut self, table: &Staging) -> Result<Work> {
        let mut others = self
            .changes
            .iter()
            .map(|change| &change.0)
            .filter(|kind| !matches!(kind, Kind::Evolve(..) | Kind::PartitionBy(_)));
        let edits_schema = others.clone().any(|kind| {
            matches!(kind, Kind::Setting { map: SettingMap::SchemaMetadata | SettingMap::ColumnMetadata(_), .. })
        });
        let only_appends = others.clone().all(Kind::only_appends);
        let only_columns = others.clone().all(|kind| matches!(kind, Kind::Column(..)));
        let make_table = match others.next() {
            Some(Kind::Overwrite(_)) => Operation::overwrite,
            Some(Kind::Adopt(adoption)) if adoption.base().is_some() => Operation::overwrite,
            _ if only_appends => Operation::create_or_append,
            Some(Kind::Append(_) | Kind::Replace { .. } | Kind::ReplacePartitions(_)) => Operation::create_missing,
            _ => Operation::create,
        };
        let (mut draft, group) = self.draft(table).await?;
        let changes_columns = group == Group::Contents && (only_columns || draft.has_altered);
        if changes_columns || edits_schema {
            draft.reach_all().await?;
        }
        let fragments = if draft.layout.is_some() {
            draft.take_routed_fragments().boxed().await?
        } else {
            draft.take_added().await?
        };
        let mut edit = draft.take_edit(fragments)?;
        let files = data_files(&edit.fragments)?.into_iter().chain(edit.files.values().flatten().cloned()).collect();
        let summary = if group == Group::Contents && !only_columns { draft.summary() } else { Summary::default() };
        let file_version = if group == Group::WholeTable { draft.file_version()?.to_string() } else { String::new() };
        let operation = |edit: Edit| match group {
            Group::Contents if changes_columns => draft.column_operation(edit),
            Group::Contents => draft.row_operation(edit, only_appends),
            Group::Settings => Operation::update_config(draft.settings.clone()),
            Group::Restore(version) => Operation::restore(version),
            Group::WholeTable => make_table(draft.fields().clone(), &file_version, edit.fragments)
                .with_stable_row_ids(draft.base.manifest().has_stable_row_ids()),
        };
        let mut partitions = None;
        if draft.layout.is_some() && !matches!(group, Group::Restore(_)) {
            let scope = match group {
                Group::WholeTable => Scope::Replaced,
                _ if changes_columns || edits_schema => Scope::All,
                _ => Scope::Edited,
            };
            partitions =
                Some(partitioned::split(&draft, table, std::mem::take(&mut edit), scope, &operation).boxed().await?);
        }
        Ok(Work { operation: operation(edit), files, summary, group, partitions })
    }

    fn view_of(&self, storage: &Storage, base: &Snapshot) -> Result<View> {
        let view = match &self.known {
            Some(known) => known.at(base)?,
            None => View::new(storage, base, self.cache.clone())?,
        };
        match self.options.file_version {
            Some(wanted) if wanted != view.file_version()? => Err(Error::invalid_input(format!(
                "the table's data file version is {}, and only an overwrite can change it to {wanted}",
                view.file_version()?
            ))),
            _ => Ok(view),
        }
    }

    /// The table that the first change makes, before it has rows.
    fn empty_table(&self, storage: &Storage, replaced: Option<&Snapshot>) -> Result<View> {
        let (schema, version) = match self.adoption() {
            Some(adoption) => adoption.layout()?,
            None => self.new_layout(replaced)?,
        };
        let stable_row_ids = match (replaced, self.adoption()) {
            (Some(replaced), _) => replaced.manifest().has_stable_row_ids(),
            (None, adoption) => self.options.stable_row_ids || adoption.is_some_and(Adoption::has_stable_row_ids),
        };
        Ok(View::empty(storage, &schema, version, stable_row_ids, &self.cache))
    }

    fn new_layout(&self, replaced: Option<&Snapshot>) -> Result<(TableSchema, FileVersion)> {
        let first = self.inputs().next();
        let given = first.map(Input::schema).transpose()?.filter(|schema| !schema.fields().is_empty());
        let given =
            given.ok_or_else(|| Error::invalid_input("a table needs at least one column, and the rows have none"))?;
        let inherited = replaced.and_then(|replaced| replaced.manifest().file_version().ok()?.parse().ok());
        Ok((TableSchema::from_arrow(&given)?, self.options.file_version.or(inherited).unwrap_or_default()))
    }
}

#[async_trait]
impl Job for Staged {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        if self.options.is_dry_run {
            return self.preview(&tables[0]).await.map(|_| Plan::default());
        }
        let plan = Plan::from_iter([self.stage_on(&tables[0]).await?]);
        Ok(if self.options.is_serializable { plan.read(0, self.read_set(&tables[0])) } else { plan })
    }

    fn can_stage_again(&self) -> bool {
        !self.inputs().any(|input| matches!(input, Input::Spent))
    }
}

impl fmt::Debug for Staged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Staged").field("changes", &self.changes).finish_non_exhaustive()
    }
}

async fn append(draft: &mut Draft<'_>, inputs: &mut [Input]) -> Result<()> {
    for input in inputs {
        let written = input.write(draft, Required::NotNullable).await?;
        draft.counts.inserted += written.rows();
        draft.add(&written.fragments)?;
    }
    Ok(())
}

fn edit(draft: &mut Draft<'_>, map: &SettingMap, key: &str, value: Option<String>) -> Result<()> {
    let settings = std::mem::take(&mut draft.settings);
    draft.settings = match map {
        SettingMap::Config => settings.config(key, value),
        SettingMap::TableMetadata => settings.table_metadata(key, value),
        SettingMap::SchemaMetadata => settings.schema_metadata(key, value),
        SettingMap::ColumnMetadata(name) => {
            settings.field_metadata(columns::annotatable(draft.schema(), name, key)?, key, value)
        }
    };
    Ok(())
}

fn group_of(changes: &[Change], table_exists: bool) -> Result<Group> {
    let describe = |change: &Change| match &change.0 {
        Kind::Create(_) | Kind::Overwrite(_) => (Group::WholeTable, "a create or an overwrite"),
        Kind::Adopt(adoption) if adoption.replaces_table() => (Group::WholeTable, "a create or an overwrite"),
        Kind::Append(_)
        | Kind::Replace { .. }
        | Kind::ReplacePartitions(_)
        | Kind::Delete(..)
        | Kind::Update(..)
        | Kind::Merge(_)
        | Kind::Adopt(_) => (Group::Contents, "a change of rows"),
        Kind::Column(..) | Kind::Evolve(..) => (Group::Contents, "a change of columns"),
        Kind::Setting { .. } | Kind::PartitionBy(_) => (Group::Settings, "a change of config or metadata"),
        Kind::Restore(version) => (Group::Restore(*version), "a restore"),
    };
    // A partitioning goes with any change but a restore.
    let is_restore = changes.iter().any(|change| matches!(change.0, Kind::Restore(_)));
    let mut rest = changes.iter().filter(|change| is_restore || !matches!(change.0, Kind::PartitionBy(_)));
    let first = rest.next().or(changes.first()).ok_or_else(|| Error::invalid_input("there is no change to commit"))?;
    let (group, earlier) = describe(first);
    let group =
        if !table_exists && matches!(first.0, Kind::Append(_) | Kind::Replace { .. } | Kind::ReplacePartitions(_)) {
            Group::WholeTable
        } else {
            group
        };
    let can_follow = |later: Group| match group {
        Group::WholeTable => later == Group::Contents,
        Group::Restore(_) => false,
        _ => later == group,
    };
    match rest.map(describe).find(|(later, _)| !can_follow(*later)) {
        Some((_, later)) => {
            Err(Error::invalid_input(format!("one version cannot hold {later} after {earlier}; commit them apart")))
        }
        None => Ok(group),
    }
}

pub(crate) fn data_files(fragments: &[Fragment]) -> Result<Vec<pb::DataFile>> {
    fragments.iter().try_fold(Vec::new(), |mut files, fragment| {
        files.extend(fragment.decode()?.files);
        Ok(files)
    })
}

/// Refuses a table that the commit would refuse, before any work is done.
pub(crate) fn check_writable(storage: &Storage, snapshot: &Snapshot) -> Result<()> {
    flags::check_writable(snapshot.manifest()).map_err(|cause| Error::unsupported(format!("{storage}: {cause}")))
}
