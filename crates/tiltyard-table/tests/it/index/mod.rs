//! Indices on keys. The Python package's tests have more, and vector indices, with pylance as their judge.

mod agreement;
mod loader;
mod managing;
mod manual;
mod old;
mod pylance;

use std::ops::Range;

use tiltyard_commit::Table;
use tiltyard_format::Manifest;
use tiltyard_table::arrow::array::RecordBatch;
use tiltyard_table::{Dataset, Explanation};
use tiltyard_testkit::FaultyStore;

use crate::support::{batch, files, ids, numbers, table_in, texts};

/// Rows with these `id`s, a `key` that scatters them over 0..100003, and a `name`.
pub(crate) fn rows(ids: Range<i64>) -> RecordBatch {
    let names = texts(ids.clone().map(|id| format!("n{id}")));
    batch([("id", numbers(ids.clone())), ("key", numbers(ids.map(key_of))), ("name", names)])
}

fn key_of(id: i64) -> i64 {
    id * 7919 % 100_003
}

/// A table of `fragments` fragments of 100 [`rows`].
pub(crate) async fn small_table(fragments: i64) -> (FaultyStore, Dataset) {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), rows(0..fragments * 100)).max_rows_per_file(100).await.unwrap();
    (store, dataset)
}

/// Asserts that `filter` finds the same rows with and without indices, and returns them with the indexed plan.
pub(crate) async fn agreed(dataset: &Dataset, filter: &str) -> (Vec<i64>, Explanation) {
    let scan = dataset.scan().filter(filter);
    let (indexed, scanned) = (ids(scan.clone()).await, ids(scan.clone().use_indices(false)).await);
    assert!(indexed == scanned, "{filter}: {} rows by index, {} by scan", indexed.len(), scanned.len());
    assert_eq!(scan.count().await.unwrap(), scanned.len() as u64, "{filter}");
    (indexed, scan.explain().await.unwrap())
}

/// The fragments of each segment of the index `name`, in ascending order.
pub(crate) fn layout(dataset: &Dataset, name: &str) -> Vec<Vec<u32>> {
    let index = dataset.indices().unwrap().into_iter().find(|index| index.name == name).unwrap();
    let mut layout: Vec<_> = index.segments.into_iter().map(|segment| segment.fragments.unwrap()).collect();
    layout.sort();
    layout
}

/// The keys of all index files in `store`.
pub(crate) async fn index_files(store: &FaultyStore) -> Vec<String> {
    let table = table_in(store);
    files(&table, "_indices/").await.iter().map(|name| format!("{}/{name}", table.storage().root())).collect()
}

/// Replaces the latest manifest with an edited one.
async fn edit_manifest(table: Table, edit: impl FnOnce(&mut Manifest)) {
    let snapshot = table.latest().await.unwrap();
    let mut manifest = snapshot.manifest().clone();
    edit(&mut manifest);
    table.storage().write(snapshot.path(), manifest.encode().unwrap()).await.unwrap();
}
