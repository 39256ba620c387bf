//! Keeps the files that a commit brings out of the way of drops and cleanups, until a version names them.

use std::collections::BTreeSet;

use object_store::path::Path;
use tiltyard_format::names::transaction_file_name;
use uuid::Uuid;

use super::TableCommit;
use crate::conflict::deletions::Deletions;
use crate::engine::verify::{Finding, untraceable};
use crate::engine::{exposed, publish, sweep};
use crate::head::{Observed, check_first_files};
use crate::storage::layout::FIRST_FILE_SUFFIX;
use crate::{Committed, Error, Result, Snapshot, Storage, commit_log};

impl TableCommit {
    /// Makes sure that no drop or cleanup has taken the files that the commit brings, or is about to.
    pub(super) async fn secure_files(&mut self, head: Option<&Snapshot>) -> Result<()> {
        let (storage, is_creation) = (self.storage().clone(), self.rebase.is_none());
        if is_creation {
            let met = self.creation.meet(&storage, head).await;
            met.inspect_err(|_| self.expose())?;
        }
        let is_exposed = self.named().any(|file| self.files.exposed().contains(file));
        if is_exposed {
            exposed::copy_files(&mut self.transaction.operation.0, &self.files, head.map_or(0, Snapshot::version))
                .await?;
            self.written = sweep::named_by(&storage, &self.transaction.operation.0)?;
            self.deletions = Deletions::new(self.transaction.files.clone());
        }
        if head.is_some() {
            self.disown_creation().await?;
        }
        // A drop spares a creation's record, so that one could not give a stray away.
        if is_exposed || is_creation && head.is_some() {
            (self.record, self.record_path) = (None, record_path(&storage, head, self.id)?);
        }
        // A job that was staged again may still have the files that it wrote for a creation.
        if is_creation || self.written.iter().any(|file| file.as_ref().ends_with(FIRST_FILE_SUFFIX)) {
            let is_stored = |file: &&Path| self.record.is_some() || **file != self.record_path;
            check_first_files(&storage, &Vec::from_iter(self.named().filter(is_stored).cloned())).await?;
        }
        Ok(())
    }

    /// Our version 1 may yet arrive. Without its record, it is known to have given up its files.
    async fn disown_creation(&self) -> Result<()> {
        if self.creation.proposed.contains(&self.record_path) {
            self.storage().delete(&self.record_path).await?;
        }
        Ok(())
    }

    /// The last proposal was sent, and has lost.
    pub(in crate::engine) fn lose(&mut self, found: &Finding) {
        self.creation.has_lost = !self.creation.proposed.is_empty();
        if found.is_exposed {
            self.expose();
        }
    }

    /// Ends the commit with `error`, provided that no late copy of its version 1 has made a table, or can.
    pub(in crate::engine) async fn give_up(&mut self, error: Error) -> Result<Committed> {
        if !self.creation.has_lost || error.may_have_committed() {
            return Err(error);
        }
        self.table = self.table.clone().without_deadline();
        match self.settle_creation().await {
            Ok(landed) => landed.ok_or(error),
            Err(_) => Err(publish::outcome_unknown(&self.table, self.id, 1, error)),
        }
    }

    async fn settle_creation(&self) -> Result<Option<Committed>> {
        self.disown_creation().await?;
        let (seen, proposed) = (self.observe(None).await?, &self.creation.proposed);
        let Some(landed) = self.landed_late(&seen) else {
            // The commit log may no longer reach back to version 1.
            let first_file = seen.head.map(|head| head.first_data_file(self.storage())).transpose()?.flatten();
            return if first_file.is_some_and(|file| proposed.contains(&file)) { Err(untraceable()) } else { Ok(None) };
        };
        // Without its record, it could still be taken for a stray.
        if let Some(record) = self.record.clone().filter(|_| proposed.contains(&self.record_path)) {
            self.storage().write(&self.record_path, record).await?;
        }
        Ok(Some(landed))
    }

    /// The last proposal has been where a drop or another program's cleanup may have seen it.
    fn expose(&mut self) {
        // A segment that only moves to other field ids is safe in the versions that have it.
        let older = self.transaction.base.iter().flat_map(|base| &base.manifest().indices);
        let older: Vec<Path> = older.filter_map(|segment| sweep::directory_of(self.storage(), segment).ok()).collect();
        self.files.exposed().extend(self.named().filter(|file| !older.contains(file)).cloned());
        self.creation.may_have_been_dropped = true;
    }

    /// The files that the version would name on any head.
    fn named(&self) -> impl Iterator<Item = &Path> {
        self.written.iter().chain([&self.record_path])
    }

    /// The files that the last proposal names.
    pub(super) fn version_files(&self) -> BTreeSet<Path> {
        self.named().chain(&self.rebased_files).cloned().collect()
    }

    /// The last proposal has landed.
    pub(in crate::engine) fn hand_files_over(&self) {
        self.files.hand_over(&self.version_files());
    }

    /// The result of a creation that lost its race, if a late copy of its request has won after the winner's drop.
    pub(in crate::engine) fn landed_late(&self, seen: &Observed) -> Option<Committed> {
        let head = seen.head.as_ref().filter(|_| !self.creation.proposed.is_empty() && seen.lost_file.is_none())?;
        (commit_log::version_of(head.manifest(), self.id) == Some(1)).then(|| {
            self.files.hand_over(&self.creation.proposed);
            Committed { version: 1, snapshot: head.clone(), already_applied: false }
        })
    }
}

/// The file of the transaction `id`, as one on top of `base`.
pub(super) fn record_path(table: &Storage, base: Option<&Snapshot>, id: Uuid) -> Result<Path> {
    table.transaction_path(&transaction_file_name(base.map_or(0, Snapshot::version), id))
}
