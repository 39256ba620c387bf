//! `cargo xtask wheel`: the Python package works for someone who does not have this checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::CommandExt;
use crate::pytest::PACKAGE;
use crate::python::{IN_VENV, system_python};
use crate::workspace::Workspace;

/// Leaves the wheel under `target/xtask/wheels`. The install from git is of the last commit.
pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    let readme = fs::read_to_string(workspace.root.join("README.md"))?;
    let example = readme.split("```python").nth(1).and_then(|rest| rest.split("```").next());
    let example = example.context("the README has no Python example")?;
    let (source, wheels) = (workspace.root.join("crates").join(PACKAGE), workspace.scratch("wheels")?);
    let (url, commit) = workspace.last_commit()?;
    // Older releases of pip take a requirement's URL only with a host.
    let url = format!("file://localhost{}", url.path());

    let install_and_run = |before: &dyn Fn(&Path) -> Result<String>| {
        let outside = tempfile::tempdir()?;
        Command::new(system_python()?).args(["-m", "venv"]).arg(outside.path().join("venv")).run()?;
        let python = outside.path().join("venv").join(IN_VENV);
        pip(workspace, &python).args(["install", &before(&python)?]).run()?;
        Command::new(&python).current_dir(outside.path()).env_remove("PYTHONPATH").args(["-c", example]).run()
    };
    install_and_run(&|python| {
        fs::remove_dir_all(&wheels)?;
        pip(workspace, python).args(["wheel", "--no-deps", "--wheel-dir"]).args([&wheels, &source]).run()?;
        let wheel = fs::read_dir(&wheels)?.next().context("no wheel was built")??.path();
        Ok(format!("{}[lancedb]", wheel.display()))
    })?;
    install_and_run(&|_| Ok(format!("{}[lancedb]", source.display())))?;
    install_and_run(&|_| Ok(format!("tiltyard[lancedb] @ git+{url}@{commit}#subdirectory=crates/{PACKAGE}")))
}

fn pip(workspace: &Workspace, python: &Path) -> Command {
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "--quiet"]).env("CARGO_TARGET_DIR", &workspace.target);
    pip
}
