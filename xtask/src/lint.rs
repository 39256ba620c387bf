//! `cargo xtask lint`: formatters, linters and the codegen check.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{CommandExt, all_pass};
use crate::workspace::{EVERYTHING, Workspace};
use crate::{codegen, python};

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    let clippy = ["--all-targets", "--keep-going", "--", "--deny=warnings"];
    all_pass([
        workspace.cargo().args(["fmt", "--all", "--check"]).run(),
        codegen::run(&workspace.root, true),
        lint_python(workspace),
        workspace.cargo().arg("clippy").args(EVERYTHING).args(clippy).run(),
        cargo_doc(workspace).env("RUSTDOCFLAGS", "--deny=warnings").run(),
    ])
}

/// Documents every library.
pub(crate) fn cargo_doc(workspace: &Workspace) -> Command {
    let mut cargo = workspace.cargo();
    // With the examples come the dev-dependencies' features, so what clippy checked is not checked again.
    cargo.arg("doc").args(EVERYTHING).args(["--no-deps", "--keep-going", "--lib", "--examples"]);
    cargo
}

fn lint_python(workspace: &Workspace) -> Result<()> {
    let python = python::interpreter(workspace)?;
    let tool = |args: &[&str], files: &[PathBuf]| {
        Command::new(&python).current_dir(&workspace.root).arg("-m").args(args).args(files).run()
    };
    let mut files = Vec::new();
    find_python(&workspace.root, Path::new(""), &mut files)?;
    files.sort();
    let typed: Vec<_> = files.iter().filter(|file| !file.iter().any(|part| part == "tests")).cloned().collect();
    all_pass([tool(&["ruff", "check"], &files), tool(&["ruff", "format", "--check"], &files), tool(&["mypy"], &typed)])
}

/// Adds the Python files below `root/directory`, relative to `root`.
fn find_python(root: &Path, directory: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(root.join(directory))? {
        let entry = entry?;
        let path = directory.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            let is_generated = ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|marker| entry.path().join(marker).exists());
            if !is_generated && !path.ends_with(".git") && !path.ends_with("target") {
                find_python(root, &path, found)?;
            }
        } else if path.extension().is_some_and(|extension| extension == "py" || extension == "pyi") {
            found.push(path);
        }
    }
    Ok(())
}
