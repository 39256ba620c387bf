//! Everything that is printed: results on standard output, messages on standard error.

mod cells;
mod csv;
mod escape;
mod grid;
mod json;
mod moments;
pub(crate) mod progress;
mod rows;
mod unfinished;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::Result;
use serde::Serialize;

pub(crate) use self::escape::line as one_line;
pub(crate) use self::grid::Grid;
pub(crate) use self::rows::FormatFlags;

static READER_LEFT: AtomicBool = AtomicBool::new(false);

/// Standard output. It remembers a closed pipe, which Arrow's and Parquet's errors would hide.
pub(crate) struct Stdout;

impl Stdout {
    fn watch<T>(result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            READER_LEFT.fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
            io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
        })
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Self::watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Self::watch(io::stdout().flush())
    }
}

pub(crate) fn stdout() -> BufWriter<Stdout> {
    progress::end();
    BufWriter::with_capacity(1 << 16, Stdout)
}

/// Whether whatever read standard output has stopped, as `head` does.
pub(crate) fn reader_left() -> bool {
    READER_LEFT.load(Ordering::Relaxed)
}

/// Prints a message on standard error.
pub(crate) fn message(level: &str, text: impl Display) {
    // There is nowhere left to report a failure to print.
    progress::suspend(|| drop(writeln!(io::stderr(), "{level}: {}", escape::lines(&text.to_string()))));
}

/// Prints a command's result, for people or as JSON.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Printer {
    pub(crate) json: bool,
}

impl Printer {
    pub(crate) fn result(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let mut out = stdout();
        if self.json {
            writeln!(out, "{}", escape::json(&serde_json::to_string(value)?))?;
        } else {
            writeln!(out, "{}", escape::lines(text.to_string().trim_end()))?;
        }
        Ok(out.flush()?)
    }

    /// Prints the result of something that is done, and so must not be reported as failed.
    pub(crate) fn done(self, value: &impl Serialize, text: impl Display) {
        if let Err(error) = self.result(value, &text)
            && !reader_left()
        {
            message("warning", format_args!("{text}, but {error}"));
        }
    }

    /// Prints why the command failed, on standard error.
    pub(crate) fn failure(self, details: &serde_json::Value, text: impl Display) {
        if self.json {
            let _ = writeln!(io::stderr(), "{}", escape::json(&details.to_string()));
        } else {
            message("error", text);
        }
    }

    /// Prints a list: as a JSON array, or under `columns` (each a name, and whether it holds numbers).
    pub(crate) fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        columns: [(&str, bool); N],
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json {
            return self.result(&items, "");
        }
        let mut grid = Grid::new(stdout(), columns);
        items.iter().try_for_each(|item| grid.push(cells(item)))?;
        Ok(grid.flush()?)
    }
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: impl TryInto<u64> + Display + Copy, noun: &str) -> String {
    format!("{count} {noun}{}", if count.try_into().is_ok_and(|count| count == 1) { "" } else { "s" })
}

/// A time in UTC, to the microsecond, as `--at` goes by. `None` if a damaged file put it outside the years 1970 to 9999.
pub(crate) fn timestamp(time: SystemTime) -> Option<String> {
    const YEAR_10000: u64 = 253_402_300_800;
    let valid = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|since| since.as_secs() < YEAR_10000);
    valid.then(|| humantime::format_rfc3339_micros(time).to_string())
}
