//! PostgreSQL on 127.0.0.1, for DuckLake's catalog.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::CommandExt;

pub(super) struct Postgres {
    programs: PathBuf,
    directory: TempDir,
    port: u16,
}

impl Postgres {
    /// Starts the programs in `TILTYARD_TEST_POSTGRES`, or else the newest in `/usr/lib/postgresql`.
    pub(super) fn start() -> Result<Self> {
        let programs =
            programs().context("DuckLake needs PostgreSQL: set TILTYARD_TEST_POSTGRES, or pass --no-ducklake")?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let server = Self { programs, directory: tempfile::tempdir()?, port };
        server.command("initdb")?.args(["--no-sync", "--username=bench", "--locale=C", "--encoding=UTF8"]).read()?;
        let settings = format!("-h 127.0.0.1 -p {port} -N 500 -c unix_socket_directories=");
        server.command("pg_ctl")?.args(["start", "--log=log", "-o", &settings]).read()?;
        Ok(server)
    }

    pub(super) fn connection(&self) -> String {
        format!("host=127.0.0.1 port={} user=bench dbname=postgres", self.port)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.directory).env("PGDATA", self.directory.path().join("data"));
        // PostgreSQL refuses to run as root.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, chown};
            use std::os::unix::process::CommandExt;

            const NOBODY: u32 = 65534;
            if [0, NOBODY].contains(&self.directory.path().metadata()?.uid()) {
                chown(&self.directory, Some(NOBODY), Some(NOBODY))?;
                command.uid(NOBODY).gid(NOBODY);
            }
        }
        Ok(command)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // It fails only if the server is not running.
        drop(self.command("pg_ctl").and_then(|mut control| control.args(["stop", "--mode=immediate"]).read()));
    }
}

fn programs() -> Option<PathBuf> {
    std::env::var_os("TILTYARD_TEST_POSTGRES").map(PathBuf::from).or_else(|| {
        let versions = Path::new("/usr/lib/postgresql").read_dir().ok()?;
        versions
            .filter_map(|version| Some(version.ok()?.path().join("bin")))
            .filter(|bin| bin.join("initdb").exists())
            .max()
    })
}
