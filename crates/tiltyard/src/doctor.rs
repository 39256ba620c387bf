//! Tries out a storage, and explains how commits to it are decided.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::future::join_all;
use serde::{Serialize, Serializer};
use tiltyard_commit::format::{Fragment, Schema, pb};
use tiltyard_commit::{
    Attempt, CommitHandler, CreateOnly, Error, Intent, Operation, Proposal, Result, Storage, StoreHandler, Table,
    Transaction,
};
use tiltyard_local::{CreateMethod, LocalStore};

use crate::location::Location;
use crate::options::Choice;
use crate::{CommitMode, Options};

const WRITERS: u32 = 8;
const ROUNDS: u32 = 10;

/// What [`Options::doctor`] found. `Display` writes it out for people.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The place that was examined.
    pub location: String,
    /// For a bucket, where the credentials came from.
    pub credentials: Option<String>,
    /// For S3, the region that requests went to in the end.
    pub region: Option<String>,
    /// The manifest store, if there is one.
    pub store: Option<String>,
    /// What the storage does with create-only writes.
    #[serde(serialize_with = "behaviour")]
    pub create_only: CreateOnly,
    /// On a local disk, how those are made.
    #[serde(serialize_with = "method")]
    pub create_method: Option<CreateMethod>,
    /// What it does with renames that must not replace a file.
    #[serde(serialize_with = "behaviour")]
    pub rename_if_absent: CreateOnly,
    /// Whether listings are taken to be in order. If not, the latest version is searched for from a hint.
    pub ordered_listing: bool,
    /// The name of the commit handler.
    pub handler: String,
    /// Why it is that one.
    pub reason: String,
    /// How writers fared who wanted the same version at once. `None` if the handler refuses this storage.
    pub race: Option<Race>,
    /// What makes it unsafe for several writers to commit here, with the remedies.
    pub problem: Option<String>,
}

/// The result of racing writers against each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Race {
    /// How many writers started together.
    pub writers: u32,
    /// How often they did.
    pub rounds: u32,
    /// How many acknowledged commits were given a version that another had too.
    pub lost_commits: u32,
}

impl Diagnosis {
    /// Whether there is no [`problem`](Self::problem). A race can show that a storage is unsafe, never prove it safe.
    pub fn is_safe(&self) -> bool {
        self.problem.is_none()
    }
}

impl Options {
    /// Finds out what the storage at a path or URL can do, and races writers on it with the handler that these options
    /// pick. It works in a scratch directory below `location` and removes that; a table there is not touched.
    pub async fn doctor(&self, location: impl AsRef<OsStr>) -> Result<Diagnosis> {
        let mut options = self.clone();
        options.backends.disconnect();
        let table = options.table(&location).await?;
        let store = options.backends.manifest_store(&Location::parse(location.as_ref())?)?.map(|(_, name)| name);
        let storage = table.storage();
        let scratch = storage.child(&format!("_tiltyard-doctor-{}", storage.env().uuid()))?;
        // A disk that does not answer is found here, where the wait ends, and not by the calls that block.
        if scratch.file_system().is_some() {
            scratch.head(scratch.root()).await?;
        }
        let first_new = first_missing_directory(&scratch);
        let scratch = Table::new(scratch).with_handler(table.handler().clone()).with_retry_policy(self.retry_policy);

        let diagnosis = options.examine(storage, &scratch, store).await;
        let removed = remove(&scratch, first_new).await;
        diagnosis.and_then(|diagnosis| removed.map(|()| diagnosis))
    }

    async fn examine(&self, place: &Storage, scratch: &Table, store: Option<String>) -> Result<Diagnosis> {
        let storage = scratch.storage();
        let handler = scratch.handler();
        let (create_method, create_only, rename_if_absent) = match create_method(storage).await {
            Ok(method) => (method, storage.probe_create_only().await?, storage.probe_rename_if_absent().await?),
            Err(Error::Unsupported(_)) => (None, CreateOnly::Unsupported, CreateOnly::Unsupported),
            Err(error) => return Err(error),
        };
        let (race, problem) = match race(scratch).await {
            Ok(race) => (Some(race), self.problem_after(race)),
            Err(Error::Unsupported(refusal)) => (None, Some(refusal.replace(&storage.to_string(), &place.to_string()))),
            Err(error) => return Err(error),
        };
        let account = self.backends.account(place);
        Ok(Diagnosis {
            location: place.to_string(),
            region: account.region(),
            credentials: account.credentials,
            store,
            create_only,
            create_method,
            rename_if_absent,
            ordered_listing: storage.has_ordered_listing(),
            handler: handler.name().to_owned(),
            reason: self.reason(scratch).to_owned(),
            race,
            problem,
        })
    }

    fn reason(&self, table: &Table) -> &'static str {
        match self.choice {
            Choice::Mode(CommitMode::Auto) if table.handler().store_handler().is_some() => {
                "the manifest store picks the winner whatever the bucket can do"
            }
            Choice::Mode(CommitMode::Auto) => {
                "the default: a create-only write is one step, and Lance's own writers commit the same way"
            }
            _ => "chosen by hand",
        }
    }

    fn problem_after(&self, race: Race) -> Option<String> {
        if matches!(self.choice, Choice::Mode(CommitMode::Unsafe)) {
            return Some("the handler 'unsafe' picks no winner, so a table must have only one writer".into());
        }
        (race.lost_commits > 0).then(|| {
            "several writers won the same version. Let PostgreSQL (--store postgres://...) or DynamoDB \
             (s3+ddb://bucket/key?ddbTableName=T) pick the winner, commit through a REST catalog, supply a CommitLock, or \
             keep to one writer"
.into()
        })
    }
}

async fn create_method(storage: &Storage) -> Result<Option<CreateMethod>> {
    if storage.file_system().is_none() {
        return Ok(None);
    }
    let disk = LocalStore::new();
    Ok(Some(storage.env().wait_for(|| format!("the probe of {storage}"), disk.create_method(storage.root())).await??))
}

/// Notes the version of each win. The commits' own results would not do: their check after the put hides most double wins.
#[derive(Debug)]
struct Wins {
    handler: Arc<dyn CommitHandler>,
    versions: Mutex<Vec<u64>>,
}

impl Wins {
    fn doubled(&self) -> u32 {
        let versions = self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        (versions.len() - BTreeSet::from_iter(versions.iter()).len()) as u32
    }
}

#[async_trait]
impl CommitHandler for Wins {
    fn name(&self) -> &str {
        self.handler.name()
    }

    async fn admit(&self, table: &Storage, intent: Intent) -> Result<()> {
        self.handler.admit(table, intent).await
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let attempt = self.handler.publish(table, proposal).await?;
        if matches!(attempt, Attempt::Landed { .. }) {
            self.versions.lock().unwrap_or_else(PoisonError::into_inner).push(proposal.version);
        }
        Ok(attempt)
    }

    fn store_handler(&self) -> Option<&StoreHandler> {
        self.handler.store_handler()
    }
}

/// Commits for real, so that whatever stands behind the handler takes part.
async fn race(table: &Table) -> Result<Race> {
    let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
    let create = Operation::create(Schema::new(vec![id], Default::default()), "2.2", Vec::new());
    table.commit(Transaction::new(None, create)).await?;

    let wins = Arc::new(Wins { handler: table.handler().clone(), versions: Mutex::default() });
    // Clones of one handle would queue up instead of racing.
    let writer = |_| {
        let once = table.retry_policy().with_max_attempts(1);
        Table::new(table.storage().clone()).with_handler(wins.clone()).with_retry_policy(once)
    };
    let writers: Vec<Table> = (0..WRITERS).map(writer).collect();
    let mut rounds = 0;
    while rounds < ROUNDS && wins.doubled() == 0 {
        rounds += 1;
        let head = table.latest().await?;
        let commits = writers.iter().map(|writer| {
            let path = format!("{}.lance", writer.storage().env().uuid());
            let file = pb::DataFile { path, fields: vec![0], ..Default::default() };
            writer.commit(Transaction::new(Some(&head), Operation::append(vec![Fragment::new(vec![file], 1)])))
        });
        for outcome in join_all(commits).await {
            match outcome {
                Ok(_) | Err(Error::Contended { .. }) => {}
                // Versions that replace each other can look like a table that was created anew.
                Err(Error::Conflict(_)) if wins.doubled() > 0 => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(Race { writers: WRITERS, rounds, lost_commits: wins.doubled() })
}

/// The outermost directory that writing to a local `storage` would create.
fn first_missing_directory(storage: &Storage) -> Option<std::path::PathBuf> {
    let path = storage.file_system().and_then(|_| storage.url().to_file_path().ok())?;
    path.ancestors().take_while(|directory| !directory.exists()).last().map(Into::into)
}

async fn remove(scratch: &Table, first_new: Option<std::path::PathBuf>) -> Result<()> {
    match scratch.drop_table().await {
        Err(Error::NotFound { .. }) => {}
        dropped => dropped?,
    }
    let storage = scratch.storage();
    let files: Vec<_> = storage.list(storage.root()).await?.into_iter().map(|file| file.location).collect();
    storage.delete_all(&files).await?;
    if let Some(directory) = first_new {
        storage.remove_empty_directories(&LocalStore::locate(&directory)?.0).await?;
    }
    Ok(())
}

fn word(behaviour: CreateOnly) -> &'static str {
    match behaviour {
        CreateOnly::Honoured => "honoured",
        CreateOnly::Ignored => "ignored",
        _ => "unsupported",
    }
}

fn behaviour<S: Serializer>(behaviour: &CreateOnly, serializer: S) -> Result<S::Ok, S::Error> {
    word(*behaviour).serialize(serializer)
}

fn method<S: Serializer>(method: &Option<CreateMethod>, serializer: S) -> Result<S::Ok, S::Error> {
    method.map(|method| method.to_string()).serialize(serializer)
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = self.create_method.map(|method| format!(", by {method}")).unwrap_or_default();
        let search = if self.ordered_listing { "one ordered listing" } else { "a search that starts from a hint" };
        writeln!(f, "location            {}", self.location)?;
        for (label, value) in [("credentials", &self.credentials), ("region", &self.region), ("store", &self.store)] {
            value.iter().try_for_each(|value| writeln!(f, "{label:20}{value}"))?;
        }
        writeln!(f, "create-only writes  {}{method}", word(self.create_only))?;
        writeln!(f, "rename if absent    {}", word(self.rename_if_absent))?;
        writeln!(f, "latest version      found by {search}")?;
        writeln!(f, "commit handler      {} ({})", self.handler, self.reason)?;
        if let Some(Race { writers, rounds, lost_commits }) = self.race {
            writeln!(f, "race                {writers} writers, {rounds} rounds, {lost_commits} commits lost")?;
        }
        match &self.problem {
            None => write!(f, "verdict             safe for many writers"),
            Some(problem) => write!(f, "verdict             not safe: {problem}"),
        }
    }
}
