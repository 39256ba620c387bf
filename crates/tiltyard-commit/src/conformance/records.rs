//! A manifest store's methods, on one table at a time.

use super::bench::{self, Case, Checked, ROUNDS, Staged, WRITERS, cases, ensure, proposal, race};
use crate::{ManifestStore, Record, Reservation};

type Bench = bench::Bench<dyn ManifestStore>;

pub(super) const CASES: &[Case<dyn ManifestStore>] = cases![
    a_new_table_has_no_records,
    every_client_reads_what_one_wrote,
    a_version_is_created_once,
    a_repeated_claim_changes_nothing,
    racing_claims_have_one_winner,
    versions_are_ordered_as_numbers,
    tables_do_not_share_records,
    history_may_start_late_and_have_gaps,
    delete_removes_the_lowest_records,
    a_cleaned_version_cannot_be_claimed_again,
    a_dropped_table_starts_afresh,
    a_late_finalize_changes_nothing,
];

async fn a_new_table_has_no_records(bench: Bench) -> Checked {
    let (store, table) = (bench.store(0), bench.table().await?);
    let found = (store.get(&table, 1).await?, store.latest(&table).await?, store.list(&table, 0, 10).await?);
    ensure!(found == (None, None, Vec::new()), "`get`, `latest` and `list` found {found:?}");
    Ok(store.delete(&table, u64::MAX).await?)
}

async fn every_client_reads_what_one_wrote(bench: Bench) -> Checked {
    let table = bench.table().await?;
    let all_read = async |expected: Record| {
        for reader in [bench.store(0), bench.store(1)] {
            let found = reader.get(&table, expected.version).await?;
            ensure!(bench.accepts(found.as_ref(), &expected), "`get` found {found:?}, not {expected:?}");
            let found = reader.latest(&table).await?;
            let forgotten = bench.accepts(None, &expected) && found.as_ref().is_some_and(Record::is_final);
            ensure!(
                forgotten || bench.accepts(found.as_ref(), &expected),
                "`latest` found {found:?}, not {expected:?}"
            );
            let found = reader.get(&table, expected.version + 1).await?;
            ensure!(found.is_none(), "`get` found {found:?} before it was created");
        }
        Checked::Ok(())
    };
    for (turn, version) in (1..=3).enumerate() {
        let staged = bench.store(turn).stage(&table, version).await?;
        all_read(bench.store(turn).reserve(&staged).await?).await?;
        bench.store(turn + 1).finish(&staged).await?;
        all_read(staged.placed()).await?;
        bench.store(turn).finalize(&staged).await?;
        all_read(staged.placed()).await?;
    }
    Ok(())
}

async fn a_version_is_created_once(bench: Bench) -> Checked {
    let (store, rival, table) = (bench.store(0), bench.store(1), bench.table().await?);
    for version in 1..=2 {
        let (first, second) = (store.stage(&table, version).await?, rival.stage(&table, version).await?);
        let record = store.reserve(&first).await?;
        let answer = rival.create(&second).await?;
        ensure!(answer == Reservation::Taken, "a second claim on version {version} got {answer:?}");
        let found = rival.get(&table, version).await?;
        ensure!(bench.accepts(found.as_ref(), &record), "a claim that lost changed {record:?} to {found:?}");

        store.finish(&first).await?;
        let answer = rival.create(&second).await?;
        ensure!(answer == Reservation::Taken, "a claim on the finalized version {version} got {answer:?}");
    }
    Ok(())
}

async fn a_repeated_claim_changes_nothing(bench: Bench) -> Checked {
    let (store, table) = (bench.store(0), bench.table().await?);
    let staged = store.stage(&table, 1).await?;
    let record = store.reserve(&staged).await?;
    let answer = store.create(&staged).await?;
    let found = store.get(&table, 1).await?;
    ensure!(bench.accepts(found.as_ref(), &record), "the repeat got {answer:?} and left {found:?}, not {record:?}");
    Ok(())
}

async fn racing_claims_have_one_winner(bench: Bench) -> Checked {
    let table = bench.table().await?;
    for version in 1..=ROUNDS {
        let mut claims = Vec::new();
        for turn in 0..WRITERS {
            claims.push((bench.store(turn), bench.store(turn).stage(&table, version).await?));
        }
        let writers = claims.clone().into_iter().map(|(store, staged)| async move { Ok(store.create(&staged).await?) });
        let answers = race(writers.collect::<Vec<_>>()).await?;

        let winners: Vec<_> =
            claims.iter().zip(&answers).filter(|(_, answer)| **answer != Reservation::Taken).collect();
        let [((store, staged), answer)] = winners[..] else {
            return Err(bench::Fault(format!("the claims on version {version} got {answers:?}")));
        };
        let (found, expected) = (store.get(&table, version).await?, staged.record_after(*answer));
        ensure!(bench.accepts(found.as_ref(), &expected), "{expected:?} won, but the record is {found:?}");
        store.finish(staged).await?;
    }
    Ok(())
}

async fn versions_are_ordered_as_numbers(bench: Bench) -> Checked {
    const PAGE: usize = 4;
    let (store, table) = (bench.store(0), bench.table().await?);
    let mut expected: Vec<Record> = store.commit(&table, 1, 10).await?.iter().map(Staged::placed).collect();
    let newest = store.reserve(&store.stage(&table, 11).await?).await?;
    let found = bench.store(1).latest(&table).await?;
    ensure!(bench.accepts(found.as_ref(), &newest), "`latest` found {found:?}, not {newest:?}");
    expected.push(newest);

    let mut listed: Vec<Record> = Vec::new();
    loop {
        let after = listed.last().map_or(0, |record| record.version);
        let page = bench.store(1).list(&table, after, PAGE).await?;
        let versions: Vec<u64> = page.iter().map(|record| record.version).collect();
        let in_order = versions.is_sorted() && versions.first().is_none_or(|first| *first > after);
        ensure!(in_order && page.len() <= PAGE, "a page of {PAGE} after version {after} had {versions:?}");
        if page.is_empty() {
            break;
        }
        listed.extend(page);
    }
    expected.retain(|record| listed.contains(record) || !bench.accepts(None, record));
    ensure!(listed == expected, "the pages had {listed:?}, not {expected:?}");
    Ok(())
}

async fn tables_do_not_share_records(bench: Bench) -> Checked {
    let (store, [short, long]) = (bench.store(0), bench.two_tables().await?);
    let record = store.reserve(&store.stage(&long, 1).await?).await?;
    let found = (store.get(&short, 1).await?, store.latest(&short).await?, store.list(&short, 0, 10).await?);
    ensure!(found == (None, None, Vec::new()), "another table's records showed: {found:?}");

    store.commit(&short, 1, 1).await?;
    store.delete(&short, u64::MAX).await?;
    let found = store.get(&long, 1).await?;
    ensure!(bench.accepts(found.as_ref(), &record), "work on another table changed {record:?} to {found:?}");
    Ok(())
}

/// A table may have been written without the store, before it was first used or since.
async fn history_may_start_late_and_have_gaps(bench: Bench) -> Checked {
    let (store, table) = (bench.store(0), bench.table().await?);
    for version in [1, 3] {
        let bypass = proposal(&table.storage, version)?;
        table.storage.write(&bypass.path, bypass.payload).await?;
        store.commit(&table, version + 1, version + 1).await?;
    }
    Ok(())
}

async fn delete_removes_the_lowest_records(bench: Bench) -> Checked {
    let (store, table) = (bench.store(0), bench.table().await?);
    let committed = store.commit(&table, 1, 4).await?;
    let (removed, kept) = committed.split_at(2);
    remove_manifests(removed).await?;
    store.delete(&table, 2).await?;
    for record in removed.iter().map(Staged::placed) {
        let found = bench.store(1).get(&table, record.version).await?;
        ensure!(found.is_none(), "deleting through version 2 left {found:?}");
    }
    for record in kept.iter().map(Staged::placed) {
        let found = bench.store(1).get(&table, record.version).await?;
        ensure!(bench.accepts(found.as_ref(), &record), "deleting through version 2 changed {record:?} to {found:?}");
        ensure!(table.storage.head(&record.path).await?.is_some(), "`delete` removed the manifest {}", record.path);
    }
    store.commit(&table, 5, 5).await.map(drop)
}

async fn a_cleaned_version_cannot_be_claimed_again(bench: Bench) -> Checked {
    let (store, stalled, table) = (bench.store(0), bench.store(1), bench.table().await?);
    let mut cleaned = store.commit(&table, 1, 1).await?;
    let stale = stalled.stage(&table, 2).await?;
    cleaned.extend(store.commit(&table, 2, 2).await?);
    store.commit(&table, 3, 3).await?;
    remove_manifests(&cleaned).await?;
    store.delete(&table, 2).await?;

    let answer = stalled.create(&stale).await?;
    ensure!(answer == Reservation::Taken, "a claim that follows a deleted record got {answer:?}");
    Ok(())
}

async fn a_dropped_table_starts_afresh(bench: Bench) -> Checked {
    let (store, table) = (bench.store(0), bench.table().await?);
    let committed = store.commit(&table, 1, 2).await?;
    store.delete(&table, u64::MAX).await?;
    remove_manifests(&committed).await?;
    let found = bench.store(1).latest(&table).await?;
    ensure!(found.is_none(), "deleting every record left {found:?}");
    bench.store(1).commit(&table, 1, 2).await.map(drop)
}

async fn a_late_finalize_changes_nothing(bench: Bench) -> Checked {
    let (store, late, table) = (bench.store(0), bench.store(1), bench.table().await?);
    let old = store.stage(&table, 1).await?;
    store.reserve(&old).await?;
    store.finish(&old).await?;
    store.delete(&table, u64::MAX).await?;
    table.storage.delete(&old.proposal.path).await?;

    late.finalize(&old).await?;
    let found = store.get(&table, 1).await?;
    ensure!(found.is_none(), "`finalize` brought back the deleted {found:?}");

    let record = store.reserve(&store.stage(&table, 1).await?).await?;
    late.finalize(&old).await?;
    let found = store.get(&table, 1).await?;
    ensure!(bench.accepts(found.as_ref(), &record), "`finalize` of an earlier table changed {record:?} to {found:?}");
    Ok(())
}

async fn remove_manifests(versions: &[Staged]) -> Checked {
    for staged in versions {
        staged.claim.table.storage.delete(&staged.proposal.path).await?;
    }
    Ok(())
}
