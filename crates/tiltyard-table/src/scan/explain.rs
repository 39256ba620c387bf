//! How a scan would find its rows.

use std::fmt;

use arrow::datatypes::Schema;
use serde::Serialize;

use super::{Plan, Scan};
use crate::IndexSearch;

/// What a scan would read, from [`Scan::explain`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The version of the table.
    pub version: u64,
    /// The columns returned.
    pub columns: Vec<String>,
    /// The filter.
    pub filter: Option<String>,
    /// The limit, which may end the scan before it has read all that is listed here.
    pub limit: Option<u64>,
    /// For a partitioned table.
    #[serde(flatten)]
    pub pruning: Option<Pruning>,
    /// The fragments of the version, or of the partitions that are opened.
    pub fragments: usize,
    /// The fragments whose every row is read.
    pub fragments_scanned: usize,
    /// The fragments of which only rows that an index names are read.
    pub fragments_looked_up: usize,
    /// The rows that indices name in those fragments, deleted ones included.
    pub rows_looked_up: u64,
    /// The searches of indices that named those rows.
    pub searches: Vec<IndexSearch>,
}

/// How many partitions a filter leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruning {
    /// The partitions that the table has.
    pub partitions: usize,
    /// Those of them that are opened.
    pub partitions_scanned: usize,
}

impl Explanation {
    pub(super) fn new(scan: &Scan, output: &Schema, plan: &Plan) -> Self {
        let (manifest, work) = (scan.view.manifest(), plan.work());
        let looked_up: Vec<u64> = work.iter().filter_map(|work| Some(work.candidates.as_ref()?.len())).collect();
        Self {
            version: manifest.version,
            columns: output.fields().iter().map(|field| field.name().clone()).collect(),
            filter: scan.filter.clone(),
            limit: scan.limit,
            pruning: scan.view.reached().map(|it| Pruning { partitions: it.listed, partitions_scanned: it.opened() }),
            fragments: manifest.fragments.len(),
            fragments_scanned: work.len() - looked_up.len(),
            fragments_looked_up: looked_up.len(),
            rows_looked_up: looked_up.iter().sum(),
            searches: plan.searches().to_vec(),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version: {}", self.version)?;
        writeln!(f, "columns: {}", self.columns.join(", "))?;
        if let Some(filter) = &self.filter {
            writeln!(f, "filter: {filter}")?;
        }
        if let Some(limit) = self.limit {
            writeln!(f, "limit: {limit}")?;
        }
        if let Some(Pruning { partitions, partitions_scanned: scanned }) = self.pruning {
            writeln!(f, "partitions: {scanned} of {partitions} scanned")?;
        }
        for IndexSearch { index, column, segments, pages_read, pages } in &self.searches {
            writeln!(f, "index {index} on {column}: {segments} segments, {pages_read} of {pages} pages read")?;
        }
        let skipped = self.fragments - self.fragments_scanned - self.fragments_looked_up;
        write!(
            f,
            "fragments: {} scanned, {} looked up ({} rows), {skipped} skipped",
            self.fragments_scanned, self.fragments_looked_up, self.rows_looked_up
        )
    }
}
