//! Group commit. The clock is paused and requests take time on it, so which appends meet is the same in every run.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::{join_all, try_join_all};
use tiltyard_commit::{CommitOptions, Error, Storage, Table};
use tiltyard_table::arrow::array::{AsArray, RecordBatch, record_batch};
use tiltyard_table::arrow::datatypes::{self as arrow_schema, Int64Type};
use tiltyard_table::{Change, Dataset, GroupWriter};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, When};

fn row(id: i64) -> RecordBatch {
    record_batch!(("id", Int64, [id]), ("text", Utf8, ["some"])).unwrap()
}

fn table(store: &FaultyStore) -> Table {
    let storage = Storage::new(store.shared(), "t".into(), "memory:///t".parse().unwrap());
    // A paused clock would race through any timer while the codec works on threads of its own.
    Table::new(storage.with_known_create_only().with_patience(std::time::Duration::MAX))
}

/// A table that holds id 0.
async fn setup() -> (FaultyStore, Dataset, GroupWriter) {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table(&store), row(0)).await.unwrap();
    store.set_latency(Duration::from_millis(20));
    store.clear_log();
    let writer = GroupWriter::new(&dataset);
    (store, dataset, writer)
}

async fn rival(store: &FaultyStore) -> Dataset {
    Dataset::open(table(&store.sibling())).await.unwrap()
}

async fn ids(store: &FaultyStore) -> Vec<i64> {
    let batches: Vec<RecordBatch> = rival(store).await.scan().stream().await.unwrap().try_collect().await.unwrap();
    let mut ids: Vec<i64> =
        batches.iter().flat_map(|it| it["id"].as_primitive::<Int64Type>().values().to_vec()).collect();
    ids.sort_unstable();
    ids
}

fn key(key: &str) -> CommitOptions {
    CommitOptions::default().key(key)
}

#[tokio::test(start_paused = true)]
async fn a_lone_append_takes_three_round_trips_and_waits_for_nobody() {
    let (store, _, writer) = setup().await;
    writer.append(row(1)).await.unwrap();
    for id in 2..=3 {
        store.clear_log();
        let started = tokio::time::Instant::now();
        writer.append(row(id)).await.unwrap();
        assert_eq!((store.round_trips(), started.elapsed()), (3, Duration::from_millis(60)));
    }
}

#[tokio::test(start_paused = true)]
async fn appends_that_arrive_during_a_commit_share_a_version_and_a_data_file() {
    let (store, dataset, writer) = setup().await;
    let outcomes = try_join_all((1..=64).map(|id| writer.append(row(id)))).await.unwrap();

    assert_eq!(outcomes.iter().filter(|outcome| outcome.version == 3).count(), 63);
    assert!(outcomes.iter().all(|outcome| outcome.rows.inserted == 1));
    assert_eq!(dataset.snapshot().manifest().fragments.len(), 3);
    assert_eq!(ids(&store).await, Vec::from_iter(0..=64));
}

#[tokio::test(start_paused = true)]
async fn tasks_that_keep_appending_stay_in_one_group() {
    let (store, dataset, writer) = setup().await;
    let writer = &writer;
    let task = |task: i64| async move {
        for number in 1..=10 {
            writer.append(row(task * 10 + number)).await.unwrap();
        }
    };
    join_all((0..8).map(task)).await;

    // After the creation, the first append goes alone. Its task is then one ahead of the ten groups that follow.
    assert_eq!(dataset.snapshot().version(), 12);
    assert_eq!(ids(&store).await, Vec::from_iter(0..=80));
}

#[tokio::test(start_paused = true)]
async fn one_bad_append_fails_alone() {
    let (store, _, writer) = setup().await;
    let wrong_type = record_batch!(("id", Utf8, ["three"])).unwrap();
    let fewer_columns = record_batch!(("id", Int64, [4])).unwrap();
    let results = join_all([row(1), row(2), wrong_type, fewer_columns].map(|rows| writer.append(rows))).await;

    assert!(matches!(&results[2], Err(Error::InvalidInput(message)) if message.contains("id")), "{results:?}");
    assert_eq!(ids(&store).await, [0, 1, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_append_that_a_new_schema_makes_invalid_fails_alone() {
    let (store, _, writer) = setup().await;
    let other = rival(&store).await;
    other.apply(Change::drop_column("text")).await.unwrap();
    other.apply(Change::add_column("note", "'none'")).await.unwrap();

    let only_id = |id: i64| record_batch!(("id", Int64, [id])).unwrap();
    let results = join_all([only_id(1), only_id(2), row(3), only_id(4)].map(|rows| writer.append(rows))).await;
    assert!(matches!(&results[2], Err(Error::InvalidInput(message)) if message.contains("text")), "{results:?}");
    assert_eq!(ids(&store).await, [0, 1, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn each_append_keeps_its_own_key() {
    let (store, _, writer) = setup().await;
    let earlier = rival(&store).await.append(row(1)).key("one").await.unwrap();

    let none = CommitOptions::default;
    let appends = [(9, none()), (1, key("one")), (2, key("two")), (3, none()), (2, key("two"))];
    let outcomes = try_join_all(appends.map(|(id, options)| writer.append_with(row(id), options))).await.unwrap();

    let repeats: Vec<bool> = outcomes.iter().map(|outcome| outcome.already_applied).collect();
    assert_eq!(repeats, [false, true, false, false, true]);
    assert_eq!((outcomes[1].version, outcomes[4].version), (earlier.version, outcomes[2].version));
    assert!(rival(&store).await.append(row(2)).key("two").await.unwrap().already_applied);
    assert_eq!(ids(&store).await, [0, 1, 2, 3, 9]);
}

#[tokio::test(start_paused = true)]
async fn a_replayed_append_does_not_swallow_its_keyless_neighbour() {
    let (store, _, writer) = setup().await;
    writer.append_with(row(1), key("one")).await.unwrap();
    let (first, replay, keyless) =
        tokio::join!(writer.append(row(2)), writer.append_with(row(1), key("one")), writer.append(row(3)));

    assert_eq!([first, replay, keyless].map(|outcome| outcome.unwrap().already_applied), [false, true, false]);
    assert_eq!(ids(&store).await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_sequence_number_that_a_rival_committed_is_not_repeated_beside_a_higher_one() {
    let (store, _, writer) = setup().await;
    rival(&store).await.append(row(1)).sequence("stream", 1).await.unwrap();

    let numbered =
        |number: u64| writer.append_with(row(number as i64), CommitOptions::default().sequence("stream", number));
    tokio::try_join!(writer.append(row(9)), numbered(1), numbered(2)).unwrap();
    assert_eq!(ids(&store).await, [0, 1, 2, 9]);
}

#[tokio::test(start_paused = true)]
async fn an_expected_version_binds_only_its_own_append() {
    let (store, _, writer) = setup().await;
    let stale = writer.append_with(row(2), CommitOptions::default().expect_version(1));
    let (first, stale, last) = tokio::join!(writer.append(row(1)), stale, writer.append(row(3)));

    assert!(first.is_ok() && last.is_ok() && matches!(stale, Err(Error::Conflict(_))), "{stale:?}");
    assert_eq!(ids(&store).await, [0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn appends_beyond_the_memory_limit_wait() {
    let (store, dataset, writer) = setup().await;
    // Each of these counts as 1 KiB.
    let writer = writer.with_max_bytes(4 << 10);
    try_join_all((1..=20).map(|id| writer.append(row(id)))).await.unwrap();

    let snapshot = dataset.snapshot();
    let largest = snapshot.manifest().fragments.iter().map(|fragment| fragment.physical_rows().unwrap()).max();
    assert!((2..=4).contains(&largest.unwrap()), "{largest:?}");
    assert_eq!(ids(&store).await, Vec::from_iter(0..=20));
}

#[tokio::test(start_paused = true)]
async fn a_group_outlives_the_caller_that_began_it() {
    let (store, _, writer) = setup().await;
    let gate = Gate::new();
    store.inject(When::op(Op::Put).create_only().skip(1).once(), Fault::Pause(gate.clone()));
    let [first, founder, joiner] = [1, 2, 3].map(|id| {
        let writer = writer.clone();
        tokio::spawn(async move { writer.append(row(id)).await })
    });
    gate.reached().await;
    founder.abort();
    assert!(founder.await.unwrap_err().is_cancelled());
    gate.open();

    assert_eq!([first.await, joiner.await].map(|joined| joined.unwrap().unwrap().version), [2, 3]);
    assert_eq!(ids(&store).await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_while_waiting_is_left_out_and_blocks_nobody() {
    let (store, _, writer) = setup().await;
    let impatient = tokio::time::timeout(Duration::from_millis(10), writer.append(row(2)));
    let (first, impatient, patient) = tokio::join!(biased; writer.append(row(1)), impatient, writer.append(row(3)));

    assert!(first.is_ok() && impatient.is_err() && patient.is_ok());
    assert_eq!(ids(&store).await, [0, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_reaches_every_member_and_deletes_nothing() {
    let (store, _, writer) = setup().await;
    store.inject(When::op(Op::Put).create_only().skip(1), Fault::LandLater);
    let results = join_all([1, 2, 3].map(|id| writer.append(row(id)))).await;
    assert!(results[1..].iter().all(|result| matches!(result, Err(Error::OutcomeUnknown { .. }))), "{results:?}");

    store.land_delayed().await;
    assert_eq!(ids(&store).await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn the_writer_follows_its_dataset_past_an_overwrite_and_a_new_column() {
    let (store, dataset, writer) = setup().await;
    rival(&store).await.overwrite(row(1)).await.unwrap();
    assert!(matches!(writer.append(row(2)).await, Err(Error::Conflict(_))));
    dataset.refresh().await.unwrap();
    writer.append(row(3)).await.unwrap();

    dataset.apply(Change::add_column("twice", "id * 2")).await.unwrap();
    writer.append(record_batch!(("id", Int64, [4]), ("twice", Int64, [8])).unwrap()).await.unwrap();
    assert_eq!(ids(&store).await, [1, 3, 4]);
}
