//! The rows of `__manifest`, apart from how they are stored.

#[cfg(feature = "lance")]
mod lance;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::{Error, Properties, Result, Snapshot, Staging, Table, Transaction};

pub(crate) const TABLE: &str = "table";
pub(crate) const NAMESPACE: &str = "namespace";

/// One row of `__manifest`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Row {
    /// The name's parts, joined by `$`.
    pub id: String,
    /// `table`, `namespace`, or something of another program's.
    pub kind: String,
    /// Where a table is.
    pub location: Option<String>,
    /// The properties, as a JSON object.
    pub metadata: Option<String>,
}

impl Row {
    pub(crate) fn new(id: String, kind: &str, location: Option<String>, properties: &Properties) -> Self {
        let metadata = (!properties.is_empty()).then(|| serde_json::json!(properties).to_string());
        Self { id, kind: kind.into(), location, metadata }
    }

    pub(crate) fn properties(&self) -> Result<Properties> {
        let Some(json) = &self.metadata else { return Ok(Properties::new()) };
        serde_json::from_str(json)
            .map_err(|cause| Error::corrupt(format_args!("the metadata of {:?} in the catalog", self.id), cause))
    }
}

/// A change of rows. The removals come first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowEdit {
    /// The ids of the rows that go.
    pub removed: BTreeSet<String>,
    /// The new rows.
    pub added: Vec<Row>,
    /// The JSON of the root's partition specs, each field of which has a column.
    pub partition_specs: Vec<String>,
}

impl RowEdit {
    pub(crate) fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }
}

/// Keeps rows in data files. A simulator replaces it, since Lance's codec runs on threads of its own.
#[async_trait]
pub trait RowCodec: Debug + Send + Sync {
    /// The rows of one version.
    async fn read(&self, table: &Table, version: &Snapshot) -> Result<Vec<Row>>;

    /// Stages `edit` of the rows of the base, or creates the table. Any operation will do: it lands only on those rows.
    async fn stage(&self, table: &Table, staging: &Staging, edit: &RowEdit) -> Result<Transaction>;

    /// Lets the handle of one of the catalog's tables read that table's rows.
    fn equip(&self, table: Table) -> Table;
}

#[cfg(feature = "lance")]
pub(crate) fn default_codec() -> Result<Arc<dyn RowCodec>> {
    Ok(Arc::new(lance::LanceRows))
}

#[cfg(not(feature = "lance"))]
pub(crate) fn default_codec() -> Result<Arc<dyn RowCodec>> {
    Err(Error::unsupported("reading a catalog needs the Cargo feature 'lance' of tiltyard-directory"))
}

/// Whether two versions have the same data and deletion files.
pub(crate) fn are_same(one: &Snapshot, other: &Snapshot) -> bool {
    let files = |version: &Snapshot| -> Vec<_> {
        version.manifest().fragments.iter().map(|fragment| fragment.as_bytes().clone()).collect()
    };
    files(one) == files(other)
}
