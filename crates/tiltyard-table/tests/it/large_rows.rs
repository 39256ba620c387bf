//! Large rows among tiny ones come in batches of a bounded size, however they lie and however they are stored.

use std::sync::Arc;

use futures::TryStreamExt;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tiltyard_table::arrow::array::{ArrayRef, BinaryArray, Int64Array, ListArray, RecordBatch, StructArray};
use tiltyard_table::arrow::buffer::OffsetBuffer;
use tiltyard_table::arrow::datatypes::{DataType, Field};
use tiltyard_table::{Change, Dataset, FileVersion, Scan, Update};
use tiltyard_testkit::FaultyStore;

use crate::pylance::pylance;
use crate::support::*;

const TINY: usize = 10_000;
const LARGE: usize = 180;
const LARGE_BYTES: usize = 250_000;
const MAX_BATCH_BYTES: usize = 32 << 20;

/// The bytes of each row, with the large ones after this many of the tiny ones.
fn sizes(tiny_first: usize) -> Vec<usize> {
    [vec![8; tiny_first], vec![LARGE_BYTES; LARGE], vec![8; TINY - tiny_first]].concat()
}

fn noise(sizes: &[usize]) -> ArrayRef {
    let mut bytes = vec![0; LARGE_BYTES];
    SmallRng::seed_from_u64(1).fill_bytes(&mut bytes);
    let value = |(row, size): (usize, &usize)| [&row.to_le_bytes(), &bytes[8..*size]].concat();
    Arc::new(BinaryArray::from_iter_values(sizes.iter().enumerate().map(value)))
}

/// Distinct, and next to nothing once compressed.
fn padded(sizes: &[usize]) -> ArrayRef {
    texts(sizes.iter().enumerate().map(|(row, size)| format!("{row:08}{}", " ".repeat(size - 8))))
}

/// The files hold each of the two values once.
fn repeated(sizes: &[usize]) -> ArrayRef {
    texts(sizes.iter().map(|size| "x".repeat(*size)))
}

fn lists(lengths: impl Iterator<Item = usize>, items: ArrayRef) -> ArrayRef {
    let item = Field::new_list_field(items.data_type().clone(), true);
    Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths(lengths), items, None))
}

fn nested(sizes: &[usize]) -> ArrayRef {
    Arc::new(StructArray::from(batch([("parts", lists(sizes.iter().map(|_| 1), padded(sizes)))])))
}

fn zeros(sizes: &[usize]) -> ArrayRef {
    let items = Int64Array::from(vec![0; sizes.iter().sum::<usize>() / 8]);
    lists(sizes.iter().map(|size| size / 8), Arc::new(items))
}

async fn table_with(values: &ArrayRef, version: FileVersion) -> Dataset {
    let rows = batch([("id", numbers(0..values.len() as i64)), ("value", values.clone())]);
    Dataset::create(table_in(&FaultyStore::in_memory()), rows).file_version(version).await.unwrap()
}

/// Asserts that the last column of `scan` is `expected`, whose rows have these `sizes`.
async fn assert_reads(scan: Scan, expected: &ArrayRef, sizes: &[usize], case: &str) {
    let (mut batches, mut start) = (scan.stream().await.unwrap(), 0);
    while let Some(batch) = batches.try_next().await.unwrap() {
        let (rows, values) = (batch.num_rows(), batch.columns().last().unwrap());
        let bytes: usize = sizes[start..start + rows].iter().sum();
        assert!(bytes <= MAX_BATCH_BYTES, "{case}: {bytes} bytes in the batch at row {start}");
        assert!(values == &expected.slice(start, rows), "{case}: other values in the batch at row {start}");
        start += rows;
    }
    assert_eq!(start, expected.len(), "{case}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_is_bounded_however_large_rows_are_stored() {
    let sizes = sizes(TINY);
    let kinds = [noise, padded, repeated, nested, zeros].map(|values| values(&sizes));
    for (kind, values) in kinds.iter().enumerate() {
        for version in [FileVersion::Legacy, FileVersion::V2_0, FileVersion::V2_2] {
            let dataset = table_with(values, version).await;
            assert_reads(dataset.scan(), values, &sizes, &format!("kind {kind} in {version}")).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_and_indices_are_bounded_wherever_large_rows_lie() {
    for tiny_first in [0, TINY / 2, TINY] {
        let sizes = sizes(tiny_first);
        let values = padded(&sizes);
        let dataset = table_with(&values, FileVersion::V2_1).await;
        dataset.create_index("id").await.unwrap();
        for (filter, use_indices) in [("id >= 0", true), ("id >= 0", false), ("value != ''", false)] {
            let scan = dataset.scan().filter(filter).use_indices(use_indices);
            assert_reads(scan, &values, &sizes, &format!("{filter} after {tiny_first}")).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_row_may_be_larger_than_any_batch() {
    let values = padded(&[8, 8, MAX_BATCH_BYTES + 8, 8]);
    let dataset = table_with(&values, FileVersion::V2_2).await;
    dataset.upsert(batch([("id", numbers(0..4))]), ["id"]).await.unwrap();
    assert!(read(dataset.scan().filter("id < 9")).await.column(1) == &values);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_rows_survive_being_merged_and_computed_in_parts() {
    let sizes = sizes(TINY);
    let values = padded(&sizes);
    let dataset = table_with(&values, FileVersion::V2_2).await;
    let ids: RecordBatch = batch([("id", numbers(0..sizes.len() as i64))]);
    dataset.upsert(ids, ["id"]).await.unwrap();
    assert_reads(dataset.scan(), &values, &sizes, "merged").await;

    let text = format!("repeat('x', CASE WHEN id < {TINY} THEN 8 ELSE {LARGE_BYTES} END)");
    dataset.update(Update::new().set("value", &text)).await.unwrap();
    assert_reads(dataset.scan(), &repeated(&sizes), &sizes, "updated").await;
    dataset.apply([Change::drop_column("value"), Change::add_column("more", text)]).await.unwrap();
    assert_eq!(dataset.schema().field(1).data_type(), &DataType::Utf8);
    assert_reads(dataset.scan(), &repeated(&sizes), &sizes, "added").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pylance"]
async fn an_index_of_long_keys_has_short_pages_which_pylance_reads_too() {
    let directory = tempfile::tempdir().unwrap();
    let values = padded(&sizes(TINY / 2));
    let rows = batch([("id", numbers(0..values.len() as i64)), ("value", values)]);
    let dataset = Dataset::create(local(directory.path()), rows).await.unwrap();
    dataset.create_index("value").await.unwrap();
    dataset.validate().await.unwrap();

    let filter = "value >= '00005179' AND value < '00005181'";
    assert_eq!(ids(dataset.scan().filter(filter)).await, [5179, 5180]);
    let explained = dataset.scan().filter(filter).explain().await.unwrap();
    assert!(explained.searches[0].pages >= (TINY + LARGE) / (MAX_BATCH_BYTES / LARGE_BYTES));
    let script = format!(
        r#"
        scan = table.scanner(columns=["id"], filter="{filter}")
        assert "ScalarIndexQuery" in scan.explain_plan()
        result = scan.to_table()["id"].to_pylist()
        "#
    );
    assert_eq!(pylance(&directory, &script), serde_json::json!([5179, 5180]));
}
