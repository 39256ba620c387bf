//! `log`, `restore` and `resolve`: past versions.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::json;
use tiltyard::{At, Change, HistoryEntry, Resolution, Summary, Uuid};

use super::write::apply;
use crate::context::{Context, TableArg};
use crate::exit::Unlanded;
use crate::flags::{CommitFlags, VersionFlags};
use crate::output::timestamp;

/// List a table's versions, newest first
#[derive(Args)]
#[command(after_help = "Example:
  tiltyard log cities.lance --limit 5")]
pub(crate) struct Log {
    #[command(flatten)]
    table: TableArg,
    /// At most this many versions
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    version: VersionFlags,
}

#[derive(Serialize)]
struct Entry {
    version: u64,
    timestamp: Option<String>,
    operation: Option<String>,
    writer: Option<String>,
    author: Option<String>,
    message: Option<String>,
    #[serde(flatten)]
    summary: Summary,
    transaction_id: Option<String>,
    read_version: Option<u64>,
    properties: BTreeMap<String, String>,
}

impl From<HistoryEntry> for Entry {
    fn from(entry: HistoryEntry) -> Self {
        Self {
            version: entry.version,
            timestamp: entry.timestamp.and_then(timestamp),
            operation: entry.operation.map(|kind| kind.to_string()),
            writer: entry.writer,
            author: entry.author,
            message: entry.tag,
            summary: entry.summary,
            transaction_id: entry.transaction_id,
            read_version: entry.read_version,
            properties: entry.properties,
        }
    }
}

impl Log {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let table = context.table(&self.table).await?;
        let newest = match self.version.at() {
            At::Latest => u64::MAX,
            at => context.version_of(&self.table, &table, at).await?,
        };
        let history = table.history().await?.try_filter(|entry| std::future::ready(entry.version <= newest));
        let entries: Vec<Entry> =
            history.take(self.limit.unwrap_or(usize::MAX)).map_ok(Entry::from).try_collect().await?;
        let names = ["version", "committed", "operation", "writer", "author", "changes", "message"];
        context.print.list(&entries, names.map(|name| (name, name == "version")), |entry| {
            let text = |value: &Option<String>| value.clone().unwrap_or_default();
            let Entry { version, timestamp, operation, writer, author, summary, message, .. } = entry;
            [
                version.to_string(),
                text(timestamp),
                text(operation),
                text(writer),
                text(author),
                changes(summary),
                text(message),
            ]
        })
    }
}

fn changes(Summary { inserted, updated, deleted, filter, on, keys, restored, .. }: &Summary) -> String {
    let counts = [(inserted, "inserted"), (updated, "updated"), (deleted, "deleted")];
    let mut parts: Vec<_> =
        counts.iter().filter_map(|(rows, verb)| Some(format!("{} {verb}", rows.filter(|n| *n > 0)?))).collect();
    parts.extend(restored.map(|version| format!("back to version {version}")));
    parts.extend((!on.is_empty()).then(|| format!("on {}", on.join(","))));
    parts.extend(filter.iter().map(|sql| format!("where {sql}")));
    parts.extend(keys.iter().map(|key| format!("key {key}")));
    parts.join(", ")
}

/// Make a new version with the rows and columns of an earlier one
#[derive(Args)]
#[command(mut_group("VersionFlags", |group| group.required(true)))]
#[command(after_help = "Examples:
  tiltyard restore cities.lance --version 1
  tiltyard restore cities.lance --tag reviewed")]
pub(crate) struct Restore {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    version: VersionFlags,
    #[command(flatten)]
    commit: CommitFlags,
}

impl Restore {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        let version = match self.version.at() {
            At::Version(version) => version,
            at => context.version_of(&self.table, dataset.table(), at).await?,
        };
        apply(context, &dataset, Change::restore(version), self.commit).await
    }
}

/// Find out what became of a commit whose outcome was unknown
#[derive(Args)]
#[command(after_help = "Exit status: 0 it is in the table, 3 it is not and never will be, 4 that is still unknown.

Example:
  tiltyard resolve s3://lake/events 5b2c1f6e-8d0a-4c53-9e1b-7a4f0c2d9b31 --version 42")]
pub(crate) struct Resolve {
    #[command(flatten)]
    table: TableArg,
    /// The transaction that the error named
    transaction: Uuid,
    /// The version that the error named
    #[arg(long, value_name = "N")]
    version: u64,
}

impl Resolve {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { table, transaction, version } = self;
        let resolution = context.table(&table).await?.resolve(transaction, version).await?;
        let outcome = match resolution {
            Resolution::Committed => "committed",
            Resolution::NotCommitted => "not_committed",
            Resolution::Pending => "pending",
            _ => "forgotten",
        };
        context.print.done(&json!({ "outcome": outcome, "version": version }), outcome.replace('_', " "));
        if resolution == Resolution::Committed { Ok(()) } else { Err(Unlanded(resolution).into()) }
    }
}
