//! A cleanup, with another client's work between any two of its requests.

use tiltyard_commit::Result;
use tokio::time::{Instant, sleep};

use crate::kit::{Fixture, LATENCY, everything};
use crate::steps::Step::*;
use crate::steps::create;

/// Runs `rival` at every point of the cleanup of a table with four versions, and then `check`.
async fn at_every_point(rival: impl AsyncFn(&Fixture), check: impl AsyncFn(&Fixture, Result<()>)) {
    for point in 0.. {
        let table = Fixture::created().await;
        table.run(&[Overwrite, Overwrite, Overwrite]).await;
        let (slow, started) = (table.slow(), Instant::now());
        let interrupt = async {
            // The cleanup has one long wait, in which nothing happens.
            let requests = if point < 30 { point } else { point + 120 };
            sleep(LATENCY * requests + LATENCY / 2).await;
            rival(&table).await;
            LATENCY * requests
        };
        let cleanup = async { (slow.cleanup(everything().keep_last(2)).await.map(drop), started.elapsed()) };
        let ((result, took), began) = futures::join!(cleanup, interrupt);
        check(&table, result).await;
        if began > took {
            return;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_table_in_the_same_place_is_left_alone() {
    let replace = async |table: &Fixture| {
        table
            .storage()
            .delete_all(&Vec::from_iter(table.files("").await.iter().map(|it| table.storage().path(it).unwrap())))
            .await
            .unwrap();
        table.commit_on(None, create()).await.unwrap();
    };
    at_every_point(replace, async |table, _| {
        // This store has no conditional delete, so one that was on its way can hit the new version 1.
        if table.versions().await.unwrap() == [1] {
            table.assert_whole().await;
        }
        assert_eq!((table.files("data/").await.len(), table.files("_tiltyard/floors/").await.len()), (2, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_table_gets_no_floor() {
    at_every_point(
        async |table| table.drop_table().await.unwrap(),
        async |table, _| assert_eq!(table.files("").await, [""; 0]),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_keeps_its_files_even_if_the_versions_that_showed_them_are_removed() {
    let restore = async |table: &Fixture| {
        let head = table.latest().await.unwrap();
        if table.commit_on(Some(&head), Restore(1).on(&head)).await.is_err() {
            table.run(&[Restore(3)]).await;
        }
        table.run(&[Append, Remove(3), Remove(4), Remove(5)]).await;
    };
    at_every_point(restore, async |table, result| {
        result.unwrap();
        table.assert_whole().await;
    })
    .await;
}
