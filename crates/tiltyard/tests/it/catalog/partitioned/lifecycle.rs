//! What a partitioned table costs and refuses, and its tags, copies, maintenance and end.

use std::time::Duration;

use tiltyard::arrow::datatypes::DataType;
use tiltyard::{Change, CleanupPolicy, CommitOptions, Dataset, IndexKind, NewIndex, Options, Verify};
use tiltyard_testkit::FaultyStore;

use super::{create, days, events_in, with_events};
use crate::catalog::{ROOT, client, fails, ids, read, rows};

async fn files(store: &FaultyStore) -> usize {
    let root = Options::new().object_store(store.inner()).storage(ROOT).unwrap();
    root.list(root.root()).await.unwrap().len()
}

fn everything() -> CleanupPolicy {
    CleanupPolicy::older_than(Duration::ZERO)
}

#[tokio::test]
async fn a_filter_for_one_partition_takes_as_many_requests_however_many_there_are() {
    let mut requests = Vec::new();
    for count in [40, 120] {
        let store = FaultyStore::in_memory();
        create(&client(&store).await, "", days((0..count).map(|day| [day, day]))).await.unwrap();
        store.clear_log();
        let table = Options::new().object_store(store.shared()).open(ROOT).await.unwrap();
        assert_eq!(table.scan().filter("day = 7").collect().await.unwrap(), [days([[7, 7]])]);
        let partitions =
            store.requests().into_iter().filter_map(|it| Some(it.path.to_string().split_once("dataset")?.0.to_owned()));
        assert_eq!(std::collections::BTreeSet::from_iter(partitions).len(), 1);
        requests.push(store.requests().len());
    }
    assert_eq!(requests[0], requests[1]);
}

#[tokio::test]
async fn it_commits_with_other_tables_under_one_key() {
    let (store, catalog, _) = with_events().await;
    let load = || catalog.transaction().append("events", days([[2, 3], [3, 3]])).append("loads", rows([3]));
    fails(load().delete("missing", "true").await, "missing");
    for is_repeat in [false, true] {
        let outcomes =
            load().apply("new", Change::partition_by(["id"])).append("new", rows([1, 2])).key("k").await.unwrap();
        let outcomes = outcomes.iter().map(|it| (it.table.to_string(), it.version, it.already_applied));
        assert!(outcomes.eq([("events", 2), ("loads", 1), ("new", 1)].map(|(name, at)| (name.into(), at, is_repeat))));
    }
    assert_eq!(events_in(&store).await, [[1, 1], [2, 2], [2, 3], [3, 3]]);
    assert_eq!((ids(&catalog, "loads").await, ids(&catalog, "new").await), (vec![3], vec![1, 2]));
    assert_eq!(
        Vec::from_iter(catalog.all_tables().await.unwrap().iter().map(ToString::to_string)),
        ["loads", "events", "new"]
    );
}

#[tokio::test]
async fn what_cannot_work_is_refused_and_leaves_no_file() {
    let (store, catalog, events) = with_events().await;
    catalog.transaction().append("plain", rows([1])).await.unwrap();
    let (before, partition) = (files(&store).await, events.partitions().await.unwrap().remove(0).name.to_string());
    let too_many = days((0..=tiltyard::MAX_PARTITIONS_PER_WRITE as i64).map(|day| [day, 0]));
    fails(events.append(too_many).await, "more than 20000 partitions");
    fails(events.apply(Change::drop_column("day")).await, "partitioned by day");
    fails(events.apply(Change::cast_column("day", DataType::Utf8)).await, "partitioned by day");
    fails(events.overwrite(rows([1])).await, "day");
    for (term, words) in [
        ("year(id)", "a date"),
        ("nope", "nope"),
        ("sql('now()', id)", "clock"),
        ("sql('col0 * 0.5e0', id)", "Float64"),
    ] {
        fails(events.apply(Change::partition_by([term])).await, words);
    }
    fails(create(&catalog, "plain", days([[1, 1]])).await, "not partitioned");
    fails(catalog.dataset(&partition).await.unwrap().append(days([[9, 9]])).await, "is a partition");
    fails(catalog.rename_table("events", "other").await, "partitioned");
    assert_eq!(files(&store).await, before);
}

#[cfg(feature = "dynamodb")]
#[tokio::test]
#[ignore = "needs moto"]
async fn dynamodb_takes_49_partitions_at_once_and_more_are_refused_before_any_file() {
    let aws = tiltyard_testkit::Aws::with_dynamodb_table();
    let options = Options::new().storage_options(aws.storage_options());
    let (catalog, root) =
        (options.catalog(aws.ddb_url("lake")).await.unwrap(), options.storage(aws.url("lake")).unwrap());
    fails(create(&catalog, "", days((0..50).map(|day| [day, 0]))).await, "49 partitions at once");
    assert_eq!(root.list(root.root()).await.unwrap(), []);
    create(&catalog, "", days((0..49).map(|day| [day, 0]))).await.unwrap();
    let table = options.open(aws.ddb_url("lake")).await.unwrap();
    table.upsert(days([[60, 1]]), ["id"]).await.unwrap();
    let files = root.list(root.root()).await.unwrap();
    for change in [
        Change::add_column("more", "1"),
        Change::overwrite(days([[0, 0]])),
        Change::replace_where("true", days([[0, 0]])),
    ] {
        fails(table.apply(change).await, "49 partitions at once");
    }
    assert_eq!(root.list(root.root()).await.unwrap(), files);
    assert_eq!(table.count().await.unwrap(), 50);
}

#[tokio::test]
async fn a_renamed_source_still_routes_and_prunes() {
    let (_, _, events) = with_events().await;
    events.apply([Change::rename_column("day", "date"), Change::rename_column("id", "day")]).await.unwrap();
    events.append(crate::catalog::batch([("date", vec![2]), ("day", vec![1])])).await.unwrap();
    assert_eq!(events.partitioned_by().unwrap(), ["date"]);
    for (filter, scanned) in [("date = 2", 1), ("day = 1", 2)] {
        let scan = events.scan().filter(filter);
        assert_eq!(
            (scan.count().await.unwrap(), scan.explain().await.unwrap().pruning.unwrap().partitions_scanned),
            (2, scanned)
        );
    }
}

#[tokio::test]
async fn tags_outlast_cleanup_and_can_be_restored() {
    let (store, catalog, events) = with_events().await;
    events.table().create_tag("twin", 1).await.unwrap();
    events.table().create_tag("own", 1).await.unwrap();
    events.table().delete_tag("twin").await.unwrap();
    events.append(days([[1, 3]])).await.unwrap();
    catalog.create_tag("all").await.unwrap();
    for id in [4, 5] {
        events.overwrite(days([[1, id], [3, id]])).await.unwrap();
    }
    assert!(events.table().cleanup(everything()).await.unwrap().files > 0);
    assert_eq!(read(&events.checkout("own").await.unwrap()).await, [[1, 1], [2, 2]]);
    for names in [&["events"][..], &[]] {
        let [(name, then)] = &catalog.snapshot_at("all", names).await.unwrap()[..] else { panic!("{names:?}") };
        assert_eq!((name.to_string(), then.count().await.unwrap()), ("events".into(), 3));
    }
    catalog.restore("all", &[], CommitOptions::default()).await.unwrap();
    assert_eq!(events_in(&store).await, [[1, 1], [1, 3], [2, 2]]);
    events.table().delete_tag("own").await.unwrap();
    assert!(events.table().cleanup(everything()).await.unwrap().versions >= 2);
    fails(events.checkout(1).await, "not found");
    assert_eq!(Verify::new(events.table().clone()).await.unwrap().problems, []);
}

#[tokio::test]
async fn a_copy_stands_alone_and_follows_its_original() {
    let ((_, catalog, events), backup) = (with_events().await, FaultyStore::in_memory());
    let destination = Options::new().object_store(backup.shared()).catalog("memory://other/lake").await.unwrap();
    for (day, names) in [(3, &["events"][..]), (1, &[])] {
        events.append(days([[day, 9]])).await.unwrap();
        catalog.copy_to(&destination, names, CommitOptions::default()).await.unwrap();
        assert_eq!(read(&destination.dataset("events").await.unwrap()).await, read(&events).await);
    }
    let copy = destination.dataset("events").await.unwrap();
    copy.append(days([[1, 7]])).await.unwrap();
    assert_eq!(copy.scan().filter("day = 1").explain().await.unwrap().pruning.unwrap().partitions_scanned, 1);
    assert_eq!(copy.count().await.unwrap(), 5);

    catalog.drop_table("events").await.unwrap();
    create(&catalog, "events", days([[8, 8]])).await.unwrap();
    fails(catalog.copy_to(&destination, &[], CommitOptions::default()).await, "drop it there too");
}

#[tokio::test]
async fn maintenance_compacts_every_partition_and_indexes_new_ones() {
    let (_, catalog, events) = with_events().await;
    events.create_index(NewIndex::new("id", IndexKind::BTree)).await.unwrap();
    for id in 10..50 {
        events.append(days([[1, id], [3, id]])).await.unwrap();
    }
    let done = catalog.maintain().await.unwrap().tables;
    assert!(done.len() == 1 && done[&"events".parse().unwrap()].as_ref().unwrap().fragments_removed >= 60);
    let [index] = &events.list_indices().await.unwrap()[..] else { panic!("there is one index") };
    assert_eq!((index.name.as_str(), index.uncovered_fragments.len()), ("id_idx", 0));
    let scan = events.scan().filter("id = 17");
    assert_eq!((scan.count().await.unwrap(), scan.explain().await.unwrap().fragments_scanned), (2, 0));
    events.drop_index("id_idx").await.unwrap();
    assert!(!events.maintenance_due().await.unwrap().any() && events.list_indices().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_drop_by_path_leaves_an_empty_catalog_and_frees_the_place() {
    let folder = tempfile::tempdir().unwrap();
    let (options, path) = (Options::new().sync(false), folder.path().join("events"));
    create(&options.catalog(&path).await.unwrap(), "", days([[1, 1], [2, 2]])).await.unwrap();
    fails(Dataset::create(options.table(&path).await.unwrap(), rows([1])).await, "holds a partitioned table");
    options.find(&path).await.unwrap().drop_table().await.unwrap();
    let root = options.storage(&path).unwrap();
    assert!(root.list(root.root()).await.unwrap().iter().all(|file| file.location.as_ref().contains("/__manifest/")));
    Dataset::create(options.find(&path).await.unwrap(), rows([1])).await.unwrap();
    fails(options.partitioned(&path).await, "not partitioned");
}

#[tokio::test]
async fn an_anchor_without_its_partitions_is_neither_restored_nor_tagged() {
    let (_, _, events) = with_events().await;
    events.append(days([[1, 3]])).await.unwrap();
    // As a client of a server gets it.
    let anchor = Dataset::open(events.table().clone().without_partitions()).await.unwrap();
    fails(anchor.restore(1).await, "stands for a partitioned table");
    fails(anchor.table().create_tag("x", 1).await, "stands for a partitioned table");
    fails(anchor.count().await, "stands for a partitioned table");
}
