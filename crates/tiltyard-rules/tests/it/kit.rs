//! A table in memory whose files are empty, and a clock that can be put forward.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tiltyard_commit::format::{Manifest, Naming};
use tiltyard_commit::object_store::memory::InMemory;
use tiltyard_commit::object_store::throttle::{ThrottleConfig, ThrottledStore};
use tiltyard_commit::{
    CleanupPolicy, Clock, CommitHandler, Committed, Entropy, Env, Operation, Result, Snapshot, Storage, Table,
    Transaction,
};
use tokio::time::Instant;

use crate::steps::{Step, create};

pub(crate) const DAY: Duration = Duration::from_hours(24);
/// What each request of a [slow](Fixture::slow) handle takes.
pub(crate) const LATENCY: Duration = Duration::from_millis(2);

pub(crate) struct Fixture {
    table: Table,
    store: Arc<InMemory>,
    time: Arc<Time>,
}

impl Fixture {
    pub(crate) fn empty(folder: &str) -> Self {
        let (store, time) =
            (Arc::new(InMemory::new()), Arc::new(Time { started: Instant::now(), ahead: Mutex::default() }));
        let storage = Storage::new(store.clone(), folder.into(), format!("memory:///{folder}").parse().unwrap());
        Self {
            table: Table::new(storage.with_known_create_only().with_env(Env::new(time.clone(), time.clone()))),
            store,
            time,
        }
    }

    /// At version 1, with the fragments 0 and 1.
    pub(crate) async fn created() -> Self {
        Self::empty("t").with_table().await
    }

    pub(crate) async fn with_table(self) -> Self {
        self.commit_on(None, create()).await.unwrap();
        self
    }

    pub(crate) fn with_handler(self, handler: Arc<dyn CommitHandler>) -> Self {
        Self { table: self.table.with_handler(handler), ..self }
    }

    /// Another client, between whose requests others can come.
    pub(crate) fn slow(&self) -> Table {
        let config = ThrottleConfig {
            wait_delete_per_call: LATENCY,
            wait_get_per_call: LATENCY,
            wait_list_per_call: LATENCY,
            wait_put_per_call: LATENCY,
            ..Default::default()
        };
        let (store, place) = (Arc::new(ThrottledStore::new(self.store.clone(), config)), self.storage());
        let storage = Storage::new(store, place.root().clone(), place.url().clone());
        Table::new(storage.with_known_create_only().with_env(place.env().clone()))
    }

    /// Storage has a clock of its own, so all files are that much older, also those that come later.
    pub(crate) fn pass(&self, time: Duration) {
        *self.time.ahead.lock().unwrap() += time;
    }

    /// Writes the files that the operation names, and commits it.
    pub(crate) async fn commit_on(
        &self,
        base: Option<&Snapshot>,
        (operation, files): (Operation, Vec<String>),
    ) -> Result<Committed> {
        self.write(&files).await;
        self.commit(Transaction::new(base, operation)).await
    }

    pub(crate) async fn run(&self, steps: &[Step]) {
        for step in steps {
            step.run(self).await;
        }
    }

    pub(crate) async fn write(&self, files: &[impl AsRef<str>]) {
        for file in files {
            self.storage().write(&self.storage().path(file.as_ref()).unwrap(), "").await.unwrap();
        }
    }

    pub(crate) async fn put_manifest(&self, manifest: &Manifest) {
        let slot = self.storage().manifest_path(Naming::V2, manifest.version);
        self.storage().write(&slot, manifest.encode().unwrap()).await.unwrap();
    }

    pub(crate) async fn remove_manifest(&self, version: u64) {
        self.storage().delete(&self.storage().manifest_path(Naming::V2, version)).await.unwrap();
    }

    /// By their paths within the table, with their sizes.
    pub(crate) async fn sizes(&self) -> BTreeSet<(String, u64)> {
        let (files, root) =
            (self.storage().list(self.storage().root()).await.unwrap(), self.storage().root().as_ref().len());
        files.iter().map(|file| (file.location.as_ref()[root + 1..].to_owned(), file.size)).collect()
    }

    pub(crate) async fn files(&self, directory: &str) -> Vec<String> {
        self.sizes().await.into_iter().map(|(path, _)| path).filter(|path| path.starts_with(directory)).collect()
    }

    /// Fails unless every version that opens has its data files.
    pub(crate) async fn assert_whole(&self) {
        let present = self.files("data/").await;
        for version in self.versions().await.unwrap() {
            for fragment in self.checkout(version).await.unwrap().manifest().fragments.iter() {
                let needed = format!("data/{}", fragment.decode().unwrap().files[0].path);
                assert!(present.contains(&needed), "version {version} lacks {needed}");
            }
        }
    }
}

impl Deref for Fixture {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

pub(crate) fn everything() -> CleanupPolicy {
    CleanupPolicy::older_than(Duration::ZERO)
}

#[derive(Debug)]
struct Time {
    started: Instant,
    ahead: Mutex<Duration>,
}

#[async_trait]
impl Clock for Time {
    fn now(&self) -> SystemTime {
        SystemTime::now() + *self.ahead.lock().unwrap()
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

impl Entropy for Time {
    fn next_u64(&self) -> u64 {
        rand::random()
    }
}
