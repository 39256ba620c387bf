//! Rows that stand among the data and are probably none: units below the header, and a total at the end.

use super::Dialect;
use super::records::Record;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::shape::Shape;
use crate::text::TextFile;
use crate::value::{looks_like_data, readings};

/// Refuses a `first` row that has nothing but words where the other rows have numbers or dates.
pub(super) fn refuse_units(first: &Record, shapes: &[Shape]) -> Result<()> {
    let spoiled = shapes.iter().filter(|shape| shape.scalars.has_lone_text_on(first.line)).count();
    let filled = first.fields().filter(|field| !field.is_blank()).count();
    if spoiled < filled.clamp(1, 2) || first.fields().any(|field| looks_like_data(field.text.trim())) {
        return Ok(());
    }
    let message = "this row looks like units or a second header; pass --skip-rows 1 to leave it out, or 0 to keep it";
    Err(Error::new(message).at_line(first.line))
}

pub(super) fn refuse_total(last: &Record, file: &TextFile, dialect: &Dialect, options: &Options) -> Result<()> {
    let label = last.fields().find(|field| !field.is_blank()).unwrap_or_default();
    let labelled = last.width() > 1 && is_total_label(label.text) && !(label.quoted && dialect.quotes_are_meant);
    if !labelled || !holds_a_sum(last, file, dialect, options)? {
        return Ok(());
    }
    let message = "the last row looks like a total; pass --skip-footer 1 to leave it out, or 0 to keep it";
    Err(Error::new(message).at_line(last.line))
}

pub(super) fn is_total_label(text: &str) -> bool {
    let labels =
        ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "合計", "合计", "итого"];
    text.len() < 32 && labels.contains(&text.trim().trim_end_matches(':').to_lowercase().as_str())
}

/// Whether a number in the `last` row is the sum of those above it, give or take their rounding.
fn holds_a_sum(last: &Record, file: &TextFile, dialect: &Dialect, options: &Options) -> Result<bool> {
    let mut sums = vec![[0.0; 2]; dialect.layout.names.len()];
    let (mut rows, mut record) = (dialect.rows(file, options)?, Record::default());
    while rows.read(&mut record)? && record.line < last.line {
        for (sums, field) in sums.iter_mut().zip(record.fields()) {
            sums.iter_mut().zip(readings(field.text)).for_each(|(sum, value)| *sum += value.unwrap_or(0.0));
        }
    }
    let mut pairs = sums.iter().zip(last.fields()).flat_map(|(sums, field)| sums.iter().zip(readings(field.text)));
    Ok(pairs.any(|(sum, total)| total.is_some_and(|total| (total - sum).abs() < total.abs() / 100.0)))
}
