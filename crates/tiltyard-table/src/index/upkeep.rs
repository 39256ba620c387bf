//! Works out which segments an index lacks, and builds them.

use std::collections::HashMap;

use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, StagedFiles};
use tiltyard_format::Index;

use super::build::Builder;
use super::inventory::{Named, Trusted, fragment_ids};
use super::publish::Edit;
use super::{NewIndex, Segment};
use crate::compact::{FAN_IN, tier};
use crate::view::View;

/// What to build.
#[derive(Clone)]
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
    /// Those too, but for the segments of a tier that has become crowded.
    SparseTiers,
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
    match keep {
        Keep::UsableSegments => {}
        Keep::SparseTiers => drop_crowded_tiers(view, &mut kept)?,
        Keep::OnlyAWholeSegment => kept.retain(|segment| segment.fragments == live),
    }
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

fn drop_crowded_tiers(view: &View, segments: &mut Vec<Trusted<'_>>) -> Result<()> {
    let sizes = view.manifest().fragments.iter().map(|fragment| Ok((fragment.id(), fragment.physical_rows()?)));
    let sizes = sizes.collect::<Result<HashMap<_, _>>>()?;
    let tier_of = |segment: &Trusted<'_>| {
        tier(segment.fragments.iter().filter_map(|id| sizes.get(&id.into()).copied()).fold(0, u64::saturating_add))
    };
    let tiers: Vec<u32> = segments.iter().map(tier_of).collect();
    let mut is_sparse = tiers.iter().map(|own| tiers.iter().filter(|other| *other == own).count() < FAN_IN);
    segments.retain(|_| is_sparse.next().unwrap_or(true));
    Ok(())
}

/// The names of the indices that lack rows, and that we can extend.
pub(crate) async fn behind(view: &View) -> Result<Vec<String>> {
    let (live, mut names) = (fragment_ids(view.manifest()), Vec::new());
    for index in Named::all(view) {
        if !live.is_subset(&index.claimed(&live)?) && index.extension().await?.is_some() {
            names.push(index.name.to_owned());
        }
    }
    Ok(names)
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
