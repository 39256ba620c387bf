//! Deletes and updates.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use super::Update;
use super::draft::Draft;
use super::redo::{Found, Kept, without_rows};
use crate::scan::{Morsel, unworkable};
use crate::sql::{ColumnPath, Predicate, Value};

/// The work of a delete. Its SQL is compiled once, so that `now()` is the same for every row.
pub(super) struct Deleted {
    filter: Predicate,
    rows: Found,
}

/// The work of an update.
pub(super) struct Updated {
    filter: Option<Predicate>,
    values: Vec<Option<Value>>,
    rows: Found,
    /// The new version of each of `rows`, in their order.
    fragments: Vec<Fragment>,
}

pub(super) async fn delete(draft: &mut Draft<'_>, sql: &str, earlier: &mut Kept<Deleted>) -> Result<()> {
    let view = draft.view();
    let start = async { Ok(Deleted { filter: Predicate::parse(sql, view.schema().arrow())?, rows: Found::default() }) };
    let (mut work, delta) = earlier.resume(&view, start).await?;
    work.rows.follow(&delta);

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
    earlier.keep(view, work);
    Ok(())
}

/// Deletes the matching rows and adds their new versions.
pub(super) async fn update(draft: &mut Draft<'_>, update: &Update, earlier: &mut Kept<Updated>) -> Result<()> {
    let view = draft.view();
    let start = async {
        let values = compile(update, view.schema().arrow())?;
        let filter = update.filter.as_ref().map(|sql| Predicate::parse(sql, view.schema().arrow())).transpose()?;
        Ok(Updated { filter, values, rows: Found::default(), fragments: Vec::new() })
    };
    let (mut work, delta) = earlier.resume(&view, start).await?;
    let lost = work.rows.follow(&delta);
    work.fragments = without_rows(draft, work.fragments, &lost).await?;

    let values = work.values.clone();
    let plan = delta.plan(&view).computing(values.iter().flatten().cloned());
    let mut updated = plan.filter(work.filter.clone(), delta.is_first).await?.map(move |morsel| {
        let mut columns = morsel.batch.columns().to_vec();
        for (column, value) in columns.iter_mut().zip(&values) {
            if let Some(value) = value {
                *column = value.evaluate(&morsel.batch)?;
            }
        }
        Ok(Morsel { batch: RecordBatch::try_new(morsel.batch.schema(), columns).map_err(unworkable)?, ..morsel })
    });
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
    draft.replace(&work.rows, &work.fragments)?;
    earlier.keep(view, work);
    Ok(())
}

/// For each column of the table, its new value if the update sets one.
fn compile(update: &Update, schema: &arrow::datatypes::Schema) -> Result<Vec<Option<Value>>> {
    if update.assignments.is_empty() {
        return Err(Error::invalid_input("an update must set at least one column"));
    }
    let mut values = vec![None; schema.fields().len()];
    for (name, sql) in &update.assignments {
        let path = ColumnPath::parse(name, schema)?;
        let (Some((position, field)), 1) = (schema.fields().find(path.root()), path.names().count()) else {
            return Err(Error::invalid_input(format!("an update sets whole columns, and `{name}` is a field of one")));
        };
        if values[position].replace(Value::assign(sql, schema, field)?).is_some() {
            return Err(Error::invalid_input(format!("the update sets column `{name}` twice")));
        }
    }
    Ok(values)
}
