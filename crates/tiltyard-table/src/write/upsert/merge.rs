//! Completes an upsert's rows with the values that they leave out, from the rows that they replace.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, UInt64Array, new_null_array};
use arrow::compute::{interleave, is_null, nullif, take_record_batch};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use futures::TryStreamExt;
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use super::Match;
use crate::codec::narrow_dictionaries;
use crate::scan::{Plan, unworkable};
use crate::schema::conform_column;
use crate::task::catch_panic;
use crate::view::View;
use crate::write::draft::Draft;
use crate::write::input::Written;

/// How many rows are merged with their old values at a time. Nothing is known of how wide those are.
const MERGE_ROWS: usize = 4096;

/// A row of a batch of given rows, and the address of the row that it replaces.
type Pair = (u64, Option<u64>);

/// Writes each given row once per row that it replaces, or once if it is new.
pub(super) async fn merge(
    draft: &mut Draft<'_>,
    view: &View,
    given: &Written,
    mask: Option<&str>,
    matches: &[Match],
) -> Result<Vec<Fragment>> {
    let mut morsels = draft.plan_over(given).morsels();
    let mut pass = draft.start_pass(Some(given.rows()));
    let mut writer = draft.writer(view.schema())?;
    let (mut matches, mut position) = (matches.iter().peekable(), 0);
    let keys_may_overflow = narrow_dictionaries(view.schema().stored()).next().is_some();
    while let Some(morsel) = morsels.try_next().await? {
        let mut pairs = Vec::new();
        for row in 0..morsel.batch.num_rows() as u64 {
            let before = pairs.len();
            pairs.extend(std::iter::from_fn(|| matches.next_if(|m| m.0 == position)).map(|m| (row, Some(m.1))));
            if pairs.len() == before {
                pairs.push((row, None));
            }
            position += 1;
        }
        let mut unmerged: Vec<&[Pair]> = pairs.chunks(MERGE_ROWS).rev().collect();
        while let Some(pairs) = unmerged.pop() {
            // Rows from several files may have more values than one dictionary holds. Arrow then fails, or panics.
            let merged = catch_panic(merge_rows(view, &morsel.batch, mask, pairs)).await;
            match merged.unwrap_or_else(|panic| Err(unworkable(ArrowError::ComputeError(panic)))) {
                Err(Error::InvalidInput(_)) if keys_may_overflow && pairs.len() > 1 => {
                    unmerged.extend(pairs.chunks(pairs.len().div_ceil(2)).rev());
                }
                merged => writer.write(&merged?).await?,
            }
        }
        pass.advance(morsel.batch.num_rows());
    }
    writer.into_fragments().await
}

/// One whole row for each pair.
async fn merge_rows(view: &View, given: &RecordBatch, mask: Option<&str>, pairs: &[Pair]) -> Result<RecordBatch> {
    let new_rows: UInt64Array = pairs.iter().map(|(row, _)| *row).collect();
    let new = take_record_batch(given, &new_rows).map_err(unworkable)?;
    let mask = mask.and_then(|name| new.column_by_name(name));
    let needs_old = |name: &&str| new.column_by_name(name).is_none() || member(mask, name).is_some_and(has_gaps);
    let kept: Vec<&str> = view.schema().names().filter(needs_old).collect();
    let addresses: Vec<u64> = pairs.iter().filter_map(|(_, address)| address.filter(|_| !kept.is_empty())).collect();
    let old = if addresses.is_empty() { None } else { Some(Plan::new(view).columns(&kept)?.take(&addresses).await?) };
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
    RecordBatch::try_new(view.schema().arrow().clone(), columns).map_err(unworkable)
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
