//! Partitioned tables by path. Such a table is the root of a directory catalog.

use std::ffi::OsStr;

use tiltyard_commit::{Error, Result, Subject, Table};

use crate::Options;

impl Options {
    /// Like [`Self::table`], but it looks whether the table there is partitioned, which takes a request.
    pub async fn find(&self, location: impl AsRef<OsStr>) -> Result<Table> {
        let plain = self.table(&location).await?;
        match self.partitioned_at(location.as_ref()).await? {
            Some(partitioned) => unless_hidden(partitioned, &plain).await,
            None => Ok(plain),
        }
    }

    /// The partitioned table at a path or URL. If there is none yet, a write with
    /// [`Change::partition_by`](crate::Change::partition_by) creates it.
    pub async fn partitioned(&self, location: impl AsRef<OsStr>) -> Result<Table> {
        let root = self.storage(&location)?;
        if root.latest_version().await?.is_some() {
            return Err(Error::invalid_input(format!(
                "{root} is not partitioned, and only a new table can be: write its rows to one"
            )));
        }
        self.catalog(location).await?.plan_partitioned("").await
    }

    pub(crate) async fn partitioned_at(&self, location: &OsStr) -> Result<Option<Table>> {
        let found = async {
            // Storage alone is asked first, so that a plain table costs no request to a manifest store.
            let has_catalog = match self.storage(location)?.child("__manifest")?.latest_version().await {
                // Credentials may be for a plain table's folders alone.
                Err(Error::Denied(_)) => false,
                version => version?.is_some(),
            };
            if !has_catalog || !cfg!(feature = "directory") {
                return Ok(None);
            }
            self.catalog(location).await?.backend().table(&Default::default()).await.map(Some)
        };
        match found.await {
            Err(error) if error.is_not_found(Subject::Table) => Ok(None),
            found => found,
        }
    }
}

pub(crate) async fn unless_hidden(partitioned: Table, plain: &Table) -> Result<Table> {
    match plain.storage().latest_version().await? {
        None => Ok(partitioned),
        Some(_) => Err(Error::invalid_input(format!(
            "{} holds a partitioned table, and another program has made a plain one there too: move that one's \
             folders _versions and data away",
            plain.storage()
        ))),
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/partitions.md")]
struct Manual;
