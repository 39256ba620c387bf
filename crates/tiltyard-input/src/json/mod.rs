//! JSON files: one pass to learn the columns, and one to convert them.

mod build;
pub(crate) mod mask;
mod node;
mod records;

use arrow::datatypes::DataType;

pub(crate) use self::build::{Builder, Json, members, required};
pub(crate) use self::node::Node;
pub(crate) use self::records::Records;
use crate::csv::Record;
use crate::error::Result;
use crate::options::Options;
use crate::shape::{Members, Observer};
use crate::text::{Survey, TextFile};

pub(crate) fn survey(file: &TextFile, options: &Options) -> Result<Survey> {
    let (mut records, mut record) = (Records::new(file.text()?), Record::default());
    let (mut rows, mut columns, mut observer) = (0, Members::default(), Observer::new(options));
    // The keys inside a map, or inside JSON that is kept as text, are data: there may be any number of them.
    let known_type = options.known_types();
    let is_opaque = |name: &str| known_type(name).is_some_and(|to| !to.is_nested() || matches!(to, DataType::Map(..)));
    while records.read(&mut record)? {
        rows += 1;
        let observed = observer.object(&mut columns, &record.text, record.line, &is_opaque);
        observed.map_err(|error| error.at_line(record.line))?;
    }
    Ok(Survey { columns: columns.shapes, rows, ..Survey::default() })
}
