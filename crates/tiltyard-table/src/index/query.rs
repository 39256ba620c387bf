//! Works out which part of a filter the indices can answer.

use std::collections::HashSet;

use super::keys::{Cut, KeySet};
use crate::sql::{ColumnPath, Condition, Expr, Key, Node};

/// A set of rows, described by the keys of indexed columns.
#[derive(Debug, PartialEq)]
pub(super) enum Query {
    Keys { column: String, keys: KeySet },
    All(Vec<Query>),
    Any(Vec<Query>),
}

/// A query that finds every row for which a filter is true.
#[derive(Debug, PartialEq)]
pub(super) struct Analysis {
    pub(super) query: Query,
    /// Whether it finds no other row.
    pub(super) exact: bool,
}

/// `indexed` has the [`ColumnPath`] of each indexed column, as text. `None` means that the filter needs a scan.
pub(super) fn analyze(filter: &Expr, indexed: &HashSet<String>) -> Option<Analysis> {
    let found = |column: &ColumnPath, keys, exact| {
        indexed
            .get(&column.to_string())
            .map(|column| Analysis { query: Query::Keys { column: column.clone(), keys }, exact })
    };
    let flag = |value: bool| KeySet::equal_to([Key::Units(i32::from(value).into())]);
    match filter.node() {
        Node::All(operands) => combine(operands, true, indexed),
        Node::Any(operands) => combine(operands, false, indexed),
        Node::IsTrue(operand) => analyze(operand, indexed),
        Node::Column(column) => found(column, flag(true), true),
        Node::Not(operand) => match operand.node() {
            Node::Column(column) => found(column, flag(false), true),
            _ => None,
        },
        Node::Test(column, condition) if indexed.contains(&column.to_string()) => {
            keys_of(condition).and_then(|(keys, exact)| found(column, keys, exact))
        }
        _ => None,
    }
}

/// Conditions on one column become one set of keys, so that `a >= 5 AND a < 9` reads only the pages in between.
fn combine(operands: &[Expr], is_and: bool, indexed: &HashSet<String>) -> Option<Analysis> {
    let (mut by_column, mut others, mut exact) = (Vec::<(String, Vec<KeySet>)>::new(), Vec::new(), true);
    for operand in operands {
        let Some(analysis) = analyze(operand, indexed) else {
            exact = false;
            if is_and { continue } else { return None }
        };
        exact &= analysis.exact;
        let parts = match analysis.query {
            Query::All(nested) if is_and => nested,
            Query::Any(nested) if !is_and => nested,
            part => vec![part],
        };
        for part in parts {
            let Query::Keys { column, keys } = part else {
                others.push(part);
                continue;
            };
            match by_column.iter_mut().find(|(name, _)| *name == column) {
                Some((_, sets)) => sets.push(keys),
                None => by_column.push((column, vec![keys])),
            }
        }
    }
    let merged = by_column.into_iter().filter_map(|(column, sets)| {
        let keys = if is_and { sets.into_iter().reduce(KeySet::intersection)? } else { KeySet::union(sets) };
        Some(Query::Keys { column, keys })
    });
    let mut parts: Vec<_> = merged.chain(others).collect();
    let query = match parts.len() {
        0 | 1 => parts.pop()?,
        _ if is_and => Query::All(parts),
        _ => Query::Any(parts),
    };
    Some(Analysis { query, exact })
}

/// The keys for which `condition` can be true, and whether it is true for them all.
fn keys_of(condition: &Condition) -> Option<(KeySet, bool)> {
    Some(match condition {
        Condition::IsNull => (KeySet::new([Cut::Before(Key::Null)..Cut::After(Key::Null)]), true),
        Condition::Among(keys, _) => (KeySet::equal_to(keys.iter().cloned()), true),
        Condition::Compare(comparison, key) => (KeySet::compared(*comparison, key), true),
        Condition::Like(pattern) => {
            let (prefix, rest) = like_prefix(pattern)?;
            (starting_with(prefix), rest == "%")
        }
    })
}

/// The text before the first wildcard of a `LIKE` pattern, if there is any, and the pattern from there on.
fn like_prefix(pattern: &str) -> Option<(String, &str)> {
    let mut prefix = String::new();
    let mut rest = pattern;
    loop {
        let mut chars = rest.chars();
        match chars.next() {
            Some('\\') => match chars.next() {
                Some(escaped @ ('%' | '_' | '\\')) => prefix.push(escaped),
                _ => break,
            },
            Some('%' | '_') | None => break,
            Some(literal) => prefix.push(literal),
        }
        rest = chars.as_str();
    }
    (!prefix.is_empty()).then_some((prefix, rest))
}

fn starting_with(prefix: String) -> KeySet {
    // UTF-8 sorts by code point, so the range ends where the last character that has a successor is raised.
    let mut above = prefix.trim_end_matches(char::MAX).to_owned();
    let end = match above.pop().and_then(|last| (last..=char::MAX).nth(1)) {
        Some(successor) => Cut::Before(Key::Bytes(format!("{above}{successor}").into())),
        None => Cut::End,
    };
    KeySet::new([Cut::Before(Key::Bytes(prefix.into()))..end])
}
