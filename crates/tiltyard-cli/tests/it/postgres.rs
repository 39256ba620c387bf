//! `--store`, and what a table remembers of it.

use tiltyard_testkit::PostgresServer;

use crate::shell::{Ran, Shell};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_refuses_a_client_that_forgets_its_store_until_it_is_released() {
    let (shell, database) = (Shell::with_cities(), PostgresServer::start(None));
    let store = format!("--store {}", database.url());
    shell.ok(&format!("write t cities.csv {store}"));
    shell.ok(&format!("branch create t b {store}"));
    for line in ["write t cities.csv --branch b", "branch create t c", "branch delete t b"] {
        shell.run(line).fails(1, &["--store"]);
    }
    assert_eq!(shell.ok("count t --branch b"), "12\n");
    for line in
        ["write t cities.csv", "write t cities.csv --commit unsafe", "cleanup t", "drop t", "restore t --version 1"]
    {
        shell.run(line).fails(1, &["PostgreSQL", "--store"]);
    }
    database.run("CREATE DATABASE other");
    shell.run(&format!("write t cities.csv {}", store.replace("/postgres", "/other"))).fails(1, &["another URL"]);
    shell.ok(&format!("restore t --version 1 {store}"));
    shell.run("write t cities.csv").fails(1, &["--store"]);
    assert_eq!(shell.ok("count t"), "6\n");

    shell.ok("write t cities.csv --store release");
    shell.ok("write t cities.csv");
    assert_eq!(shell.version("t"), 5);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_catalog_that_takes_up_a_store_refuses_even_readers_without_it() {
    let (shell, database) = (Shell::with_cities(), PostgresServer::start(None));
    let both = "transact --append a=cities.csv --append b=cities.csv --catalog lake";
    let run = |line: &str| {
        let (port, password) = (database.address().port().to_string(), PostgresServer::PASSWORD);
        let variables = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "tiltyard"), ("PGPASSWORD", password)];
        let ran = Ran::from(
            shell.command(&format!("{line} --store postgres:///postgres -vv")).envs(variables).output().unwrap(),
        );
        assert!(!format!("{ran:?}").contains(password), "{ran:#?}");
        ran.ok()
    };
    shell.ok(both);
    run(both);
    for line in
        [both, "snapshot a b --catalog lake", "drop a --catalog lake", "catalog create-namespace n --catalog lake"]
    {
        shell.run(line).fails(1, &["lake", "--store"]);
    }
    assert_eq!(run("count a --catalog lake"), "12\n");
    assert!(run("doctor lake").contains(&format!("postgres://tiltyard@{}/postgres", database.address())));

    run("catalog copy ./backup --catalog lake");
    shell.ok("write a cities.csv --catalog backup");
    let staged = format!("lake/b.lance/_versions/{}.manifest-7c9e6679-7425-80de-944b-e07fc1f90ae7", u64::MAX - 3);
    shell.file(&staged, "");
    let release = "write a cities.csv --catalog lake --store release";
    shell.run(release).fails(1, &["rest of a transaction"]);
    std::fs::remove_file(shell.path(staged)).unwrap();
    shell.ok(release);
    shell.ok(both);
    assert_eq!(shell.ok("count b --catalog lake"), "18\n");
}
