//! Applies an operation to a manifest. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tiltyard_format::{Fragment, Fragments, Lineage, Manifest, flags, pb};

use crate::conflict::indices;
use crate::transaction::operation::{Change, Edits};
use crate::{Alteration, Error, Result, commit_log, partitioned};

/// Turns `manifest`, a copy of the head's, into the next version's. `base` is the read version's, and `deleted` what
/// the change's deletions make of the head's fragments. New fragments get the `reserved` ids, and then fresh ones.
/// `version` is the number that it is to have.
pub(crate) fn apply(
    change: &Change,
    manifest: &mut Manifest,
    base: Option<&Manifest>,
    deleted: &BTreeMap<u64, Option<Fragment>>,
    mut reserved: Range<u64>,
    version: u64,
) -> Result<()> {
    let needs_sorting = !reserved.is_empty();
    let mut add = |manifest: &mut Manifest, fragments: &[Fragment]| add(manifest, fragments, &mut reserved, version);
    match change {
        Change::Overwrite { schema, file_version, fragments, .. } => {
            manifest.schema = schema.clone();
            manifest.data_format = Some(pb::DataFormat { file_format: "lance".into(), version: file_version.clone() });
            manifest.fragments = Fragments::default();
            manifest.indices.clear();
            add(manifest, fragments)?;
        }
        Change::Append { fragments } => add(manifest, fragments)?,
        Change::Delete { .. } => substitute(manifest, deleted),
        Change::Update { fragments, .. } => {
            substitute(manifest, deleted);
            add(manifest, fragments)?;
        }
        // The bitmaps of other segments keep the old ids, so there the new fragments count as not indexed.
        Change::Rewrite { groups, indices: update } => {
            substitute(manifest, &groups.iter().flat_map(|(old, _)| old).map(|id| (*id, None)).collect());
            let kept = manifest.fragments.len();
            groups.iter().try_for_each(|(_, new)| add(manifest, new))?;
            let added = manifest.fragments.iter().skip(kept).filter_map(|new| u32::try_from(new.id()).ok()).collect();
            indices::follow_rewrite(manifest, update, added)?;
        }
        Change::Alter(Alteration { fields, files, fragments, segments, .. }) => {
            substitute(manifest, deleted);
            add(manifest, fragments)?;
            set_fields(manifest, fields, files, version)?;
            manifest.indices.extend(segments.iter().cloned());
        }
        Change::Project { fields } => set_fields(manifest, fields, &BTreeMap::new(), version)?,
        // The copy is the restored version's, and `keep_high_water_marks` has seen to it.
        Change::Restore { instead: None, .. } => {}
        Change::Restore { instead: Some((_, fragments)), .. } => add(manifest, fragments)?,
        // As in Lance, a table that has had no fragment passes over id 0.
        Change::ReserveFragments { count } => {
            manifest.max_fragment_id = Some(manifest.max_fragment_id.unwrap_or(0).saturating_add((*count).into()));
        }
        Change::UpdateConfig(update) => {
            edit(&mut manifest.config, &update.config);
            edit(&mut manifest.table_metadata, &update.table_metadata);
            edit(&mut manifest.schema.metadata, &update.schema_metadata);
            for field in &mut manifest.schema.fields {
                update.field_metadata.get(&field.id).inspect(|edits| edit(&mut field.metadata, edits));
            }
        }
        Change::CreateIndex(update) => {
            manifest.indices.retain(|segment| !update.removes(segment));
            for segment in &update.added {
                let trimmed = indices::trimmed(segment, base.unwrap_or(manifest), manifest)?;
                manifest.indices.push(trimmed);
            }
        }
    }
    if needs_sorting {
        let mut fragments: Vec<Fragment> = manifest.fragments.iter().collect();
        fragments.sort_by_key(Fragment::id);
        manifest.fragments = fragments.into_iter().collect();
    }
    set_flags(change, manifest)
}

/// Ids are never handed out twice, even when the versions that used them are undone.
pub(crate) fn keep_high_water_marks(restored: &mut Manifest, head: &Manifest) {
    restored.version = head.version;
    restored.max_fragment_id = restored.max_fragment_id.max(head.max_fragment_id);
    restored.max_allocated_field_id = restored.max_allocated_field_id.max(head.max_allocated_field_id);
    restored.next_row_id = restored.next_row_id.max(head.next_row_id);
    restored.reader_flags |= head.reader_flags & flags::MIXED_FILE_VERSIONS;
    restored.writer_flags |= head.writer_flags & flags::MIXED_FILE_VERSIONS;
    commit_log::keep_identity(restored, head);
    partitioned::keep_high_water_marks(restored, head);
}

pub(crate) fn edit<V: From<String>>(map: &mut BTreeMap<String, V>, edits: &Edits) {
    for (key, value) in edits {
        match value {
            Some(value) => map.insert(key.clone(), value.clone().into()),
            None => map.remove(key),
        };
    }
}

fn add(manifest: &mut Manifest, fragments: &[Fragment], reserved: &mut Range<u64>, version: u64) -> Result<()> {
    let mut numbered = Vec::with_capacity(fragments.len());
    for fragment in fragments {
        // Encoding the manifest refuses ids beyond 32 bits.
        let id = reserved.next().unwrap_or(manifest.max_fragment_id.map_or(0, |highest| highest.saturating_add(1)));
        let mut fragment = fragment.with_id(id)?;
        if manifest.has_stable_row_ids() {
            fragment =
                fragment.with_lineage(&Lineage::of(&fragment)?.committed(version, &mut manifest.next_row_id)?)?;
        }
        numbered.push(fragment);
        manifest.max_fragment_id = manifest.max_fragment_id.max(Some(id));
    }
    manifest.fragments.extend(numbered);
    Ok(())
}

fn substitute(manifest: &mut Manifest, substitutes: &BTreeMap<u64, Option<Fragment>>) {
    let fragments = manifest.fragments.iter();
    manifest.fragments =
        fragments.filter_map(|fragment| substitutes.get(&fragment.id()).cloned().unwrap_or(Some(fragment))).collect();
}

fn set_fields(
    manifest: &mut Manifest,
    fields: &[pb::Field],
    files: &BTreeMap<u64, Vec<pb::DataFile>>,
    version: u64,
) -> Result<()> {
    let live: BTreeSet<i32> = fields.iter().map(|field| field.id).collect();
    let refit = |mut fragment: Fragment| -> Result<Fragment> {
        for file in files.get(&fragment.id()).into_iter().flatten() {
            fragment = fragment.with_file(file)?;
            if fragment.has_lineage()? {
                fragment = fragment.with_lineage(&Lineage::of(&fragment)?.updated_at(version))?;
            }
        }
        let mut has_file = false;
        let trimmed = fragment.retain_files(|file| {
            let needed = file.fields.iter().any(|id| live.contains(id));
            has_file |= needed;
            needed
        })?;
        if !has_file {
            let id = fragment.id();
            return Err(Error::invalid_input(format!(
                "fragment {id} would be left with no stored column, which Lance cannot read: compact the table first"
            )));
        }
        Ok(trimmed)
    };
    manifest.fragments = manifest.fragments.iter().map(refit).collect::<Result<_>>()?;
    manifest.schema.fields = fields.to_vec();
    manifest.indices.retain(|segment| segment.metadata().fields.iter().all(|id| live.contains(id)));
    Ok(())
}

fn set_flags(change: &Change, manifest: &mut Manifest) -> Result<()> {
    let mut both = manifest.reader_flags & (flags::MIXED_FILE_VERSIONS | flags::STABLE_ROW_IDS | flags::BASE_PATHS);
    if matches!(change, Change::Append { .. } | Change::UpdateConfig(_) | Change::CreateIndex(_)) {
        // Old tables have deletions without the flag, which no reader since has needed.
        both |= manifest.reader_flags & flags::DELETIONS;
    } else {
        for fragment in manifest.fragments.iter() {
            if fragment.deletion_file()?.is_some() {
                both |= flags::DELETIONS;
                break;
            }
        }
    }
    manifest.reader_flags = both;
    manifest.writer_flags = both | if manifest.config.is_empty() { 0 } else { flags::CONFIG };
    if manifest.has_stable_row_ids() && manifest.indices.iter().any(|it| !it.is_system() && !it.holds_row_ids()) {
        manifest.writer_flags |= flags::ADDRESS_INDICES;
    }
    Ok(())
}
