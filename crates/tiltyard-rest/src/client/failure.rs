//! What a failed request means.

use std::fmt::Display;

use reqwest::StatusCode;
use tiltyard_commit::{Error, Name, Stalled, Subject};

use crate::wire::{ErrorBody, MAX_MESSAGE_CHARS, code};

#[derive(Debug)]
pub(super) struct Failure {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    NotSent,
    /// The server's certificate was refused, which waiting does not mend.
    Untrusted,
    /// The request may have arrived.
    Unanswered,
    /// So may one that was given up, which has had its time.
    Stalled,
    /// A success that cannot be read.
    Garbled,
    /// An error that is not the protocol's: a proxy's, or another service's.
    Status(u16),
    Code(u32),
}

impl Failure {
    pub(super) fn unanswered(url: &str, sent: bool, cause: String) -> Self {
        // The HTTP client does not export the TLS library's error type. Either way nothing was sent.
        let unsent = if cause.contains("invalid peer certificate") { Kind::Untrusted } else { Kind::NotSent };
        Self { kind: if sent { Kind::Unanswered } else { unsent }, message: format!("{url}: {cause}") }
    }

    pub(super) fn stalled(stalled: Stalled) -> Self {
        Self { kind: Kind::Stalled, message: stalled.to_string() }
    }

    pub(super) fn garbled(url: &str, detail: impl Display) -> Self {
        Self { kind: Kind::Garbled, message: format!("the answer of {url} is not a Lance catalog's: {detail}") }
    }

    pub(super) fn answered(url: &str, status: StatusCode, body: &[u8]) -> Self {
        // Other services answer with a `code` too, which is often the HTTP status.
        let body = serde_json::from_slice::<ErrorBody>(body).ok().filter(|body| body.code < 100);
        let kind = match body.as_ref().map(|body| body.code) {
            // A server error is never absence, and never a refusal.
            Some(code) if status.is_client_error() || matches!(code, code::UNSUPPORTED | code::INVALID_TABLE_STATE) => {
                Kind::Code(code)
            }
            _ => Kind::Status(status.as_u16()),
        };
        let message = match body.and_then(|body| body.error) {
            Some(text) => {
                let printable = text.chars().take(MAX_MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c });
                format!("{} ({url} answered {status})", printable.collect::<String>())
            }
            None => format!("{url} answered {status}"),
        };
        Self { kind, message }
    }

    /// The failure of a request for versions. An internal error can come after they were granted, whatever it says.
    pub(super) fn of_commit(self) -> Self {
        if self.is_internal() { Self { kind: Kind::Unanswered, ..self } } else { self }
    }

    pub(super) fn is_internal(&self) -> bool {
        self.kind == Kind::Status(500)
    }

    pub(super) fn has_code(&self, code: u32) -> bool {
        self.kind == Kind::Code(code)
    }

    /// Whether the catalog says that it has no such table or version.
    pub(super) fn is_absence(&self) -> bool {
        matches!(self.kind, Kind::Code(code::NAMESPACE_NOT_FOUND | code::TABLE_NOT_FOUND | code::VERSION_NOT_FOUND))
    }

    /// Whether the server does not have the route. Lance's own says so with an internal error.
    pub(super) fn is_missing_route(&self) -> bool {
        matches!(self.kind, Kind::Code(code::UNSUPPORTED) | Kind::Status(404..=406 | 501))
            || self.is_internal() && self.message.starts_with("Not supported: ")
    }

    /// Whether the same request may work later, and has had no effect so far.
    pub(super) fn was_put_off(&self) -> bool {
        matches!(self.kind, Kind::NotSent | Kind::Status(429) | Kind::Code(code::THROTTLED))
    }

    /// Whether a change that was asked for may have been made.
    pub(super) fn leaves_doubt(&self) -> bool {
        matches!(self.kind, Kind::Unanswered | Kind::Stalled | Kind::Garbled | Kind::Status(408 | 500 | 502..))
    }

    /// Whether the same request may work later. It may have had its effect already.
    pub(super) fn is_transient(&self) -> bool {
        self.was_put_off()
            || matches!(
                self.kind,
                Kind::Unanswered | Kind::Status(408 | 500 | 502..) | Kind::Code(code::UNAVAILABLE | code::INTERNAL)
            ) && !self.is_missing_route()
    }

    /// The error of a request about `name`, which is a table or a namespace as `subject` says.
    pub(super) fn about(self, subject: Subject, name: &Name) -> Error {
        match self.kind {
            // What is missing is the table's namespace, and so the table too.
            Kind::Code(code::NAMESPACE_NOT_FOUND) if subject == Subject::Table => Error::not_found(subject, name),
            Kind::Code(code::NAMESPACE_NOT_FOUND) => Error::not_found(Subject::Namespace, name),
            Kind::Code(code::TABLE_NOT_FOUND) => Error::not_found(Subject::Table, name),
            Kind::Code(code::TAG_NOT_FOUND) => Error::not_found(Subject::Tag, self.message),
            Kind::Code(code::NAMESPACE_NOT_EMPTY) => Error::invalid_input(format!("namespace {name} is not empty")),
            Kind::Code(code::NAMESPACE_EXISTS) => Error::already_exists(Subject::Namespace, name),
            Kind::Code(code::TABLE_EXISTS) => Error::already_exists(Subject::Table, name),
            _ => self.into(),
        }
    }

    /// The error of a request about the catalog's past, which only the server can put into words.
    pub(super) fn about_history(self) -> Error {
        let subject = match self.kind {
            _ if self.is_missing_route() => {
                return Error::unsupported(format!("this catalog cannot tell its history: {}", self.message));
            }
            Kind::Code(code::TABLE_NOT_FOUND) => Subject::Table,
            Kind::Code(code::VERSION_NOT_FOUND) => Subject::Version,
            Kind::Code(code::TAG_NOT_FOUND | code::TAG_EXISTS) => Subject::Tag,
            _ => return self.into(),
        };
        let name = self.message.strip_prefix(&format!("{subject} ")).unwrap_or(&self.message);
        match self.kind {
            Kind::Code(code::TAG_EXISTS) => {
                Error::already_exists(subject, name.rsplit_once(" already exists").map_or(name, |(name, _)| name))
            }
            _ => Error::not_found(subject, name.rsplit_once(" not found").map_or(name, |(name, _)| name)),
        }
    }

    pub(super) fn into_message(self) -> String {
        self.message
    }

    /// The error of a request that would have taken the free name `name`.
    pub(super) fn about_new(self, name: &Name) -> Error {
        match name.split_last() {
            Some((parent, _)) if self.has_code(code::NAMESPACE_NOT_FOUND) => self.about(Subject::Namespace, &parent),
            _ => self.about(Subject::Table, name),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (is_transient, is_missing_route) = (failure.is_transient(), failure.is_missing_route());
        let Failure { kind, message } = failure;
        match kind {
            _ if is_transient || kind == Kind::Stalled => Self::unavailable(message),
            Kind::Status(404) => Self::unsupported(format!("{message}: is that a Lance REST catalog?")),
            _ if is_missing_route => Self::unsupported(message),
            Kind::Code(code::PERMISSION_DENIED | code::UNAUTHENTICATED) | Kind::Status(401 | 403) | Kind::Untrusted => {
                Self::denied(message)
            }
            Kind::Code(code::INVALID_TABLE_STATE) => Self::Corrupt(message),
            Kind::Code(code::CONFLICT) => Self::unavailable(message),
            Kind::Code(_) | Kind::Status(300..500) => Self::invalid_input(message),
            _ => Self::storage(message),
        }
    }
}
