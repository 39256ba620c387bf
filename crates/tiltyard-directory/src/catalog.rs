//! The operations on names.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tiltyard_commit::{
    Catalog, Error, ManifestStore, Name, Page, Properties, Result, Storage, StoreHandler, Subject, Table, TableEntry,
};

use crate::builder::{Builder, Tuning};
use crate::folder::{self, Contents, Owner};
use crate::lock;
use crate::manifest_table::{ManifestTable, Request};
use crate::naming::{self, folded};
use crate::places::MANIFEST;
use crate::rows::{NAMESPACE, Row};

/// Each handle keeps its table's latest manifest in memory.
const MAX_HANDLES: usize = 256;

/// A [`Catalog`] whose state is the Lance table `__manifest` in its root.
///
/// Keep one per process: the commits that are in flight through it at one time share a commit of `__manifest`.
pub struct DirectoryCatalog {
    manifest: ManifestTable,
    store: Arc<dyn ManifestStore>,
    tuning: Tuning,
    /// By name and location. Writers that share a handle queue instead of racing.
    handles: Mutex<BTreeMap<(Name, String), Table>>,
}

impl DirectoryCatalog {
    /// Starts to describe the catalog in the directory `root`, which need not exist.
    pub fn builder(root: Storage) -> Builder {
        Builder::new(root)
    }

    pub(crate) fn new(manifest: ManifestTable, store: Arc<dyn ManifestStore>, tuning: Tuning) -> Self {
        Self { manifest, store, tuning, handles: Mutex::default() }
    }

    /// The store that the tables' commits go through.
    pub fn store(&self) -> &Arc<dyn ManifestStore> {
        &self.store
    }

    fn handle(&self, name: &Name, location: String) -> Result<Table> {
        let storage = self.manifest.places.open(&location)?;
        let mut handles = lock(&self.handles);
        let key = (name.clone(), location);
        if handles.len() >= MAX_HANDLES && !handles.contains_key(&key) {
            handles.clear();
        }
        let handler = || Arc::new(StoreHandler::new(self.store.clone()).named(name.clone()));
        Ok(handles
            .entry(key)
            .or_insert_with(|| self.manifest.codec.equip(self.tuning.table(storage, handler())))
            .clone())
    }

    fn entry(&self, location: &str, properties: Properties) -> Result<TableEntry> {
        Ok(TableEntry::new(self.manifest.places.url(location)?, properties))
    }

    /// Takes away a table's name. Returns its location and its entry.
    async fn remove(&self, name: &Name) -> Result<(String, TableEntry)> {
        let hidden = Mutex::new(None);
        let prepare = || async {
            let found = self.manifest.expect(name).await?;
            let (location, properties) = (found.location, found.properties.unwrap_or_default());
            let entry = self.entry(&location, properties)?;
            if let Ok(table) = self.manifest.places.open(&location) {
                folder::hide(&table, &location).await?;
                *lock(&hidden) = Some((table, location.clone()));
            }
            Ok((Request::RemoveTable { name: name.clone(), location: location.clone() }, (location, entry)))
        };
        let result = self.manifest.submit_until_granted(prepare).await;
        // If the table was not found, someone else has removed it, and it stays hidden.
        let stays = |error: &Error| !error.may_have_committed() && !error.is_not_found(Subject::Table);
        let hidden = lock(&hidden).take();
        if let Some((table, location)) = hidden.filter(|_| result.as_ref().is_err_and(stays)) {
            tidy(folder::show_only_as(&table, &location, name).await);
        }
        result
    }
}

#[async_trait]
impl Catalog for DirectoryCatalog {
    async fn create_namespace(&self, name: &Name, properties: Properties) -> Result<()> {
        if *name == Name::ROOT {
            return Err(Error::already_exists(Subject::Namespace, "\"\""));
        }
        naming::check_new(name)?;
        self.manifest.check_no_table(name).await?;
        self.manifest.submit(Request::AddNamespace { name: name.clone(), properties }).await.map(drop)
    }

    async fn describe_namespace(&self, name: &Name) -> Result<Properties> {
        self.manifest.current().await?.namespace(name)?.map_or(Ok(Properties::new()), Row::properties)
    }

    async fn drop_namespace(&self, name: &Name) -> Result<()> {
        if *name == Name::ROOT {
            return Err(Error::invalid_input("the root namespace cannot be dropped"));
        }
        self.manifest.submit(Request::RemoveNamespace { name: name.clone() }).await.map(drop)
    }

    async fn list_namespaces(&self, parent: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        let names = self.manifest.current().await?;
        let children = names.children(parent, NAMESPACE, page.unwrap_or_default())?;
        paged(children.take(limit.saturating_add(1)).collect(), limit)
    }

    async fn list_tables(&self, namespace: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        paged(self.manifest.tables(namespace, page.unwrap_or_default(), limit.saturating_add(1)).await?, limit)
    }

    async fn declare_table(&self, name: &Name, properties: Properties) -> Result<TableEntry> {
        let prepare = || async {
            let (location, false) = self.manifest.find_or_place(name).await? else {
                return Err(Error::already_exists(Subject::Table, name));
            };
            let places = &self.manifest.places;
            Owner::write(&places.open(&location)?, &location, &places.root).await?;
            let (name, properties) = (name.clone(), properties.clone());
            Ok((Request::AddTable { name, location: location.clone(), properties }, location))
        };
        let location = self.manifest.submit_until_granted(prepare).await?;
        tidy(folder::reserve(&self.manifest.places.open(&location)?).await);
        self.entry(&location, properties)
    }

    async fn register_table(&self, name: &Name, location: &str, properties: Properties) -> Result<TableEntry> {
        naming::check_new(name)?;
        let places = &self.manifest.places;
        let location = places.location(&places.open_from(places.home(), location)?)?;
        let table = places.open(&location)?;
        if folded(&location).split('/').next() == Some(MANIFEST) {
            return Err(Error::invalid_input(format!("{table} is the catalog's own")));
        }
        let prepare = || async {
            let names = self.manifest.current().await?;
            names.check_free(name, None)?;
            if let Some(other) = names.overlapping(&location) {
                let other = names.name(other);
                return Err(Error::invalid_input(format!("{table} is, holds or lies in the folder of table {other}")));
            }
            if naming::plain_folder(name).as_ref() != Some(&location) {
                self.manifest.check_no_table(name).await?;
            }
            if !Contents::of(&table).await?.is_table {
                return Err(Error::not_found(Subject::Table, &table));
            }
            Owner::write(&table, &location, &places.root).await?;
            Ok((
                Request::AddTable { name: name.clone(), location: location.clone(), properties: properties.clone() },
                (),
            ))
        };
        self.manifest.submit_until_granted(prepare).await?;
        tidy(folder::show_only_as(&table, &location, name).await);
        self.entry(&location, properties)
    }

    async fn describe_table(&self, name: &Name) -> Result<TableEntry> {
        let found = self.manifest.expect(name).await?;
        self.entry(&found.location, found.properties?)
    }

    async fn rename_table(&self, from: &Name, to: &Name) -> Result<()> {
        naming::check_new(to)?;
        let prepare = || async {
            let location = self.manifest.expect(from).await?.location;
            self.manifest.check_no_table(to).await?;
            Ok((Request::RenameTable { from: from.clone(), to: to.clone(), location: location.clone() }, location))
        };
        let location = self.manifest.submit_until_granted(prepare).await?;
        if let Ok(table) = self.manifest.places.open(&location) {
            tidy(folder::show_only_as(&table, &location, to).await);
        }
        Ok(())
    }

    async fn deregister_table(&self, name: &Name) -> Result<TableEntry> {
        let (location, entry) = self.remove(name).await?;
        if let Ok(table) = self.handle(name, location) {
            // Another store may have decided a version that is not in place yet.
            tidy(table.versions().await.map(drop));
            tidy(Owner::remove(table.storage()).await);
        }
        Ok(entry)
    }

    async fn drop_table(&self, name: &Name) -> Result<TableEntry> {
        // The name stays if the files are out of reach, or are those of two tables.
        self.table(name).await?.versions().await?;
        let (location, entry) = self.remove(name).await?;
        let table = self.handle(name, location)?;
        match table.drop_table().await {
            Err(error) if error.is_not_found(Subject::Table) => {
                folder::unhide(table.storage()).await.and(Owner::remove(table.storage()).await)?;
                table.storage().remove_empty_directories(table.storage().root()).await?;
            }
            Err(error) => {
                tracing::warn!(table = %table.storage(), "the name is gone, but not the files: drop them by path");
                return Err(error);
            }
            Ok(()) => {}
        }
        Ok(entry)
    }

    async fn table(&self, name: &Name) -> Result<Table> {
        self.handle(name, self.manifest.expect(name).await?.location)
    }

    async fn plan_table(&self, name: &Name) -> Result<Table> {
        self.handle(name, self.manifest.find_or_place(name).await?.0)
    }
}

/// `names` has one more than `limit` if there is a next page.
fn paged(mut names: Vec<String>, limit: usize) -> Result<Page> {
    if limit == 0 {
        return Err(Error::invalid_input("a page must have room for at least one name"));
    }
    let has_more = names.len() > limit;
    names.truncate(limit);
    let next = names.last().filter(|_| has_more).cloned();
    Ok(Page::new(names, next))
}

/// The name has changed, whatever becomes of the step that follows.
fn tidy(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!(%error, "the table's folder was not brought in line with the catalog");
    }
}

impl fmt::Debug for DirectoryCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectoryCatalog").field("store", &self.store).finish_non_exhaustive()
    }
}
