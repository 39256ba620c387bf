//! Vectors as a column stores them, and as they are computed with.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type};
use half::f16;
use tiltyard_commit::{Error, Result};

use super::metric::{Metric, normalize};
use crate::unworkable;

/// The type of a vector's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Half,
    Single,
}

impl Element {
    /// With the dimension, if a column of this type holds vectors that we index.
    pub(crate) fn of(data_type: &DataType) -> Option<(Self, usize)> {
        let DataType::FixedSizeList(item, dimension @ 1..) = data_type else { return None };
        let element =
            [Self::Half, Self::Single].into_iter().find(|element| element.data_type() == *item.data_type())?;
        Some((element, *dimension as usize))
    }

    pub(super) fn data_type(self) -> DataType {
        if self == Self::Half { DataType::Float16 } else { DataType::Float32 }
    }

    pub(super) fn bytes(self) -> usize {
        if self == Self::Half { 2 } else { 4 }
    }

    pub(super) fn encode(self, numbers: &[f32], bytes: &mut Vec<u8>) {
        match self {
            // A residual can be beyond the range of the numbers that it comes from.
            Self::Half => {
                let within = numbers.iter().map(|number| f16::from_f32(*number).clamp(f16::MIN, f16::MAX));
                bytes.extend(within.flat_map(f16::to_le_bytes));
            }
            Self::Single => bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes())),
        }
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::Half => bytes.as_chunks().0.iter().map(|bits| f16::from_le_bytes(*bits).to_f32()).collect(),
            Self::Single => bytes.as_chunks().0.iter().map(|bits| f32::from_le_bytes(*bits)).collect(),
        }
    }

    /// The numbers as a file will have them.
    pub(super) fn round(self, numbers: &[f32]) -> Vec<f32> {
        let mut bytes = Vec::new();
        self.encode(numbers, &mut bytes);
        self.decode(&bytes)
    }
}

/// The vectors that can be indexed, one after the other, and the row of each. Those with a null, a NaN or an infinity
/// are left out. Under cosine so are those of zeros, and the rest get length 1.
pub(super) fn usable(column: &ArrayRef, metric: Metric) -> Result<(Vec<f32>, Vec<usize>)> {
    let lists = column.as_fixed_size_list_opt().ok_or_else(|| Error::internal("the column holds no vectors"))?;
    let (numbers, dimension) =
        (cast(lists.values(), &DataType::Float32).map_err(unworkable)?, lists.value_length() as usize);
    let (numbers, gaps) =
        (numbers.as_primitive::<Float32Type>(), numbers.nulls().filter(|nulls| nulls.null_count() > 0));
    let (mut vectors, mut rows) = (Vec::with_capacity(numbers.len()), Vec::with_capacity(lists.len()));
    for (row, vector) in numbers.values().chunks_exact(dimension).enumerate() {
        let is_whole =
            lists.is_valid(row) && gaps.is_none_or(|gaps| gaps.slice(row * dimension, dimension).null_count() == 0);
        if !is_whole || !vector.iter().fold(true, |all, number| all & number.is_finite()) {
            continue;
        }
        let start = vectors.len();
        vectors.extend_from_slice(vector);
        if metric == Metric::Cosine && !normalize(&mut vectors[start..]) {
            vectors.truncate(start);
        } else {
            rows.push(row);
        }
    }
    Ok((vectors, rows))
}
