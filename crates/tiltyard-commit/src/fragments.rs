//! Compares fragments, of two versions or of one.

use std::collections::{BTreeMap, BTreeSet};

use tiltyard_format::{Fragment, Manifest, pb};

use crate::{Error, Result, Storage};

pub(crate) fn by_id(manifest: &Manifest, wanted: impl Fn(u64) -> bool) -> BTreeMap<u64, Fragment> {
    manifest.fragments.iter().filter(|fragment| wanted(fragment.id())).map(|found| (found.id(), found)).collect()
}

/// The fragments of each version from the first in which the two differ. Most commits change only the last few.
pub(crate) fn differing(old: &Manifest, new: &Manifest) -> (Vec<Fragment>, Vec<Fragment>) {
    let (mut old, mut new) = (old.fragments.iter().peekable(), new.fragments.iter().peekable());
    while old.next_if(|same| new.next_if_eq(same).is_some()).is_some() {}
    (old.collect(), new.collect())
}

/// The data files that `new` has and `old` has not. Data files never change, so no other value can have.
pub(crate) fn gained_files(old: &Fragment, new: &Fragment) -> Result<Vec<pb::DataFile>> {
    if old == new {
        return Ok(Vec::new());
    }
    let (old, mut new) = (old.decode()?.files, new.decode()?.files);
    new.retain(|file| old.iter().all(|known| known.path != file.path));
    Ok(new)
}

/// The fields that the fragments' files have values for. A dropped column's linger there.
pub(crate) fn stored_fields<'a>(fragments: impl IntoIterator<Item = &'a Fragment>) -> Result<BTreeSet<i32>> {
    let mut ids = BTreeSet::new();
    for fragment in fragments {
        ids.extend(fragment.decode()?.files.into_iter().flat_map(|file| file.fields));
    }
    Ok(ids)
}

/// Data files have random names, so two fragments never share one by chance.
pub(crate) fn share_a_file(old: &Fragment, new: &Fragment) -> Result<bool> {
    Ok(gained_files(old, new)?.len() < new.decode()?.files.len())
}

pub(crate) fn check_consistent(table: &Storage, manifest: &Manifest) -> Result<()> {
    let Some(fault) = manifest.contradiction()? else { return Ok(()) };
    let remedy = "overwrite the table with the rows that Tiltyard reads from it, or restore an earlier version";
    Err(Error::corrupt(format_args!("version {} of {table}", manifest.version), format!("{fault}; {remedy}")))
}
