//! `s3+ddb://` on moto, with real rows and beside pylance.

mod urls;
mod writers;

use serde_json::{Value, json};
use tiltyard::arrow::array::{AsArray, RecordBatch, record_batch};
use tiltyard::arrow::datatypes::{self as arrow_schema, Int64Type};
use tiltyard::{Dataset, Options};
use tiltyard_testkit::{Aws, python};

/// Options that share no client with any others.
fn options(aws: &Aws) -> Options {
    Options::new().storage_options(aws.storage_options())
}

fn row(id: i64) -> RecordBatch {
    record_batch!(("id", Int64, [id])).unwrap()
}

/// Creates a table that holds the id 0.
async fn create(aws: &Aws, url: &str) -> Dataset {
    Dataset::create(options(aws).table(url).await.unwrap(), row(0)).await.unwrap()
}

/// The ids in the latest version, sorted.
async fn ids(aws: &Aws, url: &str) -> Vec<i64> {
    let batches = options(aws).open(url).await.unwrap().scan().collect().await.unwrap();
    let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
    let mut ids: Vec<i64> = columns.flatten().copied().collect();
    ids.sort_unstable();
    ids
}

/// The same, as pylance reads them.
fn pylance_ids(aws: &Aws, url: &str) -> Vec<i64> {
    let script =
        "result = sorted(lance.dataset(args['url'], storage_options=args['options']).to_table()['id'].to_pylist())";
    serde_json::from_value(python::run(script, json!({ "url": url, "options": aws.storage_options() }))).unwrap()
}

const APPEND: &str = "
    for id in args['ids']:
        lance.write_dataset(pa.table({'id': [id]}), args['url'], mode='append', storage_options=args['options'])
";

/// The arguments of [`APPEND`].
fn appending(aws: &Aws, url: &str, ids: impl IntoIterator<Item = i64>) -> Value {
    json!({ "url": url, "options": aws.storage_options(), "ids": Vec::from_iter(ids) })
}

/// The versions that have an item.
fn recorded_versions(aws: &Aws) -> Vec<u64> {
    let items = aws.dynamodb("Scan", json!({}))["Items"].take();
    let version = |item: &Value| item["version"]["N"].as_str().unwrap().parse().unwrap();
    let records = items.as_array().unwrap().iter().filter(|item| item.get("path").is_some());
    let mut versions: Vec<u64> = records.map(version).collect();
    versions.sort_unstable();
    versions
}
