//! One table's part in a commit, and how it is staged, the way that the table layer would.

use std::sync::Arc;

use tiltyard_commit::format::{Fragment, Lineage, pb};
use tiltyard_commit::{
    Alteration, IndexUpdate, KeyCheck, Operation, Result, RowsByFragment, Snapshot, Staging, Transaction,
};

use super::{alter, index};
use crate::Bug;
use crate::bugs::BlindKeyCheck;
use crate::columns::{self, ColumnChange};
use crate::log::{Edit, Kind};
use crate::rows::{self, DataFile, FILE_VERSION, Key, Located, Row};
use crate::world::World;

pub(super) struct Draft {
    pub(super) table: usize,
    pub(super) base: Option<Snapshot>,
    pub(super) kind: Kind,
    /// The rows that are deleted, replaced or moved.
    pub(super) doomed: Vec<Located>,
    /// The keys of the new rows.
    pub(super) keys: Vec<u32>,
    /// The data file that an earlier staging wrote.
    pub(super) written: Option<DataFile>,
}

impl Draft {
    pub(super) fn new(table: usize, base: Option<Snapshot>, kind: Kind) -> Self {
        Self { table, base, kind, doomed: Vec::new(), keys: Vec::new(), written: None }
    }

    pub(super) fn read_version(&self) -> u64 {
        self.base.as_ref().map_or(0, Snapshot::version)
    }

    pub(super) fn new_rows(&self, call: usize) -> Vec<Row> {
        self.keys.iter().map(|key| Row { call: call as u32, key: *key }).collect()
    }

    fn doomed_rows(&self) -> Vec<Row> {
        self.doomed.iter().map(|found| found.row).collect()
    }

    /// Those that its rows are written for.
    fn fields(&self) -> Vec<pb::Field> {
        let base = self.base.as_ref().filter(|_| self.kind != Kind::Overwrite);
        base.map_or_else(|| rows::schema().fields, |base| base.manifest().schema.fields.clone())
    }

    pub(super) fn edit(&self, call: usize) -> Edit {
        let removes = if self.kind == Kind::Compact { Vec::new() } else { self.doomed_rows() };
        let (table, read_version, kind, adds) = (self.table, self.read_version(), self.kind, self.new_rows(call));
        let columns = self.fields().iter().filter_map(columns::origin).collect();
        Edit { table, read_version, kind, removes, adds, reserved: None, columns, is_conditional: false }
    }

    /// Moves on to a later base, and finds its rows or its column again.
    pub(super) async fn redo(&mut self, staging: &Staging) -> Result<()> {
        let fields = self.fields();
        self.base = staging.base().cloned();
        if self.fields() != fields {
            self.written = None;
        }
        match self.kind {
            Kind::Delete | Kind::Upsert => {
                let fragments: Vec<_> = staging.existing()?.manifest().fragments.iter().collect();
                let (mut live, doomed) = (rows::scan(staging.files().storage(), &fragments).await?, self.doomed_rows());
                live.retain(|found| doomed.contains(&found.row) || self.keys.contains(&found.row.key));
                self.doomed = live;
            }
            Kind::Alter(ColumnChange::Cast(column) | ColumnChange::Drop(column))
                if !columns::origins(&staging.existing()?.manifest().schema).contains(&column) =>
            {
                self.kind = Kind::Alter(ColumnChange::AddNulls);
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether it is a compaction that has to know its fragment's id.
    pub(super) fn needs_id(&self) -> bool {
        self.kind == Kind::Compact && self.base.as_ref().is_some_and(|base| !base.manifest().indices.is_empty())
    }

    pub(super) async fn stage(
        &mut self,
        call: usize,
        edit: &Edit,
        staging: &Staging,
        world: &World,
    ) -> Result<Transaction> {
        let rows = if self.kind == Kind::Compact { self.doomed_rows() } else { self.new_rows(call) };
        if rows.is_empty() || self.written.is_some() && world.percent(50) {
            return self.transaction(call, edit, self.written.as_ref(), staging, world).await;
        }
        let file = DataFile::new(staging.files(), &rows, &self.fields());
        let transaction = self.transaction(call, edit, Some(&file), staging, world).await?;
        if world.percent(50) {
            return Ok(transaction.attach(file.path, file.bytes));
        }
        staging.files().storage().write(&file.path, file.bytes.clone()).await?;
        self.written = Some(file);
        Ok(transaction)
    }

    /// The rows of a compaction keep their ids, and an upsert's row takes that of the first one that it replaces.
    fn with_lineage(&self, fragment: &Fragment, bug: Option<Bug>) -> Result<Fragment> {
        let Some(base) = self.base.as_ref().map(Snapshot::manifest).filter(|base| base.has_stable_row_ids()) else {
            return Ok(fragment.clone());
        };
        let (mut lineage, rows) = (Lineage::default(), fragment.physical_rows()?);
        for found in self.doomed.iter().take(rows as usize) {
            let origin = Lineage::of(&base.fragments.get(found.fragment).unwrap_or(fragment.clone()))?;
            lineage.extend_from(&origin, found.offset.into()..u64::from(found.offset) + 1);
        }
        lineage.push_new(rows - lineage.rows());
        if bug == Some(Bug::IdsFromReadVersion) {
            lineage = lineage.committed(base.version + 1, &mut { base.next_row_id })?;
        }
        Ok(fragment.with_lineage(&if self.kind == Kind::Upsert {
            lineage.updated_at(Lineage::PENDING)
        } else {
            lineage
        })?)
    }

    async fn transaction(
        &self,
        call: usize,
        edit: &Edit,
        file: Option<&DataFile>,
        staging: &Staging,
        world: &World,
    ) -> Result<Transaction> {
        let bug = world.bug;
        let fragments = file.iter().map(|file| self.with_lineage(&file.fragment, bug)).collect::<Result<_>>()?;
        let mut doomed = RowsByFragment::new();
        for found in &self.doomed {
            doomed.entry(found.fragment).or_default().insert(found.offset);
        }
        let check = |key: &u32| -> Arc<dyn KeyCheck> {
            if bug == Some(Bug::MissedConflict) { Arc::new(BlindKeyCheck) } else { Arc::new(Key(*key)) }
        };
        let checks = self.keys.iter().map(check).collect();
        let operation = match self.kind {
            Kind::Create => Operation::create(rows::schema(), FILE_VERSION, fragments),
            Kind::Append if self.base.is_none() => Operation::create_or_append(rows::schema(), FILE_VERSION, fragments),
            Kind::Append => Operation::append(fragments),
            Kind::Delete => Operation::delete(doomed, "some rows"),
            // As it is committed together with a change of columns.
            Kind::Upsert if self.read_version().is_multiple_of(3) => Operation::alter(
                Alteration::new(self.fields(), Default::default()).with_rows(doomed, fragments, checks),
            ),
            Kind::Upsert => Operation::update(doomed, fragments, checks),
            Kind::Compact => {
                let indices = match edit.reserved.filter(|_| !world.has(Bug::CompactionUncovers)) {
                    Some(id) => index::follow_compaction(staging, &self.doomed, id).await?,
                    None => IndexUpdate::default(),
                };
                Operation::rewrite_and_reindex(vec![(doomed.into_keys().collect(), fragments)], indices)
            }
            Kind::Overwrite => Operation::overwrite(rows::schema(), FILE_VERSION, fragments),
            Kind::Restore(version) => Operation::restore(version),
            Kind::Alter(change) => alter::stage(staging, change, call).await?,
            Kind::Index(change) => index::stage(staging, change, call).await?,
        };
        Ok(Transaction::new(staging.base(), operation.with_stable_row_ids(world.scenario.stable_row_ids)))
    }
}
