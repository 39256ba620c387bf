//! Open tables: reads, writes and group commit.

mod indices;
mod place;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde_json::json;
use tiltyard::commit::already_applied;
use tiltyard::{Compaction, Dataset, Error, Result};

pub(crate) use indices::Indices;
pub(crate) use place::Place;

use crate::capsules::{Source, export_schema};
use crate::change::Change;
use crate::errors::OrRaise;
use crate::json::{Layout, Terms, parse, report};
use crate::progress::reporter;
use crate::runtime::{Owned, run};
use crate::scan::{Changes, Scan};
use crate::serializable::{Function, TransactionTable};

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Table(Owned<Dataset>);

impl From<Dataset> for Table {
    fn from(dataset: Dataset) -> Self {
        Self(Owned::new(dataset))
    }
}

impl Table {
    pub(crate) fn dataset(&self) -> PyResult<&Dataset> {
        self.0.get().or_raise()
    }

    fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Dataset) -> F,
    ) -> PyResult<T> {
        run(py, work(self.dataset()?.clone()))
    }
}

#[derive(serde::Deserialize)]
struct CompactionGoal {
    target_rows: Option<u64>,
    min_deleted_fraction: Option<f64>,
    rewrite_all: bool,
    rewrite_indexed: bool,
}

#[pymethods]
impl Table {
    /// The version, and the id of the transaction that made it, which no later table in the same place shares.
    fn position(&self) -> PyResult<(u64, Option<String>)> {
        let snapshot = self.0.inspect(Dataset::snapshot).or_raise()?;
        Ok((snapshot.version(), snapshot.manifest().transaction_id().map(str::to_owned)))
    }

    fn fork(&self) -> PyResult<Self> {
        Ok(self.dataset()?.fork().into())
    }

    fn pinned(&self) -> PyResult<Self> {
        Ok(self.dataset()?.pinned().into())
    }

    fn mark_read(&self) -> PyResult<()> {
        self.dataset().map(Dataset::mark_read)
    }

    fn has_been_read(&self) -> PyResult<Option<bool>> {
        self.0.inspect(Dataset::has_been_read).or_raise()
    }

    /// The same version, as a snapshot of its own.
    fn tracked(&self) -> PyResult<Self> {
        let dataset = self.dataset()?;
        let opened = Dataset::from_snapshots(vec![(dataset.table().clone(), dataset.snapshot())]);
        Ok(opened.or_raise()?.swap_remove(0).into())
    }

    fn run(&self, py: Python<'_>, function: Py<PyAny>, terms: &str) -> PyResult<Option<Py<PyAny>>> {
        let (options, function) = (Terms::options(terms).or_raise()?, Function::new(function));
        let work = move |table| function.call(TransactionTable::from(table));
        self.call(py, async |dataset| Ok(dataset.run_with(options, work).await))?
            .map(|ran| ran.value)
            .map_err(Into::into)
    }

    fn place(&self) -> PyResult<Place> {
        Ok(self.dataset()?.table().clone().into())
    }

    /// The same, unless another table is there by now. A damaged one must still be reached.
    fn own_place(&self, py: Python<'_>) -> PyResult<Place> {
        self.call(py, async |dataset| match dataset.table().latest_after(&dataset.snapshot()).await {
            Err(replaced @ Error::Conflict(_)) => Err(replaced),
            _ => Ok(dataset.table().clone().into()),
        })
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.dataset()?.schema())
    }

    fn settings(&self) -> PyResult<String> {
        let snapshot = self.dataset()?.snapshot();
        Ok(json!({ "config": snapshot.manifest().config, "metadata": snapshot.manifest().table_metadata }).to_string())
    }

    fn fragment_ids(&self) -> PyResult<Vec<u32>> {
        Ok(self.dataset()?.fragment_ids())
    }

    fn partitioned_by(&self) -> PyResult<Vec<String>> {
        self.dataset()?.partitioned_by().or_raise()
    }

    fn partitions(&self, py: Python<'_>) -> PyResult<String> {
        self.call(py, async |dataset| report(dataset.partitions().await?))
    }

    fn refresh(&self, py: Python<'_>) -> PyResult<u64> {
        self.call(py, async |dataset| dataset.refresh().await)
    }

    fn scan(&self, query: &str) -> PyResult<Scan> {
        Scan::new(self.dataset()?.scan(), query).or_raise()
    }

    fn changes(&self, since: u64, columns: Option<Vec<String>>) -> PyResult<Changes> {
        Ok(Changes(Owned::new(columns.into_iter().fold(self.dataset()?.changes(since), tiltyard::Changes::columns))))
    }

    fn has_stable_row_ids(&self) -> PyResult<bool> {
        Ok(self.dataset()?.snapshot().manifest().has_stable_row_ids())
    }

    fn apply(&self, py: Python<'_>, changes: Vec<Py<Change>>, terms: &str, layout: Layout) -> PyResult<String> {
        let write = self.dataset()?.apply(Change::take_all(&changes)?);
        let write = layout.of(write.options(Terms::options(terms).or_raise()?)).or_raise()?;
        run(py, async { report(write.await?) })
    }

    fn dry_run(&self, py: Python<'_>, changes: Vec<Py<Change>>, terms: &str) -> PyResult<String> {
        let write = self.dataset()?.apply(Change::take_all(&changes)?).options(Terms::options(terms).or_raise()?);
        run(py, async { report(write.dry_run().await?) })
    }

    fn applied(&self, py: Python<'_>, terms: &str) -> PyResult<Option<u64>> {
        let options = Terms::options(terms).or_raise()?;
        self.call(py, async move |dataset| {
            let found = already_applied(std::slice::from_ref(dataset.table()), &options).await?;
            Ok(found.and_then(|mut found| found.pop()).map(|committed| committed.version))
        })
    }

    fn last_sequence(&self, application: &str) -> PyResult<Option<u64>> {
        self.dataset()?.snapshot().sequence(application).or_raise()
    }

    fn write_fragments(&self, py: Python<'_>, rows: Source<'_>) -> PyResult<(Vec<u8>, u64)> {
        let rows = rows.into_rows()?;
        self.call(py, async |dataset| dataset.write_fragments(rows).await.map(|set| (set.to_bytes(), set.rows())))
    }

    fn group_writer(&self, py: Python<'_>, max_bytes: Option<usize>) -> PyResult<GroupWriter> {
        self.call(py, async move |dataset| {
            let writer = tiltyard::GroupWriter::new(&dataset);
            Ok(GroupWriter(Owned::new(max_bytes.into_iter().fold(writer, tiltyard::GroupWriter::with_max_bytes))))
        })
    }

    fn compact(&self, py: Python<'_>, goal: &str, progress: Option<Py<PyAny>>, terms: &str) -> PyResult<String> {
        let (goal, options): (CompactionGoal, _) = (parse(goal).or_raise()?, Terms::options(terms).or_raise()?);
        let mut compaction = self.dataset()?.compact().options(options).progress(reporter(progress));
        compaction = goal.target_rows.into_iter().fold(compaction, Compaction::target_rows);
        compaction = goal.min_deleted_fraction.into_iter().fold(compaction, Compaction::min_deleted_fraction);
        compaction = compaction.rewrite_all(goal.rewrite_all).rewrite_indexed(goal.rewrite_indexed);
        run(py, async { report(compaction.await?) })
    }

    fn maintain(&self, py: Python<'_>) -> PyResult<String> {
        self.call(py, async |dataset| report(dataset.maintain().await?))
    }

    fn indices(&self) -> PyResult<Indices> {
        Ok(Indices(self.dataset()?.clone().into()))
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct GroupWriter(Owned<tiltyard::GroupWriter>);

#[pymethods]
impl GroupWriter {
    fn append(&self, py: Python<'_>, rows: Source<'_>, terms: &str) -> PyResult<String> {
        let (writer, options) = (self.0.get().cloned().or_raise()?, Terms::options(terms).or_raise()?);
        let rows = rows.into_batch()?;
        run(py, async move { report(writer.append_with(rows, options).await?) })
    }
}
