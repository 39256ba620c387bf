//! Sets of keys, as ranges in the order of a BTREE: null first, floats in IEEE total order.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;

use crate::sql::{Comparison, Key};

/// A place in the order of keys, between two of them.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cut<K> {
    Before(K),
    After(K),
    End,
}

impl Cut<Key> {
    /// Keys of one type are totally ordered, and a [`KeySet`] holds one type.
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

/// Ranges of keys, ready to be compared with pages.
pub(super) struct Probe {
    keys: ArrayRef,
    /// Each cut holds a position in `keys`.
    ranges: Vec<Range<Cut<usize>>>,
}

impl Probe {
    pub(super) fn new<'a>(set: &'a KeySet, key_type: &DataType) -> Result<Self, ArrowError> {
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
        Ok(Self { keys: Key::array(&keys, key_type).map_err(ArrowError::CastError)?, ranges })
    }

    /// The keys that equal these, in any order. Each is searched for once, however often it is given.
    pub(super) fn points(keys: ArrayRef) -> Result<Self, ArrowError> {
        if keys.data_type().is_floating() {
            let floats = cast(&keys, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().iter().flatten().map(Key::Float);
            return Self::new(&KeySet::equal_to(floats), keys.data_type());
        }
        let compare = comparator(&keys, &keys)?;
        let mut distinct: Vec<usize> = (0..keys.len()).collect();
        distinct.sort_unstable_by(|one, other| compare(*one, *other));
        distinct.dedup_by(|one, other| compare(*one, *other).is_eq());
        Ok(Self { ranges: distinct.into_iter().map(|key| Cut::Before(key)..Cut::After(key)).collect(), keys })
    }

    pub(super) fn ranges(&self) -> &[Range<Cut<usize>>] {
        &self.ranges
    }

    /// Prepares to find this probe's cuts among the ascending values `sorted`.
    pub(super) fn against(&self, sorted: &ArrayRef) -> Result<Ruler, ArrowError> {
        Ok(Ruler { len: sorted.len(), compare: comparator(sorted, &self.keys)? })
    }
}

/// Finds the cuts of a [`Probe`] in one sorted array.
pub(super) struct Ruler {
    len: usize,
    compare: DynComparator,
}

impl Ruler {
    /// How many of the values lie before `cut`.
    pub(super) fn position(&self, cut: &Cut<usize>) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            let is_before = match *cut {
                Cut::Before(key) => (self.compare)(middle, key).is_lt(),
                Cut::After(key) => (self.compare)(middle, key).is_le(),
                Cut::End => true,
            };
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}

/// Compares a position in `left` with one in `right`, in the order of a BTREE.
pub(super) fn comparator(left: &dyn Array, right: &dyn Array) -> Result<DynComparator, ArrowError> {
    make_comparator(left, right, SortOptions { descending: false, nulls_first: true })
}
