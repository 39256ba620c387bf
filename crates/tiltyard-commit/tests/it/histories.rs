//! Histories that another program, or a copy of files, has interfered with.

use std::time::Duration;

use prost::Message;
use tiltyard_commit::format::{Manifest, Naming, pb};
use tiltyard_commit::{CleanupPolicy, Error, Resolution, Table};
use tiltyard_testkit::{Fault, FaultyStore};

use crate::kit::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Records that the version was made by an append of nothing.
fn as_append(manifest: &mut Manifest) {
    let operation = Some(pb::transaction::Operation::Append(Default::default()));
    let record = pb::Transaction { uuid: format!("{:032x}", manifest.version), operation, ..Default::default() };
    manifest.inline_transaction = Some(record.encode_to_vec().into());
}

async fn copy_version(from: &Table, version: u64, to: &Table, naming: Naming) {
    let bytes = from.storage().read(&slot(from, version)).await.unwrap();
    to.storage().write(&to.storage().manifest_path(naming, version), bytes).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_version_is_as_old_as_the_one_that_replaced_it() {
    let (client, _) = Client::created().await;
    append(&client, "good").await.unwrap();
    tokio::time::sleep(8 * DAY).await;
    client.commit(overwriting(&client, &client.latest().await.unwrap(), "mistake")).await.unwrap();
    for (days, left) in [(0, vec![2, 3]), (6, vec![2, 3]), (2, vec![3])] {
        tokio::time::sleep(days * DAY).await;
        client.cleanup(CleanupPolicy::default()).await.unwrap();
        assert_eq!(client.versions().await.unwrap(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_history_under_the_other_naming_is_noticed_beside_a_long_one() {
    let (other, _) = Client::created().await;
    for ordered in [true, false] {
        let client = Client::on(FaultyStore::in_memory(), ordered);
        create(&client, "first").await.unwrap();
        add_versions(&client, 300).await;
        copy_version(&other, 1, &client, Naming::V1).await;
        for seed in 0..10 {
            let reader = client.other();
            if !ordered {
                reader.store.shuffle_listings(seed);
            }
            assert_says(&reader.latest().await.unwrap_err(), &["two histories"]);
            assert_says(&reader.checkout(1).await.unwrap_err(), &["two histories"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_arrives_in_a_new_table_with_the_other_naming_is_taken_back() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::Pause, appending(&client, &first, "stale")).await;
    let (dropper, (new, _)) = (client.other(), Client::created().await);
    dropper.drop_table().await.unwrap();
    copy_version(&new, 1, &dropper, Naming::V1).await;
    dropper.storage().write(&dropper.storage().data_path("first.lance"), "rows").await.unwrap();

    assert!(!stalled.resume().await.unwrap_err().may_have_committed());
    assert_eq!(dropper.versions().await.unwrap(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_another_program_wiped_from_the_commit_log_is_not_made_again() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::PauseAfter, appending(&client, &first, "slow")).await;
    let rival = client.other();
    let id = rival.latest().await.unwrap().manifest().transaction_id().unwrap().parse().unwrap();
    commit_as_lance(&rival, |manifest| manifest.table_metadata.clear()).await;
    commit_as_lance(&rival, as_append).await;
    clean(&rival).await;

    assert_eq!(stalled.resume().await.unwrap().version, 2);
    assert_eq!(rows(&rival).await, ["first", "slow"]);
    assert_eq!(rival.resolve(id, 2).await.unwrap(), Resolution::Forgotten);
}

#[tokio::test(start_paused = true)]
async fn cleanup_refuses_a_table_whose_early_versions_are_those_of_another() {
    let ((client, _), other) = (Client::created().await, Client::new());
    create(&other, "other").await.unwrap();
    append(&client, "second").await.unwrap();
    copy_version(&other, 1, &client, Naming::V2).await;
    let error = client.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap_err();
    assert!(matches!(error, Error::Corrupt(_)));
    assert_says(&error, &["two histories", "version 2 does not descend from version 1"]);
    assert_eq!(client.versions().await.unwrap(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_brings_its_retention_floor_does_not_pass_the_other_history_off_as_orphans() {
    let ((client, _), (other, _)) = (Client::created().await, Client::created().await);
    add_versions(&client, 5).await;
    clean(&client).await;
    append(&other, "second").await.unwrap();
    for version in [1, 2] {
        copy_version(&other, version, &client, Naming::V2).await;
    }
    assert_says(&client.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap_err(), &["two histories"]);
    assert_says(&client.check_one_history().await.unwrap_err(), &["two histories"]);
}
