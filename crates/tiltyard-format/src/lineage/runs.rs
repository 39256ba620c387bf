//! One number for each row of a fragment, kept as runs.

use std::ops::Range;

/// A number for each row. Within a run, each is `STEP` more than the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runs<const STEP: u64> {
    /// Where each run ends, and its first number.
    runs: Vec<(u64, u64)>,
}

impl<const STEP: u64> Runs<STEP> {
    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.runs.last().map_or(0, |(end, _)| *end)
    }

    /// Adds a run of `count` rows.
    pub fn push(&mut self, first: u64, count: u64) {
        let end = self.rows();
        let continues = end.checked_sub(1).and_then(|last| self.get(last)?.checked_add(STEP)) == Some(first);
        match self.runs.last_mut() {
            _ if count == 0 => {}
            Some((end, _)) if continues => *end = end.saturating_add(count),
            _ => self.runs.push((end.saturating_add(count), first)),
        }
    }

    /// The number of one row.
    pub fn get(&self, row: u64) -> Option<u64> {
        self.within(row..row.saturating_add(1)).next().map(|(_, first)| first)
    }

    /// The parts of the runs that lie within `rows`, each with its first number.
    pub fn within(&self, rows: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> + '_ {
        let ends_before = |(end, _): &(u64, u64)| *end <= rows.start;
        // Rows are mostly added and looked up at the end.
        let skipped = match self.runs.as_slice() {
            [.., before, last] if ends_before(before) && !ends_before(last) => self.runs.len() - 1,
            runs => runs.partition_point(ends_before),
        };
        let mut start = self.runs[..skipped].last().map_or(0, |(end, _)| *end);
        self.runs[skipped..].iter().map_while(move |&(end, first)| {
            let start = std::mem::replace(&mut start, end);
            let part = start.max(rows.start)..end.min(rows.end);
            (!part.is_empty()).then(|| (part.clone(), first.saturating_add((part.start - start) * STEP)))
        })
    }

    /// Every run.
    pub fn all(&self) -> impl Iterator<Item = (Range<u64>, u64)> + '_ {
        self.within(0..u64::MAX)
    }

    /// Adds the numbers that `other` has for `rows`.
    pub fn extend_from(&mut self, other: &Self, rows: Range<u64>) {
        other.within(rows).for_each(|(part, first)| self.push(first, part.end - part.start));
    }
}
