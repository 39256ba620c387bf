//! Catalogs, their transactions, and the namespace through which LanceDB and pylance reach both.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde_json::json;
use tiltyard::commit::partitioned::user_name;
use tiltyard::rest::server::{InProcess, Server};
use tiltyard::{CatalogCommit, CatalogTag, CatalogTransaction, Dataset, Error, Name, Result, Target};

use crate::capsules::{Source, export_schema};
use crate::change::Change;
use crate::errors::OrRaise;
use crate::json::{Moment, Terms, duration, micros, parse, report};
use crate::runtime::{Owned, lock, run};
use crate::serializable::{Function, OpenTransaction};
use crate::table::{Place, Table};

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Catalog(Owned<tiltyard::Catalog>);

impl From<tiltyard::Catalog> for Catalog {
    fn from(catalog: tiltyard::Catalog) -> Self {
        Self(Owned::new(catalog))
    }
}

impl Catalog {
    fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(tiltyard::Catalog) -> F,
    ) -> PyResult<T> {
        run(py, work(self.0.get().cloned().or_raise()?))
    }
}

#[pymethods]
impl Catalog {
    fn place(&self, py: Python<'_>, name: String, may_be_free: bool) -> PyResult<Place> {
        let find = async move |catalog: tiltyard::Catalog| {
            if may_be_free { catalog.plan_table(&name).await } else { catalog.table(&name).await }
        };
        self.call(py, find).map(Place::from)
    }

    fn partitioned_place(&self, py: Python<'_>, name: String) -> PyResult<Place> {
        self.call(py, async move |catalog| catalog.plan_partitioned(&name).await).map(Place::from)
    }

    fn snapshot(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Vec<Table>> {
        Ok(self.call(py, async |catalog| catalog.snapshot(names).await)?.into_iter().map(Table::from).collect())
    }

    fn transaction(&self, terms: &str, redo: bool) -> PyResult<Transaction> {
        let transaction = self.0.get().or_raise()?.transaction().options(Terms::options(terms).or_raise()?);
        Ok(Transaction(Owned::new(Mutex::new(Some(if redo { transaction } else { transaction.without_redo() })))))
    }

    fn run(&self, py: Python<'_>, function: Py<PyAny>, terms: &str) -> PyResult<Option<Py<PyAny>>> {
        let (options, function) = (Terms::options(terms).or_raise()?, Function::new(function));
        let work = move |transaction| function.call(OpenTransaction::from(transaction));
        self.call(py, async |catalog| Ok(catalog.run_with(options, work).await))?
            .map(|ran| ran.value)
            .map_err(Into::into)
    }

    /// Every table has had its turn by the time that one's failure is raised.
    fn maintain(&self, py: Python<'_>) -> PyResult<String> {
        self.call(py, async |catalog| {
            let done = catalog.maintain().await?;
            let tables = done.tables.into_iter().map(|(name, done)| Ok((name.to_string(), done?)));
            report(done.records.and(tables.collect::<Result<Vec<_>>>())?)
        })
    }

    fn append_grouped(&self, py: Python<'_>, name: String, rows: Source<'_>, terms: &str) -> PyResult<String> {
        let (rows, options) = (rows.into_batch()?, Terms::options(terms).or_raise()?);
        self.call(py, async move |catalog| report(catalog.append_grouped(&name, rows, options).await?))
    }

    fn schema<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = self.call(py, async move |catalog| catalog.schema(&name).await)?;
        export_schema(py, &schema)
    }

    fn keep_log(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.keep_log(duration(seconds)?).await)
    }

    fn exists(&self, py: Python<'_>) -> PyResult<bool> {
        self.call(py, async |catalog| catalog.exists().await)
    }

    /// Each with the name that it had, and the one that it has.
    fn snapshot_at(&self, py: Python<'_>, past: Moment, names: Vec<String>) -> PyResult<Vec<(String, String, Table)>> {
        let tables =
            self.call(py, async move |catalog| catalog.snapshot_at(past.into_past()?, &as_strs(&names)).await)?;
        let named = |(then, dataset): (Name, Dataset)| {
            (then.to_string(), dataset.table().name().map_or(then, user_name).to_string(), dataset.into())
        };
        Ok(tables.into_iter().map(named).collect())
    }

    fn log(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<String> {
        let describe = |CatalogCommit { time, author, message, tables, names, .. }| json!({ "time": micros(time), "author": author, "message": message, "tables": tables, "names": names });
        self.call(py, async move |catalog| {
            report(catalog.log().take(limit.unwrap_or(usize::MAX)).map_ok(describe).try_collect::<Vec<_>>().await?)
        })
    }

    fn create_tag(&self, py: Python<'_>, name: String) -> PyResult<String> {
        self.call(py, async move |catalog| report(describe_tag(catalog.create_tag(&name).await?)))
    }

    fn tags(&self, py: Python<'_>) -> PyResult<String> {
        self.call(py, async |catalog| report(catalog.tags().await?.into_iter().map(describe_tag).collect::<Vec<_>>()))
    }

    fn delete_tag(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.delete_tag(&name).await)
    }

    fn restore(&self, py: Python<'_>, past: Moment, names: Vec<String>, terms: &str) -> PyResult<String> {
        let options = Terms::options(terms).or_raise()?;
        self.call(py, async move |catalog| report(catalog.restore(past.into_past()?, &as_strs(&names), options).await?))
    }

    fn copy_to(&self, py: Python<'_>, destination: &Self, names: Vec<String>, terms: &str) -> PyResult<String> {
        let (destination, options) = (destination.0.get().cloned().or_raise()?, Terms::options(terms).or_raise()?);
        self.call(py, async move |catalog| report(catalog.copy_to(&destination, &as_strs(&names), options).await?))
    }

    /// With `pinned`, a read-only one of those tables at their versions.
    fn namespace(&self, pinned: Option<Vec<Py<Table>>>) -> PyResult<Namespace> {
        let namespace = self.0.get().or_raise()?.server().in_process();
        let pin = |table: &Py<Table>| {
            table.get().dataset().map(|dataset| (dataset.table().name().unwrap_or_default(), dataset.snapshot()))
        };
        let pins = pinned.map(|tables| tables.iter().map(pin).collect::<PyResult<Vec<_>>>()).transpose()?;
        Ok(pins.into_iter().fold(namespace, InProcess::pinned).into())
    }

    fn all_tables(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.call(py, async move |catalog| catalog.all_tables().await.map(dotted))
    }

    fn list_tables(&self, py: Python<'_>, namespace: String) -> PyResult<Vec<String>> {
        self.call(py, async move |catalog| catalog.list_tables(&namespace).await.map(dotted))
    }

    fn list_namespaces(&self, py: Python<'_>, parent: String) -> PyResult<Vec<String>> {
        self.call(py, async move |catalog| catalog.list_namespaces(&parent).await.map(dotted))
    }

    fn create_namespace(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.create_namespace(&name).await)
    }

    fn drop_namespace(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.drop_namespace(&name).await)
    }

    fn register_table(&self, py: Python<'_>, name: String, location: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.register_table(&name, &location).await.map(drop))
    }

    fn deregister_table(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.deregister_table(&name).await.map(drop))
    }

    fn rename_table(&self, py: Python<'_>, old: String, new: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.rename_table(&old, &new).await)
    }

    fn drop_table(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, async move |catalog| catalog.drop_table(&name).await.map(drop))
    }
}

fn describe_tag(CatalogTag { name, time, tables, .. }: CatalogTag) -> serde_json::Value {
    json!({ "name": name, "time": micros(time), "tables": tables })
}

fn as_strs(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

fn dotted(names: Vec<Name>) -> Vec<String> {
    names.iter().map(Name::to_string).collect()
}

#[derive(FromPyObject)]
enum TableArgument {
    Name(String),
    Open(Py<Table>),
}

impl TableArgument {
    fn into_target(self) -> PyResult<Target> {
        match self {
            Self::Name(name) => Ok(name.into()),
            Self::Open(table) => table.get().dataset().map(Target::from),
        }
    }
}

/// Empty once it has ended.
#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Transaction(Owned<Mutex<Option<CatalogTransaction>>>);

impl Transaction {
    fn edit<T>(&self, edit: impl FnOnce(CatalogTransaction) -> (Option<CatalogTransaction>, T)) -> PyResult<T> {
        let edited = self.0.get().and_then(|slot| {
            let mut slot = lock(slot);
            let (rest, output) = edit(slot.take().ok_or_else(|| Error::invalid_input("the transaction has ended"))?);
            *slot = rest;
            Ok(output)
        });
        edited.or_raise()
    }
}

#[pymethods]
impl Transaction {
    fn apply(&self, table: TableArgument, changes: Vec<Py<Change>>) -> PyResult<()> {
        let (table, changes) = (table.into_target()?, Change::take_all(&changes)?);
        self.edit(|transaction| (Some(transaction.apply(table, changes)), ()))
    }

    fn expect_version(&self, table: TableArgument, version: u64) -> PyResult<()> {
        let table = table.into_target()?;
        self.edit(|transaction| (Some(transaction.expect_version(table, version)), ()))
    }

    fn read(&self, table: TableArgument, version: u64, filter: Option<&str>) -> PyResult<()> {
        let table = table.into_target()?;
        self.edit(|transaction| (Some(transaction.read(table, version, filter)), ()))
    }

    fn namespace(&self) -> PyResult<Namespace> {
        self.edit(|mut transaction| {
            let namespace = Server::builder(transaction.workspace()).in_process();
            (Some(transaction), namespace.into())
        })
    }

    fn commit(&self, py: Python<'_>) -> PyResult<String> {
        let transaction = self.edit(|transaction| (None, transaction))?;
        run(py, async { report(transaction.await?) })
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        let transaction = self.edit(|transaction| (None, transaction))?;
        run(py, async {
            transaction.abort().await;
            Ok(())
        })
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Namespace(Owned<Arc<InProcess>>);

impl From<InProcess> for Namespace {
    fn from(namespace: InProcess) -> Self {
        Self(Owned::new(Arc::new(namespace)))
    }
}

#[pymethods]
impl Namespace {
    /// No code and the answer, or the specification's code and the message of an error.
    fn call(&self, py: Python<'_>, operation: String, request: &str) -> PyResult<(Option<u32>, String)> {
        let (namespace, request) = (self.0.get().cloned().or_raise()?, parse(request).or_raise()?);
        run(py, async move {
            Ok(match namespace.call(&operation, request).await {
                Ok(answer) => (None, answer.to_string()),
                Err(refusal) => (Some(refusal.code), refusal.message),
            })
        })
    }
}
