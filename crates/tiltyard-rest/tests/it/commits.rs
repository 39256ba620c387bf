//! The routes of versions, as a client in any language sees them.

use serde_json::{Value, json};
use tiltyard_commit::format::Naming;
use tiltyard_rest::server::Outcome;
use tiltyard_testkit::{Fault, Op, When};

use crate::rig::{Rig, manifest, table_with};

fn staged_path(bid: &Value) -> object_store::path::Path {
    object_store::path::Path::parse(bid["manifest_path"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn the_server_puts_the_manifest_in_place() {
    let rig = Rig::new().await;
    let (bid, files) = (rig.stage("t", 1).await, rig.files("t").await);
    let staged = files.read(&staged_path(&bid)).await.unwrap();
    let created = rig.create(&bid).await.ok();

    let slot = files.manifest_path(Naming::V2, 1);
    assert_eq!(created["version"]["manifest_path"], slot.as_ref());
    assert_eq!(files.read(&slot).await.unwrap(), staged);
    assert_eq!(files.list(&files.path("_versions").unwrap()).await.unwrap().len(), 1);
    assert_eq!(rig.post("table/t/version/describe", &json!({ "version": 1 })).await.ok(), created);
    rig.post("table/t/version/describe", &json!({ "version": 2 })).await.fails(404, 11, "version 2 of t");
}

#[tokio::test]
async fn a_repeated_request_succeeds_again_on_any_server() {
    let rig = Rig::new().await;
    let first = rig.stage("t", 1).await;
    let answer = rig.create(&first).await.ok();
    rig.create(&rig.stage("t", 2).await).await.ok();

    let twin = rig.twin().await;
    assert_eq!(twin.create(&first).await.ok(), answer);
    assert_eq!(twin.events()[0].outcome, Outcome::Repeated);
    assert_eq!(rig.version("t").await, Some(2));
}

#[tokio::test]
async fn a_repeat_succeeds_even_if_no_receipt_could_be_written() {
    let rig = Rig::new().await;
    rig.faults.inject(When::op(Op::Put).path("receipts"), Fault::PermissionDenied);
    let bid = rig.stage("t", 1).await;
    assert_eq!(rig.create(&bid).await.ok(), rig.create(&bid).await.ok());
}

#[tokio::test]
async fn a_lost_staged_file_is_not_taken_for_a_repeat() {
    let rig = Rig::new().await;
    let (winner, loser) = (rig.stage("t", 1).await, rig.stage("t", 1).await);
    rig.files("t").await.delete(&staged_path(&loser)).await.unwrap();
    rig.create(&loser).await.fails(400, 13, "nothing is staged");
    rig.create(&winner).await.ok();
    rig.create(&loser).await.fails(409, 14, "the next version is 2");
}

#[tokio::test]
async fn only_the_next_version_can_be_created() {
    let rig = Rig::new().await;
    rig.create(&rig.stage("t", 2).await).await.fails(409, 14, "not the next one");
    table_with(&*rig.catalog, "t", 2).await;
    for version in [1, 2, 4, i64::MAX as u64] {
        rig.create(&rig.stage("t", version).await).await.fails(409, 14, "not the next one");
    }
    rig.create(&rig.stage("t", 3).await).await.fails(400, 13, "dropped and created again");
    rig.create(&rig.stage_next("t").await).await.ok();
}

#[tokio::test]
async fn a_table_with_unknown_features_is_carried_along() {
    let rig = Rig::new().await;
    for version in 1..=2 {
        let mut future = manifest(version);
        (future.reader_flags, future.writer_flags) = (1 << 40, 1 << 40);
        rig.create(&rig.stage_bytes("t", version, future.encode().unwrap().into()).await).await.ok();
    }
    let latest = rig.post("table/t/version/list?limit=1&descending=true", &Value::Null).await.ok();
    assert_eq!(latest["versions"][0]["version"], 2);
}

#[tokio::test]
async fn a_batch_is_all_or_nothing() {
    let rig = Rig::new().await;
    let create = |entries: &[&Value]| ("table/version/batch-create", json!({ "entries": entries }));
    let commit = |entries: &[&Value]| {
        let operations: Vec<_> = entries.iter().map(|entry| json!({ "create_table_version": entry })).collect();
        ("table/batch-commit", json!({ "operations": operations }))
    };
    let routes = [
        (create as fn(&[&Value]) -> _, "/versions/1/version"),
        (commit, "/results/1/create_table_version/version/version"),
    ];
    for (version, (request, pointer)) in (1..).zip(routes) {
        let send = async |entries: &[&Value]| {
            let (route, body) = request(entries);
            rig.post(route, &body).await
        };
        let (a, b) = (rig.stage("a", version).await, rig.stage("b", version).await);
        send(&[&a, &rig.stage("b", version + 1).await]).await.fails(409, 14, "not the next one");
        send(&[&a, &rig.stage_bytes("b", version, vec![0; 99]).await]).await.fails(400, 13, "not a manifest");
        send(&[&a, &a]).await.fails(400, 13, "twice");
        send(&[&a, &json!({ "id": ["c"], "version": 1, "manifest_path": "" })]).await.fails(404, 4, "table c");
        assert_eq!(rig.version("a").await.unwrap_or(0), version - 1);

        let answer = send(&[&a, &b]).await.ok();
        assert_eq!(answer.pointer(pointer), Some(&json!(version)));
        assert_eq!(send(&[&a, &b]).await.ok(), answer);
        assert_eq!([rig.version("a").await, rig.version("b").await], [Some(version); 2]);
    }
}

#[tokio::test]
async fn other_operations_are_committed_only_by_themselves() {
    let rig = Rig::new().await;
    let declare = json!({ "declare_table": { "id": ["new"] }, "deregister_table": null });
    let mixed = json!({ "operations": [declare, { "create_table_version": rig.stage("t", 1).await }] });
    rig.post("table/batch-commit", &mixed).await.fails(406, 0, "together");
    assert_eq!(rig.version("t").await, None);

    let declared = rig.post("table/batch-commit", &json!({ "operations": [declare] })).await.ok();
    assert_eq!(declared["results"][0]["declare_table"]["managed_versioning"], true);
    rig.post("table/batch-commit", &json!({ "operations": [{ "deregister_table": { "id": ["new"] } }] })).await.ok();
    rig.post("table/new/exists", &json!({})).await.fails(404, 4, "new");
}

#[tokio::test]
async fn a_decided_batch_is_finished_by_whoever_reads_next() {
    let rig = Rig::new().await;
    let batch = json!({ "entries": [rig.stage("a", 1).await, rig.stage("b", 1).await] });
    let slot = rig.files("b").await.manifest_path(Naming::V2, 1).to_string();
    rig.faults.inject(When::op(Op::Put).path(slot).create_only(), Fault::PermissionDenied);
    let posting = tokio::spawn(rig.posting("table/version/batch-create", &batch).send());
    while rig.version("a").await.is_none() {
        tokio::task::yield_now().await;
    }
    // Showing `b` without the version would split the commit.
    rig.post("table/b/version/list", &json!({})).await.fails(503, 17, "not in place yet");

    rig.faults.heal();
    rig.post("table/b/version/describe", &json!({ "version": 1 })).await.ok();
    let status = posting.await.unwrap().unwrap().status();
    assert!(!status.is_client_error(), "{status} would say that nothing was committed");
}

#[tokio::test]
async fn versions_are_listed_in_pages() {
    let rig = Rig::new().await;
    table_with(&*rig.catalog, "t", 5).await;
    for (query, expected) in [("limit=2", [1, 2, 3, 4, 5]), ("limit=1&descending=true", [5, 4, 3, 2, 1])] {
        let (mut listed, mut token) = (Vec::new(), Some(String::new()));
        while let Some(next) = token {
            let page = rig.post(&format!("table/t/version/list?{query}&page_token={next}"), &json!({})).await.ok();
            listed.extend(page["versions"].as_array().unwrap().iter().map(|found| found["version"].as_u64().unwrap()));
            token = page["page_token"].as_str().map(str::to_owned);
        }
        assert_eq!(listed, expected);
    }
}

#[tokio::test]
async fn deleting_versions_spares_the_latest_and_the_tagged() {
    let rig = Rig::new().await;
    let table = table_with(&*rig.catalog, "t", 6).await;
    table.create_tag("kept", 2).await.unwrap();
    let delete = async |start: i64, end: i64| {
        rig.post("table/t/version/delete", &json!({ "ranges": [{ "start_version": start, "end_version": end }] })).await
    };
    delete(0, -1).await.fails(400, 13, "the latest version");
    delete(3, 4).await.fails(406, 0, "version 1 would stay");
    delete(4, 3).await.fails(400, 13, "ends before it starts");
    assert_eq!(delete(7, 9).await.ok()["deleted_count"], 0);
    assert_eq!(delete(0, 4).await.ok()["deleted_count"], 2);
    assert_eq!(delete(4, 5).await.ok()["deleted_count"], 1);
    assert_eq!(table.versions().await.unwrap(), [2, 5, 6]);
}
