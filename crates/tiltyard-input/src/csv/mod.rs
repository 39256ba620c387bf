//! CSV files: one pass to learn the columns, and one to convert them.

mod layout;
pub(crate) mod quoting;
mod records;
mod rows;
mod strays;

use arrow::datatypes::DataType;

use self::layout::Layout;
use self::quoting::unguarded;
use self::records::Field;
pub(crate) use self::records::Record;
use self::rows::Rows;
use crate::error::Result;
use crate::options::Options;
use crate::shape::{Shape, is_vector_name};
use crate::text::{Survey, TextFile};
use crate::types::plain;
use crate::value::{Cell, Syntax};

/// What the first pass learned about how to read the rows.
pub(crate) struct Dialect {
    layout: Layout,
    /// For each column of the survey, its position in a row.
    positions: Vec<usize>,
    /// Where every field is in quotes, `""` is all there is to write a null with.
    always_quoted: bool,
    /// The file has no needless quotes, so those that it has mark text as meant.
    quotes_are_meant: bool,
    /// Every formula in the file is behind a guard, which is then no part of the text.
    guarded: bool,
}

pub(crate) fn survey(file: &TextFile, options: &Options) -> Result<Survey> {
    let Some(layout) = Layout::find(file, options)? else { return Ok(Survey::default()) };
    let mut survey = Survey::default();
    survey.habits.delimiter = Some(layout.delimiter);
    if layout.skipped_title {
        survey.notes.push(format!("the header is on line {}, and the lines above it are skipped", layout.first_line));
    }
    let mut shapes: Vec<Shape> = layout.names.iter().map(|_| Shape::default()).collect();
    // What a column of text holds is no evidence of how the file spells numbers, nor of a row of units.
    let known_type = options.known_types();
    let is_text = |name| known_type(name).map(plain).as_ref().is_some_and(DataType::is_string);
    let columns: Vec<_> = layout.names.iter().map(|name| (name, is_text(name), is_vector_name(name))).collect();
    let (mut rows, header) = Rows::open(file, &layout, options)?;
    let mut dialect = Dialect {
        layout: layout.clone(),
        positions: Vec::new(),
        always_quoted: rows.header_quoted,
        quotes_are_meant: !header.fields().any(|name| name.has_needless_quotes()),
        guarded: layout.delimiter == b',' && !options.keep_apostrophes,
    };
    let (mut record, mut last, mut first) = (Record::default(), Record::default(), None);
    let (mut padded, mut first_guard) = (None, None);
    let mut watch_guards = |field: Field<'_>, line, dialect: &mut Dialect| match unguarded(field.text) {
        Some(_) if field.quoted => _ = first_guard.get_or_insert(line),
        bare => dialect.guarded &= bare.is_none() && !field.text.starts_with(['=', '@']),
    };
    header.fields().for_each(|name| watch_guards(name, header.line, &mut dialect));
    while rows.read(&mut record)? {
        survey.rows += 1;
        first.get_or_insert_with(|| record.clone());
        for ((shape, (name, is_text, is_vector)), field) in shapes.iter_mut().zip(&columns).zip(record.fields()) {
            dialect.always_quoted &= field.quoted;
            dialect.quotes_are_meant &= !field.has_needless_quotes() || field.text == *name;
            watch_guards(field, record.line, &mut dialect);
            let Some(cell) = cell(field, false, options) else { continue };
            if cell.syntax == Syntax::Field && cell.text.len() < field.text.len() && layout.delimiter != b' ' {
                padded.get_or_insert(record.line);
            }
            if !(*is_text || (*is_vector && shape.observe_vector(&cell.text, record.line, options))) {
                shape.scalars.observe(&cell, record.line, options);
            }
        }
        std::mem::swap(&mut record, &mut last);
    }
    dialect.guarded &= dialect.quotes_are_meant;
    if let Some(first) = first.filter(|_| options.skip_rows.is_none() && layout.has_header) {
        strays::refuse_units(&first, &shapes)?;
    }
    if options.skip_footer.is_none() && survey.rows > 1 {
        strays::refuse_total(&last, file, &dialect, options)?;
    }
    for (line, done, flag) in [
        (rows.repeated_header, "rows that repeat the header are skipped", "--skip-rows 0"),
        (padded, "spaces around values are dropped", "--keep-spaces"),
        (first_guard.filter(|_| dialect.guarded), "apostrophes that guard formulas are dropped", "--keep-apostrophes"),
    ] {
        survey.notes.extend(line.map(|line| format!("{done}, first on line {line}; {flag} keeps them")));
    }
    for (position, (name, shape)) in layout.names.iter().zip(shapes).enumerate() {
        let name = match unguarded(name).filter(|_| dialect.guarded && header.field(position).text.trim() == name) {
            _ if name.is_empty() && layout.has_header && shape.scalars.is_empty() => continue,
            _ if name.is_empty() => format!("column_{}", position + 1),
            bare => bare.unwrap_or(name).to_owned(),
        };
        survey.columns.push((name, shape));
        dialect.positions.push(position);
    }
    Ok(Survey { dialect: Some(dialect), ..survey })
}

/// A field's value, or `None` for a null.
fn cell<'a>(field: Field<'a>, always_quoted: bool, options: &Options) -> Option<Cell<'a>> {
    let text = if field.quoted || options.keep_spaces { field.text } else { field.text.trim_matches(' ') };
    // Exports for Excel write ="01067" to keep a code from being read as a number.
    if let Some(code) = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'))
        && !(field.quoted || code.contains('"'))
    {
        return Some(Cell { text: code.into(), syntax: Syntax::String });
    }
    let null = match text {
        "" => !field.quoted || always_quoted,
        "\\N" if !field.quoted => true,
        _ => options.nulls.iter().any(|word| word == text),
    };
    (!null).then(|| Cell { text: text.into(), syntax: Syntax::Field })
}

impl Dialect {
    pub(crate) fn rows(&self, file: &TextFile, options: &Options) -> Result<Rows> {
        Ok(Rows::open(file, &self.layout, options)?.0)
    }

    pub(crate) fn text<'a>(&self, row: &'a Record, column: usize) -> &'a str {
        row.field(self.positions[column]).text.trim()
    }

    /// A row's value in a column of the survey.
    pub(crate) fn cell<'a>(&self, row: &'a Record, column: usize, options: &Options) -> Option<Cell<'a>> {
        let field = row.field(self.positions[column]);
        let text = unguarded(field.text).filter(|_| self.guarded).unwrap_or(field.text);
        cell(Field { text, ..field }, self.always_quoted, options)
    }
}
