//! Sends requests, and sorts DynamoDB's errors by whether the request can have taken effect.

use std::error::Error as StdError;
use std::iter;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_dynamodb::Error as DynamoError;
use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata, SdkError};
use tiltyard_commit::{Env, Error, RetryPolicy, with_causes};

use crate::DynamoStore;

/// The engine repeats whole calls on top of this.
const MAX_ATTEMPTS: u32 = 8;
const DEADLINE: Duration = Duration::from_secs(10);

/// Error codes and cancellation reasons of a request that had no effect, and may get through in a moment.
const BUSY: &[&str] = &[
    "LimitExceededException",
    "ProvisionedThroughputExceeded",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "ThrottlingError",
    "ThrottlingException",
    "TransactionConflict",
    "TransactionConflictException",
];

const DENIED: &[&str] = &[
    "AccessDeniedException",
    "ExpiredTokenException",
    "IncompleteSignatureException",
    "InvalidSignatureException",
    "MissingAuthenticationTokenException",
    "UnrecognizedClientException",
];

pub(crate) enum Failure {
    /// A condition did not hold, or the DynamoDB table to be created exists. Nothing was changed.
    Condition,
    /// Throttled, or in the way of another transaction. Nothing was changed, and nobody has won anything.
    Busy(String),
    /// No answer, or a server error. The request may have taken effect, or may still.
    InDoubt(String),
    /// There is no such DynamoDB table, or it is not active yet.
    NoTable(String),
    Other(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Condition => Self::storage("DynamoDB refused a request on a condition that it did not have"),
            Failure::Busy(message) | Failure::InDoubt(message) => Self::unavailable(message),
            // Not `NotFound`, which would be taken for the absence of the Lance table.
            Failure::NoTable(message) => Self::invalid_input(message),
            Failure::Other(error) => error,
        }
    }
}

pub(crate) fn malformed(error: BuildError) -> Error {
    Error::invalid_input(format!("cannot build a DynamoDB request: {error}"))
}

impl DynamoStore {
    /// Sends a request that is safe to repeat.
    pub(crate) async fn send<T, E, F>(&self, env: &Env, request: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        DynamoError: From<SdkError<E>>,
        E: StdError + 'static,
    {
        self.repeat(env, request, |failure| matches!(failure, Failure::Busy(_) | Failure::InDoubt(_))).await
    }

    /// Repeats a request only when it certainly had no effect, so that the answer speaks for every copy of it.
    pub(crate) async fn send_at_most_once<T, E, F>(&self, env: &Env, request: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        DynamoError: From<SdkError<E>>,
        E: StdError + 'static,
    {
        self.repeat(env, request, |failure| matches!(failure, Failure::Busy(_))).await
    }

    async fn repeat<T, E, F>(
        &self,
        env: &Env,
        request: impl Fn() -> F,
        again: fn(&Failure) -> bool,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        DynamoError: From<SdkError<E>>,
        E: StdError + 'static,
    {
        let mut backoff = RetryPolicy::default().with_max_attempts(MAX_ATTEMPTS).with_deadline(DEADLINE).start(env);
        loop {
            // The SDK's futures are large, and would be in the stack frame of every caller.
            let answer = Box::pin(request());
            let failure = match env.wait_for(|| format!("DynamoDB table {}", self.table_name), answer).await {
                Ok(Ok(output)) => return Ok(output),
                Ok(Err(error)) => self.classify(error),
                Err(stalled) => return Err(Failure::Other(stalled.into())),
            };
            if !again(&failure) || !backoff.wait().await {
                return Err(failure);
            }
            tracing::debug!(table = self.table_name, failures = backoff.failures(), "repeating a DynamoDB request");
        }
    }

    fn classify<E>(&self, error: SdkError<E>) -> Failure
    where
        DynamoError: From<SdkError<E>>,
        E: StdError + 'static,
    {
        if let SdkError::ServiceError(reply) = &error {
            let status = reply.raw().status().as_u16();
            return self.classify_reply(status, &error.into());
        }
        let causes = || iter::successors(Some(&error as &(dyn StdError + 'static)), |&error| error.source());
        let message = self.about(&with_causes(&error));
        match error {
            _ if causes().any(<dyn StdError>::is::<CredentialsError>) => Failure::Other(Error::denied(message)),
            SdkError::ConstructionFailure(_) => Failure::Other(Error::invalid_input(message)),
            _ => Failure::InDoubt(message),
        }
    }

    fn classify_reply(&self, status: u16, error: &DynamoError) -> Failure {
        let codes: Vec<&str> = match error {
            DynamoError::TransactionCanceledException(cancelled) => {
                cancelled.cancellation_reasons().iter().filter_map(|reason| reason.code()).collect()
            }
            _ => error.code().into_iter().collect(),
        };
        let has = |wanted: &[&str]| codes.iter().any(|code| wanted.contains(code));
        // After its first line, the message of a signature error quotes the request, session token included.
        let detail = error.message().and_then(|message| message.lines().next()).unwrap_or("no message");
        let message = self.about(&format!("{} (HTTP {status}): {detail}", error.code().unwrap_or("error")));

        if status >= 500 || status == 408 || has(&["TransactionInProgressException"]) {
            Failure::InDoubt(message)
        } else if status == 429 || has(BUSY) {
            Failure::Busy(message)
        } else if has(&["ConditionalCheckFailed", "ConditionalCheckFailedException", "ResourceInUseException"]) {
            Failure::Condition
        } else if has(&["ResourceNotFoundException"]) {
            Failure::NoTable(self.about(
                "it does not exist in this account and region. Create it with the hash key base_uri (a string) and \
                 the range key version (a number)",
            ))
        } else if matches!(status, 401 | 403) || has(DENIED) {
            Failure::Other(Error::denied(message))
        } else if has(&["ValidationError", "ValidationException"]) {
            Failure::Other(Error::invalid_input(message))
        } else {
            Failure::Other(Error::storage(message))
        }
    }

    pub(crate) fn about(&self, what: &str) -> String {
        format!("DynamoDB table {}: {what}", self.table_name)
    }
}
