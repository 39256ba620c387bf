//! Runs Tiltyard's real commit code over simulated storage, with faults, and checks the guarantees.
//!
//! ```
//! use tiltyard_sim::{Options, simulate};
//!
//! let outcome = simulate(7, Options::default())?;
//! assert_eq!(outcome.violation, None);
//! assert_eq!(outcome, simulate(7, Options::default())?);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | Module | Job |
//! |-|-|
//! | `scenario` | turns a seed into a backend, a cast of clients and a mix of faults |
//! | `world` | virtual time, storage, manifest stores, locks and the faulty network |
//! | `workload` | what the clients do |
//! | `rows`, `columns`, `indices` | stand in for the files of the table layer |
//! | `log` | what storage did, and what clients were told |
//! | `check` | the checkers, which see only the log |
//! | `branches` | notes which branches of the decision functions are taken |
//! | `bugs` | planted bugs, which the checkers must catch |

mod branches;
mod bugs;
mod check;
mod columns;
mod indices;
mod log;
mod rng;
mod rows;
mod scenario;
mod tally;
mod workload;
mod world;

use std::io;

pub use branches::Branch;
pub use bugs::Bug;
pub use check::{Guarantee, Violation};
pub use scenario::{Backend, Fault, Role};
pub use tally::Tally;

use rng::Rng;
use scenario::Scenario;
use world::World;

/// What decides a run, besides its seed.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Options {
    /// Use this backend, whichever the seed would choose.
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Plant this bug.
    #[arg(long, conflicts_with = "backend")]
    pub bug: Option<Bug>,
    /// Skip the seeds that have no such client.
    #[arg(long)]
    pub with: Option<Role>,
    /// Skip the seeds that choose another backend.
    #[arg(long)]
    pub on: Option<Backend>,
    /// Make every run long enough to outgrow the logs that the protocols keep.
    #[arg(long)]
    pub long: bool,
    /// Show every request, change and answer.
    #[arg(long)]
    pub trace: bool,
}

/// What came of one seed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The first guarantee that was found broken.
    pub violation: Option<Violation>,
    /// How much happened.
    pub tally: Tally,
    /// Every event, if [`Options::trace`] asked for that.
    pub trace: Vec<String>,
}

/// Runs one seed on this thread. The same seed and options always give the same outcome.
pub fn simulate(seed: u64, options: Options) -> io::Result<Outcome> {
    let mut rng = Rng::new(seed);
    let scenario = loop {
        let scenario = Scenario::draw(&mut rng, options.bug.and_then(Bug::backend).or(options.backend), options.long);
        if options.bug.is_none_or(|bug| bug.applies_to(&scenario)) {
            break scenario;
        }
    };
    if options.with.is_some_and(|role| !scenario.has(role)) || options.on.is_some_and(|on| on != scenario.backend) {
        return Ok(Outcome::default());
    }
    let world = World::new(scenario, rng, options);
    let (ending, branches) = branches::record(|| world.run(workload::run(&world)));
    let failure = match ending? {
        Some(Ok(())) => None,
        Some(Err(panic)) => Some(panic.to_string()),
        None => Some("the clients never finished".to_owned()),
    };
    let mut state = world.state();
    let violation = match failure {
        Some(details) => Some(Violation { guarantee: Guarantee::Progress, details }),
        None => check::check(&world.scenario, &state.log).err(),
    };
    Ok(Outcome {
        violation,
        tally: Tally::of(&world.scenario, &state, branches),
        trace: state.trace.take().unwrap_or_default(),
    })
}
