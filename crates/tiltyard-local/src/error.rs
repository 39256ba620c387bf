//! I/O errors as `object_store` errors. Callers act on the variant, so each is used only when it is certain.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use object_store::Error;

/// `tiltyard-commit` goes by this name to tell that an error is not worth retrying.
pub(crate) const STORE: &str = "local";

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {source}", path.display())]
struct Failure {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

/// Whether the error says that nothing has this path.
pub(crate) fn is_absent(cause: &io::Error) -> bool {
    // Windows counts an unreachable drive, host or share among the things "not found".
    let unreachable = cfg!(windows) && matches!(cause.raw_os_error(), Some(15 | 53 | 67));
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) && !unreachable
}

/// Turns absence into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if is_absent(&cause) => Ok(None),
        other => other.map(Some),
    }
}

/// A failure on a file that should exist: the only source of `NotFound`.
pub(crate) fn on_existing(action: &'static str, path: &Path, cause: io::Error) -> Error {
    if is_absent(&cause) {
        return Error::NotFound { path: path.display().to_string(), source: cause.into() };
    }
    failed(action, path, cause)
}

/// A failure that says nothing about whether `path` exists.
pub(crate) fn failed(action: &'static str, path: &Path, cause: io::Error) -> Error {
    let kind = cause.kind();
    let source = Box::new(Failure { action, path: path.to_owned(), source: cause });
    match kind {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::PermissionDenied { path: path.display().to_string(), source }
        }
        ErrorKind::Unsupported => Error::NotSupported { source },
        _ => Error::Generic { store: STORE, source },
    }
}

/// A failure after the change became visible. No variant that reads as a refusal may report it.
pub(crate) fn after_effect(action: &'static str, path: &Path, cause: io::Error) -> Error {
    Error::Generic { store: STORE, source: Box::new(Failure { action, path: path.to_owned(), source: cause }) }
}

pub(crate) fn already_exists(path: &Path) -> Error {
    Error::AlreadyExists { path: path.display().to_string(), source: io::Error::from(ErrorKind::AlreadyExists).into() }
}

pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::NotSupported { source: message.into().into() }
}

/// Explains that a mount lacks what a safe write needs.
pub(crate) fn unusable_mount(lack: &str, cause: &io::Error) -> io::Error {
    let message = format!(
        "this file system {lack} ({cause}), so it cannot publish a file atomically. Keep the table on another file \
         system or, if this is a mounted bucket, use the bucket's own URL (s3://, gs://, az://)"
    );
    io::Error::new(ErrorKind::Unsupported, message)
}
