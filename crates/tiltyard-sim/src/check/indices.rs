//! G4 and G6 for indices: a segment has every row of the fragments that it covers, and only a change to the index or
//! to its column uncovers a row.

use std::collections::BTreeSet;

use roaring::RoaringBitmap;

use super::history::Version;
use super::{Evidence, Verdict, require};
use crate::columns::ColumnChange;
use crate::indices::{self, IndexChange};
use crate::log::Kind;
use crate::rows::Row;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for (table, history) in evidence.tables.iter().enumerate() {
        let mut before = BTreeSet::new();
        for version in &history.versions {
            let (number, covered) = (version.number, covered_rows(table, version)?);
            let may_uncover = evidence.is_repair(version)
                || evidence.edits(table, version).any(|(_, edit)| match edit.kind {
                    Kind::Index(change) => change != IndexChange::Extend,
                    Kind::Alter(change) => matches!(change, ColumnChange::Cast(_) | ColumnChange::Drop(_)),
                    kind => matches!(kind, Kind::Overwrite | Kind::Restore(_)),
                });
            let uncovered = before.difference(&covered).find(|(_, row)| version.rows.binary_search(row).is_ok());
            require!(
                may_uncover || uncovered.is_none(),
                SafeMaintenance,
                "version {number} of table {table} uncovers {uncovered:?}"
            );
            before = covered;
        }
    }
    Ok(())
}

/// Each with the name of its index.
fn covered_rows(table: usize, version: &Version) -> Verdict<BTreeSet<(&str, Row)>> {
    let (number, mut covered) = (version.number, BTreeSet::new());
    for (segment, file) in &version.segments {
        let (name, entries) = (segment.name.as_str(), indices::entries(file));
        let fragments = RoaringBitmap::deserialize_from(&*segment.fragment_bitmap).unwrap_or_default();
        let field = version.fields.iter().find(|field| segment.fields == [field.id]);
        require!(field.is_some(), Isolation, "in version {number} of table {table}, the index {name} has no column");
        for found in version.fragments.iter().filter(|it| fragments.contains(it.id as u32)).flat_map(|it| &it.live) {
            let is_found = field.is_some_and(|field| entries.contains(&indices::entry(field, *found)));
            let is_once = is_found && covered.insert((name, found.row));
            require!(
                is_once,
                Isolation,
                "in version {number} of table {table}, the index {name} misses or doubles {:?}",
                found.row
            );
        }
    }
    Ok(covered)
}
