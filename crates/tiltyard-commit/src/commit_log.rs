//! What Tiltyard remembers in a table's metadata, which other Lance writers carry from version to version.
//!
//! | Key | Value |
//! |-|-|
//! | `tiltyard.table_id` | a UUID that tells this table from an earlier one at the same place |
//! | `tiltyard.commits` | `version:operation:fingerprint` of the latest commits by Tiltyard, oldest first |
//! | `tiltyard.keys` | `digest:version` of the latest idempotency keys, oldest first |
//! | `tiltyard.sequence.<application>` | `number:version` |

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use tiltyard_format::Manifest;
use uuid::Uuid;

use crate::protocol::decide::Applied;
use crate::{CommitOptions, Error, OperationKind, Result};

/// Table metadata under this prefix is not the user's to set.
pub(crate) const PREFIX: &str = "tiltyard.";
const TABLE_ID: &str = "tiltyard.table_id";
const COMMITS: &str = "tiltyard.commits";
const KEYS: &str = "tiltyard.keys";
const SEQUENCE: &str = "tiltyard.sequence.";

const REMEMBERED_COMMITS: usize = 100;

/// How many idempotency keys a table remembers. The oldest make way for new ones.
pub const REMEMBERED_KEYS: usize = 1024;

/// Whether this module owns the table metadata key.
pub(crate) fn owns(key: &str) -> bool {
    matches!(key, TABLE_ID | COMMITS | KEYS) || key.starts_with(SEQUENCE)
}

pub(crate) fn table_id(manifest: &Manifest) -> Option<&str> {
    manifest.table_metadata.get(TABLE_ID).map(String::as_str)
}

/// One of Tiltyard's recent commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogEntry {
    pub(crate) version: u64,
    /// `None` if a later release wrote an operation that this one does not know.
    pub(crate) kind: Option<OperationKind>,
    pub(crate) fingerprint: u64,
}

/// Enough of a transaction id to tell it from the others in a commit log.
pub(crate) fn fingerprint(id: Uuid) -> u64 {
    let (high, low) = id.as_u64_pair();
    high ^ low
}

/// The recent commits that a version descends from, oldest first. Other programs' commits are not in it, and a restore
/// by one of them rewinds it.
pub(crate) fn recent_commits(manifest: &Manifest) -> impl DoubleEndedIterator<Item = LogEntry> + '_ {
    entries(manifest, COMMITS).filter_map(|entry| {
        let mut parts = entry.split(':');
        Some(LogEntry {
            version: parts.next()?.parse().ok()?,
            kind: OperationKind::from_field_number(parts.next()?.parse().ok()?),
            fingerprint: u64::from_str_radix(parts.next()?, 16).ok()?,
        })
    })
}

/// The version from which on the commit log has dropped no entry.
pub(crate) fn start(manifest: &Manifest) -> u64 {
    let full = entries(manifest, COMMITS).count() >= REMEMBERED_COMMITS;
    recent_commits(manifest).next().filter(|_| full).map_or(1, |oldest| oldest.version)
}

/// The version that the commit log shows for a transaction.
pub(crate) fn version_of(manifest: &Manifest, id: Uuid) -> Option<u64> {
    recent_commits(manifest).rev().find(|entry| entry.fingerprint == fingerprint(id)).map(|entry| entry.version)
}

pub(crate) fn applied(manifest: &Manifest, options: &CommitOptions) -> Result<Applied> {
    let mut versions = Vec::new();
    for key in &options.keys {
        let digest = digest(key);
        let version = entries(manifest, KEYS).find_map(|entry| entry.strip_prefix(&digest)?.strip_prefix(':'));
        versions.push(version.map(|version| version.parse().map_err(|_| malformed(KEYS))).transpose()?);
    }
    for (application, number) in &options.sequences {
        let reached = sequence(manifest, application)?.filter(|(reached, _)| reached >= number);
        versions.push(reached.map(|(_, version)| version));
    }
    Ok(match versions.iter().flatten().max() {
        None if !versions.is_empty() && entries(manifest, KEYS).count() >= REMEMBERED_KEYS => Applied::Forgotten,
        None => Applied::None,
        Some(&latest) if versions.contains(&None) => Applied::Some(latest),
        Some(&latest) => Applied::All(latest),
    })
}

/// An application's highest sequence number, and the version that committed it.
pub(crate) fn sequence(manifest: &Manifest, application: &str) -> Result<Option<(u64, u64)>> {
    let key = format!("{SEQUENCE}{application}");
    let parse = |value: &String| {
        let (number, version) = value.split_once(':')?;
        Some((number.parse().ok()?, version.parse().ok()?))
    };
    manifest.table_metadata.get(&key).map(|value| parse(value).ok_or_else(|| malformed(&key))).transpose()
}

/// Enters the commit that makes `manifest`.
pub(crate) fn record(manifest: &mut Manifest, id: Uuid, kind: OperationKind, options: &CommitOptions, new_id: Uuid) {
    let version = manifest.version;
    manifest.table_metadata.entry(TABLE_ID.into()).or_insert_with(|| new_id.to_string());
    let entry = format!("{version}:{}:{:x}", kind.field_number(), fingerprint(id));
    append(manifest, COMMITS, vec![entry], REMEMBERED_COMMITS);
    let keys = options.keys.iter().map(|key| format!("{}:{version}", digest(key))).collect();
    append(manifest, KEYS, keys, REMEMBERED_KEYS);
    for (application, number) in &options.sequences {
        manifest.table_metadata.insert(format!("{SEQUENCE}{application}"), format!("{number}:{version}"));
    }
}

/// A restore rewinds keys and sequences with the rows, but the table is still the same one, with the same past.
pub(crate) fn keep_identity(restored: &mut Manifest, head: &Manifest) {
    for key in [TABLE_ID, COMMITS] {
        match head.table_metadata.get(key) {
            Some(value) => restored.table_metadata.insert(key.into(), value.clone()),
            None => restored.table_metadata.remove(key),
        };
    }
}

fn entries<'a>(manifest: &'a Manifest, key: &str) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    manifest.table_metadata.get(key).map_or("", String::as_str).split_ascii_whitespace()
}

fn append(manifest: &mut Manifest, key: &str, new: Vec<String>, capacity: usize) {
    if new.is_empty() {
        return;
    }
    let old: Vec<&str> = entries(manifest, key).collect();
    let dropped = (old.len() + new.len()).saturating_sub(capacity);
    let kept: Vec<&str> = old.into_iter().skip(dropped).chain(new.iter().map(String::as_str)).collect();
    let value = kept.join(" ");
    manifest.table_metadata.insert(key.into(), value);
}

/// 120 bits of the key's SHA-256, so that keys of any length and content take the same room.
fn digest(key: &str) -> String {
    URL_SAFE_NO_PAD.encode(&Sha256::digest(key)[..15])
}

fn malformed(key: &str) -> Error {
    Error::corrupt(format_args!("table metadata {key:?}"), "its value is malformed")
}
