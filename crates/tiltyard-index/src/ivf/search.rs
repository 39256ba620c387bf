//! An open segment: the partitions nearest to a query are read, and their entries ranked.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, UInt8Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, UInt8Type, UInt64Type};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result};

use super::layout::{IvfWriter, Stored, transpose};
use super::metric::normalize;
use super::model::Quantizer;
use super::shuffle::Entries;
use super::{Ivf, Metric};
use crate::addresses::fragment_of;
use crate::pages::{Page, Shelf};
use crate::{Chunks, Files, Moves, Search, Segment, unworkable};

const PARALLEL_READS: usize = 8;

/// An open IVF_FLAT or IVF_PQ segment.
pub struct IvfSegment {
    stored: Stored,
    key_type: DataType,
    cache: Shelf,
}

/// A search of one segment.
#[derive(Clone, Copy)]
pub struct VectorQuery<'a> {
    /// Of the model's dimension.
    pub vector: &'a [f32],
    /// How many rows are wanted.
    pub rows: usize,
    /// How many partitions are searched. More are if those have too few rows.
    pub probes: usize,
    /// Whether the row at an address counts.
    pub admits: &'a (dyn Fn(u64) -> bool + Sync),
}

/// A row, and its distance as far as the index knows it. Such distances are good for ranking only.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    /// The lower, the nearer.
    pub distance: f32,
    /// The row.
    pub address: u64,
}

impl Ord for Neighbour {
    fn cmp(&self, other: &Self) -> Ordering {
        self.distance.total_cmp(&other.distance).then(self.address.cmp(&other.address))
    }
}

impl PartialOrd for Neighbour {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Neighbour {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Neighbour {}

impl IvfSegment {
    pub(crate) async fn open(files: &dyn Files, cache: Shelf) -> Result<Option<Self>> {
        Ok(Stored::open(files).await?.map(|stored| {
            let key_type =
                DataType::new_fixed_size_list(stored.model.element.data_type(), stored.model.dimension as i32, true);
            Self { stored, key_type, cache }
        }))
    }

    /// What it was built with.
    pub fn model(&self) -> &Arc<Ivf> {
        &self.stored.model
    }

    /// The nearest rows that it finds, in no order.
    pub async fn nearest(&self, query: VectorQuery<'_>) -> Result<Vec<Neighbour>> {
        let (model, mut vector) = (self.model(), query.vector.to_vec());
        if vector.len() != model.dimension {
            return Err(Error::invalid_input(format!(
                "the query has {} numbers, not {}",
                vector.len(),
                model.dimension
            )));
        }
        if model.metric == Metric::Cosine {
            normalize(&mut vector);
        }
        let mut distances = vec![0.0; model.partitions()];
        model.metric.measure(&vector, &model.centroids, &mut distances);
        let mut ranked: Vec<(f32, usize)> = distances.iter().copied().zip(0..).collect();
        let (mut rest, mut probes, mut nearest) = (ranked.as_mut_slice(), query.probes.max(1), BinaryHeap::new());
        while !rest.is_empty() && nearest.len() < query.rows {
            let by_distance = |one: &(f32, usize), other: &(f32, usize)| one.0.total_cmp(&other.0);
            probes = probes.min(rest.len());
            rest.select_nth_unstable_by(probes - 1, by_distance);
            let round;
            (round, rest) = rest.split_at_mut(probes);
            round.sort_unstable_by(by_distance);
            let mut pages = self.read_all(round.iter().map(|(_, partition)| *partition).collect(), true);
            while let Some((partition, page)) = pages.try_next().await? {
                self.measure(&vector, partition, &page, &mut distances)?;
                keep_nearest(&mut nearest, &query, &distances, &page.addresses);
            }
            probes *= 2;
        }
        Ok(nearest.into_vec())
    }

    fn measure(&self, vector: &[f32], partition: usize, page: &Page, distances: &mut Vec<f32>) -> Result<()> {
        let model = self.model();
        distances.clear();
        distances.resize(page.addresses.len(), 0.0);
        let Some(quantizer) = &model.quantizer else {
            let numbers = cast(&page.keys, &DataType::Float32).map_err(unworkable)?;
            model.metric.measure(vector, numbers.as_primitive::<Float32Type>().values(), distances);
            return Ok(());
        };
        let mut encoded = vector.to_vec();
        if model.encodes_residuals() {
            model.subtract_centroid(&mut encoded, partition);
        }
        let columns = page.keys.as_primitive::<UInt8Type>().values().chunks_exact(distances.len());
        let (tables, columns) = (lookup_tables(quantizer, model.metric, &encoded), Vec::from_iter(columns));
        // Four bytes at a time spare three in four of the loads and stores of the sums.
        let ((table_groups, last_tables), (column_groups, last_columns)) =
            (tables.as_chunks::<4>(), columns.as_chunks::<4>());
        for (tables, [a, b, c, d]) in table_groups.iter().zip(column_groups) {
            for ((((sum, a), b), c), d) in distances.iter_mut().zip(*a).zip(*b).zip(*c).zip(*d) {
                let term = |table: usize, code: &u8| tables[table][usize::from(*code)];
                *sum += (term(0, a) + term(1, b)) + (term(2, c) + term(3, d));
            }
        }
        for (table, codes) in last_tables.iter().zip(last_columns) {
            distances.iter_mut().zip(*codes).for_each(|(sum, code)| *sum += table[usize::from(*code)]);
        }
        Ok(())
    }

    /// Those of `partitions` that have any entry.
    fn read_all(&self, mut partitions: Vec<usize>, is_cached: bool) -> BoxStream<'_, Result<(usize, Page)>> {
        partitions.retain(|partition| !self.stored.partitions[*partition].is_empty());
        let read = move |partition| async move {
            if let Some(page) = self.cache.get(partition) {
                return Ok((partition, page));
            }
            let page = self.read(partition).await?;
            if is_cached {
                self.cache.insert(partition, page.clone());
            }
            Ok((partition, page))
        };
        stream::iter(partitions).map(read).buffered(PARALLEL_READS).boxed()
    }

    /// The page's keys are the numbers of its vectors, or its codes by sub-vector.
    async fn read(&self, partition: usize) -> Result<Page> {
        let Stored { model, entries, partitions, is_transposed } = &self.stored;
        let batch = entries.read(partitions[partition].clone()).await?;
        let (addresses, mut keys) =
            (batch.column(0).as_primitive::<UInt64Type>(), batch.column(1).as_fixed_size_list().values().clone());
        if addresses.null_count() + batch.column(1).null_count() + keys.null_count() > 0 {
            return Err(Error::corrupt(entries.name(), format!("partition {partition} has nulls")));
        }
        if model.quantizer.is_some() && !is_transposed {
            keys =
                Arc::new(UInt8Array::from(transpose(keys.as_primitive::<UInt8Type>().values(), model.entry_bytes())));
        }
        Ok(Page { keys, addresses: addresses.values().clone() })
    }

    fn read_everything(&self) -> BoxStream<'_, Result<(usize, Page)>> {
        self.read_all((0..self.model().partitions()).collect(), false)
    }
}

/// For each byte of a code, what each of its values adds to the distance from `vector`.
fn lookup_tables(quantizer: &Quantizer, metric: Metric, vector: &[f32]) -> Vec<[f32; 256]> {
    let mut tables = vec![[0.0; 256]; quantizer.sub_vectors];
    for ((part, codewords), table) in quantizer.parts(vector).zip(&mut tables) {
        metric.measure(part, codewords, &mut table[..quantizer.codewords()]);
    }
    if quantizer.bits == 8 {
        return tables;
    }
    tables
        .as_chunks()
        .0
        .iter()
        .map(|[low, high]| std::array::from_fn(|byte| low[byte & 15] + high[byte >> 4]))
        .collect()
}

fn keep_nearest(nearest: &mut BinaryHeap<Neighbour>, query: &VectorQuery<'_>, distances: &[f32], addresses: &[u64]) {
    let bound = |nearest: &BinaryHeap<Neighbour>| {
        nearest.peek().filter(|_| nearest.len() == query.rows).map_or(f32::INFINITY, |it| it.distance)
    };
    let mut farthest = bound(nearest);
    for (&distance, &address) in distances.iter().zip(addresses) {
        if distance <= farthest && (query.admits)(address) {
            nearest.push(Neighbour { distance, address });
            if nearest.len() > query.rows {
                nearest.pop();
            }
            farthest = bound(nearest);
        }
    }
}

#[async_trait]
impl Segment for IvfSegment {
    fn key_type(&self) -> &DataType {
        &self.key_type
    }

    fn search(&self) -> Search<'_> {
        Search::Vectors(self)
    }

    async fn fragments(&self) -> Result<RoaringBitmap> {
        let (mut pages, mut fragments) = (self.read_everything(), RoaringBitmap::new());
        while let Some((_, page)) = pages.try_next().await? {
            fragments.extend(page.addresses.iter().copied().map(fragment_of));
        }
        Ok(fragments)
    }

    /// Nothing is trained or encoded again, so a search finds the same rows as before.
    async fn remap(&self, moves: &Moves, _: Chunks<'_>, files: &dyn Files) -> Result<()> {
        let (mut pages, mut writer) = (self.read_everything(), IvfWriter::new(self.model(), files)?);
        for rows in &self.stored.partitions {
            let mut entries = Entries::default();
            if let Some((_, Page { keys, addresses })) = if rows.is_empty() { None } else { pages.try_next().await? } {
                let (data, entry_bytes) = (keys.to_data(), self.model().entry_bytes());
                let stored = &data.buffers()[0][..addresses.len() * entry_bytes];
                let by_row = if self.model().is_quantized() { &transpose(stored, addresses.len()) } else { stored };
                for (address, entry) in addresses.iter().zip(by_row.chunks_exact(entry_bytes)) {
                    if let Some(address) = moves.translate(*address) {
                        entries.addresses.push(address);
                        entries.bytes.extend_from_slice(entry);
                    }
                }
            }
            writer.write(entries).await?;
        }
        writer.finish().await
    }
}
