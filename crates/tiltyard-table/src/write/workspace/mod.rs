//! The catalog through which other Lance programs take part in a transaction.
//!
//! Each table that they open is a shallow clone in a folder of its own. A Lance writer lists versions, rebases and
//! cleans up straight in storage, so only there can it neither meet other writers nor harm the table.

mod adoption;
mod upserted;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use tiltyard_commit::partitioned::is_anchor;
use tiltyard_commit::{
    Attempt, Catalog, CommitHandler, Error, Name, Page, Properties, Proposal, Result, Snapshot, Storage, Subject,
    Table, TableEntry, UnsafePut,
};
use tokio::sync::{Mutex, MutexGuard};

pub(super) use adoption::Adoption;

use super::check_writable;

#[derive(Debug)]
pub(super) struct Workspace {
    catalog: Arc<dyn Catalog>,
    shared: Arc<Shared>,
}

/// A transaction that decides which versions are copied, and hears of the commits to the copies.
#[async_trait]
pub(super) trait Lender: Debug + Send + Sync {
    /// The table, and its version if it has one.
    async fn lend(&self, name: &Name, is_new: bool) -> Result<(Table, Option<Snapshot>)>;

    fn note_commit(&self, table: &Table);
}

#[derive(Debug, Default)]
struct Shared {
    lender: Option<Arc<dyn Lender>>,
    state: Mutex<State>,
    commits: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    copies: BTreeMap<Name, PrivateCopy>,
    is_closed: bool,
}

#[derive(Clone, Debug)]
struct PrivateCopy {
    table: Table,
    /// The version that was copied. `None` if there was no table.
    base: Option<Snapshot>,
    folder: Storage,
    started: SystemTime,
    /// The place of its latest commit among all of the workspace's.
    last_commit: u64,
    /// The highest version that a writer may have been told it has made, or 0.
    acknowledged: u64,
}

impl Workspace {
    pub(super) fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self { catalog, shared: Arc::default() }
    }

    pub(super) fn lent_by(catalog: Arc<dyn Catalog>, lender: Arc<dyn Lender>) -> Self {
        Self { catalog, shared: Arc::new(Shared { lender: Some(lender), ..Shared::default() }) }
    }

    /// How many commits it has taken so far.
    pub(super) fn commits(&self) -> u64 {
        self.shared.commits.load(Ordering::SeqCst)
    }

    /// Refuses all further commits, and returns the work on each table that has had any.
    pub(super) async fn close(&self) -> Result<Vec<(String, Table, Adoption)>> {
        let adopt = async |(name, copy): (Name, PrivateCopy)| {
            let table = copy.table.clone();
            Ok::<_, Error>(Adoption::read(&name, copy).await?.map(|adoption| (name.to_string(), table, adoption)))
        };
        Ok(try_join_all(self.shut().await.into_iter().map(adopt)).await?.into_iter().flatten().collect())
    }

    /// Refuses all further commits, and removes the copies. Cleanup gets what this misses.
    pub(super) async fn remove(&self) {
        join_all(self.shut().await.values().map(PrivateCopy::remove)).await;
    }

    async fn shut(&self) -> BTreeMap<Name, PrivateCopy> {
        let mut state = self.shared.state.lock().await;
        state.is_closed = true;
        state.copies.clone()
    }

    /// The folder of the table's copy, which is made on first use. With `is_new` there must be no such table.
    async fn folder_of(&self, name: &Name, is_new: bool) -> Result<Storage> {
        let mut state = match self.shared.open().await {
            Ok(state) => state,
            // The handle that asks has most likely written files again.
            Err(closed) => return self.remove().map(|()| Err(closed)).await,
        };
        let copy = match state.copies.get(name) {
            Some(copy) if is_new && copy.folder.latest_version().await?.is_some() => None,
            Some(copy) => return Ok(copy.folder.clone()),
            None => {
                let (table, base) = self.original(name, is_new).await?;
                if is_new && base.is_some() { None } else { Some(PrivateCopy::create(table, base).await?) }
            }
        };
        let copy = copy.ok_or_else(|| Error::already_exists(Subject::Table, name))?;
        Ok(state.copies.entry(name.clone()).or_insert(copy).folder.clone())
    }

    async fn original(&self, name: &Name, is_new: bool) -> Result<(Table, Option<Snapshot>)> {
        if let Some(lender) = &self.shared.lender {
            return lender.lend(name, is_new).await;
        }
        let table = if is_new { self.catalog.plan_table(name).await? } else { self.catalog.table(name).await? };
        table.latest_if_exists().await.map(|base| (table, base))
    }

    async fn entry(&self, name: &Name, is_new: bool) -> Result<TableEntry> {
        Ok(TableEntry::new(self.folder_of(name, is_new).await?.url().clone(), Properties::new()))
    }

    async fn handle(&self, name: &Name, is_new: bool) -> Result<Table> {
        let handler = Referee { shared: self.shared.clone(), name: name.clone() };
        Ok(Table::new(self.folder_of(name, is_new).await?).with_handler(Arc::new(handler)))
    }
}

impl Shared {
    async fn open(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock().await;
        if state.is_closed {
            return Err(Error::invalid_input("the transaction that this handle belongs to has ended: open it again"));
        }
        Ok(state)
    }
}

impl PrivateCopy {
    async fn create(table: Table, base: Option<Snapshot>) -> Result<Self> {
        let storage = table.storage();
        let (folder, started) = (storage.new_workspace()?, storage.env().clock().now());
        if let Some(base) = &base {
            check_writable(storage, base)?;
            if is_anchor(base.manifest()) {
                return refuse("lend a partitioned table to LanceDB or pylance");
            }
            let mut clone = base.manifest().shallow_clone(storage.url().as_str())?;
            // The commit log speaks of versions that the copy lacks, and adoption needs all that it will have.
            clone.table_metadata.retain(|key, _| !key.starts_with("tiltyard."));
            clone.config.retain(|key, _| !key.starts_with("lance.auto_cleanup."));
            if let Some(writer) = clone.writer.as_mut().filter(|writer| writer.library == tiltyard_format::WRITER_NAME)
            {
                writer.library.push_str("-workspace");
            }
            folder.write(&folder.manifest_path(base.naming(), base.version()), clone.encode()?).await?;
        }
        Ok(Self { table, base, folder, started, last_commit: 0, acknowledged: 0 })
    }

    async fn remove(&self) {
        let (table, folder) = (self.table.storage(), &self.folder);
        let files = folder.list(folder.root()).await.unwrap_or_default();
        folder.discard(&files.into_iter().map(|file| file.location).collect::<Vec<_>>()).await;
        // pylance lists any folder called `*.lance` in a catalog as a table, even an empty one.
        table.remove_empty_directories(if self.base.is_some() { folder.root() } else { table.root() }).await.ok();
    }
}

/// Picks the winners of a copy's versions. All of its writers are in this process.
#[derive(Debug)]
struct Referee {
    shared: Arc<Shared>,
    name: Name,
}

#[async_trait]
impl CommitHandler for Referee {
    fn name(&self) -> &str {
        "workspace"
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let mut state = self.shared.open().await?;
        let attempt = UnsafePut.publish(table, proposal).await?;
        if let Some(copy) = state.copies.get_mut(&self.name).filter(|_| !matches!(attempt, Attempt::Taken)) {
            copy.last_commit = self.shared.commits.fetch_add(1, Ordering::SeqCst) + 1;
            copy.acknowledged = copy.acknowledged.max(proposal.version);
            self.shared.lender.iter().for_each(|lender| lender.note_commit(&copy.table));
        }
        Ok(attempt)
    }
}

fn refuse<T>(what: &str) -> Result<T> {
    Err(Error::unsupported(format!("a transaction cannot {what}: do that outside it")))
}

#[async_trait]
impl Catalog for Workspace {
    async fn create_namespace(&self, _: &Name, _: Properties) -> Result<()> {
        refuse("create a namespace")
    }

    async fn describe_namespace(&self, name: &Name) -> Result<Properties> {
        self.catalog.describe_namespace(name).await
    }

    async fn drop_namespace(&self, _: &Name) -> Result<()> {
        refuse("drop a namespace")
    }

    async fn list_namespaces(&self, parent: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        self.catalog.list_namespaces(parent, page, limit).await
    }

    async fn list_tables(&self, namespace: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        self.catalog.list_tables(namespace, page, limit).await
    }

    async fn declare_table(&self, name: &Name, _: Properties) -> Result<TableEntry> {
        self.entry(name, true).await
    }

    async fn register_table(&self, _: &Name, _: &str, _: Properties) -> Result<TableEntry> {
        refuse("register a table")
    }

    async fn describe_table(&self, name: &Name) -> Result<TableEntry> {
        self.entry(name, false).await
    }

    async fn rename_table(&self, _: &Name, _: &Name) -> Result<()> {
        refuse("rename a table")
    }

    async fn deregister_table(&self, _: &Name) -> Result<TableEntry> {
        refuse("deregister a table")
    }

    async fn drop_table(&self, _: &Name) -> Result<TableEntry> {
        refuse("drop a table")
    }

    async fn table(&self, name: &Name) -> Result<Table> {
        self.handle(name, false).await
    }

    async fn plan_table(&self, name: &Name) -> Result<Table> {
        match self.handle(name, false).await {
            Err(error) if error.is_not_found(Subject::Table) => self.handle(name, true).await,
            found => found,
        }
    }
}
