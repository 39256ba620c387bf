//! What a write was told to rest on: reads that the caller has made beforehand, and that no redo can make again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tiltyard_commit::{Committed, Conflict, Error, Job, Plan, ReadCheck, Result, Snapshot, Staging, Subject, Table};

use super::read_set::ReadSet;
use crate::Dataset;
use crate::reads::{Read, SnapshotReads, Tracker};
use crate::sql::Predicate;

#[derive(Default)]
pub(super) struct Premises {
    /// With a version of the table, unless it is known only that there was none.
    all: Vec<(Table, Option<Snapshot>, Arc<Premise>)>,
    /// The handles whose reads, up to these numbers, a commit spends.
    handles: Vec<(Tracker, u64)>,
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
        let (mut premises, mut seen) = (Self::default(), Vec::<(&Arc<SnapshotReads>, u64)>::new());
        for tracker in datasets.filter_map(Dataset::tracker) {
            let through = match seen.iter().find(|(snapshot, _)| Arc::ptr_eq(snapshot, &tracker.snapshot)) {
                Some((_, through)) => *through,
                None => premises.add_snapshot(&tracker.snapshot),
            };
            seen.push((&tracker.snapshot, through));
            premises.handles.push((tracker.clone(), through));
        }
        premises
    }

    fn add_snapshot(&mut self, snapshot: &SnapshotReads) -> u64 {
        let (reads, through) = snapshot.so_far();
        for (table, reads) in snapshot.tables.iter().zip(reads) {
            let mut by_version = BTreeMap::new();
            for logged in reads {
                by_version.entry(logged.version.version()).or_insert((logged.version, Vec::new())).1.push(logged.read);
            }
            by_version.into_values().for_each(|(version, reads)| self.add(table, Some(version), Some(reads)));
        }
        through
    }

    /// Adds the rows that match `filter` in a version, of which 0 stands for there being no table.
    pub(super) async fn declare(&mut self, table: &Table, version: u64, filter: Option<&str>) -> Result<()> {
        if version == 0 {
            self.add(table, None, Some(vec![Read::default()]));
            return Ok(());
        }
        match table.checkout(version).await {
            Ok(snapshot) => {
                let schema = Dataset::from_snapshot(table.clone(), snapshot.clone())?.schema();
                let filter = filter.map(|sql| Predicate::parse(sql, &schema)).transpose()?;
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
        let (written, mut checks) = (tables.len(), Vec::new());
        let mut positions: BTreeMap<_, _> =
            tables.iter().map(|it| it.table().storage().url().clone()).zip(0..).collect();
        for (table, version, premise) in self.all {
            let position = *positions.entry(table.storage().url().clone()).or_insert(tables.len());
            if position == tables.len() {
                tables.push(Staging::new(table).at(version).only_read());
            }
            checks.push((position, premise));
        }
        let committed = tiltyard_commit::run(&mut Resting { job, written, checks }, tables).await?;
        self.handles.iter().for_each(|(handle, through)| handle.forget(*through));
        Ok(committed)
    }
}

struct Resting<'a> {
    job: &'a mut dyn Job,
    written: usize,
    checks: Vec<(usize, Arc<Premise>)>,
}

#[async_trait]
impl Job for Resting<'_> {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let plan = self.job.stage(&mut tables[..self.written]).await?;
        Ok(self.checks.iter().fold(plan, |plan, (position, premise)| plan.read(*position, premise.clone())))
    }

    fn can_stage_again(&self) -> bool {
        self.job.can_stage_again() && !self.checks.iter().any(|(_, premise)| premise.has_failed.load(Ordering::SeqCst))
    }

    fn retries(&self, conflict: &Conflict) -> bool {
        self.job.retries(conflict)
    }
}
