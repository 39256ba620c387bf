//! Serializable transactions, whose function runs on the caller's thread while the engine waits for it.

use std::sync::Arc;

use pyo3::PyClass;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tiltyard::Error;
use tiltyard::rest::server::Server;

use crate::capsules::export_schema;
use crate::catalog::Namespace;
use crate::change::Change;
use crate::errors::OrRaise;
use crate::json::report;
use crate::runtime::{Owned, on_caller, run};
use crate::scan::Scan;

pub(crate) struct Function(Arc<Py<PyAny>>);

/// Why a transaction has ended. An error of ours becomes an exception only on the caller's thread.
pub(crate) enum Failure {
    Raised(PyErr),
    Own(Error),
}

impl Function {
    pub(crate) fn new(function: Py<PyAny>) -> Self {
        Self(Arc::new(function))
    }

    pub(crate) fn call<T: PyClass + Into<PyClassInitializer<T>> + Send>(
        &self,
        argument: T,
    ) -> impl Future<Output = Result<Py<PyAny>, Failure>> + Send + use<T> {
        let function = self.0.clone();
        async move { on_caller(move |py| Ok(function.call1(py, (Py::new(py, argument)?,)))).await?.map_err(Failure::Raised) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Raised(raised) => raised,
            Failure::Own(error) => crate::errors::raised(&error),
        }
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct OpenTransaction(Owned<tiltyard::OpenTransaction>);

impl From<tiltyard::OpenTransaction> for OpenTransaction {
    fn from(transaction: tiltyard::OpenTransaction) -> Self {
        Self(Owned::new(transaction))
    }
}

#[pymethods]
impl OpenTransaction {
    fn tables(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Vec<TransactionTable>> {
        let transaction = self.0.get().cloned().or_raise()?;
        Ok(run(py, async move { transaction.tables(names).await })?.into_iter().map(Into::into).collect())
    }

    fn apply(&self, py: Python<'_>, table: String, changes: Vec<Py<Change>>) -> PyResult<String> {
        let (transaction, changes) = (self.0.get().cloned().or_raise()?, Change::take_all(&changes)?);
        run(py, async move { report(transaction.apply(&table, changes).await?) })
    }

    fn schema<'py>(&self, py: Python<'py>, table: String) -> PyResult<Option<Bound<'py, PyCapsule>>> {
        let transaction = self.0.get().cloned().or_raise()?;
        run(py, async move { transaction.schema(&table).await })?.map(|schema| export_schema(py, &schema)).transpose()
    }

    fn namespace(&self) -> PyResult<Namespace> {
        Ok(Server::builder(self.0.get().and_then(|it| it.workspace()).or_raise()?).in_process().into())
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct TransactionTable(Owned<tiltyard::TransactionTable>);

impl From<tiltyard::TransactionTable> for TransactionTable {
    fn from(table: tiltyard::TransactionTable) -> Self {
        Self(Owned::new(table))
    }
}

#[pymethods]
impl TransactionTable {
    fn version(&self) -> PyResult<Option<u64>> {
        Ok(self.0.get().or_raise()?.version())
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.0.get().or_raise()?.schema())
    }

    fn scan(&self, query: &str) -> PyResult<Scan> {
        self.0.get().and_then(|table| Scan::new(table.scan(), query)).or_raise()
    }

    fn apply(&self, py: Python<'_>, changes: Vec<Py<Change>>) -> PyResult<String> {
        let (table, changes) = (self.0.get().cloned().or_raise()?, Change::take_all(&changes)?);
        run(py, async move { report(table.apply(changes).await?) })
    }
}
