//! What `cargo xtask simulate` runs.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;

use clap::{Parser, ValueEnum};
use tiltyard_sim::{Options, Tally, simulate};

/// Runs the commit code over simulated storage, with faults, and checks the guarantees.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Arguments {
    /// How many seeds to run.
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    start: u64,
    /// How many seeds to run at once [default: one for each core].
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Stop after this many violations.
    #[arg(long, default_value = "10")]
    max_violations: NonZeroUsize,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(0) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns the number of violations.
fn run(arguments: &Arguments) -> io::Result<usize> {
    let &Arguments { seeds, start, jobs, max_violations, options } = arguments;
    let begun = &AtomicU64::new(0);
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::sync_channel(64);
        for _ in 0..jobs.map_or_else(thread::available_parallelism, Ok)?.get() {
            let sender = sender.clone();
            let offsets = std::iter::repeat_with(|| begun.fetch_add(1, Ordering::Relaxed));
            let mut seeds = offsets.take_while(move |offset| *offset < seeds).map(move |it| start.wrapping_add(it));
            scope.spawn(move || seeds.all(|seed| sender.send((seed, simulate(seed, options))).is_ok()));
        }
        drop(sender);

        let (mut out, mut tally, mut violations) = (io::stdout().lock(), Tally::default(), 0);
        for (seed, outcome) in outcomes {
            let outcome = outcome?;
            outcome.trace.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            tally.absorb(outcome.tally);
            if let Some(violation) = outcome.violation {
                writeln!(out, "seed {seed}: {violation}\n  replay: {}", replay_command(seed, options))?;
                violations += 1;
            }
            if violations == max_violations.get() {
                break;
            }
        }
        writeln!(out, "{tally}\n{:<32}{violations:>12}", "violations")?;
        Ok(violations)
    })
}

fn replay_command(seed: u64, options: Options) -> String {
    let backend = options.backend.and_then(|backend| backend.to_possible_value()).map(|value| ("backend", value));
    let bug = options.bug.and_then(|bug| bug.to_possible_value()).map(|value| ("bug", value));
    let flags = backend.into_iter().chain(bug).map(|(flag, value)| format!(" --{flag} {}", value.get_name()));
    let flags: String = flags.chain(options.long.then(|| " --long".into())).collect();
    format!("cargo xtask simulate --seeds 1 --start {seed} --trace{flags}")
}
