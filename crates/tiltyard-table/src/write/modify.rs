//! Deletes, updates, and the replacement of the rows that match a filter.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use tiltyard_commit::{Conflict, Error, KeyCheck, Result, Snapshot, Storage};
use tiltyard_format::Fragment;

use super::Update;
use super::assignments::Assignments;
use super::draft::Draft;
use super::input::{Input, Required};
use super::keys::show_row;
use super::redo::{Found, Kept, without_rows};
use crate::lineage;
use crate::lineage::columns::is_positional;
use crate::scan::{Morsel, Plan};
use crate::schema::TableSchema;
use crate::sql::Predicate;
use crate::view::View;

/// The work of a delete. Its SQL is compiled once, so that `now()` is the same for every row.
pub(super) struct Deleted {
    filter: Predicate,
    rows: Found,
}

/// The work of an update.
pub(super) struct Updated {
    filter: Option<Predicate>,
    values: Assignments,
    rows: Found,
    /// The new version of each of `rows`, in their order.
    fragments: Vec<Fragment>,
}

/// Returns the compiled filter.
pub(super) async fn delete(draft: &mut Draft<'_>, sql: &str, earlier: &mut Kept<Deleted>) -> Result<Predicate> {
    let known = earlier.peek(draft.columns()).map(|work| work.filter.clone());
    let filter = known.map_or_else(|| draft.columns().filter(sql), Ok)?;
    draft.reach_matching(Some(&filter)).await?;
    let (view, start) = (draft.view(), async { Ok(Deleted { filter, rows: Found::default() }) });
    earlier.outdated(&view).map_or(Ok(()), |work| check_still_there(&view, Some(&work.filter), work.rows.len()))?;
    let (mut work, delta) = earlier.resume(&view, start).await?;
    check_still_there(&view, Some(&work.filter), work.rows.follow(&delta).len())?;
    let mut matches = delta.plan(&view).no_columns().filter(Some(work.filter.clone()), delta.is_first).await?.morsels();
    let mut pass = draft.start_pass(None);
    while let Some(Morsel { fragment, offsets, .. }) = matches.try_next().await? {
        work.rows.extend(fragment, offsets.offsets());
        pass.advance(offsets.len());
    }
    draft.counts.deleted += work.rows.len();
    draft.filters.push(sql.to_owned());
    draft.predicates.push(Some(work.filter.clone()));
    draft.replace(&work.rows, &[])?;
    let filter = work.filter.clone();
    earlier.keep(view, work);
    Ok(filter)
}

/// Deletes the matching rows, and adds the given ones, which must match too.
pub(super) async fn replace(
    draft: &mut Draft<'_>,
    sql: &str,
    input: &mut Input,
    earlier: &mut Kept<Deleted>,
) -> Result<()> {
    let filter = delete(draft, sql, earlier).await?;
    let check = Matching::check(&filter, draft.schema())?;
    draft.keys.push(check);
    let written = input.write(draft, Required::NotNullable).await?;
    let added = written.fragments.iter().map(|fragment| draft.add_one(fragment)).collect::<Result<_>>()?;
    draft.counts.inserted += written.rows();

    let (plan, mut rows) = (Plan::new(&draft.view()).fragments(added).columns(filter.columns())?, 0);
    let mut checked = plan.map(move |Morsel { batch, .. }| {
        let stray = filter.evaluate(&batch)?.values().iter().position(|matches| !matches);
        Ok((batch.num_rows(), stray.map(|row| (row, show_row(&batch, row)))))
    });
    while let Some((count, stray)) = checked.try_next().await? {
        if let Some((row, values)) = stray {
            let row = rows + row + 1;
            return Err(Error::invalid_input(format!(
                "row {row} ({values}) does not match the filter of the rows that it replaces"
            )));
        }
        rows += count;
    }
    Ok(())
}

/// Keeps a commit from landing on rows that have come to match a filter.
#[derive(Debug)]
pub(crate) struct Matching {
    filter: Predicate,
    columns: TableSchema,
}

impl Matching {
    pub(crate) fn check(filter: &Predicate, table: &TableSchema) -> Result<Arc<dyn KeyCheck>> {
        Ok(Arc::new(Self { filter: filter.clone(), columns: table.project(filter.columns())? }))
    }
}

#[async_trait]
impl KeyCheck for Matching {
    async fn any_present(&self, table: &Storage, snapshot: &Snapshot, fragments: &[Fragment]) -> Result<bool> {
        let view = View::new(table, snapshot, Arc::default())?;
        if !self.columns.is_part_of(view.schema()) {
            return Ok(true);
        }
        let plan = Plan::new(&view).fragments(fragments.to_vec()).no_columns();
        Ok(plan.filter(Some(self.filter.clone()), false).await?.morsels().try_next().await?.is_some())
    }

    fn filter(&self) -> Option<&str> {
        Some(self.filter.sql())
    }
}

/// Deletes the matching rows and adds their new versions.
pub(super) async fn update(draft: &mut Draft<'_>, update: &Update, earlier: &mut Kept<Updated>) -> Result<()> {
    let parse = || update.filter.as_ref().map(|sql| draft.columns().filter(sql)).transpose();
    let filter = earlier.peek(draft.columns()).map_or_else(parse, |work| Ok(work.filter.clone()))?;
    draft.reach_matching(filter.as_ref()).await?;
    let view = draft.view();
    let start = async {
        if update.assignments.is_empty() {
            return Err(Error::invalid_input("an update must set at least one column"));
        }
        let values = Assignments::compile(&update.assignments, view.schema().arrow(), view.schema().arrow())?;

        Ok(Updated { filter, values, rows: Found::default(), fragments: Vec::new() })
    };
    earlier.outdated(&view).map_or(Ok(()), |work| check_still_there(&view, work.filter.as_ref(), work.rows.len()))?;
    let (mut work, delta) = earlier.resume(&view, start).await?;
    let lost = work.rows.follow(&delta);
    check_still_there(&view, work.filter.as_ref(), lost.len())?;
    work.fragments = without_rows(draft, work.fragments, &lost).await?;

    let values = work.values.clone();
    let plan =
        delta.plan(&view).computing(values.values().cloned()).filter(work.filter.clone(), delta.is_first).await?;
    let mut updated =
        plan.map(move |morsel| Ok(Morsel { batch: values.apply(&morsel.batch, &morsel.batch)?, ..morsel }));
    let mut pass = draft.start_pass(None);
    let mut writer = draft.writer(view.schema())?;
    while let Some(morsel) = updated.try_next().await? {
        writer.write(&morsel.batch).await?;
        work.rows.extend(morsel.fragment, morsel.offsets.offsets());
        pass.advance(morsel.batch.num_rows());
    }
    work.fragments.extend(writer.into_fragments().await?);

    draft.counts.updated += work.rows.len();
    draft.predicates.push(work.filter.clone());
    draft.replace(&work.rows, &lineage::inherit(&view, &work.fragments, work.rows.addresses().map(Some))?)?;
    earlier.keep(view, work);
    Ok(())
}

/// A filter on addresses would not find the rows again that a rival has moved.
fn check_still_there(view: &View, filter: Option<&Predicate>, lost: u64) -> Result<()> {
    match filter.iter().flat_map(|filter| filter.columns()).find(|name| lost > 0 && is_positional(view, name)) {
        Some(name) => {
            let reason = format!("it may have moved or deleted rows that were chosen by `{name}`: look them up again");
            Err(Conflict::incompatible(view.storage(), view.manifest().version, reason).into())
        }
        None => Ok(()),
    }
}
