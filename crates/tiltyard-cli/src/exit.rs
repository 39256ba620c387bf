//! How the process ends: exit statuses, the last message, and Ctrl-C.

use std::fmt;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tiltyard::{Error, Resolution, Subject};

use crate::output::{self, Printer, progress};

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const CONFLICT: u8 = 3;
const OUTCOME_UNKNOWN: u8 = 4;
/// What shells report for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

static COMMITTING: AtomicBool = AtomicBool::new(false);
static INTERRUPT_DEFERRED: AtomicBool = AtomicBool::new(false);

/// Arguments that make no sense, where the parser cannot tell.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(String);

/// A failure whose details the command has printed as its result.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Reported(pub(crate) String);

/// What `resolve` found, if not that the commit landed.
#[derive(Debug, thiserror::Error)]
#[error("{}", match .0 {
    Resolution::NotCommitted => "the commit is not in the table and never will be, so it is safe to run again",
    Resolution::Pending => "the commit may yet land; any further commit by the same store or catalog settles it",
    _ => "cleanup has removed every trace of that version",
})]
pub(crate) struct Unlanded(pub(crate) Resolution);

/// A panic, which is a bug.
#[derive(Debug, thiserror::Error)]
#[error("internal error: {0}{doubt}", doubt = doubt())]
pub(crate) struct Internal(pub(crate) tokio::task::JoinError);

impl Usage {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

/// From here on a commit may be under way, so that ending abruptly leaves its outcome open.
pub(crate) fn may_commit() {
    COMMITTING.store(true, Ordering::Relaxed);
}

fn doubt() -> &'static str {
    if COMMITTING.load(Ordering::Relaxed) {
        "; the change is whole or absent, and `tiltyard log` shows which"
    } else {
        ""
    }
}

/// Ends the process at Ctrl-C. Commits are safe against being cut off at any point.
pub(crate) fn on_interrupt() {
    tokio::spawn(async {
        while tokio::signal::ctrl_c().await.is_ok() {
            if !INTERRUPT_DEFERRED.swap(false, Ordering::Relaxed) {
                progress::end();
                output::message("error", format_args!("interrupted{}", doubt()));
                std::process::exit(INTERRUPTED.into());
            }
        }
    });
}

/// Leaves the first Ctrl-C to the command, which has a gentler way to end.
pub(crate) fn defer_interrupt() {
    INTERRUPT_DEFERRED.store(true, Ordering::Relaxed);
}

/// Decoders that panic on a damaged file are caught and reported as errors, so the panic itself is only logged.
pub(crate) fn hush_panics() {
    std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
}

fn classify(error: &anyhow::Error) -> (u8, &'static str) {
    match error.downcast_ref::<Error>() {
        Some(Error::Conflict(_)) => (CONFLICT, "conflict"),
        Some(Error::Contended { .. }) => (CONFLICT, "contended"),
        Some(Error::OutcomeUnknown { .. }) => (OUTCOME_UNKNOWN, "outcome_unknown"),
        Some(Error::PartiallyApplied { .. }) => (OUTCOME_UNKNOWN, "partially_applied"),
        Some(Error::InvalidInput(_)) => (FAILED, "invalid_input"),
        Some(Error::NotFound { .. }) => (FAILED, "not_found"),
        Some(Error::AlreadyExists { .. }) => (FAILED, "already_exists"),
        Some(Error::Unsupported(_)) => (FAILED, "unsupported"),
        Some(Error::Corrupt(_)) => (FAILED, "corrupt"),
        Some(Error::Denied(_)) => (FAILED, "denied"),
        Some(Error::Unavailable(_)) => (FAILED, "unavailable"),
        _ if matches!(error.downcast_ref(), Some(Unlanded(Resolution::NotCommitted))) => (CONFLICT, "not_committed"),
        _ if error.is::<Unlanded>() => (OUTCOME_UNKNOWN, "outcome_unknown"),
        _ if error.is::<Usage>() => (USAGE, "usage"),
        _ if error.is::<tiltyard_input::Error>() => (FAILED, "invalid_input"),
        _ if error.is::<Internal>() && COMMITTING.load(Ordering::Relaxed) => (OUTCOME_UNKNOWN, "outcome_unknown"),
        _ => (FAILED, "failed"),
    }
}

/// Ends the process with what the parser has to say: help, the version, or a mistake in the arguments.
pub(crate) fn unparsed(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").trim_end();
        report(&Usage::new(message).into(), true);
        std::process::exit(USAGE.into());
    }
    error.exit()
}

/// Prints the error, and gives its exit status.
pub(crate) fn report(error: &anyhow::Error, json: bool) -> ExitCode {
    if output::reader_left() && !error.is::<Reported>() && !error.is::<Unlanded>() {
        return ExitCode::SUCCESS;
    }
    // Many errors quote their cause themselves.
    let message = error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |message, cause| {
        if message.contains(&cause) { message } else { format!("{message}: {cause}") }
    });
    let (status, kind) = classify(error);
    let mut details = json!({ "error": kind, "message": message });
    let mut advice = String::new();
    match error.downcast_ref::<Error>() {
        Some(Error::OutcomeUnknown { version: 0, .. }) => {
            advice = "\nonly a write with --key or --sequence is safe to repeat".to_owned();
        }
        Some(Error::OutcomeUnknown { transaction_id, version, .. }) => {
            details["transaction_id"] = json!(transaction_id.to_string());
            details["version"] = json!(version);
            advice = format!("\nto find out, run: tiltyard resolve TABLE {transaction_id} --version {version}");
        }
        Some(error) if error.is_not_found(Subject::Namespace) => {
            advice = "; `tiltyard catalog create-namespace` makes one".to_owned();
        }
        Some(Error::Conflict(conflict)) => details["rival_version"] = json!(conflict.rival_version),
        _ => {}
    }
    Printer { json }.failure(&details, format_args!("{message}{advice}"));
    status.into()
}
