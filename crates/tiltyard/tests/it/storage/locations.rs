//! Paths, URLs and the choice of a commit handler.

use std::sync::Arc;

use tempfile::tempdir;
use tiltyard::commit::UnsafePut;
use tiltyard::{CommitMode, Dataset, Error, Options, Subject};
use tiltyard_testkit::{Fault, FaultyStore, When};
use url::Url;

use super::{fails, ids, rows};

#[tokio::test]
async fn a_path_is_literal_and_a_file_url_is_decoded_once() {
    let folder = tempdir().unwrap();
    for name in ["a b", "100%", "a%20b", "表/é", "a#b", "a+b&c=d"] {
        let path = folder.path().join(name);
        Dataset::create(tiltyard::table(&path).await.unwrap(), rows([1])).await.unwrap();
        assert!(path.join("_versions").is_dir(), "{name}");
        assert_eq!(ids(&tiltyard::table(Url::from_file_path(path).unwrap().as_str()).await.unwrap()).await, [1]);
    }
}

#[tokio::test]
async fn opening_a_missing_table_names_it_and_creates_nothing() {
    let folder = tempdir().unwrap();
    assert!(fails(tiltyard::open(folder.path().join("absent")).await, &["absent"]).is_not_found(Subject::Table));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn what_is_no_location_is_refused_and_never_becomes_a_folder() {
    for (location, words) in [
        ("", "empty"),
        ("hdfs://127.0.0.1/t", "unknown URL scheme hdfs://"),
        ("http://127.0.0.1/t", "REST catalog"),
        ("s3:/bucket/t", "two slashes"),
        ("s3://user:hunter2@bucket/t", "password"),
        ("s3://bucket/t?token=hunter2", "no query"),
        ("s3://bucket/t?ddbTableName=T", "s3+ddb://"),
        ("s3://bucket/t#hunter2", "%23"),
        ("memory://name/a//b", "bad path"),
        ("file:///t?x=1", "no query"),
    ] {
        let error = fails(Options::new().storage(location), &[words]);
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
    fails(Options::new().storage_option("aws_regoin", "x").storage("t"), &["unknown storage option", "aws_regoin"]);
}

#[tokio::test]
async fn a_named_memory_store_lives_as_long_as_a_handle_on_it() {
    let create = async |url| Dataset::create(tiltyard::table(url).await.unwrap(), rows([1])).await.unwrap();
    let (_unnamed, named) = (create("memory://").await, create("memory://lifetime/t").await);
    assert_eq!(ids(&tiltyard::table("memory://lifetime/t").await.unwrap()).await, [1]);
    for other in ["memory://", "memory://lifetime/u", "memory://other-lifetime/t"] {
        fails(tiltyard::open(other).await, &["not found"]);
    }
    drop(named);
    fails(tiltyard::open("memory://lifetime/t").await, &["not found"]);
}

#[tokio::test]
async fn every_mode_is_picked_by_its_name_and_commits() {
    let folder = tempdir().unwrap();
    for (name, handler) in CommitMode::NAMES.iter().copied().zip(["put", "put", "rename", "lock", "unsafe"]) {
        let options = Options::new().commit_mode(name.parse().unwrap());
        let table = options.table(folder.path().join(name)).await.unwrap();
        assert_eq!(table.handler().name(), handler);
        Dataset::create(table.clone(), rows([1])).await.unwrap().append(rows([2])).await.unwrap();
        assert_eq!(ids(&table).await, [1, 2]);
    }
    fails("link".parse::<CommitMode>(), &["\"link\"", "auto, put"]);

    let table = Options::new().commit_mode(CommitMode::Lock).table("memory://").await.unwrap();
    assert!(matches!(fails(Dataset::create(table, rows([1])).await, &["local disks only"]), Error::Unsupported(_)));
}

#[tokio::test]
async fn a_store_of_your_own_is_probed_once_for_all_its_tables() {
    let store = FaultyStore::in_memory();
    let options = Options::new().object_store(store.shared());
    for url in ["mine:///a", "mine:///b"] {
        Dataset::create(options.table(url).await.unwrap(), rows([1])).await.unwrap();
    }
    let probed = |table| store.requests().iter().any(|request| request.path == format!("{table}/_tiltyard/probe"));
    assert!(probed("a") && !probed("b"));
    fails(options.table("relative").await, &["relative path"]);
}

#[tokio::test]
async fn a_store_of_your_own_that_picks_no_winner_needs_a_handler_by_name() {
    let store = FaultyStore::in_memory();
    store.inject(When::write().create_only(), Fault::IgnoreCreateOnly);
    let options = Options::new().object_store(store.shared());
    let table = options.table("mine:///t").await.unwrap();
    fails(Dataset::create(table.clone(), rows([1])).await, &["--commit unsafe"]);
    assert_eq!(table.storage().list(table.storage().root()).await.unwrap(), []);

    let unsafe_table = options.commit_handler(Arc::new(UnsafePut)).table("mine:///t").await.unwrap();
    Dataset::create(unsafe_table, rows([2])).await.unwrap();
    assert_eq!(ids(&table).await, [2]);
}
