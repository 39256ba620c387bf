//! A scratch folder in which to run `tiltyard`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tiltyard_testkit::Aws;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_tiltyard");

pub(crate) struct Shell {
    folder: TempDir,
    aws: Option<Aws>,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts the exit status, and that the message has all the `parts`.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, parts: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "{self:#?} lacks one of {parts:?}");
        assert!(!self.stderr.contains("panic"), "{self:#?}");
        self
    }
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self::in_folder(tempfile::tempdir().unwrap())
    }

    pub(crate) fn in_folder(folder: TempDir) -> Self {
        Self { folder, aws: None }
    }

    /// A shell whose environment leads to this bucket.
    pub(crate) fn on(aws: Aws) -> Self {
        Self { aws: Some(aws), ..Self::new() }
    }

    /// A shell with the sample file `cities.csv`, written to the table `t`.
    pub(crate) fn with_cities() -> Self {
        let shell = Self::new();
        shell.file("cities.csv", include_str!("../../examples/cities.csv"));
        shell.ok("write t cities.csv");
        shell
    }

    pub(crate) fn aws(&self) -> &Aws {
        self.aws.as_ref().unwrap()
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn file(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// The files at any depth in a folder, as paths from that folder.
    pub(crate) fn files(&self, folder: impl AsRef<Path>) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::new();
        for entry in self.path(&folder).read_dir().unwrap().map(Result::unwrap) {
            let name = PathBuf::from(entry.file_name());
            match entry.path().is_dir() {
                true => files.extend(self.files(entry.path()).into_iter().map(|file| name.join(file))),
                false => _ = files.insert(name),
            }
        }
        files
    }

    /// Runs a script that has `lancedb`, and `at(name)` for a path in this folder. Returns its `result`.
    #[track_caller]
    pub(crate) fn python(&self, script: &str) -> Value {
        let prologue = "import lancedb, os, textwrap\nat = lambda name: os.path.join(args['folder'], name)";
        let run = format!("{prologue}\nexec(textwrap.dedent(args['script']))");
        tiltyard_testkit::python::run(&run, json!({ "folder": self.folder.path(), "script": script }))
    }

    /// Any program, in this folder and cut off from real cloud accounts.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        match &self.aws {
            Some(aws) => aws.configure(&mut command),
            None => tiltyard_testkit::isolate(&mut command),
        };
        command
            .env_remove("TILTYARD_CATALOG")
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// `tiltyard` with the words of `line`. Double quotes hold a word together.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        for (index, part) in line.split('"').enumerate() {
            if index % 2 == 1 {
                command.arg(part)
            } else {
                command.args(part.split_whitespace())
            };
        }
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// Runs a command with a little `input` on its standard input.
    pub(crate) fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        // A command that fails early closes the pipe, and its status tells of that.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// The rows that a `scan` or a `nearest` prints.
    #[track_caller]
    pub(crate) fn rows(&self, line: &str) -> Vec<Value> {
        self.ok(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The values of `id` in the rows of `scan {arguments}`, sorted.
    #[track_caller]
    pub(crate) fn ids(&self, arguments: &str) -> Vec<i64> {
        let rows = self.rows(&format!("scan {arguments} --columns id"));
        let mut ids: Vec<_> = rows.iter().map(|row| row["id"].as_i64().unwrap()).collect();
        ids.sort_unstable();
        ids
    }

    #[track_caller]
    pub(crate) fn version(&self, table: &str) -> u64 {
        self.json(&format!("show {table}"))["version"].as_u64().unwrap()
    }
}

/// Runs `work` on this many threads at once, each with its number.
pub(crate) fn at_once<T: Send>(threads: i64, work: impl Fn(i64) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let running: Vec<_> = (0..threads).map(|number| scope.spawn(move || work(number))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
