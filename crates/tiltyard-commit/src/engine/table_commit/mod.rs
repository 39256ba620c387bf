//! One table's part in a commit: what it knows of the head, and the version that it proposes on that.

mod files;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::PutPayload;
use object_store::path::Path;
use prost::Message;
use tiltyard_format::names::{DETACHED_BIT, is_detached};
use tiltyard_format::pb::transaction::Operation as Recorded;
use tiltyard_format::{Index, Manifest, Naming, WRITER_NAME, flags, pb};
use uuid::Uuid;

use self::files::record_path;
use super::creation::{Creation, change_for};
use super::displaced::JointTerms;
use super::manifest::apply::{apply, edit, keep_high_water_marks};
use super::manifest::upgrade::upgraded;
use super::manifest::{record, validate};
use super::{StagedFiles, Staging, publish, replay, sweep};
use crate::author::AUTHOR;
use crate::commit_log::{LogEntry, fingerprint};
use crate::conflict::Rebase;
use crate::conflict::deletions::{Deletions, Merged};
use crate::head::{Observed, Purpose};
use crate::keys::archive::Digest;
use crate::protocol::decide::Applied;
use crate::storage::PARALLEL_READS;
use crate::storage::layout::MAX_STAGED_AGE;
use crate::table::{ancestry, retention};
use crate::transaction::operation::Change;
use crate::{
    Alteration, CommitOptions, Committed, Error, Intent, Note, Proposal, Result, Snapshot, Storage, Summary, Table,
    Transaction, commit_log, keys, partitioned,
};

/// Lance does not put a larger transaction inside the manifest either.
const MAX_INLINE_TRANSACTION: usize = 20 << 20;

pub(super) struct TableCommit {
    pub(super) table: Table,
    pub(super) transaction: Transaction,
    id: Uuid,
    staged_at: SystemTime,
    rebase: Option<Rebase>,
    creation: Creation,
    /// A version that has none of the commit's keys and sequence numbers.
    lacks_keys: OnceLock<Snapshot>,
    deletions: Deletions,
    record_path: Path,
    /// What the transaction's file holds, or will once the first round of requests is over.
    record: Option<Bytes>,
    /// The version being restored, which is pinned.
    restored: Option<Snapshot>,
    reserved: Range<u64>,
    files: StagedFiles,
    /// The data files and index directories that the operation brings.
    written: BTreeSet<Path>,
    /// The files that depend on the head: deletion files, and the archive of keys.
    rebased_files: Vec<Path>,
}

impl TableCommit {
    pub(super) fn new(staging: &Staging, mut transaction: Transaction, id: Uuid, is_joint: bool) -> Result<Self> {
        let (table, none) = (staging.table.clone(), CommitOptions::default());
        if transaction.options == none {
            transaction.options = staging.options.clone();
        } else if staging.options != none && staging.options != transaction.options {
            return Err(Error::invalid_input("a transaction has other options than its table's staging"));
        }
        validate::transaction(&table, &transaction)?;
        if let Some(author) = table.author.as_deref().filter(|_| transaction.finishes.is_none()) {
            transaction.options.properties.entry(AUTHOR.into()).or_insert_with(|| author.into());
        }
        if transaction.finishes.is_none() {
            Summary::note_in(&mut transaction);
        }
        if is_joint {
            JointTerms::note_in(&mut transaction);
        }
        let (storage, base) = (table.storage(), transaction.base.clone());
        let now = storage.env().clock().now();
        let mut part = Self {
            id,
            staged_at: transaction.staged_at.into_iter().chain(staging.files.oldest()).fold(now, SystemTime::min),
            deletions: Deletions::new(transaction.files.clone()),
            record_path: record_path(storage, base.as_ref(), id)?,
            rebase: base.map(Rebase::new),
            creation: Creation::default(),
            lacks_keys: staging.lacks_keys.clone(),
            record: None,
            restored: match &transaction.operation.0 {
                Change::Restore { instead, .. } => instead.as_ref().map(|(manifest, _)| manifest.clone()),
                _ => None,
            },
            reserved: staging.reserved.clone(),
            files: staging.files.clone(),
            written: sweep::named_by(storage, &transaction.operation.0)?,
            rebased_files: Vec::new(),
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
        let record = self.record.iter().map(|record| self.register_record(record.clone()));
        let files = self.transaction.attachments.iter().cloned().chain(record).collect();
        let (admitted, uploaded, ()) =
            futures::join!(self.table.admit(intent), upload(self.storage(), files), self.look_up_keys());
        admitted.and(uploaded)
    }

    /// The head is most likely the base, or shares its archive of keys. An error comes again if it matters.
    async fn look_up_keys(&self) {
        let Some(base) = self.transaction.base.as_ref().filter(|base| self.may_have_keys(base)) else { return };
        let applied = self.table.archive.applied(self.storage(), base.manifest(), &self.transaction.options).await;
        if matches!(applied, Ok(Applied::None)) {
            self.lacks_keys.get_or_init(|| base.clone());
        }
    }

    /// Whether it takes a look-up to tell that `version` has none of the commit's keys and sequence numbers.
    pub(super) fn may_have_keys(&self, version: &Snapshot) -> bool {
        self.transaction.options.runs_once() && !self.lacks_keys.get().is_some_and(|it| it.is_same_commit(version))
    }

    fn register_record(&self, record: Bytes) -> (Path, Bytes) {
        self.files.add(self.record_path.clone());
        (self.record_path.clone(), record)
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
        let decided = self.table.observe_decided().await?;
        // Only a writer's look tells a stray that is on its own from a table.
        if base.is_none() && decided.head.is_some() {
            return self.table.observe(decided.head, Purpose::Race).await;
        }
        Ok(decided)
    }

    /// Checks that `head` is of the transaction's table, and can be built on.
    pub(super) async fn terms_on<'a>(&'a self, head: Option<&'a Snapshot>) -> Result<replay::Terms<'a>> {
        if let Some(rebase) = &self.rebase {
            ancestry::check_same_table(self.storage(), &rebase.reached, head.ok_or_else(|| self.table.not_found())?)
                .await?;
        }
        if let Some(head) = head {
            self.table.check_writable(head)?;
            self.table.check_store(head).await?;
        }
        Ok((&self.table, &self.transaction.options, head))
    }

    /// Checks for conflicts, writes what the new version needs, and proposes it. The snapshot is what it would be.
    /// A partition is stamped with the version that its `anchor` gets.
    pub(super) async fn propose(
        &mut self,
        head: Option<&Snapshot>,
        anchor: Option<u64>,
    ) -> Result<(Proposal, Snapshot)> {
        let storage = self.storage().clone();
        self.check_terms(head)?;
        let unique = self.check_unique(head).await?;
        if let (Some(rebase), Some(head)) = (&mut self.rebase, head) {
            rebase.advance(&storage, head, &self.transaction.operation.0, &mut self.deletions).await?;
        }
        if let (Change::Restore { version, .. }, None) = (&self.transaction.operation.0, &self.restored) {
            self.restored = Some(self.pin(*version).await?);
        }

        self.secure_files(head).await?;

        let change = change_for(&storage, &self.transaction.operation.0, head)?;
        let before = self.starting_point(&change, head).await?;
        let merged = match &*change {
            Change::Delete { rows, .. } | Change::Update { rows, .. } | Change::Alter(Alteration { rows, .. }) => {
                self.deletions.merge(&storage, &before, rows).await?
            }
            _ => Merged::default(),
        };
        let mut manifest = before.clone();
        let base = self.transaction.base.as_ref().map(Snapshot::manifest);
        apply(
            &change,
            &mut manifest,
            base,
            &merged.fragments,
            self.reserved.clone(),
            head.map_or(0, Snapshot::version) + 1,
        )?;
        if let Some(original) = &self.transaction.copy_of {
            manifest = (**original).clone();
            head.inspect(|head| keep_high_water_marks(&mut manifest, head.manifest()));
        }
        let record = self.encode(record::once_applied(&change, &before, &manifest, &merged.fragments)?);
        self.keep_books(&mut manifest, head).await?;
        self.table.remember_store(&mut manifest).await?;
        anchor.inspect(|anchor| partitioned::set_stamp(&mut manifest, head.map(Snapshot::manifest), *anchor));
        self.stamp(&mut manifest, head, &change, &record)?;
        let archived = self.table.archive.record(&storage, &mut manifest, &self.transaction.options, &unique).await?;

        self.rebased_files = merged.paths.into_iter().chain(archived.iter().map(|(path, _)| path.clone())).collect();
        self.rebased_files.iter().for_each(|path| self.files.add(path.clone()));
        let mut uploads = [merged.uploads, archived].concat();
        if self.record.replace(record.clone()).as_ref() != Some(&record) {
            uploads.push(self.register_record(record));
        }
        upload(&storage, uploads).await?;
        if head.is_none() {
            self.creation.proposed.extend(self.version_files());
        }

        let naming = head.map_or(Naming::V2, Snapshot::naming);
        let (pieces, manifest) = manifest.into_stored()?;
        let mut proposal = Proposal::new(&storage, naming, manifest.version, PutPayload::from_iter(pieces));
        let snapshot = Snapshot::proposed(&storage, naming, manifest, proposal.size());
        proposal.note = Note::of(&snapshot, &self.transaction.options.tag, &self.transaction.options.properties);
        Ok((proposal, snapshot))
    }

    fn check_terms(&self, head: Option<&Snapshot>) -> Result<()> {
        replay::check_expected(&self.table, &self.transaction.options, head)?;
        if self.storage().env().clock().now().duration_since(self.staged_at).is_ok_and(|age| age > MAX_STAGED_AGE) {
            return Err(Error::invalid_input(
                "the transaction's files were written more than 6 days ago, so cleanup may remove them: write them again",
            ));
        }
        Ok(())
    }

    /// What stands for the transaction's unique files in the archive of keys, unless `head` has one of them.
    async fn check_unique(&self, head: Option<&Snapshot>) -> Result<Vec<Digest>> {
        // No key is like these, since none is other than UTF-8.
        let digest = |file: &String| keys::digest([b"\xff", file.as_bytes()].concat());
        let unique: Vec<Digest> = self.transaction.unique.iter().map(digest).collect();
        let Some(head) = head else { return Ok(unique) };
        match self.table.archive.find_in(self.storage(), head.manifest(), unique.clone()).await?.first() {
            Some((_, version)) => Err(Error::invalid_input(format!(
                "version {version} of {} has committed these fragments already, so nothing was changed",
                self.storage()
            ))),
            None => Ok(unique),
        }
    }

    /// The manifest that `change` edits.
    async fn starting_point(&self, change: &Change, head: Option<&Snapshot>) -> Result<Manifest> {
        let files = &*self.transaction.files;
        let dropped = |segment: &Index| matches!(change, Change::CreateIndex(update) if update.removes(segment));
        match (change, head, &self.restored) {
            (Change::Overwrite { schema, file_version, stable_row_ids, .. }, None, _) => {
                let mut manifest = Manifest::new(schema.clone(), file_version);
                manifest.reader_flags = if *stable_row_ids { flags::STABLE_ROW_IDS } else { 0 };
                Ok(manifest)
            }
            (_, None, _) => Err(self.table.not_found()),
            (Change::Overwrite { .. }, Some(head), _) => Ok(head.manifest().clone()),
            (_, Some(head), None) => upgraded(self.storage(), head, files, dropped).await,
            (_, Some(head), Some(restored)) => {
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
        if let Some(key) = entries.keys().find(|key| commit_log::owns(key) || keys::owns(key)) {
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
            let (fingerprint, finishes) = (fingerprint(self.id), self.transaction.finishes.map(fingerprint));
            let entry = LogEntry { version: manifest.version, kind: Some(change.kind()), fingerprint, finishes };
            commit_log::record(manifest, entry, head.and_then(Snapshot::e_tag), env.uuid());
            if self.table.has_catalog_store() {
                commit_log::mark_decided(manifest);
            }
        }
        manifest.timestamp = Some(env.clock().now());
        let version = env!("CARGO_PKG_VERSION").into();
        manifest.writer = Some(pb::WriterVersion { library: WRITER_NAME.into(), version, ..Default::default() });
        manifest.transaction_file = self.record_path.filename().unwrap_or_default().to_owned();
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

    async fn pin(&self, version: u64) -> Result<Snapshot> {
        let (snapshot, pin) = retention::pin(&self.table, version).await?;
        self.files.add(pin);
        Ok(snapshot)
    }

    /// A detached version has a random number, so there is no other writer to beat.
    pub(super) async fn detach(&mut self) -> Result<Committed> {
        let base = self.transaction.base.clone().ok_or_else(|| self.table.not_found())?;
        if partitioned::is_anchor(base.manifest()) {
            return Err(Error::unsupported("a partitioned table has no detached versions"));
        }
        if base.naming() != Naming::V2 {
            return Err(Error::unsupported(
                "Lance cannot open a table that has V1 manifest names and a detached version",
            ));
        }
        self.prepare(Intent::Maintain).await?;
        self.terms_on(Some(&self.pin(base.version()).await?)).await?;
        let (proposal, snapshot) = self.propose(Some(&base), None).await?;
        match self.storage().fill(&proposal.path, &proposal.payload).await {
            Ok(_) => Ok(Committed { version: proposal.version, snapshot, already_applied: false }),
            Err(cause) => Err(publish::outcome_unknown(&self.table, self.id, proposal.version, cause)),
        }
    }
}

/// Waits for every write even if one fails, so that none lands after the files have been tidied away.
async fn upload(storage: &Storage, files: Vec<(Path, Bytes)>) -> Result<()> {
    let writes: Vec<_> =
        files.into_iter().map(|(path, bytes)| async move { storage.write(&path, bytes).await.map(drop) }).collect();
    stream::iter(writes).buffer_unordered(PARALLEL_READS).fold(Ok(()), |all, one| async { all.and(one) }).await
}
