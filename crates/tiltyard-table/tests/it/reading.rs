//! Scans, counts and nearest neighbours.

use std::sync::Arc;

use tiltyard_table::arrow::array::{Array, DictionaryArray, FixedSizeListArray, Int8Array, ListArray, StructArray};
use tiltyard_table::arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use tiltyard_table::{Dataset, FileVersion, Metric};
use tiltyard_testkit::{Fault, FaultyStore, Op, When};

use crate::support::*;

#[tokio::test]
async fn projection_filter_and_limit_combine() {
    let (_, dataset) = table_of(3).await;
    dataset.delete("id = 12").await.unwrap();
    let scan = dataset.scan().columns(["text", "id"]).filter("id % 4 = 0").limit(4);
    assert_eq!(lines(scan.clone()).await, ["row 0|0", "row 4|4", "row 8|8", "row 16|16"]);
    assert_eq!((scan.count().await.unwrap(), scan.limit(100).count().await.unwrap()), (4, 7));
    assert_eq!(lines(dataset.scan().columns(["text"]).filter("id > 28")).await, ["row 29"]);
    assert_eq!(read(dataset.scan().columns([""; 0])).await.num_rows(), 29);
    for nothing in [dataset.scan().limit(0), dataset.scan().filter("false"), dataset.scan().filter("id = NULL")] {
        assert_eq!((nothing.collect().await.unwrap().len(), nothing.count().await.unwrap()), (0, 0));
    }
}

#[tokio::test]
async fn workers_can_share_a_scan_by_fragment() {
    let (_, dataset) = table_of(3).await;
    assert_eq!(dataset.scan().fragments(dataset.fragment_ids()).count().await.unwrap(), 30);
    let share = dataset.scan().fragments([2, 0]);
    assert_eq!((share.count().await.unwrap(), ids(share.filter("id % 10 = 1")).await), (20, vec![1, 21]));
    refused(dataset.scan().fragments([1, 3]).collect().await, &["no fragment 3"]);
}

#[tokio::test]
async fn long_fragments_are_read_in_order_in_every_file_version() {
    for version in [FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_1, FileVersion::V2_2] {
        let write = Dataset::create(table_in(&FaultyStore::in_memory()), rows(0..30_000));
        let dataset = write.file_version(version).max_rows_per_file(25_000).await.unwrap();
        dataset.delete("id % 7 = 0 OR id BETWEEN 100 AND 9000").await.unwrap();
        let live = (0..30_000).filter(|id| id % 7 != 0 && !(100..=9000).contains(id));
        assert!(read(dataset.scan()).await == rows(live.clone()), "{version}");
        assert!(
            read(dataset.scan().filter("id % 1000 = 1")).await == rows(live.filter(|id| id % 1000 == 1)),
            "{version}"
        );
    }
}

#[tokio::test]
async fn a_dictionary_that_uses_every_key_can_also_have_nulls() {
    let keys = Int8Array::from_iter((0..=i8::MAX).map(Some).chain([None]));
    let rows = batch([("code", Arc::new(DictionaryArray::new(keys, texts((0..128).map(|n| n.to_string())))))]);
    for version in [FileVersion::V2_1, FileVersion::V2_2] {
        let write = Dataset::create(table_in(&FaultyStore::in_memory()), vec![rows.clone(); 2]).file_version(version);
        assert_eq!(lines(write.await.unwrap().scan()).await, [lines_of(&rows), lines_of(&rows)].concat());
    }
}

#[tokio::test]
async fn a_field_of_a_null_struct_is_null() {
    let fields = vec![Field::new("x", DataType::Int64, false)];
    let points = StructArray::new(fields.into(), vec![numbers([1, 2, 3])], Some(vec![true, false, true].into()));
    let dataset =
        Dataset::create(table_in(&FaultyStore::in_memory()), batch([("at", Arc::new(points))])).await.unwrap();
    assert_eq!(lines(dataset.scan().columns(["at.x"])).await, ["1", "null", "3"]);
    assert_eq!(lines(dataset.scan().filter("at.x > 1")).await, ["{x: 3}"]);
}

#[tokio::test]
async fn a_refused_read_keeps_its_kind_and_is_not_remembered() {
    let store = FaultyStore::in_memory();
    let noise = (0..100_000_i64).map(|n| n.wrapping_mul(0x5851_f42d_4c95_7f2d));
    let dataset = Dataset::create(table_in(&store), batch([("id", numbers(noise))])).await.unwrap();
    for passing in [0, 1] {
        let denial = store.inject(When::op(Op::Get).path("data/").skip(passing), Fault::PermissionDenied);
        assert!(matches!(dataset.scan().collect().await, Err(tiltyard_commit::Error::Denied(_))));
        denial.remove();
    }
    assert_eq!(read(dataset.scan()).await.num_rows(), 100_000);
}

async fn vectors() -> Dataset {
    let values = [Some([1.0, 0.0]), Some([0.0, 2.0]), None, Some([3.0, 4.0]), Some([f32::NAN, 0.0]), Some([-1.0, 0.0])];
    let column =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(values.map(|v| v.map(|v| v.map(Some))), 2);
    let rows = batch([("id", numbers(0..column.len() as i64)), ("vector", Arc::new(column))]);
    Dataset::create(table_in(&FaultyStore::in_memory()), rows).max_rows_per_file(2).await.unwrap()
}

#[tokio::test]
async fn nearest_neighbours_are_exact_in_each_metric() {
    let dataset = vectors().await;
    let scan = dataset.scan().columns(["id"]);
    for (metric, expected) in [
        (Metric::L2, ["0|0.0", "5|4.0", "1|5.0", "3|20.0"]),
        (Metric::Cosine, ["0|0.0", "3|0.4", "1|1.0", "5|2.0"]),
        (Metric::Dot, ["3|-2.0", "0|0.0", "1|1.0", "5|2.0"]),
    ] {
        assert_eq!(lines_of(&scan.nearest("vector", &[1.0, 0.0], metric).await.unwrap()), expected, "{metric}");
    }
    dataset.delete("id = 0").await.unwrap();
    let found = dataset.scan().filter("id < 5").limit(1).nearest("vector", &[1.0, 0.0], Metric::L2).await.unwrap();
    assert_eq!(lines_of(&found), ["1|[0.0, 2.0]|5.0"]);
    let none = dataset.scan().filter("id > 9").nearest("vector", &[1.0, 0.0], Metric::L2).await.unwrap();
    assert_eq!((none.num_rows(), none.num_columns()), (0, 3));
}

#[tokio::test]
async fn nearest_takes_plain_lists_and_refuses_what_is_no_vector() {
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(5.0)]), None, Some([Some(1.0)])]);
    let dataset = Dataset::create(table_in(&FaultyStore::in_memory()), batch([("v", Arc::new(lists))])).await.unwrap();
    assert_eq!(lines_of(&dataset.scan().nearest("v", &[0.0], Metric::L2).await.unwrap()), ["[1.0]|1.0", "[5.0]|25.0"]);
    refused(dataset.scan().nearest("v", &[0.0, 1.0], Metric::L2).await, &["`v`", "length"]);

    let scan = vectors().await.scan();
    refused(scan.nearest("vector", &[1.0], Metric::L2).await, &["2 numbers", "has 1"]);
    refused(scan.nearest("vector", &[1.0, f32::NAN], Metric::L2).await, &["finite"]);
    refused(scan.nearest("vector", &[0.0, 0.0], Metric::Cosine).await, &["zeros"]);
    refused(scan.nearest("id", &[1.0], Metric::L2).await, &["`id`", "Int64"]);
}
