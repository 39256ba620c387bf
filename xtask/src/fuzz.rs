//! `cargo xtask fuzz`: the parsers under libFuzzer, on stable Rust.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::{CommandExt, all_pass};
use crate::workspace::{EVERYTHING, Workspace};

const TARGETS: [&str; 10] =
    ["manifest", "transaction", "file-name", "url", "rest", "data-route", "index", "row-ids", "partition", "sql"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to fuzz, one after the other.
    #[arg(value_parser = TARGETS, default_values = TARGETS)]
    targets: Vec<String>,
    /// How many inputs to try on each.
    #[arg(long, default_value_t = 1_000_000)]
    inputs: u32,
    /// End each after this long at the latest.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Run this one input instead.
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "fuzzing is set up for Linux only");
    let mut build = workspace.cargo();
    build.env("RUSTC_WORKSPACE_WRAPPER", workspace.root.join("xtask/instrument.sh"));
    build.args(["build", "--release", "--bin=tiltyard-fuzz"]).args(EVERYTHING).run()?;

    all_pass(options.targets.iter().map(|target| {
        let mut fuzzer = Command::new(workspace.target.join("release/tiltyard-fuzz"));
        fuzzer.env("TILTYARD_FUZZ_TARGET", target).args(["-timeout=60", "-max_len=4096", "-print_final_stats=1"]);
        if let Some(input) = &options.replay {
            return fuzzer.arg(input).run();
        }
        let findings = workspace.scratch("fuzz/findings")?.join(format!("{target}-"));
        fuzzer.arg(format!("-artifact_prefix={}", findings.display()));
        fuzzer.arg(format!("-runs={}", options.inputs)).args(options.seconds.map(|it| format!("-max_total_time={it}")));
        fuzzer.arg(workspace.scratch(&format!("fuzz/{target}"))?).run()
    }))
}
