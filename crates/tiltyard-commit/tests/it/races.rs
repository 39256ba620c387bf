//! Many writers at once, under every safe handler.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tiltyard_commit::{
    BitmapFiles, CommitHandler, ConditionalPut, DirectoryLock, Error, LockHandler, MemoryStore, Operation,
    RenameIfAbsent, RetryPolicy, Snapshot, StoreHandler, Subject, Table, TableFiles, Transaction, UnsafePut,
};
use tiltyard_local::LocalStore;
use tiltyard_local::faults::Call;
use tiltyard_testkit::{Fault, When, exfat_dir};

use crate::kit::*;

/// `open(name)` is a new process's handle on the table `name`.
async fn race(open: impl Fn(&str) -> Table) {
    let versions = async |name: &str, writers: u32, transaction: fn(&Table, &Snapshot, u32) -> Transaction| {
        let first = create(&open(name), "first").await.unwrap().snapshot;
        let tables: Vec<Table> = (0..writers).map(|_| open(name)).collect();
        let commits = tables.iter().zip(0..).map(|(table, writer)| table.commit(transaction(table, &first, writer)));
        let won: BTreeSet<u64> = try_join_all(commits).await.unwrap().iter().map(|commit| commit.version).collect();
        assert_eq!(won, (2..2 + u64::from(writers)).collect(), "{name}");
        open(name).latest().await.unwrap()
    };

    let head = versions("deletes", 10, |_, first, writer| deleting(first, writer)).await;
    let fragment = head.manifest().fragments.get(0).unwrap();
    let deleted = BitmapFiles.deleted_rows(open("deletes").storage(), &fragment).await.unwrap();
    assert_eq!(deleted, (0..10).collect());

    let head = versions("appends", 5, |table, first, writer| appending(table, first, &writer.to_string())).await;
    let mut names = rows(&open("appends")).await;
    names.sort();
    assert_eq!((head.version(), names), (6, ["0", "1", "2", "3", "4", "first"].map(String::from).to_vec()), "appends");

    let head = versions("overwrites", 5, |table, first, writer| overwriting(table, first, &writer.to_string())).await;
    assert_eq!((head.version(), rows(&open("overwrites")).await.len()), (6, 1));
}

async fn race_in_a_bucket(handler: Arc<dyn CommitHandler>, honours_conditions: bool) {
    let bucket = Client::new();
    race(|name| {
        let client = bucket.other();
        if !honours_conditions {
            client.store.inject(When::write().create_only(), Fault::IgnoreCreateOnly);
        }
        Table::new(client.storage().child(name).unwrap()).with_handler(handler.clone())
    })
    .await;
}

async fn race_on_a_disk(folder: tempfile::TempDir, store: LocalStore) {
    let lock = LockHandler::new(Arc::new(DirectoryLock));
    let handlers: [Arc<dyn CommitHandler>; 3] = [Arc::new(ConditionalPut), Arc::new(RenameIfAbsent), Arc::new(lock)];
    for handler in handlers {
        let storage = |name: &str| store.clone().storage(folder.path().join(handler.name()).join(name));
        race(|name| Table::new(storage(name).unwrap()).with_handler(handler.clone())).await;
    }
}

#[tokio::test(start_paused = true)]
async fn conditional_puts_pick_one_winner() {
    race_in_a_bucket(Arc::new(ConditionalPut), true).await;
}

#[tokio::test(start_paused = true)]
async fn renames_pick_one_winner() {
    race_in_a_bucket(Arc::new(RenameIfAbsent), true).await;
}

#[tokio::test(start_paused = true)]
async fn a_lock_picks_one_winner_where_the_bucket_cannot() {
    let lock = NotingLock::default();
    race_in_a_bucket(lock.handler(), false).await;
    let releases = lock.0.lock().await;
    assert_eq!(releases.iter().filter(|committed| **committed).count(), 3 + 10 + 5 + 5);
    assert!(releases.contains(&false), "nobody lost a race");
}

#[tokio::test(start_paused = true)]
async fn a_manifest_store_picks_one_winner_where_the_bucket_cannot() {
    race_in_a_bucket(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))), false).await;
}

/// Shows that the races above are close enough to catch a handler that picks no winner. Whoever finds its manifest
/// replaced goes on with copies of its files, under other names.
#[tokio::test(start_paused = true)]
#[should_panic(expected = "appends")]
async fn the_unsafe_handler_picks_no_winner() {
    race_in_a_bucket(Arc::new(UnsafePut), true).await;
}

#[tokio::test]
async fn every_handler_picks_one_winner_on_a_disk() {
    race_on_a_disk(tempfile::tempdir().unwrap(), LocalStore::new()).await;
}

#[tokio::test]
async fn every_handler_picks_one_winner_with_plain_renames_only() {
    let store = LocalStore::new().with_sync(false).with_fault(|call, _| match call {
        Call::HardLink | Call::ExclusiveRename => Err(ErrorKind::Unsupported.into()),
        _ => Ok(()),
    });
    race_on_a_disk(tempfile::tempdir().unwrap(), store).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn every_handler_picks_one_winner_on_exfat() {
    race_on_a_disk(exfat_dir(), LocalStore::new()).await;
}

async fn assert_all_land(writers: Vec<Client>, first: &Snapshot) {
    let commits = writers.iter().enumerate().map(|(n, client)| client.commit(appending(client, first, &n.to_string())));
    try_join_all(commits).await.unwrap();
    let names = rows(&writers[0].other()).await;
    assert_eq!((names.len(), BTreeSet::from_iter(&names).len()), (writers.len() + 1, writers.len() + 1));
}

#[tokio::test(start_paused = true)]
async fn five_hundred_appends_in_flight_on_one_handle_all_land() {
    let (client, first) = Client::created().await;
    assert_all_land(vec![client; 500], &first).await;
}

#[tokio::test(start_paused = true)]
async fn five_hundred_appends_in_flight_in_fifty_processes_all_land() {
    let (client, first) = Client::created().await;
    assert_all_land((0..50).flat_map(|_| vec![client.other(); 10]).collect(), &first).await;
}

#[tokio::test(start_paused = true)]
async fn of_eight_strict_creations_one_wins() {
    let bucket = Client::new();
    let outcomes = join_all((0..8).map(async |n| create(&bucket.other(), &n.to_string()).await)).await;
    let exists = |outcome: &&_| matches!(outcome, Err(Error::AlreadyExists { what: Subject::Table, .. }));
    assert_eq!(outcomes.iter().filter(exists).count(), 7, "{outcomes:?}");
    assert_eq!(rows(&bucket).await, [outcomes.iter().position(Result::is_ok).unwrap().to_string()]);
    assert_eq!(files(&bucket, "_transactions").await.len(), 1, "the losers left their records behind");
}

#[tokio::test(start_paused = true)]
async fn eight_writers_that_may_create_the_table_all_land() {
    let bucket = Client::new();
    let write = async |n: u32| {
        let (client, either) = (bucket.other(), |new| Operation::create_or_append(schema(), "2.2", new));
        client.commit(writing(&client, None, &n.to_string(), either)).await
    };
    try_join_all((0..8).map(write)).await.unwrap();
    assert_eq!(BTreeSet::from_iter(rows(&bucket).await).len(), 8);
    assert_eq!(bucket.versions().await.unwrap(), Vec::from_iter(1..=8));
}

#[tokio::test(start_paused = true)]
async fn a_writer_out_of_attempts_or_time_gives_up_and_leaves_nothing() {
    let policy = RetryPolicy::default();
    for policy in [policy.with_max_attempts(1), policy.with_deadline(Duration::from_millis(1))] {
        let (mut client, first) = Client::created().await;
        client.table = client.table.with_retry_policy(policy);
        let stalled = client.stall(Fault::Pause, deleting(&first, 0)).await;
        append(&client.other(), "rival").await.unwrap();

        assert!(matches!(stalled.resume().await, Err(Error::Contended { attempts: 1, .. })));
        assert_eq!(client.versions().await.unwrap(), [1, 2]);
        assert_eq!((files(&client, "_transactions").await.len(), files(&client, "_deletions").await.len()), (2, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rival_whose_transaction_cannot_be_read_is_a_conflict() {
    for (file, inline) in [("", None), ("1-missing.txn", None), ("", Some("garbage".into()))] {
        let (client, first) = Client::created().await;
        commit_as_lance(&client, |it| (it.transaction_file, it.inline_transaction) = (file.into(), inline)).await;
        append(&client, "third").await.unwrap();

        let outcome = client.commit(appending(&client, &first, "stale")).await;
        assert!(matches!(&outcome, Err(Error::Conflict(it)) if it.rival_version == 2), "{outcome:?}");
    }
}
