//! Requests to the REST server. They go straight to its router, and its catalog is in memory.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use tiltyard_commit::format::Naming;
use tiltyard_commit::{Catalog, Storage, Table};
use tiltyard_directory::DirectoryCatalog;
use tiltyard_rest::server::Server;
use tower::ServiceExt;

use crate::as_inputs;

const STAGED: &str = "t.lance/_versions/18446744073709551613.manifest-0f8fad5b-d9cb-469f-a165-70867728950e";

/// The input is a line with a method and a path, and then the body.
pub(crate) fn request(input: &[u8]) -> bool {
    let Some(request) = parse(input) else { return false };
    // The codec has threads of its own, so a clock that skipped ahead would time every request out.
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let router = Server::builder(Arc::new(catalog().await)).into_router(Default::default());
        let response = router.oneshot(request).await.unwrap();
        let status = response.status();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        assert_ne!(status, StatusCode::INTERNAL_SERVER_ERROR, "storage is sound, so the request is at fault: {body:?}");
        status.is_success()
    })
}

fn parse(input: &[u8]) -> Option<Request<Body>> {
    let (line, body) = input.split_at(input.iter().position(|byte| *byte == b'\n')?);
    let (method, path) = std::str::from_utf8(line).ok()?.split_once(' ')?;
    let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
    request.body(Body::from(body[1..].to_vec())).ok()
}

/// It has the table `t`, whose second version is staged, and `r`, whose folder lets it be renamed.
async fn catalog() -> DirectoryCatalog {
    let root = Storage::memory();
    let table = Table::new(root.child("t.lance").unwrap());
    let mut next = table.commit(crate::table::creation(&table)).await.unwrap().snapshot.manifest().clone();
    next.version = 2;
    assert!(STAGED.contains(&Naming::V2.file_name(next.version)));
    root.write(&root.path(STAGED).unwrap(), next.encode().unwrap()).await.unwrap();
    let table = Table::new(root.child("elsewhere").unwrap());
    table.commit(crate::table::creation(&table)).await.unwrap();
    let catalog = DirectoryCatalog::builder(root).build().unwrap();
    catalog.register_table(&"r".parse().unwrap(), "elsewhere", Default::default()).await.unwrap();
    catalog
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
