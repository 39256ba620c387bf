//! The flags that say how to read input files.

use anyhow::Result;
use arrow::datatypes::{DataType, SchemaRef};
use clap::{Args, ValueEnum};
use tiltyard_input::{DateOrder, DecimalMark, Header, Options, TextFormat};

use crate::exit::Usage;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "json")]
    Jsonl,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Decimal {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Order {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Input (worked out from the file unless given)")]
pub(crate) struct InputFlags {
    /// The type of a column, such as string, int32, decimal(10,2), date or vector(768)
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed_column)]
    types: Vec<(String, DataType)>,
    /// Leave out columns that the table does not have
    #[arg(long)]
    pub(crate) ignore_extra: bool,
    /// Add the columns that the table lacks, and widen its types where the rows need it, in the same commit
    #[arg(long, conflicts_with = "ignore_extra")]
    pub(crate) evolve: bool,
    /// Whether the table has columns whose types are not known here.
    #[arg(skip)]
    pub(crate) has_unknown_columns: bool,
    /// Make no columns of folders that are named like day=2025-01-02
    #[arg(long)]
    pub(crate) no_folder_columns: bool,
    /// The format of text files
    #[arg(long, value_enum, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// The encoding of text files without a byte-order mark, such as windows-1252 or shift_jis [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The character between CSV fields, or "tab"
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,
    /// The line that holds the column names
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
    /// The file has no column names: its columns are the table's, in order
    #[arg(long, conflicts_with = "header_line")]
    no_header: bool,
    /// Leave out this many rows below the header, such as a row of units
    #[arg(long, value_name = "ROWS")]
    skip_rows: Option<usize>,
    /// Leave out this many rows at the end
    #[arg(long, value_name = "ROWS")]
    skip_footer: Option<usize>,
    /// Fill rows that end early with nulls
    #[arg(long)]
    short_rows: bool,
    /// Take " for an ordinary character
    #[arg(long)]
    no_quotes: bool,
    /// Keep the spaces around text that is not in quotes
    #[arg(long)]
    keep_spaces: bool,
    /// Keep the ' of CSV fields such as "'=1+1", which is otherwise taken for a guard against spreadsheets
    #[arg(long)]
    keep_apostrophes: bool,
    /// A CSV field that stands for null
    #[arg(long = "null", value_name = "WORD", allow_hyphen_values = true)]
    nulls: Vec<String>,
    /// The decimal mark
    #[arg(long, value_enum, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// The order of day, month and year
    #[arg(long, value_enum, value_name = "ORDER")]
    date_order: Option<Order>,
    /// The zone of times without an offset, such as UTC or Europe/Paris
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
}

pub(crate) fn typed_column(text: &str) -> Result<(String, DataType), String> {
    let (column, name) = text.rsplit_once('=').ok_or("expected COLUMN=TYPE")?;
    Ok((column.to_owned(), tiltyard_input::parse_type(name).map_err(|error| error.to_string())?))
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    if matches!(text, "tab" | "\\t") { Ok('\t') } else { text.parse().map_err(|_| "expected one character, or tab") }
}

impl InputFlags {
    /// The flags for one of several `tables`: a `--type` that starts with a table's name is for that table alone.
    pub(crate) fn for_table(&self, table: &str, tables: &[String]) -> Self {
        let own = |(column, data_type): &(String, DataType)| match column.split_once(':') {
            Some((owner, column)) if tables.iter().any(|name| name == owner) => {
                (owner == table).then(|| (column.to_owned(), data_type.clone()))
            }
            _ => Some((column.clone(), data_type.clone())),
        };
        Self { types: self.types.iter().filter_map(own).collect(), ..self.clone() }
    }

    pub(crate) fn keeps_extra(&self) -> bool {
        self.evolve || self.has_unknown_columns
    }

    /// The options for reading into a table with this schema, or into a new one.
    pub(crate) fn options(&self, schema: Option<SchemaRef>) -> Result<Options, Usage> {
        self.build(schema).map_err(Usage::new)
    }

    fn build(&self, schema: Option<SchemaRef>) -> tiltyard_input::Result<Options> {
        let header =
            if self.no_header { Header::Absent } else { self.header_line.map_or(Header::Detect, Header::Line) };
        let mut options = Options::default()
            .header(header)
            .ignore_extra(self.ignore_extra)
            .keep_extra(self.keeps_extra())
            .widen(self.evolve)
            .short_rows(self.short_rows)
            .no_quotes(self.no_quotes)
            .keep_spaces(self.keep_spaces)
            .keep_apostrophes(self.keep_apostrophes);
        options = schema.into_iter().fold(options, Options::schema);
        options = self.types.iter().fold(options, |options, (name, to)| options.column_type(name, to.clone()));
        options = self.nulls.iter().fold(options, Options::null);
        options = self.skip_rows.into_iter().fold(options, Options::skip_rows);
        options = self.skip_footer.into_iter().fold(options, Options::skip_footer);
        options = match self.input_format {
            Some(Format::Csv) => options.format(TextFormat::Csv),
            Some(Format::Jsonl) => options.format(TextFormat::Json),
            None => options,
        };
        options = match self.decimal {
            Some(Decimal::Point) => options.decimal(DecimalMark::Point),
            Some(Decimal::Comma) => options.decimal(DecimalMark::Comma),
            None => options,
        };
        options = match self.date_order {
            Some(Order::Dmy) => options.date_order(DateOrder::DayFirst),
            Some(Order::Mdy) => options.date_order(DateOrder::MonthFirst),
            Some(Order::Ymd) => options.date_order(DateOrder::YearFirst),
            None => options,
        };
        options = self.delimiter.into_iter().try_fold(options, Options::delimiter)?;
        options = self.encoding.as_deref().into_iter().try_fold(options, Options::encoding)?;
        self.timezone.as_deref().into_iter().try_fold(options, Options::timezone)
    }
}
