//! The files of tags and branches, which all branches of a table share.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::PARALLEL_READS;
use crate::storage::layout::BRANCHES_DIR;
use crate::{Error, Result, Storage, Subject};

pub(crate) const REFS_DIR: &str = "_refs";
pub(crate) const TAGS: &str = "tags";
pub(crate) const BRANCHES: &str = "branches";
/// What users call the branch that has no name.
pub(crate) const MAIN: &str = "main";

/// The refs, as one branch sees them.
pub(crate) struct Refs {
    /// The main branch.
    pub(crate) root: Storage,
    pub(crate) branch: Option<String>,
}

/// Where a branch starts.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fork {
    pub(crate) parent_branch: Option<String>,
    pub(crate) parent_version: u64,
    #[serde(default)]
    pub(crate) identifier: Descent,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Descent {
    /// Each fork on the way from the main branch, first to last: a version, and a random id.
    pub(crate) version_mapping: Vec<(u64, String)>,
}

impl Refs {
    /// A branch may have been opened by its own path. Only a table below a folder `tree` costs a request.
    pub(crate) async fn of(table: &Storage) -> Result<Self> {
        let parts: Vec<String> = table.root().parts().map(|part| part.as_ref().to_owned()).collect();
        for at in (0..parts.len().saturating_sub(1)).filter(|at| parts[*at] == BRANCHES_DIR) {
            let Some(root) = (at..parts.len()).try_fold(table.clone(), |folder, _| folder.parent()) else { continue };
            let name = parts[at + 1..].join("/");
            let refs = Self { root, branch: Some(name.clone()) };
            if refs.root.head(&refs.path(BRANCHES, &name)).await?.is_some() {
                return Ok(refs);
            }
        }
        Ok(Self { root: table.clone(), branch: None })
    }

    pub(crate) fn directory(&self, kind: &str) -> Path {
        self.root.join([REFS_DIR, kind])
    }

    /// Lance escapes slashes and letters outside ASCII in the file's name, as joining does.
    pub(crate) fn path(&self, kind: &str, name: &str) -> Path {
        self.directory(kind).join(format!("{name}.json"))
    }

    /// The reverse, from the file's name.
    pub(crate) fn name_in(file_name: &str) -> Option<String> {
        // macOS leaves `._name` files on disks without extended attributes.
        let name = file_name.strip_suffix(".json").filter(|name| !name.starts_with("._"))?;
        Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned())
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let Some((bytes, _)) = self.root.read_if_present(path).await? else { return Ok(None) };
        serde_json::from_slice(&bytes).map_err(|error| Error::corrupt(self.root.describe(path), error))
    }

    pub(crate) async fn read_all<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(String, T)>> {
        let files = self.root.list(&self.directory(kind)).await?;
        let reads = files.into_iter().filter_map(|file| {
            let name = Self::name_in(file.location.filename()?).filter(|it| kind != TAGS || !it.starts_with('.'))?;
            Some(async move { Ok::<_, Error>(self.read(&file.location).await?.map(|contents| (name, contents))) })
        });
        let refs: Vec<_> = stream::iter(reads.collect::<Vec<_>>()).buffered(PARALLEL_READS).try_collect().await?;
        Ok(refs.into_iter().flatten().collect())
    }

    /// Writes a ref to a version of this branch. The deletion of a branch removes its ref and then looks for those to
    /// it, so one of the two sees the other.
    pub(super) async fn create(&self, path: &Path, contents: &serde_json::Value) -> Result<()> {
        self.root.fill(path, &contents.to_string().into()).await?;
        match &self.branch {
            Some(own) if self.root.head(&self.path(BRANCHES, own)).await?.is_none() => {
                self.root.delete(path).await.and(Err(self.no_branch(own)))
            }
            _ => Ok(()),
        }
    }

    /// The versions of this branch that others start from, directly or by way of their parents.
    pub(super) async fn forks(&self) -> Result<Vec<u64>> {
        let (all, mut versions) = (self.read_all::<Fork>(BRANCHES).await?, Vec::new());
        let fork_of = |name: &Option<String>| all.iter().find(|(own, _)| Some(own) == name.as_ref()).map(|it| &it.1);
        let own = fork_of(&self.branch).map_or(&[][..], |own| &own.identifier.version_mapping);
        for (name, Fork { parent_branch, parent_version, identifier }) in &all {
            match identifier.version_mapping.strip_prefix(own).and_then(<[_]>::first) {
                _ if *parent_branch == self.branch => versions.push(*parent_version),
                Some((version, _)) => versions.push(*version),
                None if parent_branch.is_none() || fork_of(parent_branch).is_some() => {}
                None if !identifier.version_mapping.is_empty() => {}
                None => {
                    return Err(Error::unsupported(format!(
                        "cannot tell which version the branch {name:?} starts from"
                    )));
                }
            }
        }
        Ok(versions)
    }

    pub(crate) fn no_branch(&self, name: &str) -> Error {
        Error::not_found(Subject::Branch, format_args!("{name:?} of {}", self.root))
    }
}
