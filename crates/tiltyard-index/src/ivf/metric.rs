//! Distances between vectors.

use std::fmt;
use std::str::FromStr;

use lance_linalg::distance::{dot_distance_batch_into, l2_distance_batch_into};
use tiltyard_commit::{Error, Result};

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

impl Metric {
    /// Fills `distances` with one for each of `targets`. Under cosine all have length 1, and so are compared by L2.
    pub(super) fn measure(self, vector: &[f32], targets: &[f32], distances: &mut [f32]) {
        match self {
            Self::L2 | Self::Cosine => l2_distance_batch_into(vector, targets, vector.len(), distances),
            Self::Dot => dot_distance_batch_into(vector, targets, vector.len(), distances),
        }
    }

    /// The position of the nearest of `targets`. `distances` has room for one each.
    pub(super) fn nearest(self, vector: &[f32], targets: &[f32], distances: &mut [f32]) -> usize {
        self.measure(vector, targets, distances);
        position_of_least(distances)
    }
}

/// In two passes over eight lanes, which compile to vector instructions.
fn position_of_least(numbers: &[f32]) -> usize {
    let lesser = |one: f32, other: f32| if other < one { other } else { one };
    let (groups, rest) = numbers.as_chunks::<8>();
    let lanes = groups
        .iter()
        .fold([f32::INFINITY; 8], |least, group| std::array::from_fn(|lane| lesser(least[lane], group[lane])));
    let least = lanes.into_iter().chain(rest.iter().copied()).fold(f32::INFINITY, lesser);
    let before =
        groups.iter().take_while(|group| !group.iter().fold(false, |has, number| has | (*number == least))).count() * 8;
    numbers[before..].iter().position(|number| *number == least).map_or(0, |position| before + position)
}

/// Scales a vector to length 1, and tells whether it has a direction.
pub(super) fn normalize(vector: &mut [f32]) -> bool {
    let length = vector.iter().map(|number| f64::from(*number).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 {
        vector.iter_mut().for_each(|number| *number = (f64::from(*number) / length) as f32);
    }
    length > 0.0
}
