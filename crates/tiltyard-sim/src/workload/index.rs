//! Stages changes to indices, and what a compaction does to them.

use roaring::RoaringBitmap;
use tiltyard_commit::format::{Index, Manifest};
use tiltyard_commit::{IndexUpdate, Operation, Result, Staging};

use crate::indices::{self, IndexChange};
use crate::rows::{self, Located};

/// The column goes by the call's number.
pub(super) async fn stage(staging: &Staging, change: IndexChange, call: usize) -> Result<Operation> {
    let base = staging.existing()?.manifest();
    let field = &base.schema.fields[call % base.schema.fields.len()];
    let (update, wanted) = match change {
        IndexChange::Drop => return Ok(Operation::create_index(IndexUpdate::default().clear(&field.name))),
        IndexChange::Replace => (IndexUpdate::default().clear(&field.name), fragment_ids(base)),
        IndexChange::Extend => {
            let segments = base.indices.iter().filter(|segment| segment.name() == field.name);
            (IndexUpdate::default(), fragment_ids(base) - coverage(segments)?)
        }
    };
    let segment = indices::write(staging.files(), field, &wanted, &scan(staging, &wanted).await?).await?;
    Ok(Operation::create_index(update.add_segment(segment)))
}

/// Merges each index's segments that cover any of the `moved` rows into one that covers their new fragment.
pub(super) async fn follow_compaction(staging: &Staging, moved: &[Located], fragment: u64) -> Result<IndexUpdate> {
    let (base, mut update) = (staging.existing()?.manifest(), IndexUpdate::default());
    let old = RoaringBitmap::from_iter(moved.iter().map(|found| found.fragment as u32));
    for field in &base.schema.fields {
        let is_touched = |segment: &&Index| coverage([*segment]).is_ok_and(|covered| !covered.is_disjoint(&old));
        let touched = Vec::from_iter(base.indices.iter().filter(|it| it.name() == field.name).filter(is_touched));
        if touched.is_empty() {
            continue;
        }
        let mut covered = (coverage(touched.iter().copied())? & fragment_ids(base)) - &old;
        let mut entries = scan(staging, &covered).await?;
        entries.extend((0..).zip(moved).map(|(offset, found)| Located { fragment, offset, row: found.row }));
        covered.insert(fragment as u32);
        let segment = indices::write(staging.files(), field, &covered, &entries).await?;
        update = touched.into_iter().cloned().fold(update, IndexUpdate::remove_segment).add_segment(segment);
    }
    Ok(update)
}

fn fragment_ids(version: &Manifest) -> RoaringBitmap {
    version.fragments.iter().map(|fragment| fragment.id() as u32).collect()
}

fn coverage<'a>(segments: impl IntoIterator<Item = &'a Index>) -> Result<RoaringBitmap> {
    segments.into_iter().try_fold(RoaringBitmap::new(), |all, one| Ok(all | one.coverage()?.unwrap_or_default()))
}

async fn scan(staging: &Staging, ids: &RoaringBitmap) -> Result<Vec<Located>> {
    let fragments = staging.existing()?.manifest().fragments.iter();
    rows::scan(staging.files().storage(), &Vec::from_iter(fragments.filter(|it| ids.contains(it.id() as u32)))).await
}
