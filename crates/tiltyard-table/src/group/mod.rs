//! The rows' side of group commit.

mod named;

use std::slice;

use arrow::array::{Array, RecordBatch};
use tiltyard_commit::{Appender, CommitOptions, GroupCommit, Job, Result, Snapshot, already_applied};

pub use self::named::CatalogWriter;
use self::named::{NameCheck, UnderName};
use crate::schema::{check_columns, conform};
use crate::{Change, Dataset, Outcome, RowCounts, Staged};

/// A writer that many tasks share. Appends that arrive while a commit is under way become one version together, and
/// those with the same columns share a data file. A lone append is committed at once.
///
/// ```
/// use tiltyard_commit::{Storage, Table};
/// use tiltyard_table::arrow::{array::record_batch, datatypes as arrow_schema};
/// use tiltyard_table::{Dataset, GroupWriter};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let event = record_batch!(("kind", Utf8, ["click"]))?;
/// let events = Dataset::create(Table::new(Storage::memory()), event.clone()).await?;
/// let writer = GroupWriter::new(&events);
/// futures::future::try_join_all((0..100).map(|_| writer.append(event.clone()))).await?;
/// assert_eq!(events.count().await?, 101);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GroupWriter {
    dataset: Dataset,
    group: GroupCommit<Batches>,
}

impl GroupWriter {
    /// Appends through `dataset`, which moves forward with each commit. Clones feed the same groups.
    pub fn new(dataset: &Dataset) -> Self {
        Self::checking(dataset, None)
    }

    fn checking(dataset: &Dataset, name: Option<NameCheck>) -> Self {
        let group = GroupCommit::new(dataset.table().clone(), dataset.snapshot(), Batches(dataset.clone(), name));
        Self { dataset: dataset.clone(), group }
    }

    /// Takes in this many bytes of rows at most, 64 MiB by default. Further appends wait. Call it before cloning.
    pub fn with_max_bytes(self, max_bytes: usize) -> Self {
        Self { group: self.group.with_max_bytes(max_bytes), ..self }
    }

    /// Adds rows as [`Dataset::append`] does. Rows that do not fit the table fail this append and no other.
    pub async fn append(&self, rows: RecordBatch) -> Result<Outcome> {
        self.append_with(rows, CommitOptions::default()).await
    }

    /// Like [`Self::append`], with an idempotency key or a sequence number that holds for this append alone. With any
    /// other option but an author, the append gets a version to itself.
    pub async fn append_with(&self, rows: RecordBatch, options: CommitOptions) -> Result<Outcome> {
        let table = self.dataset.view().schema().clone();
        let given = table.retain(|name| rows.column_by_name(name).is_some());
        let rows = match check_columns(rows.schema_ref(), table.arrow()).and_then(|()| conform(&rows, given.arrow())) {
            Ok(rows) => rows,
            Err(misfit) => {
                let earlier = already_applied(slice::from_ref(self.dataset.table()), &options).await?;
                return Ok(Outcome::of(earlier.iter().flatten().next().ok_or(misfit)?, RowCounts::default()));
            }
        };

        let inserted = rows.num_rows() as u64;
        let bytes = rows.columns().iter().map(|column| slice_bytes(column)).sum();
        Ok(Outcome::of(&self.group.append(rows, bytes, options).await?, RowCounts { inserted, ..RowCounts::default() }))
    }
}

/// Many small slices of one large batch must not each count as the whole.
fn slice_bytes(column: &dyn Array) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size())
}

struct Batches(Dataset, Option<NameCheck>);

impl Appender for Batches {
    type Rows = RecordBatch;

    fn job(&self, rows: &[&RecordBatch]) -> impl Job {
        let mut files: Vec<Vec<RecordBatch>> = Vec::new();
        for &batch in rows {
            match files
                .iter_mut()
                .find(|file| file.iter().take(1).all(|first| first.schema_ref() == batch.schema_ref()))
            {
                Some(file) => file.push(batch.clone()),
                None => files.push(vec![batch.clone()]),
            }
        }
        UnderName { staged: Staged::for_dataset(&self.0, files.into_iter().map(Change::append)), name: self.1.clone() }
    }

    fn committed(&self, version: &Snapshot) {
        self.0.advance(version);
    }

    fn read_version(&self) -> Option<Snapshot> {
        Some(self.0.snapshot())
    }
}
