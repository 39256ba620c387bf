//! `catalog copy`: a backup, or a move.

use std::ffi::OsString;

use anyhow::Result;
use clap::{Args, ValueHint};
use tiltyard::{Catalog, Name};

use crate::context::{Context, announce_creation};
use crate::exit;
use crate::flags::Description;
use crate::output::{self, counted, progress};

/// Copy one consistent state of the catalog to another place, where it stands alone
#[derive(Args)]
#[command(
    after_help = "Writers and cleanup can go on meanwhile. Run it again to copy only what is new, or after an interruption.
The copy has the tables' contents and indices, and a history of its own, with one commit for each run.

Examples:
  tiltyard catalog copy --catalog lake s3://backups/lake
  tiltyard catalog copy --catalog /var/lib/lake --warehouse s3://bucket/lake /mnt/disk/lake"
)]
pub(crate) struct Copy {
    /// A directory, a URL, or an http(s):// server
    #[arg(value_name = "DEST", value_hint = ValueHint::DirPath)]
    destination: OsString,
    /// Only these [default: all tables]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Where --catalog keeps its tables, if it is served with --warehouse
    #[arg(long, value_name = "URL", value_hint = ValueHint::DirPath)]
    pub(super) warehouse: Option<OsString>,
    #[command(flatten)]
    description: Description,
}

impl Copy {
    pub(super) async fn run(self, catalog: &Catalog, context: &Context) -> Result<()> {
        let destination = context.without_store.catalog(&self.destination).await?;
        let existed = destination.exists().await?;
        progress::begin("copying");
        exit::may_commit();
        let copied = catalog.copy_to(&destination, &super::as_strs(&self.tables), self.description.options()).await?;
        let (files, updated) = (counted(copied.files, "file"), copied.updated.len());
        let tables = counted(copied.tables.len(), "table");
        context
            .print
            .done(&copied, format_args!("copied {files} ({} bytes), and updated {updated} of {tables}", copied.bytes));
        if !existed && destination.exists().await.unwrap_or(false) {
            announce_creation(&context.options.storage(&self.destination)?);
        }
        note("the copy keeps tables that the original no longer has", &copied.only_in_copy);
        note("copied without their indices, which rest on a deferred remap", &copied.without_indices);
        Ok(())
    }
}

fn note(what: &str, tables: &[Name]) {
    if !tables.is_empty() {
        output::message(
            "note",
            format_args!("{what}: {}", tables.iter().map(Name::to_string).collect::<Vec<_>>().join(", ")),
        );
    }
}
