//! `write`, `delete`, `update` and `upsert`: one commit of rows each.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;
use tiltyard::commit::{Committed, already_applied};
use tiltyard::{At, Change, Dataset, Outcome, RowCounts, Rows};

use crate::context::{Context, TableArg};
use crate::exit;
use crate::flags::input::{self, EmptyPipe, InputFlags};
use crate::flags::{CommitFlags, assignment, filter};
use crate::output::{self, counted, progress};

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
  produce-rows | tiltyard write events.lance -")]
pub(crate) struct Write {
    #[command(flatten)]
    table: TableArg,
    /// CSV, JSON Lines, Parquet or Arrow IPC, plain or gzipped; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to do with the table
    #[arg(long, value_enum, default_value = "append")]
    mode: Mode,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Write {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let existing = context.existing(&self.table).await?;
        let schema = existing.as_ref().filter(|_| self.mode == Mode::Append).map(Dataset::schema);
        let empty = EmptyPipe::refused_if(self.mode == Mode::Overwrite || self.commit.terms.run_once());
        let reader = match async { input::read(self.files, self.input.options(schema)?, empty).await }.await {
            Ok(reader) => reader,
            Err(error) => return unless_applied(context, existing.as_ref(), self.commit, error).await,
        };
        let expected = reader.expected_rows();
        let rows = Rows::from_reader(reader);
        let change = match self.mode {
            Mode::Append => Change::append(rows),
            Mode::Create => Change::create(rows),
            Mode::Overwrite => Change::overwrite(rows),
        };
        let outcome = match existing {
            Some(dataset) => commit(dataset.apply(change), self.commit, expected).await?,
            None => commit(Dataset::write(context.plan(&self.table).await?, change), self.commit, expected).await?.1,
        };
        report(context, outcome);
        Ok(())
    }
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

/// Commits a delete or an update, and points out a filter that found nothing.
async fn modify(context: &Context, table: &TableArg, change: Change, terms: CommitFlags) -> Result<()> {
    let dataset = context.open(table, At::Latest).await?;
    let outcome = commit(dataset.apply(change), terms, None).await?;
    if !outcome.already_applied && outcome.rows.deleted + outcome.rows.updated == 0 {
        output::message("note", "no row matches");
    }
    report(context, outcome);
    Ok(())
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

/// Delete the rows that match a filter
#[derive(Args)]
#[command(after_help = "Example:
  tiltyard delete cities.lance --where \"country = 'Spain' AND population < 200000\"")]
pub(crate) struct Delete {
    #[command(flatten)]
    table: TableArg,
    /// The rows to delete; "true" deletes all, and @FILE reads the filter from a file
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    filter: String,
    #[command(flatten)]
    commit: CommitFlags,
}

impl Delete {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        modify(context, &self.table, Change::delete(self.filter), self.commit).await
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
    commit: CommitFlags,
}

impl Update {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        modify(context, &self.table, update(self.assignments, self.filter), self.commit).await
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

Example:
  tiltyard upsert cities.lance census.csv --on id"
)]
pub(crate) struct Upsert {
    #[command(flatten)]
    table: TableArg,
    /// CSV, JSON Lines, Parquet or Arrow IPC, plain or gzipped; - is standard input
    file: PathBuf,
    /// The columns that identify a row
    #[arg(long, required = true, value_name = "COLUMNS", value_delimiter = ',')]
    on: Vec<String>,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    input: InputFlags,
}

impl Upsert {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        let empty = EmptyPipe::refused_if(self.commit.terms.run_once());
        match input::upsert(self.file, &self.on, dataset.schema(), &self.input, empty).await {
            Ok(change) => apply(context, &dataset, change, self.commit).await,
            Err(error) => unless_applied(context, Some(&dataset), self.commit, error).await,
        }
    }
}
