//! Eight processes read the same state, and then all act on it. Only under `run` does that keep the invariants.
//!
//! The workers are this test binary, which takes orders on its standard input when [`CATALOG`] is set.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tiltyard::arrow::array::record_batch;
use tiltyard::arrow::datatypes as arrow_schema;
use tiltyard::{Catalog, Change, Error, OpenTransaction, Update};
use tiltyard_testkit::Aws;

use super::{Served, connect};
use crate::shell::Shell;

const CATALOG: &str = "TILTYARD_TEST_WORKER_CATALOG";
const WORKERS: usize = 8;
const ROUNDS: i64 = 3;
const ANOMALIES: [&str; 3] = ["write-skew", "phantom", "overdraft"];

/// What a worker counts, how many such rows let it act, and what it does then.
struct Errand {
    counted: Vec<(&'static str, String)>,
    acts_on: u64,
    changes: Vec<(&'static str, Change)>,
}

fn errand(anomaly: &str, round: i64, worker: usize) -> Errand {
    let (this, row) = (format!("id = {round}"), record_batch!(("id", Int64, [round])).unwrap());
    match anomaly {
        // A doctor may leave while both are on call.
        "write-skew" => Errand {
            counted: vec![("alice", this.clone()), ("bob", this.clone())],
            acts_on: 2,
            changes: vec![(["alice", "bob"][worker % 2], Change::delete(this))],
        },
        "phantom" => {
            Errand { counted: vec![("bookings", this)], acts_on: 0, changes: vec![("bookings", Change::append(row))] }
        }
        _ => Errand {
            counted: vec![("accounts", format!("{this} AND balance >= 60"))],
            acts_on: 1,
            changes: vec![
                ("accounts", Change::update(Update::new().set("balance", "balance - 60").filter(this))),
                ("payments", Change::append(row)),
            ],
        },
    }
}

fn next_order() -> Option<String> {
    std::io::stdin().lines().next().map(Result::unwrap)
}

fn wait_for_the_others() {
    println!("\nhas read");
    next_order();
}

async fn work(catalog: Catalog) {
    while let Some(order) = next_order() {
        let [isolation, anomaly, round, worker] = order.split(' ').collect::<Vec<_>>()[..] else { panic!("{order}") };
        let errand = || errand(anomaly, round.parse().unwrap(), worker.parse().unwrap());
        if isolation == "snapshot" {
            let (Errand { counted, acts_on, changes }, mut found) = (errand(), 0);
            for (table, filter) in counted {
                found += catalog.dataset(table).await.unwrap().scan().filter(filter).count().await.unwrap();
            }
            assert_eq!(found, acts_on);
            wait_for_the_others();
            let all = changes.into_iter().fold(catalog.transaction(), |all, (table, change)| all.apply(table, change));
            all.await.unwrap();
        } else {
            let mut is_first = true;
            let function = |tx: OpenTransaction| {
                let (Errand { counted, acts_on, changes }, waits) = (errand(), std::mem::take(&mut is_first));
                async move {
                    let mut found = 0;
                    for (table, filter) in counted {
                        found += tx.table(table).await?.scan().filter(filter).count().await?;
                    }
                    waits.then(wait_for_the_others);
                    for (table, change) in changes.into_iter().filter(|_| found == acts_on) {
                        tx.apply(table, change).await?;
                    }
                    Ok::<_, Error>(())
                }
            };
            catalog.run(function).await.unwrap();
        }
        println!("\nis done");
    }
}

struct Worker(Child, BufReader<ChildStdout>);

impl Worker {
    fn start(shell: &Shell, catalog: &str) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = shell.program(std::env::current_exe().unwrap().to_str().unwrap());
        command.args(["--exact", &test, "--include-ignored", "--nocapture"]).env(CATALOG, catalog);
        let mut process = command.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self(process, output)
    }

    fn tell(&mut self, order: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    fn hear(&mut self, words: &str) {
        assert!((&mut self.1).lines().any(|line| line.unwrap() == words), "a worker has failed");
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Runs the workers on the catalog that `set_up` gives, or is one of them.
fn check<T>(set_up: impl FnOnce() -> (Shell, String, T)) {
    if let Ok(url) = std::env::var(CATALOG) {
        return tokio::runtime::Runtime::new().unwrap().block_on(async { work(connect(&url).await).await });
    }
    let (shell, url, _server) = set_up();
    let rounds = || (0..=ROUNDS).map(|round| format!("{round},100\n")).collect::<String>();
    shell.file("all.csv", format!("id,balance\n{}", rounds()));
    shell.file("other.csv", "id\n-1\n");
    let tables = "--append alice=all.csv --append bob=all.csv --append accounts=all.csv";
    shell.ok(&format!("transact --catalog {url} {tables} --append bookings=other.csv --append payments=other.csv"));

    let mut workers: Vec<Worker> = (0..WORKERS).map(|_| Worker::start(&shell, &url)).collect();
    let mut chance = StdRng::seed_from_u64(21);
    for (round, anomaly) in (0..=ROUNDS).flat_map(|round| ANOMALIES.map(|anomaly| (round, anomaly))) {
        let isolation = if round == 0 { "snapshot" } else { "serializable" };
        for (number, worker) in workers.iter_mut().enumerate() {
            worker.tell(&format!("{isolation} {anomaly} {round} {number}"));
        }
        workers.iter_mut().for_each(|worker| worker.hear("has read"));
        workers.iter_mut().for_each(|worker| worker.tell("go"));
        for _ in 0..if round == 0 { 0 } else { 3 } {
            std::thread::sleep(Duration::from_millis(chance.random_range(0..20 << (2 * (round - 1)))));
            workers.swap_remove(chance.random_range(0..workers.len()));
        }
        workers.iter_mut().for_each(|worker| worker.hear("is done"));
        workers.resize_with(WORKERS, || Worker::start(&shell, &url));
    }

    let per_round = |tables: &[&str]| {
        let ids: Vec<i64> = tables.iter().flat_map(|table| shell.ids(&format!("{table} --catalog {url}"))).collect();
        Vec::from_iter((0..=ROUNDS).map(|round| ids.iter().filter(|id| **id == round).count()))
    };
    assert_eq!(per_round(&["alice", "bob"]), [0, 1, 1, 1]);
    assert_eq!(per_round(&["bookings"]), [WORKERS, 1, 1, 1]);
    assert_eq!(per_round(&["payments"]), [WORKERS, 1, 1, 1]);
    let mut accounts = shell.rows(&format!("scan accounts --catalog {url}"));
    accounts.sort_by_key(|row| row["id"].as_i64());
    assert_eq!(Vec::from_iter(accounts.iter().map(|row| &row["balance"])), [-380, 40, 40, 40]);
}

#[test]
fn in_a_folder() {
    check(|| (Shell::new(), "lake".into(), ()));
}

#[test]
fn through_the_server() {
    check(|| {
        let shell = Shell::new();
        let server = Served::start(&shell, "--catalog lake");
        (shell, server.url.clone(), server)
    });
}

#[test]
#[ignore = "needs moto"]
fn on_s3() {
    check(|| {
        let aws = Aws::new();
        let url = aws.url("lake");
        (Shell::on(aws), url, ())
    });
}

#[test]
#[ignore = "needs moto"]
fn on_dynamodb() {
    check(|| {
        let aws = Aws::with_dynamodb_table();
        let url = aws.ddb_url("lake");
        (Shell::on(aws), url, ())
    });
}
