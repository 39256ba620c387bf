//! An external merge sort of keys and row addresses. It blocks, so it runs on a thread of its own.

mod entry;
mod stream;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow::array::{Array, new_null_array};
use arrow::compute::{concat, filter, is_not_null};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use roaring::RoaringTreemap;

use self::entry::{Entry, Narrow, Wide};
pub(crate) use self::stream::Sorted;
use crate::{Chunk, cores};

/// The most bytes of keys that a page should have, since it is read whole.
const MAX_BATCH_BYTES: u64 = 32 << 20;
/// An output chunk ends at the first page boundary past this size.
const CHUNK_BYTES: usize = 2 << 20;
/// Keeps the keys of one page within Arrow's 32-bit offsets.
const MAX_PAGE_BYTES: usize = 1 << 30;
/// The lookup holds two keys of each page, and is read whole.
const MIN_PAGE_ROWS: usize = 16;
const SPILL_BUFFER_BYTES: usize = 256 << 10;
const MIN_ENTRIES_PER_THREAD: usize = 1 << 16;

/// How to sort.
struct Sort {
    key_type: DataType,
    /// The rows of a page, unless keys are long.
    page_rows: usize,
    memory_bytes: usize,
    spill_directory: PathBuf,
}

impl Sort {
    /// Passes the rows of `input` to `output` in ascending order, nulls first, until that returns false. It is also
    /// told the rows of a page, of which each chunk but the last holds a multiple.
    fn run(
        &self,
        input: impl Iterator<Item = Chunk>,
        output: impl FnMut(Chunk, usize) -> bool,
    ) -> Result<(), ArrowError> {
        if Narrow::holds(&self.key_type) {
            self.run_as::<Narrow>(input, output)
        } else {
            self.run_as::<Wide>(input, output)
        }
    }

    fn run_as<E: Entry>(
        &self,
        input: impl Iterator<Item = Chunk>,
        output: impl FnMut(Chunk, usize) -> bool,
    ) -> Result<(), ArrowError> {
        let (long, mut long_keys) = (MAX_BATCH_BYTES as usize / self.page_rows, Vec::new());
        let mut nulls = RoaringTreemap::new();
        let mut entries: Vec<E> = Vec::new();
        let mut bytes = 0;
        let mut spill = None;
        for chunk in input {
            let held = entries.len();
            set_nulls_aside(&chunk, &mut nulls, &mut entries)?;
            bytes += entries.iter().skip(held).map(E::size).sum::<usize>();
            long_keys.extend(entries.iter().skip(held).map(E::size).filter(|size| *size > long));
            if bytes > self.memory_bytes {
                let spill = match &mut spill {
                    Some(spill) => spill,
                    None => spill.insert(Spill::new(&self.spill_directory)?),
                };
                spill.add_run(&mut entries)?;
                bytes = 0;
            }
        }
        let page_rows = self.page_rows_for(long_keys);
        let Some(mut spill) = spill else {
            sort_in_parallel(&mut entries, cores());
            return self.emit(page_rows, nulls, entries.into_iter().map(Ok), output);
        };
        spill.add_run(&mut entries)?;
        drop(entries);
        self.emit(page_rows, nulls, spill.merge::<E>(self.memory_bytes)?, output)
    }

    /// A page is read whole, so it gets no more rows than fit a batch if the longest keys sort next to each other.
    fn page_rows_for(&self, mut long_keys: Vec<usize>) -> usize {
        long_keys.sort_unstable_by_key(|size| Reverse(*size));
        let mut bytes = 0;
        let fitting = long_keys.iter().position(|size| {
            bytes += *size as u64;
            bytes > MAX_BATCH_BYTES
        });
        fitting.map_or(self.page_rows, |rows| rows.max(MIN_PAGE_ROWS).min(self.page_rows))
    }

    fn emit<E: Entry>(
        &self,
        page_rows: usize,
        nulls: RoaringTreemap,
        mut sorted: impl Iterator<Item = io::Result<E>>,
        mut output: impl FnMut(Chunk, usize) -> bool,
    ) -> Result<(), ArrowError> {
        let mut nulls = nulls.into_iter().fuse();
        let mut entries = Vec::new();
        loop {
            let mut addresses: Vec<u64> = Vec::new();
            let mut bytes = 0;
            entries.clear();
            while bytes < CHUNK_BYTES {
                let page_end = addresses.len() + page_rows;
                addresses.extend(nulls.by_ref().take(page_rows));
                bytes += page_rows * size_of::<u64>();
                for entry in sorted.by_ref().take(page_end - addresses.len()) {
                    let entry = entry?;
                    bytes += entry.size();
                    if bytes > MAX_PAGE_BYTES {
                        let limit = MAX_PAGE_BYTES / page_rows;
                        return Err(ArrowError::MemoryError(format!("keys must average under {limit} bytes")));
                    }
                    addresses.push(entry.address());
                    entries.push(entry);
                }
                if addresses.len() < page_end {
                    break;
                }
            }
            let mut keys = E::decode_keys(&entries, &self.key_type)?;
            if keys.len() < addresses.len() {
                keys = concat(&[&new_null_array(&self.key_type, addresses.len() - keys.len()), &keys])?;
            }
            if addresses.is_empty() || !output(Chunk { keys, addresses: addresses.into() }, page_rows) {
                return Ok(());
            }
        }
    }
}

fn set_nulls_aside<E: Entry>(
    chunk: &Chunk,
    nulls: &mut RoaringTreemap,
    entries: &mut Vec<E>,
) -> Result<(), ArrowError> {
    if chunk.keys.null_count() == 0 {
        return E::encode(&chunk.keys, chunk.addresses.values(), entries);
    }
    let present = is_not_null(&chunk.keys)?;
    let mut addresses = Vec::with_capacity(present.true_count());
    for (is_present, address) in present.values().iter().zip(chunk.addresses.values()) {
        if is_present {
            addresses.push(*address);
        } else {
            nulls.insert(*address);
        }
    }
    E::encode(&filter(&chunk.keys, &present)?, &addresses, entries)
}

/// Splits at the median and sorts the halves side by side, which needs no merge and no second buffer.
fn sort_in_parallel<E: Entry>(entries: &mut [E], threads: usize) {
    if threads < 2 || entries.len() < 2 * MIN_ENTRIES_PER_THREAD || entries.is_sorted() {
        return entries.sort_unstable();
    }
    let (low, _, high) = entries.select_nth_unstable(entries.len() / 2);
    let spawned = std::thread::scope(|scope| {
        let spawned = std::thread::Builder::new().spawn_scoped(scope, || sort_in_parallel(low, threads / 2)).is_ok();
        sort_in_parallel(high, threads - threads / 2);
        spawned
    });
    if !spawned {
        low.sort_unstable();
    }
}

/// Sorted runs, one after another in a file that has no name, so that not even a crash leaves it behind.
struct Spill {
    file: File,
    runs: Vec<Range<u64>>,
}

impl Spill {
    fn new(directory: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(directory)?, runs: Vec::new() })
    }

    fn add_run<E: Entry>(&mut self, entries: &mut Vec<E>) -> io::Result<()> {
        sort_in_parallel(entries, cores());
        let mut writer = BufWriter::with_capacity(SPILL_BUFFER_BYTES, &self.file);
        let start = writer.stream_position()?;
        entries.drain(..).try_for_each(|entry| entry.write(&mut writer))?;
        writer.flush()?;
        self.runs.push(start..writer.stream_position()?);
        Ok(())
    }

    fn merge<E: Entry>(&self, memory_bytes: usize) -> io::Result<impl Iterator<Item = io::Result<E>>> {
        let buffer_bytes = (memory_bytes / self.runs.len().max(1)).clamp(1 << 10, SPILL_BUFFER_BYTES);
        let mut runs = Vec::new();
        // The next entry of each run that has one, with the run's position in `runs`.
        let mut heads: BinaryHeap<Reverse<(E, usize)>> = BinaryHeap::new();
        for range in self.runs.iter().filter(|range| !range.is_empty()) {
            let mut run = BufReader::with_capacity(buffer_bytes, Run { file: &self.file, unread: range.clone() });
            heads.push(Reverse((E::read(&mut run)?, runs.len())));
            runs.push(run);
        }
        let mut pop = move || -> io::Result<Option<E>> {
            let Some(mut head) = heads.peek_mut() else { return Ok(None) };
            let run = &mut runs[head.0.1];
            Ok(Some(if run.fill_buf()?.is_empty() {
                PeekMut::pop(head).0.0
            } else {
                std::mem::replace(&mut head.0.0, E::read(run)?)
            }))
        };
        Ok(std::iter::from_fn(move || pop().transpose()))
    }
}

struct Run<'a> {
    file: &'a File,
    unread: Range<u64>,
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.unread.start))?;
        let read = self.file.take(self.unread.end - self.unread.start).read(buffer)?;
        self.unread.start += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Float64Array;
    use arrow::compute::{SortColumn, cast, lexsort};
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use arrow::array::{ArrayRef, UInt64Array};

    use super::*;

    fn sorter(key_type: &DataType, memory_bytes: usize, spill_directory: PathBuf) -> Sort {
        Sort { key_type: key_type.clone(), page_rows: 64, memory_bytes, spill_directory }
    }

    fn chunks(keys: &ArrayRef) -> impl Iterator<Item = Chunk> {
        (0..keys.len()).step_by(500).map(|start| Chunk {
            keys: keys.slice(start, 500),
            addresses: (start as u64..start as u64 + 500).collect(),
        })
    }

    fn assert_sorts_like_arrow(keys: &ArrayRef, memory_bytes: usize) {
        let mut output = Vec::new();
        let keep = |chunk, _| {
            output.push(chunk);
            true
        };
        sorter(keys.data_type(), memory_bytes, std::env::temp_dir()).run(chunks(keys), keep).unwrap();
        assert!(output.iter().rev().skip(1).all(|chunk| chunk.keys.len() % 64 == 0));
        let column = |of: fn(&Chunk) -> &dyn Array| concat(&output.iter().map(of).collect::<Vec<_>>()).unwrap();
        let addresses: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..keys.len() as u64));
        let expected = lexsort(&[keys.clone(), addresses].map(|values| SortColumn { values, options: None }), None);
        let found = vec![column(|chunk| &chunk.keys), column(|chunk| &chunk.addresses)];
        assert!(found == expected.unwrap(), "{} in {memory_bytes} bytes", keys.data_type());
    }

    fn numbers(count: usize) -> ArrayRef {
        let mut rng = StdRng::seed_from_u64(7);
        let odd = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0].map(Some);
        let random = (odd.len()..count).map(|_| rng.random_bool(0.9).then(|| rng.random_range(-300.0..300.0)));
        Arc::new(odd.into_iter().chain(random).collect::<Float64Array>())
    }

    #[test]
    fn every_width_sorts_the_same_in_memory_and_spilled() {
        use DataType::*;
        for key_type in
            [Boolean, Int8, UInt16, Int32, UInt64, Int64, Float16, Float32, Float64, Decimal128(30, 2), Utf8]
        {
            let keys = cast(&numbers(3000), &key_type).unwrap();
            assert_sorts_like_arrow(&keys, usize::MAX);
            assert_sorts_like_arrow(&keys, 1000);
        }
    }

    #[test]
    fn a_large_input_is_sorted_in_parallel_and_comes_in_whole_pages() {
        assert_sorts_like_arrow(&numbers(150_000), usize::MAX);
    }

    #[test]
    fn only_input_beyond_the_memory_limit_needs_the_disk() {
        let keys = numbers(1000);
        let nowhere = tempfile::tempdir().unwrap().path().join("missing");
        sorter(&DataType::Float64, 1 << 20, nowhere.clone()).run(chunks(&keys), |_, _| true).unwrap();
        sorter(&DataType::Float64, 1 << 10, nowhere).run(chunks(&keys), |_, _| true).unwrap_err();
    }
}
