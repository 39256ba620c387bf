//! Whole tables on each kind of storage, and how one gets at them.

#[cfg(feature = "azure")]
mod azurite;
#[cfg(feature = "aws")]
mod buckets;
#[cfg(all(feature = "aws", feature = "azure", feature = "gcp"))]
mod credentials;
mod disks;
mod doctor;
mod locations;
mod power_loss;
mod pylance;
#[cfg(feature = "aws")]
mod slow_buckets;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use tiltyard::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use tiltyard::arrow::datatypes::Int64Type;
use tiltyard::{CleanupPolicy, Dataset, Error, Result, Table};

fn rows(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter_with_nullable([("id", ids, true)]).unwrap()
}

/// The ids in the latest version, sorted.
async fn ids(table: &Table) -> Vec<i64> {
    let batches = Dataset::open(table.clone()).await.unwrap().scan().columns(["id"]).collect().await.unwrap();
    let mut ids: Vec<i64> =
        batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect();
    ids.sort_unstable();
    ids
}

async fn clean(table: &Table) {
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
}

/// The error in `result`, whose message must have all the `words`.
#[track_caller]
fn fails<T: Debug>(result: Result<T>, words: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert!(words.iter().all(|word| error.to_string().contains(word)), "expected {words:?} in: {error}");
    error
}
