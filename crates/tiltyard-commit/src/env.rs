//! Time and randomness, passed in so that the real commit code can run under simulation.

#![expect(clippy::disallowed_methods, reason = "this is where the system's come in")]

use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use uuid::Uuid;

pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);
/// A shorter deadline asks for few attempts, and not for requests that have no time to be answered.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// Tells the time and waits.
#[async_trait]
pub trait Clock: Debug + Send + Sync {
    /// The time of day. It may jump, and differs between machines.
    fn now(&self) -> SystemTime;

    /// The time since some fixed moment. It never goes back.
    fn monotonic(&self) -> Duration;

    /// Waits for at least `duration`.
    async fn sleep(&self, duration: Duration);
}

/// The source of ids and jitter.
pub trait Entropy: Debug + Send + Sync {
    /// Uniformly random bits, which no other writer will draw too.
    fn next_u64(&self) -> u64;
}

/// A clock, a source of randomness, the longest wait without progress, and perhaps a deadline for all retries. The
/// default is the system's, with five minutes and no deadline.
#[derive(Clone, Debug)]
pub struct Env {
    clock: Arc<dyn Clock>,
    entropy: Arc<dyn Entropy>,
    /// On the monotonic clock.
    pub(crate) deadline: Option<Duration>,
    /// `None` until someone has set it.
    pub(crate) patience: Option<Duration>,
    /// When a wait of any clone was given up, unless something has answered since.
    last_stall: Arc<Mutex<Option<Duration>>>,
}

impl Env {
    /// An environment of your own.
    pub fn new(clock: Arc<dyn Clock>, entropy: Arc<dyn Entropy>) -> Self {
        Self { clock, entropy, deadline: None, patience: None, last_stall: Arc::default() }
    }

    /// Sets the longest [wait](Self::wait_for) without progress, which is never less than a second. No
    /// [`Backoff`](crate::Backoff) goes on for longer either. With [`Duration::MAX`] no timer is set.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience.max(LEAST_PATIENCE)), ..self }
    }

    pub(crate) fn patience(&self) -> Duration {
        self.patience.unwrap_or(DEFAULT_DEADLINE)
    }

    pub(crate) fn last_stall(&self) -> Option<Duration> {
        *self.last_stall.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_last_stall(&self, at: Option<Duration>) {
        *self.last_stall.lock().unwrap_or_else(PoisonError::into_inner) = at;
    }

    /// Ends every [`Backoff`](crate::Backoff) on this environment `limit` from now, unless its deadline is sooner.
    pub fn with_time_limit(self, limit: Duration) -> Self {
        let end = self.clock.monotonic().saturating_add(limit);
        Self { deadline: Some(self.deadline.map_or(end, |deadline| deadline.min(end))), ..self }
    }

    /// How far off the deadline is. [`Duration::MAX`] if there is none.
    pub fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(self.clock.monotonic()))
    }

    /// The clock.
    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// Random bits.
    pub fn random(&self) -> u64 {
        self.entropy.next_u64()
    }

    /// A fresh random id.
    pub fn uuid(&self) -> Uuid {
        let bits = u128::from(self.random()) << 64 | u128::from(self.random());
        uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid()
    }

    /// Waits for a random time of up to `limit`.
    pub(crate) async fn sleep_up_to(&self, limit: Duration) {
        self.clock.sleep(limit.mul_f64(self.random() as f64 / u64::MAX as f64)).await;
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment { wall: self.clock.now(), monotonic: self.clock.monotonic() }
    }

    pub(crate) fn since(&self, moment: Moment) -> Duration {
        self.clock.monotonic().saturating_sub(moment.monotonic)
    }

    /// Like [`Self::since`], but never too short: monotonic clocks stand still while a machine is suspended.
    pub(crate) fn at_most_since(&self, moment: Moment) -> Duration {
        self.since(moment).max(self.clock.now().duration_since(moment.wall).unwrap_or_default())
    }
}

impl Default for Env {
    fn default() -> Self {
        let system = Arc::new(System { started: tokio::time::Instant::now() });
        Self::new(system.clone(), system)
    }
}

/// A reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    wall: SystemTime,
    monotonic: Duration,
}

#[derive(Debug)]
struct System {
    started: tokio::time::Instant,
}

#[async_trait]
impl Clock for System {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

impl Entropy for System {
    fn next_u64(&self) -> u64 {
        rand::random()
    }
}
