//! The conformance kit, and the DynamoDB table itself.

use std::sync::Arc;

use serde_json::json;
use tiltyard_commit::conformance::Suite;
use tiltyard_commit::{Error, ManifestStore, Storage, TableRef};
use tiltyard_dynamodb::DynamoStore;
use tiltyard_testkit::{Aws, When};

use crate::kit::{Client, assert_says, create, creating, refusal, store};

fn somewhere() -> TableRef {
    TableRef::new(Storage::memory().child("t").unwrap(), None)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs moto"]
async fn the_store_passes_the_conformance_kit() {
    let aws = Aws::with_dynamodb_table();
    let clients = [(); 2].map(|()| Arc::new(store(&aws)) as Arc<dyn ManifestStore>);
    Suite::new().check_store(clients).await.assert_passed();
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_missing_dynamodb_table_is_not_a_missing_lance_table_and_can_be_created() {
    let client = Client::on(&Aws::new());
    let error = client.table("t").latest_if_exists().await.unwrap_err();
    assert!(matches!(error, Error::InvalidInput(_)), "{error:?}");
    assert_says(&error, &[client.aws.dynamodb_table(), "does not exist", "base_uri"]);
    assert_says(
        &client.table("t").commit(creating(&client.table("t"), "early")).await.unwrap_err(),
        &["does not exist"],
    );

    client.store.create_table().await.unwrap();
    create(&client.table("t")).await;
    client.store.create_table().await.unwrap();
    assert_eq!(client.recorded_versions("t"), [1]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn wrong_keys_are_named() {
    for (keys, fault) in [
        (&[("id", "S"), ("version", "N")][..], "its hash key must be base_uri, of type S, but it is id"),
        (&[("base_uri", "S"), ("version", "S")], "its range key must be version, of type N, but its type is S"),
        (&[("base_uri", "S")], "its range key must be version, of type N, but it has none"),
    ] {
        let aws = Aws::new();
        let (schema, definitions): (Vec<_>, Vec<_>) = (keys.iter().zip(["HASH", "RANGE"]))
            .map(|((name, kind), role)| {
                (
                    json!({ "AttributeName": name, "KeyType": role }),
                    json!({ "AttributeName": name, "AttributeType": kind }),
                )
            })
            .unzip();
        let table =
            json!({ "BillingMode": "PAY_PER_REQUEST", "KeySchema": schema, "AttributeDefinitions": definitions });
        aws.dynamodb("CreateTable", table);

        let store = store(&aws);
        assert_says(&store.latest(&somewhere()).await.unwrap_err(), &[aws.dynamodb_table(), fault]);
        assert_says(&store.create_table().await.unwrap_err(), &[fault]);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn the_keys_are_checked_once_per_endpoint_and_table() {
    let (aws, proxy) = Aws::with_dynamodb_table().proxied();
    let credentials = aws.store_builder().build().unwrap().credentials().clone();
    for _ in 0..3 {
        let (endpoint, name) = (Some(aws.endpoint()), aws.dynamodb_table());
        let store = DynamoStore::with_s3_credentials(credentials.clone(), Aws::REGION, endpoint, name);
        assert_eq!(store.latest(&somewhere()).await.unwrap(), None);
    }
    assert_eq!(format!("{:?}", proxy.requests()), "[DescribeTable, Query, Query, Query]");
}

#[tokio::test]
#[ignore = "needs moto"]
async fn credentials_stay_out_of_errors_and_debug_output() {
    let client = Client::new();
    let message = "The signature does not match.\nx-amz-security-token:hunter2";
    client.proxy.inject(When::dynamodb(), refusal("InvalidSignatureException", json!({ "message": message })));
    let error = client.table("t").latest().await.unwrap_err();
    assert!(matches!(error, Error::Denied(_)), "{error:?}");
    assert_says(&error, &["The signature does not match."]);

    let printed = format!("{error} {error:?} {:?}", client.table("t"));
    assert!(!printed.contains("hunter2") && !printed.contains(Aws::SECRET_ACCESS_KEY), "{printed}");
}

/// A process cannot safely change its own environment, so the test runs itself again in another.
#[cfg(feature = "from-env")]
#[tokio::test]
#[ignore = "needs moto"]
async fn a_store_takes_its_settings_from_the_environment() {
    const TABLE: &str = "TILTYARD_TEST_TABLE_TO_CREATE";
    if let Ok(name) = std::env::var(TABLE) {
        return DynamoStore::from_env(name).await.create_table().await.unwrap();
    }
    let aws = Aws::new();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    aws.configure(&mut again).env("AWS_ENDPOINT_URL", aws.endpoint()).env(TABLE, aws.dynamodb_table());
    let output = again.args(["--ignored", "a_store_takes_its_settings_from_the_environment"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(aws.dynamodb("DescribeTable", json!({}))["Table"]["TableStatus"], "ACTIVE");
}
