//! PostgreSQL's programs, and a folder for them to work in.

mod judge;
mod server;

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub use self::judge::Postgres;
pub use self::server::PostgresServer;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

#[derive(Debug)]
struct Cluster {
    directory: TempDir,
    user: Option<u32>,
}

impl Cluster {
    fn create(settings: &[&str]) -> Self {
        let directory = tempfile::tempdir().expect("a temporary directory");
        let user = (directory.path().metadata().expect("its owner").uid() == 0).then_some(NOBODY);
        chown(&directory, user, user).expect("give the directory away");
        let cluster = Self { directory, user };
        cluster.write("password", PostgresServer::PASSWORD);
        cluster
            .run("initdb", &[&["--no-sync", "--encoding=UTF8", "--locale=C", "--lc-ctype=C.UTF-8"], settings].concat());
        cluster
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A file that only the server's user can read.
    fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        std::fs::write(&path, text).and(chown(&path, self.user, self.user)).expect("write a file for PostgreSQL");
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).expect("make it private");
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(programs().join(program));
        command.current_dir(&self.directory).env("PGDATA", self.path("data"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let ran = self.command(program).args(arguments).output().expect("run one of PostgreSQL's programs");
        let log = || std::fs::read_to_string(self.path("log")).unwrap_or_default();
        assert!(ran.status.success(), "{program} failed: {}{}", String::from_utf8_lossy(&ran.stderr), log());
        String::from_utf8_lossy(&ran.stdout).trim().to_owned()
    }
}

fn programs() -> PathBuf {
    let newest = || {
        let versions = Path::new("/usr/lib/postgresql").read_dir().ok()?;
        versions
            .filter_map(|version| Some(version.ok()?.path().join("bin")))
            .filter(|bin| bin.join("initdb").exists())
            .max()
    };
    let found = std::env::var_os("TILTYARD_TEST_POSTGRES").map(PathBuf::from).or_else(newest);
    found.expect("install PostgreSQL, or set TILTYARD_TEST_POSTGRES to the directory that has its initdb")
}
