//! Opens a client's storage, catalog and tables on the scenario's backend.

use std::sync::Arc;

use futures::future::BoxFuture;
use object_store::path::Path;
use tiltyard_commit::{
    Capabilities, Catalog, CommitHandler, ConditionalPut, Error, LockHandler, Name, RenameIfAbsent, Result, Storage,
    StoreHandler, Table, UnsafePut, partitioned,
};
use tiltyard_directory::{Background, DirectoryCatalog, RowCodec};
use tiltyard_rest::RestCatalog;
use url::Url;

use super::names::JsonRows;
use super::rest::rest_client;
use crate::bugs::Misleading;
use crate::scenario::{Role, Scenario};
use crate::world::{ClientStore, Process, RemoteLock, RemoteStore};
use crate::{Backend, Bug};

pub(super) const NAMESPACE: &str = "space";

/// What a client has opened.
pub(super) struct Handles {
    pub(super) tables: Vec<Table>,
    pub(super) bucket: Storage,
    pub(super) catalog: Option<Box<dyn Catalog>>,
    /// The same catalog, if it is behind a server.
    pub(super) server: Option<RestCatalog>,
}

pub(super) async fn connect(process: &Arc<Process>) -> Result<Handles> {
    let (scenario, bucket, roots) =
        (&process.world.scenario, bucket(process)?, process.world.state().log.roots.clone());
    let folder = |table: usize| roots.get(table).map_or(format!("t{table}.lance"), Path::to_string);
    let open = |table, handler| Ok(JsonRows.equip(Table::new(bucket.child(&folder(table))?).with_handler(handler)));
    if !scenario.backend.has_catalog() || matches!(process.role, Role::Outsider | Role::ForeignCleaner) {
        let handler = handler(process);
        let tables = (0..scenario.tables).map(|table| open(table, handler.clone())).collect::<Result<_>>()?;
        return Ok(Handles { tables, bucket, catalog: None, server: None });
    }
    let server = (scenario.backend == Backend::Rest).then(|| rest_client(process, bucket.clone())).transpose()?;
    let (store, catalog): (_, Box<dyn Catalog>) = match &server {
        Some(server) => (server.store().clone(), Box::new(server.clone())),
        None => directory(process).map(|catalog| (catalog.store().clone(), Box::new(catalog) as _))?,
    };
    if scenario.nested && roots.is_empty() {
        catalog.create_namespace(&NAMESPACE.parse()?, Default::default()).await?;
    }
    let mut tables = Vec::new();
    for table in 0..scenario.tables {
        let name = first_name(scenario, table)?;
        // A handle outlives its table's name, and a look-up would lead to another folder.
        tables.push(match !roots.is_empty() && (scenario.nested || scenario.has(Role::Dropper)) {
            true => open(table, Arc::new(StoreHandler::new(store.clone()).named(name)))?,
            false if scenario.partitioned => catalog.plan_table(&partitioned::anchor_of(&name)).await?,
            false => catalog.plan_table(&name).await?,
        });
    }
    Ok(Handles { tables, bucket, catalog: Some(catalog), server })
}

fn bucket(process: &Arc<Process>) -> Result<Storage> {
    let (scenario, url) = (&process.world.scenario, Url::parse("sim://bucket/").map_err(Error::storage)?);
    let store = Arc::new(ClientStore(process.clone()));
    let mut bucket = Storage::new(store.clone(), Path::ROOT, url).with_conditional_delete(store.clone());
    if scenario.on_disk {
        let mut capabilities = Capabilities::default();
        (capabilities.synchronous, capabilities.cheap_requests) = (true, true);
        bucket = bucket.with_file_system(store, capabilities);
    }
    Ok(bucket.with_env(process.env()).with_ordered_listing(scenario.ordered_listing))
}

pub(super) fn directory(process: &Arc<Process>) -> Result<DirectoryCatalog> {
    let builder = DirectoryCatalog::builder(bucket(process)?).codec(Arc::new(JsonRows)).background(Arc::new(Tasks));
    match handler(process).store_handler() {
        Some(handler) => builder.commit_point(handler.store().clone()).build(),
        None => builder.build(),
    }
}

/// The tasks of a process that has died never hear from storage again.
#[derive(Debug)]
struct Tasks;

impl Background for Tasks {
    fn spawn(&self, work: BoxFuture<'static, ()>) {
        tokio::spawn(work);
    }
}

pub(super) fn first_name(scenario: &Scenario, table: usize) -> Result<Name> {
    Name::new(scenario.nested.then(|| NAMESPACE.to_owned()).into_iter().chain([format!("t{table}")]))
}

pub(super) fn handler(process: &Arc<Process>) -> Arc<dyn CommitHandler> {
    let world = &process.world;
    let handler: Arc<dyn CommitHandler> = match world.scenario.backend {
        _ if process.role == Role::Outsider => Arc::new(ConditionalPut),
        Backend::Put | Backend::Directory | Backend::Rest => Arc::new(ConditionalPut),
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
