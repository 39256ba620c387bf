//! Makes whole rows of a merge's own and of those that they replace.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, UInt64Array, new_null_array};
use arrow::compute::{interleave, is_null, nullif, take_record_batch};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use super::clauses::side_by_side;
use crate::codec::{BATCH_BYTES, Fit, MAX_BATCH_BYTES, narrow_dictionaries};
use crate::scan::{Plan, batch_bytes, least_row_bytes, row_bytes, unworkable};
use crate::schema::conform_column;
use crate::task::catch_panic;
use crate::view::View;
use crate::write::assignments::Assignments;
use crate::write::draft::Draft;
use crate::write::input::Written;

/// How many rows are merged with their old values at a time, unless those turn out to be wide.
const MERGE_ROWS: u64 = 4096;

/// The position of a given row, and the address of the row that it replaces.
pub(super) type Pair = (usize, Option<u64>);

#[derive(Clone, Copy)]
pub(super) enum Recipe<'a> {
    /// The given row, with what it or its mask leaves out from the old one.
    Complete(Option<&'a str>),
    /// The old row, with these values.
    Assign(&'a Assignments),
}

/// Writes one whole row for each of `pairs`, which are in order of position.
pub(super) async fn write_rows(
    draft: &mut Draft<'_>,
    given: &Written,
    recipe: Recipe<'_>,
    pairs: &[Pair],
) -> Result<Vec<Fragment>> {
    let view = &draft.view();
    let mut by_position = pairs.chunk_by(has_same_position);
    let mut morsels = draft.plan_over_rows(given, by_position.clone().map(|pairs| pairs[0].0 as u64))?.morsels();
    let mut pass = draft.start_pass(Some(by_position.clone().count() as u64));
    let mut writer = draft.writer(view.schema())?;
    let keys_may_overflow = narrow_dictionaries(view.schema().stored()).next().is_some();
    let rows_of_width = |bytes: u64| (BATCH_BYTES / bytes.max(1)).clamp(1, MERGE_ROWS) as usize;
    let mut at_a_time = rows_of_width(least_row_bytes(view.schema().arrow().fields()));
    while let Some(morsel) = morsels.try_next().await? {
        let mut in_morsel: Vec<Pair> = Vec::new();
        for (row, pairs) in (0..morsel.batch.num_rows()).zip(&mut by_position) {
            in_morsel.extend(pairs.iter().map(|(_, address)| (row, *address)));
        }
        let mut unmerged = in_morsel.as_slice();
        while !unmerged.is_empty() {
            let pairs = with_few_copies(&unmerged[..at_a_time.min(unmerged.len())], &morsel.batch);
            // Rows from several files may have more values than one dictionary holds. Arrow then fails, or panics.
            let merged = catch_panic(merge_rows(view, &morsel.batch, recipe, pairs)).await;
            match merged.unwrap_or_else(|panic| Err(unworkable(ArrowError::ComputeError(panic)))) {
                Err(Error::InvalidInput(_)) if keys_may_overflow && pairs.len() > 1 => at_a_time = pairs.len() / 2,
                Err(error) => return Err(error),
                Ok(Err(too_large)) => at_a_time = too_large.fewer(pairs.len()),
                Ok(Ok(merged)) => {
                    writer.write(&merged).await?;
                    at_a_time = rows_of_width(row_bytes(&merged)).min(2 * at_a_time);
                    unmerged = &unmerged[pairs.len()..];
                }
            }
        }
        pass.advance(morsel.batch.num_rows());
    }
    writer.into_fragments().await
}

fn has_same_position(one: &Pair, other: &Pair) -> bool {
    one.0 == other.0
}

/// The first of `pairs`, as far as the copies fit a batch that a row of `given` needs for its further matches.
fn with_few_copies<'a>(pairs: &'a [Pair], given: &RecordBatch) -> &'a [Pair] {
    let mut bytes = 0;
    let last = pairs.windows(2).position(|next| {
        bytes += if has_same_position(&next[0], &next[1]) { batch_bytes(&given.slice(next[1].0, 1)) } else { 0 };
        bytes > BATCH_BYTES
    });
    last.map_or(pairs, |last| &pairs[..=last])
}

/// One whole row for each pair, whose position is within `given`.
async fn merge_rows(view: &View, given: &RecordBatch, recipe: Recipe<'_>, pairs: &[Pair]) -> Result<Fit<RecordBatch>> {
    let new_rows: UInt64Array = pairs.iter().map(|(row, _)| *row as u64).collect();
    let new = take_record_batch(given, &new_rows).map_err(unworkable)?;
    let mask = match recipe {
        Recipe::Complete(mask) => mask.and_then(|name| new.column_by_name(name)),
        Recipe::Assign(values) => {
            let addresses: Vec<u64> = pairs.iter().filter_map(|(_, address)| *address).collect();
            return match Plan::new(view).take(&addresses, MAX_BATCH_BYTES).await? {
                Ok(old) => values.apply(&old, &side_by_side(&new, &old)?).map(Ok),
                too_large => Ok(too_large),
            };
        }
    };
    let needs_old = |name: &&str| new.column_by_name(name).is_none() || member(mask, name).is_some_and(has_gaps);
    let kept: Vec<&str> = view.schema().names().filter(needs_old).collect();
    let addresses: Vec<u64> = pairs.iter().filter_map(|(_, address)| address.filter(|_| !kept.is_empty())).collect();
    let mut old = None;
    if !addresses.is_empty() {
        match Plan::new(view).columns(&kept)?.take(&addresses, MAX_BATCH_BYTES).await? {
            Ok(rows) => old = Some(rows),
            Err(too_large) => return Ok(Err(too_large)),
        }
    }
    let mut numbers = 0..;
    let old_rows: Vec<_> = pairs.iter().map(|(_, address)| address.and_then(|_| numbers.next())).collect();

    let column = |field: &FieldRef| {
        let (name, nothing) = (field.name(), || new_null_array(field.data_type(), pairs.len()));
        let (new, mask) = match new.column_by_name(name) {
            Some(new) => (new.clone(), member(mask, name).cloned()),
            None => (nothing(), Some(new_null_array(&DataType::Boolean, pairs.len()))),
        };
        let old = old.as_ref().and_then(|old| old.column_by_name(name));
        conform_column(&overlay(&new, mask.as_ref(), old, &old_rows)?, field)
    };
    let columns = view.schema().arrow().fields().iter().map(column).collect::<Result<_>>()?;
    RecordBatch::try_new(view.schema().arrow().clone(), columns).map(Ok).map_err(unworkable)
}

fn member<'a>(array: Option<&'a ArrayRef>, name: &str) -> Option<&'a ArrayRef> {
    array?.as_struct_opt()?.column_by_name(name)
}

fn has_gaps(mask: &ArrayRef) -> bool {
    mask.null_count() > 0 || mask.as_struct_opt().is_some_and(|fields| fields.columns().iter().any(has_gaps))
}

/// The `new` values, and where `mask` is null the `old` ones. `old_rows` says where in `old` each row has one.
fn overlay(
    new: &ArrayRef,
    mask: Option<&ArrayRef>,
    old: Option<&ArrayRef>,
    old_rows: &[Option<usize>],
) -> Result<ArrayRef> {
    let Some(mask) = mask.filter(|mask| has_gaps(mask)) else { return Ok(new.clone()) };
    let (Some(structs), Some(_)) = (new.as_struct_opt(), mask.as_struct_opt()) else {
        let like_new = |old| conform_column(old, &Field::new("", new.data_type().clone(), true));
        let null = new_null_array(new.data_type(), 1);
        let old = old.map(like_new).transpose()?;
        let source = |(row, old_row): (usize, &Option<usize>)| match old_row.filter(|_| old.is_some()) {
            _ if mask.is_valid(row) => (0, row),
            Some(old_row) => (1, old_row),
            None => (2, 0),
        };
        let sources: Vec<_> = old_rows.iter().enumerate().map(source).collect();
        return interleave(&[new, old.as_ref().unwrap_or(&null), &null], &sources).map_err(unworkable);
    };
    // A struct that was null, or is set to null, has no fields to keep.
    let has_fields_to_keep =
        |row, old_row| old.is_some_and(|old| old.is_valid(old_row)) && (mask.is_null(row) || new.is_valid(row));
    let old_rows: Vec<_> =
        old_rows.iter().enumerate().map(|(row, old_row)| old_row.filter(|at| has_fields_to_keep(row, *at))).collect();
    let valid = |row: usize| if mask.is_valid(row) { new.is_valid(row) } else { old_rows[row].is_some() };
    let child = |(field, new): (&FieldRef, &ArrayRef)| {
        let all_given = || Arc::new(BooleanArray::from(vec![true; new.len()])) as ArrayRef;
        let given = member(Some(mask), field.name()).cloned().unwrap_or_else(all_given);
        let given = nullif(&given, &is_null(mask).map_err(unworkable)?).map_err(unworkable)?;
        overlay(new, Some(&given), member(old, field.name()), &old_rows)
    };
    let children = structs.fields().iter().zip(structs.columns()).map(child).collect::<Result<_>>()?;
    let nulls = (0..new.len()).map(valid).collect();
    Ok(Arc::new(StructArray::try_new(structs.fields().clone(), children, Some(nulls)).map_err(unworkable)?))
}
