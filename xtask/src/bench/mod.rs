//! `cargo xtask bench`: Tiltyard, pylance and DuckLake on the same work, in turns. `docs/benchmarks.md` has the method.

mod delay;
mod floor;
mod minio;
mod postgres;
mod report;
mod rows;
mod soak;
mod trial;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::minio::Minio;
use self::report::Measured;
use self::rows::{Place, Row, Side};
use self::trial::Rig;
use self::worker::Programs;
use crate::process::CommandExt;
use crate::python;
use crate::workspace::{EVERYTHING, Workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the rows whose names contain one of these.
    rows: Vec<String>,
    /// Print the rows' names and exit.
    #[arg(long)]
    list: bool,
    /// Runs per row and side.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// A side gets no further run of a row once it has spent this long on it.
    #[arg(long, default_value_t = 40, value_name = "SECONDS")]
    budget: u64,
    /// Leave pylance's runs out. It still checks the rows.
    #[arg(long)]
    no_pylance: bool,
    /// Leave DuckLake's runs out, which need PostgreSQL.
    #[arg(long)]
    no_ducklake: bool,
    /// Tiny sizes on a debug build, to try the benchmark itself.
    #[arg(long)]
    smoke: bool,
    /// Where local tables go [default: under target/].
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
    /// Where MinIO keeps its objects.
    #[arg(long, default_value = "/dev/shm", value_name = "DIR")]
    ram_disk: PathBuf,
}

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|word| row.contains(word))
    }

    fn sides(&self, row: &Row) -> Vec<Side> {
        let mut sides = row.sides();
        sides.retain(|side| !(self.no_pylance && *side == Side::Pylance || self.no_ducklake && side.is_ducklake()));
        sides
    }
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let rows = select(options)?;
    if options.list {
        let all = rows.iter().map(|row| (row.name, row.label.as_str())).chain([(soak::NAME, soak::LABEL)]);
        all.filter(|(name, _)| options.wants(name)).for_each(|(name, label)| println!("{name:<22} {label}"));
        return Ok(());
    }
    let built = build(workspace, options.smoke)?;
    let program = |name: &str| built.join(format!("{name}{}", std::env::consts::EXE_SUFFIX));
    let needs_ducklake = rows.iter().flat_map(|row| options.sides(row)).any(Side::is_ducklake);
    let install_ducklake = || python::environment(workspace, "ducklake", "ducklake-requirements.txt");
    let programs = Programs {
        tiltyard: program("examples/bench"),
        ducklake: needs_ducklake.then(install_ducklake).transpose()?,
        python: python::interpreter(workspace)?,
        script: workspace.root.join("xtask/python/bench_worker.py"),
    };
    let needs_s3 = rows.iter().any(|row| row.place == Place::S3);
    let minio = needs_s3.then(|| Minio::start(workspace, &options.ram_disk)).transpose()?;
    let disk = options.disk.clone().map_or_else(|| workspace.scratch("bench"), Ok)?;
    let mut rig = Rig::new(programs, &disk, minio)?;

    let started = Instant::now();
    let mut measured = Vec::new();
    // A row that breaks must not cost the figures before it.
    let outcome = rows.into_iter().try_for_each(|row| measure(&mut rig, row, options).map(|row| measured.push(row)));
    println!("{}", report::markdown(&measured));
    if outcome.is_ok() && options.wants(soak::NAME) {
        println!("{}", soak::run(&mut rig, &program("tiltyard"), options.smoke).context(soak::NAME)?);
    }
    if options.smoke {
        println!("A smoke run: the sizes were not those named, and the figures mean nothing.");
    }
    eprintln!("Measured for {} s.", started.elapsed().as_secs());
    outcome
}

fn select(options: &Options) -> Result<Vec<Row>> {
    let mut rows = rows::all(options.smoke);
    for word in &options.rows {
        let mut names = rows.iter().map(|row| row.name).chain([soak::NAME]);
        ensure!(names.any(|name| name.contains(word)), "no row is named like {word:?}: see --list");
    }
    rows.retain(|row| options.wants(row.name));
    Ok(rows)
}

/// Builds Tiltyard's worker and the command, and returns where they are.
fn build(workspace: &Workspace, debug: bool) -> Result<PathBuf> {
    let mut cargo = workspace.cargo();
    cargo.args(["build", "--example=bench", "--bin=tiltyard"]).args(EVERYTHING);
    cargo.args((!debug).then_some("--release")).run()?;
    Ok(workspace.target.join(if debug { "debug" } else { "release" }))
}

/// The sides take turns, so that a slow spell of the machine falls on all of them.
fn measure(rig: &mut Rig, row: Row, options: &Options) -> Result<Measured> {
    let mut spent: Vec<_> = options.sides(&row).into_iter().map(|side| (side, Duration::ZERO)).collect();
    let mut trials = Vec::new();
    for _ in 0..options.runs {
        for (side, spent) in spent.iter_mut().filter(|(_, spent)| *spent <= Duration::from_secs(options.budget)) {
            let started = Instant::now();
            let trial = rig.run(&row, *side).with_context(|| format!("{}, {side:?}", row.name))?;
            *spent += started.elapsed();
            eprintln!("{}, {side:?}: {}", row.name, report::progress(&row, &trial));
            trials.push(trial);
        }
    }
    Ok(Measured { row, trials })
}
