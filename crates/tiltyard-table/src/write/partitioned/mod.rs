//! What a draft does beyond the usual if its table is [partitioned](crate::partitioned).
//!
//! | Step | Where |
//! |-|-|
//! | start, and reach for the partitions that a change needs | here |
//! | write rows into their partitions | [`route`] |
//! | make one transaction for each partition that has changed | [`split`](mod@split) |

mod route;
mod split;

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use futures::TryStreamExt;
use tiltyard_commit::partitioned::{DATASET, is_anchor, stamp};
use tiltyard_commit::{Conflict, Error, Overlap, Result, Snapshot, Staging, Storage, Subject, Table};
use tiltyard_partition::{Group, values_of};

pub(super) use self::route::{Router, Routes};
pub(super) use self::split::{Scope, split};
use super::change::Kind;
use super::draft::{Content, Draft};
use super::input::{Input, Required, Written};
use super::redo::Found;
use super::{Change, staged};
use crate::partitioned::{Distinct, Formula, Layout, MAX_PARTITIONS_PER_WRITE};
use crate::scan::Plan;
use crate::schema::TableSchema;
use crate::sql::Predicate;
use crate::view::View;

/// `None` unless the table is partitioned, or is to be.
pub(super) fn layout_of(storage: &Storage, base: Option<&Snapshot>) -> Result<Option<Layout>> {
    match base.map(Snapshot::manifest) {
        Some(anchor) if is_anchor(anchor) || storage.partitions().is_some() => Layout::of(anchor).map(Some),
        Some(_) => Ok(None),
        None => Ok(storage.partitions().map(|_| Layout::default())),
    }
}

/// A change to one partition could leave it with another's rows, or with other columns.
pub(super) fn refuse_partition(table: &Table, base: Option<&Snapshot>, group: staged::Group) -> Result<()> {
    let is_stamped = group != staged::Group::Settings && base.is_some_and(|base| stamp(base.manifest()).is_some());
    match is_stamped.then(|| table.name()).flatten().filter(|name| name.parts().ends_with(&[DATASET.into()])) {
        Some(name) => {
            Err(Error::invalid_input(format!("{name} is a partition: change it through its partitioned table")))
        }
        None => Ok(()),
    }
}

/// A write goes on with the latest version if cleanup has removed its partitions' older ones.
pub(super) fn blame_cleanup(table: &Staging, error: Error) -> Error {
    match table.base().filter(|base| is_anchor(base.manifest()) && error.is_not_found(Subject::Version)) {
        Some(base) => {
            Conflict::retryable(table.table().storage(), base.version(), error.to_string()).over(Overlap::CleanedUp)
        }
        None => error,
    }
}

/// What a create or an overwrite starts from, which is `empty`.
pub(super) async fn whole_table(
    empty: View,
    replaced: Option<&Snapshot>,
    layout: Option<Layout>,
    changes: &[Change],
) -> Result<Content> {
    let asked =
        changes.iter().find_map(|change| if let Kind::PartitionBy(terms) = &change.0 { Some(terms) } else { None });
    let Some(mut layout) = layout else {
        return asked.map_or(Ok(Content::new(empty, None)), |_| Err(not_partitioned()));
    };
    let (mut schema, mut terms) = (empty.schema().clone(), Vec::new());
    if let Some(replaced) = replaced {
        // The specs name their sources by id, so an id is never given to another column.
        let before = TableSchema::from_manifest(&replaced.manifest().schema)?;
        schema = TableSchema::numbered_from(layout.next_field_id, schema.arrow())?.keeping_ids_of(&before);
        terms = layout.terms(&before)?;
        layout.indices.clear();
    } else if !empty.existing_partitions().await?.is_empty() {
        let reason = "it has partitions already. If they are those of no table, drop them by name";
        return Err(Conflict::retryable(empty.storage(), 1, reason).into());
    } else if asked.is_none() {
        layout.spec()?;
    }
    layout.partition_by(&asked.map_or(Ok(terms), |asked| Layout::parse(asked, &schema))?, &schema)?;
    Ok(Content::new(View::empty(empty.storage(), &schema, empty.file_version()?, false, empty.cache()), Some(layout)))
}

fn not_partitioned() -> Error {
    Error::invalid_input("the table is not partitioned, and only a new one can be: write its rows to one")
}

/// How many partitions one commit can have beside the anchor.
async fn room_for_partitions(view: &View) -> Result<usize> {
    Ok(view.partitions()?.anchor().await?.max_tables().saturating_sub(1))
}

fn too_many_for_store(room: usize) -> Error {
    Error::invalid_input(format!(
        "this catalog's store can commit to {room} partitions at once, and the write needs more"
    ))
}

impl Draft<'_> {
    pub(super) fn layout(&self) -> Result<&Layout> {
        self.layout.as_ref().ok_or_else(not_partitioned)
    }

    pub(super) fn partition_by(&mut self, texts: &[String]) -> Result<()> {
        let schema = self.schema().clone();
        self.layout.as_mut().ok_or_else(not_partitioned)?.partition_by(&Layout::parse(texts, &schema)?, &schema)
    }

    pub(super) async fn reach_matching(&mut self, filter: Option<&Predicate>) -> Result<()> {
        if self.layout.is_some() {
            self.altered = self.altered.reach_matching(filter).await?;
        }
        Ok(())
    }

    /// For a change to every partition, which is refused before any work if the store cannot commit it.
    pub(super) async fn reach_all(&mut self) -> Result<()> {
        if self.layout.is_none() {
            return Ok(());
        }
        self.reach_matching(None).await?;
        let room = room_for_partitions(&self.altered).await?;
        if self.altered.members().len() > room { Err(too_many_for_store(room)) } else { Ok(()) }
    }

    /// Reaches for the partitions that can have the `keys` of these rows. Only a field that the keys decide rules any out.
    pub(super) async fn reach_keys(&mut self, rows: &Written, keys: &[String]) -> Result<()> {
        let Some(layout) = &self.layout else { return Ok(()) };
        let mut decided = BTreeMap::new();
        for field in layout.specs.values().flat_map(|spec| &spec.fields) {
            let is_decided =
                |formula: &Formula| formula.sources.iter().all(|it| keys.iter().any(|key| key == it.root()));
            let formula = Formula::bind(field, self.schema()).ok().flatten().filter(is_decided);
            decided.extend(formula.map(|formula| (field.field_id.clone(), (formula, None::<Distinct>))));
        }
        let mut morsels = self.plan_over(rows).columns(keys)?.morsels();
        while !decided.is_empty()
            && let Some(morsel) = morsels.try_next().await?
        {
            decided.retain(|_, (formula, seen)| {
                let added = formula.of_rows(&morsel.batch).and_then(|values| match seen.as_mut() {
                    Some(seen) => seen.extend(&[values]),
                    None => Distinct::of(&[values]).map(|first| *seen = Some(first)),
                });
                added.is_ok() && seen.as_ref().is_some_and(|seen| seen.count() <= MAX_PARTITIONS_PER_WRITE)
            });
        }
        let mut values = BTreeMap::new();
        for (field_id, (_, seen)) in decided {
            values.extend(
                seen.map(|seen| seen.columns()).transpose()?.into_iter().flatten().map(|it| (field_id.clone(), it)),
            );
        }
        if rows.rows() > 0 { self.reach_having(&values).await } else { Ok(()) }
    }

    /// Reaches for the partitions in which each of these fields, by id, has one of its values.
    async fn reach_having(&mut self, values: &BTreeMap<String, ArrayRef>) -> Result<()> {
        let choose = |group: &Group| {
            let fields = group.spec().into_iter().flat_map(|spec| &spec.fields).enumerate();
            let each =
                fields.filter_map(|(position, field)| Some(group.having(position, values.get(&field.field_id)?)));
            each.fold(group.all(), |all, one| &all & &one)
        };
        self.altered = self.altered.reach(&choose).await?;
        Ok(())
    }
}

/// Deletes the rows that belong to the partitions of the given ones, wherever they are, and adds those.
pub(super) async fn replace_partitions(draft: &mut Draft<'_>, input: &mut Input) -> Result<()> {
    let formulas = draft.layout()?.formulas(draft.schema())?;
    let written = input.write(draft, Required::NotNullable).await?;
    let mut found = Found::default();
    if let Some((spec, partitions)) = draft.routes_of(&written.fragments)?.filter(|(_, all)| !all.is_empty()) {
        let values = values_of(&spec, partitions.iter())?;
        draft
            .reach_having(&spec.fields.iter().map(|field| field.field_id.clone()).zip(values.clone()).collect())
            .await?;
        let replaced = Distinct::of(&values)?;
        let sources: Vec<_> =
            formulas.iter().flat_map(|it| &it.sources).map(|source| source.root().to_owned()).collect();
        let mut matches = Plan::new(&draft.view()).columns(sources)?.map(move |morsel| {
            let values = formulas.iter().map(|formula| formula.of_rows(&morsel.batch)).collect::<Result<Vec<_>>>()?;
            let offsets = morsel.offsets.offsets().zip(replaced.has(&values)?).filter(|(_, is_replaced)| *is_replaced);
            Ok((morsel.fragment, offsets.map(|(offset, _)| offset).collect::<Vec<_>>()))
        });
        while let Some((fragment, offsets)) = matches.try_next().await? {
            found.extend(fragment, offsets.into_iter());
        }
    }
    draft.counts.deleted += found.len();
    draft.counts.inserted += written.rows();
    draft.is_exclusive = true;
    draft.replace(&found, &written.fragments)
}
