//! Beside other writers, and writers that stall or die.

use std::time::Duration;

use futures::future::join_all;
use tiltyard::{Change, CleanupPolicy, Dataset, Error, Update};
use tiltyard_testkit::{Fault, FaultyStore, Gate, When};

use super::{create, days, events_in, with_events};
use crate::catalog::{client, fails, read};

/// Holds `change` up at each of its writes in turn, while `meanwhile` runs. `check` gets the store and its result.
async fn at_every_write(
    change: impl Fn() -> Change,
    meanwhile: impl AsyncFn(&FaultyStore, &Dataset),
    check: impl AsyncFn(&FaultyStore, tiltyard::Result<u64>),
) {
    for writes in 0.. {
        let (store, _, events) = with_events().await;
        let (slow, gate) = (store.sibling(), Gate::new());
        let stalled = client(&slow).await.dataset("events").await.unwrap();
        slow.inject(When::write().skip(writes).once(), Fault::Pause(gate.clone()));
        let mut write = stalled.apply(change()).into_future();
        tokio::select! {
            biased;
            () = gate.reached() => meanwhile(&store, &events).await,
            result = &mut write => return assert!(result.is_ok() && writes > 5),
        }
        gate.open();
        check(&store, write.await.map(|outcome| outcome.version)).await;
    }
}

#[tokio::test]
async fn after_a_crash_at_any_step_all_partitions_have_the_write_or_none() {
    let (before, after) = (vec![vec![1, 1], vec![2, 2]], vec![vec![2, 1], vec![3, 2]]);
    let shift = |events: &Dataset| events.update(Update::new().set("day", "day + 1")).key("shift");
    let mut outcomes = [0, 0];
    for writes in 0.. {
        let (store, ..) = with_events().await;
        let (dying, gate) = (store.sibling(), Gate::new());
        let events = client(&dying).await.dataset("events").await.unwrap();
        dying.inject(When::write().skip(writes), Fault::Pause(gate.clone()));
        tokio::select! {
            result = shift(&events).into_future() => { result.unwrap(); break; }
            () = gate.reached() => {}
        }
        let seen = events_in(&store).await;
        assert!(seen == before || seen == after, "{seen:?}");
        outcomes[usize::from(seen == after)] += 1;
        let again = shift(&client(&store).await.dataset("events").await.unwrap()).await.unwrap();
        assert_eq!((again.already_applied, &events_in(&store).await), (seen == after, &after));
    }
    assert!(outcomes[0] > 0 && outcomes[1] > 0);
}

#[tokio::test]
async fn upserts_of_one_key_into_different_partitions_leave_one_row() {
    let upsert = |day| Change::merge(days([[day, 7]]), tiltyard::Merge::on(["id"]));
    at_every_write(
        || upsert(3),
        async |_, events| _ = events.apply(upsert(4)).await.unwrap(),
        async |store, version| {
            let day = if version.unwrap() == 3 { 3 } else { 4 };
            assert_eq!(events_in(store).await, [[1, 1], [2, 2], [day, 7]]);
        },
    )
    .await;
}

#[tokio::test]
async fn a_new_partition_gets_a_column_that_is_added_meanwhile() {
    at_every_write(
        || Change::append(days([[3, 3]])),
        async |_, events| _ = events.apply(Change::add_column("twice", "id * 2")).await.unwrap(),
        async |store, version| {
            let events = client(store).await.dataset("events").await.unwrap();
            let computed = events.scan().filter("twice = id * 2").count().await.unwrap();
            assert_eq!((events.count().await.unwrap(), computed), (3, if version.unwrap() == 2 { 3 } else { 2 }));
            events.validate().await.unwrap();
        },
    )
    .await;
}

#[tokio::test]
async fn a_write_outlasts_compaction_cleanup_and_a_new_spec() {
    at_every_write(
        || Change::update(Update::new().set("day", "5").filter("id = 1")),
        async |_, events| {
            events.append(days([[1, 3]])).await.unwrap();
            events.apply(Change::partition_by(["bucket(2, id)"])).await.unwrap();
            events.compact().await.unwrap();
            events.table().cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
        },
        async |store, version| {
            assert!(matches!(version, Ok(_) | Err(Error::OutcomeUnknown { .. })), "{version:?}");
            assert_eq!(events_in(store).await, [[1, 3], [2, 2], [5, 1]]);
        },
    )
    .await;
}

#[tokio::test]
async fn a_stalled_write_never_reaches_a_table_that_was_created_again() {
    at_every_write(
        || Change::append(days([[1, 8], [3, 8]])),
        async |store, _| {
            let catalog = client(store).await;
            catalog.drop_table("events").await.unwrap();
            create(&catalog, "events", days([[1, 9]])).await.unwrap();
        },
        async |store, _| {
            assert_eq!(events_in(store).await, [[1, 9]]);
            client(store).await.dataset("events").await.unwrap().append(days([[3, 9]])).await.unwrap();
            assert_eq!(events_in(store).await, [[1, 9], [3, 9]]);
        },
    )
    .await;
}

#[tokio::test]
async fn a_stalled_drop_leaves_a_later_table_whole() {
    for requests in (0..).step_by(7) {
        let (store, catalog, _) = with_events().await;
        let (slow, gate) = (store.sibling(), Gate::new());
        let stalled = client(&slow).await.dataset("events").await.unwrap();
        slow.inject(When::any().skip(requests).once(), Fault::Pause(gate.clone()));
        let known = stalled.snapshot();
        let mut dropping = std::pin::pin!(stalled.table().drop_table_of(&known));
        tokio::select! {
            biased;
            () = gate.reached() => {}
            result = &mut dropping => return result.unwrap(),
        }
        catalog.drop_table("events").await.ok();
        create(&catalog, "events", days([[1, 9], [2, 9]])).await.unwrap();
        gate.open();
        dropping.await.ok();
        assert_eq!(events_in(&store).await, [[1, 9], [2, 9]], "after {requests} requests");
    }
}

#[tokio::test]
async fn racing_creators_agree_on_the_table_and_its_partitions() {
    let store = FaultyStore::in_memory();
    store.set_latency(Duration::from_millis(5));
    let write = async |id| create(&client(&store).await, "events", days([[id % 2, id], [2, id]])).await.unwrap();
    let events = join_all((0..6).map(write)).await.remove(0);
    assert_eq!(events.refresh().await.unwrap(), 6);
    assert_eq!(Vec::from_iter(events.partitions().await.unwrap().iter().map(|it| it.rows)), [3, 3, 6]);
}

#[tokio::test]
async fn an_old_handle_reads_nothing_of_a_later_table() {
    let (_, catalog, events) = with_events().await;
    catalog.drop_table("events").await.unwrap();
    let later = create(&catalog, "events", days([[1, 9]])).await.unwrap();
    fails(events.count().await, "dropped");
    fails(events.delete("true").await, "dropped");
    assert_eq!(read(&later).await, [[1, 9]]);
}

#[tokio::test]
async fn a_serializable_transaction_notices_a_new_partition_that_it_would_have_read() {
    let (_, catalog, events) = with_events().await;
    for (rival, runs) in [([0, 5], 1), ([4, 5], 2)] {
        let mut count = 0;
        let transaction = catalog.run(|transaction| {
            count += 1;
            let (events, is_first) = (events.clone(), count == 1);
            async move {
                let seen = transaction.table("events").await?.scan().filter("day > 1").count().await?;
                if is_first {
                    events.append(days([rival])).await?;
                }
                transaction.append("totals", days([[0, seen as i64]])).await
            }
        });
        transaction.await.unwrap();
        assert_eq!(count, runs);
    }
    assert_eq!(read(&catalog.dataset("totals").await.unwrap()).await, [[0, 1], [0, 2]]);
}
