//! Reads CSV, JSON Lines, Parquet and Arrow IPC files, as people really save them, into Arrow batches.
//!
//! The delimiter, the header's place and the spelling of numbers and dates are worked out from the
//! file. What could be read in two ways is an [`Error`] that names the line, the column and the flag of the `tiltyard`
//! command that settles it; each flag is a method of [`Options`]. Memory does not grow with the size of a file.
//!
//! Numbers may be written as `1 234,5`, `1'234.5`, `20.25-` or in full-width digits, and dates as `31.01.2024`,
//! `Wed, Jan 31st, 2024` or `2024年1月31日`. A year outside 0 to 9999 has a sign, and is read only into a column of dates
//! or times. A map is a JSON object. In CSV, a `sep=;` line names the delimiter, Excel's `="01067"` is the text `01067`,
//! and `""` is null in a file that quotes every field. In a folder's name, values are percent-decoded, and
//! `__HIVE_DEFAULT_PARTITION__` is null.
//!
//! ```
//! use arrow::array::{AsArray, RecordBatchReader};
//! use arrow::datatypes::{DataType, Float64Type};
//! use tiltyard_input::{Options, Reader, Source};
//!
//! let file = "Prices in May\r\n\r\nzip;price;day\r\n01067;1.234,50;31.05.2024\r\n";
//! let mut reader = Reader::open([Source::stream("prices.csv", file.as_bytes())], &Options::default())?;
//! let types: Vec<_> = reader.schema().fields().iter().map(|field| field.data_type().clone()).collect();
//! assert_eq!(types, [DataType::Utf8, DataType::Float64, DataType::Date32]);
//!
//! let batch = reader.next().unwrap()?;
//! assert_eq!(batch["zip"].as_string::<i32>().value(0), "01067");
//! assert_eq!(batch["price"].as_primitive::<Float64Type>().value(0), 1234.5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod columnar;
mod columns;
mod conform;
mod csv;
mod error;
mod evolve;
mod folders;
mod json;
mod limits;
mod options;
mod parquet;
mod pieces;
mod reader;
mod shape;
mod source;
mod text;
mod types;
mod value;

pub use columns::find_column;
pub use csv::quoting::{needs_guard, needs_quotes};
pub use error::{Error, Result};
pub use options::{DateOrder, DecimalMark, Header, Options, TextFormat};
pub use reader::Reader;
pub use source::Source;
pub use types::{parse_type, type_name};
