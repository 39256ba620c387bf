//! Commits over several tables.

use serde_json::json;
use tiltyard_commit::{
    Claim, ManifestStore, ReadClaim, Record, Reservation, TableRef, commit_together, snapshot_together,
};
use tiltyard_testkit::{HttpFault, When};

use crate::kit::{Client, append, appending, assert_says, create, creating, placement, refusal, reservation, rows};

#[tokio::test]
#[ignore = "needs moto"]
async fn one_transaction_covers_50_tables_and_no_more() {
    let client = Client::new();
    // In memory, since the bucket is not what is tested.
    let (memory, handler) = (tiltyard_commit::Storage::memory(), client.table("t").handler().clone());
    let table = |number| tiltyard_commit::Table::new(memory.child(&format!("t{number}")).unwrap());
    let tables: Vec<_> = (0..51).map(|number| table(number).with_handler(handler.clone())).collect();
    let creations = |count| tables[..count].iter().map(|table| (table.clone(), creating(table, "first"))).collect();
    assert_says(&commit_together(creations(51)).await.unwrap_err(), &["50 tables", "not 51"]);
    assert_eq!(client.calls(), [""; 0]);

    let created = commit_together(creations(50)).await.unwrap();
    let appends =
        tables.iter().zip(&created).map(|(table, first)| (table.clone(), appending(&first.snapshot, "second")));
    let appended = commit_together(appends.collect()).await.unwrap();
    assert_eq!(appended.iter().map(|committed| committed.version).collect::<Vec<_>>(), [2; 50]);
    assert_eq!(client.calls().iter().filter(|call| *call == "TransactWriteItems").count(), 2);
    assert_eq!(client.recorded_versions("t49"), [1, 2]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn the_store_refuses_what_dynamodb_would_before_it_sends_anything() {
    let client = Client::new();
    let claim = |key: &str| first_claim(&client, key, 1);
    let many: Vec<Claim> = (0..51).map(|number| claim(&format!("t{number}"))).collect();
    assert_says(&client.store.create_all(&many).await.unwrap_err(), &["50 tables"]);
    assert_says(&client.store.create_all(&[claim("t"), claim("t")]).await.unwrap_err(), &["the key t"]);
    assert_eq!(client.calls(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_transaction_whose_writer_died_shows_in_all_its_tables() {
    let dead = Client::new();
    let (next, read_only) = (dead.other(), dead.other());
    let creations = ["a", "b"].map(|key| (dead.table(key), creating(&dead.table(key), "both")));
    dead.stall(placement(), commit_together(creations.into())).await.1.abort();
    assert!(next.plain("a").latest_if_exists().await.unwrap().is_none());

    // DynamoDB cancels a transactional read for as long as it is applying the transaction.
    let applying = json!({ "CancellationReasons": [{ "Code": "TransactionConflict" }] });
    let sibling_reads = When::dynamodb_operation("TransactGetItems").times(2);
    let waits = read_only.proxy.inject(sibling_reads, refusal("TransactionCanceledException", applying));
    read_only.proxy.read_only();
    for reader in [&read_only, &next] {
        let snapshots = snapshot_together(&[reader.table("a"), reader.table("b")]).await.unwrap();
        assert_eq!((snapshots[0].version(), snapshots[1].version()), (1, 1));
    }
    assert_eq!(waits.hits(), 2);
    for key in ["a", "b"] {
        assert_eq!(rows(next.plain(key)).await, ["both"]);
        assert_eq!(next.items(key)[0].get("siblings"), None);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_transaction_that_loses_one_table_and_then_a_reply_lands_once_in_both() {
    let client = Client::new();
    let (rival, mut appends) = (client.other(), Vec::new());
    for table in [client.table("a"), client.table("b")] {
        let first = create(&table).await;
        appends.push((table, appending(&first, "both")));
    }
    let (gate, commit) = client.stall(reservation().once(), commit_together(appends)).await;
    append(rival.table("b"), "rival").await.unwrap();
    let lost = client.proxy.inject(reservation().once(), HttpFault::DropReply);
    gate.open();

    commit.await.unwrap().unwrap();
    assert_eq!(rows(rival.plain("a")).await, ["first", "both"]);
    assert_eq!(rows(rival.plain("b")).await, ["first", "rival", "both"]);
    assert_eq!(lost.hits(), 1);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_transaction_that_a_plain_writer_displaces_in_part_goes_on_top() {
    let client = Client::new();
    let (plain, mut appends) = (client.other(), Vec::new());
    for table in [client.table("a"), client.table("b")] {
        let first = create(&table).await;
        let append = appending(&first, "both").attach(table.storage().data_path("both"), "rows".into());
        appends.push((table, append));
    }
    let (gate, commit) = client.stall(placement().target("/b/"), commit_together(appends)).await;
    append(plain.plain("b"), "plain").await.unwrap();
    gate.open();

    assert_eq!(commit.await.unwrap().unwrap().iter().map(|committed| committed.version).collect::<Vec<_>>(), [2, 3]);
    assert_eq!(rows(plain.table("b")).await, ["first", "plain", "both"]);
}

fn first_claim(client: &Client, key: &str, version: u64) -> Claim {
    let storage = client.plain(key).storage().clone();
    let record = Record::new(version, storage.path("_versions/staged").unwrap(), None);
    Claim::new(TableRef::new(storage, None), record, None)
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_late_request_for_a_tables_first_item_is_refused_once_it_has_had_another() {
    for (is_written, is_dropped) in [(true, false), (false, false), (true, true)] {
        let client = Client::new();
        let (rival, store) = (client.other(), client.store.clone());
        create(&rival.plain("a")).await;
        let (a, b) = (first_claim(&client, "a", 2), first_claim(&client, "b", 1));
        let late = async move {
            match is_written {
                true => store.create_all(&[a, b]).await,
                false => store.create_checked(&[b], &[ReadClaim::new(a.table, 1, None)]).await,
            }
        };
        let (gate, late) = client.stall(reservation().once(), late).await;
        append(rival.plain("a"), "plain").await.unwrap();
        append(rival.table("a"), "recorded").await.unwrap();
        if is_dropped {
            rival.table("a").drop_table().await.unwrap();
        }
        gate.open();

        assert_eq!(late.await.unwrap().unwrap(), Reservation::Taken, "written: {is_written}, dropped: {is_dropped}");
        assert_eq!(rival.recorded_versions("b"), [0; 0]);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_refusal_over_an_item_of_lances_holds_for_an_earlier_copy_of_the_claim() {
    let client = Client::new();
    let (store, claims) = (client.store.clone(), [first_claim(&client, "a", 2), first_claim(&client, "b", 1)]);
    let copy = claims.clone();
    let (gate, earlier) = client.stall(reservation().once(), async move { store.create_all(&copy).await }).await;
    let lances =
        json!({ "base_uri": { "S": "a" }, "version": { "N": "3" }, "path": { "S": "a/_versions/3.manifest" } });
    client.aws.dynamodb("PutItem", json!({ "Item": lances }));

    assert_eq!(client.store.create_all(&claims).await.unwrap(), Reservation::Taken);
    gate.open();
    assert_eq!(earlier.await.unwrap().unwrap(), Reservation::Taken);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_late_request_does_not_follow_the_item_of_a_later_table() {
    let client = Client::new();
    let (rival, store) = (client.other(), client.store.clone());
    let mut claims = Vec::new();
    for key in ["a", "b"] {
        create(&rival.table(key)).await;
        let Claim { table, record, .. } = first_claim(&client, key, 2);
        claims.push(Claim::new(table, record, Some(1)));
    }
    let (gate, late) = client.stall(reservation().once(), async move { store.create_all(&claims).await }).await;
    rival.table("a").drop_table().await.unwrap();
    create(&rival.table("a")).await;
    gate.open();

    assert_eq!(late.await.unwrap().unwrap(), Reservation::Taken);
    assert_eq!(rival.recorded_versions("b"), [1]);
}
