//! Refuses transactions that make no sense on their own read version, before anything is written.

use std::collections::{BTreeMap, BTreeSet};

use tiltyard_format::names::is_detached;
use tiltyard_format::{Fragment, Manifest, pb};

use crate::conflict::indices;
use crate::fragments::check_consistent;
use crate::transaction::operation::{Change, ConfigUpdate, IndexUpdate};
use crate::{Alteration, CommitOptions, Error, Result, Subject, Table, Transaction, commit_log};

const MAX_APPLICATION_BYTES: usize = 256;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::invalid_input(message))
}

pub(crate) fn transaction(table: &Table, transaction: &Transaction) -> Result<()> {
    let Transaction { base, operation, options, .. } = transaction;
    terms(options)?;
    let Some(base) = base else {
        return match &operation.0 {
            Change::Overwrite { schema, fragments, .. } if !options.detached => {
                fields(&schema.fields).and(new_fragments(fragments))
            }
            _ => Err(table.not_found()),
        };
    };
    if base.path().parent() != Some(table.storage().versions_dir()) {
        return invalid(format!("the transaction was made for another table than {}", table.storage()));
    }
    if is_detached(base.version()) && !options.detached {
        return invalid("only a detached commit can build on a detached version");
    }
    table.check_writable(base)?;
    if !matches!(operation.0, Change::Overwrite { .. } | Change::Restore { .. }) {
        check_consistent(table.storage(), base.manifest())?;
    }
    change(&operation.0, base.manifest())
}

fn terms(options: &CommitOptions) -> Result<()> {
    if options.keys.contains("") {
        return invalid("an idempotency key cannot be empty");
    }
    if options.sequences.keys().any(|application| !(1..=MAX_APPLICATION_BYTES).contains(&application.len())) {
        return invalid(format!("an application id must have 1 to {MAX_APPLICATION_BYTES} bytes"));
    }
    let has_conditions =
        !options.keys.is_empty() || !options.sequences.is_empty() || options.expected_version.is_some();
    if options.detached && has_conditions {
        return invalid("a detached commit can have no idempotency key, sequence number or expected version");
    }
    Ok(())
}

fn change(change: &Change, base: &Manifest) -> Result<()> {
    match change {
        Change::Overwrite { schema, fragments, .. } => fields(&schema.fields).and(new_fragments(fragments)),
        Change::Append { fragments } => new_fragments(fragments),
        Change::Delete { rows, .. } => existing_fragments(rows.keys(), base),
        Change::Update { rows, fragments, .. } => existing_fragments(rows.keys(), base).and(new_fragments(fragments)),
        Change::Rewrite { groups, indices } => {
            for new in groups.iter().flat_map(|(_, new)| new).filter(|_| base.has_stable_row_ids()) {
                if !new.has_lineage()? {
                    return invalid("the table has stable row ids, so a rewritten fragment needs its rows' lineage");
                }
            }
            segments(indices, base, u64::MAX)?;
            existing_fragments(groups.iter().flat_map(|(old, _)| old), base)?;
            groups.iter().try_for_each(|(_, new)| new_fragments(new))
        }
        Change::Alter(alteration) => altered(alteration, base),
        Change::Project { fields } => new_schema(fields, base, None),
        Change::Restore { .. } | Change::ReserveFragments { .. } => Ok(()),
        Change::UpdateConfig(update) => config(update, base),
        Change::CreateIndex(update) => {
            segments(update, base, base.max_fragment_id.map_or(0, |id| id.saturating_add(1)))
        }
    }
}

fn fields(fields: &[pb::Field]) -> Result<()> {
    let (mut ids, mut names) = (BTreeSet::new(), BTreeSet::new());
    for field in fields {
        let has_parent = field.parent_id == -1 || ids.contains(&field.parent_id);
        if field.id < 0 || !has_parent || !ids.insert(field.id) {
            return invalid(format!("the field {:?} needs an id of its own, and its parent before it", field.name));
        }
        if !names.insert((field.parent_id, &field.name)) {
            return invalid(format!("two columns are called {:?}", field.name));
        }
    }
    if fields.is_empty() { invalid("a table needs at least one column") } else { Ok(()) }
}

fn new_fragments(fragments: &[Fragment]) -> Result<()> {
    for fragment in fragments {
        let fragment = fragment.decode()?;
        let rows_fit = (1..=u64::from(u32::MAX)).contains(&fragment.physical_rows);
        if fragment.files.is_empty() || !rows_fit || fragment.deletion_file.is_some() {
            return invalid("a new fragment needs a data file and 1 to 2^32 - 1 rows, none of them deleted");
        }
    }
    Ok(())
}

fn existing_fragments<'a>(ids: impl Iterator<Item = &'a u64>, base: &Manifest) -> Result<()> {
    let mut unclaimed: BTreeSet<u64> = base.fragments.iter().map(|fragment| fragment.id()).collect();
    for id in ids {
        if !unclaimed.remove(id) {
            return invalid(format!("fragment {id} is named twice, or is not in version {}", base.version));
        }
    }
    Ok(())
}

fn altered(alteration: &Alteration, base: &Manifest) -> Result<()> {
    let Alteration { fields, rows, fragments, segments, has_checked_nulls, .. } = alteration;
    // Writers expect a field id to be given out again only after a projection.
    let frees_ids = alteration.drops_a_field(&base.schema) && !alteration.adds_a_field(&base.schema);
    if frees_ids {
        return invalid(match alteration.changes_rows() || *has_checked_nulls {
            true => "one version cannot both drop a column and change rows or require values; commit them apart",
            false => "an operation that only drops columns must be `Operation::project`",
        });
    }
    let is_new = |id: &i32| base.schema.field(*id).is_none() && fields.iter().any(|field| field.id == *id);
    if let Some(segment) = segments.iter().find(|segment| !segment.metadata().fields.iter().any(is_new)) {
        return invalid(format!("the index {:?} is not on a new column", segment.name()));
    }
    existing_fragments(rows.keys(), base).and(new_fragments(fragments))?;
    new_schema(fields, base, Some(alteration))
}

/// Without an `alteration`, no field may be new.
fn new_schema(new: &[pb::Field], base: &Manifest, alteration: Option<&Alteration>) -> Result<()> {
    fields(new)?;
    let (files, has_checked_nulls) =
        (alteration.map(|it| &it.files), alteration.is_some_and(|it| it.has_checked_nulls));
    let first_free = if files.is_some() { base.next_field_id()? } else { i32::MAX };
    let all_null = files.is_none_or(BTreeMap::is_empty) && !base.fragments.is_empty();
    for field in new {
        let sound = match base.schema.field(field.id) {
            Some(old) => {
                (old.parent_id, &old.logical_type) == (field.parent_id, &field.logical_type)
                    && (field.nullable || !old.nullable || has_checked_nulls)
            }
            None => field.id >= first_free && (field.nullable || field.parent_id >= 0 || !all_null),
        };
        if !sound {
            return invalid(format!("the table's rows do not fit the column {:?} as it is described", field.name));
        }
    }
    match files.filter(|files| !files.is_empty()) {
        Some(files) if files.len() != base.fragments.len() => invalid("new columns need a file for every fragment"),
        Some(files) => existing_fragments(files.keys(), base),
        None => Ok(()),
    }
}

fn config(update: &ConfigUpdate, base: &Manifest) -> Result<()> {
    if let Some(key) = update.table_metadata.keys().find(|key| key.starts_with(commit_log::PREFIX)) {
        return invalid(format!("cannot change {key:?}: table metadata under {:?} is reserved", commit_log::PREFIX));
    }
    match update.field_metadata.keys().find(|id| base.schema.field(**id).is_none()) {
        Some(id) => invalid(format!("the table has no field with id {id}")),
        None => Ok(()),
    }
}

/// New segments may cover fragments whose ids are below `id_limit`.
fn segments(update: &IndexUpdate, base: &Manifest, id_limit: u64) -> Result<()> {
    for removed in &update.removed {
        if !base.indices.iter().any(|segment| segment.metadata().uuid == removed.metadata().uuid) {
            return Err(Error::not_found(Subject::Index, format_args!("segment {}", removed.uuid()?)));
        }
    }
    if let Some(system) = base.indices.iter().find(|segment| segment.is_system() && update.removes(segment)) {
        return invalid(format!("{:?} is Lance's own bookkeeping, which other indices depend on", system.name()));
    }
    for segment in &update.added {
        let (name, fields) = (segment.name(), &segment.metadata().fields);
        if name.is_empty() || segment.is_system() || segment.uuid().is_err() {
            return invalid(format!("a segment of the index {name:?} needs a UUID and a name that is not reserved"));
        }
        if fields.is_empty() || fields.iter().any(|id| base.schema.field(*id).is_none()) {
            return invalid(format!("the index {name:?} is not on columns of the table"));
        }
        if !segment.metadata().covering_fields.is_empty() {
            return Err(Error::unsupported(format!(
                "the index {name:?} covers further columns, which Tiltyard cannot keep up"
            )));
        }
        let Ok(Some(coverage)) = segment.coverage() else {
            return invalid(format!("a segment of the index {name:?} does not say which fragments it covers"));
        };
        // A later fragment with that id would count as indexed.
        if coverage.max().is_some_and(|id| u64::from(id) >= id_limit) {
            return invalid(format!("a segment of the index {name:?} covers a fragment that the table never had"));
        }
    }
    indices::misfit(update, base)?.map_or(Ok(()), |(_, reason)| invalid(reason))
}
