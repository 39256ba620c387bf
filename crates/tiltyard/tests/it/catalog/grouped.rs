//! Appends by name that share their versions.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use tiltyard::arrow::array::{NullArray, RecordBatch};
use tiltyard::arrow::datatypes::{DataType, Field};
use tiltyard::{Change, CommitOptions};

use super::{batch, client, ids, read, rows, with_two_tables};

#[tokio::test]
async fn a_shared_version_lists_its_authors_and_a_bad_append_fails_alone() {
    let (store, catalog) = with_two_tables().await;
    store.set_latency(Duration::from_millis(5));
    let append = |id: i64| {
        let rows = if id == 5 { batch([("other", vec![id])]) } else { rows([id]) };
        catalog.append_grouped("a", rows, CommitOptions::default().author(["ann", "bo"][id as usize % 2]))
    };
    let results = join_all((1..=20).map(append)).await;
    assert!(results[4].as_ref().unwrap_err().to_string().contains("other"));
    assert_eq!(ids(&catalog, "a").await, Vec::from_iter((0..=20).filter(|id| *id != 5)));
    let log: Vec<_> = catalog.log().try_collect().await.unwrap();
    assert!(log.len() <= 4, "{log:?}");
    assert!(log.iter().any(|entry| matches!(entry.author.as_deref(), Some("ann, bo" | "bo, ann"))), "{log:?}");
}

#[tokio::test]
async fn rows_go_to_the_table_that_has_the_name_now() {
    let (store, catalog) = with_two_tables().await;
    let other = client(&store).await;
    let append = async |rows| catalog.append_grouped("n.t", rows, CommitOptions::default()).await.unwrap();
    let first_of_app = async |rows| {
        catalog.append_grouped("n.t", rows, CommitOptions::default().sequence("app", 1)).await.unwrap();
    };
    other.create_namespace("n").await.unwrap();
    append(rows([1])).await;
    first_of_app(rows([2])).await;

    other.rename_table("n.t", "n.old").await.unwrap();
    other.transaction().append("n.t", rows([3])).await.unwrap();
    first_of_app(rows([4])).await;
    assert_eq!((ids(&other, "n.old").await, ids(&other, "n.t").await), (vec![1, 2], vec![3, 4]));

    other.drop_table("n.t").await.unwrap();
    other.transaction().append("n.t", rows([5])).await.unwrap();
    append(rows([6])).await;
    other.dataset("n.t").await.unwrap().apply(Change::add_column("twice", "id * 2")).await.unwrap();
    append(batch([("id", vec![7]), ("twice", vec![14])])).await;
    assert_eq!(read(&other.dataset("n.t").await.unwrap()).await, [[5, 10], [6, 12], [7, 14]]);

    other.dataset("n.t").await.unwrap().apply(Change::drop_column("twice")).await.unwrap();
    let late = catalog.append_grouped("n.t", batch([("id", vec![8]), ("twice", vec![16])]), CommitOptions::default());
    assert!(late.await.unwrap_err().to_string().contains("twice"));

    other.rename_table("n.t", "n.older").await.unwrap();
    append(rows([9])).await;
    assert_eq!((ids(&other, "n.older").await, ids(&other, "n.t").await), (vec![5, 6, 7], vec![9]));
}

#[tokio::test]
async fn nulls_that_would_fill_the_memory_are_refused() {
    let (_, catalog) = with_two_tables().await;
    let vectors = Field::new("v", DataType::new_fixed_size_list(DataType::Float32, 1536, true), true);
    catalog.dataset("a").await.unwrap().apply(Change::add_null_column(vectors)).await.unwrap();
    let nulls = RecordBatch::try_from_iter([("v", Arc::new(NullArray::new(1 << 20)) as _)]).unwrap();
    let error = catalog.append_grouped("a", nulls, CommitOptions::default()).await.unwrap_err();
    assert!(error.to_string().contains("64 MiB"), "{error}");
}
