//! Creating, appending, overwriting and restoring, and the history that they leave.

use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use futures::future::join_all;
use tiltyard_commit::{CommitOptions, Error, OperationKind, Subject};
use tiltyard_table::arrow::array::{LargeStringArray, RecordBatch, RecordBatchIterator};
use tiltyard_table::{Change, Dataset, FileVersion, Rows};
use tiltyard_testkit::FaultyStore;

use crate::support::*;

#[tokio::test]
async fn every_version_stays_readable() {
    let (store, dataset) = table_of(1).await;
    let appended = dataset.append(rows(10..12)).tag("nightly").property("job", "7").await.unwrap();
    assert_eq!((appended.version, appended.rows.inserted), (2, 2));
    assert_eq!(dataset.delete("id < 9").await.unwrap().rows.deleted, 9);
    dataset.overwrite(batch([("id", numbers([50]))])).await.unwrap();
    assert_eq!(dataset.schema().fields().len(), 1);
    dataset.restore(3).await.unwrap();

    let expected = [(0..10).collect(), (0..12).collect(), vec![9, 10, 11], vec![50], vec![9, 10, 11]];
    for (version, expected) in (1..).zip(expected) {
        let old = Dataset::open_at(table_in(&store), version).await.unwrap();
        assert_eq!((old.count().await.unwrap(), ids(old.scan()).await), (expected.len() as u64, expected));
        old.validate().await.unwrap();
    }
    let history: Vec<_> = dataset.history().await.unwrap().try_collect().await.unwrap();
    let kinds: Vec<_> = history.iter().filter_map(|entry| entry.operation).collect();
    use OperationKind::*;
    assert_eq!(kinds, [Restore, Overwrite, Delete, Append, Overwrite]);
    assert_eq!((history[3].tag.as_deref(), history[3].properties["job"].as_str()), (Some("nightly"), "7"));
}

#[tokio::test]
async fn a_handle_sees_other_writers_after_a_refresh_or_its_own_write() {
    let (store, dataset) = table_of(1).await;
    let scan = dataset.scan();
    reopen(&store).await.append(rows([10])).await.unwrap();
    assert_eq!(dataset.count().await.unwrap(), 10);
    assert_eq!(dataset.refresh().await.unwrap(), 2);
    reopen(&store).await.append(rows([11])).await.unwrap();
    dataset.append(rows([12])).await.unwrap();
    assert_eq!((dataset.count().await.unwrap(), scan.count().await.unwrap()), (13, 10));
}

#[tokio::test]
async fn an_empty_table_has_a_schema_and_takes_every_change() {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), Rows::empty(rows(0..0).schema())).await.unwrap();
    assert_eq!(read(dataset.scan()).await, rows(0..0));
    dataset.append(Vec::<RecordBatch>::new()).await.unwrap();
    dataset.delete("id = 1").await.unwrap();
    dataset.apply(Change::add_column("twice", "id * 2")).await.unwrap();
    assert_eq!(dataset.compact().await.unwrap().version, None);
    dataset.upsert(rows([1]), ["id"]).await.unwrap();
    assert_eq!(lines(dataset.scan()).await, ["1|row 1|null"]);
}

#[tokio::test]
async fn appended_columns_are_matched_by_name_and_may_be_left_out() {
    let (_, dataset) = table_of(0).await;
    dataset
        .append(batch([("text", Arc::new(LargeStringArray::from(vec!["large"]))), ("id", numbers([1]))]))
        .await
        .unwrap();
    dataset.append(batch([("id", numbers([2]))])).await.unwrap();
    assert_eq!(lines(dataset.scan()).await, ["1|large", "2|null"]);
    assert_eq!(lines(dataset.scan().columns(["text"])).await, ["large", "null"]);
}

#[tokio::test]
async fn rows_come_from_readers_and_from_other_tables() {
    let (_, source) = table_of(0).await;
    let reader = RecordBatchIterator::new([0..3, 3..3, 3..8].map(|ids| Ok(rows(ids))), source.schema());
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = reports.clone();
    let write = source.append(Rows::from_reader(reader)).max_rows_per_file(5);
    write.progress(move |progress| seen.lock().unwrap().push(progress.done)).await.unwrap();
    assert_eq!((fragment_count(&source), reports.lock().unwrap().clone()), (2, vec![0, 3, 8]));

    let copy = Dataset::create(table_in(&FaultyStore::in_memory()), source.scan().stream().await.unwrap()).await;
    assert_eq!(read(copy.unwrap().scan()).await, rows(0..8));
}

#[tokio::test]
async fn a_table_keeps_its_file_version_until_an_overwrite_names_another() {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), rows(0..2)).file_version(FileVersion::V2_0).await.unwrap();
    refused(dataset.append(rows([2])).file_version(FileVersion::V2_2).await, &["2.0", "overwrite"]);
    dataset.overwrite(rows([3])).await.unwrap();
    assert_eq!(dataset.file_version().unwrap(), FileVersion::V2_0);
    dataset.overwrite(rows([4])).file_version(FileVersion::V2_1).await.unwrap();
    assert_eq!((dataset.file_version().unwrap(), ids(dataset.scan()).await), (FileVersion::V2_1, vec![4]));
}

#[tokio::test(start_paused = true)]
async fn of_eight_creators_one_wins_and_eight_appenders_all_land() {
    let store = FaultyStore::in_memory();
    store.set_latency(std::time::Duration::from_millis(1));
    let results = join_all((0..8).map(|id| Dataset::create(table_in(&store), rows([id])).into_future())).await;
    let losers =
        results.iter().filter(|result| matches!(result, Err(Error::AlreadyExists { what: Subject::Table, .. })));
    assert_eq!((losers.count(), files(&table_in(&store), "data/").await.len()), (7, 1));

    let store = FaultyStore::in_memory();
    store.set_latency(std::time::Duration::from_millis(1));
    // Half of them list the columns in the other order, so their files cannot be used as they are.
    let given = |id: i64| rows([id]).project(if id % 2 == 0 { &[0, 1] } else { &[1, 0] }).unwrap();
    for result in
        join_all((0..8).map(|id| Dataset::write(table_in(&store), Change::append(given(id))).into_future())).await
    {
        result.unwrap();
    }
    let dataset = reopen(&store).await;
    assert_eq!(sorted_ids(&dataset).await, Vec::from_iter(0..8));
    assert_eq!(files(dataset.table(), "data/").await.len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_replayed_write_changes_nothing_and_leaves_no_file() {
    let (store, dataset) = table_of(1).await;
    let stale = reopen(&store).await;
    dataset.append(rows([10])).key("job 1").await.unwrap();
    dataset.append(rows([11])).sequence("stream", 5).await.unwrap();
    clean(dataset.table()).await;
    let before = files(dataset.table(), "").await;

    for handle in [&stale, &dataset] {
        let replay = handle.append(rows([10])).key("job 1").await.unwrap();
        assert_eq!((replay.already_applied, replay.version, replay.rows.inserted), (true, 2, 0));
        assert!(handle.append(rows([11])).sequence("stream", 4).await.unwrap().already_applied);
    }
    fails(dataset.append(rows([12])).key("job 1").key("job 2").await, &["some of this commit's keys"]);
    assert_eq!(files(dataset.table(), "").await, before);
}

#[tokio::test]
async fn a_restore_rewinds_keys_even_for_a_handle_that_has_not_seen_it() {
    let (store, dataset) = table_of(1).await;
    dataset.append(rows([10])).key("job").await.unwrap();
    reopen(&store).await.restore(1).await.unwrap();
    assert!(!dataset.append(rows([10])).key("job").await.unwrap().already_applied);
    assert_eq!(ids(dataset.scan()).await, Vec::from_iter(0..11));
}

#[tokio::test]
async fn an_expected_version_is_never_rebased() {
    let (store, dataset) = table_of(1).await;
    reopen(&store).await.append(rows([10])).await.unwrap();
    for expected in [0, 1, 3] {
        let error = fails(dataset.append(rows([11])).expect_version(expected).await, &["latest is 2"]);
        assert!(matches!(error, Error::Conflict(conflict) if !conflict.retryable));
    }
    assert_eq!(dataset.delete("id = 10").expect_version(2).await.unwrap().rows.deleted, 1);
    assert_eq!(files(dataset.table(), "data/").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn tagged_and_detached_versions_outlive_cleanup() {
    let (store, dataset) = table_of(2).await;
    let detached = dataset.apply([Change::delete("id < 15"), Change::append(rows([99]))]).detached().await.unwrap();
    assert_eq!((dataset.version(), reopen(&store).await.version()), (1, 1));
    dataset.overwrite(rows([1])).await.unwrap();
    dataset.table().create_tag("kept", 2).await.unwrap();
    dataset.overwrite(rows([2])).await.unwrap();
    assert_eq!(clean(dataset.table()).await.versions, 1);

    let fresh = reopen(&store).await;
    assert_eq!(ids(fresh.checkout("kept").await.unwrap().scan()).await, [1]);
    assert_eq!(ids(fresh.checkout(detached.version).await.unwrap().scan()).await, [15, 16, 17, 18, 19, 99]);
    assert!(fresh.checkout(1).await.unwrap_err().is_not_found(Subject::Version));
}

#[tokio::test]
async fn settings_change_together_and_config_outlives_an_overwrite() {
    let (_, dataset) = table_of(1).await;
    let settings = [
        Change::set_config("a", "1"),
        Change::set_metadata("b", "2"),
        Change::set_schema_metadata("c", "3"),
        Change::set_column_metadata("id", "unit", "piece"),
    ];
    assert_eq!(dataset.apply(settings).await.unwrap().version, 2);
    assert_eq!((&*dataset.schema().metadata()["c"], &*dataset.schema().field(0).metadata()["unit"]), ("3", "piece"));
    dataset.append(rows([10])).await.unwrap();
    assert_eq!(read(dataset.scan()).await.schema(), dataset.schema());
    dataset.apply([Change::remove_schema_metadata("c"), Change::remove_column_metadata("id", "unit")]).await.unwrap();
    assert!(dataset.schema().metadata().is_empty() && dataset.schema().field(0).metadata().is_empty());

    dataset.overwrite(rows([1])).await.unwrap();
    dataset.apply(Change::remove_metadata("b")).await.unwrap();
    let snapshot = dataset.snapshot();
    assert_eq!((&*snapshot.manifest().config["a"], snapshot.manifest().table_metadata.get("b")), ("1", None));
}

#[tokio::test(start_paused = true)]
async fn a_drop_leaves_other_peoples_files_in_the_tables_directories() {
    let (_, dataset) = table_of(1).await;
    let storage = dataset.table().storage();
    let theirs =
        ["data/cities.csv", "data/other.lance/data/a.lance", "notes.txt", "tree/oak.txt", "tree/own/data/a.lance"];
    let lances = ["data/a.lance", "data/a/1.blob", "tree/b/_versions/1.manifest", "tree/b/c/data/a.lance"];
    let branches = ["_refs/branches/b.json", "_refs/branches/b%2Fc.json"];
    for name in theirs.into_iter().chain(lances).chain(branches) {
        storage.write(&storage.path(name).unwrap(), "x").await.unwrap();
    }
    dataset.table().drop_table().await.unwrap();
    assert_eq!(Vec::from_iter(files(dataset.table(), "").await), theirs);
}

#[tokio::test]
async fn staged_changes_are_not_run_again_once_their_files_may_have_been_swept() {
    let (_, dataset) = table_of(1).await;
    let mut staged = tiltyard_table::Staged::new([Change::append(rows([7]))]);
    let table = || vec![tiltyard_commit::Staging::new(dataset.table().clone())];
    tiltyard_commit::run(&mut staged, table()).await.unwrap();
    fails(tiltyard_commit::run(&mut staged, table()).await, &["have been run before"]);
}

#[tokio::test]
async fn a_commit_keeps_more_keys_than_a_manifest_lists() {
    let (store, dataset) = table_of(1).await;
    let keys = (0..3000).map(|key| key.to_string());
    dataset.append(rows([10])).options(keys.clone().fold(CommitOptions::default(), CommitOptions::key)).await.unwrap();
    let dataset = reopen(&store).await;
    for key in keys.step_by(100) {
        let repeat = dataset.append(rows([10])).key(key).await.unwrap();
        assert_eq!((repeat.version, repeat.already_applied), (2, true));
    }
}
