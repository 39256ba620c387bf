//! `catalog`: here the commands on its names.

mod copy;
mod history;
mod snapshot;

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Subcommand;
use serde::Serialize;
use serde_json::json;
use tiltyard::Name;
use tiltyard::commit::partitioned::table_of;

pub(super) use self::snapshot::Snapshot;
use crate::context::Context;
use crate::output::progress;

#[derive(Subcommand)]
pub(crate) enum Catalog {
    /// List the namespaces and tables in a namespace, and in all below it
    #[command(
        after_help = "Examples:\n  tiltyard catalog list --catalog lake\n  tiltyard catalog list --catalog lake sales"
    )]
    List {
        /// Where to start [default: the root]
        namespace: Option<String>,
    },
    /// Create a namespace
    #[command(after_help = "Example:\n  tiltyard catalog create-namespace --catalog lake sales")]
    CreateNamespace {
        /// A dotted name, whose parent must exist
        name: String,
    },
    /// Remove an empty namespace
    #[command(after_help = "Example:\n  tiltyard catalog drop-namespace --catalog lake sales")]
    DropNamespace {
        /// A dotted name
        name: String,
    },
    /// Give an existing table a name; its commits then go through the catalog
    #[command(after_help = "Example:\n  tiltyard catalog register --catalog lake sales.archive imported/archive.lance")]
    Register {
        /// A dotted name
        name: String,
        /// A URL, or a path relative to where the catalog keeps its tables
        location: String,
    },
    /// Forget a table's name and leave its files, which are then an ordinary table
    #[command(after_help = "Example:\n  tiltyard catalog deregister --catalog lake sales.archive")]
    Deregister {
        /// A dotted name
        name: String,
    },
    /// Give a table another name; a name.lance folder moves with it, which takes a local disk
    #[command(after_help = "Example:\n  tiltyard catalog rename --catalog lake sales.orders sales.orders_2024")]
    Rename {
        /// The table's name
        from: String,
        /// Its new name
        to: String,
    },
    Log(history::Log),
    /// Set how long the catalog keeps its log, and so its states by time; 7 days by default
    #[command(after_help = "Example:\n  tiltyard catalog keep-log --catalog lake 90d")]
    KeepLog {
        /// Such as 90d or 1year
        #[arg(value_parser = crate::flags::duration)]
        age: std::time::Duration,
    },
    /// Create, list and delete names for states of all tables
    #[command(subcommand, after_help = "Example:\n  tiltyard catalog tag create --catalog lake before-load")]
    Tag(history::Tag),
    Restore(history::Restore),
    Copy(copy::Copy),
}

#[derive(Serialize)]
struct Entry {
    name: String,
    kind: &'static str,
}

impl Catalog {
    pub(super) fn may_make_catalog(&self) -> bool {
        matches!(self, Self::CreateNamespace { .. } | Self::Register { .. })
    }

    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let warehouse = if let Self::Copy(copy) = &self { copy.warehouse.as_deref() } else { None };
        let (catalog, print) = (context.catalog_with(warehouse).await?, context.print);
        if !self.may_make_catalog() {
            context.check_catalog_exists().await?;
        }
        match self {
            Self::Log(command) => command.run(catalog, print).await?,
            Self::Tag(command) => command.run(catalog, print).await?,
            Self::Restore(command) => command.run(catalog, print).await?,
            Self::Copy(command) => command.run(catalog, context).await?,
            Self::KeepLog { age } => {
                catalog.keep_log(age).await?;
                let text = format!("the log is kept for {}", humantime::format_duration(age));
                print.done(&json!({ "seconds": age.as_secs() }), text);
            }
            Self::List { namespace } => {
                let entries = list(catalog, namespace.unwrap_or_default()).await?;
                print.list(&entries, [("name", false), ("kind", false)], |entry| {
                    [entry.name.clone(), entry.kind.into()]
                })?;
            }
            Self::CreateNamespace { name } => {
                catalog.create_namespace(&name).await?;
                print.done(&json!({ "created": name }), format_args!("created namespace {name}"));
            }
            Self::DropNamespace { name } => {
                catalog.drop_namespace(&name).await?;
                print.done(&json!({ "dropped": name }), format_args!("dropped namespace {name}"));
            }
            Self::Register { name, location } => {
                let location = catalog.register_table(&name, &location).await?.location.to_string();
                print.done(
                    &json!({ "registered": name, "location": location }),
                    format_args!("registered {location} as {name}"),
                );
            }
            Self::Deregister { name } => {
                let location = catalog.deregister_table(&name).await?.location.to_string();
                let text = format!("deregistered {name}, whose files stay in {location}");
                print.done(&json!({ "deregistered": name, "location": location }), text);
            }
            Self::Rename { from, to } => {
                catalog.rename_table(&from, &to).await?;
                print.done(&json!({ "renamed": from, "to": to }), format_args!("renamed {from} to {to}"));
            }
        }
        Ok(())
    }
}

async fn list(catalog: &tiltyard::Catalog, start: String) -> Result<Vec<Entry>> {
    progress::begin("listing");
    let (mut entries, mut namespaces) = (BTreeMap::new(), vec![start.parse::<Name>()?]);
    while let Some(namespace) = namespaces.pop() {
        let (children, tables) = catalog.backend().contents(&namespace).await?;
        for table in tables {
            match table_of(&table) {
                Some(root) if root == Name::ROOT => entries.insert((root, false), (".".into(), "partitioned table")),
                Some(name) => entries.insert((name.clone(), false), (name.to_string(), "partitioned table")),
                None => entries.insert((table.clone(), true), (spelled(&table, &children), "table")),
            };
        }
        entries.extend(children.iter().map(|name| ((name.clone(), false), (name.to_string(), "namespace"))));
        namespaces.extend(children);
    }
    Ok(entries.into_values().map(|(name, kind)| Entry { name, kind }).collect())
}

/// A table's name without quotes, unless that would be read as another name or as a table in one of the `siblings`.
fn spelled(table: &Name, siblings: &[Name]) -> String {
    let (bare, namespace) = (table.parts().join("."), table.split_last().unwrap_or_default().0);
    let is_clear = bare.parse::<Name>().is_ok_and(|read| {
        let is_within = |namespace: &Name| read.parts().starts_with(namespace.parts());
        read.parts().join(".") == bare && is_within(&namespace) && !siblings.iter().any(is_within)
    });
    if is_clear { bare } else { table.to_string() }
}

fn as_strs(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
