//! Times a transfer between two tables with and without read checks, and counts reruns among writers of disjoint keys.
//!
//! ```sh
//! cargo run --release -p tiltyard --example serializable_bench -- NEW_DIRECTORY_OR_URL
//! ```

use std::time::Instant;

use futures::future::try_join_all;
use tiltyard::arrow::array::record_batch;
use tiltyard::arrow::datatypes as arrow_schema;
use tiltyard::{Catalog, CommitOptions, Error, OpenTransaction, Options, Update};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ACCOUNTS: i64 = 1000;
const TURNS: i64 = 101;
const WRITERS: i64 = 8;
const TRANSFERS_EACH: i64 = 25;

fn add(amount: i64, id: i64) -> Update {
    Update::new().set("balance", format!("balance + {amount}")).filter(format!("id = {id}"))
}

/// Two reads and two writes. Returns how often it was run.
async fn checked(catalog: &Catalog, id: i64) -> tiltyard::Result<u32> {
    let transfer = |tx: OpenTransaction| async move {
        let tables = tx.tables(["checking", "savings"]).await?;
        for table in &tables {
            table.scan().filter(format!("id = {id}")).collect().await?;
        }
        tables[0].update(add(-1, id)).await?;
        tables[1].update(add(1, id)).await
    };
    Ok(catalog.run_with(CommitOptions::default(), transfer).await?.attempts)
}

/// The same under snapshot isolation.
async fn unchecked(catalog: &Catalog, id: i64) -> tiltyard::Result<()> {
    let tables = try_join_all(["checking", "savings"].map(|name| catalog.dataset(name))).await?;
    for table in &tables {
        table.scan().filter(format!("id = {id}")).collect().await?;
    }
    catalog.transaction().update(&tables[0], add(-1, id)).update(&tables[1], add(1, id)).await.map(drop)
}

async fn bank(options: Options, location: String) -> Result<Catalog> {
    let (ids, balances) = (Vec::from_iter(0..ACCOUNTS), vec![1000; ACCOUNTS as usize]);
    let accounts = record_batch!(("id", Int64, ids), ("balance", Int64, balances))?;
    let catalog = options.catalog(location).await?;
    catalog.transaction().append("checking", accounts.clone()).append("savings", accounts).await?;
    Ok(catalog)
}

#[tokio::main]
async fn main() -> Result<()> {
    let root = std::env::args().nth(1).ok_or("give the path or URL of a new directory")?;
    println!("| Sync | Without read checks | `run` | Ratio |\n|-|-|-|-|");
    for sync in [true, false] {
        let catalog = bank(Options::new().sync(sync), format!("{root}/sync-{sync}")).await?;
        let mut times = [Vec::new(), Vec::new()];
        // Always the same account, so that the tables do not grow.
        for _ in 0..TURNS {
            let started = Instant::now();
            unchecked(&catalog, 0).await?;
            times[0].push(started.elapsed());
            let started = Instant::now();
            checked(&catalog, 0).await?;
            times[1].push(started.elapsed());
        }
        let [plain, run] =
            times.map(|mut times| times.select_nth_unstable(TURNS as usize / 2).1.as_secs_f64() * 1000.0);
        println!("| {sync} | {plain:.2} ms | {run:.2} ms | {:.2} |", run / plain);
    }

    let location = format!("{root}/racing");
    bank(Options::new(), location.clone()).await?;
    let writer = |id| {
        let location = location.clone();
        tokio::spawn(async move {
            let (catalog, mut reruns) = (Catalog::open(location).await?, 0);
            for _ in 0..TRANSFERS_EACH {
                reruns += checked(&catalog, id).await? - 1;
            }
            Ok::<_, Error>(reruns)
        })
    };
    let started = Instant::now();
    let reruns = try_join_all((0..WRITERS).map(writer)).await?.into_iter().sum::<tiltyard::Result<u32>>()?;
    let (all, seconds) = (WRITERS * TRANSFERS_EACH, started.elapsed().as_secs_f64());
    println!("\n{WRITERS} clients on their own keys: {all} transactions in {seconds:.1} s, {reruns} reruns");
    Ok(())
}
