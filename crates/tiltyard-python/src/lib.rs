//! `tiltyard._native`, which the Python package in `python/` is built on. It converts and calls, and has no rule of
//! its own. Options come in as JSON and reports go out as JSON; rows cross as Arrow C streams.

mod blobs;
mod capsules;
mod catalog;
mod change;
mod conformance;
mod errors;
mod json;
mod options;
mod plugins;
mod progress;
mod runtime;
mod scan;
mod serializable;
mod table;

#[pyo3::pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::blobs::{Blob, Blobs};
    #[pymodule_export]
    use crate::catalog::{Catalog, Namespace, Transaction};
    #[pymodule_export]
    use crate::change::{Change, Params};
    #[pymodule_export]
    use crate::conformance::check_conformance;
    #[pymodule_export]
    use crate::options::Options;
    #[pymodule_export]
    use crate::scan::{Batches, Changes, Scan};
    #[pymodule_export]
    use crate::serializable::{OpenTransaction, TransactionTable};
    #[pymodule_export]
    use crate::table::{GroupWriter, Indices, Place, Table};

    /// Lance keeps two cores from its encoder, and only the environment can tell it not to. That is put back, since
    /// pylance and LanceDB read it too.
    fn encode_on_every_core(py: Python<'_>) -> PyResult<()> {
        const SPARED_CORES: &str = "LANCE_IO_CORE_RESERVATION";
        let environment = py.import("os")?.getattr("environ")?;
        if environment.contains(SPARED_CORES)? || environment.contains("LANCE_CPU_THREADS")? {
            return Ok(());
        }
        environment.set_item(SPARED_CORES, "0")?;
        tiltyard::encoder_threads();
        environment.del_item(SPARED_CORES)
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        encode_on_every_core(module.py())?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
