//! Finds a column's vector index, and the candidates that it gives for a query.

use futures::future::try_join_all;
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{Error, Result};
use tiltyard_index::{Family, Metric, VectorQuery};

use super::inventory::{Named, Trusted, field, fragment_ids};
use crate::sql::ColumnPath;
use crate::view::View;

/// The segments of one vector index that can be searched.
pub(crate) struct VectorIndex<'a> {
    pub(crate) metric: Metric,
    pub(crate) is_quantized: bool,
    segments: Vec<Trusted<'a>>,
}

impl<'a> VectorIndex<'a> {
    /// The index on `column` that covers the most, among those of `metric` if one is given.
    pub(crate) async fn find(view: &'a View, column: &ColumnPath, metric: Option<Metric>) -> Result<Option<Self>> {
        let (id, live) = (field(view, column)?.id, fragment_ids(view.manifest()));
        let (mut found, mut unreadable) = (Vec::new(), None);
        for index in Named::all(view) {
            let is_relevant = |segment: &&tiltyard_format::Index| {
                segment.metadata().fields == [id] && segment.kind().is_none_or(|kind| kind == Family::Vector.name())
            };
            if !index.segments.iter().any(is_relevant) {
                continue;
            }
            match index.model().await? {
                Some(model) if metric.is_none_or(|metric| metric == model.metric()) => {
                    let mut segments = index.trusted(column, &live).await?;
                    segments.retain(|it| it.opened.vectors().is_some_and(|vectors| vectors.model().goes_with(&model)));
                    found.push(Self { metric: model.metric(), is_quantized: model.is_quantized(), segments });
                }
                Some(_) => {}
                None => unreadable = Some(index.name),
            }
        }
        if let (None, [], Some(name)) = (metric, found.as_slice(), unreadable) {
            return Err(Error::unsupported(format!(
                "index `{name}` is not of a kind that Tiltyard can search: name the metric, and every row is compared"
            )));
        }
        Ok(found.into_iter().max_by_key(|index| index.covered().len()))
    }

    pub(crate) fn covered(&self) -> RoaringBitmap {
        self.segments.iter().fold(RoaringBitmap::new(), |all, segment| all | &segment.fragments)
    }

    /// The addresses of the rows that seem nearest.
    pub(crate) async fn candidates(&self, query: VectorQuery<'_>) -> Result<RoaringTreemap> {
        let search = async |segment: &Trusted<'_>| {
            let admits = |entry: u64| segment.address(entry).is_some_and(query.admits);
            let Some(vectors) = segment.opened.vectors() else { return Ok(Vec::new()) };
            let mut found = vectors.nearest(VectorQuery { admits: &admits, ..query }).await?;
            found.retain_mut(|row| segment.address(row.address).map(|address| row.address = address).is_some());
            Ok::<_, Error>(found)
        };
        let mut searches = Vec::new();
        for segment in &self.segments {
            searches.push(search(segment));
        }
        let mut nearest = try_join_all(searches).await?.concat();
        nearest.sort_unstable();
        Ok(nearest.iter().take(query.rows).map(|row| row.address).collect())
    }
}
