//! Lost replies, late writes, crashes and dropped futures.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiltyard_commit::{
    Attempt, CommitHandler, CommitOptions, ConditionalPut, Error, MemoryStore, Proposal, RenameIfAbsent, Resolution,
    Result, Snapshot, Storage, StoreHandler, Subject,
};
use tiltyard_testkit::{Fault, Op, When};
use uuid::Uuid;

use crate::kit::*;

/// A table at version 1 for each safe handler.
async fn under_every_handler() -> Vec<(Client, Snapshot)> {
    let store = StoreHandler::new(Arc::new(MemoryStore::default()));
    let handlers: [Arc<dyn CommitHandler>; 4] =
        [Arc::new(ConditionalPut), Arc::new(RenameIfAbsent), NotingLock::default().handler(), Arc::new(store)];
    let mut tables = Vec::new();
    for handler in handlers {
        let client = Client::new().with_handler(handler);
        let first = create(&client, "first").await.unwrap().snapshot;
        tables.push((client, first));
    }
    tables
}

/// Appends `doubtful` as version 2, with `fault` on its write and no request answered after that.
async fn commit_in_doubt(fault: Fault) -> (Client, Uuid) {
    let (client, first) = Client::created().await;
    client.store.inject(manifest_write().once(), fault);
    client.store.inject(manifest_write(), Fault::FailBefore);
    client.store.inject(When::op(Op::Get), Fault::FailBefore);

    let error = client.commit(appending(&client, &first, "doubtful")).await.unwrap_err();
    let Error::OutcomeUnknown { transaction_id, version: 2, .. } = error else { panic!("{error}") };
    assert_says(&error, &["outcome unknown", &transaction_id.to_string()]);
    assert_eq!(client.sent(Op::Delete), []);
    client.store.heal();
    (client, transaction_id)
}

#[tokio::test(start_paused = true)]
async fn a_stored_write_whose_reply_is_lost_is_a_success() {
    for fault in [Fault::FailAfter, Fault::StoredThenAlreadyExists] {
        for (client, first) in under_every_handler().await {
            let lost = client.store.inject(manifest_write().once(), fault.clone());
            let committed = client.commit(appending(&client, &first, "second")).await.unwrap();

            assert_eq!((lost.hits(), committed.version, committed.already_applied), (1, 2, false));
            assert_eq!(rows(&client.other()).await, ["first", "second"]);
            assert_eq!(files(&client, "_transactions").await.len(), 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_creation_whose_reply_is_lost_is_not_told_that_the_table_exists() {
    let client = Client::new();
    let lost = client.store.inject(manifest_write().once(), Fault::StoredThenAlreadyExists);
    assert_eq!((create(&client, "first").await.unwrap().version, lost.hits()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_lands_late_counts_once() {
    for (client, first) in under_every_handler().await {
        client.store.inject(manifest_write().once(), Fault::LandLater);
        assert_eq!(client.commit(appending(&client, &first, "second")).await.unwrap().version, 2);
        append(&client.other(), "third").await.unwrap();

        assert!(matches!(client.store.land_delayed().await[..], [Err(_)]));
        assert_eq!(rows(&client.other()).await, ["first", "second", "third"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_slot_after_a_time_out_is_never_a_plain_failure() {
    for later in [Fault::FailBefore, Fault::PermissionDenied] {
        let (client, first) = Client::created().await;
        client.store.inject(manifest_write().once(), Fault::LandLater);
        client.store.inject(manifest_write(), later);
        let error = client.commit(appending(&client, &first, "late")).await.unwrap_err();
        let Error::OutcomeUnknown { transaction_id, version, .. } = error else { panic!("{error}") };
        assert_eq!(client.resolve(transaction_id, version).await.unwrap(), Resolution::Pending);

        client.store.land_delayed().await;
        assert_eq!(client.resolve(transaction_id, version).await.unwrap(), Resolution::Committed);
        assert_eq!(rows(&client).await, ["first", "late"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_that_landed_resolves_to_committed_even_after_cleanup() {
    let (client, id) = commit_in_doubt(Fault::FailAfter).await;
    assert_eq!(client.other().resolve(id, 2).await.unwrap(), Resolution::Committed);

    add_versions(&client, 3).await;
    clean(&client).await;
    assert_eq!(client.other().resolve(id, 2).await.unwrap(), Resolution::Committed);
    assert_eq!(rows(&client).await, ["first", "doubtful"]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_is_settled_by_the_next_commit_for_good() {
    let (client, id) = commit_in_doubt(Fault::LandLater).await;
    append(&client, "rival").await.unwrap();
    assert_eq!(client.resolve(id, 2).await.unwrap(), Resolution::NotCommitted);

    // The delayed request then finds its slot emptied.
    add_versions(&client, 1).await;
    clean(&client).await;
    assert!(matches!(client.store.land_delayed().await[..], [Ok(())]));
    assert_eq!(client.other().resolve(id, 2).await.unwrap(), Resolution::NotCommitted);
    assert_eq!(rows(&client).await, ["first", "rival"]);
}

#[tokio::test(start_paused = true)]
async fn resolving_reaches_far_back_and_admits_when_cleanup_has_left_no_trace() {
    let (client, id) = commit_in_doubt(Fault::FailAfter).await;
    add_versions(&client, 250).await;
    assert_eq!(client.resolve(id, 2).await.unwrap(), Resolution::Committed);
    assert_eq!(client.resolve(Uuid::nil(), 2).await.unwrap(), Resolution::NotCommitted);
    clean(&client).await;
    assert_eq!(client.resolve(id, 2).await.unwrap(), Resolution::Forgotten);
}

#[tokio::test(start_paused = true)]
async fn a_detached_commit_is_resolved_too() {
    let (client, first) = Client::created().await;
    client.store.inject(manifest_write().once(), Fault::LandLater);
    client.store.inject(manifest_write(), Fault::FailBefore);
    let detached = appending(&client, &first, "aside").with_options(CommitOptions::default().detached());
    let error = client.commit(detached).await.unwrap_err();
    let Error::OutcomeUnknown { transaction_id, version, .. } = error else { panic!("{error}") };

    assert_eq!(client.resolve(transaction_id, version).await.unwrap(), Resolution::Pending);
    client.store.land_delayed().await;
    assert_eq!(client.resolve(transaction_id, version).await.unwrap(), Resolution::Committed);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_another_program_built_is_resolved_too() {
    let (client, _) = Client::created().await;
    let id = Uuid::from_u128(7);
    commit_as_lance(&client, |manifest| manifest.transaction_file = format!("1-{id}.txn")).await;
    assert_eq!(client.resolve(id, 2).await.unwrap(), Resolution::Committed);
    assert_eq!(client.resolve(Uuid::nil(), 2).await.unwrap(), Resolution::NotCommitted);
}

#[tokio::test(start_paused = true)]
async fn a_store_without_records_can_yet_grant_a_claim_whose_slot_is_taken() {
    let (outsider, _) = Client::created().await;
    let client = outsider.other().with_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    assert_eq!(client.resolve(Uuid::nil(), 1).await.unwrap(), Resolution::Pending);
    append(&client, "recorded").await.unwrap();
    assert_eq!(client.resolve(Uuid::nil(), 1).await.unwrap(), Resolution::NotCommitted);
}

#[tokio::test(start_paused = true)]
async fn resolving_in_the_wrong_place_is_an_error() {
    let client = Client::new();
    assert_eq!(client.resolve(Uuid::nil(), 1).await.unwrap(), Resolution::Pending);
    assert!(client.resolve(Uuid::nil(), 2).await.unwrap_err().is_not_found(Subject::Table));
    assert!(matches!(client.resolve(Uuid::nil(), 0).await, Err(Error::InvalidInput(_))));
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_is_a_plain_failure_that_leaves_no_record() {
    let (client, first) = Client::created().await;
    client.store.inject(manifest_write(), Fault::PermissionDenied);
    assert!(matches!(client.commit(deleting(&first, 0)).await, Err(Error::Denied(_))));
    assert_eq!(client.versions().await.unwrap(), [1]);
    assert_eq!((files(&client, "_transactions").await.len(), files(&client, "_deletions").await.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn whatever_request_is_the_last_the_answer_is_true() {
    for step in 0.. {
        let mut struck = false;
        for (client, first) in under_every_handler().await {
            let crash = client.store.crash_after(step);
            let outcome = client.commit(appending(&client, &first, "second")).await;
            struck |= crash.hits() > 0;

            let next = client.other();
            append(&next, "next").await.unwrap();
            let landed = match outcome {
                Err(Error::OutcomeUnknown { transaction_id, version, .. }) => {
                    next.resolve(transaction_id, version).await.unwrap() == Resolution::Committed
                }
                outcome => outcome.is_ok(),
            };
            let expected: &[&str] = if landed { &["first", "second", "next"] } else { &["first", "next"] };
            assert_eq!(rows(&next).await, expected, "{} at step {step}", client.handler().name());
        }
        if !struck {
            return assert!(step > 3);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_dropped_at_any_moment_is_whole_or_absent_and_holds_nothing_up() {
    for milliseconds in (1..).step_by(2) {
        let mut dropped = false;
        for (client, first) in under_every_handler().await {
            let commit = client.commit(appending(&client, &first, "second"));
            dropped |= tokio::time::timeout(Duration::from_millis(milliseconds), commit).await.is_err();

            append(&client, "next").await.unwrap();
            let names = rows(&client.other()).await;
            assert!(names == ["first", "second", "next"] || names == ["first", "next"], "{names:?}");
        }
        if !dropped {
            return assert!(milliseconds > 10);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_dropped_while_its_reply_is_under_way_is_in_the_table() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::PauseAfter, appending(&client, &first, "second")).await;
    stalled.commit.abort();
    assert!(stalled.commit.await.unwrap_err().is_cancelled());

    client.commit(appending(&client, &first, "third")).await.unwrap();
    assert_eq!(rows(&client).await, ["first", "second", "third"]);
}

#[tokio::test(start_paused = true)]
async fn passing_errors_on_any_request_cause_no_gap_and_no_conflict() {
    for (client, first) in under_every_handler().await {
        let write = async |writer: u32| {
            let client = client.other();
            let before = client.store.inject(When::any().skip(writer as usize).share(0.15), Fault::FailBefore);
            let after = client.store.inject(When::write().share(0.15), Fault::FailAfter);
            for round in 0..5 {
                client.commit(appending(&client, &first, &format!("{writer}-{round}"))).await.unwrap();
                client.commit(deleting(&first, writer * 5 + round)).await.unwrap();
            }
            assert!(before.hits() > 0 && after.hits() > 0);
        };
        futures::future::join_all((0..4).map(write)).await;

        assert_eq!(client.versions().await.unwrap(), Vec::from_iter(1..=41));
        let names = rows(&client).await;
        assert_eq!((names.len(), std::collections::BTreeSet::from_iter(&names).len()), (21, 21));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_never_read_as_absence() {
    let (client, _) = Client::created().await;
    for ordered in [true, false] {
        for op in [Op::List, Op::Get] {
            for fault in [Fault::FailBefore, Fault::PermissionDenied] {
                let reader = Client::on(client.store.sibling(), ordered);
                reader.store.inject(When::op(op), fault);
                for error in [reader.latest_if_exists().await.unwrap_err(), create(&reader, "new").await.unwrap_err()] {
                    assert!(matches!(error, Error::Unavailable(_) | Error::Denied(_)), "{error}");
                }
            }
        }
    }
    assert_eq!(rows(&client).await, ["first"]);
}

/// Like a catalog that cannot tell whether its own table has taken a commit.
#[derive(Debug)]
struct Unsure;

#[async_trait]
impl CommitHandler for Unsure {
    fn name(&self) -> &str {
        "unsure"
    }

    async fn publish(&self, _: &Storage, _: &Proposal) -> Result<Attempt> {
        Ok(Attempt::InDoubt(Error::unanswered("__manifest", Error::unavailable("no reply"))))
    }
}

/// A compaction fails with the cause, if the commit that sets its fragment ids aside is in doubt.
#[tokio::test(start_paused = true)]
async fn the_cause_of_an_unknown_outcome_is_not_another_tables_unknown_outcome() {
    let client = Client::new();
    create(&client, "first").await.unwrap();
    let error = append(&client.with_handler(Arc::new(Unsure)), "second").await.unwrap_err();
    assert!(
        matches!(&error, Error::OutcomeUnknown { version: 2, cause, .. } if !cause.may_have_committed()),
        "{error}"
    );
}
