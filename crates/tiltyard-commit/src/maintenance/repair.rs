//! The steps that get a damaged table going again.

use object_store::path::Path;

use crate::head::{all_slots, write_hint};
use crate::storage::layout::OWN_DIR;
use crate::table::tags::is_spared;
use crate::{Error, Intent, Result, Table};

impl Table {
    /// Moves the manifest of `version`, which must be the newest, to `_tiltyard/set-aside/`, so that the version before
    /// it is the latest again. Returns where it went. Nothing is deleted. It refuses a version that a tag or a
    /// branch names, since the next commit takes its number.
    ///
    /// This is for a version that another program left torn. Do not run two repairs of one table at once.
    pub async fn set_aside(&self, version: u64) -> Result<Path> {
        let storage = self.storage();
        self.admit(Intent::Maintain).await?;
        let newest = all_slots(storage).await?.pop().filter(|slot| slot.version == version);
        let slot = newest.ok_or_else(|| Error::invalid_input(format!("version {version} is not the newest one")))?;
        // A power loss that tore the version can have torn a tag's file too, and that must not block the repair.
        let is_referenced = match is_spared(storage, version).await {
            Err(Error::Corrupt(_)) => false,
            answer => answer?,
        };
        if is_referenced {
            return Err(Error::invalid_input(format!(
                "version {version} has a tag or a branch, which would lead to the next commit once the version is set \
                 aside: delete that first"
            )));
        }

        let aside = storage.join([OWN_DIR, "set-aside", &slot.naming.staging_name(version, storage.env().uuid())]);
        storage.write(&aside, storage.read(&slot.path(storage)).await?).await?;
        write_hint(storage, version - 1).await?;
        storage.delete(&slot.path(storage)).await?;
        self.clear_stale_records().await?;
        Ok(aside)
    }
}
