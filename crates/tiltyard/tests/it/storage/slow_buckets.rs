//! The real S3 client behind a proxy that is slow, or holds requests.

use std::time::Duration;

use tiltyard::object_store::{MultipartUpload, ObjectStoreExt};
use tiltyard::{Error, Options, Storage};
use tiltyard_testkit::{Aws, Gate, HttpFault, Proxy, When};

use super::fails;

fn bucket(deadline_seconds: u64) -> (Storage, Proxy, Storage) {
    let direct = Aws::new();
    let (aws, proxy) = direct.proxied();
    let storage = |aws: &Aws, options: Options| options.storage_options(aws.storage_options()).storage(aws.url("t"));
    let impatient = Options::new().deadline(Duration::from_secs(deadline_seconds));
    (storage(&aws, impatient).unwrap(), proxy, storage(&direct, Options::new()).unwrap())
}

/// Each takes twice the deadline, and the upload fits into the kernel's buffers at once.
#[tokio::test]
#[ignore = "needs moto"]
async fn a_slow_but_steady_transfer_outlasts_the_deadline() {
    let (storage, proxy, _) = bucket(2);
    let (path, bytes) = (storage.path("large").unwrap(), vec![7; 2 << 20]);
    proxy.set_rate(512 << 10);
    storage.write(&path, bytes.clone()).await.unwrap();
    assert_eq!(storage.read(&path).await.unwrap(), bytes);
    assert_eq!(proxy.requests().len(), 2);
}

#[tokio::test]
#[ignore = "needs moto"]
#[cfg(target_os = "linux")]
async fn a_part_that_gets_no_answer_is_given_up() {
    let (storage, proxy, _) = bucket(2);
    proxy.inject(When::method("PUT"), HttpFault::Pause(Gate::new()));
    let mut upload = storage.object_store().put_multipart(&storage.path("large").unwrap()).await.unwrap();
    let sent = upload.put_part(vec![7; 5 << 20].into()).await;
    fails(sent.map_err(Error::from), &["gave up waiting for the write of s3://", "/t/large"]);
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_server_that_only_fails_is_given_up_with_its_last_answer() {
    let (storage, proxy, _) = bucket(1);
    proxy.inject(When::any(), HttpFault::Throttle);
    let error = fails(storage.write(&storage.path("file").unwrap(), "x").await, &["gave up waiting", "503"]);
    assert!(matches!(error, Error::Unavailable(_)));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_deletion_that_is_held_spares_a_later_file_of_the_same_name() {
    let ((storage, proxy, direct), gate) = (bucket(60), Gate::new());
    let paths = ["gone", "replaced", "the same ü%+"].map(|name| storage.path(name).unwrap());
    for path in &paths {
        storage.write(path, "old").await.unwrap();
    }
    let listed = storage.list(storage.root()).await.unwrap();
    proxy.inject(When::method("DELETE"), HttpFault::Pause(gate.clone()));
    let meanwhile = async {
        gate.reached_by(3).await;
        direct.delete_all(&paths[..2]).await.unwrap();
        direct.write(&paths[1], "new").await.unwrap();
        gate.open();
    };
    tokio::join!(storage.delete_unchanged(&listed), meanwhile).0.unwrap();
    assert_eq!(direct.list(direct.root()).await.unwrap().len(), 1);
    assert_eq!(direct.read(&paths[1]).await.unwrap(), "new");

    let deletion = proxy.requests().pop().unwrap();
    assert!(deletion.header("authorization").unwrap().contains("if-match") && !deletion.target.contains('?'));
    // A server might ignore the condition, so it is not asked to delete a file that is seen to be another.
    proxy.clear_log();
    storage.delete_unchanged(&listed).await.unwrap();
    assert!(proxy.requests().iter().all(|request| request.method == "HEAD"));
}

#[tokio::test]
#[ignore = "needs moto"]
async fn a_conditional_deletion_outlasts_passing_errors_and_servers_without_it() {
    let (storage, proxy, _) = bucket(60);
    let path = storage.path("file").unwrap();
    for fault in [HttpFault::Throttle, HttpFault::DropReply, HttpFault::NotImplemented, HttpFault::Deny] {
        storage.write(&path, "old").await.unwrap();
        let struck = proxy.inject(When::method("DELETE").once(), fault.clone());
        let deleted = storage.delete_unchanged(&[storage.head(&path).await.unwrap().unwrap()]).await;
        let is_denied = matches!(fault, HttpFault::Deny);
        assert!(if is_denied { matches!(deleted, Err(Error::Denied(_))) } else { deleted.is_ok() }, "{deleted:?}");
        assert_eq!((struck.hits(), storage.head(&path).await.unwrap().is_some()), (1, is_denied));
    }
}

#[tokio::test]
#[ignore = "needs moto"]
async fn opt_in_72_megabytes_go_through_at_5_megabits_a_second() {
    let (storage, proxy, direct) = bucket(300);
    let path = storage.path("large").unwrap();
    proxy.set_rate(5_000_000 / 8);
    storage.write(&path, vec![7; 72_000_000]).await.unwrap();
    assert_eq!((direct.head(&path).await.unwrap().unwrap().size, proxy.requests().len()), (72_000_000, 1));
}
