//! The fixed set of seeds that every change must pass, and the evidence that passing means something.

use std::collections::BTreeSet;
use std::ops::Range;

use clap::ValueEnum;
use tiltyard_sim::{Backend, Bug, Fault, Guarantee, Options, Tally, simulate};

const FIXED_SET: Range<u64> = 0..400;

#[test]
fn the_fixed_set_passes_and_meets_every_backend_fault_and_ending() {
    let mut tally = Tally::default();
    for seed in FIXED_SET {
        let outcome = simulate(seed, Options::default()).unwrap();
        assert_eq!(outcome.violation, None, "cargo xtask simulate --seeds 1 --start {seed} --trace");
        tally.absorb(outcome.tally);
    }
    assert!(tally.seeds.keys().eq(Backend::SAFE), "{tally}");
    assert_eq!(tally.faults.keys().copied().collect::<BTreeSet<_>>(), Fault::all().collect());
    assert_eq!(tally.commits.len(), 7, "{tally}");
    assert_eq!(tally.ways.len(), 12, "{tally}");
}

#[test]
fn a_seed_replays_exactly_on_another_thread_and_no_two_are_alike() {
    let mut traces = BTreeSet::new();
    for (seed, backend) in (0..).zip(Backend::SAFE.repeat(2)) {
        let run =
            move || simulate(seed, Options { backend: Some(backend), trace: true, ..Options::default() }).unwrap();
        let first = run();
        assert!(first == std::thread::spawn(run).join().unwrap(), "seed {seed} of {backend:?}");
        assert!(first.trace.len() > 100 && traces.insert(first.trace));
    }
}

/// The guarantee that a bug is meant to break. It may break others first.
fn breaks(bug: Bug) -> Guarantee {
    match bug {
        Bug::UnsafeHandler | Bug::OverwritingFinalize => Guarantee::OneWinner,
        Bug::NoReadBack
        | Bug::NoEmptiedSlotGuard
        | Bug::NoCheckAfterPut
        | Bug::ForgetsKeys
        | Bug::TrustsFirstFiles
        | Bug::EmptiesCatalogSlots => Guarantee::ExactlyOnce,
        Bug::FinalizeBeforeCommitPoint
        | Bug::SnapshotInOnePass
        | Bug::VoidsDisplaced
        | Bug::TrustsStrays
        | Bug::IgnoresStamps
        | Bug::UpsertsPassAnchor => Guarantee::WholeSnapshots,
        Bug::SkipsReadCheck => Guarantee::Serializable,
        Bug::MissedConflict | Bug::IdsFromReadVersion => Guarantee::Isolation,
        Bug::CleanupOfFilesInFlight | Bug::CompactionUncovers | Bug::CleanupIgnoresTags | Bug::UnconditionalDelete => {
            Guarantee::SafeMaintenance
        }
        Bug::ErrorReadAsAbsence => Guarantee::HonestErrors,
        Bug::LockOutlivesHolder => Guarantee::Progress,
    }
}

/// Where to begin the hunt for a bug that few seeds show. If that seed no longer does, the hunt only takes longer.
fn last_caught_by(bug: Bug) -> u64 {
    match bug {
        Bug::SkipsReadCheck => 1265,
        Bug::UnconditionalDelete => 288,
        Bug::TrustsFirstFiles => 102,
        Bug::NoReadBack => 75,
        _ => 0,
    }
}

#[test]
fn each_planted_bug_is_soon_caught_by_the_checker_meant_for_it() {
    // Which seeds show a bug shifts with every change to the requests.
    let hunt = |bug: Bug| {
        let caught = (last_caught_by(bug)..).take(4000).any(|seed| {
            let outcome = simulate(seed, Options { bug: Some(bug), ..Options::default() }).unwrap();
            outcome.violation.is_some_and(|violation| violation.guarantee == breaks(bug))
        });
        assert!(caught, "{bug:?} went unnoticed");
    };
    std::thread::scope(|scope| Bug::value_variants().iter().for_each(|bug| _ = scope.spawn(|| hunt(*bug))));
}

#[test]
fn the_command_fails_on_a_violation_and_its_replay_line_shows_the_same_one() {
    let run = |arguments: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tiltyard-sim"));
        let output = command.args(arguments.split(' ')).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (status, report) = run("--seeds 2 --start 5");
    assert_eq!(status, Some(0), "{report}");
    assert!(["seeds", "commits", "faults"].iter().all(|section| report.lines().any(|line| line.starts_with(section))));

    let (status, report) = run("--seeds 400 --bug unsafe-handler --max-violations 1 --jobs 1");
    assert_eq!(status, Some(1), "{report}");
    let (violation, rest) = report.split_once("\n  replay: cargo xtask simulate ").unwrap();
    let (status, trace) = run(rest.lines().next().unwrap());
    assert!(status == Some(1) && trace.contains(violation), "{violation}");
}
