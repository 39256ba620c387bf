//! Changes that are staged again give what a fresh staging gives, and redo only what rivals have touched.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use tiltyard_commit::{Staging, Transaction};
use tiltyard_table::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StructArray};
use tiltyard_table::{Change, Dataset, Staged, Update};
use tiltyard_testkit::{Fault, FaultyStore, Gate, Op, Request, When};

use crate::support::*;

/// Changes that are staged by hand, on whatever version a handle is at.
struct Job {
    staged: Staged,
    table: Staging,
}

impl Job {
    fn new(store: &FaultyStore, changes: impl IntoIterator<Item = Change>) -> Self {
        Self { staged: Staged::new(changes), table: Staging::new(table_in(store)) }
    }

    async fn stage(&mut self, base: &Dataset) -> Transaction {
        let table = std::mem::replace(&mut self.table, Staging::new(base.table().clone()));
        self.table = table.at(Some(base.snapshot()));
        self.staged.stage_on(&self.table).await.unwrap()
    }
}

const IDS: i64 = 60;

/// Up to twenty rows with distinct ids.
fn some_rows(rng: &mut StdRng) -> RecordBatch {
    let count = rng.random_range(1..20);
    let ids = (0..IDS).choose_multiple(rng, count);
    let mut values = || numbers((0..count).map(|_| rng.random_range(0..1000)));
    batch([("id", numbers(ids)), ("a", values()), ("b", values())])
}

fn some_filter(rng: &mut StdRng) -> String {
    let id = rng.random_range(0..IDS);
    match rng.random_range(0..4) {
        0 => format!("id = {id}"),
        1 => format!("id >= {id} AND id < {id} + 15"),
        2 => format!("a % 4 = {id} % 4"),
        _ => format!("b > {id} * 10"),
    }
}

fn change_of_rows(rng: &mut StdRng) -> Change {
    let rows = some_rows(rng);
    match rng.random_range(0..6) {
        0 => Change::append(rows),
        1 => Change::delete(some_filter(rng)),
        2 => Change::update(Update::new().set("a", "a + b + 1").filter(some_filter(rng))),
        3 => Change::upsert(rows, ["id"]),
        4 => Change::upsert(rows.project(&[0, 1]).unwrap(), ["id"]),
        _ => {
            let given: BooleanArray = (0..rows.num_rows()).map(|_| rng.random_bool(0.5).then_some(true)).collect();
            let mask: ArrayRef = Arc::new(StructArray::from(batch([("b", Arc::new(given))])));
            let column = |name| (name, rows[name].clone());
            Change::upsert_masked(batch([column("id"), column("a"), column("b"), ("m", mask)]), ["id"], Some("m"))
        }
    }
}

fn changes(seed: u64) -> Vec<Change> {
    let rng = &mut StdRng::seed_from_u64(seed);
    match rng.random_range(0..8) {
        0 => vec![Change::add_column("sum", "a + b"), Change::add_column("more", "sum + id")],
        1..5 => vec![change_of_rows(rng)],
        _ => (0..3).map(|_| change_of_rows(rng)).collect(),
    }
}

async fn rival(dataset: &Dataset, rng: &mut StdRng) {
    let has_extra = dataset.schema().fields().find("extra").is_some();
    match rng.random_range(0..16) {
        0 => drop(dataset.compact().target_rows(25).await.unwrap()),
        1 => drop(dataset.create_index("id").await.unwrap()),
        2 if has_extra => drop(dataset.apply(Change::drop_column("extra")).await.unwrap()),
        2 => drop(dataset.apply(Change::add_column("extra", format!("id + {}", dataset.version()))).await.unwrap()),
        3 => drop(clean(dataset.table()).await),
        // It brings deleted rows back, unless a cleanup has taken the version.
        4 => drop(dataset.restore(dataset.version().saturating_sub(2).max(1)).await),
        5..9 => drop(dataset.delete(format!("id = {}", rng.random_range(0..IDS))).await.unwrap()),
        _ => drop(dataset.apply(change_of_rows(rng)).max_rows_per_file(8).await.unwrap()),
    }
}

async fn sorted_lines(dataset: &Dataset) -> Vec<String> {
    let mut lines = lines(dataset.scan()).await;
    lines.sort();
    lines
}

#[tokio::test]
async fn staging_again_gives_what_a_fresh_staging_gives() {
    for seed in 0..150 {
        let (store, rng) = (FaultyStore::in_memory(), &mut StdRng::seed_from_u64(!seed));
        let first: Vec<_> = (0..5).map(|_| some_rows(rng)).collect();
        let dataset = Dataset::create(table_in(&store), first).max_rows_per_file(12).await.unwrap();
        let mut job = Job::new(&store, changes(seed));
        let mut transaction = job.stage(&dataset).await;
        for _ in 0..rng.random_range(1..4) {
            for _ in 0..rng.random_range(1..3) {
                rival(&dataset, rng).await;
            }
            transaction = job.stage(&dataset).await;
        }

        let base = dataset.version();
        dataset.table().commit(transaction).await.unwrap();
        dataset.refresh().await.unwrap();
        dataset.validate().await.unwrap();
        let redone = (job.staged.rows(), sorted_lines(&dataset).await);
        dataset.restore(base).await.unwrap();
        let fresh = dataset.apply(changes(seed)).await.unwrap().rows;
        assert_eq!(redone, (fresh, sorted_lines(&dataset).await), "seed {seed}");
    }
}

const FRAGMENT_ROWS: i64 = 2_000;
const ROWS: i64 = 8 * FRAGMENT_ROWS;

/// Wide enough that no file of a fragment's rows is read whole and cached.
fn wide(ids: impl IntoIterator<Item = i64> + Clone) -> RecordBatch {
    let rng = &mut StdRng::seed_from_u64(1);
    let text = |_| (0..10).map(|_| format!("{:032x}", rng.random::<u128>())).collect::<String>();
    batch([("id", numbers(ids.clone())), ("n", numbers(ids.clone())), ("text", texts(ids.into_iter().map(text)))])
}

/// Stages `change`, lets a rival delete one row and append one, and stages it again.
///
/// Returns how many of the table's first files the redo read, and how many rows are in the data files that it wrote.
async fn cost_of_redo(change: Change) -> (usize, u64) {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), wide(0..ROWS)).max_rows_per_file(FRAGMENT_ROWS as u64);
    let dataset = dataset.await.unwrap();
    let first_files = data_files(&dataset);

    // The write starts on the version before the rival's, and is held when it first looks for the latest.
    let (ours, gate) = (store.sibling(), Gate::new());
    let stale = reopen(&ours).await;
    dataset.apply([Change::delete("id = 5"), Change::append(wide([ROWS]))]).await.unwrap();
    ours.inject(When::read().path("_versions").once(), Fault::Pause(gate.clone()));
    let write = tokio::spawn(stale.apply(change).max_rows_per_file(FRAGMENT_ROWS as u64).into_future());
    gate.reached().await;
    let staged_first: BTreeSet<_> = ours.requests().into_iter().map(|request| request.path).collect();
    assert!(first_files.iter().all(|file| staged_first.contains(&format!("t/{file}"))), "it has been staged");
    ours.clear_log();
    gate.open();
    write.await.unwrap().unwrap();

    let requests = ours.requests();
    let is_read = |file: &&String| requests.iter().any(|sent| sent.op == Op::Get && sent.path.ends_with(*file));
    let is_new = |name: &str| {
        requests
            .iter()
            .any(|sent| sent.op.is_write() && sent.path.ends_with(name) && !staged_first.contains(&sent.path))
    };
    let snapshot = stale.snapshot();
    let fragments = snapshot.manifest().fragments.iter().map(|fragment| fragment.decode().unwrap());
    let written = fragments.filter(|fragment| fragment.files.iter().any(|file| is_new(&file.path)));
    (first_files.iter().filter(is_read).count(), written.map(|fragment| fragment.physical_rows).sum())
}

#[tokio::test]
async fn a_redo_reads_no_fragment_that_it_has_seen_and_replaces_one_file_at_most() {
    let one_file = FRAGMENT_ROWS as u64;
    assert_eq!(cost_of_redo(Change::upsert(wide(0..ROWS), ["id"])).await, (0, 0));
    assert_eq!(cost_of_redo(Change::delete("text != ''")).await, (0, 0));
    assert_eq!(cost_of_redo(Change::add_column("size", "length(text)")).await, (0, 1));
    // The file that held the deleted row is copied without it. One row is inserted in its place, or is new.
    assert_eq!(cost_of_redo(Change::upsert(wide(0..ROWS).project(&[0, 1]).unwrap(), ["id"])).await, (0, one_file));
    assert_eq!(cost_of_redo(Change::update(Update::new().set("n", "n + 1"))).await, (0, one_file));
}

#[tokio::test]
async fn a_file_that_loses_a_row_is_cut_up_so_that_the_next_loss_costs_less() {
    let store = FaultyStore::in_memory();
    let dataset = Dataset::create(table_in(&store), batch([("id", numbers(0..200_000))])).await.unwrap();
    let mut job = Job::new(&store, Change::update(Update::new().set("id", "-id")));
    let mut transaction = job.stage(&dataset).await;
    for id in [7, 150_000] {
        dataset.delete(format!("id = {id}")).await.unwrap();
        transaction = job.stage(&dataset).await;
    }
    dataset.table().commit(transaction).await.unwrap();
    dataset.refresh().await.unwrap();

    let snapshot = dataset.snapshot();
    let rows = snapshot.manifest().fragments.iter().map(|fragment| fragment.physical_rows().unwrap());
    assert_eq!(Vec::from_iter(rows), [66_667, 66_667, 66_664]);
    let expected = (0..200_000).filter(|id| ![7, 150_000].contains(id)).map(|id| -id);
    assert!(ids(dataset.scan()).await.into_iter().eq(expected));
}

#[tokio::test]
async fn many_small_files_are_uploaded_once_however_often_they_are_staged() {
    let (store, stale) = table_of(40).await;
    reopen(&store).await.append(rows([400])).await.unwrap();
    store.clear_log();
    stale.apply(Change::add_column("twice", "id * 2")).await.unwrap();
    let is_upload = |request: &&Request| request.op == Op::Put && request.path.contains("data/");
    assert_eq!(store.requests().iter().filter(is_upload).count(), 41);
}
