//! From a sample of a column to a model.

use arrow::datatypes::DataType;
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tiltyard_commit::{Error, Result};

use super::element::usable;
use super::kmeans::{Points, in_parallel};
use super::metric::normalize;
use super::model::{Ivf, Quantizer};
use super::{Element, Metric, blocking};
use crate::Chunks;

const SAMPLES_PER_PARTITION: usize = 96;
const QUANTIZER_SAMPLES: usize = 32 << 10;
const MAX_SAMPLE_BYTES: usize = 256 << 20;
const CODEWORDS: usize = 256;

/// What a vector index is asked to be. What is left open follows from the column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Training {
    /// The default is L2.
    pub metric: Option<Metric>,
    /// IVF_PQ, and not IVF_FLAT.
    pub is_quantized: bool,
    /// The default is the square root of the number of rows.
    pub partitions: Option<usize>,
    /// The default makes each of 8 numbers or more, or of 2 or more in a short vector.
    pub sub_vectors: Option<usize>,
}

impl Training {
    /// Whether `model` is as asked.
    pub fn is_met_by(&self, model: &Ivf) -> bool {
        let sub_vectors = model.quantizer.as_ref().map(|quantizer| quantizer.sub_vectors);
        self.metric.is_none_or(|metric| metric == model.metric)
            && self.is_quantized == sub_vectors.is_some()
            && self.partitions.is_none_or(|partitions| partitions == model.partitions())
            && self.sub_vectors.is_none_or(|wanted| Some(wanted) == sub_vectors)
    }

    /// The ascending positions of the rows to train on, among `rows`. They are always the same.
    pub fn sample(&self, key_type: &DataType, rows: usize) -> Result<Vec<usize>> {
        let count = self.sample_size(self.check(key_type)?.1, rows).min(rows);
        let mut positions = rand::seq::index::sample(&mut StdRng::seed_from_u64(0), rows, count).into_vec();
        positions.sort_unstable();
        Ok(positions)
    }

    /// Trains on `sample`. If most of that is null, it draws from `all` instead.
    pub async fn train(self, key_type: &DataType, rows: usize, sample: Chunks<'_>, all: Chunks<'_>) -> Result<Ivf> {
        let (element, dimension) = self.check(key_type)?;
        let (metric, wanted) = (self.metric.unwrap_or_default(), self.sample_size(dimension, rows));
        let mut numbers = gather(sample, metric, dimension, wanted).await?;
        if rows > wanted && numbers.len() / dimension < (wanted / 2).max(self.partitions.unwrap_or(0)) {
            numbers = gather(all, metric, dimension, wanted).await?;
        }
        let found = numbers.len() / dimension;
        let partitions = self.partitions.unwrap_or(rows.isqrt().min(found / 8).max(1));
        if found < partitions {
            return Err(Error::invalid_input(format!(
                "the column has {found} vectors to train on, which is too few for {partitions} partitions"
            )));
        }
        let sub_vectors = self.is_quantized.then(|| self.sub_vectors.unwrap_or_else(|| default_sub_vectors(dimension)));
        blocking(move || {
            let mut model = Ivf { metric, element, dimension, centroids: Vec::new(), quantizer: None };
            model.centroids = element.round(&centroids(&numbers, &model, partitions));
            model.quantizer = sub_vectors.map(|sub_vectors| quantizer(&numbers, &model, sub_vectors));
            model
        })
        .await
    }

    fn check(&self, key_type: &DataType) -> Result<(Element, usize)> {
        let (element, dimension) =
            Element::of(key_type).ok_or_else(|| Error::internal("the column holds no vectors"))?;
        let most = MAX_SAMPLE_BYTES / 4 / dimension;
        let fault = match (self.partitions, self.sub_vectors) {
            (Some(partitions), _) if !(1..=most).contains(&partitions) => {
                format!("an index on vectors of {dimension} numbers has 1 to {most} partitions, not {partitions}")
            }
            (_, Some(_)) if !self.is_quantized => "only IVF_PQ has sub-vectors".to_owned(),
            (_, Some(parts)) if !dimension.is_multiple_of(parts) => {
                format!("vectors of {dimension} numbers cannot be cut into {parts} equal sub-vectors")
            }
            _ => return Ok((element, dimension)),
        };
        Err(Error::invalid_input(fault))
    }

    fn sample_size(&self, dimension: usize, rows: usize) -> usize {
        let for_centroids = self.partitions.unwrap_or(rows.isqrt()) * SAMPLES_PER_PARTITION;
        for_centroids.max(QUANTIZER_SAMPLES).min((MAX_SAMPLE_BYTES / 4 / dimension).max(1))
    }
}

/// Up to `most` vectors. Each usable one has the same chance.
async fn gather(mut rows: Chunks<'_>, metric: Metric, dimension: usize, most: usize) -> Result<Vec<f32>> {
    let (mut numbers, mut seen, mut dice) = (Vec::new(), 0, StdRng::seed_from_u64(0));
    while let Some(chunk) = rows.try_next().await? {
        for vector in usable(&chunk.keys, metric)?.0.chunks_exact(dimension) {
            seen += 1;
            if seen <= most {
                numbers.extend_from_slice(vector);
            } else if let Some(kept) = numbers.chunks_exact_mut(dimension).nth(dice.random_range(0..seen)) {
                kept.copy_from_slice(vector);
            }
        }
    }
    Ok(numbers)
}

fn default_sub_vectors(dimension: usize) -> usize {
    let shortest = if dimension >= 64 { 8 } else { 2 };
    (1..=dimension / shortest)
        .rev()
        .find(|parts| dimension.is_multiple_of(*parts))
        .filter(|parts| *parts > 1)
        .unwrap_or(dimension)
}

fn centroids(numbers: &[f32], model: &Ivf, count: usize) -> Vec<f32> {
    let dimension = model.dimension;
    if model.metric != Metric::Dot {
        return Points { numbers, dimension, is_parallel: true }.centroids(count);
    }
    // Partitions go by direction alone. A longer centroid would draw every vector.
    let directions = |mut numbers: Vec<f32>| {
        numbers.chunks_exact_mut(dimension).for_each(|vector| _ = normalize(vector));
        numbers
    };
    directions(Points { numbers: &directions(numbers.to_vec()), dimension, is_parallel: true }.centroids(count))
}

fn quantizer(numbers: &[f32], model: &Ivf, sub_vectors: usize) -> Quantizer {
    let (dimension, found) = (model.dimension, numbers.len() / model.dimension);
    let count = found.min(QUANTIZER_SAMPLES);
    let spread = (0..count).flat_map(|position| &numbers[position * found / count * dimension..][..dimension]);
    let mut encoded: Vec<f32> = spread.copied().collect();
    if model.encodes_residuals() {
        let partitions = Points { numbers: &encoded, dimension, is_parallel: true }.assign(&model.centroids);
        encoded
            .chunks_exact_mut(dimension)
            .zip(partitions)
            .for_each(|(vector, partition)| model.subtract_centroid(vector, partition));
    }
    let width = dimension / sub_vectors;
    let codebook = in_parallel(sub_vectors, |part| {
        let numbers = Vec::from_iter(
            encoded.chunks_exact(dimension).flat_map(|vector| &vector[part * width..][..width]).copied(),
        );
        Points { numbers: &numbers, dimension: width, is_parallel: false }.centroids(CODEWORDS)
    });
    Quantizer { sub_vectors, bits: 8, codebook: model.element.round(&codebook.concat()) }
}
