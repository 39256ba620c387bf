//! Ranges of keys, in the order of a BTREE: null first, floats in IEEE total order.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use arrow::error::ArrowError;

/// A place in the order of keys, between two of them.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Cut<K> {
    Before(K),
    After(K),
    End,
}

/// Ranges of keys, ready to be compared with pages.
#[derive(Debug)]
pub struct Probe {
    keys: ArrayRef,
    ranges: Vec<Range<Cut<usize>>>,
}

impl Probe {
    /// `ranges` ascend and do not overlap. Each of their cuts holds a position in `keys`.
    pub fn new(keys: ArrayRef, ranges: Vec<Range<Cut<usize>>>) -> Self {
        Self { keys, ranges }
    }

    /// The keys that have the same bits as these, in any order. Each is searched for once, however often it is given.
    pub fn points(keys: ArrayRef) -> Result<Self, ArrowError> {
        let compare = comparator(&keys, &keys)?;
        let mut distinct: Vec<usize> = (0..keys.len()).collect();
        distinct.sort_unstable_by(|one, other| compare(*one, *other));
        distinct.dedup_by(|one, other| compare(*one, *other).is_eq());
        Ok(Self { ranges: distinct.into_iter().map(|key| Cut::Before(key)..Cut::After(key)).collect(), keys })
    }

    pub(crate) fn ranges(&self) -> &[Range<Cut<usize>>] {
        &self.ranges
    }

    /// Prepares to tell whether the probe has a key from the one in a row of `lowest` to that of `highest`.
    pub(crate) fn overlaps(&self, lowest: &ArrayRef, highest: &ArrayRef) -> Result<impl Fn(usize) -> bool, ArrowError> {
        let (lowest, highest) = (self.against(lowest)?, self.against(highest)?);
        Ok(move |row| {
            let first = self.ranges.partition_point(|range| !lowest.is_before(row, &range.end));
            self.ranges.get(first).is_some_and(|range| !highest.is_before(row, &range.start))
        })
    }

    /// Prepares to find this probe's cuts among the ascending values `sorted`.
    pub(crate) fn against(&self, sorted: &ArrayRef) -> Result<Ruler, ArrowError> {
        Ok(Ruler { len: sorted.len(), compare: comparator(sorted, &self.keys)? })
    }
}

/// Finds the cuts of a [`Probe`] in one sorted array.
pub(crate) struct Ruler {
    len: usize,
    compare: DynComparator,
}

impl Ruler {
    /// How many of the values lie before `cut`.
    pub(crate) fn position(&self, cut: &Cut<usize>) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.is_before(middle, cut) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    fn is_before(&self, row: usize, cut: &Cut<usize>) -> bool {
        match *cut {
            Cut::Before(key) => (self.compare)(row, key).is_lt(),
            Cut::After(key) => (self.compare)(row, key).is_le(),
            Cut::End => true,
        }
    }
}

/// Compares a position in `left` with one in `right`, in the order of a BTREE.
pub(crate) fn comparator(left: &dyn Array, right: &dyn Array) -> Result<DynComparator, ArrowError> {
    make_comparator(left, right, SortOptions { descending: false, nulls_first: true })
}
