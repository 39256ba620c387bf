//! Returns a catalog's tables to an earlier state, in one commit.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;

use super::{Catalog, Past};
use crate::{
    CommitOptions, Conflict, Job, Name, Operation, Plan, ReadCheck, Result, Snapshot, Staging, Transaction,
    partitioned, run,
};

/// One table's part in the restore of a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The name that it has.
    pub table: Name,
    /// The name that it had.
    pub was: Name,
    /// The version whose contents it has again.
    pub restored: u64,
    /// The version that it has now, which is `restored` if it was unchanged. Else the one before it undoes the restore.
    pub version: u64,
}

impl dyn Catalog + '_ {
    /// Makes one commit that gives these tables, or with no names all, the contents that they had.
    ///
    /// Names stay as they are, and tables that were created since are left alone. `options` may have no key or sequence
    /// number, since a restore rewinds those.
    pub async fn restore(&self, past: &Past, names: &[Name], mut options: CommitOptions) -> Result<Vec<Restored>> {
        options.check_only_describes("the restore of a catalog")?;
        if options.tag.is_empty() {
            options.tag = format!("restore to {past}");
        }
        let mut state = self.checkout(past, names).await?;
        state.sort_by(|one, other| one.0.now.cmp(&other.0.now));
        state.dedup_by(|one, other| one.0.now == other.0.now);
        partitioned::leave_out_partitions(&mut state, |(then, ..)| &then.now);
        let tables = state.iter().map(|(_, table, _)| Staging::new(table.clone())).collect();
        let versions = state.iter().map(|(.., version)| version.clone()).collect();
        let mut job = Restore { versions, options, is_changed: Vec::new() };
        let mut made = run(&mut job, tables).await?.into_iter();
        let report = state.into_iter().zip(job.is_changed).map(|((then, ..), is_changed)| {
            let version = is_changed.then(|| made.next()).flatten().map_or(then.version, |made| made.version);
            Restored { table: then.now, was: then.name, restored: then.version, version }
        });
        Ok(report.collect())
    }
}

struct Restore {
    versions: Vec<Snapshot>,
    options: CommitOptions,
    is_changed: Vec<bool>,
}

#[async_trait]
impl Job for Restore {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let mut plan = Plan::default();
        self.is_changed.clear();
        for (position, (staging, version)) in tables.iter().zip(&self.versions).enumerate() {
            let (table, base) = (staging.table(), staging.existing()?);
            self.is_changed.push(!base.is_same_commit(version));
            if base.is_same_commit(version) {
                // A transaction that lands meanwhile must not stay in this table and leave the others.
                plan = plan.read(position, Arc::new(Unchanged));
                continue;
            }
            if !table.checkout(version.version()).await?.is_same_commit(version) {
                return Err(Conflict::incompatible(table.storage(), 1, "it was dropped and created again").into());
            }
            let restore = Transaction::new(Some(base), Operation::restore(version.version()));
            let restore = staging.restoring(restore, version.version()).await?;
            plan =
                plan.write(position, restore.with_options(self.options.clone()).with_table_files(table.files.clone()));
        }
        Ok(plan)
    }
}

#[derive(Debug)]
pub(super) struct Unchanged;

#[async_trait]
impl ReadCheck for Unchanged {
    async fn holds(&self, base: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        Ok(base.zip(head).is_some_and(|(base, head)| base.is_same_commit(head)))
    }
}
