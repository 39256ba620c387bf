//! Clients of one bucket and one DynamoDB table, each behind a proxy of its own.

use std::sync::Arc;

use serde_json::{Value, json};
use tiltyard_commit::format::{Fragment, Schema, pb};
use tiltyard_commit::{Committed, Error, Operation, Result, Snapshot, Storage, StoreHandler, Table, Transaction};
use tiltyard_dynamodb::DynamoStore;
use tiltyard_dynamodb::aws_sdk_dynamodb::config::{BehaviorVersion, Credentials, Region};
use tiltyard_dynamodb::aws_sdk_dynamodb::{self as sdk, Config};
use tiltyard_testkit::{Aws, Gate, HttpFault, HttpRequest, Proxy, When};
use tokio::task::JoinHandle;

pub(crate) struct Client {
    /// Leads past the proxy.
    pub(crate) aws: Aws,
    pub(crate) proxy: Proxy,
    pub(crate) store: Arc<DynamoStore>,
    bucket: Storage,
}

impl Client {
    pub(crate) fn new() -> Self {
        Self::on(&Aws::with_dynamodb_table())
    }

    pub(crate) fn on(aws: &Aws) -> Self {
        let (proxied, proxy) = aws.proxied();
        let bucket = Storage::new(proxied.store(), Default::default(), aws.url("").parse().unwrap());
        Self { aws: aws.clone(), proxy, store: Arc::new(store(&proxied)), bucket: bucket.with_known_create_only() }
    }

    pub(crate) fn other(&self) -> Self {
        Self::on(&self.aws)
    }

    /// A new handle that goes through DynamoDB.
    pub(crate) fn table(&self, key: &str) -> Table {
        self.plain(key).with_handler(Arc::new(StoreHandler::new(self.store.clone())))
    }

    /// A new handle that knows nothing of DynamoDB.
    pub(crate) fn plain(&self, key: &str) -> Table {
        Table::new(self.bucket.child(key).unwrap())
    }

    /// The items of one table, lowest version first.
    pub(crate) fn items(&self, key: &str) -> Vec<Value> {
        let query = json!({
            "KeyConditionExpression": "base_uri = :key",
            "ExpressionAttributeValues": { ":key": { "S": key } },
        });
        self.aws.dynamodb("Query", query)["Items"].as_array().unwrap().clone()
    }

    pub(crate) fn recorded_versions(&self, key: &str) -> Vec<u64> {
        self.items(key).iter().map(|item| item["version"]["N"].as_str().unwrap().parse().unwrap()).collect()
    }

    /// The DynamoDB operations since the proxy's log was last cleared.
    pub(crate) fn calls(&self) -> Vec<String> {
        self.proxy.requests().iter().filter_map(|request| request.dynamodb_operation().map(str::to_owned)).collect()
    }

    /// Starts `work`, and returns once a request of it waits at the gate.
    pub(crate) async fn stall<T: Send + 'static>(
        &self,
        when: When<HttpRequest>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> (Gate, JoinHandle<T>) {
        let gate = Gate::new();
        self.proxy.inject(when, HttpFault::Pause(gate.clone()));
        let mut task = tokio::spawn(work);
        tokio::select! {
            () = gate.reached() => (gate, task),
            _ = &mut task => panic!("it ended without sending that request"),
        }
    }
}

/// A store on a client of the caller's own, whose SDK retries are on as they are by default.
pub(crate) fn store(aws: &Aws) -> DynamoStore {
    let config = (Config::builder().behavior_version(BehaviorVersion::latest()))
        .retry_config(sdk::config::retry::RetryConfig::standard())
        .credentials_provider(Credentials::new(Aws::ACCESS_KEY_ID, Aws::SECRET_ACCESS_KEY, None, None, "test"))
        .region(Region::new(Aws::REGION))
        .endpoint_url(aws.endpoint());
    DynamoStore::new(sdk::Client::from_conf(config.build()), aws.dynamodb_table())
}

/// The write that picks a version's winner.
pub(crate) fn reservation() -> When<HttpRequest> {
    When::dynamodb().matching(|request| matches!(request.dynamodb_operation(), Some("PutItem" | "TransactWriteItems")))
}

/// The write that puts a manifest in its final place.
pub(crate) fn placement() -> When<HttpRequest> {
    When::method("PUT").matching(|request| request.target.ends_with(".manifest"))
}

/// DynamoDB's reply to a request that it turns down.
pub(crate) fn refusal(code: &str, mut details: Value) -> HttpFault {
    details["__type"] = format!("com.amazonaws.dynamodb.v20120810#{code}").into();
    HttpFault::Reply(400, details.to_string())
}

fn fragments(name: &str) -> Vec<Fragment> {
    vec![Fragment::new(vec![pb::DataFile { path: name.into(), fields: vec![0], ..Default::default() }], 1)]
}

pub(crate) fn creating(table: &Table, name: &str) -> Transaction {
    let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
    Transaction::new(None, Operation::create(Schema::new(vec![id], Default::default()), "2.2", fragments(name)))
        .attach(table.storage().data_path(name), "rows".into())
}

pub(crate) fn appending(base: &Snapshot, name: &str) -> Transaction {
    Transaction::new(Some(base), Operation::append(fragments(name)))
}

/// Makes version 1, which holds `first`.
pub(crate) async fn create(table: &Table) -> Snapshot {
    table.commit(creating(table, "first")).await.unwrap().snapshot
}

pub(crate) async fn append(table: Table, name: &str) -> Result<Committed> {
    table.commit(appending(&table.latest().await?, name)).await
}

/// The names in the latest version, in order.
pub(crate) async fn rows(table: Table) -> Vec<String> {
    let latest = table.latest().await.unwrap();
    latest.manifest().fragments.iter().map(|fragment| fragment.decode().unwrap().files.remove(0).path).collect()
}

pub(crate) fn is_final(item: &Value) -> bool {
    item["path"]["S"].as_str().unwrap().ends_with(".manifest")
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}
