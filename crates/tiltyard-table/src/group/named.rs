//! Group commit to tables by name, for callers that hold no handle.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tiltyard_commit::{
    Catalog, CommitOptions, Conflict, Error, Job, Name, Plan, ReadCheck, Result, Snapshot, Staging, Subject, Table,
};
use tokio::sync::OnceCell;

use super::GroupWriter;
use crate::scan::{MAX_GROWTH, growth};
use crate::{Dataset, Outcome, Staged};

/// Each open table holds its manifest.
const MAX_IDLE_TABLES: usize = 256;

type Slot = Arc<OnceCell<GroupWriter>>;

/// A [`GroupWriter`] for each table of a catalog. Rows go to the table that has the name at the time, whatever was
/// dropped, renamed or altered since the last append. Clones feed the same groups.
#[derive(Clone, Debug)]
pub struct CatalogWriter {
    catalog: Arc<dyn Catalog>,
    slots: Arc<Mutex<HashMap<Name, Slot>>>,
}

impl CatalogWriter {
    /// Opens the tables of `catalog` as they are first named.
    pub fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self { catalog, slots: Arc::default() }
    }

    /// Adds rows to a table that exists, as [`GroupWriter::append_with`] does.
    pub async fn append(&self, name: &Name, rows: RecordBatch, options: CommitOptions) -> Result<Outcome> {
        let slot = self.slot(name, None);
        let writer = self.writer(name, &slot).await?;
        let columns = writer.dataset.schema();
        if growth(&rows, columns.fields()) > MAX_GROWTH {
            return Err(Error::invalid_input(format!(
                "the rows' nulls and dictionaries stand for more than {} MiB, the limit of a grouped append",
                MAX_GROWTH >> 20
            )));
        }
        match writer.append_with(rows.clone(), options.clone()).await {
            // That may be the word of a table which has lost the name.
            Ok(earlier) if earlier.already_applied => {
                if is_same_place(&self.catalog.table(name).await?, writer.dataset.table()) {
                    return Ok(earlier);
                }
            }
            Err(misfit @ Error::InvalidInput(_)) => {
                if self.open(name).await?.schema() == columns {
                    return Err(misfit);
                }
            }
            // Nothing was committed, and it may be the handle that is at fault.
            Err(Error::NotFound { .. } | Error::Conflict(_) | Error::Corrupt(_) | Error::Unsupported(_)) => {}
            result => return result,
        }
        self.writer(name, &self.slot(name, Some(&slot))).await?.append_with(rows, options).await
    }

    /// The table's slot, which is a new one if it was `outdated`.
    fn slot(&self, name: &Name, outdated: Option<&Slot>) -> Slot {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(slot) = slots.get(name).filter(|slot| outdated.is_none_or(|outdated| !Arc::ptr_eq(slot, outdated)))
        {
            return slot.clone();
        }
        if slots.len() >= MAX_IDLE_TABLES {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        slots.entry(name.clone()).insert_entry(Slot::default()).get().clone()
    }

    async fn writer<'a>(&self, name: &Name, slot: &'a Slot) -> Result<&'a GroupWriter> {
        let check = NameCheck { catalog: self.catalog.clone(), name: name.clone() };
        slot.get_or_try_init(|| async { Ok(GroupWriter::checking(&self.open(name).await?, Some(check))) }).await
    }

    async fn open(&self, name: &Name) -> Result<Dataset> {
        let table = self.catalog.table(name).await?;
        let latest = table.latest_if_exists().await?.ok_or_else(|| Error::not_found(Subject::Table, name))?;
        Dataset::from_snapshot(table, latest)
    }
}

fn is_same_place(one: &Table, other: &Table) -> bool {
    one.storage().url() == other.storage().url()
}

#[derive(Clone, Debug)]
pub(super) struct NameCheck {
    catalog: Arc<dyn Catalog>,
    name: Name,
}

/// A handle outlives a rename of its table or of a column. So both are looked up once for each group, after its last
/// member has come.
pub(super) struct UnderName {
    pub(super) staged: Staged,
    pub(super) name: Option<NameCheck>,
}

#[async_trait]
impl Job for UnderName {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let plan = self.staged.stage(tables).await?;
        let Some(name) = self.name.clone() else { return Ok(plan) };
        Ok(plan.read(0, Arc::new(StillNamed { name, table: tables[0].table().clone(), answer: OnceCell::new() })))
    }

    fn can_stage_again(&self) -> bool {
        self.staged.can_stage_again()
    }
}

#[derive(Debug)]
struct StillNamed {
    name: NameCheck,
    table: Table,
    answer: OnceCell<Result<()>>,
}

impl StillNamed {
    async fn look_up(&self) -> Result<()> {
        let NameCheck { catalog, name } = &self.name;
        let ask = || async {
            let has_it = is_same_place(&catalog.table(name).await?, &self.table);
            if has_it { Ok(()) } else { Err(Error::not_found(Subject::Table, name)) }
        };
        self.answer.get_or_init(ask).await.clone()
    }
}

#[async_trait]
impl ReadCheck for StillNamed {
    async fn prepare(&self, _: Option<&Snapshot>) {
        self.look_up().await.ok();
    }

    async fn holds(&self, base: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        self.look_up().await?;
        match base.zip(head).filter(|(base, head)| base.manifest().schema.fields != head.manifest().schema.fields) {
            Some((_, head)) => {
                Err(Error::Conflict(Conflict::incompatible(&self.name.name, head.version(), "it changed the columns")))
            }
            None => Ok(true),
        }
    }
}
