//! The log, tags and declared reads, on each kind of catalog.

use serde_json::json;
use tiltyard_testkit::Aws;

use super::Served;
use crate::shell::Shell;

/// Leaves `a` and `b` with the id 1, after a load that was undone.
fn read_tag_restore_and_copy(shell: &Shell, catalog: &str) {
    let run = |line: &str| shell.run(&format!("{line} --catalog {catalog}"));
    let both = |catalog: &str| ["a", "b"].map(|table| shell.ids(&format!("{table} --catalog {catalog}")));
    shell.file("1.csv", "id\n1\n");
    shell.file("2.csv", "id\n2\n");
    run("transact --append a=1.csv --append b=1.csv -m first --author ana").ok();
    run("catalog tag create good").ok();
    run("catalog tag create good").fails(1, &["good", "already exists"]);
    run("write a 2.csv").ok();

    for stale in ["a@1", r#""a@1=id = 2""#, "a@0"] {
        run(&format!("transact --read {stale} --append b=2.csv")).fails(3, &[]);
    }
    run("transact --read a@9 --append b=2.csv").fails(1, &["9", "not found"]);
    run(r#"transact --read "a@1=nope = 1" --append b=2.csv"#).fails(1, &["nope"]);
    run(r#"transact --read "a@1=id = 1" --read new@0 --append b=2.csv"#).ok();
    assert_eq!(both(catalog), [[1, 2], [1, 2]]);

    assert_eq!(shell.json(&format!("snapshot --tag good --catalog {catalog}")), json!({ "a": 1, "b": 1 }));
    assert_eq!(shell.ids(&format!("a --tag good --catalog {catalog}")), [1]);
    run("catalog copy backup").fails(0, &["created a new catalog"]);
    assert!(run("catalog restore --tag good").ok().contains("--restore a=2 --restore b=2"));
    assert_eq!((both(catalog), both("backup")), ([vec![1], vec![1]], [vec![1, 2], vec![1, 2]]));
    run("catalog tag delete good").ok();
    run("catalog restore --tag good").fails(1, &["good", "not found"]);
    assert_eq!(shell.json(&format!("tag list a --catalog {catalog}")), json!([]));
}

/// The author of the first commit, by whose time the state of then is found.
fn first_author(shell: &Shell, catalog: &str) -> String {
    let log = shell.json(&format!("catalog log --catalog {catalog}"));
    let first = log.as_array().unwrap().last().unwrap();
    assert_eq!((&first["message"], &first["tables"]), (&json!("first"), &json!({ "a": 1, "b": 1 })));
    let at = format!("--at {} --catalog {catalog}", first["time"].as_str().unwrap());
    assert_eq!(
        (shell.json(&format!("snapshot {at}")), shell.version(&format!("b {at}"))),
        (first["tables"].clone(), 1)
    );
    first["author"].as_str().unwrap().to_owned()
}

#[test]
fn in_a_folder_the_author_is_an_option() {
    let shell = Shell::new();
    read_tag_restore_and_copy(&shell, "lake");
    assert_eq!(first_author(&shell, "lake"), "ana");
    shell.ok("transact --catalog lake --restore a=2 --restore b=2");
    assert_eq!(["a", "b"].map(|table| shell.ids(&format!("{table} --catalog lake"))), [[1, 2], [1, 2]]);
}

#[test]
fn through_a_server_the_author_is_the_tokens_name() {
    let shell = Shell::new();
    shell.file("tokens", "etl read-write the-secret-of-the-etl\ndashboards read-only the-secret-of-dashboards\n");
    let server = Served::start(&shell, "--catalog lake --tokens tokens");
    let [etl, dashboards] =
        ["the-etl", "dashboards"].map(|whose| format!("{} -o catalog_token=the-secret-of-{whose}", server.url));
    let run = |line: &str| shell.run(&format!("{line} --catalog {etl}"));
    shell.file("1.csv", "id\n1\n");
    run("transact --append a=1.csv --append b=1.csv -m first --author ana").ok();
    assert_eq!(first_author(&shell, &dashboards), "etl");
    shell.run(&format!("catalog tag create mine --catalog {dashboards}")).fails(1, &["read-only"]);
    assert_eq!(shell.json(&format!("catalog tag list --catalog {etl}")), json!([]));
}

#[test]
fn through_a_server_with_a_warehouse() {
    let shell = Shell::new();
    let server = Served::start(&shell, "--catalog lake --warehouse tables");
    read_tag_restore_and_copy(&shell, &server.url);
    drop(server);

    shell.ok("catalog copy --catalog lake --warehouse tables moved");
    ["lake", "tables"].into_iter().for_each(|folder| std::fs::remove_dir_all(shell.path(folder)).unwrap());
    assert_eq!(shell.ids("b --catalog moved"), [1]);
}

#[test]
#[ignore = "needs moto"]
fn dynamodb_has_all_but_the_log_and_says_so() {
    let shell = Shell::on(Aws::with_dynamodb_table());
    let catalog = shell.aws().ddb_url("lake");
    read_tag_restore_and_copy(&shell, &catalog);
    for line in ["catalog log", "snapshot --at 2040-01-01T00:00:00Z"] {
        shell.run(&format!("{line} --catalog {catalog}")).fails(1, &["keeps no log", "catalog tags"]);
    }
}
