//! A cleanup, with another client's work between any two of its requests.

use std::cell::Cell;
use std::time::Duration;

use tiltyard_commit::Result;
use tiltyard_commit::format::Naming;
use tokio::time::{Instant, sleep};

use crate::kit::{DAY, Fixture, LATENCY, everything};
use crate::steps::Step::*;
use crate::steps::create;

/// Runs `rival` at every point of the cleanup of a table with four versions of this age, and then `check`.
async fn at_every_point(age: Duration, rival: impl AsyncFn(&Fixture), check: impl AsyncFn(&Fixture, Result<()>)) {
    for point in 0.. {
        let table = Fixture::created().await;
        table.run(&[Overwrite, Overwrite, Overwrite]).await;
        table.pass(age);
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
    at_every_point(Duration::ZERO, replace, async |table, _| {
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
        Duration::ZERO,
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
    at_every_point(Duration::ZERO, restore, async |table, result| {
        result.unwrap();
        table.assert_whole().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_keeps_old_files_when_its_source_goes_before_it_is_read() {
    let restore = async |table: &Fixture| table.run(&[Restore(3), Remove(3)]).await;
    at_every_point(8 * DAY, restore, async |table, result| {
        result.unwrap();
        table.assert_whole().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_manifest_that_a_late_copy_has_replaced_goes_all_the_same() {
    let copy = async |table: &Fixture| {
        if let Ok(first) = table.checkout(1).await {
            table.put_manifest(first.manifest()).await;
        }
    };
    at_every_point(Duration::ZERO, copy, async |table, result| {
        result.unwrap();
        assert_eq!(table.versions().await.unwrap(), [3, 4]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_floor_stays_when_the_head_cannot_be_read() {
    let had_floor = Cell::new(false);
    let has_floor = async |table: &Fixture| !table.files("_tiltyard/floors/").await.is_empty();
    let tear = async |table: &Fixture| {
        had_floor.set(has_floor(table).await);
        table.storage().write(&table.storage().manifest_path(Naming::V2, 5), "torn").await.unwrap();
    };
    at_every_point(Duration::ZERO, tear, async |table, _| assert!(has_floor(table).await || !had_floor.get())).await;
}
