//! One table's part in a commit: what it knows of the head, and the files it has written.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::PutPayload;
use object_store::path::Path;
use prost::Message;
use tiltyard_format::names::{DETACHED_BIT, is_detached, transaction_file_name};
use tiltyard_format::pb::transaction::Operation as Recorded;
use tiltyard_format::{Index, Manifest, Naming, WRITER_NAME, pb};
use uuid::Uuid;

use super::apply::{apply, edit, keep_high_water_marks};
use super::deletions::{Deletions, Merged};
use super::upgrade::upgraded;
use super::{record, validate};
use crate::conflict::Rebase;
use crate::history::PARALLEL_READS;
use crate::layout::MAX_STAGED_AGE;
use crate::maintenance::fence::Pin;
use crate::observe::{Observed, Purpose};
use crate::operation::{Change, IfExists};
use crate::state::{self, Applied};
use crate::{Conflict, Error, Intent, Proposal, Result, Snapshot, Storage, Subject, Table, Transaction};

/// Lance does not put a larger transaction inside the manifest either.
const MAX_INLINE_TRANSACTION: usize = 20 << 20;

pub(super) struct Part {
    pub(super) table: Table,
    pub(super) transaction: Transaction,
    id: Uuid,
    staged_at: SystemTime,
    rebase: Option<Rebase>,
    deletions: Deletions,
    record_name: String,
    /// What the transaction's file holds, or will once the first round of requests is over.
    record: Option<Bytes>,
    /// The version being restored, and what keeps cleanup away from it.
    restored: Option<(Snapshot, Pin)>,
    /// Every deletion file of any attempt, and those that the latest attempt names.
    written: BTreeSet<Path>,
    needed: Vec<Path>,
}

impl Part {
    pub(super) fn new(table: Table, transaction: Transaction, id: Uuid) -> Result<Self> {
        validate::transaction(&table, &transaction)?;
        let base = transaction.base.clone();
        let mut part = Self {
            id,
            staged_at: transaction.staged_at.unwrap_or_else(|| table.storage().env().clock().now()),
            deletions: Deletions::new(transaction.files.clone()),
            record_name: transaction_file_name(base.as_ref().map_or(0, Snapshot::version), id),
            rebase: base.map(Rebase::new),
            record: None,
            restored: None,
            written: BTreeSet::new(),
            needed: Vec::new(),
            table,
            transaction,
        };
        part.record = record::in_advance(&part.transaction.operation.0)?.map(|record| part.encode(Some(record)));
        Ok(part)
    }

    pub(super) fn storage(&self) -> &Storage {
        self.table.storage()
    }

    /// Everything that does not depend on the head, side by side.
    pub(super) async fn prepare(&self, intent: Intent) -> Result<()> {
        let mut files = self.transaction.attachments.clone();
        if let Some(record) = &self.record {
            files.push((self.storage().transaction_path(&self.record_name)?, record.clone()));
        }
        let (admitted, uploaded) =
            futures::join!(self.table.handler().admit(self.storage(), intent), upload(self.storage(), files));
        admitted.and(uploaded)
    }

    /// Looks for the head. `guess` is the latest version that this commit has come across.
    pub(super) async fn observe(&self, guess: Option<Snapshot>) -> Result<Observed> {
        let base = self.transaction.base.as_ref();
        let read_version = base.map_or(u64::MAX, Snapshot::version);
        let guess = guess.or_else(|| self.table.last_head().filter(|head| head.version() >= read_version));
        // A version that only the manifest store knows of costs no more than a lost race, which puts it in place.
        if base.is_some() || self.table.handler().store_handler().is_none() {
            let observed = self.table.observe(guess.or(base.cloned()), Purpose::Race).await?;
            let behind = observed.head.as_ref().is_none_or(|head| head.version() < read_version);
            if !behind || self.table.handler().store_handler().is_none() {
                return Ok(observed);
            }
        }
        self.table.observe_decided().await
    }

    /// Checks that `head` is of the transaction's table, and tells how much of the transaction it has already.
    pub(super) async fn recognize(&self, head: Option<&Snapshot>) -> Result<Applied> {
        let Some(head) = head else {
            return if self.rebase.is_some() { Err(self.table.not_found()) } else { Ok(Applied::None) };
        };
        if let Some(rebase) = &self.rebase {
            rebase.check_same_table(self.storage(), head).await?;
        }
        self.table.check_writable(head)?;
        state::applied(head.manifest(), &self.transaction.options)
    }

    /// Checks for conflicts, writes what the new version needs, and proposes it. The snapshot is what it would be.
    pub(super) async fn propose(&mut self, head: Option<&Snapshot>) -> Result<(Proposal, Snapshot)> {
        let storage = self.storage().clone();
        self.check_terms(head)?;
        if let (Some(rebase), Some(head)) = (&mut self.rebase, head) {
            rebase.advance(&storage, head, &self.transaction.operation.0, &mut self.deletions).await?;
        }
        if let (Change::Restore { version }, None) = (&self.transaction.operation.0, &self.restored) {
            self.restored = Some(Pin::hold(&self.table, *version).await?);
        }

        let change = change_for(&storage, &self.transaction.operation.0, head)?;
        let before = self.starting_point(&change, head).await?;
        let merged = match &*change {
            Change::Delete { rows, .. } | Change::Update { rows, .. } => {
                self.deletions.merge(&storage, &before, rows).await?
            }
            _ => Merged::default(),
        };
        let mut manifest = before.clone();
        apply(&change, &mut manifest, self.transaction.base.as_ref().map(Snapshot::manifest), &merged.fragments)?;
        let record = self.encode(record::once_applied(&change, &before, &manifest, &merged.fragments)?);
        self.keep_books(&mut manifest, head).await?;
        self.stamp(&mut manifest, head, &change, &record)?;

        let mut uploads = merged.uploads;
        if self.record.replace(record.clone()).as_ref() != Some(&record) {
            uploads.push((storage.transaction_path(&self.record_name)?, record));
        }
        self.written.extend(merged.paths.iter().cloned());
        self.needed = merged.paths;
        upload(&storage, uploads).await?;

        let naming = head.map_or(Naming::V2, Snapshot::naming);
        let (pieces, manifest) = manifest.into_stored()?;
        let proposal = Proposal::new(&storage, naming, manifest.version, PutPayload::from_iter(pieces));
        let snapshot = Snapshot::proposed(&proposal, manifest);
        Ok((proposal, snapshot))
    }

    fn check_terms(&self, head: Option<&Snapshot>) -> Result<()> {
        let latest = head.map_or(0, Snapshot::version);
        if let Some(expected) = self.transaction.options.expected_version.filter(|expected| *expected != latest) {
            let reason = format!("the commit expects version {expected}, and the latest is {latest}");
            return Err(Conflict::incompatible(self.storage(), latest, reason).into());
        }
        if self.storage().env().clock().now().duration_since(self.staged_at).is_ok_and(|age| age > MAX_STAGED_AGE) {
            return Err(Error::invalid_input(
                "the transaction's files were written more than 6 days ago, so cleanup may remove them: write them again",
            ));
        }
        Ok(())
    }

    /// The manifest that `change` edits.
    async fn starting_point(&self, change: &Change, head: Option<&Snapshot>) -> Result<Manifest> {
        let files = &*self.transaction.files;
        let dropped = |segment: &Index| matches!(change, Change::CreateIndex(update) if update.removes(segment));
        match (change, head, &self.restored) {
            (Change::Overwrite { schema, file_version, .. }, None, _) => {
                Ok(Manifest::new(schema.clone(), file_version))
            }
            (_, None, _) => Err(self.table.not_found()),
            (Change::Overwrite { .. }, Some(head), _) => Ok(head.manifest().clone()),
            (_, Some(head), None) => upgraded(self.storage(), head, files, dropped).await,
            (_, Some(head), Some((restored, _))) => {
                self.table.check_writable(restored)?;
                if is_detached(restored.version()) {
                    // Its fragment ids may have been handed out again since.
                    return Err(Error::invalid_input("a detached version cannot be restored"));
                }
                let mut manifest = upgraded(self.storage(), restored, files, dropped).await?;
                keep_high_water_marks(&mut manifest, head.manifest());
                Ok(manifest)
            }
        }
    }

    async fn keep_books(&self, manifest: &mut Manifest, head: Option<&Snapshot>) -> Result<()> {
        let Some(bookkeeper) = &self.transaction.bookkeeper else { return Ok(()) };
        let entries = bookkeeper.entries(head).await?;
        if let Some(key) = entries.keys().find(|key| state::owns(key)) {
            return Err(Error::invalid_input(format!("the table metadata key {key:?} is reserved")));
        }
        edit(&mut manifest.table_metadata, &entries);
        Ok(())
    }

    fn stamp(&self, manifest: &mut Manifest, head: Option<&Snapshot>, change: &Change, record: &Bytes) -> Result<()> {
        let env = self.storage().env();
        if self.transaction.options.detached {
            manifest.version = env.random() | DETACHED_BIT;
        } else {
            manifest.version = head.map_or(0, Snapshot::version) + 1;
            if is_detached(manifest.version) {
                return Err(Error::unsupported(format!("{} has used up its version numbers", self.storage())));
            }
            state::record(manifest, self.id, change.kind(), &self.transaction.options, env.uuid());
        }
        manifest.timestamp = Some(env.clock().now());
        let version = env!("CARGO_PKG_VERSION").into();
        manifest.writer = Some(pb::WriterVersion { library: WRITER_NAME.into(), version, ..Default::default() });
        manifest.transaction_file.clone_from(&self.record_name);
        manifest.inline_transaction = (record.len() <= MAX_INLINE_TRANSACTION).then(|| record.clone());
        Ok(())
    }

    fn encode(&self, operation: Option<Recorded>) -> Bytes {
        let record = pb::Transaction {
            read_version: self.transaction.base.as_ref().map_or(0, Snapshot::version),
            uuid: self.id.to_string(),
            tag: self.transaction.options.tag.clone(),
            transaction_properties: self.transaction.options.properties.clone(),
            operation,
        };
        record.encode_to_vec().into()
    }

    /// Removes what no version needs. Only for a commit whose outcome is known.
    pub(super) async fn tidy(mut self, landed: bool) {
        if landed {
            self.written.retain(|path| !self.needed.contains(path));
        } else if self.record.is_some() {
            self.written.extend(self.storage().transaction_path(&self.record_name));
        }
        let unused: Vec<Path> = std::mem::take(&mut self.written).into_iter().collect();
        self.storage().discard(&unused).await;
        if let Some((_, pin)) = self.restored {
            pin.release().await;
        }
    }
}

/// What a creation turns into when the table exists.
fn change_for<'a>(table: &Storage, change: &'a Change, head: Option<&Snapshot>) -> Result<Cow<'a, Change>> {
    let (Change::Overwrite { schema, file_version, fragments, if_exists }, Some(head)) = (change, head) else {
        return Ok(Cow::Borrowed(change));
    };
    let existing = head.manifest();
    match if_exists {
        IfExists::Replace => Ok(Cow::Borrowed(change)),
        IfExists::Fail => Err(Error::already_exists(Subject::Table, table)),
        IfExists::Append if existing.schema.fields == schema.fields && existing.file_version()? == *file_version => {
            Ok(Cow::Owned(Change::Append { fragments: fragments.clone() }))
        }
        IfExists::Append => {
            Err(Conflict::retryable(table, head.version(), "the table was created with another schema").into())
        }
    }
}

/// Waits for every write even if one fails, so that none lands after the files have been tidied away.
async fn upload(storage: &Storage, files: Vec<(Path, Bytes)>) -> Result<()> {
    let writes: Vec<_> =
        files.into_iter().map(|(path, bytes)| async move { storage.write(&path, bytes).await.map(drop) }).collect();
    stream::iter(writes).buffer_unordered(PARALLEL_READS).fold(Ok(()), |all, one| async { all.and(one) }).await
}
