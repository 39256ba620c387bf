//! Exact nearest-neighbour search, by comparing the query with every vector.

use std::fmt;
use std::str::FromStr;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type};
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};

use super::plan::{Morsel, Plan};
use crate::fragment::address;
use crate::sql::ColumnPath;

/// How far apart two vectors are. The values are those that Lance reports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The square of the Euclidean distance.
    #[default]
    L2,
    /// One minus the cosine of the angle between them.
    Cosine,
    /// One minus their dot product.
    Dot,
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::L2 => "l2",
            Self::Cosine => "cosine",
            Self::Dot => "dot",
        })
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::L2, Self::Cosine, Self::Dot].into_iter().find(|m| m.to_string().eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::invalid_input(format!("unknown metric {name:?}; use l2, cosine or dot")))
    }
}

/// A row's distance from the query, and its address.
pub(super) type Neighbour = (f64, u64);

pub(super) struct Search {
    column: ColumnPath,
    query: Vec<f64>,
    query_norm: f64,
    metric: Metric,
    limit: usize,
    /// The column's type as fixed-size lists of 32 or 64-bit floats.
    compared_as: DataType,
}

impl Search {
    pub(super) fn new(column: ColumnPath, query: &[f32], metric: Metric, limit: usize) -> Result<Self> {
        let invalid = |fault: String| Err(Error::invalid_input(format!("cannot search column `{column}`: {fault}")));
        let item = match column.data_type() {
            DataType::FixedSizeList(_, size) if usize::try_from(*size) != Ok(query.len()) => {
                return invalid(format!("its vectors have {size} numbers, but the query has {}", query.len()));
            }
            DataType::FixedSizeList(item, _) | DataType::List(item) | DataType::LargeList(item)
                if item.data_type().is_numeric() =>
            {
                if matches!(item.data_type(), DataType::Float16 | DataType::Float32) {
                    DataType::Float32
                } else {
                    DataType::Float64
                }
            }
            other => return invalid(format!("it holds {other}, not lists of numbers")),
        };
        let size = match i32::try_from(query.len()) {
            Ok(size @ 1..) if query.iter().all(|number| number.is_finite()) => size,
            _ => return invalid("the query must be one or more finite numbers".into()),
        };
        let query: Vec<f64> = query.iter().copied().map(f64::from).collect();
        let query_norm = sum(&query, &query, |a, b| a * b).sqrt();
        if metric == Metric::Cosine && query_norm == 0.0 {
            return invalid("a query of zeros has no direction".into());
        }
        let compared_as = DataType::FixedSizeList(Field::new_list_field(item, true).into(), size);
        Ok(Self { column, query, query_norm, metric, limit, compared_as })
    }

    /// The nearest rows of `plan`, nearest first. Ties go to the earlier row.
    pub(super) async fn run(self, plan: Plan) -> Result<Vec<Neighbour>> {
        let limit = self.limit;
        // A null list becomes a vector of the query's length too.
        let plan = plan.widening_to(super::fixed_width(&self.compared_as).unwrap_or(0));
        let mut found = plan.columns([self.column.root()])?.map(move |morsel| self.nearest_in(&morsel));
        let mut nearest = Vec::new();
        while let Some(more) = found.try_next().await? {
            nearest.extend(more);
            keep_nearest(&mut nearest, limit);
        }
        nearest.sort_by(closer);
        Ok(nearest)
    }

    fn nearest_in(&self, morsel: &Morsel) -> Result<Vec<Neighbour>> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let vectors =
            cast_with_options(&self.column.extract(&morsel.batch)?, &self.compared_as, &strict).map_err(|cause| {
                Error::invalid_input(format!(
                    "column `{}` has a vector of another length than the query: {cause}",
                    self.column
                ))
            })?;
        let vectors = vectors.as_fixed_size_list();
        let distances = match vectors.value_type() {
            DataType::Float32 => self.distances::<Float32Type>(vectors.values()),
            _ => self.distances::<Float64Type>(vectors.values()),
        };
        let is_whole = |row: usize| {
            let size = self.query.len();
            let gaps = vectors.values().nulls().filter(|nulls| nulls.null_count() > 0);
            vectors.is_valid(row) && gaps.is_none_or(|gaps| gaps.slice(row * size, size).null_count() == 0)
        };
        let rows = distances.into_iter().zip(morsel.offsets.offsets()).enumerate();
        let mut nearest = rows
            .filter(|(row, (distance, _))| !distance.is_nan() && is_whole(*row))
            .map(|(_, (distance, offset))| (distance, address(morsel.fragment, offset)))
            .collect();
        keep_nearest(&mut nearest, self.limit);
        Ok(nearest)
    }

    fn distances<T: ArrowPrimitiveType<Native: Into<f64>>>(&self, numbers: &ArrayRef) -> Vec<f64> {
        let distance = |vector: &[T::Native]| match self.metric {
            Metric::L2 => sum(vector, &self.query, |a, b| (a - b) * (a - b)),
            Metric::Dot => 1.0 - sum(vector, &self.query, |a, b| a * b),
            Metric::Cosine => {
                let norms = sum(vector, &self.query, |a, _| a * a).sqrt() * self.query_norm;
                1.0 - sum(vector, &self.query, |a, b| a * b) / norms
            }
        };
        numbers.as_primitive::<T>().values().chunks_exact(self.query.len()).map(distance).collect()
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

fn closer(a: &Neighbour, b: &Neighbour) -> std::cmp::Ordering {
    a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
}

fn keep_nearest(neighbours: &mut Vec<Neighbour>, limit: usize) {
    if neighbours.len() > limit {
        neighbours.select_nth_unstable_by(limit, closer);
        neighbours.truncate(limit);
    }
}
