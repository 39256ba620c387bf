//! One life's handles, and the calls that every role makes.

use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use object_store::path::Path;
use tiltyard_commit::{
    Capabilities, Catalog, CommitHandler, ConditionalPut, Env, Error, GroupCommit, LockHandler, RenameIfAbsent, Result,
    RetryPolicy, Snapshot, Storage, StoreHandler, Table, UnsafePut, snapshot_together,
};
use tiltyard_directory::DirectoryCatalog;
use url::Url;

use super::group::RowAppender;
use super::names::JsonRows;
use crate::bugs::Misleading;
use crate::log::{Failure, Read, Seen, Tick};
use crate::scenario::Role;
use crate::world::{ClientStore, Process, RemoteLock, RemoteStore, World};
use crate::{Backend, Bug};

pub(super) struct Client {
    pub(super) process: Arc<Process>,
    pub(super) world: World,
    handles: Vec<Table>,
    /// The table in which a directory catalog keeps its state.
    pub(super) manifest_table: Option<Table>,
    /// For each table, the first version that this life read, and a group commit that starts from it.
    pub(super) groups: Vec<OnceLock<(Snapshot, GroupCommit<RowAppender>)>>,
}

impl Client {
    /// Tries until the catalog, if there is one, has given out the handles.
    pub(super) async fn open(process: Arc<Process>) -> Self {
        let world = process.world.clone();
        let groups = (0..world.scenario.tables).map(|_| OnceLock::new()).collect();
        let mut client = Self { process, world, handles: Vec::new(), manifest_table: None, groups };
        loop {
            if let Some(opened) = client.call("open", 0, connect(&client.process)).await {
                (client.handles, client.manifest_table) = opened;
                return client;
            }
            client.think().await;
        }
    }

    /// A writer that gives up early is within its rights, so none does while progress is expected.
    pub(super) fn table(&self, table: usize) -> Table {
        let max_attempts = if self.world.state().stormy { self.world.scenario.max_attempts } else { u32::MAX };
        self.handles[table].clone().with_retry_policy(RetryPolicy::default().with_max_attempts(max_attempts))
    }

    pub(super) fn all_tables(&self) -> Vec<usize> {
        (0..self.handles.len()).collect()
    }

    pub(super) fn any_table(&self) -> usize {
        self.world.draw(|rng| rng.index(self.handles.len()))
    }

    pub(super) async fn think(&self) {
        let time = self.world.draw(|rng| rng.up_to(self.world.scenario.think_time));
        self.world.sleep(time).await;
    }

    pub(super) async fn latest(&self, table: usize) -> Result<Snapshot> {
        let started = self.world.tick();
        let answer = self.table(table).latest().await;
        self.log_read(started, vec![table], None, answer.as_ref().map(std::slice::from_ref));
        answer
    }

    pub(super) async fn checkout(&self, table: usize, version: u64) {
        let started = self.world.tick();
        let answer = self.table(table).checkout(version).await;
        self.log_read(started, vec![table], Some(version), answer.as_ref().map(std::slice::from_ref));
    }

    pub(super) async fn snapshot(&self) {
        let started = self.world.tick();
        let tables: Vec<Table> = self.all_tables().into_iter().map(|table| self.table(table)).collect();
        let answer = match self.world.has(Bug::SnapshotInOnePass) {
            true => try_join_all(tables.iter().map(Table::latest)).await,
            false => snapshot_together(&tables).await,
        };
        self.log_read(started, self.all_tables(), None, answer.as_deref());
    }

    fn log_read(&self, started: Tick, tables: Vec<usize>, version: Option<u64>, answer: Result<&[Snapshot], &Error>) {
        self.process.note(format_args!("read {tables:?}: {answer:?}"));
        // It does not ask the store, so it is promised nothing about the store's versions.
        if self.process.role == Role::Outsider {
            return;
        }
        let seen = |snapshot: &Snapshot| Seen {
            version: snapshot.version(),
            transaction_id: snapshot.manifest().transaction_id().unwrap_or_default().to_owned(),
        };
        let answer = answer.map(|snapshots| snapshots.iter().map(seen).collect()).map_err(Error::clone);
        let mut state = self.world.state();
        let ended = state.tick();
        state.log.reads.push(Read { started, ended, tables, version, answer });
    }

    /// Makes a call that has no record of its own, and logs its error.
    pub(super) async fn call<T>(
        &self,
        call: &'static str,
        table: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let started = self.world.tick();
        self.process.note(format_args!("begins to {call} table {table}"));
        let answer = work.await;
        self.process.note(format_args!("has tried to {call} table {table}: {:?}", answer.as_ref().map(drop)));
        let ended = self.world.tick();
        answer.map_err(|error| self.world.state().log.errors.push(Failure { call, started, ended, table, error })).ok()
    }
}

/// The handles of the tables, and that of the catalog's own table.
async fn connect(process: &Arc<Process>) -> Result<(Vec<Table>, Option<Table>)> {
    let scenario = &process.world.scenario;
    let url = Url::parse("sim://bucket/").map_err(Error::storage)?;
    let store = Arc::new(ClientStore(process.clone()));
    let mut bucket = Storage::new(store.clone(), Path::ROOT, url);
    if scenario.on_disk {
        let mut capabilities = Capabilities::default();
        (capabilities.synchronous, capabilities.cheap_requests) = (true, true);
        bucket = bucket.with_file_system(store, capabilities);
    }
    let bucket =
        bucket.with_env(Env::new(process.clone(), process.clone())).with_ordered_listing(scenario.ordered_listing);
    let handler = handler(process);
    let by_path = |folder: &str| {
        Ok(Table::new(bucket.child(folder)?).with_handler(handler.clone()).with_strict_guard(scenario.strict_guard))
    };
    if !scenario.backend.has_catalog() || process.role == Role::Outsider {
        return Ok((
            (0..scenario.tables).map(|table| by_path(&format!("t{table}.lance"))).collect::<Result<_>>()?,
            None,
        ));
    }

    let mut builder = DirectoryCatalog::builder(bucket.clone()).codec(Arc::new(JsonRows));
    if let Some(handler) = handler.store_handler() {
        builder = builder.commit_point(handler.store().clone());
    }
    let (catalog, mut handles) = (builder.strict_guard(scenario.strict_guard).build()?, Vec::new());
    for table in 0..scenario.tables {
        handles.push(catalog.plan_table(&format!("t{table}").parse()?).await?);
    }
    Ok((handles, Some(by_path("__manifest")?)))
}

fn handler(process: &Arc<Process>) -> Arc<dyn CommitHandler> {
    let world = &process.world;
    let handler: Arc<dyn CommitHandler> = match world.scenario.backend {
        _ if process.role == Role::Outsider => Arc::new(ConditionalPut),
        Backend::Put | Backend::Directory => Arc::new(ConditionalPut),
        Backend::Rename => Arc::new(RenameIfAbsent),
        Backend::Lock => Arc::new(LockHandler::new(Arc::new(RemoteLock(process.clone())))),
        Backend::Store | Backend::BareStore | Backend::DirectoryOnStore => {
            Arc::new(StoreHandler::new(Arc::new(RemoteStore(process.clone()))))
        }
        Backend::Unsafe => Arc::new(UnsafePut),
    };
    match world.bug {
        Some(Bug::NoReadBack | Bug::NoEmptiedSlotGuard) => Arc::new(Misleading { handler, process: process.clone() }),
        _ => handler,
    }
}
