//! Updates, upserts, and several changes as one version.

use std::sync::Arc;

use tiltyard_table::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StructArray};
use tiltyard_table::{Change, Dataset, Update};
use tiltyard_testkit::FaultyStore;

use crate::support::*;

async fn table_with(rows: RecordBatch) -> Dataset {
    Dataset::create(table_in(&FaultyStore::in_memory()), rows).await.unwrap()
}

#[tokio::test]
async fn an_update_sees_each_row_as_it_was() {
    let dataset = table_with(batch([("a", numbers([1, 2, 3])), ("b", numbers([10, 20, 30]))])).await;
    let swapped = dataset.update(Update::new().set("a", "b").set("b", "a").filter("a != 2")).await.unwrap();
    assert_eq!(swapped.rows.updated, 2);
    assert_eq!(lines(dataset.scan()).await, ["2|20", "10|1", "30|3"]);

    dataset.update(Update::new().set("b", "NULL")).await.unwrap();
    assert_eq!(lines(dataset.scan()).await, ["2|null", "10|null", "30|null"]);
    assert_eq!(fragment_count(&dataset), 1, "fragments with no row left are gone");
    assert_eq!(dataset.update(Update::new().set("a", "0").filter("b = 1")).await.unwrap().rows.updated, 0);
}

#[tokio::test]
async fn a_delete_leaves_rows_for_which_the_filter_is_null() {
    let dataset = table_with(batch([("a", Arc::new(Int64Array::from(vec![Some(1), None, Some(3)])))])).await;
    dataset.delete("NOT (a = 1)").await.unwrap();
    assert_eq!(lines(dataset.scan()).await, ["1", "null"]);
    assert_eq!(dataset.delete("true").await.unwrap().rows.deleted, 2);
    assert_eq!((dataset.count().await.unwrap(), fragment_count(&dataset)), (0, 0));
}

#[tokio::test]
async fn an_upsert_matches_on_all_its_keys() {
    let stock = |shops: &[&str], items: &[i64], left: &[i64]| {
        batch([("shop", texts(shops)), ("item", numbers(items.to_vec())), ("left", numbers(left.to_vec()))])
    };
    let dataset = table_with(stock(&["a", "a", "b"], &[1, 2, 1], &[5, 5, 5])).await;
    let outcome = dataset.upsert(stock(&["b", "a"], &[2, 2], &[7, 8]), ["shop", "item"]).await.unwrap();
    assert_eq!((outcome.rows.inserted, outcome.rows.updated), (1, 1));
    assert_eq!(lines(dataset.scan()).await, ["a|1|5", "b|1|5", "b|2|7", "a|2|8"]);
}

#[tokio::test]
async fn an_upsert_keeps_the_columns_it_lacks_and_replaces_every_match() {
    let old = batch([("id", numbers([1, 2, 2])), ("text", texts(["x", "y", "z"])), ("n", numbers([0, 0, 0]))]);
    let dataset = table_with(old).await;
    let outcome = dataset.upsert(batch([("n", numbers([7, 8])), ("id", numbers([3, 2]))]), ["id"]).await.unwrap();
    assert_eq!((outcome.rows.inserted, outcome.rows.updated), (1, 2));
    assert_eq!(lines(dataset.scan()).await, ["1|x|0", "3|null|7", "2|y|8", "2|z|8"]);
    assert_eq!(files(dataset.table(), "data/").await.len(), 2);
}

#[tokio::test]
async fn a_masked_upsert_keeps_what_a_rival_has_just_written() {
    let store = FaultyStore::in_memory();
    let old = batch([("id", numbers([1, 2])), ("a", numbers([0, 0])), ("b", numbers([0, 0]))]);
    let dataset = Dataset::create(table_in(&store), old).await.unwrap();
    let given = |rows: [Option<bool>; 2]| Arc::new(BooleanArray::from(rows.to_vec())) as ArrayRef;
    let mask = StructArray::from(batch([("a", given([Some(true), None])), ("b", given([None, Some(true)]))]));
    let new = batch([("id", numbers([1, 2])), ("a", numbers([7, 7])), ("b", numbers([8, 8])), ("m", Arc::new(mask))]);
    refused(dataset.apply(Change::upsert_masked(new.clone(), ["id"], Some("a"))).await, &["`a`", "mask"]);

    reopen(&store).await.update(Update::new().set("a", "5").set("b", "6")).await.unwrap();
    dataset.apply(Change::upsert_masked(new, ["id"], Some("m"))).await.unwrap();
    assert_eq!(lines(dataset.scan()).await, ["1|7|6", "2|5|8"]);
    assert_eq!(files(dataset.table(), "data/").await.len(), 3, "the rows that were set aside are gone");
}

#[tokio::test]
async fn an_upsert_does_not_match_deleted_rows_or_null_keys() {
    let dataset = table_with(batch([("id", Arc::new(Int64Array::from(vec![None, Some(1)])))])).await;
    dataset.delete("id = 1").await.unwrap();
    assert_eq!(dataset.upsert(batch([("id", numbers([0, 1]))]), ["id"]).await.unwrap().rows.inserted, 2);
    assert_eq!(lines(dataset.scan()).await, ["null", "0", "1"]);
}

#[tokio::test]
async fn later_changes_of_one_version_see_the_earlier_ones() {
    let (_, dataset) = table_of(1).await;
    let changes = [
        Change::append(rows(10..13)),
        Change::delete("id BETWEEN 1 AND 10"),
        Change::update(Update::new().set("text", "upper(text)").filter("id < 12")),
        Change::upsert(batch([("id", numbers([11, 5])), ("text", texts(["a", "b"]))]), ["id"]),
    ];
    let outcome = dataset.apply(changes).await.unwrap();
    assert_eq!((outcome.version, outcome.rows.inserted, outcome.rows.updated, outcome.rows.deleted), (2, 4, 3, 10));
    assert_eq!(lines(dataset.scan()).await, ["12|row 12", "0|ROW 0", "11|a", "5|b"]);
    dataset.validate().await.unwrap();
    assert_eq!(files(dataset.table(), "data/").await.len(), 4, "the first version's file, and three new ones");
}

#[tokio::test]
async fn rows_and_columns_can_change_in_the_version_that_creates_a_table() {
    let changes = [
        Change::create(rows(0..3)),
        Change::delete("id = 1"),
        Change::add_column("twice", "id * 2"),
        Change::drop_column("text"),
        Change::append(batch([("id", numbers([9]))])),
    ];
    let (dataset, outcome) = Dataset::write(table_in(&FaultyStore::in_memory()), changes).await.unwrap();
    assert_eq!((outcome.version, lines(dataset.scan()).await), (1, vec!["0|0".into(), "2|4".into(), "9|null".into()]));
    dataset.validate().await.unwrap();
}
