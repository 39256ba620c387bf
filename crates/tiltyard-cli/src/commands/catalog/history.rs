//! `catalog log`, `catalog tag` and `catalog restore`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::json;
use tiltyard::{Catalog, CatalogCommit, CatalogTag, Name, NameChange, Restored};

use crate::exit::{self, Usage};
use crate::flags::{Description, PastFlags};
use crate::output::{Printer, counted, one_line, progress, timestamp};

/// List the catalog's commits and changes of names, newest first
#[derive(Args)]
#[command(after_help = "With an entry's time, --at gives the state right after it.

Example:
  tiltyard catalog log --catalog lake --limit 20")]
pub(crate) struct Log {
    /// At most this many entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Entry {
    time: Option<String>,
    author: Option<String>,
    message: Option<String>,
    tables: BTreeMap<Name, u64>,
    names: Vec<NameChange>,
}

impl Log {
    pub(super) async fn run(self, catalog: &Catalog, print: Printer) -> Result<()> {
        let entry = |CatalogCommit { time, author, message, tables, names, .. }| Entry {
            time: timestamp(time),
            author,
            message,
            tables,
            names,
        };
        let entries: Vec<Entry> =
            catalog.log().take(self.limit.unwrap_or(usize::MAX)).map_ok(entry).try_collect().await?;
        print.list(&entries, [("time", false), ("author", false), ("changes", false), ("message", false)], |entry| {
            let versions = entry.tables.iter().map(|(name, version)| format!("{name}@{version}"));
            // A first version says as much.
            let is_news = |change: &&NameChange| !matches!(change, NameChange::AddTable { name } if entry.tables.contains_key(name));
            let changes: Vec<String> = versions.chain(entry.names.iter().filter(is_news).map(ToString::to_string)).collect();
            let text = |value: &Option<String>| value.clone().unwrap_or_default();
            [text(&entry.time), text(&entry.author), changes.join(", "), text(&entry.message)]
        })
    }
}

#[derive(Subcommand)]
pub(crate) enum Tag {
    /// Name the present state of all tables, which cleanup then keeps
    #[command(after_help = "Example:\n  tiltyard catalog tag create --catalog lake before-load")]
    Create {
        /// Letters, digits, dots, - and _
        name: String,
    },
    /// List the catalog's tags
    #[command(after_help = "Example:\n  tiltyard catalog tag list --catalog lake")]
    List,
    /// Remove a tag; its versions stay until a cleanup
    #[command(after_help = "Example:\n  tiltyard catalog tag delete --catalog lake before-load")]
    Delete {
        /// The tag's name
        name: String,
    },
}

#[derive(Serialize)]
struct Tagged {
    name: String,
    time: Option<String>,
    tables: BTreeMap<Name, u64>,
}

impl From<CatalogTag> for Tagged {
    fn from(CatalogTag { name, time, tables, .. }: CatalogTag) -> Self {
        Self { name, time: timestamp(time), tables }
    }
}

impl Tag {
    pub(super) async fn run(self, catalog: &Catalog, print: Printer) -> Result<()> {
        match self {
            Self::Create { name } => {
                let tag = Tagged::from(catalog.create_tag(&name).await?);
                print.done(&tag, format_args!("tagged {} as {name}", counted(tag.tables.len(), "table")));
            }
            Self::List => {
                let tags: Vec<Tagged> = catalog.tags().await?.into_iter().map(Into::into).collect();
                print.list(&tags, [("tag", false), ("time", false), ("tables", true)], |tag| {
                    [tag.name.clone(), tag.time.clone().unwrap_or_default(), tag.tables.len().to_string()]
                })?;
            }
            Self::Delete { name } => {
                catalog.delete_tag(&name).await?;
                print.done(&json!({ "deleted": name }), format_args!("deleted tag {name}"));
            }
        }
        Ok(())
    }
}

/// Give the tables the contents that they had at a tag or a time, in one atomic commit
#[derive(Args)]
#[command(mut_group("PastFlags", |group| group.required(true)))]
#[command(after_help = "Names stay as they are, and tables that were created since are left alone.

Examples:
  tiltyard catalog restore --catalog lake --tag before-load
  tiltyard catalog restore --catalog lake --at 2025-05-31T09:00:00Z sales.orders sales.stock")]
pub(crate) struct Restore {
    /// Only these [default: all tables of then]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    #[command(flatten)]
    past: PastFlags,
    #[command(flatten)]
    description: Description,
}

impl Restore {
    pub(super) async fn run(self, catalog: &Catalog, print: Printer) -> Result<()> {
        let past = self.past.past().ok_or_else(|| Usage::new("give --tag or --at"))?;
        progress::begin("restoring");
        exit::may_commit();
        let tables = catalog.restore(past, &super::as_strs(&self.tables), self.description.options()).await?;
        let (mut lines, mut undo) = (Vec::new(), String::new());
        for Restored { table, was, restored, version, .. } in &tables {
            let renamed = if was == table { String::new() } else { format!(" (then {was})") };
            let what = match version == restored {
                true => "is unchanged".to_owned(),
                false => format!("version {version}: restored version {restored}"),
            };
            lines.push(one_line(&format!("{table}{renamed} {what}")).into_owned());
            undo.extend(
                (version != restored).then(|| format!(" --restore {}", quoted(&format!("{table}={}", version - 1)))),
            );
        }
        lines.push(if undo.is_empty() {
            "nothing has changed since".into()
        } else {
            format!("to undo it: tiltyard transact --catalog CATALOG{undo}")
        });
        print.done(&tables.iter().map(|table| (&table.table, table)).collect::<BTreeMap<_, _>>(), lines.join("\n"));
        Ok(())
    }
}

/// As one word of a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|character| character.is_ascii_alphanumeric() || "._-=".contains(character));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
