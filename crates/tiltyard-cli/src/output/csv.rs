//! CSV that reads back as it was: a null is an empty field, and empty text is `""`.

use std::io::Write;

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use tiltyard_input::{needs_guard, needs_quotes};

use super::rows::RowWriter;
use super::{cells, escape};

#[derive(Clone, Copy)]
struct Style {
    escape_formulas: bool,
    terminal: bool,
    always_quote: bool,
}

pub(super) struct CsvWriter<W> {
    out: W,
    style: Style,
    names: Vec<String>,
    /// For each column, whether an empty value differs from a null.
    textual: Vec<bool>,
}

fn is_textual(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Dictionary, LargeBinary, LargeUtf8, Utf8, Utf8View};
    match data_type {
        Dictionary(_, values) => is_textual(values),
        other => matches!(other, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView),
    }
}

impl<W: Write> CsvWriter<W> {
    pub(super) fn new(mut out: W, schema: &Schema, escape_formulas: bool, terminal: bool) -> Result<Self> {
        let style = Style { escape_formulas, terminal, always_quote: false };
        let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        writeln!(out, "{}", names.iter().map(|name| style.field(name, true)).collect::<Vec<_>>().join(","))?;
        Ok(Self {
            out,
            style,
            names,
            textual: schema.fields().iter().map(|field| is_textual(field.data_type())).collect(),
        })
    }

    fn write_row(&mut self, row: &[Option<&str>]) -> Result<()> {
        // A row of bare commas is skipped as blank, so a row of nulls spells one of them out.
        let spelled = row.iter().all(Option::is_none).then(|| match self.textual.iter().position(|text| !text) {
            Some(column) => (column, "\"\""),
            None => (0, "\\N"),
        });
        // So is a row that repeats the header, unless its quotes tell it apart.
        let always_quote = row.iter().zip(&self.names).all(|(value, name)| *value == Some(name));
        let style = Style { always_quote, ..self.style };
        for (column, (value, textual)) in row.iter().zip(&self.textual).enumerate() {
            if column > 0 {
                self.out.write_all(b",")?;
            }
            match (value, spelled) {
                (Some(text), _) => self.out.write_all(style.field(text, *textual).as_bytes())?,
                (None, Some((at, null))) if at == column => self.out.write_all(null.as_bytes())?,
                (None, _) => {}
            }
        }
        Ok(self.out.write_all(b"\n")?)
    }
}

impl Style {
    fn field(self, text: &str, textual: bool) -> std::borrow::Cow<'_, str> {
        let formula = self.escape_formulas && textual && needs_guard(text);
        let text = if self.terminal { escape::line(text) } else { text.into() };
        let quoted = formula || self.always_quote || needs_quotes(&text);
        if quoted {
            format!("\"{}{}\"", if formula { "'" } else { "" }, text.replace('"', "\"\"")).into()
        } else {
            text
        }
    }
}

impl<W: Write + Send> RowWriter for CsvWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        cells::for_each_row(batch, |row| self.write_row(row))
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
