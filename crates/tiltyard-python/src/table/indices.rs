//! A table's indices.

use pyo3::prelude::*;
use tiltyard::{BTree, IndexJob, Indexed, Result, Segment};

use super::Table;
use crate::errors::OrRaise;
use crate::json::{Terms, report};
use crate::runtime::run;

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Indices(pub(super) Table);

#[pymethods]
impl Indices {
    fn list(&self) -> PyResult<String> {
        self.0.dataset()?.indices().and_then(report).or_raise()
    }

    fn create(&self, py: Python<'_>, column: String, name: Option<String>, terms: &str) -> PyResult<String> {
        commit(py, self.0.dataset()?.create_index(btree(column, name)), terms)
    }

    fn update(&self, py: Python<'_>, name: Option<&str>, terms: &str) -> PyResult<String> {
        let dataset = self.0.dataset()?;
        commit(py, name.map_or_else(|| dataset.update_indices(), |name| dataset.update_index(name)), terms)
    }

    fn merge(&self, py: Python<'_>, name: &str, terms: &str) -> PyResult<String> {
        commit(py, self.0.dataset()?.merge_index(name), terms)
    }

    fn drop(&self, py: Python<'_>, name: &str, terms: &str) -> PyResult<String> {
        commit(py, self.0.dataset()?.drop_index(name), terms)
    }

    fn build_segment(
        &self,
        py: Python<'_>,
        column: String,
        name: Option<String>,
        fragments: Vec<u32>,
    ) -> PyResult<Vec<u8>> {
        let job = self.0.dataset()?.build_segment(btree(column, name), fragments);
        run(py, async { Ok(job.await?.to_bytes()) })
    }

    fn commit_segments(&self, py: Python<'_>, segments: Vec<Vec<u8>>, replace: bool, terms: &str) -> PyResult<String> {
        let segments =
            segments.iter().map(|bytes| Segment::from_bytes(bytes)).collect::<Result<Vec<_>>>().or_raise()?;
        let dataset = self.0.dataset()?;
        commit(py, if replace { dataset.replace_segments(segments) } else { dataset.commit_segments(segments) }, terms)
    }
}

fn btree(column: String, name: Option<String>) -> BTree {
    name.into_iter().fold(BTree::on(column), BTree::name)
}

fn commit(py: Python<'_>, job: IndexJob<Indexed>, terms: &str) -> PyResult<String> {
    let job = job.options(Terms::options(terms).or_raise()?);
    run(py, async { report(job.await?) })
}
