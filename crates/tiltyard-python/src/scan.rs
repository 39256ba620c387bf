//! Queries, and their rows on the way to Python.

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use futures::{Stream, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde::Deserialize;
use tiltyard::{Approximate, Result, RowStream};

use crate::blobs::Blobs;
use crate::capsules::{export_schema, export_stream};
use crate::errors::OrRaise;
use crate::json::{parse, report};
use crate::runtime::{Owned, is_on_errand, lock, run, run_detached};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    columns: Option<Vec<String>>,
    filter: Option<String>,
    limit: Option<u64>,
    fragments: Option<Vec<u32>>,
    use_indices: bool,
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Scan(Owned<tiltyard::Scan>);

impl Scan {
    pub(crate) fn new(scan: tiltyard::Scan, query: &str) -> Result<Self> {
        use tiltyard::Scan;
        let Query { columns, filter, limit, fragments, use_indices } = parse(query)?;
        let mut scan = columns.into_iter().fold(scan.use_indices(use_indices), Scan::columns);
        scan = filter.into_iter().fold(scan, Scan::filter);
        scan = limit.into_iter().fold(scan, Scan::limit);
        Ok(Self(Owned::new(fragments.into_iter().fold(scan, Scan::fragments))))
    }

    fn get(&self) -> PyResult<tiltyard::Scan> {
        self.0.get().cloned().or_raise()
    }
}

#[pymethods]
impl Scan {
    fn batches(&self, py: Python<'_>) -> PyResult<Batches> {
        let scan = self.get()?;
        run(py, async move { scan.stream().await }).map(Batches::new)
    }

    fn blobs(&self, py: Python<'_>, column: String) -> PyResult<Blobs> {
        let scan = self.get()?;
        run(py, async move { scan.blobs(&column).await }).map(Blobs::new)
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        let scan = self.get()?;
        run(py, async move { scan.count().await })
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        let scan = self.get()?;
        run(py, async move { report(scan.explain().await?) })
    }

    fn nearest<'py>(
        &self,
        py: Python<'py>,
        column: String,
        query: Vec<f32>,
        metric: Option<&str>,
        effort: Option<(Option<usize>, Option<usize>)>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (scan, metric) = (self.get()?, metric.map(str::parse).transpose().or_raise()?);
        let rows = run(py, async move {
            let Some((probes, refine)) = effort else {
                return scan.nearest(&column, &query, metric.unwrap_or_default()).await;
            };
            let effort = probes
                .into_iter()
                .fold(metric.into_iter().fold(Approximate::default(), Approximate::metric), Approximate::probes);
            scan.nearest_approximate(&column, &query, refine.into_iter().fold(effort, Approximate::refine)).await
        })?;
        export_stream(py, rows.schema(), [Ok(rows)])
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Changes(pub(crate) Owned<tiltyard::Changes>);

#[pymethods]
impl Changes {
    fn batches(&self, py: Python<'_>) -> PyResult<Batches> {
        let changes = self.0.get().cloned().or_raise()?;
        run(py, async move { changes.stream().await }).map(Batches::new)
    }
}

/// A stream that Python takes items from.
pub(crate) type Cursor<S> = Arc<Owned<Mutex<Option<S>>>>;

pub(crate) async fn next_of<T>(
    rest: Cursor<impl Stream<Item = Result<T>> + Unpin + Send + 'static>,
) -> Result<Option<T>> {
    // A read that was interrupted has lost its place, and must not pass for the end of the rows.
    let stream = lock(rest.get()?).take();
    let mut stream = stream.ok_or_else(|| tiltyard::Error::invalid_input("the scan has been cut off"))?;
    let item = stream.try_next().await?;
    *lock(rest.get()?) = Some(stream);
    Ok(item)
}

/// A scan under way.
#[pyclass(frozen, module = "tiltyard._native")]
#[derive(Clone)]
pub(crate) struct Batches {
    schema: SchemaRef,
    rest: Cursor<RowStream>,
}

impl Batches {
    fn new(stream: RowStream) -> Self {
        Self { schema: stream.schema(), rest: Arc::new(Owned::new(Mutex::new(Some(stream)))) }
    }

    fn pull(&self) -> impl Future<Output = Result<Option<RecordBatch>>> + Send + use<> {
        next_of(self.rest.clone())
    }

    /// Only the main thread hears Ctrl-C, and another library's may not be able to get the GIL.
    fn pull_for(&self, main: Option<ThreadId>) -> Result<Option<RecordBatch>, String> {
        if Some(thread::current().id()) != main || is_on_errand() {
            return run_detached(self.pull()).map_err(|error| error.to_string());
        }
        Python::attach(|py| run(py, self.pull()).map_err(|error| error.to_string()))
    }
}

#[pymethods]
impl Batches {
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, &self.schema)
    }

    /// A stream of the next batch alone, so that an error is raised by its kind.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyCapsule>>> {
        run(py, self.pull())?.map(|batch| export_stream(py, self.schema.clone(), [Ok(batch)])).transpose()
    }

    fn stream<'py>(&self, py: Python<'py>, is_main_thread: bool) -> PyResult<Bound<'py, PyCapsule>> {
        let (batches, main) = (self.clone(), is_main_thread.then(|| thread::current().id()));
        // The message becomes a C string.
        let failed = |message: String| ArrowError::ExternalError(message.replace('\0', "\\0").into());
        let pulled = std::iter::from_fn(move || batches.pull_for(main).map_err(failed).transpose());
        export_stream(py, self.schema.clone(), pulled)
    }
}
