//! Release 0.1.0 and this one at the same time, as while a fleet is upgraded.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::shell::{BINARY, Ran, Shell, at_once};

const RELEASE_0_1_0: &str = "1441df0";
const WRITERS: i64 = 4;
const JOBS_EACH: i64 = 40;

/// The old binary, and the new one.
static BINARIES: LazyLock<[PathBuf; 2]> = LazyLock::new(|| [build(RELEASE_0_1_0), BINARY.into()]);

fn build(commit: &str) -> PathBuf {
    let (repository, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), Path::new(env!("CARGO_TARGET_TMPDIR")).join(commit));
    let run = |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
    if !folder.join("Cargo.toml").exists() {
        run(Command::new("git").args(["clone", "--quiet", "--no-checkout"]).args([&repository, &folder]));
        run(Command::new("git").args(["checkout", "--quiet", commit]).current_dir(&folder));
    }
    run(Command::new(env!("CARGO"))
        .args(["build", "--locked", "--package=tiltyard-cli", "--target-dir=target"])
        .current_dir(&folder));
    folder.join("target/debug/tiltyard").with_extension(std::env::consts::EXE_EXTENSION)
}

/// The binaries take turns.
fn command(shell: &Shell, turn: i64, line: &str) -> Command {
    let mut command = shell.program(BINARIES[turn as usize % 2].to_str().unwrap());
    command.args(line.split_whitespace());
    command
}

fn run(shell: &Shell, turn: i64, line: &str) -> Ran {
    command(shell, turn, line).output().unwrap().into()
}

/// Runs keyed jobs beside the `cleanups` of both releases. Each is killed at some point by one, and then repeated by the
/// other, and by the first again.
fn race(shell: &Shell, job: impl Fn(&str) -> String + Sync, cleanups: &[&str]) {
    let (writing, kills) = (AtomicUsize::new(WRITERS as usize), AtomicUsize::new(0));
    let write = |writer: i64| {
        let mut took = Duration::ZERO;
        for id in (1..=JOBS_EACH).map(|nth| nth * WRITERS + writer) {
            let (file, turn) = (format!("{id}.csv"), id / WRITERS);
            shell.file(&file, format!("id\n{id}\n"));
            let line = format!("{} --key job-{id}", job(&file));
            let mut doomed = command(shell, turn, &line).stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(took.mul_f64((id * 37 % 100) as f64 / 100.0));
            doomed.kill().unwrap();
            kills.fetch_add(usize::from(!doomed.wait().unwrap().success()), Ordering::SeqCst);
            for (is_first, turn) in [(true, turn + 1), (false, turn)] {
                let started = Instant::now();
                // A conflict, an unknown outcome and a version that cleanup has just removed call for another try.
                let mut tries = Vec::new();
                while tries.last().is_none_or(|ran: &Ran| ran.status != Some(0)) {
                    assert!(tries.len() < 5, "{line}: {tries:#?}");
                    tries.push(run(shell, turn, &line));
                }
                took = if is_first { started.elapsed() } else { took };
            }
        }
    };
    at_once(WRITERS + 2, |thread| {
        if thread < WRITERS {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| write(thread)));
            writing.fetch_sub(1, Ordering::SeqCst);
            return outcome.unwrap();
        }
        let rounds = cleanups.iter().cycle().take_while(|_| writing.load(Ordering::SeqCst) > 0);
        let done =
            rounds.filter(|line| run(shell, thread, &format!("cleanup {line} --older-than 0s")).status == Some(0));
        assert!(done.count() > 0, "no cleanup has succeeded");
    });
    assert!(kills.into_inner() as i64 > JOBS_EACH, "too few jobs were killed before their end");
}

/// Both releases find every job's row once, and nothing wrong.
fn assert_whole(shell: &Shell, table: &str) {
    for turn in 0..2 {
        let rows = run(shell, turn, &format!("scan {table} --format csv")).ok();
        let mut ids: Vec<i64> = rows.lines().skip(1).map(|id| id.parse().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter([0].into_iter().chain(WRITERS..(JOBS_EACH + 1) * WRITERS)));
        run(shell, turn, &format!("verify {table}")).ok();
    }
}

#[test]
#[ignore = "builds release 0.1.0"]
fn opt_in_two_releases_share_a_table() {
    let shell = Shell::new();
    shell.file("0.csv", "id\n0\n");
    run(&shell, 0, "write t 0.csv").ok();
    race(&shell, |file| format!("write t {file}"), &["t"]);
    assert_whole(&shell, "t");
}

#[test]
#[ignore = "builds release 0.1.0"]
fn opt_in_two_releases_share_a_catalog() {
    let shell = Shell::new();
    let job = |file: &str| format!("transact --catalog lake --append a={file} --append b={file}");
    shell.file("0.csv", "id\n0\n");
    run(&shell, 0, &job("0.csv")).ok();
    race(&shell, job, &["--catalog lake a", "--catalog lake b", "lake/__manifest"]);
    assert_whole(&shell, "--catalog lake a");
    assert_whole(&shell, "--catalog lake b");
}
