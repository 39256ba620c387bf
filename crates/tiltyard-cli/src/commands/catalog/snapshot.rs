//! `snapshot`: the versions of several tables at one moment.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use tiltyard::Dataset;
use tiltyard::commit::partitioned::user_name;

use crate::context::Context;
use crate::flags::PastFlags;
use crate::output;

/// Print one consistent set of versions of several tables
#[derive(Args)]
#[command(after_help = "No transaction is in some of these versions and missing from others. Read them with --version.

Examples:
  tiltyard snapshot --catalog lake sales.orders sales.stock --json
  tiltyard snapshot --catalog lake --at 2025-05-31T09:00:00Z")]
pub(crate) struct Snapshot {
    /// Dotted names [default with --tag or --at: all tables of then]
    #[arg(required_unless_present_any = ["tag", "at"], value_name = "TABLE")]
    tables: Vec<String>,
    #[command(flatten)]
    past: PastFlags,
}

impl Snapshot {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let (catalog, names) = (context.catalog().await?, super::as_strs(&self.tables));
        let (found, datasets): (Vec<_>, Vec<Dataset>) = match self.past.past() {
            Some(past) => catalog.snapshot_at(past, &names).await?.into_iter().unzip(),
            None => (Vec::new(), catalog.snapshot(&names).await?),
        };
        for (then, now) in found.iter().zip(datasets.iter().filter_map(|dataset| dataset.table().name().map(user_name)))
        {
            if *then != now {
                output::message("note", format_args!("{then} has been renamed to {now} since"));
            }
        }
        let names = if self.tables.is_empty() { found.iter().map(ToString::to_string).collect() } else { self.tables };
        let versions: Vec<_> = names.iter().zip(datasets.iter().map(Dataset::version)).collect();
        if context.print.json {
            return context.print.result(&BTreeMap::from_iter(versions), "");
        }
        let columns = [("table", false), ("version", true)];
        context.print.list(&versions, columns, |(name, version)| [(*name).clone(), version.to_string()])
    }
}
