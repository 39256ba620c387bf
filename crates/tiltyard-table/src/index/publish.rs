//! Commits changes to indices. After a conflict the same segments are fitted to the latest version, not built again.

use async_trait::async_trait;
use roaring::RoaringBitmap;
use serde::Serialize;
use tiltyard_commit::{
    Conflict, Error, IndexUpdate, Job, Operation, Overlap, Plan, Result, Snapshot, Staging, Transaction,
};
use tiltyard_format::Index;
use tiltyard_index::{Family, Ivf};

use super::Segment;
use super::build::Builder;
use super::inventory::{Named, family, fragment_ids, is_same_kind};
use super::job::Settings;
use super::upkeep::{Goal, catch_up};
use crate::Dataset;
use crate::table_files::transaction;
use crate::view::View;
use crate::write::check_writable;

/// What a change to indices did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Indexed {
    /// The version that holds the change, or `None` if there was nothing to do.
    pub version: Option<u64>,
    /// The segments added.
    pub segments_added: usize,
    /// The segments removed.
    pub segments_removed: usize,
    /// The fragments that the new segments cover.
    pub fragments_indexed: u64,
}

/// A change to one index.
pub(super) enum Edit {
    /// Adds segments, and refuses any overlap.
    Add(Vec<Segment>),
    /// These segments become the whole index.
    Replace(Vec<Segment>),
    /// Upkeep, which yields to rivals: `added` covers only what no other segment does by then.
    Swap {
        name: String,
        removed: Vec<Index>,
        added: Option<Box<Segment>>,
    },
    Drop(String),
}

impl Edit {
    pub(super) fn segments(&self) -> &[Segment] {
        match self {
            Self::Add(segments) | Self::Replace(segments) => segments,
            Self::Swap { added: Some(segment), .. } => std::slice::from_ref(segment),
            Self::Swap { added: None, .. } | Self::Drop(_) => &[],
        }
    }
}

/// Commits `edits`, and those that reach `goal`, on `base` or a later version.
pub(super) async fn publish(
    dataset: Dataset,
    base: Snapshot,
    goal: Option<Goal>,
    edits: Vec<Edit>,
    settings: Settings,
) -> Result<Indexed> {
    let mut job =
        Publication { view: dataset.view(), builder: settings.builder, goal, edits, outcome: Indexed::default() };
    let Some(committed) = dataset.run_job(&mut job, base, settings.options).await? else { return Ok(job.outcome) };
    let outcome = if committed.already_applied { Indexed::default() } else { job.outcome };
    Ok(Indexed { version: Some(committed.version), ..outcome })
}

struct Publication {
    view: View,
    builder: Builder,
    /// Until its segments are built.
    goal: Option<Goal>,
    edits: Vec<Edit>,
    outcome: Indexed,
}

#[async_trait]
impl Job for Publication {
    async fn stage(&mut self, tables: &mut [Staging]) -> Result<Plan> {
        let (table, base) = (&tables[0], tables[0].existing()?);
        // This spares a long build that would be refused at the end.
        check_writable(self.view.storage(), base)?;
        let view = &self.view.at(base)?;
        if let Some(goal) = &self.goal {
            (self.edits, self.goal) = (goal.build(&self.builder, view, table.files()).await?, None);
        }
        for edit in &mut self.edits {
            if let Edit::Replace(segments) = edit {
                catch_up(&self.builder, view, table.files(), segments).await?;
            }
        }
        let (update, outcome) = Default::default();
        let mut draft = Draft { view, live: fragment_ids(view.manifest()), update, outcome };
        for edit in &self.edits {
            draft.apply(edit).await?;
        }
        self.outcome = draft.outcome;
        let started = self.edits.iter().flat_map(Edit::segments).filter_map(Segment::started).min();
        let update = transaction(table.base(), Operation::create_index(draft.update), view.cache());
        let update = started.into_iter().fold(update, Transaction::staged_at);
        Ok(Plan::from_iter((self.outcome != Indexed::default()).then_some(update)))
    }
}

/// The edits so far, fitted to one version.
struct Draft<'a> {
    view: &'a View,
    live: RoaringBitmap,
    update: IndexUpdate,
    outcome: Indexed,
}

impl Draft<'_> {
    async fn apply(&mut self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::Add(segments) => self.add_all(segments, false).await,
            Edit::Replace(segments) => self.add_all(segments, true).await,
            Edit::Swap { name, removed, added } => self.swap(name, removed, added.as_deref()).await,
            Edit::Drop(name) => {
                self.clear(name);
                Ok(())
            }
        }
    }

    async fn add_all(&mut self, segments: &[Segment], replace: bool) -> Result<()> {
        let Some(first) = segments.first() else { return Ok(()) };
        let name = first.name();
        check_siblings(first, segments)?;
        for segment in &segments[1..] {
            if !self.models_are(Ivf::goes_with, &segment.index, &first.index).await? {
                return Err(Error::invalid_input(format!(
                    "the new segments of `{name}` differ in metric or compression"
                )));
            }
        }
        let existing = Named::find(self.view, name);
        let present = existing.as_ref().map_or(&[][..], |index| &index.segments);
        let (old, new): (Vec<_>, Vec<_>) =
            segments.iter().partition(|ours| present.iter().any(|it| is_same(it, &ours.index)));
        let mut taken = RoaringBitmap::new();
        if replace && old.is_empty() {
            self.clear(name);
        } else {
            for &segment in present {
                if replace && !old.iter().any(|ours| is_same(segment, &ours.index)) {
                    self.remove(segment);
                    continue;
                }
                let claim = existing.as_ref().map(|index| index.claim(segment, &self.live)).transpose()?.flatten();
                let fits = can_share_a_name(segment, &first.index)
                    && self.models_are(Ivf::goes_with, segment, &first.index).await?;
                taken |= claim.filter(|_| fits).ok_or_else(|| {
                    let cause = "is of another column, type, metric or format, or its coverage is unknown";
                    Error::invalid_input(format!("index `{name}` {cause}: replace it, or choose another name"))
                })?;
            }
        }
        for segment in new {
            let coverage = segment.valid_in(self.view).await?.ok_or_else(|| {
                let reason = format!("the column of index `{name}` was dropped or replaced");
                Conflict::incompatible(self.view.storage(), self.view.manifest().version, reason).over(Overlap::Schema)
            })?;
            if let Some(fragment) = (&coverage & &taken).min() {
                let overlap = format!("a new segment of `{name}` overlaps a committed one, in fragment {fragment}");
                return Err(Error::invalid_input(overlap));
            }
            self.add(segment, &coverage)?;
        }
        Ok(())
    }

    async fn swap(&mut self, name: &str, removed: &[Index], added: Option<&Segment>) -> Result<()> {
        let Some(index) = Named::find(self.view, name) else { return Ok(()) };
        let (going, staying): (Vec<&Index>, Vec<&Index>) =
            index.segments.iter().partition(|segment| removed.iter().any(|gone| is_same(gone, segment)));
        let mut coverage = RoaringBitmap::new();
        if let Some(added) = added {
            let mut has_its_model = false;
            for segment in &index.segments {
                has_its_model = has_its_model || self.models_are(Ivf::eq, segment, &added.index).await?;
            }
            if !has_its_model || !index.segments.iter().all(|it| can_share_a_name(it, &added.index)) {
                return Ok(());
            }
            coverage = added.valid_in(self.view).await?.unwrap_or_default();
            for segment in &staying {
                coverage -= index.claim(segment, &self.live)?.unwrap_or_default();
            }
            if !coverage.is_empty() {
                self.add(added, &coverage)?;
            }
        }
        if !coverage.is_empty() || !staying.is_empty() {
            going.into_iter().for_each(|segment| self.remove(segment));
        }
        Ok(())
    }

    /// Compares the models of two segments, if they have any that we can read.
    async fn models_are(&self, alike: fn(&Ivf, &Ivf) -> bool, one: &Index, other: &Index) -> Result<bool> {
        if family(one) != Some(Family::Vector) {
            return Ok(true);
        }
        let open = async |segment: &Index| {
            self.view.cache().indices.open(&self.view.base(segment.metadata().base_id)?, segment).await
        };
        let (one, other) = futures::try_join!(open(one), open(other))?;
        Ok(match (one.as_ref().and_then(|it| it.vectors()), other.as_ref().and_then(|it| it.vectors())) {
            (Some(one), Some(other)) => alike(one.model(), other.model()),
            (one, other) => one.is_none() && other.is_none(),
        })
    }

    fn add(&mut self, segment: &Segment, coverage: &RoaringBitmap) -> Result<()> {
        self.update = std::mem::take(&mut self.update).add_segment(segment.index.with_coverage(Some(coverage))?);
        self.outcome.segments_added += 1;
        self.outcome.fragments_indexed += coverage.len();
        Ok(())
    }

    fn remove(&mut self, segment: &Index) {
        self.update = std::mem::take(&mut self.update).remove_segment(segment.clone());
        self.outcome.segments_removed += 1;
    }

    fn clear(&mut self, name: &str) {
        self.update = std::mem::take(&mut self.update).clear(name);
        self.outcome.segments_removed += Named::find(self.view, name).map_or(0, |index| index.segments.len());
    }
}

fn is_same(one: &Index, other: &Index) -> bool {
    one.metadata().uuid == other.metadata().uuid
}

fn can_share_a_name(one: &Index, other: &Index) -> bool {
    let format = |segment: &Index| segment.metadata().index_version.unwrap_or(0);
    is_same_kind(one, other) && format(one) == format(other)
}

/// Checks that new `segments` of one name can be parts of one index.
fn check_siblings(first: &Segment, segments: &[Segment]) -> Result<()> {
    let refuse = |fault: String| Err(Error::invalid_input(format!("the new segments of `{}` {fault}", first.name())));
    let (mut covered, mut ids) = (RoaringBitmap::new(), std::collections::HashSet::new());
    for segment in segments {
        if !can_share_a_name(&segment.index, &first.index) {
            return refuse("differ in column, type or format".to_owned());
        }
        if let Some(fragment) = segment.fragments().find(|fragment| !covered.insert(*fragment)) {
            return refuse(format!("overlap, in fragment {fragment}"));
        }
        if !ids.insert(segment.index.uuid()?) {
            return refuse("include the same one twice".to_owned());
        }
    }
    Ok(())
}
