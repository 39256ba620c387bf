//! What is in the DynamoDB table, and what becomes of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tiltyard_commit::{CleanupPolicy, Error, ManifestStore, Storage, StoreHandler, Table, TableRef};
use tiltyard_testkit::{Aws, When};

use crate::kit::{Client, append, assert_says, create, creating, reservation, rows};

const FIRST_MANIFEST: &str = "dir/t.lance/_versions/18446744073709551614.manifest";

fn item(key: &str, version: u64, path: Value) -> Value {
    json!({ "base_uri": { "S": key }, "version": { "N": version.to_string() }, "path": path })
}

async fn delete_files(storage: &Storage) {
    let files = storage.list(storage.root()).await.unwrap();
    storage.delete_all(&files.into_iter().map(|file| file.location).collect::<Vec<_>>()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs moto"]
async fn an_item_has_the_layout_of_lance_and_the_committers_name() {
    let mut client = Client::new();
    client.store = Arc::new(client.store.as_ref().clone().with_committer("nightly"));
    let first = create(&client.table("dir/t.lance")).await;
    let expected = json!({
        "base_uri": { "S": "dir/t.lance" },
        "version": { "N": "1" },
        "path": { "S": FIRST_MANIFEST },
        "size": { "N": first.size().to_string() },
        "committer": { "S": "nightly" },
        "location": { "S": format!("s3://{}", client.aws.bucket()) },
    });
    let mut items = client.items("dir/t.lance");
    assert!(items[0].as_object_mut().unwrap().remove("id").is_some());
    assert_eq!(items, [expected]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn items_of_old_lance_releases_are_read_and_finished() {
    let client = Client::new();
    let plain = client.plain("dir/t.lance");
    create(&plain).await;
    let (storage, second) = (plain.storage(), append(plain.clone(), "second").await.unwrap().snapshot);
    let staged = storage.staging_path(second.naming(), 2);
    storage.write(&staged, storage.read(second.path()).await.unwrap()).await.unwrap();
    storage.delete(second.path()).await.unwrap();
    for (version, path) in [(1, FIRST_MANIFEST), (2, staged.as_ref())] {
        let mut old = item("dir/t.lance", version, json!({ "S": path }));
        old["commiter"] = json!({ "S": "lancedb" });
        old["e_tag"] = json!({ "S": "stale" });
        client.aws.dynamodb("PutItem", json!({ "Item": old }));
    }

    let record = client.store.get(&TableRef::new(storage.clone(), None), 1).await.unwrap().unwrap();
    assert_eq!((record.path.as_ref(), record.size), (FIRST_MANIFEST, None));
    append(client.table("dir/t.lance"), "third").await.unwrap();
    assert_eq!(rows(plain).await, ["first", "second", "third"]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_damaged_item_is_an_error_that_names_it() {
    let client = Client::new();
    create(&client.table("t")).await;
    for (path, fault) in [
        (json!({ "N": "7" }), "its path is not a string"),
        (json!({ "S": "t/../secret" }), ".."),
        (json!({ "S": "other/_versions/18446744073709551613.manifest" }), "it points to other/"),
        (json!({ "S": "t/_versions/18446744073709551614.manifest" }), "it points to t/"),
    ] {
        client.aws.dynamodb("PutItem", json!({ "Item": item("t", 2, path) }));
        let error = client.table("t").latest().await.unwrap_err();
        assert!(matches!(error, Error::Corrupt(_)), "{error:?}");
        assert_says(&error, &["version 2", fault]);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn the_item_of_a_detached_version_is_not_the_latest() {
    let client = Client::new();
    create(&client.table("t")).await;
    let version = 1 << 63 | 5;
    let detached = item("t", version, json!({ "S": format!("t/_versions/d{version}.manifest") }));
    client.aws.dynamodb("PutItem", json!({ "Item": detached }));
    assert_eq!(append(client.table("t"), "second").await.unwrap().version, 2);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn cleanup_and_drop_take_the_items_along() {
    let client = Client::new();
    let table = client.table("t");
    create(&table).await;
    for name in ["b", "c", "d"] {
        append(table.clone(), name).await.unwrap();
    }
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO).keep_last(2)).await.unwrap();
    assert_eq!(client.recorded_versions("t"), [3, 4]);
    table.drop_table().await.unwrap();
    assert_eq!(client.items("t"), [Value::Null; 0]);
    assert_eq!(create(&client.table("t")).await.version(), 1);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn more_items_than_one_transaction_takes_are_deleted_oldest_first() {
    let client = Client::new();
    let put = |version| json!({ "PutRequest": { "Item": item("t", version, json!({ "S": "t/_versions/x" })) } });
    for batch in (1..=105).map(put).collect::<Vec<_>>().chunks(25) {
        client.aws.dynamodb("BatchWriteItem", json!({ "RequestItems": { client.aws.dynamodb_table(): batch } }));
    }
    let (store, table) = (client.store.clone(), TableRef::new(client.plain("t").storage().clone(), None));
    let second_write = When::dynamodb_operation("TransactWriteItems").skip(1);
    let (gate, deleting) = client.stall(second_write, async move { store.delete(&table, 103).await }).await;
    assert_eq!(client.recorded_versions("t"), [101, 102, 103, 104, 105]);
    gate.open();
    deleting.await.unwrap().unwrap();
    assert_eq!(client.recorded_versions("t"), [104, 105]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn items_that_outlived_their_files_are_diagnosed_and_cleared() {
    let client = Client::new();
    for by_drop in [true, false] {
        create(&client.table("t")).await;
        delete_files(client.plain("t").storage()).await;
        let table = client.table("t");
        assert_says(&table.latest().await.unwrap_err(), &["has version 1", "verify --repair"]);
        assert_says(&table.commit(creating(&table, "anew")).await.unwrap_err(), &["has version 1", "verify --repair"]);
        match by_drop {
            true => table.drop_table().await.unwrap(),
            false => assert!(table.clear_stale_records().await.unwrap()),
        }
        assert!(table.latest_if_exists().await.unwrap().is_none());
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn the_same_key_in_another_bucket_is_refused() {
    let client = Client::new();
    create(&client.table("t")).await;
    let before = client.items("t");

    let handler = Arc::new(StoreHandler::new(client.store.clone()));
    let twin = Client::on(&Aws::new());
    let table = twin.plain("t").with_handler(handler);
    for error in
        [table.latest().await.err(), table.commit(creating(&table, "twin")).await.err(), table.drop_table().await.err()]
    {
        assert_says(&error.unwrap(), &[client.aws.bucket(), twin.aws.bucket(), "a DynamoDB table of its own"]);
    }
    assert_eq!(client.items("t"), before);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_table_at_the_root_of_its_bucket_is_refused() {
    let client = Client::new();
    let table = Table::new(Storage::memory()).with_handler(client.table("t").handler().clone());
    assert_says(&table.commit(creating(&table, "first")).await.unwrap_err(), &["root of its bucket"]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_deletion_that_is_held_up_spares_the_items_of_a_later_table() {
    let (slow, table) = (Client::new(), |client: &Client| client.table("t"));
    let (other, of) = (slow.other(), TableRef::new(table(&slow).storage().clone(), None));
    create(&table(&other)).await;
    let store = slow.store.clone();
    let (gate, deletion) = slow.stall(reservation(), async move { store.delete(&of, 1).await }).await;
    table(&other).drop_table().await.unwrap();
    create(&table(&other)).await;

    gate.open();
    deletion.await.unwrap().unwrap();
    assert_eq!(other.recorded_versions("t"), [1]);
}
