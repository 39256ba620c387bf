//! Group commit: appends that arrive while a commit is under way share the next version.
//!
//! No task is spawned. A group's commit is one future that all its members await, so it goes on as long as any of them
//! is interested.

mod rounds;

use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared, select};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use crate::env::Moment;
use crate::{CommitOptions, Committed, Error, Job, Result, Snapshot, Table};

/// A quarter of the keys that a manifest has, so that one version never pushes its own out.
const MAX_MEMBERS: usize = crate::REMEMBERED_KEYS / 4;
const DEFAULT_MAX_BYTES: u32 = 64 << 20;
/// What an append counts as at least, so that empty ones are bounded too.
const MIN_BYTES: u32 = 1 << 10;
/// Timers cannot wait for less.
const SHORTEST_LINGER: Duration = Duration::from_millis(1);
const LONGEST_LINGER: Duration = Duration::from_millis(5);

/// Turns rows into data files, for a [`GroupCommit`]. `tiltyard-table` implements it.
pub trait Appender: Send + Sync + 'static {
    /// What one caller appends.
    type Rows: Send + Sync + 'static;

    /// The job that appends all of `rows` to one table. If it fails with [`Error::InvalidInput`], this is called with
    /// fewer rows at a time, to find those at fault.
    fn job(&self, rows: &[&Self::Rows]) -> impl Job;

    /// Told of each version that a group has made or found.
    fn committed(&self, _version: &Snapshot) {}

    /// The version that a group should start from, where the appender has a handle that other writes move too. With
    /// `None`, a group starts where the last one ended.
    fn read_version(&self) -> Option<Snapshot> {
        None
    }
}

/// Merges concurrent appends to one table into few versions. Clones feed the same groups.
pub struct GroupCommit<A: Appender> {
    inner: Arc<Inner<A>>,
    room: Arc<Semaphore>,
    max_bytes: u32,
}

struct Inner<A: Appender> {
    table: Table,
    appender: A,
    /// Held by the group that is committing.
    turn: tokio::sync::Mutex<Turn>,
    /// The group that newcomers join.
    open: Mutex<Option<OpenGroup<A::Rows>>>,
    /// How many appends there have been.
    arrivals: AtomicUsize,
    /// What that count is once the members of the last commit have all come again.
    all_back_at: AtomicUsize,
    all_back: Notify,
}

struct Turn {
    base: Snapshot,
    last_commit_took: Duration,
    last_ended: Moment,
}

struct OpenGroup<R> {
    members: std::sync::Weak<Members<R>>,
    commit: WeakShared<BoxFuture<'static, ()>>,
}

/// `None` once the group is closed.
type Members<R> = Mutex<Option<Vec<Member<R>>>>;

struct Member<R> {
    rows: R,
    options: CommitOptions,
    reply: oneshot::Sender<Result<Committed>>,
    _room: OwnedSemaphorePermit,
}

impl<A: Appender> GroupCommit<A> {
    /// Appends to `table`, of which `base` is a version.
    pub fn new(table: Table, base: Snapshot, appender: A) -> Self {
        let last_ended = table.storage().env().moment();
        let turn = Turn { base, last_commit_took: Duration::ZERO, last_ended }.into();
        let (open, arrivals, all_back_at, all_back) = Default::default();
        let inner = Arc::new(Inner { table, appender, turn, open, arrivals, all_back_at, all_back });
        Self { inner, room: Arc::new(Semaphore::new(DEFAULT_MAX_BYTES as usize)), max_bytes: DEFAULT_MAX_BYTES }
    }

    /// Takes in this many bytes of rows at most, 64 MiB by default. Further appends wait, and a larger one goes alone.
    /// Call it before cloning.
    pub fn with_max_bytes(self, max_bytes: usize) -> Self {
        let max_bytes = u32::try_from(max_bytes.min(Semaphore::MAX_PERMITS)).unwrap_or(u32::MAX).max(MIN_BYTES);
        Self { room: Arc::new(Semaphore::new(max_bytes as usize)), max_bytes, ..self }
    }

    /// Appends `rows`, which take `bytes` of memory, and returns what a commit of their own would have.
    ///
    /// Keys and sequence numbers hold for this append alone, and a shared version lists its authors. With any other
    /// option it gets a version to itself. If the future is dropped, the table has all of the rows or none.
    ///
    /// Two appends with the same key or application go into separate versions.
    pub async fn append(&self, rows: A::Rows, bytes: usize, options: CommitOptions) -> Result<Committed> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).clamp(MIN_BYTES, self.max_bytes);
        let room = self.room.clone().acquire_many_owned(bytes).await.map_err(Error::storage)?;
        let (reply, mut answer) = oneshot::channel();
        // Staying to the end, even with an answer, keeps the commit going for members that nobody polls just now.
        let commit = self.join(Member { rows, options, reply, _room: room });
        if self.inner.arrivals.load(Ordering::SeqCst) >= self.inner.all_back_at.load(Ordering::SeqCst) {
            self.inner.all_back.notify_waiters();
        }
        commit.await;
        answer.try_recv().map_err(Error::storage)?
    }

    fn join(&self, member: Member<A::Rows>) -> Shared<BoxFuture<'static, ()>> {
        let mut open = lock(&self.inner.open);
        self.inner.arrivals.fetch_add(1, Ordering::SeqCst);
        if let Some((members, commit)) = open.as_ref().and_then(|it| it.members.upgrade().zip(it.commit.upgrade()))
            && let Some(members) = lock(&members).as_mut().filter(|members| members.len() < MAX_MEMBERS)
        {
            members.push(member);
            return commit;
        }
        let members = Arc::new(Mutex::new(Some(vec![member])));
        let weak_members = Arc::downgrade(&members);
        let commit = self.inner.clone().commit_in_turn(members).boxed().shared();
        *open = commit.downgrade().map(|commit| OpenGroup { members: weak_members, commit });
        commit
    }
}

impl<A: Appender> Inner<A> {
    async fn commit_in_turn(self: Arc<Self>, members: Arc<Members<A::Rows>>) {
        let env = self.table.storage().env();
        let mut turn = self.turn.lock().await;
        let linger = (turn.last_commit_took / 20).clamp(SHORTEST_LINGER, LONGEST_LINGER);
        let has_room = lock(&members).as_ref().is_some_and(|members| members.len() < MAX_MEMBERS);
        // The callers that were just answered may be back in a moment, and would wait for two commits.
        let all_back = pin!(self.all_back.notified());
        let are_missing = self.arrivals.load(Ordering::SeqCst) < self.all_back_at.load(Ordering::SeqCst);
        if are_missing && has_room && env.since(turn.last_ended) < linger {
            select(all_back, env.clock().sleep(linger)).await;
        }
        let mut members = lock(&members).take().unwrap_or_default();
        members.retain(|member| !member.reply.is_closed());

        let (started, size) = (env.moment(), members.len());
        rounds::commit_all(&self.table, &self.appender, &mut turn.base, members).await;
        (turn.last_commit_took, turn.last_ended) = (env.since(started), env.moment());
        self.all_back_at.store(self.arrivals.load(Ordering::SeqCst) + size, Ordering::SeqCst);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<A: Appender> Clone for GroupCommit<A> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), room: self.room.clone(), max_bytes: self.max_bytes }
    }
}

impl<A: Appender> fmt::Debug for GroupCommit<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupCommit").field("table", self.inner.table.storage()).finish_non_exhaustive()
    }
}
