//! `maintain`: whatever is due, once or for ever.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;
use tiltyard::{At, Maintained};

use crate::context::Context;
use crate::exit::{self, Reported};
use crate::flags::duration;
use crate::output::{self, counted, one_line, progress};

/// A table that has just needed work is being written to, and soon needs more.
const PAUSE_AFTER_WORK: Duration = Duration::from_secs(1);
pub(super) const PAUSE: Duration = Duration::from_secs(10);
/// Stands for the catalog's own records.
const RECORDS: &str = "__manifest";

/// Compact, update indices and clean up, as far as each table's policy says that it is due; safe beside writers
#[derive(Args)]
#[command(after_help = "The policy is in the table's metadata, under maintain.*. By default versions stay for 7 days.

Examples:
  tiltyard maintain cities.lance
  tiltyard maintain --catalog lake --watch")]
pub(crate) struct Maintain {
    /// A path, a URL, or with --catalog a dotted name [default: every table of the catalog]
    #[arg(value_name = "TABLE", value_hint = clap::ValueHint::DirPath)]
    table: Option<OsString>,
    /// Keep going until stopped
    #[arg(long)]
    watch: bool,
    /// With --watch, the pause after finding nothing to do [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "watch")]
    every: Option<Duration>,
}

type Pass = Vec<(String, Result<Maintained>)>;

impl Maintain {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let table = self.table.as_deref();
        // A mistyped name should end a watch at once.
        match table {
            Some(table) => drop(context.open(table, At::Latest).await?),
            None => {
                context.refuse_branch()?;
                context.catalog().await?;
                context.check_catalog_exists().await?;
            }
        }
        if self.watch {
            watch(context, table, self.every.unwrap_or(PAUSE), true).await;
        }
        exit::may_commit();
        progress::begin("maintaining");
        let (mut failed, mut is_idle) = (0_usize, true);
        for (name, result) in pass(context, table).await? {
            match result {
                Ok(done) if done == Maintained::default() => {}
                Ok(done) => {
                    is_idle = false;
                    report(context, &name, &done);
                }
                Err(error) if table.is_some() => return Err(error),
                Err(error) => {
                    failed += 1;
                    output::message("error", format_args!("{name}: {error}"));
                }
            }
        }
        if failed > 0 {
            return Err(Reported(format!("{} could not be maintained", counted(failed, "table"))).into());
        }
        if is_idle && !context.print.json {
            context.print.done(&(), "nothing is due");
        }
        Ok(())
    }
}

async fn pass(context: &Context, table: Option<&OsStr>) -> Result<Pass> {
    if let Some(table) = table {
        let done = async { Ok(context.open(table, At::Latest).await?.maintain().await?) };
        return Ok(vec![(table.display().to_string(), done.await)]);
    }
    let done = context.catalog().await?.maintain().await?;
    let records = done.records.map(|cleanup| {
        let mut records = Maintained::default();
        records.cleanup = cleanup;
        records
    });
    let tables = done.tables.into_iter().map(|(name, done)| (name.to_string(), done));
    Ok(tables.chain([(RECORDS.to_owned(), records)]).map(|(name, done)| (name, done.map_err(Into::into))).collect())
}

/// Never returns. A failure is told once, for as long as it stays the same.
pub(super) async fn watch(context: &Context, table: Option<&OsStr>, pause: Duration, prints: bool) {
    let mut told = BTreeMap::new();
    loop {
        let results = pass(context, table).await.unwrap_or_else(|error| vec![("the catalog".into(), Err(error))]);
        let (known, mut has_worked) = (std::mem::take(&mut told), false);
        for (name, result) in results {
            match result {
                Ok(done) if done == Maintained::default() || done.left_to_another => {}
                Ok(done) => {
                    has_worked = true;
                    if prints {
                        report(context, &name, &done);
                    }
                }
                Err(error) => {
                    if known.get(&name) != Some(&error.to_string()) {
                        output::message("warning", format_args!("{name} was not maintained: {error}"));
                    }
                    told.insert(name, error.to_string());
                }
            }
        }
        tokio::time::sleep(if has_worked { PAUSE_AFTER_WORK.min(pause) } else { pause }).await;
    }
}

fn report(context: &Context, name: &str, done: &Maintained) {
    let (fragments, removed) = (counted(done.fragments_removed, "fragment"), done.cleanup);
    let (versions, files) = (counted(removed.versions, "version"), counted(removed.files, "file"));
    let parts = [
        (done.left_to_another, "left to another maintainer, who is at work on it".to_owned()),
        (done.fragments_removed > 0, format!("{fragments} rewritten as {}", done.fragments_added)),
        (done.segments_added > 0, format!("{} added", counted(done.segments_added, "index segment"))),
        (removed.files > 0, format!("removed {versions} and {files}, {}", HumanBytes(removed.bytes))),
    ];
    let text: Vec<_> = parts.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    let mut json = json!(done);
    json["table"] = name.into();
    context.print.done(&json, format_args!("{}: {}", one_line(name), text.join("; ")));
}
