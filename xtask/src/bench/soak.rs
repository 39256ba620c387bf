//! What many small appends leave behind under `tiltyard serve --maintain`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::report::{duration, rate, rounded, table, times};
use super::rows::{Seed, Side, Work};
use super::trial::{Rig, Table};
use super::worker::{Report, Worker};

pub(super) const NAME: &str = "local-soak";
pub(super) const LABEL: &str = "local, 100,000 appends under `serve --maintain`";

const PROCESSES: u64 = 8;
const TASKS: u64 = 8;

#[derive(Deserialize)]
struct Serving {
    url: String,
}

#[derive(Deserialize)]
struct Survey {
    fragments: u64,
    rows: u64,
    rows_written: u64,
}

/// The figures, as a Markdown table.
pub(super) fn run(rig: &mut Rig, command: &Path, smoke: bool) -> Result<String> {
    let (stages, each) = if smoke { (2, 2) } else { (10, 157) };
    let directory = rig.directory()?;
    let place = |name: &str| Table::local(&directory.join(name));
    let (mut events, copy) = (place("lake/events.lance")?, place("copy")?);
    rig.ask_judge(json!({ "do": "seed", "uri": events.uri, "options": {}, "seed": Seed::SMALL }))?;

    let mut serve = Command::new(command);
    serve.args(["serve", "--json", "--maintain", "--allow-unauthenticated", "--listen=127.0.0.1:0", "--catalog"]);
    let mut server = Worker::start(serve.arg(directory.join("lake")))?;
    events.server = server.receive::<Serving>()?.url;

    let (work, mut all, mut paces) =
        (Work::Send { tasks: TASKS, times: each, rows: 10 }, Report::default(), Vec::new());
    for stage in 0..stages {
        let (report, elapsed) =
            rig.prepare(Side::Tiltyard, &events, work, None, stage * PROCESSES..(stage + 1) * PROCESSES)?.time()?;
        ensure!(report.failures.is_empty(), "an append failed: {:?}", report.failures.first());
        paces.push(rate(elapsed / report.seconds.len() as f64));
        eprintln!("{NAME}: {}", paces.join(" "));
        all.absorb(report);
    }
    // The table is measured as the last append has left it.
    let megabytes = server.peak_memory().map(|bytes| format!("{} MB", bytes / 1_000_000));
    drop(server);
    rig.check_rows(&events, &all, Some(Seed::SMALL), work)?;

    let Survey { fragments, rows, rows_written } =
        rig.ask(json!({ "do": "survey", "uri": events.uri, "copy": copy.uri }))?;
    let scan = |table: &Table| {
        let (report, _) = rig.prepare(Side::Tiltyard, table, Work::Scan { times: 20, rows }, None, 0..1)?.time()?;
        ensure!(report.failures.is_empty(), "a scan failed: {:?}", report.failures.first());
        Ok(report.seconds.iter().sum::<f64>() / report.seconds.len() as f64)
    };
    let (scanned, in_bulk) = (scan(&events)?, scan(&copy)?);
    let figures = [
        ("appends", all.seconds.len().to_string()),
        ("their rate, tenth by tenth", paces.join(", ")),
        ("fragments", fragments.to_string()),
        ("times that a row was written", rounded(rows_written as f64 / rows as f64)),
        ("a scan", format!("{}, {} that of a copy written in bulk", duration(scanned), times(scanned / in_bulk))),
        ("the server's peak memory", megabytes.unwrap_or_default()),
    ];
    Ok(table(&["Under `serve --maintain`", ""], figures.into_iter().map(|(what, figure)| vec![what.into(), figure])))
}
