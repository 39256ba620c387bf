//! Follows the tokens file and the audit log while the server runs.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tiltyard::rest::server::Keyring;

use super::audit::AuditLog;
use super::tokens;
use crate::output;

const PAUSE: Duration = Duration::from_secs(1);

/// An item for each SIGHUP, which is caught from this call on.
pub(super) fn hangups() -> Result<BoxStream<'static, ()>> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    #[cfg(unix)]
    return Ok(stream::poll_fn(move |context| signal.poll_recv(context)).boxed());
    #[cfg(not(unix))]
    Ok(stream::pending().boxed())
}

/// Runs for ever. What cannot be read or opened stays as it was.
pub(super) async fn follow(
    mut hangups: BoxStream<'static, ()>,
    file: Option<&Path>,
    keyring: Keyring,
    log: Option<&AuditLog>,
) {
    // A pipe can be read only once.
    let file = file.filter(|file| file.is_file());
    let (mut seen, mut is_loaded) = (None, false);
    let warn = |error: anyhow::Error| output::message("warning", format_args!("not reloaded: {error:#}"));
    loop {
        let is_hangup = tokio::time::timeout(PAUSE, hangups.next()).await.is_ok();
        if let Some(file) = file {
            let text = tokio::fs::read_to_string(file).await;
            // A file that has just changed may be half written.
            let is_settled = std::mem::replace(&mut seen, text.as_ref().ok().cloned()) == seen;
            if is_hangup || is_settled && !is_loaded {
                tokens::parse(file, text).map_or_else(warn, |tokens| keyring.replace(tokens));
            }
            is_loaded = is_settled;
        }
        if let Some(log) = log.filter(|_| is_hangup) {
            log.reopen().unwrap_or_else(warn);
        }
    }
}
