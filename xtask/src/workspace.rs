//! The checkout, as Cargo sees it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use url::Url;

use crate::process::CommandExt;

/// Every task that can selects packages this way, so that dependencies are built for one feature set.
pub(crate) const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];

#[derive(Deserialize)]
pub(crate) struct Workspace {
    #[serde(rename = "workspace_root")]
    pub(crate) root: PathBuf,
    #[serde(rename = "target_directory")]
    pub(crate) target: PathBuf,
    pub(crate) packages: Vec<Package>,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) description: Option<String>,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    publish: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: String,
}

impl Workspace {
    pub(crate) fn load() -> Result<Self> {
        let metadata = cargo(Path::new(".")).args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        serde_json::from_str(&metadata).context("reading `cargo metadata`")
    }

    pub(crate) fn cargo(&self) -> Command {
        cargo(&self.root)
    }

    pub(crate) fn package(&self, name: &str) -> Result<&Package> {
        self.packages.iter().find(|package| package.name == name).with_context(|| format!("no package is named {name}"))
    }

    pub(crate) fn published(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| package.publish.is_none())
    }

    /// The checkout as a git URL, and the id of its last commit.
    pub(crate) fn last_commit(&self) -> Result<(Url, String)> {
        let url = Url::from_file_path(&self.root).map_err(|()| anyhow!("the checkout has no file URL"))?;
        Ok((url, Command::new("git").args(["rev-parse", "HEAD"]).current_dir(&self.root).read()?.trim().to_owned()))
    }

    /// A directory under `target/` that lasts from run to run.
    pub(crate) fn scratch(&self, name: &str) -> Result<PathBuf> {
        let path = self.target.join("xtask").join(name);
        fs::create_dir_all(&path).with_context(|| format!("creating {}", path.display()))?;
        Ok(path)
    }
}

pub(crate) fn cargo(directory: &Path) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(directory);
    // `cargo run` set these for us. Some build scripts watch them, and would run again for every task.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}
