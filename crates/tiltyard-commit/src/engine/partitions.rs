//! The commit to a [partitioned](crate::partitioned) table: one to its anchor, which takes the partitions along.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

use async_trait::async_trait;

use super::Staging;
use crate::bounded::try_join_all;
use crate::partitioned::{self, CURRENT_SPEC, DROPPING};
use crate::table::partitions::being_dropped;
use crate::{
    Bookkeeper, CommitOptions, Conflict, Error, Operation, Overlap, Result, Snapshot, Storage, Table, Transaction,
};

/// After a commit to more partitions than this, their records would slow every reader of the catalog.
const MANY_PARTITIONS: usize = 32;

/// What a commit to an anchor does beside its own operation.
#[derive(Debug, Default)]
pub struct PartitionedWrite {
    /// The partitions that change, each on its version [as of](Table::as_of) the anchor's.
    pub partitions: Vec<(Table, Transaction)>,
    /// The keys of the anchor's metadata to set, or with `None` to remove.
    pub entries: BTreeMap<String, Option<String>>,
    /// Whether it rests on all rows or on all partitions, so that any other write is a retryable conflict.
    pub is_exclusive: bool,
}

impl Staging {
    /// Makes `anchor`, the transaction on this table, commit together with the partitions.
    pub fn with_partitions(&self, anchor: Transaction, write: PartitionedWrite) -> Transaction {
        let PartitionedWrite { partitions, entries, is_exclusive } = write;
        *self.partitions.lock().unwrap_or_else(PoisonError::into_inner) = partitions;
        let guard = Guard { anchor: self.files.storage().clone(), base: anchor.base.clone(), entries, is_exclusive };
        anchor.with_bookkeeper(Arc::new(guard))
    }

    /// Makes `anchor`, which restores `version` of this table, do the same to its partitions if it has any.
    pub async fn restoring(&self, anchor: Transaction, version: u64) -> Result<Transaction> {
        self.base().map_or(Ok(()), |base| self.table.check_reaches_partitions(base))?;
        if self.table.storage().partitions().is_none() {
            return Ok(anchor);
        }
        let (base, then) = (self.existing()?.version(), self.table.checkout(version).await?);
        let (schema, file_version) = (&then.manifest().schema, &then.manifest().file_version()?);
        let restores = self.table.all_partitions().await?.into_iter().map(|table| async move {
            let (now, past) = futures::try_join!(table.as_of(&self.table, base), table.as_of(&self.table, version))?;
            let Some(now) = now else { return Ok::<_, Error>(None) };
            let operation = match past {
                Some(past) if past.is_same_commit(&now) => return Ok(None),
                Some(past) => Operation::restore(past.version()),
                None if now.manifest().fragments.is_empty() && now.manifest().schema == *schema => return Ok(None),
                None => Operation::overwrite(schema.clone(), file_version, Vec::new()),
            };
            let restore = Transaction::new(Some(&now), operation).with_table_files(table.files.clone());
            Ok(Some((table, restore)))
        });
        let partitions = try_join_all(restores).await?.into_iter().flatten().collect();
        Ok(self.with_partitions(anchor, PartitionedWrite { partitions, is_exclusive: true, ..Default::default() }))
    }

    /// The partitions that go with `anchor`. They share its deadline, its turn and its description, but not its keys.
    pub(super) fn take_partitions(&self, anchor: &Transaction) -> Vec<(Self, Transaction)> {
        let terms = if anchor.options == CommitOptions::default() { &self.options } else { &anchor.options };
        let partitions = std::mem::take(&mut *self.partitions.lock().unwrap_or_else(PoisonError::into_inner));
        let staging = |(table, transaction): (Table, Transaction)| {
            let mut table = table.with_time_limit(self.table.storage().env().time_left());
            table.has_turn = self.table.has_turn;
            let mut staging = Self::new(table).at(transaction.base.clone());
            staging.files = self.files.of_partition(staging.table.storage());
            let (tag, properties) = (terms.tag.clone(), terms.properties.clone());
            (staging, transaction.with_options(CommitOptions { tag, properties, ..CommitOptions::default() }))
        };
        partitions.into_iter().map(staging).collect()
    }
}

/// Keeps a write from landing on an anchor whose partitions it does not fit.
#[derive(Debug)]
struct Guard {
    anchor: Storage,
    base: Option<Snapshot>,
    entries: BTreeMap<String, Option<String>>,
    is_exclusive: bool,
}

#[async_trait]
impl Bookkeeper for Guard {
    async fn entries(&self, head: Option<&Snapshot>) -> Result<BTreeMap<String, Option<String>>> {
        let setting = |version: &Snapshot, key| version.manifest().table_metadata.get(key).cloned();
        let (reason, overlap) = match (&self.base, head) {
            (_, Some(head)) if setting(head, DROPPING).is_some() => return Err(being_dropped(&self.anchor)),
            (None, Some(_)) => ("it created the table", Overlap::Table),
            (Some(base), Some(head)) if self.is_exclusive && !base.is_same_commit(head) => {
                ("it may have changed any partition", Overlap::NewRows)
            }
            (Some(base), Some(head))
                if base.manifest().schema != head.manifest().schema
                    || setting(base, CURRENT_SPEC) != setting(head, CURRENT_SPEC) =>
            {
                ("it changed the columns or the partitioning", Overlap::Schema)
            }
            _ => return Ok(self.entries.clone()),
        };
        Err(Conflict::retryable(&self.anchor, head.map_or(0, Snapshot::version), reason).over(overlap))
    }
}

/// For each of the tables of one commit, the position of its anchor if that is among them.
pub(super) fn anchors_among(tables: &[&Table]) -> Vec<Option<usize>> {
    let names: Vec<_> = tables.iter().map(|table| table.name().filter(|_| tables.len() > 1)).collect();
    let anchors = names.iter().enumerate().filter_map(|(at, name)| Some((at, partitioned::table_of(name.as_ref()?)?)));
    let anchors: Vec<_> = anchors.collect();
    let anchor_of = |name: &_| anchors.iter().find(|(_, table)| partitioned::is_partition(name, table));
    names.iter().map(|name| Some(anchor_of(name.as_ref()?)?.0)).collect()
}

/// The commit has landed, whatever becomes of this.
pub(super) async fn tidy(anchor: &Table, partitions: usize) {
    if let Some(catalog) = anchor.storage().partitions().filter(|_| partitions > MANY_PARTITIONS) {
        let retired = catalog.retire_records().await;
        retired.unwrap_or_else(|error| tracing::debug!(%error, "the next commit will retire the partitions' records"));
    }
}

/// Whether a conflict is with a partition, which can get versions without its anchor.
pub(super) fn may_have_moved(tables: &[Staging], conflict: &Conflict) -> bool {
    tables.iter().any(|staging| staging.table.storage().partitions().is_some())
        && tables.iter().all(|staging| staging.table.storage().to_string() != conflict.table)
}

/// The conflict for a file that is `missing` in none of the job's own tables, if it can be a partition's.
pub(super) fn blame_cleanup(tables: &[Staging], missing: &Error) -> Option<Error> {
    let anchor = tables.iter().find(|staging| staging.table.storage().partitions().is_some())?;
    let partition = format!("a partition of {}", anchor.table.storage());
    Some(Conflict::retryable(partition, anchor.base()?.version(), missing.to_string()).over(Overlap::CleanedUp))
}
