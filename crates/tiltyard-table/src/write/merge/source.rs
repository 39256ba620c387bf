//! A merge's own rows: written to files, and reduced to one for each key.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef, Fields};
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};

use super::clauses::{Clauses, Columns, scope};
use super::{Merge, Merging};
use crate::scan::unworkable;
use crate::schema::{TableSchema, check_names, conform, unknown_column};
use crate::sql::{ColumnPath, Predicate};
use crate::write::columns::{evolve, storable};
use crate::write::draft::Draft;
use crate::write::input::{Required, Written, relaxed};
use crate::write::keys::{Encoder, Keys, Position, show_row};

/// Above this many keys, scanning the key column beats looking each up in an index.
const MAX_KEYS_LOOKED_UP: usize = 100_000;
/// The latest rows are found for so many keys at a time, in up to so many passes.
const KEYS_PER_PASS: usize = 2 << 20;
const MAX_PASSES: usize = 16;

pub(super) struct Source {
    pub(super) written: Written,
    pub(super) clauses: Clauses,
    /// As the table spells them.
    pub(super) keys: Vec<String>,
    order: Option<String>,
}

impl Source {
    pub(super) async fn stage(draft: &mut Draft<'_>, merging: &mut Merging) -> Result<Self> {
        let Merging { input, given, rules, evolved, .. } = merging;
        let left = input.schema()?;
        let left = given.iter().filter(|field| left.fields().find(field.name()).is_some()).cloned();
        let (masks, given): (Vec<_>, Vec<_>) = left.partition(|field| Some(field.name()) == rules.mask.as_ref());
        if let Some(mask) = &rules.mask
            && !matches!(&masks[..], [mask] if matches!(mask.data_type(), DataType::Struct(_)))
        {
            return Err(Error::invalid_input(format!("the rows must have one struct named `{mask}`, as their mask")));
        }
        let given = Fields::from(given);
        check_names(&given, &given, "")?;
        if rules.evolves {
            evolve(draft, &without_markers(&given, rules, draft.schema())?, evolved).await?;
        }

        let table = draft.schema().clone();
        if rules.keys.is_empty() {
            return Err(Error::invalid_input("an upsert needs at least one key column"));
        }
        let keys =
            rules.keys.iter().map(|name| shared_column(name, "key", &table, &given)).collect::<Result<Vec<_>>>()?;
        let order =
            rules.latest_by.as_ref().map(|name| shared_column(name, "latest-by", &table, &given)).transpose()?;
        let typed = |field: &FieldRef| match table.arrow().fields().find(field.name()) {
            Some((_, own)) => relaxed(own),
            None => relaxed(&storable(field).into()),
        };
        let columns: Fields =
            given.iter().filter(|it| !rules.only_deletes || keys.contains(it.name())).map(typed).collect();
        let clauses = Clauses::compile(rules, &keys, order.as_deref(), &columns, table.arrow())?;
        let is_used = |field: &&FieldRef| table.has(field.name()) || clauses.reads_source_column(field.name());
        // SQL that names a column without a type has become a null, and no longer reads it.
        let takes_untyped = rules.evolves || rules.has_sql();
        let may_be_ignored = |field: &FieldRef| rules.ignores_extra || takes_untyped && field.data_type().is_null();
        if let Some(extra) = columns.iter().find(|field| !may_be_ignored(field) && !is_used(field)) {
            return Err(unknown_column(extra.name(), table.arrow().fields()));
        }
        let written = match rules.takes_rows_as_they_are() {
            true => input.write(draft, Required::None).await?,
            false => {
                input
                    .set_aside(
                        draft,
                        &columns.iter().filter(is_used).cloned().chain(masks.iter().map(relaxed)).collect(),
                    )
                    .await?
            }
        };
        Ok(Self { written, clauses, keys, order })
    }

    /// The keys, and the values of their first column if those are few enough to look up.
    pub(super) async fn read_keys(&self, draft: &Draft<'_>, may_repeat: bool) -> Result<(Keys, Option<ArrayRef>)> {
        let mut keys = Keys::new(draft.schema().project(&self.keys)?, self.written.rows())?;
        let columns = draft.schema().project(self.keys.iter().chain(&self.order))?;
        let mut morsels = draft.plan_over(&self.written).columns(columns.names())?.morsels();
        let (mut values, mut has_repeats) = (Vec::new(), false);
        while let Some(morsel) = morsels.try_next().await? {
            let before = keys.rows();
            refuse_nulls(&morsel.batch, &self.keys, before)?;
            let batch = morsel.batch.project(&Vec::from_iter(0..keys.columns().names().count())).map_err(unworkable)?;
            let batch = conform(&batch, keys.columns().arrow())?;
            if let Some((row, first)) = keys.extend(&batch)?.first() {
                has_repeats = true;
                if !may_repeat && self.order.is_none() {
                    let (key, first, again) = (show_row(&batch, *row), first + 1, before + row + 1);
                    return Err(Error::invalid_input(format!(
                        "the key {key} is in both rows {first} and {again} of the upsert; latest-by can pick one"
                    )));
                }
            }
            values.extend(batch.columns().first().cloned());
            if keys.rows() > MAX_KEYS_LOOKED_UP {
                values.clear();
            }
        }
        if let Some(order) = self.order.as_ref().filter(|_| has_repeats) {
            self.prefer_latest(draft, order, &mut keys).await?;
        }
        let values: Vec<&dyn Array> = values.iter().map(AsRef::as_ref).collect();
        Ok((keys, (!values.is_empty()).then(|| concat(&values)).transpose().map_err(unworkable)?))
    }

    async fn prefer_latest(&self, draft: &Draft<'_>, order: &str, keys: &mut Keys) -> Result<()> {
        let (rows, encoder) = (keys.rows(), Encoder::new(self.written.schema.project([order])?.arrow().fields())?);
        let step = KEYS_PER_PASS.max(rows / MAX_PASSES);
        // From the end, since a winner lies behind the first row of its key, and must not be taken for another's first.
        for start in (0..rows).step_by(step).rev() {
            let mut latest: Vec<Option<(Box<[u8]>, Position)>> = vec![None; step.min(rows - start)];
            let (mut morsels, mut positions) = (draft.plan_over(&self.written).columns([order])?.morsels(), 0..);
            while let Some(morsel) = morsels.try_next().await? {
                for (value, position) in encoder.encode(morsel.batch.columns())?.iter().zip(&mut positions) {
                    let first = (position as usize >= start).then(|| keys.standing_for(position) as usize);
                    if let Some(best) = first.and_then(|first| latest.get_mut(first.checked_sub(start)?))
                        && best.as_ref().is_none_or(|(best, _)| value.data() >= &**best)
                    {
                        *best = Some((value.data().into(), position));
                    }
                }
            }
            latest.into_iter().flatten().for_each(|(_, position)| keys.prefer(position));
        }
        Ok(())
    }
}

fn without_markers(given: &Fields, rules: &Merge, table: &TableSchema) -> Result<Vec<FieldRef>> {
    let scope = scope(given, table.arrow().fields(), true);
    let marks = rules.delete_when.as_ref().map(|sql| Predicate::parse(sql, &scope)).transpose()?;
    let markers = Columns::read_by(marks.iter().map(Predicate::expr)).source;
    Ok(given.iter().filter(|field| table.has(field.name()) || !markers.contains(field.name())).cloned().collect())
}

/// The name of a top-level column that both sides have.
fn shared_column(name: &str, role: &str, table: &TableSchema, given: &Fields) -> Result<String> {
    let column = ColumnPath::parse(name, table.arrow()).ok().filter(|column| column.names().count() == 1);
    let name = &table.column(column.as_ref().map_or(name, ColumnPath::root))?.name;
    given
        .find(name)
        .map(|_| name.clone())
        .ok_or_else(|| Error::invalid_input(format!("the rows lack the {role} column `{name}`")))
}

fn refuse_nulls(rows: &RecordBatch, keys: &[String], before: usize) -> Result<()> {
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if let Some(row) = column.logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid)) {
            let (name, row) = (field.name(), before + row + 1);
            let role = if keys.contains(name) { "key" } else { "latest-by" };
            return Err(Error::invalid_input(format!("{role} column `{name}` is null in row {row} of the upsert")));
        }
    }
    Ok(())
}
