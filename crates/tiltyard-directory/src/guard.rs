//! Keeps handles that were opened by path from changing a catalog's tables.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::FutureExt;
use tiltyard_commit::{Attempt, CommitHandler, Error, Intent, Proposal, Result, Storage, StoreHandler, Table};
use tiltyard_local::LocalStore;
use url::Url;

use crate::builder::Builder;
use crate::folder::{OWNER, Owner};
use crate::lock;
use crate::manifest_table::{ManifestTable, specs_in};
use crate::naming::folded;
use crate::places::MANIFEST;

/// Wraps a commit handler so that it refuses the tables of any directory catalog.
///
/// It looks before every change, beside a commit's first requests. A catalog that the credentials may not read is not
/// found.
#[derive(Debug)]
pub struct PathGuard {
    inner: Arc<dyn CommitHandler>,
    /// The catalogs that have been looked at, by their roots. Each reads its names only when they have changed.
    catalogs: Mutex<BTreeMap<Url, ManifestTable>>,
}

impl PathGuard {
    /// Guards `inner`.
    pub fn new(inner: Arc<dyn CommitHandler>) -> Self {
        Self { inner, catalogs: Mutex::default() }
    }

    async fn check(&self, table: &Storage, intent: Intent) -> Result<()> {
        for folder in std::iter::once(table.clone()).chain(behind_links(table).await?) {
            check_not_the_catalogs_own(&folder, intent).boxed().await?;
            self.check_folder(&folder).boxed().await?;
        }
        Ok(())
    }

    async fn check_folder(&self, table: &Storage) -> Result<()> {
        let (beside, marked) = futures::future::join(self.check_above(table, 1), self.check_owner(table)).await;
        for result in [beside, marked] {
            if !matches!(result, Err(Error::Denied(_))) {
                result?;
            }
        }
        Ok(())
    }

    async fn check_owner(&self, table: &Storage) -> Result<()> {
        match Owner::read(table).await? {
            Some(Owner { catalog, location }) if leads_to(&location, table) => Err(Error::invalid_input(format!(
                "{table} is a table of the catalog {catalog}: change it through the catalog, or deregister it first. If \
                 that catalog is gone, delete {OWNER} in the table"
            ))),
            Some(Owner { location, .. }) if !location.contains(":/") => {
                self.check_above(table, location.split('/').count()).await
            }
            _ => Ok(()),
        }
    }

    /// Fails if the directory `depth` levels up is a catalog that has a row for `table`.
    async fn check_above(&self, table: &Storage, depth: usize) -> Result<()> {
        let Some(root) = (0..depth).try_fold(table.clone(), |folder, _| folder.parent()) else { return Ok(()) };
        let manifest = match lock(&self.catalogs).entry(root.url().clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Builder::new(root.without_deadline()).into_manifest_table()?.0).clone(),
        };
        let (Some(_), names) = manifest.read().await? else { return Ok(()) };
        let (root, location) = (&manifest.places.root, manifest.places.location(table)?);
        let mut row = names.owner(&location);
        if let (None, Some(alike)) = (row, names.overlapping(&location))
            && let Some(other) = alike.location.as_deref().filter(|other| folded(other) == folded(&location))
        {
            row = is_same_folder(table, &manifest.places.open(other)?).await?.then_some(alike);
        }
        row.map_or(Ok(()), |row| {
            Err(Error::invalid_input(format!(
                "{table} is the table {} of the catalog {root}: change it through the catalog (--catalog), or deregister \
                 it first",
                names.name(row)
            )))
        })
    }
}

/// The folder that a local path leads to, if there is a symbolic link on the way.
async fn behind_links(table: &Storage) -> Result<Option<Storage>> {
    let Some(disk) = table.file_system().filter(|_| table.capabilities().aliases) else { return Ok(None) };
    let path = table.env().wait_for(|| format!("the disk of {table}"), disk.real_path(table.root())).await??;
    if path == table.url().to_file_path().ok() {
        return Ok(None);
    }
    let target = path.and_then(|path| LocalStore::new().storage(path).ok());
    Ok(target.filter(|target| target.root() != table.root()).map(|target| target.with_env(table.env().clone())))
}

fn real_path(url: &Url) -> Option<PathBuf> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file")?.canonicalize().ok()
}

/// Whether the URL `location` leads to `table`.
fn leads_to(location: &str, table: &Storage) -> bool {
    let target = || real_path(&Url::parse(location).ok()?);
    location == table.url().as_str() || real_path(table.url()).is_some_and(|path| Some(path) == target())
}

/// `__manifest` may be cleaned up and tagged by path, and dropped once it names nothing.
async fn check_not_the_catalogs_own(table: &Storage, intent: Intent) -> Result<()> {
    let is_manifest = table.root().filename().is_some_and(|name| folded(name) == MANIFEST);
    let Some(root) = table.parent().filter(|_| is_manifest && !matches!(intent, Intent::Maintain | Intent::Renew))
    else {
        return Ok(());
    };
    if intent == Intent::Drop && Builder::new(root).into_manifest_table()?.0.read().await?.1.is_empty() {
        return Ok(());
    }
    let rule = match intent {
        Intent::Drop => "drop its tables and namespaces first",
        _ => "only the catalog writes to it",
    };
    Err(Error::invalid_input(format!("{table} holds a catalog's names: {rule}")))
}

/// A table in the same folder would hide a partitioned one.
async fn check_not_partitioned(folder: &Storage) -> Result<()> {
    match Builder::new(folder.clone()).into_manifest_table()?.0.head().await {
        Ok(head) if specs_in(head.as_ref()).next().is_some() => Err(Error::invalid_input(format!(
            "{folder} holds a partitioned table: get at it with `Options::find` or `Options::open`"
        ))),
        Ok(_) | Err(Error::Denied(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Tells whether a disk takes two spellings for one folder.
async fn is_same_folder(one: &Storage, other: &Storage) -> Result<bool> {
    let Some(version) = other.latest_version().await? else { return Ok(false) };
    let [one, other] = [one, other].map(|storage| Table::new(storage.clone()));
    let (Ok(one), other) = (one.checkout(version).await, other.checkout(version).await?) else { return Ok(false) };
    Ok(one.manifest().timestamp == other.manifest().timestamp)
}

#[async_trait]
impl CommitHandler for PathGuard {
    fn name(&self) -> &str {
        self.inner.name()
    }

    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        let (free, admitted) = futures::join!(self.check(table, intent), self.inner.admit(table, intent));
        free.and(admitted)
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        if proposal.version == 1 {
            check_not_partitioned(table).boxed().await?;
        }
        self.inner.publish(table, proposal).await
    }

    fn store_handler(&self) -> Option<&StoreHandler> {
        self.inner.store_handler()
    }
}
