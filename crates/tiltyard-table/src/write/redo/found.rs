//! The rows of the table that a change acts on.

use roaring::{RoaringBitmap, RoaringTreemap};

use super::Delta;
use crate::fragment::address;

/// Rows, numbered from 0 in the order in which they were found.
#[derive(Default)]
pub(in crate::write) struct Found {
    /// Fragment ids, each with offsets.
    runs: Vec<(u32, RoaringBitmap)>,
}

impl Found {
    /// Adds rows in ascending order, which follow any that this fragment has had.
    pub(in crate::write) fn extend(&mut self, fragment: u32, offsets: impl Iterator<Item = u32>) {
        match self.runs.last_mut() {
            Some((last, run)) if *last == fragment => run.extend(offsets),
            _ => self.runs.extend(Some((fragment, offsets.collect::<RoaringBitmap>())).filter(|run| !run.1.is_empty())),
        }
    }

    pub(in crate::write) fn len(&self) -> u64 {
        self.runs.iter().map(|(_, offsets)| offsets.len()).sum()
    }

    pub(in crate::write) fn by_fragment(&self) -> impl Iterator<Item = (u32, &RoaringBitmap)> {
        self.runs.iter().map(|(fragment, offsets)| (*fragment, offsets))
    }

    pub(in crate::write) fn addresses(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().flat_map(|(fragment, offsets)| offsets.iter().map(|offset| address(*fragment, offset)))
    }

    /// Those for which `is_wanted`, which has an item for each, is true.
    pub(in crate::write) fn only(&self, mut is_wanted: impl Iterator<Item = bool>) -> Self {
        let mut chosen = Self::default();
        for (fragment, offsets) in self.by_fragment() {
            chosen.extend(fragment, offsets.iter().filter(|_| is_wanted.next() == Some(true)));
        }
        chosen
    }

    /// Drops the rows that are gone or have to be looked at again, and returns the numbers that they had.
    pub(in crate::write) fn follow(&mut self, delta: &Delta) -> RoaringTreemap {
        let (mut lost, mut next) = (RoaringTreemap::new(), 0);
        self.runs.retain_mut(|(fragment, offsets)| {
            let numbers = next..next + offsets.len();
            next = numbers.end;
            let Some(carried) = delta.carried.get(&u64::from(*fragment)) else {
                lost.insert_range(numbers);
                return false;
            };
            let deleted = &*offsets & &carried.newly_deleted;
            lost.extend(deleted.iter().map(|offset| numbers.start + offsets.rank(offset) - 1));
            *offsets -= deleted;
            *fragment = carried.id;
            !offsets.is_empty()
        });
        lost
    }
}
