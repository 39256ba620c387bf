//! What operations cost on an object store.

use std::time::Duration;

use tiltyard_commit::format::{Fragment, pb};
use tiltyard_commit::{Operation, Transaction};
use tiltyard_table::Dataset;
use tiltyard_testkit::{FaultyStore, Op};

use crate::support::*;

/// The round trips and the requests that `work` takes.
async fn cost<T>(store: &FaultyStore, work: impl IntoFuture<Output = tiltyard_commit::Result<T>>) -> (usize, usize) {
    store.set_latency(Duration::from_millis(20));
    store.clear_log();
    work.await.unwrap();
    let cost = (store.round_trips(), store.requests().len());
    store.set_latency(Duration::ZERO);
    cost
}

#[tokio::test(start_paused = true)]
async fn an_open_takes_two_round_trips_and_an_append_three_however_long_the_history() {
    let (store, writer) = table_of(1).await;
    for versions in [2, 300] {
        while writer.version() < versions {
            writer.append(rows(0..0)).await.unwrap();
        }
        assert_eq!(cost(&store, Dataset::open(table_in(&store))).await, (2, 2));
        let opened = reopen(&store).await;
        // The data file, the transaction's record and a look at the head side by side, then the manifest, then the head.
        assert_eq!(cost(&store, opened.append(rows(0..10))).await, (3, 5));
        assert_eq!(cost(&store, opened.append(rows(0..10)).key(versions.to_string())).await, (3, 5));
    }
}

#[tokio::test(start_paused = true)]
async fn small_fragments_are_read_side_by_side_in_one_request_each() {
    let (store, dataset) = table_of(20).await;
    assert_eq!(cost(&store, dataset.count()).await, (0, 0));
    assert_eq!(cost(&store, dataset.scan().limit(11).collect()).await, (1, 2));
    assert_eq!(cost(&store, dataset.scan().collect()).await, (1, 18));
    assert_eq!(cost(&store, dataset.scan().filter("id > 5").count()).await, (0, 0));
}

#[tokio::test]
async fn opening_and_appending_look_inside_no_fragment() {
    let (store, dataset) = table_of(0).await;
    // Of a version that nothing can read, in files that do not exist.
    let file =
        pb::DataFile { path: "absent.lance".into(), fields: vec![0], file_major_version: 9, ..Default::default() };
    let append = Operation::append(vec![Fragment::new(vec![file], 1); 1000]);
    dataset.table().commit(Transaction::new(Some(&dataset.snapshot()), append)).await.unwrap();

    let opened = reopen(&store).await;
    opened.append(rows([1])).await.unwrap();
    assert_eq!(opened.count().await.unwrap(), 1001);
    assert!(!store.requests().iter().any(|request| request.op != Op::Put && request.path.contains("data/")));
    fails(opened.scan().collect().await, &["data file version 9.0"]);
}
