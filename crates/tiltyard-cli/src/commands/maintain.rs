//! `compact`, `cleanup`, `verify`, `drop` and `doctor`.

use std::ffi::OsString;
use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use indicatif::HumanBytes;
use serde_json::json;
use tiltyard::{At, CleanupPolicy, Compaction};

use crate::context::{Context, TableArg, name};
use crate::exit::{self, Reported};
use crate::flags::{CommitFlags, duration};
use crate::output::{self, counted, one_line, progress};

/// Merge small fragments, and rewrite those with many deleted rows; safe beside writers
#[derive(Args)]
#[command(
    after_help = "Indices are remapped. Fragments under one of another kind, such as full text, stay as they are.
`tiltyard cleanup` frees the space.

Example:
  tiltyard compact cities.lance"
)]
pub(crate) struct Compact {
    #[command(flatten)]
    table: TableArg,
    /// Merge fragments into ones of up to this many rows [default: 1048576]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    target_rows: Option<u64>,
    /// Rewrite a fragment of any size once this share of its rows is deleted [default: 0.1]
    #[arg(long, value_name = "FRACTION")]
    min_deleted: Option<f64>,
    /// Rewrite fragments of any size, which also leaves out the values of dropped columns
    #[arg(long, conflicts_with = "min_deleted")]
    all: bool,
    /// Rewrite fragments under an index that cannot be remapped too; their rows leave it until it is updated
    #[arg(long)]
    rewrite_indexed: bool,
    #[command(flatten)]
    commit: CommitFlags,
}

impl Compact {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let mut compaction = context.open(&self.table, At::Latest).await?.compact().options(self.commit.options());
        compaction = self.target_rows.into_iter().fold(compaction, Compaction::target_rows);
        compaction = self.min_deleted.into_iter().fold(compaction, Compaction::min_deleted_fraction);
        compaction = compaction.rewrite_all(self.all).rewrite_indexed(self.rewrite_indexed);
        exit::may_commit();
        let done = compaction.progress(progress::track("compacting", None)).await?;
        let mut text = match done.version {
            Some(version) => {
                let (old, rows) = (counted(done.fragments_removed, "fragment"), counted(done.rows, "row"));
                format!("version {version}: {old} rewritten as {}, with {rows}", done.fragments_added)
            }
            None if done.fragments_indexed > 0 => "nothing compacted".to_owned(),
            None => "nothing to compact".to_owned(),
        };
        if done.fragments_skipped > 0 {
            write!(text, "; {} left to busy writers", counted(done.fragments_skipped, "fragment"))?;
        }
        if done.fragments_indexed > 0 {
            write!(text, "; {} left alone to keep the indices whole", counted(done.fragments_indexed, "fragment"))?;
        }
        if done.fragments_indexed > 0 && self.all {
            text.push_str(", with deleted rows and dropped columns in them; --rewrite-indexed rewrites those too");
        }
        context.print.done(&done, text);
        Ok(())
    }
}

/// Remove old versions, and the files that only they need; safe beside writers
#[derive(Args)]
#[command(after_help = "The latest version and tagged ones always stay.

Examples:
  tiltyard cleanup cities.lance --dry-run
  tiltyard cleanup cities.lance --older-than 0s
  tiltyard cleanup cities.lance --keep 100")]
pub(crate) struct Cleanup {
    #[command(flatten)]
    table: TableArg,
    /// Remove versions that were replaced longer ago than this [default: 7d, or 0s with --keep]
    #[arg(long, value_name = "AGE", value_parser = duration)]
    older_than: Option<Duration>,
    /// Keep this many of the newest versions, whatever their age
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
}

impl Cleanup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let age = self.older_than.or(self.keep.map(|_| Duration::ZERO));
        let policy = age.map(CleanupPolicy::older_than).unwrap_or_default().dry_run(self.dry_run);
        let policy = policy.keep_last(self.keep.unwrap_or(1) as usize);
        progress::begin("cleaning up");
        let report = context.table(&self.table).await?.cleanup(policy).await?;
        let verb = if self.dry_run { "would remove" } else { "removed" };
        let (versions, files) = (counted(report.versions, "version"), counted(report.files, "file"));
        context.print.done(&report, format_args!("{verb} {versions} and {files}, {}", HumanBytes(report.bytes)));
        Ok(())
    }
}

/// Check a table's history, files and counts
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard verify cities.lance
  tiltyard verify cities.lance --repair")]
pub(crate) struct Verify {
    #[command(flatten)]
    table: TableArg,
    /// Mend a torn newest version, a displaced transaction or damaged keys; stop the table's writers first
    #[arg(long)]
    repair: bool,
}

impl Verify {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let check = tiltyard::Verify::new(context.table(&self.table).await?).repair(self.repair);
        let found = check.progress(progress::track("verifying", None)).await?;
        let mut text = String::new();
        for (label, findings) in [("repaired", &found.repairs), ("problem", &found.problems)] {
            findings.iter().try_for_each(|finding| writeln!(text, "{label}: {}", one_line(&finding.to_string())))?;
        }
        let (versions, rows) = (counted(found.versions, "version"), counted(found.rows, "row"));
        let verdict = if found.problems.is_empty() { "ok" } else { "damaged" };
        context.print.done(&found, format_args!("{text}{verdict}: checked {versions}, and read {rows}"));
        if found.problems.is_empty() {
            return Ok(());
        }
        let advice = if self.repair { "" } else { "; --repair mends what it can" };
        Err(Reported(format!("found {}{advice}", counted(found.problems.len(), "problem"))).into())
    }
}

/// Remove a table, with all its versions and files; files that Lance does not write stay
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard drop cities.lance
  tiltyard drop --catalog lake sales.orders")]
pub(crate) struct DropTable {
    #[command(flatten)]
    table: TableArg,
}

impl DropTable {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        progress::begin("dropping");
        let location = match context.catalog_for(&self.table).await? {
            Some(catalog) => catalog.drop_table(name(&self.table)?).await?.location.to_string(),
            None => {
                let table = context.table(&self.table).await?;
                table.drop_table().await?;
                table.location().to_string()
            }
        };
        context.print.done(&json!({ "dropped": location }), format_args!("dropped {location}"));
        Ok(())
    }
}

/// Test what a storage can do, and say which commit handler suits it and why
#[derive(Args)]
#[command(after_help = "It writes a few small files there, and removes them.

Examples:
  tiltyard doctor /mnt/usb
  tiltyard doctor s3://lake/tables")]
pub(crate) struct Doctor {
    /// A path or a URL
    #[arg(value_name = "URL", value_hint = clap::ValueHint::DirPath)]
    location: OsString,
}

impl Doctor {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        progress::begin("probing");
        let report = context.options.doctor(&self.location).await?;
        context.print.done(&report, &report);
        if let Ok(table) = context.options.open(&self.location).await
            && let Some(due) = super::show::due(&table).await
        {
            output::message("note", format_args!("the table there is due for {due}: run `tiltyard maintain`"));
        }
        if report.is_safe() { Ok(()) } else { Err(Reported("commits are not safe on this storage".into()).into()) }
    }
}
