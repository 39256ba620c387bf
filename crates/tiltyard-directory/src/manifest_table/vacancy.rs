//! Rows that stand for no table.
//!
//! A row is *vacant* if its folder has no version, is not declared, and has none decided. Another program has removed
//! the folder, or the row was added ahead of a creation that has not passed its commit point. Readers pass over such a
//! row, and whoever needs its name *releases* it.

use std::sync::Arc;

use tiltyard_commit::format::names::{VERSIONS_DIR, parse_staging_name};
use tiltyard_commit::{Error, ManifestStore, Result, Snapshot, StoreHandler, Table, TableRef};

use super::{ManifestTable, Request};
use crate::names::Names;
use crate::rows::{Row, TABLE};
use crate::{folder, side_by_side};

/// Marks a row that was added ahead of another store's commit point, until its table has been seen.
const UNCONFIRMED: &str = "tiltyard.unconfirmed.";

pub(super) fn mark(location: &str) -> String {
    format!("{UNCONFIRMED}{location}")
}

/// Whether the files at `location` may be only those of a creation that never committed.
pub(crate) fn is_unconfirmed(head: Option<&Snapshot>, location: &str) -> bool {
    head.is_some_and(|head| head.manifest().table_metadata.contains_key(&mark(location)))
}

impl ManifestTable {
    /// A folder that cannot be examined is not known to be vacant. Whoever opens the table learns what is wrong.
    pub(crate) async fn is_vacant(&self, location: &str) -> bool {
        self.has_table(location).await.is_ok_and(|has_table| !has_table)
    }

    async fn has_table(&self, location: &str) -> Result<bool> {
        let table = TableRef::new(self.places.open(location)?, None);
        if folder::holds_table(&table.storage).await? || folder::is_out_of_reach(&table.storage).await? {
            return Ok(true);
        }
        // In this order, since a staged manifest goes only after the final one is there.
        let decided = match &self.commit_point {
            Some(store) => StoreHandler::new(store.clone()).latest(&table).await?,
            None => self.latest(&table).await?,
        };
        match decided {
            Some(decided) if table.storage.head(&decided.path).await?.is_some() => Ok(true),
            _ => folder::holds_table(&table.storage).await,
        }
    }

    /// Another store does not look at the rows, so a writer that has staged its manifest may yet commit through it.
    pub(super) async fn can_release(&self, location: &str) -> Result<bool> {
        if self.commit_point.is_some() {
            let folder = self.places.open(location)?;
            let files = folder.list(&folder.path(VERSIONS_DIR)?).await?;
            if files.iter().any(|file| file.location.filename().and_then(parse_staging_name).is_some()) {
                return Ok(false);
            }
        }
        Ok(!self.has_table(location).await?)
    }

    /// Releases those of `rows` that are vacant, as far as it can.
    pub(crate) async fn release(&self, rows: &[&Row]) -> Result<()> {
        let releases: Vec<_> = locations(rows).into_iter().map(|location| self.release_one(location)).collect();
        side_by_side(releases).await.into_iter().collect()
    }

    /// Like [`Self::release`], and fails if a vacant one has to stay.
    pub(crate) async fn release_all(&self, rows: &[&Row]) -> Result<()> {
        self.release(rows).await?;
        for location in locations(rows) {
            let names = self.current().await?;
            if let Some(row) = names.owner(location)
                && self.is_vacant(location).await
            {
                let name = names.name(row);
                return Err(Error::invalid_input(format!(
                    "a transaction is creating the table {name}, or was killed as it did: wait for it, or drop {name}"
                )));
            }
        }
        Ok(())
    }

    async fn release_one(&self, location: &str) -> Result<()> {
        if !self.is_vacant(location).await {
            return Ok(());
        }
        if let Some(store) = &self.commit_point {
            let handler = Arc::new(StoreHandler::new(store.clone()));
            Table::new(self.places.open(location)?).with_handler(handler).clear_stale_records().await?;
        }
        self.submit_chore(Request::Release { location: location.into() }).await
    }

    /// The keys of the marks whose table has come, or whose row has gone.
    pub(super) async fn spent_marks(&self, head: Option<&Snapshot>, names: &Names) -> Vec<String> {
        let mut looks = Vec::new();
        for key in head.map(|head| head.manifest().table_metadata.keys()).into_iter().flatten() {
            let Some(location) = key.strip_prefix(UNCONFIRMED) else { continue };
            looks.push(async move {
                let is_spent = names.owner(location).is_none() || self.has_table(location).await.unwrap_or(false);
                is_spent.then(|| key.clone())
            });
        }
        side_by_side(looks).await.into_iter().flatten().collect()
    }
}

fn locations<'a>(rows: &[&'a Row]) -> Vec<&'a str> {
    rows.iter().filter(|row| row.kind == TABLE).filter_map(|row| row.location.as_deref()).collect()
}
