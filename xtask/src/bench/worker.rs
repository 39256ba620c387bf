//! The processes that do the work: Tiltyard's `bench` example, `bench_worker.py` for pylance, and `bench_ducklake.py`.
//!
//! All speak in lines of JSON. A worker warms up and says so, reads a job, prepares it and says so, waits for a line,
//! does the job and answers with a [`Report`]. An endless job ends at one more line.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::rows::Side;
use crate::account::use_test_account;
use crate::process::{CommandExt, Running};

pub(super) struct Programs {
    pub(super) tiltyard: PathBuf,
    pub(super) python: PathBuf,
    pub(super) script: PathBuf,
    /// The interpreter that has DuckLake, if a row needs it.
    pub(super) ducklake: Option<PathBuf>,
}

impl Programs {
    pub(super) fn worker(&self, side: Side) -> Result<Worker> {
        match side {
            Side::Tiltyard | Side::TiltyardSynced => Worker::start(&mut Command::new(&self.tiltyard)),
            Side::Pylance => Worker::start(Command::new(&self.python).arg(&self.script)),
            Side::DuckLake | Side::DuckLakeInlining => {
                let python = self.ducklake.as_ref().context("DuckLake is not installed")?;
                Worker::start(Command::new(python).arg(self.script.with_file_name("bench_ducklake.py")))
            }
        }
    }

    /// pylance as the one that prepares tables and checks them. It answers each request with one line.
    pub(super) fn judge(&self) -> Result<Worker> {
        Worker::start(Command::new(&self.python).arg(self.script.with_file_name("bench_judge.py")))
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Report {
    /// How long each operation took that succeeded.
    pub(super) seconds: Vec<f64>,
    /// How long each operation took that failed, and its error.
    pub(super) failures: Vec<(f64, String)>,
    /// By table, the first id and the row count of each acknowledged append.
    pub(super) written: BTreeMap<String, Vec<(u64, u64)>>,
}

impl Report {
    pub(super) fn absorb(&mut self, other: Self) {
        self.seconds.extend(other.seconds);
        self.failures.extend(other.failures);
        for (table, appends) in other.written {
            self.written.entry(table).or_default().extend(appends);
        }
    }
}

pub(super) struct Worker {
    process: Running,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Worker {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let mut process = use_test_account(command).stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
        let (input, output) = process.0.stdin.take().zip(process.0.stdout.take()).context("no pipes to the worker")?;
        Ok(Self { process, input, output: BufReader::new(output) })
    }

    pub(super) fn send(&mut self, message: &Value) -> Result<()> {
        self.input.write_all(format!("{message}\n").as_bytes()).context("a worker died")
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "a worker died");
        serde_json::from_str(&line).with_context(|| format!("a worker said {line:?}"))
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        self.receive::<IgnoredAny>().map(drop)
    }

    /// The most memory the process has held so far, in bytes. Only Linux tells.
    pub(super) fn peak_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).ok()?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
        Some(kilobytes.parse::<u64>().ok()? * 1024)
    }
}
