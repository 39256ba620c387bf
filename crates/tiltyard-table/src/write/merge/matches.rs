//! The table's rows that have a merge's keys, and what becomes of each.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::{Field, Schema};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tiltyard_commit::Result;

use super::clauses::{Clauses, Fate, side_by_side};
use super::output::Pair;
use super::remove;
use crate::index;
use crate::scan::{Plan, batch_bytes, unworkable};
use crate::view::View;
use crate::write::keys::{Keys, Position};
use crate::write::redo::{Delta, Found};

/// So much of what the conditions read of the source is in memory at a time.
const BLOCK_BYTES: u64 = 24 << 20;
const ROWS_AT_A_TIME: usize = 64 << 10;

pub(super) struct Matches {
    pub(super) keys: Arc<Keys>,
    /// The table's rows that have one of the keys, and for each the position of that key and its fate.
    rows: Found,
    positions: Vec<Position>,
    fates: Vec<Fate>,
    /// By position: whether the row is inserted, as it stands.
    pub(super) inserted: Vec<bool>,
}

impl Matches {
    pub(super) fn new(keys: Keys) -> Self {
        let (rows, positions, fates) = Default::default();
        Self { inserted: vec![false; keys.rows()], keys: Arc::new(keys), rows, positions, fates }
    }

    /// Brings them up to date. Returns for each position whether its matches may have changed.
    pub(super) async fn follow(&mut self, view: &View, delta: &Delta, values: Option<ArrayRef>) -> Result<Vec<bool>> {
        let mut touched = vec![delta.is_first; self.keys.rows()];
        let lost = self.rows.follow(delta);
        lost.iter().for_each(|number| touched[self.positions[number as usize] as usize] = true);
        remove(&mut self.positions, &lost);
        remove(&mut self.fates, &lost);

        let keys = self.keys.clone();
        let hits = match keys.columns().names().next().zip(values) {
            _ if keys.rows() == 0 => return Ok(touched),
            Some((first, values)) => index::by_keys(view, first, &values).await?,
            None => None,
        };
        let mut found = delta.plan(view).columns(keys.columns().names())?.narrowed(hits).map(move |morsel| {
            let rows = keys.find(&morsel.batch)?.into_iter().zip(morsel.offsets.offsets());
            let matches: (Vec<_>, Vec<_>) = rows.filter_map(|(position, offset)| Some((position?, offset))).unzip();
            Ok((morsel.fragment, matches))
        });
        while let Some((fragment, (positions, offsets))) = found.try_next().await? {
            self.rows.extend(fragment, offsets.into_iter());
            positions.iter().for_each(|position| touched[*position as usize] = true);
            self.positions.extend(positions);
        }
        Ok(touched)
    }

    /// Settles the new matches, and the `touched` rows that have none. `source` reads the merge's rows.
    pub(super) async fn decide(
        &mut self,
        view: &View,
        source: Plan,
        clauses: &Clauses,
        touched: &[bool],
    ) -> Result<()> {
        let known = self.fates.len();
        self.fates.resize(self.positions.len(), Fate::Updated);
        let mut is_open = touched.to_vec();
        self.positions.iter().for_each(|position| is_open[*position as usize] = false);
        for (position, is_open) in (0..).zip(&mut is_open).filter(|(position, _)| touched[*position as usize]) {
            *is_open = *is_open && self.keys.standing_for(position) == position;
            self.inserted[position as usize] = *is_open;
        }
        if clauses.updates_all() && clauses.inserts_all() || !touched.contains(&true) {
            return Ok(());
        }

        let (mut morsels, mut start) = (source.columns(&clauses.read.source)?.morsels(), 0);
        loop {
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while bytes < BLOCK_BYTES
                && let Some(morsel) = morsels.try_next().await?
            {
                bytes += batch_bytes(&morsel.batch);
                batches.push(morsel.batch);
            }
            let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
            let block = concat_batches(&schema, &std::mem::take(&mut batches)).map_err(unworkable)?;
            let positions = start..start + block.num_rows() as Position;
            self.decide_matches(view, (&block, &positions), clauses, known).await?;
            self.decide_inserts(view, (&block, &positions), clauses, &is_open)?;
            start = positions.end;
        }
    }

    /// The table's rows are read in their own order, which is far quicker than in that of the source.
    async fn decide_matches(
        &mut self,
        view: &View,
        (block, range): Block<'_>,
        clauses: &Clauses,
        known: usize,
    ) -> Result<()> {
        let is_due =
            |number: &usize| *number >= known && !clauses.updates_all() && range.contains(&self.positions[*number]);
        let due = self.rows.only((0..self.positions.len()).map(|number| is_due(&number)));
        let addresses = RoaringTreemap::from_bitmaps(due.by_fragment().map(|(id, offsets)| (id, offsets.clone())));
        let (mut numbers, mut settled) = ((0..self.positions.len()).filter(is_due), Vec::new());
        let mut morsels = Plan::new(view).columns(&clauses.read.target)?.only_rows(addresses).morsels();
        while let Some(morsel) = morsels.try_next().await? {
            let rows = numbers.by_ref().take(morsel.offsets.len()).map(|number| self.positions[number] - range.start);
            settled.extend(clauses.fates(side_by_side(&take_rows(block, rows.collect())?, &morsel.batch)?)?);
        }
        for (number, fate) in (0..self.positions.len()).filter(is_due).zip(settled) {
            self.fates[number] = fate;
        }
        Ok(())
    }

    fn decide_inserts(
        &mut self,
        view: &View,
        (block, range): Block<'_>,
        clauses: &Clauses,
        is_open: &[bool],
    ) -> Result<()> {
        let mut due = range.clone().filter(|position| !clauses.inserts_all() && is_open[*position as usize]).peekable();
        let target = view.schema().project(&clauses.read.target)?;
        let fields =
            target.arrow().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let target = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        while due.peek().is_some() {
            let positions: Vec<Position> = due.by_ref().take(ROWS_AT_A_TIME).collect();
            let nulls =
                target.fields().iter().map(|field| new_null_array(field.data_type(), positions.len())).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(positions.len()));
            let nulls = RecordBatch::try_new_with_options(target.clone(), nulls, &options).map_err(unworkable)?;
            let rows = take_rows(block, positions.iter().map(|position| position - range.start).collect())?;
            for (position, is_inserted) in
                positions.iter().zip(clauses.inserted(side_by_side(&rows, &nulls)?)?.values())
            {
                self.inserted[*position as usize] = is_inserted;
            }
        }
        Ok(())
    }

    pub(super) fn count(&self, fate: Fate) -> u64 {
        self.fates.iter().filter(|own| **own == fate).count() as u64
    }

    /// The rows that are deleted or updated.
    pub(super) fn replaced(&self) -> Found {
        self.rows.only(self.fates.iter().map(|fate| *fate != Fate::Kept))
    }

    /// Whether every source row ends up in the table.
    pub(super) fn uses_all_rows(&self) -> bool {
        let mut is_used = self.inserted.clone();
        self.updates().for_each(|(position, _)| is_used[position as usize] = true);
        !is_used.contains(&false)
    }

    /// The rows to write for the `touched` positions within `range`, in order of position.
    pub(super) fn pairs(&self, range: Range<usize>, touched: &[bool]) -> Vec<Pair> {
        let updates = self.updates().map(|(position, address)| (position as usize, Some(address)));
        let inserts = range.clone().filter(|position| self.inserted[*position]).map(|position| (position, None));
        let mut pairs = Vec::from_iter(updates.chain(inserts).filter(|(at, _)| range.contains(at) && touched[*at]));
        pairs.sort_unstable();
        pairs
    }

    pub(super) fn updates(&self) -> impl Iterator<Item = (Position, u64)> {
        let all = self.positions.iter().zip(self.rows.addresses()).zip(&self.fates);
        all.filter(|(_, fate)| **fate == Fate::Updated).map(|((position, address), _)| (*position, address))
    }
}

/// Some of the source's rows, and their positions.
type Block<'a> = (&'a RecordBatch, &'a Range<Position>);

/// Unlike Arrow's own, it takes rows that have no columns too.
fn take_rows(batch: &RecordBatch, rows: UInt32Array) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let columns = take_arrays(batch.columns(), &rows, None);
    columns.and_then(|columns| RecordBatch::try_new_with_options(batch.schema(), columns, &options)).map_err(unworkable)
}
