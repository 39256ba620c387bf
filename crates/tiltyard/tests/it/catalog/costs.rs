//! Requests are counted here. Times are the business of the example `catalog_bench`.

use std::time::Duration;

use futures::future::try_join_all;
use tiltyard::{Catalog, Dataset};
use tiltyard_testkit::{FaultyStore, Op};

use super::{client, ids, rows, with_two_tables};

async fn append(catalog: &Catalog, tables: &[Dataset]) -> tiltyard::Result<()> {
    tables.iter().fold(catalog.transaction(), |all, table| all.append(table, rows([1]))).await.map(drop)
}

fn writes(store: &FaultyStore) -> usize {
    store.requests().iter().filter(|request| request.op == Op::Put).count()
}

fn catalog_commits(store: &FaultyStore) -> usize {
    store.requests().iter().filter(|it| it.op == Op::Put && it.path.contains("__manifest/_versions/")).count()
}

#[tokio::test]
async fn a_commit_neither_reads_nor_writes_the_rows_of_the_catalog() {
    let (store, catalog) = with_two_tables().await;
    let tables = catalog.snapshot(["a", "b"]).await.unwrap();
    let names: Vec<_> = (0..200).map(|table| format!("t{table}")).collect();
    try_join_all(names.iter().map(|name| catalog.declare_table(name))).await.unwrap();
    for count in [1, 2] {
        store.clear_log();
        append(&catalog, &tables[..count]).await.unwrap();
        assert_eq!((writes(&store), catalog_commits(&store)), (2 + 4 * count, 1));
        assert!(store.requests().iter().all(|request| !request.path.contains("__manifest/data")));
    }
}

#[tokio::test]
async fn a_table_that_was_just_read_costs_a_joint_commit_one_listing_less() {
    let (store, catalog) = with_two_tables().await;
    let tables = catalog.snapshot(["a", "b"]).await.unwrap();
    append(&catalog, &tables).await.unwrap();
    let listings = async || {
        store.clear_log();
        append(&catalog, &tables).await.unwrap();
        let mut requests = store.requests();
        requests.retain(|request| !request.path.contains("__manifest"));
        let count = |op| requests.iter().filter(|request| request.op == op).count();
        assert_eq!((count(Op::Put), requests.len() - count(Op::List) - count(Op::Delete)), (8, 8), "{requests:#?}");
        count(Op::List)
    };
    // On a busy machine, "just" may be over.
    let mut fewest = usize::MAX;
    for _ in 0..10 {
        fewest = fewest.min(listings().await);
    }
    assert_eq!(fewest, 4);
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(listings().await, 6);
}

#[tokio::test]
async fn a_joint_commit_on_heads_that_have_just_been_superseded_is_rebased() {
    let (store, catalog) = with_two_tables().await;
    let tables = catalog.snapshot(["a", "b"]).await.unwrap();
    append(&catalog, &tables).await.unwrap();
    client(&store.sibling()).await.transaction().append("b", rows([2])).await.unwrap();
    append(&catalog, &tables).await.unwrap();
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![0, 1, 1], vec![0, 1, 1, 2]));
}

#[tokio::test]
async fn concurrent_transactions_share_commits_of_the_catalog() {
    let (store, catalog) = with_two_tables().await;
    let names: Vec<_> = (0..64).map(|table| format!("t{table}")).collect();
    names.iter().fold(catalog.transaction(), |all, name| all.append(name, rows([0]))).await.unwrap();
    let tables = catalog.snapshot(&names).await.unwrap();

    store.set_latency(Duration::from_millis(50));
    store.clear_log();
    try_join_all(tables.chunks(2).map(|pair| append(&catalog, pair))).await.unwrap();
    assert!(tables.iter().all(|table| table.version() == 2));
    assert!(catalog_commits(&store) <= 8, "32 transactions took {} commits", catalog_commits(&store));
}
