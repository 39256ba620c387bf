//! Catalogs in a directory, and transactions over their tables.

mod bank;
mod copies;
mod costs;
mod faults;
mod grouped;
mod history;
mod interrupted_moves;
mod moves;
mod partitioned;
mod paths;
mod pylance;
mod serializable;
mod transactions;
mod upkeep;
mod vacant_rows;

use std::fmt::Debug;
use std::sync::Arc;

use tiltyard::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use tiltyard::arrow::datatypes::Int64Type;
use tiltyard::{Catalog, Dataset, Error, Options, Result};
use tiltyard_testkit::FaultyStore;

const ROOT: &str = "memory://bucket/lake";

/// A client of the catalog in `store` that shares nothing with any other.
async fn client(store: &FaultyStore) -> Catalog {
    Options::new().object_store(store.shared()).catalog(ROOT).await.unwrap()
}

/// A catalog with the tables `a` and `b`, which hold the id 0.
async fn with_two_tables() -> (FaultyStore, Catalog) {
    let store = FaultyStore::in_memory();
    let catalog = client(&store).await;
    append_to_both(&catalog, 0).await.unwrap();
    (store, catalog)
}

async fn append_to_both(catalog: &Catalog, id: i64) -> Result<()> {
    catalog.transaction().append("a", rows([id])).append("b", rows([id])).await.map(drop)
}

fn batch<const N: usize>(columns: [(&str, Vec<i64>); N]) -> RecordBatch {
    let columns = columns.map(|(name, values)| (name, Arc::new(Int64Array::from(values)) as ArrayRef, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn rows(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    batch([("id", ids.into_iter().collect())])
}

/// The rows of a table of integers, sorted.
async fn read(dataset: &Dataset) -> Vec<Vec<i64>> {
    let mut rows = Vec::new();
    for batch in dataset.scan().collect().await.unwrap() {
        let row = |row| batch.columns().iter().map(|column| column.as_primitive::<Int64Type>().value(row)).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows.sort_unstable();
    rows
}

async fn ids(catalog: &Catalog, table: &str) -> Vec<i64> {
    read(&catalog.dataset(table).await.unwrap()).await.concat()
}

async fn names(catalog: &Catalog, namespace: &str) -> Vec<String> {
    catalog.list_tables(namespace).await.unwrap().iter().map(ToString::to_string).collect()
}

#[track_caller]
fn fails<T: Debug>(result: Result<T>, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
    error
}
