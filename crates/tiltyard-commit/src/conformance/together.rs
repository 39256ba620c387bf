//! A manifest store's claims on several tables at once.

use super::bench::{self, Case, Checked, ROUNDS, WRITERS, cases, ensure, proposal, race};
use crate::{ManifestStore, Reservation};

type Bench = bench::Bench<dyn ManifestStore>;

pub(super) const CASES: &[Case<dyn ManifestStore>] = cases![
    several_claims_all_land_or_are_refused,
    one_taken_version_fails_them_all,
    no_first_record_goes_under_a_later_one,
    racing_groups_have_one_winner,
];

async fn several_claims_all_land_or_are_refused(bench: Bench) -> Checked {
    let (store, [a, b]) = (bench.store(0), bench.two_tables().await?);
    store.commit(&a, 1, 1).await?;
    let claims = [store.stage(&a, 2).await?, store.stage(&b, 1).await?];
    let answer = store.create_all(&claims).await;
    let found = [bench.store(1).get(&a, 2).await?, bench.store(1).get(&b, 1).await?];
    if store.0.max_tables() < 2 {
        ensure!(answer.is_err() && found == [None, None], "over `max_tables`, it got {answer:?} and left {found:?}");
        return Ok(());
    }
    let answer = answer?;
    ensure!(answer != Reservation::Taken, "both versions were free, but `create_all` said Taken");
    for (staged, found) in claims.iter().zip(found) {
        let expected = staged.record_after(answer);
        ensure!(bench.accepts(found.as_ref(), &expected), "`get` found {found:?}, not {expected:?}");
    }
    Ok(())
}

async fn one_taken_version_fails_them_all(bench: Bench) -> Checked {
    let (store, [free, taken]) = (bench.store(0), bench.two_tables().await?);
    if store.0.max_tables() < 2 {
        return Ok(());
    }
    let mut claims = [store.stage(&free, 1).await?, store.stage(&taken, 1).await?];
    bench.store(1).commit(&taken, 1, 1).await?;
    for _ in 0..2 {
        let answer = store.create_all(&claims).await?;
        let found = bench.store(1).latest(&free).await?;
        ensure!(answer == Reservation::Taken && found.is_none(), "it got {answer:?} and left {found:?}");
        claims.reverse();
    }
    bench.store(1).commit(&free, 1, 1).await.map(drop)
}

async fn no_first_record_goes_under_a_later_one(bench: Bench) -> Checked {
    let (store, [free, overtaken]) = (bench.store(0), bench.two_tables().await?);
    if store.0.max_tables() < 2 {
        return Ok(());
    }
    let claims = [store.stage(&free, 1).await?, store.stage(&overtaken, 1).await?];
    let bypass = proposal(&overtaken.storage, 1)?;
    overtaken.storage.write(&bypass.path, bypass.payload).await?;
    bench.store(1).commit(&overtaken, 2, 2).await?;
    let answer = store.create_all(&claims).await?;
    let found = bench.store(1).latest(&free).await?;
    ensure!(answer == Reservation::Taken && found.is_none(), "it got {answer:?} and left {found:?}");
    Ok(())
}

async fn racing_groups_have_one_winner(bench: Bench) -> Checked {
    if bench.client(0).max_tables() < 2 {
        return Ok(());
    }
    let mut tables = bench.two_tables().await?;
    for version in 1..=ROUNDS {
        let mut groups = Vec::new();
        for store in (0..WRITERS).map(|turn| bench.store(turn)) {
            // Opposite orders make a store that claims one by one split the tables between two writers.
            tables.reverse();
            let group = [store.stage(&tables[0], version).await?, store.stage(&tables[1], version).await?];
            groups.push((store, group));
        }
        let writers = groups.clone().into_iter().map(|(store, all)| async move { Ok(store.create_all(&all).await?) });
        let answers = race(writers.collect::<Vec<_>>()).await?;

        let winners: Vec<_> =
            groups.iter().zip(&answers).filter(|(_, answer)| **answer != Reservation::Taken).collect();
        let [((store, group), answer)] = winners[..] else {
            return Err(bench::Fault(format!("the claims on version {version} of both tables got {answers:?}")));
        };
        for staged in group {
            let (found, expected) = (store.get(&staged.claim.table, version).await?, staged.record_after(*answer));
            ensure!(bench.accepts(found.as_ref(), &expected), "{expected:?} won, but the record is {found:?}");
            store.finish(staged).await?;
        }
    }
    Ok(())
}
