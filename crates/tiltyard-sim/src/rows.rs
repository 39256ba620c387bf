//! Stands in for the columnar codec: a data file is a list of rows of eight bytes.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;
use object_store::path::Path;
use roaring::RoaringBitmap;
use tiltyard_commit::format::{Fragment, Index, Schema, pb};
use tiltyard_commit::{BitmapFiles, KeyCheck, Result, Snapshot, StagedFiles, Storage, TableFiles};

use crate::columns::{ROWS, type_code};

pub(crate) const FILE_VERSION: &str = "2.2";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    /// The call that made it. Compaction keeps that.
    pub(crate) call: u32,
    /// Differs among the rows of one call.
    pub(crate) key: u32,
}

pub(crate) fn schema() -> Schema {
    let row = pb::Field { name: "row".into(), parent_id: -1, logical_type: "uint64".into(), ..Default::default() };
    Schema::new(vec![row], Default::default())
}

/// A data file that is yet to be written.
pub(crate) struct DataFile {
    pub(crate) path: Path,
    pub(crate) bytes: Bytes,
    pub(crate) fragment: Fragment,
}

impl DataFile {
    /// A file of `rows` that has a value for each of `fields`.
    pub(crate) fn new(files: &StagedFiles, rows: &[Row], fields: &[pb::Field]) -> Self {
        Self::holding(files, encode(rows), rows.len(), fields)
    }

    pub(crate) fn holding(files: &StagedFiles, bytes: Bytes, rows: usize, fields: &[pb::Field]) -> Self {
        let (fields, column_indices) = fields.iter().map(|field| (field.id, type_code(field))).unzip();
        let entry = pb::DataFile { path: files.add_data_file(), fields, column_indices, ..Default::default() };
        let path = files.storage().data_path(&entry.path);
        Self { path, bytes, fragment: Fragment::new(vec![entry], rows as u64) }
    }
}

pub(crate) fn encode(rows: &[Row]) -> Bytes {
    rows.iter().flat_map(|row| (u64::from(row.call) << 32 | u64::from(row.key)).to_le_bytes()).collect()
}

/// All that a fragment's file of rows holds, deleted rows too.
pub(crate) async fn read(table: &Storage, fragment: &Fragment) -> Result<Bytes> {
    let file = fragment.decode()?.files.into_iter().find(|file| file.fields.contains(&ROWS));
    table.read(&table.data_path(&file.unwrap_or_default().path)).await
}

/// The rows of a data file that are not `deleted`, with their offsets.
pub(crate) fn live(file: &[u8], deleted: &RoaringBitmap) -> Vec<(u32, Row)> {
    let words = file.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let rows = words.map(|word| Row { call: (word >> 32) as u32, key: word as u32 });
    (0..).zip(rows).filter(|(offset, _)| !deleted.contains(*offset)).collect()
}

/// A live row, and where it is.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    pub(crate) fragment: u64,
    pub(crate) offset: u32,
    pub(crate) row: Row,
}

pub(crate) async fn scan(table: &Storage, fragments: &[Fragment]) -> Result<Vec<Located>> {
    let reads = fragments.iter().map(|fragment| async move {
        let deleted = BitmapFiles.deleted_rows(table, fragment).await?;
        let rows = live(&read(table, fragment).await?, &deleted);
        let locate = |(offset, row)| Located { fragment: fragment.id(), offset, row };
        Result::<Vec<_>>::Ok(rows.into_iter().map(locate).collect())
    });
    Ok(try_join_all(reads).await?.concat())
}

/// The key that an upsert writes.
#[derive(Debug)]
pub(crate) struct Key(pub(crate) u32);

#[async_trait]
impl KeyCheck for Key {
    async fn any_present(&self, table: &Storage, _: &Snapshot, fragments: &[Fragment]) -> Result<bool> {
        Ok(scan(table, fragments).await?.iter().any(|found| found.row.key == self.0))
    }

    fn field_ids(&self) -> Vec<i32> {
        vec![ROWS]
    }
}

#[derive(Debug)]
pub(crate) struct Files;

#[async_trait]
impl TableFiles for Files {
    async fn deleted_rows(&self, table: &Storage, fragment: &Fragment) -> Result<RoaringBitmap> {
        BitmapFiles.deleted_rows(table, fragment).await
    }

    async fn physical_rows(&self, table: &Storage, version: &Snapshot, fragment: &Fragment) -> Result<u64> {
        BitmapFiles.physical_rows(table, version, fragment).await
    }

    async fn index_coverage(&self, _: &Storage, _: &Snapshot, _: &Index) -> Result<Option<RoaringBitmap>> {
        Ok(None)
    }

    /// An upsert writes one row.
    async fn keys_in(&self, table: &Storage, _: &Snapshot, new: &[Fragment], _: &[i32]) -> Result<Arc<dyn KeyCheck>> {
        Ok(Arc::new(Key(scan(table, new).await?.first().map_or(0, |found| found.row.key))))
    }
}
