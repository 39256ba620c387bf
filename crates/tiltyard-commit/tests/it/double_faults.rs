//! Pairs of faults that the simulator has shown to matter. Each is spelled out, since the meaning of a seed shifts with
//! every change to the requests that the code sends.

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::path::Path;
use tiltyard_commit::format::Naming;
use tiltyard_commit::{Claim, ManifestStore, MemoryStore, Record, Reservation, StoreHandler, Subject};
use tiltyard_testkit::{Fault, Gate, Op, When};

use crate::kit::*;

/// Has the next read by `client` of a file that `is_wanted` come back as zeros, while the file stays sound.
async fn garble_one_read(client: &Client, is_wanted: fn(&str) -> bool) {
    let (reading, going_on) = (Gate::new(), Gate::new());
    client
        .store
        .inject(When::op(Op::Get).matching(move |it| is_wanted(&it.path)).once(), Fault::Pause(reading.clone()));
    reading.reached().await;
    let storage = client.other().storage().clone();
    let files = files(&client.other(), "_versions").await;
    let path: &Path = files.iter().find(|path| is_wanted(path.as_ref())).unwrap();
    let sound = storage.read(path).await.unwrap();
    storage.write(path, vec![0; sound.len()]).await.unwrap();

    client.store.inject(When::any().once(), Fault::Pause(going_on.clone()));
    reading.open();
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    storage.write(path, sound).await.unwrap();
    going_on.open();
}

#[tokio::test(start_paused = true)]
async fn a_write_that_times_out_and_is_then_denied_is_not_reported_as_failed() {
    let (client, _) = Client::created().await;
    let client = client.with_handler(NotingLock::default().handler());
    client.store.inject(manifest_write().once(), Fault::LandLater);
    client.store.inject(manifest_write(), Fault::PermissionDenied);

    assert!(append(&client, "late").await.unwrap_err().may_have_committed());
    client.store.land_delayed().await;
    assert_eq!(rows(&client).await, ["first", "late"]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_read_back_is_not_a_lost_race() {
    let (client, first) = Client::created().await;
    client.store.inject(manifest_write().once(), Fault::StoredThenAlreadyExists);
    let garbling = garble_one_read(&client, |path| path.ends_with("613.manifest"));
    let ((), committed) = tokio::join!(biased; garbling, client.commit(appending(&client, &first, "once")));

    assert_eq!(committed.unwrap().version, 2);
    assert_eq!(rows(&client).await, ["first", "once"]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_read_of_a_staged_manifest_is_not_put_in_place() {
    let (client, _) = Client::created().await;
    let client = client.with_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    client.store.inject(manifest_write(), Fault::FailBefore);
    assert!(append(&client, "decided").await.unwrap_err().may_have_committed());

    let helper = client.other();
    let ((), read) =
        tokio::join!(biased; garble_one_read(&helper, |path| path.contains(".manifest-")), helper.latest());
    assert_says(&read.unwrap_err(), &["corrupt"]);
    assert_eq!(rows(&client.other()).await, ["first", "decided"]);
}

#[tokio::test(start_paused = true)]
async fn a_stray_whose_writer_has_gone_is_no_version() {
    let (client, _) = Client::created().await;
    client.store.inject(manifest_write().once(), Fault::LandLater);
    client.store.inject(manifest_write(), Fault::FailBefore);
    assert!(append(&client, "stray").await.unwrap_err().may_have_committed());
    let rival = client.other();
    rival.create_tag("kept", 1).await.unwrap();
    add_versions(&rival, 2).await;
    clean(&rival).await;
    client.store.land_delayed().await;
    assert_eq!(rival.versions().await.unwrap(), [1, 2, 3]);

    assert!(client.other().checkout(2).await.unwrap_err().is_not_found(Subject::Version));
    assert_eq!(client.other().checkout(1).await.unwrap().version(), 1);
    let history: Vec<u64> = rival.history().await.unwrap().map_ok(|it| it.version).try_collect().await.unwrap();
    assert_eq!(history, [3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_reservation_does_not_replace_a_tagged_version_on_storage_that_ignores_conditions() {
    let store = Arc::new(MemoryStore::default());
    let handler = StoreHandler::new(store.clone());
    let client = Client::new().with_handler(Arc::new(handler.clone()));
    client.store.inject(manifest_write(), Fault::IgnoreCreateOnly);
    let first = create(&client, "tagged").await.unwrap().snapshot;

    // What a late request leaves in a store that has forgotten version 1.
    let (storage, table) = (client.storage(), handler.table_ref(client.storage()));
    let (staged, mut stale) = (storage.staging_path(Naming::V2, 1), first.manifest().clone());
    stale.fragments = Default::default();
    storage.write(&staged, stale.encode().unwrap()).await.unwrap();
    store.delete(&table, 1).await.unwrap();
    let claim = Claim::new(table, Record::new(1, staged, None), None);
    assert_eq!(store.create(&claim).await.unwrap(), Reservation::Reserved);

    assert_eq!(rows(&client).await, ["tagged"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_copy_of_a_tag_does_not_vouch_for_a_late_manifest() {
    let (client, first) = Client::created().await;
    let (writer, tagger) = (client.other(), client.other());
    writer.store.inject(manifest_write(), Fault::LandLater);
    writer.commit(appending(&writer, &first, "late")).await.unwrap_err();
    append(&client, "second").await.unwrap();
    tagger.store.inject(When::op(Op::Put).path("_refs").once(), Fault::LandLater);
    tagger.create_tag("gone", 2).await.unwrap();
    tagger.delete_tag("gone").await.unwrap();
    append(&client, "third").await.unwrap();
    clean(&client).await;

    assert!(writer.store.land_delayed().await[0].is_ok() && tagger.store.land_delayed().await[0].is_ok());
    assert_says(&client.other().checkout_tag("gone").await.unwrap_err(), &["not found"]);
}
