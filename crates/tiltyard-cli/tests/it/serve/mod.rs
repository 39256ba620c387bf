//! `tiltyard serve`, as real processes.

mod anomalies;
mod clients;
mod crashes;
mod creations;
mod defaults;
mod grants;
mod history;
mod operating;
mod rows;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use serde_json::Value;
use tiltyard::{Catalog, Options};

use crate::shell::{Ran, Shell};

/// A running server, whose audit events go to `audit.jsonl`. Dropping it kills it.
struct Served {
    process: Option<Child>,
    url: String,
}

impl Served {
    /// Admits everyone, unless `flags` give tokens.
    fn start(shell: &Shell, flags: &str) -> Self {
        let line = format!("serve --listen 127.0.0.1:0 --json --no-sync --audit-log audit.jsonl {flags}");
        Self::spawn(shell.command(&line).args((!flags.contains("--tokens")).then_some("--allow-unauthenticated")))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let mut first = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
        match serde_json::from_str::<Value>(&first) {
            Ok(started) => Self { url: started["url"].as_str().unwrap().to_owned(), process: Some(process) },
            Err(_) => panic!("{:#?}", Ran::from(process.wait_with_output().unwrap())),
        }
    }

    /// Sends the server a signal, and waits for it to end.
    #[cfg(unix)]
    fn signal(mut self, shell: &Shell, signal: &str) -> Ran {
        let process = self.process.take().unwrap();
        assert!(
            shell.program("sh").args(["-c", &format!("kill -{signal} {}", process.id())]).status().unwrap().success()
        );
        process.wait_with_output().unwrap().into()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

async fn connect(url: &str) -> Catalog {
    Options::new().sync(false).catalog(url).await.unwrap()
}

/// The commits that the audit log shows as made: for each, its tables and their new versions.
fn audited(shell: &Shell) -> Vec<Vec<(String, u64)>> {
    let log = std::fs::read_to_string(shell.path("audit.jsonl")).unwrap();
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let commits = events.filter(|event| event["outcome"] == "applied" && event["changes"][0]["action"] == "commit");
    let version = |change: &Value| {
        let last = change["name"].as_array().unwrap().last().unwrap();
        (last.as_str().unwrap().to_owned(), change["version"].as_u64().unwrap())
    };
    commits.map(|event| event["changes"].as_array().unwrap().iter().map(version).collect()).collect()
}

/// Asserts that every version of `table`, up to `latest`, went through the server exactly once.
#[track_caller]
fn assert_all_audited(shell: &Shell, table: &str, latest: u64) {
    let mut versions: Vec<u64> =
        audited(shell).concat().into_iter().filter(|(name, _)| name == table).map(|(_, version)| version).collect();
    versions.sort_unstable();
    assert_eq!(versions, Vec::from_iter(1..=latest));
}
