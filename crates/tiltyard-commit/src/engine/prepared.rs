//! Publishes manifests that another writer has built, as a catalog server must.

use tiltyard_format::names::is_detached;

use super::foreign;
use super::publish::{self, Candidate, Premise, Race};
use crate::bounded::try_join_all;
use crate::snapshot::Slot;
use crate::{Committed, Conflict, Error, Intent, Note, Overlap, Proposal, Result, Snapshot, Table};

/// Makes each proposal a version of its table, all or nothing, exactly as it is: nothing is rebased.
///
/// A version other than the latest plus one is a retryable conflict. Repeating a call that succeeded succeeds again,
/// as "already applied". Several tables must share a store, as for [`commit_together`](crate::commit_together).
pub async fn publish_prepared(proposals: Vec<(Table, Proposal)>) -> Result<Vec<Committed>> {
    publish_checked(proposals, &[], &|_, _| Ok(())).await
}

/// Like [`publish_prepared`], provided that each table of `reads` is still at that version at the commit point. 0 stands
/// for there being no table. Where the id of its transaction is given, the version must have that.
///
/// `vet` is shown the position of each proposal with the very version that it would follow, and can refuse the commit.
pub async fn publish_checked(
    proposals: Vec<(Table, Proposal)>,
    reads: &[(Table, u64, Option<&str>)],
    vet: &(dyn Fn(usize, &Snapshot) -> Result<()> + Sync),
) -> Result<Vec<Committed>> {
    let written: Vec<&Table> = proposals.iter().map(|(table, _)| table).collect();
    publish::check_together(&written, &reads.iter().map(|(table, ..)| table).collect::<Vec<_>>())?;
    let is_joint = proposals.len() > 1;
    let candidates = proposals.iter().map(|(table, Proposal { naming, version, payload, .. })| async move {
        let storage = table.storage();
        if is_detached(*version) {
            return Err(Error::invalid_input(format!("version {version} is a detached one")));
        }
        let (admitted, seen) = futures::join!(table.admit(Intent::Commit), table.observe_decided());
        let seen = admitted.and(seen)?;
        if let Some(head) = &seen.head {
            table.check_store(head).await?;
        }
        if seen.head.as_ref().is_some_and(|head| head.naming() != *naming) {
            return Err(Error::invalid_input(format!("{storage} does not use {naming:?} manifest names")));
        }
        let mut proposal = Proposal::new(storage, *naming, *version, payload.clone());
        let slot = Slot { version: *version, naming: *naming };
        let snapshot = Snapshot::decode(storage, slot, proposal.path.clone(), payload.clone().into(), None)
            .map_err(|error| Error::invalid_input(format!("not a manifest of version {version}: {error}")))?;
        let record = snapshot.transaction(storage).await?.unwrap_or_default();
        proposal.note = Note::of(&snapshot, &record.tag, &record.transaction_properties);
        Candidate::new(table, proposal, snapshot, &seen, is_joint)
    });
    let candidates = try_join_all(candidates).await?;

    let latest = |candidate: &Candidate<'_>| candidate.predecessor.as_ref().map_or(0, Snapshot::version);
    let Some(misplaced) = candidates.iter().find(|candidate| candidate.proposal.version != latest(candidate) + 1)
    else {
        for (position, candidate) in candidates.iter().enumerate() {
            candidate.predecessor.iter().try_for_each(|parent| vet(position, parent))?;
        }
        candidates.iter().try_for_each(foreign::check_fragments)?;
        try_join_all(candidates.iter().map(foreign::check_same_table)).await?;
        try_join_all(candidates.iter().map(foreign::fsync_new_files)).await?;
        let premises = try_join_all(reads.iter().map(|(table, version, id)| premise(table, *version, *id))).await?;
        return match publish::publish(&candidates, &premises).await? {
            Race::Won(committed) => Ok(committed),
            Race::Lost(findings) => {
                let loser = candidates
                    .iter()
                    .zip(&findings)
                    .find(|(_, finding)| finding.later.is_some())
                    .map(|(candidate, _)| candidate);
                Err(loser
                    .or(candidates.first())
                    .map_or_else(|| Error::invalid_input("there is nothing to commit"), taken))
            }
        };
    };

    let repeats = candidates.iter().map(|candidate| async move {
        let stored = match candidate.table.checkout(candidate.proposal.version).await {
            Ok(stored) => stored,
            Err(Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        let version = stored.version();
        Ok(stored.is_same_commit(&candidate.snapshot).then_some(Committed {
            version,
            snapshot: stored,
            already_applied: true,
        }))
    });
    try_join_all(repeats).await?.into_iter().collect::<Option<_>>().ok_or_else(|| {
        let (wanted, latest) = (misplaced.proposal.version, latest(misplaced));
        let reason = format!("version {wanted} is not the next one");
        Conflict::retryable(misplaced.table.storage(), latest.min(wanted), reason).over(Overlap::Version)
    })
}

async fn premise(table: &Table, version: u64, id: Option<&str>) -> Result<Premise> {
    let head = table.observe_decided().await?.head;
    let is_same_table = id.is_none() || id == head.as_ref().and_then(|head| head.manifest().transaction_id());
    match head.as_ref().map_or(0, Snapshot::version) {
        latest if latest == version && is_same_table => Ok(Premise { table: table.clone(), head }),
        latest => Err(Conflict::of_reads(table.storage(), latest)),
    }
}

fn taken(candidate: &Candidate<'_>) -> Error {
    Conflict::retryable(candidate.table.storage(), candidate.proposal.version, "another writer took that version")
        .over(Overlap::Version)
}
