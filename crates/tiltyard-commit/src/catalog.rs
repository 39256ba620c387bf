//! Names for tables.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::str::FromStr;

use async_trait::async_trait;
use url::Url;

use crate::{Error, Result, Table};

/// Notes on a namespace or a table in a catalog.
pub type Properties = BTreeMap<String, String>;

/// The name of a table or a namespace: its namespaces, outermost first, and then its own. Written `sales.orders`.
///
/// Each catalog has its own rules for the names that it will create.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Vec<String>);

impl Name {
    /// The root namespace.
    pub const ROOT: Self = Self(Vec::new());

    /// A name of these parts, none of which may be empty or hold a control character.
    pub fn new(parts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let name = Self(parts.into_iter().map(Into::into).collect());
        if name.0.iter().any(|part| part.is_empty() || part.contains(char::is_control)) {
            let name = name.to_string();
            return Err(Error::invalid_input(format!("bad name {name:?}: a part is empty or has a control character")));
        }
        Ok(name)
    }

    /// The parts, outermost first.
    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// The enclosing namespace and the last part. The root has neither.
    pub fn split_last(&self) -> Option<(Self, &str)> {
        self.0.split_last().map(|(last, parent)| (Self(parent.to_vec()), last.as_str()))
    }
}

impl FromStr for Name {
    type Err = Error;

    /// Splits at dots. The empty string is the root.
    fn from_str(dotted: &str) -> Result<Self> {
        if dotted.is_empty() { Ok(Self::ROOT) } else { Self::new(dotted.split('.')) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join("."))
    }
}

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

    /// Up to `limit` of the tables directly in `namespace`. `page` is the [`Page::next`] of the call before.
    async fn list_tables(&self, namespace: &Name, page: Option<&str>, limit: usize) -> Result<Page>;

    /// Takes a name and picks a location for a table that has no version yet.
    async fn declare_table(&self, name: &Name, properties: Properties) -> Result<TableEntry>;

    /// Names an existing table. `location` is a URL, or a path relative to where the catalog keeps its tables.
    async fn register_table(&self, name: &Name, location: &str, properties: Properties) -> Result<TableEntry>;

    /// Where a table is. A table that is only declared is described too.
    async fn describe_table(&self, name: &Name) -> Result<TableEntry>;

    /// Gives a table another name. Its files stay where they are.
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
}
