//! Keeps a manifest's index segments truthful.

use roaring::RoaringBitmap;
use tiltyard_format::{Index, Manifest};

use crate::fragments::{by_id, gained_files};
use crate::transaction::operation::IndexUpdate;
use crate::{Error, Result};

/// In which index and why the new segments cannot stand beside each other and those that stay in `manifest`, if they cannot.
pub(crate) fn misfit<'a>(update: &'a IndexUpdate, manifest: &Manifest) -> Result<Option<(&'a str, String)>> {
    let mut present: Vec<&Index> = manifest.indices.iter().filter(|segment| !update.removes(segment)).collect();
    for new in &update.added {
        let (name, coverage) = (new.name(), new.coverage()?.unwrap_or_default());
        for other in &present {
            if other.metadata().uuid == new.metadata().uuid {
                return Ok(Some((name, format!("segment {} is in the index {:?} already", new.uuid()?, other.name()))));
            }
            if other.name() != name {
                continue;
            }
            if other.metadata().fields != new.metadata().fields || other.kind().is_some_and(|it| Some(it) != new.kind())
            {
                return Ok(Some((name, format!("the index {name:?} is of another type or on other columns"))));
            }
            let Some(covered) = other.coverage()? else {
                return Ok(Some((name, format!("the index {name:?} has a segment whose coverage is unknown"))));
            };
            if let Some(id) = (covered & &coverage).min() {
                return Ok(Some((name, format!("segments of the index {name:?} overlap in fragment {id}"))));
            }
        }
        present.push(new);
    }
    Ok(None)
}

/// Whether two entries stand for the same files, covering the same fragments.
pub(crate) fn is_unchanged(one: &Index, other: &Index) -> bool {
    one.metadata().uuid == other.metadata().uuid && one.coverage().ok() == other.coverage().ok()
}

/// Makes a rewrite's `update`, whose segments may cover the `new` fragments and those of the segments that go.
pub(crate) fn follow_rewrite(manifest: &mut Manifest, update: &IndexUpdate, mut new: RoaringBitmap) -> Result<()> {
    for segment in &update.removed {
        new |= segment.coverage()?.unwrap_or_default();
    }
    for segment in &update.added {
        if let Some(id) = (segment.coverage()?.unwrap_or_default() - &new).min() {
            let name = segment.name();
            return Err(Error::invalid_input(format!("a segment of {name:?} covers fragment {id}, which is not new")));
        }
    }
    manifest.indices.retain(|segment| !update.removes(segment));
    manifest.indices.extend(update.added.iter().cloned());
    Ok(())
}

/// `segment`, which describes `base`, without the fragments that are gone from `head` or whose indexed values changed.
pub(crate) fn trimmed(segment: &Index, base: &Manifest, head: &Manifest) -> Result<Index> {
    let Some(coverage) = segment.coverage()?.filter(|_| base.version != head.version) else {
        return Ok(segment.clone());
    };
    let covers = |id: u64| u32::try_from(id).is_ok_and(|id| coverage.contains(id));
    // Data files list a nested column by its leaves.
    let indexed = head.schema.with_descendants(segment.metadata().fields.iter().copied());
    let (before, after) = (by_id(base, covers), by_id(head, covers));

    let mut still_right = RoaringBitmap::new();
    for id in &coverage {
        if let Some((old, new)) = before.get(&id.into()).zip(after.get(&id.into()))
            && !gained_files(old, new)?.iter().flat_map(|file| &file.fields).any(|field| indexed.contains(field))
        {
            still_right.insert(id);
        }
    }
    Ok(if still_right == coverage { segment.clone() } else { segment.with_coverage(Some(&still_right))? })
}
