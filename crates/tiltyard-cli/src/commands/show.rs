//! `show`: what one version of a table consists of.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use tiltyard::{At, Dataset, Due, Partition};
use tiltyard_input::type_name;

use crate::context::{Context, TableArg};
use crate::flags::VersionFlags;
use crate::output::{Grid, one_line, timestamp};

/// Describe a table: its version, size, columns, indices and settings
#[derive(Args)]
#[command(after_help = "Examples:
  tiltyard show cities.lance
  tiltyard show cities.lance --version 1 --json")]
pub(crate) struct Show {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    version: VersionFlags,
}

#[derive(Serialize)]
struct Description<'a> {
    location: String,
    version: u64,
    timestamp: Option<String>,
    rows: u64,
    fragments: usize,
    fragment_ids: Vec<u32>,
    file_version: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stable_row_ids: bool,
    columns: Vec<Column<'a>>,
    indices: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    partitioned_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitions: Option<Vec<Partition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    maintenance_due: Option<Due>,
    config: &'a BTreeMap<String, String>,
    metadata: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
struct Column<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    data_type: String,
    nullable: bool,
}

impl Show {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, self.version.at()).await?;
        let (snapshot, schema) = (dataset.snapshot(), dataset.schema());
        let manifest = snapshot.manifest();
        let (mut fragments, mut partitions) = (manifest.fragments.len(), None);
        let own = manifest.indices.iter().filter(|index| !index.is_system());
        let mut indices: BTreeSet<String> = own.map(|index| index.name().into()).collect();
        let rows = if dataset.is_partitioned() {
            let all = partitions.insert(dataset.partitions().await?);
            fragments = all.iter().map(|partition| partition.fragments).sum();
            indices.extend(dataset.list_indices().await?.into_iter().map(|index| index.name));
            all.iter().map(|partition| partition.rows).sum()
        } else {
            dataset.count().await?
        };
        let columns = schema.fields().iter().map(|field| Column {
            name: field.name(),
            data_type: type_name(field.data_type()),
            nullable: field.is_nullable(),
        });
        let description = Description {
            location: dataset.table().location().to_string(),
            version: manifest.version,
            timestamp: manifest.timestamp.and_then(timestamp),
            rows,
            fragments,
            fragment_ids: dataset.fragment_ids(),
            file_version: manifest.file_version()?,
            stable_row_ids: manifest.has_stable_row_ids(),
            columns: columns.collect(),
            indices,
            partitioned_by: dataset.partitioned_by()?,
            partitions,
            maintenance_due: if self.version.at() == At::Latest { due(&dataset).await } else { None },
            config: &manifest.config,
            metadata: &manifest.table_metadata,
        };
        context.print.result(&description, &description)
    }
}

/// What `maintain` would do, if anything. What stands in its way is for that command to tell.
pub(super) async fn due(dataset: &Dataset) -> Option<Due> {
    dataset.maintenance_due().await.ok().filter(Due::any)
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line =
            |label: &str, value: &dyn fmt::Display| writeln!(f, "{label:<14}{}", one_line(&value.to_string()));
        line("location", &self.location)?;
        line("version", &self.version)?;
        self.timestamp.iter().try_for_each(|time| line("committed", time))?;
        line("rows", &self.rows)?;
        line("fragments", &self.fragments)?;
        if let Some(partitions) = &self.partitions {
            line("partitions", &format_args!("{}, by {}", partitions.len(), self.partitioned_by.join(", ")))?;
        }
        line("file version", &self.file_version)?;
        if self.stable_row_ids {
            line("row ids", &"stable")?;
        }
        self.indices.iter().try_for_each(|name| line("index", name))?;
        self.maintenance_due.iter().try_for_each(|due| line("due", &format_args!("{due}: run `tiltyard maintain`")))?;
        for (label, settings) in [("config", self.config), ("metadata", self.metadata)] {
            // Tiltyard's own books, such as idempotency keys, are long and are left to --json.
            for (key, value) in settings.iter().filter(|(key, _)| !key.starts_with("tiltyard.")) {
                line(label, &format_args!("{key} = {value}"))?;
            }
        }
        let mut text = Vec::new();
        let mut grid = Grid::new(&mut text, [("column", false), ("type", false), ("nulls", false)]);
        let row = |column: &Column<'_>| {
            grid.push([column.name, &column.data_type, if column.nullable { "yes" } else { "no" }])
        };
        self.columns.iter().try_for_each(row).and_then(|()| grid.flush()).map_err(|_| fmt::Error)?;
        write!(f, "\n{}", String::from_utf8_lossy(&text))
    }
}
