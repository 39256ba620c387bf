//! What each release stored opens whole, and takes further commits. `tests/releases/record.sh` wrote the files.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::shell::Shell;

/// One shell for each release, in a copy of its files.
fn releases() -> Vec<Shell> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases")).unwrap();
    let folders = folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let copy = |folder: std::path::PathBuf| {
        let shell = Shell::new();
        copy_folder(&folder, &shell.path(""));
        shell
    };
    let shells: Vec<_> = folders.map(copy).collect();
    assert!(!shells.is_empty());
    shells
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

#[test]
fn a_released_table_keeps_its_rows_history_tag_and_index() {
    for shell in releases() {
        shell.ok("verify table");
        assert_eq!(shell.ids("table"), [1, 3, 4, 5, 6]);
        assert_eq!(shell.ids("table --tag first"), [1, 2, 3]);
        assert_eq!(shell.ids("table --version 5"), [1, 3, 4, 5]);
        assert_eq!(shell.rows(r#"scan table --where "id = 3""#), [json!({"id": 3, "name": "C", "twice": 6})]);
        assert!(shell.ok("log table").contains("first rows"));
        assert!(shell.ok(r#"scan table --where "id < 5" --explain"#).contains("id_idx on id: 2 segments"));
        assert_eq!(shell.ids(r#"table --where "id < 5""#), [1, 3, 4]);
    }
}

#[test]
fn a_released_table_remembers_its_keys_and_takes_commits() {
    for shell in releases() {
        shell.file("more.csv", "id,name,twice\n9,i,18\n");
        assert_eq!(shell.json("write table more.csv --key first")["already_applied"], true);
        assert_eq!(shell.json("write table more.csv --sequence feed=7")["already_applied"], true);
        assert_eq!(shell.json("write table more.csv --sequence feed=8")["inserted"], 1);
        for line in ["compact table", "index update table", "cleanup table --older-than 0s", "verify table"] {
            shell.ok(line);
        }
        assert_eq!(shell.ids("table"), [1, 3, 4, 5, 6, 9]);
        assert_eq!(shell.ids("table --tag first"), [1, 2, 3]);
    }
}

#[test]
fn a_released_catalog_keeps_its_tables_and_takes_transactions() {
    for shell in releases() {
        let balances = || {
            let balance = |name| shell.rows(&format!("scan --catalog catalog {name}"))[0]["balance"].clone();
            ["bank.checking", "savings"].map(balance)
        };
        let transfer = |key: &str| {
            let steps = r#"--update "bank.checking:balance=balance - 10" --update "savings:balance=balance + 10""#;
            shell.ok(&format!("transact --catalog catalog --key {key} {steps}"));
        };
        assert_eq!(balances(), [90, 110]);
        transfer("transfer");
        assert_eq!(balances(), [90, 110]);
        transfer("another");
        assert_eq!(balances(), [80, 120]);
    }
}

#[test]
fn a_released_catalog_has_a_log_and_can_be_restored_and_copied() {
    for shell in releases() {
        let log = shell.json("catalog log --catalog catalog");
        let versions = |version| json!({ "bank.checking": version, "savings": version });
        assert_eq!([&log[0]["tables"], &log[1]["tables"]], [&versions(2), &versions(1)]);
        shell.ok(&format!("catalog restore --catalog catalog --at {}", log[1]["time"].as_str().unwrap()));
        shell.ok("catalog copy --catalog catalog backup");
        assert_eq!(shell.rows("scan --catalog backup savings")[0]["balance"], 100);
    }
}

#[test]
fn released_partitions_row_ids_and_catalog_tags_stay() {
    let newer = Vec::from_iter(releases().into_iter().filter(|shell| shell.path("newer").exists()));
    assert!(!newer.is_empty());
    for shell in newer {
        assert_eq!(shell.ids(r#"newer/parts --where "name = 'a'""#), [1, 3]);
        assert_eq!(shell.ids(r#"newer/stable --where "_rowid = 1 AND name = 'c'""#), [2]);
        assert!(shell.ok(r#"scan newer/stable --where "name = 'a'" --explain"#).contains("name_idx"));
        shell.ok("catalog restore --catalog newer/lake --tag loaded");
        assert_eq!(shell.ids("--catalog newer/lake rows"), [1, 2, 3]);
    }
}
