//! Namespaces, and the names of tables.

use futures::future::join_all;
use tiltyard_commit::{Catalog, Error, Name, Properties, Storage, Table};
use tiltyard_directory::DirectoryCatalog;

use crate::{client, create, creation, fails, name, touch};

fn none() -> Properties {
    Properties::new()
}

async fn tables(catalog: &DirectoryCatalog, namespace: &str, limit: usize) -> Vec<String> {
    let (mut names, mut token) = (Vec::new(), None);
    loop {
        let page = catalog.list_tables(&name(namespace), token.as_deref(), limit).await.unwrap();
        assert!(page.names.len() == limit || page.next.is_none() && page.names.len() < limit);
        names.extend(page.names);
        token = page.next;
        if token.is_none() {
            return names;
        }
    }
}

async fn create_by_path(root: &Storage, folder: &str) {
    Table::new(root.child(folder).unwrap()).commit(creation()).await.unwrap();
}

#[tokio::test]
async fn namespaces_nest_and_keep_their_properties() {
    let root = Storage::memory();
    let (catalog, other) = (client(&root), client(&root));
    let notes = Properties::from([("owner".into(), "it's \"us\"".into())]);
    fails(catalog.create_namespace(&name("a.b"), none()).await, "namespace a not found");
    catalog.create_namespace(&name("a"), notes.clone()).await.unwrap();
    other.create_namespace(&name("a.b"), none()).await.unwrap();
    catalog.create_namespace(&name("ab"), none()).await.unwrap();
    fails(catalog.create_namespace(&name("a.b"), none()).await, "namespace a.b already exists");
    fails(create(&catalog, "a.b").await, "namespace a.b already exists");
    fails(create(&catalog, "c.t").await, "namespace c not found");

    assert_eq!(other.describe_namespace(&name("a")).await.unwrap(), notes);
    assert_eq!(other.list_namespaces(&Name::ROOT, None, 9).await.unwrap().names, ["a", "ab"]);
    assert_eq!(other.list_namespaces(&name("a"), None, 9).await.unwrap().names, ["b"]);
    create(&other, "a.b.t").await.unwrap();
    fails(catalog.drop_namespace(&name("a.b")).await, "not empty");
    catalog.drop_table(&name("a.b.t")).await.unwrap();
    catalog.drop_namespace(&name("a.b")).await.unwrap();
    fails(other.drop_namespace(&name("a.b")).await, "not found");
    fails(other.drop_namespace(&Name::ROOT).await, "root");
}

#[tokio::test]
async fn pages_merge_rows_with_plain_folders() {
    let root = Storage::memory();
    let catalog = client(&root);
    for table in ["a", "c", "e"] {
        create(&catalog, table).await.unwrap();
    }
    for folder in ["b.lance", "d.lance", "no_extension"] {
        create_by_path(&root, folder).await;
    }
    root.write(&root.path("bb.lance/data/uncommitted.lance").unwrap(), "x").await.unwrap();
    for limit in 1..7 {
        assert_eq!(tables(&catalog, "", limit).await, ["a", "b", "c", "d", "e"]);
    }
    assert_eq!(touch(&catalog.table(&name("b")).await.unwrap()).await.unwrap(), 2);
    catalog.deregister_table(&name("d")).await.unwrap();
    catalog.register_table(&name("z"), "no_extension", none()).await.unwrap();
    assert_eq!(tables(&client(&root), "", 2).await, ["a", "b", "c", "e", "z"]);
}

#[tokio::test]
async fn names_cannot_leave_the_root_or_collide() {
    let root = Storage::memory();
    let catalog = client(&root);
    let long = "x".repeat(300);
    for bad in ["..", "../t", "a/b", "a\\b", "/etc", "c:", "a$b", "a.b", "%2e", " a", "__manifest", &long] {
        let bad = Name::new([bad]).unwrap();
        fails(catalog.plan_table(&bad).await, "bad name");
        fails(catalog.create_namespace(&bad, none()).await, "bad name");
    }
    fails(catalog.plan_table(&Name::ROOT).await, "empty");
    assert_eq!(root.list(root.root()).await.unwrap().len(), 0);

    create(&catalog, "Orders").await.unwrap();
    fails(create(&catalog, "ORDERS").await, "only by case");
    fails(catalog.create_namespace(&name("orders"), none()).await, "only by case");

    assert_eq!(create(&catalog, "caf\u{e9}").await.unwrap().storage().root().as_ref(), "caf\u{e9}.lance");
    // The same word with a combining mark, a quote, and a name that Windows keeps for a device.
    for odd in ["cafe\u{301}", "it's 1", "nul"] {
        let folder = create(&catalog, odd).await.unwrap().storage().root().to_string();
        assert!(folder.is_ascii() && !folder.ends_with(".lance"), "{folder}");
    }
    assert_eq!(tables(&client(&root), "", 9).await.len(), 5);
}

#[tokio::test]
async fn a_renamed_table_keeps_its_handles_and_a_folder_that_no_name_reaches() {
    let catalog = client(&Storage::memory());
    catalog.create_namespace(&name("n"), none()).await.unwrap();
    let old = create(&catalog, "n.a").await.unwrap();
    catalog.rename_table(&name("n.a"), &name("n.B")).await.unwrap();
    catalog.rename_table(&name("n.B"), &name("n.b")).await.unwrap();
    fails(catalog.table(&name("n.a")).await, "table n.a not found");
    assert_eq!(touch(&old).await.unwrap(), 2);

    let new = create(&catalog, "n.a").await.unwrap();
    assert_ne!(new.storage().url(), old.storage().url());
    assert_eq!(catalog.table(&name("n.b")).await.unwrap().latest().await.unwrap().version(), 2);
    fails(catalog.rename_table(&name("n.a"), &name("n.b")).await, "already exists");
    fails(catalog.rename_table(&name("n.a"), &name("m.b")).await, "namespace m not found");
}

#[tokio::test]
async fn a_table_whose_folder_cannot_move_keeps_its_name() {
    let root = Storage::memory();
    let catalog = client(&root);
    create(&catalog, "a").await.unwrap();
    create_by_path(&root, "plain.lance").await;
    let before = root.list(root.root()).await.unwrap();
    for table in ["a", "plain"] {
        fails(catalog.rename_table(&name(table), &name("b")).await, &format!("Copy its rows to b and drop {table}"));
    }
    assert_eq!(root.list(root.root()).await.unwrap(), before);

    // The folder's name is not the one that these give up.
    catalog.register_table(&name("b"), "plain.lance", none()).await.unwrap();
    catalog.rename_table(&name("b"), &name("c")).await.unwrap();
    catalog.rename_table(&name("c"), &name("plain")).await.unwrap();
    assert_eq!(tables(&catalog, "", 9).await, ["a", "plain"]);
}

#[tokio::test]
async fn a_deregistered_table_is_out_of_reach_until_it_is_registered() {
    let root = Storage::memory();
    let catalog = client(&root);
    let table = create(&catalog, "a").await.unwrap();
    create_by_path(&root, "plain.lance").await;
    let url = catalog.deregister_table(&name("a")).await.unwrap().location;
    catalog.deregister_table(&name("plain")).await.unwrap();
    fails(touch(&table).await, "table a not found");
    assert!(tables(&catalog, "", 9).await.is_empty());
    assert_ne!(create(&catalog, "a").await.unwrap().storage().url(), &url);

    fails(catalog.register_table(&name("b"), url.as_str(), none()).await, "the name a would still reach it");
    let other = catalog.deregister_table(&name("a")).await.unwrap().location;
    catalog.register_table(&name("b"), other.as_str(), none()).await.unwrap();
    catalog.register_table(&name("a"), url.as_str(), none()).await.unwrap();
    assert_eq!(touch(&catalog.table(&name("a")).await.unwrap()).await.unwrap(), 2);
    assert_eq!(tables(&catalog, "", 9).await, ["a", "b"]);
}

#[tokio::test]
async fn only_a_table_of_its_own_within_the_root_can_be_registered() {
    let bucket = Storage::memory();
    let root = bucket.child("lake").unwrap();
    let catalog = client(&root);
    for folder in ["lake/in/t", "lake2/t"] {
        create_by_path(&bucket, folder).await;
    }
    catalog.register_table(&name("t"), "./in/t/", none()).await.unwrap();
    let refused = [
        ("../lake2/t", "bad path"),
        ("memory:///lake2/t", "not inside"),
        ("memory:///lake", "not inside"),
        ("/etc", "not inside"),
        ("", "bad path"),
        ("__MANIFEST/data", "catalog's own"),
        ("in/t", "folder of table t"),
        ("IN", "folder of table t"),
        ("in/t/data", "folder of table t"),
        ("absent", "not found"),
    ];
    for (location, words) in refused {
        fails(catalog.register_table(&name("u"), location, none()).await, words);
    }
}

#[tokio::test]
async fn dropping_removes_every_file_and_frees_the_name() {
    let root = Storage::memory();
    let catalog = client(&root);
    catalog.declare_table(&name("declared"), none()).await.unwrap();
    fails(catalog.declare_table(&name("declared"), none()).await, "already exists");
    assert!(catalog.table(&name("declared")).await.unwrap().latest_if_exists().await.unwrap().is_none());
    let old = create(&catalog, "t").await.unwrap();
    for table in ["declared", "t"] {
        catalog.drop_table(&name(table)).await.unwrap();
        fails(catalog.drop_table(&name(table)).await, "not found");
    }
    let files = root.list(root.root()).await.unwrap();
    assert!(files.iter().all(|file| file.location.as_ref().starts_with("__manifest/")), "{files:?}");
    assert_eq!(create(&client(&root), "t").await.unwrap().storage().url(), old.storage().url());
}

#[tokio::test]
async fn of_racing_creators_one_wins() {
    let root = Storage::memory();
    client(&root).create_namespace(&name("n"), none()).await.unwrap();
    let clients: Vec<_> = (0..6).map(|_| client(&root)).collect();
    for table in ["t", "n.t"] {
        let results = join_all(clients.iter().map(|catalog| create(catalog, table))).await;
        let losers = results.iter().filter(|result| matches!(result, Err(Error::AlreadyExists { .. })));
        assert_eq!(losers.count(), 5, "{results:?}");
    }
    for table in ["declared", "n.declared"].map(name) {
        let results = join_all(clients.iter().chain(&clients).map(|it| it.declare_table(&table, none()))).await;
        let losers = results.iter().filter(|result| matches!(result, Err(Error::AlreadyExists { .. })));
        assert_eq!(losers.count(), 11, "{results:?}");
        client(&root).describe_table(&table).await.unwrap();
    }
}

#[tokio::test]
async fn new_tables_go_to_the_warehouse() {
    let bucket = Storage::memory();
    let (root, warehouse) = (bucket.child("state").unwrap(), bucket.child("tables").unwrap());
    let catalog = DirectoryCatalog::builder(root.clone()).warehouse(warehouse.clone()).build().unwrap();
    let table = create(&catalog, "t").await.unwrap();
    assert_eq!((table.storage().url().as_str(), touch(&table).await.unwrap()), ("memory:///tables/t.lance", 2));
    fails(client(&root).table(&name("t")).await, "not inside");
    fails(catalog.rename_table(&name("t"), &name("u")).await, "would still reach it");

    catalog.deregister_table(&name("t")).await.unwrap();
    catalog.register_table(&name("u"), "t.lance", none()).await.unwrap();
    catalog.drop_table(&name("u")).await.unwrap();
    assert_eq!(warehouse.list(warehouse.root()).await.unwrap().len(), 0);
}
