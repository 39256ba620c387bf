//! Exact nearest-neighbour search, by comparing the query with every vector.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type};
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};
use tiltyard_index::{ExactQuery, Metric};

use super::plan::{Morsel, Plan};
use crate::fragment::address;
use crate::sql::ColumnPath;

/// A row's distance from the query, and its address.
pub(super) type Neighbour = (f64, u64);

pub(super) struct Search {
    column: ColumnPath,
    query: ExactQuery,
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
        if metric == Metric::Cosine && query.iter().all(|number| *number == 0.0) {
            return invalid("a query of zeros has no direction".into());
        }
        let compared_as = DataType::FixedSizeList(Field::new_list_field(item, true).into(), size);
        Ok(Self { column, query: ExactQuery::new(query, metric), limit, compared_as })
    }

    /// The nearest rows of `plans`, nearest first. Ties go to the earlier row.
    pub(super) async fn run(self, plans: Vec<Plan>) -> Result<Vec<Neighbour>> {
        let (this, mut nearest) = (Arc::new(self), Vec::new());
        for plan in plans {
            // A null list becomes a vector of the query's length too.
            let (plan, search) = (plan.widening_to(super::fixed_width(&this.compared_as).unwrap_or(0)), this.clone());
            let mut found = plan.columns([this.column.root()])?.map(move |morsel| search.nearest_in(&morsel));
            while let Some(more) = found.try_next().await? {
                nearest.extend(more);
                keep_nearest(&mut nearest, this.limit);
            }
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
            let size = self.query.dimension();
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
        let distance = |vector| self.query.distance(vector);
        numbers.as_primitive::<T>().values().chunks_exact(self.query.dimension()).map(distance).collect()
    }
}

pub(super) fn closer(a: &Neighbour, b: &Neighbour) -> std::cmp::Ordering {
    a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
}

pub(super) fn keep_nearest(neighbours: &mut Vec<Neighbour>, limit: usize) {
    if neighbours.len() > limit {
        neighbours.select_nth_unstable_by(limit, closer);
        neighbours.truncate(limit);
    }
}
