//! `--deadline` against services that never answer, and a lock that is never released.

use std::fs::File;
use std::net::TcpListener;

use tiltyard_testkit::{Aws, Gate, HttpFault, When};

use crate::shell::{Shell, at_once};

/// The kernel takes connections for it, and nobody reads them.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

fn with_a_row(shell: Shell) -> Shell {
    shell.file("a.csv", "id\n1\n");
    shell
}

#[test]
fn a_service_that_never_answers_is_given_up() {
    let (shell, (_server, url)) = (with_a_row(Shell::new()), silent_server());
    let azure =
        format!("-o azure_endpoint={url} -o account_name=me -o azure_storage_account_key=a2V5 -o allow_http=true");
    let gcs = format!("-o google_base_url={url} -o google_bearer_token=token");
    let commands = [
        (format!("write s3://bucket/t a.csv -o aws_endpoint={url}"), "s3://bucket/t"),
        (format!("scan s3://bucket/t -o aws_endpoint={url}"), "s3://bucket/t"),
        (format!("write t a.csv --catalog s3://bucket/lake -o aws_endpoint={url}"), "s3://bucket/lake"),
        (format!("catalog list --catalog s3://bucket/lake -o aws_endpoint={url}"), "s3://bucket/lake"),
        (format!("write az://bucket/t a.csv {azure}"), "az://bucket/t"),
        (format!("write gs://bucket/t a.csv {gcs}"), "gs://bucket/t"),
        (format!("write t a.csv --catalog {url} -o catalog_token=token"), url.as_str()),
    ];
    at_once(commands.len() as i64, |number| {
        let (command, what) = &commands[number as usize];
        shell.run(&format!("{command} --deadline 1s")).fails(1, &["gave up waiting for", what]);
    });
}

#[test]
#[ignore = "needs moto"]
fn a_store_that_never_answers_is_given_up() {
    let (shell, (_server, url)) = (with_a_row(Shell::on(Aws::new())), silent_server());
    let dynamodb = format!("{} -o dynamodb_endpoint={url}", shell.aws().ddb_url("t"));
    for (table, what) in [(dynamodb, "DynamoDB"), (format!("t --store {}", url.replace("http", "postgres")), "store")] {
        shell.run(&format!("write {table} a.csv --deadline 1s")).fails(1, &["gave up waiting for", what]);
    }
}

#[test]
#[ignore = "needs moto"]
fn a_commit_point_that_gets_no_answer_is_an_unknown_outcome_and_may_land() {
    for through_dynamodb in [false, true] {
        let (aws, proxy) = Aws::with_dynamodb_table().proxied();
        let url = if through_dynamodb { aws.ddb_url("t") } else { aws.url("t") };
        let (shell, gate) = (with_a_row(Shell::on(aws)), Gate::new());
        shell.ok(&format!("write {url} a.csv"));
        let commit_point = match through_dynamodb {
            true => When::dynamodb_operation("TransactWriteItems"),
            false => When::method("PUT").target(".manifest"),
        };
        let held = proxy.inject(commit_point, HttpFault::Pause(gate.clone()));
        shell.run(&format!("write {url} a.csv --deadline 3s")).fails(4, &["outcome unknown", "gave up waiting"]);
        assert_eq!(held.hits(), 1);

        gate.open();
        assert!((0..100).any(|_| shell.version(&url) == 2));
        assert_eq!(shell.ids(&url), [1, 1]);
    }
}

#[test]
#[ignore = "needs moto"]
fn a_catalog_that_falls_silent_halfway_is_given_up() {
    let (aws, proxy) = Aws::new().proxied();
    let (lake, shell) = (aws.url("lake"), with_a_row(Shell::on(aws)));
    shell.ok(&format!("write t a.csv --catalog {lake}"));
    for (silent, command, status) in [
        (When::method("GET").target("t.lance/data/"), "scan t", 1),
        (When::method("PUT").target("/data/"), "write t a.csv", 1),
        (When::method("PUT").target("__manifest/_versions/"), "write t a.csv", 4),
    ] {
        proxy.inject(silent, HttpFault::Pause(Gate::new()));
        shell.run(&format!("{command} --catalog {lake} --deadline 2s")).fails(status, &["gave up waiting", &lake]);
        proxy.heal();
    }
    assert_eq!(shell.ids(&format!("t --catalog {lake}")), [1]);
}

#[test]
#[ignore = "needs moto"]
fn from_whichever_request_on_a_bucket_is_silent_a_write_ends() {
    let statuses = at_once(18, |answered| {
        let (aws, proxy) = Aws::new().proxied();
        let (url, shell) = (aws.url("lake/t"), with_a_row(Shell::on(aws)));
        shell.ok(&format!("write {url} a.csv"));
        proxy.inject(When::any().skip(answered as usize), HttpFault::Pause(Gate::new()));
        let ran = shell.run(&format!("write {url} a.csv --deadline 3s"));
        // A wait that took another deadline than this one would say so.
        let reasons = ran.stderr.split("no progress for ").skip(1).map(|rest| &rest[..5]).collect::<Vec<_>>();
        assert!(reasons.iter().all(|time| ["3.0 s", "0.8 s"].contains(time)), "{ran:?}");
        assert!(ran.status == Some(0) || !reasons.is_empty(), "{ran:?}");
        ran.status.unwrap()
    });
    assert!([0, 1, 4].iter().all(|status| statuses.contains(status)), "{statuses:?}");
}

#[test]
fn a_lock_that_is_never_released_is_given_up() {
    let shell = with_a_row(Shell::new());
    shell.ok("write t a.csv --commit lock");
    let (before, lock) = (shell.files("t"), File::open(shell.path("t/_versions/.tiltyard-lock#0")).unwrap());
    lock.lock().unwrap();
    for sync in ["", "--no-sync"] {
        shell.run(&format!("write t a.csv --commit lock --deadline 2s {sync}")).fails(1, &["the commit lock of"]);
    }
    assert_eq!(shell.files("t"), before);
}

#[test]
#[cfg(unix)]
#[ignore = "needs pylance"]
fn only_a_terminal_is_told_what_is_being_waited_for() {
    let (shell, (_server, url)) = (with_a_row(Shell::new()), silent_server());
    let line = format!("write s3://bucket/t a.csv -o aws_endpoint={url} --deadline 1s");
    assert!(!shell.run(&line).stderr.contains("note:"));

    let mut terminal = shell.program(&std::env::var("TILTYARD_TEST_PYTHON").unwrap());
    terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", crate::shell::BINARY]).args(line.split(' '));
    let shown = String::from_utf8(terminal.output().unwrap().stdout).unwrap();
    assert!(shown.contains("note: waiting for the listing of s3://bucket/t/"), "{shown}");
}
