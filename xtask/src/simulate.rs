//! `cargo xtask simulate` and `cargo xtask model`: the simulator and the model check, optimised.

use anyhow::Result;

use crate::process::CommandExt;
use crate::workspace::Workspace;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// Passed on, as `--help` is.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub(crate) fn run(workspace: &Workspace, package: &str, options: &Options) -> Result<()> {
    // Selected alone they need neither Arrow nor a cloud client, which keeps the optimised build short.
    workspace.cargo().args(["run", "--package", package, "--profile=checked", "--"]).args(&options.args).run()
}
