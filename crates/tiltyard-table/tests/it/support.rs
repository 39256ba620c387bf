//! Tables and assertions that the tests share.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tiltyard_commit::{CleanupPolicy, CleanupReport, Error, Result, Storage, Table};
use tiltyard_local::LocalStore;
use tiltyard_table::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use tiltyard_table::arrow::compute::concat_batches;
use tiltyard_table::arrow::datatypes::Int64Type;
use tiltyard_table::arrow::util::display::{ArrayFormatter, FormatOptions};
use tiltyard_table::{Dataset, Scan};
use tiltyard_testkit::FaultyStore;

/// A batch of nullable columns.
pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

pub(crate) fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub(crate) fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from(values.into_iter().map(|text| text.as_ref().to_owned()).collect::<Vec<_>>()))
}

/// Rows with these `id`s, and a `text` such as `row 7`.
pub(crate) fn rows(ids: impl IntoIterator<Item = i64> + Clone) -> RecordBatch {
    batch([("id", numbers(ids.clone())), ("text", texts(ids.into_iter().map(|id| format!("row {id}"))))])
}

/// A new handle of the table in `store`, which shares no queue or cache with others.
pub(crate) fn table_in(store: &FaultyStore) -> Table {
    let storage = Storage::new(store.shared(), "t".into(), "memory:///t".parse().unwrap());
    // A paused clock would race through any timer while the codec works on threads of its own.
    Table::new(storage.with_known_create_only().with_patience(std::time::Duration::MAX))
}

pub(crate) fn local(directory: &Path) -> Table {
    Table::new(LocalStore::new().with_sync(false).storage(directory).unwrap())
}

pub(crate) async fn reopen(store: &FaultyStore) -> Dataset {
    Dataset::open(table_in(store)).await.unwrap()
}

/// A table at version 1 with `fragments` fragments of ten [`rows`], numbered from 0.
pub(crate) async fn table_of(fragments: i64) -> (FaultyStore, Dataset) {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), rows(0..fragments * 10)).max_rows_per_file(10).await.unwrap();
    (store, dataset)
}

pub(crate) async fn read(scan: Scan) -> RecordBatch {
    concat_batches(&scan.stream().await.unwrap().schema(), &scan.collect().await.unwrap()).unwrap()
}

/// The `id` column in table order.
pub(crate) async fn ids(scan: Scan) -> Vec<i64> {
    read(scan.columns(["id"])).await.column(0).as_primitive::<Int64Type>().values().to_vec()
}

pub(crate) async fn sorted_ids(dataset: &Dataset) -> Vec<i64> {
    let mut ids = ids(dataset.scan()).await;
    ids.sort_unstable();
    ids
}

/// Each row as its values joined by `|`.
pub(crate) fn lines_of(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
    (0..batch.num_rows()).map(line).collect()
}

/// The [`lines_of`] a scan, in table order.
pub(crate) async fn lines(scan: Scan) -> Vec<String> {
    scan.collect().await.unwrap().iter().flat_map(lines_of).collect()
}

/// The paths of the table's files that start with `prefix`, from the table's root.
pub(crate) async fn files(table: &Table, prefix: &str) -> BTreeSet<String> {
    let root = table.storage().root();
    let all = table.storage().list(root).await.unwrap();
    let names = all.iter().map(|file| file.location.as_ref()[root.as_ref().len() + 1..].to_owned());
    names.filter(|name| name.starts_with(prefix)).collect()
}

/// The paths of the data files that the handle's version names, in table order.
pub(crate) fn data_files(dataset: &Dataset) -> Vec<String> {
    let snapshot = dataset.snapshot();
    let files = snapshot.manifest().fragments.iter().flat_map(|fragment| fragment.decode().unwrap().files);
    files.map(|file| format!("data/{}", file.path)).collect()
}

pub(crate) fn fragment_count(dataset: &Dataset) -> usize {
    dataset.snapshot().manifest().fragments.len()
}

/// Removes every version that may go.
pub(crate) async fn clean(table: &Table) -> CleanupReport {
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap()
}

/// Asserts that `result` is an error whose message has all the `words`, and returns it.
#[track_caller]
pub(crate) fn fails<T: Debug>(result: Result<T>, words: &[&str]) -> Error {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} should mention {words:?}");
    error
}

/// Like [`fails`], for an error that blames the caller.
#[track_caller]
pub(crate) fn refused<T: Debug>(result: Result<T>, words: &[&str]) {
    let error = fails(result, words);
    assert!(matches!(error, Error::InvalidInput(_)), "{error:?}");
}
