//! Works out which segments an index lacks, and builds them.

use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, StagedFiles};
use tiltyard_format::Index;

use super::build::Builder;
use super::inventory::{Named, fragment_ids};
use super::publish::Edit;
use super::{NewIndex, Segment};
use crate::view::View;

/// What to build.
pub(super) enum Goal {
    /// One segment over all rows, in place of any others.
    Create(NewIndex),
    /// Full coverage, for one index or for all.
    Complete { name: Option<String>, keep: Keep },
}

/// Which segments of an index are worth keeping.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    UsableSegments,
    OnlyAWholeSegment,
}

impl Goal {
    pub(super) async fn build(&self, builder: &Builder, view: &View, files: &StagedFiles) -> Result<Vec<Edit>> {
        let mut edits = Vec::new();
        match self {
            Self::Create(index) => {
                let (index, all) = (index.blueprint(builder, view).await?, fragment_ids(view.manifest()));
                edits.push(Edit::Replace(vec![builder.build(view, files, &index, &all).await?]));
            }
            Self::Complete { name: Some(name), keep } => {
                let edit = complete(builder, view, files, &Named::get(view, name)?, *keep).await?;
                edits.push(edit.ok_or_else(|| {
                    Error::unsupported(format!("index `{name}` is not of a kind that Tiltyard can extend"))
                })?);
            }
            Self::Complete { name: None, keep } => {
                for index in Named::all(view) {
                    edits.extend(complete(builder, view, files, &index, *keep).await?);
                }
            }
        }
        Ok(edits)
    }
}

/// Builds what `index` lacks once the segments not worth keeping are gone. `None` if its kind is beyond us.
///
/// A merge also reads the column: that is fewer bytes than the segments hold, and sheds the rows of dead fragments.
async fn complete(
    builder: &Builder,
    view: &View,
    files: &StagedFiles,
    index: &Named<'_>,
    keep: Keep,
) -> Result<Option<Edit>> {
    let Some(blueprint) = index.extension().await? else { return Ok(None) };
    let live = fragment_ids(view.manifest());
    let mut kept = index.trusted(&blueprint.key, &live).await?;
    kept.retain(|segment| keep == Keep::UsableSegments || segment.fragments == live);
    let uncovered = kept.iter().fold(live, |rest, segment| rest - &segment.fragments);
    let added =
        if uncovered.is_empty() { None } else { Some(builder.build(view, files, &blueprint, &uncovered).await?) };
    let is_kept = |segment: &Index| kept.iter().any(|kept| kept.segment == segment);
    let mut removed: Vec<Index> = index.segments.iter().copied().filter(|segment| !is_kept(segment)).cloned().collect();
    // An index of an empty table keeps its place.
    if kept.is_empty() && added.is_none() {
        removed.clear();
    }
    Ok(Some(Edit::Swap { name: index.name.to_owned(), removed, added: added.map(Box::new) }))
}

/// Adds to `segments`, which replace an index, one for the rows that a compaction has taken from them while the old
/// index has kept them.
pub(super) async fn catch_up(
    builder: &Builder,
    view: &View,
    files: &StagedFiles,
    segments: &mut Vec<Segment>,
) -> Result<()> {
    let live = fragment_ids(view.manifest());
    let built: RoaringBitmap = segments.iter().flat_map(Segment::fragments).collect();
    let Some(first) = segments.first().filter(|_| !built.is_subset(&live)) else { return Ok(()) };
    let lacking =
        Named::find(view, first.name()).map(|old| old.claimed(&live)).transpose()?.unwrap_or_default() - built;
    if !lacking.is_empty()
        && let Some(blueprint) = Named::of(view, &first.index).extension().await?
    {
        segments.retain(|segment| segment.fragments().any(|id| live.contains(id)));
        segments.push(builder.build(view, files, &blueprint, &lacking).await?);
    }
    Ok(())
}
