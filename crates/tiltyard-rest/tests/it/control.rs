//! Tokens, policies, audit events, metrics and shutdown.

use std::num::NonZeroU16;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;
use tiltyard_commit::{Catalog, Error, OperationKind, Storage, commit_together};
use tiltyard_rest::RestCatalog;
use tiltyard_rest::server::{Access, Action, Caller, Change, Decision, Outcome, Policy, Server, ServerBuilder, Tokens};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, When};

use crate::bad_requests::limited;
use crate::rig::{Reply, Rig, append, appending, name, table_with};

const WRITER: &str = "the-secret-of-etl";
const READER: &str = "the-secret-of-dashboards";

fn with_tokens(server: ServerBuilder) -> ServerBuilder {
    server.token("etl", Access::ReadWrite, WRITER).unwrap().token("dashboards", Access::ReadOnly, READER).unwrap()
}

fn client(rig: &Rig, token: &str) -> RestCatalog {
    RestCatalog::builder(rig.url()).token(token).build(rig.bucket.clone()).unwrap()
}

/// Holds the next commit just before its manifest is put in place.
fn hold_commit(rig: &Rig) -> Gate {
    let gate = Gate::new();
    rig.faults.inject(When::op(Op::Put).create_only().once(), Fault::Pause(gate.clone()));
    gate
}

#[tokio::test]
async fn every_route_but_health_needs_a_token() {
    let rig = Rig::with(with_tokens).await;
    let list = || rig.request(Method::GET, "/v1/namespace/$/list");
    for path in ["/v1/namespace/$/list", "/v1/table/t/drop", "/metrics", "/other"] {
        rig.get(path).await.fails(401, 16, "needs a bearer token");
    }
    for wrong in [&WRITER[1..], &format!("{WRITER}x"), &WRITER.to_uppercase()] {
        Reply::to(list().bearer_auth(wrong)).await.fails(401, 16, "does not know");
    }
    Reply::to(list().bearer_auth(READER)).await.ok();
    Reply::to(list().header("x-api-key", WRITER)).await.ok();
    rig.get("/health").await.ok();

    let error = client(&rig, "a-token-of-nobody").table(&name("t")).await.unwrap_err();
    assert!(matches!(error, Error::Denied(_)) && !format!("{error:?}").contains("nobody"), "{error:?}");
}

#[tokio::test]
async fn weak_and_repeated_secrets_are_refused() {
    let rig = Rig::new().await;
    for secret in ["short", "has a space in the middle", WRITER] {
        let error = with_tokens(Server::builder(rig.catalog.clone())).token("x", Access::ReadOnly, secret).unwrap_err();
        assert!(!error.to_string().contains(secret), "{error}");
    }
}

#[tokio::test]
async fn a_web_page_cannot_use_an_open_server() {
    let rig = Rig::new().await;
    rig.files("t").await;
    Reply::to(rig.posting("table/t/drop", &json!({})).header("origin", "null")).await.fails(403, 15, "web pages");
    rig.post("table/t/exists", &json!({})).await.ok();
}

#[tokio::test]
async fn a_read_only_token_changes_nothing() {
    let rig = Rig::with(with_tokens).await;
    table_with(&client(&rig, WRITER), "t", 2).await;
    let table = client(&rig, READER).table(&name("t")).await.unwrap();
    assert!(matches!(append(&table).await, Err(Error::Denied(_))));

    rig.events();
    let bid = rig.stage("t", 3).await;
    let changes = [
        ("namespace/n/create", json!({})),
        ("namespace/n/drop", json!({ "mode": "skip" })),
        ("table/u/declare", json!({})),
        ("table/u/register", json!({ "location": "u" })),
        ("table/t/rename", json!({ "new_table_name": "u" })),
        ("table/t/deregister", json!({})),
        ("table/t/drop", json!({})),
        ("table/t/version/create", bid.clone()),
        ("table/t/version/delete", json!({ "ranges": [{ "start_version": 0, "end_version": 2 }] })),
        ("table/version/batch-create", json!({ "entries": [bid] })),
        ("table/batch-commit", json!({ "operations": [{ "deregister_table": { "id": ["t"] } }] })),
    ];
    for (route, body) in &changes {
        Reply::to(rig.posting(route, body).bearer_auth(READER)).await.fails(403, 15, "read-only");
    }
    assert_eq!(rig.events().iter().filter(|event| event.outcome == Outcome::Rejected).count(), changes.len());
    assert_eq!(table.versions().await.unwrap(), [1, 2]);
}

/// Orders are appended only together with another table, and never dropped.
#[derive(Debug)]
struct GuardOrders;

#[async_trait]
impl Policy for GuardOrders {
    async fn review(&self, caller: &Caller, changes: &[Change]) -> Decision {
        match changes.iter().find(|change| change.name == name("shop.orders")).map(|change| &change.action) {
            Some(Action::Commit { operation: Some(OperationKind::Append), .. }) if changes.len() == 1 => {
                Decision::Reject(format!("{} must update the stock too", caller.name().unwrap()))
            }
            Some(Action::DropTable) => Decision::Reject("orders are for ever".into()),
            _ => Decision::Allow,
        }
    }
}

#[tokio::test]
async fn a_policy_sees_caller_tables_and_operations() {
    let rig = Rig::with(|server| with_tokens(server).policy(GuardOrders)).await;
    let client = client(&rig, WRITER);
    client.create_namespace(&name("shop"), Default::default()).await.unwrap();
    let (orders, stock) = (table_with(&client, "shop.orders", 1).await, table_with(&client, "shop.stock", 1).await);
    rig.events();

    let refusal = append(&orders).await.unwrap_err();
    assert!(matches!(refusal, Error::Denied(_)) && refusal.to_string().contains("etl must update"), "{refusal}");
    let committed = commit_together(vec![appending(&orders).await, appending(&stock).await]).await.unwrap();

    let events = json!(rig.events());
    assert_eq!([&events[0]["outcome"], &events[0]["reason"]], ["rejected", "etl must update the stock too"]);
    assert_eq!([&events[1]["outcome"], &events[1]["caller"]], ["applied", "etl"]);
    let id = committed[0].snapshot.manifest().transaction_id();
    let change = |last| json!({ "name": ["shop", last], "action": "commit", "version": 2, "operation": "Append", "transaction_id": id });
    assert_eq!(events[1]["changes"], json!([change("orders"), change("stock")]));

    let cascade = rig.posting("namespace/shop/drop", &json!({ "behavior": "cascade" }));
    Reply::to(cascade.bearer_auth(WRITER)).await.fails(403, 15, "for ever");
    assert_eq!(stock.latest_version().await.unwrap(), Some(2));
}

#[derive(Debug)]
struct NoNewTables;

#[async_trait]
impl Policy for NoNewTables {
    async fn review(&self, _: &Caller, changes: &[Change]) -> Decision {
        match changes.iter().any(|change| change.action == Action::DeclareTable) {
            true => Decision::Reject("no new tables".into()),
            false => Decision::Allow,
        }
    }
}

#[tokio::test]
async fn a_first_version_takes_a_name_only_if_it_asks_to_and_may() {
    let rig = Rig::with(|server| server.policy(NoNewTables)).await;
    let mut bid = rig.stage("t", 1).await;
    rig.catalog.deregister_table(&name("t")).await.unwrap();
    rig.create(&bid).await.fails(404, 4, "table t not found");
    bid["context"] = json!({ "tiltyard.declare": "on_commit" });
    rig.create(&bid).await.fails(403, 15, "no new tables");
    assert!(matches!(rig.client().plan_table(&name("t")).await, Err(Error::Denied(_))));
    assert!(rig.catalog.describe_table(&name("t")).await.is_err());
}

#[tokio::test]
async fn metrics_count_commits_and_requests() {
    let rig = Rig::new().await;
    rig.post("table/version/batch-create", &json!({ "entries": [rig.stage("a", 1).await, rig.stage("b", 1).await] }))
        .await
        .ok();
    rig.create(&rig.stage("a", 1).await).await.fails(409, 14, "");
    rig.get("/made/up").await.fails(406, 0, "");
    let metrics = rig.get("/metrics").await.ok();
    for line in [
        r#"tiltyard_commits_total{outcome="applied"} 1"#,
        r#"tiltyard_commits_total{outcome="conflict"} 1"#,
        "tiltyard_versions_total 2",
        r#"tiltyard_requests_total{route="/v1/table/{id}/version/create",status="409"} 1"#,
        r#"tiltyard_request_duration_seconds_bucket{route="other",le="+Inf"} 1"#,
    ] {
        assert!(metrics.as_str().unwrap().lines().any(|found| found == line), "{metrics} lacks {line}");
    }
}

#[tokio::test]
async fn a_commit_that_runs_out_of_time_is_finished_and_audited() {
    let rig =
        limited(|limits| (limits.request_time, limits.connections) = (Duration::from_secs(1), NonZeroU16::MIN)).await;
    let (gate, bid) = (hold_commit(&rig), rig.stage("t", 1).await);
    rig.create(&bid).await.fails(503, 17, "may still take effect");
    rig.create(&bid).await.fails(429, 21, "too many");
    gate.open();
    let event = loop {
        match rig.events().pop() {
            Some(event) => break event,
            None => tokio::task::yield_now().await,
        }
    };
    assert_eq!((event.outcome, rig.version("t").await), (Outcome::Applied, Some(1)));
}

#[tokio::test]
async fn shutdown_lets_a_commit_finish() {
    let rig = Rig::new().await;
    let (gate, bid) = (hold_commit(&rig), rig.stage("t", 1).await);
    let commit = tokio::spawn(Reply::to(rig.posting("table/t/version/create", &bid)));
    gate.reached().await;
    // This leaves an idle connection, which must not hold the server up.
    rig.get("/health").await.ok();

    let mut stopped = rig.stop();
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut stopped).await.is_err());
    gate.open();
    commit.await.unwrap().ok();
    stopped.await.unwrap();
}

#[tokio::test]
async fn a_listing_shows_only_what_the_token_may_read() {
    let mut tokens = Tokens::default();
    tokens.add("some", ["read=b", "write=e", "read=n.t"].map(|grant| grant.parse().unwrap()), READER).unwrap();
    let rig = Rig::with(|server| server.tokens(tokens)).await;
    for namespace in ["m", "n"] {
        rig.catalog.create_namespace(&name(namespace), Default::default()).await.unwrap();
    }
    for table in ["a", "b", "c", "d", "e", "f"] {
        rig.files(table).await;
    }
    let client = RestCatalog::builder(rig.url()).api_key(READER).build(rig.bucket.clone()).unwrap();
    assert_eq!(client.list_namespaces(&name(""), None, 9).await.unwrap().names, ["n"]);
    let first = client.list_tables(&name(""), None, 1).await.unwrap();
    let rest = client.list_tables(&name(""), first.next.as_deref(), 2).await.unwrap();
    assert_eq!((first.names, rest.names, rest.next), (vec!["b".to_owned()], vec!["e".to_owned()], None));
}

#[tokio::test]
async fn readiness_follows_the_storage() {
    let warehouse = FaultyStore::in_memory();
    let storage = Storage::new(warehouse.shared(), Default::default(), "memory://other/".parse().unwrap());
    let rig = Rig::with(|server| with_tokens(server).ready_with(storage)).await;
    let broken = warehouse.inject(When::any(), Fault::PermissionDenied);
    rig.get("/ready").await.fails(503, 17, "storage fails");
    rig.get("/health").await.ok();
    broken.remove();
    tokio::time::sleep(Duration::from_millis(1100)).await;
    rig.get("/ready").await.ok();
}

#[tokio::test]
async fn the_limit_on_headers_is_exact() {
    let rig = Rig::new().await;
    for (bytes, status) in [(65_000, 200), (65_600, 431), (100_000, 431)] {
        assert_eq!(Reply::to(rig.request(Method::GET, "/health").header("x", "x".repeat(bytes))).await.0, status);
    }
}
