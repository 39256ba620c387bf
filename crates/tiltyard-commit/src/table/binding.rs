//! A table remembers the store that decides its commits. Of a catalog, `__manifest` does so for all tables.

use std::collections::BTreeSet;

use object_store::path::Path;
use tiltyard_format::Manifest;
use tiltyard_format::names::parse_staging_name;

use super::Table;
use crate::commit_log::STORE;
use crate::retry::retry_transient;
use crate::{Error, Record, Result, Snapshot, Storage};

impl Table {
    /// Lets the handle change a table that remembers another store than its own, which its next commit then forgets.
    /// That is safe only once all clients of that store have stopped.
    pub fn with_store_released(self, releases_store: bool) -> Self {
        Self { releases_store, ..self }
    }

    /// Fails if `version` remembers another store than this handle's. Tells whether a commit would change what it remembers.
    pub async fn check_store(&self, version: &Snapshot) -> Result<bool> {
        let (remembered, own) = (version.manifest().table_metadata.get(STORE), self.store_identity().await?);
        match remembered.filter(|store| own.as_ref() != Some(store) && self.name().is_none() && !self.releases_store) {
            None => Ok(remembered != own.as_ref()),
            Some(store) => {
                let place = self.decided_place();
                let remedy =
                    own.map_or_else(|| "give its URL".into(), |own| format!("this one is {own}, so give another URL"));
                Err(Error::invalid_input(format!(
                    "the store {store} decides the commits of {place}: {remedy} (--store)"
                )))
            }
        }
    }

    pub(crate) async fn remember_store(&self, manifest: &mut Manifest) -> Result<()> {
        let own = self.store_identity().await?;
        if manifest.table_metadata.remove(STORE).is_some() && own.is_none() && self.releases_store {
            self.check_nothing_half_placed().await?;
        }
        manifest.table_metadata.extend(own.map(|store| (STORE.into(), store)));
        Ok(())
    }

    /// The table, or the catalog whose names it holds.
    fn decided_place(&self) -> Storage {
        self.storage().parent().filter(|_| self.storage().holds_a_catalog()).unwrap_or_else(|| self.storage().clone())
    }

    /// Only the store knows whether such a manifest is the rest of a transaction.
    async fn check_nothing_half_placed(&self) -> Result<()> {
        let place = self.decided_place();
        let files: BTreeSet<Path> = place.list(place.root()).await?.into_iter().map(|file| file.location).collect();
        let is_waiting = |path: &&Path| {
            let slot = path.filename().and_then(parse_staging_name).zip(path.parent());
            let is_free = slot
                .is_some_and(|((naming, version), folder)| !files.contains(&folder.join(naming.file_name(version))));
            is_free && Record::new(0, (*path).clone(), None).is_joint()
        };
        files.iter().find(is_waiting).map_or(Ok(()), |path| Err(Error::invalid_input(format!(
 "{} may be the rest of a transaction: open its table with the store, and delete the file if it then stays", place.describe(path)))))
    }

    async fn store_identity(&self) -> Result<Option<String>> {
        let Some(handler) = self.handler().store_handler() else { return Ok(None) };
        retry_transient(self.storage().env(), || handler.store().identity()).await
    }
}
