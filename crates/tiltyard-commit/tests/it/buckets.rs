//! What a bucket can do, what lies in it, and how many requests it gets.

use std::sync::Arc;

use bytes::Bytes;
use tiltyard_commit::{ConfigUpdate, Error, Operation, RenameIfAbsent, Table, Transaction, UnsafePut};
use tiltyard_testkit::{Fault, FaultyStore, Op, When};

use crate::kit::*;

fn probes(client: &Client) -> usize {
    client.store.requests().iter().filter(|request| request.path.contains("probe")).count()
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_cannot_pick_a_winner_is_refused_with_the_remedies() {
    for (fault, words) in [(Fault::IgnoreCreateOnly, "ignores"), (Fault::NotImplemented, "does not support")] {
        for client in [Client::new(), Client::new().with_handler(Arc::new(RenameIfAbsent))] {
            client.store.inject(When::write().create_only(), fault.clone());
            let error = create(&client, "first").await.unwrap_err();
            assert!(matches!(error, Error::Unsupported(_)));
            assert_says(&error, &[words, "test://bucket/t", "s3+ddb://", "CommitLock", "--commit unsafe"]);
            for directory in ["_versions", "_transactions", "_tiltyard"] {
                assert_eq!(files(&client, directory).await, []);
            }

            for handler in [Arc::new(UnsafePut), NotingLock::default().handler()] {
                let client = client.clone().with_handler(handler);
                create(&client, "first").await.unwrap();
                assert_eq!(append(&client, "second").await.unwrap().version, 2);
                client.drop_table().await.unwrap();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_file_left_by_a_better_server_vouches_for_nothing() {
    let client = Client::created().await.0.other();
    client.store.inject(When::write().create_only(), Fault::IgnoreCreateOnly);
    assert!(matches!(append(&client, "second").await, Err(Error::Unsupported(_))));
}

#[tokio::test(start_paused = true)]
async fn only_the_first_commit_probes_and_readers_never_write() {
    let client = Client::created().await.0.other();
    client.latest().await.unwrap();
    client.checkout(1).await.unwrap();
    client.tags().await.unwrap();
    assert!(client.store.requests().iter().all(|request| !request.op.is_write()));

    for name in ["2", "3"] {
        append(&client, name).await.unwrap();
        assert_eq!(probes(&client), 1);
    }
    let vouched = client.other();
    append(&Table::new(vouched.storage().clone().with_known_create_only()), "4").await.unwrap();
    assert_eq!(probes(&vouched), 0);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_fails_is_no_verdict() {
    let client = Client::new();
    let denied = client.store.inject(When::write().path("probe"), Fault::PermissionDenied);
    assert!(matches!(create(&client, "first").await, Err(Error::Denied(_))));
    denied.remove();

    let lost = client.store.inject(When::write().path("probe").once(), Fault::FailAfter);
    assert_eq!((create(&client, "first").await.unwrap().version, lost.hits()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_huge_manifest_goes_in_one_conditional_write() {
    let (client, first) = Client::created().await;
    let huge = Operation::update_config(ConfigUpdate::default().config("huge", Some("x".repeat(12 << 20))));
    let stalled = client.stall(Fault::Pause, Transaction::new(Some(&first), huge)).await;
    append(&client.other(), "rival").await.unwrap();

    let committed = stalled.resume().await.unwrap();
    assert!(committed.version == 3 && committed.snapshot.size() > 20 << 20);
    assert_eq!(client.sent(Op::StartUpload), []);
    assert_eq!(rows(&client).await, ["first", "rival"]);
}

#[tokio::test(start_paused = true)]
async fn foreign_files_among_the_versions_are_ignored_and_kept() {
    for ordered in [true, false] {
        let client = Client::on(FaultyStore::in_memory(), ordered);
        create(&client, "first").await.unwrap();
        let odd = [".DS_Store", "._9.manifest", "9.manifest.bak", "x.manifest", "+9.manifest", "old/9.manifest"];
        let names: Vec<String> = odd.map(String::from).into_iter().chain((0..200).map(|n| format!("0-{n}"))).collect();
        for name in &names {
            client.storage().write(&client.storage().path(&format!("_versions/{name}")).unwrap(), "?").await.unwrap();
        }

        assert_eq!(append(&client.other(), "second").await.unwrap().version, 2);
        clean(&client).await;
        assert_eq!(client.other().versions().await.unwrap(), [2]);
        let left = files(&client, "_versions").await;
        assert!(names.iter().all(|name| left.iter().any(|file| file.as_ref().ends_with(name))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_torn_newest_manifest_is_named_and_can_be_set_aside() {
    for length in [0, 10, 200] {
        let (client, first) = Client::created().await;
        let path = append(&client, "torn").await.unwrap().snapshot.path().clone();
        let torn: Bytes = client.storage().read(&path).await.unwrap().slice(..length);
        client.storage().write(&path, torn.clone()).await.unwrap();

        let client = client.other();
        let commit = client.commit(appending(&client, &first, "refused")).await;
        for error in [client.latest().await.unwrap_err(), commit.unwrap_err()] {
            assert!(matches!(error, Error::Corrupt(_)));
            assert_says(&error, &[path.filename().unwrap()]);
        }
        assert_eq!(client.checkout(1).await.unwrap().version(), 1);

        let aside = client.set_aside(2).await.unwrap();
        assert_eq!(client.storage().read(&aside).await.unwrap(), torn);
        assert_eq!(append(&client, "second").await.unwrap().version, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_takes_two_round_trips_and_an_append_three_or_without_its_check_two() {
    let client = Client::created().await.0.other();
    let mut head = client.latest().await.unwrap();
    assert_eq!(client.store.round_trips(), 2);
    // The first also makes sure that the lone version is no stray.
    for (name, round_trips) in [("2", 4), ("3", 3)] {
        client.store.clear_log();
        head = client.commit(appending(&client, &head, name)).await.unwrap().snapshot;
        assert_eq!(client.store.round_trips(), round_trips);
    }
    let skip =
        tiltyard_commit::ConfigUpdate::default().config(tiltyard_commit::SKIP_CHECK_AFTER_PUT, Some("true".into()));
    let skip = tiltyard_commit::Transaction::new(Some(&head), tiltyard_commit::Operation::update_config(skip));
    head = client.commit(skip).await.unwrap().snapshot;
    client.store.clear_log();
    client.commit(appending(&client, &head, "5")).await.unwrap();
    assert_eq!(client.store.round_trips(), 2);
}

#[tokio::test(start_paused = true)]
async fn requests_do_not_grow_with_history() {
    for ordered in [true, false] {
        let client = Client::on(FaultyStore::in_memory(), ordered);
        create(&client, "first").await.unwrap();
        let mut counts = Vec::new();
        for more in [150, 600] {
            add_versions(&client, more).await;
            let fresh = client.other();
            append(&fresh, &more.to_string()).await.unwrap();
            counts.push(fresh.store.requests().len());
        }
        assert!(counts[0] == counts[1] && counts[0] < 33, "{counts:?}");
    }
}
