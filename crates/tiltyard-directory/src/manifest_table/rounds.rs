//! Commits `__manifest` in rounds: whoever finds no round under way leads one, for everyone who is waiting.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::{BoxFuture, Either, select};
use tiltyard_commit::{
    Bookkeeper, ConfigUpdate, Conflict, Env, Error, Job, Operation, Plan, ReadCheck, Result, Snapshot, Staging,
    Transaction,
};

use super::decision::{Decision, Signed};
use super::{Head, ManifestTable, Request, have_same_names, keep};
use crate::lock;
use crate::names::Names;
use crate::rows::RowEdit;

type Answer = Result<bool>;

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Vec<Waiter>>,
    /// The round under way, which whoever holds the lock drives. If that caller is cancelled, the next one takes over.
    lead: tokio::sync::Mutex<Option<BoxFuture<'static, ()>>>,
    callers: AtomicUsize,
    /// A commit of ours may yet land in the next version. Until another has, no request can be told "no" for certain.
    in_doubt: AtomicBool,
}

struct Waiter {
    request: Signed,
    /// Has the caller's deadline.
    env: Env,
    reply: oneshot::Sender<Answer>,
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
            lock(&self.0.waiting).retain(|waiter| !waiter.reply.is_canceled());
        }
    }
}

impl ManifestTable {
    /// Whether the request was granted, durably, or was overtaken.
    pub(crate) async fn submit(&self, request: Request) -> Answer {
        let _caller = Caller::enter(&self.queue);
        // Other callers may lead the round ahead and our own, and then their progress is not seen here.
        tiltyard_commit::Heartbeat::current().allow(self.table.retry_policy().deadline());
        let (reply, mut receiver) = oneshot::channel();
        let claimed = if let Request::Record(claims, _) = &request { claims.first() } else { None };
        let claimed = claimed.map_or_else(|| self.author.clone(), |first| first.claim.note.author.clone());
        let request = Signed { author: tiltyard_commit::authenticated_author().or(claimed), request };
        lock(&self.queue.waiting).push(Waiter { request, env: self.env.clone(), reply });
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

    /// Tidies up before the caller's own change. Doubt about this is none about that, which has not been sent.
    pub(super) async fn submit_chore(&self, request: Request) -> Result<()> {
        match self.submit(request).await {
            Err(Error::OutcomeUnknown { cause, .. }) => Err(Error::unavailable(cause)),
            answer => answer.map(drop),
        }
    }

    /// Submits what `prepare` makes of the catalog as it is, until that is not overtaken.
    pub(crate) async fn submit_until_granted<T, F>(&self, prepare: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<(Request, T)>>,
    {
        let policy = self.table.retry_policy();
        let bounded = Self { env: self.env.clone().with_time_limit(policy.deadline()), ..self.clone() };
        let mut backoff = policy.start(&bounded.env);
        loop {
            let (request, result) = prepare().await?;
            if bounded.submit(request).await? {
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
        let waiting: Vec<Waiter> = waiting.into_iter().filter(|waiter| !waiter.reply.is_canceled()).collect();
        // The round goes on for as long as any of its callers would.
        let Some(time_left) = waiting.iter().map(|waiter| waiter.env.time_left()).max() else { return };
        let (requests, senders): (Vec<_>, Vec<_>) =
            waiting.into_iter().map(|waiter| (waiter.request, waiter.reply)).unzip();
        let answers =
            self.commit(requests.into(), time_left).await.unwrap_or_else(|error| vec![Err(error); senders.len()]);
        for (sender, answer) in senders.into_iter().zip(answers) {
            sender.send(answer).ok();
        }
    }

    async fn commit(&self, requests: Arc<[Signed]>, time_left: Duration) -> Result<Vec<Answer>> {
        let (guess, was_in_doubt) = (self.guess(), self.queue.in_doubt.swap(true, Ordering::SeqCst));
        let guessed = self.names(guess.as_ref()).await;
        let (edit, last) = Default::default();
        let mut round = Round { manifest: self.clone(), requests, was_in_doubt, stagings: 0, edit, last };
        let result = async {
            let base = match guess {
                Some(guess) if guessed.is_ok_and(|names| !round.edits_rows(&names)) => Some(guess),
                _ => self.read().await?.0,
            };
            let table = Staging::new(self.table.clone().with_time_limit(time_left)).at(base);
            tiltyard_commit::run(&mut round, vec![table]).await
        };
        let result = result.await.map(|mut committed| committed.pop());
        let in_doubt = result.as_ref().is_err_and(|error| was_in_doubt || error.may_have_committed());
        self.queue.in_doubt.store(in_doubt, Ordering::SeqCst);

        let decision = round.decision_so_far();
        match (result, decision) {
            (Ok(Some(committed)), Some(decision)) => {
                if !round.edit.is_empty() {
                    keep(&mut *self.names.lock().await, committed.snapshot.clone(), decision.names.clone());
                }
                self.look_after(&committed.snapshot);
                self.remember(Some(committed.snapshot));
                Ok(decision.answers.clone())
            }
            (_, Some(decision)) if round.is_idle() => Ok(decision.answers.clone()),
            // The caller's tables have no part in it.
            (Err(Error::Conflict(_)), _) => Err(Error::contended(&self.places.root, round.stagings)),
            (result, _) => Err(result.err().unwrap_or_else(|| Error::internal("the round decided nothing"))),
        }
    }
}

/// One transaction on `__manifest`. Its rows are fixed when it is staged, and the rest is decided on each head that it
/// meets.
#[derive(Clone, Debug)]
struct Round {
    manifest: ManifestTable,
    requests: Arc<[Signed]>,
    was_in_doubt: bool,
    stagings: u32,
    edit: RowEdit,
    last: Arc<Mutex<Option<Decided>>>,
}

/// A decision, and the head that it was made on.
type Decided = (Head, Arc<Decision>);

impl Round {
    fn edits_rows(&self, names: &Names) -> bool {
        self.requests.iter().any(|signed| signed.request.edits_rows(names))
    }

    fn decision_so_far(&self) -> Option<Arc<Decision>> {
        lock(&self.last).as_ref().map(|(_, decision)| decision.clone())
    }

    /// Whether every request can be answered without a commit.
    fn is_idle(&self) -> bool {
        !self.was_in_doubt && self.decision_so_far().is_some_and(|decision| !decision.grants_any())
    }

    async fn decision(&self, head: Option<&Snapshot>) -> Result<Arc<Decision>> {
        let identity = |head: &Snapshot| (head.version(), head.manifest().timestamp);
        let last = lock(&self.last).take();
        let decision = match last {
            Some((made_on, decision)) if made_on.as_ref().map(identity) == head.map(identity) => decision,
            _ => Arc::new(self.manifest.decide(&self.requests, head).await?),
        };
        *lock(&self.last) = Some((head.cloned(), decision.clone()));
        Ok(decision)
    }
}

#[async_trait]
impl Job for Round {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let (staging, base) = (&tables[0], tables[0].base());
        self.stagings += 1;
        self.edit = match self.edits_rows(&*self.manifest.names(base).await?) {
            true => self.decision(base).await?.edit.clone(),
            false => RowEdit::default(),
        };
        let transaction = match base {
            _ if self.is_idle() => return Ok(Plan::default()),
            Some(base) if self.edit.is_empty() => {
                Transaction::new(Some(base), Operation::update_config(ConfigUpdate::default()))
            }
            _ => self.manifest.codec.stage(&self.manifest.table, staging, &self.edit).await?,
        };
        let staged = Arc::new(self.clone());
        Ok(Plan::default().write(0, transaction.with_bookkeeper(staged.clone())).read(0, staged))
    }

    /// The requests are decided anew, so they make sense whatever happened. pylance overwrites the table at each change.
    fn retries(&self, _: &Conflict) -> bool {
        true
    }
}

/// The round has read the names, and the state of the tables that its requests are about.
#[async_trait]
impl ReadCheck for Round {
    /// The base is most likely the head, and that saves a round trip. An error comes again if it matters.
    async fn prepare(&self, base: Option<&Snapshot>) {
        if !self.manifest.table.storage().capabilities().cheap_requests {
            self.decision(base).await.ok();
        }
    }

    async fn holds(&self, base: Option<&Snapshot>, head: Option<&Snapshot>) -> Result<bool> {
        let same_names =
            base.zip(head).map_or(base.is_none() == head.is_none(), |(base, head)| have_same_names(base, head));
        Ok((same_names || base.is_some() && self.edit.is_empty()) && self.decision(head).await?.edit == self.edit)
    }

    fn is_moot(&self) -> bool {
        self.is_idle()
    }
}

#[async_trait]
impl Bookkeeper for Round {
    async fn entries(&self, head: Option<&Snapshot>) -> Result<BTreeMap<String, Option<String>>> {
        Ok(self.decision(head).await?.entries.clone())
    }
}
