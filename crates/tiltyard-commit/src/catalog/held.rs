//! One state of a whole catalog, which cleanup leaves alone while it is being tagged or copied.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use object_store::path::Path;

use super::Catalog;
use crate::storage::side_by_side;
use crate::table::{retention, together};
use crate::{Error, Intent, Name, Result, Snapshot, Subject, Table};

/// A pinned version of one of a catalog's tables. Unless it is [released](Self::release), the pin lasts for a week.
#[derive(Debug)]
pub struct Held {
    /// The table's name.
    pub name: Name,
    /// The table.
    pub table: Table,
    /// The version.
    pub version: Snapshot,
    /// An error for a client that may not write.
    pin: Result<Path>,
}

impl Held {
    pub(super) async fn pin(name: Name, table: Table, version: Snapshot) -> Self {
        let pin = match retention::pin(&table, version.version()).await {
            Ok((pinned, pin)) if !pinned.is_same_commit(&version) => {
                table.storage().discard(&[pin]).await;
                Err(table.not_found())
            }
            pinned => pinned.map(|(_, pin)| pin),
        };
        Self { name, table, version, pin }
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pin.is_ok()
    }

    /// Keeps the version under a tag of its table.
    pub async fn tag(&self, name: &str) -> Result<()> {
        self.pin.as_ref().map_err(Error::clone)?;
        self.table.admit(Intent::Maintain).await?;
        self.table.write_tag(name, &self.version).await
    }

    /// Leaves the versions to cleanup again.
    pub async fn release(all: Vec<Self>) {
        let unpin = |held: Self| async move {
            held.table.storage().discard(&Vec::from_iter(held.pin)).await;
            Ok(())
        };
        side_by_side(all.into_iter().map(unpin).collect()).await.ok();
    }
}

impl dyn Catalog + '_ {
    /// Pins versions of these tables, or with no names of all that have any, which split no transaction.
    pub async fn hold(&self, names: &[Name]) -> Result<Vec<Held>> {
        let mut backoff = None;
        loop {
            let listed = self.listed(names).await?;
            let tables = self.existing(names, &listed).await?;
            let first = tables.first().map(|(_, first)| first.clone());
            if let Some(held) = self.try_to_hold(names, &listed, tables).await? {
                return Ok(held);
            }
            let first = first
                .ok_or_else(|| Error::unavailable("the catalog's tables have been renamed or created just now"))?;
            let backoff = backoff.get_or_insert_with(|| first.retry_policy().start(first.storage().env()));
            if !backoff.wait().await {
                return Err(Error::contended(first.storage(), backoff.failures()));
            }
        }
    }

    async fn listed(&self, names: &[Name]) -> Result<BTreeSet<Name>> {
        Ok(BTreeSet::from_iter(if names.is_empty() { self.all_names().await?.1 } else { names.to_vec() }))
    }

    async fn existing(&self, names: &[Name], listed: &BTreeSet<Name>) -> Result<Vec<(Name, Table)>> {
        let open = |name: Name| async move {
            let table = async {
                let table = self.on_table(&name.to_string(), |name| async move { self.table(&name).await }).await?;
                table.latest().await.map(|_| table)
            };
            match table.await {
                Err(error) if names.is_empty() && error.is_not_found(Subject::Table) => Ok(None),
                table => table.map(|table| Some((table.name().unwrap_or(name), table))),
            }
        };

        let found = side_by_side(listed.iter().cloned().map(open).collect()).await?;
        let mut found: BTreeMap<Name, Table> = found.into_iter().flatten().collect();
        for anchor in Vec::from_iter(found.values().filter(|_| !names.is_empty()).cloned()) {
            let partitions = anchor.all_partitions().await?;
            let heads = side_by_side(partitions.iter().map(Table::latest_if_exists).collect()).await?;
            let existing = partitions.into_iter().zip(heads).filter(|(_, head)| head.is_some());
            found.extend(existing.filter_map(|(table, _)| Some((table.name()?, table))));
        }
        Ok(found.into_iter().collect())
    }

    /// `None` if a table has come or gone meanwhile, or cleanup was first.
    async fn try_to_hold(
        &self,
        names: &[Name],
        listed: &BTreeSet<Name>,
        tables: Vec<(Name, Table)>,
    ) -> Result<Option<Vec<Held>>> {
        let handles: Vec<Table> = tables.iter().map(|(_, table)| table.clone()).collect();
        let versions = match together::try_once(&handles).await {
            Ok(None) | Err(Error::NotFound { .. }) => return Ok(None),
            versions => versions?.unwrap_or_default(),
        };
        let pin = |((name, table), version)| Held::pin(name, table, version).map(Ok);
        let held = side_by_side(tables.into_iter().zip(versions).map(pin).collect()).await?;
        let is_whole = self.is_whole(names, listed, &held).await;
        if matches!(is_whole, Ok(true)) {
            return Ok(Some(held));
        }
        Held::release(held).await;
        is_whole.map(|_| None)
    }

    async fn is_whole(&self, names: &[Name], listed: &BTreeSet<Name>, held: &[Held]) -> Result<bool> {
        for one in held {
            match &one.pin {
                Ok(_) | Err(Error::Denied(_) | Error::Unsupported(_)) => {}
                Err(Error::NotFound { .. }) => return Ok(false),
                Err(error) => return Err(error.clone()),
            }
        }
        // A table that was renamed after it was listed is missing. And a transaction that has created a table may be
        // in the others.
        if self.listed(names).await? != *listed {
            return Ok(false);
        }
        let now = self.existing(names, listed).await?;
        let now = now.iter().map(|(name, table)| (name, table.storage().url()));
        Ok(now.eq(held.iter().map(|held| (&held.name, held.table.storage().url()))))
    }
}
