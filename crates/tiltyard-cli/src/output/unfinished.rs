//! Keeps rows that stop early from looking whole. A reader at the end of a pipe never sees our exit status.

use std::io::{self, Write};

/// Prints its bytes when dropped, unless they have been cleared. They are chosen to make a reader fail.
pub(super) struct Spoiler(pub(super) Vec<u8>);

impl Spoiler {
    /// Readers differ in what they refuse: too few fields, too many, a quote that never closes, or invalid UTF-8.
    pub(super) fn csv(columns: usize) -> Vec<u8> {
        [b"error\n", ",".repeat(columns.max(1)).as_bytes(), b"error\n\"the rows are incomplete \xff\n"].concat()
    }

    pub(super) const JSON: &[u8] = b"{\"error\":\"the rows are incomplete\n";
    /// The start of a message of 255 bytes.
    pub(super) const ARROW: &[u8] = b"\xff\xff\xff\xff\xff\0\0\0the rows are incomplete";
    pub(super) const PARQUET: &[u8] = b"PAR1\0the rows are incomplete";
}

impl Drop for Spoiler {
    fn drop(&mut self) {
        // The command has failed already, and says why on standard error.
        let _ = io::stdout().write_all(&self.0).and_then(|()| io::stdout().flush());
    }
}

/// Holds back the last byte written. An Arrow stream that stops between two messages counts as whole for most readers,
/// so ours is always in the middle of one, even if the process is killed.
pub(super) struct OneBehind<W> {
    out: W,
    last: Option<u8>,
}

impl<W: Write> OneBehind<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, last: None }
    }

    pub(super) fn catch_up(&mut self) -> io::Result<()> {
        self.out.write_all(self.last.take().as_slice())?;
        self.out.flush()
    }
}

impl<W: Write> Write for OneBehind<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let [front @ .., last] = bytes {
            self.out.write_all(self.last.replace(*last).as_slice())?;
            self.out.write_all(front)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
