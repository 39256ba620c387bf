//! Splits CSV text into rows and fields.
//!
//! The `csv` crate, and Arrow's reader on top of it, cannot serve here: they do not say whether a field was in quotes,
//! which tells an empty string from a null, and they let an unclosed quote swallow the rest of the file.

use std::io::BufRead;

use super::quoting::{needs_quotes, unguarded};
use crate::error::{Error, Result};
use crate::limits;
use crate::source::Text;

/// The most fields in a row. A spreadsheet may pad rows to its full width with empty ones.
const MAX_FIELDS: usize = 2 * limits::COLUMNS;

/// A row of a text file. That of a JSON file is one object, and has no fields.
#[derive(Debug, Default, Clone)]
pub(crate) struct Record {
    /// The line on which the row starts.
    pub(crate) line: u64,
    pub(crate) text: String,
    /// Where each field ends in `text`, and whether it was in quotes.
    ends: Vec<(usize, bool)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Field<'a> {
    pub(super) text: &'a str,
    pub(super) quoted: bool,
}

impl Field<'_> {
    pub(super) fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    pub(super) fn has_needless_quotes(&self) -> bool {
        self.quoted && !needs_quotes(self.text) && unguarded(self.text).is_none()
    }
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len() + self.ends.len()
    }

    /// The field at `index`, which is empty past the end of the row.
    pub(super) fn field(&self, index: usize) -> Field<'_> {
        let Some(&(end, quoted)) = self.ends.get(index) else { return Field::default() };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0);
        Field { text: &self.text[start..end], quoted }
    }

    pub(super) fn fields(&self) -> impl DoubleEndedIterator<Item = Field<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.field(index))
    }

    /// The number of fields up to the last that holds something.
    pub(super) fn width(&self) -> usize {
        self.fields().rposition(|field| !field.is_blank()).map_or(0, |last| last + 1)
    }
}

pub(super) struct Records {
    input: Text,
    delimiter: u8,
    quotes: bool,
    line: u64,
    row_line: u64,
}

impl Records {
    pub(super) fn new(input: Text, delimiter: u8, quotes: bool) -> Self {
        Self { input, delimiter, quotes, line: 1, row_line: 1 }
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.input.fill_buf().map_err(|error| Error::from(error).at_line(self.line))?.first().copied())
    }

    /// Moves on to the given line, whatever the lines before it hold.
    pub(super) fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line < line {
            let Some(byte) = self.peek()? else { break };
            self.input.consume(1);
            if matches!(byte, b'\r' | b'\n') {
                self.end_line(byte)?;
            }
        }
        Ok(())
    }

    /// Reads the next row into `record`. False at the end of the file.
    pub(super) fn read(&mut self, record: &mut Record) -> Result<bool> {
        (record.line, self.row_line) = (self.line, self.line);
        record.ends.clear();
        let mut text = std::mem::take(&mut record.text).into_bytes();
        text.clear();
        let found = self.read_fields(&mut text, &mut record.ends).map_err(|error| error.at_line(self.line))?;
        // DOS programs end a file with Ctrl-Z.
        let end_mark = text == b"\x1a" && record.ends == [(1, false)] && self.peek()?.is_none();
        record.text = String::from_utf8(text).map_err(|error| Error::new(error.to_string()))?;
        Ok(found && !end_mark)
    }

    fn read_fields(&mut self, text: &mut Vec<u8>, ends: &mut Vec<(usize, bool)>) -> Result<bool> {
        if self.peek()?.is_none() {
            return Ok(false);
        }
        let (delimiter, quotes) = (self.delimiter, self.quotes);
        let ends_field = move |byte| byte == delimiter || byte == b'\n' || byte == b'\r';
        loop {
            let start = text.len();
            let mut next = self.copy_until(text, |byte| ends_field(byte) || (quotes && byte == b'"'))?;
            let quoted = next == Some(b'"') && text[start..].iter().all(|byte| *byte == b' ');
            if quoted {
                text.truncate(start);
                self.read_quoted(text)?;
                let end = text.len();
                next = self.copy_until(text, ends_field)?;
                if !text[end..].trim_ascii().is_empty() {
                    return Err(Error::new(format!(
                        "field {} goes on after its closing quote; double the quotes inside it, or pass --no-quotes",
                        ends.len() + 1
                    )));
                }
                text.truncate(end);
            } else if next == Some(b'"') {
                text.push(b'"');
                next = self.copy_until(text, ends_field)?;
            }
            ends.push((text.len(), quoted));
            match next {
                _ if ends.len() > MAX_FIELDS => return Err(limits::too_many_columns()),
                Some(byte) if byte == delimiter => {}
                Some(byte) => return self.end_line(byte).map(|_| true),
                None => return Ok(true),
            }
        }
    }

    fn read_quoted(&mut self, text: &mut Vec<u8>) -> Result<()> {
        let opened = self.line;
        loop {
            match self.copy_until(text, |byte| matches!(byte, b'"' | b'\r' | b'\n'))? {
                Some(b'"') if self.peek()? == Some(b'"') => {
                    self.input.consume(1);
                    text.push(b'"');
                }
                Some(b'"') => return Ok(()),
                Some(byte) => {
                    text.push(byte);
                    if self.end_line(byte)? {
                        text.push(b'\n');
                    }
                }
                None => {
                    let message = "a quote opens here and never closes; mend the line, or pass --no-quotes";
                    return Err(Error::new(message).at_line(opened));
                }
            }
        }
    }

    /// Counts the line that `byte` ended. True if it took a line feed after a carriage return too.
    fn end_line(&mut self, byte: u8) -> Result<bool> {
        self.line += 1;
        let pair = byte == b'\r' && self.peek()? == Some(b'\n');
        self.input.consume(usize::from(pair));
        Ok(pair)
    }

    /// Copies text up to the first byte that `stops`, and consumes and returns that byte.
    fn copy_until(&mut self, text: &mut Vec<u8>, stops: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            let available = self.input.fill_buf()?;
            let length = available.iter().position(|byte| stops(*byte)).unwrap_or(available.len());
            let stop = available.get(length).copied();
            text.extend_from_slice(&available[..length]);
            self.input.consume(length + usize::from(stop.is_some()));
            if text.len() > limits::RECORD_BYTES {
                let limit = limits::RECORD_BYTES >> 20;
                let message = format!("the row is longer than the limit of {limit} MiB; is a quote left open?");
                return Err(Error::new(message).at_line(self.row_line));
            }
            if stop.is_some() || length == 0 {
                return Ok(stop);
            }
        }
    }
}
