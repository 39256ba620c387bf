//! The deletion of a branch, and the tables that a drop would take files from.

use object_store::path::Path;

use crate::table::branches::CLONE_TAG;
use crate::table::refs::{BRANCHES, Fork, MAIN, Refs, TAGS};
use crate::table::retention;
use crate::{Error, Intent, Result, Subject, Table};

impl Table {
    /// Removes a branch with its versions and its own files. One that has tags, or that others start from, is refused.
    /// Calling it again finishes a deletion that was interrupted.
    pub async fn delete_branch(&self, name: &str) -> Result<()> {
        let refs = Refs::of(self.storage()).await?;
        let (branch, path) = (self.place_of(&refs, name)?, refs.path(BRANCHES, name));
        self.admit(Intent::Maintain).await?;
        // A damaged branch can be deleted too.
        if let Ok(head) = branch.latest().await {
            branch.check_store(&head).await?;
        }
        let found = refs.root.read_if_present(&path).await?;
        if let Some((contents, file)) = &found {
            self.check_unused(&refs, name).await?;
            let pin = self.pin_fork(&refs, name).await?;
            // The ref goes first, and then whoever refers to the branch finds it gone, or is found here.
            refs.root.delete_unchanged(std::slice::from_ref(file)).await?;
            let unused = self.check_unused(&refs, name).await;
            if unused.is_err() {
                refs.root.fill(&path, &contents.clone().into()).await?;
            }
            refs.root.discard(pin.as_slice()).await;
            unused?;
        } else if branch.latest_if_exists().await?.is_some_and(|head| head.manifest().branch.is_none()) {
            return Err(refs.no_branch(name));
        }
        match branch.drop_if(None).await {
            Err(error) if error.is_not_found(Subject::Table) => found.map(drop).ok_or_else(|| refs.no_branch(name)),
            dropped => dropped,
        }
    }

    /// Keeps the version that a branch starts from, in case its ref has to come back. A damaged branch can go without.
    async fn pin_fork(&self, refs: &Refs, name: &str) -> Result<Option<Path>> {
        let pinned = async {
            let fork: Fork = refs.read(&refs.path(BRANCHES, name)).await?.ok_or_else(|| refs.no_branch(name))?;
            retention::pin(&self.branch(fork.parent_branch.as_deref().unwrap_or(MAIN)).await?, fork.parent_version)
                .await
        };
        match pinned.await {
            Err(Error::NotFound { .. } | Error::Corrupt(_) | Error::Unsupported(_)) => Ok(None),
            pinned => pinned.map(|(_, pin)| Some(pin)),
        }
    }

    async fn check_unused(&self, refs: &Refs, branch: &str) -> Result<()> {
        let (tags, forks) = futures::try_join!(self.tags(), refs.read_all::<Fork>(BRANCHES))?;
        let tags = tags.into_iter().map(|tag| ("tag", tag.name, tag.branch));
        let mut users = tags.chain(forks.into_iter().map(|(name, fork)| ("branch", name, fork.parent_branch)));
        users.find(|(.., on)| on.as_deref() == Some(branch)).map_or(Ok(()), |(kind, name, _)| {
            Err(Error::invalid_input(format!("the {kind} {name:?} needs the branch {branch:?}: delete that first")))
        })
    }

    /// Fails if this is a branch, or if a shallow clone needs the table's files.
    pub async fn check_droppable(&self) -> Result<()> {
        let refs = Refs::of(self.storage()).await?;
        if let Some(name) = refs.branch {
            return Err(Error::invalid_input(format!(
                "this is the branch {name:?} of {}: delete it as one",
                refs.root
            )));
        }
        clone_tag(&refs).await?.map_or(Ok(()), |tag| {
            Err(Error::invalid_input(format!(
                "a shallow clone needs the files of {}: drop the clone, and then delete the tag {tag:?} here",
                refs.root
            )))
        })
    }

    /// Whether it has branches, or shallow clones that Tiltyard has made. Those find their files by its location.
    pub async fn has_dependants(&self) -> Result<bool> {
        let refs = Refs::of(self.storage()).await?;
        Ok(!refs.root.names(&refs.directory(BRANCHES), 1).await?.is_empty() || clone_tag(&refs).await?.is_some())
    }
}

async fn clone_tag(refs: &Refs) -> Result<Option<String>> {
    let files = refs.root.names(&refs.directory(TAGS), usize::MAX).await?;
    Ok(files.iter().filter_map(|file| Refs::name_in(file)).find(|tag| tag.starts_with(CLONE_TAG)))
}
