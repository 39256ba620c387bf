//! `alter`: columns, config and metadata.

use anyhow::Result;
use arrow::datatypes::{DataType, Field};
use clap::Args;
use tiltyard::{At, Change};

use super::write::apply;
use crate::context::{Context, TableArg};
use crate::exit::Usage;
use crate::flags::input::typed_column;
use crate::flags::{CommitFlags, assignment};

/// Add, cast, drop and rename columns, or set config and metadata, as one commit
#[derive(Args)]
#[command(
    after_help = "Columns change in the order of the flags above, and a.b is a field of a struct. Columns and settings cannot share a commit.

Examples:
  tiltyard alter cities.lance --add-column \"density=population / area_km2\"
  tiltyard alter cities.lance --add-null-column mayor=string --drop-column counted --rename-column city=name
  tiltyard alter cities.lance --cast-column postcode=int32 --require-column id
  tiltyard alter cities.lance --set-metadata owner=maps-team"
)]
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
    /// Give a column another type, in its place and with its indices
    #[arg(long, value_name = "NAME=TYPE", value_parser = typed_column)]
    cast_column: Vec<(String, DataType)>,
    /// Compute the new values of a --cast-column, which are otherwise as by CAST
    #[arg(long, value_name = "NAME=SQL", value_parser = assignment, requires = "cast_column")]
    using: Vec<(String, String)>,
    /// Allow nulls in a column
    #[arg(long, value_name = "NAME")]
    nullable_column: Vec<String>,
    /// Forbid nulls in a column, which must have none
    #[arg(long, value_name = "NAME")]
    require_column: Vec<String>,
    /// Drop a column, or with a.b a field of a struct
    #[arg(long, value_name = "NAME")]
    drop_column: Vec<String>,
    /// Rename a column, or with a.b a field of a struct
    #[arg(long, value_name = "OLD=NEW", value_parser = assignment)]
    rename_column: Vec<(String, String)>,
    /// Partition the new rows of a partitioned table in another way, as for `tiltyard write`
    #[arg(long, value_name = "TERM")]
    partition_by: Vec<String>,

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
    fn into_vec(self) -> Result<Vec<Change>, Usage> {
        if let Some((name, _)) =
            self.using.iter().find(|(name, _)| self.cast_column.iter().all(|(cast, _)| cast != name))
        {
            return Err(Usage::new(format_args!("--using names {name}, and no --cast-column does")));
        }
        let cast = |(name, to): (String, _)| match self.using.iter().find(|(own, _)| *own == name) {
            Some((_, sql)) => Change::cast_column_using(name, to, sql),
            None => Change::cast_column(name, to),
        };
        let null_column = |(name, data_type)| Change::add_null_column(Field::new(name, data_type, true));
        let changes = (self.add_column.into_iter().map(|(name, sql)| Change::add_column(name, sql)))
            .chain(self.add_null_column.into_iter().map(null_column))
            .chain(self.cast_column.into_iter().map(cast))
            .chain(self.nullable_column.into_iter().map(|name| Change::set_nullable(name, true)))
            .chain(self.require_column.into_iter().map(|name| Change::set_nullable(name, false)))
            .chain(self.drop_column.into_iter().map(Change::drop_column))
            .chain(self.rename_column.into_iter().map(|(from, to)| Change::rename_column(from, to)))
            .chain((!self.partition_by.is_empty()).then(|| Change::partition_by(self.partition_by)))
            .chain(self.remove_config.into_iter().map(Change::remove_config))
            .chain(self.set_config.into_iter().map(|(key, value)| Change::set_config(key, value)))
            .chain(self.remove_metadata.into_iter().map(Change::remove_metadata))
            .chain(self.set_metadata.into_iter().map(|(key, value)| Change::set_metadata(key, value)));
        Ok(changes.collect())
    }
}

impl Alter {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let dataset = context.open(&self.table, At::Latest).await?;
        apply(context, &dataset, self.changes.into_vec()?, self.commit).await
    }
}
