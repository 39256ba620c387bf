//! The specification's errors.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use tiltyard_commit::{Error, Subject};

use super::Outcome;
use crate::wire::{ErrorBody, MAX_MESSAGE_CHARS, code};

/// Why a request was not carried out.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) code: u32,
    pub(super) message: String,
    pub(super) outcome: Outcome,
}

impl Fault {
    /// Messages quote what callers sent, so they are cut short.
    pub(super) fn new(code: u32, message: impl Display) -> Self {
        let outcome = match code {
            code::CONFLICT => Outcome::Conflict,
            code::UNAVAILABLE | code::INTERNAL => Outcome::Unknown,
            _ => Outcome::Failed,
        };
        Self { code, message: message.to_string().chars().take(MAX_MESSAGE_CHARS).collect(), outcome }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(code::INVALID_INPUT, message)
    }

    pub(super) fn unsupported(message: impl Display) -> Self {
        Self::new(code::UNSUPPORTED, message)
    }

    /// The commit engine knows when a failure of storage has left the tables as they were.
    pub(super) fn of_commit(error: Error) -> Self {
        let is_in_doubt = error.may_have_committed();
        match Self::from(error) {
            fault if fault.outcome == Outcome::Unknown && !is_in_doubt => Self { outcome: Outcome::Failed, ..fault },
            fault => fault,
        }
    }

    /// Clients take a status below 500 to mean that nothing was changed.
    fn status(&self) -> StatusCode {
        match self.code {
            code::UNSUPPORTED => StatusCode::NOT_ACCEPTABLE,
            code::NAMESPACE_NOT_FOUND | code::TABLE_NOT_FOUND | code::TAG_NOT_FOUND | code::VERSION_NOT_FOUND => {
                StatusCode::NOT_FOUND
            }
            code::NAMESPACE_EXISTS
            | code::NAMESPACE_NOT_EMPTY
            | code::TABLE_EXISTS
            | code::TAG_EXISTS
            | code::CONFLICT
            | code::INVALID_TABLE_STATE => StatusCode::CONFLICT,
            code::INVALID_INPUT => StatusCode::BAD_REQUEST,
            code::PERMISSION_DENIED => StatusCode::FORBIDDEN,
            code::UNAUTHENTICATED => StatusCode::UNAUTHORIZED,
            code::THROTTLED => StatusCode::TOO_MANY_REQUESTS,
            code::UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::InvalidInput(_) => code::INVALID_INPUT,
            Error::NotFound { what: Subject::Namespace, .. } => code::NAMESPACE_NOT_FOUND,
            Error::NotFound { what: Subject::Table, .. } => code::TABLE_NOT_FOUND,
            Error::NotFound { what: Subject::Tag, .. } => code::TAG_NOT_FOUND,
            Error::NotFound { what: Subject::Version, .. } => code::VERSION_NOT_FOUND,
            Error::AlreadyExists { what: Subject::Namespace, .. } => code::NAMESPACE_EXISTS,
            Error::AlreadyExists { what: Subject::Table, .. } => code::TABLE_EXISTS,
            Error::AlreadyExists { what: Subject::Tag, .. } => code::TAG_EXISTS,
            Error::Conflict(_) | Error::Contended { .. } => code::CONFLICT,
            Error::Unsupported(_) => code::UNSUPPORTED,
            Error::Corrupt(_) => code::INVALID_TABLE_STATE,
            Error::Denied(cause) => {
                return Self::new(code::PERMISSION_DENIED, format_args!("the server's storage refused it: {cause}"));
            }
            Error::Unavailable(_) | Error::OutcomeUnknown { .. } => code::UNAVAILABLE,
            _ => code::INTERNAL,
        };
        Self::new(code, error)
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status = self.status();
        if status.is_server_error() {
            tracing::warn!(error = self.message, "a request failed");
        }
        let mut response = (status, Json(ErrorBody { error: Some(self.message), code: self.code })).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
