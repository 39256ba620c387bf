//! The client against pylance's own server.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tempfile::TempDir;
use tiltyard_commit::{Catalog, CleanupPolicy, Error, Name, Properties, Result, TableRef, commit_together};
use tiltyard_local::LocalStore;
use tiltyard_rest::{OpenTable, RestCatalog};
use tiltyard_testkit::python::Session;
use url::Url;

use crate::rig::{append, appending, name, table_with};

#[derive(Debug)]
struct LocalTables;

#[async_trait]
impl OpenTable for LocalTables {
    async fn open(&self, location: &Url, _: &Properties) -> Result<tiltyard_commit::Table> {
        let storage = LocalStore::new().with_sync(false).storage(location.to_file_path().unwrap())?;
        Ok(tiltyard_commit::Table::new(storage))
    }
}

fn start(managed: bool) -> (RestCatalog, Session, TempDir) {
    let (root, mut python) = (tempfile::tempdir().unwrap(), Session::start());
    let url = python.run(
        r#"
        import lance.namespace
        properties = {"root": args["root"], "table_version_tracking_enabled": args["managed"]}
        adapter = lance.namespace.RestAdapter("dir", properties, host="127.0.0.1", port=0)
        adapter.start()
        result = url = f"http://127.0.0.1:{adapter.port}"
        "#,
        json!({ "root": root.path(), "managed": managed.to_string() }),
    );
    (RestCatalog::builder(url.as_str().unwrap()).build(LocalTables).unwrap(), python, root)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pylance"]
async fn commits_go_through_the_adapter_one_table_at_a_time() {
    let (client, mut python, _root) = start(true);
    client.create_namespace(&name("n"), Properties::new()).await.unwrap();
    let (a, b) = (table_with(&client, "n.a", 1).await, table_with(&client, "n.b", 1).await);
    assert_eq!(a.handler().name(), "store");
    let rivals = [(); 4].map(|()| async { append(&client.table(&name("n.a")).await?).await });
    let mut versions = futures::future::try_join_all(rivals).await.unwrap();
    versions.sort_unstable();
    assert_eq!(versions, [2, 3, 4, 5]);

    let refusal = commit_together(vec![appending(&a).await, appending(&b).await]).await.unwrap_err();
    assert!(matches!(&refusal, Error::Unsupported(why) if why.contains("no multi-table commit")), "{refusal:?}");
    let seen = python.run(
        r#"
        catalog = lance.namespace.RestNamespace(uri=url)
        tables = [lance.dataset(namespace_client=catalog, table_id=["n", last]) for last in "ab"]
        result = [[table.version, len(table.get_fragments())] for table in tables]
        "#,
        json!({}),
    );
    assert_eq!(seen, json!([[5, 5], [1, 1]]));

    client.drop_table(&name("n.b")).await.unwrap();
    assert_eq!(client.list_tables(&name("n"), None, 9).await.unwrap().names, ["a"]);
    assert_eq!(client.list_namespaces(&Name::ROOT, None, 9).await.unwrap().names, ["n"]);
}

/// The adapter removes the manifest of every version that it is told to delete.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pylance"]
async fn deleting_records_never_removes_a_live_manifest() {
    let (client, _python, _root) = start(true);
    let table = table_with(&client, "t", 4).await;
    table.create_tag("kept", 2).await.unwrap();
    table.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
    client.store().delete(&TableRef::new(table.storage().clone(), Some(name("t"))), u64::MAX).await.unwrap();
    assert_eq!(table.versions().await.unwrap(), [2, 4]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pylance"]
async fn a_catalog_that_manages_no_versions_leaves_the_race_to_storage() {
    let (client, _python, _root) = start(false);
    let table = table_with(&client, "t", 2).await;
    assert_eq!((table.handler().name(), table.latest_version().await.unwrap()), ("put", Some(2)));
}
