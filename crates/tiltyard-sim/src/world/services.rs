//! A manifest store and a lock service, over the same network as the storage.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use tiltyard_commit::format::Naming;
use tiltyard_commit::{
    Claim, Clock, CommitLease, CommitLock, Error, ManifestStore, ReadClaim, Record, Reservation, Result, Storage,
    TableRef,
};

use super::process::{Access, Reply};
use super::{Process, State};
use crate::log::Tick;
use crate::{Backend, Bug};

/// Longer than any request that is not held up takes to arrive.
const ABANDONED_LEASE: Duration = Duration::from_secs(3);

fn unwrap<T>(reply: Reply<Result<T>>) -> Result<T> {
    match reply {
        Reply::Whole(answer) | Reply::Garbled(answer) => answer,
        Reply::TimedOut => Err(Error::unavailable("timed out")),
        Reply::Throttled => Err(Error::unavailable("throttled")),
        Reply::Denied => Err(Error::denied("403")),
    }
}

/// One client's way to the world's manifest store.
#[derive(Debug)]
pub(crate) struct RemoteStore(pub(crate) Arc<Process>);

type Call<A, T> = for<'a> fn(&'a dyn ManifestStore, &'a A) -> BoxFuture<'a, Result<T>>;

impl RemoteStore {
    async fn call<A, T>(&self, access: Access, name: &str, arguments: A, call: Call<A, T>) -> Result<T>
    where
        A: Clone + Send + 'static,
        T: Send + 'static,
    {
        let reply = self.0.request(access, &name, move |state| at_once(call(&*state.register, &arguments)));
        unwrap(reply.await)
    }

    /// Like the stores on a network, it refuses a commit over several tables whose request arrives after a table in
    /// which it follows no record has lost some.
    async fn claim(&self, claims: Vec<Claim>, reads: Vec<ReadClaim>) -> Result<Reservation> {
        let tables =
            claims.iter().map(|it| (&it.table, it.follows)).chain(reads.iter().map(|it| (&it.table, it.follows)));
        let unrecorded = tables.filter(|(_, follows)| follows.is_none() && claims.len() + reads.len() > 1);
        let roots = Vec::from_iter(unrecorded.map(|(table, _)| table.storage.root().clone()));
        let deletions =
            move |state: &State| Vec::from_iter(roots.iter().map(|root| *state.deletions.get(root).unwrap_or(&0)));
        let seen = deletions(&self.0.world.state());
        let reply = self.0.request(Access::Decide, &"store: create", move |state| match deletions(state) == seen {
            true => at_once(state.register.create_checked(&claims, &reads)),
            false => Ok(Reservation::Taken),
        });
        unwrap(reply.await)
    }

    async fn delete_at_once(&self, table: &TableRef, through: u64) -> Result<()> {
        let table = table.clone();
        let reply = self.0.request(Access::Write, &"store: delete", move |state| {
            let is_removed = at_once(state.register.list(&table, 0, 1))?.iter().any(|lowest| lowest.version <= through);
            *state.deletions.entry(table.storage.root().clone()).or_default() += u64::from(is_removed);
            at_once(state.register.delete(&table, through))
        });
        unwrap(reply.await)
    }
}

fn at_once<T>(answer: BoxFuture<'_, Result<T>>) -> Result<T> {
    answer.now_or_never().unwrap_or_else(|| Err(Error::storage("the store did not answer at once")))
}

#[async_trait]
impl ManifestStore for RemoteStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        let arguments = (table.clone(), version);
        self.call(Access::Read, "store: get", arguments, |store, (table, version)| store.get(table, *version)).await
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        let latest =
            self.call(Access::Read, "store: latest", table.clone(), |store, table| store.latest(table)).await?;
        let Some(joint) = latest.as_ref().filter(|record| record.is_joint() && self.0.world.has(Bug::VoidsDisplaced))
        else {
            return Ok(latest);
        };
        let slot = table.storage.manifest_path(Naming::V2, joint.version);
        let is_taken = self.0.world.state().get(&slot).is_ok();
        Ok(if is_taken { Some(Record::new(joint.version, slot, None)) } else { latest })
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let arguments = (table.clone(), after, limit);
        self.call(Access::Read, "store: list", arguments, |store, (table, after, limit)| {
            store.list(table, *after, *limit)
        })
        .await
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        if self.0.world.has(Bug::FinalizeBeforeCommitPoint) {
            crate::bugs::finalize_early(claims).await?;
        }
        self.claim(claims.to_vec(), Vec::new()).await
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        self.claim(claims.to_vec(), if self.0.world.has(Bug::SkipsReadCheck) { Vec::new() } else { reads.to_vec() })
            .await
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let arguments = (table.clone(), staged.clone(), placed.clone());
        self.call(Access::Write, "store: finalize", arguments, |store, (table, staged, placed)| {
            store.finalize(table, staged, placed)
        })
        .await
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        if self.0.world.scenario.backend != Backend::Store {
            for record in self.list(table, 0, usize::MAX).await?.iter().filter(|record| record.version <= through) {
                self.delete_at_once(table, record.version).await?;
            }
            return Ok(());
        }
        self.delete_at_once(table, through).await
    }
}

/// A lock for each version, which never runs out while its holder lives.
#[derive(Debug)]
pub(crate) struct RemoteLock(pub(crate) Arc<Process>);

struct Lease {
    process: Arc<Process>,
    name: String,
    taken: Tick,
    released: bool,
}

#[async_trait]
impl CommitLock for RemoteLock {
    async fn lock(&self, table: &Storage, version: u64) -> Result<Box<dyn CommitLease>> {
        let name = format!("lock {version} of {table}");
        let mut wait = self.0.world.scenario.latency;
        loop {
            unwrap(self.0.request(Access::Write, &name, |_| Ok(())).await)?;
            let taken = self.0.world.tick();
            if *self.0.world.state().locks.entry(name.clone()).or_insert(taken) == taken {
                return Ok(Box::new(Lease { process: self.0.clone(), name, taken, released: false }));
            }
            self.0.sleep(wait).await;
            wait = (wait * 4).min(Duration::from_secs(5));
            // Without the bug every holder lets go, so there is no need to ever give up.
            if self.0.world.has(Bug::LockOutlivesHolder) && !self.0.world.state().stormy {
                return Err(Error::unavailable("the lock is still held"));
            }
        }
    }
}

#[async_trait]
impl CommitLease for Lease {
    async fn release(mut self: Box<Self>, _committed: bool) -> Result<()> {
        unwrap(self.process.request(Access::Write, &"unlock", |_| Ok(())).await)?;
        self.released = true;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (world, name) = (&self.process.world, std::mem::take(&mut self.name));
        let taken = self.taken;
        let free = move |state: &mut State| state.locks.retain(|held, since| (held, *since) != (&name, taken));
        if self.released {
            free(&mut world.state());
        } else if !world.has(Bug::LockOutlivesHolder) {
            world.state().schedule(ABANDONED_LEASE, free);
        }
    }
}
