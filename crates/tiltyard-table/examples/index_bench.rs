//! Times a BTREE build and warm point lookups on shuffled `int64` keys. `index_bench.py` does the same with pylance.
//!
//! ```text
//! index_bench write DIRECTORY ROWS    # the table
//! index_bench run DIRECTORY           # the measurements, as one line of JSON
//! ```

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use tiltyard_commit::Table;
use tiltyard_local::LocalStore;
use tiltyard_table::arrow::array::{Int64Array, RecordBatch};
use tiltyard_table::arrow::datatypes::{DataType, Field, Schema};
use tiltyard_table::{Dataset, Rows};

const BATCH_ROWS: u64 = 1 << 16;
const LOOKUPS: u64 = 1000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    // pylance never syncs.
    let table = |directory| LocalStore::new().with_sync(false).storage(directory).map(Table::new);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", directory, rows] => write(table(directory)?, rows.parse()?).await,
        ["run", directory] => run(table(directory)?).await,
        _ => Err("usage: index_bench write DIRECTORY ROWS | index_bench run DIRECTORY".into()),
    }
}

/// The keys are a random-looking permutation of `0..rows`, made without holding it in memory.
async fn write(table: Table, rows: u64) -> Result<(), Box<dyn Error>> {
    let fields = ["key", "value"].map(|name| Field::new(name, DataType::Int64, false));
    let schema = Arc::new(Schema::new(fields.to_vec()));
    let batch_schema = schema.clone();
    let batches = stream::iter((0..rows).step_by(BATCH_ROWS as usize)).map(move |start| {
        let positions = start..rows.min(start + BATCH_ROWS);
        let keys = Int64Array::from_iter_values(positions.clone().map(|position| shuffled(position, rows) as i64));
        let values = Int64Array::from_iter_values(positions.map(|position| position as i64));
        RecordBatch::try_new(batch_schema.clone(), vec![Arc::new(keys), Arc::new(values)])
    });
    Dataset::create(table, Rows::from_stream(schema, batches)).await?;
    Ok(())
}

/// Each round permutes the numbers below the next power of two. Repeating until one is in range permutes `0..rows`.
fn shuffled(mut number: u64, rows: u64) -> u64 {
    let bits = rows.next_power_of_two().ilog2();
    loop {
        for _ in 0..3 {
            number = number.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1) & ((1 << bits) - 1);
            number ^= number >> (bits / 2 + 1);
        }
        if number < rows {
            return number;
        }
    }
}

async fn run(table: Table) -> Result<(), Box<dyn Error>> {
    let dataset = Dataset::open(table).await?;
    let rows = dataset.count().await?;
    let start = Instant::now();
    dataset.create_index("key").await?;
    let (build_seconds, build_peak_mib) = (start.elapsed().as_secs_f64(), peak_mib());

    // The first pass warms the caches, and the second is measured.
    let mut lookup_ms = Vec::new();
    for key in (0..2 * LOOKUPS).map(|lookup| lookup % LOOKUPS * rows / LOOKUPS) {
        let start = Instant::now();
        let found = dataset.scan().filter(format!("key = {key}")).collect().await?;
        lookup_ms.push(start.elapsed().as_secs_f64() * 1000.0);
        if found.iter().map(RecordBatch::num_rows).sum::<usize>() != 1 {
            return Err(format!("key {key} was not found exactly once").into());
        }
    }
    let warm = &mut lookup_ms[LOOKUPS as usize..];
    warm.sort_by(f64::total_cmp);
    let figures = serde_json::json!({
        "rows": rows,
        "build_seconds": build_seconds,
        "build_peak_mib": build_peak_mib,
        "median_lookup_ms": warm[warm.len() / 2],
    });
    println!("{figures}");
    Ok(())
}

/// The most memory that this process has held, where Linux reports it.
fn peak_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024)
}
