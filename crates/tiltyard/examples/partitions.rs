//! Writes a batch to a partitioned table in one atomic commit, and reads one partition of it.
//!
//! ```sh
//! cargo run -p tiltyard --example partitions -- sales
//! ```

use tiltyard::arrow::array::record_batch;
use tiltyard::arrow::datatypes as arrow_schema;
use tiltyard::{Change, Dataset, Options};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let table = Options::new().partitioned(std::env::args_os().nth(1).ok_or("give a path or a URL")?).await?;
    let rows = record_batch!(("region", Utf8, ["north", "south", "north", "west"]), ("units", Int64, [3, 1, 4, 1]))?;
    let (sales, _) = Dataset::write(table, [Change::partition_by(["region"]), Change::append(rows)]).await?;
    for partition in sales.partitions().await? {
        println!("{:?}: {} rows in {}", partition.values, partition.rows, partition.location);
    }
    print!("{}", sales.scan().filter("region = 'north'").explain().await?);
    Ok(())
}
