//! What the cleanup of a catalog's `__manifest` does differently.
//!
//! pylance's catalog takes the version that it has open for the latest as long as the next slot is empty, however long
//! it has been idle. It commits into that slot, unless it fails to read its version's rows first. So a slot is emptied
//! only after the rows' file of the version before it has gone.

use std::collections::BTreeSet;

use async_trait::async_trait;
use object_store::path::Path;
use tiltyard_format::{Fragment, pb};

use crate::{Error, Intent, Job, Operation, Plan, Result, Snapshot, Staging, Table, Transaction, run};

/// What a client needs that has one version open.
pub(super) struct Opened {
    pub(super) version: u64,
    /// `None` if it has no rows, or if pylance made it and so may well have it open.
    pub(super) file: Option<Path>,
}

/// The versions whose manifests must stay: those that can still be built on, and their successors.
pub(super) fn slots_to_keep(versions: &[Opened], stays: impl Fn(&Path) -> bool) -> BTreeSet<u64> {
    let open = versions.iter().filter(|opened| opened.file.as_ref().is_none_or(&stays));
    open.flat_map(|opened| [opened.version, opened.version.saturating_add(1)]).collect()
}

/// Commits a copy of the first rows' file, so that the versions which share the old one can go with it in time.
pub(super) async fn renew_rows(table: &Table, head: &Snapshot) -> Result<()> {
    match run(&mut Renewal, vec![Staging::new(table.clone()).at(Some(head.clone()))]).await {
        // Whoever got in the way has replaced the file. And where nothing can be committed, the versions just stay.
        Ok(_) | Err(Error::Conflict(_) | Error::Unsupported(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

struct Renewal;

#[async_trait]
impl Job for Renewal {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let (base, files, storage) = (tables[0].existing()?, tables[0].files(), tables[0].files().storage());
        let first = base.manifest().fragments.iter().next().map(|fragment| fragment.decode()).transpose()?;
        let Some(first) = first.filter(|first| first.deletion_file.is_none()) else { return Ok(Plan::default()) };
        let mut copies = Vec::new();
        for file in first.files {
            let (bytes, path) = (storage.read(&storage.data_path(&file.path)).await?, files.add_data_file());
            storage.write(&storage.data_path(&path), bytes).await?;
            copies.push(pb::DataFile { path, ..file });
        }
        let rewrite = Operation::rewrite(vec![(vec![first.id], vec![Fragment::new(copies, first.physical_rows)])]);
        Ok(Plan::from_iter([Transaction { intent: Intent::Renew, ..Transaction::new(Some(base), rewrite) }]))
    }
}
