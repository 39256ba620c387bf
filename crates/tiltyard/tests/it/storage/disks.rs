//! A table's whole life on a disk without hard links, and writes that are given up halfway.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;
use tiltyard::LocalStore;
use tiltyard::arrow::array::{ArrayRef, AsArray, FixedSizeListArray, Int64Array, RecordBatch};
use tiltyard::arrow::datatypes::{Float32Type, Int64Type};
use tiltyard::{BTree, Dataset, Metric, Options, Table, Verify};
use tiltyard_local::faults::Call;
use tiltyard_testkit::{Fault, FaultyStore, Gate, When, exfat_dir};

use super::{clean, ids, rows};

fn points(points: &[(i64, [f32; 2])]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(points.iter().map(|point| point.0)));
    let vectors = points.iter().map(|point| Some(point.1.map(Some)));
    let vectors: ArrayRef = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 2));
    RecordBatch::try_from_iter([("id", ids), ("vector", vectors)]).unwrap()
}

async fn live_a_whole_life(folder: &Path, store: LocalStore) {
    let table = || Table::new(store.clone().storage(folder.join("t")).unwrap());
    let open = async || Dataset::open(table()).await.unwrap();
    Dataset::create(table(), points(&[(0, [6.0, 8.0]), (1, [3.0, 4.0])])).await.unwrap();
    let nearest = open().await.scan().nearest("vector", &[0.0, 0.0], Metric::default()).await.unwrap();
    assert_eq!(nearest["id"].as_primitive::<Int64Type>().values(), &[1, 0]);
    assert_eq!(nearest["_distance"].as_primitive::<Float32Type>().values(), &[25.0, 100.0]);

    try_join_all((2..10).map(async |id| open().await.append(points(&[(id, [0.0; 2])])).await)).await.unwrap();
    let dataset = open().await;
    dataset.table().create_tag("First", 1).await.unwrap();
    dataset.delete("id = 0").await.unwrap();
    dataset.compact().await.unwrap();
    dataset.create_index(BTree::on("id")).await.unwrap();
    clean(&table()).await;

    assert_eq!(ids(&table()).await, Vec::from_iter(1..10));
    assert_eq!(open().await.scan().filter("id = 5").count().await.unwrap(), 1);
    assert_eq!(open().await.checkout("First").await.unwrap().count().await.unwrap(), 2);
    assert_eq!(Verify::new(table()).await.unwrap().problems, []);
    table().drop_table().await.unwrap();
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn everything_works_with_plain_renames_only() {
    let store = LocalStore::new().with_sync(false).with_fault(|call, _| match call {
        Call::HardLink | Call::ExclusiveRename => Err(ErrorKind::Unsupported.into()),
        _ => Ok(()),
    });
    live_a_whole_life(tempfile::tempdir().unwrap().path(), store).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn everything_works_on_exfat() {
    live_a_whole_life(exfat_dir().path(), LocalStore::new()).await;
}

#[tokio::test]
async fn a_write_that_is_dropped_during_any_request_is_whole_or_absent() {
    let mut landed_unacknowledged = false;
    for pause in [Fault::Pause, Fault::PauseAfter] {
        for step in 0.. {
            let (store, gate) = (FaultyStore::in_memory(), Gate::new());
            let table = Options::new().object_store(store.shared()).table("mine:///t").await.unwrap();
            let dataset = Dataset::create(table.clone(), rows([1, 2])).await.unwrap();
            store.inject(When::any().skip(step).once(), pause(gate.clone()));
            let changes = [tiltyard::Change::delete("id = 1"), tiltyard::Change::append(rows([3]))];
            tokio::select! {
                biased;
                () = gate.reached() => {}
                outcome = dataset.apply(changes).into_future() => {
                    assert_eq!(outcome.unwrap().version, 2);
                    break;
                }
            }
            gate.open();

            dataset.append(rows([4])).await.unwrap();
            let found = ids(&table).await;
            assert!(found == [1, 2, 4] || found == [2, 3, 4], "step {step}: {found:?}");
            landed_unacknowledged |= found == [2, 3, 4];
        }
    }
    assert!(landed_unacknowledged);
}
