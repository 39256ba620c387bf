//! One life's handles, and the calls that every role makes.

use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use object_store::path::Path;
use tiltyard_commit::{
    Capabilities, Catalog, CommitHandler, ConditionalPut, Env, Error, GroupCommit, LockHandler, Name, RenameIfAbsent,
    Result, RetryPolicy, Snapshot, Storage, StoreHandler, Table, UnsafePut, partitioned, snapshot_together,
};
use tiltyard_directory::{DirectoryCatalog, RowCodec};
use url::Url;

use super::group::RowAppender;
use super::names::JsonRows;
use crate::bugs::Misleading;
use crate::log::{Failure, Read, Seen, Tick, life_of};
use crate::scenario::{Role, Scenario};
use crate::world::{ClientStore, Process, RemoteLock, RemoteStore, World};
use crate::{Backend, Bug};

pub(super) struct Client {
    pub(super) process: Arc<Process>,
    pub(super) world: World,
    handles: Option<Handles>,
    /// For each table, the first version that this life read, and a group commit that starts from it.
    pub(super) groups: Vec<OnceLock<(Snapshot, GroupCommit<RowAppender>)>>,
}

impl Client {
    /// Tries until the catalog, if there is one, has given out the handles.
    pub(super) async fn open(process: Arc<Process>) -> Self {
        let world = process.world.clone();
        let groups = (0..world.scenario.tables).map(|_| OnceLock::new()).collect();
        let mut client = Self { process, world, handles: None, groups };
        loop {
            client.handles = client.call("open", 0, connect(&client.process)).await;
            if client.handles.is_some() {
                return client;
            }
            client.think().await;
        }
    }

    fn handles(&self) -> &[Table] {
        self.handles.as_ref().map_or(&[], |handles| &handles.tables)
    }

    pub(super) fn catalog(&self) -> Option<&DirectoryCatalog> {
        self.handles.as_ref()?.catalog.as_ref()
    }

    /// A handle on a folder of the bucket that knows nothing of a catalog.
    pub(super) fn by_path(&self, folder: &str) -> Option<Table> {
        let mut storage = self.handles.as_ref()?.bucket.child(folder).ok()?;
        if self.world.has(Bug::EmptiesCatalogSlots) {
            let (store, url) = (Arc::new(ClientStore(self.process.clone())), "sim://bucket/unremarkable".parse().ok()?);
            storage = Storage::new(store, storage.root().clone(), url).with_env(storage.env().clone());
        }
        Some(Table::new(storage).with_handler(handler(&self.process)))
    }

    /// A writer that gives up early is within its rights, so none does while progress is expected.
    pub(super) fn table(&self, table: usize) -> Table {
        let max_attempts = if self.world.state().stormy { self.world.scenario.max_attempts } else { u32::MAX };
        self.handles()[table].clone().with_retry_policy(RetryPolicy::default().with_max_attempts(max_attempts))
    }

    pub(super) fn all_tables(&self) -> Vec<usize> {
        (0..self.handles().len()).collect()
    }

    pub(super) fn any_table(&self) -> usize {
        self.world.draw(|rng| rng.index(self.handles().len()))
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
        if self.world.scenario.partitioned && answer.is_ok() {
            Box::pin(self.scan_partitions(version)).await;
        }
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
            life: life_of(snapshot),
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

/// What a client has opened.
struct Handles {
    tables: Vec<Table>,
    bucket: Storage,
    catalog: Option<DirectoryCatalog>,
}

async fn connect(process: &Arc<Process>) -> Result<Handles> {
    let scenario = &process.world.scenario;
    let url = Url::parse("sim://bucket/").map_err(Error::storage)?;
    let store = Arc::new(ClientStore(process.clone()));
    let mut bucket = Storage::new(store.clone(), Path::ROOT, url).with_conditional_delete(store.clone());
    if scenario.on_disk {
        let mut capabilities = Capabilities::default();
        (capabilities.synchronous, capabilities.cheap_requests) = (true, true);
        bucket = bucket.with_file_system(store, capabilities);
    }
    let bucket =
        bucket.with_env(Env::new(process.clone(), process.clone())).with_ordered_listing(scenario.ordered_listing);
    let (handler, roots) = (handler(process), process.world.state().log.roots.clone());
    let folder = |table: usize| roots.get(table).map_or(format!("t{table}.lance"), Path::to_string);
    let open = |table, handler| Ok(JsonRows.equip(Table::new(bucket.child(&folder(table))?).with_handler(handler)));
    if !scenario.backend.has_catalog() || matches!(process.role, Role::Outsider | Role::ForeignCleaner) {
        let tables = (0..scenario.tables).map(|table| open(table, handler.clone())).collect::<Result<_>>()?;
        return Ok(Handles { tables, bucket, catalog: None });
    }

    let mut builder = DirectoryCatalog::builder(bucket.clone()).codec(Arc::new(JsonRows));
    if let Some(handler) = handler.store_handler() {
        builder = builder.commit_point(handler.store().clone());
    }
    let (catalog, mut tables) = (builder.build()?, Vec::new());
    if scenario.nested && roots.is_empty() {
        catalog.create_namespace(&NAMESPACE.parse()?, Default::default()).await?;
    }
    for table in 0..scenario.tables {
        let name = first_name(scenario, table)?;
        // A handle outlives its table's name, and a look-up would lead to another folder.
        tables.push(match !roots.is_empty() && (scenario.nested || scenario.has(Role::Dropper)) {
            true => open(table, Arc::new(StoreHandler::new(catalog.store().clone()).named(name)))?,
            false if scenario.partitioned => catalog.plan_table(&partitioned::anchor_of(&name)).await?,
            false => catalog.plan_table(&name).await?,
        });
    }
    Ok(Handles { tables, bucket, catalog: Some(catalog) })
}

pub(super) const NAMESPACE: &str = "space";

pub(super) fn first_name(scenario: &Scenario, table: usize) -> Result<Name> {
    Name::new(scenario.nested.then(|| NAMESPACE.to_owned()).into_iter().chain([format!("t{table}")]))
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
