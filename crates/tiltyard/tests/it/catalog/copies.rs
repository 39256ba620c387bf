//! Copies of a catalog.

use std::time::Duration;

use tiltyard::{Catalog, Change, CleanupPolicy, CommitOptions, Copied, Options, Result};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, When};

use super::{append_to_both, client, fails, ids, names, rows, with_two_tables};

async fn backup(store: &FaultyStore) -> Catalog {
    Options::new().object_store(store.shared()).catalog("memory://elsewhere/backup").await.unwrap()
}

async fn copy(from: &Catalog, to: &Catalog) -> Result<Copied> {
    from.copy_to(to, &[], CommitOptions::default()).await
}

async fn both(catalog: &Catalog) -> [Vec<i64>; 2] {
    [ids(catalog, "a").await, ids(catalog, "b").await]
}

#[tokio::test]
async fn a_second_run_copies_what_is_new_and_the_copy_stands_alone_with_its_keys() {
    let ((_, catalog), store) = (with_two_tables().await, FaultyStore::in_memory());
    let keyed = |catalog: &Catalog| catalog.transaction().append("a", rows([1, 2])).key("k");
    keyed(&catalog).await.unwrap();
    let copy_of = backup(&store).await;
    assert_eq!(copy(&catalog, &copy_of).await.unwrap().files, 3);
    assert_eq!(copy(&catalog, &copy_of).await.unwrap().updated, []);

    catalog.transaction().delete("a", "id = 1").await.unwrap();
    catalog.drop_table("b").await.unwrap();
    let again = copy(&catalog, &copy_of).await.unwrap();
    assert_eq!((again.files, again.updated.len(), again.only_in_copy), (1, 1, vec!["b".parse().unwrap()]));
    catalog.drop_table("a").await.unwrap();
    let alone = backup(&store).await;
    alone.table("a").await.unwrap().cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
    assert!(keyed(&alone).await.unwrap()[0].already_applied);
    assert_eq!(both(&alone).await, [vec![0, 2], vec![0]]);
}

#[tokio::test]
async fn a_copy_that_is_killed_at_any_step_shows_all_or_nothing_and_resumes() {
    let (_, catalog) = with_two_tables().await;
    append_to_both(&catalog, 1).await.unwrap();
    let mut resumed = Vec::new();
    for writes in 0.. {
        let (store, gate) = (FaultyStore::in_memory(), Gate::new());
        let dying = store.sibling();
        dying.inject(When::write().skip(writes), Fault::Pause(gate.clone()));
        tokio::select! {
            result = async { copy(&catalog, &backup(&dying).await).await } => {
                result.unwrap();
                break;
            }
            () = gate.reached() => {}
        }
        let next = backup(&store).await;
        assert_ne!(names(&next, "").await.len(), 1, "at write {writes}");
        resumed.push(copy(&catalog, &next).await.unwrap().files);
        assert_eq!(both(&next).await, [[0, 1], [0, 1]]);
    }
    resumed.dedup();
    assert_eq!(resumed, [4, 3, 2, 1, 0]);
}

#[tokio::test]
async fn cleanup_spares_the_state_that_a_stalled_copy_has_chosen() {
    let ((store, catalog), gate) = (with_two_tables().await, Gate::new());
    let (slow, copy_of) = (store.sibling(), backup(&FaultyStore::in_memory()).await);
    slow.inject(When::op(Op::Get).path("b.lance/data/"), Fault::Pause(gate.clone()));
    let others = async {
        gate.reached().await;
        catalog
            .transaction()
            .apply("a", Change::overwrite(rows([1])))
            .apply("b", Change::overwrite(rows([1])))
            .await
            .unwrap();
        catalog.table("b").await.unwrap().cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
        gate.open();
    };
    tokio::join!(async { copy(&client(&slow).await, &copy_of).await.unwrap() }, others);
    assert_eq!(both(&copy_of).await, [[0], [0]]);
}

#[tokio::test]
async fn a_table_that_was_made_again_is_copied_again() {
    let ((_, catalog), copy_of) = (with_two_tables().await, backup(&FaultyStore::in_memory()).await);
    copy(&catalog, &copy_of).await.unwrap();
    catalog.drop_table("b").await.unwrap();
    catalog.transaction().append("b", rows([5])).await.unwrap();
    copy(&catalog, &copy_of).await.unwrap();
    assert_eq!(both(&copy_of).await, [[0], [5]]);
}

#[tokio::test]
async fn nothing_but_an_unchanged_copy_is_replaced() {
    let ((_, catalog), copy_of) = (with_two_tables().await, backup(&FaultyStore::in_memory()).await);
    fails(copy(&catalog, &catalog).await, "is no copy");
    copy(&catalog, &copy_of).await.unwrap();
    fails(copy(&copy_of, &catalog).await, "is no copy");
    copy_of.transaction().append("b", rows([9])).await.unwrap();
    append_to_both(&catalog, 1).await.unwrap();
    fails(copy(&catalog, &copy_of).await, "table b has been changed");
    assert_eq!(both(&copy_of).await, [vec![0], vec![0, 9]]);
}

#[tokio::test]
async fn files_that_a_restore_brings_back_outlast_a_cleanup_of_the_copy() {
    let ((_, catalog), store, gate) = (with_two_tables().await, FaultyStore::in_memory(), Gate::new());
    let (copy_of, slow) = (backup(&store).await, store.sibling());
    catalog.create_tag("first").await.unwrap();
    copy(&catalog, &copy_of).await.unwrap();
    catalog.transaction().apply("a", Change::overwrite(rows([1]))).await.unwrap();
    copy(&catalog, &copy_of).await.unwrap();
    catalog.restore("first", &[], CommitOptions::default()).await.unwrap();

    slow.inject(When::op(Op::Put).path("__manifest/_versions/").create_only().once(), Fault::Pause(gate.clone()));
    let cleanup = async {
        gate.reached().await;
        copy_of.table("a").await.unwrap().cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
        gate.open();
    };
    let (copied, ()) = tokio::join!(async { copy(&catalog, &backup(&slow).await).await.unwrap() }, cleanup);
    assert_eq!((copied.files, both(&copy_of).await), (0, [vec![0], vec![0]]));
}
