//! Catalogs, which find tables by name.

mod copy;
mod held;
mod history;
mod restore;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use url::Url;

pub use self::copy::Copied;
pub use self::held::Held;
pub use self::history::{CatalogCommit, CatalogHistory, CatalogTag, NameChange, Past, PastTable};
pub use self::restore::Restored;
use crate::{CleanupReport, Error, Name, Result, Subject, Table, partitioned};

/// Notes on a namespace or a table in a catalog.
pub type Properties = BTreeMap<String, String>;

/// Part of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The last part of each name.
    pub names: Vec<String>,
    /// What to pass to get the next page. `None` after the last.
    pub next: Option<String>,
}

impl Page {
    /// A page of `names`.
    pub fn new(names: Vec<String>, next: Option<String>) -> Self {
        Self { names, next }
    }
}

/// What a catalog knows of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableEntry {
    /// The table's root, as any Lance program would open it.
    pub location: Url,
    /// The catalog's notes on it.
    pub properties: Properties,
}

impl TableEntry {
    /// An entry for the table at `location`.
    pub fn new(location: Url, properties: Properties) -> Self {
        Self { location, properties }
    }
}

/// Nested namespaces of named tables, whose commits all go through one [`ManifestStore`](crate::ManifestStore).
///
/// Each change is atomic, and each read sees every change acknowledged before it. A missing name is
/// [`Error::NotFound`], and a taken one [`Error::AlreadyExists`].
#[async_trait]
pub trait Catalog: Debug + Send + Sync {
    /// Creates a namespace within an existing one.
    async fn create_namespace(&self, name: &Name, properties: Properties) -> Result<()>;

    /// A namespace's properties.
    async fn describe_namespace(&self, name: &Name) -> Result<Properties>;

    /// Removes a namespace, which must be empty.
    async fn drop_namespace(&self, name: &Name) -> Result<()>;

    /// Up to `limit` of the namespaces directly in `parent`. `page` is the [`Page::next`] of the call before.
    async fn list_namespaces(&self, parent: &Name, page: Option<&str>, limit: usize) -> Result<Page>;

    /// Up to `limit` of the tables directly in `namespace`, those that are only declared included. `page` is the
    /// [`Page::next`] of the call before.
    async fn list_tables(&self, namespace: &Name, page: Option<&str>, limit: usize) -> Result<Page>;

    /// Takes a name and picks a location for a table that has no version yet.
    async fn declare_table(&self, name: &Name, properties: Properties) -> Result<TableEntry>;

    /// Names an existing table. `location` is a URL, or a path relative to where the catalog keeps its tables.
    async fn register_table(&self, name: &Name, location: &str, properties: Properties) -> Result<TableEntry>;

    /// Where a table is. A table that is only declared is described too.
    async fn describe_table(&self, name: &Name) -> Result<TableEntry>;

    /// Gives a table another name, after which the old one reaches it in no program. That can move its folder, or be
    /// [`Error::Unsupported`].
    async fn rename_table(&self, from: &Name, to: &Name) -> Result<()>;

    /// Forgets a table's name and leaves its files, which are then an ordinary table.
    async fn deregister_table(&self, name: &Name) -> Result<TableEntry>;

    /// Forgets a table's name and removes its files.
    async fn drop_table(&self, name: &Name) -> Result<TableEntry>;

    /// A handle whose commits go through this catalog. Any of them can be [committed together](crate::commit_together),
    /// if the catalog's store can do that.
    async fn table(&self, name: &Name) -> Result<Table>;

    /// Like [`Self::table`], but the name may be free. It is then taken by the commit that creates the table, or, where
    /// a catalog cannot do that, declared now.
    async fn plan_table(&self, name: &Name) -> Result<Table>;

    /// Whether there is a catalog at its place, as opposed to one that its first change will make.
    async fn exists(&self) -> Result<bool> {
        Ok(true)
    }

    /// Removes what has grown old of the catalog's own records, if that is due and nobody else is at it.
    async fn clean_up_records(&self) -> Result<Option<CleanupReport>> {
        Ok(None)
    }

    /// Sets the age from which its own records are removed.
    async fn keep_records(&self, _age: Duration) -> Result<()> {
        Err(Error::unsupported("how long a log is kept can be set only on a directory catalog, by its own location"))
    }

    /// Its log and its tags.
    fn history(&self) -> Result<&dyn CatalogHistory> {
        Err(Error::unsupported("this catalog keeps no history"))
    }
}

const PAGE: usize = 1000;

impl dyn Catalog + '_ {
    /// The whole names of the namespaces directly in `parent`.
    pub async fn namespaces_in(&self, parent: &Name) -> Result<Vec<Name>> {
        gather(parent, |page| async move { self.list_namespaces(parent, page.as_deref(), PAGE).await }).await
    }

    /// The whole names of the tables directly in `namespace`.
    pub async fn tables_in(&self, namespace: &Name) -> Result<Vec<Name>> {
        gather(namespace, |page| async move { self.list_tables(namespace, page.as_deref(), PAGE).await }).await
    }

    /// Every namespace but the root, parents first, and every table.
    pub async fn all_names(&self) -> Result<(Vec<Name>, Vec<Name>)> {
        let (mut namespaces, mut tables, mut next) = (vec![Name::ROOT], Vec::new(), 0);
        while let Some(namespace) = namespaces.get(next) {
            let (inner, own) = futures::try_join!(self.namespaces_in(namespace), self.tables_in(namespace))?;
            namespaces.extend(inner);
            tables.extend(own);
            next += 1;
        }
        Ok((namespaces.split_off(1), tables))
    }

    /// The namespaces and the tables directly in `namespace`. Of a partitioned table that is only the anchor.
    pub async fn contents(&self, namespace: &Name) -> Result<(Vec<Name>, Vec<Name>)> {
        let (mut inner, tables) = futures::try_join!(self.namespaces_in(namespace), self.tables_in(namespace))?;
        if tables.contains(&partitioned::anchor_of(namespace)) {
            inner.retain(|name| name.parts().last().and_then(|last| partitioned::spec_id(last)).is_none());
        }
        Ok((inner, tables))
    }

    /// Makes a call on the table that a dotted name stands for, with its quotes or, as LanceDB shows `docs.v3`, without.
    pub async fn on_table<T, F>(&self, dotted: &str, call: impl Fn(Name) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let name: Name = dotted.parse()?;
        match call(name.clone()).await {
            Err(absent @ Error::NotFound { .. }) => call(self.find_unquoted(name.parts()).await?.ok_or(absent)?).await,
            result => result,
        }
    }

    /// A dot counts as part of a table's own name only if no namespace comes before it, so no name stands for two tables.
    async fn find_unquoted(&self, parts: &[String]) -> Result<Option<Name>> {
        for depth in 1..parts.len() {
            match self.describe_namespace(&Name::new(&parts[..depth])?).await {
                Err(error) if error.is_not_found(Subject::Namespace) => {
                    let (namespace, own) = parts.split_at(depth - 1);
                    let name = Name::new(namespace.iter().chain([&own.join(".")]))?;
                    return match self.describe_table(&name).await {
                        Err(error) if error.is_not_found(Subject::Table) => Ok(None),
                        entry => entry.map(|_| Some(name)),
                    };
                }
                described => _ = described?,
            }
        }
        Ok(None)
    }
}

async fn gather<F: Future<Output = Result<Page>>>(
    parent: &Name,
    fetch: impl Fn(Option<String>) -> F,
) -> Result<Vec<Name>> {
    let (mut names, mut token) = (Vec::new(), None);
    loop {
        let page = fetch(token.clone()).await?;
        for last in &page.names {
            names.push(Name::new(parent.parts().iter().chain([last]))?);
        }
        if page.next.is_none() {
            return Ok(names);
        }
        if page.next == token {
            return Err(Error::corrupt("the catalog's listing", "a page leads back to itself"));
        }
        token = page.next;
    }
}
