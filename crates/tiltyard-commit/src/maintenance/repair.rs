//! The steps that get a damaged table going again.

use object_store::path::Path;

use crate::head::{all_slots, write_hint};
use crate::keys::archive::{self, Archive};
use crate::table::tags::is_spared;
use crate::{Error, Intent, Result, Snapshot, Subject, Table, keys};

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

        let (aside, file) =
            (storage.set_aside_path(slot.naming, version), storage.read_if_present(&slot.path(storage)).await?);
        let (bytes, file) =
            file.ok_or_else(|| Error::not_found(Subject::Version, format_args!("{version} of {storage}")))?;
        storage.write(&aside, bytes).await?;
        write_hint(storage, version - 1).await?;
        // A late copy of the request must not remove the next commit, which takes the same name.
        storage.delete_unchanged(&[file]).await?;
        self.clear_stale_records().await?;
        Ok(aside)
    }

    /// What is wrong with the files that hold the older idempotency keys of `version`. With `repair`, an empty file takes
    /// the place of each that is missing or damaged: its keys are forgotten, and keyed commits work again.
    pub async fn check_keys(&self, version: &Snapshot, repair: bool) -> Result<Vec<Error>> {
        let storage = self.storage();
        let root = keys::archived(version.manifest())?.map(|(root, _)| root);
        let (_, damage) = Archive::survey(storage, version.manifest(), root.into_iter().collect()).await?;
        for (node, _) in damage.iter().filter(|_| repair) {
            self.admit(Intent::Maintain).await?;
            storage.write(&archive::path(storage, *node), archive::encode(Default::default(), &[].into())).await?;
        }
        let explained =
            |(_, cause)| Error::corrupt(format_args!("the archive of idempotency keys of {storage}"), cause);
        Ok(damage.into_iter().map(explained).collect())
    }
}
