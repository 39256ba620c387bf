//! Adding, dropping and renaming columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use tiltyard_table::arrow::array::StructArray;
use tiltyard_table::arrow::datatypes::{DataType, Field};
use tiltyard_table::{Change, Dataset, FileVersion};
use tiltyard_testkit::{FaultyStore, Op};

use crate::support::*;

#[tokio::test]
async fn a_computed_column_lines_up_with_rows_around_deleted_ones() {
    for version in [FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_2] {
        let write = Dataset::create(table_in(&FaultyStore::in_memory()), rows(0..6000));
        let dataset = write.file_version(version).max_rows_per_file(3000).await.unwrap();
        dataset.delete("id < 700 OR id % 3 = 0 OR id > 5000").await.unwrap();
        // This would fail on a deleted row.
        dataset.apply(Change::add_column("share", "600 / (id % 3)")).await.unwrap();
        dataset.apply(Change::add_column("loud", "upper(text)")).await.unwrap();
        let live = (700..=5000).filter(|id| id % 3 != 0);
        let expected: Vec<_> = live.map(|id| format!("{id}|row {id}|{}|ROW {id}", 600 / (id % 3))).collect();
        assert!(lines(dataset.scan()).await == expected, "{version}");
        dataset.validate().await.unwrap();
    }
}

#[tokio::test]
async fn a_column_that_is_dropped_and_added_again_has_no_old_values() {
    let text = || Change::add_null_column(Field::new("text", DataType::Utf8, true));
    let (_, apart) = table_of(1).await;
    apart.apply(Change::drop_column("text")).await.unwrap();
    apart.apply(text()).await.unwrap();
    let (_, together) = table_of(1).await;
    together.apply([Change::drop_column("text"), text()]).await.unwrap();

    for dataset in [apart, together] {
        dataset.append(rows([10])).await.unwrap();
        assert_eq!(lines(dataset.scan().filter("id >= 9")).await, ["9|null", "10|row 10"]);
    }
}

#[tokio::test]
async fn a_cast_is_an_add_a_drop_and_a_rename_in_one_version() {
    let (_, dataset) = table_of(1).await;
    let cast = [Change::add_column("new", "id * 0.5"), Change::drop_column("id"), Change::rename_column("new", "id")];
    assert_eq!(dataset.apply(cast).await.unwrap().version, 2);
    assert_eq!(lines(dataset.scan().filter("id > 4")).await, ["row 9|4.5"]);
    assert_eq!(lines(dataset.checkout(1).await.unwrap().scan().limit(1)).await, ["0|row 0"]);
}

#[tokio::test]
async fn swapped_names_follow_their_values() {
    let dataset =
        Dataset::create(table_in(&FaultyStore::in_memory()), batch([("a", numbers([1])), ("b", numbers([2]))]));
    let dataset = dataset.await.unwrap();
    let swap = [("a", "c"), ("b", "a"), ("c", "b")].map(|(from, to)| Change::rename_column(from, to));
    dataset.apply(swap).await.unwrap();
    dataset.append(batch([("a", numbers([20])), ("b", numbers([10]))])).await.unwrap();
    assert_eq!(lines(dataset.scan().columns(["a", "b"])).await, ["2|1", "20|10"]);
}

#[tokio::test]
async fn fields_of_a_struct_are_dropped_and_renamed() {
    for version in [FileVersion::V2_0, FileVersion::V2_2] {
        let point = StructArray::from(batch([("x", numbers([1])), ("y", numbers([2])), ("z", numbers([3]))]));
        let write = Dataset::create(table_in(&FaultyStore::in_memory()), batch([("at", Arc::new(point))]));
        let dataset = write.file_version(version).await.unwrap();
        dataset.apply([Change::drop_column("at.x"), Change::rename_column("at.z", "up")]).await.unwrap();
        assert_eq!(lines(dataset.scan()).await, ["{y: 2, up: 3}"]);
    }
}

#[tokio::test]
async fn an_append_is_rebased_over_column_changes() {
    let (store, stale) = table_of(1).await;
    let other = reopen(&store).await;
    other.apply(Change::rename_column("text", "label")).await.unwrap();
    stale.append(rows([10])).await.unwrap();
    other.apply(Change::add_column("twice", "id * 2")).await.unwrap();
    stale.append(batch([("id", numbers([11])), ("label", texts(["new"]))])).await.unwrap();
    assert_eq!(lines(stale.scan().filter("id >= 10")).await, ["10|row 10|20", "11|new|null"]);
}

#[tokio::test]
async fn a_redo_computes_a_column_only_for_fragments_that_changed() {
    let (store, stale) = table_of(3).await;
    reopen(&store).await.apply([Change::delete("id = 10"), Change::append(rows([30]))]).await.unwrap();
    store.clear_log();
    stale.apply(Change::add_column("twice", "id * 2")).await.unwrap();

    let uploads =
        store.requests().into_iter().filter(|request| request.op == Op::Put && request.path.contains("data/"));
    assert_eq!(uploads.map(|request| request.path).collect::<BTreeSet<_>>().len(), 3 + 1);
    assert_eq!((stale.count().await.unwrap(), stale.scan().filter("twice = id * 2").count().await.unwrap()), (30, 30));
    assert_eq!(files(stale.table(), "data/").await, data_files(&stale).into_iter().collect());
}
