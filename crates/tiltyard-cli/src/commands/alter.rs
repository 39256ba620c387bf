//! `alter`: columns, config and metadata.

use anyhow::Result;
use arrow::datatypes::{DataType, Field};
use clap::Args;
use tiltyard::{At, Change};

use super::write::apply;
use crate::context::{Context, TableArg};
use crate::flags::input::typed_column;
use crate::flags::{CommitFlags, assignment};

/// Add, drop and rename columns, or set config and metadata, as one commit
#[derive(Args)]
#[command(after_help = "Columns are added, then dropped, then renamed. Columns and settings cannot share a commit.

Examples:
  tiltyard alter cities.lance --add-column \"density=population / area_km2\"
  tiltyard alter cities.lance --add-null-column mayor=string --drop-column counted --rename-column city=name
  tiltyard alter cities.lance --set-metadata owner=maps-team")]
pub(crate) struct Alter {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    commit: CommitFlags,
}

#[derive(Args)]
#[group(required = true)]
struct Changes {
    /// Add a column, computed for each row
    #[arg(long, value_name = "NAME=SQL", value_parser = assignment)]
    add_column: Vec<(String, String)>,
    /// Add a column of nulls, of a type such as string, int64, date or vector(768)
    #[arg(long, value_name = "NAME=TYPE", value_parser = typed_column)]
    add_null_column: Vec<(String, DataType)>,
    /// Drop a column, or with a.b a field of a struct
    #[arg(long, value_name = "NAME")]
    drop_column: Vec<String>,
    /// Rename a column, or with a.b a field of a struct
    #[arg(long, value_name = "OLD=NEW", value_parser = assignment)]
    rename_column: Vec<(String, String)>,
    /// Set a key of the config, which writers act on
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set_config: Vec<(String, String)>,
    /// Remove a key of the config
    #[arg(long, value_name = "KEY")]
    remove_config: Vec<String>,
    /// Set a key of the table's metadata
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set_metadata: Vec<(String, String)>,
    /// Remove a key of the table's metadata
    #[arg(long, value_name = "KEY")]
    remove_metadata: Vec<String>,
}

impl Changes {
    fn into_vec(self) -> Vec<Change> {
        let null_column = |(name, data_type)| Change::add_null_column(Field::new(name, data_type, true));
        (self.add_column.into_iter().map(|(name, sql)| Change::add_column(name, sql)))
            .chain(self.add_null_column.into_iter().map(null_column))
            .chain(self.drop_column.into_iter().map(Change::drop_column))
            .chain(self.rename_column.into_iter().map(|(from, to)| Change::rename_column(from, to)))
            .chain(self.remove_config.into_iter().map(Change::remove_config))
            .chain(self.set_config.into_iter().map(|(key, value)| Change::set_config(key, value)))
            .chain(self.remove_metadata.into_iter().map(Change::remove_metadata))
            .chain(self.set_metadata.into_iter().map(|(key, value)| Change::set_metadata(key, value)))
            .collect()
    }
}

impl Alter {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        apply(context, &dataset, self.changes.into_vec(), self.commit).await
    }
}
