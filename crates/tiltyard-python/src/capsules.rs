//! The Arrow PyCapsule interface. No buffer is copied in either direction.

use std::ffi::CStr;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use futures::{StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator};
use tiltyard::{Error, Rows};

use crate::errors::OrRaise;
use crate::runtime::on_caller;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";

/// Rows from Python: those that are in memory, which give the schema, and perhaps an iterator of further batches.
#[derive(FromPyObject)]
pub(crate) struct Source<'py>(Bound<'py, PyAny>, Option<Bound<'py, PyIterator>>);

impl Source<'_> {
    pub(crate) fn into_rows(self) -> PyResult<Rows> {
        let (schema, batches) = import(&self.0)?;
        let Some(rest) = self.1 else {
            return Ok(if batches.is_empty() { Rows::empty(schema) } else { batches.into() });
        };
        let later = stream::try_unfold(rest.unbind(), |rest| {
            on_caller(|py| {
                let part = rest.bind(py).clone().next().transpose()?;
                Ok(part.map(|part| import(&part)).transpose()?.map(|(_, batches)| (batches, rest)))
            })
        });
        let parts = stream::iter([Ok(batches)]).chain(later);
        Ok(Rows::from_stream(schema, parts.map_ok(|part| stream::iter(part).map(Ok::<_, Error>)).try_flatten()))
    }

    /// Of rows that are all in memory.
    pub(crate) fn into_batch(self) -> PyResult<RecordBatch> {
        let (schema, mut batches) = import(&self.0)?;
        if self.1.is_some() {
            return Err(Error::internal("a stream was given in the place of one batch")).or_raise();
        }
        if batches.len() == 1 { Ok(batches.remove(0)) } else { readable(concat_batches(&schema, &batches)) }
    }
}

#[expect(unsafe_code, reason = "the interface hands over a C pointer")]
fn import(rows: &Bound<'_, PyAny>) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let capsule = rows.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`, and lives until this function returns. The stream is
    // moved out and marked as released, which is how the interface has a consumer take it.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    let reader = readable(ArrowArrayStreamReader::try_new(stream))?;
    Ok((reader.schema(), readable(reader.collect())?))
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
