//! The `tiltyard` command. It parses its arguments, calls the library, and prints the result.

mod commands;
mod context;
mod exit;
mod flags;
mod output;
mod sources;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::context::{Context, GlobalFlags};

const AFTER_HELP: &str = "\
TABLE is a path, a URL (s3://, gs://, az://, file://, s3+ddb://), or with --catalog a name such as sales.orders.

Examples:
  tiltyard write cities.lance cities.csv
  tiltyard scan cities.lance --where \"population > 500000\"
  tiltyard log cities.lance
  tiltyard help write

Exit status: 0 done, 1 failed, 2 usage, 3 conflict (nothing committed), 4 outcome unknown or partially applied.";

/// Write, read and maintain Lance tables, with many writers at once and no server.
#[derive(Parser)]
#[command(name = "tiltyard", version, max_term_width = 120, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalFlags,
}

fn grammar() -> clap::Command {
    context::with_storage_options(Cli::command())
}

/// Lance keeps two cores from its encoder, and only the environment can tell it not to.
#[expect(unsafe_code, reason = "the environment has no safe setter")]
fn encode_on_every_core() {
    const SPARED_CORES: &str = "LANCE_IO_CORE_RESERVATION";
    if std::env::var_os(SPARED_CORES).is_none() {
        // SAFETY: this comes first in `main`, so there is no other thread that could read the environment.
        unsafe { std::env::set_var(SPARED_CORES, "0") };
    }
}

fn main() -> ExitCode {
    encode_on_every_core();
    let matches = grammar().try_get_matches().unwrap_or_else(|error| exit::unparsed(&error));
    let Cli { command, global } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit::unparsed(&error));
    let json = global.json;
    global.start_logging();
    exit::hush_panics();
    let runtime = match tokio::runtime::Runtime::new() {
        Ok(runtime) => runtime,
        Err(error) => return exit::report(&error.into(), json),
    };
    // On a task of its own, a panic becomes an error like any other.
    let run = runtime.spawn(async move {
        exit::on_interrupt();
        let context = Context::new(global, &matches)?;
        command.run(&context).await?;
        context.options.finish_background_work().await;
        Ok(())
    });
    let result = runtime.block_on(run).unwrap_or_else(|panic| Err(exit::Internal(panic).into()));
    output::progress::end();
    // A thread may still be waiting for standard input.
    runtime.shutdown_background();
    result.map_or_else(|error| exit::report(&error, json), |()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_has_examples() {
        fn check(command: &clap::Command) {
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(examples.contains("  tiltyard "), "{} has no example", command.get_name());
            command.get_subcommands().for_each(check);
        }
        grammar().debug_assert();
        check(&grammar());
    }
}
