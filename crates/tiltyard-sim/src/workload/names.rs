//! Stands in for the columnar codec of the directory catalog: its rows are one JSON file.

use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::{Error, Operation, Result, Snapshot, Staging, Table, Transaction};
use tiltyard_directory::{Row, RowCodec, RowEdit};

use crate::rows::{DataFile, FILE_VERSION, Files, schema};

#[derive(Debug)]
pub(super) struct JsonRows;

#[async_trait]
impl RowCodec for JsonRows {
    async fn read(&self, table: &Table, version: &Snapshot) -> Result<Vec<Row>> {
        let (storage, mut rows) = (table.storage(), Vec::new());
        for fragment in version.manifest().fragments.iter() {
            for file in fragment.decode()?.files {
                let json = storage.read(&storage.path(&format!("data/{}", file.path))?).await?;
                rows.extend(serde_json::from_slice::<Vec<Row>>(&json).map_err(Error::storage)?);
            }
        }
        Ok(rows)
    }

    async fn stage(&self, table: &Table, staging: &Staging, edit: &RowEdit) -> Result<Transaction> {
        let base = staging.base();
        let mut rows = match base {
            Some(base) => self.read(table, base).await?,
            None => Vec::new(),
        };
        rows.retain(|row| !edit.removed.contains(&row.id));
        rows.extend(edit.added.iter().cloned());
        let json = serde_json::to_vec(&rows).map_err(Error::storage)?;
        let DataFile { path, bytes, fragment } =
            DataFile::holding(staging.files(), json.into(), rows.len().max(1), &schema().fields);
        let operation = if base.is_some() { Operation::overwrite } else { Operation::create_missing };
        let transaction = Transaction::new(base, operation(schema(), FILE_VERSION, vec![fragment]));
        Ok(transaction.attach(path, bytes))
    }

    fn equip(&self, table: Table) -> Table {
        table.with_table_files(Arc::new(Files))
    }
}
