//! What `cargo xtask model` runs.

use std::process::ExitCode;

use clap::Parser;
use tiltyard_model::{Guard, Size, check_all};

/// Checks every interleaving of the commit protocols, within a small scope.
#[derive(Parser)]
#[command(bin_name = "cargo xtask model")]
struct Arguments {
    /// How much to explore.
    #[arg(long, default_value = "large")]
    size: Size,
    /// Take this safeguard out.
    #[arg(long, value_name = "GUARD")]
    without: Option<Guard>,
}

fn main() -> ExitCode {
    let Arguments { size, without } = Arguments::parse();
    let mut reports = check_all(size, without).inspect(|report| println!("{report}"));
    if reports.all(|report| report.violation.is_none() && report.unreached.is_empty()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
