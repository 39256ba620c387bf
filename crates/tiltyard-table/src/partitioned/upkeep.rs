//! Work that is done on each partition by itself. None of it changes a row, so none needs the anchor's commit.

use arrow::array::Scalar;
use arrow::compute::kernels::cmp::distinct;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::{CommitOptions, Error, Result};
use tiltyard_partition::Transform;

use super::{Formula, Member, refuse_pinned};
use crate::Dataset;
use crate::scan::{Plan, unworkable};
use crate::view::View;

/// Each may hold many rows in memory.
const PARTITIONS_AT_ONCE: usize = 4;

impl Dataset {
    /// Does `work` on each partition that the handle's version has.
    pub(crate) async fn on_each_partition<'a, T: Send + 'a>(
        &self,
        work: impl Fn(Self) -> BoxFuture<'a, Result<T>> + Send + Sync,
    ) -> Result<Vec<T>> {
        let members = self.view().reach_all().await?.members().to_vec();
        if let Some(pinned) = members.iter().find(|member| member.entry.pin.is_some()) {
            return Err(refuse_pinned(&pinned.table));
        }
        let each = stream::iter(0..members.len()).map(|position| {
            let opened = Self::from_snapshot(members[position].table.clone(), members[position].version.clone());
            let work = opened.map(&work);
            async move { work?.await }
        });
        each.buffered(PARTITIONS_AT_ONCE).try_collect().await
    }
}

/// Terms for the commits of single partitions, of which none stands for the whole.
pub(crate) fn only_describing(options: &CommitOptions) -> Result<()> {
    if options.runs_once() || options.expected_version().is_some() || options.is_detached() {
        return Err(Error::invalid_input(
            "each partition is maintained in a commit of its own, so that takes no key, sequence number or expected version",
        ));
    }
    Ok(())
}

/// The damage, if the partition has rows that belong to another. Filters would miss them.
pub(crate) async fn misplaced_rows(view: &View, member: &Member) -> Result<Option<Error>> {
    let mut expected = Vec::new();
    for (field, value) in member.entry.spec.iter().flat_map(|spec| &spec.fields).zip(&member.entry.values) {
        let is_known = field.rule.transform != Some(Transform::Unknown);
        let formula = Formula::bind(field, view.schema())?.filter(|_| is_known);
        expected.extend(formula.zip(value.clone()).map(|(formula, value)| (field.field_id.clone(), formula, value)));
    }
    let columns: Vec<_> =
        expected.iter().flat_map(|(_, formula, _)| &formula.sources).map(|it| it.root().to_owned()).collect();
    let mut strays = Plan::new(&member.view(view)?).columns(columns)?.map(move |morsel| {
        for (field, formula, value) in &expected {
            if distinct(&formula.of_rows(&morsel.batch)?, &Scalar::new(value)).map_err(unworkable)?.true_count() > 0 {
                return Ok(Some(field.clone()));
            }
        }
        Ok(None)
    });
    while let Some(stray) = strays.try_next().await? {
        if let Some(field) = stray {
            let remedy = "filters miss them. An update of all rows moves them to their own partitions";
            let fault = format_args!("another program has added rows with another {field}, and {remedy}");
            return Ok(Some(Error::corrupt(member.table.storage(), fault)));
        }
    }
    Ok(None)
}
