//! The columns that Lance reserves, whose values come from the manifest.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use tiltyard_commit::{Error, Result};
use tiltyard_format::{Fragment, Lineage};

use crate::codec::Selection;
use crate::fragment::address;
use crate::schema::TableSchema;
use crate::view::View;

pub(crate) const ROW_ID: &str = "_rowid";
pub(crate) const ROW_ADDRESS: &str = "_rowaddr";
const CREATED: &str = "_row_created_at_version";
pub(super) const UPDATED: &str = "_row_last_updated_at_version";
pub(crate) const ALL: [&str; 4] = [ROW_ID, ROW_ADDRESS, CREATED, UPDATED];

/// Whether the value of column `name` changes when its row moves.
pub(crate) fn is_positional(view: &View, name: &str) -> bool {
    !view.schema().has(name) && (name == ROW_ADDRESS || name == ROW_ID && !view.manifest().has_stable_row_ids())
}

pub(crate) fn check(view: &View, wanted: &TableSchema) -> Result<()> {
    match wanted.system_columns().find(|name| !is_positional(view, name) && !view.manifest().has_stable_row_ids()) {
        Some(name) => Err(Error::invalid_input(format!("`{name}` needs a table with stable row ids"))),
        None => Ok(()),
    }
}

/// Gives those columns for one fragment.
pub(crate) struct SystemColumns {
    fragment: u32,
    /// Unless addresses are all that is wanted.
    lineage: Option<Lineage>,
}

impl SystemColumns {
    pub(crate) fn new(view: &View, fragment: &Fragment, wanted: &TableSchema) -> Result<Self> {
        let needs_lineage = wanted.system_columns().any(|name| !is_positional(view, name));
        Ok(Self {
            fragment: fragment.id() as u32,
            lineage: needs_lineage.then(|| super::of(view, fragment)).transpose()?,
        })
    }

    /// What only the commit will settle is null.
    pub(crate) fn read(&self, wanted: &TableSchema, rows: &Selection) -> Option<RecordBatch> {
        let value = |name: &str, offset: u32| {
            let settled = |version: Option<u64>| version.filter(|version| *version != Lineage::PENDING);
            match (name, &self.lineage, u64::from(offset)) {
                (CREATED, Some(lineage), row) => settled(lineage.created.get(row)),
                (UPDATED, Some(lineage), row) => settled(lineage.updated.get(row)),
                (ROW_ID, Some(lineage), row) => settled(lineage.created.get(row)).and(lineage.ids.get(row)),
                _ => Some(address(self.fragment, offset)),
            }
        };
        let column =
            |name| Arc::new(rows.offsets().map(|offset| value(name, offset)).collect::<UInt64Array>()) as ArrayRef;
        let mut columns = wanted.system_columns().map(|name| (name, column(name))).peekable();
        columns.peek()?;
        RecordBatch::try_from_iter(columns).ok()
    }
}
