//! Manifest stores and commit locks that are written in Python. `tiltyard.plugins` has their contracts.

use std::sync::{Arc, mpsc};
use std::thread;

use async_trait::async_trait;
use object_store::path::Path;
use pyo3::prelude::*;
use tiltyard::commit::{Claim, CommitLease, CommitLock, ManifestStore, Record, Reservation, TableRef};
use tiltyard::{Error, Result, Storage};
use tokio::sync::oneshot;

use crate::errors::of_plugin;

fn attached<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let result = Python::try_attach(|py| call(py).map_err(|raised| of_plugin(py, raised)));
    result.unwrap_or_else(|| Err(Error::storage("the interpreter is shutting down")))
}

#[derive(Debug)]
pub(crate) struct PythonStore {
    store: Arc<Py<PyAny>>,
    max_tables: usize,
}

#[derive(FromPyObject)]
struct PythonRecord {
    version: u64,
    path: String,
    size: Option<u64>,
}

impl PythonRecord {
    fn parse(self) -> Result<Record> {
        let path = Path::parse(&self.path).map_err(|cause| Error::corrupt("the manifest store's record", cause))?;
        Ok(Record::new(self.version, path, self.size))
    }
}

fn export_record<'py>(py: Python<'py>, record: &Record) -> PyResult<Bound<'py, PyAny>> {
    py.import("tiltyard.plugins")?.call_method1("Record", (record.version, record.path.as_ref(), record.size))
}

fn export_claim<'py>(py: Python<'py>, claim: &Claim) -> PyResult<Bound<'py, PyAny>> {
    let parts = (key(&claim.table), export_record(py, &claim.record)?, claim.follows);
    py.import("tiltyard.plugins")?.call_method1("Claim", parts)
}

fn key(table: &TableRef) -> String {
    table.storage.url().to_string()
}

impl PythonStore {
    pub(crate) fn new(store: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self { max_tables: store.getattr("max_tables")?.extract()?, store: Arc::new(store.unbind()) })
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || attached(|py| call(store.bind(py)))).await.map_err(Error::internal)?
    }
}

/// Only a real `bool` counts: a method that forgot its `return` must not be taken to have lost.
fn reservation(answer: &Bound<'_, PyAny>) -> PyResult<Reservation> {
    Ok(if answer.extract()? { Reservation::Reserved } else { Reservation::Taken })
}

#[async_trait]
impl ManifestStore for PythonStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        let table = key(table);
        let found =
            self.call(move |store| store.call_method1("get", (table, version))?.extract::<Option<PythonRecord>>());
        found.await?.map(PythonRecord::parse).transpose()
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        let table = key(table);
        let found = self.call(move |store| store.call_method1("latest", (table,))?.extract::<Option<PythonRecord>>());
        found.await?.map(PythonRecord::parse).transpose()
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let table = key(table);
        let found =
            self.call(move |store| store.call_method1("list", (table, after, limit))?.extract::<Vec<PythonRecord>>());
        found.await?.into_iter().map(PythonRecord::parse).collect()
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        let claim = claim.clone();
        self.call(move |store| reservation(&store.call_method1("create", (export_claim(store.py(), &claim)?,))?)).await
    }

    fn max_tables(&self) -> usize {
        self.max_tables
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        let claims = claims.to_vec();
        self.call(move |store| {
            let claims = claims.iter().map(|claim| export_claim(store.py(), claim)).collect::<PyResult<Vec<_>>>()?;
            reservation(&store.call_method1("create_all", (claims,))?)
        })
        .await
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let (table, staged, placed) = (key(table), staged.clone(), placed.clone());
        self.call(move |store| {
            let arguments = (table, export_record(store.py(), &staged)?, export_record(store.py(), &placed)?);
            store.call_method1("finalize", arguments).map(drop)
        })
        .await
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        // Databases take signed integers, and no version of a table's history is higher.
        let (table, through) = (key(table), through.min(i64::MAX.unsigned_abs()));
        self.call(move |store| store.call_method1("delete", (table, through)).map(drop)).await
    }
}

#[derive(Debug)]
pub(crate) struct PythonLock(Arc<Py<PyAny>>);

impl PythonLock {
    pub(crate) fn new(lock: Bound<'_, PyAny>) -> Self {
        Self(Arc::new(lock.unbind()))
    }
}

/// The lock's thread leaves the context when `held` is dropped.
struct Lease {
    held: mpsc::Sender<()>,
    released: oneshot::Receiver<Result<()>>,
}

#[async_trait]
impl CommitLock for PythonLock {
    /// One thread enters the context and leaves it, as reentrant locks and database connections need.
    async fn lock(&self, table: &Storage, version: u64) -> Result<Box<dyn CommitLease>> {
        let (lock, table) = (self.0.clone(), table.url().to_string());
        let ((report_entry, entered), (report_exit, released)) = (oneshot::channel(), oneshot::channel());
        let (held, is_held) = mpsc::channel();
        let hold = move || {
            let context = attached(|py| {
                let context = lock.call_method1(py, "lock", (table, version))?;
                context.call_method0(py, "__enter__").map(|_| context)
            });
            _ = report_entry.send(context.as_ref().map(drop).map_err(Clone::clone));
            let Ok(context) = context else { return };
            _ = is_held.recv();
            let leave =
                |py: Python<'_>| context.call_method1(py, "__exit__", (py.None(), py.None(), py.None())).map(drop);
            _ = report_exit.send(attached(leave));
        };
        // Attached throughout, so that the thread's Python state lasts from the entry to the exit.
        let thread = thread::Builder::new().name("tiltyard-lock".into());
        thread.spawn(|| Python::try_attach(|py| py.detach(hold))).map_err(Error::internal)?;
        entered.await.map_err(Error::storage)??;
        Ok(Box::new(Lease { held, released }))
    }
}

#[async_trait]
impl CommitLease for Lease {
    async fn release(self: Box<Self>, _committed: bool) -> Result<()> {
        drop(self.held);
        self.released.await.map_err(Error::storage)?
    }
}
