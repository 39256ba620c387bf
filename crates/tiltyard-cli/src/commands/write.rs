//! `write`, `delete`, `update` and `upsert`: one commit of rows each.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use clap::{Args, ValueEnum};
use serde::Serialize;
use tiltyard::commit::{Committed, already_applied};
use tiltyard::rest::server::Limits;
use tiltyard::{At, Change, Dataset, Outcome, RowCounts, Rows, Subject};
use tiltyard_input::Reader;

use crate::context::{Context, TableArg, name};
use crate::exit::{self, Usage};
use crate::flags::input::InputFlags;
use crate::flags::merge::{MergeFlags, delete_keys};
use crate::flags::{CommitFlags, assignment, filter};
use crate::output::{self, counted, progress};
use crate::sources::{EmptyPipe, Inputs};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// Add the rows, creating the table if it is missing
    Append,
    /// Create the table, and fail if it exists
    Create,
    /// Replace the table's rows and columns; earlier versions stay
    Overwrite,
}

/// Write files to a table, as one commit
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard write cities.lance cities.csv
  tiltyard write s3://lake/events day-1.parquet day-2.parquet --key days-1-2
  tiltyard write prices.lance export.csv --mode overwrite --decimal comma --type sku=string
  tiltyard write sales.lance s3://drop/sales/day=2025-01-02 --replace-where \"day = '2025-01-02'\" --evolve
  tiltyard write events events.parquet --partition-by 'day(ts)' --partition-by 'bucket(16, id)'
  produce-rows | tiltyard write events.lance -")]
pub(crate) struct Write {
    #[command(flatten)]
    pub(super) table: TableArg,
    /// CSV, JSON Lines, Parquet or Arrow IPC, plain or gzipped, or a folder of them, by path or URL; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to do with the table
    #[arg(long, value_enum, default_value = "append")]
    mode: Mode,
    /// Replace the rows that match this filter, which all the new ones must match too
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    replace_where: Option<String>,
    /// Replace the partitions that the rows belong to, and leave the others
    #[arg(long, conflicts_with = "replace_where")]
    replace_partitions: bool,

    /// Partition new rows by a column, year(c), month(c), day(c), hour(c), bucket(N, c) or truncate(W, c); repeat it for more
    #[arg(long, value_name = "TERM")]
    partition_by: Vec<String>,

    /// Give the new table row ids that survive updates and compaction, which `tiltyard changes` needs
    #[arg(long)]
    stable_row_ids: bool,
    /// Copy the objects that blobs name by a uri into the table
    #[arg(long)]
    copy_blobs: bool,
    /// Send a few rows to the server in --catalog, which commits them with others; needs no access to storage
    #[arg(long, conflicts_with_all = ["mode", "replace_where", "replace_partitions", "partition_by", "evolve", "expect_version"])]
    #[arg(conflicts_with_all = ["stable_row_ids", "copy_blobs"])]
    group: bool,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Write {
    async fn run_in_group(self, context: &Context) -> Result<()> {
        context.refuse_branch()?;
        let catalog = context.catalog_for(&self.table).await?.ok_or_else(|| Usage::new("--group needs --catalog"))?;
        let table = name(&self.table)?;
        let schema = match catalog.schema(table).await {
            Err(missing) if missing.is_not_found(Subject::Table) => None,
            schema => Some(schema?),
        };
        let inputs = Inputs { context, flags: &self.input, empty: EmptyPipe::refused_if(self.commit.terms.run_once()) };
        let reader = inputs.read(&self.files, self.input.options(schema)?).await?;
        let rows = tokio::task::spawn_blocking(move || read_whole(reader)).await??;
        exit::may_commit();
        report(context, catalog.append_grouped(table, rows, self.commit.options()).await?);
        Ok(())
    }

    pub(super) async fn run(self, context: &Context) -> Result<()> {
        if self.group {
            return self.run_in_group(context).await;
        }
        let unfiltered = if self.replace_partitions { Replaced::Partitions } else { Replaced::Nothing };
        let replaced = self.replace_where.map_or(unfiltered, Replaced::Where);
        let replaces = replaced != Replaced::Nothing;
        if replaces && self.mode == Mode::Create {
            return Err(Usage::new("--replace-where and --replace-partitions do not go with --mode create").into());
        }
        let mode = if replaces { Mode::Append } else { self.mode };
        let existing = context.existing(&self.table).await?;
        let schema = existing.as_ref().filter(|_| mode == Mode::Append).map(Dataset::schema);
        let removes_rows = mode == Mode::Overwrite || replaces;
        let inputs = Inputs {
            context,
            flags: &self.input,
            empty: EmptyPipe::refused_if(removes_rows || self.commit.terms.run_once()),
        };
        let reader = match async { inputs.read(&self.files, self.input.options(schema)?).await }.await {
            Ok(reader) => reader,
            Err(error) => return unless_applied(context, existing.as_ref(), self.commit, error).await,
        };
        let expected = reader.expected_rows();
        let change = match mode {
            Mode::Append => append(reader, replaced, &self.input),
            Mode::Create => vec![Change::create(Rows::from_reader(reader))],
            Mode::Overwrite => vec![Change::overwrite(Rows::from_reader(reader))],
        };
        let is_partitioned = !self.partition_by.is_empty();
        let change = is_partitioned.then(|| Change::partition_by(self.partition_by)).into_iter().chain(change);
        let outcome = match existing {
            Some(dataset) => {
                let before = dataset.partitioned_by()?;
                let write = dataset.apply(change).stable_row_ids(self.stable_row_ids).copy_blobs(self.copy_blobs);
                let outcome = commit(write, self.commit, expected).await?;
                if is_partitioned && dataset.partitioned_by().is_ok_and(|now| now != before) {
                    output::message(
                        "note",
                        format_args!("the table was partitioned by {} until now", before.join(", ")),
                    );
                }
                outcome
            }
            None => {
                let table = context.plan(&self.table, is_partitioned).await?;
                let write =
                    Dataset::write(table, change).stable_row_ids(self.stable_row_ids).copy_blobs(self.copy_blobs);
                commit(write, self.commit, expected).await?.1
            }
        };
        report(context, outcome);
        Ok(())
    }
}

/// Stops at the size that a server takes by default, since the input may be of any.
fn read_whole(reader: Reader) -> Result<RecordBatch> {
    let (schema, limit) = (reader.schema(), Limits::default().rows_bytes);
    let (mut batches, mut bytes) = (Vec::new(), 0);
    for batch in reader {
        let batch = batch?;
        bytes +=
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
        ensure!(bytes <= limit, "--group takes up to {} MiB of rows: write these without it", limit >> 20);
        batches.push(batch);
    }
    Ok(concat_batches(&schema, &batches)?)
}

/// The rows that new ones take the place of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Replaced {
    Nothing,
    Where(String),
    Partitions,
}

pub(super) fn append(reader: Reader, replaced: Replaced, flags: &InputFlags) -> Vec<Change> {
    let (evolve, rows) = (flags.evolve.then(|| Change::evolve(reader.schema())), Rows::from_reader(reader));
    let change = match replaced {
        Replaced::Nothing => Change::append(rows),
        Replaced::Where(filter) => Change::replace_where(filter, rows),
        Replaced::Partitions => Change::replace_partitions(rows),
    };
    evolve.into_iter().chain(change).collect()
}

/// Runs a write of about this many `rows`, and shows its progress.
async fn commit<T: 'static>(write: tiltyard::Write<T>, terms: CommitFlags, rows: Option<u64>) -> Result<T> {
    exit::may_commit();
    Ok(write.options(terms.options()).progress(progress::track("writing", rows)).await?)
}

/// Fails with the input's `error`, unless the command was applied before: its input need not fit the table any more.
async fn unless_applied(
    context: &Context,
    dataset: Option<&Dataset>,
    terms: CommitFlags,
    error: anyhow::Error,
) -> Result<()> {
    let tables: Vec<_> = dataset.iter().map(|dataset| dataset.table().clone()).collect();
    let earlier = already_applied(&tables, &terms.options()).await?;
    let report = Report::replay(earlier.iter().flatten().next().ok_or(error)?);
    context.print.done(&report, &report);
    Ok(())
}

/// Commits changes as one version, and prints what they did.
pub(super) async fn apply(
    context: &Context,
    dataset: &Dataset,
    changes: impl IntoIterator<Item = Change>,
    terms: CommitFlags,
) -> Result<()> {
    report(context, commit(dataset.apply(changes), terms, None).await?);
    Ok(())
}

/// The terms of a change that can be tried first.
#[derive(Args)]
struct TrialFlags {
    #[command(flatten)]
    commit: CommitFlags,
    /// Print how many rows would change, and commit nothing
    #[arg(long, help_heading = "Commit")]
    dry_run: bool,
}

impl TrialFlags {
    /// Commits the change or tries it, and prints what it does. Tells whether it has come to nothing.
    async fn run(self, context: &Context, dataset: &Dataset, change: Result<Change>) -> Result<bool> {
        let write = match change {
            Ok(change) => dataset.apply(change),
            Err(error) => return unless_applied(context, Some(dataset), self.commit, error).await.map(|()| false),
        };
        if !self.dry_run {
            let outcome = commit(write, self.commit, None).await?;
            report(context, outcome);
            return Ok(!outcome.already_applied && outcome.rows == RowCounts::default());
        }
        let write = write.options(self.commit.options()).progress(progress::track("trying", None));
        let Outcome { version, already_applied, rows, .. } = write.dry_run().await?;
        let report = Report { version, already_applied, rows };
        let mut json = serde_json::to_value(&report)?;
        json["dry_run"] = true.into();
        let found = if already_applied || rows != RowCounts::default() { "" } else { ": no row changes" };
        context.print.done(&json, format_args!("dry run on {report}{found}"));
        Ok(false)
    }

    /// Likewise, and points out a filter that found nothing.
    async fn modify(self, context: &Context, dataset: &Dataset, change: Result<Change>) -> Result<()> {
        if self.run(context, dataset, change).await? {
            output::message("note", "no row matches");
        }
        Ok(())
    }
}

/// What a commit did to one table.
#[derive(Serialize)]
pub(super) struct Report {
    pub(super) version: u64,
    pub(super) already_applied: bool,
    #[serde(flatten)]
    pub(super) rows: RowCounts,
}

impl Report {
    pub(super) fn replay(earlier: &Committed) -> Self {
        Self { version: earlier.version, already_applied: true, rows: RowCounts::default() }
    }
}

fn report(context: &Context, Outcome { version, already_applied, rows, .. }: Outcome) {
    let report = Report { version, already_applied, rows };
    context.print.done(&report, &report);
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, already_applied, rows } = self;
        let counts = [(rows.inserted, "inserted"), (rows.updated, "updated"), (rows.deleted, "deleted")];
        let changed = counts.iter().filter(|(rows, _)| *rows > 0);
        let changed: Vec<_> = changed.map(|(rows, verb)| format!("{} {verb}", counted(*rows, "row"))).collect();
        match changed.as_slice() {
            _ if *already_applied => write!(f, "version {version}: already applied"),
            [] => write!(f, "version {version}"),
            _ => write!(f, "version {version}: {}", changed.join(", ")),
        }
    }
}

/// Delete the rows that match a filter, or whose keys are in a file
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard delete cities.lance --where \"country = 'Spain' AND population < 200000\"
  tiltyard delete users.lance --keys forgotten.csv --on id --dry-run")]
pub(crate) struct Delete {
    #[command(flatten)]
    table: TableArg,
    /// The rows to delete; "true" deletes all, and @FILE reads the filter from a file
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    #[arg(required_unless_present = "keys", conflicts_with_all = ["keys", "on"])]
    filter: Option<String>,
    /// Delete the rows whose keys are in this file
    #[arg(long, value_name = "FILE", requires = "on")]
    keys: Option<PathBuf>,
    /// The columns of those keys
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    on: Vec<String>,
    #[command(flatten)]
    trial: TrialFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Delete {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        let inputs =
            Inputs { context, flags: &self.input, empty: EmptyPipe::refused_if(self.trial.commit.terms.run_once()) };
        let change = match &self.keys {
            Some(file) => delete_keys(file, &self.on, dataset.schema(), inputs).await,
            None => Ok(Change::delete(self.filter.unwrap_or_default())),
        };
        self.trial.modify(context, &dataset, change).await
    }
}

/// Set columns to the values of SQL expressions
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard update cities.lance --set \"population=population + 1\" --where \"id = 2\"
  tiltyard update cities.lance --set \"city='Torino'\" --set \"country='Italia'\" --where \"city = 'Turin'\"")]
pub(crate) struct Update {
    #[command(flatten)]
    table: TableArg,
    /// A column and its new value; text goes in single quotes
    #[arg(long = "set", required = true, num_args = 1.., value_name = "COL=SQL", value_parser = assignment)]
    assignments: Vec<(String, String)>,
    /// The rows to update; @FILE reads the filter from a file [default: all]
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    filter: Option<String>,
    #[command(flatten)]
    trial: TrialFlags,
}

impl Update {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        self.trial.modify(context, &dataset, Ok(update(self.assignments, self.filter))).await
    }
}

pub(super) fn update(assignments: Vec<(String, String)>, filter: Option<String>) -> Change {
    let update = assignments.into_iter().fold(tiltyard::Update::new(), |update, (name, sql)| update.set(name, sql));
    Change::update(filter.into_iter().fold(update, tiltyard::Update::filter))
}

/// Update the rows whose keys are in a file, and insert the file's other rows
#[derive(Args)]
#[command(
    after_help = "A column that the file lacks, or a JSON key that a row leaves out, keeps its value. A null clears it.

Examples:
  tiltyard upsert cities.lance census.csv --on id
  tiltyard upsert users.lance changes.jsonl --on id --latest-by seq --delete-when \"op = 'delete'\" --evolve
  tiltyard merge chunks.lance new.parquet --on document,number --delete-missing \"document = 7\"",
    visible_alias = "merge"
)]
pub(crate) struct Upsert {
    #[command(flatten)]
    table: TableArg,
    /// CSV, JSON Lines, Parquet or Arrow IPC, plain or gzipped, or a folder of them, by path or URL; - is standard input
    file: PathBuf,
    /// The columns that identify a row
    #[arg(long, required = true, value_name = "COLUMNS", value_delimiter = ',')]
    on: Vec<String>,
    #[command(flatten)]
    merge: MergeFlags,
    #[command(flatten)]
    trial: TrialFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Upsert {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        let empty = EmptyPipe::refused_if(self.trial.commit.terms.run_once() || self.merge.delete_missing.is_some());
        let change = self
            .merge
            .change(&self.file, &self.on, dataset.schema(), Inputs { context, flags: &self.input, empty })
            .await;
        self.trial.run(context, &dataset, change.map(|(change, _)| change)).await.map(drop)
    }
}
