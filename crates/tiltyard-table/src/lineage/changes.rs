//! The change feed: the rows that two versions differ in.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt64Type};
use futures::StreamExt;
use futures::stream::BoxStream;
use roaring::RoaringTreemap;
use tiltyard_commit::{Error, Result, Snapshot};
use tiltyard_format::names::is_detached;

use super::columns::{ROW_ID, UPDATED};
use super::difference::{Dates, Difference};
use crate::scan::{Morsel, Plan, unworkable};
use crate::schema::conform_column;
use crate::view::View;
use crate::{Dataset, RowStream};

const CHANGE: &str = "_change";
const VERSION: &str = "_version";

/// The rows that have changed after one version and up to another, from [`Dataset::changes`].
///
/// Each row comes once, with its net change: `_change` is `insert`, `update` or `delete`, `_version` is the version
/// that has made it what it is, and `_rowid` its id. The table's columns follow. Deletes come first, and have the
/// values that they had. A compaction is no change, and a row that a restore brings back is an insert.
#[derive(Clone, Debug)]
#[must_use = "a feed reads nothing until it is run"]
pub struct Changes {
    dataset: Dataset,
    from: u64,
    columns: Option<Vec<String>>,
}

impl Dataset {
    /// The changes after version `from`, up to the handle's. From 0, all rows are inserts. The table must have
    /// [stable row ids](crate::Write::stable_row_ids).
    pub fn changes(&self, from: u64) -> Changes {
        Changes { dataset: self.pinned(), from, columns: None }
    }
}

impl Changes {
    /// Returns only these of the table's top-level columns, which may be none.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The version that the feed ends with, and that the next one starts from.
    pub fn version(&self) -> u64 {
        self.dataset.version()
    }

    /// Streams the changes. It reads the changed rows only.
    pub async fn stream(&self) -> Result<RowStream> {
        let (version, new) = self.dataset.current();
        let old = self.start(&version, &new).await?;
        let schema = self.schema(&new)?;
        let difference = Difference::between(&old, &new).await?;
        let dates = difference.dates(self.dataset.table(), &old, &new).await?;
        let Difference { deleted, inserted, updated, .. } = difference;
        let (from, present) = (self.from, &inserted | updated);
        let deletes = rows(&old, deleted, &schema, dates.clone(), u64::MAX, |_| "delete")?;
        let kind = move |address| if inserted.contains(address) { "insert" } else { "update" };
        Ok(RowStream::new(schema.clone(), deletes.chain(rows(&new, present, &schema, dates, from, kind)?)))
    }

    /// Reads all the changes into memory.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        futures::TryStreamExt::try_collect(self.stream().await?).await
    }

    async fn start(&self, version: &Snapshot, new: &View) -> Result<View> {
        let (table, from, to) = (self.dataset.table(), self.from, version.version());
        if !new.manifest().has_stable_row_ids() {
            let place = table.location();
            return Err(Error::invalid_input(format!(
                "{place} was created without stable row ids, which its changes need"
            )));
        }
        if from > to || is_detached(to) {
            return Err(Error::invalid_input(format!("version {from} does not come before version {to}")));
        }
        if from == 0 {
            return Ok(new.without_history());
        }
        let start = if from == to { version.clone() } else { table.checkout(from).await? };
        // Otherwise that version could be of a later table in the same place.
        table.latest_after(version).await?;
        new.at(&start)
    }

    fn schema(&self, view: &View) -> Result<SchemaRef> {
        let columns = self.columns.iter().try_fold(view.schema().clone(), |all, names| {
            names.iter().try_for_each(|name| all.column(name).map(drop)).and(all.project(names))
        })?;
        if let Some(name) = [CHANGE, VERSION].into_iter().find(|name| columns.has(name)) {
            return Err(Error::invalid_input(format!("the feed adds a column `{name}`, so leave the table's own out")));
        }
        let own = [(CHANGE, DataType::Utf8), (VERSION, DataType::UInt64), (ROW_ID, DataType::UInt64)];
        let own = own.into_iter().map(|(name, data_type)| Field::new(name, data_type, false));
        let columns = columns.arrow().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Ok(Arc::new(Schema::new(own.chain(columns).collect::<Vec<_>>())))
    }
}

/// The rows of `view` at `addresses`, as changes. Those that were updated after `dated_after` tell their own version.
fn rows(
    view: &View,
    addresses: RoaringTreemap,
    schema: &SchemaRef,
    dates: Dates,
    dated_after: u64,
    kind: impl Fn(u64) -> &'static str + Send + Sync + 'static,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let schema = schema.clone();
    let had = schema.fields().iter().skip(3).map(|field| field.name().as_str()).filter(|name| view.schema().has(name));
    let plan = Plan::new(view).columns([ROW_ID, UPDATED].into_iter().chain(had))?.only_rows(addresses);
    Ok(plan.map(move |morsel: Morsel| {
        let batch = &morsel.batch;
        let [ids, updated] = [0, 1].map(|column| batch.column(column).as_primitive::<UInt64Type>());
        let version = |(id, updated): (&u64, &u64)| if *updated > dated_after { Some(*updated) } else { dates.of(*id) };
        let own: [ArrayRef; 3] = [
            Arc::new(StringArray::from_iter_values(morsel.addresses().values().iter().map(|address| kind(*address)))),
            Arc::new(ids.values().iter().zip(updated.values()).map(version).collect::<UInt64Array>()),
            Arc::new(ids.clone()),
        ];
        // A deleted row has no value for a column that came later, or that has another kind of type by now.
        let column = |field: &FieldRef| {
            let values = batch.column_by_name(field.name()).and_then(|values| conform_column(values, field).ok());
            values.unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
        };
        let columns = own.into_iter().chain(schema.fields().iter().skip(3).map(column)).collect();
        RecordBatch::try_new(schema.clone(), columns).map_err(unworkable)
    }))
}
