//! Branches and shallow clones: tables that start as one version of another, and share its files.

use std::sync::Arc;
use std::time::SystemTime;

use object_store::path::Path;
use prost::Message;
use serde::Serialize;
use serde_json::json;
use tiltyard_format::names::{is_detached, transaction_file_name};
use tiltyard_format::pb;

use super::refs::{BRANCHES, Descent, Fork, MAIN, Refs, TAGS};
use super::tags::MAX_NAME_BYTES;
use super::{Table, retention};
use crate::head::{all_slots, write_hint};
use crate::storage::layout::{BRANCHES_DIR, OWN_DIR};
use crate::{ConditionalPut, Error, Intent, Result, Snapshot, Storage, Subject, Tag, commit_log, partitioned};

/// How the tags begin that keep the versions of shallow clones.
pub(crate) const CLONE_TAG: &str = "shallow-clone.";

/// A line of versions of its own, from [`Table::branches`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Branch {
    /// Its name.
    pub name: String,
    /// The branch that it starts from, unless that is the main one.
    pub parent: Option<String>,
    /// The version there that it starts from, which is also its own first.
    pub version: u64,
}

impl Table {
    /// The branch `name` of this table, or with `main` the main one.
    pub async fn branch(&self, name: &str) -> Result<Self> {
        let refs = Refs::of(self.storage()).await?;
        if name == MAIN {
            return Ok(match &self.main {
                Some(main) => Self::clone(main),
                None if refs.branch.is_some() => self.beside(refs.root),
                None => self.clone(),
            });
        }
        let branch = self.place_of(&refs, name)?;
        refs.root.head(&refs.path(BRANCHES, name)).await?.map(|_| branch).ok_or_else(|| refs.no_branch(name))
    }

    /// The name of the branch that this is, unless it is the main one.
    pub async fn branch_name(&self) -> Result<Option<String>> {
        Ok(Refs::of(self.storage()).await?.branch)
    }

    /// All branches but the main one, in the order of their names.
    pub async fn branches(&self) -> Result<Vec<Branch>> {
        let forks = Refs::of(self.storage()).await?.read_all::<Fork>(BRANCHES).await?;
        let branch =
            |(name, fork): (_, Fork)| Branch { name, parent: fork.parent_branch, version: fork.parent_version };
        let mut branches: Vec<Branch> = forks.into_iter().map(branch).collect();
        branches.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(branches)
    }

    /// Starts a branch from a version of this one, which cleanup then keeps. It copies no rows. A name is like a
    /// tag's, or several of those with `/` between them.
    pub async fn create_branch(&self, name: &str, version: u64) -> Result<Self> {
        let refs = Refs::of(self.storage()).await?;
        name.split('/').try_for_each(|part| Tag::check_name(part, MAX_NAME_BYTES).map_err(|_| bad_name(name)))?;
        // The deletion of the branch above it would take it for that one's own files.
        if name.split('/').skip(1).any(|part| part.eq_ignore_ascii_case(OWN_DIR)) {
            return Err(bad_name(name));
        }
        let (branch, path) = (self.place_of(&refs, name)?, refs.path(BRANCHES, name));
        let taken = || Error::already_exists(Subject::Branch, format_args!("{name:?}"));
        futures::try_join!(self.admit(Intent::Maintain), branch.admit(Intent::Commit))?;
        // Some disks fold case, and some stores ignore the condition of a write.
        if self.branches().await?.iter().any(|other| other.name.eq_ignore_ascii_case(name)) {
            return Err(taken());
        }
        if branch.storage().latest_version().await?.is_some() {
            return Err(Error::invalid_input(format!("an earlier branch {name:?} has left files: delete it again")));
        }
        self.check_store(&self.latest().await?).await?;
        self.check_can_fork(&self.checkout(version).await?)?;
        let mut descent = Descent::default();
        if let Some(own) = &refs.branch {
            descent =
                refs.read::<Fork>(&refs.path(BRANCHES, own)).await?.ok_or_else(|| refs.no_branch(own))?.identifier;
        }
        let env = self.storage().env();
        descent.version_mapping.push((version, env.uuid().simple().to_string()));
        let (source, pin) = retention::pin(self, version).await?;
        let contents = json!({
            "parentBranch": refs.branch,
            "identifier": descent,
            "parentVersion": version,
            "createAt": env.clock().now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
            "manifestSize": source.size(),
            "metadata": {},
        });
        // The ref comes first, since it decides between two who want the name.
        let written = refs.create(&path, &contents).await;
        if written.as_ref().err().is_none_or(Error::is_refusal) {
            self.storage().discard(&[pin]).await;
        }
        written.map_err(|error| if matches!(error, Error::AlreadyExists { .. }) { taken() } else { error })?;
        self.fork(&source, &branch, Some(name), &path).await.map(|()| branch)
    }

    /// Makes a table at `destination` that starts as a version of this one, and reads that version's files from here.
    /// A tag keeps them from cleanup, and this table from being dropped. Returns the tag's name.
    pub async fn shallow_clone(&self, version: u64, destination: &Self) -> Result<String> {
        if let Some(name) = destination.name() {
            return Err(Error::invalid_input(format!("make the clone by path, and then register it as {name}")));
        }
        let source = self.checkout(version).await?;
        self.check_can_fork(&source)?;
        destination.storage().follow(self.storage().url().as_str())?;
        destination.admit(Intent::Commit).await?;
        if destination.latest_version().await?.is_some() {
            return Err(Error::already_exists(Subject::Table, destination.storage()));
        }
        let tag = format!("{CLONE_TAG}{:08x}", self.storage().env().random() as u32);
        self.create_tag(&tag, version).await?;
        let path = Refs::of(self.storage()).await?.path(TAGS, &tag);
        let forked = async { self.fork(&self.checkout(version).await?, destination, None, &path).await };
        forked.await?;
        // A drop that had begun before the tag was there has not seen it.
        if let Err(gone) = self.checkout_tag(&tag).await.and(self.latest_after(&source).await) {
            if matches!(gone, Error::NotFound { .. } | Error::Conflict(_)) {
                destination.drop_table().await?;
            }
            return Err(gone);
        }
        Ok(tag)
    }

    /// A handle on the folder of a branch, which need not exist.
    pub(crate) fn place_of(&self, refs: &Refs, name: &str) -> Result<Self> {
        if name == MAIN || name.split('/').any(|part| matches!(part, "" | "." | "..") || part.contains('\\')) {
            return Err(bad_name(name));
        }
        Ok(self.beside(refs.root.child(&format!("{BRANCHES_DIR}/{name}"))?))
    }

    /// A catalog decides the versions of its tables' main branches only.
    fn beside(&self, storage: Storage) -> Self {
        let handler = if self.name().is_some() { Arc::new(ConditionalPut) } else { self.handler.clone() };
        let (heads, archive, queue) = Default::default();
        let main = self.main.clone().or_else(|| self.name().map(|_| Arc::new(self.clone())));
        Self { storage, handler, has_turn: false, heads, archive, queue, main, ..self.clone() }
    }

    fn check_can_fork(&self, source: &Snapshot) -> Result<()> {
        let is_legacy_dictionary = |field: &pb::Field| field.dictionary.is_some();
        let manifest = source.manifest();
        let what = match () {
            () if is_detached(source.version()) => "a detached version",
            () if partitioned::is_anchor(manifest) => "a partitioned table",
            () if self.storage().holds_a_catalog() => "a catalog's names",
            () if manifest.file_version()? == "0.1" && manifest.schema.fields.iter().any(is_legacy_dictionary) => {
                "a legacy table with a dictionary column"
            }
            () => return self.check_writable(source),
        };
        Err(Error::unsupported(format!("no branch or clone can start from {what}")))
    }

    /// Writes the first version of `target`. If that is refused, the ref `keeper` goes again.
    async fn fork(&self, source: &Snapshot, target: &Self, branch: Option<&str>, keeper: &Path) -> Result<()> {
        let written = self.write_first_version(source, target, branch).await;
        if written.as_ref().is_err_and(Error::is_refusal) {
            self.storage().discard(std::slice::from_ref(keeper)).await;
        }
        written
    }

    /// It has its source's number, so there is no predecessor to race on.
    async fn write_first_version(&self, source: &Snapshot, table: &Self, branch: Option<&str>) -> Result<()> {
        let target = table.storage();
        let (env, root, version) = (target.env(), self.storage().url().as_str(), source.version());
        let (mut manifest, id) = (source.manifest().shallow_clone(root)?, env.uuid());
        let operation = pb::transaction::Clone {
            is_shallow: true,
            ref_name: source.manifest().branch.clone(),
            ref_version: version,
            ref_path: root.into(),
            branch_name: branch.map(Into::into),
        };
        let operation = Some(pb::transaction::Operation::Clone(operation));
        let record = pb::Transaction { read_version: version, uuid: id.to_string(), operation, ..Default::default() };
        let record = bytes::Bytes::from(record.encode_to_vec());
        commit_log::begin_anew(&mut manifest, env.uuid());
        table.remember_store(&mut manifest).await?;
        (manifest.branch, manifest.timestamp) = (branch.map(Into::into), Some(env.clock().now()));
        (manifest.transaction_file, manifest.inline_transaction) =
            (transaction_file_name(version, id), Some(record.clone()));
        let (record_path, slot) = (target.transaction_path(&manifest.transaction_file)?, source.slot());
        target.write(&record_path, record).await?;
        let mut own = vec![record_path];
        match target.fill(&slot.path(target), &manifest.encode()?.into()).await {
            Err(Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(error),
            Ok(_) => {
                // A table that was created there meanwhile has begun in another slot.
                let mut is_alone = true;
                for other in all_slots(target).await?.into_iter().filter(|other| *other != slot) {
                    let other = Snapshot::read(target, other).await?;
                    is_alone &=
                        other.is_none_or(|it| commit_log::table_id(it.manifest()) == commit_log::table_id(&manifest));
                }
                if is_alone {
                    write_hint(target, version).await.ok();
                    return Ok(());
                }
                own.insert(0, slot.path(target));
            }
        }
        target.delete_all(&own).await.and(Err(Error::already_exists(Subject::Table, target)))
    }
}

fn bad_name(name: &str) -> Error {
    Error::invalid_input(format!(
        "bad branch name {name:?}: use letters, digits, '.', '-' and '_', in parts with '/' between them, and not \"main\""
    ))
}
