//! Appends that the server commits. The routes are our own, since another server would pass over the keys.

use serde::Deserialize;
use serde_json::json;
use tiltyard_commit::{CommitOptions, Error, Name, Result, RetryPolicy, Subject};

use super::RestCatalog;
use super::failure::Failure;
use super::transport::Request;
use crate::wire::{Terms, Written};

#[derive(Deserialize)]
struct Columns {
    stream: Vec<u8>,
}

impl RestCatalog {
    /// Has the server add the rows of an Arrow IPC stream to a table, which is created if it is missing.
    ///
    /// With a key or a sequence number they are sent until there is an answer, within the client's patience. Without,
    /// a lost answer is [`Error::OutcomeUnknown`].
    pub async fn append(&self, name: &Name, stream: Vec<u8>, options: &CommitOptions) -> Result<Written> {
        if options.expected_version().is_some() || options.is_detached() {
            return Err(Error::invalid_input(
                "an append through the server can neither expect a version nor be detached",
            ));
        }
        let request = Request::table(name, "tiltyard/append")?.query("terms", Some(json!(Terms::of(options))));
        let mut is_in_doubt = false;
        let worth_repeating = |failure: &Failure| {
            is_in_doubt |= failure.leaves_doubt();
            failure.was_put_off() || options.runs_once() && failure.is_transient()
        };
        let answer = self.send_while(request.rows(stream.into()), RetryPolicy::default(), worth_repeating).await;
        answer.map_err(|failure| match refusal(failure, |failure| failure.about_new(name)) {
            cause if is_in_doubt => Error::unanswered(name, cause),
            error => error,
        })
    }

    /// A table's columns, as an Arrow IPC stream without rows.
    pub async fn columns(&self, name: &Name) -> Result<Vec<u8>> {
        let answer = self.read::<Columns>(Request::table(name, "tiltyard/columns")?).await;
        Ok(answer.map_err(|failure| refusal(failure, |failure| failure.about(Subject::Table, name)))?.stream)
    }
}

fn refusal(failure: Failure, otherwise: impl FnOnce(Failure) -> Error) -> Error {
    match failure.is_missing_route() {
        true => Error::unsupported(format!("this server cannot take the rows: {}", failure.into_message())),
        false => otherwise(failure),
    }
}
