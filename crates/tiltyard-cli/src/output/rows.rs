//! Batches on standard output, in the format asked for.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use clap::{Args, ValueEnum};
use futures::{Stream, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::csv::CsvWriter;
use super::unfinished::{OneBehind, Spoiler};
use super::{Grid, cells, escape, json, stdout};
use crate::exit::Usage;

/// A Parquet row group is held in memory until it is this large.
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Aligned columns, for people
    Table,
    /// With a header; nested values are JSON
    Csv,
    /// One JSON object a line
    Jsonl,
    /// The Arrow IPC stream format
    Arrow,
    /// One Parquet file
    Parquet,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct FormatFlags {
    /// How to print the rows [default: table, or jsonl with --json]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// In CSV, put ' before text that a spreadsheet would run as a formula [default]
    #[arg(long, overrides_with = "no_escape_formulas")]
    escape_formulas: bool,
    /// In CSV, print all text as it is, for programs other than spreadsheets; read it back with --keep-apostrophes
    #[arg(long)]
    no_escape_formulas: bool,
}

pub(super) trait RowWriter: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    fn finish(&mut self) -> Result<()>;
}

impl FormatFlags {
    /// Prints the rows that `open` yields. If anything fails, what was printed cannot be taken for all the rows.
    pub(crate) async fn print<S>(&self, json: bool, open: impl Future<Output = Result<(SchemaRef, S)>>) -> Result<()>
    where
        S: Stream<Item = tiltyard::Result<RecordBatch>>,
    {
        let terminal = std::io::stdout().is_terminal();
        let format = self.format.unwrap_or(if json { Format::Jsonl } else { Format::Table });
        if format != Format::Csv && (self.escape_formulas || self.no_escape_formulas) {
            return Err(Usage::new("--escape-formulas and --no-escape-formulas need --format csv").into());
        }
        if terminal && matches!(format, Format::Arrow | Format::Parquet) {
            return Err(Usage::new("this format is binary; redirect the output to a file or a pipe").into());
        }
        let spoil = |schema: Option<&SchemaRef>| match format {
            Format::Csv if !terminal => Spoiler::csv(schema.map_or(0, |schema| schema.fields().len())),
            Format::Jsonl if !terminal => Spoiler::JSON.into(),
            Format::Arrow if schema.is_none() => Spoiler::ARROW.into(),
            Format::Parquet => Spoiler::PARQUET.into(),
            _ => Vec::new(),
        };
        // Declared before the writer, so that it is dropped, and printed, after what the writer still holds.
        let mut spoiler = Spoiler(spoil(None));
        let (schema, rows) = open.await?;
        let mut writer = self.writer(format, &schema, terminal)?;
        spoiler.0 = spoil(Some(&schema));
        let mut rows = std::pin::pin!(rows);
        while let Some(batch) = rows.try_next().await? {
            tokio::task::block_in_place(|| writer.write(&batch))?;
        }
        writer.finish()?;
        spoiler.0.clear();
        Ok(())
    }

    fn writer(&self, format: Format, schema: &SchemaRef, terminal: bool) -> Result<Box<dyn RowWriter>> {
        Ok(match format {
            Format::Csv => Box::new(CsvWriter::new(stdout(), schema, !self.no_escape_formulas, terminal)?),
            Format::Table => {
                let columns =
                    schema.fields().iter().map(|field| (field.name().as_str(), field.data_type().is_numeric()));
                Box::new(Grid::new(stdout(), columns).shorten(terminal))
            }
            Format::Jsonl => Box::new(JsonWriter(stdout())),
            Format::Arrow => Box::new(StreamWriter::try_new(OneBehind::new(stdout()), schema)?),
            Format::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                Box::new(ArrowWriter::try_new(stdout(), schema.clone(), Some(properties))?)
            }
        })
    }
}

impl<W: Write + Send> RowWriter for Grid<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        cells::for_each_row(batch, |row| Ok(self.push(row.iter().map(|cell| cell.unwrap_or("null")))?))
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}

struct JsonWriter<W>(W);

impl<W: Write + Send> RowWriter for JsonWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = json::options();
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let key = format!("{}{}:", if columns.is_empty() { "" } else { "," }, serde_json::to_string(field.name())?);
            columns.push((key, json::encoder(field, array, &options)?, array.logical_nulls()));
        }
        let mut line = Vec::new();
        for row in 0..batch.num_rows() {
            line.clear();
            for (key, encoder, nulls) in &mut columns {
                line.extend(key.as_bytes());
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    line.extend(b"null");
                } else {
                    encoder.encode(row, &mut line);
                }
            }
            writeln!(self.0, "{{{}}}", escape::json(std::str::from_utf8(&line)?))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

impl<W: Write + Send> RowWriter for StreamWriter<OneBehind<W>> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Self::write(self, batch)?;
        Ok(self.flush()?)
    }

    fn finish(&mut self) -> Result<()> {
        Self::finish(self)?;
        Ok(self.get_mut().catch_up()?)
    }
}

impl<W: Write + Send> RowWriter for ArrowWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Self::write(self, batch)?;
        if self.memory_size() > ROW_GROUP_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Self::finish(self)?;
        Ok(self.inner_mut().flush()?)
    }
}
