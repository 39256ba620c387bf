//! Microsoft's emulator of Azure Blob Storage.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::CommandExt;
use crate::workspace::Workspace;

pub(crate) const VARIABLE: &str = "TILTYARD_TEST_AZURITE";
const PACKAGE: &str = "azurite@3.35.0";

/// The program, which is installed on first use. `None` if there is no `npm` to do that.
pub(crate) fn program(workspace: &Workspace) -> Result<Option<PathBuf>> {
    if Command::new("npm").arg("--version").read().is_err() {
        return Ok(None);
    }
    let home = workspace.scratch("azurite")?;
    // Written last, so an interrupted installation starts over.
    let installed = home.join(PACKAGE);
    if !installed.exists() {
        Command::new("npm")
            .args(["install", "--ignore-scripts", "--no-audit", "--no-fund", PACKAGE, "--prefix"])
            .arg(&home)
            .read()?;
        std::fs::write(installed, "")?;
    }
    Ok(Some(home.join("node_modules/.bin/azurite-blob")))
}
