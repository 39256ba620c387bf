//! G9: the graph of what must come before what has no cycle.
//!
//! Its nodes are the versions, with those of one commit as one. Each comes after its predecessor. A commit that has read
//! a table comes after the version that it read, and before the one from which on that read gives something else.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{History, Version};
use super::{Evidence, Verdict, require};
use crate::log::Lookup;
use crate::rows::Row;
use crate::scenario::Role;

type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

pub(super) fn check(evidence: &Evidence<'_>) -> Verdict {
    let mut graph = Graph::new();
    for history in &evidence.tables {
        for (earlier, later) in history.versions.iter().zip(history.after(1)) {
            graph.entry(&earlier.transaction_id).or_default().insert(&later.transaction_id);
        }
    }
    let versions = || evidence.tables.iter().flat_map(|history| &history.versions);
    for reader in versions() {
        for lookup in &Vec::from_iter(reader.calls.iter().flat_map(|call| lookups(evidence, *call))) {
            let history = &evidence.tables[lookup.table];
            let Some(read) = history.get(lookup.version) else { continue };
            graph.entry(&read.transaction_id).or_default().insert(&reader.transaction_id);
            if let Some(writer) = overwriter(history, lookup, read, reader) {
                graph.entry(&reader.transaction_id).or_default().insert(&writer.transaction_id);
            }
        }
    }
    let cycle = cycles(graph);
    let calls: BTreeSet<_> =
        versions().filter(|it| cycle.contains(&*it.transaction_id)).flat_map(|it| &it.calls).collect();
    require!(cycle.is_empty(), Serializable, "no order of the calls {calls:?} explains what they read");
    Ok(())
}

/// The restore of a catalog has read all of each table that it leaves alone.
fn lookups<'a>(evidence: &'a Evidence<'_>, call: usize) -> impl Iterator<Item = Lookup> + 'a {
    let commit = &evidence.log.commits[call];
    let conditional = commit.edits.iter().filter(|edit| edit.is_conditional && !evidence.scenario.has(Role::Outsider));
    let unchanged = conditional.filter(move |edit| evidence.tables[edit.table].holding(call).next().is_none());
    let whole = unchanged.map(|edit| Lookup { table: edit.table, version: edit.read_version, keys: 0..u32::MAX });
    commit.lookups.iter().cloned().chain(whole)
}

/// The version after the last one, up to the reader's own, that has the rows which were read. A change that is undone
/// again before the reader commits is no conflict.
fn overwriter<'a>(history: &'a History, lookup: &Lookup, read: &Version, reader: &Version) -> Option<&'a Version> {
    let matches = |version: &Version| -> Vec<Row> {
        version.rows.iter().filter(|row| lookup.keys.contains(&row.key)).copied().collect()
    };
    let others = history.after(lookup.version).iter().take_while(|it| it.transaction_id != reader.transaction_id);
    let last_same = others.clone().filter(|version| matches(version) == matches(read)).last();
    others.clone().find(|version| version.number > last_same.unwrap_or(read).number)
}

/// What is left when the nodes that lead nowhere, or that nothing leads to, are taken away again and again.
fn cycles(mut graph: Graph<'_>) -> BTreeSet<&str> {
    loop {
        let (nodes, reached): (BTreeSet<_>, BTreeSet<_>) =
            (graph.keys().copied().collect(), graph.values().flatten().copied().collect());
        graph.retain(|node, next| reached.contains(node) && !next.is_disjoint(&nodes));
        if graph.len() == nodes.len() {
            return nodes;
        }
    }
}
