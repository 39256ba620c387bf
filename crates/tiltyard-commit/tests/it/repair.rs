//! What a repair keeps of the writers that went around the manifest store.

use std::sync::Arc;

use tiltyard_commit::{CommitOptions, MemoryStore, StoreHandler, Table, commit_together};
use tiltyard_testkit::{Fault, Gate};

use crate::kit::*;

#[tokio::test(start_paused = true)]
async fn the_appends_that_stay_keep_their_keys_and_fragment_sets() {
    let (bucket, store) = (Client::new(), Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    let by_path = |name| Table::new(bucket.storage().child(name).unwrap());
    let tables = ["a", "b"].map(|name| by_path(name).with_handler(store.clone()));
    let mut deletes = Vec::new();
    for table in &tables {
        deletes.push((table.clone(), deleting(&create(table, "first").await.unwrap().snapshot, 0)));
    }
    // The writer dies after its commit point.
    let gate = Gate::new();
    bucket.store.inject(manifest_write().matching(|it| it.path.starts_with("t/b/")).once(), Fault::Pause(gate.clone()));
    let writer = tokio::spawn(commit_together(deletes));
    gate.reached().await;
    writer.abort();

    let (outsider, keyed) = (by_path("b"), || CommitOptions::default().key("k"));
    let append_set = async |table: &Table| {
        table.commit(appending(table, &table.latest().await.unwrap(), "set").only_once("set")).await
    };
    outsider.commit(deleting(&outsider.latest().await.unwrap(), 0)).await.unwrap();
    append_with(&outsider, "keyed", keyed()).await.unwrap();
    append_set(&outsider).await.unwrap();
    assert!(tables[1].repair_transaction().await.unwrap().unwrap().contains("catalog: [2]"));

    assert!(append_with(&tables[1], "again", keyed()).await.unwrap().already_applied);
    assert_eq!(rows(&tables[1]).await, ["first", "keyed", "set"]);
    assert_says(&append_set(&tables[1]).await.unwrap_err(), &["these fragments already"]);
}
