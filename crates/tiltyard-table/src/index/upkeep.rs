//! Works out which segments an index lacks, and builds them.

use tiltyard_commit::{Error, Result, StagedFiles};
use tiltyard_format::Index;

use super::BTree;
use super::build::Builder;
use super::inventory::{Named, fragment_ids};
use super::publish::Edit;
use crate::view::View;

/// What to build.
pub(super) enum Goal {
    /// One segment over all rows, in place of any others.
    Create(BTree),
    /// Full coverage, for one BTREE or for all.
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
        let (indices, keep) = match self {
            Self::Create(index) => {
                let (name, key) = index.resolve(view)?;
                let segment = builder.build(view, files, &name, &key, &fragment_ids(view.manifest())).await?;
                return Ok(vec![Edit::Replace(vec![segment])]);
            }
            Self::Complete { name: Some(name), keep } => (vec![Named::get(view, name)?], *keep),
            Self::Complete { name: None, keep } => {
                (Named::all(view).into_iter().filter(|index| index.btree_column().is_some()).collect(), *keep)
            }
        };
        let mut edits = Vec::new();
        for index in &indices {
            edits.push(complete(builder, view, files, index, keep).await?);
        }
        Ok(edits)
    }
}

/// Builds what `index` lacks once the segments not worth keeping are gone.
///
/// A merge also reads the column: that is fewer bytes than the segments hold, and sheds the rows of dead fragments.
async fn complete(builder: &Builder, view: &View, files: &StagedFiles, index: &Named<'_>, keep: Keep) -> Result<Edit> {
    let name = index.name;
    let key = index.btree_column();
    let key =
        key.ok_or_else(|| Error::unsupported(format!("index `{name}` is not a BTREE that Tiltyard can extend")))?;
    let live = fragment_ids(view.manifest());
    let mut kept = index.trusted(&key, &live).await?;
    kept.retain(|segment| keep == Keep::UsableSegments || segment.fragments == live);
    let uncovered = kept.iter().fold(live, |rest, segment| rest - &segment.fragments);
    let added =
        if uncovered.is_empty() { None } else { Some(builder.build(view, files, name, &key, &uncovered).await?) };
    let is_kept = |segment: &Index| kept.iter().any(|kept| kept.segment == segment);
    let mut removed: Vec<Index> = index.segments.iter().copied().filter(|segment| !is_kept(segment)).cloned().collect();
    // An index of an empty table keeps its place.
    if kept.is_empty() && added.is_none() {
        removed.clear();
    }
    Ok(Edit::Swap { name: name.to_owned(), removed, added: added.map(Box::new) })
}
