//! One life of one client: its clocks, and the faulty network that carries its requests.

use std::fmt::{self, Display};
use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::{AbortHandle, AbortRegistration};
use object_store::path::Path;
use tiltyard_commit::{Clock, Entropy, Env};

use super::{State, World};
use crate::Bug;
use crate::scenario::{Fault, Role};

/// The time of day at which every run starts.
pub(super) const EPOCH: Duration = Duration::from_secs(1_800_000_000);
const MAX_SKEW: Duration = Duration::from_hours(1);

/// What a request does, which decides what can go wrong with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    ReadManifest,
    Write,
    /// A write that can decide a version, or keep one. Faults favour these.
    Decide,
}

pub(super) enum Reply<T> {
    Whole(T),
    Garbled(T),
    TimedOut,
    Throttled,
    Denied,
}

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) world: World,
    pub(crate) role: Role,
    number: usize,
    life: AbortHandle,
    /// How fast the monotonic clock runs.
    rate: f64,
    vitals: Mutex<Vitals>,
}

#[derive(Debug, Default)]
struct Vitals {
    paused_until: Duration,
    throttled_until: Duration,
    /// How many more requests count as part of the recovery from a fault.
    recovering: u32,
    /// What the time of day is ahead by, plus [`MAX_SKEW`].
    skew: Duration,
    /// Time that passed while the monotonic clock stood still.
    suspended: Duration,
    /// Time that neither clock shows.
    overlooked: Duration,
    last_reading: Duration,
    /// A manifest that the client will not know for its own when it next reads it.
    disowned: Option<Path>,
}

impl Process {
    /// Starts a client. Work that is tied to the registration is dropped when the client crashes.
    pub(crate) fn start(world: &World, number: usize, role: Role) -> (Arc<Self>, AbortRegistration) {
        let (life, registration) = AbortHandle::new_pair();
        let mut state = world.state();
        state.processes.push(life.clone());
        let (mut rate, mut skew) = (1.0, MAX_SKEW);
        if world.scenario.faults.contains_key(&Fault::ClockSkew) {
            state.count(Fault::ClockSkew);
            (rate, skew) = (state.rng.between(95, 105) as f64 / 100.0, state.rng.up_to(2 * MAX_SKEW));
        }
        let vitals = Mutex::new(Vitals { skew, ..Vitals::default() });
        (Arc::new(Self { world: world.clone(), role, number, life, rate, vitals }), registration)
    }

    pub(crate) fn env(self: &Arc<Self>) -> Env {
        Env::new(self.clone(), self.clone())
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.life.is_aborted()
    }

    pub(crate) fn note(&self, line: fmt::Arguments<'_>) {
        self.world.state().note(format_args!("{self} {line}"));
    }

    /// Keeps `time` that has passed off both clocks.
    pub(crate) fn overlook(&self, time: Duration) {
        self.vitals().overlooked += time;
    }

    pub(crate) fn disown(&self, manifest: &Path) {
        self.vitals().disowned = Some(manifest.clone());
    }

    pub(super) fn has_disowned(&self, manifest: &Path) -> bool {
        self.vitals().disowned.take_if(|disowned| disowned == manifest).is_some()
    }

    fn vitals(&self) -> MutexGuard<'_, Vitals> {
        self.vitals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the process is running, which a dead one never is.
    async fn running(&self) {
        while self.is_alive() {
            let until = self.vitals().paused_until;
            if self.world.state().now() >= until {
                return;
            }
            self.world.sleep_until(until).await;
        }
        pending().await
    }

    /// Sends a request. Its `effect` may happen never, once or twice, and after the caller has gone.
    pub(super) async fn request<T, F>(&self, access: Access, what: &(dyn Display + Sync), effect: F) -> Reply<T>
    where
        T: Send + 'static,
        F: Fn(&mut State) -> T + Clone + Send + 'static,
    {
        self.running().await;
        let fault = self.draw_fault(access, what);
        // A client can stop between deciding on a request and sending it, or before it hears the answer.
        let strikes_early = fault.is_some() && self.world.percent(50);
        if strikes_early {
            self.befall(fault);
            self.running().await;
        }

        let (sender, mut answer) = oneshot::channel();
        let round_trip = {
            let mut state = self.world.state();
            let latency = self.world.scenario.latency;
            let [mut there, back] = [(); 2].map(|()| latency / 2 + state.rng.up_to(latency));
            let unheard = |effect: F| move |state: &mut State| drop(effect(state));
            match fault {
                Some(Fault::Slow) => there += state.rng.long_time(),
                Some(Fault::Retried) => {
                    state.schedule(there, unheard(effect.clone()));
                    there += state.rng.long_time() / 16;
                }
                Some(Fault::Late | Fault::Echoed) => {
                    let delay = there + state.rng.long_time();
                    state.schedule(delay, unheard(effect.clone()));
                }
                _ => {}
            }
            if !matches!(fault, Some(Fault::FailBefore | Fault::Late | Fault::Throttled | Fault::Denied)) {
                state.schedule(there, move |state| drop(sender.send(effect(state))));
            }
            there + back
        };
        if !strikes_early {
            self.befall(fault);
        }
        if fault == Some(Fault::Silent) {
            pending::<()>().await;
        }
        self.world.sleep(round_trip).await;
        self.running().await;

        match (fault, answer.try_recv().ok().flatten()) {
            (Some(Fault::Throttled), _) => Reply::Throttled,
            (Some(Fault::Denied), _) => Reply::Denied,
            (Some(Fault::FailAfter), _) | (_, None) => Reply::TimedOut,
            (Some(Fault::Garbled), Some(value)) => Reply::Garbled(value),
            (_, Some(value)) => Reply::Whole(value),
        }
    }

    fn draw_fault(&self, access: Access, what: &dyn Display) -> Option<Fault> {
        let (mut state, mut vitals) = (self.world.state(), self.vitals());
        let writes = matches!(access, Access::Write | Access::Decide);
        state.requests += 1;
        let fault = if writes && self.role == Role::Guest {
            Some(Fault::Denied)
        } else if state.now() < vitals.throttled_until {
            Some(Fault::Throttled)
        } else if state.stormy {
            // What a client does to recover from one fault is what most needs to meet a second.
            let is_exposed = access == Access::Decide || vitals.recovering > 0;
            vitals.recovering = vitals.recovering.saturating_sub(1);
            let total: u64 = self.world.scenario.faults.values().sum();
            let mut lot = state.rng.between(0, if is_exposed { total * 3 / 2 + 600 } else { 10_000 });
            let mut chances = self.world.scenario.faults.iter();
            let drawn = chances.find(|(_, chance)| lot.checked_sub(**chance).map(|rest| lot = rest).is_none());
            drawn.map(|(fault, _)| *fault).filter(|fault| match fault {
                Fault::Echoed | Fault::Late => writes,
                Fault::Garbled => access == Access::ReadManifest,
                Fault::PowerLoss => state.rng.percent(25),
                Fault::Silent => state.rng.percent(10),
                _ => true,
            })
        } else {
            None
        };
        if fault.is_some() && access == Access::Decide {
            vitals.recovering = 4;
        }
        if fault == Some(Fault::Throttled) && state.now() >= vitals.throttled_until {
            vitals.throttled_until = state.now() + state.rng.long_time();
        }
        match fault {
            Some(fault) => {
                state.count(fault);
                state.note(format_args!("{self} {what}: {fault:?}"));
            }
            None => state.note(format_args!("{self} {what}")),
        }
        fault
    }

    /// Brings about the faults that strike the client, as opposed to its request.
    fn befall(&self, fault: Option<Fault>) {
        let Some(fault) = fault else { return };
        let (mut state, mut vitals) = (self.world.state(), self.vitals());
        match fault {
            Fault::Crash => self.life.abort(),
            Fault::PowerLoss => state.cut_power(),
            Fault::ClockSkew => vitals.skew = state.rng.up_to(2 * MAX_SKEW),
            Fault::Pause => {
                let pause = state.rng.long_time();
                vitals.paused_until = state.now() + pause;
                if self.world.scenario.suspends() && state.rng.percent(50) {
                    vitals.suspended += pause;
                }
            }
            _ => {}
        }
    }
}

impl Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.role, self.number)
    }
}

#[async_trait]
impl Clock for Process {
    fn now(&self) -> SystemTime {
        let (now, vitals) = (self.world.state().now(), self.vitals());
        let impatient = self.role == Role::Cleaner && self.world.has(Bug::CleanupOfFilesInFlight);
        let lead = if impatient { Duration::from_hours(8 * 24) } else { Duration::ZERO };
        SystemTime::UNIX_EPOCH + EPOCH + now + lead + vitals.skew - MAX_SKEW - vitals.overlooked
    }

    fn monotonic(&self) -> Duration {
        let (now, mut vitals) = (self.world.state().now(), self.vitals());
        let reading = now.saturating_sub(vitals.suspended + vitals.overlooked).mul_f64(self.rate);
        vitals.last_reading = vitals.last_reading.max(reading);
        vitals.last_reading
    }

    async fn sleep(&self, duration: Duration) {
        self.world.sleep(duration.div_f64(self.rate)).await;
        self.running().await;
    }
}

impl Entropy for Process {
    fn next_u64(&self) -> u64 {
        self.world.state().rng.next()
    }
}
