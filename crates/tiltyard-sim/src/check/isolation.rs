//! G4: each version has the rows that a model gets from the version before it and the calls that it holds.

use std::ops::Range;

use tiltyard_commit::format::pb::transaction::Operation;

use super::history::{History, Version};
use super::{Evidence, Verdict, require};
use crate::log::{Edit, Kind};
use crate::rows::Row;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for (table, history) in evidence.tables.iter().enumerate() {
        let mut rows = Vec::new();
        for version in &history.versions {
            let (number, mut only_moves_rows) = (version.number, false);
            for commit in version.calls.iter().map(|call| &evidence.log.commits[*call]) {
                for edit in commit.edits.iter().filter(|edit| edit.table == table) {
                    let is_next = number == edit.read_version + 1;
                    let may_rebase = !commit.exact && edit.kind != Kind::Create;
                    // Its terms held at its commit point.
                    let may_rebase = may_rebase || evidence.scenario.displaces() && commit.edits.len() > 1;
                    require!(is_next || may_rebase, Isolation, "version {number} of table {table} was rebased");

                    match &version.operation {
                        Some(Operation::Restore(base)) if evidence.is_repair(version) => {
                            rows = history.get(base.version).map(|base| base.rows.clone()).unwrap_or_default();
                            apply(edit, &mut rows, history, version)?;
                            rows.extend(appended(history, base.version + 1..number, version));
                        }
                        _ => apply(edit, &mut rows, history, version)?,
                    }
                    only_moves_rows = edit.kind == Kind::Compact;
                }
            }
            rows.sort_unstable();
            let is_right = rows == version.rows;
            require!(is_right || !only_moves_rows, SafeMaintenance, "compaction {number} changed table {table}");
            require!(is_right, Isolation, "version {number} of table {table} has {:?}, not {rows:?}", version.rows);
        }
    }
    Ok(())
}

/// The rows that those of `versions` have added which are appends and fit the columns of `repair`. It cannot tell that of
/// one that has been cleaned up, and says that it has undone it.
fn appended(history: &History, versions: Range<u64>, repair: &Version) -> impl Iterator<Item = Row> {
    let fits = |version: &&Version| {
        version.fields.iter().all(|field| repair.fields.contains(field))
            && repair.fields.iter().all(|field| field.nullable || version.fields.contains(field))
    };
    let appends = versions.filter_map(|number| history.get(number)).filter(|version| version.removed > repair.landed);
    let appends = appends.filter(|version| matches!(version.operation, Some(Operation::Append(_)))).filter(fits);
    appends.flat_map(|version| version.rows.iter().filter(|row| version.calls.contains(&(row.call as usize))).copied())
}

fn apply(edit: &Edit, rows: &mut Vec<Row>, history: &History, version: &Version) -> Verdict {
    let (table, number) = (edit.table, version.number);
    let has_its_id = edit.reserved.is_none_or(|id| version.fragments.iter().any(|fragment| fragment.id == id));
    require!(has_its_id, Isolation, "version {number} of table {table} lacks the reserved id {:?}", edit.reserved);
    for row in &edit.removes {
        require!(rows.contains(row), Isolation, "version {number} of table {table} changes {row:?}, as a rival did");
    }
    rows.retain(|row| !edit.removes.contains(row));
    match edit.kind {
        Kind::Upsert => {
            let twin = rows.iter().find(|row| edit.adds.iter().any(|added| added.key == row.key));
            require!(twin.is_none(), Isolation, "version {number} of table {table} upserts beside {twin:?}");
        }
        Kind::Overwrite => rows.clear(),
        Kind::Restore(restored) => *rows = history.get(restored).map(|old| old.rows.clone()).unwrap_or_default(),
        Kind::Create | Kind::Append | Kind::Delete | Kind::Compact | Kind::Alter(_) | Kind::Index(_) => {}
    }
    rows.extend(&edit.adds);
    Ok(())
}
