//! BITMAP: for each distinct key, null included, the set of its rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};

use crate::addresses::drain_into;
use crate::probe::comparator;
use crate::sort::Sorted;
use crate::{
    Chunk, Chunks, Family, FileReader, FileWriter, Files, Format, KeySearch, Kind, Moves, Probe, Resources, Search,
    Segment, Wanted, unworkable,
};

const FILE: &str = "bitmap_page_lookup.lance";
/// How many rows of the file are read or written at a time, and how many bytes of them are written.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 8 << 20;
const PARALLEL_READS: usize = 8;

/// A set of rows for each value, for a column with few values.
#[derive(Clone, Copy, Debug)]
pub struct Bitmap;

#[async_trait]
impl Kind for Bitmap {
    fn format(&self) -> Format {
        Format { type_url: "/lance.table.BitmapIndexDetails", details: Vec::new(), version: 0 }
    }

    async fn write(
        &self,
        key_type: &DataType,
        rows: Chunks<'_>,
        files: &dyn Files,
        resources: &Resources,
    ) -> Result<()> {
        let mut sorted = Sorted::new(key_type, rows, BATCH_ROWS, resources).await?;
        let (mut writer, mut open) = (Writer::new(files, key_type)?, None::<(ArrayRef, RoaringTreemap)>);
        while let Some((Chunk { keys, addresses }, _)) = sorted.next().await? {
            for run in runs_of_equal_keys(&keys)? {
                let key = take(&keys, &UInt32Array::from(vec![run.start as u32]), None).map_err(unworkable)?;
                if let Some((key, rows)) = open.take_if(|(open, _)| *open != key.clone()) {
                    writer.add(key, &rows).await?;
                }
                open.get_or_insert_with(|| (key, RoaringTreemap::new())).1.extend(&addresses.values()[run]);
            }
        }
        if let Some((key, rows)) = open {
            writer.add(key, &rows).await?;
        }
        writer.finish().await
    }
}

fn runs_of_equal_keys(sorted: &ArrayRef) -> Result<Vec<Range<usize>>> {
    let compare = comparator(sorted, sorted).map_err(unworkable)?;
    let mut starts: Vec<usize> = (0..sorted.len()).filter(|row| *row == 0 || compare(row - 1, *row).is_ne()).collect();
    starts.push(sorted.len());
    Ok(starts.windows(2).map(|pair| pair[0]..pair[1]).collect())
}

struct Writer {
    file: Box<dyn FileWriter>,
    waiting: Vec<(ArrayRef, Vec<u8>)>,
    waiting_bytes: usize,
    bitmaps: u64,
}

impl Writer {
    fn new(files: &dyn Files, key_type: &DataType) -> Result<Self> {
        let columns = vec![Field::new("keys", key_type.clone(), true), Field::new("bitmaps", DataType::Binary, true)];
        Ok(Self { file: files.create(FILE, columns)?, waiting: Vec::new(), waiting_bytes: 0, bitmaps: 0 })
    }

    async fn add(&mut self, key: ArrayRef, rows: &RoaringTreemap) -> Result<()> {
        let encoded = encode(rows);
        self.waiting_bytes += encoded.len() + key.to_data().get_slice_memory_size().map_err(unworkable)?;
        self.waiting.push((key, encoded));
        self.bitmaps += 1;
        if self.waiting.len() < BATCH_ROWS && self.waiting_bytes < BATCH_BYTES { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> Result<()> {
        let (keys, sets): (Vec<_>, Vec<_>) = std::mem::take(&mut self.waiting).into_iter().unzip();
        if keys.is_empty() {
            return Ok(());
        }
        self.waiting_bytes = 0;
        let keys = concat(&keys.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(unworkable)?;
        self.file.write(vec![keys, Arc::new(BinaryArray::from_iter_values(sets))]).await
    }

    async fn finish(mut self) -> Result<()> {
        self.flush().await?;
        self.file.add_metadata("lance:index_stats", &serde_json::json!({ "num_bitmaps": self.bitmaps }).to_string());
        self.file.finish().await
    }
}

/// A count, and then for each fragment its id, a length, and the offsets as a portable Roaring bitmap.
fn encode(rows: &RoaringTreemap) -> Vec<u8> {
    let mut bytes = (rows.bitmaps().count() as u32).to_le_bytes().to_vec();
    for (fragment, offsets) in rows.bitmaps() {
        bytes.extend([fragment, offsets.serialized_size() as u32].into_iter().flat_map(u32::to_le_bytes));
        // Writing to memory cannot fail.
        _ = offsets.serialize_into(&mut bytes);
    }
    bytes
}

/// Lance can also write a length of 0 for a whole fragment, but does not in this kind of index.
fn decode(mut bytes: &[u8]) -> Option<RoaringTreemap> {
    let number = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
    let mut fragments = Vec::new();
    for _ in 0..number(&mut bytes)? {
        let (fragment, length) = (number(&mut bytes)?, number(&mut bytes)?);
        fragments.push((fragment, RoaringBitmap::deserialize_from(bytes.split_off(..length as usize)?).ok()?));
    }
    bytes.is_empty().then(|| RoaringTreemap::from_bitmaps(fragments))
}

/// An open segment. Its pages are the rows of its file.
pub(crate) struct Bitmaps {
    file: Box<dyn FileReader>,
    keys: ArrayRef,
    /// The keys in order, and the row of each.
    sorted: (ArrayRef, UInt32Array),
}

impl Bitmaps {
    pub(crate) async fn open(files: &dyn Files) -> Result<Option<Self>> {
        let Some(file) = files.open(FILE).await? else { return Ok(None) };
        let keys = match file.schema().fields().iter().map(|field| field.data_type()).collect::<Vec<_>>()[..] {
            [key_type, DataType::Binary] if !Family::Bitmap.takes(key_type) => return Ok(None),
            [key_type, DataType::Binary] if file.rows() == 0 => new_empty_array(key_type),
            [_, DataType::Binary] => file.read_column(0, 0..file.rows()).await?,
            _ => return Err(Error::corrupt(file.name(), "its columns are not keys and sets of rows")),
        };
        let (compare, mut order) =
            (comparator(&keys, &keys).map_err(unworkable)?, Vec::from_iter(0..keys.len() as u32));
        order.sort_by(|one, other| compare(*one as usize, *other as usize));
        let order = UInt32Array::from(order);
        Ok(Some(Self { file, sorted: (take(&keys, &order, None).map_err(unworkable)?, order), keys }))
    }

    /// The sets in these ascending rows of the file.
    fn read(&self, rows: impl Iterator<Item = usize>) -> BoxStream<'_, Result<(usize, RoaringTreemap)>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        let most = (BATCH_BYTES * self.keys.len() / self.file.size().max(1) as usize).clamp(1, BATCH_ROWS);
        for row in rows {
            match runs.last_mut() {
                Some(run) if run.end == row && run.len() < most => run.end += 1,
                _ => runs.push(row..row + 1),
            }
        }
        let read = move |run: Range<usize>| async move {
            let sets = self.file.read_column(1, run.start as u64..run.end as u64).await?;
            let decoded = run.enumerate().map(move |(position, row)| {
                let set = sets.as_binary_opt::<i32>().and_then(|sets| decode(sets.value(position)));
                Ok((row, set.ok_or_else(|| Error::corrupt(self.file.name(), format!("row {row} is no set of rows")))?))
            });
            Ok::<_, Error>(stream::iter(decoded))
        };
        stream::iter(runs).map(read).buffered(PARALLEL_READS).try_flatten().boxed()
    }
}

#[async_trait]
impl KeySearch for Bitmaps {
    fn pages(&self) -> usize {
        self.keys.len()
    }

    fn locate(&self, probe: &Probe) -> Result<Wanted> {
        let (ruler, rows) = (probe.against(&self.sorted.0).map_err(unworkable)?, self.sorted.1.values());
        let places = probe.ranges().iter().flat_map(|range| ruler.position(&range.start)..ruler.position(&range.end));
        Ok(places.map(|place| (rows[place] as usize, Vec::new())).collect())
    }

    async fn find(&self, _: &Probe, wanted: &Wanted, fragments: &RoaringBitmap) -> Result<RoaringTreemap> {
        let all =
            self.read(wanted.keys().copied()).try_fold(RoaringTreemap::new(), async |all, (_, rows)| Ok(all | rows));
        let all = all.await?;
        let covered = all.bitmaps().filter(|(fragment, _)| fragments.contains(*fragment));
        Ok(RoaringTreemap::from_bitmaps(covered.map(|(fragment, offsets)| (fragment, offsets.clone()))))
    }
}

#[async_trait]
impl Segment for Bitmaps {
    fn key_type(&self) -> &DataType {
        self.keys.data_type()
    }

    fn search(&self) -> Search<'_> {
        Search::Keys(self)
    }

    async fn fragments(&self) -> Result<RoaringBitmap> {
        let (mut sets, mut fragments) = (self.read(0..self.pages()), RoaringBitmap::new());
        while let Some((_, rows)) = sets.try_next().await? {
            fragments.extend(rows.bitmaps().map(|(fragment, _)| fragment));
        }
        Ok(fragments)
    }

    async fn remap(&self, moves: &Moves, _: Chunks<'_>, files: &dyn Files) -> Result<()> {
        let (mut sets, mut writer) = (self.read(0..self.pages()), Writer::new(files, self.key_type())?);
        while let Some((row, before)) = sets.try_next().await? {
            let mut after = RoaringTreemap::new();
            for (fragment, offsets) in before.bitmaps() {
                let addresses = offsets.iter().map(|offset| crate::addresses::address(fragment, offset));
                drain_into(&mut addresses.filter_map(|address| moves.translate(address)).collect(), &mut after);
            }
            if !after.is_empty() {
                writer.add(self.keys.slice(row, 1), &after).await?;
            }
        }
        writer.finish().await
    }
}
