//! Our side, through the public API: scans with and without indices, deletes, and updates.

use std::collections::BTreeMap;

use serde_json::Value;
use tiltyard_commit::{Error, Result, Storage, Table};
use tiltyard_table::arrow::array::{AsArray, RecordBatch};
use tiltyard_table::arrow::datatypes::Int64Type;
use tiltyard_table::{Dataset, FileVersion, Scan, Update};

use super::judge::shown;
use super::{Answer, Case};
use crate::support::read;

pub(super) struct Ours {
    plain: Dataset,
    indexed: Dataset,
}

impl Ours {
    pub(super) async fn load(rows: &RecordBatch) -> Self {
        let indexed =
            Dataset::create(Table::new(Storage::memory()), rows.clone()).file_version(FileVersion::V2_2).await.unwrap();
        let schema = rows.schema();
        let keys = schema
            .fields()
            .iter()
            .filter(|field| !field.data_type().is_nested() && !field.name().starts_with("coded_"));
        for column in
            keys.map(|field| field.name().as_str()).filter(|name| *name != "state").chain(["spot.lat", "spot.tag"])
        {
            indexed.create_index(column).await.unwrap();
        }
        Self { plain: indexed.checkout(1).await.unwrap(), indexed }
    }

    /// The ids that a scan finds, and those that the indices find.
    pub(super) async fn filter(&self, sql: &str) -> [Answer; 2] {
        [refusal(ids(self.plain.scan().filter(sql)).await), refusal(ids(self.indexed.scan().filter(sql)).await)]
    }

    /// The ids that a delete removes.
    pub(super) async fn delete(&self, sql: &str) -> Answer {
        let outcome = refusal(self.indexed.delete(sql).detached().await)?;
        let before = ids(self.indexed.scan()).await.unwrap();
        let after = ids(self.indexed.checkout(outcome.version).await.unwrap().scan()).await.unwrap();
        Ok(before.as_array().unwrap().iter().filter(|id| !after.as_array().unwrap().contains(id)).cloned().collect())
    }

    /// What the columns hold after an update. Each case is for another column, so that one commit serves them all.
    pub(super) async fn update(&self, cases: &[&Case<'_>]) -> Vec<Answer> {
        let column = |case: &Case| case.target.as_ref().unwrap().0;
        let mut pending: BTreeMap<_, _> = cases.iter().map(|case| (column(case), case.tree.spell().0)).collect();
        let mut answers = BTreeMap::new();
        while let Some(first) = pending.keys().next().copied() {
            let update = pending.iter().fold(Update::new(), |update, (column, sql)| update.set(*column, sql));
            match refusal(self.plain.update(update).detached().await) {
                Ok(outcome) => {
                    let updated = self.plain.checkout(outcome.version).await.unwrap();
                    let rows = read(updated.scan().columns(pending.keys().copied())).await;
                    for (column, values) in std::mem::take(&mut pending).into_keys().zip(rows.columns()) {
                        answers.insert(column, Ok((0..values.len()).map(|row| shown(values, row)).collect()));
                    }
                }
                Err(cause) => {
                    let named = pending.keys().find(|name| cause.contains(&format!("column `{name}"))).copied();
                    assert!(named.is_some() || pending.len() == 1, "the error names no column: {cause}");
                    let (column, _) = pending.remove_entry(named.unwrap_or(first)).unwrap();
                    answers.insert(column, Err(cause));
                }
            }
        }
        cases.iter().map(|case| answers[column(case)].clone()).collect()
    }
}

async fn ids(scan: Scan) -> Result<Value> {
    let batches = scan.columns(["id"]).collect().await?;
    Ok(batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values()).copied().collect())
}

/// Only an error that blames the expression is a refusal.
fn refusal<T>(result: Result<T>) -> Result<T, String> {
    result.map_err(|error| match error {
        Error::InvalidInput(_) if error.to_string().contains("SQL \"") => error.to_string(),
        other => panic!("not a clear refusal: {other:?}"),
    })
}
