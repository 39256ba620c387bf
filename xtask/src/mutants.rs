//! `cargo xtask mutants`: `cargo-mutants` on the code that safety rests on, against the tests in `tiltyard-rules`.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::process::CommandExt;
use crate::workspace::Workspace;

const TOOL: &str = "cargo-mutants@27.1.0";
const FILES: [&str; 3] = ["protocol/*.rs", "conflict/*.rs", "maintenance/{catalog,cleanup,references}.rs"];
/// Each paragraph has a reason, on lines that start with `#`, and then the mutants that it explains.
const SURVIVORS: &str = "xtask/surviving-mutants.txt";
const LEAST_PERCENT_CAUGHT: usize = 90;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Passed to `cargo mutants`: `--jobs 2`, `--iterate`, `--re PATTERN` and so on.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let (tool, output) = (workspace.scratch("mutants-tool")?, workspace.scratch("mutants")?);
    workspace.cargo().args(["install", "--locked", "--debug", TOOL, "--root"]).arg(&tool).run()?;

    let mut mutants = std::process::Command::new(tool.join("bin/cargo-mutants"));
    mutants.current_dir(&workspace.root).env("CARGO_INCREMENTAL", "1").env_remove("CARGO_TARGET_DIR");
    mutants.args(["mutants", "--package=tiltyard-commit", "--test-package=tiltyard-rules", "--baseline=skip"]);
    mutants.args(["--cap-lints=true", "--timeout=20", "--line-col=false", "--output"]).arg(&output);
    mutants.args(FILES.map(|files| format!("--file=crates/tiltyard-commit/src/{files}"))).args(&options.args);
    // With failing tests every mutant would count as caught. Its own baseline would run those of another package.
    workspace.cargo().args(["test", "--package=tiltyard-rules"]).run()?;
    let status = mutants.status().context("cannot run cargo-mutants")?;
    ensure!(matches!(status.code(), Some(0 | 2 | 3)), "cargo-mutants failed: {status}");

    let outcomes = |name: &str| fs::read_to_string(output.join("mutants.out").join(name)).unwrap_or_default();
    let caught = ["caught.txt", "timeout.txt"].map(outcomes).concat().lines().count();
    // That tries only the last run's survivors again.
    let least_percent = if options.args.iter().any(|arg| arg == "--iterate") { 0 } else { LEAST_PERCENT_CAUGHT };
    judge(caught, &outcomes("missed.txt"), &fs::read_to_string(workspace.root.join(SURVIVORS))?, least_percent)
}

fn judge(caught: usize, missed: &str, explained: &str, least_percent: usize) -> Result<()> {
    let (viable, mut explained) = (caught + missed.lines().count(), Vec::from_iter(explained.lines()));
    println!("{caught} of {viable} viable mutants were caught");
    // Without file and line, which move. A name is listed once for each mutant that has it.
    let names = missed.lines().map(|line| line.split_once(": ").map_or(line, |(_, name)| name));
    let is_new = |name: &&str| explained.iter().position(|line| line == name).map(|at| explained.remove(at)).is_none();
    let unexplained = Vec::from_iter(names.filter(is_new));
    ensure!(unexplained.is_empty(), "these need a test, or a reason in {SURVIVORS}:\n{}", unexplained.join("\n"));
    ensure!(caught * 100 >= viable * least_percent, "fewer than {least_percent}% were caught");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_survivor_needs_a_reason_of_its_own_and_they_must_be_few() {
        let (missed, reasons) = ("a.rs:1:2: delete ! in f\n", "# It only saves a request.\ndelete ! in f\n");
        assert!(judge(9, missed, reasons, 90).is_ok());
        assert!(judge(8, missed, reasons, 90).unwrap_err().to_string().contains("90%"));
        assert!(judge(99, &missed.repeat(2), reasons, 90).unwrap_err().to_string().ends_with("\ndelete ! in f"));
    }
}
