//! `branch` and `clone`: tables that start as a version of another.

use std::ffi::OsString;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::context::{Context, TableArg};
use crate::flags::VersionFlags;

#[derive(Subcommand)]
pub(crate) enum Branch {
    /// Start a branch from a version, without copying rows
    #[command(after_help = "Example:\n  tiltyard branch create cities.lance trial --version 2")]
    Create {
        #[command(flatten)]
        table: TableArg,
        /// Letters, digits, dots, - and _, perhaps in parts with / between them
        name: String,
        #[command(flatten)]
        version: VersionFlags,
    },
    /// List a table's branches
    #[command(after_help = "Example:\n  tiltyard branch list cities.lance")]
    List {
        #[command(flatten)]
        table: TableArg,
    },
    /// Remove a branch, with its versions and its own files
    #[command(after_help = "Example:\n  tiltyard branch delete cities.lance trial")]
    Delete {
        #[command(flatten)]
        table: TableArg,
        /// The branch's name
        name: String,
    },
}

impl Branch {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create { table, name, version } => {
                let source = context.open(&table, version.at()).await?;
                source.table().create_branch(&name, source.version()).await?;
                let text = format!("branch {name} starts from version {}", source.version());
                context.print.done(&json!({ "name": name, "version": source.version() }), text);
            }
            Self::List { table } => {
                let table = context.table(&table).await?;
                // A missing table has no branches either, which is not the answer to give.
                table.latest().await?;
                let columns = [("branch", false), ("from", false), ("version", true)];
                context.print.list(&table.branches().await?, columns, |branch| {
                    [branch.name.clone(), branch.parent.as_deref().unwrap_or("main").into(), branch.version.to_string()]
                })?;
            }
            Self::Delete { table, name } => {
                context.table(&table).await?.delete_branch(&name).await?;
                context.print.done(&json!({ "deleted": name }), format_args!("deleted branch {name}"));
            }
        }
        Ok(())
    }
}

/// Make a table that starts as a version of another, and shares its files
#[derive(Args)]
#[command(after_help = "A tag in the source keeps that version. Delete it once the clone is dropped.

Example:
  tiltyard clone cities.lance experiment.lance --version 2")]
pub(crate) struct ShallowClone {
    #[command(flatten)]
    table: TableArg,
    /// The path or URL of the new table
    #[arg(value_name = "DEST", value_hint = clap::ValueHint::DirPath)]
    destination: OsString,
    #[command(flatten)]
    version: VersionFlags,
}

impl ShallowClone {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let source = context.open(&self.table, self.version.at()).await?;
        let (clone, version) = (context.options.find(&self.destination).await?, source.version());
        let tag = source.table().shallow_clone(version, &clone).await?;
        let location = clone.location().to_string();
        let text = format!("{location} starts from version {version}, which the tag {tag} keeps");
        context.print.done(&json!({ "location": location, "version": version, "tag": tag }), text);
        Ok(())
    }
}
