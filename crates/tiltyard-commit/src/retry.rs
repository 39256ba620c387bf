//! When to try again, and for how long.

use std::time::Duration;

use crate::env::{DEFAULT_DEADLINE, Moment};
use crate::{Env, Error, Result, Stalled};

/// How long a commit keeps trying before it gives up. The default is five minutes and any number of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// `None` for the default, which leaves a storage the patience that it has.
    pub(crate) deadline: Option<Duration>,
    max_attempts: u32,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { deadline: None, max_attempts: u32::MAX }
    }
}

impl RetryPolicy {
    /// For requests that fail in passing. Cloud clients retry underneath this too.
    pub(crate) const TRANSIENT: Self = Self { deadline: Some(Duration::from_secs(30)), max_attempts: 12 };

    /// Counts from when the commit's files were first written. After it, the commit starts no staging, no rebase and no
    /// round of a catalog, and repeats no request of theirs. A staging that is under way ends, and has as long again to
    /// land. A manifest that has been sent is seen through.
    ///
    /// It is also the longest that any call on the table, a read too, waits [without progress](Env::with_patience).
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// How long a commit keeps trying.
    pub fn deadline(self) -> Duration {
        self.deadline.unwrap_or(DEFAULT_DEADLINE)
    }

    /// Limits the number of attempts. There is always a first.
    pub fn with_max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Starts the clock. Call this before the first attempt.
    pub fn start(self, env: &Env) -> Backoff {
        let env = env.clone().with_time_limit(self.deadline().min(env.patience.unwrap_or(Duration::MAX)));
        Backoff { max_attempts: self.max_attempts, started: env.moment(), env, failures: 0 }
    }
}

/// Counts the attempts at one piece of work, and waits between them.
#[derive(Debug)]
pub struct Backoff {
    max_attempts: u32,
    env: Env,
    started: Moment,
    failures: u32,
}

impl Backoff {
    const FIRST_WAIT: Duration = Duration::from_millis(10);
    const LONGEST_WAIT: Duration = Duration::from_secs(1);

    /// Counts a failed attempt and waits a random time that doubles with each. Returns `false`, at once, when the
    /// policy allows no further attempt.
    #[must_use]
    pub async fn wait(&mut self) -> bool {
        let limit = Self::FIRST_WAIT.saturating_mul(1 << self.failures.min(16)).min(Self::LONGEST_WAIT);
        self.wait_up_to(limit).await
    }

    /// How many attempts have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) async fn wait_up_to(&mut self, limit: Duration) -> bool {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= self.max_attempts || self.remaining().is_zero() {
            return false;
        }
        if !limit.is_zero() {
            self.env.sleep_up_to(limit.min(self.remaining())).await;
        }
        true
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.env.since(self.started)
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.env.time_left()
    }
}

/// Sends `request`, which must be safe to repeat, until it no longer fails in a way that `transient` accepts.
/// One that was given up has had its time.
pub(crate) async fn repeat_while<T, E, F>(env: &Env, transient: fn(&E) -> bool, request: impl Fn() -> F) -> Result<T, E>
where
    E: std::error::Error + 'static,
    F: Future<Output = Result<T, E>>,
{
    let mut backoff = RetryPolicy::TRANSIENT.start(env);
    loop {
        let error = match request().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if !transient(&error) || Stalled::caused(&error) || !backoff.wait().await {
            return Err(error);
        }
    }
}

/// Sends `request`, which must be safe to repeat, until it is no longer [`Error::Unavailable`].
pub(crate) async fn retry_request<T, F: Future<Output = Result<T>>>(env: &Env, request: impl Fn() -> F) -> Result<T> {
    repeat_while(env, |error| matches!(error, Error::Unavailable(_)), request).await
}

/// Like [`retry_request`], for a call of a manifest store.
pub(crate) async fn retry_transient<T, F: Future<Output = Result<T>>>(env: &Env, call: impl Fn() -> F) -> Result<T> {
    retry_request(env, || wait_for_store(env, call())).await
}

/// Storage ends its own waits. A manifest store need not.
pub(crate) async fn wait_for_store<T>(env: &Env, call: impl Future<Output = Result<T>>) -> Result<T> {
    env.wait_for(|| "the catalog or manifest store".into(), call).await?
}
