//! The server's data routes, in terms of the table layer.

use async_trait::async_trait;
use tiltyard_commit::{CommitOptions, Name, Result};
use tiltyard_rest::Written;
use tiltyard_rest::server::{RowService, RowWrite};
use tiltyard_table::arrow::array::RecordBatch;
use tiltyard_table::{Change, Dataset, Merge, Outcome, Scan, Update};

use super::{Catalog, ipc};

#[derive(Debug)]
pub(super) struct Service(pub(super) Catalog);

impl Service {
    async fn commit(&self, name: &Name, write: RowWrite, options: CommitOptions) -> Result<Outcome> {
        let may_create = matches!(write, RowWrite::Create(_) | RowWrite::Replace(_));
        let change = match write {
            RowWrite::Append(rows) => return self.0.writer.append(name, ipc::decode(&rows)?, options).await,
            RowWrite::Create(rows) => Change::create(ipc::decode(&rows)?),
            RowWrite::Replace(rows) | RowWrite::Overwrite(rows) => Change::overwrite(ipc::decode(&rows)?),
            RowWrite::Merge { rows, on, update_when, inserts, delete_missing } => {
                let merge = update_when.into_iter().fold(Merge::on(on), Merge::update_when);
                let merge = delete_missing.into_iter().fold(merge, Merge::delete_missing);
                Change::merge(ipc::decode(&rows)?, if inserts { merge } else { merge.insert_when("false") })
            }
            RowWrite::Update { filter, assignments } => {
                let update = filter.into_iter().fold(Update::new(), Update::filter);
                Change::update(assignments.into_iter().fold(update, |update, (column, sql)| update.set(column, sql)))
            }
            RowWrite::Delete(filter) => Change::delete(filter),
        };
        match may_create {
            true => Ok(Dataset::write(self.0.backend.plan_table(name).await?, change).options(options).await?.1),
            false => self.0.latest(name).await?.apply(change).options(options).await,
        }
    }
}

#[async_trait]
impl RowService for Service {
    async fn write(&self, table: &Name, write: RowWrite, options: CommitOptions) -> Result<Written> {
        let Outcome { version, already_applied, rows, .. } = self.commit(table, write, options).await?;
        let mut written = Written::default();
        (written.version, written.already_applied) = (version, already_applied);
        (written.num_inserted_rows, written.num_updated_rows, written.num_deleted_rows) =
            (rows.inserted, rows.updated, rows.deleted);
        Ok(written)
    }

    async fn count(&self, table: &Name, filter: Option<String>, version: Option<u64>) -> Result<u64> {
        let dataset = match version {
            Some(version) => Dataset::open_at(self.0.backend.table(table).await?, version).await?,
            None => self.0.latest(table).await?,
        };
        filter.into_iter().fold(dataset.scan(), Scan::filter).count().await
    }

    async fn columns(&self, table: &Name) -> Result<Vec<u8>> {
        ipc::encode(&RecordBatch::new_empty(self.0.latest(table).await?.schema()))
    }
}
