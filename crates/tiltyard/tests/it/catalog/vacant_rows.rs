//! Names whose table was removed by another program, or never came to be.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tiltyard::commit::{Claim, ManifestStore, MemoryStore, Properties, Record, Reservation, TableRef};
use tiltyard::{Catalog, Error, Options, Result};
use tiltyard_directory::DirectoryCatalog;
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, When};

use super::{ROOT, append_to_both, client, fails, ids, names, rows, with_two_tables};

async fn remove_folder(store: &FaultyStore, catalog: &Catalog, table: &str) {
    let url = catalog.describe_table(table).await.unwrap().location;
    let folder = Options::new().object_store(store.inner()).storage(url.as_str()).unwrap();
    let files = folder.list(folder.root()).await.unwrap();
    folder.delete_all(&Vec::from_iter(files.into_iter().map(|file| file.location))).await.unwrap();
}

/// A client of the catalog whose versions `records` decides.
fn client_of(store: &FaultyStore, records: &Arc<MemoryStore>) -> Catalog {
    let root = Options::new().object_store(store.shared()).storage(ROOT).unwrap();
    Catalog::new(Arc::new(DirectoryCatalog::builder(root).commit_point(records.clone()).build().unwrap()))
}

async fn a_removed_table_frees_its_name(store: &FaultyStore, catalog: &Catalog) {
    catalog.create_namespace("n").await.unwrap();
    let notes = Properties::from([("owner".into(), "us".into())]);
    let gone = ["created", "declared", "dropped", "n.inside", "namespace", "Recased", "renamed"];
    for table in gone {
        catalog.backend().declare_table(&table.parse().unwrap(), notes.clone()).await.unwrap();
        for id in [0, 1] {
            catalog.transaction().append(table, rows([id])).await.unwrap();
        }
        remove_folder(store, catalog, table).await;
        fails(catalog.describe_table(table).await, "not found");
        fails(catalog.dataset(table).await, "not found");
        fails(catalog.rename_table(table, "other").await, "not found");
    }
    catalog.declare_table("without rows").await.unwrap();
    let page = catalog.backend().list_tables(&"".parse().unwrap(), None, 1).await.unwrap();
    assert_eq!((page.names, page.next, names(catalog, "n").await), (vec!["without rows".into()], None, vec![]));

    catalog.drop_table("dropped").await.unwrap();
    fails(catalog.drop_table("dropped").await, "not found");
    let creation = catalog.transaction().append("created", rows([5])).append("recased", rows([5]));
    creation.append("n.fresh", rows([5])).await.unwrap();
    catalog.declare_table("declared").await.unwrap();
    catalog.create_namespace("namespace").await.unwrap();
    fails(catalog.drop_namespace("n").await, "it holds fresh");
    catalog.rename_table("n.fresh", "renamed").await.unwrap();
    catalog.drop_namespace("n").await.unwrap();

    assert_eq!(names(catalog, "").await, ["created", "declared", "recased", "renamed", "without rows"]);
    assert_eq!(ids(catalog, "created").await, [5]);
    assert_eq!(catalog.describe_table("created").await.unwrap().properties, Properties::new());
}

#[tokio::test]
async fn a_removed_table_frees_its_name_with_either_commit_point() {
    let store = FaultyStore::in_memory();
    a_removed_table_frees_its_name(&store, &client(&store).await).await;
    let store = FaultyStore::in_memory();
    a_removed_table_frees_its_name(&store, &client_of(&store, &Arc::default())).await;
}

#[tokio::test]
async fn doubt_about_freeing_a_name_is_not_the_outcome_of_the_write_that_wants_it() {
    let store = FaultyStore::in_memory();
    let catalog = client(&store).await;
    catalog.transaction().append("gone", rows([0])).await.unwrap();
    remove_folder(&store, &catalog, "gone").await;

    let lost = store.inject(When::write().path("__manifest/_versions").create_only(), Fault::LandLater);
    let error = catalog.transaction().append("gone", rows([1])).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable(_)) && lost.hits() > 0, "{error:?}");
}

/// Has no records, and says so of the catalog's own table alone.
#[derive(Debug)]
struct Silent;

#[async_trait]
impl ManifestStore for Silent {
    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        if table.storage.url().as_str().contains("__manifest") { Ok(None) } else { pending().await }
    }

    async fn get(&self, _: &TableRef, _: u64) -> Result<Option<Record>> {
        pending().await
    }

    async fn list(&self, _: &TableRef, _: u64, _: usize) -> Result<Vec<Record>> {
        pending().await
    }

    async fn create(&self, _: &Claim) -> Result<Reservation> {
        pending().await
    }

    async fn finalize(&self, _: &TableRef, _: &Record, _: &Record) -> Result<()> {
        pending().await
    }

    async fn delete(&self, _: &TableRef, _: u64) -> Result<()> {
        pending().await
    }
}

#[tokio::test]
async fn a_row_is_listed_if_the_store_never_says_whether_it_is_vacant() {
    let store = FaultyStore::in_memory();
    let catalog = client_of(&store, &Arc::default());
    catalog.transaction().append("gone", rows([0])).await.unwrap();
    remove_folder(&store, &catalog, "gone").await;
    assert!(names(&catalog, "").await.is_empty());

    let root = Options::new().object_store(store.shared()).storage(ROOT).unwrap();
    let catalog =
        Catalog::new(Arc::new(DirectoryCatalog::builder(root).commit_point(Arc::new(Silent)).build().unwrap()));
    // The rows are read first, because the codec's threads do not hold a paused clock back.
    fails(catalog.describe_table("other").await, "not found");
    tokio::time::pause();
    assert_eq!(tokio::time::timeout(Duration::from_hours(24), names(&catalog, "")).await.unwrap(), ["gone"]);
}

#[tokio::test]
async fn a_creation_is_listed_from_its_commit_point_on() {
    for has_other_store in [false, true] {
        let mut seen = Vec::new();
        for writes in 0.. {
            let (store, records, gate) = (FaultyStore::in_memory(), Arc::default(), Gate::new());
            let open = async |store: &FaultyStore| match has_other_store {
                true => client_of(store, &records),
                false => client(store).await,
            };
            let (dying, read_only) = (store.sibling(), store.sibling());
            dying.inject(When::write().skip(writes), Fault::Pause(gate.clone()));
            read_only.inject(When::write(), Fault::PermissionDenied);
            let writer = open(&dying).await;
            tokio::select! {
                result = append_to_both(&writer, 1) => {
                    result.unwrap();
                    break;
                }
                () = gate.reached() => {}
            }

            let listed = names(&open(&read_only).await, "").await;
            let next = open(&store).await;
            append_to_both(&next, 2).await.unwrap();
            let is_committed = ids(&next, "a").await == [1, 2];
            assert_eq!(listed.len(), if is_committed { 2 } else { 0 }, "at write {writes}");
            seen.push(is_committed);
        }
        seen.dedup();
        assert_eq!(seen, [false, true]);
    }
}

#[tokio::test]
async fn a_row_stays_while_another_store_may_yet_create_its_table() {
    let (store, records, gate) = (FaultyStore::in_memory(), Arc::default(), Gate::new());
    let (slow, other) = (store.sibling(), client_of(&store, &records));
    other.create_namespace("n").await.unwrap();
    slow.inject(When::op(Op::Put).path("__manifest/_versions/").create_only().once(), Fault::PauseAfter(gate.clone()));
    let meanwhile = async {
        gate.reached().await;
        assert!(names(&other, "n").await.is_empty());
        fails(other.drop_namespace("n").await, "a transaction is creating the table n.t");
        gate.open();
    };
    let creation = client_of(&slow, &records).transaction().append("n.t", rows([1]));
    tokio::join!(creation.into_future(), meanwhile).0.unwrap();
    assert_eq!(names(&other, "n").await, ["n.t"]);
}

#[tokio::test]
async fn a_listing_in_a_bucket_looks_into_no_table_that_is_there() {
    let (store, catalog) = with_two_tables().await;
    catalog.create_namespace("n").await.unwrap();
    let tables = (0..20).flat_map(|number| [format!("t{number}"), format!("n.t{number}")]);
    tables.fold(catalog.transaction(), |all, name| all.append(&name, rows([0]))).await.unwrap();
    for (namespace, count) in [("", 22), ("n", 20)] {
        store.clear_log();
        assert_eq!(names(&catalog, namespace).await.len(), count);
        assert!(store.requests().len() <= 3, "{:#?}", store.requests());
    }
}
