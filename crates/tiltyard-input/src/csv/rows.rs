//! Picks the rows of data out of a CSV file's rows.

use std::collections::VecDeque;

use arrow::datatypes::FieldRef;

use super::layout::Layout;
use super::records::{Field, Record, Records};
use crate::error::{Error, Result, quoted};
use crate::options::Options;
use crate::text::TextFile;
use crate::types::plain;

/// The rows of data: those below the header and above the footer that are not blank.
pub(crate) struct Rows {
    records: Records,
    /// Empty if there is none, or if rows like it are data.
    header: Record,
    pub(super) header_quoted: bool,
    /// The first line on which the header came again, as it does in files that were joined.
    pub(super) repeated_header: Option<u64>,
    to_skip: usize,
    columns: usize,
    short_rows: bool,
    footer: usize,
    /// Rows read ahead, which are the footer if the file ends now.
    held: VecDeque<Record>,
}

impl Rows {
    /// The rows, and the header above them.
    pub(super) fn open(file: &TextFile, layout: &Layout, options: &Options) -> Result<(Self, Record)> {
        let mut records = Records::new(file.text()?, layout.delimiter, !options.no_quotes);
        records.skip_to(layout.first_line)?;
        let mut header = Record::default();
        if layout.has_header {
            records.read(&mut header)?;
        }
        // Where every name needs its quotes, they say nothing of the file's habits, and cannot tell a row from the header.
        let quotes_are_forced =
            header.len() > 0 && header.fields().all(|name| name.quoted && !name.has_needless_quotes());
        let header_quoted = !quotes_are_forced && header.fields().all(|name| name.quoted);
        // Only a table of nothing but text can hold such a row.
        let is_text = |field: &FieldRef| plain(field.data_type()).is_string();
        let may_be_data = quotes_are_forced && options.schema.as_ref().is_some_and(|s| s.fields().iter().all(is_text));
        let skips_repeats = header.width() > 1 && options.skip_rows != Some(0) && !may_be_data;
        let rows = Self {
            records,
            header: if skips_repeats { header.clone() } else { Record::default() },
            header_quoted,
            repeated_header: None,
            to_skip: options.skip_rows.unwrap_or(0),
            columns: layout.names.len(),
            short_rows: options.short_rows,
            footer: options.skip_footer.unwrap_or(0),
            held: VecDeque::new(),
        };
        Ok((rows, header))
    }

    pub(crate) fn read(&mut self, record: &mut Record) -> Result<bool> {
        while self.records.read(record)? {
            // Quotes mark an empty value as meant, unless the file puts them around everything.
            let padding = self.header_quoted && record.len() > 1 && record.fields().all(|field| field.quoted);
            if record.width() == 0 && (padding || record.fields().all(|field| !field.quoted)) {
                continue;
            }
            if self.to_skip > 0 {
                self.to_skip -= 1;
                continue;
            }
            if self.repeats_header(record) {
                self.repeated_header.get_or_insert(record.line);
                continue;
            }
            if self.footer > 0 {
                self.held.push_back(std::mem::take(record));
                let Some(oldest) = (self.held.len() > self.footer).then(|| self.held.pop_front()).flatten() else {
                    continue;
                };
                *record = oldest;
            }
            return self.check(record).map(|()| true).map_err(|error| error.at_line(record.line));
        }
        Ok(false)
    }

    fn repeats_header(&self, record: &Record) -> bool {
        let same = |(field, name): (Field<'_>, Field<'_>)| match field.text.strip_prefix('\u{feff}') {
            // Behind the byte-order mark of a joined file, quotes are taken for ordinary characters.
            Some(text) if !field.quoted => text.trim_matches('"') == name.text,
            _ => field.text == name.text && field.quoted == name.quoted,
        };
        record.len() == self.header.len() && record.fields().zip(self.header.fields()).all(same)
    }

    fn check(&self, record: &Record) -> Result<()> {
        let (columns, fields) = (self.columns, record.len());
        if fields > columns && record.width() > columns {
            return Err(Error::new(format!(
                "field {} holds {}, but there are {columns} columns; put quotes around a value that holds the \
                 delimiter, or pass --delimiter or --header-line",
                record.width(),
                quoted(record.field(record.width() - 1).text),
            )));
        }
        if fields < columns && !self.short_rows {
            return Err(Error::new(format!(
                "the row ends after {fields} of {columns} columns; if the file is not cut short, pass --short-rows to \
                 fill it with nulls, or --skip-footer to leave out the last rows"
            )));
        }
        Ok(())
    }
}
