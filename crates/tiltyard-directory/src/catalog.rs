//! The operations on names.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use object_store::path::Path;
use tiltyard_commit::{
    Catalog, CatalogHistory, Error, ManifestStore, Name, Page, Properties, Result, Snapshot, Storage, StoreHandler,
    Subject, Table, TableEntry, partitioned,
};

use crate::builder::{Builder, Tuning};
use crate::folder::{self, Contents, Owner};
use crate::lock;
use crate::manifest_table::{ManifestTable, Request};
use crate::names::not_empty;
use crate::naming::{self, folded};
use crate::places::MANIFEST;
use crate::rows::{NAMESPACE, Row, TABLE};
use crate::watch::{self, Watch};

/// Each handle keeps its table's latest manifest in memory.
const MAX_HANDLES: usize = 256;

/// A [`Catalog`] whose state is the Lance table `__manifest` in its root.
///
/// Keep one per process: the commits that are in flight through it at one time share a commit of `__manifest`.
pub struct DirectoryCatalog {
    pub(crate) manifest: ManifestTable,
    store: Arc<dyn ManifestStore>,
    pub(crate) tuning: Tuning,
    /// Writers that share a handle queue instead of racing.
    handles: Mutex<BTreeMap<HandleKey, Table>>,
}

/// A table's name, its location, and the announcement of that folder's next move.
type HandleKey = (Name, String, Option<Path>);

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

    pub(crate) async fn handle(&self, name: &Name, location: String) -> Result<Table> {
        let folder = self.manifest.places.open(&location)?;
        let next_move = watch::next_move(&self.manifest, &location).await?;
        let mut handles = lock(&self.handles);
        let key = (name.clone(), location.clone(), next_move.clone());
        if handles.len() >= MAX_HANDLES && !handles.contains_key(&key) {
            handles.clear();
        }
        let open = || {
            let handler = StoreHandler::new(self.store.clone()).named(name.clone());
            let Some(next_move) = next_move else {
                return self.tuning.table(self.equip_anchor(name, &location, folder), Arc::new(handler));
            };
            let watch = Watch { manifest: self.manifest.clone(), location, folder, next_move, handler };
            let (storage, handler) = watch.into_parts();
            self.tuning.table(storage, handler)
        };
        Ok(handles.entry(key).or_insert_with(|| self.manifest.codec.equip(open())).clone())
    }

    fn entry(&self, location: &str, properties: Properties) -> Result<TableEntry> {
        Ok(TableEntry::new(self.manifest.places.url(location)?, properties))
    }

    /// Drops a table without any partitions that it has, and if there is a `meant` version no other than that one's.
    pub(crate) async fn drop_one(&self, name: &Name, meant: Option<Snapshot>) -> Result<TableEntry> {
        let open = async |location| self.handle(name, location).await.map(Table::without_partitions);
        // The name stays if the files are out of reach, or are those of two tables.
        let table = open(self.manifest.expect_row_or_folder(name).await?.location).await?;
        futures::try_join!(table.versions(), table.check_droppable())?;
        // However long this call is held up, it is for the table that has the name now. A damaged one can be dropped too.
        let version_of = async |table: &Table| Table::new(table.storage().clone()).latest().await.ok();
        let meant = if meant.is_some() { meant } else { version_of(&table).await };
        let (location, entry) = self.remove(name, meant.as_ref()).await?;
        let table = open(location.clone()).await?;
        let meant = if meant.is_some() { meant } else { version_of(&table).await };
        let has_successor = async || Ok::<_, Error>(self.manifest.current().await?.owner(&location).is_some());
        let dropped = match &meant {
            _ if has_successor().await? => return Ok(entry),
            Some(meant) => table.drop_table_of(meant).await,
            None => table.drop_table().await,
        };
        match dropped {
            // Someone else has finished the drop, and a new table is in its place.
            Err(Error::Conflict(_)) => {}
            Err(error) if error.is_not_found(Subject::Table) && has_successor().await? => {}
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

    /// Takes away a table's name. Returns its location and its entry.
    async fn remove(&self, name: &Name, meant: Option<&Snapshot>) -> Result<(String, TableEntry)> {
        let hidden = Mutex::new(None);
        let prepare = || async {
            self.manifest.await_move_of(name).await?;
            let found = self.manifest.expect_row_or_folder(name).await?;
            let (location, properties) = (found.location, found.properties.unwrap_or_default());
            let entry = self.entry(&location, properties)?;
            if let Ok(table) = self.manifest.places.open(&location) {
                folder::hide(&table, &location).await?;
                *lock(&hidden) = Some((table, location.clone()));
            }
            let request =
                Request::RemoveTable { name: name.clone(), location: location.clone(), meant: meant.cloned() };
            Ok((request, (location, entry)))
        };
        let result = self.manifest.submit_until_granted(prepare).await;
        // If the table was not found, someone else has removed it, and it stays hidden.
        let stays = |error: &Error| !error.may_have_committed() && !error.is_not_found(Subject::Table);
        let hidden = lock(&hidden).take();
        if let (Some((table, location)), Err(error)) = (hidden, &result) {
            if stays(error) {
                tidy(folder::show_only_as(&table, &location, name).await);
            }
            tidy(folder::unhide_if_bare(&table).await);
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
        self.manifest.make_way_for(name).await?;
        self.manifest.submit(Request::AddNamespace { name: name.clone(), properties }).await.map(drop)
    }

    async fn describe_namespace(&self, name: &Name) -> Result<Properties> {
        self.manifest.current().await?.namespace(name)?.map_or(Ok(Properties::new()), Row::properties)
    }

    async fn drop_namespace(&self, name: &Name) -> Result<()> {
        if *name == Name::ROOT {
            return Err(Error::invalid_input("the root namespace cannot be dropped"));
        }
        if let Some(table) = self.manifest.tables(name, "", 1).await?.first() {
            return Err(not_empty(name, table));
        }
        let names = self.manifest.current().await?;
        let vacant: Vec<&Row> = names.children(name, TABLE, "")?.map(|(_, row)| row).collect();
        self.manifest.release_all(&vacant).await?;
        self.manifest.submit(Request::RemoveNamespace { name: name.clone() }).await.map(drop)
    }

    async fn list_namespaces(&self, parent: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        let names = self.manifest.current().await?;
        let children = names.children(parent, NAMESPACE, page.unwrap_or_default())?;
        paged(children.map(|(name, _)| name).take(limit.saturating_add(1)).collect(), limit)
    }

    async fn list_tables(&self, namespace: &Name, page: Option<&str>, limit: usize) -> Result<Page> {
        paged(self.manifest.tables(namespace, page.unwrap_or_default(), limit.saturating_add(1)).await?, limit)
    }

    async fn declare_table(&self, name: &Name, properties: Properties) -> Result<TableEntry> {
        let (location, false) = self.manifest.find_or_place(name).await? else {
            self.manifest.release_name(name).await?;
            return Err(Error::already_exists(Subject::Table, name));
        };
        let (places, table) = (&self.manifest.places, self.manifest.places.open(&location)?);
        Owner::write(&table, &location, &places.root).await?;
        // Before the row, which would be vacant without it.
        folder::reserve(&table).await?;
        let prepare = || async {
            let names = self.manifest.current().await?;
            names.check_free(name, None)?;
            if names.overlapping(&location).is_some() {
                return Err(Error::contended(&table, 1));
            }
            Ok((
                Request::AddTable { name: name.clone(), location: location.clone(), properties: properties.clone() },
                (),
            ))
        };
        let Err(error) = self.manifest.submit_until_granted(prepare).await else {
            return self.entry(&location, properties);
        };
        // A rival's row may rest on the same marker.
        if !error.may_have_committed() && self.manifest.current().await.is_ok_and(|now| now.owner(&location).is_none())
        {
            tidy(folder::unreserve(&table).await);
        }
        Err(error)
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
            let is_own_folder = naming::is_plain_folder_of(&location, name);
            match is_own_folder {
                true => self.manifest.release_name(name).await?,
                false => self.manifest.make_way_for(name).await?,
            }
            let names = self.manifest.current().await?;
            names.check_free(name, None)?;
            if let Some(other) = names.overlapping(&location) {
                let other = names.name(other);
                return Err(Error::invalid_input(format!("{table} is, holds or lies in the folder of table {other}")));
            }
            let contents = Contents::of(&table).await?;
            if !contents.is_table {
                return Err(Error::not_found(Subject::Table, &table));
            }
            if let Some(given_up) = naming::name_by_folder(&location).filter(|_| contents.is_hidden && !is_own_folder) {
                return Err(Error::invalid_input(format!(
                    "cannot register {table} as {name}: LanceDB finds it by its folder, so the name {given_up} would \
                     still reach it. Register it as {given_up} and rename it, or move the folder first"
                )));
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
        let found = match self.manifest.expect(name).await {
            Err(error) if error.is_not_found(Subject::Table) && self.is_partitioned(name).await.unwrap_or(false) => {
                let cause = "it is partitioned, so only Tiltyard opens it whole, on its directory catalog";
                return Err(Error::not_found(Subject::Table, format_args!("{name} ({cause})")));
            }
            found => found?,
        };
        self.entry(&found.location, found.properties?)
    }

    async fn rename_table(&self, from: &Name, to: &Name) -> Result<()> {
        naming::check_new(to)?;
        self.refuse_partitioned(from, "renamed").await?;
        let prepare = || async {
            self.manifest.await_move_of(from).await?;
            let location = self.manifest.expect(from).await?.location;
            self.manifest.make_way_for(to).await?;
            let names = self.manifest.current().await?;
            names.check_free(to, Some(&names.id(from)?))?;
            self.manifest.check_folders_allow(from, to, &location).await?;
            let (from, to) = (from.clone(), to.clone());
            if naming::name_by_folder(&location).is_some() && !naming::is_plain_folder_of(&location, &to) {
                match self.manifest.plan_move(&location, &to).await {
                    Ok((folders, lock)) => {
                        let request = Request::BeginMove { from, to, folders: folders.clone() };
                        return Ok((request, (location, Some((folders, lock)))));
                    }
                    Err(Error::Unsupported(_)) if naming::is_plain_folder_of(&location, &from) => {
                        return Err(crate::lookup::cannot_rename(&from, &to, &location));
                    }
                    // The name that is given up does not reach this folder.
                    Err(Error::Unsupported(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok((Request::RenameTable { from, to, location: location.clone() }, (location, None)))
        };
        let (location, begun) = self.manifest.submit_until_granted(prepare).await?;
        if let Some((folders, lock)) = begun {
            return self.manifest.carry_out(&folders, lock).await;
        }
        if let Ok(table) = self.manifest.places.open(&location) {
            tidy(folder::show_only_as(&table, &location, to).await);
        }
        Ok(())
    }

    async fn deregister_table(&self, name: &Name) -> Result<TableEntry> {
        self.refuse_partitioned(name, "deregistered").await?;
        self.manifest.expect(name).await?;
        let (location, entry) = self.remove(name, None).await?;
        if let Ok(table) = self.handle(name, location).await {
            // Another store may have decided a version that is not in place yet.
            tidy(table.versions().await.map(drop));
            tidy(Owner::remove(table.storage()).await);
        }
        Ok(entry)
    }

    async fn drop_table(&self, name: &Name) -> Result<TableEntry> {
        let table = partitioned::user_name(name.clone());
        match self.manifest.expect_row_or_folder(&partitioned::anchor_of(&table)).await {
            Err(error) if error.is_not_found(Subject::Table) => self.drop_one(name, None).await,
            anchor => self.drop_partitioned(&table, anchor?.location, None).await,
        }
    }

    async fn table(&self, name: &Name) -> Result<Table> {
        let found = if *name == Name::ROOT { None } else { self.manifest.find(name).await? };
        match found {
            Some(found) => self.handle(name, found.location).await,
            None => self.anchor(name).await?.ok_or_else(|| Error::not_found(Subject::Table, name)),
        }
    }

    async fn plan_table(&self, name: &Name) -> Result<Table> {
        if let Some(table) = partitioned::table_of(name) {
            return self.plan_anchor(&table).await;
        }
        match self.manifest.find_or_place(name).await {
            Err(error)
                if *name == Name::ROOT || matches!(error, Error::AlreadyExists { what: Subject::Namespace, .. }) =>
            {
                self.anchor(name).await?.ok_or(error)
            }
            placed => self.handle(name, placed?.0).await,
        }
    }

    async fn exists(&self) -> Result<bool> {
        Ok(self.manifest.head().await?.is_some() || !self.manifest.tables(&Name::ROOT, "", 1).await?.is_empty())
    }

    async fn clean_up_records(&self) -> Result<Option<tiltyard_commit::CleanupReport>> {
        let Some(head) = self.manifest.head().await? else { return Ok(None) };
        self.manifest.clean_up_if_due(&head).await
    }

    async fn keep_records(&self, age: std::time::Duration) -> Result<()> {
        self.manifest.keep_for(age).await
    }

    fn history(&self) -> Result<&dyn CatalogHistory> {
        Ok(self)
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
