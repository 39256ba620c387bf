//! A manifest store's check of the tables that a commit has only read. A store may refuse all of that.

use super::bench::{self, Case, Checked, ROUNDS, cases, ensure, race};
use crate::{Error, ManifestStore, Reservation};

type Bench = bench::Bench<dyn ManifestStore>;

pub(super) const CASES: &[Case<dyn ManifestStore>] = cases![
    a_read_that_holds_is_granted_and_leaves_its_table_free,
    a_superseded_read_fails_the_claim,
    writers_that_read_each_others_tables_never_both_win,
];

/// `None` from a store that does not check reads.
fn unless_refused(answer: crate::Result<Reservation>) -> Checked<Option<Reservation>> {
    match answer {
        Err(Error::Unsupported(_)) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

async fn a_read_that_holds_is_granted_and_leaves_its_table_free(bench: Bench) -> Checked {
    let (store, [written, read]) = (bench.store(0), bench.two_tables().await?);
    for version in 0..3 {
        let staged = store.stage(&written, version + 1).await?;
        let answer = unless_refused(store.create_checked(&staged, &store.read(&read, version).await?).await)?;
        let found = bench.store(1).get(&written, version + 1).await?;
        let Some(answer) = answer else {
            ensure!(found.is_none(), "it refused to check a read, but left {found:?}");
            return Ok(());
        };
        ensure!(answer != Reservation::Taken, "version {version} was the latest, but `create_checked` said Taken");
        ensure!(bench.accepts(found.as_ref(), &staged.record_after(answer)), "`get` found {found:?}");
        store.finish(&staged).await?;
        bench.store(1).commit(&read, version + 1, version + 1).await?;
    }
    Ok(())
}

async fn a_superseded_read_fails_the_claim(bench: Bench) -> Checked {
    let (store, rival, [written, read]) = (bench.store(0), bench.store(1), bench.two_tables().await?);
    for version in 0..3 {
        let (condition, next) = (store.read(&read, version).await?, rival.stage(&read, version + 1).await?);
        rival.reserve(&next).await?;
        for state in ["reserved", "final"] {
            let answer = unless_refused(store.create_checked(&store.stage(&written, 1).await?, &condition).await)?;
            let found = rival.latest(&written).await?;
            let is_refused = answer.is_none_or(|answer| answer == Reservation::Taken) && found.is_none();
            ensure!(is_refused, "the version after {version} was {state}, but it got {answer:?} and left {found:?}");
            if state == "reserved" {
                rival.finish(&next).await?;
            }
        }
    }
    Ok(())
}

async fn writers_that_read_each_others_tables_never_both_win(bench: Bench) -> Checked {
    for _ in 0..ROUNDS {
        let ([a, b], mut writers) = (bench.two_tables().await?, Vec::new());
        for table in [&a, &b] {
            bench.store(0).commit(table, 1, 1).await?;
        }
        for (store, written, read) in [(bench.store(0), &a, &b), (bench.store(1), &b, &a)] {
            let (staged, condition) = (store.stage(written, 2).await?, store.read(read, 1).await?);
            writers.push(async move { unless_refused(store.create_checked(&staged, &condition).await) });
        }
        let answers = race(writers).await?;
        let winners = answers.iter().flatten().filter(|answer| **answer != Reservation::Taken).count();
        ensure!(
            winners == 1 || answers == [None, None],
            "each has read what the other writes, and they got {answers:?}"
        );
    }
    Ok(())
}
