//! Commits over several tables that a writer displaces which goes around the manifest store.

use std::sync::Arc;

use tiltyard_commit::{CommitOptions, Error, MemoryStore, StoreHandler, Table, commit_together};
use tiltyard_testkit::{Fault, Gate};

use crate::kit::*;

/// A table whose part of a commit is not in place, through the store and by path. The part deletes a row.
async fn half_placed(options: CommitOptions) -> (Table, Table, Client) {
    let (bucket, store) = (Client::new(), Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    let by_path = |name| Table::new(bucket.storage().child(name).unwrap());
    let tables = ["a", "b"].map(|name| by_path(name).with_handler(store.clone()));
    let mut deletes = Vec::new();
    for table in &tables {
        deletes.push((
            table.clone(),
            deleting(&create(table, "first").await.unwrap().snapshot, 0).with_options(options.clone()),
        ));
    }
    // The writer dies after its commit point.
    let gate = Gate::new();
    bucket.store.inject(manifest_write().matching(|it| it.path.starts_with("t/b/")).once(), Fault::Pause(gate.clone()));
    let writer = tokio::spawn(commit_together(deletes));
    gate.reached().await;
    writer.abort();
    (tables[1].clone(), by_path("b"), bucket)
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_made_again_keeps_more_keys_than_a_manifest_lists() {
    let with_keys =
        |keys: std::ops::Range<u32>| keys.fold(CommitOptions::default(), |all, key| all.key(key.to_string()));
    let (table, outsider, _) = half_placed(with_keys(0..1100)).await;
    append(&outsider, "first in the slot").await.unwrap();
    assert!(append_with(&table, "again", with_keys(0..1100)).await.unwrap().already_applied);
}

#[tokio::test(start_paused = true)]
async fn the_appends_that_a_repair_keeps_keep_their_keys_and_fragment_sets() {
    let ((table, outsider, _), keyed) =
        (half_placed(CommitOptions::default()).await, || CommitOptions::default().key("k"));
    let append_set = async |table: &Table| {
        table.commit(appending(table, &table.latest().await.unwrap(), "set").only_once("set")).await
    };
    outsider.commit(deleting(&outsider.latest().await.unwrap(), 0)).await.unwrap();
    append_with(&outsider, "keyed", keyed()).await.unwrap();
    append_set(&outsider).await.unwrap();
    assert!(table.repair_transaction().await.unwrap().unwrap().contains("catalog: [2]"));

    assert!(append_with(&table, "again", keyed()).await.unwrap().already_applied);
    assert_eq!(rows(&table).await, ["first", "keyed", "set"]);
    assert_says(&append_set(&table).await.unwrap_err(), &["these fragments already"]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_whose_writes_time_out_does_not_read_a_version_that_can_still_be_displaced() {
    let (table, _, bucket) = half_placed(CommitOptions::default()).await;
    bucket.store.inject(manifest_write(), Fault::FailBefore);
    assert!(matches!(table.latest().await, Err(Error::Unavailable(_))));
}
