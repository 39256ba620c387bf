//! Upserts: the given rows are added, and the rows that had their keys are deleted.

mod merge;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tiltyard_commit::{Error, Result};
use tiltyard_format::Fragment;

use self::merge::{Pair, merge};
use super::change::Matching;
use super::draft::Draft;
use super::input::{Input, Required};
use super::keys::Keys;
use super::redo::{Delta, Found, Kept, without_rows};
use crate::index;
use crate::scan::{Plan, unworkable};
use crate::schema::{TableSchema, conform};
use crate::view::View;

/// Above this many keys, scanning the key column beats looking each up in an index.
const MAX_KEYS_LOOKED_UP: usize = 100_000;

/// The work of an upsert. A *position* is the number of one of the given rows.
pub(super) struct Matched {
    keys: Arc<Keys>,
    /// The values of the first key column, if they are few enough to look up, until that is done.
    first_values: Vec<ArrayRef>,
    /// The table's rows that have one of the keys, and for each the position of that key.
    rows: Found,
    positions: Vec<usize>,
    /// The rows that had to be written beside the given ones or in their place, and for each its position.
    merged: Vec<Fragment>,
    merged_positions: Vec<usize>,
}

pub(super) async fn upsert(
    draft: &mut Draft<'_>,
    input: &mut Input,
    matching: &Matching,
    earlier: &mut Kept<Matched>,
) -> Result<()> {
    let (table, key_names, mask) = (draft.schema().clone(), &matching.columns, matching.mask.as_deref());
    check_keys(key_names, &table, input)?;
    let given = match mask {
        Some(mask) => input.write_masked(draft, mask).await?,
        None => input.write(draft, Required::None).await?,
    };
    let view = draft.view();
    let (mut work, delta) =
        earlier.resume(&view, read_keys(draft.plan_over(&given), table.project(key_names)?)).await?;
    let touched = work.find_matches(&view, &delta).await?;

    let inserted = work.unmatched();
    let lacking = table.retain(|name| !given.schema.has(name));
    if inserted > 0
        && let Some(field) = lacking.arrow().fields().iter().find(|field| !field.is_nullable())
    {
        let name = field.name();
        return Err(Error::invalid_input(format!(
            "the upsert inserts rows that lack column `{name}`, which cannot be null"
        )));
    }
    // Whole rows are committed as they were written, and only a key's further matches need copies.
    let is_whole = lacking.is_empty() && mask.is_none();
    let stale = numbers_of(&work.merged_positions, &touched);
    work.merged = without_rows(draft, work.merged, &stale).await?;
    remove(&mut work.merged_positions, &stale);
    if !is_whole || work.positions.len() + inserted > work.keys.len() {
        let pairs = work.pairs(&touched, is_whole);
        work.merged.extend(merge(draft, &view, &given, mask, &pairs).await?);
        work.merged_positions.extend(pairs.iter().map(|(position, _)| *position));
    }

    draft.counts.inserted += inserted as u64;
    draft.counts.updated += work.rows.len();
    draft.keys.push(work.keys.clone());
    draft.add(if is_whole { &given.fragments } else { &[] })?;
    draft.replace(&work.rows, &work.merged)?;
    earlier.keep(view, work);
    Ok(())
}

impl Matched {
    /// Brings the matches up to date. Returns for each position whether its matches may have changed.
    async fn find_matches(&mut self, view: &View, delta: &Delta) -> Result<Vec<bool>> {
        let mut touched = vec![delta.is_first; self.keys.len()];
        let lost = self.rows.follow(delta);
        lost.iter().for_each(|number| touched[self.positions[number as usize]] = true);
        remove(&mut self.positions, &lost);

        let (keys, values) = (self.keys.clone(), std::mem::take(&mut self.first_values));
        let first = keys.columns().names().next();
        let hits = match first {
            _ if keys.len() == 0 => return Ok(touched),
            Some(first) if !values.is_empty() => {
                let values = concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(unworkable)?;
                index::by_keys(view, first, &values).await?
            }
            _ => None,
        };
        let mut found = delta.plan(view).columns(keys.columns().names())?.narrowed(hits).map(move |morsel| {
            let rows = keys.find(&morsel.batch)?.into_iter().zip(morsel.offsets.offsets());
            let matches: (Vec<_>, Vec<_>) = rows.filter_map(|(position, offset)| Some((position?, offset))).unzip();
            Ok((morsel.fragment, matches))
        });
        while let Some((fragment, (positions, offsets))) = found.try_next().await? {
            self.rows.extend(fragment, offsets.into_iter());
            positions.iter().for_each(|position| touched[*position] = true);
            self.positions.extend(positions);
        }
        Ok(touched)
    }

    /// The number of keys that no row of the table has.
    fn unmatched(&self) -> usize {
        let mut is_unmatched = vec![true; self.keys.len()];
        self.positions.iter().for_each(|position| is_unmatched[*position] = false);
        is_unmatched.into_iter().filter(|is| *is).count()
    }

    /// The rows to merge for the `touched` positions, in order of position.
    fn pairs(&self, touched: &[bool], is_whole: bool) -> Vec<Pair> {
        let matches = self.positions.iter().zip(self.rows.addresses()).filter(|(position, _)| touched[**position]);
        let mut matches: Vec<Pair> = matches.map(|(position, address)| (*position, Some(address))).collect();
        matches.sort_unstable();
        let (mut matches, mut pairs) = (matches.into_iter().peekable(), Vec::new());
        for position in (0..touched.len()).filter(|position| touched[*position]) {
            let mut own = std::iter::from_fn(|| matches.next_if(|(next, _)| *next == position));
            let first = own.next().unwrap_or((position, None));
            pairs.extend((!is_whole).then_some(first).into_iter().chain(own));
        }
        pairs
    }
}

/// Where `positions` has one that is `touched`.
fn numbers_of(positions: &[usize], touched: &[bool]) -> RoaringTreemap {
    (0_u64..).zip(positions).filter(|(_, position)| touched[**position]).map(|(number, _)| number).collect()
}

fn remove(positions: &mut Vec<usize>, numbers: &RoaringTreemap) {
    let (mut numbers, mut all) = (numbers.iter().peekable(), 0..);
    positions.retain(|_| all.next().and_then(|number| numbers.next_if_eq(&number)).is_none());
}

fn check_keys(names: &[String], table: &TableSchema, input: &Input) -> Result<()> {
    if names.is_empty() {
        return Err(Error::invalid_input("an upsert needs at least one key column"));
    }
    table.project(names)?;
    let given = input.schema()?;
    match names.iter().find(|name| given.fields().find(name).is_none()) {
        Some(name) => Err(Error::invalid_input(format!("the rows lack the key column `{name}`"))),
        None => Ok(()),
    }
}

async fn read_keys(given: Plan, columns: TableSchema) -> Result<Matched> {
    let mut morsels = given.columns(columns.names())?.morsels();
    let (mut keys, mut values) = (Keys::new(columns)?, Vec::new());
    while let Some(morsel) = morsels.try_next().await? {
        let batch = conform(&morsel.batch, keys.columns().arrow())?;
        keys.extend(&batch)?;
        values.extend(batch.columns().first().cloned());
        if keys.len() > MAX_KEYS_LOOKED_UP {
            values.clear();
        }
    }
    let (rows, positions, merged, merged_positions) = Default::default();
    Ok(Matched { keys: Arc::new(keys), first_values: values, rows, positions, merged, merged_positions })
}
