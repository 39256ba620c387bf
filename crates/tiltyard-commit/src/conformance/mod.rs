//! Test suites for your own [`ManifestStore`], [`CommitHandler`] or [`CommitLock`].
//!
//! ```
//! use std::sync::Arc;
//! use tiltyard_commit::conformance::Suite;
//! use tiltyard_commit::{ManifestStore, MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let store: Arc<dyn ManifestStore> = Arc::new(MemoryStore::default());
//! Suite::new().check_store([store]).await.assert_passed();
//! # }
//! ```
//!
//! Each check takes one or more *clients* of the same service. Pass at least two that share nothing in memory, since
//! a cache or a mutex inside one client hides what two processes would see. Racing writers are Tokio tasks, so run
//! the suite on a multi-threaded runtime. Every case works on new tables, and leaves them behind.

mod bench;
mod commits;
mod handlers;
mod locks;
mod reads;
mod records;
mod report;
mod together;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::throttle::{ThrottleConfig, ThrottledStore};

use self::bench::{Bench, Case, NewTable};
use self::report::Outcome;
pub use self::report::Report;
use crate::{CommitHandler, CommitLock, LockHandler, ManifestStore, Result, Storage, TableRef};

/// Where and how the cases run.
#[derive(Clone)]
#[must_use]
pub struct Suite {
    new_table: NewTable,
    forgetful: bool,
    skipped: BTreeSet<String>,
    time_limit: Duration,
}

impl Suite {
    /// A suite whose tables are in memory.
    pub fn new() -> Self {
        let memory = Storage::memory();
        // Storage that answers at once would never let one writer in between two requests of another.
        let wait = Duration::from_millis(1);
        let config = ThrottleConfig { wait_put_per_call: wait, wait_get_per_call: wait, ..Default::default() };
        let store = Arc::new(ThrottledStore::new(memory.object_store(), config));
        Self::on(Storage::new(store, memory.root().clone(), memory.url().clone()))
    }

    /// A suite whose tables are directories within `root`.
    pub fn on(root: Storage) -> Self {
        Self::with_tables(move |name| std::future::ready(root.child(&name).map(|table| TableRef::new(table, None))))
    }

    /// A suite for a store that must be told of its tables first. `new_table` is given a fresh name of lower-case
    /// letters and digits, and makes a place for a table with no versions.
    pub fn with_tables<F>(new_table: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<TableRef>> + Send + 'static,
    {
        Self {
            new_table: Arc::new(move |name| new_table(name).boxed()),
            forgetful: false,
            skipped: BTreeSet::new(),
            time_limit: Duration::from_secs(300),
        }
    }

    /// Lets the store forget records once they are final.
    pub fn forgetful(self) -> Self {
        Self { forgetful: true, ..self }
    }

    /// Leaves out the case of this name. The report shows it as skipped.
    pub fn without(mut self, case: impl Into<String>) -> Self {
        self.skipped.insert(case.into());
        self
    }

    /// Fails a case that takes longer than this. The default is five minutes.
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Checks each method of a manifest store, and then commits through it.
    pub async fn check_store(&self, clients: impl IntoIterator<Item = Arc<dyn ManifestStore>>) -> Report {
        let clients: Vec<_> = clients.into_iter().collect();
        self.run(&[records::CASES, together::CASES, reads::CASES, commits::STORE_CASES].concat(), &clients).await
    }

    /// Checks that a commit handler picks one winner for each version.
    pub async fn check_handler(&self, clients: impl IntoIterator<Item = Arc<dyn CommitHandler>>) -> Report {
        let clients: Vec<_> = clients.into_iter().collect();
        self.run(&[handlers::CASES, commits::HANDLER_CASES].concat(), &clients).await
    }

    /// Checks a lock by itself, and then as a commit handler.
    pub async fn check_lock(&self, clients: impl IntoIterator<Item = Arc<dyn CommitLock>>) -> Report {
        let clients: Vec<_> = clients.into_iter().collect();
        let mut report = self.run(locks::CASES, &clients).await;
        let handlers: Vec<_> =
            clients.into_iter().map(|lock| Arc::new(LockHandler::new(lock)) as Arc<dyn CommitHandler>).collect();
        report.cases.extend(self.check_handler(handlers).await.cases);
        report
    }

    async fn run<C: ?Sized>(&self, cases: &[Case<C>], clients: &[Arc<C>]) -> Report {
        let mut report = Report::default();
        for (name, case) in cases {
            let outcome = match Bench::new(clients, self.new_table.clone(), self.forgetful) {
                _ if self.skipped.contains(*name) => Outcome::Skipped,
                Some(bench) => self.outcome(case(bench)).await,
                None => Outcome::Failed("no client was given".into()),
            };
            report.cases.push((name, outcome));
        }
        report
    }

    /// Runs a case as a task of its own, so that a panic or a hang fails that case alone.
    async fn outcome(&self, case: BoxFuture<'static, bench::Checked>) -> Outcome {
        match tokio::spawn(tokio::time::timeout(self.time_limit, case)).await {
            Ok(Ok(Ok(()))) => Outcome::Passed,
            Ok(Ok(Err(fault))) => Outcome::Failed(fault.0),
            Ok(Err(_)) => Outcome::Failed(format!("it did not end within {:?}", self.time_limit)),
            Err(panic) => Outcome::Failed(panic.to_string()),
        }
    }
}

impl Default for Suite {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut suite = f.debug_struct("Suite");
        suite.field("forgetful", &self.forgetful).field("skipped", &self.skipped).finish_non_exhaustive()
    }
}
