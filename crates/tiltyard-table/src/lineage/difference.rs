//! Which rows two versions differ in. Only manifests and the deletion files of changed fragments are read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use tiltyard_commit::format::{Fragment, Lineage};
use tiltyard_commit::{Error, Result, Subject, Table};

use super::locator::{Locator, Stretch};
use crate::view::View;

#[derive(Default)]
pub(super) struct Difference {
    /// Addresses in the earlier version.
    pub(super) deleted: RoaringTreemap,
    /// Addresses in the later one.
    pub(super) inserted: RoaringTreemap,
    pub(super) updated: RoaringTreemap,
    /// The ids of them all.
    ids: RoaringTreemap,
    /// The ids of those that do not tell when they changed: the deleted ones, and those that a restore has brought back.
    undated: RoaringTreemap,
}

impl Difference {
    pub(super) async fn between(old: &View, new: &View) -> Result<Self> {
        let changed = |one: &View, other: &View| one.manifest().fragments.not_in(&other.manifest().fragments);
        let (before, after) = (changed(old, new), changed(new, old));
        let rewritten = with_rewritten_columns(&before, &after)?;
        let (before, after) = futures::try_join!(Locator::among(old, before), Locator::among(new, after))?;
        before.check(old).and(after.check(new))?;
        let (mut before, mut after, mut found) = (before.0.into_iter(), after.0.into_iter(), Self::default());
        let (mut was, mut is) = (before.next(), after.next());
        while let Some(id) = was.iter().chain(&is).map(|stretch| stretch.id).min() {
            let end_of = |stretch: &Stretch| if stretch.id == id { stretch.id + stretch.rows } else { stretch.id };
            let rows = was.iter().chain(&is).map(end_of).min().unwrap_or(id) - id;
            let take = |current: &mut Option<Stretch>, rest: &mut dyn Iterator<Item = Stretch>| {
                let taken = current.filter(|stretch| stretch.id == id)?;
                let left = Stretch { id: id + rows, rows: taken.rows - rows, address: taken.address + rows, ..taken };
                *current = if left.rows > 0 { Some(left) } else { rest.next() };
                Some(taken)
            };
            let (kind, stretch, is_dated) = match (take(&mut was, &mut before), take(&mut is, &mut after)) {
                (Some(was), None) => (&mut found.deleted, was, false),
                (None, Some(is)) => (&mut found.inserted, is, is.updated > old.manifest().version),
                (Some(was), Some(is)) if was.updated != is.updated || rewritten.contains(&(is.address >> 32)) => {
                    (&mut found.updated, is, is.updated > old.manifest().version)
                }
                _ => continue,
            };
            kind.insert_range(stretch.address..stretch.address + rows);
            found.ids.insert_range(id..id + rows);
            if !is_dated {
                found.undated.insert_range(id..id + rows);
            }
        }
        Ok(found)
    }

    /// Finds the versions that have made the undated changes, by bisection. Where cleanup has removed such a version,
    /// the next that is left stands for it.
    pub(super) async fn dates(&self, table: &Table, old: &View, new: &View) -> Result<Dates> {
        let (from, to) = (old.manifest().version, new.manifest().version);
        let mut between = if self.undated.is_empty() || to - from < 2 { Vec::new() } else { table.versions().await? };
        between.retain(|version| (from + 1..to).contains(version));
        let (mut open, mut dates) = (vec![(between.as_slice(), new.clone(), self.undated.clone())], BTreeMap::new());
        while let Some((versions, last, ids)) = open.pop() {
            let (earlier, [middle, later @ ..]) = versions.split_at(versions.len() / 2) else {
                let mut previous = None;
                let firsts = ids.iter().filter(|id| previous.replace(*id).is_none_or(|previous| previous + 1 != *id));
                dates.extend(firsts.map(|first| (first, last.manifest().version)));
                continue;
            };
            let compared = async {
                let middle = last.at(&table.checkout(*middle).await?)?;
                Ok::<_, Error>((Self::between(&middle, &last).await?.ids, middle))
            };
            let halves = match compared.await {
                Err(error) if error.is_not_found(Subject::Version) || error.is_not_found(Subject::File) => {
                    vec![(later, last, ids)]
                }
                Err(error) => return Err(error),
                Ok((changed, middle)) => vec![(earlier, middle, &ids - &changed), (later, last, ids & changed)],
            };
            open.extend(halves.into_iter().filter(|(.., ids)| !ids.is_empty()));
        }
        Ok(Dates(Arc::new(dates)))
    }
}

/// The fragments in which a column has moved to another file although no row's version has risen, as pylance can do.
fn with_rewritten_columns(before: &[Fragment], after: &[Fragment]) -> Result<BTreeSet<u64>> {
    let (before, mut found) = (BTreeMap::from_iter(before.iter().map(|old| (old.id(), old))), BTreeSet::new());
    for (old, new) in after.iter().filter_map(|new| Some((before.get(&new.id())?, new))) {
        if Lineage::of(old)?.updated != Lineage::of(new)?.updated {
            continue;
        }
        let (old, files) = (old.decode()?.files, new.decode()?.files);
        let added = files.iter().filter(|file| old.iter().all(|known| known.path != file.path));
        if added.flat_map(|file| &file.fields).any(|id| *id >= 0 && old.iter().any(|file| file.fields.contains(id))) {
            found.insert(new.id());
        }
    }
    Ok(found)
}

/// The version of each undated change, by the first of each run of ids.
#[derive(Clone)]
pub(super) struct Dates(Arc<BTreeMap<u64, u64>>);

impl Dates {
    pub(super) fn of(&self, id: u64) -> Option<u64> {
        self.0.range(..=id).next_back().map(|(_, version)| *version)
    }
}
