//! What the function of a serializable transaction works with.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tiltyard_commit::{Catalog, Result, Snapshot};

use super::attempt::Attempt;
use super::seen::Seen;
use crate::{Change, RowCounts, Rows, Scan, Update};

/// A serializable transaction while its function runs. Cheap to clone, and of no use once that has returned.
///
/// Any call can fail with a conflict. Pass it on, and the function is run again. Calls take turns, so the stream behind
/// a change's rows must not make one.
#[derive(Clone, Debug)]
pub struct OpenTransaction(pub(super) Arc<Attempt>);

impl OpenTransaction {
    /// Opens a table. That there is none counts as a read too.
    pub async fn table(&self, name: &str) -> Result<TransactionTable> {
        Ok(self.tables([name]).await?.swap_remove(0))
    }

    /// Opens several tables, which takes fewer requests than one after the other.
    pub async fn tables(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Vec<TransactionTable>> {
        let tables = self.0.open(&names.into_iter().map(Into::into).collect::<Vec<_>>(), false).await?;
        Ok(tables.into_iter().map(|seen| TransactionTable::new(seen, self.0.clone())).collect())
    }

    /// Changes a table, as [`TransactionTable::apply`] does. An append, an overwrite or a create makes a missing one.
    pub async fn apply(&self, table: &str, changes: impl IntoIterator<Item = Change>) -> Result<RowCounts> {
        let (changes, seen) = (changes.into_iter().collect(), self.0.open(&[table.into()], true).await?);
        self.0.apply(&seen[0], changes).await
    }

    /// Adds rows, and creates the table if it is missing. See [`Change::append`].
    pub async fn append(&self, table: &str, rows: impl Into<Rows>) -> Result<RowCounts> {
        self.apply(table, Change::append(rows)).await
    }

    /// Deletes the rows for which a SQL expression is true.
    pub async fn delete(&self, table: &str, filter: impl Into<String>) -> Result<RowCounts> {
        self.apply(table, Change::delete(filter)).await
    }

    /// Sets columns to the values of SQL expressions. See [`Change::update`].
    pub async fn update(&self, table: &str, update: Update) -> Result<RowCounts> {
        self.apply(table, Change::update(update)).await
    }

    /// Replaces the rows that have the given rows' keys, and inserts the rest. See [`Change::upsert`].
    pub async fn upsert(
        &self,
        table: &str,
        rows: impl Into<Rows>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<RowCounts> {
        self.apply(table, Change::upsert(rows, keys)).await
    }

    /// The columns that a table has by now. `None` if there is no such table, which does not count as a read.
    pub async fn schema(&self, table: &str) -> Result<Option<SchemaRef>> {
        let seen = self.0.open(&[table.into()], true).await?.swap_remove(0);
        Ok(seen.exists().then(|| seen.view().schema().arrow().clone()))
    }

    /// A catalog through which another Lance program takes part, as in
    /// [`CatalogTransaction::workspace`](crate::CatalogTransaction::workspace). Each table that it opens counts as read
    /// whole. Neither sees the other's changes, so a table that one of them has changed is refused to the other.
    pub fn workspace(&self) -> Result<Arc<dyn Catalog>> {
        Ok(self.0.workspace()?)
    }
}

/// A table within a serializable transaction. Its reads see the transaction's changes so far.
#[derive(Clone, Debug)]
pub struct TransactionTable {
    seen: Arc<Seen>,
    attempt: Arc<Attempt>,
}

impl TransactionTable {
    pub(super) fn new(seen: Arc<Seen>, attempt: Arc<Attempt>) -> Self {
        Self { seen, attempt }
    }

    /// The version that the transaction works on. `None` if it creates the table.
    pub fn version(&self) -> Option<u64> {
        self.seen.base.as_ref().map(Snapshot::version)
    }

    /// The columns.
    pub fn schema(&self) -> SchemaRef {
        self.seen.view().schema().arrow().clone()
    }

    /// Starts a query. Once it is run, the transaction rests on the rows that match its filter, whatever its limit.
    pub fn scan(&self) -> Scan {
        self.seen.scan()
    }

    /// The number of rows.
    pub async fn count(&self) -> Result<u64> {
        self.scan().count().await
    }

    /// Makes changes that only this transaction sees until it commits, and tells what they do to the rows. If one of
    /// them fails, none is made. [`Change`] says which can share the table's one new version.
    pub async fn apply(&self, changes: impl IntoIterator<Item = Change>) -> Result<RowCounts> {
        self.attempt.apply(&self.seen, changes.into_iter().collect()).await
    }

    /// Adds rows. See [`Change::append`].
    pub async fn append(&self, rows: impl Into<Rows>) -> Result<RowCounts> {
        self.apply(Change::append(rows)).await
    }

    /// Deletes the rows for which a SQL expression is true.
    pub async fn delete(&self, filter: impl Into<String>) -> Result<RowCounts> {
        self.apply(Change::delete(filter)).await
    }

    /// Sets columns to the values of SQL expressions. See [`Change::update`].
    pub async fn update(&self, update: Update) -> Result<RowCounts> {
        self.apply(Change::update(update)).await
    }

    /// Replaces the rows that have the given rows' keys, and inserts the rest. See [`Change::upsert`].
    pub async fn upsert(
        &self,
        rows: impl Into<Rows>,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<RowCounts> {
        self.apply(Change::upsert(rows, keys)).await
    }
}
