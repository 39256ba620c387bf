//! Distances in double precision, which are the ones that a search reports.

use crate::Metric;

/// A vector to compare others with.
#[derive(Debug)]
pub struct ExactQuery {
    numbers: Vec<f64>,
    norm: f64,
    metric: Metric,
}

impl ExactQuery {
    /// Prepares the comparisons.
    pub fn new(vector: &[f32], metric: Metric) -> Self {
        let numbers: Vec<f64> = vector.iter().copied().map(f64::from).collect();
        Self { norm: sum(&numbers, &numbers, |a, b| a * b).sqrt(), numbers, metric }
    }

    /// How many numbers it has.
    pub fn dimension(&self) -> usize {
        self.numbers.len()
    }

    /// How far a vector of that dimension is from it.
    pub fn distance<T: Copy + Into<f64>>(&self, vector: &[T]) -> f64 {
        match self.metric {
            Metric::L2 => sum(vector, &self.numbers, |a, b| (a - b) * (a - b)),
            Metric::Dot => 1.0 - sum(vector, &self.numbers, |a, b| a * b),
            Metric::Cosine => {
                let norms = sum(vector, &self.numbers, |a, _| a * a).sqrt() * self.norm;
                1.0 - sum(vector, &self.numbers, |a, b| a * b) / norms
            }
        }
    }
}

/// Adds up `term` over pairs of numbers, in eight running sums so that it compiles to vector instructions.
fn sum<T: Copy + Into<f64>>(vector: &[T], query: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((vector, vector_rest), (query, query_rest)) = (vector.as_chunks::<8>(), query.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (vector, query) in vector.iter().zip(query) {
        sums = std::array::from_fn(|lane| sums[lane] + term(vector[lane].into(), query[lane]));
    }
    sums.into_iter().chain(vector_rest.iter().zip(query_rest).map(|(a, b)| term((*a).into(), *b))).sum()
}
