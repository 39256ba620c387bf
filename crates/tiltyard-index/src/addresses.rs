//! Row addresses, and where a compaction takes them.

use std::collections::HashMap;
use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};

/// The id of the fragment that a row address points into.
pub fn fragment_of(address: u64) -> u32 {
    (address >> 32) as u32
}

/// Where a row is: its fragment's id in the high half and its offset there in the low half.
pub fn address(fragment: u32, offset: u32) -> u64 {
    u64::from(fragment) << 32 | u64::from(offset)
}

/// Addresses enter a bitmap much faster in order.
pub(crate) fn drain_into(addresses: &mut Vec<u64>, rows: &mut RoaringTreemap) {
    addresses.sort_unstable();
    *rows |= addresses.drain(..).collect::<RoaringTreemap>();
}

/// What a compaction does to the rows that one segment covers.
#[derive(Debug, Default)]
pub struct Moves {
    kept: RoaringBitmap,
    moved: HashMap<u32, Moved>,
    /// Each new fragment, after the number of live rows that come before it in all groups.
    targets: Vec<(u64, u32)>,
    rows: u64,
}

#[derive(Debug)]
struct Moved {
    first: u64,
    rows: u64,
    deleted: Arc<RoaringBitmap>,
}

impl Moves {
    /// The rows of these fragments stay where they are. Those of any other are dropped, unless they are moved.
    pub fn keeping(kept: RoaringBitmap) -> Self {
        Self { kept, ..Self::default() }
    }

    /// The live rows of `old` go to `new`, in order. Each fragment comes with its id and its number of rows, and an old
    /// one with those that are deleted.
    pub fn add_group(&mut self, old: Vec<(u32, u64, Arc<RoaringBitmap>)>, new: &[(u32, u64)]) {
        let mut first = self.rows;
        for (id, rows, deleted) in old {
            let live = rows.saturating_sub(deleted.len());
            self.kept.remove(id);
            self.moved.insert(id, Moved { first, rows, deleted });
            first += live;
        }
        for &(id, rows) in new {
            self.targets.push((self.rows, id));
            self.rows += rows;
        }
    }

    /// The fragments that the segment covers afterwards.
    pub fn coverage(&self) -> RoaringBitmap {
        &self.kept | self.new_fragments()
    }

    /// The fragments that rows move to.
    pub fn new_fragments(&self) -> RoaringBitmap {
        self.targets.iter().map(|(_, id)| *id).collect()
    }

    pub(crate) fn keeps(&self, fragment: u32) -> bool {
        self.kept.contains(fragment)
    }

    /// Where the row is afterwards, if anywhere.
    pub(crate) fn translate(&self, old: u64) -> Option<u64> {
        let (fragment, offset) = (fragment_of(old), old as u32);
        let Some(moved) = self.moved.get(&fragment) else { return self.keeps(fragment).then_some(old) };
        if u64::from(offset) >= moved.rows || moved.deleted.contains(offset) {
            return None;
        }
        let rank = moved.first + u64::from(offset) - moved.deleted.rank(offset);
        let (start, id) =
            *self.targets.get(self.targets.partition_point(|(start, _)| *start <= rank).checked_sub(1)?)?;
        Some(address(id, (rank - start) as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_rows_fill_the_new_fragments_in_order() {
        let mut moves = Moves::keeping([0, 1, 2, 3].into());
        moves.add_group(vec![(1, 3, Arc::new([1].into())), (0, 2, Arc::default())], &[(7, 3), (8, 1)]);
        moves.add_group(vec![(3, 2, Arc::new([0].into()))], &[(9, 1)]);
        let after =
            |fragment, offset| moves.translate(address(fragment, offset)).map(|to| (fragment_of(to), to as u32));
        assert_eq!([0, 1, 2, 3].map(|offset| after(1, offset)), [Some((7, 0)), None, Some((7, 1)), None]);
        assert_eq!([after(0, 0), after(0, 1), after(3, 1)], [Some((7, 2)), Some((8, 0)), Some((9, 0))]);
        assert_eq!([after(2, 5), after(4, 0)], [Some((2, 5)), None]);
        assert_eq!(moves.coverage(), [2, 7, 8, 9].into());
    }
}
