//! Partitioned tables.

mod faults;
mod lifecycle;
mod model;

use tiltyard::arrow::array::RecordBatch;
use tiltyard::{Catalog, Change, Dataset};
use tiltyard_testkit::FaultyStore;

use super::{batch, client, read};

/// Rows of a `day` and an `id`.
fn days(rows: impl IntoIterator<Item = [i64; 2]>) -> RecordBatch {
    let (days, ids) = rows.into_iter().map(|[day, id]| (day, id)).unzip();
    batch([("day", days), ("id", ids)])
}

async fn create(catalog: &Catalog, name: &str, rows: RecordBatch) -> tiltyard::Result<Dataset> {
    let table = catalog.plan_partitioned(name).await?;
    Ok(Dataset::write(table, [Change::partition_by(["day"]), Change::append(rows)]).await?.0)
}

/// A catalog whose table `events` has the id 1 on day 1, and the id 2 on day 2.
async fn with_events() -> (FaultyStore, Catalog, Dataset) {
    let store = FaultyStore::in_memory();
    let catalog = client(&store).await;
    let events = create(&catalog, "events", days([[1, 1], [2, 2]])).await.unwrap();
    (store, catalog, events)
}

/// As a new client sees them.
async fn events_in(store: &FaultyStore) -> Vec<Vec<i64>> {
    read(&client(store).await.dataset("events").await.unwrap()).await
}
