//! `cargo xtask package`: the crates work for someone who does not have this checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::process::{CommandExt, all_pass};
use crate::workspace::{Package, Workspace, cargo};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Package the crates and look inside them, but build nothing.
    #[arg(long)]
    no_build: bool,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let outside = tempfile::tempdir()?;
    let project = outside.path().join("project");
    fs::create_dir_all(project.join("src"))?;
    unpack_crates(workspace, &project)?;
    write_project(workspace, &project)?;
    if options.no_build {
        return cargo(&project).arg("generate-lockfile").run();
    }
    use_packages(workspace, &project)?;
    install_from_git(workspace, outside.path())
}

fn unpack_crates(workspace: &Workspace, project: &Path) -> Result<()> {
    // Cargo's own verification would compile `protoc` from C++. `use_packages` builds the same files instead.
    let packages = workspace.published().flat_map(|package| ["--package", &package.name]);
    workspace.cargo().args(["package", "--no-verify", "--allow-dirty"]).args(packages).run()?;

    let licence = fs::read(workspace.root.join("LICENSE"))?;
    all_pass(workspace.published().map(|package| {
        let archive = workspace.target.join("package").join(format!("{}.crate", folder(package)));
        Command::new("tar").arg("-xzf").arg(archive).current_dir(project).read()?;
        let (name, unpacked) = (&package.name, project.join(folder(package)));
        ensure!(fs::read(unpacked.join("LICENSE")).is_ok_and(|text| text == licence), "{name} lacks the licence");
        ensure!(unpacked.join("README.md").exists(), "{name} has no README.md");
        ensure!(package.description.is_some(), "{name} has no description");
        Ok(())
    }))
}

/// A user's project, with the unpacked crates standing in for the registry's.
fn write_project(workspace: &Workspace, project: &Path) -> Result<()> {
    let (version, cli) = (&workspace.package("tiltyard")?.version, folder(workspace.package("tiltyard-cli")?));
    let libraries: Vec<_> = workspace.published().filter(|package| package.name != "tiltyard-cli").collect();
    let patches: String = libraries.iter().map(|it| format!("{} = {{ path = {:?} }}\n", it.name, folder(it))).collect();
    let shim = json!(workspace.root.join("xtask/protoc-shim"));
    let manifest = format!(
        r#"
        [package]
        name = "main-job"
        edition = "2024"

        [workspace]
        members = ["{cli}"]

        [dependencies]
        futures = "0.3"
        tiltyard = "{version}"
        tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}

        # As in the checkout, so that what it has built of the dependencies serves here too.
        [profile.dev]
        debug = false
        package."*" = {{ debug-assertions = false, overflow-checks = false }}

        [patch.crates-io]
        protobuf-src = {{ path = {shim} }}
        {patches}
        "#
    );
    fs::write(project.join("Cargo.toml"), manifest)?;
    fs::copy(workspace.root.join("crates/tiltyard/examples/many_writers.rs"), project.join("src/main.rs"))?;
    Ok(())
}

fn use_packages(workspace: &Workspace, project: &Path) -> Result<()> {
    let cargo_run = |package: &str| -> Result<Command> {
        let mut cargo = cargo(project);
        cargo.args(["run", "--quiet", "--package", package, "--target-dir"]).arg(&workspace.target).arg("--");
        // A library user brings a `protoc`. Only the command line turns on the feature that reaches the shim.
        cargo.env("PROTOC", protoc_bin_vendored::protoc_bin_path()?);
        Ok(cargo)
    };
    cargo_run("main-job")?.arg(project.join("from-library")).run()?;
    cargo_run("tiltyard-cli")?.arg("verify").arg(project.join("from-library")).run()
}

/// Installs the last commit, so uncommitted changes are not part of this check.
fn install_from_git(workspace: &Workspace, root: &Path) -> Result<()> {
    let (url, commit) = workspace.last_commit()?;
    cargo(root)
        .args(["install", "--debug", "--locked", "--git", url.as_str(), "--rev", &commit, "tiltyard-cli"])
        .args(["--root".as_ref(), root, "--target-dir".as_ref(), &workspace.target])
        .run()?;
    main_job(&root.join("bin/tiltyard"), root).context("the installed command failed the main job")
}

/// Eight processes append to one new table at once, and one deletes.
fn main_job(program: &Path, directory: &Path) -> Result<()> {
    let tiltyard = |args: &[&str]| {
        let mut command = Command::new(program);
        command.current_dir(directory).args(args);
        command
    };
    let mut writers = Vec::new();
    for writer in 0..8 {
        let file = format!("{writer}.csv");
        fs::write(directory.join(&file), format!("writer,text\n{writer},first\n{writer},second\n"))?;
        writers.push(tiltyard(&["write", "table", &file]).start()?);
    }
    for writer in &mut writers {
        ensure!(writer.0.wait()?.success(), "a writer failed");
    }
    tiltyard(&["delete", "table", "--where", "writer = 0"]).run()?;
    let count = tiltyard(&["count", "table"]).read()?;
    ensure!(count.trim() == "14", "the table has {} rows, not 14", count.trim());
    tiltyard(&["verify", "table"]).run()
}

fn folder(package: &Package) -> String {
    format!("{}-{}", package.name, package.version)
}
