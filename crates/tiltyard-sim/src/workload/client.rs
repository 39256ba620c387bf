//! One life's handles, and the calls that every role makes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use tiltyard_commit::{Catalog, Error, GroupCommit, Result, RetryPolicy, Snapshot, Storage, Table, snapshot_together};
use tiltyard_directory::DirectoryCatalog;
use tiltyard_rest::RestCatalog;

use super::connect::{Handles, connect, directory, handler};
use super::group::RowAppender;
use crate::Bug;
use crate::log::{Failure, Read, Seen, Tick, life_of};
use crate::scenario::Role;
use crate::world::{ClientStore, Process, World};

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

    pub(super) fn catalog(&self) -> Option<&dyn Catalog> {
        self.handles.as_ref()?.catalog.as_deref()
    }

    pub(super) fn server(&self) -> Option<&RestCatalog> {
        self.handles.as_ref()?.server.as_ref()
    }

    /// The catalog by its location, also where clients reach it through a server.
    pub(super) fn directory(&self) -> Option<DirectoryCatalog> {
        self.catalog().and_then(|_| directory(&self.process).ok())
    }

    /// The number of the table that a message names.
    pub(super) fn number_of(&self, table: &str) -> usize {
        self.world.state().log.roots.iter().position(|root| table.ends_with(root.as_ref())).unwrap_or(0)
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
        self.log_read(started..Tick::MAX, vec![table], None, answer.as_ref().map(std::slice::from_ref));
        answer
    }

    pub(super) async fn checkout(&self, table: usize, version: u64) {
        let started = self.world.tick();
        let answer = self.table(table).checkout(version).await;
        self.log_read(started..Tick::MAX, vec![table], Some(version), answer.as_ref().map(std::slice::from_ref));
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
        self.log_read(started..Tick::MAX, self.all_tables(), None, answer.as_deref());
    }

    /// What was read is a state from within `span`.
    pub(super) fn log_read(
        &self,
        span: Range<Tick>,
        tables: Vec<usize>,
        version: Option<u64>,
        answer: Result<&[Snapshot], &Error>,
    ) {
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
        state.log.reads.push(Read { started: span.start, ended, tables, version, as_of: span.end, answer });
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
