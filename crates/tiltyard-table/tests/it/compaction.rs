//! Compaction, alone and beside writers, and the cleanup that frees what it replaced.

use std::collections::BTreeSet;
use std::time::Duration;

use tiltyard_commit::{CleanupPolicy, CommitOptions};
use tiltyard_table::{Change, Dataset};
use tiltyard_testkit::{Fault, Gate, Op, When};

use crate::support::*;

fn sizes(dataset: &Dataset) -> Vec<u64> {
    dataset.snapshot().manifest().fragments.iter().map(|fragment| fragment.physical_rows().unwrap()).collect()
}

#[tokio::test]
async fn small_fragments_are_merged_once() {
    let (_, dataset) = table_of(7).await;
    let done = dataset.compact().target_rows(30).await.unwrap();
    assert_eq!((done.version, done.fragments_removed, done.fragments_added, done.rows), (Some(2), 6, 2, 60));
    assert_eq!((sizes(&dataset), sorted_ids(&dataset).await), (vec![10, 30, 30], Vec::from_iter(0..70)));
    assert_eq!(dataset.compact().target_rows(30).await.unwrap().version, None);
}

#[tokio::test]
async fn a_full_fragment_is_rewritten_when_enough_of_it_is_deleted() {
    let (_, dataset) = table_of(2).await;
    dataset.delete("id IN (0, 10, 11, 12)").await.unwrap();
    dataset.compact().target_rows(7).min_deleted_fraction(0.25).await.unwrap();
    assert_eq!((sizes(&dataset), dataset.count().await.unwrap()), (vec![10, 7], 16));
    refused(dataset.compact().target_rows(0).await, &["target"]);
    refused(dataset.compact().min_deleted_fraction(f64::NAN).await, &["fraction"]);
}

#[tokio::test]
async fn rows_deleted_while_it_runs_stay_deleted_and_other_work_is_kept() {
    let (store, writer) = table_of(4).await;
    let (slow, gate) = (store.sibling(), Gate::new());
    slow.inject(When::op(Op::Put).path(".manifest").once(), Fault::Pause(gate.clone()));
    let compaction = tokio::spawn(reopen(&slow).await.compact().target_rows(20).into_future());
    gate.reached().await;
    writer.delete("id = 35").await.unwrap();
    gate.open();
    compaction.await.unwrap().unwrap();

    let dataset = reopen(&store).await;
    assert_eq!(sizes(&dataset), [20, 19]);
    assert_eq!(ids(dataset.scan()).await, Vec::from_iter((0..40).filter(|id| *id != 35)));
    let uploads = slow.requests().into_iter().filter(|request| request.op == Op::Put && request.path.contains("data/"));
    assert_eq!(uploads.map(|request| request.path).collect::<BTreeSet<_>>().len(), 3, "only one group was redone");
    assert_eq!(files(dataset.table(), "data/").await.len(), 6);
}

#[tokio::test]
async fn a_fragment_that_keeps_changing_is_left_out() {
    let (store, writer) = table_of(3).await;
    let (slow, gates) = (store.sibling(), [Gate::new(), Gate::new()]);
    for gate in &gates {
        slow.inject(When::op(Op::Put).path(".manifest").once(), Fault::Pause(gate.clone()));
    }
    let compaction = tokio::spawn(reopen(&slow).await.compact().into_future());
    for (id, gate) in gates.iter().enumerate() {
        gate.reached().await;
        writer.delete(format!("id = {id}")).await.unwrap();
        gate.open();
    }
    let done = compaction.await.unwrap().unwrap();
    assert_eq!((done.fragments_removed, done.fragments_skipped), (2, 1));
    assert_eq!(ids(reopen(&store).await.scan()).await, Vec::from_iter(2..30));
}

#[tokio::test(start_paused = true)]
async fn a_deleter_that_roams_over_all_fragments_does_not_starve_it() {
    let (store, deleter) = table_of(64).await;
    store.set_latency(Duration::from_millis(20));
    let compaction = tokio::spawn(reopen(&store).await.compact().into_future());
    let mut live = BTreeSet::from_iter(0..640);
    for id in (0..640).map(|n| n * 171 % 640).take_while(|_| !compaction.is_finished()) {
        deleter.delete(format!("id = {id}")).await.unwrap();
        deleter.refresh().await.unwrap();
        live.remove(&id);
    }
    let done = compaction.await.unwrap().unwrap();
    assert!(done.fragments_removed > done.fragments_added && live.len() > 500, "{done:?}, {} rows left", live.len());
    assert_eq!(sorted_ids(&reopen(&store).await).await, Vec::from_iter(live));
}

#[tokio::test]
async fn a_compaction_that_loses_removes_its_output() {
    let (store, writer) = table_of(3).await;
    let stale = reopen(&store).await;
    writer.overwrite(rows([1])).await.unwrap();
    let before = files(writer.table(), "").await;
    fails(stale.compact().await, &["conflict with version 2"]);
    fails(stale.compact().options(CommitOptions::default().expect_version(1)).await, &["expects version 1"]);
    assert_eq!(files(writer.table(), "").await, before);
}

#[tokio::test]
async fn a_column_added_meanwhile_keeps_its_values() {
    let (store, writer) = table_of(2).await;
    let stale = reopen(&store).await;
    writer.apply(Change::add_column("twice", "id * 2")).await.unwrap();
    stale.compact().await.unwrap();
    assert_eq!(
        (data_files(&stale).len(), lines(stale.scan().filter("id = 19")).await),
        (1, vec!["19|row 19|38".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn cleanup_frees_exactly_what_its_dry_run_reports_and_leaves_strangers_files() {
    let (store, dataset) = table_of(3).await;
    let storage = dataset.table().storage();
    dataset.delete("id < 5").await.unwrap();
    dataset.compact().await.unwrap();
    for name in ["data/notes.txt", "backup/old.lance"] {
        storage.write(&storage.path(name).unwrap(), "mine").await.unwrap();
    }
    let before = storage.list(storage.root()).await.unwrap();
    let planned = dataset.table().cleanup(CleanupPolicy::older_than(Duration::ZERO).dry_run(true)).await.unwrap();
    assert_eq!(storage.list(storage.root()).await.unwrap(), before);

    assert_eq!(clean(dataset.table()).await, planned);
    let after = storage.list(storage.root()).await.unwrap();
    let freed: u64 = before.iter().filter(|file| !after.contains(file)).map(|file| file.size).sum();
    assert_eq!((planned.versions, planned.bytes), (2, freed));
    let needed = data_files(&dataset).into_iter().chain(["data/notes.txt".into()]).collect();
    assert_eq!((files(dataset.table(), "data/").await, files(dataset.table(), "backup/").await.len()), (needed, 1));
    assert_eq!(ids(reopen(&store).await.scan()).await, Vec::from_iter(5..30));
}

#[tokio::test]
async fn a_dropped_column_leaves_the_files_when_all_are_rewritten() {
    let (_, dataset) = table_of(1).await;
    let stored_fields =
        || dataset.snapshot().manifest().fragments.iter().next().unwrap().decode().unwrap().files[0].fields.clone();
    dataset.apply(Change::drop_column("text")).await.unwrap();
    assert_eq!((dataset.compact().await.unwrap().version, stored_fields()), (None, vec![0, 1]));
    assert_eq!((dataset.compact().rewrite_all(true).await.unwrap().rows, stored_fields()), (10, vec![0]));
}
