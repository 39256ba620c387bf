//! The Arrow PyCapsule interface. No buffer is copied in either direction.

use std::ffi::CStr;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tiltyard::{Error, Rows};

use crate::errors::OrRaise;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";

/// Rows from Python: an object with `__arrow_c_stream__`, and whether they are all in memory already.
#[derive(FromPyObject)]
pub(crate) struct Source<'py>(Bound<'py, PyAny>, bool);

impl Source<'_> {
    pub(crate) fn into_rows(self) -> PyResult<Rows> {
        let reader = self.reader()?;
        if !self.1 {
            return Ok(Rows::from_reader(reader));
        }
        let (schema, batches) = (reader.schema(), readable(reader.collect::<Result<Vec<_>, _>>())?);
        Ok(if batches.is_empty() { Rows::empty(schema) } else { batches.into() })
    }

    pub(crate) fn into_batch(self) -> PyResult<RecordBatch> {
        let reader = self.reader()?;
        readable(self.0.py().detach(|| {
            let (schema, mut batches) = (reader.schema(), reader.collect::<Result<Vec<_>, _>>()?);
            if batches.len() == 1 { Ok(batches.remove(0)) } else { concat_batches(&schema, &batches) }
        }))
    }

    #[expect(unsafe_code, reason = "the interface hands over a C pointer")]
    fn reader(&self) -> PyResult<ArrowArrayStreamReader> {
        let capsule = self.0.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let pointer = capsule.pointer_checked(Some(STREAM))?;
        // SAFETY: a capsule of this name holds an `ArrowArrayStream`, and lives until this function returns. The
        // stream is moved out and marked as released, which is how the interface has a consumer take it.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
        readable(ArrowArrayStreamReader::try_new(stream))
    }
}

fn readable<T>(result: Result<T, ArrowError>) -> PyResult<T> {
    result.map_err(|cause| Error::invalid_input(format!("cannot read the rows: {cause}"))).or_raise()
}

pub(crate) fn export_stream(
    py: Python<'_>,
    schema: SchemaRef,
    batches: impl IntoIterator<Item = Result<RecordBatch, ArrowError>, IntoIter: Send + 'static> + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    let stream = FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches.into_iter(), schema)));
    PyCapsule::new_with_value(py, stream, STREAM)
}

pub(crate) fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(schema).map_err(|cause| Error::unsupported(cause.to_string()));
    PyCapsule::new_with_value(py, schema.or_raise()?, SCHEMA)
}
