//! Standard input and named pipes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tiltyard_input::Source;

use crate::exit::Usage;

pub(crate) fn is_stdin(file: &Path) -> bool {
    file.as_os_str() == "-"
}

/// Refuses `-` given twice, since standard input can be read only once.
pub(crate) fn check_stdin<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), Usage> {
    match files.into_iter().filter(|file| is_stdin(file)).count() {
        0 | 1 => Ok(()),
        _ => Err(Usage::new("standard input (-) can be named only once")),
    }
}

/// What it means when a pipe ends before its first byte. That is also how it looks when the program before it fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EmptyPipe {
    NoRows,
    /// For a command that running again would not make good: it removes rows, or uses up a key.
    Refused,
}

impl EmptyPipe {
    pub(crate) fn refused_if(irreversible: bool) -> Self {
        if irreversible { Self::Refused } else { Self::NoRows }
    }

    pub(super) fn source(self, file: &Path) -> Result<Source> {
        let is_pipe = || file.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        Ok(match self {
            Self::NoRows if is_stdin(file) => Source::stream("standard input", io::stdin()),
            Self::Refused if is_stdin(file) => Source::stream("standard input", NotEmpty(io::stdin(), false)),
            Self::Refused if is_pipe() => {
                Source::stream(file.display().to_string(), NotEmpty(File::open(file)?, false))
            }
            _ => Source::path(file),
        })
    }
}

/// A stream, and whether it has yielded a byte.
struct NotEmpty<R>(R, bool);

impl<R: Read> Read for NotEmpty<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1 |= length > 0;
        let fault = "the pipe is empty, as if its writer had failed; if no rows are meant, name an empty file instead";
        if self.1 || buffer.is_empty() { Ok(length) } else { Err(io::Error::other(fault)) }
    }
}
