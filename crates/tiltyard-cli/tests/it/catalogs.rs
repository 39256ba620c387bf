//! `--catalog`, `transact`, `snapshot` and `catalog`.

use serde_json::json;
use tiltyard_testkit::Aws;

use crate::shell::{Shell, at_once};

/// A catalog with the tables `a` and `b`, each of one account that holds 100.
fn open_bank(shell: &Shell, catalog: &str) {
    shell.file("account.csv", "id,balance\n1,100\n");
    shell.ok(&format!("transact --catalog {catalog} --append a=account.csv --append b=account.csv"));
}

#[test]
fn every_table_command_takes_a_name_in_a_catalog() {
    let shell = Shell::with_cities();
    let ok = |line: &str| shell.ok(&format!("--catalog lake {line}"));
    ok("catalog create-namespace geo");
    let lines = [
        "write geo.cities cities.csv",
        "tag create geo.cities first",
        "upsert geo.cities cities.csv --on id",
        "update geo.cities --set population=0",
        "index create geo.cities id",
        "delete geo.cities --where id=1",
        "alter geo.cities --drop-column counted",
        "compact geo.cities",
        "restore geo.cities --tag first",
        "cleanup geo.cities --older-than 0s",
        "verify geo.cities",
        "log geo.cities",
        "nearest geo.cities --column vector --vector 0,0",
        "bench geo.bench --writers 2 --appends 2",
    ];
    for line in lines {
        ok(line);
    }
    assert_eq!(ok("scan geo.cities"), shell.ok("scan t"));
    ok("drop geo.cities");
    shell.run("--catalog lake count geo.cities").fails(1, &["geo.cities", "not found"]);
}

#[test]
fn names_are_listed_renamed_deregistered_and_registered() {
    let shell = Shell::with_cities();
    let ok = |line: &str| shell.ok(&format!("{line} --catalog lake"));
    ok("catalog create-namespace geo");
    ok("catalog create-namespace geo.eu");
    ok("write geo.eu.towns cities.csv");
    ok("catalog rename geo.eu.towns geo.cities");
    assert_eq!(
        ok("catalog list"),
        "name        kind\n----------  ---------\ngeo         namespace\ngeo.cities  table\ngeo.eu      namespace\n"
    );
    shell.run("catalog drop-namespace geo --catalog lake").fails(1, &["geo", "empty"]);
    ok("catalog drop-namespace geo.eu");

    let location = shell.json("show geo.cities --catalog lake")["location"].as_str().unwrap().to_owned();
    assert_eq!(shell.ok(&format!("count \"{location}\"")), "6\n");
    shell.run(&format!("write \"{location}\" cities.csv")).fails(1, &["catalog", "lake"]);
    let url = shell.json("catalog deregister geo.cities --catalog lake")["location"].as_str().unwrap().to_owned();
    shell.ok(&format!("write \"{url}\" cities.csv"));

    ok(&format!("catalog register geo.back \"{url}\""));
    assert_eq!(shell.json("catalog list geo --catalog lake"), json!([{"name": "geo.back", "kind": "table"}]));
    assert_eq!(ok("count geo.back"), "12\n");
}

#[test]
fn a_missing_folder_is_not_listed_as_an_empty_catalog() {
    let shell = Shell::new();
    shell.run("catalog list --catalog lake").fails(1, &["there is no catalog at", "lake", "not found"]);
    std::fs::create_dir(shell.path("lake")).unwrap();
    assert_eq!(shell.json("catalog list --catalog lake"), json!([]));
}

#[test]
fn steps_apply_in_the_order_given() {
    let shell = Shell::new();
    open_bank(&shell, "lake");
    shell.file("two.csv", "id,balance\n2,5\n");
    shell.file("half.csv", "id,balance\n3,0.5\n");
    let steps = "--append a=two.csv --delete a=true --append a=account.csv --upsert b:id=two.csv \
                 --update b:balance=balance+1 --set id=id*10 --where id=2 \
                 --append c=two.csv --append c=half.csv --type c:id=string --key once";
    let outcomes = shell.json(&format!("transact --catalog lake {steps}"));
    assert_eq!((&outcomes["a"]["version"], &outcomes["c"]["inserted"]), (&json!(2), &json!(2)));
    assert_eq!(shell.json(&format!("transact --catalog lake {steps}"))["b"]["already_applied"], true);

    let rows = |table: &str| shell.ok(&format!("scan {table} --catalog lake --format jsonl"));
    assert_eq!(rows("a"), "{\"id\":1,\"balance\":100}\n");
    assert_eq!(rows("b"), "{\"id\":1,\"balance\":100}\n{\"id\":20,\"balance\":6}\n");
    assert_eq!(rows("c"), "{\"id\":\"2\",\"balance\":5.0}\n{\"id\":\"3\",\"balance\":0.5}\n");
    assert_eq!(shell.json("snapshot --catalog lake a b c"), json!({"a": 2, "b": 2, "c": 1}));
}

#[test]
fn a_step_that_fails_changes_no_table() {
    let shell = Shell::new();
    open_bank(&shell, "lake");
    shell.file("bad.csv", "id,balance\n2,much\n");
    let failures: &[(&str, i32, &[&str])] = &[
        ("--append b=bad.csv", 1, &["bad.csv, line 2", "much"]),
        ("--delete b=nope=1", 1, &["nope"]),
        ("--delete absent=true", 1, &["absent", "not found"]),
        ("--delete b=true --expect-version b=7", 3, &["conflict"]),
        ("--delete b=true --where id=1", 2, &["--update"]),
        ("--upsert b=account.csv", 2, &["a column"]),
        ("--append a=- --append b=-", 2, &["only once"]),
    ];
    for (steps, status, parts) in failures {
        shell
            .run(&format!("transact --catalog lake --append new=account.csv --delete a=true {steps}"))
            .fails(*status, parts);
    }
    assert_eq!(shell.json("snapshot --catalog lake a b"), json!({"a": 1, "b": 1}));
    assert_eq!(shell.json("catalog list --catalog lake").as_array().unwrap().len(), 2);
}

/// Three processes move money between two tables while a fourth adds up snapshots.
fn transfer_and_audit(shell: &Shell, catalog: &str) {
    open_bank(shell, catalog);
    let audit = || {
        let versions = shell.json(&format!("snapshot --catalog {catalog} a b"));
        ["a", "b"].map(|table| {
            let rows = shell.rows(&format!("scan --catalog {catalog} {table} --version {}", versions[table]));
            rows[0]["balance"].as_i64().unwrap()
        })
    };
    at_once(4, |process| {
        for _ in 0..3 {
            if process == 0 {
                assert_eq!(audit().iter().sum::<i64>(), 200);
            } else {
                shell.ok(&format!(
                    "transact --catalog {catalog} --update a:balance=balance-1 --update b:balance=balance+1"
                ));
            }
        }
    });
    assert_eq!(audit(), [91, 109]);
}

#[test]
fn snapshots_never_split_a_transaction() {
    transfer_and_audit(&Shell::new(), "lake");
}

#[test]
#[ignore = "needs moto"]
fn snapshots_never_split_a_transaction_on_dynamodb() {
    let shell = Shell::on(Aws::with_dynamodb_table());
    transfer_and_audit(&shell, &shell.aws().ddb_url("lake"));
}
