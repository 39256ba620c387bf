//! A table remembers the store that decides its commits. Of a catalog, `__manifest` does so for all tables.

use tiltyard_format::Manifest;

use super::Table;
use crate::commit_log::STORE;
use crate::retry::retry_transient;
use crate::{Error, Result, Snapshot};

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
                let storage = self.storage();
                let place = storage.parent().filter(|_| storage.holds_a_catalog()).unwrap_or_else(|| storage.clone());
                let remedy =
                    own.map_or_else(|| "give its URL".into(), |own| format!("this one is {own}, so give another URL"));
                Err(Error::invalid_input(format!(
                    "the store {store} decides the commits of {place}: {remedy} (--store)"
                )))
            }
        }
    }

    pub(crate) async fn remember_store(&self, manifest: &mut Manifest) -> Result<()> {
        match self.store_identity().await? {
            Some(store) => manifest.table_metadata.insert(STORE.into(), store),
            None => manifest.table_metadata.remove(STORE),
        };
        Ok(())
    }

    async fn store_identity(&self) -> Result<Option<String>> {
        let Some(handler) = self.handler().store_handler() else { return Ok(None) };
        retry_transient(self.storage().env(), || handler.store().identity()).await
    }
}
