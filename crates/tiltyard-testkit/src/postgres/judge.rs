//! PostgreSQL, the judge of what SQL means. It runs in single-user mode, on pipes, and listens nowhere.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use super::Cluster;

/// In single-user mode, this ends a command.
const END: &str = ";\n\n";

/// A new, empty database, in which text sorts by code point. Killed when dropped.
#[derive(Debug)]
pub struct Postgres {
    process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    cluster: Cluster,
}

impl Postgres {
    /// Starts the programs in `TILTYARD_TEST_POSTGRES`, or else the newest in `/usr/lib/postgresql`: 15 or later.
    pub fn start() -> Self {
        let cluster = Cluster::create(&[]);
        let log = std::fs::File::create(cluster.path("log")).expect("a log file");
        let mut server = cluster.command("postgres");
        server.args(["--single", "-j", "-F", "-c", "jit=off", "-c", "log_min_error_statement=panic", "postgres"]);
        let mut process =
            server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().expect("start PostgreSQL");
        let (commands, replies) = (process.stdin.take().expect("piped"), process.stdout.take().expect("piped"));
        Self { process, commands, replies: BufReader::new(replies), cluster }
    }

    /// Runs statements, and returns the last value that they select, which must be one line. Panics if one fails.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Option<String> {
        // An error skips the rest of its command, and so the first of the two marks.
        let sql = sql.replace(END, ";\n");
        write!(self.commands, "{sql}\n; SELECT 'succeeded' AS mark{END}SELECT 'done' AS mark{END}").expect("send SQL");
        let mut values = Vec::new();
        for line in (&mut self.replies).lines() {
            let line = line.expect("read PostgreSQL's reply");
            match line.split_once(" = \"").and_then(|(_, rest)| rest.rsplit_once("\"\t(typeid")) {
                Some(("done", _)) => break,
                Some((value, _)) => values.push(value.to_owned()),
                None => {}
            }
        }
        let log = || std::fs::read_to_string(self.cluster.path("log")).unwrap_or_default();
        assert!(values.pop().is_some_and(|mark| mark == "succeeded"), "PostgreSQL failed:\n{}", log());
        values.pop()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
