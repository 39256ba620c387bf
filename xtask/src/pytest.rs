//! The Python package's tests, on the native module that the workspace's own build makes.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::CommandExt;
use crate::workspace::{EVERYTHING, Workspace};

pub(crate) const PACKAGE: &str = "tiltyard-python";
const NO_TEST_CHOSEN: i32 = 5;

/// Builds the package, and returns the command that tests it. With maturin, every dependency would be built again.
pub(crate) fn command(workspace: &Workspace, python: &Path, release: bool) -> Result<Command> {
    // With the examples come the dev-dependencies' features, as in the build of the Rust tests.
    workspace
        .cargo()
        .args(["build", "--lib", "--examples"])
        .args(EVERYTHING)
        .args(release.then_some("--release"))
        .run()?;
    let (source, site) = (workspace.root.join("crates").join(PACKAGE), workspace.scratch("site")?);
    let package = site.join("tiltyard");
    if package.exists() {
        fs::remove_dir_all(&package)?;
    }
    fs::create_dir(&package)?;
    for entry in fs::read_dir(source.join("python/tiltyard"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), package.join(entry.file_name()))?;
        }
    }
    let built = workspace.target.join(if release { "release" } else { "debug" });
    let module = package.join(if cfg!(windows) { "_native.pyd" } else { "_native.abi3.so" });
    fs::copy(built.join(format!("{DLL_PREFIX}tiltyard_python{DLL_SUFFIX}")), module)?;

    let mut pytest = Command::new(python);
    pytest.current_dir(source).args(["-m", "pytest"]).env("PYTHONPATH", site);
    Ok(pytest)
}

/// Runs the tests that have one of `words` in their names, or all.
pub(crate) fn run(pytest: &mut Command, words: &[&str]) -> Result<()> {
    if words.is_empty() {
        return pytest.run();
    }
    let status = pytest.args(["-k", &words.join(" or ").replace("::", ".")]).status().context("cannot start pytest")?;
    ensure!(status.success() || status.code() == Some(NO_TEST_CHOSEN), "pytest failed ({status})");
    Ok(())
}
