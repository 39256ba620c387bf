//! Several servers on one catalog, under load, and killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tiltyard::Catalog;
use tiltyard::arrow::array::record_batch;
use tiltyard::arrow::datatypes as arrow_schema;
use tiltyard::commit::TableRef;
use tiltyard::commit::conformance::Suite;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::RwLock;

use super::{Served, connect};
use crate::shell::Shell;

pub(super) type Servers = Arc<RwLock<[Served; 2]>>;

/// One address in front of both servers, which takes turns among them.
pub(super) async fn balance(servers: Servers) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for turn in (0..2).cycle() {
            let (mut client, _) = listener.accept().await.unwrap();
            let servers = servers.read().await;
            let mut server = TcpStream::connect(servers[turn].url.trim_start_matches("http://")).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    url
}

async fn append_to_both(catalog: &Catalog, id: i64) {
    let row = || record_batch!(("id", Int64, [id])).unwrap();
    catalog.transaction().append("a", row()).append("b", row()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_commit_is_there_once_although_two_servers_are_killed_in_turn() {
    const KILLS: usize = 6;
    let shell = Shell::new();
    let start = || Served::start(&shell, "--catalog lake");
    let servers = Arc::new(RwLock::new([start(), start()]));
    let url = balance(servers.clone()).await;
    append_to_both(&connect(&url).await, 0).await;

    let (next_id, kills) = (Arc::new(AtomicI64::new(1)), Arc::new(AtomicUsize::new(0)));
    let writers = [(); 4].map(|()| {
        let (url, next_id, kills) = (url.clone(), next_id.clone(), kills.clone());
        tokio::spawn(async move {
            let catalog = connect(&url).await;
            while kills.load(Ordering::SeqCst) < KILLS {
                append_to_both(&catalog, next_id.fetch_add(1, Ordering::SeqCst)).await;
                let both = catalog.snapshot(["a", "b"]).await.unwrap();
                assert_eq!(both[0].version(), both[1].version());
            }
        })
    });
    for victim in (0..2).cycle().take(KILLS) {
        let due = next_id.load(Ordering::SeqCst) + 4;
        while next_id.load(Ordering::SeqCst) < due && !writers.iter().any(|writer| writer.is_finished()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let successor = start();
        servers.write().await[victim] = successor;
        kills.fetch_add(1, Ordering::SeqCst);
    }
    join_all(writers).await.into_iter().for_each(Result::unwrap);

    for table in ["a", "b"] {
        assert_eq!(shell.ids(&format!("{table} --catalog lake")), Vec::from_iter(0..next_id.load(Ordering::SeqCst)));
        shell.ok(&format!("verify {table} --catalog lake"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_servers_of_a_directory_pass_the_conformance_kit() {
    let shell = Shell::new();
    let servers = [(); 2].map(|()| Served::start(&shell, "--catalog lake"));
    let catalogs = join_all(servers.iter().map(|server| connect(&server.url))).await;
    let mut stores = Vec::new();
    for catalog in &catalogs {
        stores.push(catalog.plan_table("t").await.unwrap().handler().store_handler().unwrap().store().clone());
    }
    let suite = Suite::with_tables(move |name| {
        let catalog = catalogs[0].clone();
        async move { Ok(TableRef::new(catalog.plan_table(&name).await?.storage().clone(), Some(name.parse()?))) }
    });
    suite.check_store(stores).await.assert_passed();
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_requests_share_catalog_commits() {
    const TABLES: u64 = 24;
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake");
    let catalog = connect(&server.url).await;
    let names: Vec<String> = (0..TABLES).map(|number| format!("t{number}")).collect();
    let append_to_each = async || {
        let row = || record_batch!(("id", Int64, [1])).unwrap();
        let appends = names.iter().map(|name| catalog.transaction().append(name, row()).into_future());
        join_all(appends).await.into_iter().for_each(|appended| drop(appended.unwrap()));
        shell.version("lake/__manifest")
    };
    let (before, after) = (append_to_each().await, append_to_each().await);
    assert!(after - before < TABLES, "{TABLES} commits took {} of the catalog's", after - before);
}
