//! A trained model, and how it turns vectors into entries.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use futures::TryStreamExt;
use prost::Message;
use tiltyard_commit::{Error, Result};

use super::element::usable;
use super::layout::{self, IvfWriter};
use super::shuffle::{Entries, Shuffle};
use super::{Element, Metric, blocking};
use crate::{Chunk, Chunks, Files, Format, Kind, Resources, cores};

/// The centroids of a vector index's partitions, and for IVF_PQ its codebook.
#[derive(Clone, PartialEq)]
pub struct Ivf {
    pub(super) metric: Metric,
    pub(super) element: Element,
    pub(super) dimension: usize,
    pub(super) centroids: Vec<f32>,
    pub(super) quantizer: Option<Quantizer>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Quantizer {
    pub(super) sub_vectors: usize,
    /// Of a code: 8, or 4, of which the first of two has the low half of a byte.
    pub(super) bits: usize,
    /// For each sub-vector, all its codewords.
    pub(super) codebook: Vec<f32>,
}

impl Quantizer {
    pub(super) fn codewords(&self) -> usize {
        1 << self.bits
    }

    /// Each part of `vector`, with its codewords.
    pub(super) fn parts<'a>(&'a self, vector: &'a [f32]) -> impl Iterator<Item = (&'a [f32], &'a [f32])> {
        let width = vector.len() / self.sub_vectors;
        vector.chunks_exact(width).zip(self.codebook.chunks_exact(width * self.codewords()))
    }
}

#[derive(Message)]
struct Wire {
    #[prost(string, tag = "1")]
    metric: String,
    #[prost(bool, tag = "2")]
    is_half: bool,
    #[prost(float, repeated, tag = "3")]
    centroids: Vec<f32>,
    #[prost(float, repeated, tag = "4")]
    codebook: Vec<f32>,
    #[prost(uint32, tag = "5")]
    sub_vectors: u32,
    #[prost(uint32, tag = "6")]
    bits: u32,
    /// Last, so that bytes cut short at any point lack it.
    #[prost(uint32, tag = "15")]
    dimension: u32,
}

impl Ivf {
    /// How it measures distance.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// Whether its distances are only estimates.
    pub fn is_quantized(&self) -> bool {
        self.quantizer.is_some()
    }

    /// The number of centroids.
    pub fn partitions(&self) -> usize {
        self.centroids.len() / self.dimension
    }

    /// Whether segments of the two can be searched as one index. Their centroids and codewords may differ.
    pub fn goes_with(&self, other: &Self) -> bool {
        let shape = |model: &Self| (model.metric, model.quantizer.as_ref().map(|it| (it.sub_vectors, it.bits)));
        shape(self) == shape(other)
    }

    /// Whether it was trained on a column of this type.
    pub fn fits(&self, key_type: &DataType) -> bool {
        Element::of(key_type) == Some((self.element, self.dimension))
    }

    /// The model as bytes, which later releases of Tiltyard read too.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { metric, element, dimension, centroids, quantizer } = self.clone();
        let (sub_vectors, bits, codebook) =
            quantizer.map(|it| (it.sub_vectors as u32, it.bits as u32, it.codebook)).unwrap_or_default();
        let (metric, is_half, dimension) = (metric.to_string(), element == Element::Half, dimension as u32);
        Wire { metric, is_half, centroids, codebook, sub_vectors, bits, dimension }.encode_to_vec()
    }

    /// The reverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let decode = || {
            let Wire { metric, is_half, centroids, codebook, sub_vectors, bits, dimension } =
                Wire::decode(bytes).ok()?;
            let quantizer = (sub_vectors > 0).then_some(Quantizer {
                sub_vectors: sub_vectors as usize,
                bits: bits as usize,
                codebook,
            });
            let element = if is_half { Element::Half } else { Element::Single };
            Self { metric: metric.parse().ok()?, element, dimension: dimension as usize, centroids, quantizer }
                .checked()
        };
        decode().ok_or_else(|| Error::invalid_input("these bytes are not the model of a vector index"))
    }

    /// Itself, if the sizes of its parts agree.
    pub(super) fn checked(self) -> Option<Self> {
        let is_sound = |Quantizer { sub_vectors, bits, codebook }: &Quantizer| {
            (*bits == 8 || *bits == 4 && sub_vectors.is_multiple_of(2))
                && self.dimension.is_multiple_of(*sub_vectors)
                && codebook.len() == self.dimension << bits
        };
        let has_centroids = !self.centroids.is_empty() && self.centroids.len().is_multiple_of(self.dimension);
        (has_centroids && self.quantizer.as_ref().is_none_or(is_sound)).then_some(self)
    }

    /// The bytes that stand for one vector.
    pub(super) fn entry_bytes(&self) -> usize {
        self.quantizer.as_ref().map_or(self.dimension * self.element.bytes(), |it| it.sub_vectors * it.bits / 8)
    }

    pub(super) fn encodes_residuals(&self) -> bool {
        self.metric != Metric::Dot
    }

    pub(super) fn subtract_centroid(&self, vector: &mut [f32], partition: usize) {
        vector
            .iter_mut()
            .zip(&self.centroids[partition * self.dimension..])
            .for_each(|(number, centre)| *number -= centre);
    }

    fn encode(&self, Chunk { keys, addresses }: Chunk) -> Result<(Vec<usize>, Entries)> {
        let (mut vectors, rows) = usable(&keys, self.metric)?;
        let mut entries =
            Entries { addresses: rows.iter().map(|row| addresses.value(*row)).collect(), bytes: Vec::new() };
        let mut distances = vec![0.0; self.partitions()];
        let nearest = |vector| self.metric.nearest(vector, &self.centroids, &mut distances);
        let partitions: Vec<usize> = vectors.chunks_exact(self.dimension).map(nearest).collect();
        let Some(quantizer) = &self.quantizer else {
            self.element.encode(&vectors, &mut entries.bytes);
            return Ok((partitions, entries));
        };
        if self.encodes_residuals() {
            let residuals = vectors.chunks_exact_mut(self.dimension).zip(&partitions);
            residuals.for_each(|(vector, partition)| self.subtract_centroid(vector, *partition));
        }
        // One sub-vector at a time, so that its codewords stay in the processor's cache.
        let (width, entry_bytes) = (self.dimension / quantizer.sub_vectors, self.entry_bytes());
        let mut distances = vec![0.0; quantizer.codewords()];
        entries.bytes.resize(partitions.len() * entry_bytes, 0);
        for (part, codewords) in quantizer.codebook.chunks_exact(width * quantizer.codewords()).enumerate() {
            let (byte, shift) = (part * quantizer.bits / 8, part * quantizer.bits % 8);
            for (vector, entry) in vectors.chunks_exact(self.dimension).zip(entries.bytes.chunks_exact_mut(entry_bytes))
            {
                entry[byte] |=
                    (Metric::L2.nearest(&vector[part * width..][..width], codewords, &mut distances) as u8) << shift;
            }
        }
        Ok((partitions, entries))
    }
}

#[async_trait]
impl Kind for Ivf {
    fn format(&self) -> Format {
        Format { type_url: "/lance.index.pb.VectorIndexDetails", details: layout::details(self), version: 1 }
    }

    async fn write(&self, _: &DataType, rows: Chunks<'_>, files: &dyn Files, resources: &Resources) -> Result<()> {
        let model = Arc::new(self.clone());
        let encode = |chunk| {
            let model = model.clone();
            async move { blocking(move || model.encode(chunk)).await? }
        };
        let (mut encoded, mut shuffle) = (rows.map_ok(encode).try_buffered(cores() + 1), Shuffle::new(self, resources));
        while let Some((partitions, entries)) = encoded.try_next().await? {
            shuffle.add(&partitions, &entries).await?;
        }
        let mut writer = IvfWriter::new(self, files)?;
        for partition in 0..self.partitions() {
            writer.write(shuffle.take(partition).await?).await?;
        }
        writer.finish().await
    }
}

impl fmt::Debug for Ivf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ivf")
            .field("metric", &self.metric)
            .field("partitions", &self.partitions())
            .field("sub_vectors", &self.quantizer.as_ref().map(|quantizer| quantizer.sub_vectors))
            .finish_non_exhaustive()
    }
}
