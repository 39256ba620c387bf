//! Names for versions, in the files that Lance keeps them in.

use std::collections::BTreeSet;

use chrono::{DateTime, SecondsFormat, Utc};
use object_store::path::Path;
use serde::Deserialize;

use super::refs::{MAIN, Refs, TAGS};
use super::{Table, retention};
use crate::{Error, Intent, Result, Snapshot, Storage, Subject};

pub(super) const MAX_NAME_BYTES: usize = 200;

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
        let (storage, refs, version) = (self.storage(), Refs::of(self.storage()).await?, snapshot.version());
        let now = DateTime::<Utc>::from(storage.env().clock().now()).to_rfc3339_opts(SecondsFormat::Nanos, true);
        let contents = serde_json::json!({
            "branch": refs.branch, "version": version, "manifestSize": snapshot.size(), "createdAt": now, "updatedAt": now,
        });
        match refs.create(&tag_path(&refs, name)?, &contents).await {
            Err(Error::AlreadyExists { .. }) => Err(taken(name)),
            written => written,
        }
    }

    /// The tags of all branches, in the order of their names.
    pub async fn tags(&self) -> Result<Vec<Tag>> {
        let tags = Refs::of(self.storage()).await?.read_all::<Tag>(TAGS).await?;
        let mut tags: Vec<Tag> = tags.into_iter().map(|(name, tag)| Tag { name, ..tag }).collect();
        tags.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tags)
    }

    /// The version that a tag names.
    pub async fn checkout_tag(&self, name: &str) -> Result<Snapshot> {
        let refs = Refs::of(self.storage()).await?;
        let Tag { version, branch, .. } = refs.read(&tag_path(&refs, name)?).await?.ok_or_else(|| self.no_tag(name))?;
        if branch != refs.branch {
            let branch = branch.as_deref().unwrap_or(MAIN);
            return Err(Error::invalid_input(format!("tag {name:?} is on the branch {branch:?}: open that branch")));
        }
        self.checkout(version).await
    }

    /// Removes a tag, which leaves its version to cleanup.
    pub async fn delete_tag(&self, name: &str) -> Result<()> {
        let refs = Refs::of(self.storage()).await?;
        if self.storage().partitions().is_some()
            && let Some(Tag { version, .. }) = refs.read(&tag_path(&refs, name)?).await?
        {
            self.untag_partitions(name, version).await?;
        }
        self.delete_own_tag(name).await
    }

    pub(super) async fn delete_own_tag(&self, name: &str) -> Result<()> {
        let path = tag_path(&Refs::of(self.storage()).await?, name)?;
        self.admit(Intent::Maintain).await?;
        self.storage().head(&path).await?.ok_or_else(|| self.no_tag(name))?;
        self.storage().delete(&path).await
    }

    fn no_tag(&self, name: &str) -> Error {
        Error::not_found(Subject::Tag, format_args!("{name:?} of {}", self.storage()))
    }
}

/// The versions of `table` that tags name or that branches start from. A branch uses no other version's files.
pub(crate) async fn referenced_versions(table: &Storage) -> Result<BTreeSet<u64>> {
    let refs = Refs::of(table).await?;
    let (tags, forks) = futures::try_join!(refs.read_all::<Tag>(TAGS), refs.forks())?;
    Ok(tags.iter().filter(|(_, tag)| tag.branch == refs.branch).map(|(_, tag)| tag.version).chain(forks).collect())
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

fn tag_path(refs: &Refs, name: &str) -> Result<Path> {
    Tag::check_name(name, MAX_NAME_BYTES).map(|()| refs.path(TAGS, name))
}
