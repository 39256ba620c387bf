//! `tag`: names for versions.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::context::{Context, TableArg};

#[derive(Subcommand)]
pub(crate) enum Tag {
    /// Name a version, which cleanup then keeps
    #[command(after_help = "Example:\n  tiltyard tag create cities.lance reviewed --version 2")]
    Create {
        #[command(flatten)]
        table: TableArg,
        /// Letters, digits, dots, - and _
        name: String,
        /// The version to name [default: the latest]
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
    /// List a table's tags
    #[command(after_help = "Example:\n  tiltyard tag list cities.lance")]
    List {
        #[command(flatten)]
        table: TableArg,
    },
    /// Remove a tag; its version stays until a cleanup
    #[command(after_help = "Example:\n  tiltyard tag delete cities.lance reviewed")]
    Delete {
        #[command(flatten)]
        table: TableArg,
        /// The tag's name
        name: String,
    },
}

#[derive(serde::Serialize)]
struct Entry {
    name: String,
    version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<String>,
}

impl Tag {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (Self::Create { table, .. } | Self::List { table } | Self::Delete { table, .. }) = &self;
        let table = context.table(table).await?;
        match self {
            Self::Create { name, version, .. } => {
                let version = match version {
                    Some(version) => version,
                    None => table.latest().await?.version(),
                };
                table.create_tag(&name, version).await?;
                let text = format!("tag {name} is version {version}");
                context.print.done(&Entry { name, version, branch: table.branch_name().await.ok().flatten() }, text);
            }
            Self::List { .. } => {
                // A missing table has no tags either, which is not the answer to give.
                if table.versions().await?.is_empty() {
                    table.latest().await?;
                }
                let entry = |tiltyard::Tag { name, version, branch, .. }| Entry { name, version, branch };
                let tags: Vec<_> = table.tags().await?.into_iter().map(entry).collect();
                context.print.list(&tags, [("tag", false), ("version", true)], |Entry { name, version, branch }| {
                    let branch = branch.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
                    [name.clone(), format!("{version}{branch}")]
                })?;
            }
            Self::Delete { name, .. } => {
                table.delete_tag(&name).await?;
                context.print.done(&json!({ "deleted": name }), format_args!("deleted tag {name}"));
            }
        }
        Ok(())
    }
}
