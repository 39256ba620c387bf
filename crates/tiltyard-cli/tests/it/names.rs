//! What a name reaches, in Tiltyard, LanceDB and pylance, after its table was renamed, removed or never created.

use serde_json::{Value, json};
use tiltyard_testkit::{Aws, Gate, HttpFault, When};

use crate::shell::Shell;

/// Files of one row each, which holds the id in their name.
fn with_files(shell: Shell) -> Shell {
    (1..=3).for_each(|id| shell.file(&format!("{id}.csv"), format!("id\n{id}\n")));
    shell
}

pub(crate) fn tables(shell: &Shell, catalog: &str) -> Vec<String> {
    let entries = shell.json(&format!("catalog list --catalog {catalog}"));
    let tables = entries.as_array().unwrap().iter().filter(|entry| entry["kind"] == "table");
    tables.map(|entry| entry["name"].as_str().unwrap().into()).collect()
}

/// Runs a script that has LanceDB as `db`. Returns the ids in each root table, on which LanceDB and pylance agree.
fn after(shell: &Shell, script: &str) -> Value {
    let look = r#"
import lance_namespace as api
from lance.namespace import DirectoryNamespace
ns = DirectoryNamespace(root=at("lake"))
result = {name: sorted(db.open_table(name).to_arrow()["id"].to_pylist()) for name in db.table_names()}
read = lambda name: sorted(lance.dataset(namespace_client=ns, table_id=[name]).to_table()["id"].to_pylist())
assert result == {name: read(name) for name in ns.list_tables(api.ListTablesRequest(id=[])).tables}
"#;
    shell.python(&format!("db = lancedb.connect(at('lake'))\n{script}{look}"))
}

#[test]
#[ignore = "needs pylance"]
fn a_name_that_was_given_up_reaches_the_table_in_no_program() {
    let shell = with_files(Shell::new());
    let ok = |line: &str| shell.ok(&format!("{line} --catalog lake"));
    ok("transact --append orders=1.csv --append stock=2.csv");
    ok("catalog rename orders archive");
    assert_eq!(after(&shell, "db.drop_table('orders', ignore_missing=True)"), json!({"archive": [1], "stock": [2]}));
    after(&shell, "db.create_table('orders', pa.table({'id': [3]}), mode='overwrite')");

    for names in ["orders spare", "stock orders", "spare stock"] {
        ok(&format!("catalog rename {names}"));
    }
    assert_eq!(after(&shell, ""), json!({"archive": [1], "orders": [2], "stock": [3]}));
    assert_eq!(
        ["archive", "orders", "stock"].map(|name| shell.ids(&format!("{name} --catalog lake"))),
        [[1], [2], [3]]
    );
}

#[test]
#[ignore = "needs pylance"]
fn a_table_in_a_namespace_is_out_of_reach_of_its_old_name() {
    let shell = with_files(Shell::new());
    let ok = |line: &str| shell.ok(&format!("{line} --catalog lake"));
    ok("catalog create-namespace n");
    ok("write n.orders 1.csv");
    ok("catalog rename n.orders n.archive");
    let theirs = r#"
        db = lancedb.connect(at("lake"))
        db.drop_table("orders", namespace_path=["n"], ignore_missing=True)
        db.create_table("orders", pa.table({"id": [3]}), namespace_path=["n"], mode="overwrite")
        db.drop_table("orders", namespace_path=["n"])
        result = db.open_table("archive", namespace_path=["n"]).to_arrow()["id"].to_pylist()
    "#;
    assert_eq!(shell.python(theirs), json!([1]));
    ok("write n.orders 2.csv");
    assert_eq!(["archive", "orders"].map(|name| shell.ids(&format!("n.{name} --catalog lake"))), [[1], [2]]);
}

#[test]
#[ignore = "needs pylance"]
fn a_table_that_lancedb_has_dropped_has_no_name() {
    let shell = with_files(Shell::new());
    let run = |line: &str| shell.run(&format!("{line} --catalog lake"));
    run("transact --append a=1.csv --append b=1.csv --append c=1.csv").ok();
    after(&shell, "db.drop_table('a'); db.drop_table('b')");
    assert_eq!(tables(&shell, "lake"), ["c"]);
    run("show a").fails(1, &["table a not found"]);

    let dropped = run("drop a").fails(0, &[]);
    assert_eq!((dropped.stdout + &dropped.stderr).lines().count(), 1);
    run("write b 2.csv --mode create").ok();
    assert_eq!(after(&shell, ""), json!({"b": [2], "c": [1]}));
}

#[test]
#[ignore = "needs moto"]
fn a_root_table_in_a_bucket_keeps_its_name() {
    let shell = with_files(Shell::on(Aws::with_dynamodb_table()));
    for catalog in [shell.aws().url("plain"), shell.aws().ddb_url("lake")] {
        shell.ok(&format!("write orders 1.csv --catalog {catalog}"));
        shell
            .run(&format!("catalog rename orders archive --catalog {catalog}"))
            .fails(1, &["LanceDB", "Copy its rows"]);
        assert_eq!(tables(&shell, &catalog), ["orders"]);
    }
}

#[test]
#[ignore = "needs moto"]
fn a_creation_that_dynamodb_never_decided_leaves_no_name() {
    let (aws, proxy) = Aws::with_dynamodb_table().proxied();
    let shell = with_files(Shell::on(aws));
    let catalog = shell.aws().ddb_url("lake");
    shell.ok(&format!("write a 1.csv --catalog {catalog}"));
    let line = format!("transact --catalog {catalog} --append a=2.csv --append new=2.csv");
    let commit_point = || When::dynamodb_operation("TransactWriteItems").once();

    proxy.inject(commit_point(), HttpFault::Deny);
    shell.run(&line).fails(1, &["denied"]);
    assert_eq!(tables(&shell, &catalog), ["a"]);

    let gate = Gate::new();
    proxy.inject(commit_point(), HttpFault::Pause(gate.clone()));
    let mut writer = shell.command(&line).spawn().unwrap();
    futures::executor::block_on(gate.reached());
    writer.kill().unwrap();
    writer.wait().unwrap();
    assert_eq!(tables(&shell, &catalog), ["a"]);
    shell.run(&format!("show new --catalog {catalog}")).fails(1, &["table new not found"]);

    shell.ok(&line);
    assert_eq!(tables(&shell, &catalog), ["a", "new"]);
    assert_eq!(shell.ids(&format!("new --catalog {catalog}")), [2]);
}

#[test]
#[ignore = "needs pylance"]
fn a_rename_is_refused_if_it_would_break_a_branch_or_show_another_table() {
    let shell = with_files(Shell::new());
    let run = |line: &str| shell.run(&format!("{line} --catalog lake"));
    run("transact --append a=1.csv --append b=2.csv --append c=3.csv").ok();
    shell.python("lance.dataset(at('lake/a.lance')).create_branch('trial')");
    run("catalog rename a z").fails(1, &["branches"]);
    run("catalog deregister b").ok();
    run("catalog rename c b").fails(1, &["other table", "b.lance"]);
    assert_eq!(tables(&shell, "lake"), ["a", "c"]);
}

#[test]
#[cfg(unix)]
fn a_table_on_a_disk_that_is_not_mounted_keeps_its_name() {
    let shell = with_files(Shell::new());
    let run = |line: &str| shell.run(&format!("{line} --catalog lake"));
    run("catalog create-namespace n").ok();
    shell.ok("write lake/disk/t 1.csv");
    run("catalog register n.t disk/t").ok();
    std::fs::rename(shell.path("lake/disk"), shell.path("unmounted")).unwrap();
    assert_eq!(tables(&shell, "lake"), ["n.t"]);
    run("catalog drop-namespace n").fails(1, &["empty"]);

    std::fs::rename(shell.path("unmounted"), shell.path("lake/disk")).unwrap();
    assert_eq!(shell.ids("n.t --catalog lake"), [1]);
}
