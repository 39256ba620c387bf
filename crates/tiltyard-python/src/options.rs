//! How to reach tables and catalogs.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use serde::Deserialize;
use tiltyard::commit::{LockHandler, StoreHandler};
use tiltyard::{Error, Result};

use crate::catalog::Catalog;
use crate::errors::OrRaise;
use crate::json::{duration, parse, report};
use crate::plugins::{PythonLock, PythonStore};
use crate::runtime::{Owned, run};
use crate::table::Place;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    storage_options: Option<BTreeMap<String, String>>,
    sync: Option<bool>,
    deadline: Option<f64>,
    max_attempts: Option<u32>,
    commit_mode: Option<String>,
    store: Option<String>,
    author: Option<String>,
}

impl Settings {
    fn into_options(self, store: Option<PythonStore>, lock: Option<PythonLock>) -> Result<tiltyard::Options> {
        use tiltyard::Options;
        let mut options = Options::new().storage_options(self.storage_options.unwrap_or_default());
        options = self.sync.into_iter().fold(options, Options::sync);
        options = self.deadline.map(duration).transpose()?.into_iter().fold(options, Options::deadline);
        options = self.max_attempts.into_iter().fold(options, Options::max_attempts);
        options = self.author.into_iter().fold(options, Options::author);
        options = self.store.iter().try_fold(options, |options, url| options.store(url))?;
        match (self.commit_mode, store, lock) {
            (None, None, None) => Ok(options),
            (Some(mode), None, None) => Ok(options.commit_mode(mode.parse()?)),
            (None, Some(store), None) => Ok(options.commit_handler(Arc::new(StoreHandler::new(Arc::new(store))))),
            (None, None, Some(lock)) => Ok(options.commit_handler(Arc::new(LockHandler::new(Arc::new(lock))))),
            _ => Err(Error::invalid_input("give only one of commit_mode, store and lock")),
        }
    }
}

#[pyclass(frozen, module = "tiltyard._native")]
pub(crate) struct Options(Owned<tiltyard::Options>);

impl Options {
    pub(crate) fn get(&self) -> PyResult<tiltyard::Options> {
        self.0.get().cloned().or_raise()
    }
}

#[pymethods]
impl Options {
    #[new]
    fn new(settings: &str, store: Option<Bound<'_, PyAny>>, lock: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let (store, lock) = (store.map(PythonStore::new).transpose()?, lock.map(PythonLock::new));
        let options = parse::<Settings>(settings).and_then(|settings| settings.into_options(store, lock));
        Ok(Self(Owned::new(options.or_raise()?)))
    }

    fn place(&self, py: Python<'_>, location: String, is_partitioned: bool) -> PyResult<Place> {
        let options = self.get()?;
        let find = async move {
            if is_partitioned { options.partitioned(location).await } else { options.find(location).await }
        };
        run(py, find).map(Place::from)
    }

    fn catalog(&self, py: Python<'_>, location: String, warehouse: Option<String>) -> PyResult<Catalog> {
        let options = self.get()?;
        let open = async move {
            match warehouse {
                Some(warehouse) => options.catalog_with_warehouse(location, warehouse).await,
                None => options.catalog(location).await,
            }
        };
        run(py, open).map(Catalog::from)
    }

    fn doctor(&self, py: Python<'_>, location: String) -> PyResult<String> {
        let options = self.get()?;
        run(py, async move {
            let diagnosis = options.doctor(location).await?;
            report((diagnosis.is_safe(), &diagnosis.handler, &diagnosis.problem, diagnosis.to_string()))
        })
    }
}
