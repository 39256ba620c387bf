//! Commits through a manifest store: stage, reserve, finalize, tidy.

use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;

use super::{CommitHandler, Proposal};
use crate::bounded::{join_all, try_join_all};
use crate::env::Moment;
use crate::retry::{retry_transient, wait_for_store};
use crate::snapshot::Slot;
use crate::store::finish::{complete, place};
use crate::{Attempt, Claim, Error, ManifestStore, Name, ReadClaim, Record, Reservation, Result, Storage, TableRef};

/// Makes a [`CommitHandler`] of any [`ManifestStore`].
///
/// A manifest is written under a staging name, the store records it, and it is then copied to its final name, by a
/// conditional put where the storage has one. The record is the commit point: if the writer dies after it, the next
/// client to come along does the rest.
#[derive(Clone, Debug)]
pub struct StoreHandler {
    store: Arc<dyn ManifestStore>,
    name: Option<Name>,
}

/// What the handler has to tell the engine about one proposal.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    /// The staging names that have been sent to the store.
    pub(crate) sent: Vec<Path>,
    /// Whether one of those requests may yet take effect.
    in_doubt: bool,
    /// A joint record that is the proposal's own or is in its way. Only the engine can finish those.
    pub(crate) unfinished: Option<Record>,
    /// Its own joint record, once the engine has found the manifest in the table's history.
    pub(crate) placed: Option<Record>,
    /// The other tables that the commit rests on. Of several proposals, one has them all.
    pub(crate) reads: Vec<ReadClaim>,
}

impl StoreHandler {
    /// A handler on `store`. Tables whose handlers share one `Arc` can be committed together.
    pub fn new(store: Arc<dyn ManifestStore>) -> Self {
        Self { store, name: None }
    }

    /// Tells the store the table's name in a catalog.
    pub fn named(self, name: Name) -> Self {
        Self { name: Some(name), ..self }
    }

    /// The store.
    pub fn store(&self) -> &Arc<dyn ManifestStore> {
        &self.store
    }

    /// How the store is told about the table at `storage`.
    pub fn table_ref(&self, storage: &Storage) -> TableRef {
        TableRef::new(storage.clone(), self.name.clone())
    }

    /// The table's highest record, after trying to put its manifest in place. A client that cannot write gets the
    /// staged record, and so does any client if it is a joint one.
    pub(crate) async fn recover(&self, storage: &Storage) -> Result<Option<Record>> {
        let table = self.table_ref(storage);
        let Some(record) = self.latest(&table).await? else { return Ok(None) };
        match complete(&*self.store, &table, &record).await {
            // Under its staging name it can still be displaced, so only a client with no other way reads it there.
            Err(error) if error.bars_writing() => {
                tracing::debug!(%error, version = record.version, "the manifest stays under its staging name");
                Ok(Some(record))
            }
            other => other.map(|()| Some(record)),
        }
    }

    /// Removes the records up to `through`.
    pub(crate) async fn forget(&self, storage: &Storage, through: u64) -> Result<()> {
        let table = self.table_ref(storage);
        retry_transient(storage.env(), || self.store.delete(&table, through)).await
    }

    /// The table's highest record. Unlike a call of the store itself, this ends if the store never answers.
    pub async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        retry_transient(table.storage.env(), || self.store.latest(table)).await
    }

    /// One answer per proposal.
    pub(super) async fn publish_all(&self, proposals: Vec<(TableRef, &Proposal)>) -> Result<Vec<Attempt>> {
        let (tables, proposals): (Vec<TableRef>, Vec<&Proposal>) = proposals.into_iter().unzip();
        let everywhere = |attempt: Attempt| Ok(vec![attempt; proposals.len()]);
        let is_joint = proposals.len() > 1;
        let mut claims: Vec<Claim> =
            tables.into_iter().zip(&proposals).map(|(table, proposal)| claim(table, proposal, is_joint)).collect();

        let began: Vec<Moment> = claims.iter().map(|claim| claim.table.storage.env().moment()).collect();
        let staging = claims.iter_mut().zip(&proposals).map(|(claim, proposal)| self.stage(claim, proposal));
        let reading = join_all(proposals.iter().map(|proposal| self.follow_reads(proposal)));
        let (are_next, are_latest) = futures::join!(join_all(staging), reading);
        let are_next = are_next.into_iter().chain(are_latest).collect::<Result<Vec<bool>>>();
        if !are_next.as_ref().is_ok_and(|are_next| !are_next.contains(&false)) {
            join_all(claims.iter().map(unstage)).await;
            // Only a record in its way keeps an earlier claim out for good, and a joint one lands wherever it is.
            let is_shut_out = claims.iter().any(|claim| claim.follows >= Some(claim.record.version));
            if is_joint && !is_shut_out && proposals.iter().any(|proposal| proposal.claims().in_doubt) {
                return everywhere(Attempt::InDoubt(Error::unavailable("the store may yet record the commit")));
            }
            return are_next.and(everywhere(Attempt::Taken));
        }
        claims.iter().zip(&proposals).for_each(|(claim, of)| of.claims().sent.push(claim.record.path.clone()));

        let reads: Vec<ReadClaim> = proposals.iter().flat_map(|proposal| proposal.claims().reads.clone()).collect();
        let answer = match claims.as_slice() {
            all @ [first, ..] if !reads.is_empty() => {
                wait_for_store(first.table.storage.env(), self.store.create_checked(all, &reads)).await
            }
            [claim] => wait_for_store(claim.table.storage.env(), self.store.create(claim)).await,
            all @ [first, ..] => wait_for_store(first.table.storage.env(), self.store.create_all(all)).await,
            [] => return Ok(Vec::new()),
        };
        // The commit point may have passed, and what follows it is seen through.
        claims.iter_mut().for_each(|claim| claim.table.storage = claim.table.storage.clone().without_deadline());
        let outcome = match answer {
            Ok(Reservation::Reserved) => {
                let placing = claims.iter().zip(&proposals).zip(began).map(|((claim, proposal), began)| async move {
                    // Cleanup has the store forget no version sooner than this.
                    let may_be_stale = !claim.table.storage.is_fresh(began);
                    proposal.claims().unfinished = is_joint.then(|| claim.record.clone());
                    let placed =
                        place(&*self.store, &claim.table, &claim.record, &proposal.payload, may_be_stale).await;
                    placed.unwrap_or_else(Attempt::InDoubt)
                });
                return Ok(join_all(placing).await);
            }
            Ok(Reservation::Finalized) => return everywhere(Attempt::Landed { e_tag: None }),
            Ok(Reservation::Taken) => everywhere(Attempt::Taken),
            Err(error) if error.is_refusal() => Err(error),
            Err(error) => {
                proposals.iter().for_each(|proposal| proposal.claims().in_doubt = true);
                return everywhere(Attempt::InDoubt(error));
            }
        };
        match try_join_all(claims.iter().zip(&proposals).map(|(claim, of)| self.complete_holder(claim, of))).await {
            Ok(_) => outcome,
            // The store does not take this table at all, so no copy of the request can have got through.
            Err(error @ Error::InvalidInput(_)) => Err(error),
            Err(error) => everywhere(Attempt::InDoubt(error)),
        }
    }

    /// Writes the staged manifest, and meanwhile finds out whether the claimed version is still the next one.
    async fn stage(&self, claim: &mut Claim, proposal: &Proposal) -> Result<bool> {
        let Claim { table, record, follows, .. } = claim;
        let check = async {
            if self.store.checks_storage() {
                return Ok(true);
            }
            let latest = self.latest(table).await?;
            *follows = latest.as_ref().map(|latest| latest.version);
            if let Some(latest) = &latest
                && !self.complete_for(proposal, table, latest).await?
            {
                return Ok(false);
            }
            Ok(*follows < Some(proposal.version) && is_next_in_storage(&table.storage, proposal, latest).await?)
        };
        let (staged, is_next) = futures::join!(table.storage.write(&record.path, proposal.payload.clone()), check);
        staged.and(is_next)
    }

    /// Whether the tables that were only read are still as they were. Once a claim has been sent, only the store can say
    /// that no copy of it will be granted, so it is asked on the same conditions again.
    async fn follow_reads(&self, proposal: &Proposal) -> Result<bool> {
        if self.store.checks_storage() || !proposal.claims().sent.is_empty() {
            return Ok(true);
        }
        let mut reads = proposal.claims().reads.clone();
        let looks = reads.iter_mut().map(|read| async {
            let latest = self.latest(&read.table).await?;
            read.follows = latest.as_ref().map(|latest| latest.version);
            // A joint record of the very version may yet be made again on top of it.
            let is_settled = latest.is_none_or(|latest| latest.version <= read.version && !latest.is_joint());
            Ok::<_, Error>(is_settled && read.is_latest().await?)
        });
        let are_latest = try_join_all(looks).await?;
        proposal.claims().reads = reads;
        Ok(!are_latest.contains(&false))
    }

    /// Puts in place the manifest of whoever holds the claimed version, which may be an earlier copy of this claim.
    async fn complete_holder(&self, claim: &Claim, proposal: &Proposal) -> Result<()> {
        let Claim { table, record, .. } = claim;
        let holder = retry_transient(table.storage.env(), || self.store.get(table, record.version)).await?;
        if holder.as_ref().is_none_or(|holder| holder.path != record.path) {
            unstage(claim).await;
        }
        match holder {
            Some(holder) => self.complete_for(proposal, table, &holder).await.map(drop),
            None => Ok(()),
        }
    }

    /// Completes a record that `proposal` has come across, or returns `false` and leaves it to the engine.
    async fn complete_for(&self, proposal: &Proposal, table: &TableRef, record: &Record) -> Result<bool> {
        proposal.claims().unfinished = record.is_joint().then(|| record.clone());
        complete(&*self.store, table, record).await.map(|()| !record.is_joint())
    }
}

fn claim(table: TableRef, proposal: &Proposal, is_joint: bool) -> Claim {
    let slot = Slot { version: proposal.version, naming: proposal.naming };
    let record = Record::staged(&table.storage, slot, proposal.size(), is_joint);
    Claim { basis: proposal.basis.clone(), note: proposal.note.clone(), ..Claim::new(table, record, None) }
}

async fn unstage(claim: &Claim) {
    claim.table.storage.discard(slice::from_ref(&claim.record.path)).await;
}

/// The store's records say nothing of a drop, of versions that it forgot, or of writers that went around it. So
/// storage is asked too, and after the store: whatever happens in between then takes away the record that we follow.
async fn is_next_in_storage(storage: &Storage, proposal: &Proposal, latest: Option<Record>) -> Result<bool> {
    let mut paths = vec![proposal.path.clone()];
    if proposal.version > 1 {
        paths.push(storage.manifest_path(proposal.naming, proposal.version - 1));
    }
    let needed = paths.len();
    // An older record may be of a table that has been dropped since the store answered.
    let latest = latest.filter(|latest| latest.is_final() && latest.version + 1 >= proposal.version);
    paths.extend(latest.as_ref().map(|latest| latest.path.clone()));
    paths.dedup();

    let files = storage.head_all(&paths).await?;
    if let (Some(latest), Some(Some(file))) = (latest, files.last())
        && latest.size.is_some_and(|size| size != file.size)
    {
        return Err(Error::Corrupt(format!(
            "the manifest store's record of version {} of {storage} is of another manifest than the one there. If a \
             table with the same key in another bucket shares the store, give each bucket a store of its own. If the \
             table's files were replaced, `tiltyard verify --repair` clears the store's records",
            latest.version
        )));
    }
    Ok(matches!(files.get(..needed), Some([None] | [None, Some(_)])))
}

#[async_trait]
impl CommitHandler for StoreHandler {
    fn name(&self) -> &str {
        "store"
    }

    async fn publish(&self, table: &Storage, proposal: &Proposal) -> Result<Attempt> {
        let table = self.table_ref(table);
        match &proposal.rendezvous {
            Some(rendezvous) => rendezvous.arrive(table, proposal).await,
            None => Ok(self.publish_all(vec![(table, proposal)]).await?.pop().unwrap_or(Attempt::Taken)),
        }
    }

    fn store_handler(&self) -> Option<&StoreHandler> {
        Some(self)
    }
}
