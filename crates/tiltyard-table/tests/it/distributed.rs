//! Workers write fragments, and one caller commits them.

use tiltyard_table::{Change, Dataset, FileVersion, FragmentSet};
use tiltyard_testkit::FaultyStore;

use crate::support::*;

/// What a worker would send back.
async fn work(store: &FaultyStore, first: i64) -> String {
    serde_json::to_string(&reopen(store).await.write_fragments(rows(first..first + 5)).await.unwrap()).unwrap()
}

fn received(message: &str) -> FragmentSet {
    serde_json::from_str(message).unwrap()
}

#[tokio::test(start_paused = true)]
async fn workers_rows_appear_in_one_version_despite_a_cleanup() {
    let (store, dataset) = table_of(1).await;
    let messages = [work(&store, 10).await, work(&store, 15).await];
    dataset.delete("id < 8").await.unwrap();
    clean(dataset.table()).await;
    assert_eq!(reopen(&store).await.count().await.unwrap(), 2);

    let outcome =
        dataset.apply(Change::append_fragments(messages.iter().map(|message| received(message)))).await.unwrap();
    assert_eq!((outcome.version, outcome.rows.inserted), (3, 10));
    assert_eq!(ids(dataset.scan()).await, Vec::from_iter(8..20));
    assert_eq!(files(dataset.table(), "data/").await.len(), 3, "nothing was copied");
}

#[tokio::test]
async fn a_failed_commit_leaves_the_workers_files_for_another_try() {
    let (store, dataset) = table_of(1).await;
    let set = received(&work(&store, 10).await);
    fails(dataset.apply(Change::overwrite_fragments([set.clone()])).expect_version(7).await, &["expects"]);
    refused(dataset.apply(Change::append_fragments([set.clone(), set.clone()])).await, &["twice"]);
    dataset.apply(Change::overwrite_fragments([set])).await.unwrap();
    assert_eq!(read(dataset.scan()).await, rows(10..15));
}

#[tokio::test]
async fn rows_written_for_an_earlier_schema_are_copied_into_the_new_one() {
    let (store, dataset) = table_of(1).await;
    let set = received(&work(&store, 10).await);
    dataset.overwrite(rows([0]).project(&[1, 0]).unwrap()).file_version(FileVersion::V2_0).await.unwrap();
    dataset.apply(Change::append_fragments([set])).await.unwrap();
    assert_eq!(lines(dataset.scan().limit(2)).await, ["row 0|0", "row 10|10"]);
    Dataset::open(table_in(&store)).await.unwrap().validate().await.unwrap();
}

#[tokio::test]
async fn sets_that_are_foreign_or_cut_short_are_refused() {
    let ((store, _), (_, other)) = (table_of(1).await, table_of(1).await);
    let set = received(&work(&store, 10).await);
    let bytes = set.to_bytes();
    assert_eq!(FragmentSet::from_bytes(&bytes).unwrap().rows(), 5);
    for length in 0..bytes.len() {
        refused(FragmentSet::from_bytes(&bytes[..length]), &["not a fragment set"]);
    }
    refused(other.apply(Change::append_fragments([set])).await, &["another table"]);
}

#[tokio::test(start_paused = true)]
async fn a_set_is_committed_once_whatever_has_become_of_its_files() {
    let (store, dataset) = table_of(1).await;
    let (set, stale) = (received(&work(&store, 10).await), reopen(&store).await);
    let append = |dataset: &Dataset| dataset.apply(Change::append_fragments([set.clone()]));
    append(&dataset).key("once").await.unwrap();
    assert!(append(&dataset).key("once").await.unwrap().already_applied);
    refused(append(&stale).await, &["version 2", "already"]);
    dataset.compact().await.unwrap();
    refused(append(&dataset).await, &["version 2", "already"]);
    assert_eq!(sorted_ids(&reopen(&store).await).await, Vec::from_iter(0..15));

    dataset.restore(1).await.unwrap();
    append(&dataset).await.unwrap();
    assert_eq!(sorted_ids(&dataset).await, Vec::from_iter(0..15));
}
