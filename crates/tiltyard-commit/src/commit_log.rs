//! What Tiltyard remembers of a table's past in its metadata, which other Lance writers carry from version to version.
//!
//! | Key | Value |
//! |-|-|
//! | `tiltyard.table_id` | a UUID that tells this table from an earlier one at the same place |
//! | `tiltyard.commits` | `version:operation:fingerprint` of the latest commits by Tiltyard, oldest first. One that finishes a displaced commit adds that one's fingerprint |
//! | `tiltyard.store` | the [identity](crate::ManifestStore::identity) of the store that decides its commits, if that has one |
//! | `tiltyard.decided` | the latest version that is known to have gone through a catalog |
//! | `tiltyard.follows` | `version:ETag` of the manifest that Tiltyard's latest commit was built on |
//! | `tiltyard.followed` | the last few values that `tiltyard.follows` had before, oldest first |

use tiltyard_format::Manifest;
use uuid::Uuid;

use crate::OperationKind;
use crate::protocol::strays::COMPARED;

/// Table metadata under this prefix is not the user's to set.
pub(crate) const PREFIX: &str = "tiltyard.";
const TABLE_ID: &str = "tiltyard.table_id";
const COMMITS: &str = "tiltyard.commits";
const DECIDED: &str = "tiltyard.decided";
const FOLLOWS: &str = "tiltyard.follows";
const FOLLOWED: &str = "tiltyard.followed";
pub(crate) const STORE: &str = "tiltyard.store";

/// The transaction property in which a commit over several tables has what another client needs to finish it.
pub(crate) const JOINT_TERMS: &str = "tiltyard.joint_terms";

const REMEMBERED_COMMITS: usize = 100;

/// Whether this module owns the table metadata key.
pub(crate) fn owns(key: &str) -> bool {
    matches!(key, TABLE_ID | COMMITS | DECIDED | FOLLOWS | FOLLOWED | STORE)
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
    /// That of the displaced commit which this one finishes.
    pub(crate) finishes: Option<u64>,
}

impl LogEntry {
    /// The same in every table of a commit over several.
    pub(crate) fn transaction(&self) -> u64 {
        self.finishes.unwrap_or(self.fingerprint)
    }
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
            finishes: parts.next().and_then(|displaced| u64::from_str_radix(displaced, 16).ok()),
        })
    })
}

/// The entry of one version.
pub(crate) fn entry(manifest: &Manifest, version: u64) -> Option<LogEntry> {
    recent_commits(manifest).rev().find(|entry| entry.version == version)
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

/// The version that has finished a transaction after it was displaced.
pub(crate) fn version_finishing(manifest: &Manifest, id: Uuid) -> Option<u64> {
    recent_commits(manifest).rev().find(|entry| entry.finishes == Some(fingerprint(id))).map(|entry| entry.version)
}

/// Whether `manifest` descends from the file of `version` that has this ETag. `None` if it does not say.
pub(crate) fn follows(manifest: &Manifest, version: u64, e_tag: Option<&str>) -> Option<bool> {
    let mut said = entries(manifest, FOLLOWS).chain(entries(manifest, FOLLOWED)).filter_map(|it| it.split_once(':'));
    let (_, recorded) = said.find(|(number, _)| number.parse() == Ok(version))?;
    Some(e_tag.is_some_and(|e_tag| e_tag.trim_matches('"') == recorded))
}

/// Enters the commit that makes `manifest`. `follows` is the ETag of its predecessor.
pub(crate) fn record(manifest: &mut Manifest, entry: LogEntry, follows: Option<&str>, new_id: Uuid) {
    let LogEntry { version, kind, fingerprint, finishes } = entry;
    manifest.table_metadata.entry(TABLE_ID.into()).or_insert_with(|| new_id.to_string());
    let follows = format!("{}:{}", version - 1, follows.unwrap_or_default().trim_matches('"'));
    let followed = manifest.table_metadata.insert(FOLLOWS.into(), follows);
    append(manifest, FOLLOWED, Vec::from_iter(followed), COMPARED - 1);
    let finishes = finishes.map(|displaced| format!(":{displaced:x}")).unwrap_or_default();
    let entry = format!("{version}:{}:{fingerprint:x}{finishes}", kind.map_or(0, OperationKind::field_number));
    append(manifest, COMMITS, vec![entry], REMEMBERED_COMMITS);
}

pub(crate) fn mark_decided(manifest: &mut Manifest) {
    manifest.table_metadata.insert(DECIDED.into(), manifest.version.to_string());
}

pub(crate) fn last_decided(manifest: &Manifest) -> u64 {
    manifest.table_metadata.get(DECIDED).and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// Makes `manifest`, a copy of another table's, the first of a table of its own.
pub(crate) fn begin_anew(manifest: &mut Manifest, id: Uuid) {
    manifest.table_metadata.retain(|key, _| !owns(key));
    manifest.table_metadata.insert(TABLE_ID.into(), id.to_string());
}

/// The keys of the table's metadata that hold its maintenance policy.
pub(crate) const POLICY_PREFIX: &str = "maintain.";

/// A restore rewinds keys and sequences with the rows, but the table is still the same one, with the same past. An
/// older policy could have that past removed.
pub(crate) fn keep_identity(restored: &mut Manifest, head: &Manifest) {
    restored.table_metadata.retain(|key, _| !key.starts_with(POLICY_PREFIX));
    let policy = head.table_metadata.iter().filter(|(key, _)| key.starts_with(POLICY_PREFIX));
    restored.table_metadata.extend(policy.map(|(key, value)| (key.clone(), value.clone())));
    for key in [TABLE_ID, COMMITS, DECIDED, FOLLOWS, FOLLOWED] {
        match head.table_metadata.get(key) {
            Some(value) => restored.table_metadata.insert(key.into(), value.clone()),
            None => restored.table_metadata.remove(key),
        };
    }
}

/// The items of a list in the table's metadata.
pub(crate) fn entries<'a>(manifest: &'a Manifest, key: &str) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    manifest.table_metadata.get(key).map_or("", String::as_str).split_ascii_whitespace()
}

/// Adds to such a list. Its oldest items make way for the new ones.
pub(crate) fn append(manifest: &mut Manifest, key: &str, new: Vec<String>, capacity: usize) {
    if new.is_empty() {
        return;
    }
    let list = manifest.table_metadata.entry(key.into()).or_default();
    let held = list.bytes().filter(|byte| *byte == b' ').count() + usize::from(!list.is_empty());
    if let Some(last_dropped) = (held + new.len()).checked_sub(capacity + 1) {
        let end = list.match_indices(' ').nth(last_dropped).map_or(list.len(), |(space, _)| space + 1);
        list.drain(..end);
    }
    for item in new {
        list.extend((!list.is_empty()).then_some(' '));
        list.push_str(&item);
    }
}
