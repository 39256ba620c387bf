//! Feeds the sorter from a stream, and hands on what comes out.

use std::path::PathBuf;

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Sort;
use crate::{Chunk, Chunks, Resources};

/// How many chunks wait on each side of the sorter.
const CHUNKS_QUEUED: usize = 4;

/// Rows in the order of their keys, nulls first.
pub(crate) struct Sorted {
    output: mpsc::Receiver<(Chunk, usize)>,
    sorting: JoinHandle<Result<(), ArrowError>>,
    spill_directory: PathBuf,
}

impl Sorted {
    /// Reads all of `rows`.
    pub(crate) async fn new(
        key_type: &DataType,
        mut rows: Chunks<'_>,
        page_rows: usize,
        resources: &Resources,
    ) -> Result<Self> {
        let Resources { memory_bytes, spill_directory } = resources.clone();
        let sort =
            Sort { key_type: key_type.clone(), page_rows, memory_bytes, spill_directory: spill_directory.clone() };
        let ((unsorted, mut input), (sorted, output)) = (mpsc::channel(CHUNKS_QUEUED), mpsc::channel(CHUNKS_QUEUED));
        let sorting = tokio::task::spawn_blocking(move || {
            // The input also ends when the build fails or is dropped, and then nobody is waiting for the rest.
            let input = std::iter::from_fn(|| input.blocking_recv().filter(|_| !sorted.is_closed()));
            sort.run(input, |chunk, page_rows| sorted.blocking_send((chunk, page_rows)).is_ok())
        });
        while let Some(chunk) = rows.try_next().await? {
            if unsorted.send(chunk).await.is_err() {
                break;
            }
        }
        Ok(Self { output, sorting, spill_directory })
    }

    /// The next rows, and the rows of a page, of which each chunk but the last holds a multiple. Not to be called again
    /// after `None`.
    pub(crate) async fn next(&mut self) -> Result<Option<(Chunk, usize)>> {
        if let Some(next) = self.output.recv().await {
            return Ok(Some(next));
        }
        (&mut self.sorting).await.map_err(Error::internal)?.map(|()| None).map_err(|error| match error {
            ArrowError::IoError(_, cause) => {
                Error::storage(format!("cannot spill sorted keys to {}: {cause}", self.spill_directory.display()))
            }
            other => Error::invalid_input(format!("the column cannot be indexed: {other}")),
        })
    }
}
