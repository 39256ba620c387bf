//! What a change keeps from one staging to the next, so that a redo works only on what rivals have touched.
//!
//! Data files never change. So what was worked out from a row holds for as long as the row is live in a fragment with
//! the same files, and the table has the same columns.
//!
//! A file of the job's own that holds a stale row is copied without it. The copy is cut into several fragments, so
//! that a further conflict copies only one of those. Rows that a retry writes come after those that it kept.

mod found;
mod output;

use std::collections::HashMap;
use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Result, Subject};
use tiltyard_format::{Fragment, pb};

pub(super) use self::found::Found;
pub(super) use self::output::without_rows;
use crate::fragment::read_deletions;
use crate::scan::Plan;
use crate::view::View;

const PARALLEL_READS: usize = 32;

/// The work of the last staging, and the content that it was done on.
pub(super) struct Kept<T>(Option<Box<(View, T)>>);

impl<T> Kept<T> {
    /// The work, and what has changed for it by `view`. If there is none that still holds, `start` begins anew.
    ///
    /// It is taken out, so that a staging which fails half way leaves nothing half done.
    pub(super) async fn resume(&mut self, view: &View, start: impl Future<Output = Result<T>>) -> Result<(T, Delta)> {
        match self.0.take().map(|kept| *kept).filter(|(seen, _)| has_same_columns(seen, view)) {
            Some((seen, work)) => Ok((work, Delta::between(&seen, view).await?)),
            None => Ok((start.await?, Delta::everything(view))),
        }
    }

    /// The work that [`Self::resume`] would go on with.
    pub(super) fn peek(&self, view: &View) -> Option<&T> {
        self.0.as_deref().filter(|(seen, _)| has_same_columns(seen, view)).map(|(_, work)| work)
    }

    /// The work that [`Self::resume`] would drop.
    pub(super) fn outdated(&self, view: &View) -> Option<&T> {
        self.0.as_deref().filter(|(seen, _)| !has_same_columns(seen, view)).map(|(_, work)| work)
    }

    pub(super) fn keep(&mut self, view: View, work: T) {
        self.0 = Some(Box::new((view, work)));
    }

    pub(super) fn forget_unless(&mut self, holds: impl FnOnce(&T) -> bool) {
        self.0 = self.0.take().filter(|kept| holds(&kept.1));
    }
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> fmt::Debug for Kept<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kept").finish_non_exhaustive()
    }
}

pub(super) fn has_same_columns(old: &View, new: &View) -> bool {
    old.manifest().schema.fields == new.manifest().schema.fields && old.file_version().ok() == new.file_version().ok()
}

/// How the fragments of one view differ from those of an earlier one.
pub(super) struct Delta {
    /// The fragments that have at most lost rows, by their earlier id.
    carried: HashMap<u64, Carried>,
    /// All the others, in table order.
    unseen: Vec<Fragment>,
    /// Whether there was no earlier view. Only then is it worth searching an index for the unseen rows.
    pub(super) is_first: bool,
}

struct Carried {
    /// The fragments that earlier changes of the same version add get other ids on another base.
    id: u32,
    newly_deleted: RoaringBitmap,
}

impl Delta {
    fn everything(view: &View) -> Self {
        Self { carried: HashMap::new(), unseen: view.manifest().fragments.iter().collect(), is_first: true }
    }

    pub(super) async fn between(old: &View, new: &View) -> Result<Self> {
        let mut earlier =
            old.manifest().fragments.iter().map(|fragment| split(old, &fragment)).collect::<Result<HashMap<_, _>>>()?;
        let mut comparisons = Vec::new();
        for fragment in new.manifest().fragments.iter() {
            let (files, now) = split(new, &fragment)?;
            let before = earlier.remove(&files);
            comparisons.push(async move {
                let Some(before) = before else { return Ok((fragment, None)) };
                carry(&before, &now).await.map(|carried| (fragment, carried.map(|carried| (before.id, carried))))
            });
        }
        let compared: Vec<_> = stream::iter(comparisons).buffered(PARALLEL_READS).try_collect().await?;
        let mut delta = Self { carried: HashMap::new(), unseen: Vec::new(), is_first: false };
        for (fragment, carried) in compared {
            match carried {
                Some(carried) => delta.carried.extend([carried]),
                None => delta.unseen.push(fragment),
            }
        }
        Ok(delta)
    }

    /// A read of the rows that no earlier staging has seen.
    pub(super) fn plan(&self, view: &View) -> Plan {
        Plan::new(view).fragments(self.unseen.clone())
    }

    /// Reads of the rows of the earlier view that are not carried over.
    pub(super) fn plans_of_lost(&self, old: &View) -> [Plan; 2] {
        let replaced = old.manifest().fragments.iter().filter(|fragment| !self.carried.contains_key(&fragment.id()));
        let deleted = self.carried.iter().filter(|(_, carried)| !carried.newly_deleted.is_empty());
        let deleted = deleted.filter_map(|(id, carried)| Some(((*id).try_into().ok()?, carried.newly_deleted.clone())));
        [Plan::new(old).fragments(replaced.collect()), Plan::new(old).only_rows(RoaringTreemap::from_bitmaps(deleted))]
    }

    /// Today's id of the fragment that had id `earlier`, if it has at most lost rows.
    pub(super) fn id_of(&self, earlier: u64) -> Option<u64> {
        self.carried.get(&earlier).map(|carried| carried.id.into())
    }
}

/// Where a view lists the deleted rows of a fragment.
struct Deletions<'a> {
    view: &'a View,
    id: u64,
    file: Option<pb::DeletionFile>,
}

impl Deletions<'_> {
    fn staged(&self) -> Option<&RoaringBitmap> {
        self.view.staged_deletions(self.id.try_into().ok()?)
    }

    async fn read(&self) -> Result<RoaringBitmap> {
        let stored = read_deletions(self.view, self.id, self.file.as_ref()).await?;
        Ok(self.staged().map_or_else(|| (*stored).clone(), |staged| &*stored | staged))
    }
}

/// All that decides the values of a fragment's rows, and apart from that, which of them are deleted.
fn split<'a>(view: &'a View, fragment: &Fragment) -> Result<(Vec<u8>, Deletions<'a>)> {
    let mut fragment = view.decode(fragment)?;
    let (id, file) = (std::mem::take(&mut fragment.id), fragment.deletion_file.take());
    Ok((fragment.encode_to_vec(), Deletions { view, id, file }))
}

/// `None` if a deleted row may be back, which an earlier change of the same version can bring about.
async fn carry(before: &Deletions<'_>, now: &Deletions<'_>) -> Result<Option<Carried>> {
    let Ok(id) = now.id.try_into() else { return Ok(None) };
    if (before.id, &before.file, before.staged()) == (now.id, &now.file, now.staged()) {
        return Ok(Some(Carried { id, newly_deleted: RoaringBitmap::new() }));
    }
    match futures::join!(before.read(), now.read()) {
        (Err(cleaned_up), _) if cleaned_up.is_not_found(Subject::File) => Ok(None),
        (before, now) => {
            let (before, now) = (before?, now?);
            Ok(before.is_subset(&now).then(|| Carried { id, newly_deleted: now - before }))
        }
    }
}
