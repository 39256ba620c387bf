//! Requests to the REST server. They go straight to its router, and its catalog is in memory.

use std::cell::Cell;

use arrow::ipc::writer::StreamWriter;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use tiltyard::{Change, Dataset, Options};
use tiltyard_commit::Table;
use tiltyard_commit::format::Naming;
use tower::ServiceExt;

use crate::{as_inputs, block_on_codec, sample_rows};

const STAGED: &str = "t.lance/_versions/18446744073709551613.manifest-0f8fad5b-d9cb-469f-a165-70867728950e";

/// The input is a line with a method and a path, and then the body.
pub(crate) fn request(input: &[u8]) -> bool {
    let Some(request) = parse(input) else { return false };
    thread_local!(static UNCHANGED: Cell<Option<Router>> = const { Cell::new(None) });
    let only_reads =
        ["describe", "exists", "list", "count_rows", "columns"].iter().any(|it| request.uri().path().ends_with(it));
    block_on_codec(async {
        let router = match UNCHANGED.take() {
            Some(router) => router,
            None => server().await,
        };
        let response = router.clone().oneshot(request).await.unwrap();
        let status = response.status();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        assert!(!status.is_server_error(), "storage is sound, so the request is at fault: {body:?}");
        UNCHANGED.set((only_reads || !status.is_success()).then_some(router));
        status.is_success()
    })
}

fn parse(input: &[u8]) -> Option<Request<Body>> {
    let (line, body) = input.split_at(input.iter().position(|byte| *byte == b'\n')?);
    let (method, path) = std::str::from_utf8(line).ok()?.split_once(' ')?;
    let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
    request.body(Body::from(body[1..].to_vec())).ok()
}

/// It has the table `t`, whose second version is staged, `r`, whose folder lets it be renamed, and `d`, which has rows.
async fn server() -> Router {
    let options = Options::new().object_store(std::sync::Arc::new(object_store::memory::InMemory::new()));
    let (root, catalog) = (options.storage("memory:///").unwrap(), options.catalog("memory:///").await.unwrap());
    Dataset::write(Table::new(root.child("d.lance").unwrap()), Change::create(sample_rows())).await.unwrap();
    let table = Table::new(root.child("t.lance").unwrap());
    let mut next = table.commit(crate::table::creation(&table)).await.unwrap().snapshot.manifest().clone();
    next.version = 2;
    assert!(STAGED.contains(&Naming::V2.file_name(next.version)));
    root.write(&root.path(STAGED).unwrap(), next.encode().unwrap()).await.unwrap();
    let table = Table::new(root.child("elsewhere").unwrap());
    table.commit(crate::table::creation(&table)).await.unwrap();
    catalog.backend().register_table(&"r".parse().unwrap(), "elsewhere", Default::default()).await.unwrap();
    catalog.server().into_router(Default::default())
}

pub(crate) fn requests_with_rows() -> Vec<Vec<u8>> {
    let rows = sample_rows();
    let mut stream = StreamWriter::try_new(Vec::new(), rows.schema_ref()).unwrap();
    stream.write(&rows).unwrap();
    let stream = stream.into_inner().unwrap();
    let uploads = [
        "n/create?mode=exist_ok",
        "d/insert?mode=overwrite",
        "d/tiltyard/append?terms=%7B%22keys%22:[%22k%22],%22sequences%22:%7B%22a%22:1%7D%7D",
        "d/merge_insert?on=id&when_matched_update_all=true&when_not_matched_insert_all=true",
        "d/merge_insert?on=id&when_not_matched_by_source_delete=true&when_not_matched_by_source_delete_filt=id%3E0",
    ];
    let uploads = uploads.map(|route| [format!("POST /v1/table/{route}\n").as_bytes(), &stream].concat());
    let others = as_inputs(&[
        "POST /v1/table/d/update\n{\"predicate\":\"id = 0\",\"updates\":[[\"name\",\"'x'\"]]}",
        "POST /v1/table/d/delete\n{\"predicate\":\"id < 0\"}",
        "POST /v1/table/d/count_rows\n{\"predicate\":\"id >= 0\",\"version\":1}",
        "POST /v1/table/d/tiltyard/columns\n{}",
    ]);
    uploads.into_iter().chain(others).collect()
}

pub(crate) fn requests() -> Vec<Vec<u8>> {
    let entry = format!(r#"{{"id":["t"],"version":2,"manifest_path":"{STAGED}","naming_scheme":"V2"}}"#);
    as_inputs(&[
        "POST /v1/namespace/sales/create\n{\"mode\":\"exist_ok\",\"properties\":{\"a\":\"b\"}}",
        "POST /v1/namespace/$/describe\n{}",
        "POST /v1/namespace/none/drop\n{\"mode\":\"skip\",\"behavior\":\"restrict\"}",
        "GET /v1/namespace/$/list?limit=5\n",
        "GET /v1/namespace/./table/list?delimiter=.&include_declared=true&page_token=a\n",
        "POST /v1/table/u/declare\n{\"properties\":{}}",
        "POST /v1/table/u/register\n{\"location\":\"t.lance\",\"mode\":\"create\"}",
        "POST /v1/table/r/rename\n{\"new_table_name\":\"u\",\"new_namespace_id\":[]}",
        "POST /v1/table/t/describe?load_detailed_metadata=true\n{\"version\":1}",
        "POST /v1/table/t/exists\n{}",
        "POST /v1/tiltyard/log\n{\"before\":9,\"limit\":2}",
        "POST /v1/tiltyard/state\n{\"time_micros\":9000000000000000,\"tables\":[\"r\"]}",
        "POST /v1/tiltyard/tag/create\n{\"tag\":\"kept\"}",
        "POST /v1/table/t/deregister\n{}",
        "POST /v1/table/t/drop\n{}",
        "POST /v1/table/t/version/list?descending=true\n{\"limit\":1}",
        "POST /v1/table/t/version/describe\n{\"version\":1}",
        "POST /v1/table/t/version/delete\n{\"ranges\":[{\"start_version\":0,\"end_version\":1}]}",
        &format!("POST /v1/table/t/version/create\n{entry}"),
        &format!("POST /v1/table/version/batch-create\n{{\"entries\":[{entry}]}}"),
        &format!("POST /v1/table/batch-commit\n{{\"operations\":[{{\"create_table_version\":{entry}}}]}}"),
    ])
}
