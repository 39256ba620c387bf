//! Carries indices through a compaction.

use roaring::RoaringBitmap;
use tiltyard_commit::{Error, IndexUpdate, Result, StagedFiles, Subject};
use tiltyard_format::{Fragment, Index};
use tiltyard_index::{Format, Moves};

use super::build::{Blueprint, Builder, chunks, describe};
use super::files::Directory;
use super::inventory::{Named, Trusted, deferred_remap, fragment_ids, holds_row_ids};
use crate::fragment::{deleted_rows, row_counts};
use crate::progress::Observer;
use crate::scan::Plan;
use crate::view::View;

/// Fragments, and those with the same live rows that take their place, which have their ids.
type Group<'a> = (&'a [Fragment], &'a [Fragment]);

/// What a version's indices mean for a compaction.
pub(crate) struct Remapper<'a> {
    view: &'a View,
    indices: Vec<Carried<'a>>,
    /// The segments of other kinds that hold stable row ids, and so stay right wherever rows move, with their fragments.
    by_id: Vec<(&'a Index, RoaringBitmap)>,
    /// The fragments under segments that we cannot remap.
    pub(crate) opaque: RoaringBitmap,
}

struct Carried<'a> {
    blueprint: Blueprint,
    segments: Vec<Trusted<'a>>,
    covered: RoaringBitmap,
}

impl<'a> Carried<'a> {
    async fn open(index: &Named<'a>, live: &RoaringBitmap) -> Result<Option<Self>> {
        let Some(blueprint) = index.extension().await? else { return Ok(None) };
        let segments = index.trusted(&blueprint.key, live).await?;
        let covered = segments.iter().fold(RoaringBitmap::new(), |all, segment| all | &segment.fragments);
        Ok(Some(Self { blueprint, segments, covered }))
    }
}

impl<'a> Remapper<'a> {
    pub(crate) async fn new(view: &'a View) -> Result<Self> {
        let (live, mut indices) = (fragment_ids(view.manifest()), Vec::new());
        // After a deferred remap, Lance would translate the addresses in our copies once more.
        let candidates = if deferred_remap(view.manifest()).is_none() { Named::all(view) } else { Vec::new() };
        for index in &candidates {
            match Carried::open(index, &live).await {
                // A damaged index must not keep the rest of the table from being compacted.
                Err(Error::Corrupt(_) | Error::NotFound { what: Subject::File, .. }) => {}
                carried => indices.extend(carried?),
            }
        }
        let mut others = view.manifest().clone();
        others.indices.retain(|other| indices.iter().flat_map(|index| &index.segments).all(|it| it.segment != other));
        let mut by_id = Vec::new();
        for index in &candidates {
            for &segment in index.segments.iter().filter(|it| holds_row_ids(view, it) && others.indices.contains(it)) {
                by_id.extend(index.claim(segment, &live)?.map(|claim| (segment, claim)));
            }
        }
        others.indices.retain(|other| by_id.iter().all(|(segment, _)| *segment != other));
        Ok(Self { view, indices, by_id, opaque: others.indexed_fragments()? })
    }

    /// Fragments can be merged only where this is the same: an index covers a whole fragment or none of it.
    pub(crate) fn covering(&self, fragment: &Fragment) -> Vec<usize> {
        let all = self.indices.iter().map(|index| &index.covered).chain(self.by_id.iter().map(|(_, covered)| covered));
        all.enumerate()
            .filter(|(_, covered)| ids([fragment]).is_subset(covered))
            .map(|(position, _)| position)
            .collect()
    }

    /// Writes what keeps the rows of `groups` in their indices. `after` has the new fragments.
    ///
    /// A segment is remapped for the groups that it covers alone. Those that span segments get a new one.
    pub(crate) async fn carry(
        &self,
        groups: &[Group<'_>],
        after: &View,
        staged: &StagedFiles,
        observer: &Observer,
    ) -> Result<IndexUpdate> {
        let (mut update, builder) =
            (IndexUpdate::default(), Builder { observer: observer.clone(), ..Builder::default() });
        let gone = ids(groups.iter().flat_map(|(old, _)| *old));
        let swapped = |update: IndexUpdate, segment: &Index, covered: &RoaringBitmap, own: &[Group<'_>]| {
            let coverage = (covered - &gone) | ids(own.iter().flat_map(|(_, new)| *new));
            Ok::<_, Error>(update.remove_segment(segment.clone()).add_segment(segment.with_coverage(Some(&coverage))?))
        };
        for (segment, covered) in self.by_id.iter().filter(|(_, covered)| !covered.is_disjoint(&gone)) {
            let own: Vec<_> = groups.iter().copied().filter(|(old, _)| ids(*old).is_subset(covered)).collect();
            update = swapped(update, segment, covered, &own)?;
        }
        for Carried { blueprint, segments, covered } in &self.indices {
            let mut left: Vec<_> = groups.iter().copied().filter(|(old, _)| ids(*old).is_subset(covered)).collect();
            let mut emptied = Vec::new();
            for trusted in segments {
                let own = Vec::from_iter(left.extract_if(.., |(old, _)| ids(*old).is_subset(&trusted.fragments)));
                let kept = &trusted.fragments - &gone;
                if !own.is_empty() && trusted.locator.is_some() {
                    update = swapped(update, trusted.segment, &trusted.fragments, &own)?;
                } else if !own.is_empty() {
                    let moves = self.moves(kept, &own).await?;
                    let copy = remap(trusted, &moves, blueprint, after, staged, observer).await?;
                    update = update.remap_segment(trusted.segment.clone(), copy);
                } else if kept.is_empty() {
                    emptied.push(trusted.segment.clone());
                }
            }
            if !left.is_empty() {
                let added =
                    builder.build(after, staged, blueprint, &ids(left.iter().flat_map(|(_, new)| *new))).await?;
                update = emptied.into_iter().fold(update.add_segment(added.index), IndexUpdate::remove_segment);
            }
        }
        Ok(update)
    }

    async fn moves(&self, kept: RoaringBitmap, groups: &[Group<'_>]) -> Result<Moves> {
        let (view, mut moves) = (self.view, Moves::keeping(kept));
        for (old, new) in groups {
            let mut sources = Vec::new();
            for fragment in *old {
                let deleted = deleted_rows(view, fragment).await?;
                sources.push((fragment.id() as u32, row_counts(view, fragment).await?.0, deleted));
            }
            let targets = new.iter().map(|fragment| Ok((fragment.id() as u32, fragment.physical_rows()?)));
            moves.add_group(sources, &targets.collect::<Result<Vec<_>>>()?);
        }
        Ok(moves)
    }
}

async fn remap(
    old: &Trusted<'_>,
    moves: &Moves,
    index: &Blueprint,
    after: &View,
    staged: &StagedFiles,
    observer: &Observer,
) -> Result<Index> {
    let (directory, started) = (Directory::create(after, staged)?, after.storage().env().clock().now());
    let moved = chunks(Plan::new(after).only_fragments(&moves.new_fragments()), &index.key, observer, None)?;
    old.opened.content.remap(moves, moved, &directory).await?;
    let format = Format { version: old.segment.metadata().index_version.unwrap_or(0), ..index.kind.format() };
    let copy = describe(old.segment.metadata().clone(), &directory, format, Some(old.segment), started);
    Ok(copy.with_coverage(Some(&moves.coverage()))?)
}

fn ids<'a>(fragments: impl IntoIterator<Item = &'a Fragment>) -> RoaringBitmap {
    // No manifest has ids beyond 32 bits.
    fragments.into_iter().map(|fragment| fragment.id() as u32).collect()
}
