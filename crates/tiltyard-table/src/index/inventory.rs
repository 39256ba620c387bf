//! The indices that a version has, and which of their segments can be believed.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::Serialize;
use tiltyard_commit::{Error, Result, Subject};
use tiltyard_format::{Fragment, Index, Manifest, flags};
use tiltyard_index::{Family, Ivf};

use super::build::Blueprint;
use super::cache::Opened;
use crate::fragment::fragment_of;
use crate::lineage::Locator;
use crate::sql::ColumnPath;
use crate::view::View;

/// Lance's record of a compaction that left the row addresses in index files as they were.
const DEFERRED_REMAP: &str = "__lance_frag_reuse";

/// An index as [`Dataset::indices`](crate::Dataset::indices) lists it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexSummary {
    /// The name that its segments share.
    pub name: String,
    /// Lance's name for its type, such as `BTree`, `Bitmap`, `ZoneMap` or `Vector`. Old tables may say `Unknown`.
    pub kind: String,
    /// The indexed columns.
    pub columns: Vec<String>,
    /// Its pieces.
    pub segments: Vec<SegmentSummary>,
    /// The fragments that no segment is known to cover, and that a query therefore scans.
    pub uncovered_fragments: Vec<u32>,
}

/// One segment of an [`IndexSummary`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SegmentSummary {
    /// Its UUID, which names its directory.
    pub id: String,
    /// The version that it was built on.
    pub built_on_version: u64,
    /// The fragments of this version that it covers, if that is known.
    pub fragments: Option<Vec<u32>>,
    /// The size of its files, if the manifest records it.
    pub bytes: Option<u64>,
}

pub(super) fn deferred_remap(manifest: &Manifest) -> Option<&Index> {
    manifest.indices.iter().find(|segment| segment.name() == DEFERRED_REMAP)
}

/// The ids of a version's fragments.
pub(super) fn fragment_ids(manifest: &Manifest) -> RoaringBitmap {
    manifest.fragments.iter().filter_map(|fragment| u32::try_from(fragment.id()).ok()).collect()
}

/// Those of a version's fragments that `ids` lists.
pub(super) fn fragments_among(manifest: &Manifest, ids: &RoaringBitmap) -> BTreeMap<u32, Fragment> {
    let with_id = |fragment: Fragment| Some((u32::try_from(fragment.id()).ok()?, fragment));
    manifest.fragments.iter().filter_map(with_id).filter(|(id, _)| ids.contains(*id)).collect()
}

/// The segments of one index.
pub(super) struct Named<'a> {
    view: &'a View,
    pub(super) name: &'a str,
    pub(super) segments: Vec<&'a Index>,
}

/// A segment whose answers are right for `fragments`, all of which exist.
pub(super) struct Trusted<'a> {
    pub(super) segment: &'a Index,
    pub(super) opened: Arc<Opened>,
    pub(super) fragments: RoaringBitmap,
    /// Present if its entries are stable row ids.
    pub(super) locator: Option<&'a Locator>,
}

impl Trusted<'_> {
    /// The address of the row that an entry stands for, if that is in one of the fragments. The entry of a row that an
    /// update has moved elsewhere is out of date.
    pub(super) fn address(&self, entry: u64) -> Option<u64> {
        let address = self.locator.map_or(Some(entry), |locator| locator.address(entry));
        address.filter(|address| self.fragments.contains(fragment_of(*address)))
    }
}

pub(super) fn holds_row_ids(view: &View, segment: &Index) -> bool {
    view.manifest().has_stable_row_ids() && segment.holds_row_ids()
}

impl<'a> Named<'a> {
    /// Every index on columns, by name.
    pub(super) fn all(view: &'a View) -> Vec<Self> {
        let mut by_name: BTreeMap<&str, Vec<&Index>> = BTreeMap::new();
        for segment in view.manifest().indices.iter().filter(|segment| !segment.is_system()) {
            by_name.entry(segment.name()).or_default().push(segment);
        }
        by_name.into_iter().map(|(name, segments)| Self { view, name, segments }).collect()
    }

    /// The index that `segment` would be alone.
    pub(super) fn of(view: &'a View, segment: &'a Index) -> Self {
        Self { view, name: segment.name(), segments: vec![segment] }
    }

    pub(super) fn find(view: &'a View, name: &str) -> Option<Self> {
        Self::all(view).into_iter().find(|index| index.name == name)
    }

    pub(super) fn get(view: &'a View, name: &str) -> Result<Self> {
        Self::find(view, name)
            .ok_or_else(|| Error::not_found(Subject::Index, format!("`{name}` of {}", view.storage())))
    }

    /// The key column and the family, unless the manifest shows that we cannot search and extend this index.
    pub(super) fn key(&self) -> Option<(ColumnPath, Family)> {
        let first = self.segments.first()?;
        let ours = family(first)?;
        let has_entries = self.view.manifest().reader_flags & flags::SPILLED_LINEAGE == 0;
        let is_uniform =
            self.segments.iter().all(|segment| family(segment) == Some(ours) && is_same_kind(segment, first));
        match first.metadata().fields[..] {
            [field] if has_entries && is_uniform => {
                self.view.schema().path_of(field).filter(|key| ours.takes(key.data_type())).map(|key| (key, ours))
            }
            _ => None,
        }
    }

    /// The model of its newest segment, if this is a vector index that we can read.
    pub(super) async fn model(&self) -> Result<Option<Arc<Ivf>>> {
        let Some((newest, (key, Family::Vector))) = self.segments.last().zip(self.key()) else { return Ok(None) };
        Ok(self.open_for(newest, &key).await?.and_then(|opened| Some(opened.vectors()?.model().clone())))
    }

    /// What writes further segments, unless its kind is beyond us.
    pub(super) async fn extension(&self) -> Result<Option<Blueprint>> {
        let Some((key, family)) = self.key() else { return Ok(None) };
        let kind = self.model().await?.map(|model| model as _).or(family.kind());
        let (name, sibling) = (self.name.to_owned(), self.segments.last().copied().cloned());
        Ok(kind.map(|kind| Blueprint { name, key, kind, sibling }))
    }

    async fn open_for(&self, segment: &Index, key: &ColumnPath) -> Result<Option<Arc<Opened>>> {
        let opened = self.view.cache().indices.open(&self.view.base(segment.metadata().base_id)?, segment).await?;
        Ok(opened.filter(|opened| match opened.vectors() {
            Some(vectors) => vectors.model().fits(key.data_type()),
            None => opened.content.key_type() == key.data_type(),
        }))
    }

    /// The existing fragments that `segment` claims, unless that is unknown or came from a writer that got it wrong.
    pub(super) fn claim(&self, segment: &Index, live: &RoaringBitmap) -> Result<Option<RoaringBitmap>> {
        let reliable = self.view.manifest().has_reliable_coverage();
        Ok(segment.coverage()?.filter(|_| reliable).map(|coverage| coverage & live))
    }

    /// All that the segments claim.
    pub(super) fn claimed(&self, live: &RoaringBitmap) -> Result<RoaringBitmap> {
        let add = |all: RoaringBitmap, segment: &&Index| Ok(all | self.claim(segment, live)?.unwrap_or_default());
        self.segments.iter().try_fold(RoaringBitmap::new(), add)
    }

    /// Opens the segments that can answer for `key`, the column of [`Self::key`].
    pub(super) async fn trusted(&self, key: &ColumnPath, live: &RoaringBitmap) -> Result<Vec<Trusted<'a>>> {
        let mut claims = Vec::new();
        for &segment in &self.segments {
            claims.extend(self.claim(segment, live)?.filter(|claim| !claim.is_empty()).map(|claim| (segment, claim)));
        }
        // Overlap means that some bitmap is wrong, and there is no telling which.
        if claims.iter().map(|(_, claim)| claim.len()).sum::<u64>() != self.claimed(live)?.len() {
            return Ok(Vec::new());
        }
        let opening = claims.into_iter().map(|(segment, fragments)| self.open(segment, fragments, key));
        Ok(futures::future::try_join_all(opening).await?.into_iter().flatten().collect())
    }

    async fn open(
        &self,
        segment: &'a Index,
        fragments: RoaringBitmap,
        key: &ColumnPath,
    ) -> Result<Option<Trusted<'a>>> {
        let remap = deferred_remap(self.view.manifest());
        if remap.is_some_and(|remap| segment.metadata().dataset_version <= remap.metadata().dataset_version) {
            return Ok(None);
        }
        let Some(opened) = self.open_for(segment, key).await? else { return Ok(None) };
        // A segment built while that compaction ran is newer than the record, and stale all the same.
        if remap.is_some() && !fragments.is_subset(opened.fragments().await?) {
            return Ok(None);
        }
        let locator = if holds_row_ids(self.view, segment) { Some(self.view.locator().await?) } else { None };
        Ok(Some(Trusted { segment, opened, fragments, locator }))
    }

    pub(super) fn summary(&self, live: &RoaringBitmap) -> Result<IndexSummary> {
        let segment = |segment: &&Index| {
            let metadata = segment.metadata();
            Ok(SegmentSummary {
                id: segment.uuid()?.to_string(),
                built_on_version: metadata.dataset_version,
                fragments: self.claim(segment, live)?.map(|claim| claim.iter().collect()),
                bytes: metadata.files.iter().map(|file| file.size_bytes).reduce(u64::saturating_add),
            })
        };
        let first = self.segments.first();
        let name_of = |id: &i32| match (self.view.schema().path_of(*id), self.view.manifest().schema.field(*id)) {
            (Some(path), _) => path.to_string(),
            (None, field) => field.map_or_else(|| format!("field {id}"), |field| field.name.clone()),
        };
        Ok(IndexSummary {
            name: self.name.to_owned(),
            kind: first.and_then(|segment| segment.kind()).unwrap_or("Unknown").to_owned(),
            columns: first.into_iter().flat_map(|segment| &segment.metadata().fields).map(name_of).collect(),
            segments: self.segments.iter().map(segment).collect::<Result<_>>()?,
            uncovered_fragments: (live - self.claimed(live)?).iter().collect(),
        })
    }
}

/// Whether two segments can be parts of one index.
pub(super) fn is_same_kind(one: &Index, other: &Index) -> bool {
    one.kind() == other.kind() && one.metadata().fields == other.metadata().fields
}

/// `None` for a segment that the manifest shows to be beyond us.
pub(super) fn family(segment: &Index) -> Option<Family> {
    let metadata = segment.metadata();
    let is_plain = metadata.covering_fields.is_empty();
    Family::of(segment.kind()?, metadata.index_version.unwrap_or(0)).filter(|_| is_plain)
}

/// The stored field of `column`, which has its id.
pub(super) fn field<'a>(view: &'a View, column: &ColumnPath) -> Result<&'a lance_core::datatypes::Field> {
    let field = view.schema().field_at(column);
    field.ok_or_else(|| Error::invalid_input(format!("column {column} cannot be indexed")))
}
