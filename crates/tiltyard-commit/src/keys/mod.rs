//! Idempotency keys and sequence numbers. They are table metadata, so a restore by any program rewinds them.
//!
//! | Key | Value |
//! |-|-|
//! | `tiltyard.keys` | `digest:version` of the latest keys, oldest first |
//! | `tiltyard.key_archive` | `root:version`: the [`archive`] that has every key up to that version |
//! | `tiltyard.sequence.<application>` | `number:version` |

pub(crate) mod archive;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use object_store::path::Path;
use sha2::Sha256;
use tiltyard_format::Manifest;
use uuid::Uuid;

use self::archive::{Archive, Digest};
use crate::commit_log::{append, entries};
use crate::protocol::decide::Applied;
use crate::{CommitOptions, Error, Result, Storage};

const KEYS: &str = "tiltyard.keys";
const ARCHIVE: &str = "tiltyard.key_archive";
const SEQUENCE: &str = "tiltyard.sequence.";

/// How many of its latest idempotency keys a table has in each manifest. All earlier ones are in files of their own.
pub const REMEMBERED_KEYS: usize = 1024;

/// Keys are archived in batches, and well before they leave the manifest: release 0.1 pushes them out unarchived.
const MAX_UNARCHIVED: usize = REMEMBERED_KEYS / 2;

/// Whether this module owns the table metadata key.
pub(crate) fn owns(key: &str) -> bool {
    matches!(key, KEYS | ARCHIVE) || key.starts_with(SEQUENCE)
}

/// 120 bits of the key's SHA-256, so that keys of any length and content take the same room.
pub(crate) fn digest(key: impl AsRef<[u8]>) -> Digest {
    let whole = <Sha256 as sha2::Digest>::digest(key);
    std::array::from_fn(|position| whole[position])
}

fn digests(options: &CommitOptions) -> impl Iterator<Item = Digest> {
    options.keys.iter().map(digest).chain(options.key_digests.iter().copied())
}

/// What the manifest alone says, which is all but the keys that have left it.
pub(crate) fn recently_applied(manifest: &Manifest, options: &CommitOptions) -> Result<Applied> {
    with_sequences(recent_versions(manifest, options)?.into_values().collect(), manifest, options)
}

/// Each key of `options`, with its version if the manifest lists it.
fn recent_versions(manifest: &Manifest, options: &CommitOptions) -> Result<BTreeMap<Digest, Option<u64>>> {
    let wanted: BTreeMap<String, Digest> = digests(options).map(|key| (URL_SAFE_NO_PAD.encode(key), key)).collect();
    let mut versions: BTreeMap<_, _> = wanted.values().map(|key| (*key, None)).collect();
    for entry in entries(manifest, KEYS).take_while(|_| !wanted.is_empty()) {
        if let Some((key, version)) = entry.split_once(':')
            && let Some(key) = wanted.get(key)
        {
            versions.insert(*key, Some(version.parse().map_err(|_| malformed(KEYS))?));
        }
    }
    Ok(versions)
}

fn with_sequences(mut versions: Vec<Option<u64>>, manifest: &Manifest, options: &CommitOptions) -> Result<Applied> {
    for (application, number) in &options.sequences {
        let reached = sequence(manifest, application)?.filter(|(reached, _)| reached >= number);
        versions.push(reached.map(|(_, version)| version));
    }
    Ok(match versions.iter().flatten().max() {
        None => Applied::None,
        Some(&latest) if versions.contains(&None) => Applied::Some(latest),
        Some(&latest) => Applied::All(latest),
    })
}

/// An application's highest sequence number, and the version that committed it.
pub(crate) fn sequence(manifest: &Manifest, application: &str) -> Result<Option<(u64, u64)>> {
    pair(manifest, &format!("{SEQUENCE}{application}"))
}

/// The root of the version's archive, and the version up to which that has the keys.
pub(crate) fn archived(manifest: &Manifest) -> Result<Option<(Uuid, u64)>> {
    pair(manifest, ARCHIVE)
}

fn pair<T: std::str::FromStr>(manifest: &Manifest, key: &str) -> Result<Option<(T, u64)>> {
    let parse = |value: &String| {
        let (first, version) = value.split_once(':')?;
        Some((first.parse().ok()?, version.parse().ok()?))
    };
    manifest.table_metadata.get(key).map(|value| parse(value).ok_or_else(|| malformed(key))).transpose()
}

/// The keys in the manifest that versions after `version` applied, newest first.
fn recent_after(manifest: &Manifest, version: u64) -> Result<Vec<(&str, u64)>> {
    let mut found = Vec::new();
    for entry in entries(manifest, KEYS).rev() {
        let (key, applied) = entry.split_once(':').ok_or_else(|| malformed(KEYS))?;
        match applied.parse().map_err(|_| malformed(KEYS))? {
            applied if applied > version => found.push((key, applied)),
            _ => break,
        }
    }
    Ok(found)
}

fn decoded(key: &str) -> Result<Digest> {
    URL_SAFE_NO_PAD.decode(key).ok().and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| malformed(KEYS))
}

/// The keys and sequence numbers of the commit that made `manifest`.
pub(crate) fn terms_of(manifest: &Manifest) -> Result<CommitOptions> {
    let own = recent_after(manifest, manifest.version.saturating_sub(1))?;
    let key_digests = own.into_iter().map(|(key, _)| decoded(key)).collect::<Result<_>>()?;
    let mut options = CommitOptions { key_digests, ..CommitOptions::default() };
    for application in manifest.table_metadata.keys().filter_map(|key| key.strip_prefix(SEQUENCE)) {
        let own = sequence(manifest, application)?.filter(|(_, version)| *version == manifest.version);
        options.sequences.extend(own.map(|(number, _)| (application.to_owned(), number)));
    }
    Ok(options)
}

/// Makes the keys and sequence numbers that `manifest` lists count as applied by `version`, for a copy of the table.
/// Which keys are yet to be archived goes by their versions.
pub(crate) fn renumber(manifest: &mut Manifest, version: u64) -> Result<()> {
    let root = archived(manifest)?;
    for (_, list) in manifest.table_metadata.iter_mut().filter(|(key, _)| owns(key)) {
        let firsts = list.split_ascii_whitespace().filter_map(|entry| entry.split(':').next());
        *list = firsts.map(|first| format!("{first}:{version}")).collect::<Vec<_>>().join(" ");
    }
    manifest.table_metadata.extend(root.map(|(root, _)| (ARCHIVE.into(), format!("{root}:{}", version - 1))));
    Ok(())
}

impl Archive {
    /// How many of the keys and sequence numbers of `options` a version has.
    pub(crate) async fn applied(
        &self,
        table: &Storage,
        manifest: &Manifest,
        options: &CommitOptions,
    ) -> Result<Applied> {
        let mut versions = recent_versions(manifest, options)?;
        let unseen: Vec<Digest> = versions.iter().filter(|(_, found)| found.is_none()).map(|(key, _)| *key).collect();
        let older = self.find_in(table, manifest, unseen).await?;
        versions.extend(older.into_iter().map(|(key, version)| (key, Some(version))));
        with_sequences(versions.into_values().collect(), manifest, options)
    }

    /// Those of `keys` that a version has in its archive.
    pub(crate) async fn find_in(
        &self,
        table: &Storage,
        manifest: &Manifest,
        keys: Vec<Digest>,
    ) -> Result<Vec<(Digest, u64)>> {
        match if keys.is_empty() { None } else { archived(manifest)? } {
            Some((root, _)) => self.find(table, manifest, root, keys).await,
            None => Ok(Vec::new()),
        }
    }

    /// The keys of the commit that made `manifest` that went straight to the archive.
    pub(crate) async fn unlisted_of(&self, table: &Storage, manifest: &Manifest) -> Result<Vec<Digest>> {
        match archived(manifest)?.filter(|(_, through)| *through == manifest.version.saturating_sub(1)) {
            Some((root, _)) => self.own_keys(table, manifest, root).await,
            None => Ok(Vec::new()),
        }
    }

    /// Enters the keys and sequence numbers of the commit that makes `manifest`. The `unlisted` keys go straight to the
    /// archive. Returns the files that the version then needs.
    pub(crate) async fn record(
        &self,
        table: &Storage,
        manifest: &mut Manifest,
        options: &CommitOptions,
        unlisted: &[Digest],
    ) -> Result<Vec<(Path, Bytes)>> {
        let (version, mut files) = (manifest.version, Vec::new());
        let mut new: Vec<String> =
            digests(options).map(|key| format!("{}:{version}", URL_SAFE_NO_PAD.encode(key))).collect();
        // So many do not fit into the manifest.
        let unlisted: Vec<Digest> =
            digests(options).filter(|_| new.len() > REMEMBERED_KEYS).chain(unlisted.iter().copied()).collect();
        if !new.is_empty() || !unlisted.is_empty() {
            let (root, through) = archived(manifest)?.unzip();
            let waiting = recent_after(manifest, through.unwrap_or(0))?;
            if !unlisted.is_empty() || !waiting.is_empty() && waiting.len() + new.len() > MAX_UNARCHIVED {
                let waiting = waiting.into_iter().map(|(key, version)| Ok((decoded(key)?, version)));
                let keys = waiting.chain(unlisted.iter().map(|key| Ok((*key, version)))).collect::<Result<_>>()?;
                let root = self.insert(table, manifest, root, 0, keys, &mut files).await?;
                manifest.table_metadata.insert(ARCHIVE.into(), format!("{root}:{}", version - 1));
            }
        }
        new.truncate(REMEMBERED_KEYS);
        append(manifest, KEYS, new, REMEMBERED_KEYS);
        for (application, number) in &options.sequences {
            // A repair enters numbers that another line of versions has committed.
            if sequence(manifest, application)?.is_none_or(|(reached, _)| reached <= *number) {
                manifest.table_metadata.insert(format!("{SEQUENCE}{application}"), format!("{number}:{version}"));
            }
        }
        Ok(files)
    }
}

fn malformed(key: &str) -> Error {
    Error::corrupt(format_args!("table metadata {key:?}"), "its value is malformed")
}
