//! The store against a real PostgreSQL.
#![cfg(test)]
#![cfg(target_os = "linux")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tiltyard_commit::conformance::Suite;
use tiltyard_commit::format::{Schema, pb};
use tiltyard_commit::{
    Claim, ConfigUpdate, Error, ManifestStore, Operation, Record, Result, Storage, StoreHandler, Table, Transaction,
};
use tiltyard_postgres::PostgresStore;
use tiltyard_testkit::{Certificate, Gate, PostgresServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

fn store(url: &str) -> Arc<dyn ManifestStore> {
    Arc::new(PostgresStore::new(url).unwrap())
}

fn table(storage: &Storage, url: &str) -> Table {
    Table::new(storage.child("it's; DROP TABLE tiltyard.versions --").unwrap())
        .with_handler(Arc::new(StoreHandler::new(store(url))))
}

async fn commit(table: &Table) -> Result<u64> {
    let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
    let transaction = match table.latest_if_exists().await? {
        Some(base) => Transaction::new(Some(&base), Operation::update_config(ConfigUpdate::default())),
        None => Transaction::new(None, Operation::create(Schema::new(vec![id], Default::default()), "2.2", Vec::new())),
    };
    Ok(table.commit(transaction).await?.version)
}

/// A URL through a proxy. The first statement that has `word` waits at the gate, and its connection breaks once the
/// server has answered it.
async fn losing_the_reply_to(word: &'static str, server: &PostgresServer, gate: &Gate) -> String {
    let (listener, upstream, gate) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.address(), gate.clone());
    let url = server.url().replace(&upstream.to_string(), &listener.local_addr().unwrap().to_string());
    let has_struck = Arc::new(AtomicBool::new(false));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut server, gate, has_struck) =
                (TcpStream::connect(upstream).await.unwrap(), gate.clone(), has_struck.clone());
            tokio::spawn(async move {
                let (mut request, mut reply, mut is_doomed) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
                loop {
                    tokio::select! {
                        Ok(length @ 1..) = client.read(&mut request) => {
                            is_doomed = String::from_utf8_lossy(&request[..length]).contains(word) && !has_struck.swap(true, Ordering::SeqCst);
                            if is_doomed {
                                gate.pass().await;
                            }
                            server.write_all(&request[..length]).await.unwrap();
                        }
                        Ok(length @ 1..) = server.read(&mut reply) => {
                            if is_doomed || client.write_all(&reply[..length]).await.is_err() {
                                return;
                            }
                        }
                        else => return,
                    }
                }
            });
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn it_passes_the_conformance_kit() {
    let server = PostgresServer::start(None);
    let clients = [store(&server.url()), store(&server.url())];
    let (one, other) = tokio::join!(clients[0].identity(), clients[1].identity());
    assert_eq!(one.unwrap(), other.unwrap());
    Suite::new().check_store(clients).await.assert_passed();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lost_reply_is_settled_by_reading_back_and_a_crash_loses_nothing() {
    let (server, storage, gate) = (PostgresServer::start(None), Storage::memory(), Gate::new());
    commit(&table(&storage, &server.url())).await.unwrap();
    let unlucky = table(&storage, &losing_the_reply_to("tiltyard.claim", &server, &gate).await);
    let (version, ()) = tokio::join!(commit(&unlucky), async {
        gate.reached().await;
        gate.open()
    });
    assert_eq!((version.unwrap(), unlucky.versions().await.unwrap()), (2, vec![1, 2]));
    server.crash_and_restart();
    assert_eq!(server.run("SELECT count(*) FROM tiltyard.versions WHERE path LIKE '%.manifest'"), "2");
    assert_eq!(commit(&table(&storage, &server.url())).await.unwrap(), 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deletion_that_is_held_up_spares_a_later_table() {
    let (server, storage, gate) = (PostgresServer::start(None), Storage::memory(), Gate::new());
    let table = table(&storage, &server.url());
    commit(&table).await.unwrap();
    let late = store(&losing_the_reply_to("tiltyard.forget", &server, &gate).await);
    let place = table.handler().store_handler().unwrap().table_ref(table.storage());
    let meanwhile = async {
        gate.reached().await;
        table.drop_table().await.unwrap();
        commit(&table).await.unwrap();
        gate.open();
    };
    assert!(matches!(tokio::join!(late.delete(&place, u64::MAX), meanwhile).0, Err(Error::Unavailable(_))));
    assert_eq!(late.latest(&place).await.unwrap().unwrap().version, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_first_claim_that_is_held_up_is_refused_once_records_have_come_and_gone() {
    let (server, storage) = (PostgresServer::start(None), Storage::memory());
    let table = table(&storage, &server.url());
    let place = table.handler().store_handler().unwrap().table_ref(table.storage());
    let claim =
        Claim::new(place.clone(), Record::new(1, table.storage().path("_versions/staged").unwrap(), None), None);
    // The second time, the database knows the place already.
    for _ in 0..2 {
        let gate = Gate::new();
        let late = store(&losing_the_reply_to("SELECT tiltyard.claim", &server, &gate).await);
        let meanwhile = async {
            gate.reached().await;
            assert_eq!(commit(&table).await.unwrap(), 1);
            table.drop_table().await.unwrap();
            gate.open();
        };
        assert!(matches!(tokio::join!(late.create(&claim), meanwhile).0, Err(Error::Unavailable(_))));
        assert_eq!(late.latest(&place).await.unwrap(), None);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn claims_that_are_held_up_do_not_follow_the_record_of_a_later_table() {
    let (server, storage, gate) = (PostgresServer::start(None), Storage::memory(), Gate::new());
    let (tables, mut claims) = (["a", "b"].map(|name| table(&storage.child(name).unwrap(), &server.url())), Vec::new());
    for table in &tables {
        commit(table).await.unwrap();
        let place = table.handler().store_handler().unwrap().table_ref(table.storage());
        claims.push(Claim::new(
            place,
            Record::new(2, table.storage().path("_versions/staged").unwrap(), None),
            Some(1),
        ));
    }
    let late = store(&losing_the_reply_to("SELECT tiltyard.claim", &server, &gate).await);
    let meanwhile = async {
        gate.reached().await;
        tables[0].drop_table().await.unwrap();
        commit(&tables[0]).await.unwrap();
        gate.open();
    };
    assert!(matches!(tokio::join!(late.create_all(&claims), meanwhile).0, Err(Error::Unavailable(_))));
    assert_eq!(late.latest(&claims[1].table).await.unwrap().unwrap().version, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and pylance"]
async fn a_wrong_certificate_password_or_schema_is_named() {
    let (certificate, file) = (Certificate::generate(), tempfile::NamedTempFile::new().unwrap());
    let server = PostgresServer::start(Some(&certificate));
    let url = format!("{}?sslmode=require&sslrootcert={}", server.url(), file.path().display());
    let refusal = async |url: &str, words: &str| {
        let store = store(url);
        let shown = format!("{store:?} {:?}", store.identity().await.unwrap_err());
        assert!(shown.contains(words) && !shown.contains("the-password"), "{shown}");
    };
    std::fs::write(&file, Certificate::generate().public).unwrap();
    refusal(&url, "sslrootcert").await;
    std::fs::write(&file, certificate.public).unwrap();
    refusal(&url.replace("-of-postgres", ""), "Denied").await;
    refusal(&url.replace("/postgres?", "/other?"), "does not exist").await;
    assert_eq!(commit(&table(&Storage::memory(), &url)).await.unwrap(), 1);
    server.run("UPDATE tiltyard.store SET schema_version = 2");
    refusal(&url, "upgrade Tiltyard").await;
}
