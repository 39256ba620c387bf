//! `cargo xtask test`: every test, with the services they need.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::account::use_test_account;
use crate::exfat::Volume;
use crate::process::{CommandExt, Running, all_pass};
use crate::workspace::{EVERYTHING, Workspace};
use crate::{azurite, pytest, python, s3fs};

const EXFAT_VARIABLE: &str = "TILTYARD_TEST_EXFAT";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Test only this package. Dependencies are built again for its features.
    #[arg(short, long)]
    package: Vec<String>,
    /// Also run the slow tests, which have `opt_in` in their names.
    #[arg(long)]
    opt_in: bool,
    /// Build in release mode.
    #[arg(long)]
    release: bool,
    /// A directory on an exFAT volume, in place of mounting one.
    #[arg(long, env = EXFAT_VARIABLE, value_name = "DIR")]
    exfat: Option<PathBuf>,
    /// Passed to each test binary: name filters, which pytest gets too, `--nocapture` and so on.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let python = python::interpreter(workspace)?;
    let (_moto, moto_url) = start_moto(workspace, &python)?;
    let azurite = azurite::program(workspace)?;
    let volume = options.exfat.is_none().then(|| Volume::mount(workspace)).transpose();
    let exfat = match &volume {
        Ok(Some(volume)) => Some(&volume.path),
        _ => options.exfat.as_ref(),
    };

    let with_services = |command: &mut Command| {
        use_test_account(command).env(python::VARIABLE, &python).env("TILTYARD_TEST_MOTO", &moto_url);
        command.envs(exfat.map(|path| (EXFAT_VARIABLE, path)));
        command.envs(azurite.as_ref().map(|program| (azurite::VARIABLE, program)));
        command.envs(options.opt_in.then_some(("TILTYARD_TEST_OPT_IN", "1")));
    };
    let cargo_test = |targets: &[&str]| {
        let mut cargo = workspace.cargo();
        cargo.args(["test", "--no-fail-fast"]).args(targets).args(options.release.then_some("--release"));
        if options.package.is_empty() {
            cargo.args(EVERYTHING);
        } else {
            cargo.arg("--all-features").args(options.package.iter().flat_map(|name| ["--package", name]));
        }
        cargo.arg("--").args(&options.args);
        with_services(&mut cargo);
        cargo
    };

    let mut left_out = Vec::new();
    if let Err(reason) = &volume {
        left_out.push(("exfat", format!("there is no exFAT volume: {reason:#}")));
    }
    if let Err(reason) = s3fs::check() {
        left_out.push(("s3fs", format!("no bucket can be mounted: {reason:#}")));
    }
    if azurite.is_none() {
        left_out.push(("azurite", "it takes npm to install Azurite".to_owned()));
    }
    if !options.opt_in {
        left_out.push(("opt_in", "they run with --opt-in".to_owned()));
    }

    let test_python = || {
        if !options.package.is_empty() && !options.package.iter().any(|name| name == pytest::PACKAGE) {
            return Ok(());
        }
        let words = Vec::from_iter(options.args.iter().map(String::as_str).take_while(|arg| !arg.starts_with('-')));
        let mut pytest = pytest::command(workspace, &python, options.release)?;
        with_services(&mut pytest);
        pytest::run(&mut pytest, &words)
    };
    let result = if options.package == [pytest::PACKAGE] {
        test_python()
    } else {
        // Built first, so that the compiler's messages are not held back.
        cargo_test(&["--no-run"]).run()?;
        // Two passes, because a test that is left out must show as ignored, which `--include-ignored --skip` would hide.
        // The one with services mostly waits for them.
        let skips = left_out.iter().flat_map(|(word, _)| ["--skip", word]);
        let mut ignored = cargo_test(&["--tests"]);
        ignored.arg("--ignored").args(skips).run_beside(|| all_pass([cargo_test(&[]).run(), test_python()]))
    };
    for (word, reason) in left_out {
        eprintln!("Tests with `{word}` in their names stay ignored: {reason}");
    }
    result
}

/// The server and its URL. It exits when its input closes, so it stops even if we are killed.
fn start_moto(workspace: &Workspace, python: &Path) -> Result<(Running, String)> {
    let mut command = Command::new(python);
    command.arg(workspace.root.join("xtask/python/moto_server.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = use_test_account(&mut command).start()?;
    let mut url = String::new();
    BufReader::new(server.0.stdout.as_mut().context("moto's output is not piped")?).read_line(&mut url)?;
    ensure!(url.starts_with("http://"), "moto did not start");
    Ok((server, url.trim().to_owned()))
}
