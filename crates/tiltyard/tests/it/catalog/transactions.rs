//! What a transaction does, and what it leaves alone.

use futures::future::try_join_all;
use tiltyard::{Catalog, Change, Error, Options, Update};
use tiltyard_testkit::FaultyStore;

use super::{ROOT, append_to_both, batch, client, fails, ids, names, read, rows, with_two_tables};

async fn files(store: &FaultyStore) -> Vec<String> {
    let root = Options::new().object_store(store.inner()).storage(ROOT).unwrap();
    root.list(root.root()).await.unwrap().iter().map(|file| file.location.to_string()).collect()
}

#[tokio::test]
async fn any_changes_to_any_tables_make_one_version_each() {
    let (_, catalog) = with_two_tables().await;
    catalog.create_namespace("n").await.unwrap();
    let transaction = catalog.transaction().append("a", rows([1, 2])).apply("b", Change::add_column("twice", "id + 7"));
    let transaction = transaction.delete("a", "id = 0").upsert("a", rows([2, 3]), ["id"]).append("n.c", rows([9]));
    let outcomes = transaction.await.unwrap();
    let outcomes: Vec<_> = outcomes.iter().map(|one| (&*one.table, one.version, one.rows.inserted)).collect();
    assert_eq!(outcomes, [("a", 2, 3), ("b", 2, 0), ("n.c", 1, 1)]);
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![1, 2, 3], vec![0, 7]));
    assert_eq!(names(&catalog, "n").await, ["n.c"]);
}

#[tokio::test]
async fn one_invalid_or_conflicting_operation_changes_no_table() {
    let (store, catalog) = with_two_tables().await;
    let stale = catalog.dataset("b").await.unwrap();
    client(&store).await.transaction().update("b", Update::new().set("id", "5")).await.unwrap();
    let before = files(&store).await;

    let start = || catalog.transaction().append("a", rows([1])).append("new", rows([1]));
    let failures = [
        (start().delete("b", "nope = 1"), "table b"),
        (start().append("b", batch([("other", vec![1])])), "other"),
        (start().delete("absent", "true"), "table absent not found"),
        (start().append("nowhere.t", rows([1])), "namespace nowhere not found"),
        (start().append("NEW", rows([1])), "only by case"),
        (start().apply("b", Change::create(rows([1]))), "table b already exists"),
        (start().delete("b", "true").expect_version("b", 1), "conflict"),
        (start().expect_version("b", 2), "no change"),
        (start().update(&stale, Update::new().set("id", "6")).without_redo(), "conflict with version 2"),
        (catalog.transaction(), "no change"),
    ];
    for (transaction, words) in failures {
        fails(transaction.await, words);
        assert_eq!(files(&store).await, before, "{words}");
    }
    assert_eq!(names(&catalog, "").await, ["a", "b"]);
}

#[tokio::test]
async fn a_conflict_on_one_table_redoes_the_whole() {
    let (store, catalog) = with_two_tables().await;
    let stale = catalog.snapshot(["a", "b"]).await.unwrap();
    let add = |amount: i64| Update::new().set("id", format!("id + {amount}"));
    client(&store).await.transaction().update("b", add(1)).await.unwrap();
    catalog.transaction().update(&stale[0], add(10)).update(&stale[1], add(10)).await.unwrap();
    assert_eq!((read(&stale[0]).await.concat(), read(&stale[1]).await.concat()), (vec![10], vec![11]));
}

#[tokio::test]
async fn one_key_covers_the_whole_even_when_two_writers_replay_it_at_once() {
    let (store, catalog) = with_two_tables().await;
    let send = async || {
        let transaction = client(&store).await.transaction().append("a", rows([1])).append("new", rows([1]));
        transaction.key("once").await
    };
    let mut outcomes = try_join_all([send(), send(), send()]).await.unwrap();
    outcomes.push(send().await.unwrap());
    assert_eq!(outcomes.iter().flatten().filter(|outcome| !outcome.already_applied).count(), 2);
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "new").await), (vec![0, 1], vec![1]));
}

#[tokio::test]
async fn a_used_key_with_one_more_new_table_is_refused_and_leaves_no_file() {
    let (store, catalog) = with_two_tables().await;
    let start = || catalog.transaction().append("a", rows([1])).key("once");
    start().await.unwrap();
    let before = files(&store).await;
    let error = fails(start().append("new", rows([1])).await, "there is no table new");
    assert!(!error.may_have_committed(), "{error}");
    assert_eq!(files(&store).await, before);
}

#[tokio::test]
async fn writers_that_all_create_the_same_tables_all_land() {
    let store = FaultyStore::in_memory();
    let catalog = client(&store).await;
    catalog.create_namespace("n").await.unwrap();
    let write = async |id| client(&store).await.transaction().append("a", rows([id])).append("n.b", rows([id])).await;
    try_join_all((0..8).map(write)).await.unwrap();
    for table in ["a", "n.b"] {
        assert_eq!(ids(&catalog, table).await, Vec::from_iter(0..8));
    }
}

#[tokio::test]
async fn a_handle_cannot_commit_to_a_table_that_was_dropped_and_made_again() {
    let (_, catalog) = with_two_tables().await;
    let old = catalog.dataset("b").await.unwrap();
    catalog.drop_table("b").await.unwrap();
    append_to_both(&catalog, 1).await.unwrap();
    let error = catalog.transaction().append("a", rows([2])).append(&old, rows([2])).await.unwrap_err();
    assert!(matches!(error, Error::Conflict(_)), "{error}");
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![0, 1], vec![1]));
}

fn append_to_days(catalog: &Catalog, count: i64) -> tiltyard::CatalogTransaction {
    let append = |all: tiltyard::CatalogTransaction, day| all.append(format!("day_{day}"), rows([day]));
    (0..count).fold(catalog.transaction(), append)
}

async fn commits_to_days(catalog: &Catalog, count: i64) {
    for version in [1, 2] {
        let outcomes = append_to_days(catalog, count).await.unwrap();
        assert_eq!(outcomes.iter().filter(|outcome| outcome.version == version).count() as i64, count);
    }
    let tables = catalog.snapshot(names(catalog, "").await).await.unwrap();
    assert_eq!(tables.iter().filter(|table| table.version() == 2).count() as i64, count);
    assert_eq!(ids(catalog, "day_7").await, [7, 7]);
}

#[tokio::test]
async fn one_transaction_covers_100_tables() {
    let directory = tempfile::tempdir().unwrap();
    let options = Options::new().sync(false);
    commits_to_days(&options.catalog(directory.path()).await.unwrap(), 100).await;
    assert_eq!(options.open(directory.path().join("__manifest")).await.unwrap().version(), 2);
}

#[cfg(feature = "dynamodb")]
#[tokio::test]
#[ignore = "needs moto"]
async fn one_transaction_covers_50_tables_on_dynamodb() {
    let aws = tiltyard_testkit::Aws::with_dynamodb_table();
    let catalog = Options::new().storage_options(aws.storage_options()).catalog(aws.ddb_url("lake")).await.unwrap();
    commits_to_days(&catalog, 50).await;
    let error = append_to_days(&catalog, 51).await.unwrap_err();
    assert!(error.to_string().contains("50 tables"), "{error}");
    assert_eq!(names(&catalog, "").await.len(), 50);
}
