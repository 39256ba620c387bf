//! Commands that are run again with their key or sequence number.

use tiltyard::arrow::array::record_batch;
use tiltyard::arrow::datatypes as arrow_schema;
use tiltyard::{CommitOptions, Options};

use crate::shell::Shell;

fn with_two_tables() -> Shell {
    let shell = Shell::new();
    shell.file("1.csv", "id\n1\n");
    shell.ok("transact --append a=1.csv --append b=1.csv --catalog lake");
    shell
}

/// Gives `a` three commits of a thousand keys each, and no row.
#[tokio::main]
async fn use_many_keys(shell: &Shell) {
    let table = Options::new().catalog(shell.path("lake")).await.unwrap().dataset("a").await.unwrap();
    for round in 0..3 {
        let keys = (0..1000).fold(CommitOptions::default(), |keys, key| keys.key(format!("{round} {key}")));
        table.append(record_batch!(("id", Int64, [0])).unwrap().slice(0, 0)).options(keys).await.unwrap();
    }
}

#[test]
fn a_key_is_remembered_however_many_follow_and_whatever_is_cleaned_up() {
    let shell = with_two_tables();
    shell.ok("write a 1.csv --key old --catalog lake");
    use_many_keys(&shell);
    shell.ok("cleanup a --older-than 0s --catalog lake");
    assert_eq!(shell.ok("write a 1.csv --key old --catalog lake"), "version 2: already applied\n");
    assert_eq!(shell.ids("a --catalog lake"), [1, 1]);

    std::fs::remove_dir_all(shell.path("lake/a.lance/_tiltyard/keys")).unwrap();
    shell.run("write a 1.csv --key old --catalog lake").fails(1, &["_tiltyard/keys"]);
    assert_ne!(shell.run("verify a --catalog lake").status, Some(0));
    assert!(shell.ok("verify a --repair --catalog lake").contains("forgot some keys"));
    shell.ok("write a 1.csv --key new --catalog lake");
}

#[test]
fn a_table_with_many_keys_does_not_count_as_having_every_one() {
    for terms in ["--key k", "--sequence app=1"] {
        let shell = with_two_tables();
        use_many_keys(&shell);
        shell.ok(&format!("write b 1.csv {terms} --catalog lake"));
        shell.run(&format!("transact --append a=1.csv --append b=1.csv {terms} --catalog lake")).fails(4, &["a.lance"]);
    }
}

#[test]
fn a_transaction_is_already_applied_only_if_that_very_one_is_in_every_table() {
    let shell = with_two_tables();
    let transact =
        |key: &str| shell.run(&format!("transact --append a=1.csv --append b=1.csv --key {key} --catalog lake"));
    use_many_keys(&shell);
    transact("k").ok();
    shell.ok("restore a --version 4 --catalog lake");
    transact("k").fails(4, &["partially applied"]);

    for table in ["a", "b"] {
        shell.ok(&format!("write {table} 1.csv --key apart --catalog lake"));
    }
    transact("apart").fails(1, &["separate commits"]);
}

#[test]
fn a_key_with_a_new_sequence_number_is_refused() {
    let shell = Shell::with_cities();
    shell.ok("write t cities.csv --key k --sequence app=1");
    shell.run("write t cities.csv --key k --sequence app=2").fails(3, &["some of this commit's keys"]);
}

#[test]
fn a_replay_is_already_applied_although_its_input_no_longer_fits() {
    let shell = Shell::new();
    shell.file("rows.csv", "id,name\n1,x\n");
    let lines = [
        "write a rows.csv --key 1",
        "upsert a rows.csv --on name --key 2",
        "update a --set name='y' --key 3",
        "delete a --where name='z' --key 4",
        "transact --append a=rows.csv --upsert b:name=rows.csv --key 5",
    ];
    shell.ok("write b rows.csv --catalog lake");
    for line in lines {
        shell.ok(&format!("{line} --catalog lake"));
    }
    shell.ok("alter a --rename-column name=title --catalog lake");
    shell.ok("alter b --drop-column name --catalog lake");
    for line in lines {
        assert!(shell.ok(&format!("{line} --catalog lake")).contains("already applied"), "{line}");
        shell.run(&format!("{line}0 --catalog lake")).fails(1, &["name"]);
    }
}
