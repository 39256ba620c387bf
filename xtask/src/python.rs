//! The Python environment with pylance, moto and the linters.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::CommandExt;
use crate::workspace::Workspace;

/// Names an interpreter that has the requirements, for the test kit and in place of ours.
pub(crate) const VARIABLE: &str = "TILTYARD_TEST_PYTHON";

pub(crate) const IN_VENV: &str = if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" };

/// The environment's interpreter. The environment is made on first use and whenever the requirements change.
pub(crate) fn interpreter(workspace: &Workspace) -> Result<PathBuf> {
    match std::env::var_os(VARIABLE) {
        Some(given) => Ok(given.into()),
        None => environment(workspace, "python", "requirements.txt"),
    }
}

/// The interpreter of the environment `name`, which has the `requirements` of that file in `xtask/python`.
pub(crate) fn environment(workspace: &Workspace, name: &str, requirements: &str) -> Result<PathBuf> {
    let home = workspace.scratch(name)?;
    let lock = File::create(home.join("lock"))?;
    lock.lock()?;

    let venv = home.join("venv");
    let python = venv.join(IN_VENV);
    let requirements = workspace.root.join("xtask/python").join(requirements);
    // Written last, so an interrupted installation starts over.
    let installed = venv.join("requirements.txt");
    if !python.exists() || fs::read(&installed).ok() != Some(fs::read(&requirements)?) {
        Command::new(system_python()?).args(["-m", "venv", "--clear"]).arg(&venv).run()?;
        Command::new(&python).args(["-m", "pip", "install", "--quiet", "--requirement"]).arg(&requirements).run()?;
        fs::copy(&requirements, &installed)?;
    }
    Ok(python)
}

pub(crate) fn system_python() -> Result<&'static str> {
    let recent = "import sys; sys.exit(sys.version_info < (3, 11))";
    ["python3", "python", "python3.13", "python3.12", "python3.11", "py"]
        .into_iter()
        .find(|name| Command::new(name).args(["-c", recent]).read().is_ok())
        .context("Python 3.11 or later is not on the PATH")
}
