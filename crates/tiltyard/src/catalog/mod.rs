//! Tables by name, and transactions and snapshots over several of them.

mod grouped;
mod history;
#[cfg(feature = "rest")]
mod ipc;
mod maintain;
mod open;
#[cfg(feature = "rest")]
mod rest;
#[cfg(feature = "server")]
mod service;

use std::sync::Arc;

use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::{
    self as commit, CommitOptions, Error, Name, Properties, Result, Storage, Subject, Table, TableEntry,
};
use tiltyard_table::{CatalogTransaction, CatalogWriter, Dataset, OpenTransaction, Ran, run_serializable};
use url::Url;

use crate::Changes;

pub use self::maintain::CatalogMaintained;

/// Nested namespaces of tables that can be committed and read together. Cheap to clone.
///
/// Names are dotted: `sales.orders` is the table `orders` in the namespace `sales`, and `""` is the root namespace.
/// A part that holds a dot is [quoted](Name), which a table's own name needs only if it begins like a namespace.
/// Keep one catalog per process: commits through it and its clones share their requests.
///
/// ```
/// use tiltyard::arrow::array::record_batch;
/// use tiltyard::arrow::datatypes as arrow_schema;
/// use tiltyard::{Catalog, Update};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let catalog = Catalog::open("memory://").await?;
/// catalog.transaction().append("stock", record_batch!(("item", Utf8, ["tea"]), ("units", Int64, [5]))?).await?;
///
/// let sale = catalog
///     .transaction()
///     .append("orders", record_batch!(("item", Utf8, ["tea"]))?)
///     .update("stock", Update::new().set("units", "units - 1").filter("item = 'tea'"));
/// sale.key("order 17").await?;
///
/// let tables = catalog.snapshot(["orders", "stock"]).await?;
/// assert_eq!((tables[0].version(), tables[1].version()), (1, 2));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Catalog {
    backend: Arc<dyn commit::Catalog>,
    warehouse: Option<Storage>,
    writer: CatalogWriter,
    #[cfg(feature = "rest")]
    server: Option<rest::Remote>,
}

impl Catalog {
    /// Wraps a catalog of your own.
    pub fn new(backend: Arc<dyn commit::Catalog>) -> Self {
        Self {
            writer: CatalogWriter::new(backend.clone()),
            backend,
            warehouse: None,
            #[cfg(feature = "rest")]
            server: None,
        }
    }

    /// The catalog underneath, which lists page by page.
    pub fn backend(&self) -> &Arc<dyn commit::Catalog> {
        &self.backend
    }

    /// The directory in which new tables are made, unless a server decides that.
    pub fn warehouse(&self) -> Option<&Url> {
        self.warehouse.as_ref().map(Storage::url)
    }

    /// A handle on a table that exists or is declared. Its commits go through the catalog.
    pub async fn table(&self, name: &str) -> Result<Table> {
        self.backend.on_table(name, |name| async move { self.backend.table(&name).await }).await
    }

    /// Like [`Self::table`], but the name may be free. The commit that creates the table then takes it.
    pub async fn plan_table(&self, name: &str) -> Result<Table> {
        self.backend.on_table(name, |name| async move { self.backend.plan_table(&name).await }).await
    }

    /// Like [`Self::plan_table`], for a table that is partitioned, or that [`Change::partition_by`](crate::Change::partition_by)
    /// is to create so. With the name `""`, the whole catalog is that table, as Lance's specification has it.
    pub async fn plan_partitioned(&self, name: &str) -> Result<Table> {
        self.backend.plan_table(&commit::partitioned::anchor_of(&name.parse()?)).await
    }

    /// Opens the latest version of a table.
    pub async fn dataset(&self, name: &str) -> Result<Dataset> {
        let table = self.table(name).await?;
        let latest = table.latest_if_exists().await?.ok_or_else(|| Error::not_found(Subject::Table, name))?;
        Dataset::from_snapshot(table, latest)
    }

    /// Starts one atomic commit over any number of tables.
    pub fn transaction(&self) -> CatalogTransaction {
        CatalogTransaction::new(self.backend.clone())
    }

    /// Runs `work` as one serializable transaction, and again from the start after a conflict. See
    /// [`run_serializable`].
    pub async fn run<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        work: impl FnMut(OpenTransaction) -> F + Send,
    ) -> Result<T, E> {
        Ok(self.run_with(CommitOptions::default(), work).await?.into_value()?)
    }

    /// Like [`Self::run`], with an idempotency key, a label or other terms.
    pub async fn run_with<T: Send, E: From<Error> + Send, F: Future<Output = Result<T, E>> + Send>(
        &self,
        options: CommitOptions,
        work: impl FnMut(OpenTransaction) -> F + Send,
    ) -> Result<Ran<T>, E> {
        run_serializable(self.backend.clone(), options, work).await
    }

    /// Opens the tables, in the order given, at versions that hold each transaction wholly or not at all, and every
    /// one that was acknowledged before this call. Busy writers do not hold it up.
    ///
    /// A write or a transaction on these handles checks what was read through them: see [`Dataset::from_snapshots`].
    pub async fn snapshot(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Dataset>> {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let tables = try_join_all(names.iter().map(|name| self.table(name))).await?;
        let snapshots = commit::snapshot_together(&tables).await.map_err(|error| {
            let is_at = |place: &str| tables.iter().position(|table| table.storage().to_string() == place);
            match &error {
                Error::NotFound { what: Subject::Table, name: place, .. } => {
                    is_at(place).map_or(error.clone(), |index| Error::not_found(Subject::Table, &names[index]))
                }
                _ => error,
            }
        })?;
        Dataset::from_snapshots(tables.into_iter().zip(snapshots).collect())
    }

    /// The [changes](Dataset::changes) of several tables, each after the version that it is given with, and up to one
    /// [snapshot](Self::snapshot). No transaction is in some of the feeds only.
    pub async fn changes(&self, since: impl IntoIterator<Item = (impl AsRef<str>, u64)>) -> Result<Vec<Changes>> {
        let (names, versions): (Vec<_>, Vec<u64>) = since.into_iter().unzip();
        Ok(self.snapshot(names).await?.iter().zip(versions).map(|(table, from)| table.changes(from)).collect())
    }

    /// Whether there is a catalog at its place, as opposed to one that its first change will make.
    pub async fn exists(&self) -> Result<bool> {
        self.backend.exists().await
    }

    /// Creates a namespace within an existing one.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.backend.create_namespace(&name.parse()?, Properties::new()).await
    }

    /// Removes a namespace, which must be empty.
    pub async fn drop_namespace(&self, name: &str) -> Result<()> {
        self.backend.drop_namespace(&name.parse()?).await
    }

    /// The whole names of the namespaces directly in `parent`.
    pub async fn list_namespaces(&self, parent: &str) -> Result<Vec<Name>> {
        self.backend.namespaces_in(&parent.parse()?).await
    }

    /// The whole names of the tables directly in `namespace`.
    pub async fn list_tables(&self, namespace: &str) -> Result<Vec<Name>> {
        self.backend.tables_in(&namespace.parse()?).await
    }

    /// The whole names of the tables in all namespaces. A partitioned table counts as one.
    pub async fn all_tables(&self) -> Result<Vec<Name>> {
        let (mut namespaces, mut tables) = (vec![Name::ROOT], Vec::new());
        while let Some(namespace) = namespaces.pop() {
            let (inner, own) = self.backend.contents(&namespace).await?;
            namespaces.extend(inner.into_iter().rev());
            tables.extend(own.into_iter().map(commit::partitioned::user_name));
        }
        Ok(tables)
    }

    /// Where a table is, and the catalog's notes on it.
    pub async fn describe_table(&self, name: &str) -> Result<TableEntry> {
        self.backend.on_table(name, |name| async move { self.backend.describe_table(&name).await }).await
    }

    /// Takes a name and picks a location for a table that has no version yet.
    pub async fn declare_table(&self, name: &str) -> Result<TableEntry> {
        self.backend.declare_table(&name.parse()?, Properties::new()).await
    }

    /// Names an existing table within the catalog's root or warehouse. `location` is a URL, a whole path, or a path
    /// relative to the [warehouse](Self::warehouse).
    pub async fn register_table(&self, name: &str, location: &str) -> Result<TableEntry> {
        self.backend.register_table(&name.parse()?, location, Properties::new()).await
    }

    /// Forgets a table's name and leaves its files, which are then an ordinary table.
    pub async fn deregister_table(&self, name: &str) -> Result<TableEntry> {
        self.backend.on_table(name, |name| async move { self.backend.deregister_table(&name).await }).await
    }

    /// Gives a table another name. One in a `name.lance` folder of the root has that folder moved, which takes a local
    /// disk and ends its open handles. Any other stays where it is.
    pub async fn rename_table(&self, from: &str, to: &str) -> Result<()> {
        let to = &to.parse()?;
        self.backend.on_table(from, |from| async move { self.backend.rename_table(&from, to).await }).await
    }

    /// Forgets a table's name and removes its files.
    pub async fn drop_table(&self, name: &str) -> Result<TableEntry> {
        self.backend.on_table(name, |name| async move { self.backend.drop_table(&name).await }).await
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/transactions.md")]
struct Manual;
