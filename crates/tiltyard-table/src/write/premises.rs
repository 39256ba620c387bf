//! What a write was told to rest on: reads that the caller has made beforehand, and that no redo can make again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tiltyard_commit::{Committed, Conflict, Error, Job, Plan, ReadCheck, Result, Snapshot, Staging, Subject, Table};

use super::read_set::ReadSet;
use crate::Dataset;
use crate::reads::{Logged, Read, SnapshotReads, Tracker};

#[derive(Default)]
pub(super) struct Premises {
    /// With a version of the table, unless it is known only that there was none.
    all: Vec<(Table, Option<Snapshot>, Arc<Premise>)>,
    /// Each with the number of its last read that is in `all`.
    snapshots: Vec<(Arc<SnapshotReads>, u64)>,
    /// The handles whose reads a commit spends.
    handles: Vec<Tracker>,
}

#[derive(Debug)]
struct Premise {
    /// `None` if cleanup has removed the version that was read.
    reads: Option<ReadSet>,
    has_failed: AtomicBool,
}

#[async_trait]
impl ReadCheck for Premise {
    async fn holds(&self, _: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        let holds = match &self.reads {
            Some(reads) => reads.holds_on(head).await?,
            None => false,
        };
        self.has_failed.fetch_or(!holds, Ordering::SeqCst);
        Ok(holds)
    }
}

impl Premises {
    /// What has been read through the snapshots that `datasets` belong to.
    pub(super) fn of<'a>(datasets: impl Iterator<Item = &'a Dataset>) -> Self {
        let mut premises =
            Self { handles: datasets.filter_map(Dataset::tracker).cloned().collect(), ..Self::default() };
        for Tracker { snapshot, .. } in &premises.handles {
            if !premises.snapshots.iter().any(|(known, _)| Arc::ptr_eq(known, snapshot)) {
                premises.snapshots.push((snapshot.clone(), 0));
            }
        }
        premises.add_new_reads();
        premises
    }

    fn add_new_reads(&mut self) {
        for (snapshot, known) in std::mem::take(&mut self.snapshots) {
            let (reads, through) = snapshot.after(known);
            for (table, reads) in snapshot.tables.iter().zip(reads) {
                let mut by_version = BTreeMap::new();
                for Logged { version, read, .. } in reads {
                    by_version.entry(version.version()).or_insert((version, Vec::new())).1.push(read);
                }
                by_version.into_values().for_each(|(version, reads)| self.add(table, Some(version), Some(reads)));
            }
            self.snapshots.push((snapshot, through));
        }
    }

    /// Adds the rows that match `filter` in a version, of which 0 stands for there being no table.
    pub(super) async fn declare(&mut self, table: &Table, version: u64, filter: Option<&str>) -> Result<()> {
        if version == 0 {
            self.add(table, None, Some(vec![Read::default()]));
            return Ok(());
        }
        match table.checkout(version).await {
            Ok(snapshot) => {
                let (_, view) = Dataset::from_snapshot(table.clone(), snapshot.clone())?.current();
                let filter = filter.map(|sql| view.filter(sql)).transpose()?;
                self.add(table, Some(snapshot), Some(vec![Read { filter, columns: None }]));
            }
            // That is a conflict, but only for a commit that its key does not answer first.
            Err(error @ Error::NotFound { what: Subject::Version, .. }) => match table.latest().await? {
                latest if latest.version() > version => self.add(table, Some(latest), None),
                _ => return Err(error),
            },
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn add(&mut self, table: &Table, version: Option<Snapshot>, reads: Option<Vec<Read>>) {
        let reads = reads.map(|reads| ReadSet::new(table.storage(), &Arc::default(), version.as_ref(), reads));
        self.all.push((table.clone(), version, Arc::new(Premise { reads, has_failed: AtomicBool::new(false) })));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Runs `job`, which writes all of `tables`, provided that the premises hold.
    pub(super) async fn run(self, job: &mut dyn Job, mut tables: Vec<Staging>) -> Result<Vec<Committed>> {
        let mut job = Resting { job, written: tables.len(), premises: self, checks: Vec::new(), plan: None };
        job.enter(&mut tables);
        let committed = tiltyard_commit::run(&mut job, tables).await?;
        // One that was already applied has checked nothing.
        if !committed.iter().any(|committed| committed.already_applied) {
            for (snapshot, through) in &job.premises.snapshots {
                let handles = job.premises.handles.iter().filter(|handle| Arc::ptr_eq(&handle.snapshot, snapshot));
                handles.for_each(|handle| handle.forget(*through));
            }
        }
        Ok(committed)
    }
}

struct Resting<'a> {
    job: &'a mut dyn Job,
    written: usize,
    premises: Premises,
    checks: Vec<(usize, Arc<Premise>)>,
    plan: Option<Plan>,
}

impl Resting<'_> {
    /// Turns the premises into checks, and adds the tables that are only read.
    fn enter(&mut self, tables: &mut Vec<Staging>) {
        for (table, version, premise) in std::mem::take(&mut self.premises.all) {
            let position = tables.iter().position(|known| known.table().storage().url() == table.storage().url());
            self.checks.push((position.unwrap_or(tables.len()), premise));
            tables.extend(position.is_none().then(|| Staging::new(table).at(version).only_read()));
        }
    }
}

#[async_trait]
impl Job for Resting<'_> {
    /// The stream behind a change's rows may read the snapshot, so which tables were read is known only after it.
    async fn gather(&mut self, tables: &mut Vec<Staging>) -> Result<()> {
        if !self.premises.snapshots.is_empty() {
            self.plan = Some(self.job.stage(&mut tables[..self.written]).await?);
            self.premises.add_new_reads();
            self.enter(tables);
        }
        Ok(())
    }

    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let plan = match self.plan.take() {
            Some(plan) => plan,
            None => self.job.stage(&mut tables[..self.written]).await?,
        };
        Ok(self.checks.iter().fold(plan, |plan, (position, premise)| plan.read(*position, premise.clone())))
    }

    fn can_stage_again(&self) -> bool {
        self.job.can_stage_again() && !self.checks.iter().any(|(_, premise)| premise.has_failed.load(Ordering::SeqCst))
    }

    fn retries(&self, conflict: &Conflict) -> bool {
        self.job.retries(conflict)
    }
}
