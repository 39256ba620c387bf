//! Sets of keys, as ranges in the order of a BTREE: null first, floats in IEEE total order.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
pub(super) use tiltyard_index::Cut;
use tiltyard_index::Probe;

use crate::sql::{Comparison, Key};

/// Keys of one type are totally ordered, and a [`KeySet`] holds one type.
trait Order {
    fn order(&self, other: &Self) -> Ordering;
}

impl Order for Cut<Key> {
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::End, Self::End) => Ordering::Equal,
            (Self::End, _) => Ordering::Greater,
            (_, Self::End) => Ordering::Less,
            (Self::Before(left) | Self::After(left), Self::Before(right) | Self::After(right)) => {
                let is_after = |cut: &Self| matches!(cut, Self::After(_));
                left.order(right).then(is_after(self).cmp(&is_after(other)))
            }
        }
    }
}

/// Ascending ranges that neither overlap nor are empty.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeySet(Vec<Range<Cut<Key>>>);

impl KeySet {
    /// The union of `ranges`.
    pub(super) fn new(ranges: impl IntoIterator<Item = Range<Cut<Key>>>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| range.start.order(&range.end).is_lt()).collect();
        ranges.sort_by(|left, right| left.start.order(&right.start));
        ranges.dedup_by(|next, last| {
            let touches = next.start.order(&last.end).is_le();
            if touches && next.end.order(&last.end).is_gt() {
                std::mem::swap(&mut last.end, &mut next.end);
            }
            touches
        });
        Self(ranges)
    }

    /// The keys that equal one of `keys` in SQL, where nothing equals null.
    pub(super) fn equal_to(keys: impl IntoIterator<Item = Key>) -> Self {
        let ranges = keys.into_iter().flat_map(|key| match key {
            Key::Null => [None, None],
            Key::Float(value) if value.is_nan() => nans().map(Some),
            key => [Some(span(&key)), None],
        });
        Self::new(ranges.flatten())
    }

    /// The keys for which `comparison` with `key` holds in SQL, where NaNs of both signs are the greatest floats.
    pub(super) fn compared(comparison: Comparison, key: &Key) -> Self {
        let is_float = matches!(key, Key::Float(_));
        let [low_nans, high_nans] = nans();
        let first = if is_float { low_nans.end.clone() } else { Cut::After(Key::Null) };
        let (below, above) = match key {
            Key::Float(value) if value.is_nan() => (vec![first..high_nans.start], Vec::new()),
            _ => (
                vec![first..span(key).start],
                [span(key).end..Cut::End].into_iter().chain(is_float.then_some(low_nans)).collect(),
            ),
        };
        let parts = [
            (Ordering::Less, Self::new(below)),
            (Ordering::Equal, Self::equal_to([key.clone()])),
            (Ordering::Greater, Self::new(above)),
        ];
        Self::union(parts.into_iter().filter(|(order, _)| comparison.holds(*order)).map(|(_, keys)| keys))
    }

    pub(super) fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        Self::new(sets.into_iter().flat_map(|set| set.0))
    }

    pub(super) fn intersection(self, other: Self) -> Self {
        let (mut left, mut right) = (self.0.iter().peekable(), other.0.iter().peekable());
        let mut common = Vec::new();
        while let (Some(&a), Some(&b)) = (left.peek(), right.peek()) {
            let start = if a.start.order(&b.start).is_gt() { &a.start } else { &b.start };
            let ends_first = if a.end.order(&b.end).is_lt() { &mut left } else { &mut right };
            common.extend(ends_first.next().map(|range| start.clone()..range.end.clone()));
        }
        Self::new(common)
    }
}

/// Where the keys lie that equal `key`, which is not NaN.
fn span(key: &Key) -> Range<Cut<Key>> {
    match key {
        Key::Float(0.0) => Cut::Before(Key::Float(-0.0))..Cut::After(Key::Float(0.0)),
        key => Cut::Before(key.clone())..Cut::After(key.clone()),
    }
}

/// Where the NaNs lie: those with their sign bit set, and the others.
fn nans() -> [Range<Cut<Key>>; 2] {
    [Cut::After(Key::Null)..Cut::Before(Key::Float(f64::NEG_INFINITY)), Cut::After(Key::Float(f64::INFINITY))..Cut::End]
}

/// The set, ready to be compared with keys of this type.
pub(super) fn probe<'a>(set: &'a KeySet, key_type: &DataType) -> Result<Probe, ArrowError> {
    let mut keys = Vec::new();
    let mut intern = |cut: &'a Cut<Key>| {
        let position = keys.len();
        let (cut, key) = match cut {
            Cut::Before(key) => (Cut::Before(position), key),
            Cut::After(key) => (Cut::After(position), key),
            Cut::End => return Cut::End,
        };
        keys.push(key);
        cut
    };
    let ranges = set.0.iter().map(|range| intern(&range.start)..intern(&range.end)).collect();
    Ok(Probe::new(Key::array(&keys, key_type).map_err(ArrowError::CastError)?, ranges))
}

/// The keys that equal these in SQL.
pub(super) fn probe_for(keys: ArrayRef) -> Result<Probe, ArrowError> {
    if !keys.data_type().is_floating() {
        return Probe::points(keys);
    }
    let floats = cast(&keys, &DataType::Float64)?;
    probe(&KeySet::equal_to(floats.as_primitive::<Float64Type>().iter().flatten().map(Key::Float)), keys.data_type())
}
