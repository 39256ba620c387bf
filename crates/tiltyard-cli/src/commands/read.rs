//! `scan`, `count` and `nearest`.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail};
use clap::Args;
use futures::{TryStreamExt, stream};
use tiltyard::{Approximate, At, Metric};

use crate::context::{Context, TableArg};
use crate::exit::Usage;
use crate::flags::{VersionFlags, filter, metric};
use crate::output;
use crate::output::{FormatFlags, progress};

/// Which rows of which version to read.
#[derive(Args)]
struct Query {
    #[command(flatten)]
    table: TableArg,
    /// Only the rows for which this is true; @FILE reads it from a file
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true, value_parser = filter)]
    filter: Option<String>,
    /// Answer without indices
    #[arg(long)]
    no_index: bool,
    #[command(flatten)]
    version: VersionFlags,
}

impl Query {
    async fn scan(self, context: &Context, columns: Vec<String>) -> Result<tiltyard::Scan> {
        let scan = context.open(&self.table, self.version.at()).await?.scan().use_indices(!self.no_index);
        let scan = self.filter.into_iter().fold(scan, tiltyard::Scan::filter);
        Ok(if columns.is_empty() { scan } else { scan.columns(columns.iter().map(|name| name.trim())) })
    }
}

/// Print rows
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard scan cities.lance --where \"population > 500000\" --columns city,population
  tiltyard scan cities.lance --version 1 --format csv > before.csv
  tiltyard scan cities.lance --format arrow | tiltyard write s3://lake/cities -")]
pub(crate) struct Scan {
    #[command(flatten)]
    query: Query,
    /// Only these columns, in this order
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print which index segments, pages and fragments would be read, in place of the rows
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    format: FormatFlags,
}

impl Scan {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let scan = async {
            let scan = self.query.scan(context, self.columns).await?;
            anyhow::Ok(self.limit.into_iter().fold(scan, tiltyard::Scan::limit))
        };
        if self.explain {
            let explanation = scan.await?.explain().await?;
            return context.print.result(&explanation, &explanation);
        }
        let open = async {
            let rows = scan.await?.stream().await?;
            Ok((rows.schema(), rows))
        };
        self.format.print(context.print.json, open).await
    }
}

/// Print the number of rows
#[derive(Args)]
#[command(after_help = "Example:
  tiltyard count cities.lance --where \"country = 'Germany'\"")]
pub(crate) struct Count {
    #[command(flatten)]
    query: Query,
}

impl Count {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        progress::begin("counting");
        let rows = self.query.scan(context, Vec::new()).await?.count().await?;
        context.print.result(&rows, rows)
    }
}

/// Print the rows whose vectors are nearest to a given one
#[derive(Args)]
#[command(after_help = "Example:
  tiltyard nearest cities.lance --column vector --vector 48.1,11.6 --limit 3")]
pub(crate) struct Nearest {
    #[command(flatten)]
    query: Query,
    /// The column that holds the vectors
    #[arg(long, value_name = "C")]
    column: String,
    /// The numbers of the vector to search for, with commas between them
    #[arg(long, value_name = "1,2", allow_hyphen_values = true, value_parser = vector)]
    vector: Box<[f32]>,
    /// How many rows
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: u64,
    /// How distance is measured; l2 is the square of the Euclidean distance [default: l2, or the index's]
    #[arg(long, value_parser = metric())]
    metric: Option<Metric>,
    /// Use the column's vector index, which is faster and may miss some rows
    #[arg(long)]
    approximate: bool,
    /// How many partitions are searched [default: 20]
    #[arg(long, value_name = "N", requires = "approximate")]
    probes: Option<usize>,
    /// How many candidates are compared for each row [default: 10 with ivf-pq, and else 1]
    #[arg(long, value_name = "N", requires = "approximate")]
    refine: Option<usize>,
    /// Only these columns, and _distance
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    #[command(flatten)]
    format: FormatFlags,
}

fn vector(text: &str) -> Result<Box<[f32]>, String> {
    let numbers = text.trim().trim_start_matches('[').trim_end_matches(']').split(',').map(str::trim);
    numbers.map(|number| number.parse().map_err(|_| format!("{number:?} is not a number"))).collect()
}

impl Nearest {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        progress::begin("searching");
        let search = async {
            let scan = self.query.scan(context, self.columns).await?.limit(self.limit);
            let batch = if self.approximate {
                let effort = self.metric.into_iter().fold(Approximate::default(), Approximate::metric);
                let effort = self.probes.into_iter().fold(effort, Approximate::probes);
                let effort = self.refine.into_iter().fold(effort, Approximate::refine);
                scan.nearest_approximate(&self.column, &self.vector, effort).await?
            } else {
                scan.nearest(&self.column, &self.vector, self.metric.unwrap_or_default()).await?
            };
            Ok((batch.schema(), stream::iter([Ok(batch)])))
        };
        self.format.print(context.print.json, search).await
    }
}

/// Print the rows that have changed after a version, of a table with stable row ids
#[derive(Args)]
#[command(after_help = "Example:
  tiltyard changes cities.lance --from 3 --columns id,city --format jsonl")]
pub(crate) struct Changes {
    #[command(flatten)]
    table: TableArg,
    /// The version that you have seen; from 0, all rows are inserts
    #[arg(long, value_name = "N")]
    from: u64,
    /// The last version to include [default: the latest]
    #[arg(long, value_name = "M")]
    to: Option<u64>,
    /// Only these columns, after _change, _version and _rowid
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    #[command(flatten)]
    format: FormatFlags,
}

impl Changes {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let open = async {
            let changes = context.open(&self.table, self.to.map_or(At::Latest, At::Version)).await?.changes(self.from);
            let names = self.columns.iter().map(|name| name.trim());
            let rows = if self.columns.is_empty() { changes } else { changes.columns(names) }.stream().await?;
            Ok((rows.schema(), rows))
        };
        self.format.print(context.print.json, open).await
    }
}

/// Print the bytes of one row's blob
#[derive(Args)]
#[command(after_help = "Example:
  tiltyard blob films.lance video --where \"id = 7\" > 7.mp4")]
pub(crate) struct Blob {
    #[command(flatten)]
    query: Query,
    /// A blob column, or any binary one
    column: String,
}

impl Blob {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let scan = self.query.scan(context, Vec::new()).await?.limit(2);
        let found: Vec<_> = scan.blobs(&self.column).await?.try_collect().await?;
        let mut chunks = match found.as_slice() {
            [Some(blob)] => blob.stream(),
            [None] => bail!("the row's {} is null", self.column),
            [] => bail!("no row matches"),
            _ => bail!("several rows match: choose one with --where"),
        };
        if std::io::stdout().is_terminal() {
            return Err(Usage::new("a blob is binary; redirect the output to a file or a pipe").into());
        }
        let mut out = output::stdout();
        while let Some(chunk) = chunks.try_next().await? {
            tokio::task::block_in_place(|| out.write_all(&chunk))?;
        }
        Ok(out.flush()?)
    }
}
