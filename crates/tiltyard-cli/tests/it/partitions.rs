//! Partitioned tables, and writes to very many tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use serde_json::json;

use crate::shell::{BINARY, Ran, Shell, at_once};

/// Fails unless each batch that the table has is whole, and returns their numbers.
fn whole_batches(shell: &Shell, arguments: &str) -> BTreeSet<i64> {
    let mut rows = BTreeMap::new();
    shell.ids(arguments).into_iter().for_each(|batch| *rows.entry(batch).or_insert(0) += 1);
    assert!(rows.values().all(|rows| *rows == 20), "{rows:?}");
    rows.into_keys().collect()
}

#[test]
fn every_snapshot_has_whole_batches_although_eight_writers_are_killed() {
    const BATCHES: i64 = 4;
    let shell = Shell::new();
    for batch in 0..=8 * BATCHES {
        let rows: String = (0..20).map(|part| format!("{batch},{}\n", batch + part)).collect();
        shell.file(&format!("{batch}.csv"), format!("id,part\n{rows}"));
    }
    let line = |batch| format!("write t {batch}.csv --partition-by part --key {batch} --no-sync");
    let started = Instant::now();
    shell.ok(&line(0));
    let (alone, kills, writing) = (started.elapsed(), AtomicUsize::new(0), AtomicUsize::new(8));
    at_once(9, |writer| {
        if writer == 8 {
            let deadline = Instant::now() + alone * 2000;
            while writing.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
                whole_batches(&shell, "t");
            }
            return;
        }
        for batch in writer * BATCHES + 1..=(writer + 1) * BATCHES {
            let mut doomed = shell.command(&line(batch)).spawn().unwrap();
            std::thread::sleep(alone * (batch * 7 % 23) as u32 / 3);
            doomed.kill().unwrap();
            kills.fetch_add(usize::from(!doomed.wait().unwrap().success()), Ordering::SeqCst);
            shell.ok(&line(batch));
        }
        writing.fetch_sub(1, Ordering::SeqCst);
    });
    assert!(kills.into_inner() > 0);
    for version in (1..=1 + 8 * BATCHES).rev().step_by(4) {
        assert_eq!(whole_batches(&shell, &format!("t --version {version}")).len() as i64, version);
    }
    let partitions = shell.json("show t")["partitions"].take();
    let values =
        partitions.as_array().unwrap().iter().map(|it| it["values"]["part"].as_str().unwrap().parse::<i64>().unwrap());
    assert!(values.eq(0..20 + 8 * BATCHES));
    shell.ok("verify t");
}

fn with_256_files(shell: &Shell, line: &str) -> String {
    let script = format!("ulimit -n 256 && exec \"$0\" {line} --no-sync");
    Ran::from(shell.program("sh").args(["-c", &script, BINARY]).output().unwrap()).ok()
}

#[test]
fn a_transaction_on_1000_tables_stays_within_256_open_files() {
    let shell = Shell::new();
    shell.file("rows.csv", "id\n1\n");
    let steps: String = (0..1000).map(|table| format!(" --append t{table}=rows.csv")).collect();
    for _ in 0..2 {
        with_256_files(&shell, &format!("transact --catalog lake{steps}"));
    }
    assert_eq!(shell.ids("--catalog lake t999"), [1, 1]);
}

#[test]
fn every_command_on_400_partitions_stays_within_256_open_files() {
    let shell = Shell::new();
    shell.file("rows.csv", (0..400).fold("id,n\n".to_owned(), |rows, id| format!("{rows}{id},0\n")));
    let commands = ["write t rows.csv --partition-by id", "upsert t rows.csv --on id", "alter t --add-column m=1"];
    for line in commands.into_iter().chain(["index create t n", "tag create t x", "cleanup t --keep 1", "verify t"]) {
        with_256_files(&shell, line);
    }
    assert_eq!(with_256_files(&shell, "count t --where m=1"), "400\n");
    with_256_files(&shell, "drop t");
    assert_eq!(shell.path("t").read_dir().unwrap().count(), 1);
}

#[test]
fn a_transaction_creates_a_partitioned_table_and_replaces_partitions() {
    let shell = Shell::new();
    shell.file("a.csv", "id,day\n1,1\n2,2\n");
    shell.file("b.csv", "id,day\n3,2\n");
    shell.file("c.csv", "id,day\n4,2\n");
    shell.ok("transact --catalog lake --partition-by e=day --append e=a.csv --partition-by e=bucket(1,id) --append log=a.csv");
    shell.ok("catalog tag create --catalog lake before");
    shell.ok("transact --catalog lake --replace-partitions e=b.csv --replace-partitions e=c.csv");
    assert_eq!(
        (shell.ids("--catalog lake e"), shell.ids("--catalog lake e --tag before")),
        (vec![1, 3, 4], vec![1, 2])
    );
    assert_eq!(shell.json("show --catalog lake e")["partitioned_by"], json!(["day", "bucket(1, id)"]));
    let names = json!([{"name": "e", "kind": "partitioned table"}, {"name": "log", "kind": "table"}]);
    assert_eq!(shell.json("catalog list --catalog lake"), names);
    shell.ok("restore --catalog lake e --tag before");
    assert_eq!(shell.ids("--catalog lake e"), [1, 2]);
    shell.file("d.csv", "id,day\n5,1\n");
    shell.ok("transact --catalog lake --append e=d.csv --replace-partitions e=c.csv");
    assert_eq!(shell.ids("--catalog lake e"), [1, 4, 5]);
    shell.ok("drop --catalog lake e");
    assert_eq!(shell.json("catalog list --catalog lake"), json!([names[1]]));
}
