//! A table whatever its version, which need not exist: opening, history, tags and maintenance.

use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use serde_json::json;
use tiltyard::{At, CleanupPolicy, Dataset, Error, HistoryEntry, Past, Resolution, Result, Verify};

use super::Table;
use crate::change::Change;
use crate::errors::OrRaise;
use crate::json::{Layout, Moment, Terms, duration, micros, report};
use crate::runtime::{Owned, run};

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Place(Owned<tiltyard::Table>);

impl From<tiltyard::Table> for Place {
    fn from(table: tiltyard::Table) -> Self {
        Self(Owned::new(table))
    }
}

impl Place {
    fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(tiltyard::Table) -> F,
    ) -> PyResult<T> {
        run(py, work(self.0.get().cloned().or_raise()?))
    }
}

#[pymethods]
impl Place {
    fn url(&self) -> PyResult<String> {
        Ok(self.0.get().or_raise()?.location().url().to_string())
    }

    /// The parts of its name in its catalog.
    fn id(&self) -> PyResult<Vec<String>> {
        Ok(self.0.get().or_raise()?.name().unwrap_or_default().parts().to_vec())
    }

    fn open(&self, py: Python<'_>, version: Option<Bound<'_, PyAny>>) -> PyResult<Table> {
        let at = match version {
            Some(version) => match version.extract().map(Moment::into_past) {
                Ok(Ok(Past::Tag(name))) => Some(At::Tag(name)),
                Ok(Ok(Past::Time(time))) => Some(At::Time(time)),
                _ => version.extract().map(At::Version).ok(),
            },
            None => Some(At::Latest),
        };
        let at = at
            .ok_or_else(|| Error::invalid_input("a version is a number from 1 on, a tag or a datetime"))
            .or_raise()?;
        self.call(py, async |table| Dataset::open_at(table, at).await).map(Table::from)
    }

    fn write(&self, py: Python<'_>, changes: Vec<Py<Change>>, terms: &str, layout: Layout) -> PyResult<Table> {
        let (changes, options) = (Change::take_all(&changes)?, Terms::options(terms).or_raise()?);
        self.call(py, async |table| Ok(layout.of(Dataset::write(table, changes).options(options))?.await?.0.into()))
    }

    fn history(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<String> {
        self.call(py, async move |table| {
            let entries = table.history().await?.take(limit.unwrap_or(usize::MAX));
            report(entries.map_ok(describe).try_collect::<Vec<_>>().await?)
        })
    }

    fn tags(&self, py: Python<'_>) -> PyResult<Vec<(String, u64)>> {
        let (tags, branch) = self.call(py, async |table| Ok((table.tags().await?, table.branch_name().await?)))?;
        Ok(tags.into_iter().filter(|tag| tag.branch == branch).map(|tag| (tag.name, tag.version)).collect())
    }

    fn create_tag(&self, py: Python<'_>, name: String, version: u64) -> PyResult<()> {
        self.call(py, async move |table| table.create_tag(&name, version).await)
    }

    fn delete_tag(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |table| table.delete_tag(&name).await)
    }

    fn branch(&self, py: Python<'_>, name: String) -> PyResult<Self> {
        self.call(py, async move |table| table.branch(&name).await).map(Self::from)
    }

    fn branches(&self, py: Python<'_>) -> PyResult<String> {
        self.call(py, async |table| report(table.branches().await?))
    }

    fn create_branch(&self, py: Python<'_>, name: String, version: u64) -> PyResult<Self> {
        self.call(py, async move |table| table.create_branch(&name, version).await).map(Self::from)
    }

    fn delete_branch(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |table| table.delete_branch(&name).await)
    }

    fn shallow_clone(&self, py: Python<'_>, version: u64, destination: &Self) -> PyResult<String> {
        let destination = destination.0.get().cloned().or_raise()?;
        self.call(py, async move |table| table.shallow_clone(version, &destination).await)
    }

    fn cleanup(&self, py: Python<'_>, older_than: Option<f64>, keep_last: usize, dry_run: bool) -> PyResult<String> {
        let age = older_than.map(duration).transpose().or_raise()?;
        let policy = age.map(CleanupPolicy::older_than).unwrap_or_default().keep_last(keep_last).dry_run(dry_run);
        self.call(py, async move |table| report(table.cleanup(policy).await?))
    }

    fn verify(&self, py: Python<'_>, repair: bool) -> PyResult<String> {
        self.call(py, async move |table| report(Verify::new(table).repair(repair).await?))
    }

    fn resolve(&self, py: Python<'_>, transaction_id: &str, version: u64) -> PyResult<&'static str> {
        let id = transaction_id.parse().map_err(|_| Error::invalid_input("a transaction's id is a UUID")).or_raise()?;
        Ok(match self.call(py, async move |table| table.resolve(id, version).await)? {
            Resolution::Committed => "committed",
            Resolution::NotCommitted => "not_committed",
            Resolution::Pending => "pending",
            _ => "forgotten",
        })
    }

    fn drop(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, async |table| table.drop_table().await)
    }
}

fn describe(entry: HistoryEntry) -> serde_json::Value {
    json!({
        "version": entry.version,
        "timestamp": entry.timestamp.and_then(micros),
        "operation": entry.operation.map(|kind| kind.to_string()),
        "writer": entry.writer,
        "author": entry.author,
        "message": entry.tag,
        "summary": entry.summary,
        "transaction_id": entry.transaction_id,
        "read_version": entry.read_version,
        "properties": entry.properties,
    })
}
