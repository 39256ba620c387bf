//! The values of a blob column, one at a time.

use std::sync::{Arc, Mutex};

use futures::stream::BoxStream;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tiltyard::Result;

use crate::errors::OrRaise;
use crate::runtime::{Owned, run};
use crate::scan::{Cursor, next_of};

type Values = BoxStream<'static, Result<Option<tiltyard::Blob>>>;

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Blobs(Cursor<Values>);

impl Blobs {
    pub(crate) fn new(values: Values) -> Self {
        Self(Arc::new(Owned::new(Mutex::new(Some(values)))))
    }
}

#[pymethods]
impl Blobs {
    /// In a tuple, which tells a null from the end.
    fn next(&self, py: Python<'_>) -> PyResult<Option<(Option<Blob>,)>> {
        Ok(run(py, next_of(self.0.clone()))?.map(|value| (value.map(|blob| Blob(Owned::new(blob))),)))
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Blob(Owned<tiltyard::Blob>);

#[pymethods]
impl Blob {
    fn size(&self, py: Python<'_>) -> PyResult<u64> {
        let blob = self.0.get().cloned().or_raise()?;
        run(py, async move { blob.size().await })
    }

    fn read<'py>(&self, py: Python<'py>, start: u64, end: u64) -> PyResult<Bound<'py, PyBytes>> {
        let blob = self.0.get().cloned().or_raise()?;
        Ok(PyBytes::new(py, &run(py, async move { blob.read(start..end).await })?))
    }
}
