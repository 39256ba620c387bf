//! Appenders, deleters, compaction, index upkeep and a cleanup that keeps nothing, all at once on a real directory.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tiltyard_commit::{CleanupPolicy, Result, Subject, Table};
use tiltyard_table::Dataset;
use tiltyard_table::arrow::array::AsArray;
use tiltyard_table::arrow::datatypes::Int64Type;
use tokio::task::JoinSet;

use crate::index::{agreed, rows};
use crate::support::local;

const APPENDERS: usize = 3;
const DELETERS: usize = 2;
const BATCH_ROWS: i64 = 10;
/// The race goes on until each kind of work has been done this often.
const ROUNDS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(40);
/// Rows that may be appended during one compaction or cleanup. Without a limit, a slow pass leaves more for the next,
/// and on a busy machine the race never ends.
const LONGEST_LEAD: i64 = 40 * BATCH_ROWS;

/// What the writers have been told so far.
#[derive(Clone, Default)]
struct Ledger {
    next_id: i64,
    /// `next_id` when the last pass of each kind ended.
    compacted_at: i64,
    cleaned_at: i64,
    /// Acknowledged, and not picked by any deleter.
    kept: BTreeSet<i64>,
    deleted: BTreeSet<i64>,
    deletes: u32,
    compactions: u32,
    cleanups: u32,
    reads: u32,
}

struct Race {
    directory: PathBuf,
    ledger: Mutex<Ledger>,
}

impl Race {
    fn table(&self) -> Table {
        local(&self.directory)
    }

    fn note<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        change(&mut self.ledger.lock().unwrap())
    }

    async fn goes_on(&self) -> bool {
        tokio::time::sleep(PAUSE).await;
        self.note(|it| it.deletes.min(it.compactions).min(it.cleanups).min(it.reads) < ROUNDS)
    }

    async fn append(self: Arc<Self>) -> Result<()> {
        let dataset = Dataset::open(self.table()).await?;
        while self.goes_on().await {
            if self.note(|it| it.next_id - it.compacted_at.min(it.cleaned_at) >= LONGEST_LEAD) {
                continue;
            }
            let first = self.note(|it| {
                it.next_id += BATCH_ROWS;
                it.next_id
            });
            dataset.append(rows(first..first + BATCH_ROWS)).await?;
            self.note(|it| it.kept.extend(first..first + BATCH_ROWS));
        }
        Ok(())
    }

    async fn delete(self: Arc<Self>) -> Result<()> {
        let dataset = Dataset::open(self.table()).await?;
        while self.goes_on().await {
            // One old row and one new, so that both compacted and fresh fragments change.
            let picked = self.note(|it| (it.kept.len() > 1).then(|| it.kept.pop_first().zip(it.kept.pop_last())));
            let Some((old, new)) = picked.flatten() else { continue };
            dataset.refresh().await?;
            assert_eq!(dataset.delete(format!("id IN ({old}, {new})")).await?.rows.deleted, 2, "{old}, {new}");
            self.note(|it| {
                it.deleted.extend([old, new]);
                it.deletes += 1;
            });
        }
        Ok(())
    }

    async fn compact(self: Arc<Self>) -> Result<()> {
        let dataset = Dataset::open(self.table()).await?;
        while self.goes_on().await {
            dataset.refresh().await?;
            let compacted = dataset.compact().rewrite_indexed(true).target_rows(40).await?;
            self.note(|it| it.compactions += u32::from(compacted.version.is_some()));
            dataset.update_indices().await?;
            self.note(|it| it.compacted_at = it.next_id);
        }
        Ok(())
    }

    async fn clean_up(self: Arc<Self>) -> Result<()> {
        while self.goes_on().await {
            let report = self.table().cleanup(CleanupPolicy::older_than(Duration::ZERO)).await?;
            self.note(|it| it.cleanups += u32::from(report.versions > 0));
            self.note(|it| it.cleaned_at = it.next_id);
        }
        Ok(())
    }

    /// A reader whose version is removed under it may fail, but never sees wrong rows.
    async fn read(self: Arc<Self>) -> Result<()> {
        while self.goes_on().await {
            let before = self.note(|it| it.clone());
            let found = match ids(&Dataset::open(self.table()).await?).await {
                Err(error) if error.is_not_found(Subject::File) => continue,
                found => found?,
            };
            self.note(|it| {
                assert!(found.is_disjoint(&before.deleted), "a deleted row came back");
                assert!(found.is_superset(&(&before.kept & &it.kept)), "a row was lost");
                it.reads += 1;
            });
        }
        Ok(())
    }
}

async fn ids(dataset: &Dataset) -> Result<BTreeSet<i64>> {
    let mut ids = BTreeSet::new();
    for batch in dataset.scan().columns(["id"]).collect().await? {
        for id in batch.column(0).as_primitive::<Int64Type>().values() {
            assert!(ids.insert(*id), "row {id} is there twice");
        }
    }
    Ok(ids)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn nothing_is_lost_or_comes_back_beside_compaction_and_eager_cleanup() {
    let directory = tempfile::tempdir().unwrap();
    let ledger = Ledger { kept: (0..BATCH_ROWS).collect(), ..Ledger::default() };
    let race = Arc::new(Race { directory: directory.path().into(), ledger: Mutex::new(ledger) });
    Dataset::create(race.table(), rows(0..BATCH_ROWS)).await.unwrap().create_index("id").await.unwrap();

    let mut racers = JoinSet::new();
    for _ in 0..APPENDERS {
        racers.spawn(race.clone().append());
    }
    for _ in 0..DELETERS {
        racers.spawn(race.clone().delete());
    }
    racers.spawn(race.clone().compact());
    racers.spawn(race.clone().clean_up());
    racers.spawn(race.clone().read());
    while let Some(ended) = racers.join_next().await {
        ended.unwrap().unwrap();
    }

    let dataset = Dataset::open(race.table()).await.unwrap();
    dataset.table().cleanup(CleanupPolicy::older_than(Duration::ZERO)).await.unwrap();
    dataset.validate().await.unwrap();
    let kept = race.note(|it| it.kept.clone());
    assert_eq!(ids(&dataset).await.unwrap(), kept);
    assert_eq!(agreed(&dataset, "id >= 0").await.0.len(), kept.len());

    let named: usize = dataset.snapshot().manifest().fragments.iter().map(|it| it.decode().unwrap().files.len()).sum();
    assert_eq!(std::fs::read_dir(directory.path().join("data")).unwrap().count(), named);
}
