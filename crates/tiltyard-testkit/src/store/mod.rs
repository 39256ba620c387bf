//! An object store that records requests and fails on cue.

mod fault;
mod object_store_impl;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use object_store::memory::InMemory;
use object_store::{ObjectStore, Result};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use tiltyard_commit::Delivery;

pub use self::fault::{Fault, Op, Request};
use crate::lock;
use crate::rules::{Injected, Rules, When};

/// Wraps an [`ObjectStore`], records its requests and injects [`Fault`]s. Clones share the log and the faults.
///
/// To give each of several writers its own faults, wrap one store several times: [`sibling`](Self::sibling).
#[derive(Clone)]
pub struct FaultyStore {
    inner: Arc<dyn ObjectStore>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    rules: Rules<Request, Fault>,
    log: Vec<Request>,
    latency: Duration,
    /// The highest round among the requests that have been answered.
    answered_round: usize,
    shuffle: Option<SmallRng>,
    delayed: Vec<BoxFuture<'static, Result<()>>>,
}

impl FaultyStore {
    /// Wraps `inner`.
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, state: Arc::default() }
    }

    /// Wraps an empty in-memory store.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()))
    }

    /// Another client of the same objects, with its own log and no faults.
    pub fn sibling(&self) -> Self {
        Self::new(self.inner())
    }

    /// The wrapped store, for looking at or changing objects unobserved.
    pub fn inner(&self) -> Arc<dyn ObjectStore> {
        Arc::clone(&self.inner)
    }

    /// This store, as the type that APIs take.
    pub fn shared(&self) -> Arc<dyn ObjectStore> {
        Arc::new(self.clone())
    }

    /// Makes `fault` strike the requests that `when` selects.
    pub fn inject(&self, when: When<Request>, fault: Fault) -> Injected {
        lock(&self.state).rules.add(when, fault)
    }

    /// Lets this many more requests through and fails all later ones, as if the process had died.
    ///
    /// No [`hits`](Injected::hits) afterwards means the work finished first, which ends a crash-at-every-step loop.
    pub fn crash_after(&self, requests: usize) -> Injected {
        self.inject(When::any().skip(requests), Fault::FailBefore)
    }

    /// Removes all injected faults.
    pub fn heal(&self) {
        lock(&self.state).rules.clear();
    }

    /// Applies the writes held back by [`Fault::LandLater`], oldest first, and returns what the store said to each.
    pub async fn land_delayed(&self) -> Vec<Result<()>> {
        let delayed = std::mem::take(&mut lock(&self.state).delayed);
        let mut results = Vec::new();
        for write in delayed {
            results.push(write.await);
        }
        results
    }

    /// Returns all later listings in an order drawn from `seed`.
    pub fn shuffle_listings(&self, seed: u64) {
        lock(&self.state).shuffle = Some(SmallRng::seed_from_u64(seed));
    }

    /// Delays every request by this long on Tokio's clock, which a test may pause.
    pub fn set_latency(&self, latency: Duration) {
        lock(&self.state).latency = latency;
    }

    /// The requests since the log was last cleared, in the order they were sent. A whole listing is one request.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.state).log.clone()
    }

    /// The longest chain of logged requests in which each was sent after the one before it was answered.
    ///
    /// Needs [`set_latency`](Self::set_latency): a store that answers at once makes parallel requests look sequential.
    pub fn round_trips(&self) -> usize {
        let state = lock(&self.state);
        assert!(!state.latency.is_zero(), "call set_latency before counting round trips");
        state.log.iter().map(|request| request.round).max().unwrap_or(0)
    }

    /// Forgets the requests so far.
    pub fn clear_log(&self) {
        let mut state = lock(&self.state);
        state.log.clear();
        state.answered_round = 0;
    }

    async fn send<T, F>(&self, request: Request, effect: impl FnOnce(bool) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.deliver(request, None, effect).await
    }

    /// Runs one request. `effect` is told whether to treat it as create-only.
    async fn deliver<T, F>(
        &self,
        mut request: Request,
        delivery: Option<Delivery>,
        effect: impl FnOnce(bool) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (fault, latency) = {
            let mut state = lock(&self.state);
            request.round = state.answered_round + 1;
            state.log.push(request.clone());
            (state.rules.strike(&request), state.latency)
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let effect = effect(request.create_only && !matches!(fault, Some(Fault::IgnoreCreateOnly)));
        let result = match fault {
            None | Some(Fault::IgnoreCreateOnly) => effect.await,
            Some(Fault::FailBefore) => Err(request.timed_out()),
            Some(Fault::FailAfter) => effect.await.and(Err(request.timed_out())),
            Some(Fault::StoredThenAlreadyExists) => effect.await.and(Err(request.already_exists())),
            Some(Fault::LandLater) => {
                lock(&self.state).delayed.push(effect.map_ok(drop).boxed());
                Err(request.timed_out())
            }
            Some(Fault::Pause(gate)) => {
                gate.pass().await;
                effect.await
            }
            Some(Fault::PauseAfter(gate)) => {
                let result = effect.await;
                gate.pass().await;
                result
            }
            Some(Fault::NotImplemented) => Err(request.not_implemented()),
            Some(Fault::PermissionDenied) => {
                delivery.iter().for_each(Delivery::sending);
                delivery.iter().for_each(Delivery::refused);
                Err(request.permission_denied())
            }
            Some(Fault::Error(make)) => Err(make(&request)),
        };
        let mut state = lock(&self.state);
        state.answered_round = state.answered_round.max(request.round);
        result
    }

    fn shuffle<T>(&self, entries: &mut [T]) {
        if let Some(rng) = &mut lock(&self.state).shuffle {
            entries.shuffle(rng);
        }
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FaultyStore({})", self.inner)
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
