//! The columns that the names of folders give, as in Hive's `day=2025-01-02/part-0.parquet`.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use percent_encoding::percent_decode_str;

use crate::columns::{Names, find_column, fold, unknown};
use crate::error::{Error, Result, quoted};
use crate::reader::File;
use crate::{DecimalMark, Header, Options, Reader, Source, TextFormat, needs_quotes};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub(crate) struct Folder {
    column: String,
    value: String,
    is_required: bool,
}

impl Folder {
    pub(crate) fn parse(name: &str, is_required: bool) -> Option<Self> {
        let (column, value) = name.split_once('=').filter(|(column, _)| !column.is_empty())?;
        let [column, value] = [column, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        Some(Self { column, value, is_required })
    }
}

impl File {
    fn folder(&self, column: &str) -> Option<&Folder> {
        self.folders.iter().rfind(|folder| fold(&folder.column) == fold(column))
    }
}

pub(crate) fn is_in_folders(column: &str, files: &[File]) -> bool {
    files.iter().any(|file| file.folder(column).is_some())
}

/// Those columns, with one row for each file.
pub(crate) struct FolderColumns(RecordBatch);

impl FolderColumns {
    pub(crate) fn read(files: &[File], options: &Options, notes: &mut Vec<String>) -> Result<Self> {
        let names = choose(files, options, notes)?;
        if names.is_empty() {
            return Ok(Self(RecordBatch::new_empty(Schema::empty().into())));
        }
        // As a CSV file, they get their types by the rules of any other text. Its first column keeps a row from being empty.
        let line = |cells: Vec<Option<&str>>| {
            let quote = |text: &str| {
                if needs_quotes(text) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.into() }
            };
            cells.into_iter().fold("_".to_owned(), |line, cell| line + "," + &cell.map(quote).unwrap_or_default())
                + "\n"
        };
        let rows = files.iter().map(|file| {
            let value = |name: &&str| {
                let value = file.folder(name).map(|folder| &*folder.value).filter(|value| *value != NULL)?;
                let column = options.schema.as_ref().and_then(|table| find_column(table.fields(), name));
                // As in `month=01`.
                let is_padded =
                    column.is_some_and(|it| it.data_type().is_integer()) && value.bytes().all(|it| it.is_ascii_digit());
                let zeros = value.bytes().take_while(|digit| is_padded && *digit == b'0').count();
                Some(&value[zeros.min(value.len().saturating_sub(1))..])
            };
            line(names.iter().map(value).collect())
        });
        let text = line(names.iter().copied().map(Some).collect()) + &rows.collect::<String>();

        let is_named = |name: &str| names.iter().any(|own| fold(own) == fold(name));
        let known = |table: &SchemaRef| {
            Schema::new(Fields::from_iter(table.fields().iter().filter(|it| is_named(it.name())).cloned()))
        };
        let own = Options {
            schema: options.schema.as_ref().map(|table| known(table).into()),
            types: options.types.iter().filter(|(name, _)| is_named(name)).cloned().collect(),
            widen: options.widen,
            date_order: options.date_order,
            timezone: options.timezone,
            ..Options::default().format(TextFormat::Csv).header(Header::Line(1)).keep_extra(true).keep_apostrophes(true)
        };
        let own = own.decimal(DecimalMark::Point).skip_rows(0).skip_footer(0).delimiter(',')?;
        let in_its_file = |error: Error| match error.line().and_then(|line| files.get(line.checked_sub(2)? as usize)) {
            Some(file) => error.about_file(&format!("the folders of {}", file.name)),
            None => error,
        };
        let reader =
            Reader::open([Source::stream("the names of the folders", Cursor::new(text))], &own).map_err(in_its_file)?;
        notes.extend_from_slice(reader.notes());
        let (schema, batches) =
            (reader.schema(), reader.into_batches().collect::<Result<Vec<_>>>().map_err(in_its_file)?);
        let mut values = concat_batches(&schema, &batches)?;
        values.remove_column(schema.index_of("_")?);
        let listed = values.schema_ref().fields().iter().map(|field| quoted(field.name())).collect::<Vec<_>>();
        notes.push(format!("columns from the names of folders: {}", listed.join(", ")));
        Ok(Self(values))
    }

    pub(crate) fn fields(&self) -> &Fields {
        self.0.schema_ref().fields()
    }

    /// The rows of the file with this number, with all the columns of `schema`.
    pub(crate) fn complete(&self, file: usize, rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        if self.fields().is_empty() {
            return Ok(rows);
        }
        let repeated = UInt32Array::from_value(file as u32, rows.num_rows());
        let column = |field: &FieldRef| match self.0.column_by_name(field.name()) {
            Some(values) => take(values, &repeated, None),
            None => Ok(Arc::clone(&rows[field.name().as_str()])),
        };
        Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect::<Result<_, _>>()?)?)
    }
}

/// The names that are to be columns, in the order in which they first appear.
fn choose<'a>(files: &'a [File], options: &Options, notes: &mut Vec<String>) -> Result<Vec<&'a str>> {
    let (mut seen, mut names) = (Vec::new(), Vec::new());
    for Folder { column, is_required, .. } in files.iter().flat_map(|file| &file.folders) {
        if seen.contains(&fold(column)) {
            continue;
        }
        seen.push(fold(column));
        let has_it = |file: &&File| Names::new(&file.fields).position(column).is_some();
        let table = options
            .schema
            .as_ref()
            .map(|table| table.fields())
            .filter(|_| !(options.keep_extra && (options.widen || *is_required)));
        match (files.iter().find(has_it), files.iter().find(|file| !has_it(file))) {
            (Some(_), None) => {}
            (Some(with), Some(without)) => {
                let fault =
                    format!("{} has this column, and this file only a folder that is named after it", with.name);
                return Err(Error::new(fault).in_file(&without.name).in_column(column));
            }
            (None, _) => match table.filter(|table| find_column(table, column).is_none()) {
                None if let Some(stray) = files.iter().find(|file| *is_required && file.folder(column).is_none()) => {
                    let fault = "unlike the other files, this is in no folder that gives the column; name the folders without it";
                    return Err(Error::new(fault).in_file(&stray.name).in_column(column));
                }
                None => names.push(column.as_str()),
                Some(_) if options.ignore_extra => {}
                Some(table) if *is_required => return Err(unknown(column, table).in_file("the names of the folders")),
                Some(_) => {
                    notes.push(format!("the table has no column {}, so that folder's name is left out", quoted(column)))
                }
            },
        }
    }
    Ok(names)
}
