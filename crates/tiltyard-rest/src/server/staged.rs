//! The manifests that clients stage and ask the server to publish.
//!
//! A staged file is removed once it is published. For a repeated request to succeed all the same, on any server, a
//! *receipt* is left first, which says that this file became this manifest. Going by size or by the version being
//! there would acknowledge commits that were never made.

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_commit::format::names::{TRANSACTIONS_DIR, VERSIONS_DIR, is_detached, parse_staging_name};
use tiltyard_commit::format::{Manifest, Naming, pb};
use tiltyard_commit::{Error, OperationKind, Storage, Table};

use super::Action;
use super::fault::Fault;
use crate::wire::{CreateVersion, code};

/// Receipts take turns in this many files of a table, so they never pile up.
const RECEIPTS: u64 = 128;

/// How many more bytes one request may have the server read.
pub(super) struct Budget {
    limit: u64,
    spent: AtomicU64,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, spent: AtomicU64::new(0) }
    }

    async fn read(&self, storage: &Storage, path: &Path) -> Result<Option<Bytes>, Fault> {
        let read = async {
            let file = storage.object_store().get(path).await?;
            let size = file.meta.size;
            let fits = self.spent.fetch_add(size, Ordering::Relaxed).saturating_add(size) <= self.limit;
            if fits { file.bytes().await.map(Some) } else { Ok(None) }
        };
        match read.await {
            Ok(Some(bytes)) => Ok(Some(bytes)),
            Ok(None) => Err(Fault::invalid(format_args!("{path} is over a commit's limit of {} bytes", self.limit))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(Error::from(error).into()),
        }
    }
}

/// A valid manifest of the version that it wants to be.
pub(super) struct Staged {
    pub(super) table: Table,
    pub(super) naming: Naming,
    pub(super) version: u64,
    pub(super) bytes: Bytes,
    pub(super) action: Action,
    pub(super) manifest: Manifest,
    pub(super) transaction: Option<pb::Transaction>,
    path: Path,
}

impl Staged {
    pub(super) async fn load(table: Table, request: &CreateVersion, budget: &Budget) -> Result<Self, Fault> {
        let (storage, version) = (table.storage(), request.version);
        let (path, naming) = locate(storage, request)?;
        let bytes = match budget.read(storage, &path).await? {
            Some(bytes) => Some(bytes),
            None => published_from(storage, &path, naming, version, budget).await?,
        };
        let Some(bytes) = bytes else {
            return Err(match table.latest_version().await?.unwrap_or(0) {
                latest if latest + 1 == version => Fault::invalid(format_args!("nothing is staged at {path}")),
                latest => Fault::new(code::CONFLICT, format_args!("the next version is {}, not {version}", latest + 1)),
            });
        };

        let invalid = |reason| Fault::invalid(format_args!("{path} is not a manifest of version {version}: {reason}"));
        if let Some(size) = request.manifest_size.filter(|size| *size != bytes.len() as u64) {
            return Err(invalid(format!("it has {} bytes, but `manifest_size` is {size}", bytes.len())));
        }
        let manifest = Manifest::decode(bytes.clone()).map_err(|error| invalid(error.to_string()))?;
        if manifest.version != version {
            return Err(invalid(format!("it holds version {}", manifest.version)));
        }
        let transaction = transaction(storage, &manifest, budget).await?;
        let operation = transaction.as_ref().and_then(OperationKind::of);
        let action =
            Action::Commit { version, operation, transaction_id: manifest.transaction_id().map(str::to_owned) };
        Ok(Self { table, naming, version, bytes, action, manifest, transaction, path })
    }

    /// Replaces the staged file, which has been published, with a receipt. If that fails, cleanup removes it later.
    pub(super) async fn retire(&self, may_be_repeated: bool) {
        let storage = self.table.storage();
        if !may_be_repeated {
            return storage.discard(slice::from_ref(&self.path)).await;
        }
        let written =
            async { storage.write(&receipt_path(storage, self.version)?, receipt(&self.path, &self.bytes)).await };
        match written.await {
            Ok(_) => storage.discard(slice::from_ref(&self.path)).await,
            Err(error) => tracing::warn!(%error, path = %self.path, "a staged manifest was left for cleanup"),
        }
    }
}

/// The server reads and removes this file with its own credentials, so it must be a staging name in the table.
fn locate(storage: &Storage, request: &CreateVersion) -> Result<(Path, Naming), Fault> {
    let CreateVersion { version, manifest_path, naming_scheme, .. } = request;
    if *version == 0 || is_detached(*version) {
        return Err(Fault::invalid(format_args!("{version} is not a version of a table's history")));
    }
    let directory = storage.path(VERSIONS_DIR)?;
    let name = manifest_path.strip_prefix(&format!("{directory}/")).unwrap_or_default();
    let Some((naming, _)) = parse_staging_name(name).filter(|(_, staged)| staged == version) else {
        let slot = storage.manifest_path(Naming::V2, *version);
        return Err(Fault::invalid(format_args!(
            "`manifest_path` must be a staging name in the table's own folder, like {slot}-UUID, not {manifest_path:?}"
        )));
    };
    match naming_scheme {
        Some(scheme) if !scheme.eq_ignore_ascii_case(&format!("{naming:?}")) => {
            Err(Fault::invalid(format_args!("`naming_scheme` is {scheme:?}, but {name} is a {naming:?} name")))
        }
        _ => Ok((storage.path(&format!("{VERSIONS_DIR}/{name}"))?, naming)),
    }
}

async fn transaction(
    storage: &Storage,
    manifest: &Manifest,
    budget: &Budget,
) -> Result<Option<pb::Transaction>, Fault> {
    let file = &manifest.transaction_file;
    let record = match (&manifest.inline_transaction, storage.path(&format!("{TRANSACTIONS_DIR}/{file}"))) {
        (Some(inline), _) => Some(inline.clone()),
        (None, Ok(path)) if !file.is_empty() => budget.read(storage, &path).await?,
        (None, _) => None,
    };
    Ok(record.and_then(|bytes| pb::Transaction::decode(bytes).ok()))
}

/// The version's manifest, if a receipt says that it was staged at `staged`.
async fn published_from(
    storage: &Storage,
    staged: &Path,
    naming: Naming,
    version: u64,
    budget: &Budget,
) -> Result<Option<Bytes>, Fault> {
    let Some(found) = budget.read(storage, &receipt_path(storage, version)?).await? else { return Ok(None) };
    let manifest = budget.read(storage, &storage.manifest_path(naming, version)).await?;
    Ok(manifest.filter(|manifest| receipt(staged, manifest) == found))
}

fn receipt_path(storage: &Storage, version: u64) -> tiltyard_commit::Result<Path> {
    storage.path(&format!("_tiltyard/receipts/{}", version % RECEIPTS))
}

fn receipt(staged: &Path, manifest: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&Sha256::new().chain_update(staged.as_ref()).chain_update(manifest).finalize())
}
