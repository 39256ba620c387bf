//! The catalog's past: the log in the versions of `__manifest`, and the tags.

mod as_of;
mod tags;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::partitioned::anchor_of;
use tiltyard_commit::{CatalogCommit, CatalogHistory, CatalogTag, Error, Name, Past, PastTable, Result, Subject};

use crate::DirectoryCatalog;
use crate::manifest_table::time_of;

const PARALLEL_READS: usize = 16;

#[async_trait]
impl CatalogHistory for DirectoryCatalog {
    async fn log(&self, before: Option<u64>, limit: usize) -> Result<Vec<CatalogCommit>> {
        self.require_log()?;
        let head = self.manifest.head().await?.map_or(0, |head| head.version());
        let numbers = (1..=before.map_or(head, |before| head.min(before.saturating_sub(1)))).rev();
        let read = |number| async move {
            let Some(version) = self.manifest.earlier(number).await? else { return Ok::<_, Error>(None) };
            match self.manifest.page_of(&version).await {
                // Cleanup has taken the rows that would tell.
                Err(error) if error.is_not_found(Subject::File) => Ok(None),
                page => Ok(Some((number, time_of(&version), page?))),
            }
        };
        let (mut pages, mut commits) = (stream::iter(numbers).map(read).buffered(PARALLEL_READS), Vec::new());
        while commits.len() < limit
            && let Some(Some((position, time, page))) = pages.try_next().await?
        {
            for entry in page.entries.into_iter().rev() {
                let mut commit = CatalogCommit::new(position, time);
                commit.tables = entry.tables.into_values().map(|(name, decided)| (name, decided.last)).collect();
                (commit.author, commit.message, commit.names) = (entry.author, entry.message, entry.names);
                commits.push(commit);
            }
        }
        Ok(commits)
    }

    async fn state(&self, past: &Past, names: &[Name]) -> Result<Vec<PastTable>> {
        match past {
            Past::Tag(tag) => self.tagged_state(tag, names).await,
            Past::Time(time) => {
                self.require_log()?;
                self.state_at(*time, names).await
            }
            _ => Err(Error::unsupported(format!("this catalog cannot find its state of {past}"))),
        }
    }

    async fn create_tag(&self, name: &str) -> Result<CatalogTag> {
        self.add_tag(name).await
    }

    async fn tags(&self) -> Result<Vec<CatalogTag>> {
        self.list_tags().await
    }

    async fn delete_tag(&self, name: &str) -> Result<()> {
        self.remove_tag(name).await
    }
}

impl DirectoryCatalog {
    fn require_log(&self) -> Result<()> {
        if self.manifest.keeps_log() {
            return Ok(());
        }
        Err(Error::unsupported(
            "this catalog keeps no log, and so no state by time: DynamoDB or another store decides its commits, in no \
             common order. Use catalog tags, or the log of each table",
        ))
    }
}

/// A table of an earlier state: its name then, and its name now unless it has been dropped.
struct Known<T> {
    name: Name,
    now: Option<Name>,
    facts: T,
}

/// The tables that `names` stand for, in that order, or with no names all.
fn choose<'a, T>(known: &'a [Known<T>], names: &[Name], past: &Past) -> Result<Vec<&'a Known<T>>> {
    if names.is_empty() {
        return Ok(known.iter().collect());
    }
    let find = |wanted: &Name| {
        let then = wanted.among(known.iter().map(|table| &table.name));
        let now = wanted.among(known.iter().filter_map(|table| table.now.as_ref())).filter(|_| then.is_none());
        known.iter().find(|table| Some(&table.name) == then || now.is_some() && table.now.as_ref() == now)
    };
    names.iter().map(|name| find(name).or_else(|| find(&anchor_of(name))).ok_or_else(|| not_yet(name, past))).collect()
}

fn not_yet(name: &Name, past: &Past) -> Error {
    Error::not_found(Subject::Table, format_args!("{name} of {past}"))
}
