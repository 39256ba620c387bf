//! Writers that die, stall, lose replies, or are overtaken by one that goes around the catalog.

use std::time::Duration;

use tiltyard::{Catalog, CleanupPolicy, Dataset, Error, Options, Resolution, Storage, Table};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, Request, When};

use super::{ROOT, append_to_both, client, ids, names, rows, with_two_tables};

fn folder(store: &FaultyStore, folder: &str) -> Storage {
    Options::new().object_store(store.inner()).storage(format!("{ROOT}/{folder}")).unwrap()
}

/// The version that a reader by path sees.
async fn in_place(store: &FaultyStore, name: &str) -> u64 {
    folder(store, name).latest_version().await.unwrap().unwrap_or(0)
}

fn manifest_write(folder: &str) -> When<Request> {
    When::op(Op::Put).path(format!("{folder}/_versions/")).create_only()
}

/// Runs `meanwhile` while a new client's transaction on `a` and `b` waits to send a request.
async fn stalled(
    store: &FaultyStore,
    when: When<Request>,
    meanwhile: impl Future<Output = ()>,
) -> tiltyard::Result<()> {
    let (slow, gate) = (store.sibling(), Gate::new());
    slow.inject(when.once(), Fault::Pause(gate.clone()));
    let others = async {
        gate.reached().await;
        meanwhile.await;
        gate.open();
    };
    tokio::join!(async { append_to_both(&client(&slow).await, 1).await }, others).0
}

async fn assert_both_hold(catalog: &Catalog, expected: &[i64]) {
    assert_eq!((&*ids(catalog, "a").await, &*ids(catalog, "b").await), (expected, expected));
}

#[tokio::test]
async fn after_a_crash_at_any_step_the_next_client_sees_all_or_nothing() {
    let mut completed_by_next = 0;
    for writes in 0.. {
        let (store, _) = with_two_tables().await;
        let (dying, gate) = (store.sibling(), Gate::new());
        dying.inject(When::write().skip(writes), Fault::Pause(gate.clone()));
        let transaction = |catalog: Catalog| {
            catalog.transaction().append("a", rows([1])).delete("b", "true").append("new", rows([1])).key("k")
        };
        tokio::select! {
            result = transaction(client(&dying).await).into_future() => {
                result.unwrap();
                break;
            }
            () = gate.reached() => {}
        }

        let by_path = async || {
            [in_place(&store, "a.lance").await, in_place(&store, "b.lance").await, in_place(&store, "new.lance").await]
        };
        let (is_decided, at_crash) = (in_place(&store, "__manifest").await == 2, by_path().await);
        let next = client(&store).await;
        let (tables, versions) = if is_decided { (3, [2, 2, 1]) } else { (2, [1, 1, 0]) };
        assert!(is_decided || at_crash == versions, "a manifest came before the commit point, at write {writes}");
        assert_eq!((names(&next, "").await.len(), by_path().await), (tables, versions), "at write {writes}");
        completed_by_next += usize::from(at_crash != versions);

        let outcomes = transaction(next.clone()).await.unwrap();
        assert!(outcomes.iter().all(|outcome| outcome.already_applied == is_decided));
        assert_eq!((ids(&next, "a").await, ids(&next, "b").await), (vec![0, 1], vec![]));
    }
    assert!(completed_by_next >= 3);
}

#[tokio::test]
async fn readers_see_a_decided_transaction_even_if_they_cannot_write() {
    let (store, earlier) = with_two_tables().await;
    let read_only = store.sibling();
    read_only.inject(When::write(), Fault::PermissionDenied);
    let read = async {
        assert_both_hold(&client(&read_only).await, &[0, 1]).await;
        assert_eq!(in_place(&store, "b.lance").await, 1);
        assert_both_hold(&earlier, &[0, 1]).await;
    };
    stalled(&store, manifest_write("b.lance"), read).await.unwrap();
}

#[tokio::test]
async fn whatever_becomes_of_a_write_of_a_manifest_the_transaction_lands_once() {
    let (store, catalog) = with_two_tables().await;
    let mut expected = vec![0];
    for folder in ["__manifest", "b.lance"] {
        for fault in [Fault::FailBefore, Fault::FailAfter, Fault::StoredThenAlreadyExists, Fault::LandLater] {
            let struck = store.inject(manifest_write(folder).once(), fault);
            expected.push(expected.len() as i64);
            append_to_both(&catalog, expected.len() as i64 - 1).await.unwrap();
            store.land_delayed().await;
            assert_eq!(struck.hits(), 1);
            assert_both_hold(&client(&store).await, &expected).await;
        }
    }
}

#[tokio::test]
async fn a_stalled_writer_cannot_take_a_version_that_was_retired_and_cleaned_up() {
    let (store, catalog) = with_two_tables().await;
    catalog.table("a").await.unwrap().create_tag("spared", 1).await.unwrap();
    let overtake = async {
        for id in [2, 3] {
            append_to_both(&catalog, id).await.unwrap();
        }
        catalog.transaction().append("other", rows([0])).await.unwrap();
        for table in [catalog.table("a").await.unwrap(), Table::new(folder(&store, "__manifest"))] {
            table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
        }
    };
    stalled(&store, manifest_write("__manifest"), overtake).await.unwrap();
    assert_both_hold(&catalog, &[0, 1, 2, 3]).await;
    assert_eq!(catalog.table("a").await.unwrap().versions().await.unwrap(), [1, 3, 4]);
}

#[tokio::test]
async fn a_table_that_leaves_before_the_commit_point_fails_the_whole() {
    let (store, catalog) = with_two_tables().await;
    let leave = async { drop(catalog.deregister_table("b").await.unwrap()) };
    super::fails(stalled(&store, manifest_write("__manifest"), leave).await, "table b not found");
    assert_eq!((ids(&catalog, "a").await, in_place(&store, "b.lance").await), (vec![0], 1));
}

async fn go_around(store: &FaultyStore) {
    Dataset::open(Table::new(folder(store, "b.lance"))).await.unwrap().append(rows([9])).await.unwrap();
}

#[tokio::test]
async fn a_writer_that_goes_around_the_catalog_is_rebased_over_before_or_after_the_commit_point() {
    let (store, catalog) = with_two_tables().await;
    stalled(&store, When::op(Op::Put).path("b.lance/_versions/"), go_around(&store)).await.unwrap();
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![0, 1], vec![0, 1, 9]));

    let (store, catalog) = with_two_tables().await;
    stalled(&store, manifest_write("b.lance"), go_around(&store)).await.unwrap();
    append_to_both(&catalog, 2).await.unwrap();
    assert_eq!((ids(&catalog, "a").await, ids(&catalog, "b").await), (vec![0, 1, 2], vec![0, 1, 2, 9]));
}

#[tokio::test]
async fn a_transaction_whose_commit_point_is_held_up_is_pending_even_if_its_slot_is_taken() {
    let (store, catalog) = with_two_tables().await;
    let b = catalog.table("b").await.unwrap();
    let resolve = async || b.resolve(Default::default(), 2).await.unwrap();
    let meanwhile = async {
        go_around(&store).await;
        assert_eq!(resolve().await, Resolution::Pending);
    };
    stalled(&store, manifest_write("__manifest"), meanwhile).await.unwrap();
    assert_eq!((ids(&catalog, "b").await, resolve().await), (vec![0, 1, 9], Resolution::NotCommitted));
}

#[tokio::test]
async fn cancelling_the_leader_of_a_shared_commit_does_not_fail_the_others() {
    let (store, catalog) = with_two_tables().await;
    let gate = Gate::new();
    store.inject(manifest_write("__manifest").once(), Fault::PauseAfter(gate.clone()));
    for name in ["x", "y", "z"] {
        client(&store.sibling()).await.create_namespace(name).await.unwrap();
    }
    let mut drops: Vec<_> = ["x", "y", "z"].map(|name| Box::pin(catalog.drop_namespace(name))).into();
    tokio::select! {
        _ = futures::future::join_all(&mut drops) => panic!("the gate is closed"),
        () = gate.reached() => {}
    }
    drop(drops.remove(0));
    gate.open();
    futures::future::try_join_all(drops).await.unwrap();
    assert_eq!((in_place(&store, "__manifest").await, catalog.list_namespaces("").await.unwrap()), (5, vec![]));
}

#[tokio::test]
async fn a_plain_folder_stays_when_its_removal_fails() {
    let (store, catalog) = with_two_tables().await;
    Dataset::create(Table::new(folder(&store, "plain.lance")), rows([0])).await.unwrap();
    store.inject(manifest_write("__manifest"), Fault::PermissionDenied);
    assert!(matches!(catalog.drop_table("plain").await, Err(Error::Denied(_))));
    assert_eq!(names(&catalog, "").await, ["a", "b", "plain"]);
}
