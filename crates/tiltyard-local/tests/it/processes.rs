//! Locks and create-only writes between real processes, some of them killed.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use object_store::Error;
use tiltyard_commit::FileSystem;
use tiltyard_local::LocalStore;
use tokio::time::timeout;

use crate::{Folder, create, plain_renames_only, read, unsynced};

/// Set in a child process to the directory that it works in.
const CHILD: &str = "TILTYARD_TEST_CHILD";

/// The calling test, run again in a process of its own.
struct Worker {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    fn start(folder: &Folder, directory: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
        let mut process = command.env(CHILD, folder.file(directory)).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn directory() -> Option<object_store::path::Path> {
        Some(LocalStore::locate(std::env::var_os(CHILD)?.as_ref()).unwrap().0)
    }

    fn next_report(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.ok()?.split_once("report: ")?.1.to_owned()))
    }

    fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn assert_lock_lasts_until_its_holder_dies(folder: fn() -> Folder, spellings: [&str; 2]) {
    if let Some(directory) = Worker::directory() {
        let _lock = unsynced().lock(&directory).await.unwrap();
        println!("report: locked");
        return tokio::time::sleep(Duration::from_secs(120)).await;
    }
    let folder = folder();
    let mut holder = Worker::start(&folder, spellings[0]);
    assert_eq!(holder.next_report().unwrap(), "locked");
    assert!(timeout(Duration::from_millis(300), unsynced().lock(&folder.path(spellings[1]))).await.is_err());
    holder.kill();
    drop(unsynced().lock(&folder.path(spellings[1])).await.unwrap());
}

#[tokio::test]
async fn a_lock_lasts_until_its_holder_dies() {
    assert_lock_lasts_until_its_holder_dies(Folder::new, ["t/dir", "t/dir"]).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn exfat_has_one_lock_for_all_spellings() {
    assert_lock_lasts_until_its_holder_dies(Folder::exfat, ["Été/dir", "éTÉ/DIR"]).await;
}

#[test]
fn more_waiters_than_blocking_threads_all_get_their_turn() {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).build().unwrap();
    let (folder, store) = (Folder::new(), unsynced());
    let counter = folder.path("counter");
    runtime.block_on(async {
        create(&store, &counter, "0").await.unwrap();
        let increment = |_| async {
            let _lock = store.lock(&folder.path("")).await.unwrap();
            let next = read(&counter).await.parse::<u32>().unwrap() + 1;
            store.write_in_place(&counter, next.to_string().into()).await.unwrap();
        };
        join_all((0..50).map(increment)).await;
        assert_eq!(read(&counter).await, "50");
    });
}

/// Workers race for the names 0, 1, 2 and so on until they are killed.
async fn assert_wins_outlive_kills(store: LocalStore, folder: fn() -> Folder, spellings: [&str; 2]) {
    let contents = |process: u32| format!("{process:>10}").repeat(500);
    if let Some(directory) = Worker::directory() {
        for name in 0..2000 {
            match create(&store, &directory.clone().join(name.to_string()), &contents(std::process::id())).await {
                Ok(_) => println!("report: {name}"),
                Err(Error::AlreadyExists { .. }) => {}
                Err(error) => println!("report: {error}"),
            }
        }
        return;
    }
    let folder = folder();
    let mut workers: Vec<_> = (0..6).map(|n| Worker::start(&folder, spellings[n % 2])).collect();
    let mut wins = Vec::new();
    for worker in &mut workers {
        let mut names: Vec<_> = std::iter::from_fn(|| worker.next_report()).take(10).collect();
        worker.kill();
        names.extend(std::iter::from_fn(|| worker.next_report()));
        wins.extend(names.into_iter().map(|name| (name, worker.process.id())));
    }
    assert!(wins.len() >= 10);
    for (name, process) in wins {
        assert!(name.parse::<u32>().is_ok(), "{name}");
        assert!(read(&folder.path(&format!("{}/{name}", spellings[0]))).await == contents(process), "{name}");
    }
    create(&store, &folder.path(&format!("{}/afterwards", spellings[0])), "").await.unwrap();
}

#[tokio::test]
async fn wins_in_a_claim_directory_outlive_kills() {
    assert_wins_outlive_kills(plain_renames_only(), Folder::new, ["race", "race"]).await;
}

#[tokio::test]
#[ignore = "needs exFAT"]
async fn exfat_wins_outlive_kills() {
    assert_wins_outlive_kills(unsynced(), Folder::exfat, ["race", "RACE"]).await;
}
