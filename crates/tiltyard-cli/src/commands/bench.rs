//! `bench`: how fast a table takes small commits.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arrow::array::{Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use clap::{Args, value_parser};
use serde::Serialize;
use tiltyard::{At, Catalog, CommitOptions, Dataset, Error, GroupWriter, Outcome, Rows, Subject};
use tokio::task::JoinSet;

use crate::context::{Context, TableArg, name};
use crate::exit::{self, Reported};
use crate::output::progress;

const ROWS_PER_APPEND: i64 = 10;
/// The schema metadata key of a table that this command created. An overwrite with other rows removes it.
const MARK: &str = "tiltyard.bench";

/// Measure concurrent appends of ten rows (id, text) each, on a table of its own
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard bench /tmp/bench.lance --writers 8 --appends 100
  tiltyard bench s3://lake/bench --writers 64 --appends 20 --group --json")]
pub(crate) struct Bench {
    #[command(flatten)]
    pub(super) table: TableArg,
    /// How many tasks append at once
    #[arg(long, value_name = "W", default_value_t = 8, value_parser = value_parser!(u32).range(1..=100_000))]
    writers: u32,
    /// How many times each of them appends
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    appends: u32,
    /// Append through one shared writer, or the server in --catalog, which merges the appends in flight into one version
    #[arg(long)]
    group: bool,
    /// Add the rows to a table that this command did not create; they stay there
    #[arg(long)]
    existing: bool,
}

/// What one task saw.
#[derive(Default)]
struct Tally {
    acknowledged: Vec<Duration>,
    versions: Vec<u64>,
    slowest: Duration,
    errors: Vec<tiltyard::Error>,
}

#[derive(Serialize)]
struct Report {
    writers: u32,
    acknowledged: usize,
    failed: usize,
    versions: usize,
    /// From the first append's start to the last one's acknowledgement.
    seconds: f64,
    appends_per_second: f64,
    p50_seconds: f64,
    p90_seconds: f64,
    p99_seconds: f64,
    slowest_seconds: f64,
}

fn rows(schema: &SchemaRef, append: i64) -> Result<RecordBatch> {
    let ids = append * ROWS_PER_APPEND..(append + 1) * ROWS_PER_APPEND;
    let texts = StringArray::from_iter_values(ids.clone().map(|id| format!("row {id}")));
    Ok(RecordBatch::try_new(schema.clone(), vec![Arc::new(Int64Array::from_iter_values(ids)), Arc::new(texts)])?)
}

/// Where the appends go.
#[derive(Clone)]
enum Sink {
    Table(Dataset),
    Group(GroupWriter),
    Catalog(Box<Catalog>, String),
}

impl Sink {
    async fn append(&self, rows: RecordBatch) -> tiltyard::Result<Outcome> {
        match self {
            Self::Table(dataset) => dataset.append(rows).await,
            Self::Group(writer) => writer.append(rows).await,
            Self::Catalog(catalog, table) => catalog.append_grouped(table, rows, CommitOptions::default()).await,
        }
    }
}

impl Bench {
    /// The sink, and the columns of its table, which is created as `marked` if it is missing.
    async fn sink(&self, context: &Context, marked: SchemaRef) -> Result<(Sink, SchemaRef)> {
        if let Some(catalog) = context.catalog_for(&self.table).await?.filter(|_| self.group) {
            let table = name(&self.table)?;
            let sink = Sink::Catalog(Box::new(catalog.clone()), table.to_owned());
            if catalog.schema(table).await.is_err_and(|error| error.is_not_found(Subject::Table)) {
                sink.append(RecordBatch::new_empty(marked)).await?;
            }
            return Ok((sink, catalog.schema(table).await?));
        }
        let dataset = self.open_or_create(context, marked).await?;
        let schema = dataset.schema();
        Ok((if self.group { Sink::Group(GroupWriter::new(&dataset)) } else { Sink::Table(dataset) }, schema))
    }

    async fn open_or_create(&self, context: &Context, marked: SchemaRef) -> Result<Dataset> {
        if let Some(dataset) = context.existing(&self.table).await? {
            return Ok(dataset);
        }
        match Dataset::create(context.plan(&self.table, false).await?, Rows::empty(marked)).await {
            Err(Error::AlreadyExists { .. }) => context.open(&self.table, At::Latest).await,
            created => Ok(created?),
        }
    }

    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let fields = vec![Field::new("id", DataType::Int64, true), Field::new("text", DataType::Utf8, true)];
        let schema = Arc::new(Schema::new(fields));
        exit::may_commit();
        let marked = Schema::clone(&schema).with_metadata([(MARK.to_owned(), "true".to_owned())].into());
        let (sink, found) = self.sink(context, marked.into()).await?;
        ensure!(
            self.existing || found.metadata().contains_key(MARK),
            "{} is not a table that `tiltyard bench` created, and the rows would stay in it: name a new table, or \
             give --existing",
            self.table.display()
        );
        progress::begin("appending");
        let start = Instant::now();
        let mut tasks = JoinSet::new();
        for writer in 0..i64::from(self.writers) {
            let (sink, schema, appends) = (sink.clone(), schema.clone(), i64::from(self.appends));
            tasks.spawn(async move {
                let mut tally = Tally::default();
                for append in writer * appends..(writer + 1) * appends {
                    let (batch, began) = (rows(&schema, append)?, Instant::now());
                    let result = sink.append(batch).await;
                    tally.slowest = tally.slowest.max(began.elapsed());
                    match result {
                        Ok(outcome) => {
                            tally.acknowledged.push(began.elapsed());
                            tally.versions.push(outcome.version);
                        }
                        Err(error) => tally.errors.push(error),
                    }
                }
                anyhow::Ok(tally)
            });
        }
        let tallies = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let report = Report::new(self.writers, &tallies, start.elapsed());
        context.print.done(&report, &report);
        let errors = tallies.iter().flat_map(|tally| &tally.errors);
        match errors.max_by_key(|error| error.may_have_committed()) {
            Some(error) => Err(anyhow::Error::from(error.clone()).context(Reported("some appends failed".into()))),
            None => Ok(()),
        }
    }
}

impl Report {
    fn new(writers: u32, tallies: &[Tally], elapsed: Duration) -> Self {
        let mut latencies: Vec<_> = tallies.iter().flat_map(|tally| &tally.acknowledged).collect();
        latencies.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (latencies.len() * percent).div_ceil(100).saturating_sub(1);
            latencies.get(rank).map_or(0.0, |latency| latency.as_secs_f64())
        };
        Self {
            writers,
            acknowledged: latencies.len(),
            failed: tallies.iter().map(|tally| tally.errors.len()).sum(),
            versions: tallies.iter().flat_map(|tally| &tally.versions).collect::<HashSet<_>>().len(),
            seconds: elapsed.as_secs_f64(),
            appends_per_second: latencies.len() as f64 / elapsed.as_secs_f64(),
            p50_seconds: percentile(50),
            p90_seconds: percentile(90),
            p99_seconds: percentile(99),
            slowest_seconds: tallies.iter().map(|tally| tally.slowest).max().unwrap_or_default().as_secs_f64(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writers, acknowledged, failed, versions, seconds, appends_per_second, .. } = self;
        writeln!(f, "appends  {acknowledged} by {writers} writers, in {versions} versions and {seconds:.3} s")?;
        writeln!(f, "rate     {appends_per_second:.1} a second")?;
        let latencies = [self.p50_seconds, self.p90_seconds, self.p99_seconds, self.slowest_seconds];
        let [p50, p90, p99, slowest] = latencies.map(|seconds| seconds * 1000.0);
        writeln!(f, "latency  p50 {p50:.2} ms, p90 {p90:.2} ms, p99 {p99:.2} ms, slowest {slowest:.2} ms")?;
        write!(f, "failed   {failed}")
    }
}
