//! Small appends by name, which share their versions with others.

use tiltyard_commit::{CommitOptions, Error, Name, Result, Subject};
use tiltyard_table::arrow::array::RecordBatch;
use tiltyard_table::arrow::datatypes::SchemaRef;
use tiltyard_table::{Change, Dataset, Outcome};

use super::Catalog;

impl Catalog {
    /// Adds a few rows to a table, which is created if it is missing. Appends that arrive during a commit share the next
    /// version, as in a [`GroupWriter`](tiltyard_table::GroupWriter).
    ///
    /// A Tiltyard server is sent the rows, and groups them with those of all its clients. The caller then needs no access
    /// to storage. Give a key or a sequence number, and a lost answer is settled by sending them again.
    pub async fn append_grouped(&self, name: &str, rows: RecordBatch, options: CommitOptions) -> Result<Outcome> {
        self.backend.on_table(name, |name| self.append_to(name, rows.clone(), options.clone())).await
    }

    async fn append_to(&self, name: Name, rows: RecordBatch, options: CommitOptions) -> Result<Outcome> {
        #[cfg(feature = "rest")]
        if let Some(server) = &self.server {
            return server.append(&name, &rows, options).await;
        }
        match self.writer.append(&name, rows.clone(), options.clone()).await {
            Err(missing) if missing.is_not_found(Subject::Table) => {
                Ok(Dataset::write(self.backend.plan_table(&name).await?, Change::append(rows))
                    .options(options)
                    .await?
                    .1)
            }
            appended => appended,
        }
    }

    /// A table's columns. A Tiltyard server is asked for them, so this too needs no access to storage.
    pub async fn schema(&self, name: &str) -> Result<SchemaRef> {
        let of = |name: Name| async move {
            #[cfg(feature = "rest")]
            if let Some(server) = &self.server {
                return server.schema(&name).await;
            }
            Ok(self.latest(&name).await?.schema())
        };
        self.backend.on_table(name, of).await
    }

    pub(super) async fn latest(&self, name: &Name) -> Result<Dataset> {
        let table = self.backend.table(name).await?;
        let latest = table.latest_if_exists().await?.ok_or_else(|| Error::not_found(Subject::Table, name))?;
        Dataset::from_snapshot(table, latest)
    }
}
