//! A long job ends beside a writer that never pauses.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use serde_json::Value;
use tiltyard_testkit::Aws;

use crate::shell::Shell;

/// Runs `job` while `rival` commits again and again, from before its start until after its end.
///
/// Returns the job's outcome, and the version of each of the rival's commits.
fn beside(shell: &Shell, job: &str, rival: impl Fn(i64) -> String + Sync) -> (Value, Vec<u64>) {
    let (is_over, (commits, first_commit)) = (&AtomicBool::new(false), mpsc::channel());
    let rival = &rival;
    std::thread::scope(|scope| {
        let rival = scope.spawn(move || {
            let commit = |number| {
                let outcome: Value = serde_json::from_str(&rival(number)).unwrap();
                commits.send(()).ok();
                outcome["version"].as_u64().unwrap()
            };
            (0..).take_while(|_| !is_over.load(Ordering::Relaxed)).map(commit).collect()
        });
        first_commit.recv().unwrap();
        let ran = shell.run(&format!("{job} --json --deadline 60s"));
        is_over.store(true, Ordering::Relaxed);
        (serde_json::from_str(&ran.ok()).unwrap(), rival.join().unwrap())
    })
}

fn csv(rows: i64, value: &str) -> String {
    (0..rows).fold("id,value\n".to_owned(), |csv, id| csv + &format!("{id},{value}\n"))
}

#[test]
fn an_upsert_of_every_row_ends_beside_single_row_deletes() {
    const ROWS: i64 = 100_000;
    let shell = Shell::new();
    shell.file("old.csv", csv(ROWS, "old"));
    shell.file("new.csv", csv(ROWS, "new"));
    shell.ok("write t old.csv");

    let delete = |id| shell.ok(&format!("delete t --where \"id = {id}\" --json"));
    let (upsert, deletes) = beside(&shell, "upsert t new.csv --on id", delete);

    let version = upsert["version"].as_u64().unwrap();
    let before = deletes.iter().filter(|delete| **delete < version).count() as i64;
    assert!(before > 1, "no delete came between");
    assert_eq!([&upsert["inserted"], &upsert["updated"]], [before, ROWS - before]);
    let expected = (0..before).chain(deletes.len() as i64..ROWS);
    assert!(shell.ids("t --where \"value = 'new'\"").into_iter().eq(expected));
    assert_eq!(shell.ok("count t --where \"value != 'new'\""), "0\n");
}

#[test]
#[ignore = "needs moto"]
fn adding_a_column_ends_beside_an_appender_on_s3() {
    const ROWS: i64 = 20_000;
    let shell = Shell::on(Aws::new());
    let table = shell.aws().url("t");
    shell.file("rows.csv", csv(ROWS, "old"));
    shell.ok(&format!("write {table} rows.csv"));

    let append = |id| shell.feed(&format!("write {table} - --json"), format!("id,value\n{},new\n", ROWS + id)).ok();
    let (alter, appends) = beside(&shell, &format!("alter {table} --add-column twice=id*2"), append);

    let version = alter["version"].as_u64().unwrap();
    let before = appends.iter().filter(|append| **append < version).count() as i64;
    assert!(shell.ids(&format!("{table} --where \"twice = id * 2\"")).into_iter().eq(0..ROWS + before));
    let after = ROWS + before..ROWS + appends.len() as i64;
    assert!(shell.ids(&format!("{table} --where \"twice IS NULL\"")).into_iter().eq(after));
}
