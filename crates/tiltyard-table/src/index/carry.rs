//! Keeps the indices of a column that is written anew under other field ids.

use std::sync::Arc;

use lance_core::datatypes::Field as LanceField;
use tiltyard_commit::{Error, Result, StagedFiles};
use tiltyard_format::Index;
use tiltyard_index::Training;

use super::build::{Blueprint, Builder};
use super::inventory::{Named, fragment_ids};
use crate::schema::TableSchema;
use crate::sql::ColumnPath;
use crate::view::View;

/// What becomes of those indices.
#[derive(Default)]
pub(crate) struct Carried {
    /// The segments whose values stay the same, with the new ids.
    kept: Vec<Index>,
    /// The others, with what to train if the model does not fit any more.
    rebuilt: Vec<(Blueprint, Option<Training>)>,
}

impl Carried {
    /// `column` takes the place of its namesake in `view`, with other values in the field that `computed` leads to.
    pub(crate) async fn plan(view: &View, column: &TableSchema, computed: Option<&[String]>) -> Result<Self> {
        let (mut carried, mut successors) = (Self::default(), Vec::new());
        for new in &column.stored().fields {
            pair(view.schema().column(&new.name)?, new, computed, &mut successors);
        }
        let successor = |id: &i32| successors.iter().find(|(old, ..)| old == id);
        for index in Named::all(view) {
            let fields = index.segments.iter().flat_map(|segment| &segment.metadata().fields);
            let fates: Vec<bool> = fields.filter_map(successor).map(|(.., is_same)| *is_same).collect();
            if fates.is_empty() {
                continue;
            }
            let is_plain = index.segments.iter().all(|segment| segment.metadata().covering_fields.is_empty());
            if is_plain && !fates.contains(&false) && view.manifest().has_reliable_coverage() {
                for segment in index.segments {
                    let ids = segment.metadata().fields.iter().map(|id| successor(id).map_or(*id, |(_, new, _)| *new));
                    carried.kept.push(segment.with_fields(&ids.collect::<Vec<_>>())?);
                }
                continue;
            }
            carried.rebuilt.push(rebuilding(&index, column).await?.ok_or_else(|| {
                Error::unsupported(format!(
                    "Tiltyard cannot build index `{}` on the new values: drop it first",
                    index.name
                ))
            })?);
        }
        Ok(carried)
    }

    /// The segments for `view`, which has the new column.
    pub(crate) async fn segments(mut self, view: &View, files: &StagedFiles) -> Result<Vec<Index>> {
        let builder = Builder::default();
        for (mut blueprint, training) in self.rebuilt {
            if let Some(training) = training {
                blueprint.kind = Arc::new(builder.train(view, &blueprint.key, training).await?);
            }
            self.kept.push(builder.build(view, files, &blueprint, &fragment_ids(view.manifest())).await?.index);
        }
        Ok(self.kept)
    }
}

/// Adds the old and the new id of each field that stays, and whether its values do. Returns that of the outermost.
fn pair(old: &LanceField, new: &LanceField, computed: Option<&[String]>, pairs: &mut Vec<(i32, i32, bool)>) -> bool {
    let mut is_same = computed.is_none() && old.logical_type == new.logical_type;
    is_same &= old.children.len() == new.children.len();
    for (position, child) in old.children.iter().enumerate() {
        let twin = if old.logical_type.is_struct() { new.child(&child.name) } else { new.children.get(position) };
        let within = computed.and_then(|path| match path.split_first() {
            Some((name, rest)) => (*name == child.name).then_some(rest),
            None => Some(path),
        });
        is_same &= twin.is_some_and(|twin| pair(child, twin, within, pairs));
    }
    pairs.push((old.id, new.id, is_same));
    is_same
}

async fn rebuilding(index: &Named<'_>, column: &TableSchema) -> Result<Option<(Blueprint, Option<Training>)>> {
    let (Some(old), Some((_, family))) = (index.extension().await?, index.key()) else { return Ok(None) };
    let key = ColumnPath::from_names(old.key.names(), column.arrow()).filter(|key| family.takes(key.data_type()));
    let Some(key) = key else { return Ok(None) };
    let training = index.model().await?.filter(|model| !model.fits(key.data_type())).map(|model| Training {
        metric: Some(model.metric()),
        is_quantized: model.is_quantized(),
        partitions: Some(model.partitions()),
        sub_vectors: None,
    });
    Ok(Some((Blueprint { key, sibling: old.sibling.filter(|_| training.is_none()), ..old }, training)))
}
