//! Code generation, test services and CI steps for Tiltyard. `cargo xtask --help` lists them.

mod account;
mod api;
mod azurite;
mod bench;
mod chart;
mod codegen;
mod exfat;
mod features;
mod fuzz;
mod lint;
mod mutants;
mod package;
mod process;
mod pytest;
mod python;
mod s3fs;
mod simulate;
mod test;
mod wheel;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::workspace::Workspace;

/// Tiltyard's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run all tests, with pylance, moto and, as root on Linux, an exFAT mount.
    Test(test::Options),
    /// Run rustfmt, clippy, rustdoc, the codegen check, ruff and mypy.
    Lint,
    /// Check what each crate depends on, and that each feature builds alone.
    Features,
    /// Compare the public API with the last release.
    Api {
        /// Record the present API as the released one.
        #[arg(long)]
        record: bool,
    },
    /// Package every crate, and run the main job from the packages and from `cargo install --git`.
    Package(package::Options),
    /// Install the Python package in each way that users do, and run the README's example.
    Wheel,
    /// Measure Tiltyard beside pylance, and print the tables for `docs/benchmarks.md`.
    Bench(bench::Options),
    /// Draw the README's chart from the figures in `docs/benchmarks.md`.
    Chart,
    /// Run the commit code over simulated storage, with faults, and check the guarantees.
    Simulate(simulate::Options),
    /// Check every interleaving of the commit protocols, within a small scope.
    Model(simulate::Options),
    /// Change the protocol decisions, the conflict rules and cleanup in small ways, and see that a test fails.
    Mutants(mutants::Options),
    /// Fuzz the parsers.
    Fuzz(fuzz::Options),
    /// Generate the Rust types for `protos/`.
    Codegen {
        /// Fail if the committed file is out of date, and change nothing.
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let workspace = Workspace::load()?;
    match task {
        Task::Test(options) => test::run(&workspace, &options),
        Task::Lint => lint::run(&workspace),
        Task::Features => features::run(&workspace),
        Task::Api { record } => api::run(&workspace, record),
        Task::Package(options) => package::run(&workspace, &options),
        Task::Wheel => wheel::run(&workspace),
        Task::Bench(options) => bench::run(&workspace, &options),
        Task::Chart => chart::run(&workspace.root),
        Task::Simulate(options) => simulate::run(&workspace, "tiltyard-sim", &options),
        Task::Model(options) => simulate::run(&workspace, "tiltyard-model", &options),
        Task::Mutants(options) => mutants::run(&workspace, &options),
        Task::Fuzz(options) => fuzz::run(&workspace, &options),
        Task::Codegen { check } => codegen::run(&workspace.root, check),
    }
}
