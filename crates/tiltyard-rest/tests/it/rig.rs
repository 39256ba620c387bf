//! A server on a port of its own, whose tables are in memory.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use object_store::path::Path;
use serde_json::{Value, json};
use tiltyard_commit::format::names::transaction_file_name;
use tiltyard_commit::format::{Fragment, Manifest, Naming, Schema, pb};
use tiltyard_commit::{Catalog, Name, Operation, Properties, Result, Storage, Table, Transaction};
use tiltyard_rest::server::{AuditEvent, Server, ServerBuilder};
use tiltyard_rest::{OpenTable, RestCatalog};
use tiltyard_testkit::FaultyStore;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use url::Url;

use crate::catalog::PlainCatalog;

pub(crate) const WAREHOUSE: &str = "memory://bucket/lake";

pub(crate) struct Rig {
    pub(crate) address: SocketAddr,
    /// The server's view of the bucket. Its faults do not hit the clients.
    pub(crate) faults: FaultyStore,
    pub(crate) bucket: Bucket,
    pub(crate) catalog: Arc<dyn Catalog>,
    events: Arc<Mutex<Vec<AuditEvent>>>,
    http: reqwest::Client,
    stop: oneshot::Sender<()>,
    running: JoinHandle<()>,
}

#[derive(Clone, Debug)]
pub(crate) struct Bucket(pub(crate) Storage);

#[async_trait]
impl OpenTable for Bucket {
    async fn open(&self, location: &Url, _: &Properties) -> Result<Table> {
        Ok(Table::new(self.0.child(location.path().trim_start_matches('/'))?))
    }
}

/// An answer's status and body.
#[derive(Debug)]
pub(crate) struct Reply(pub(crate) u16, pub(crate) Value);

impl Reply {
    pub(crate) async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        Self(status, serde_json::from_str(&text).unwrap_or(text.into()))
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.0, 200, "{self:?}");
        self.1
    }

    #[track_caller]
    pub(crate) fn fails(self, status: u16, code: u32, words: &str) {
        assert_eq!((self.0, &self.1["code"]), (status, &json!(code)), "{self:?}");
        assert!(self.1["error"].as_str().unwrap().contains(words), "{self:?} lacks {words:?}");
    }
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with(|server| server).await
    }

    pub(crate) async fn with(configure: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        let faults = FaultyStore::in_memory();
        let storage = |store| Storage::new(store, Path::ROOT, "memory://bucket/".parse().unwrap());
        let catalog = Arc::new(PlainCatalog::new(storage(faults.shared()).child("lake").unwrap()));
        Self::serve(catalog, Bucket(storage(faults.inner())), faults, configure).await
    }

    /// A second server of the same catalog.
    pub(crate) async fn twin(&self) -> Self {
        Self::serve(self.catalog.clone(), self.bucket.clone(), self.faults.clone(), |server| server).await
    }

    async fn serve(
        catalog: Arc<dyn Catalog>,
        bucket: Bucket,
        faults: FaultyStore,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let log = events.clone();
        let builder =
            Server::builder(catalog.clone()).warehouse(WAREHOUSE.parse().unwrap()).allow_unauthenticated(true);
        let builder = configure(builder.audit(move |event| log.lock().unwrap().push(event.clone())));
        let server = builder.bind(([127, 0, 0, 1], 0).into()).await.unwrap();
        let (address, (stop, stopped)) = (server.address(), oneshot::channel());
        let running = tokio::spawn(server.run(async { stopped.await.unwrap_or_default() }));
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { address, faults, bucket, catalog, events, http, stop, running }
    }

    /// Tells the server to stop. The handle completes when it has.
    pub(crate) fn stop(self) -> JoinHandle<()> {
        self.stop.send(()).unwrap();
        self.running
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn client(&self) -> RestCatalog {
        RestCatalog::builder(self.url()).build(self.bucket.clone()).unwrap()
    }

    pub(crate) fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url()))
    }

    pub(crate) fn posting(&self, route: &str, body: &Value) -> reqwest::RequestBuilder {
        self.request(reqwest::Method::POST, &format!("/v1/{route}")).json(body)
    }

    pub(crate) async fn post(&self, route: &str, body: &Value) -> Reply {
        Reply::to(self.posting(route, body)).await
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(reqwest::Method::GET, path)).await
    }

    /// The audit events since the last call.
    pub(crate) fn events(&self) -> Vec<AuditEvent> {
        std::mem::take(&mut self.events.lock().unwrap())
    }

    /// The files of a table, which is declared if need be.
    pub(crate) async fn files(&self, table: &str) -> Storage {
        let location = self.catalog.plan_table(&name(table)).await.unwrap().storage().url().clone();
        self.bucket.open(&location, &Properties::new()).await.unwrap().storage().clone()
    }

    pub(crate) async fn version(&self, table: &str) -> Option<u64> {
        self.files(table).await.latest_version().await.unwrap()
    }

    /// Stages a manifest that is like no other, and returns the request to publish it.
    pub(crate) async fn stage(&self, table: &str, version: u64) -> Value {
        self.stage_bytes(table, version, manifest(version).encode().unwrap().into()).await
    }

    /// A version that follows from the table's latest.
    pub(crate) async fn stage_next(&self, table: &str) -> Value {
        let head = self.catalog.plan_table(&name(table)).await.unwrap().latest().await.unwrap();
        let mut next = manifest(head.version() + 1);
        (next.fragments, next.max_fragment_id) = (head.manifest().fragments.clone(), head.manifest().max_fragment_id);
        self.stage_bytes(table, next.version, next.encode().unwrap().into()).await
    }

    pub(crate) async fn stage_bytes(&self, table: &str, version: u64, bytes: Vec<u8>) -> Value {
        let files = self.files(table).await;
        let path = files.staging_path(Naming::V2, version);
        if let Ok(manifest) = Manifest::decode(bytes.clone().into()) {
            files
                .write(&files.path(&format!("_transactions/{}", manifest.transaction_file)).unwrap(), "")
                .await
                .unwrap();
        }
        files.write(&path, bytes).await.unwrap();
        json!({ "id": name(table).parts(), "version": version, "manifest_path": path.as_ref() })
    }

    pub(crate) async fn create(&self, bid: &Value) -> Reply {
        self.post(&format!("table/{}/version/create", bid["id"][0].as_str().unwrap()), bid).await
    }
}

pub(crate) fn name(dotted: &str) -> Name {
    dotted.parse().unwrap()
}

fn schema() -> Schema {
    let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
    Schema::new(vec![id], Default::default())
}

pub(crate) fn manifest(version: u64) -> Manifest {
    let mut manifest = Manifest::new(schema(), "2.2");
    manifest.version = version;
    manifest.transaction_file = transaction_file_name(0, tiltyard_commit::Env::default().uuid());
    manifest
}

/// Adds a fragment to `table`, or creates it with one.
pub(crate) async fn appending(table: &Table) -> (Table, Transaction) {
    let path = format!("{}.lance", table.storage().env().uuid());
    let (place, fields, column_indices) = (table.storage().data_path(&path), vec![0], vec![0]);
    let file = pb::DataFile {
        path,
        fields,
        column_indices,
        file_major_version: 2,
        file_minor_version: 2,
        ..Default::default()
    };
    let fragments = vec![Fragment::new(vec![file], 1)];
    let transaction = match table.latest_if_exists().await.unwrap() {
        Some(base) => Transaction::new(Some(&base), Operation::append(fragments)),
        None => Transaction::new(None, Operation::create_or_append(schema(), "2.2", fragments)),
    };
    (table.clone(), transaction.attach(place, "rows".into()))
}

pub(crate) async fn append(table: &Table) -> Result<u64> {
    Ok(table.commit(appending(table).await.1).await?.version)
}

/// A table of `catalog` with this many versions.
pub(crate) async fn table_with(catalog: &dyn Catalog, table: &str, versions: u64) -> Table {
    let table = catalog.plan_table(&name(table)).await.unwrap();
    for _ in 0..versions {
        append(&table).await.unwrap();
    }
    table
}
