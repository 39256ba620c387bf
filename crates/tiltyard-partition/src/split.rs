//! Sorts rows into their partitions, in bounded memory and with one file open.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use ahash::AHashMap;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays, take_record_batch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::row::{RowConverter, SortField};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use tiltyard_commit::{Error, Result};

use crate::{Partition, Spec, unworkable};

/// So many bytes of rows are sorted at a time. All but the last such run wait in a temporary file.
const RUN_BYTES: usize = 64 << 20;
/// What a batch takes beside its values.
const COLUMN_BYTES: usize = 256;

/// Takes rows in any order, and gives each partition's together, so that it gets as few files as can be.
#[derive(Debug)]
pub struct Splitter {
    spec: Arc<Spec>,
    max_partitions: usize,
    run_bytes: usize,
    converter: Option<RowConverter>,
    /// The position in `shares` for each encoded key.
    positions: AHashMap<Box<[u8]>, u32>,
    shares: Vec<Share>,
    /// The batches of this run, each with the share of every row.
    run: Vec<(RecordBatch, Vec<u32>)>,
    bytes: usize,
    spill: Option<Arc<Mutex<File>>>,
}

/// The rows of one partition.
#[derive(Debug)]
pub struct Share {
    /// The partition.
    pub partition: Partition,
    /// About how much memory they take.
    pub bytes: usize,
    pieces: Vec<Piece>,
}

#[derive(Debug)]
enum Piece {
    InMemory(RecordBatch),
    Spilled(Arc<Mutex<File>>, Range<u64>),
}

impl Splitter {
    /// For rows that may go to this many partitions of `spec` at most.
    pub fn new(spec: Arc<Spec>, max_partitions: usize) -> Self {
        let (converter, positions, shares, run, spill) = Default::default();
        Self { spec, max_partitions, run_bytes: RUN_BYTES, converter, positions, shares, run, bytes: 0, spill }
    }

    /// Spills after this many bytes, for tests.
    #[doc(hidden)]
    pub fn with_run_bytes(self, run_bytes: usize) -> Self {
        Self { run_bytes, ..self }
    }

    /// Takes rows, with their `values` of each field. It may block. `false` says that they go to too many partitions.
    pub fn push(&mut self, rows: RecordBatch, values: &[ArrayRef]) -> Result<bool> {
        let converter = match &mut self.converter {
            Some(converter) => converter,
            none => {
                let fields = values.iter().map(|values| SortField::new(values.data_type().clone()));
                none.insert(RowConverter::new(fields.collect()).map_err(unworkable)?)
            }
        };
        let (keys, mut positions) =
            (converter.convert_columns(values).map_err(unworkable)?, Vec::with_capacity(rows.num_rows()));
        for (row, key) in keys.iter().enumerate() {
            positions.push(match self.positions.get(key.data()) {
                Some(position) => *position,
                None if self.shares.len() >= self.max_partitions => return Ok(false),
                None => {
                    let own = UInt32Array::from(vec![row as u32]);
                    let own = take_arrays(values, &own, None).map_err(unworkable)?;
                    let position = self.shares.len() as u32;
                    self.shares.push(Share {
                        partition: Partition::of(&self.spec, &own)?,
                        bytes: 0,
                        pieces: Vec::new(),
                    });
                    *self.positions.entry(key.data().into()).or_insert(position)
                }
            });
        }
        if self.bytes >= self.run_bytes {
            self.end_run(true)?;
        }
        self.bytes += bytes_of(&rows) + size_of_val(&positions[..]);
        self.run.push((rows, positions));
        Ok(true)
    }

    /// Each partition's rows, in the order in which they were given.
    pub fn finish(mut self) -> Result<Vec<Share>> {
        self.end_run(false)?;
        Ok(self.shares)
    }

    fn end_run(&mut self, spills: bool) -> Result<()> {
        let mut run = std::mem::take(&mut self.run);
        self.bytes = 0;
        if let [(first, _), _, ..] = run.as_slice() {
            // Their dictionaries may have more values together than one holds. Arrow then fails, or panics.
            let join = || concat_batches(first.schema_ref(), run.iter().map(|(rows, _)| rows));
            if let Ok(Ok(joined)) = catch_unwind(AssertUnwindSafe(join)) {
                run = vec![(joined, run.into_iter().flat_map(|(_, positions)| positions).collect())];
            }
        }
        for (rows, positions) in run {
            let mut by_share = vec![Vec::new(); self.shares.len()];
            positions.into_iter().zip(0..).for_each(|(share, row)| by_share[share as usize].push(row));
            for (share, own) in by_share.into_iter().enumerate().filter(|(_, own)| !own.is_empty()) {
                let own = pick(&rows, &own.into()).map_err(unworkable)?;
                self.shares[share].bytes += bytes_of(&own);
                let piece = if spills { self.spill(&own).map_err(spill_failed)? } else { Piece::InMemory(own) };
                self.shares[share].pieces.push(piece);
            }
        }
        Ok(())
    }

    fn spill(&mut self, rows: &RecordBatch) -> Result<Piece, ArrowError> {
        let shared = match &mut self.spill {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile()?.into())),
        };
        let mut file = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let start = file.stream_position()?;
        let mut writer = StreamWriter::try_new(BufWriter::new(&mut *file), rows.schema_ref())?;
        writer.write(rows)?;
        let end = writer.into_inner()?.stream_position()?;
        Ok(Piece::Spilled(shared.clone(), start..end))
    }
}

impl Share {
    /// Whether [`Self::into_batches`] may block.
    pub fn has_spilled(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Spilled(..)))
    }

    /// Its rows.
    pub fn into_batches(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.pieces.into_iter().map(|piece| match piece {
            Piece::InMemory(rows) => Ok(rows),
            Piece::Spilled(file, range) => read_back(&file, range).map_err(spill_failed),
        })
    }
}

fn pick(rows: &RecordBatch, wanted: &UInt32Array) -> Result<RecordBatch, ArrowError> {
    let (schema, columns, _) = take_record_batch(rows, wanted)?.into_parts();
    let trimmed = columns.into_iter().map(|column| {
        column.as_any_dictionary_opt().map_or_else(|| Ok(column.clone()), garbage_collect_any_dictionary)
    });
    RecordBatch::try_new(schema, trimmed.collect::<Result<_, _>>()?)
}

fn read_back(file: &Mutex<File>, range: Range<u64>) -> Result<RecordBatch, ArrowError> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    {
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes)?;
    }
    StreamReader::try_new(bytes.as_slice(), None)?.next().unwrap_or(Err(ArrowError::IpcError("it is empty".into())))
}

fn bytes_of(rows: &RecordBatch) -> usize {
    let used = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size());
    rows.columns().iter().map(|column| used(column) + COLUMN_BYTES).sum()
}

fn spill_failed(cause: ArrowError) -> Error {
    let directory = std::env::temp_dir();
    Error::storage(format!(
        "the rows cannot wait in {} (set TMPDIR to use another place): {cause}",
        directory.display()
    ))
}
