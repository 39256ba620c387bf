//! Bad input gets an error that names the thing at fault, and leaves no trace.

use std::sync::Arc;

use futures::stream;
use tiltyard_commit::format::Manifest;
use tiltyard_commit::{Error, Subject};
use tiltyard_table::arrow::array::{Int64Array, RecordBatch, StringArray, StructArray};
use tiltyard_table::arrow::datatypes::{DataType, Field, IntervalUnit, Schema};
use tiltyard_table::{Change, Dataset, FileVersion, Rows, Update};
use tiltyard_testkit::FaultyStore;

use crate::support::*;

/// A table of ten [`rows`] whose `id` cannot be null.
async fn strict_table() -> Dataset {
    let rows =
        RecordBatch::try_from_iter_with_nullable([("id", numbers(0..10), false), ("text", texts(["x"; 10]), true)]);
    Dataset::create(table_in(&FaultyStore::in_memory()), rows.unwrap()).await.unwrap()
}

async fn assert_all_refused(cases: Vec<(Vec<Change>, &[&str])>) {
    let dataset = strict_table().await;
    let before = files(dataset.table(), "").await;
    for (changes, words) in cases {
        refused(dataset.apply(changes).await, words);
        assert_eq!(files(dataset.table(), "").await, before, "{words:?}");
    }
}

#[tokio::test]
async fn rows_that_do_not_fit() {
    let append = |rows: RecordBatch| vec![Change::append(rows)];
    let upsert = |rows: RecordBatch, keys: &[&str]| vec![Change::upsert(rows, keys.to_vec())];
    let null_id = || batch([("id", Arc::new(Int64Array::from(vec![Some(1), None])))]);
    let null_text = batch([("id", numbers([1])), ("text", Arc::new(StringArray::new_null(1)))]);
    assert_all_refused(vec![
        (append(batch([("id", texts(["1"]))])), &["`id`", "Int64", "Utf8"]),
        (append(batch([("id", texts([""; 0]))])), &["`id`", "Int64", "Utf8"]),
        (append(batch([("id", numbers([1])), ("txet", texts(["a"]))])), &["`txet`", "`text`"]),
        (append(batch([("id", numbers([1])), ("id", numbers([2]))])), &["`id`", "twice"]),
        (append(batch([("text", texts(["a"]))])), &["`id`", "null"]),
        (append(null_id()), &["`id`", "null"]),
        (vec![Change::append(vec![rows([1]), batch([("id", numbers([2]))])])], &["`text`"]),
        (upsert(rows([1, 2, 1]), &["id"]), &["id = \"1\"", "rows 1 and 3"]),
        (upsert(null_text, &["text"]), &["`text`", "null"]),
        (upsert(rows([1]), &[]), &["key"]),
        (upsert(rows([1]), &["nope"]), &["`nope`"]),
        (upsert(batch([("id", numbers([1]))]), &["text"]), &["lack", "`text`"]),
        (upsert(batch([("text", texts(["new"]))]), &["text"]), &["`id`", "null"]),
    ])
    .await;
}

#[tokio::test]
async fn sql_and_changes_that_make_no_sense() {
    let set = |column: &str, sql: &str| vec![Change::update(Update::new().set(column, sql))];
    assert_all_refused(vec![
        (vec![Change::delete("id = = 1")], &["id = = 1"]),
        (vec![Change::delete("")], &["SQL"]),
        (vec![Change::delete("nope = 1")], &["nope"]),
        (vec![Change::delete("id + 1")], &["true or false"]),
        (vec![Change::update(Update::new())], &["at least one column"]),
        (vec![Change::update(Update::new().set("id", "1").set("id", "2"))], &["`id`", "twice"]),
        (set("nope", "1"), &["nope"]),
        (set("id", "NULL"), &["`id`", "NULL"]),
        (set("id", "text"), &["`id`"]),
        (set("id", "10 / (id - 9)"), &["zero"]),
        (vec![Change::add_column("id", "1")], &["already", "`id`"]),
        (vec![Change::add_column("a.b", "1")], &["`a.b`"]),
        (vec![Change::add_column("_rowid", "1")], &["`_rowid`"]),
        (vec![Change::add_null_column(Field::new("n", DataType::Int64, false))], &["`n`", "nullable"]),
        (vec![Change::drop_column("nope")], &["nope"]),
        (vec![Change::drop_column("id"), Change::drop_column("text")], &["`text`", "no column"]),
        (vec![Change::rename_column("id", "text")], &["already", "`text`"]),
        (vec![Change::set_metadata("tiltyard.keys", "")], &["reserved"]),
        (vec![Change::set_column_metadata("text", "lance-encoding:blob", "true")], &["`text`"]),
        (vec![Change::delete("true"), Change::drop_column("text")], &["drop a column", "rows"]),
        (vec![Change::restore(1), Change::append(rows([1]))], &["restore"]),
        (vec![Change::append(rows([1])), Change::delete("nope")], &["nope"]),
        (Vec::new(), &["no change"]),
    ])
    .await;

    let scan = strict_table().await.scan();
    refused(scan.clone().columns(["nope"]).collect().await, &["nope"]);
    refused(scan.clone().columns(["id", "id"]).collect().await, &["`id`", "twice"]);
    refused(scan.filter("id IN (").count().await, &["id IN ("]);
}

#[tokio::test]
async fn a_source_that_fails_halfway_leaves_no_file() {
    let (_, dataset) = table_of(1).await;
    let batches = stream::iter([Ok(rows(0..100)), Err(std::io::Error::other("line 101 is torn"))]);
    refused(dataset.append(Rows::from_stream(dataset.schema(), batches)).max_rows_per_file(10).await, &["line 101"]);
    assert_eq!(files(dataset.table(), "data/").await.len(), 1);
}

#[tokio::test]
async fn schemas_that_cannot_be_stored() {
    let store = FaultyStore::in_memory();
    let deep = (0..40).fold(DataType::Int8, |item, _| DataType::new_list(item, true));
    let column = |name: &str, data_type| vec![Field::new(name, data_type, true)];
    let tagged = DataType::Struct(column("tags", DataType::new_list(DataType::Utf8, true)).into());
    let pairs = Schema::new(column("pairs", DataType::new_fixed_size_list(tagged, 2, true)));
    fails(Dataset::create(table_in(&store), Rows::empty(pairs.into())).await, &["`pairs`", "fixed-size list"]);
    for (fields, word) in [
        (Vec::new(), "at least one column"),
        (column("", DataType::Int8), "empty"),
        (column("span", DataType::Interval(IntervalUnit::DayTime)), "`span`"),
        (column("none", DataType::new_fixed_size_list(DataType::Float32, 0, true)), "none"),
        (column("deep", deep), "deep"),
    ] {
        refused(Dataset::create(table_in(&store), Rows::empty(Arc::new(Schema::new(fields)))).await, &[word]);
    }
    assert!(files(&table_in(&store), "").await.is_empty());
}

#[tokio::test]
async fn values_that_an_old_file_version_would_change() {
    let create = |rows, version| Dataset::create(table_in(&FaultyStore::in_memory()), rows).file_version(version);
    let null_struct = StructArray::new_null(vec![Field::new("x", DataType::Int64, true)].into(), 1);
    refused(create(batch([("at", Arc::new(null_struct))]), FileVersion::V2_0).await, &["`at`", "null struct"]);
    refused(create(batch([("n", Arc::new(Int64Array::new_null(1)))]), FileVersion::Legacy).await, &["`n`", "null"]);
    refused(create(batch([("s", texts([""]))]), FileVersion::Legacy).await, &["`s`", "empty"]);
}

#[tokio::test]
async fn missing_tables_versions_and_tags() {
    let nowhere = || table_in(&FaultyStore::in_memory());
    assert!(fails(Dataset::open(nowhere()).await, &["memory:///t"]).is_not_found(Subject::Table));
    assert!(Dataset::write(nowhere(), Change::delete("true")).await.unwrap_err().is_not_found(Subject::Table));
    let (_, dataset) = table_of(1).await;
    for version in [0, 2, u64::MAX] {
        assert!(fails(dataset.checkout(version).await, &[&version.to_string()]).is_not_found(Subject::Version));
        assert!(fails(dataset.restore(version).await, &[&version.to_string()]).is_not_found(Subject::Version));
    }
    assert!(fails(dataset.checkout("v1").await, &["v1"]).is_not_found(Subject::Tag));
    fails(Dataset::create(dataset.table().clone(), rows([1])).await, &["already exists"]);
}

/// The store of a table whose only manifest has been edited.
async fn edited(edit: impl FnOnce(&mut Manifest)) -> FaultyStore {
    let (store, dataset) = table_of(2).await;
    let mut manifest = dataset.snapshot().manifest().clone();
    edit(&mut manifest);
    dataset.table().storage().write(dataset.snapshot().path(), manifest.encode().unwrap()).await.unwrap();
    store
}

#[tokio::test]
async fn unknown_features_and_types() {
    let store = edited(|manifest| manifest.reader_flags = 1 << 40).await;
    assert!(matches!(fails(Dataset::open(table_in(&store)).await, &["bit 40"]), Error::Unsupported(_)));

    let store = edited(|manifest| manifest.schema.fields[1].logical_type = "hologram".into()).await;
    fails(Dataset::open(table_in(&store)).await, &["hologram"]);

    let dataset = reopen(&edited(|manifest| manifest.writer_flags = 1 << 41).await).await;
    let before = files(dataset.table(), "").await;
    assert_eq!(ids(dataset.scan()).await.len(), 20);
    fails(dataset.append(rows([1])).await, &["bit 41"]);
    fails(dataset.overwrite(rows([1])).await, &["bit 41"]);
    fails(dataset.write_fragments(rows([1])).await, &["bit 41"]);
    fails(dataset.compact().await, &["bit 41"]);
    fails(dataset.table().cleanup(Default::default()).await, &["bit 41"]);
    assert_eq!(files(dataset.table(), "").await, before);
}

#[tokio::test]
async fn a_restore_that_has_landed_is_no_error_although_its_columns_cannot_be_read() {
    let store = edited(|manifest| manifest.schema.fields[1].logical_type = "hologram".into()).await;
    let unreadable = table_in(&store).latest().await.unwrap().version();
    Dataset::write(table_in(&store), Change::overwrite(rows([1]))).await.unwrap();

    let (dataset, outcome) = Dataset::write(table_in(&store), Change::restore(unreadable)).await.unwrap();
    assert_eq!((dataset.version(), outcome.version), (unreadable + 1, unreadable + 2));
    fails(Dataset::open(table_in(&store)).await, &["hologram"]);
}
