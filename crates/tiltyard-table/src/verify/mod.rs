//! Checks a table's history, files and counts, and sets torn versions aside.

mod partitions;
mod version;

pub(crate) use self::partitions::validate_partitions;

use std::collections::HashSet;
use std::fmt;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tiltyard_commit::{Error, Result, Snapshot, Subject, Table};

use crate::progress::{Observer, Progress};
use version::{Checker, damage, unmended};

const MANIFESTS_AHEAD: usize = 8;

/// A check of a whole table that has not started. Set options on it, then `.await` it.
///
/// It reads every manifest, checks the presence, sizes and row counts of the files that each names, opens every tag,
/// and decodes every row of the latest version. Damage is listed in the result. A failure of storage is an error, never
/// a finding.
///
/// A gap in the history is no finding either, since Lance's cleanup can remove any old version and leave no record.
#[derive(Debug)]
#[must_use = "a verification does nothing until it is awaited"]
pub struct Verify {
    table: Table,
    repair: bool,
    observer: Observer,
}

/// What [`Verify`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The latest version, after any repair. `None` if a repair left no table.
    pub latest_version: Option<u64>,
    /// The versions checked.
    pub versions: u64,
    /// The checks of data, deletion and index files that passed.
    pub files: u64,
    /// The rows of the latest version that were read.
    pub rows: u64,
    /// The damage that remains. Empty if the table is sound.
    pub problems: Vec<Problem>,
    /// What a repair did, and why.
    pub repairs: Vec<Problem>,
}

/// One finding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The oldest version that it affects.
    pub version: u64,
    /// What is wrong, naming the file.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {}: {}", self.version, self.message)
    }
}

impl Verify {
    /// A check of `table`, whose latest version need not open.
    pub fn new(table: Table) -> Self {
        Self { table, repair: false, observer: Observer::default() }
    }

    /// Whether to set the latest version aside if it is torn: if its manifest, or a data or deletion file that it was
    /// the first to name, is damaged or missing. The version before it becomes the latest. Nothing is deleted.
    ///
    /// It also [settles](Table::repair_transaction) a transaction that conflicts with a writer that went around the
    /// catalog, removes a manifest store's records of versions that storage does not have, and forgets the idempotency
    /// keys whose files are lost. Stop the table's writers first.
    pub fn repair(self, repair: bool) -> Self {
        Self { repair, ..self }
    }

    /// Calls `callback` as the rows are read.
    pub fn progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Observer::new(callback), ..self }
    }

    async fn run(self) -> Result<Verification> {
        let finished = if self.repair { self.table.repair_transaction().await? } else { None };
        let (mut versions, mut report) = (self.table.versions().await?, Verification::default());
        report
            .repairs
            .extend(finished.map(|message| Problem { version: versions.last().copied().unwrap_or(0), message }));
        if self.repair && self.table.clear_stale_records().await? {
            let message = "removed the manifest store's records of versions that storage does not have".into();
            report.repairs.push(Problem { version: versions.last().copied().unwrap_or(0), message });
        } else if versions.is_empty() {
            // This says "not found", or why a manifest store thinks otherwise.
            versions.push(self.table.latest().await?.version());
        }
        while self.repair
            && let Some(tear) = self.find_tear(&versions).await?
            && let Some(version) = versions.pop()
        {
            let place = self.table.storage().describe(&self.table.set_aside(version).await?);
            report.repairs.push(Problem { version, message: format!("set aside as {place}, because {tear}") });
        }

        let latest = versions.last().copied();
        let (mut checker, mut reported) = (Checker::new(self.table.storage()), HashSet::new());
        let this = &self;
        let open = |version| async move { Ok::<_, Error>((version, this.open(version).await?)) };
        let mut opening = stream::iter(versions).map(open).buffered(MANIFESTS_AHEAD);
        while let Some((version, opened)) = opening.try_next().await? {
            let problems = match opened {
                Opened::Gone => continue,
                Opened::Torn(error) => vec![error],
                Opened::Whole(snapshot) => {
                    let mut problems = checker.check_files(&snapshot).await?;
                    if Some(version) == latest {
                        problems.extend(damage(self.table.check_one_history().await)?);
                        let lost_keys = self.table.check_keys(&snapshot, self.repair).await?;
                        let forgotten =
                            |error| Problem { version, message: format!("forgot some keys, because {error}") };
                        report.repairs.extend(lost_keys.iter().filter(|_| self.repair).map(forgotten));
                        problems.extend(lost_keys.into_iter().filter(|_| !self.repair));
                        problems.extend(unmended(self.table.storage(), &snapshot));
                        problems.extend(checker.check_rows(&snapshot, &self.observer).await?);
                    }
                    problems
                }
            };
            // Cleanup removes a version's manifest before its files, so files missing because of it are no damage.
            if !problems.is_empty() && matches!(self.open(version).await?, Opened::Gone) {
                checker.forget_last_version();
                continue;
            }
            report.versions += 1;
            let messages = problems.iter().map(Error::to_string).filter(|message| reported.insert(message.clone()));
            report.problems.extend(messages.map(|message| Problem { version, message }));
        }
        report.problems.extend(self.check_tags(latest.unwrap_or(0)).await?);
        // A manifest store can disagree with storage in ways that no one version shows.
        if let Some(error) = damage(self.table.latest_if_exists().await)?.filter(|_| report.problems.is_empty()) {
            report.problems.push(Problem { version: latest.unwrap_or(0), message: error.to_string() });
        }
        Ok(Verification { latest_version: latest, files: checker.files, rows: checker.rows, ..report })
    }

    /// The tags that lead to no version. One whose version is damaged is not listed again.
    async fn check_tags(&self, latest: u64) -> Result<Vec<Problem>> {
        let tags = match self.table.tags().await {
            Err(error @ Error::Corrupt(_)) => return Ok(vec![Problem { version: latest, message: error.to_string() }]),
            tags => tags?,
        };
        let mut problems = Vec::new();
        let branch = self.table.branch_name().await?;
        for tag in tags.into_iter().filter(|tag| tag.branch == branch) {
            // The tag may have been deleted meanwhile, and its version cleaned up.
            if matches!(self.open(tag.version).await?, Opened::Gone) && self.table.tags().await?.contains(&tag) {
                let message = format!("the tag {:?} names this version, which the table does not have", tag.name);
                problems.push(Problem { version: tag.version, message });
            }
        }
        Ok(problems)
    }

    /// Why the newest of `versions` is torn, if it is and the version before it can take its place.
    async fn find_tear(&self, versions: &[u64]) -> Result<Option<Error>> {
        let newest = match *versions {
            [.., previous, newest] if previous + 1 == newest => newest,
            [1] => 1,
            // Its predecessor was cleaned up. Going further back would silently undo acknowledged commits.
            _ => return Ok(None),
        };
        let snapshot = match self.open(newest).await? {
            Opened::Gone => return Ok(None),
            Opened::Torn(error) => return Ok(Some(error)),
            Opened::Whole(snapshot) => snapshot,
        };
        let mut checker = Checker::new(self.table.storage());
        let mut inherited = Vec::new();
        for earlier in versions.iter().rev().skip(1) {
            if let Opened::Whole(earlier) = self.open(*earlier).await? {
                inherited.extend(checker.check_fragments(&earlier).await?.iter().map(Error::to_string));
                break;
            }
        }
        Ok(checker.check_fragments(&snapshot).await?.into_iter().find(|error| !inherited.contains(&error.to_string())))
    }

    async fn open(&self, version: u64) -> Result<Opened> {
        match self.table.checkout(version).await {
            Ok(snapshot) => Ok(Opened::Whole(snapshot)),
            Err(error) if error.is_not_found(Subject::Version) => Ok(Opened::Gone),
            Err(error) => Ok(damage::<()>(Err(error))?.map_or(Opened::Gone, Opened::Torn)),
        }
    }
}

enum Opened {
    Whole(Snapshot),
    Torn(Error),
    Gone,
}

impl IntoFuture for Verify {
    type Output = Result<Verification>;
    type IntoFuture = BoxFuture<'static, Result<Verification>>;

    fn into_future(self) -> Self::IntoFuture {
        if self.table.storage().partitions().is_some() {
            self.run_with_partitions().boxed()
        } else {
            self.run().boxed()
        }
    }
}

/// Checks one version in full, and returns its first problem.
pub(crate) async fn validate(table: &Table, snapshot: &Snapshot) -> Result<()> {
    let mut checker = Checker::new(table.storage());
    let mut problems = checker.check_files(snapshot).await?;
    if problems.is_empty() {
        problems = checker.check_rows(snapshot, &Observer::default()).await?;
    }
    problems.into_iter().next().map_or(Ok(()), Err)
}
