//! Names for versions, in the files that Lance keeps them in.

use std::collections::BTreeSet;

use chrono::{DateTime, SecondsFormat, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Table, retention};
use crate::storage::PARALLEL_READS;
use crate::{Error, Intent, Result, Snapshot, Storage, Subject};

pub(crate) const REFS_DIR: &str = "_refs";
pub(crate) const TAGS: &str = "tags";
pub(crate) const BRANCHES: &str = "branches";
const MAX_NAME_BYTES: usize = 200;

/// A name for a version. Cleanup keeps tagged versions.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Tag {
    /// The name.
    #[serde(skip)]
    pub name: String,
    /// The version.
    pub version: u64,
    /// The Lance branch that the version is on, if not the main one.
    #[serde(default)]
    pub branch: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Branch {
    parent_branch: Option<String>,
    parent_version: u64,
    identifier: Option<Lineage>,
}

#[derive(Deserialize)]
struct Lineage {
    /// Each fork on the way from the main branch, first to last.
    version_mapping: Vec<(u64, String)>,
}

impl Table {
    /// Gives `version` a name of letters, digits, `.`, `-` and `_`. An existing tag is not moved.
    pub async fn create_tag(&self, name: &str, version: u64) -> Result<()> {
        self.create_tag_after(self.tag_partitions(name, version), name, version).await
    }

    /// `prepare` runs once the version is pinned.
    pub(super) async fn create_tag_after(
        &self,
        prepare: impl Future<Output = Result<()>>,
        name: &str,
        version: u64,
    ) -> Result<()> {
        Tag::check_name(name, MAX_NAME_BYTES)?;
        self.admit(Intent::Maintain).await?;
        // Some disks fold case, and some stores ignore the condition of a write.
        if self.tags().await?.iter().any(|tag| tag.name.eq_ignore_ascii_case(name)) {
            return Err(taken(name));
        }
        let (snapshot, pin) = retention::pin(self, version).await?;
        let written = async {
            self.check_reaches_partitions(&snapshot)?;
            prepare.await?;
            self.write_tag(name, &snapshot).await
        };
        let written = written.await;
        // A write that timed out may still arrive.
        if written.as_ref().err().is_none_or(Error::is_refusal) {
            self.storage().discard(&[pin]).await;
        }
        written
    }

    /// The version must be pinned.
    pub(crate) async fn write_tag(&self, name: &str, snapshot: &Snapshot) -> Result<()> {
        let (storage, version) = (self.storage(), snapshot.version());
        let now = DateTime::<Utc>::from(storage.env().clock().now()).to_rfc3339_opts(SecondsFormat::Nanos, true);
        let contents = serde_json::json!({
            "branch": null, "version": version, "manifestSize": snapshot.size(), "createdAt": now, "updatedAt": now,
        });
        match storage.fill(&tag_path(storage, name)?, &contents.to_string().into()).await {
            Err(Error::AlreadyExists { .. }) => Err(taken(name)),
            written => written.map(drop),
        }
    }

    /// All tags, in the order of their names.
    pub async fn tags(&self) -> Result<Vec<Tag>> {
        let tags = read_refs::<Tag>(self.storage(), TAGS).await?;
        let mut tags: Vec<Tag> = tags.into_iter().map(|(name, tag)| Tag { name, ..tag }).collect();
        tags.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tags)
    }

    /// The version that a tag names.
    pub async fn checkout_tag(&self, name: &str) -> Result<Snapshot> {
        let tag: Option<Tag> = read_ref(self.storage(), &tag_path(self.storage(), name)?).await?;
        match tag.ok_or_else(|| self.no_tag(name))? {
            Tag { branch: Some(branch), .. } => Err(Error::unsupported(format!(
                "tag {name:?} is on the branch {branch:?}: Tiltyard cannot read branches"
            ))),
            Tag { version, .. } => self.checkout(version).await,
        }
    }

    /// Removes a tag, which leaves its version to cleanup.
    pub async fn delete_tag(&self, name: &str) -> Result<()> {
        if self.storage().partitions().is_some()
            && let Some(Tag { version, .. }) = read_ref(self.storage(), &tag_path(self.storage(), name)?).await?
        {
            self.untag_partitions(name, version).await?;
        }
        self.delete_own_tag(name).await
    }

    pub(super) async fn delete_own_tag(&self, name: &str) -> Result<()> {
        let path = tag_path(self.storage(), name)?;
        self.admit(Intent::Maintain).await?;
        self.storage().head(&path).await?.ok_or_else(|| self.no_tag(name))?;
        self.storage().delete(&path).await
    }

    fn no_tag(&self, name: &str) -> Error {
        Error::not_found(Subject::Tag, format_args!("{name:?} of {}", self.storage()))
    }
}

/// The versions of the main branch that tags name or that branches start from. A branch uses no other version's files.
pub(crate) async fn referenced_versions(table: &Storage) -> Result<BTreeSet<u64>> {
    let (tags, branches) = futures::try_join!(read_refs::<Tag>(table, TAGS), read_refs::<Branch>(table, BRANCHES))?;
    let mut versions: BTreeSet<u64> =
        tags.iter().filter(|(_, tag)| tag.branch.is_none()).map(|(_, tag)| tag.version).collect();
    for (name, branch) in &branches {
        let first_fork = branch.identifier.as_ref().and_then(|lineage| lineage.version_mapping.first());
        match (&branch.parent_branch, first_fork) {
            (None, _) => versions.insert(branch.parent_version),
            (Some(_), Some((version, _))) => versions.insert(*version),
            (Some(parent), None) if branches.iter().any(|(name, _)| name.replace("%2F", "/") == *parent) => continue,
            (Some(_), None) => {
                return Err(Error::unsupported(format!("cannot tell which version the branch {name:?} starts from")));
            }
        };
    }
    Ok(versions)
}

/// Whether a tag or a branch keeps `version`.
pub(crate) async fn is_spared(table: &Storage, version: u64) -> Result<bool> {
    Ok(referenced_versions(table).await?.contains(&version))
}

fn taken(name: &str) -> Error {
    Error::already_exists(Subject::Tag, format_args!("{name:?}"))
}

impl Tag {
    /// Fails unless `name` can be a tag's, and has no more than `max_bytes`.
    pub fn check_name(name: &str, max_bytes: usize) -> Result<()> {
        let valid = (1..=max_bytes).contains(&name.len())
            && name.chars().all(|character| character.is_alphanumeric() || matches!(character, '.' | '-' | '_'))
            && !(name.starts_with('.') || name.ends_with('.') || name.contains("..") || name.ends_with(".lock"));
        if !valid {
            return Err(Error::invalid_input(format!(
                "bad tag name {name:?}: use 1 to {max_bytes} letters, digits, '.', '-' and '_', with no dot at either \
             end, no \"..\" and no \".lock\" ending"
            )));
        }
        Ok(())
    }
}

fn tag_path(table: &Storage, name: &str) -> Result<Path> {
    Tag::check_name(name, MAX_NAME_BYTES)?;
    // Lance escapes letters outside ASCII in the file's name, as joining does.
    Ok(table.join([REFS_DIR, TAGS, &format!("{name}.json")]))
}

async fn read_refs<T: DeserializeOwned>(table: &Storage, kind: &str) -> Result<Vec<(String, T)>> {
    let files = table.list(&table.join([REFS_DIR, kind])).await?;
    let reads = files.into_iter().filter_map(|file| {
        // macOS leaves `._name` files on disks without extended attributes.
        let name = file.location.filename()?.strip_suffix(".json").filter(|name| !name.starts_with('.'))?;
        let name = match kind {
            TAGS => percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned(),
            _ => name.to_owned(),
        };
        Some(async move { Ok::<_, Error>(read_ref(table, &file.location).await?.map(|contents| (name, contents))) })
    });
    let refs: Vec<_> = stream::iter(reads.collect::<Vec<_>>()).buffered(PARALLEL_READS).try_collect().await?;
    Ok(refs.into_iter().flatten().collect())
}

async fn read_ref<T: DeserializeOwned>(table: &Storage, path: &Path) -> Result<Option<T>> {
    let Some((bytes, _)) = table.read_if_present(path).await? else { return Ok(None) };
    serde_json::from_slice(&bytes).map_err(|error| Error::corrupt(table.describe(path), error))
}
