//! What CSV and JSON files share. Each is read twice, so that its last line has as much say in the types as its first.

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Fields};
use encoding_rs::{Encoding, UTF_8};

use crate::columns::Mapping;
use crate::csv::{self, Dialect, Record};
use crate::error::{Error, Result, quoted};
use crate::json::{self, Builder, Json};
use crate::limits;
use crate::options::{Options, TextFormat};
use crate::pieces::Chunks;
use crate::shape::Shape;
use crate::source::{Stored, Text};
use crate::types::plain;
use crate::value::Habits;

pub(crate) struct TextFile {
    stored: Stored,
    encoding: &'static Encoding,
    pub(crate) extension: String,
    pub(crate) survey: Survey,
}

/// What the first pass learned.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) columns: Vec<(String, Shape)>,
    pub(crate) rows: u64,
    pub(crate) habits: Habits,
    pub(crate) notes: Vec<String>,
    /// `None` for JSON, and for a file with nothing in it.
    pub(crate) dialect: Option<Dialect>,
}

impl TextFile {
    pub(crate) fn survey(stored: Stored, extension: &str, options: &Options) -> Result<Self> {
        let encoding = options.encoding.unwrap_or(UTF_8);
        let file = Self { stored, encoding, extension: extension.into(), survey: Survey::default() };
        let mut survey = match options.format.map_or_else(|| file.format(), Ok)? {
            TextFormat::Csv => csv::survey(&file, options)?,
            TextFormat::Json => json::survey(&file, options)?,
        };
        survey.columns.iter().for_each(|(_, shape)| survey.habits.learn(&shape.scalars));
        Ok(Self { survey, ..file })
    }

    pub(crate) fn text(&self) -> Result<Text> {
        Ok(self.stored.text(self.encoding)?)
    }

    fn format(&self) -> Result<TextFormat> {
        let mut text = self.text()?;
        let start = text.fill_buf().map_err(|error| Error::from(error).at_line(1))?;
        let mut start = start.iter().filter(|c| !c.is_ascii_whitespace());
        Ok(match (self.extension.as_str(), start.next(), start.next()) {
            // Reading as CSV settles a file with nothing in it, and UTF-16 without its byte-order mark.
            (_, None | Some(0), _) | (_, _, Some(0)) => TextFormat::Csv,
            ("json" | "jsonl" | "ndjson", ..) | (_, Some(b'{'), Some(b'"')) => TextFormat::Json,
            ("csv" | "tsv" | "tab", ..) => TextFormat::Csv,
            (_, Some(b'{'), _) | (_, Some(b'['), Some(b'{' | b']')) => TextFormat::Json,
            ("parquet" | "arrow" | "arrows" | "feather" | "ipc", ..) => {
                let message = format!("the file does not start as a .{} file does; see --input-format", self.extension);
                return Err(Error::new(message));
            }
            _ => TextFormat::Csv,
        })
    }

    /// The columns with their inferred types, which are `Null` where there was no value.
    pub(crate) fn fields(&self, options: &Options) -> Fields {
        let Survey { columns, habits, .. } = &self.survey;
        columns.iter().map(|(name, shape)| Field::new(name, shape.data_type(name, habits, options), true)).collect()
    }

    /// What the user should know about how the file is read.
    pub(crate) fn notes(&self, mapping: &Mapping) -> Vec<String> {
        let options = &*mapping.options;
        let remarks = mapping.present().filter_map(|(index, field)| {
            let builder = self.builder(index, field, options);
            let (evidence, data_type) = (&builder.shape?.scalars, field.data_type());
            let inferred = options.schema.is_none() && !builder.insisted;
            let remark = match data_type {
                DataType::FixedSizeList(_, size) if inferred => format!("is read as vectors of {size} float32 values"),
                DataType::Int64 | DataType::Float64 if inferred && evidence.may_count_days(is_date_name(field)) => {
                    "is read as numbers; if they are a spreadsheet's dates, pass --type COLUMN=date or timestamp".into()
                }
                _ => evidence.remark(data_type, inferred, &evidence.spelling(builder.habits, options))?,
            };
            Some(format!("column {} {remark}", quoted(field.name())))
        });
        self.survey.notes.iter().cloned().chain(remarks).collect()
    }

    fn builder<'a>(&'a self, index: usize, field: &'a Field, options: &'a Options) -> Builder<'a> {
        let (shape, habits) = (self.survey.columns.get(index).map(|(_, shape)| shape), &self.survey.habits);
        let insisted = options.named_type(field.name()).is_some();
        Builder { field, shape, habits, insisted, in_vector: false, options }
    }

    /// The second pass, a chunk of rows at a time.
    pub(crate) fn chunks(self, mapping: Arc<Mapping>) -> Result<Chunks> {
        let (mut next_records, keys) =
            (self.records(mapping.width(), &mapping.options)?, self.fields(&mapping.options));
        let mut next = move || {
            let records = next_records()?;
            let converted = (!records.is_empty()).then(|| self.convert(&records, &keys, &mapping)).transpose();
            converted.map_err(|error| records.get(error.row).iter().map(|row| row.line).fold(error, Error::at_line))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    /// For each of these columns, whether it has a value that the field's type does not hold. It takes a pass.
    pub(crate) fn misfits(&self, columns: &[(usize, &Field)], options: &Options) -> Result<Vec<bool>> {
        let (mut next_records, keys) = (self.records(0, options)?, self.fields(options));
        let mut misfits = vec![false; columns.len()];
        while let rows @ [_, ..] = &next_records()?[..] {
            let members = self.members(rows, &keys)?;
            for ((index, field), is_misfit) in columns.iter().zip(&mut misfits).filter(|(_, is_misfit)| !**is_misfit) {
                *is_misfit = self.column(rows, &members[*index], (*index, field), options).is_err();
            }
        }
        Ok(misfits)
    }

    /// Gives a chunk at each call, and an empty one at the end. A row is to take `width` values at least.
    fn records(&self, width: usize, options: &Options) -> Result<impl FnMut() -> Result<Vec<Record>> + Send + use<>> {
        type ReadRecord = Box<dyn FnMut(&mut Record) -> Result<bool> + Send>;
        let mut read: ReadRecord = if let Some(dialect) = &self.survey.dialect {
            let mut rows = dialect.rows(self, options)?;
            Box::new(move |record| rows.read(record))
        } else {
            let mut objects = json::Records::new(self.text()?);
            Box::new(move |record| objects.read(record))
        };
        let batch_rows = limits::batch_rows(self.survey.columns.len().max(width));
        Ok(move || {
            let (mut records, mut record, mut bytes) = (Vec::new(), Record::default(), 0);
            while records.len() < batch_rows && bytes < limits::BATCH_BYTES && read(&mut record)? {
                bytes += record.bytes();
                records.push(record.clone());
            }
            Ok(records)
        })
    }

    fn members<'a>(&self, rows: &'a [Record], keys: &Fields) -> Result<Vec<Vec<Json<'a>>>> {
        let objects: Vec<_> =
            rows.iter().filter(|_| self.survey.dialect.is_none()).map(|row| Some(&*row.text)).collect();
        json::members(keys, &objects, false)
    }

    fn column(
        &self,
        rows: &[Record],
        json: &[Json<'_>],
        (index, field): (usize, &Field),
        options: &Options,
    ) -> Result<ArrayRef> {
        let field = field.clone().with_data_type(plain(field.data_type()));
        let builder = self.builder(index, &field, options);
        let array = match &self.survey.dialect {
            Some(csv) => builder.cells(&rows.iter().map(|row| csv.cell(row, index, options)).collect::<Vec<_>>()),
            None => builder.json(json),
        };
        json::required(&field, array, |_| true)
    }

    fn convert(&self, rows: &[Record], keys: &Fields, mapping: &Mapping) -> Result<Vec<ArrayRef>> {
        let members = self.members(rows, keys)?;
        let column =
            |(index, field): (usize, &Field)| self.column(rows, &members[index], (index, field), &mapping.options);
        let columns = mapping.present().map(column).collect::<Result<Vec<_>>>()?;
        let mask = mapping.mask(rows.len(), &|index| match &self.survey.dialect {
            Some(csv) => rows.iter().map(|row| Some(csv.text(row, index))).collect(),
            None => members[index].clone(),
        })?;
        Ok(columns.into_iter().chain(mask).collect())
    }
}

fn is_date_name(field: &Field) -> bool {
    let name = field.name().to_lowercase();
    let is_telling = |word| matches!(word, "at" | "on" | "day" | "time" | "timestamp" | "datum");
    name.starts_with("date") || name.ends_with("date") || name.split(['_', ' ', '-']).any(is_telling)
}
