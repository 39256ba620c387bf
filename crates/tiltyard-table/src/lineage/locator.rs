//! From the ids of live rows to their addresses.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::Result;
use tiltyard_format::{Fragment, Lineage};

use crate::fragment::{address, deleted_rows};
use crate::view::View;

const PARALLEL_READS: usize = 32;

/// Live rows of one fragment that lie side by side, have consecutive ids, and were last updated together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) id: u64,
    pub(super) rows: u64,
    pub(super) address: u64,
    pub(super) updated: u64,
}

/// Some fragments' live rows, in the order of their ids.
pub(crate) struct Locator(pub(super) Vec<Stretch>);

impl Locator {
    pub(crate) async fn of(view: &View) -> Result<Self> {
        Self::among(view, view.manifest().fragments.iter().collect()).await
    }

    pub(super) async fn among(view: &View, fragments: Vec<Fragment>) -> Result<Self> {
        let each = stream::iter(fragments).map(|fragment| async move { stretches(view, &fragment).await });
        let mut all: Vec<Stretch> = each.buffer_unordered(PARALLEL_READS).try_concat().await?;
        all.sort_unstable_by_key(|stretch| stretch.id);
        Ok(Self(all))
    }

    pub(crate) fn address(&self, id: u64) -> Option<u64> {
        let stretch = self.0[..self.0.partition_point(|stretch| stretch.id <= id)].last()?;
        (id - stretch.id < stretch.rows).then(|| stretch.address + (id - stretch.id))
    }

    /// An id above all of theirs.
    pub(crate) fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| last.id.saturating_add(last.rows))
    }

    /// Fails if two live rows have one id, or a later row could get it too.
    pub(crate) fn check(&self, view: &View) -> Result<()> {
        let starts = self.0.iter().skip(1).map(|next| next.id).chain([view.manifest().next_row_id]);
        match self.0.iter().zip(starts).find(|(stretch, next)| stretch.id.saturating_add(stretch.rows) > *next) {
            Some((stretch, next)) => {
                Err(view.corrupt(format_args!("the row id {} is given twice", next.max(stretch.id))))
            }
            None => Ok(()),
        }
    }
}

async fn stretches(view: &View, fragment: &Fragment) -> Result<Vec<Stretch>> {
    let (lineage, mut found) = (super::of(view, fragment)?, Vec::new());
    for live in live_ranges(view, fragment).await? {
        for (rows, _) in lineage.created.within(live).filter(|(_, created)| *created != Lineage::PENDING) {
            for (rows, updated) in lineage.updated.within(rows) {
                found.extend(lineage.ids.within(rows).map(|(rows, id)| Stretch {
                    id,
                    rows: rows.end - rows.start,
                    address: address(fragment.id() as u32, rows.start as u32),
                    updated,
                }));
            }
        }
    }
    Ok(found)
}

/// The offsets between a fragment's deleted rows.
pub(super) async fn live_ranges(view: &View, fragment: &Fragment) -> Result<Vec<Range<u64>>> {
    let mut live = roaring::RoaringBitmap::new();
    live.insert_range(0..u32::try_from(fragment.physical_rows()?).map_err(|cause| view.corrupt(cause))?);
    live -= &*deleted_rows(view, fragment).await?;
    view.staged_deletions(fragment.id() as u32).inspect(|staged| live -= *staged);
    let mut offsets = live.iter();
    let ranges = std::iter::from_fn(|| offsets.next_range());
    Ok(ranges.map(|range| u64::from(*range.start())..u64::from(*range.end()) + 1).collect())
}
