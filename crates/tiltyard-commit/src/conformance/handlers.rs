//! A commit handler's attempts at single slots.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;

use super::bench::{self, Case, Checked, ROUNDS, WRITERS, cases, ensure, in_slot, proposal, race};
use crate::retry::retry_transient;
use crate::{Attempt, CommitHandler, Intent, Proposal, Result, Storage};

type Bench = bench::Bench<dyn CommitHandler>;

pub(super) const CASES: &[Case<dyn CommitHandler>] = cases![
    a_proposal_lands_whole,
    a_filled_slot_is_never_replaced,
    racing_proposals_have_one_winner,
    a_cancelled_attempt_leaves_all_or_nothing,
];

/// Whether the handler says that the proposal landed. Doubt is settled by asking again, as the engine does.
async fn lands(handler: &dyn CommitHandler, table: &Storage, proposal: &Proposal) -> Result<bool> {
    handler.admit(table, Intent::Commit).await?;
    retry_transient(table.env(), || async {
        match handler.publish(table, proposal).await? {
            Attempt::Landed { .. } => Ok(true),
            Attempt::Taken => Ok(false),
            Attempt::InDoubt(cause) => Err(cause),
        }
    })
    .await
}

async fn a_proposal_lands_whole(bench: Bench) -> Checked {
    for table in bench.two_tables().await?.map(|table| table.storage) {
        for (turn, version) in (1..=2).enumerate() {
            let proposal = proposal(&table, version)?;
            ensure!(lands(&*bench.client(turn), &table, &proposal).await?, "version {version} was free, but Taken");
            ensure!(
                in_slot(&table, version).await? == Some(proposal.payload.into()),
                "version {version} is not in its slot"
            );
        }
    }
    Ok(())
}

async fn a_filled_slot_is_never_replaced(bench: Bench) -> Checked {
    let table = bench.table().await?.storage;
    let (first, second) = (proposal(&table, 1)?, proposal(&table, 1)?);
    lands(&*bench.client(0), &table, &first).await?;
    lands(&*bench.client(0), &table, &first).await?;
    ensure!(!lands(&*bench.client(1), &table, &second).await?, "a second proposal for version 1 landed too");
    ensure!(in_slot(&table, 1).await? == Some(first.payload.into()), "the slot no longer holds the first proposal");
    Ok(())
}

async fn racing_proposals_have_one_winner(bench: Bench) -> Checked {
    let table = bench.table().await?.storage;
    for version in 1..=ROUNDS {
        let writers = (0..WRITERS).map(|turn| (bench.client(turn), table.clone())).map(|(handler, table)| async move {
            let proposal = proposal(&table, version)?;
            Ok((lands(&*handler, &table, &proposal).await?, Bytes::from(proposal.payload)))
        });
        let attempts = race(writers.collect::<Vec<_>>()).await?;
        let occupant = in_slot(&table, version).await?;
        let occupies = |bytes| occupant.as_ref() == Some(bytes);
        ensure!(attempts.iter().any(|(_, bytes)| occupies(bytes)), "no proposal became version {version}");
        let lost = attempts.iter().filter(|(landed, bytes)| *landed && !occupies(bytes)).count();
        ensure!(lost == 0, "{lost} proposals for version {version} landed and are not in its slot");
    }
    Ok(())
}

async fn a_cancelled_attempt_leaves_all_or_nothing(bench: Bench) -> Checked {
    let (handler, table) = (bench.client(0), bench.table().await?.storage);
    handler.admit(&table, Intent::Commit).await?;
    for version in 1..=2 * ROUNDS {
        let (cancelled, next) = (proposal(&table, version)?, proposal(&table, version)?);
        // Each round gets one step further before it is dropped.
        let (mut attempt, mut polls) = (handler.publish(&table, &cancelled), 0);
        poll_fn(|context| {
            polls += 1;
            if attempt.as_mut().poll(context).is_ready() || polls == version { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        drop(attempt);

        let landed = lands(&*bench.client(1), &table, &next).await?;
        let expected = Bytes::from(if landed { next.payload } else { cancelled.payload });
        ensure!(in_slot(&table, version).await? == Some(expected), "version {version} is not the winner's manifest");
    }
    Ok(())
}
