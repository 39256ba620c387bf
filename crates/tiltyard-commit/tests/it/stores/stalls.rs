//! Clients of a manifest store, or of a lock, that stop at the worst moment and go on later.

use std::sync::Arc;
use std::time::Duration;

use tiltyard_commit::{ConditionalPut, MemoryStore, Snapshot, StoreHandler, Subject, snapshot_together};
use tiltyard_testkit::{Fault, Gate, Op, When};
use tokio::task::JoinHandle;

use crate::kit::{Client, NotingLock, append, appending, clean, create, files, manifest_write, rows, slot};

/// A table that holds `first`.
async fn created() -> (Client, Snapshot) {
    let client = Client::new().with_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    let first = create(&client, "first").await.unwrap().snapshot;
    (client, first)
}

/// Reserves the version after `base`, and dies.
async fn abandon(client: &Client, base: &Snapshot) {
    let writer = client.other();
    writer.stall(Fault::Pause, appending(&writer, base, "abandoned")).await.commit.abort();
}

/// A reader that has found an abandoned commit and is about to put its manifest in place.
async fn stalled_finalizer(client: &Client) -> (Gate, JoinHandle<()>) {
    let (reader, gate) = (client.other(), Gate::new());
    reader.store.inject(manifest_write().once(), Fault::Pause(gate.clone()));
    let reading = tokio::spawn(async move { drop(reader.latest_if_exists().await.unwrap()) });
    gate.reached().await;
    (gate, reading)
}

#[tokio::test(start_paused = true)]
async fn a_late_finalizer_does_not_bring_a_dropped_table_back() {
    let (client, first) = created().await;
    abandon(&client, &first).await;
    let (gate, reading) = stalled_finalizer(&client).await;
    client.drop_table().await.unwrap();
    gate.open();
    reading.await.unwrap();

    assert!(client.other().latest().await.unwrap_err().is_not_found(Subject::Table));
    assert_eq!(files(&client, "_versions").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_late_finalizer_leaves_no_version_in_the_next_table() {
    let (client, first) = created().await;
    abandon(&client, &first).await;
    let (gate, reading) = stalled_finalizer(&client).await;
    client.drop_table().await.unwrap();
    create(&client, "anew").await.unwrap();
    gate.open();
    reading.await.unwrap();

    assert_eq!(append(&client.other(), "more").await.unwrap().version, 2);
    assert_eq!(rows(&client.other()).await, ["anew", "more"]);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_lands_in_the_middle_of_a_drop_leaves_no_table() {
    let (client, first) = created().await;
    abandon(&client, &first).await;
    let (gate, reading) = stalled_finalizer(&client).await;
    let (dropper, removal) = (client.other(), Gate::new());
    dropper.store.inject(When::op(Op::Delete).path("_transactions/"), Fault::Pause(removal.clone()));
    let dropping = tokio::spawn(async move { dropper.drop_table().await });
    removal.reached().await;
    gate.open();
    reading.await.unwrap();
    removal.open();
    dropping.await.unwrap().unwrap();

    assert!(client.other().latest().await.unwrap_err().is_not_found(Subject::Table));
}

#[tokio::test(start_paused = true)]
async fn a_late_finalizer_keeps_a_version_whose_predecessor_was_cleaned_up() {
    let (client, first) = created().await;
    abandon(&client, &first).await;
    let (gate, reading) = stalled_finalizer(&client).await;
    clean(&client).await;
    gate.open();
    reading.await.unwrap();

    assert_eq!(client.versions().await.unwrap(), [2]);
    assert_eq!(rows(&client.other()).await, ["first", "abandoned"]);
}

#[tokio::test(start_paused = true)]
async fn a_reservation_gives_way_to_a_writer_that_goes_around_the_store() {
    let (client, first) = created().await;
    let stalled = client.stall(Fault::Pause, appending(&client, &first, "ours")).await;
    let plain = client.other().with_handler(Arc::new(ConditionalPut));
    assert_eq!(append(&plain, "theirs").await.unwrap().version, 2);

    assert_eq!(stalled.resume().await.unwrap().version, 3);
    assert_eq!(rows(&plain).await, ["first", "theirs", "ours"]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_does_not_split_another_programs_commit() {
    let (tables, gate) = ([Client::created().await, Client::created().await], Gate::new());
    tables[0].0.store.inject(When::op(Op::List).skip(1).once(), Fault::Pause(gate.clone()));
    let handles = tables.each_ref().map(|(client, _)| client.table.clone());
    let reading = tokio::spawn(async move { snapshot_together(&handles).await });
    gate.reached().await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    for (client, first) in &tables {
        let mut foreign = first.manifest().clone();
        foreign.version = 2;
        client.storage().write(&slot(client, 2), foreign.encode().unwrap()).await.unwrap();
    }
    gate.open();

    let snapshots = reading.await.unwrap().unwrap();
    assert_eq!((snapshots[0].version(), snapshots[1].version()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_ran_out_replaces_nothing_where_writes_can_be_create_only() {
    let (client, first) = Client::created().await;
    // Two locks that know nothing of each other are one lock whose lease has run out.
    let [paused, next] = [(); 2].map(|()| client.other().with_handler(NotingLock::default().handler()));
    let stalled = paused.stall(Fault::Pause, appending(&paused, &first, "paused")).await;
    assert_eq!(append(&next, "next").await.unwrap().version, 2);

    assert_eq!(stalled.resume().await.unwrap().version, 3);
    assert_eq!(rows(&client).await, ["first", "next", "paused"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_commit_costs_no_more_requests_where_create_only_writes_are_known_to_work() {
    let (client, _) = created().await;
    client.storage().probe_create_only().await.unwrap();
    let mut counts = Vec::new();
    append(&client, "second").await.unwrap();
    for latency in [5, 300] {
        let base = client.latest().await.unwrap();
        client.store.set_latency(Duration::from_millis(latency));
        let count = || [Op::Get, Op::Head, Op::List].map(|op| client.sent(op).len());
        let before = count();
        client.commit(appending(&client, &base, &latency.to_string())).await.unwrap();
        counts.push([0, 1, 2].map(|kind| count()[kind] - before[kind]));
    }
    assert_eq!(counts[1], counts[0]);
}
