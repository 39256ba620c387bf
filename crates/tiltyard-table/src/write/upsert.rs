//! Upserts: the given rows are added, and the rows that had their keys are deleted.

mod merge;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tiltyard_commit::{Error, Result};

use self::merge::merge;
use super::change::Matching;
use super::draft::Draft;
use super::input::{Input, Required};
use super::keys::Keys;
use crate::index;
use crate::scan::{Plan, unworkable};
use crate::schema::{TableSchema, conform};
use crate::view::View;

/// Above this many keys, scanning the key column beats looking each up in an index.
const MAX_KEYS_LOOKED_UP: usize = 100_000;

/// The position of one of the upsert's rows, and the address of a row of the table that has its key.
type Match = (usize, u64);

pub(super) async fn upsert(draft: &mut Draft<'_>, input: &mut Input, matching: &Matching) -> Result<()> {
    let (table, key_names, mask) = (draft.schema().clone(), &matching.columns, matching.mask.as_deref());
    check_keys(key_names, &table, input)?;
    let given = match mask {
        Some(mask) => input.write_masked(draft, mask).await?,
        None => input.write(draft, Required::None).await?,
    };
    let (keys, key_values) = read_keys(draft.plan_over(&given), table.project(key_names)?).await?;

    let view = draft.view();
    let matches = find_matches(&view, &keys, &key_values).await?;
    let inserted = keys.len() - matches.chunk_by(|a, b| a.0 == b.0).count();
    let lacking = table.retain(|name| !given.schema.has(name));
    if inserted > 0
        && let Some(field) = lacking.arrow().fields().iter().find(|field| !field.is_nullable())
    {
        let name = field.name();
        return Err(Error::invalid_input(format!(
            "the upsert inserts rows that lack column `{name}`, which cannot be null"
        )));
    }
    let is_one_for_one = matches.len() + inserted == keys.len();
    let fragments = if lacking.is_empty() && mask.is_none() && is_one_for_one {
        given.fragments
    } else {
        merge(draft, &view, &given, mask, &matches).await?
    };

    draft.counts.inserted += inserted as u64;
    draft.counts.updated += matches.len() as u64;
    draft.keys.push(keys);
    draft.replace(&matches.iter().map(|(_, address)| address).collect::<RoaringTreemap>(), &fragments)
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

/// The keys, and the values of their first column if those are few enough to look up.
async fn read_keys(given: Plan, columns: TableSchema) -> Result<(Arc<Keys>, Vec<ArrayRef>)> {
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
    Ok((Arc::new(keys), values))
}

/// In order of position.
async fn find_matches(view: &View, keys: &Arc<Keys>, first_values: &[ArrayRef]) -> Result<Vec<Match>> {
    let first = keys.columns().names().next();
    let hits = match first {
        _ if keys.len() == 0 => return Ok(Vec::new()),
        Some(first) if !first_values.is_empty() => {
            let values = concat(&first_values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(unworkable)?;
            index::by_keys(view, first, &values).await?
        }
        _ => None,
    };
    let keys = keys.clone();
    let found = Plan::new(view).columns(keys.columns().names())?.narrowed(hits).map(move |morsel| {
        let rows = keys.find(&morsel.batch)?.into_iter().zip(morsel.offsets.offsets());
        let matches =
            rows.filter_map(|(position, offset)| Some((position?, crate::fragment::address(morsel.fragment, offset))));
        Ok(matches.collect::<Vec<_>>())
    });
    let mut matches = found.try_concat().await?;
    matches.sort_unstable();
    Ok(matches)
}
