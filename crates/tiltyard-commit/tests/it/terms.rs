//! Idempotency keys, sequence numbers and compare-and-set.

use futures::StreamExt;
use futures::future::join_all;
use tiltyard_commit::{CommitOptions, Committed, Error, Operation, REMEMBERED_KEYS, Transaction};
use tiltyard_testkit::{Fault, Op};

use crate::kit::*;

fn key(key: &str) -> CommitOptions {
    CommitOptions::default().key(key)
}

fn sequence(application: &str, number: u64) -> CommitOptions {
    CommitOptions::default().sequence(application, number)
}

fn expect(version: u64) -> CommitOptions {
    CommitOptions::default().expect_version(version)
}

/// The version, and whether it was already applied.
async fn replay(client: &Client, name: &str, options: CommitOptions) -> (u64, bool) {
    let Committed { version, already_applied, .. } = append_with(&client.other(), name, options).await.unwrap();
    (version, already_applied)
}

#[tokio::test(start_paused = true)]
async fn a_replayed_job_is_already_applied_later_after_cleanup_and_after_an_overwrite() {
    let (client, first) = Client::created().await;
    assert_eq!(replay(&client, "job", key("job")).await, (2, false));
    assert_eq!(replay(&client, "again", key("job")).await, (2, true));

    assert_eq!(replay(&client, "other", key("job 2")).await, (3, false));
    clean(&client).await;
    assert_eq!(replay(&client, "again", key("job")).await, (2, true));
    let from_the_start = client.commit(appending(&client, &first, "again").with_options(key("job"))).await.unwrap();
    assert!(from_the_start.already_applied);
    assert_eq!(rows(&client).await, ["first", "job", "other"]);

    client.commit(overwriting(&client, &client.latest().await.unwrap(), "new")).await.unwrap();
    assert_eq!(replay(&client, "again", key("job")).await, (2, true));
}

#[tokio::test(start_paused = true)]
async fn a_job_run_by_many_processes_at_once_lands_once() {
    for options in [key("job"), sequence("stream", 1)] {
        let (client, _) = Client::created().await;
        let outcomes = join_all((0..6).map(async |n| replay(&client, &n.to_string(), options.clone()).await)).await;
        assert!(outcomes.iter().all(|(version, _)| *version == 2));
        assert_eq!(outcomes.iter().filter(|(_, already_applied)| !already_applied).count(), 1);
        assert_eq!(rows(&client).await.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replayed_creation_is_already_applied() {
    let client = Client::new();
    for replayed in [false, true] {
        let creation = writing(&client, None, "first", |new| Operation::create(schema(), "2.2", new));
        assert_eq!(client.commit(creation.with_options(key("job"))).await.unwrap().already_applied, replayed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_checked_again_after_a_lost_race() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::Pause, appending(&client, &first, "slow").with_options(key("job"))).await;
    append(&client.other(), "unrelated").await.unwrap();
    replay(&client, "fast", key("job")).await;

    let slow = stalled.resume().await.unwrap();
    assert_eq!((slow.version, slow.already_applied), (3, true));
    assert_eq!(rows(&client).await, ["first", "unrelated", "fast"]);
}

#[tokio::test(start_paused = true)]
async fn every_key_is_remembered_at_a_cost_that_does_not_grow() {
    let (client, _) = Client::created().await;
    let keys =
        |round: u64| (0..REMEMBERED_KEYS).fold(CommitOptions::default(), move |all, n| all.key(format!("{round} {n}")));
    for round in 2..30 {
        append_with(&client, &round.to_string(), keys(round)).await.unwrap();
    }
    // Nodes that no version needs go once they are a week old.
    let nodes = files(&client, "_tiltyard/keys").await.len();
    tokio::time::sleep(std::time::Duration::from_hours(8 * 24)).await;
    clean(&client).await;
    assert!((2..nodes / 2).contains(&files(&client, "_tiltyard/keys").await.len()));

    for round in 2..30 {
        assert_eq!(replay(&client, "again", keys(round)).await, (round, true));
    }
    let newcomer = client.other();
    assert!(!append_with(&newcomer, "new", key("new")).await.unwrap().already_applied);
    assert!(newcomer.sent(Op::Get).iter().filter(|request| request.path.contains("/keys/")).count() <= 4);
    assert!(client.latest().await.unwrap().size() < 40_000);
}

#[tokio::test(start_paused = true)]
async fn a_restore_rewinds_the_keys_that_have_left_the_manifest() {
    let (client, _) = Client::created().await;
    let keys =
        |round: u64| (0..REMEMBERED_KEYS).fold(CommitOptions::default(), move |all, n| all.key(format!("{round} {n}")));
    for round in 2..7 {
        replay(&client, &round.to_string(), keys(round)).await;
    }
    client.commit(Transaction::new(Some(&client.latest().await.unwrap()), Operation::restore(3))).await.unwrap();
    assert_eq!(replay(&client, "again", key("2 0")).await, (2, true));
    assert_eq!(replay(&client, "redone", key("4 0")).await, (8, false));
}

#[tokio::test(start_paused = true)]
async fn a_sequence_only_rises_and_each_application_has_its_own() {
    let (client, _) = Client::created().await;
    assert_eq!(replay(&client, "a0", sequence("a", 0)).await, (2, false));
    assert_eq!(replay(&client, "a5", sequence("a", 5)).await, (3, false));
    assert_eq!(replay(&client, "a4", sequence("a", 4)).await, (3, true));
    assert_eq!(replay(&client, "b1", sequence("b", 1)).await, (4, false));

    let head = client.latest().await.unwrap();
    assert_eq!(["a", "b", "c"].map(|name| head.sequence(name).unwrap()), [Some(5), Some(1), None]);
    assert_eq!(rows(&client).await, ["first", "a0", "a5", "b1"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_rewinds_keys_and_sequences_with_the_rows() {
    let (client, _) = Client::created().await;
    replay(&client, "kept", key("kept").sequence("stream", 1)).await;
    replay(&client, "undone", key("undone").sequence("stream", 2)).await;
    client.commit(Transaction::new(Some(&client.latest().await.unwrap()), Operation::restore(2))).await.unwrap();

    assert_eq!(replay(&client, "again", key("kept").sequence("stream", 1)).await, (2, true));
    assert_eq!(replay(&client, "redone", key("undone").sequence("stream", 2)).await, (5, false));
    assert_eq!(rows(&client).await, ["first", "kept", "redone"]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_partly_a_replay_is_a_conflict() {
    let (client, _) = Client::created().await;
    replay(&client, "a", key("a")).await;
    let error = append_with(&client, "both", key("a").key("b")).await.unwrap_err();
    assert!(matches!(error, Error::Conflict(conflict) if !conflict.retryable));
    assert_eq!(replay(&client, "b", key("b")).await, (3, false));
}

#[tokio::test(start_paused = true)]
async fn of_many_that_expect_one_version_one_commits() {
    let (client, _) = Client::created().await;
    let outcomes = join_all((0..6).map(async |n| append_with(&client.other(), &n.to_string(), expect(1)).await)).await;
    let lost = |outcome: &&_| matches!(outcome, Err(Error::Conflict(it)) if it.rival_version == 2 && !it.retryable);
    assert_eq!(outcomes.iter().filter(lost).count(), 5, "{outcomes:?}");
    assert_eq!(client.versions().await.unwrap(), [1, 2]);

    for wrong in [0, 1, 3] {
        assert_says(
            &append_with(&client, "late", expect(wrong)).await.unwrap_err(),
            &["expects version", "latest is 2"],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_compare_and_set_is_not_its_own_rival() {
    let (client, _) = Client::created().await;
    let lost = client.store.inject(manifest_write().once(), Fault::StoredThenAlreadyExists);
    assert_eq!((append_with(&client, "second", expect(1).key("job")).await.unwrap().version, lost.hits()), (2, 1));
    assert_eq!(replay(&client, "again", expect(1).key("job")).await, (2, true));
}

#[tokio::test(start_paused = true)]
async fn a_tag_and_properties_survive_a_rebase_inline_and_in_the_transactions_file() {
    let (client, first) = Client::created().await;
    append(&client, "rival").await.unwrap();
    let options = CommitOptions::default().tag("nightly").property("job", "é 7");
    client.commit(deleting(&first, 0).with_options(options)).await.unwrap();

    let entry = client.other().history().await.unwrap().next().await.unwrap().unwrap();
    assert_eq!((entry.version, entry.read_version, entry.tag.as_deref()), (3, Some(1), Some("nightly")));
    assert_eq!(entry.properties, [("job".into(), "é 7".into())].into());

    let head = client.latest().await.unwrap();
    let file = client.storage().path(&format!("_transactions/{}", head.manifest().transaction_file)).unwrap();
    assert_eq!(Some(client.storage().read(&file).await.unwrap()), head.manifest().inline_transaction);
}

#[tokio::test(start_paused = true)]
async fn empty_keys_and_application_ids_are_refused() {
    let (client, _) = Client::created().await;
    for options in [key(""), sequence("", 1)] {
        assert!(matches!(append_with(&client, "second", options).await, Err(Error::InvalidInput(_))));
    }
}
