//! The real S3 client, whose own retries hide what happened, behind a faulty proxy.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;
use tiltyard::commit::{MemoryStore, StoreHandler};
use tiltyard::{CommitMode, Dataset, Error, Options, Resolution};
use tiltyard_testkit::{Aws, Gate, HttpFault, HttpRequest, Proxy, When, python};

use super::{fails, ids, rows};

struct Bucket {
    url: String,
    options: Options,
    proxy: Proxy,
}

impl Bucket {
    fn new() -> Self {
        let (aws, proxy) = Aws::new().proxied();
        let options = Options::new().storage_options(aws.storage_options()).storage_option("client_max_retries", "1");
        Self { url: aws.url("t"), options, proxy }
    }

    async fn create(&self) -> tiltyard::Result<Dataset> {
        Dataset::create(self.options.table(&self.url).await?, rows([0])).await
    }

    fn deletions(&self) -> usize {
        self.proxy.requests().iter().filter(|it| it.method == "DELETE" || it.target.ends_with("?delete")).count()
    }
}

fn manifest_write() -> When<HttpRequest> {
    When::method("PUT").target(".manifest").conditional()
}

#[tokio::test]
#[ignore = "needs moto"]
async fn whatever_becomes_of_one_write_of_a_manifest_it_lands_once() {
    let bucket = Bucket::new();
    let dataset = bucket.create().await.unwrap();
    let under_way = HttpFault::Reply(409, "<Error><Code>ConditionalRequestConflict</Code></Error>".into());
    let faults = [HttpFault::ErrorAfter, HttpFault::DropReply, HttpFault::DropRequest, HttpFault::Throttle, under_way];
    for (fault, id) in faults.into_iter().zip(1..) {
        let struck = bucket.proxy.inject(manifest_write().once(), fault);
        let outcome = dataset.append(rows([id])).await.unwrap();
        assert_eq!((struck.hits(), outcome.version, outcome.already_applied), (1, id as u64 + 1, false));
    }
    assert_eq!((ids(dataset.table()).await, bucket.deletions()), (Vec::from_iter(0..6), 0));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_lost_reply_that_cannot_be_read_back_is_resolved_later() {
    let bucket = Bucket::new();
    let dataset = bucket.create().await.unwrap();
    let stored = bucket.proxy.inject(manifest_write().once(), HttpFault::ErrorAfter);
    bucket.proxy.inject(When::method("GET").matching(move |_| stored.hits() > 0), HttpFault::Deny);
    let error = dataset.append(rows([1])).await.unwrap_err();
    let Error::OutcomeUnknown { transaction_id, version, .. } = error else { panic!("{error}") };

    bucket.proxy.heal();
    assert_eq!(dataset.table().resolve(transaction_id, version).await.unwrap(), Resolution::Committed);
    assert_eq!((ids(dataset.table()).await, bucket.deletions()), (vec![0, 1], 0));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_refusal_of_the_clients_second_try_says_nothing_of_its_first() {
    let bucket = Bucket::new();
    let dataset = bucket.create().await.unwrap();
    bucket.proxy.inject(manifest_write().once(), HttpFault::Reply(504, "the bucket is slow".into()));
    bucket.proxy.inject(manifest_write(), HttpFault::Deny);
    assert!(matches!(dataset.append(rows([1])).await, Err(Error::OutcomeUnknown { version: 2, .. })));
    assert_eq!(bucket.deletions(), 0);
    assert!(matches!(dataset.append(rows([1])).await, Err(Error::Denied(_))));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_write_that_times_out_and_arrives_later_counts_once() {
    let (bucket, gate) = (Bucket::new(), Gate::new());
    bucket.create().await.unwrap();
    let dataset = bucket.options.clone().storage_option("timeout", "3s").open(&bucket.url).await.unwrap();
    bucket.proxy.inject(manifest_write().once(), HttpFault::Pause(gate.clone()));
    assert_eq!(dataset.append(rows([1])).await.unwrap().version, 2);
    gate.open();
    assert_eq!(dataset.append(rows([2])).await.unwrap().version, 3);
    assert_eq!(ids(dataset.table()).await, [0, 1, 2]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_look_alike_is_refused_before_any_commit() {
    let bad_request = HttpFault::Reply(400, "<Error><Code>NotImplemented</Code></Error>".into());
    for fault in [HttpFault::StripIfNoneMatch, HttpFault::NotImplemented, bad_request] {
        let mut bucket = Bucket::new();
        bucket.proxy.inject(When::any().conditional(), fault);
        fails(bucket.create().await, &[&bucket.url, "s3+ddb://", "--commit unsafe"]);
        assert!(!bucket.proxy.requests().iter().any(|request| request.target.contains(".manifest")));
        assert!(!bucket.options.doctor(&bucket.url).await.unwrap().is_safe());

        bucket.options = bucket.options.commit_mode(CommitMode::Unsafe);
        assert_eq!(ids(bucket.create().await.unwrap().table()).await, [0]);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn the_doctor_trusts_a_buckets_writes_and_not_its_renames() {
    let bucket = Bucket::new();
    assert!(bucket.options.doctor(&bucket.url).await.unwrap().is_safe());
    assert!(!bucket.options.commit_mode(CommitMode::Rename).doctor(&bucket.url).await.unwrap().is_safe());
}

#[tokio::test]
#[ignore = "needs moto"]
async fn throttled_writers_leave_no_gap() {
    let bucket = Bucket::new();
    let table = bucket.create().await.unwrap().table().clone();
    let throttled = bucket.proxy.inject(When::any().share(0.3), HttpFault::Throttle);
    let write = async |id| bucket.options.open(&bucket.url).await?.append(rows([id])).await;
    try_join_all((1..5).map(write)).await.unwrap();

    assert_eq!((ids(&table).await, table.versions().await.unwrap()), (Vec::from_iter(0..5), Vec::from_iter(1..=5)));
    assert!(throttled.hits() > 5);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn read_only_credentials_read_without_writing_and_cannot_commit() {
    let bucket = Bucket::new();
    bucket.create().await.unwrap();
    let denied = bucket.proxy.read_only();
    let dataset = bucket.options.clone().storage_option("timeout", "30s").open(&bucket.url).await.unwrap();
    assert_eq!((ids(dataset.table()).await, denied.hits()), (vec![0], 0));
    assert!(matches!(dataset.append(rows([1])).await, Err(Error::Denied(_))));
}

fn error(status: u16, code: &str) -> HttpFault {
    HttpFault::Reply(status, format!("<Error><Code>{code}</Code></Error>"))
}

#[tokio::test]
#[ignore = "needs moto"]
async fn an_error_is_taken_by_its_meaning() {
    let bucket = Bucket::new();
    let dataset = bucket.create().await.unwrap();
    let timed_out = bucket.proxy.inject(When::method("PUT").times(5), error(400, "RequestTimeout"));
    assert_eq!((dataset.append(rows([1])).await.unwrap().version, timed_out.hits()), (2, 5));

    let expired = bucket.proxy.inject(When::any().once(), error(400, "ExpiredToken"));
    assert!(matches!(fails(dataset.table().latest().await, &["expired"]), Error::Denied(_)) && expired.hits() == 1);
    bucket.proxy.inject(When::any().once(), error(301, "PermanentRedirect"));
    assert!(matches!(fails(dataset.table().latest().await, &["aws_region"]), Error::InvalidInput(_)));
}

#[tokio::test]
#[ignore = "needs moto, and pylance"]
async fn the_buckets_region_is_found_once_and_signed_for_as_botocore_would() {
    let bucket = Bucket::new();
    let elsewhere =
        When::<HttpRequest>::any().matching(|it| !it.header("authorization").unwrap().contains("/eu-west-3/"));
    let moved = bucket.proxy.inject(elsewhere, HttpFault::MovedTo("eu-west-3"));
    let table = bucket.create().await.unwrap().table().clone();
    let at_first = moved.hits();
    Dataset::open(table).await.unwrap().append(rows([1])).await.unwrap();
    assert!(at_first > 0 && moved.hits() == at_first);

    let put = bucket.proxy.requests().into_iter().rfind(|request| request.method == "PUT").unwrap();
    let script = "
from botocore import auth, awsrequest, credentials
headers = dict(args['headers'])
signed = headers['authorization'].split('SignedHeaders=')[1].split(',')[0].split(';')
request = awsrequest.AWSRequest('PUT', args['url'], {name: headers[name] for name in signed})
request.context['timestamp'] = headers['x-amz-date']
signer = auth.S3SigV4Auth(credentials.Credentials('', args['secret']), 's3', 'eu-west-3')
result = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)";
    let args =
        json!({ "url": bucket.proxy.url() + &put.target, "headers": put.headers, "secret": Aws::SECRET_ACCESS_KEY });
    assert!(put.header("authorization").unwrap().ends_with(python::run(script, args).as_str().unwrap()));
    assert_eq!(bucket.options.doctor(&bucket.url).await.unwrap().region.unwrap(), "eu-west-3");
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_store_learns_once_that_the_bucket_has_no_conditional_writes() {
    let mut bucket = Bucket::new();
    bucket.options = bucket.options.commit_handler(Arc::new(StoreHandler::new(Arc::new(MemoryStore::default()))));
    let refused = bucket.proxy.inject(When::any().conditional(), HttpFault::NotImplemented);
    let dataset = bucket.create().await.unwrap();
    dataset.append(rows([1])).await.unwrap();
    assert_eq!((ids(dataset.table()).await, refused.hits()), (vec![0, 1], 1));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn files_go_one_by_one_where_bulk_deletion_is_missing() {
    for fault in [error(404, "NoSuchKey"), error(405, "MethodNotAllowed"), HttpFault::NotImplemented] {
        let bucket = Bucket::new();
        let table = bucket.create().await.unwrap().table().clone();
        bucket.proxy.inject(When::method("POST").target("?delete"), fault);
        table.drop_table().await.unwrap();
        assert_eq!(table.storage().list(table.storage().root()).await.unwrap(), []);
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_turn_that_cannot_be_deleted_is_not_waited_for_again_and_again() {
    let bucket = Bucket::new();
    let dataset = bucket.create().await.unwrap();
    let storage = dataset.table().storage();
    storage.write(&storage.path("_versions/0.turn").unwrap(), "").await.unwrap();
    bucket.proxy.inject(When::method("POST").target("?delete"), HttpFault::Throttle);
    let listings = async |id| {
        bucket.proxy.clear_log();
        dataset.append(rows([id])).await.unwrap();
        bucket.proxy.requests().iter().filter(|request| request.target.contains("list-type")).count()
    };
    let waiting = listings(1).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    listings(2).await;
    listings(3).await;
    // It looks again and again while it waits.
    assert!(listings(4).await < waiting.min(5));
}
