//! What went wrong, and where in which file.

use std::fmt;

/// The result of reading input.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Input that cannot be read, or that could be read in two ways.
///
/// The message names the file, the line and the column where they are known, and the flag that settles the matter.
#[derive(Debug, Clone)]
pub struct Error {
    file: Option<String>,
    line: Option<u64>,
    column: Option<String>,
    message: String,
    /// The position of the value at fault among those being converted, from which the line follows.
    pub(crate) row: usize,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, column: None, message: message.into(), row: 0 }
    }

    pub(crate) fn at_row(self, row: usize) -> Self {
        Self { row, ..self }
    }

    pub(crate) fn in_file(mut self, file: &str) -> Self {
        self.file.get_or_insert_with(|| file.to_owned());
        self
    }

    /// Blames a file as a whole, whatever it has blamed so far.
    pub(crate) fn about_file(self, file: &str) -> Self {
        Self { file: Some(file.to_owned()), line: None, ..self }
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.line.get_or_insert(line);
        self
    }

    /// Names the column. Called on the way out of nested fields, it builds up a dotted path.
    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.column = Some(self.column.map_or_else(|| name.to_owned(), |inner| format!("{name}.{inner}")));
        self
    }

    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// The name of the column at fault.
    pub fn column(&self) -> Option<&str> {
        self.column.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!("line {line}"));
        let column = self.column.as_deref().map(|name| format!("column {}", quoted(name)));
        let place: Vec<String> = [self.file.clone(), line, column].into_iter().flatten().collect();
        if !place.is_empty() {
            write!(f, "{}: ", place.join(", "))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        if encoding_rs_rw::MalformedError::wrapped_in(&error).is_some() {
            let fault = "these bytes are not UTF-8, or what a byte-order mark or flag names";
            return Self::new(format!("{fault}; mend the line, or pass --encoding, such as windows-1252"));
        }
        error.downcast::<Self>().unwrap_or_else(|other| Self::new(other.to_string()))
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

/// Text from a file, made fit for a message: in quotes, escaped and short.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String = text.chars().take(SHOWN).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
