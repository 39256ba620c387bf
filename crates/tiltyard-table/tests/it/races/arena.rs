//! Runs operations on a real table, holds them just short of their commit, and checks each result against the model.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use tiltyard_commit::{CleanupPolicy, Error, MemoryStore, Result, Snapshot, StoreHandler, Subject, Table};
use tiltyard_table::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use tiltyard_table::arrow::datatypes::{DataType, Field, Int64Type};
use tiltyard_table::{Change, Dataset, Scan, Update};
use tiltyard_testkit::{Fault, FaultyStore, Gate, When};
use tokio::task::JoinHandle;

use super::model::{Content, Filter, Op, Rows, State};
use crate::support::table_in;

#[derive(Clone)]
pub(super) struct Arena {
    objects: Arc<InMemory>,
    /// The manifest store, if the table has one.
    store: Option<Arc<MemoryStore>>,
    /// Version `n` is at position `n - 1` of these.
    states: Vec<State>,
    snapshots: Vec<Snapshot>,
    /// The versions that an overwrite or a restore made.
    replacements: Vec<u64>,
    /// The oldest version that cleanup has certainly left.
    floor: u64,
    /// The files of computed columns whose fragments a rival had emptied, which are left for cleanup.
    spare_files: usize,
    story: Vec<String>,
}

/// An operation that has done its work, and waits to send its manifest.
pub(super) struct Held {
    op: Op,
    /// The version that it started from, and the head at that time.
    seen: [u64; 2],
    gate: Gate,
    task: JoinHandle<Result<()>>,
}

impl Arena {
    /// A table of three fragments, with 8 ids each and the columns `id`, `a` and `b`.
    pub(super) async fn new(with_manifest_store: bool) -> Self {
        let rows = Rows { columns: ["id", "a", "b"].map(String::from).to_vec(), ids: 0..24, mark: 0 };
        let mut arena = Self {
            objects: Arc::default(),
            store: with_manifest_store.then(Arc::default),
            states: State::after(&[], &State::default(), &Op::Overwrite(rows.clone())).into_iter().collect(),
            snapshots: Vec::new(),
            replacements: Vec::new(),
            floor: 1,
            spare_files: 0,
            story: Vec::new(),
        };
        let created = Dataset::create(arena.client().1, batch(&rows)).max_rows_per_file(8).await.unwrap();
        arena.snapshots.push(created.snapshot());
        arena
    }

    /// A copy of a table that has no manifest store.
    pub(super) fn fork(&self) -> Self {
        Self { objects: Arc::new(self.objects.fork()), ..self.clone() }
    }

    /// Makes all that was committed in `ahead`, a fork of the same head, happen here too.
    pub(super) async fn replay(&mut self, ahead: &Self) {
        for file in ahead.objects.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let bytes = ahead.objects.get(&file.location).await.unwrap().bytes().await.unwrap();
            self.objects.put(&file.location, bytes.into()).await.unwrap();
        }
        *self = Self { objects: self.objects.clone(), ..ahead.clone() };
    }

    pub(super) fn head(&self) -> u64 {
        self.states.len() as u64
    }

    pub(super) fn state(&self, version: u64) -> &State {
        &self.states[version as usize - 1]
    }

    /// A client that shares nothing with the others but storage.
    fn client(&self) -> (FaultyStore, Table) {
        let objects = FaultyStore::new(self.objects.clone());
        let table = table_in(&objects);
        match self.store.clone() {
            Some(store) => (objects, table.with_handler(Arc::new(StoreHandler::new(store)))),
            None => (objects, table),
        }
    }

    /// Starts `op` from `version`. If it ends without trying to commit, it is judged at once.
    pub(super) async fn start(&mut self, op: &Op, version: u64) -> Option<Held> {
        self.story.push(format!("start from {version}: {op:?}"));
        let ((objects, table), gate) = (self.client(), Gate::new());
        objects.inject(When::write().path(".manifest"), Fault::Pause(gate.clone()));
        let dataset = Dataset::from_snapshot(table, self.snapshots[version as usize - 1].clone()).unwrap();
        let (mut task, seen) = (tokio::spawn(perform(dataset, op.clone())), [version, self.head()]);
        let ended = tokio::select! {
            () = gate.reached() => return Some(Held { op: op.clone(), seen, gate: gate.clone(), task }),
            ended = &mut task => ended.unwrap(),
        };
        self.judge(op, seen, ended).await;
        None
    }

    /// Lets the operation commit, and returns whether it succeeded.
    pub(super) async fn finish(&mut self, Held { op, seen, gate, task }: Held) -> bool {
        gate.open();
        let result = task.await.unwrap();
        let succeeded = result.is_ok();
        self.judge(&op, seen, result).await;
        succeeded
    }

    pub(super) async fn run(&mut self, op: &Op, version: u64) -> bool {
        match self.start(op, version).await {
            Some(held) => self.finish(held).await,
            None => false,
        }
    }

    pub(super) async fn clean_up(&mut self) {
        self.story.push(format!("clean up below {}", self.head()));
        let cleaned = self.client().1.cleanup(CleanupPolicy::older_than(Duration::ZERO)).await;
        assert!(cleaned.is_ok(), "{cleaned:?}\n{}", self.story());
        self.floor = self.head();
    }

    async fn judge(&mut self, op: &Op, [base, started]: [u64; 2], result: Result<()>) {
        self.story.push(format!("end after {}: {op:?} -> {result:?}", self.head()));
        let dataset = Dataset::open(self.client().1).await.unwrap();
        while matches!(op, Op::Compact) && dataset.version() > self.head() {
            let next = dataset.checkout(self.head() + 1).await.unwrap().snapshot();
            if !only_reserves_ids(self.snapshots.last().unwrap(), &next) {
                break;
            }
            self.states.push(self.state(self.head()).clone());
            self.snapshots.push(next);
        }
        // An operation is rebased from where it started, or redone on a later head.
        let options = [self.head(), started, base].map(|seen| State::after(&self.states, self.state(seen), op));
        if let Err(error) = result {
            assert_eq!(dataset.version(), self.head(), "a failed operation made a version\n{}", self.story());
            return assert!(self.excuses(op, [base, started], &error), "it should have succeeded\n{}", self.story());
        }
        if dataset.version() == self.head() {
            let may_be_idle = matches!(op, Op::Compact | Op::UpdateIndices | Op::DropIndex(_));
            let now = self.state(self.head()).content();
            let is_idle = options.iter().flatten().any(|state| state.content() == now);
            return assert!(may_be_idle && is_idle, "it succeeded without a version\n{}", self.story());
        }
        assert_eq!(dataset.version(), self.head() + 1, "{}", self.story());
        let found = content(&dataset).await.unwrap_or_else(|error| panic!("{error}\n{}", self.story()));
        let allowed: Vec<_> = options.iter().flatten().map(State::content).collect();
        let state = options.into_iter().flatten().find(|state| state.content() == found);
        self.states.push(state.unwrap_or_else(|| panic!("found {found:?}\nallowed {allowed:?}\n{}", self.story())));
        self.snapshots.push(dataset.snapshot());
        if matches!(op, Op::Overwrite(_) | Op::Restore(_)) {
            self.replacements.push(self.head());
        }
        if matches!(op, Op::Compute(..)) {
            let ids = |version: u64| self.snapshots[version as usize - 1].manifest().fragments.iter().map(|it| it.id());
            let ever_seen: BTreeSet<_> = (base..self.head()).flat_map(ids).collect();
            let gone = ever_seen.len() - ids(self.head()).count();
            self.spare_files += gone;
        }
        for column in found.indices.values() {
            let position = found.columns.iter().position(|name| name == column).unwrap();
            let expected: Vec<_> = found.rows.iter().filter(|row| row[position] >= Some(5)).cloned().collect();
            let by_index = sorted_rows(dataset.scan().filter(format!("{column} >= 5"))).await.unwrap();
            assert_eq!(by_index, expected, "{column}\n{}", self.story());
        }
    }

    /// Whether the operation had a reason to fail in this way.
    fn excuses(&self, op: &Op, [base, started]: [u64; 2], error: &Error) -> bool {
        let is_senseless_on = |seen: u64| State::after(&self.states[..seen as usize], self.state(seen), op).is_none();
        match (error, op) {
            (_, Op::Restore(version)) if *version < self.floor => error.is_not_found(Subject::Version),
            (_, Op::Overwrite(_) | Op::Restore(_)) => false,
            (Error::Conflict(conflict), _) if conflict.retryable => false,
            (Error::Conflict(_), Op::SetConfig(key, _)) => {
                (base..=self.head()).any(|later| self.state(later).config.get(key) != self.state(base).config.get(key))
            }
            (Error::Conflict(_), _) if self.replacements.iter().any(|version| *version > base) => true,
            (Error::Conflict(_), Op::CreateIndex(_)) => {
                [base, started].iter().any(|seen| State::after(&self.states, self.state(*seen), op).is_none())
                    || self.lost_its_name(op, base)
            }
            (
                Error::InvalidInput(_) | Error::AlreadyExists { .. } | Error::NotFound { what: Subject::Index, .. },
                _,
            ) => [base, started, self.head()].into_iter().any(is_senseless_on),
            _ => false,
        }
    }

    /// A column that was renamed, and whose every data file was replaced, cannot be told from a new one.
    fn lost_its_name(&self, op: &Op, base: u64) -> bool {
        let has_it =
            |version| matches!(op, Op::CreateIndex(name) if self.state(version).content().columns.contains(name));
        !(base..=self.head()).all(has_it)
    }

    /// With no operation under way: every file belongs to some version, so no loser left its output behind.
    pub(super) async fn assert_no_strays(&self) {
        let mut named = BTreeSet::new();
        for manifest in self.snapshots.iter().map(Snapshot::manifest) {
            named.extend(manifest.fragments.iter().flat_map(|it| it.decode().unwrap().files).map(|file| file.path));
            named.extend(manifest.indices.iter().map(|segment| segment.uuid().unwrap().to_string()));
        }
        let storage = self.client().1.storage().clone();
        let mut strays = Vec::new();
        for directory in ["data", "_indices"] {
            strays.extend(storage.list(&storage.path(directory).unwrap()).await.unwrap());
        }
        strays.retain(|file| !file.location.parts().any(|part| named.contains(part.as_ref())));
        assert!(strays.len() <= self.spare_files, "{strays:?}\n{}", self.story());
    }

    /// The head is whole, and still reads as it did when it was made.
    pub(super) async fn assert_intact(&self) {
        let dataset = Dataset::open(self.client().1).await.unwrap();
        let found = dataset.validate().await.and(content(&dataset).await).map_err(|error| error.to_string());
        assert_eq!(found, Ok(self.state(self.head()).content()), "{}", self.story());
    }

    fn story(&self) -> String {
        self.story.join("\n")
    }
}

fn only_reserves_ids(before: &Snapshot, after: &Snapshot) -> bool {
    let (before, after) = (before.manifest(), after.manifest());
    before.fragments.iter().eq(after.fragments.iter())
        && (&before.schema, &before.indices) == (&after.schema, &after.indices)
}

async fn perform(dataset: Dataset, op: Op) -> Result<()> {
    let sql = |Filter(column, range)| format!("{column} >= {} AND {column} < {}", range.start, range.end);
    let change = match op {
        Op::Compact => return dataset.compact().rewrite_indexed(true).target_rows(16).await.map(drop),
        Op::CreateIndex(column) => return dataset.create_index(column.as_str()).await.map(drop),
        Op::UpdateIndices => return dataset.update_indices().await.map(drop),
        Op::DropIndex(name) => return dataset.drop_index(&name).await.map(drop),
        Op::Append(rows) => Change::append(batch(&rows)),
        Op::Delete(filter) => Change::delete(sql(filter)),
        Op::Update(column, step, filter) => {
            Change::update(Update::new().set(&column, format!("coalesce({column}, 0) + {step}")).filter(sql(filter)))
        }
        Op::Upsert(rows) => Change::upsert(batch(&rows), ["id"]),
        Op::Overwrite(rows) => Change::overwrite(batch(&rows)),
        Op::Restore(version) => Change::restore(version),
        Op::Compute(name, source) => Change::add_column(name, format!("{source} * 2")),
        Op::AddNulls(name) => Change::add_null_column(Field::new(name, DataType::Int64, true)),
        Op::Drop(name) => Change::drop_column(name),
        Op::Rename(from, to) => Change::rename_column(from, to),
        Op::SetConfig(key, value) => Change::set_config(key, value),
    };
    dataset.apply(change).await.map(drop)
}

fn batch(rows: &Rows) -> RecordBatch {
    let values = |column| Int64Array::from_iter_values(rows.ids.clone().map(|id| rows.value(column, id)));
    let columns =
        rows.columns.iter().enumerate().map(|(column, name)| (name, Arc::new(values(column)) as ArrayRef, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

async fn sorted_rows(scan: Scan) -> Result<Vec<Vec<Option<i64>>>> {
    let mut rows = Vec::new();
    for batch in scan.collect().await? {
        let values = |column: &ArrayRef| column.as_primitive::<Int64Type>().iter().collect();
        let columns: Vec<Vec<_>> = batch.columns().iter().map(values).collect();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row]).collect::<Vec<_>>()));
    }
    rows.sort();
    Ok(rows)
}

async fn content(dataset: &Dataset) -> Result<Content> {
    let rows = sorted_rows(dataset.scan()).await?;
    assert_eq!(dataset.count().await?, rows.len() as u64);
    Ok(Content {
        columns: dataset.schema().fields().iter().map(|field| field.name().clone()).collect(),
        rows,
        config: dataset.snapshot().manifest().config.clone(),
        indices: dataset.indices()?.into_iter().map(|index| (index.name, index.columns.concat())).collect(),
    })
}
