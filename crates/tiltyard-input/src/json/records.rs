//! Cuts JSON text into its top-level objects, within the limits on size and depth, for `serde_json` to parse.
//!
//! The objects may be one a line, spread over many lines, or the items of one array.

use std::io::BufRead;

use crate::csv::Record;
use crate::error::{Error, Result};
use crate::limits;
use crate::source::Text;

pub(crate) struct Records {
    input: Text,
    line: u64,
    after_return: bool,
    in_array: bool,
}

impl Records {
    pub(crate) fn new(input: Text) -> Self {
        Self { input, line: 1, after_return: false, in_array: false }
    }

    /// Reads the next object into `record`. False at the end of the file.
    pub(crate) fn read(&mut self, record: &mut Record) -> Result<bool> {
        let fault = loop {
            match self.next_byte()? {
                Some(b'{') => return self.rest_of_object(record).map(|()| true),
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                Some(b',' | b' ' | b'\t' | b'\r' | b'\n') => {}
                Some(_) => break "expected a JSON object, such as {\"id\": 1}, for each row",
                None if self.in_array => break "the array never closes; is the file cut short?",
                None => return Ok(false),
            }
        };
        Err(Error::new(fault).at_line(self.line))
    }

    fn rest_of_object(&mut self, record: &mut Record) -> Result<()> {
        let line = self.line;
        let refuse = |message: String| Err(Error::new(message).at_line(line));
        let mut text = vec![b'{'];
        let (mut depth, mut in_string, mut escaped) = (1, false, false);
        while depth > 0 {
            let Some(byte) = self.next_byte()? else {
                return refuse("the object that starts here never closes; is the file cut short?".into());
            };
            text.push(byte);
            match byte {
                b'\r' | b'\n' if in_string => return refuse("a string is still open at the end of the line".into()),
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' | b'[' if depth == limits::DEPTH => return Err(limits::too_deep().at_line(line)),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                b'N' | b'y' => quote_non_finite(&mut text),
                _ => {}
            }
            if text.len() > limits::RECORD_BYTES {
                return refuse(format!("the object is longer than the limit of {} MiB", limits::RECORD_BYTES >> 20));
            }
        }
        (record.line, record.text) = (line, String::from_utf8(text).map_err(|error| Error::new(error.to_string()))?);
        Ok(())
    }

    #[inline]
    fn next_byte(&mut self) -> Result<Option<u8>> {
        let ready = self.input.fill_buf().map_err(|error| Error::from(error).at_line(self.line))?;
        let Some(&byte) = ready.first() else { return Ok(None) };
        self.input.consume(1);
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
        self.after_return = byte == b'\r';
        Ok(Some(byte))
    }
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow. As strings they are read as floats all the same.
fn quote_non_finite(text: &mut Vec<u8>) {
    if let Some(word) = ["NaN", "-Infinity", "Infinity"].into_iter().find(|word| text.ends_with(word.as_bytes())) {
        text.insert(text.len() - word.len(), b'"');
        text.push(b'"');
    }
}
