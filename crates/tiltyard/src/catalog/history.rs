//! A catalog's log and tags, its earlier states, and copies of it.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tiltyard_commit::partitioned::{leave_out_partitions, user_name};
use tiltyard_commit::{CatalogCommit, CatalogTag, CommitOptions, Copied, Error, Name, Past, Restored, Result};
use tiltyard_table::Dataset;

use super::Catalog;

const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 1000;

impl Catalog {
    /// The commits that went through the catalog and the changes to its names, newest first, as far back as the cleanup
    /// of `__manifest` has left them. They are read as the stream is.
    pub fn log(&self) -> BoxStream<'static, Result<CatalogCommit>> {
        let pages =
            stream::try_unfold((self.backend.clone(), None, FIRST_PAGE), |(backend, before, limit)| async move {
                let page = backend.history()?.log(before, limit).await?;
                let last =
                    page.last().map(|commit| commit.position).filter(|last| before.is_none_or(|before| *last < before));
                let next = (backend, last, LARGEST_PAGE.min(limit * 4));
                Ok::<_, Error>(last.map(|_| (stream::iter(page).map(Ok), next)))
            });
        pages.try_flatten().boxed()
    }

    /// Names the present state of all tables, and keeps it from cleanup. An existing tag is not moved.
    pub async fn create_tag(&self, name: &str) -> Result<CatalogTag> {
        self.backend.history()?.create_tag(name).await
    }

    /// The catalog's tags, in the order of their names.
    pub async fn tags(&self) -> Result<Vec<CatalogTag>> {
        self.backend.history()?.tags().await
    }

    /// Removes a tag, which leaves its versions to cleanup.
    pub async fn delete_tag(&self, name: &str) -> Result<()> {
        self.backend.history()?.delete_tag(name).await
    }

    /// Like [`Self::snapshot`], as of a tag or a time, and with the names that the tables had. With no `names` it has
    /// all tables of then.
    ///
    /// A name stands for the table that had it then, and failing that for the one that has it now. It is an error if
    /// one of the tables has been dropped since, or cleanup has removed its version.
    pub async fn snapshot_at(&self, past: impl Into<Past>, names: &[&str]) -> Result<Vec<(Name, Dataset)>> {
        let mut state = self.backend.checkout(&past.into(), &parse(names)?).await?;
        if names.is_empty() {
            leave_out_partitions(&mut state, |(then, ..)| &then.name);
        }
        let (names, versions): (Vec<_>, _) =
            state.into_iter().map(|(then, table, version)| (user_name(then.name), (table, version))).unzip();
        Ok(names.into_iter().zip(Dataset::from_snapshots(versions)?).collect())
    }

    /// Makes one commit that gives these tables, or with no `names` all, the contents that [`Self::snapshot_at`] finds.
    /// Names stay as they are, and tables that were created since are left alone.
    pub async fn restore(
        &self,
        past: impl Into<Past>,
        names: &[&str],
        options: CommitOptions,
    ) -> Result<Vec<Restored>> {
        self.backend.restore(&past.into(), &parse(names)?, options).await
    }

    /// Makes `destination` hold the present state of these tables, or with no `names` of all, and stand alone.
    ///
    /// Its tables change in one commit, after all files are there, and have a history of their own. Files that it has
    /// already are not copied again. A table there that is no copy of this catalog's, or has been changed, is refused.
    pub async fn copy_to(&self, destination: &Self, names: &[&str], options: CommitOptions) -> Result<Copied> {
        self.backend.copy_to(&*destination.backend, &parse(names)?, options).await
    }
}

fn parse(names: &[&str]) -> Result<Vec<Name>> {
    names.iter().map(|name| name.parse()).collect()
}
