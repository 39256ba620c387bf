//! Writers that were overtaken by a cleanup, a drop or the end of their lease.

use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::format::pb;
use tiltyard_commit::{CommitLease, CommitLock, Error, LockHandler, Operation, Result, Storage, Subject, Transaction};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, When};

use crate::kit::*;

/// A table at version 1, in a bucket that lists in order and in one that does not.
async fn in_both_kinds_of_bucket() -> [(Client, tiltyard_commit::Snapshot); 2] {
    let unordered = Client::on(FaultyStore::in_memory(), false);
    unordered.store.shuffle_listings(1);
    let first = create(&unordered, "first").await.unwrap().snapshot;
    [Client::created().await, (unordered, first)]
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_fills_an_emptied_slot_removes_its_stray_and_commits_on_top() {
    for (client, first) in in_both_kinds_of_bucket().await {
        let stalled = client.stall(Fault::Pause, appending(&client, &first, "slow")).await;
        let rival = client.other();
        append(&rival, "2").await.unwrap();
        append(&rival, "3").await.unwrap();
        clean(&rival).await;

        assert_eq!(stalled.resume().await.unwrap().version, 4);
        assert_eq!(rows(&rival).await, ["first", "2", "3", "slow"]);
        assert_eq!(rival.versions().await.unwrap(), [3, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_fills_an_emptied_slot_is_told_that_the_table_exists() {
    let client = Client::new();
    let strict = |new| tiltyard_commit::Operation::create(schema(), "2.2", new);
    let stalled = client.stall(Fault::Pause, writing(&client, None, "slow", strict)).await;
    let rival = client.other();
    create(&rival, "1").await.unwrap();
    append(&rival, "2").await.unwrap();
    clean(&rival).await;

    assert!(matches!(stalled.resume().await, Err(Error::AlreadyExists { .. })));
    assert_eq!(rival.versions().await.unwrap(), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_search_does_not_end_at_an_orphan_after_another_programs_cleanup() {
    let client = Client::on(FaultyStore::in_memory(), false);
    let first = create(&client, "1").await.unwrap().snapshot;
    let elsewhere = Client::new();
    let orphan = elsewhere.storage().read(create(&elsewhere, "lost").await.unwrap().snapshot.path()).await.unwrap();

    let (reader, gate) = (client.other(), Gate::new());
    reader.store.inject(When::op(Op::Head).path(first.path().to_string()).once(), Fault::Pause(gate.clone()));
    let reading = tokio::spawn(async move { reader.latest().await });
    gate.reached().await;
    append(&client, "2").await.unwrap();
    client.storage().write(first.path(), orphan).await.unwrap();
    gate.open();
    assert_eq!(reading.await.unwrap().unwrap().version(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_search_does_not_end_at_an_orphan_whose_predecessor_has_stayed() {
    let client = Client::on(FaultyStore::in_memory(), false);
    create(&client, "1").await.unwrap();
    let slot = append(&client, "lost").await.unwrap().snapshot.path().clone();
    let orphan = client.storage().read(&slot).await.unwrap();
    client.storage().delete(&slot).await.unwrap();
    append(&client.other(), "2").await.unwrap();

    let (reader, gate) = (client.other(), Gate::new());
    reader.store.inject(When::op(Op::Head).path(slot.to_string()).once(), Fault::Pause(gate.clone()));
    let reading = tokio::spawn(async move { reader.latest().await });
    gate.reached().await;
    append(&client.other(), "3").await.unwrap();
    client.storage().write(&slot, orphan).await.unwrap();
    gate.open();
    assert_eq!(reading.await.unwrap().unwrap().version(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_reader_does_not_chase_a_head_that_moves_during_each_search() {
    let client = Client::on(FaultyStore::in_memory(), false);
    create(&client, "1").await.unwrap();
    let (reader, gates) = (client.other(), [Gate::new(), Gate::new()]);
    let reading = || When::op(Op::Get).matching(|request| request.path.ends_with(".manifest")).once();
    reader.store.inject(reading(), Fault::PauseAfter(gates[0].clone()));
    let overtake = async {
        gates[0].reached().await;
        append(&client, "2").await.unwrap();
        reader.store.inject(reading(), Fault::PauseAfter(gates[1].clone()));
        gates[0].open();
        gates[1].reached().await;
        append(&client, "3").await.unwrap();
        gates[1].open();
    };
    assert_eq!(tokio::join!(reader.latest(), overtake).0.unwrap().version(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_was_cleaned_up_before_its_reply_came_is_not_repeated() {
    for (client, first) in in_both_kinds_of_bucket().await {
        let stalled = client.stall(Fault::PauseAfter, appending(&client, &first, "slow")).await;
        let rival = client.other();
        append(&rival, "3").await.unwrap();
        clean(&rival).await;

        assert_eq!(stalled.resume().await.unwrap().version, 2);
        assert_eq!(rows(&rival).await, ["first", "slow", "3"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_predecessor_was_cleaned_up_does_not_take_that_for_a_drop() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::PauseAfter, overwriting(&client, &first, "slow")).await;
    clean(&client.other()).await;
    assert_eq!(stalled.resume().await.unwrap().version, 2);
    assert_eq!(rows(&client).await, ["slow"]);
}

#[tokio::test(start_paused = true)]
async fn a_writer_overtaken_by_more_than_the_table_remembers_is_never_acknowledged_in_vain() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::Pause, appending(&client, &first, "slow")).await;
    let rival = client.other();
    add_versions(&rival, 120).await;
    clean(&rival).await;

    assert!(matches!(stalled.resume().await, Err(Error::OutcomeUnknown { version: 2, .. })));
    assert_eq!(rows(&rival).await, ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_outlasts_a_cleanup_that_does_not_wait_and_takes_its_orphans_files() {
    let (client, first) = Client::created().await;
    let stalled = client.stall(Fault::Pause, appending(&client, &first, "slow")).await;
    let rival = client.other();
    add_versions(&rival, 2).await;
    rival.storage().delete_all(&[slot(&rival, 1), slot(&rival, 2)]).await.unwrap();

    assert_eq!(stalled.resume().await.unwrap().version, 4);
    rival.storage().delete(&rival.storage().data_path("slow.lance")).await.unwrap();
    assert_eq!(rows(&rival).await.len(), 2);
    assert_eq!(rival.versions().await.unwrap(), [3, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_old_handle_cannot_commit_to_a_table_that_was_dropped_or_created_again() {
    for new_versions in 0..4 {
        for (client, _) in in_both_kinds_of_bucket().await {
            let old = append(&client, "old").await.unwrap().snapshot;
            let other = client.other();
            other.drop_table().await.unwrap();
            if new_versions > 0 {
                create(&other, "new").await.unwrap();
                add_versions(&other, new_versions - 1).await;
            }

            for stale in [appending(&client, &old, "stale"), overwriting(&client, &old, "stale"), deleting(&old, 0)] {
                let error = client.commit(stale).await.unwrap_err();
                assert_says(&error, &[if new_versions == 0 { "not found" } else { "dropped and created again" }]);
            }
            assert_eq!(client.versions().await.unwrap(), Vec::from_iter(1..=new_versions));
            if new_versions > 0 {
                assert_eq!(rows(&client).await, ["new"]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_arrives_after_a_drop_is_taken_back() {
    for new_versions in 0..4 {
        for (client, first) in in_both_kinds_of_bucket().await {
            let stalled = client.stall(Fault::Pause, appending(&client, &first, "stale")).await;
            let other = client.other();
            other.drop_table().await.unwrap();
            if new_versions > 0 {
                create(&other, "new").await.unwrap();
                add_versions(&other, new_versions - 1).await;
            }

            let error = stalled.resume().await.unwrap_err();
            assert!(!error.may_have_committed(), "{error}");
            assert_eq!(other.versions().await.unwrap(), Vec::from_iter(1..=new_versions));
            if new_versions > 0 {
                assert_eq!(rows(&client).await, ["new"]);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_arrives_at_any_step_of_a_drop_leaves_no_broken_table() {
    for step in 0.. {
        let (client, first) = Client::created().await;
        let stalled = client.stall(Fault::Pause, appending(&client, &first, "stale")).await;
        let (other, gate) = (client.other(), Gate::new());
        let pause = other.store.inject(When::any().skip(step), Fault::Pause(gate.clone()));
        let mut dropping = std::pin::pin!(other.drop_table());
        tokio::select! {
            dropped = &mut dropping => return assert!(dropped.is_ok() && pause.hits() == 0 && step > 8),
            () = gate.reached() => {}
        }
        let outcome = stalled.resume().await;
        gate.open();
        dropping.await.unwrap();
        assert!(client.latest_if_exists().await.unwrap().is_none(), "step {step}: {outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_drop_leaves_the_table_whole_or_absent() {
    for step in 0.. {
        let mut struck = false;
        for (client, _) in in_both_kinds_of_bucket().await {
            append(&client, "2").await.unwrap();
            append(&client, "3").await.unwrap();
            client.create_tag("old", 1).await.unwrap();
            let crash = client.store.crash_after(step);
            let dropped = client.drop_table().await;
            struck |= crash.hits() > 0;

            let next = client.other();
            if next.latest_if_exists().await.unwrap().is_some() {
                assert!(dropped.is_err());
                assert_eq!(rows(&next).await, ["first", "2", "3"], "step {step}");
                next.drop_table().await.unwrap();
            }
            assert_eq!(create(&next, "new").await.unwrap().version, 1);
            assert_eq!((rows(&next).await, next.tags().await.unwrap().len()), (vec!["new".into()], 0));
        }
        if !struck {
            return assert!(step > 10);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_drop_that_leaves_a_gap_in_a_long_history_does_not_bring_an_older_version_back() {
    let client = Client::on(FaultyStore::in_memory(), false);
    create(&client, "first").await.unwrap();
    add_versions(&client, 299).await;
    let stuck: Vec<String> = (1..=290).map(|version| slot(&client, version).to_string()).collect();
    client.store.inject(When::op(Op::Delete).matching(move |it| stuck.contains(&it.path)), Fault::PermissionDenied);
    client.drop_table().await.unwrap_err();

    for seed in 0..10 {
        let reader = client.other();
        reader.store.shuffle_listings(seed);
        assert_eq!(reader.latest().await.unwrap().version(), 300);
    }
    client.other().drop_table().await.unwrap();
    assert!(client.latest().await.unwrap_err().is_not_found(Subject::Table));
}

/// Every lease has run out by the time that it is used.
#[derive(Debug)]
struct Expired;

#[async_trait]
impl CommitLock for Expired {
    async fn lock(&self, _: &Storage, _: u64) -> Result<Box<dyn CommitLease>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl CommitLease for Expired {
    async fn release(self: Box<Self>, _: bool) -> Result<()> {
        Err(Error::unavailable("the lease has run out"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_whose_lease_ran_out_overwrites_nothing() {
    let (client, first) = Client::created().await;
    let client = client.with_handler(Arc::new(LockHandler::new(Arc::new(Expired))));
    let stalled = client.stall(Fault::Pause, appending(&client, &first, "paused")).await;
    assert_eq!(append(&client.other(), "next holder").await.unwrap().version, 2);

    assert_eq!(stalled.resume().await.unwrap().version, 3);
    assert_eq!(rows(&client).await, ["first", "next holder", "paused"]);
}

#[tokio::test(start_paused = true)]
async fn a_column_that_may_be_required_or_computed_is_not_added_over_rows_that_lack_it() {
    for (was_empty, nullable) in [(true, false), (true, true), (false, true)] {
        let client = Client::new();
        let creation = Transaction::new(None, Operation::create(schema(), "2.2", Vec::new()));
        let base = if was_empty { client.commit(creation).await } else { create(&client, "first").await };
        let base = base.unwrap().snapshot;
        append(&client.other(), "rows").await.unwrap();

        let mut fields = schema().fields;
        fields.push(pb::Field { id: 1, name: "new".into(), nullable, ..fields[0].clone() });
        let added = client.commit(Transaction::new(Some(&base), Operation::add_columns(fields, [].into()))).await;
        match added {
            Ok(committed) => assert!(!was_empty && committed.version == 3),
            Err(error) => assert!(was_empty && error.is_retryable_conflict(), "{error}"),
        }
    }
}
