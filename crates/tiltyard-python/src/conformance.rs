//! The conformance kit, for stores and locks that are written in Python.

use std::sync::Arc;

use pyo3::prelude::*;
use tiltyard::commit::conformance::Suite;
use tiltyard::commit::{CommitLock, ManifestStore};

use crate::errors::OrRaise;
use crate::json::duration;
use crate::plugins::{PythonLock, PythonStore};
use crate::runtime::run;

/// Runs the cases for `stores`, or if there are none for `locks`. Returns the failures, and the report as text.
#[pyfunction]
pub(crate) fn check_conformance(
    py: Python<'_>,
    stores: Vec<Bound<'_, PyAny>>,
    locks: Vec<Bound<'_, PyAny>>,
    forgetful: bool,
    skipped: Vec<String>,
    time_limit: f64,
) -> PyResult<(Vec<(String, String)>, String)> {
    let store = |store| Ok(Arc::new(PythonStore::new(store)?) as Arc<dyn ManifestStore>);
    let stores = stores.into_iter().map(store).collect::<PyResult<Vec<_>>>()?;
    let locks: Vec<_> = locks.into_iter().map(|lock| Arc::new(PythonLock::new(lock)) as Arc<dyn CommitLock>).collect();
    let time_limit = duration(time_limit).or_raise()?;
    run(py, async move {
        let suite = skipped.into_iter().fold(Suite::new().with_time_limit(time_limit), Suite::without);
        let suite = if forgetful { suite.forgetful() } else { suite };
        let report = if stores.is_empty() { suite.check_lock(locks).await } else { suite.check_store(stores).await };
        Ok((report.failures().map(|(case, reason)| (case.into(), reason.into())).collect(), report.to_string()))
    })
}
