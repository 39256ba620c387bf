//! Throttling, lost replies and refusals.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tiltyard_commit::{CleanupPolicy, Error, Resolution};
use tiltyard_testkit::{HttpFault, When};

use crate::kit::{Client, append, appending, assert_says, create, creating, refusal, reservation, rows};

#[tokio::test]
#[ignore = "needs moto"]
async fn every_commit_lands_with_30_percent_of_calls_throttled() {
    let client = Client::new();
    let throttled = client.proxy.inject(When::dynamodb().share(0.3), HttpFault::Throttle);
    create(&client.table("t")).await;
    let writers = ["a", "b", "c"].map(async |writer| {
        let table = client.table("t");
        for number in 0..4 {
            append(table.clone(), &format!("{writer}{number}")).await.unwrap();
        }
    });
    join_all(writers).await;

    let mut names = rows(client.table("t")).await;
    names.sort();
    assert_eq!(names.join(" "), "a0 a1 a2 a3 b0 b1 b2 b3 c0 c1 c2 c3 first");
    assert_eq!(client.recorded_versions("t"), Vec::from_iter(1..=13));
    assert!(throttled.hits() >= 5, "only {} calls were throttled", throttled.hits());
}

#[tokio::test]
#[ignore = "needs moto"]
async fn calls_per_commit_and_per_open_do_not_grow_with_history() {
    let client = Client::new();
    let table = client.table("t");
    let mut head = create(&table).await;
    for _ in 0..30 {
        client.proxy.clear_log();
        head = table.commit(appending(&head, "more")).await.unwrap().snapshot;
        assert_eq!(client.calls(), ["Query", "TransactWriteItems", "UpdateItem"], "version {}", head.version());
    }
    client.proxy.clear_log();
    assert_eq!(client.table("t").latest().await.unwrap().version(), 31);
    assert_eq!(client.calls(), ["Query"]);
    let query: serde_json::Value = serde_json::from_slice(&client.proxy.requests()[0].body).unwrap();
    assert_eq!((&query["Limit"], &query["ConsistentRead"]), (&json!(1), &json!(true)));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_reservation_without_an_answer_lands_once() {
    let client = Client::new();
    let faults = [HttpFault::DropReply, HttpFault::ErrorAfter, HttpFault::DropRequest, HttpFault::ErrorBefore];
    for (number, fault) in faults.into_iter().enumerate() {
        let table = client.table(&format!("t{number}"));
        let of_creation = client.proxy.inject(reservation().once(), fault.clone());
        create(&table).await;
        let of_append = client.proxy.inject(reservation().once(), fault.clone());
        assert_eq!(append(table.clone(), "second").await.unwrap().version, 2, "{fault:?}");
        assert_eq!(rows(table).await, ["first", "second"], "{fault:?}");
        assert_eq!((of_creation.hits(), of_append.hits()), (1, 1));
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_reservation_that_cannot_be_read_back_has_an_unknown_outcome() {
    let client = Client::new();
    let first = create(&client.table("t")).await;
    client.proxy.inject(reservation().once(), HttpFault::ErrorAfter);
    client.proxy.inject(When::dynamodb().skip(2), HttpFault::Deny);
    let error = client.table("t").commit(appending(&first, "second")).await.unwrap_err();
    let Error::OutcomeUnknown { transaction_id, version, .. } = error else { panic!("{error:?}") };

    client.proxy.heal();
    assert_eq!(client.table("t").resolve(transaction_id, version).await.unwrap(), Resolution::Committed);
    assert_eq!(rows(client.plain("t")).await, ["first", "second"]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_transaction_conflict_is_not_a_lost_race() {
    let client = Client::new();
    let table = client.table("t");
    let mut head = create(&table).await;
    let cancelled = |code: &str| {
        let reasons = json!({ "CancellationReasons": [{ "Code": "None" }, { "Code": code }] });
        refusal("TransactionCanceledException", reasons)
    };
    for fault in [cancelled("TransactionConflict"), cancelled("ThrottlingError")] {
        client.proxy.inject(reservation().times(2), fault);
        client
            .proxy
            .inject(When::dynamodb_operation("UpdateItem").once(), refusal("TransactionConflictException", json!({})));
        client.proxy.clear_log();
        head = table.commit(appending(&head, "more")).await.unwrap().snapshot;
        let expected = "Query TransactWriteItems TransactWriteItems TransactWriteItems UpdateItem UpdateItem";
        assert_eq!(client.calls().join(" "), expected);
    }
    assert_eq!(head.version(), 3);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_denied_reservation_fails_and_leaves_no_file() {
    let client = Client::new();
    let table = client.table("t");
    client.proxy.inject(reservation(), HttpFault::Deny);
    let error = table.commit(creating(&table, "first")).await.unwrap_err();
    assert!(matches!(error, Error::Denied(_)), "{error:?}");
    assert_says(&error, &[client.aws.dynamodb_table(), "AccessDeniedException"]);
    let files = table.storage().list(table.storage().root()).await.unwrap();
    assert_eq!(
        Vec::from_iter(files.iter().map(|file| file.location.as_ref())),
        ["t/data/first"],
        "only the caller's own"
    );
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_commit_stands_though_its_item_cannot_be_finalized() {
    let client = Client::new();
    let denied = client.proxy.inject(When::dynamodb_operation("UpdateItem"), HttpFault::Deny);
    create(&client.table("t")).await;
    append(client.table("t"), "second").await.unwrap();
    assert_eq!(rows(client.plain("t")).await, ["first", "second"]);
    assert!(denied.hits() >= 2);
}

/// With an item to follow, the stale claim is refused. A table's first claim has none, gets through, and is taken back.
#[tokio::test]
#[ignore = "needs moto"]
async fn a_reservation_that_stalls_across_a_cleanup_lands_on_top() {
    let stalled = Client::new();
    let busy = stalled.other();
    for (key, creator) in [("follows", busy.table("follows")), ("first", busy.plain("first"))] {
        create(&creator).await;
        let (gate, commit) = stalled.stall(reservation().once(), append(stalled.table(key), "stalled")).await;
        for name in ["b", "c"] {
            append(busy.table(key), name).await.unwrap();
        }
        busy.table(key).cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
        gate.open();

        assert_eq!(commit.await.unwrap().unwrap().version, 4, "{key}");
        assert_eq!(rows(busy.table(key)).await, ["first", "b", "c", "stalled"], "{key}");
        assert_eq!(busy.table(key).versions().await.unwrap(), [3, 4], "{key}");
    }
    assert_eq!(busy.recorded_versions("follows"), [3, 4]);
}
