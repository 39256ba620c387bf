//! Commits `__manifest` in rounds: whoever finds no round under way leads one, for everyone who is waiting.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::{BoxFuture, Either, select};
use tiltyard_commit::{Bookkeeper, ConfigUpdate, Conflict, Error, Operation, Result, Snapshot, Subject, Transaction};

use super::decision::Decision;
use super::{Head, Ledger, Request, have_same_names, keep};
use crate::lock;
use crate::rows::RowEdit;

type Answer = Result<bool>;

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Vec<(Request, oneshot::Sender<Answer>)>>,
    /// The round under way, which whoever holds the lock drives. If that caller is cancelled, the next one takes over.
    lead: tokio::sync::Mutex<Option<BoxFuture<'static, ()>>>,
    callers: AtomicUsize,
    /// A commit of ours may yet land in the next version. Until another has, no request can be told "no" for certain.
    in_doubt: AtomicBool,
}

/// The last caller to leave ends a round that is under way, since nobody would drive it.
struct Caller<'a>(&'a Queue);

impl<'a> Caller<'a> {
    fn enter(queue: &'a Queue) -> Self {
        queue.callers.fetch_add(1, Ordering::SeqCst);
        Self(queue)
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if self.0.callers.fetch_sub(1, Ordering::SeqCst) == 1
            && let Ok(mut round) = self.0.lead.try_lock()
        {
            *round = None;
            // Claims hold their tables, which hold this queue.
            lock(&self.0.waiting).retain(|(_, to)| !to.is_canceled());
        }
    }
}

impl Ledger {
    /// Whether the request was granted, durably, or was overtaken.
    pub(crate) async fn submit(&self, request: Request) -> Answer {
        let _caller = Caller::enter(&self.queue);
        let (sender, mut receiver) = oneshot::channel();
        lock(&self.queue.waiting).push((request, sender));
        loop {
            match select(&mut receiver, pin!(self.queue.lead.lock())).await {
                Either::Left((answer, _)) => return answer.map_err(|_| Error::unavailable("the commit broke off"))?,
                Either::Right((mut round, _)) => {
                    round.get_or_insert_with(|| Box::pin(self.clone().lead())).await;
                    *round = None;
                }
            }
        }
    }

    /// Submits what `prepare` makes of the catalog as it is, until that is not overtaken.
    pub(crate) async fn insist<T, F>(&self, prepare: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<(Request, T)>>,
    {
        let mut backoff = self.table.retry_policy().start(self.places.root.env());
        loop {
            let (request, result) = prepare().await?;
            if self.submit(request).await? {
                return Ok(result);
            }
            if !backoff.wait().await {
                return Err(Error::contended(&self.places.root, backoff.failures()));
            }
        }
    }

    async fn lead(self) {
        // Lets the futures that were started together with this one join the round.
        tokio::task::yield_now().await;
        let waiting = std::mem::take(&mut *lock(&self.queue.waiting));
        let (requests, senders): (Vec<_>, Vec<_>) = waiting.into_iter().filter(|(_, to)| !to.is_canceled()).unzip();
        if requests.is_empty() {
            return;
        }
        let answers = self.run(requests.into()).await.unwrap_or_else(|error| vec![Err(error); senders.len()]);
        for (sender, answer) in senders.into_iter().zip(answers) {
            sender.send(answer).ok();
        }
    }

    async fn run(&self, requests: Arc<[Request]>) -> Result<Vec<Answer>> {
        let mut backoff = self.table.retry_policy().start(self.places.root.env());
        let mut guess = self.guess();
        loop {
            match Round::plan(self, requests.clone(), guess.take()).await?.commit().await {
                // Another writer has changed the rows, created `__manifest`, or removed what the round built on.
                Err(Error::Conflict(_) | Error::AlreadyExists { .. }) => {}
                Err(Error::NotFound { what: Subject::Table | Subject::File, .. }) => {}
                result => return result,
            }
            if !backoff.wait().await {
                return Err(Error::contended(&self.places.root, backoff.failures()));
            }
        }
    }
}

/// One transaction on `__manifest`. Its rows are fixed, and the rest is decided anew on every head that it meets.
#[derive(Debug)]
struct Round {
    ledger: Ledger,
    requests: Arc<[Request]>,
    base: Head,
    edit: RowEdit,
    was_in_doubt: bool,
    /// The last decision, and the head that it was made on.
    last: Mutex<Option<(Head, Arc<Decision>)>>,
}

impl Round {
    async fn plan(ledger: &Ledger, requests: Arc<[Request]>, guess: Head) -> Result<Self> {
        let edits_rows = |names: &_| requests.iter().any(|request| request.edits_rows(names));
        let guessed = ledger.names(guess.as_ref()).await;
        let (base, must_decide) = match guess {
            Some(guess) if guessed.is_ok_and(|names| !edits_rows(&names)) => (Some(guess), false),
            _ => ledger.read().await.map(|(head, names)| (head, edits_rows(&names)))?,
        };
        let was_in_doubt = ledger.queue.in_doubt.load(Ordering::SeqCst);
        let (edit, last) = Default::default();
        let mut round = Self { ledger: ledger.clone(), requests, base, edit, was_in_doubt, last };
        if must_decide {
            round.edit = round.decision(round.base.as_ref()).await?.edit.clone();
        }
        Ok(round)
    }

    async fn commit(self) -> Result<Vec<Answer>> {
        if let Some(answers) = self.answers_without_commit() {
            return Ok(answers);
        }
        let round = Arc::new(self);
        let Self { ledger, base, edit, .. } = &*round;
        ledger.queue.in_doubt.store(true, Ordering::SeqCst);
        let result = match base {
            Some(base) if edit.is_empty() => {
                let books = Transaction::new(Some(base), Operation::update_config(ConfigUpdate::default()));
                ledger.table.commit(books.with_bookkeeper(round.clone())).await
            }
            _ => ledger.codec.commit(&ledger.table, base.as_ref(), edit, round.clone()).await,
        };
        let in_doubt = result.as_ref().is_err_and(|error| round.was_in_doubt || error.may_have_committed());
        ledger.queue.in_doubt.store(in_doubt, Ordering::SeqCst);

        let head = match result {
            Ok(committed) => committed.snapshot,
            Err(error) => return round.answers_without_commit().ok_or(error),
        };
        let decision = round.decision_so_far().ok_or_else(|| Error::invalid_input("the codec lost the bookkeeper"))?;
        if !edit.is_empty() {
            keep(&mut *ledger.names.lock().await, head.clone(), decision.names.clone());
        }
        ledger.remember(Some(head));
        Ok(decision.answers.clone())
    }

    fn decision_so_far(&self) -> Option<Arc<Decision>> {
        lock(&self.last).as_ref().map(|(_, decision)| decision.clone())
    }

    fn answers_without_commit(&self) -> Option<Vec<Answer>> {
        let idle = self.decision_so_far().filter(|decision| !decision.grants_any() && !self.was_in_doubt);
        idle.map(|decision| decision.answers.clone())
    }

    async fn decision(&self, head: Option<&Snapshot>) -> Result<Arc<Decision>> {
        let identity = |head: &Snapshot| (head.version(), head.manifest().timestamp);
        let last = lock(&self.last).take();
        let decision = match last {
            Some((made_on, decision)) if made_on.as_ref().map(identity) == head.map(identity) => decision,
            _ => Arc::new(self.ledger.decide(&self.requests, head).await?),
        };
        *lock(&self.last) = Some((head.cloned(), decision.clone()));
        Ok(decision)
    }
}

#[async_trait]
impl Bookkeeper for Round {
    async fn entries(&self, head: Option<&Snapshot>) -> Result<BTreeMap<String, Option<String>>> {
        let stop = |reason| Conflict::retryable(self.ledger.table.storage(), head.map_or(0, Snapshot::version), reason);
        if !self.edit.is_empty()
            && head.zip(self.base.as_ref()).is_some_and(|(head, base)| !have_same_names(head, base))
        {
            return Err(stop("it changed the catalog's names").into());
        }
        let decision = self.decision(head).await?;
        if decision.edit != self.edit || self.answers_without_commit().is_some() {
            return Err(stop("it changed what can be granted").into());
        }
        Ok(decision.entries.clone())
    }
}
