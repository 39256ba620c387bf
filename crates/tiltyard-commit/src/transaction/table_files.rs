//! What a commit must know about files that only a columnar codec can read.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use roaring::RoaringBitmap;
use tiltyard_format::names::deletion_file_path;
use tiltyard_format::pb::deletion_file::FileType;
use tiltyard_format::{Fragment, Index};

use crate::{Error, Result, Snapshot, Storage};

/// Reads a table's files for the engine. `tiltyard-table` implements it.
#[async_trait]
pub trait TableFiles: Debug + Send + Sync {
    /// The offsets of a fragment's deleted rows. `table` is the one that has its deletion file, which may be a base.
    async fn deleted_rows(&self, table: &Storage, fragment: &Fragment) -> Result<RoaringBitmap>;

    /// The number of rows in a fragment's data files. Asked only of old tables, whose manifests do not say.
    async fn physical_rows(&self, table: &Storage, snapshot: &Snapshot, fragment: &Fragment) -> Result<u64>;

    /// The fragments that a segment's files cover, or `None` if that cannot be told. Asked only of old tables.
    async fn index_coverage(
        &self,
        table: &Storage,
        snapshot: &Snapshot,
        segment: &Index,
    ) -> Result<Option<RoaringBitmap>>;

    /// The values that `fragments` of `snapshot` have in these fields. Asked only to finish a displaced upsert.
    async fn keys_in(
        &self,
        table: &Storage,
        snapshot: &Snapshot,
        fragments: &[Fragment],
        field_ids: &[i32],
    ) -> Result<Arc<dyn KeyCheck>> {
        let _ = (snapshot, fragments, field_ids);
        Err(needs_codec(table, "an unfinished upsert"))
    }

    /// The check for rows that match `filter`, which is SQL on `snapshot`. Asked only to finish a displaced reload.
    fn matching(&self, table: &Storage, snapshot: &Snapshot, filter: &str) -> Result<Arc<dyn KeyCheck>> {
        let _ = (snapshot, filter);
        Err(needs_codec(table, "an unfinished reload"))
    }
}

/// The keys that an upsert writes.
#[async_trait]
pub trait KeyCheck: Debug + Send + Sync {
    /// Whether a live row of `fragments`, which belong to `snapshot`, has one of the keys.
    async fn any_present(&self, table: &Storage, snapshot: &Snapshot, fragments: &[Fragment]) -> Result<bool>;

    /// The fields that make a key, so that another client can repeat the check through [`TableFiles::keys_in`].
    fn field_ids(&self) -> Vec<i32> {
        Vec::new()
    }

    /// Or the filter that it looks for in place of keys, for [`TableFiles::matching`].
    fn filter(&self) -> Option<&str> {
        None
    }
}

/// The [`TableFiles`] of a transaction that is given none. It reads deletion bitmaps, which are all that Tiltyard's
/// own commits need, and refuses whatever takes Arrow.
#[derive(Clone, Copy, Debug, Default)]
pub struct BitmapFiles;

#[async_trait]
impl TableFiles for BitmapFiles {
    async fn deleted_rows(&self, table: &Storage, fragment: &Fragment) -> Result<RoaringBitmap> {
        let Some(file) = fragment.deletion_file()? else { return Ok(RoaringBitmap::new()) };
        if file.file_type != FileType::Bitmap as i32 {
            return Err(needs_codec(table, "a deletion file in Arrow format"));
        }
        let (name, bytes) = match deletion_file_path(fragment.id(), &file) {
            Some(relative) => {
                let path = table.path(&relative)?;
                (table.describe(&path), table.read(&path).await?)
            }
            None => (format!("the deletion bitmap of fragment {}", fragment.id()), file.inline_bitmap.into()),
        };
        RoaringBitmap::deserialize_from(&*bytes).map_err(|error| Error::corrupt(name, error))
    }

    async fn physical_rows(&self, table: &Storage, _: &Snapshot, _: &Fragment) -> Result<u64> {
        Err(needs_codec(table, "a fragment without a row count"))
    }

    async fn index_coverage(&self, _: &Storage, _: &Snapshot, _: &Index) -> Result<Option<RoaringBitmap>> {
        Ok(None)
    }
}

fn needs_codec(table: &Storage, what: &str) -> Error {
    Error::unsupported(format!(
        "{table} has {what}: give the transaction or the table the TableFiles of tiltyard-table"
    ))
}
