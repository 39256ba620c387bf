//! Between Tiltyard's errors and the exceptions of `tiltyard.errors`.

use pyo3::exceptions::{PyConnectionError, PyTimeoutError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tiltyard::{Error, Result};

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| raised(&error))
    }
}

pub(crate) fn raised(error: &Error) -> PyErr {
    Python::attach(|py| exception(py, error).unwrap_or_else(|failure| failure))
}

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("tiltyard.errors")?.getattr(name)
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let facts = PyDict::new(py);
    let name = match error {
        Error::InvalidInput(_) => "InvalidInputError",
        Error::NotFound { what, .. } => facts.set_item("subject", what.to_string()).map(|()| "NotFoundError")?,
        Error::AlreadyExists { what, .. } => {
            facts.set_item("subject", what.to_string()).map(|()| "AlreadyExistsError")?
        }
        Error::Conflict(conflict) => {
            facts.set_item("table", &conflict.table)?;
            facts.set_item("rival_version", conflict.rival_version)?;
            facts.set_item("retryable", conflict.retryable)?;
            "ConflictError"
        }
        Error::Contended { .. } => "ContendedError",
        Error::OutcomeUnknown { table, transaction_id, version, .. } => {
            facts.set_item("table", table)?;
            facts.set_item("transaction_id", transaction_id.to_string())?;
            facts.set_item("version", version)?;
            "OutcomeUnknownError"
        }
        Error::PartiallyApplied { applied, missing, .. } => {
            facts.set_item("applied", applied)?;
            facts.set_item("missing", missing)?;
            "PartiallyAppliedError"
        }
        Error::Unsupported(_) => "UnsupportedError",
        Error::Corrupt(_) => "CorruptError",
        Error::Denied(_) => "DeniedError",
        Error::Unavailable(_) => "UnavailableError",
        Error::Storage(_) => "StorageError",
        _ => "InternalError",
    };
    let instance = class(py, name)?.call1((error.to_string(),))?;
    facts.iter().try_for_each(|(name, value)| instance.setattr(name.cast::<pyo3::types::PyString>()?, value))?;
    let raised = PyErr::from_value(instance);
    let mut causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    raised.set_cause(py, causes.find_map(|cause| cause.downcast_ref::<PyErr>()).map(|cause| cause.clone_ref(py)));
    Ok(raised)
}

/// What the exception of a store or a lock says of its request. Only Tiltyard's own refusals say that it had no effect.
pub(crate) fn of_plugin(py: Python<'_>, raised: PyErr) -> Error {
    let is = |name| class(py, name).is_ok_and(|class| raised.is_instance(py, &class));
    if is("InvalidInputError") {
        Error::invalid_input(raised.value(py).to_string())
    } else if is("UnsupportedError") {
        Error::unsupported(raised.value(py).to_string())
    } else if is("DeniedError") {
        Error::denied(raised)
    } else if is("UnavailableError")
        || raised.is_instance_of::<PyTimeoutError>(py)
        || raised.is_instance_of::<PyConnectionError>(py)
    {
        Error::unavailable(raised)
    } else {
        Error::storage(raised)
    }
}
