//! Names for tables.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::str::FromStr;

use async_trait::async_trait;
use url::Url;

use crate::{Error, Result, Subject, Table};

/// Notes on a namespace or a table in a catalog.
pub type Properties = BTreeMap<String, String>;

/// The name of a table or a namespace: its namespaces, outermost first, and then its own. Written `sales.orders`.
/// A part that holds a dot is written in double quotes, with its own quotes doubled: `sales."docs.v3"`.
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

    /// The table that this name stands for if it was written without quotes, as LanceDB shows `docs.v3`. A dot counts
    /// as part of a table's own name only if no namespace comes before it, so no name stands for two tables.
    pub async fn find_unquoted(&self, catalog: &dyn Catalog) -> Result<Option<Self>> {
        for depth in 1..self.0.len() {
            match catalog.describe_namespace(&Self(self.0[..depth].to_vec())).await {
                Err(error) if error.is_not_found(Subject::Namespace) => {
                    let (namespace, own) = self.0.split_at(depth - 1);
                    let name = Self([namespace, &[own.join(".")]].concat());
                    return match catalog.describe_table(&name).await {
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

impl FromStr for Name {
    type Err = Error;

    /// Splits at the dots outside quotes. The empty string is the root.
    fn from_str(dotted: &str) -> Result<Self> {
        let (mut parts, mut rest) = (Vec::new(), Some(dotted).filter(|dotted| !dotted.is_empty()));
        while let Some(text) = rest {
            let (part, after) = split_quoted(text).unwrap_or_else(|| {
                let (part, after) = text.split_at(text.find('.').unwrap_or(text.len()));
                (part.to_owned(), after)
            });
            parts.push(part);
            rest = after.strip_prefix('.');
        }
        Self::new(parts)
    }
}

/// The part that `text` starts with, if it is in quotes, and what follows it.
fn split_quoted(text: &str) -> Option<(String, &str)> {
    let (mut part, mut rest) = (String::new(), text.strip_prefix('"')?);
    loop {
        let (piece, after) = rest.split_once('"')?;
        part += piece;
        match after.strip_prefix('"') {
            Some(after) => (part, rest) = (part + "\"", after),
            None => return (after.is_empty() || after.starts_with('.')).then_some((part, after)),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |part: &String| match part.contains('.') || part.starts_with('"') {
            true => format!("\"{}\"", part.replace('"', "\"\"")),
            false => part.clone(),
        };
        f.pad(&self.0.iter().map(written).collect::<Vec<_>>().join("."))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_reads_back_from_its_written_form() {
        let parts = ["a", "a.b", ".", "x.", "\"", "\"\"", "\"a\"", "a\"", "\".\"", "a\".\"b", "$%"];
        for name in parts.iter().flat_map(|outer| parts.map(|inner| Name::new([*outer, inner]).unwrap())) {
            assert_eq!(name.to_string().parse::<Name>().unwrap(), name);
        }
        assert_eq!(Name::new(["sales", "docs.v3"]).unwrap().to_string(), r#"sales."docs.v3""#);
        for empty_part in ["a.", ".a", "a..b", r#"a."""#] {
            empty_part.parse::<Name>().unwrap_err();
        }
    }
}
