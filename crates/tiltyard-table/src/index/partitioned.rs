//! The indices of a partitioned table. Each partition has its own, and the anchor says which a new one is to get.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use roaring::{RoaringBitmap, RoaringTreemap};
use tiltyard_commit::{
    CommitOptions, ConfigUpdate, Error, Operation, Result, Subject, Transaction, already_applied, partitioned,
};
use tiltyard_index::Metric;

use super::inventory::{Named, fragment_ids};
use super::job::Settings;
use super::publish::{Edit, publish};
use super::upkeep::Goal;
use super::{Hits, IndexKind, IndexSummary, Indexed, NewIndex};
use crate::Dataset;
use crate::partitioned::{IndexRecipe, Layout, only_describing};
use crate::sql::ColumnPath;
use crate::view::View;

/// A partition with fewer vectors gets no index of them, since comparing them all is as quick.
const FEW_VECTORS: usize = 256;
const PARTITIONS_AT_ONCE: usize = 8;

type Search<'a> = &'a (dyn Fn(View) -> BoxFuture<'a, Result<Option<Hits>>> + Sync);

/// Runs `search` on each of the view's partitions that has indices.
pub(super) async fn search(view: &View, search: Search<'_>) -> Result<Option<Hits>> {
    // After a change of columns, a name can stand for another column than in the partitions.
    let has_same_columns = view.reached().is_some_and(|it| it.anchor.manifest().schema == view.manifest().schema);
    let indexed = view.members().iter().filter(|it| has_same_columns && !it.version.manifest().indices.is_empty());
    let (indexed, mut all) = (Vec::from_iter(indexed), None);
    let searches = stream::iter(0..indexed.len()).map(|at| {
        let member = indexed[at];
        async move { Ok::<_, Error>((member, search(member.view(view)?).await?)) }
    });
    let mut searches = searches.buffered(PARTITIONS_AT_ONCE);
    while let Some((member, hits)) = searches.try_next().await? {
        let Some(Hits { covered, rows, exact, searches }) = hits else { continue };
        let all: &mut Hits = all.get_or_insert_with(|| Hits::exactly(Default::default(), Default::default()));
        let ids: HashMap<u32, u32> = member.ids().map(|(own, id)| (own as u32, id as u32)).collect();
        all.covered.extend(covered.iter().filter_map(|own| ids.get(&own)));
        all.rows |= RoaringTreemap::from_bitmaps(
            rows.bitmaps().filter_map(|(own, rows)| Some((*ids.get(&own)?, rows.clone()))),
        );
        all.exact &= exact;
        for new in searches {
            match all.searches.iter_mut().find(|known| known.index == new.index) {
                Some(known) => {
                    known.segments += new.segments;
                    known.pages_read += new.pages_read;
                    known.pages += new.pages;
                }
                None => all.searches.push(new),
            }
        }
    }
    Ok(all)
}

/// The metric of the vector index that every partition is to have on `column`.
pub(crate) fn recipe_metric(view: &View, column: &ColumnPath) -> Result<Option<Metric>> {
    let recipes = Layout::of(view.manifest())?.indices.into_values();
    let mut on_column = recipes.filter(|recipe| recipe.column == column.to_string());
    on_column.next().map(|recipe| recipe.metric.map_or(Ok(Metric::default()), |metric| metric.parse())).transpose()
}

pub(super) async fn list(anchor: &View) -> Result<Vec<IndexSummary>> {
    let (view, mut all) = (anchor.reach_all().await?, BTreeMap::new());
    let live = fragment_ids(view.manifest());
    let empty = |name: &str, kind, columns| IndexSummary {
        name: name.into(),
        kind,
        columns,
        segments: Vec::new(),
        uncovered_fragments: Vec::new(),
    };
    for member in view.members().iter().filter(|member| !member.version.manifest().indices.is_empty()) {
        let (own, ids) = (member.view(&view)?, member.ids().collect::<HashMap<_, _>>());
        for index in Named::all(&own) {
            let IndexSummary { name, kind, columns, mut segments, .. } =
                index.summary(&fragment_ids(own.manifest()))?;
            let covered = segments.iter_mut().flat_map(|segment| segment.fragments.iter_mut().flatten());
            covered.for_each(|id| *id = ids.get(&u64::from(*id)).map_or(0, |id| *id as u32));
            all.entry(name.clone()).or_insert_with(|| empty(&name, kind, columns)).segments.extend(segments);
        }
    }
    for (name, recipe) in Layout::of(anchor.manifest())?.indices {
        let kind = recipe.kind.parse::<IndexKind>()?.family().name().into();
        all.entry(name.clone()).or_insert_with(|| empty(&name, kind, vec![recipe.column]));
    }
    for index in all.values_mut() {
        let covered: RoaringBitmap = index.segments.iter().flat_map(|it| it.fragments.iter().flatten()).collect();
        index.uncovered_fragments = (&live - covered).iter().collect();
    }
    Ok(all.into_values().collect())
}

/// Those of the indices that `partition` is to have and can have, but has not.
pub(crate) async fn lacking(partition: &Dataset, layout: &Layout) -> Result<Vec<(String, NewIndex)>> {
    let (view, mut lacking) = (partition.view(), Vec::new());
    for (name, recipe) in layout.indices.iter().filter(|(name, _)| Named::find(&view, name).is_none()) {
        let index = NewIndex::from_recipe(name, recipe)?;
        // A cast may have given its column a type that it cannot take.
        if index.resolve(&view).is_ok() && is_worthwhile(&index, partition).await? {
            lacking.push((name.clone(), index));
        }
    }
    Ok(lacking)
}

async fn is_worthwhile(index: &NewIndex, partition: &Dataset) -> Result<bool> {
    let Some(needed) = index.vectors_needed().map(|needed| needed.max(FEW_VECTORS) as u64) else { return Ok(true) };
    let filter = format!("{} IS NOT NULL", index.resolve(&partition.view())?.1.quoted());
    Ok(partition.scan().filter(filter).limit(needed).count().await? == needed)
}

pub(super) async fn pursue(dataset: &Dataset, goal: Goal, settings: Settings) -> Result<Indexed> {
    let (view, layout) = (dataset.view(), Layout::of(dataset.snapshot().manifest())?);
    let run = |partition: Dataset, goal: Goal, settings: &Settings| {
        publish(partition.clone(), partition.snapshot(), Some(goal), Vec::new(), settings.clone())
    };
    match &goal {
        Goal::Create(index) => {
            let (name, key) = index.resolve(&view)?;
            let recipe = index.recipe(&key);
            if layout.indices.get(&name).is_some_and(|known| known.column != recipe.column) {
                return Err(Error::already_exists(Subject::Index, format!("`{name}`, of another column,")));
            }
            if let Some(earlier) = earlier(dataset, &settings.options).await? {
                return Ok(earlier);
            }
            let (own, goal) = (&Settings { options: CommitOptions::default(), ..settings.clone() }, &goal);
            let build = |partition| async move {
                if is_worthwhile(index, &partition).await? {
                    run(partition, goal.clone(), own).await
                } else {
                    Ok(Indexed::default())
                }
            };
            let built = dataset.on_each_partition(|partition| build(partition).boxed()).await?;
            Ok(total(built, Some(record(dataset, &name, Some(recipe), settings.options).await?)))
        }
        Goal::Complete { name, .. } => {
            only_describing(&settings.options)?;
            let (goal, layout, settings) = (&goal, &layout, &settings);
            let complete = |partition: Dataset| async move {
                let mut done = Vec::new();
                if name.as_ref().is_none_or(|name| Named::find(&partition.view(), name).is_some()) {
                    done.push(run(partition.clone(), goal.clone(), settings).await?);
                }
                for (own, index) in lacking(&partition, layout).await? {
                    if name.as_ref().is_none_or(|name| *name == own) {
                        done.push(run(partition.clone(), Goal::Create(index), settings).await?);
                    }
                }
                Ok(done)
            };
            let done = dataset.on_each_partition(|partition| complete(partition).boxed()).await?.concat();
            match name.as_ref().filter(|name| done.is_empty() && !layout.indices.contains_key(*name)) {
                Some(name) => Err(no_index(dataset, name)),
                None => Ok(total(done.clone(), done.iter().any(|it| it.version.is_some()).then(|| dataset.version()))),
            }
        }
    }
}

/// The recipe goes first, so that maintenance does not build the index again meanwhile.
pub(super) async fn drop_index(dataset: &Dataset, name: &str, settings: Settings) -> Result<Indexed> {
    if let Some(earlier) = earlier(dataset, &settings.options).await? {
        return Ok(earlier);
    }
    if list(&dataset.view()).await?.iter().all(|index| index.name != name) {
        return Err(no_index(dataset, name));
    }
    let version = record(dataset, name, None, settings.options).await?;
    let remove = |partition: Dataset| async move {
        let (base, view) = partition.current();
        match Named::find(&view, name) {
            Some(_) => publish(partition, base, None, vec![Edit::Drop(name.into())], Settings::default()).await,
            None => Ok(Indexed::default()),
        }
    };
    Ok(total(dataset.on_each_partition(|partition| remove(partition).boxed()).await?, Some(version)))
}

async fn earlier(dataset: &Dataset, options: &CommitOptions) -> Result<Option<Indexed>> {
    let earlier = already_applied(std::slice::from_ref(dataset.table()), options).await?;
    Ok(earlier.into_iter().flatten().next().map(|earlier| total(Vec::new(), Some(earlier.version))))
}

async fn record(dataset: &Dataset, name: &str, recipe: Option<IndexRecipe>, options: CommitOptions) -> Result<u64> {
    let entry = (format!("{}{name}", partitioned::INDEX), recipe.map(|recipe| serde_json::json!(recipe).to_string()));
    let nothing = Transaction::new(Some(&dataset.snapshot()), Operation::update_config(ConfigUpdate::default()));
    let transaction = nothing.with_bookkeeper(Arc::new(BTreeMap::from([entry]))).with_options(options);
    let committed = dataset.table().commit(transaction).await?;
    dataset.advance(&committed.snapshot);
    Ok(committed.version)
}

fn no_index(dataset: &Dataset, name: &str) -> Error {
    Error::not_found(Subject::Index, format!("`{name}` of {}", dataset.table().storage()))
}

fn total(all: Vec<Indexed>, version: Option<u64>) -> Indexed {
    all.into_iter().fold(Indexed { version, ..Indexed::default() }, |total, one| Indexed {
        version,
        segments_added: total.segments_added + one.segments_added,
        segments_removed: total.segments_removed + one.segments_removed,
        fragments_indexed: total.fragments_indexed + one.fragments_indexed,
    })
}
