//! G4 for columns: each version has those that a model computes, and no value is lost or read as another column's.

use std::collections::BTreeSet;

use tiltyard_commit::format::pb;

use super::history::Version;
use super::{Evidence, Verdict, require};
use crate::columns::{ColumnChange, origin, type_code};
use crate::log::Kind;
use crate::rows::Row;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for (table, history) in evidence.tables.iter().enumerate().filter(|_| evidence.scenario.alters) {
        for (before, version) in history.versions.iter().zip(history.after(1)) {
            check_files(table, version)?;
            if !evidence.is_repair(version) {
                let restored = evidence.edits(table, version).find_map(|(_, edit)| match edit.kind {
                    Kind::Restore(number) => history.get(number),
                    _ => None,
                });
                check_change(evidence, table, restored.unwrap_or(before), version)?;
            }
        }
    }
    Ok(())
}

fn check_files(table: usize, version: &Version) -> Verdict {
    let number = version.number;
    for (fragment, field) in version.fragments.iter().flat_map(|it| version.fields.iter().map(move |field| (it, field)))
    {
        let codes = fragment.files.iter().flat_map(|(file, _)| file.fields.iter().zip(&file.column_indices));
        let codes: Vec<i32> = codes.filter(|(id, _)| **id == field.id).map(|(_, code)| *code).collect();
        let is_sound = (codes == [type_code(field)] || codes.is_empty() && field.nullable)
            && fragment.files.iter().all(|(_, values)| *values == fragment.files[0].1);
        require!(
            is_sound,
            Isolation,
            "in version {number} of table {table}, fragment {} misfits {}",
            fragment.id,
            field.name
        );
    }
    Ok(())
}

fn check_change(evidence: &Evidence<'_>, table: usize, before: &Version, version: &Version) -> Verdict {
    let (number, mut wanted, mut computed) = (version.number, columns(before), None);
    for (call, edit) in evidence.edits(table, version) {
        match edit.kind {
            Kind::Overwrite => wanted.clear(),
            Kind::Alter(ColumnChange::AddNulls) => _ = wanted.insert(call),
            Kind::Alter(ColumnChange::AddComputed { .. }) => computed = Some(call),
            Kind::Alter(ColumnChange::Cast(column)) => computed = Some(column),
            Kind::Alter(ColumnChange::Drop(column)) => _ = wanted.remove(&column),
            _ => {}
        }
    }
    wanted.extend(computed);
    require!(columns(version) == wanted, Isolation, "version {number} of table {table} lacks the columns {wanted:?}");

    for (field, column) in version.fields.iter().filter_map(|field| Some((field, origin(field)?))) {
        let earlier = before.fields.iter().find(|earlier| earlier.name == field.name);
        let mut had_value = earlier.map(|earlier| with_value(before, earlier)).unwrap_or_default();
        let writers = evidence.edits(table, version).filter(|(_, edit)| edit.columns.contains(&column));
        had_value.extend(writers.flat_map(|(_, edit)| &edit.adds));
        let has_value = with_value(version, field);
        let is_lost = |row: &&Row| (computed == Some(column) || had_value.contains(row)) && !has_value.contains(row);
        let lost = version.rows.iter().find(is_lost);
        require!(lost.is_none(), Isolation, "in version {number} of table {table}, {lost:?} has no {}", field.name);
    }
    Ok(())
}

fn columns(version: &Version) -> BTreeSet<usize> {
    version.fields.iter().filter_map(origin).collect()
}

fn with_value(version: &Version, field: &pb::Field) -> BTreeSet<Row> {
    let filled = version.fragments.iter().filter(|it| it.files.iter().any(|(file, _)| file.fields.contains(&field.id)));
    filled.flat_map(|fragment| &fragment.live).map(|found| found.row).collect()
}
