//! Everything outside the clients: time, chance, storage and the network between them.

mod bare_store;
mod bucket;
mod client_store;
mod file_system;
mod http;
mod process;
mod services;
mod time;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::AbortHandle;
use object_store::path::Path;
use tiltyard_commit::{ManifestStore, MemoryStore};
use tokio::sync::Notify;

pub(crate) use client_store::ClientStore;
pub(crate) use http::Http;
pub(crate) use process::Process;
pub(crate) use services::{RemoteLock, RemoteStore};

use crate::log::{Log, Tick};
use crate::rng::Rng;
use crate::scenario::{Backend, Fault, Scenario};
use crate::{Bug, Options};

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) scenario: Arc<Scenario>,
    pub(crate) bug: Option<Bug>,
    state: Arc<Mutex<State>>,
    news: Arc<Notify>,
}

pub(crate) struct State {
    pub(crate) rng: Rng,
    pub(crate) log: Log,
    /// Whether faults strike.
    pub(crate) stormy: bool,
    pub(crate) faults: BTreeMap<Fault, u64>,
    pub(crate) requests: u64,
    pub(crate) trace: Option<Vec<String>>,
    /// How many steps each client has yet to begin.
    pub(crate) steps_left: Vec<u64>,
    /// Which clients have work left for the storm.
    pub(crate) busy: Vec<bool>,
    /// Counts the moments at which writers gave the other clients something new to look at.
    pub(crate) activity: u64,
    /// The appends that are on their way to the server. They outlast its crashes, and their senders'.
    pub(crate) inbox: VecDeque<Parcel>,
    /// Whether a request of an earlier repair may still be on its way.
    pub(crate) is_repair_in_doubt: bool,
    /// By host.
    sockets: BTreeMap<usize, http::Socket>,
    scenario: Arc<Scenario>,
    ticks: Tick,
    time: time::Timeline,
    files: BTreeMap<Path, bucket::File>,
    register: Box<dyn ManifestStore>,
    /// How often records of each table have been deleted from it.
    deletions: BTreeMap<Path, u64>,
    /// When each lock was taken, which tells its leases apart.
    locks: BTreeMap<String, Tick>,
    processes: Vec<AbortHandle>,
}

/// A request to append rows with these keys.
pub(crate) struct Parcel {
    pub(crate) table: usize,
    pub(crate) keys: Vec<u32>,
    /// Stands for its idempotency key, if it has one: the call that the first of its copies to arrive became.
    pub(crate) first_call: Option<Arc<OnceLock<usize>>>,
    pub(crate) reply: oneshot::Sender<()>,
}

impl World {
    pub(crate) fn new(scenario: Scenario, rng: Rng, options: Options) -> Self {
        let scenario = Arc::new(scenario);
        let state = State {
            rng,
            log: Log::default(),
            stormy: false,
            faults: BTreeMap::new(),
            requests: 0,
            trace: options.trace.then(|| vec![format!("{scenario:?}")]),
            steps_left: vec![scenario.steps; scenario.roles.len()],
            busy: vec![true; scenario.roles.len()],
            activity: 0,
            inbox: VecDeque::new(),
            is_repair_in_doubt: false,
            sockets: BTreeMap::new(),
            scenario: scenario.clone(),
            ticks: 0,
            time: time::Timeline::default(),
            files: BTreeMap::new(),
            deletions: BTreeMap::new(),
            register: match scenario.backend {
                Backend::Store => Box::new(MemoryStore::default()),
                _ => Box::new(bare_store::BareStore::new(scenario.tables > 1 || scenario.backend.has_catalog())),
            },
            locks: BTreeMap::new(),
            processes: Vec::new(),
        };
        Self { scenario, bug: options.bug, state: Arc::new(Mutex::new(state)), news: Arc::default() }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn draw<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.state().rng)
    }

    pub(crate) fn percent(&self, chance: u64) -> bool {
        self.draw(|rng| rng.percent(chance))
    }

    pub(crate) fn tick(&self) -> Tick {
        self.state().tick()
    }

    /// Makes a change that [`Self::until`] may be waiting for.
    pub(crate) fn announce(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.news.notify_waiters();
    }

    pub(crate) async fn until(&self, holds: impl Fn(&State) -> bool) {
        while !holds(&self.state()) {
            self.news.notified().await;
        }
    }

    pub(crate) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }
}

impl State {
    pub(crate) fn tick(&mut self) -> Tick {
        self.ticks += 1;
        self.ticks
    }

    pub(crate) fn now(&self) -> Duration {
        self.time.now
    }

    pub(crate) fn writers_are_done(&self) -> bool {
        self.scenario.roles.iter().zip(&self.busy).all(|(role, busy)| !role.sets_the_pace() || !busy)
    }

    pub(crate) fn count(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
    }

    /// Adds a line to the trace, if one is wanted.
    pub(crate) fn note(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:12.6} {line}", self.time.now.as_secs_f64()));
        }
    }

    fn cut_power(&mut self) {
        self.processes.drain(..).for_each(|process| process.abort());
        self.time.forget_effects();
        self.locks.clear();
        self.lose_unsynced_data();
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("World")
    }
}
