//! The keys of a merge's rows.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::take_record_batch;
use arrow::datatypes::{FieldRef, Fields};
use arrow::row::{Row, RowConverter, Rows as KeyRows, SortField};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use futures::TryStreamExt;
use hashbrown::HashTable;
use sha2::{Digest, Sha256};
use tiltyard_commit::{Error, KeyCheck, Result, Snapshot, Storage};
use tiltyard_format::Fragment;

use super::sieve::Sieve;
use crate::scan::{Plan, unworkable};
use crate::schema::TableSchema;
use crate::sql::canonical;
use crate::view::View;

/// A key of up to 16 bytes itself, and of a longer one 128 bits of its SHA-256. So memory goes by rows alone.
type Short = [u8; 16];

/// The number of one of a merge's rows.
pub(super) type Position = u32;

/// Distinct keys, each with the position of the row that stands for it.
pub(crate) struct Keys {
    columns: TableSchema,
    encoder: Encoder,
    /// By position, `width` bytes each.
    of_rows: Vec<u8>,
    /// How much of a [`Short`] the columns can fill.
    width: usize,
    /// Of the first column.
    sieve: Option<Sieve>,
    positions: HashTable<Position>,
    hasher: ahash::RandomState,
}

/// Turns rows into bytes that are equal, and in order, where SQL says so.
pub(super) struct Encoder(RowConverter);

impl Encoder {
    pub(super) fn new(columns: &Fields) -> Result<Self> {
        let converter =
            RowConverter::new(columns.iter().map(|field| SortField::new(field.data_type().clone())).collect());
        converter.map(Self).map_err(|cause| Error::invalid_input(format!("these columns cannot be keys: {cause}")))
    }

    pub(super) fn encode(&self, columns: &[ArrayRef]) -> Result<KeyRows> {
        // For floats that is not where their bits are.
        let columns = columns.iter().map(canonical).collect::<Result<Vec<_>, _>>();
        columns.and_then(|columns| self.0.convert_columns(&columns)).map_err(unworkable)
    }
}

/// No encoded key begins with another, so padding keeps them apart.
fn short(key: Row<'_>) -> Short {
    let mut short = Short::default();
    match short.get_mut(..key.data().len()) {
        Some(start) => start.copy_from_slice(key.data()),
        None => short.copy_from_slice(&Sha256::digest(key.data())[..size_of::<Short>()]),
    }
    short
}

impl Keys {
    /// With room for the keys of this many rows.
    pub(super) fn new(columns: TableSchema, rows: u64) -> Result<Self> {
        let limit = || Error::invalid_input(format!("a merge takes up to {} rows, not {rows}", Position::MAX));
        let (rows, encoder) =
            (Position::try_from(rows).map_err(|_| limit())? as usize, Encoder::new(columns.arrow().fields())?);
        // The encoding of a number is a byte that tells it from a null, and its own bytes.
        let widths = columns.arrow().fields().iter().map(|field| Some(1 + field.data_type().primitive_width()?));
        let width = widths.sum::<Option<usize>>().unwrap_or(usize::MAX).clamp(1, size_of::<Short>());
        let (of_rows, positions) = (Vec::with_capacity(rows * width), HashTable::with_capacity(rows));
        Ok(Self {
            columns,
            encoder,
            of_rows,
            width,
            sieve: Sieve::new(rows),
            positions,
            hasher: ahash::RandomState::new(),
        })
    }

    /// The keys that rows have which were written earlier. Among them may be repeats.
    pub(crate) async fn stored_in(view: &View, fragments: &[Fragment], field_ids: &[i32]) -> Result<Self> {
        let mut keys = Self::new(key_columns(view.schema(), field_ids)?, 0)?;
        let mut morsels = Plan::new(view).columns(keys.columns.names())?.fragments(fragments.to_vec()).morsels();
        while let Some(morsel) = morsels.try_next().await? {
            keys.extend(&morsel.batch)?;
        }
        Ok(keys)
    }

    pub(super) fn columns(&self) -> &TableSchema {
        &self.columns
    }

    /// The number of rows, with repeats.
    pub(super) fn rows(&self) -> usize {
        self.of_rows.len() / self.width
    }

    /// Adds the keys of the next rows. Returns the rows among them that repeat one, each with its first position.
    pub(super) fn extend(&mut self, keys: &RecordBatch) -> Result<Vec<(usize, Position)>> {
        let (mut repeats, width) = (Vec::new(), self.width);
        self.sieve.iter_mut().zip(keys.columns()).for_each(|(sieve, first)| sieve.add(first));
        for (row, key) in self.encode(keys)?.iter().map(short).enumerate() {
            let (first, position) = (self.position_of(&key[..width]), self.rows() as Position);
            self.of_rows.extend_from_slice(&key[..width]);
            repeats.extend(first.map(|first| (row, first)));
            if first.is_none() {
                let hash = |position: &Position| self.hasher.hash_one(key_at(&self.of_rows, width, *position));
                self.positions.insert_unique(hash(&position), position, hash);
            }
        }
        Ok(repeats)
    }

    /// The position that stands for the key of the row at `position`.
    pub(super) fn standing_for(&self, position: Position) -> Position {
        self.position_of(key_at(&self.of_rows, self.width, position)).unwrap_or(position)
    }

    /// Makes this row stand for its key.
    pub(super) fn prefer(&mut self, position: Position) {
        let key = key_at(&self.of_rows, self.width, position);
        let is_same = |other: &Position| key_at(&self.of_rows, self.width, *other) == key;
        if let Some(standing) = self.positions.find_mut(self.hasher.hash_one(key), is_same) {
            *standing = position;
        }
    }

    /// For each row of `keys`, the position that stands for its key.
    pub(super) fn find(&self, keys: &RecordBatch) -> Result<Vec<Option<Position>>> {
        let look_up = |key: Row<'_>| self.position_of(&short(key)[..self.width]);
        let sifted = self.sieve.iter().zip(keys.columns()).find_map(|(sieve, first)| sieve.candidates(first));
        let Some(rows) = sifted else { return Ok(self.encode(keys)?.iter().map(look_up).collect()) };
        let mut found = vec![None; keys.num_rows()];
        let candidates = self.encode(&take_record_batch(keys, &rows).map_err(unworkable)?)?;
        rows.values().iter().zip(&candidates).for_each(|(row, key)| found[*row as usize] = look_up(key));
        Ok(found)
    }

    pub(super) fn encode(&self, keys: &RecordBatch) -> Result<KeyRows> {
        self.encoder.encode(keys.columns())
    }

    fn position_of(&self, key: &[u8]) -> Option<Position> {
        let is_same = |position: &Position| key_at(&self.of_rows, self.width, *position) == key;
        self.positions.find(self.hasher.hash_one(key), is_same).copied()
    }
}

fn key_at(keys: &[u8], width: usize, position: Position) -> &[u8] {
    &keys[position as usize * width..][..width]
}

/// One row's values, for a message.
pub(super) fn show_row(rows: &RecordBatch, row: usize) -> String {
    let part = |(field, column): (&FieldRef, &ArrayRef)| {
        let value: String = array_value_to_string(column, row).unwrap_or_default().chars().take(80).collect();
        if column.is_null(row) { format!("{} is null", field.name()) } else { format!("{} = {value:?}", field.name()) }
    };
    rows.schema_ref().fields().iter().zip(rows.columns()).map(part).collect::<Vec<_>>().join(", ")
}

pub(super) fn key_columns(table: &TableSchema, field_ids: &[i32]) -> Result<TableSchema> {
    let name_of = |id: &i32| {
        let column = table.stored().fields.iter().find(|field| field.id == *id);
        column.map(|field| field.name.as_str()).ok_or_else(|| Error::Corrupt(format!("no key column has id {id}")))
    };
    table.project(&field_ids.iter().map(name_of).collect::<Result<Vec<_>>>()?)
}

#[async_trait]
impl KeyCheck for Keys {
    async fn any_present(&self, table: &Storage, snapshot: &Snapshot, fragments: &[Fragment]) -> Result<bool> {
        let view = View::new(table, snapshot, Arc::default())?;
        // If a key column has been renamed or dropped, the upsert must be looked at again.
        if !self.columns.is_part_of(view.schema()) {
            return Ok(true);
        }
        let mut morsels = Plan::new(&view).columns(self.columns.names())?.fragments(fragments.to_vec()).morsels();
        while let Some(morsel) = morsels.try_next().await? {
            if self.find(&morsel.batch)?.iter().any(Option::is_some) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn field_ids(&self) -> Vec<i32> {
        self.columns.stored().fields.iter().map(|field| field.id).collect()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").field("columns", &self.columns.names().collect::<Vec<_>>()).finish_non_exhaustive()
    }
}
