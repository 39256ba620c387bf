//! The requests a store sees, and what can go wrong with them.

use std::io;

use object_store::Error;
use object_store::path::Path;

use crate::{Gate, When};

/// The kind of a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Reading an object or a range of it.
    Get,
    /// Reading an object's metadata.
    Head,
    /// Any kind of listing.
    List,
    /// Writing an object in one request.
    Put,
    /// Starting a multipart upload.
    StartUpload,
    /// Sending one part of a multipart upload.
    PutPart,
    /// Completing a multipart upload.
    CompleteUpload,
    /// Copying an object.
    Copy,
    /// Renaming an object.
    Rename,
    /// Deleting one object.
    Delete,
}

impl Op {
    /// Whether it changes the store.
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::Head | Self::List)
    }
}

/// One request to a [`FaultyStore`](crate::FaultyStore).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// What was asked.
    pub op: Op,
    /// The object, the target of a copy or rename, or a listing's prefix (which has no trailing `/`).
    pub path: String,
    /// Whether the target must not exist yet.
    pub create_only: bool,
    /// One more than the highest round that had been answered when this was sent.
    pub round: usize,
}

/// What happens to a request in place of the usual.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It times out and has no effect.
    FailBefore,
    /// It takes effect, then times out.
    FailAfter,
    /// It takes effect and reports "already exists", as a client's own retry does after a lost reply.
    StoredThenAlreadyExists,
    /// It times out, and takes effect at [`land_delayed`](crate::FaultyStore::land_delayed).
    LandLater,
    /// It waits at the gate, then takes effect.
    Pause(Gate),
    /// It takes effect, and the reply waits at the gate.
    PauseAfter(Gate),
    /// A create-only put, copy or rename overwrites.
    IgnoreCreateOnly,
    /// The store does not implement it.
    NotImplemented,
    /// The caller may not do it, and the [`Delivery`](tiltyard_commit::Delivery) says that nothing else was sent.
    PermissionDenied,
    /// It fails with this error and has no effect, which the caller is not told.
    Error(fn(&Request) -> Error),
}

impl When<Request> {
    /// Requests of one kind.
    pub fn op(op: Op) -> Self {
        Self::any().matching(move |request| request.op == op)
    }

    /// Requests that change the store.
    pub fn write() -> Self {
        Self::any().matching(|request| request.op.is_write())
    }

    /// Gets, heads and listings.
    pub fn read() -> Self {
        Self::any().matching(|request| !request.op.is_write())
    }

    /// Only those whose path contains `part`.
    pub fn path(self, part: impl Into<String>) -> Self {
        let part = part.into();
        self.matching(move |request| request.path.contains(&part))
    }

    /// Only create-only writes.
    pub fn create_only(self) -> Self {
        self.matching(|request| request.create_only)
    }
}

impl Request {
    pub(super) fn new(op: Op, path: &Path) -> Self {
        Self { op, path: path.to_string(), create_only: false, round: 0 }
    }

    pub(super) fn timed_out(&self) -> Error {
        Error::Generic { store: "FaultyStore", source: self.cause(io::ErrorKind::TimedOut) }
    }

    pub(super) fn already_exists(&self) -> Error {
        Error::AlreadyExists { path: self.path.clone(), source: self.cause(io::ErrorKind::AlreadyExists) }
    }

    pub(super) fn permission_denied(&self) -> Error {
        Error::PermissionDenied { path: self.path.clone(), source: self.cause(io::ErrorKind::PermissionDenied) }
    }

    pub(super) fn not_implemented(&self) -> Error {
        Error::NotImplemented { operation: format!("{:?}", self.op), implementer: "FaultyStore".into() }
    }

    fn cause(&self, kind: io::ErrorKind) -> Box<io::Error> {
        Box::new(io::Error::new(kind, format!("injected: {kind} on {:?} {}", self.op, self.path)))
    }
}
