//! The kinds of work, as tasks that are ready to run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde::Deserialize;
use tiltyard::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use tiltyard::arrow::compute::cast;
use tiltyard::arrow::datatypes::DataType;
use tiltyard::{BTree, Catalog, Change, CommitOptions, Dataset, GroupWriter, Options, SKIP_CHECK_AFTER_PUT, Scan};

use crate::Error;
use crate::report::Report;

const IDS_PER_TASK: i64 = 1 << 32;
/// Keeps an endless job from filling the disk beside work that never finishes.
const MOST_APPENDS: i64 = 2000;

/// Ends an endless job.
pub(crate) static STOP: AtomicBool = AtomicBool::new(false);

type Task = BoxFuture<'static, Result<Report, Error>>;

#[derive(Deserialize)]
pub(crate) struct Job {
    uri: String,
    options: BTreeMap<String, String>,
    sync: bool,
    first_id: i64,
    work: Work,
    filter: Option<String>,
    server: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Work {
    Append { tasks: i64, times: Option<i64>, rows: i64, group: bool },
    AppendKeyed { times: i64, rows: i64, earlier_keys: usize },
    AppendUnchecked { times: i64, rows: i64 },
    Send { tasks: i64, times: i64, rows: i64 },
    Serve,
    Transact { tasks: i64, times: i64, rows: i64 },
    Open { times: u64 },
    Scan { times: u64, rows: usize },
    Compact,
    Index,
}

/// The batches that one task writes.
#[derive(Clone, Copy)]
struct Batches {
    first_id: i64,
    times: Option<i64>,
    rows: i64,
}

impl Batches {
    fn first_ids(self) -> impl Iterator<Item = i64> {
        let numbers = (0..self.times.unwrap_or(MOST_APPENDS)).take_while(|_| !STOP.load(Ordering::Relaxed));
        numbers.map(move |number| self.first_id + number * self.rows)
    }
}

impl Job {
    pub(crate) fn is_endless(&self) -> bool {
        matches!(self.work, Work::Append { times: None, .. })
    }

    pub(crate) async fn prepare(&self) -> Result<Vec<Task>, Error> {
        let batches = |task: i64, times, rows| Batches { first_id: self.first_id + task * IDS_PER_TASK, times, rows };
        Ok(match self.work {
            Work::Append { tasks, times, rows, group: false } => {
                let handles = try_join_all((0..tasks).map(|_| self.open())).await?;
                let each = |(task, table): (i64, Dataset)| {
                    let write = move |rows| table.append(rows).into_future().boxed();
                    append(vec![self.uri.clone()], batches(task, times, rows), write).boxed()
                };
                (0..).zip(handles).map(each).collect()
            }
            Work::Append { tasks, times, rows, group: true } => {
                let writer = GroupWriter::new(&self.open().await?);
                let write = move |rows| {
                    let writer = writer.clone();
                    async move { writer.append(rows).await }
                };
                let each = |task| append(vec![self.uri.clone()], batches(task, times, rows), write.clone()).boxed();
                (0..tasks).map(each).collect()
            }
            Work::AppendKeyed { times, rows, earlier_keys } => {
                add_keys(&self.open().await?, earlier_keys).await?;
                let (table, keys) = (self.open().await?, AtomicUsize::new(earlier_keys));
                let write =
                    move |rows| table.append(rows).key(keys.fetch_add(1, Ordering::Relaxed).to_string()).into_future();
                vec![append(vec![self.uri.clone()], batches(0, Some(times), rows), write).boxed()]
            }
            Work::AppendUnchecked { times, rows } => {
                self.open().await?.apply(Change::set_config(SKIP_CHECK_AFTER_PUT, "true")).await?;
                let table = self.open().await?;
                let write = move |rows| table.append(rows).into_future();
                vec![append(vec![self.uri.clone()], batches(0, Some(times), rows), write).boxed()]
            }
            Work::Send { tasks, times, rows } => {
                let catalog = Catalog::open(&self.server).await?;
                let write = move |rows| {
                    let catalog = catalog.clone();
                    async move { catalog.append_grouped("events", rows, CommitOptions::default()).await }
                };
                let each =
                    |task| append(vec![self.uri.clone()], batches(task, Some(times), rows), write.clone()).boxed();
                (0..tasks).map(each).collect()
            }
            Work::Serve => {
                let catalog = self.options().catalog(self.uri.trim_end_matches("/events.lance")).await?;
                let server = catalog.server().allow_unauthenticated(true).bind(([127, 0, 0, 1], 0).into()).await?;
                println!("\"http://{}\"", server.address());
                tokio::spawn(server.run(std::future::pending()));
                Vec::new()
            }
            Work::Transact { tasks, times, rows } => {
                let catalog = self.options().catalog(&self.uri).await?;
                try_join_all((0..tasks).map(|task| transact(&catalog, task, batches(task, Some(times), rows)))).await?
            }
            Work::Open { times } => {
                let (job, uri) = (self.options.clone(), self.uri.clone());
                let open = move || {
                    let (options, uri) = (Options::new().storage_options(&job), uri.clone());
                    async move { Ok(options.open(uri).await.map(drop)?) }
                };
                vec![repeat(times, open).boxed()]
            }
            Work::Scan { times, rows } => {
                let all = self.open().await?.scan();
                let query = self.filter.iter().fold(all, Scan::filter);
                vec![repeat(times, move || scan(query.clone(), rows)).boxed()]
            }
            Work::Compact => {
                let table = self.open().await?;
                vec![repeat(1, move || compact(table.clone())).boxed()]
            }
            Work::Index => {
                let table = self.open().await?;
                vec![repeat(1, move || index(table.clone())).boxed()]
            }
        })
    }

    fn options(&self) -> Options {
        Options::new().sync(self.sync).storage_options(&self.options)
    }

    async fn open(&self) -> tiltyard::Result<Dataset> {
        self.options().open(&self.uri).await
    }
}

pub(crate) fn make_rows(first_id: i64, count: i64) -> Result<RecordBatch, Error> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(first_id..first_id + count));
    let texts = cast(&ids, &DataType::Utf8)?;
    Ok(RecordBatch::try_from_iter_with_nullable([("id", ids, true), ("text", texts, true)])?)
}

async fn add_keys(table: &Dataset, count: usize) -> Result<(), Error> {
    for keys in Vec::from_iter(0..count).chunks(50_000) {
        let options = keys.iter().map(usize::to_string).fold(CommitOptions::default(), CommitOptions::key);
        table.append(make_rows(0, 0)?).options(options).await?;
    }
    Ok(())
}

/// Hands each batch to `write`, which adds it to all of `tables`.
async fn append<T, F>(tables: Vec<String>, batches: Batches, write: impl Fn(RecordBatch) -> F) -> Result<Report, Error>
where
    F: Future<Output = tiltyard::Result<T>>,
{
    let mut report = Report::default();
    for first_id in batches.first_ids() {
        // The rows outlive the timing, as they do in Python.
        let rows = make_rows(first_id, batches.rows)?;
        if report.time(async { write(rows.clone()).await }).await {
            tables.iter().for_each(|table| report.acknowledge(table, first_id, batches.rows));
        }
    }
    if batches.times.is_none() && !STOP.load(Ordering::Relaxed) {
        return Err(format!("the work was not done after {MOST_APPENDS} appends by one of its rivals").into());
    }
    Ok(report)
}

/// Creates and opens the task's two tables, which is not timed.
async fn transact(catalog: &Catalog, task: i64, batches: Batches) -> Result<Task, Error> {
    let names = [format!("left_{task}"), format!("right_{task}")];
    let empty = make_rows(0, 0)?;
    names.iter().fold(catalog.transaction(), |all, name| all.append(name, empty.clone())).await?;
    let (owned, handles) = (catalog.clone(), catalog.snapshot(&names).await?);
    let write = move |rows: RecordBatch| {
        handles.iter().fold(owned.transaction(), |all, table| all.append(table, rows.clone())).into_future()
    };
    let entries = try_join_all(names.iter().map(|name| catalog.describe_table(name))).await?;
    let tables = entries.into_iter().map(|entry| entry.location.to_string()).collect();
    Ok(append(tables, batches, write).boxed())
}

async fn repeat<F>(times: u64, operation: impl Fn() -> F) -> Result<Report, Error>
where
    F: Future<Output = Result<(), Error>>,
{
    let mut report = Report::default();
    for _ in 0..times {
        report.time(operation()).await;
    }
    Ok(report)
}

async fn scan(query: Scan, expected: usize) -> Result<(), Error> {
    let found: usize = query.collect().await?.iter().map(RecordBatch::num_rows).sum();
    if found == expected { Ok(()) } else { Err(format!("scanned {found} rows").into()) }
}

async fn compact(table: Dataset) -> Result<(), Error> {
    let compacted = table.compact().await?;
    if compacted.fragments_removed > 0 { Ok(()) } else { Err("nothing was compacted".into()) }
}

async fn index(table: Dataset) -> Result<(), Error> {
    table.create_index(BTree::on("id")).await?;
    if table.indices()?.is_empty() { Err("no index was built".into()) } else { Ok(()) }
}
