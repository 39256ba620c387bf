//! The server as the one that writes the rows, and maintains the tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tiltyard::CommitOptions;
use tiltyard::arrow::array::record_batch;
use tiltyard::arrow::datatypes as arrow_schema;
use tiltyard_testkit::Aws;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::RwLock;

use super::clients::connected;
use super::crashes::balance;
use super::{Served, connect};
use crate::shell::{Shell, at_once};

#[test]
fn the_appends_of_several_processes_share_versions() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake");
    let line = format!("bench t --group --writers 8 --appends 5 --catalog {}", server.url);
    assert!(at_once(3, |_| shell.json(&line)).iter().all(|report| report["acknowledged"] == 40));
    assert_eq!(shell.ok("count t --catalog lake").trim(), "1200");
    assert!(shell.version("t --catalog lake") < 80);
}

#[test]
fn a_grouped_write_goes_by_the_tables_columns_and_the_callers_token() {
    let shell = Shell::new();
    shell.file("tokens", "etl read-write 0123456789abcdef\nviewer read-only fedcba9876543210\n");
    let server = Served::start(&shell, "--catalog lake --tokens tokens --max-rows-bytes 4000");
    let write = |token: &str, flags: &str, rows: &str| {
        shell.feed(&format!("write t - --group --catalog {} -o catalog_token={token} {flags}", server.url), rows)
    };
    let as_etl = |flags: &str, rows: &str| write("0123456789abcdef", flags, rows);
    as_etl("", "id,zip\n1,x\n").ok();
    assert_eq!(as_etl("--key k --author someone", "ID,zip\n2,01\n").ok().trim(), "version 2: 1 row inserted");
    assert_eq!(as_etl("--key k", "id,zip\n2,01\n").ok().trim(), "version 2: already applied");
    as_etl("", &format!("id,zip\n3,{}\n", "x".repeat(5000))).fails(1, &["limit of 4000 bytes"]);
    write("fedcba9876543210", "", "id,zip\n4,y\n").fails(1, &["read-only"]);
    shell.feed("write t - --group", "id\n1\n").fails(2, &["--catalog"]);
    assert_eq!(shell.ok("scan t --catalog lake --format csv"), "id,zip\n1,x\n2,01\n");
    assert_eq!(shell.json("log t --catalog lake")[0]["author"], "etl");
}

#[test]
#[ignore = "needs moto"]
fn a_grouped_write_needs_no_access_to_storage() {
    let shell = Shell::on(Aws::new());
    let server = Served::start(&shell, &format!("--catalog s3://{}/lake", shell.aws().bucket()));
    for id in 1..=2 {
        Shell::new().feed(&format!("write t - --group --catalog {}", server.url), format!("id\n{id}\n")).ok();
    }
    assert_eq!(shell.ids(&format!("t --catalog {}", server.url)), [1, 2]);
}

#[test]
#[ignore = "needs pylance"]
fn the_data_routes_do_what_those_of_pylances_own_namespace_do() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake");
    let results = connected(
        r#"
        from lance.namespace import DirectoryNamespace

        def ipc(ids, text):
            rows, sink = pa.table({"id": ids, "text": [text] * len(ids)}), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.schema) as writer:
                writer.write_table(rows)
            return sink.getvalue().to_pybytes()

        def states(space):
            t = {"id": ["t"]}
            merge = lambda rows, **clauses: space.merge_insert_into_table(
                ns.MergeInsertIntoTableRequest(on=["id"], **t, **clauses), rows
            )
            steps = [
                lambda: space.create_table(ns.CreateTableRequest(**t), ipc([1, 2], "created")),
                lambda: space.insert_into_table(ns.InsertIntoTableRequest(**t), ipc([3, 4], "inserted")),
                lambda: merge(ipc([4, 5], "updated"), when_matched_update_all=True),
                lambda: merge(ipc([4, 5], "added"), when_not_matched_insert_all=True),
                lambda: merge(ipc([1, 2], "if"), when_matched_update_all=True, when_matched_update_all_filt="target.id > 1"),
                lambda: merge(
                    ipc([1], "kept"), when_not_matched_by_source_delete=True, when_not_matched_by_source_delete_filt="id < 3"
                ),
                lambda: space.update_table(ns.UpdateTableRequest(predicate="id = 3", updates=[["text", "'set'"]], **t)),
                lambda: space.delete_from_table(ns.DeleteFromTableRequest(predicate="id = 4", **t)),
                lambda: space.insert_into_table(ns.InsertIntoTableRequest(mode="overwrite", **t), ipc([9], "new")),
            ]
            for step in steps:
                step()
                rows = lance.dataset(namespace_client=space, table_id=["t"]).to_table().sort_by("id").to_pylist()
                yield rows, space.count_table_rows(ns.CountTableRowsRequest(predicate="id > 1", **t)).count

        result = [list(states(space)) for space in (catalog, DirectoryNamespace(root=args["own"]))]
        "#,
        &json!({ "url": server.url, "own": shell.path("own") }),
    );
    assert_eq!(results[0], results[1]);
    assert_eq!(results[0][8], json!([[{ "id": 9, "text": "new" }], 1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_pushes_back_and_a_client_waits_its_turn() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake --max-queued-bytes 1000");
    let send = async |length: usize, body: &str| {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let head = format!(
            "POST /v1/table/t/insert HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {length}"
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        stream
    };
    let mut answer = String::new();
    let mut stalled = None;
    // Either request may be the first to get room.
    while !answer.starts_with("HTTP/1.1 429") {
        stalled = Some(send(1000, "").await);
        answer.clear();
        send(4, "rows").await.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 429") || answer.contains("no Arrow IPC stream"), "{answer}");
    }
    assert!(answer.to_lowercase().contains("retry-after: 1"), "{answer}");

    let catalog = connect(&server.url).await;
    let append = catalog.append_grouped("t", record_batch!(("id", Int64, [1])).unwrap(), CommitOptions::default());
    let leave = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        drop(stalled);
    };
    assert_eq!(tokio::join!(append, leave).0.unwrap().version, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_answer_to_rows_without_a_key_is_an_unknown_outcome() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let catalog = connect(&format!("http://{}", listener.local_addr().unwrap())).await;
    let hang_up = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let append = catalog.append_grouped("t", record_batch!(("id", Int64, [1])).unwrap(), CommitOptions::default());
    let error = tokio::join!(append, hang_up).0.unwrap_err();
    assert!(error.may_have_committed() && error.to_string().contains("may or may not"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_keyed_row_is_there_once_although_servers_that_maintain_are_killed() {
    let shell = Shell::new();
    shell.feed("write t - --catalog lake", format!("id\n{}", "-1\n".repeat(2))).ok();
    // Each server that starts then finds something to rewrite.
    shell.ok("alter t --catalog lake --set-metadata maintain.target_rows=16");
    let start = || Served::start(&shell, "--catalog lake --maintain");
    let servers = Arc::new(RwLock::new([start(), start()]));
    let url = balance(servers.clone()).await;

    let (next_id, is_over) = (Arc::new(AtomicI64::new(0)), Arc::new(AtomicBool::new(false)));
    let writers = [(); 8].map(|()| {
        let (url, next_id, is_over) = (url.clone(), next_id.clone(), is_over.clone());
        tokio::spawn(async move {
            let catalog = connect(&url).await;
            while !is_over.load(Ordering::SeqCst) {
                let id = next_id.fetch_add(1, Ordering::SeqCst);
                let (row, key) =
                    (record_batch!(("id", Int64, [id])).unwrap(), CommitOptions::default().key(id.to_string()));
                catalog.append_grouped("t", row, key).await.unwrap();
            }
        })
    });
    for victim in (0..2).cycle().take(6) {
        let due = next_id.load(Ordering::SeqCst) + 40;
        while next_id.load(Ordering::SeqCst) < due && !writers.iter().any(|writer| writer.is_finished()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let successor = start();
        servers.write().await[victim] = successor;
    }
    is_over.store(true, Ordering::SeqCst);
    join_all(writers).await.into_iter().for_each(Result::unwrap);

    let expected = [-1, -1].into_iter().chain(0..next_id.load(Ordering::SeqCst));
    assert_eq!(shell.ids("t --catalog lake"), Vec::from_iter(expected));
    shell.ok("verify t --catalog lake");
}

#[test]
fn a_table_that_is_due_says_so_until_a_server_has_maintained_it() {
    let shell = Shell::new();
    shell.ok("bench t --catalog lake --writers 1 --appends 16 --no-sync");
    assert!(shell.ok("show t --catalog lake").contains("compaction: run `tiltyard maintain`"));
    assert!(shell.run("doctor lake/t.lance").stderr.contains("due for compaction"));
    let _server = Served::start(&shell, "--catalog lake --maintain");
    let is_done = |_| {
        std::thread::sleep(Duration::from_millis(100));
        shell.json("show t --catalog lake").get("maintenance_due").is_none()
    };
    assert!((0..600).any(is_done));
    assert_eq!(shell.ok("catalog keep-log 90m --catalog lake").trim(), "the log is kept for 1h 30m");
    assert_eq!(shell.ok("maintain --catalog lake").trim(), "nothing is due");
    assert_eq!(shell.json("show t --catalog lake")["fragments"], 1);
}
