//! Ends the waits in which nothing happens.
//!
//! Silence is counted in turns of a timer, and not read from the clock. So a process that was paused, or a stream that
//! nobody polled for a while, does not take its own absence for the other side's.

use std::error::Error as StdError;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, iter, mem};

use futures::future::{Either, pending, select};

use crate::{Env, Error};

/// The target of the `tracing` event, at the level `INFO`, that tells of a wait which has been silent for a while.
pub const WAITING: &str = "tiltyard::waiting";

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(2);

tokio::task_local! {
    static CURRENT: Heartbeat;
}

/// How a slow request shows that it is getting somewhere, so that it is not given up.
///
/// Tiltyard's own stores use it. One of yours can too, in any call that Tiltyard makes of it.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat(Option<Arc<Wait>>);

#[derive(Debug, Default)]
struct Wait {
    patience: Duration,
    /// The wait that this one is a step of.
    outer: Heartbeat,
    has_steps: AtomicBool,
    beats: AtomicU64,
    allowed_millis: AtomicU64,
    last_failure: Mutex<Option<String>>,
}

impl Wait {
    fn interval(&self) -> Duration {
        (self.patience / 8).min(LONGEST_INTERVAL)
    }

    fn allowance(&self) -> Duration {
        Duration::from_millis(self.allowed_millis.load(Relaxed))
    }

    fn last_failure(&self) -> MutexGuard<'_, Option<String>> {
        self.last_failure.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Heartbeat {
    /// That of the wait for the calling code. If there is none, it does nothing.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Reports progress.
    pub fn beat(&self) {
        for wait in iter::successors(self.0.as_ref(), |wait| wait.outer.0.as_ref()) {
            wait.beats.fetch_add(1, Relaxed);
        }
    }

    /// How often to look for progress that has to be looked for.
    pub fn interval(&self) -> Duration {
        self.0.as_ref().map_or(LONGEST_INTERVAL, |wait| wait.interval())
    }

    /// Sets how much longer than usual the request may be silent, for work whose progress cannot be seen.
    ///
    /// An upload starts with the time that it takes at 1 Mbit/s. A store that reports its progress sets that to zero.
    pub fn allow(&self, silence: Duration) {
        if let Some(wait) = &self.0 {
            wait.allowed_millis.store(silence.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
        }
    }

    /// What was last [allowed](Self::allow).
    pub fn allowance(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |wait| wait.allowance())
    }

    /// Notes why a try has failed, for the error if the wait ends before the tries do.
    pub fn failed(&self, reason: impl fmt::Display) {
        if let Some(wait) = &self.0 {
            *wait.last_failure() = Some(reason.to_string());
        }
    }

    /// Makes this the current one during `call`, on whichever thread that runs.
    pub fn during<T>(self, call: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, call)
    }

    pub(crate) fn attend<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }
}

/// The cause of an [`Error::Unavailable`] that ended a wait. What was waited for may still happen, even on a disk.
#[derive(Clone, Debug)]
pub struct Stalled {
    what: String,
    silence: Duration,
    last_failure: Option<String>,
}

impl Stalled {
    pub(crate) fn caused(error: &(dyn StdError + 'static)) -> bool {
        iter::successors(Some(error), |&error| error.source()).any(<dyn StdError>::is::<Self>)
    }
}

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gave up waiting for {}: no progress for {:.1} s", self.what, self.silence.as_secs_f64())?;
        self.last_failure.iter().try_for_each(|failure| write!(f, " (the last try failed: {failure})"))
    }
}

impl StdError for Stalled {}

impl From<Stalled> for Error {
    fn from(stalled: Stalled) -> Self {
        Self::unavailable(stalled)
    }
}

impl From<Stalled> for object_store::Error {
    fn from(stalled: Stalled) -> Self {
        Self::Generic { store: "storage", source: Box::new(stalled) }
    }
}

impl Env {
    /// Awaits `work`, and drops it once it has made no progress for this environment's [patience](Self::with_patience).
    ///
    /// Progress is a [`Heartbeat`], or a wait within `work` that has not been given up yet. `what` completes the words
    /// "waiting for".
    pub async fn wait_for<T>(
        &self,
        what: impl Fn() -> String + Send + Sync,
        work: impl Future<Output = T>,
    ) -> Result<T, Stalled> {
        let wait = self.begin_wait();
        let work = pin!(Heartbeat(Some(wait.clone())).attend(work));
        // Work that is ready at once sets no timer.
        let outcome = match select(work, pin!(self.watch(&wait, &what))).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right((stalled, _)) => Err(stalled),
        };
        if outcome.is_ok() && !wait.has_steps.load(Relaxed) {
            self.set_last_stall(None);
        }
        wait.outer.beat();
        outcome
    }

    /// Like [`Self::wait_for`], for a place in a queue. Progress is a change in what `served` returns.
    pub(crate) async fn wait_in_line<T, S: PartialEq>(
        &self,
        what: impl Fn() -> String + Send + Sync,
        served: impl Fn() -> S,
        turn: impl Future<Output = T>,
    ) -> Result<T, Stalled> {
        if self.patience() == Duration::MAX {
            return Ok(turn.await);
        }
        let waiting = async {
            let (heartbeat, mut turn, mut last) = (Heartbeat::current(), pin!(turn), served());
            loop {
                if let Either::Left((turn, _)) = select(&mut turn, self.clock().sleep(heartbeat.interval())).await {
                    return turn;
                }
                if mem::replace(&mut last, served()) != last {
                    heartbeat.beat();
                }
            }
        };
        self.wait_for(what, waiting).await
    }

    fn begin_wait(&self) -> Arc<Wait> {
        let (outer, mut patience) = (Heartbeat::current(), self.patience());
        if let Some(outer) = &outer.0 {
            outer.has_steps.store(true, Relaxed);
            patience = patience.min(outer.patience);
        }
        Arc::new(Wait { patience, outer, ..Wait::default() })
    }

    async fn watch(&self, wait: &Wait, what: &(dyn Fn() -> String + Sync)) -> Stalled {
        if wait.patience == Duration::MAX {
            return pending().await;
        }
        let (began, interval) = (self.clock().monotonic(), wait.interval());
        let announce_after = ANNOUNCE_AFTER.min(wait.patience / 2);
        let (mut beats, mut silence) = (0, Duration::ZERO);
        loop {
            self.clock().sleep(interval).await;
            wait.outer.beat();
            if mem::replace(&mut beats, wait.beats.load(Relaxed)) != beats {
                silence = Duration::ZERO;
                continue;
            }
            silence += interval;
            if (announce_after..announce_after + interval).contains(&silence) {
                tracing::info!(target: WAITING, "waiting for {}", what());
            }
            // A call that was given up still settles and sweeps. Where nothing has answered since, that must not take
            // a deadline for each request.
            let is_aftermath = |stall: Duration| (stall..stall.saturating_add(wait.patience)).contains(&began);
            let is_hurried = beats == 0 && self.last_stall().is_some_and(is_aftermath);
            let patience = if is_hurried { wait.patience / 4 } else { wait.patience };
            if silence >= patience.saturating_add(wait.allowance()) {
                if !is_hurried {
                    self.set_last_stall(Some(self.clock().monotonic()));
                }
                return Stalled { what: what(), silence, last_failure: wait.last_failure().take() };
            }
        }
    }
}
