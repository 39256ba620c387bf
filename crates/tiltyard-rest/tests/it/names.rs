//! The routes of namespaces and tables.

use serde_json::json;
use tiltyard_commit::{Catalog, Error, Name, Properties, Subject};

use crate::rig::{Rig, WAREHOUSE, append, name, table_with};

#[tokio::test]
async fn the_client_is_a_whole_catalog() {
    let rig = Rig::new().await;
    let (client, none) = (rig.client(), Properties::new);
    let notes = Properties::from([("owner".into(), "sales".into())]);
    let (sales, orders, sold) = (name("sales"), name("sales.orders"), name("sold"));

    assert!(client.declare_table(&orders, none()).await.unwrap_err().is_not_found(Subject::Namespace));
    client.create_namespace(&sales, notes.clone()).await.unwrap();
    let taken = client.create_namespace(&sales, none()).await;
    assert!(matches!(taken, Err(Error::AlreadyExists { what: Subject::Namespace, .. })));
    assert_eq!(client.describe_namespace(&sales).await.unwrap(), notes);
    assert_eq!(client.list_namespaces(&Name::ROOT, None, 9).await.unwrap().names, ["sales"]);

    let entry = client.declare_table(&orders, notes).await.unwrap();
    assert!(matches!(client.declare_table(&orders, none()).await, Err(Error::AlreadyExists { .. })));
    assert!(client.drop_namespace(&sales).await.unwrap_err().to_string().contains("not empty"));
    table_with(&client, "sales.orders", 1).await;

    client.rename_table(&orders, &sold).await.unwrap();
    assert!(client.table(&orders).await.unwrap_err().is_not_found(Subject::Table));
    assert_eq!(client.deregister_table(&sold).await.unwrap(), entry);
    client.register_table(&orders, entry.location.as_str(), none()).await.unwrap();
    let table = client.table(&orders).await.unwrap();
    assert_eq!(append(&table).await.unwrap(), 2);

    client.drop_table(&orders).await.unwrap();
    client.drop_namespace(&sales).await.unwrap();
    assert_eq!(table.storage().list(table.storage().root()).await.unwrap(), []);
}

#[tokio::test]
async fn names_stay_text_and_come_in_pages() {
    let rig = Rig::new().await;
    let client = rig.client();
    let names = ["%24", "../up", "a b+c", "batch-commit", "what?#&=", "version", "é/木"];
    for last in names {
        let table = client.plan_table(&Name::new([last]).unwrap()).await.unwrap();
        assert_eq!(append(&table).await.unwrap(), 1);
    }
    let (mut listed, mut token) = (Vec::new(), None);
    while listed.is_empty() || token.is_some() {
        let page = client.list_tables(&Name::ROOT, token.as_deref(), 2).await.unwrap();
        assert!(page.names.len() <= 2);
        listed.extend(page.names);
        token = page.next;
    }
    assert_eq!(listed, {
        let mut sorted = names;
        sorted.sort_unstable();
        sorted
    });
    assert_eq!(client.table(&name("a$b")).await.unwrap_err().to_string(), "table a$b not found");
}

#[tokio::test]
async fn modes_and_delimiters_are_honoured() {
    let rig = Rig::new().await;
    rig.post("namespace/a/create", &json!({ "properties": { "k": "v" } })).await.ok();
    assert_eq!(rig.post("namespace/a/create", &json!({ "mode": "ExistOk" })).await.ok()["properties"]["k"], "v");
    rig.post("namespace/a/create", &json!({ "mode": "OVERWRITE" })).await.ok();
    assert_eq!(rig.post("namespace/a/describe", &json!({})).await.ok()["properties"], json!({}));
    rig.post("namespace/a.b/create?delimiter=.", &json!({ "id": ["a", "b"] })).await.ok();

    let table = table_with(&*rig.catalog, "a.b.written", 1).await;
    rig.post("table/a$b$declared/declare", &json!({})).await.ok();
    assert_eq!(rig.get("/v1/namespace/a$b/table/list?include_declared=false").await.ok()["tables"], json!(["written"]));
    assert_eq!(
        rig.post("table/a$b$declared/describe?check_declared=true", &json!({})).await.ok()["is_only_declared"],
        true
    );
    rig.post("table/a$b$written/exists", &json!({ "version": 2 })).await.fails(404, 11, "version 2");

    rig.post("namespace/a/create", &json!({ "mode": "overwrite" })).await.fails(409, 3, "not empty");
    rig.post("namespace/$/drop", &json!({ "behavior": "cascade" })).await.fails(400, 13, "root");
    rig.post("namespace/a/drop", &json!({ "behavior": "Cascade" })).await.ok();
    assert_eq!(table.latest_version().await.unwrap(), None);
    rig.post("namespace/a/drop", &json!({})).await.fails(404, 1, "namespace a");
    rig.post("namespace/a/drop", &json!({ "mode": "skip" })).await.ok();
}

#[tokio::test]
async fn locations_outside_the_warehouse_are_refused() {
    let rig = Rig::new().await;
    let outside = [
        "",
        ".",
        "..",
        "../t",
        "a/../../t",
        "a\\..\\t",
        "/lake/t",
        "file:///lake/t",
        "memory://other/lake/t",
        "memory://bucket/lake",
        "memory://bucket/lake/",
        "memory://bucket/lake2/t",
        "memory://bucket/lake/../t",
        "memory://bucket/lake/%2e%2e/t",
        "memory://bucket/lake/a%2f..%2f..%2ft",
        "memory://bucket/lake/t?x=1",
        "memory://user@bucket/lake/t",
    ];
    for location in outside {
        rig.post("table/t/register", &json!({ "location": location })).await.fails(400, 13, WAREHOUSE);
        rig.post("table/t/declare", &json!({ "location": location })).await.fails(400, 13, "location");
    }
    let registered = rig.post("table/t/register", &json!({ "location": "old/t.lance" })).await.ok();
    assert_eq!(registered["location"], format!("{WAREHOUSE}/old/t.lance"));
}
