//! Answers a filter, or a list of keys, from a version's indices.

use std::collections::HashMap;

use arrow::array::ArrayRef;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::Serialize;
use tiltyard_commit::Result;
use tiltyard_index::{Family, Probe};

use super::inventory::{Named, fragment_ids};
use super::keys::{probe, probe_for};
use super::partitioned;
use super::query::{Query, analyze};
use crate::fragment::fragment_of;
use crate::scan::unworkable;
use crate::sql::{ColumnPath, Predicate};
use crate::view::View;

/// A search that needs over half of an index, and more pages than this, is slower than a scan.
const ALWAYS_WORTHWHILE_PAGES: usize = 256;

/// What one search of one index reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IndexSearch {
    /// The index's name.
    pub index: String,
    /// Its column.
    pub column: String,
    /// The segments searched.
    pub segments: usize,
    /// The pages whose keys were examined, from storage or from the cache.
    pub pages_read: usize,
    /// The pages in those segments. Those of a BITMAP are its values, and those of a ZONEMAP its zones.
    pub pages: usize,
}

/// The rows that can match, in the fragments that indices can speak for.
#[derive(Debug)]
pub(crate) struct Hits {
    /// The fragments answered for. All others have to be scanned.
    pub(crate) covered: RoaringBitmap,
    /// Addresses within `covered`, of deleted rows too.
    pub(crate) rows: RoaringTreemap,
    /// Whether all these rows do match, so that the filter need not be applied to them.
    pub(crate) exact: bool,
    pub(crate) searches: Vec<IndexSearch>,
}

impl Hits {
    pub(crate) fn exactly(covered: RoaringBitmap, rows: RoaringTreemap) -> Self {
        Self { covered, rows, exact: true, searches: Vec::new() }
    }

    /// In a fragment that only one side covers, that side's rows are the candidates.
    fn and(mut self, other: Self) -> Self {
        let alone = |side: &Self, rest: &Self| in_fragments(&side.rows, &(&side.covered - &rest.covered));
        self.rows = (&self.rows & &other.rows) | alone(&self, &other) | alone(&other, &self);
        self.exact &= other.exact && self.covered == other.covered;
        self.covered |= other.covered;
        self.searches.extend(other.searches);
        self
    }

    /// A fragment that only one side covers has to be scanned.
    fn or(mut self, other: Self) -> Self {
        self.covered &= other.covered;
        self.rows = in_fragments(&(self.rows | other.rows), &self.covered);
        self.exact &= other.exact;
        self.searches.extend(other.searches);
        self
    }
}

fn in_fragments(rows: &RoaringTreemap, fragments: &RoaringBitmap) -> RoaringTreemap {
    let kept = rows.bitmaps().filter(|(fragment, _)| fragments.contains(*fragment));
    RoaringTreemap::from_bitmaps(kept.map(|(fragment, offsets)| (fragment, offsets.clone())))
}

/// The candidates for `filter`, or `None` if no index helps.
pub(crate) async fn by_filter(view: &View, filter: &Predicate) -> Result<Option<Hits>> {
    if view.is_partitioned() {
        return partitioned::search(view, &|own| async move { by_own_filter(&own, filter).await }.boxed()).await;
    }
    by_own_filter(view, filter).await
}

async fn by_own_filter(view: &View, filter: &Predicate) -> Result<Option<Hits>> {
    let Some(searcher) = Searcher::new(view, filter.columns())? else { return Ok(None) };
    let Some(analysis) = analyze(filter.expr(), &searcher.indices.keys().cloned().collect()) else { return Ok(None) };
    Ok(searcher.answer(&analysis.query).await?.map(|hits| Hits { exact: hits.exact && analysis.exact, ..hits }))
}

/// The rows whose top-level `column` may hold one of `keys`, or `None` if no index helps.
pub(crate) async fn by_keys(view: &View, column: &str, keys: &ArrayRef) -> Result<Option<Hits>> {
    if view.is_partitioned() {
        return partitioned::search(view, &|own| async move { by_own_keys(&own, column, keys).await }.boxed()).await;
    }
    by_own_keys(view, column, keys).await
}

async fn by_own_keys(view: &View, column: &str, keys: &ArrayRef) -> Result<Option<Hits>> {
    let Some(searcher) = Searcher::new(view, &[column.to_owned()])? else { return Ok(None) };
    let is_the_column = |key: &ColumnPath| key.names().eq([column]) && key.data_type() == keys.data_type();
    match searcher.indices.values().find(|(key, _)| is_the_column(key)) {
        Some((key, index)) => searcher.probe(key, index, &probe_for(keys.clone()).map_err(unworkable)?).await,
        None => Ok(None),
    }
}

struct Searcher<'a> {
    live: RoaringBitmap,
    /// By column, as its path displays.
    indices: HashMap<String, (ColumnPath, Named<'a>)>,
}

impl<'a> Searcher<'a> {
    /// Picks, for each key within the top-level `columns`, the index that covers the most, and of equals the most exact.
    fn new(view: &'a View, columns: &[String]) -> Result<Option<Self>> {
        let mut relevant: Vec<_> =
            Named::all(view).into_iter().filter_map(|index| Some((index.key()?, index))).collect();
        relevant.retain(|((key, family), _)| {
            *family != Family::Vector && columns.iter().any(|column| column == key.root())
        });
        relevant.sort_by_key(|((_, family), _)| *family);
        if relevant.is_empty() {
            return Ok(None);
        }
        let live = fragment_ids(view.manifest());
        let mut indices: HashMap<String, (ColumnPath, Named)> = HashMap::new();
        for ((key, _), index) in relevant {
            let column = key.to_string();
            match indices.get(&column) {
                Some((_, rival)) if rival.claimed(&live)?.len() >= index.claimed(&live)?.len() => {}
                _ => drop(indices.insert(column, (key, index))),
            }
        }
        Ok(Some(Self { live, indices }))
    }

    fn answer<'q>(&'q self, query: &'q Query) -> BoxFuture<'q, Result<Option<Hits>>> {
        async move {
            let parts = match query {
                Query::All(parts) | Query::Any(parts) => parts,
                Query::Keys { column, keys } => {
                    let Some((key, index)) = self.indices.get(column) else { return Ok(None) };
                    return self.probe(key, index, &probe(keys, key.data_type()).map_err(unworkable)?).await;
                }
            };
            let (is_and, mut complete) = (matches!(query, Query::All(_)), true);
            let mut combined: Option<Hits> = None;
            for part in parts {
                match (self.answer(part).await?, combined.take()) {
                    (None, earlier) if is_and => (combined, complete) = (earlier, false),
                    (None, _) => return Ok(None),
                    (Some(hits), None) => combined = Some(hits),
                    (Some(hits), Some(earlier)) if is_and => combined = Some(earlier.and(hits)),
                    (Some(hits), Some(earlier)) => combined = Some(earlier.or(hits)),
                }
            }
            Ok(combined.map(|hits| Hits { exact: hits.exact && complete, ..hits }))
        }
        .boxed()
    }

    async fn probe(&self, key: &ColumnPath, index: &Named<'_>, probe: &Probe) -> Result<Option<Hits>> {
        let trusted = index.trusted(key, &self.live).await?;
        let segments: Vec<_> = trusted.iter().filter_map(|it| Some((it.opened.keys()?, it))).collect();
        let wanted = segments.iter().map(|(keys, _)| keys.locate(probe)).collect::<Result<Vec<_>>>()?;
        let search = IndexSearch {
            index: index.name.to_owned(),
            column: key.to_string(),
            segments: segments.len(),
            pages_read: wanted.iter().map(|pages| pages.len()).sum(),
            pages: segments.iter().map(|(keys, _)| keys.pages()).sum(),
        };
        if segments.is_empty() || search.pages_read > (search.pages / 2).max(ALWAYS_WORTHWHILE_PAGES) {
            return Ok(None);
        }
        let mut searching = Vec::new();
        let mut covered = RoaringBitmap::new();
        for ((keys, segment), wanted) in segments.iter().zip(&wanted) {
            searching.push(async move {
                let Some(locator) = segment.locator else { return keys.find(probe, wanted, &segment.fragments).await };
                let ids = keys.find(probe, wanted, &(0..=fragment_of(locator.end())).collect()).await?;
                Ok(ids.iter().filter_map(|id| segment.address(id)).collect())
            });
            covered |= &segment.fragments;
        }
        let rows = try_join_all(searching).await?.into_iter().fold(RoaringTreemap::new(), |all, rows| all | rows);
        Ok(Some(Hits {
            covered,
            rows,
            exact: segments.iter().all(|(keys, _)| keys.is_exact()),
            searches: vec![search],
        }))
    }
}
