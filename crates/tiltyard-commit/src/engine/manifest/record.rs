//! Describes an operation the way that other Lance writers read it.

use std::collections::BTreeMap;

use tiltyard_format::pb::transaction::{self as record, Operation as Recorded};
use tiltyard_format::{Fragment, Index, Manifest, pb};

use crate::Result;
use crate::fragments::by_id;
use crate::transaction::operation::{Change, Edits};

/// The record of an operation that reads the same on any head, and so can be written before the head is known.
pub(crate) fn in_advance(change: &Change) -> Result<Option<Recorded>> {
    Ok(Some(match change {
        Change::Append { fragments } => Recorded::Append(record::Append { fragments: unnumbered(fragments)? }),
        Change::Overwrite { schema, fragments, .. } => Recorded::Overwrite(record::Overwrite {
            fragments: unnumbered(fragments)?,
            schema: schema.fields.clone(),
            schema_metadata: schema.metadata.clone(),
            ..Default::default()
        }),
        Change::Project { fields } => {
            Recorded::Project(record::Project { schema: fields.clone(), preserves_nullability: true })
        }
        Change::Restore { version, .. } => Recorded::Restore(record::Restore { version: *version }),
        Change::ReserveFragments { count } => {
            Recorded::ReserveFragments(record::ReserveFragments { num_fragments: *count })
        }
        Change::UpdateConfig(update) => Recorded::UpdateConfig(record::UpdateConfig {
            config_updates: update_map(&update.config),
            table_metadata_updates: update_map(&update.table_metadata),
            schema_metadata_updates: update_map(&update.schema_metadata),
            field_metadata_updates: (update.field_metadata.iter())
                .filter_map(|(id, edits)| Some((*id, update_map(edits)?)))
                .collect(),
            ..Default::default()
        }),
        Change::Delete { .. }
        | Change::Update { .. }
        | Change::Rewrite { .. }
        | Change::Alter(_)
        | Change::CreateIndex(_) => return Ok(None),
    }))
}

/// The record of `change`, which has turned `head` into `next`.
pub(crate) fn once_applied(
    change: &Change,
    head: &Manifest,
    next: &Manifest,
    deleted: &BTreeMap<u64, Option<Fragment>>,
) -> Result<Option<Recorded>> {
    let updated_fragments = || decoded(deleted.values().flatten().cloned());
    let emptied = || deleted.iter().filter(|(_, left)| left.is_none()).map(|(id, _)| *id).collect();
    Ok(Some(match change {
        Change::Delete { predicate, .. } => Recorded::Delete(record::Delete {
            updated_fragments: updated_fragments()?,
            deleted_fragment_ids: emptied(),
            predicate: predicate.clone(),
        }),
        Change::Update { fragments, .. } => Recorded::Update(record::Update {
            removed_fragment_ids: emptied(),
            updated_fragments: updated_fragments()?,
            new_fragments: unnumbered(fragments)?,
            ..Default::default()
        }),
        Change::Rewrite { groups, indices } => {
            let before = by_id(head, |_| true);
            let mut added = next.fragments.iter().filter(|fragment| !before.contains_key(&fragment.id()));
            let groups = groups.iter().map(|(old, new)| {
                Ok(record::RewriteGroup {
                    old_fragments: decoded(old.iter().filter_map(|id| before.get(id)).cloned())?,
                    new_fragments: decoded(added.by_ref().take(new.len()))?,
                })
            });
            let rewritten = |&(old, new): &(usize, usize)| {
                let (old, new) = (&indices.removed[old], &indices.added[new]);
                let pb::IndexMetadata { uuid, index_details, index_version, files, .. } = new.metadata().clone();
                record::RewrittenIndex {
                    old_id: old.metadata().uuid.clone(),
                    new_id: uuid,
                    new_index_details: index_details,
                    new_index_version: index_version.unwrap_or(0).unsigned_abs(),
                    new_index_files: files,
                }
            };
            let (groups, rewritten_indices) =
                (groups.collect::<Result<_>>()?, indices.remapped.iter().map(rewritten).collect());
            Recorded::Rewrite(record::Rewrite { groups, rewritten_indices, ..Default::default() })
        }
        Change::Alter(alteration) => Recorded::Merge(record::Merge {
            fragments: decoded(next.fragments.iter())?,
            schema: alteration.fields.clone(),
            schema_metadata: next.schema.metadata.clone(),
            // Otherwise Lance would put an append on top that was written for the old columns.
            preserves_nullability: !alteration.outdates_rows(&head.schema),
        }),
        Change::CreateIndex(update) => {
            let metadata = |segment: &Index| segment.metadata().clone();
            let kept = next.indices.len().saturating_sub(update.added.len());
            Recorded::CreateIndex(record::CreateIndex {
                new_indices: next.indices.iter().skip(kept).map(metadata).collect(),
                removed_indices: head.indices.iter().filter(|segment| update.removes(segment)).map(metadata).collect(),
            })
        }
        Change::Append { .. }
        | Change::Overwrite { .. }
        | Change::Project { .. }
        | Change::Restore { .. }
        | Change::ReserveFragments { .. }
        | Change::UpdateConfig(_) => return in_advance(change),
    }))
}

fn decoded(fragments: impl Iterator<Item = Fragment>) -> Result<Vec<pb::DataFragment>> {
    fragments.map(|fragment| Ok(fragment.decode()?)).collect()
}

/// Without the ids that each attempt gives anew, of fragments and of rows.
fn unnumbered(fragments: &[Fragment]) -> Result<Vec<pb::DataFragment>> {
    let outline =
        |pb::DataFragment { files, physical_rows, .. }| pb::DataFragment { files, physical_rows, ..Default::default() };
    fragments.iter().map(|fragment| Ok(outline(fragment.decode()?))).collect()
}

fn update_map(edits: &Edits) -> Option<record::UpdateMap> {
    let entries = edits.iter().map(|(key, value)| record::UpdateMapEntry { key: key.clone(), value: value.clone() });
    (!edits.is_empty()).then(|| record::UpdateMap { update_entries: entries.collect(), replace: false })
}
