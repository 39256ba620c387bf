//! Malformed, oversized and slow requests get the specification's errors, and the server goes on.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tiltyard_commit::format::Naming;
use tiltyard_rest::server::Limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{Reply, Rig, manifest, table_with};

pub(crate) async fn limited(change: impl FnOnce(&mut Limits)) -> Rig {
    let mut limits = Limits::default();
    change(&mut limits);
    Rig::with(|server| server.limits(limits)).await
}

/// Sends `bytes`, and reads until the server closes the connection.
async fn exchange(rig: &Rig, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect(rig.address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn malformed_requests_are_invalid_input() {
    let rig = Rig::new().await;
    table_with(&*rig.catalog, "t", 1).await;
    let deep = "[".repeat(100_000);
    let cases = [
        ("table/t/version/create", "{", "EOF"),
        ("table/t/version/create", "", "missing field `version`"),
        ("table/t/version/create", "[]", "expected a map"),
        ("table/t/version/create", r#"{"version":-1,"manifest_path":""}"#, "-1"),
        ("table/t/version/create", r#"{"version":1e99,"manifest_path":""}"#, "expected u64"),
        ("table/t/version/create", r#"{"version":0,"manifest_path":""}"#, "0 is not a version"),
        ("table/t/version/create", r#"{"version":18446744073709551615,"manifest_path":""}"#, "not a version"),
        ("table/t/describe", &format!(r#"{{"x":{deep}"#), "recursion limit"),
        ("table/t/describe", r#"{"version":1,"tag":"x"}"#, "either"),
        ("table/t/drop", r#"{"id":["other"]}"#, "other"),
        ("table/%FF/describe", "{}", "UTF-8"),
        ("table/a%00/describe", "{}", "control character"),
        ("table/a$$b/describe", "{}", "empty"),
        ("table/t/rename", r#"{"new_table_name":""}"#, "empty"),
        ("table/t/version/list?limit=-1", "", "limit"),
        ("table/t/version/list?limit=0", "", "limit"),
        ("table/t/version/list?page_token=x", "", "page_token"),
        ("namespace/n/create", r#"{"mode":"maybe"}"#, "exist_ok"),
        ("table/version/batch-create", r#"{"entries":[]}"#, "not 0"),
        ("table/version/batch-create", r#"{"entries":[{"version":1,"manifest_path":""}]}"#, "`id`"),
        ("table/batch-commit", r#"{"operations":[{}]}"#, "exactly one"),
        ("table/batch-commit", r#"{"operations":[{"create_table_version":7}]}"#, "`id`"),
    ];
    for (route, body, words) in cases {
        Reply::to(rig.request(Method::POST, &format!("/v1/{route}")).body(body.to_owned())).await.fails(400, 13, words);
    }
    assert!(exchange(&rig, b"\x16\x03\x01 not HTTP\r\n\r\n").await.starts_with("HTTP/1.1 400"));
    rig.create(&rig.stage_next("t").await).await.ok();
}

#[tokio::test]
async fn other_routes_and_branches_are_unsupported() {
    let rig = Rig::new().await;
    rig.post("table/t/query", &json!({})).await.fails(406, 0, "POST /v1/table/t/query");
    rig.get("/v1/table/t/drop").await.fails(406, 0, "GET");
    rig.get("/").await.fails(406, 0, "no route");
    let mut bid = rig.stage("t", 1).await;
    bid["branch"] = "dev".into();
    rig.create(&bid).await.fails(406, 0, "dev");
    rig.post("table/t/version/list?branch=dev", &json!({})).await.fails(406, 0, "dev");
    assert_eq!(rig.version("t").await, None);
}

#[tokio::test]
async fn a_manifest_path_must_be_staged_in_the_table() {
    let rig = Rig::new().await;
    let (own, foreign) = (rig.stage("t", 1).await, rig.stage("other", 1).await);
    let (files, foreign_path) = (rig.files("t").await, foreign["manifest_path"].as_str().unwrap());
    let paths = [
        foreign_path.to_owned(),
        format!("{}/_versions/../../../{foreign_path}", files.root()),
        format!("{}/../../../../{foreign_path}", own["manifest_path"].as_str().unwrap()),
        format!("memory://bucket/{foreign_path}"),
        files.manifest_path(Naming::V2, 1).to_string(),
        files.staging_path(Naming::V2, 2).to_string(),
        format!("{}/data/a.lance", files.root()),
    ];
    for path in paths {
        rig.create(&json!({ "id": ["t"], "version": 1, "manifest_path": path })).await.fails(400, 13, "own folder");
    }
    rig.create(&own).await.ok();
    rig.create(&foreign).await.ok();
}

#[tokio::test]
async fn a_staged_file_must_be_a_manifest_of_its_version() {
    let rig = Rig::new().await;
    let whole = manifest(1).encode().unwrap().to_vec();
    for bytes in
        [Vec::new(), whole[1..].to_vec(), whole[..whole.len() - 1].to_vec(), manifest(2).encode().unwrap().into()]
    {
        rig.create(&rig.stage_bytes("t", 1, bytes).await).await.fails(400, 13, "not a manifest of version 1");
    }
    for (field, value) in [("manifest_size", json!(1)), ("naming_scheme", json!("V1"))] {
        let mut bid = rig.stage("t", 1).await;
        bid[field] = value;
        rig.create(&bid).await.fails(400, 13, field);
    }
    assert_eq!(rig.version("t").await, None);
}

#[tokio::test]
async fn oversized_requests_are_refused() {
    let rig = limited(|limits| (limits.batch_tables, limits.manifest_bytes) = (2, 10_000)).await;
    let huge = rig.request(Method::POST, "/v1/table/t/declare").body(vec![b' '; 8 << 20]);
    Reply::to(huge).await.fails(400, 13, "limit of 1048576 bytes");

    let head = "POST /v1/table/t/declare HTTP/1.1\r\nconnection: close\r\n";
    let promised = exchange(&rig, format!("{head}content-length: 99999999999\r\n\r\n").as_bytes()).await;
    let chunk = " ".repeat(2 << 20);
    let chunked = format!("{head}transfer-encoding: chunked\r\n\r\n{:x}\r\n{chunk}\r\n0\r\n\r\n", chunk.len());
    for answer in [promised, exchange(&rig, chunked.as_bytes()).await] {
        assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("larger than the limit"), "{answer}");
    }
    assert!(exchange(&rig, format!("{head}x: {chunk}\r\n\r\n").as_bytes()).await.starts_with("HTTP/1.1 431"));

    let bid = rig.stage("t", 1).await;
    rig.post("table/version/batch-create", &json!({ "entries": [bid, bid, bid] })).await.fails(
        400,
        13,
        "1 to 2 tables",
    );
    rig.create(&rig.stage_bytes("t", 1, vec![0; 10_001]).await).await.fails(400, 13, "limit of 10000 bytes");
    rig.create(&bid).await.ok();
}

#[tokio::test]
async fn a_client_that_stalls_is_cut_off() {
    let rig = limited(|limits| limits.read_time = Duration::from_secs(2)).await;
    let half_a_body = b"POST /v1/table/t/declare HTTP/1.1\r\ncontent-length: 9\r\n\r\n{";
    let (silent, headless, bodiless) =
        tokio::join!(exchange(&rig, b""), exchange(&rig, b"POST /v1/ta"), exchange(&rig, half_a_body));
    assert_eq!([silent, headless], ["", ""]);
    assert!(bodiless.contains("did not arrive within 2s"), "{bodiless}");
    rig.get("/health").await.ok();
}
