//! Restores and copies of a whole catalog, beside writers and cleanup.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tiltyard_testkit::Aws;

use crate::shell::Shell;

const TABLES: [&str; 3] = ["a", "b", "n.c"];

fn load(shell: &Shell, verb: &str, id: usize) {
    shell.file(&format!("{id}.csv"), format!("id\n{id}\n"));
    let steps = TABLES.map(|table| format!("--{verb} {table}={id}.csv"));
    shell.ok(&format!("transact --catalog lake --no-sync {}", steps.join(" ")));
}

fn lake(shell: Shell) -> Shell {
    shell.ok("catalog create-namespace --catalog lake n");
    load(&shell, "append", 0);
    shell
}

fn clean_up(shell: &Shell, _turn: usize) {
    for table in TABLES {
        shell.ok(&format!("cleanup {table} --catalog lake --older-than 0s"));
    }
    shell.ok("cleanup lake/__manifest --older-than 0s");
}

/// Runs `work` while each of the `chores` is done over and over.
fn beside(shell: &Shell, chores: &[fn(&Shell, usize)], work: impl FnOnce() + Send) {
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for chore in chores {
            scope.spawn(move || {
                (1..).take_while(|_| !is_done.load(Ordering::SeqCst)).for_each(|turn| chore(shell, turn))
            });
        }
        let result = scope.spawn(work).join();
        is_done.store(true, Ordering::SeqCst);
        result.unwrap();
    });
}

/// The ids that all tables have.
#[track_caller]
fn common_ids(shell: &Shell, catalog: &str) -> Vec<i64> {
    let [a, b, c] = TABLES.map(|table| shell.ids(&format!("{table} --catalog {catalog}")));
    assert!(a == b && b == c, "{catalog} splits a transaction: {a:?} {b:?} {c:?}");
    a
}

fn read_by_pylance(shell: &Shell, catalog: &str) -> serde_json::Value {
    shell.python(&format!(
        "
        import lance_namespace
        namespace = lance_namespace.connect('dir', {{'root': at('{catalog}')}})
        tables = [lance.dataset(namespace_client=namespace, table_id=name.split('.')) for name in {TABLES:?}]
        for table in tables:
            table.validate()
        result = [sorted(table.to_table(filter='id >= 0')['id'].to_pylist()) for table in tables]
        "
    ))
}

#[test]
#[ignore = "needs pylance"]
fn a_bad_load_into_three_tables_is_undone_in_one_commit_beside_cleanup() {
    let shell = lake(Shell::new());
    beside(&shell, &[clean_up], || {
        shell.ok("catalog tag create --catalog lake good");
        for id in 1..4 {
            load(&shell, "overwrite", id);
            shell.ok("catalog restore --catalog lake --tag good");
            assert_eq!(
                shell.json("catalog log --catalog lake --limit 1")[0]["tables"],
                json!({ "a": 2 * id + 1, "b": 2 * id + 1, "n.c": 2 * id + 1 })
            );
        }
    });
    load(&shell, "overwrite", 9);
    shell.python(
        "
        from datetime import timedelta
        lance.dataset(at('lake/a.lance')).cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)
        ",
    );
    shell.ok("catalog restore --catalog lake --tag good");
    shell.ok("catalog tag delete --catalog lake good");
    clean_up(&shell, 0);
    assert_eq!(read_by_pylance(&shell, "lake"), json!([[0], [0], [0]]));
}

#[test]
#[ignore = "needs pylance and moto"]
fn copies_to_s3_and_back_hold_whole_transactions_beside_writers_and_cleanup() {
    let shell = lake(Shell::on(Aws::new()));
    shell.ok("index create a id --catalog lake");
    let bucket = shell.aws().url("backup");
    let write = |shell: &Shell, turn| load(shell, "append", turn);
    let rewrite = |shell: &Shell, turn: usize| {
        shell.ok(&format!("compact {} --catalog lake", TABLES[turn % 3]));
        clean_up(shell, turn);
    };
    beside(&shell, &[write, rewrite], || {
        for _ in 0..4 {
            shell.ok(&format!("catalog copy --catalog lake {bucket}"));
            shell.ok(&format!("catalog copy --catalog {bucket} back"));
            assert_eq!(common_ids(&shell, &bucket), common_ids(&shell, "back"));
        }
    });
    let ids = common_ids(&shell, "back");
    assert!(ids.len() > 1 && common_ids(&shell, "lake").starts_with(&ids));
    assert_eq!(shell.json(&format!("catalog copy --catalog {bucket} back"))["files"], 0);

    std::fs::remove_dir_all(shell.path("lake")).unwrap();
    assert_eq!(read_by_pylance(&shell, "back"), json!([ids, ids, ids]));
    assert!(shell.ok(r#"scan a --catalog back --where "id = 0" --explain"#).contains("id_idx"));
    TABLES.into_iter().for_each(|table| drop(shell.ok(&format!("verify {table} --catalog back"))));
}

#[test]
fn a_mistyped_catalog_is_named_and_a_new_one_announced() {
    let shell = lake(Shell::new());
    for line in
        ["scan a", "show a", "log a", "snapshot a", "catalog list", "catalog log", "catalog tag list", "catalog copy x"]
    {
        shell.run(&format!("{line} --catalog lkae")).fails(1, &["there is no catalog at", "lkae"]);
    }
    assert!(!shell.path("lkae").exists() && !shell.path("x").exists());
    shell.run("write a 0.csv --catalog lkae").fails(0, &["created a new catalog at", "lkae"]);
    assert_eq!(shell.run("write a 0.csv --catalog lkae").stderr, "");
}
