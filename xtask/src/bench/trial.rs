//! One run of one row by one side: prepare a table, time the work, check the rows.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::delay::ROUND_TRIP;
use super::floor::{self, Files};
use super::minio::{BUCKET, Minio};
use super::postgres::Postgres;
use super::rows::{BUSY_APPENDERS, BUSY_WORK, Place, Row, Seed, Side, Work};
use super::worker::{Programs, Report, Worker};

/// Keeps the ids that different processes write apart.
const IDS_PER_PROCESS: u64 = 1 << 48;
/// Lets the appenders get going before the work that they are to hinder.
const HEAD_START: Duration = Duration::from_millis(200);

pub(super) struct Trial {
    pub(super) side: Side,
    /// The mean latency or, where writers race, the elapsed time over the operations acknowledged.
    pub(super) seconds_each: f64,
    pub(super) floor_seconds_each: Option<f64>,
    pub(super) slowest_seconds: f64,
    pub(super) attempted: usize,
    pub(super) errors: Vec<String>,
    /// How far the work raised the process's peak memory, over the size of the manifest.
    pub(super) memory_in_manifests: Option<f64>,
}

pub(super) struct Rig {
    programs: Programs,
    judge: Worker,
    /// Nothing is deleted before the end: ext4 is slow to create files where some have just been deleted.
    disk: TempDir,
    minio: Option<Minio>,
    postgres: Option<Postgres>,
    tables: u64,
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) uri: String,
    direct: Value,
    delayed: Value,
    /// The URL of its server, if it has one.
    pub(super) server: String,
    /// Where DuckLake keeps its catalog, and what its worker is to do.
    ducklake: Value,
}

/// Workers that have prepared their job and wait for the signal.
pub(super) struct Team {
    workers: Vec<Worker>,
    idle_memory: Option<u64>,
}

impl Rig {
    pub(super) fn new(programs: Programs, disk: &Path, minio: Option<Minio>) -> Result<Self> {
        let disk = tempfile::tempdir_in(disk).with_context(|| format!("in {}", disk.display()))?;
        let postgres = programs.ducklake.as_ref().map(|_| Postgres::start()).transpose()?;
        let mut rig = Self { judge: programs.judge()?, programs, disk, minio, postgres, tables: 0 };
        if let Some(options) = rig.minio.as_ref().map(Minio::direct) {
            rig.ask_judge(json!({ "do": "create_bucket", "bucket": BUCKET, "options": options }))?;
        }
        Ok(rig)
    }

    pub(super) fn run(&mut self, row: &Row, side: Side) -> Result<Trial> {
        let directory = self.directory()?;
        let mut table = self.new_table(row.place, &directory)?;
        if let Some(postgres) = self.postgres.as_ref().filter(|_| side.is_ducklake()) {
            let (schema, inlines) = (format!("lake_{}", self.tables), side == Side::DuckLakeInlining);
            table.ducklake = json!({ "database": postgres.connection(), "schema": schema, "inlines": inlines });
            self.ask_ducklake(&mut table, row.work, json!("create"))?;
        }
        let is_served = matches!(row.work, Work::Send { .. });
        table.uri.push_str(if is_served && !side.is_ducklake() { "/events.lance" } else { "" });
        // Transactions make their own tables, in a catalog at this location.
        let seed = (!matches!(row.work, Work::Transact { .. }) && !side.is_ducklake()).then_some(row.seed);
        if seed.is_some() {
            self.ask_judge(json!({ "do": "seed", "uri": table.uri, "options": table.direct, "seed": seed }))?;
        }
        let seeded = floor::files_below(&directory)?;

        let server = (is_served && side == Side::Tiltyard).then(|| self.serve(side, &table)).transpose()?;
        table.server = server.iter().map(|(_, url)| url.as_str()).collect();

        let rivals = if matches!(row.work, Work::Compact | Work::Index) { BUSY_APPENDERS } else { 0 };
        let mut rivals = self.prepare(side, &table, BUSY_WORK, None, 0..rivals)?;
        let mut team = self.prepare(side, &table, row.work, row.filter.as_deref(), 0..row.processes)?;
        rivals.signal()?;
        if !rivals.workers.is_empty() {
            thread::sleep(HEAD_START);
        }
        let (mut report, elapsed) = team.time()?;
        rivals.signal()?;

        let done = report.seconds.len() as f64;
        ensure!(done > 0.0, "nothing succeeded: {:?}", report.failures.first());
        let seconds_each = if row.is_rate() { elapsed } else { report.seconds.iter().sum() } / done;
        report.absorb(rivals.reports()?);
        if seed.is_some() {
            report.written.entry(table.uri.clone()).or_default();
        }
        match side.is_ducklake() {
            true => self.ask_ducklake(&mut table, row.work, json!({ "check": report.written }))?,
            false => self.check_rows(&table, &report, seed, row.work)?,
        }

        let floor_seconds_each = match row.place {
            Place::S3 => row.round_trips.map(|trips| trips * ROUND_TRIP.as_secs_f64()),
            Place::Local if side == Side::Tiltyard => self.disk_floor(row.work, &directory, &seeded, done)?,
            Place::Local => None,
        };
        let manifest_bytes = newest_manifest(&seeded).into_values().next();
        let durations = report.seconds.iter().chain(report.failures.iter().map(|(seconds, _)| seconds));
        Ok(Trial {
            side,
            seconds_each,
            floor_seconds_each,
            slowest_seconds: durations.copied().fold(0.0, f64::max),
            attempted: report.seconds.len() + report.failures.len(),
            errors: report.failures.into_iter().map(|(_, error)| error).collect(),
            memory_in_manifests: team.memory_used().zip(manifest_bytes).map(|(used, size)| used as f64 / size as f64),
        })
    }

    pub(super) fn directory(&self) -> Result<PathBuf> {
        Ok(tempfile::tempdir_in(&self.disk)?.keep())
    }

    pub(super) fn check_rows(&mut self, table: &Table, report: &Report, seed: Option<Seed>, work: Work) -> Result<()> {
        self.ask_judge(json!({
            "do": "check",
            "written": report.written,
            "options": table.direct,
            "seed": seed,
            "work": work,
            "all_acknowledged": report.failures.is_empty(),
        }))
    }

    /// pylance cannot read DuckLake's tables, so a worker of its own makes them and checks them.
    fn ask_ducklake(&self, table: &mut Table, work: Work, step: Value) -> Result<()> {
        table.ducklake["step"] = step;
        self.prepare(Side::DuckLake, table, work, None, 0..1)?;
        table.ducklake["step"] = json!("work");
        Ok(())
    }

    fn new_table(&mut self, place: Place, directory: &Path) -> Result<Table> {
        if place == Place::Local {
            return Table::local(&directory.join("table"));
        }
        let minio = self.minio.as_ref().context("MinIO is not running")?;
        self.tables += 1;
        Ok(Table {
            uri: format!("s3://{BUCKET}/{}", self.tables),
            direct: minio.direct(),
            delayed: minio.delayed(),
            ..Table::default()
        })
    }

    /// Each of the `processes` writes the ids that go with its number.
    pub(super) fn prepare(
        &self,
        side: Side,
        table: &Table,
        work: Work,
        filter: Option<&str>,
        processes: Range<u64>,
    ) -> Result<Team> {
        let mut workers = processes.clone().map(|_| self.programs.worker(side)).collect::<Result<Vec<_>>>()?;
        workers.iter_mut().try_for_each(Worker::wait)?;
        let idle_memory = workers.first().and_then(Worker::peak_memory);
        for (process, worker) in processes.zip(&mut workers) {
            worker.send(&table.job(side, process, work, filter))?;
        }
        workers.iter_mut().try_for_each(Worker::wait)?;
        Ok(Team { workers, idle_memory })
    }

    /// A server, which lasts as long as its worker, and its URL.
    fn serve(&self, side: Side, table: &Table) -> Result<(Worker, String)> {
        let mut worker = self.programs.worker(side)?;
        worker.wait()?;
        worker.send(&table.job(side, 0, Work::Serve, None))?;
        let url = worker.receive()?;
        Ok((worker, url))
    }

    fn disk_floor(&self, work: Work, directory: &Path, seeded: &Files, operations: f64) -> Result<Option<f64>> {
        Ok(match work {
            Work::Append { .. } => {
                let mut added = floor::files_below(directory)?;
                added.retain(|path, _| !seeded.contains_key(path));
                Some(floor::write(&added, &self.directory()?)?.as_secs_f64() / operations)
            }
            Work::Open { .. } => Some(floor::read(&newest_manifest(seeded))?.as_secs_f64()),
            Work::Scan { .. } => Some(floor::read(&with_extension(seeded, "lance"))?.as_secs_f64()),
            _ => None,
        })
    }

    pub(super) fn ask<T: DeserializeOwned>(&mut self, request: Value) -> Result<T> {
        self.judge.send(&request)?;
        self.judge.receive()
    }

    pub(super) fn ask_judge(&mut self, request: Value) -> Result<()> {
        match self.ask::<Option<String>>(request)? {
            Some(complaint) => bail!("pylance says: {complaint}"),
            None => Ok(()),
        }
    }
}

impl Table {
    pub(super) fn local(folder: &Path) -> Result<Self> {
        let uri = std::path::absolute(folder)?.to_string_lossy().into_owned();
        Ok(Self { uri, direct: json!({}), delayed: json!({}), ..Self::default() })
    }

    fn job(&self, side: Side, process: u64, work: Work, filter: Option<&str>) -> Value {
        json!({
            "uri": self.uri,
            "options": self.delayed,
            "sync": side == Side::TiltyardSynced,
            "first_id": process * IDS_PER_PROCESS,
            "work": work,
            "filter": filter,
            "server": self.server,
            "ducklake": self.ducklake,
        })
    }
}

impl Team {
    /// Has the work done, and tells how many seconds that took.
    pub(super) fn time(&mut self) -> Result<(Report, f64)> {
        let started = Instant::now();
        self.signal()?;
        Ok((self.reports()?, started.elapsed().as_secs_f64()))
    }

    fn signal(&mut self) -> Result<()> {
        self.workers.iter_mut().try_for_each(|worker| worker.send(&Value::Null))
    }

    fn reports(&mut self) -> Result<Report> {
        let mut all = Report::default();
        for worker in &mut self.workers {
            all.absorb(worker.receive()?);
        }
        Ok(all)
    }

    fn memory_used(&self) -> Option<u64> {
        self.workers.first()?.peak_memory()?.checked_sub(self.idle_memory?)
    }
}

/// The seeds have V2 names, which sort newest first.
fn newest_manifest(files: &Files) -> Files {
    with_extension(files, "manifest").into_iter().take(1).collect()
}

fn with_extension(files: &Files, extension: &str) -> Files {
    let mut files = files.clone();
    files.retain(|path, _| path.extension().is_some_and(|found| found == extension));
    files
}
