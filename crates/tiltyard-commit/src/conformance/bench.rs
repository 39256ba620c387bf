//! What the cases work with: clients, new tables, real manifests and races.

use std::slice;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use prost::Message;
use tiltyard_format::{Manifest, Naming, Schema, pb};
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use crate::retry::retry_transient;
use crate::{Claim, Env, ManifestStore, Proposal, ReadClaim, Record, Reservation, Result, Storage, TableRef};

/// How many writers take part in a race.
pub(super) const WRITERS: usize = 6;
/// How many times a race is run.
pub(super) const ROUNDS: u64 = 5;
pub(super) const FILE_VERSION: &str = "2.2";

pub(super) type NewTable = Arc<dyn Fn(String) -> BoxFuture<'static, Result<TableRef>> + Send + Sync>;
pub(super) type Case<C> = (&'static str, fn(Bench<C>) -> BoxFuture<'static, Checked>);
pub(super) type Checked<T = ()> = Result<T, Fault>;

/// Why a case failed.
pub(super) struct Fault(pub(super) String);

impl<E: std::error::Error> From<E> for Fault {
    fn from(error: E) -> Self {
        Self(format!("unexpected error: {error}"))
    }
}

/// Lists cases under the names of their functions.
macro_rules! cases {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), |bench| Box::pin($case(bench)))),*] };
}

/// Fails the case with a message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::conformance::bench::Fault(format!($($message)*)));
        }
    };
}

pub(super) use {cases, ensure};

pub(super) struct Bench<C: ?Sized> {
    clients: Vec<Arc<C>>,
    new_table: NewTable,
    pub(super) forgetful: bool,
}

impl<C: ?Sized> Bench<C> {
    pub(super) fn new(clients: &[Arc<C>], new_table: NewTable, forgetful: bool) -> Option<Self> {
        (!clients.is_empty()).then(|| Self { clients: clients.to_vec(), new_table, forgetful })
    }

    /// The clients take turns.
    pub(super) fn client(&self, turn: usize) -> Arc<C> {
        self.clients[turn % self.clients.len()].clone()
    }

    pub(super) async fn table(&self) -> Result<TableRef> {
        (self.new_table)(fresh_name()).await
    }

    /// Two tables, of which one's name starts with the other's.
    pub(super) async fn two_tables(&self) -> Result<[TableRef; 2]> {
        let name = fresh_name();
        Ok([(self.new_table)(name.clone()).await?, (self.new_table)(name + "1").await?])
    }
}

impl Bench<dyn ManifestStore> {
    /// The store's methods, repeated after passing errors as the engine would.
    pub(super) fn store(&self, turn: usize) -> Patient {
        Patient(self.client(turn))
    }

    /// Whether `found` will do where `expected` is the record: a final one may have been forgotten.
    pub(super) fn accepts(&self, found: Option<&Record>, expected: &Record) -> bool {
        found.map_or(self.forgetful && expected.is_final(), |found| found == expected)
    }
}

fn fresh_name() -> String {
    format!("t{:016x}", Env::default().random())
}

pub(super) fn schema() -> Schema {
    let id = pb::Field { name: "id".into(), parent_id: -1, logical_type: "int64".into(), ..Default::default() };
    Schema::new(vec![id], Default::default())
}

/// A valid manifest that is like no other.
pub(super) fn proposal(table: &Storage, version: u64) -> Result<Proposal> {
    let mut manifest = Manifest::new(schema(), FILE_VERSION);
    manifest.version = version;
    manifest.timestamp = Some(table.env().clock().now());
    let transaction = pb::Transaction { uuid: table.env().uuid().to_string(), ..Default::default() };
    manifest.inline_transaction = Some(transaction.encode_to_vec().into());
    Ok(Proposal::new(table, Naming::V2, version, manifest.encode()?))
}

/// The manifest that is in place as `version`.
pub(super) async fn in_slot(table: &Storage, version: u64) -> Result<Option<Bytes>> {
    Ok(table.read_if_present(&table.manifest_path(Naming::V2, version)).await?.map(|(bytes, _)| bytes))
}

/// Starts all the writers at one moment. Their results come in the order given.
pub(super) async fn race<T, F>(writers: impl IntoIterator<Item = F>) -> Checked<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Checked<T>> + Send + 'static,
{
    let writers: Vec<F> = writers.into_iter().collect();
    let start = Arc::new(Barrier::new(writers.len()));
    let mut tasks = JoinSet::new();
    for (index, writer) in writers.into_iter().enumerate() {
        let start = start.clone();
        tasks.spawn(async move {
            start.wait().await;
            (index, writer.await)
        });
    }
    let mut results = tasks.join_all().await;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A claim whose manifest is in storage under its staging name.
#[derive(Clone)]
pub(super) struct Staged {
    pub(super) claim: Claim,
    pub(super) proposal: Proposal,
}

impl Staged {
    /// The version's record once its manifest is in place.
    pub(super) fn placed(&self) -> Record {
        Record::new(self.proposal.version, self.proposal.path.clone(), self.claim.record.size)
    }

    /// The version's record right after the store gave this answer to the claim.
    pub(super) fn record_after(&self, answer: Reservation) -> Record {
        if answer == Reservation::Finalized { self.placed() } else { self.claim.record.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Patient(pub(super) Arc<dyn ManifestStore>);

impl Patient {
    pub(super) async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        retry_transient(table.storage.env(), || self.0.get(table, version)).await
    }

    pub(super) async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        retry_transient(table.storage.env(), || self.0.latest(table)).await
    }

    pub(super) async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        retry_transient(table.storage.env(), || self.0.list(table, after, limit)).await
    }

    pub(super) async fn create(&self, staged: &Staged) -> Result<Reservation> {
        retry_transient(staged.claim.table.storage.env(), || self.0.create(&staged.claim)).await
    }

    pub(super) async fn create_all(&self, staged: &[Staged]) -> Result<Reservation> {
        let claims: Vec<Claim> = staged.iter().map(|staged| staged.claim.clone()).collect();
        retry_transient(&Env::default(), || self.0.create_all(&claims)).await
    }

    pub(super) async fn create_checked(&self, staged: &Staged, read: &ReadClaim) -> Result<Reservation> {
        let (claims, reads) = (slice::from_ref(&staged.claim), slice::from_ref(read));
        retry_transient(&Env::default(), || self.0.create_checked(claims, reads)).await
    }

    /// The condition that `version` stays the table's latest, as a writer would put it.
    pub(super) async fn read(&self, table: &TableRef, version: u64) -> Result<ReadClaim> {
        Ok(ReadClaim::new(table.clone(), version, self.latest(table).await?.map(|record| record.version)))
    }

    pub(super) async fn finalize(&self, staged: &Staged) -> Result<()> {
        let (Claim { table, record, .. }, placed) = (&staged.claim, staged.placed());
        retry_transient(table.storage.env(), || self.0.finalize(table, record, &placed)).await
    }

    pub(super) async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        retry_transient(table.storage.env(), || self.0.delete(table, through)).await
    }

    /// Stages a claim as a writer would, following the table's highest record below `version`.
    pub(super) async fn stage(&self, table: &TableRef, version: u64) -> Result<Staged> {
        let proposal = proposal(&table.storage, version)?;
        let path = table.storage.staging_path(Naming::V2, version);
        table.storage.write(&path, proposal.payload.clone()).await?;
        let highest = self.latest(table).await?.map(|record| record.version.min(version - 1));
        let record = Record::new(version, path, Some(proposal.size()));
        Ok(Staged { claim: Claim::new(table.clone(), record, highest.filter(|version| *version > 0)), proposal })
    }

    /// Claims a version that nobody else wants. Returns the record that it must have now.
    pub(super) async fn reserve(&self, staged: &Staged) -> Checked<Record> {
        let answer = self.create(staged).await?;
        ensure!(answer != Reservation::Taken, "version {} was free, but `create` said Taken", staged.proposal.version);
        Ok(staged.record_after(answer))
    }

    /// Takes the steps that follow a successful claim.
    pub(super) async fn finish(&self, staged: &Staged) -> Result<()> {
        let storage = &staged.claim.table.storage;
        storage.write(&staged.proposal.path, staged.proposal.payload.clone()).await?;
        self.finalize(staged).await?;
        storage.delete(&staged.claim.record.path).await
    }

    /// Takes every step of the versions in turn.
    pub(super) async fn commit(&self, table: &TableRef, first: u64, last: u64) -> Checked<Vec<Staged>> {
        let mut committed = Vec::new();
        for version in first..=last {
            let staged = self.stage(table, version).await?;
            self.reserve(&staged).await?;
            self.finish(&staged).await?;
            committed.push(staged);
        }
        Ok(committed)
    }
}
