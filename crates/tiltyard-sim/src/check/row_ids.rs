//! Stable row ids: a row keeps its id, and no other row ever gets it but by replacing that one.

use std::collections::{BTreeMap, BTreeSet};

use super::{Evidence, Verdict, require};
use crate::log::Kind;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    for (table, history) in evidence.tables.iter().enumerate().filter(|_| evidence.scenario.stable_row_ids) {
        let (mut id_of, mut given) = (BTreeMap::new(), BTreeSet::new());
        for version in &history.versions {
            let (number, distinct) = (version.number, BTreeSet::from_iter(version.ids.iter().map(|(id, _)| id)));
            require!(
                distinct.len() == version.rows.len(),
                Isolation,
                "version {number} of table {table} doubles a row id"
            );
            for &(id, row) in &version.ids {
                let edits = evidence.log.commits[row.call as usize].edits.iter();
                let mut upserts = edits.filter(|edit| edit.table == table && edit.kind == Kind::Upsert);
                let replaced = upserts.find_map(|edit| id_of.get(edit.removes.first()?));
                let is_right = id_of.get(&row).or(replaced).map_or(!given.contains(&id), |own| *own == id);
                require!(is_right, Isolation, "version {number} of table {table} gives {row:?} the wrong id {id}");
                id_of.insert(row, id);
                given.insert(id);
            }
        }
    }
    Ok(())
}
