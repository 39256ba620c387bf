//! Fuzz targets for Tiltyard's parsers. `cargo xtask fuzz` runs them under libFuzzer.
//!
//! A target hands its input to a parser, and what comes out to the code that acts on it. Errors are fine. A panic, a
//! hang, a large allocation or a broken round trip is a finding.

#![expect(clippy::unwrap_used, reason = "a target reports a finding by panicking")]

mod index;
mod names;
mod partitions;
mod rest;
mod row_ids;
mod segment_files;
mod sql;
mod table;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::Int32Type;
use tokio::runtime::Runtime;

/// One thing to fuzz.
#[derive(Debug)]
pub struct Target {
    /// What `cargo xtask fuzz` calls it.
    pub name: &'static str,
    /// Tries one input, and tells whether it was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from. Each is accepted.
    pub examples: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 10] = [
    Target { name: "manifest", run: table::manifest, examples: table::manifests },
    Target { name: "transaction", run: table::transaction, examples: table::transactions },
    Target { name: "file-name", run: names::file_name, examples: names::file_names },
    Target { name: "url", run: names::url, examples: names::urls },
    Target { name: "rest", run: rest::request, examples: rest::requests },
    Target { name: "data-route", run: rest::request, examples: rest::requests_with_rows },
    Target { name: "index", run: index::segment, examples: index::segments },
    Target { name: "row-ids", run: row_ids::fragment, examples: row_ids::fragments },
    Target { name: "partition", run: partitions::spec, examples: partitions::specs },
    Target { name: "sql", run: sql::filter, examples: sql::filters },
];

/// Runs `work` on a clock that skips every wait.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// Runs `work` on the real clock. The codec has threads of its own, so one that skipped ahead would time it out.
fn block_on_codec<T>(work: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: Runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(work))
}

/// A few rows, with a column of each common type.
fn sample_rows() -> RecordBatch {
    let columns: [(&str, ArrayRef); 7] = [
        ("id", Arc::new(Int64Array::from(vec![i64::MIN, 0, i64::MAX]))),
        ("name", Arc::new(StringArray::from(vec![Some("caf\u{e9}"), Some("{\"a\": [1]}"), None]))),
        ("price", Arc::new(Decimal128Array::from(vec![-1, 250, 99_999]).with_precision_and_scale(5, 2).unwrap())),
        ("share", Arc::new(Float64Array::from(vec![Some(f64::NAN), Some(0.5), None]))),
        ("day", Arc::new(Date32Array::from(vec![-719_162, 0, 20_000]))),
        ("ts", Arc::new(TimestampMicrosecondArray::from(vec![-1, 0, 1 << 51]).with_timezone("Europe/Berlin"))),
        (
            "tags",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([
                Some(vec![Some(1), None]),
                Some(vec![]),
                None,
            ])),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn as_inputs(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
