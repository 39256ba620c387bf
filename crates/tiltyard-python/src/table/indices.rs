//! A table's indices.

use pyo3::prelude::*;
use serde::Deserialize;
use tiltyard::{IndexJob, Indexed, NewIndex, Result, Segment, VectorModel};

use super::Table;
use crate::errors::OrRaise;
use crate::json::{Terms, parse, report};
use crate::progress::reporter;
use crate::runtime::run;

type Callback = Option<Py<PyAny>>;

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Indices(pub(super) Table);

#[pymethods]
impl Indices {
    fn list(&self, py: Python<'_>) -> PyResult<String> {
        self.0.call(py, async |dataset| report(dataset.list_indices().await?))
    }

    fn create(&self, py: Python<'_>, index: &str, progress: Callback, terms: &str) -> PyResult<String> {
        commit(py, self.0.dataset()?.create_index(define(index).or_raise()?), progress, terms)
    }

    fn update(&self, py: Python<'_>, name: Option<&str>, progress: Callback, terms: &str) -> PyResult<String> {
        let dataset = self.0.dataset()?;
        commit(py, name.map_or_else(|| dataset.update_indices(), |name| dataset.update_index(name)), progress, terms)
    }

    fn merge(&self, py: Python<'_>, name: &str, progress: Callback, terms: &str) -> PyResult<String> {
        commit(py, self.0.dataset()?.merge_index(name), progress, terms)
    }

    fn drop(&self, py: Python<'_>, name: &str, terms: &str) -> PyResult<String> {
        commit(py, self.0.dataset()?.drop_index(name), None, terms)
    }

    fn train(&self, py: Python<'_>, index: &str, progress: Callback) -> PyResult<Vec<u8>> {
        let job = self.0.dataset()?.train_index(define(index).or_raise()?).progress(reporter(progress));
        run(py, async { Ok(job.await?.to_bytes()) })
    }

    fn build_segment(
        &self,
        py: Python<'_>,
        index: &str,
        model: Option<&[u8]>,
        fragments: Vec<u32>,
        progress: Callback,
    ) -> PyResult<Vec<u8>> {
        let model = model.map(VectorModel::from_bytes).transpose().or_raise()?;
        let index = model.into_iter().fold(define(index).or_raise()?, NewIndex::model);
        let job = self.0.dataset()?.build_segment(index, fragments).progress(reporter(progress));
        run(py, async { Ok(job.await?.to_bytes()) })
    }

    fn commit_segments(&self, py: Python<'_>, segments: Vec<Vec<u8>>, replace: bool, terms: &str) -> PyResult<String> {
        let segments =
            segments.iter().map(|bytes| Segment::from_bytes(bytes)).collect::<Result<Vec<_>>>().or_raise()?;
        let dataset = self.0.dataset()?;
        let job = if replace { dataset.replace_segments(segments) } else { dataset.commit_segments(segments) };
        commit(py, job, None, terms)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    column: String,
    kind: Option<String>,
    name: Option<String>,
    metric: Option<String>,
    partitions: Option<usize>,
    sub_vectors: Option<usize>,
}

fn define(json: &str) -> Result<NewIndex> {
    let Definition { column, kind, name, metric, partitions, sub_vectors } = parse(json)?;
    let index = NewIndex::new(column, kind.map(|kind| kind.parse()).transpose()?.unwrap_or_default());
    let index = metric.map(|metric| metric.parse()).transpose()?.into_iter().fold(index, NewIndex::metric);
    let index = partitions.into_iter().fold(name.into_iter().fold(index, NewIndex::name), NewIndex::partitions);
    Ok(sub_vectors.into_iter().fold(index, NewIndex::sub_vectors))
}

fn commit(py: Python<'_>, job: IndexJob<Indexed>, progress: Callback, terms: &str) -> PyResult<String> {
    let job = job.options(Terms::options(terms).or_raise()?).progress(reporter(progress));
    run(py, async { report(job.await?) })
}
