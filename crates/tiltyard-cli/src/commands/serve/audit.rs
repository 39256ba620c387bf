//! The audit log: one line of JSON for each event.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use anyhow::{Context, Result};
use tiltyard::rest::server::AuditEvent;

use crate::output;

pub(super) struct AuditLog {
    path: PathBuf,
    /// `None` for standard output.
    file: RwLock<Option<File>>,
}

impl AuditLog {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let log = Self { path: path.into(), file: RwLock::default() };
        log.reopen().map(|()| log)
    }

    /// After a rotation, which has given the file another name.
    pub(super) fn reopen(&self) -> Result<()> {
        let file = (self.path != Path::new("-")).then(|| File::options().append(true).create(true).open(&self.path));
        let file = file.transpose().with_context(|| format!("cannot open the audit log {}", self.path.display()))?;
        *self.file.write().unwrap_or_else(PoisonError::into_inner) = file;
        Ok(())
    }

    pub(super) fn write(&self, event: &AuditEvent) {
        // One write for each line, so that those of several servers do not mix.
        let line = format!("{}\n", serde_json::json!(event));
        let written = match self.file.read().unwrap_or_else(PoisonError::into_inner).as_ref() {
            Some(mut file) => file.write_all(line.as_bytes()),
            None => io::stdout().write_all(line.as_bytes()),
        };
        if let Err(error) = written {
            output::message("warning", format_args!("the audit log lacks this event ({error}): {}", line.trim_end()));
        }
    }
}
