//! The settings that settle what a file leaves open.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, SchemaRef};
use encoding_rs::Encoding;

use crate::columns::{Names, undotted};
use crate::error::{Error, Result, quoted};

/// A kind of text file. Parquet, Arrow IPC and gzip are known by their first bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextFormat {
    /// Rows of separated fields.
    Csv,
    /// JSON objects: one after another, or in one array.
    Json,
}

/// The character before the fraction of a number. The other one may group thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// How to read a date such as `01/02/03`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    DayFirst,
    /// Month, day, year.
    MonthFirst,
    /// Year, month, day.
    YearFirst,
}

/// Where the column names of a CSV file are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Header {
    /// In the first row that is not a title or a comment.
    #[default]
    Detect,
    /// On this line, counted from 1. The lines above it are skipped.
    Line(u64),
    /// Nowhere: the columns are those of the schema, in order, or `column_1`, `column_2` and so on.
    Absent,
}

/// How to read input. By default everything is worked out from the files.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) types: Vec<(String, DataType)>,
    pub(crate) ignore_extra: bool,
    pub(crate) keep_extra: bool,
    pub(crate) widen: bool,
    pub(crate) omit_absent: bool,
    pub(crate) mask: Option<String>,
    pub(crate) format: Option<TextFormat>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) header: Header,
    pub(crate) skip_rows: Option<usize>,
    pub(crate) skip_footer: Option<usize>,
    pub(crate) short_rows: bool,
    pub(crate) no_quotes: bool,
    pub(crate) keep_spaces: bool,
    pub(crate) keep_apostrophes: bool,
    pub(crate) nulls: Vec<String>,
    pub(crate) decimal: Option<DecimalMark>,
    pub(crate) date_order: Option<DateOrder>,
    pub(crate) timezone: Option<Tz>,
}

/// Defines methods that each set the field of their name.
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident($argument:ident: $type:ty) = $value:expr;)*) => {
        impl Options {$(
            $(#[$doc])*
            pub fn $field(mut self, $argument: $type) -> Self {
                self.$field = $value;
                self
            }
        )*}
    };
}

setters! {
    /// Gives the batches exactly this schema, such as that of the table they go to. Columns are matched by name.
    schema(schema: SchemaRef) = Some(schema);
    /// Leaves out columns that the schema lacks, where they would be an error (`--ignore-extra`).
    ignore_extra(ignore: bool) = ignore;
    /// Adds the columns that the schema lacks to it, with the types that a new table would give them.
    keep_extra(keep: bool) = keep;
    /// Widens the schema's types, and adds fields to its structs, where the files need that (`--evolve`).
    widen(widen: bool) = widen;
    /// Leaves out the columns of the schema that no file has, where they would be null. An upsert needs that.
    omit_absent(omit: bool) = omit;
    /// Adds a last column of this name, where rows can differ in what they leave out. It is a struct that mirrors the
    /// columns and their struct fields, and is null for each value left out. The other columns then allow nulls.
    mask(column: impl Into<String>) = Some(column.into());
    /// Reads text as this format, whatever the file is called (`--input-format`).
    format(format: TextFormat) = Some(format);
    /// Says where the column names are (`--header-line`, `--no-header`).
    header(header: Header) = header;
    /// Skips this many rows below the header of a CSV file. With 0, a row that looks like units, or that repeats the
    /// header, is data (`--skip-rows`).
    skip_rows(rows: usize) = Some(rows);
    /// Skips this many rows at the end of a CSV file. With 0, a row that looks like a total is data (`--skip-footer`).
    skip_footer(rows: usize) = Some(rows);
    /// Fills CSV rows that end early with nulls, where they would be an error (`--short-rows`).
    short_rows(allow: bool) = allow;
    /// Takes `"` in a CSV file for an ordinary character (`--no-quotes`).
    no_quotes(ordinary: bool) = ordinary;
    /// Keeps the spaces around CSV text that is not in quotes (`--keep-spaces`).
    keep_spaces(keep: bool) = keep;
    /// Keeps the `'` that [guards](crate::needs_guard) a CSV field from a spreadsheet (`--keep-apostrophes`).
    keep_apostrophes(keep: bool) = keep;
    /// Says which character is the decimal mark (`--decimal`).
    decimal(mark: DecimalMark) = Some(mark);
    /// Says how dates are ordered, and allows two-digit years, from 1969 to 2068 (`--date-order`).
    date_order(order: DateOrder) = Some(order);
}

impl Options {
    /// Reads a column as this type, where the type would otherwise be inferred (`--type`).
    pub fn column_type(mut self, column: impl Into<String>, data_type: DataType) -> Self {
        self.types.push((undotted(&column.into()), data_type));
        self
    }

    /// Reads text without a byte-order mark in this encoding, named as on the web, and not as UTF-8 (`--encoding`).
    pub fn encoding(mut self, label: &str) -> Result<Self> {
        let unknown = || {
            Error::new(format!("unknown encoding {}; try utf-8, utf-16le, windows-1252 or shift_jis", quoted(label)))
        };
        self.encoding = Some(Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)?);
        Ok(self)
    }

    /// Splits CSV fields at this ASCII character (`--delimiter`).
    pub fn delimiter(mut self, delimiter: char) -> Result<Self> {
        let byte = u8::try_from(delimiter).ok().filter(|byte| byte.is_ascii() && !b"\"\r\n".contains(byte));
        self.delimiter = Some(byte.ok_or_else(|| Error::new(format!("{delimiter:?} cannot be the delimiter")))?);
        Ok(self)
    }

    /// Reads this CSV field as null in every column (`--null`).
    pub fn null(mut self, word: impl Into<String>) -> Self {
        self.nulls.push(word.into());
        self
    }

    /// Gives the zone of times that have no offset, such as `Europe/Paris` or `+02:00` (`--timezone`).
    pub fn timezone(mut self, zone: &str) -> Result<Self> {
        let unknown = |_| Error::new(format!("unknown time zone {}; try UTC, Europe/Paris or +02:00", quoted(zone)));
        self.timezone = Some(zone.parse().map_err(unknown)?);
        Ok(self)
    }

    /// The type that the user named for a column of the table.
    pub(crate) fn named_type(&self, column: &str) -> Option<&DataType> {
        self.types.iter().rfind(|(name, _)| name == column).map(|(_, data_type)| data_type)
    }

    /// Finds the type of a file's column, if it does not have to be inferred.
    pub(crate) fn known_types<'a>(&'a self) -> impl Fn(&str) -> Option<&'a DataType> {
        let table = self.schema.as_ref().map(|schema| (schema.fields(), Names::new(schema.fields())));
        move |column| {
            let own = table.as_ref().and_then(|(fields, names)| Some(fields[names.position(column)?].data_type()));
            own.or_else(|| self.named_type(&undotted(column)))
        }
    }
}
