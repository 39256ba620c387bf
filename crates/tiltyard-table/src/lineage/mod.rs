//! Stable row ids: who a table's rows are, wherever they move.
//!
//! | Job | Where |
//! |-|-|
//! | give moved rows their ids and versions | here |
//! | show them as columns | [`columns`] |
//! | find a row by its id | [`locator`] |
//! | tell what has changed between two versions | [`changes`], with [`difference`] |

mod changes;
pub(crate) mod columns;
mod difference;
mod locator;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tiltyard_commit::{Error, Result};
use tiltyard_format::{Fragment, Lineage, flags};

pub use self::changes::Changes;
pub(crate) use self::locator::Locator;
use crate::fragment::fragment_of;
use crate::view::View;

/// The lineage of one of the view's fragments.
pub(crate) fn of(view: &View, fragment: &Fragment) -> Result<Lineage> {
    if view.manifest().reader_flags & flags::SPILLED_LINEAGE != 0 {
        return Err(Error::unsupported("Tiltyard cannot read row ids and versions that are spilled into data files"));
    }
    if view.is_committed() && !fragment.has_lineage()? {
        return Err(view.corrupt(format_args!("fragment {} has no row ids", fragment.id())));
    }
    Lineage::of(fragment).map_err(|cause| view.corrupt(cause))
}

/// `fragments`, whose rows update those at the addresses `sources` in `view`, in order. `None` is a new row.
pub(crate) fn inherit(
    view: &View,
    fragments: &[Fragment],
    mut sources: impl Iterator<Item = Option<u64>>,
) -> Result<Vec<Fragment>> {
    if !view.manifest().has_stable_row_ids() || fragments.is_empty() {
        return Ok(fragments.to_vec());
    }
    let old: HashMap<u64, Fragment> = view.manifest().fragments.iter().map(|it| (it.id(), it)).collect();
    let (mut known, mut heirs) = (HashMap::new(), Vec::with_capacity(fragments.len()));
    let unknown = || Error::internal("a rewritten row has no source");
    for fragment in fragments {
        let mut lineage = Lineage::default();
        for _ in 0..fragment.physical_rows()? {
            let Some(source) = sources.next().ok_or_else(unknown)? else {
                lineage.push_new(1);
                continue;
            };
            let (id, offset) = (u64::from(fragment_of(source)), u64::from(source as u32));
            let origin = match known.entry(id) {
                Entry::Occupied(origin) => origin.into_mut(),
                Entry::Vacant(new) => new.insert(of(view, old.get(&id).ok_or_else(unknown)?)?),
            };
            lineage.extend_from(origin, offset..offset + 1);
        }
        heirs.push(fragment.with_lineage(&lineage.updated_at(Lineage::PENDING))?);
    }
    Ok(heirs)
}

/// `new`, which hold the live rows of `old` in order.
pub(crate) async fn inherit_live(view: &View, old: &[Fragment], new: Vec<Fragment>) -> Result<Vec<Fragment>> {
    if !view.manifest().has_stable_row_ids() {
        return Ok(new);
    }
    let mut all = Lineage::default();
    for fragment in old {
        let own = of(view, fragment)?;
        locator::live_ranges(view, fragment).await?.into_iter().for_each(|rows| all.extend_from(&own, rows));
    }
    let mut start = 0;
    let heir = |fragment: Fragment| {
        let (mut own, end) = (Lineage::default(), start + fragment.physical_rows()?);
        own.extend_from(&all, std::mem::replace(&mut start, end)..end);
        Ok(fragment.with_lineage(&own)?)
    };
    new.into_iter().map(heir).collect()
}
