//! Reads whole segments, to find what they cover and whether they are sound.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_format::Index;
use tiltyard_index::{BTree, Family, PageCache};

use super::cache::Cache;
use super::files::Directory;
use super::inventory::family;
use crate::codec::{Allowance, LegacyReader, Selection, Source};
use crate::fragment::fragment_of;
use crate::schema::TableSchema;

const ADDRESSES_PER_READ: u64 = 1 << 20;

/// The fragments that a segment's files have rows of, or `None` unless it is a BTREE that we can read.
pub(crate) async fn coverage(table: &Storage, segment: &Index) -> Result<Option<RoaringBitmap>> {
    // The oldest segments do not say what they are, and then only their files can.
    if segment.kind().is_some() && family(segment) != Some(Family::BTree) {
        return Ok(None);
    }
    let read = async {
        let directory = Directory::of(table, segment)?;
        if let Some(data_file) = BTree::legacy_data_file(&directory).await? {
            return legacy_coverage(&directory.storage, &data_file).await.map(Some);
        }
        let Some(tree) = Family::BTree.open(&directory, &PageCache::default()).await? else { return Ok(None) };
        tree.fragments().await.map(Some)
    };
    match read.await {
        // Unknown coverage is always safe, and a damaged index must not block the commit that drops it.
        Err(Error::NotFound { .. } | Error::Corrupt(_)) => Ok(None),
        other => other,
    }
}

/// Format 0.1 loses the nulls among the keys, so such a segment is never searched. Its addresses are whole.
async fn legacy_coverage(directory: &Storage, name: &str) -> Result<RoaringBitmap> {
    let data = LegacyReader::new(Source::open(directory, directory.path(name)?, None).await?, &[0, 1]).await?;
    let addresses = TableSchema::numbered_from(1, &Schema::new(vec![Field::new("ids", DataType::UInt64, true)]))?;
    let mut fragments = RoaringBitmap::new();
    for start in (0..data.rows()).step_by(ADDRESSES_PER_READ as usize) {
        let rows = Selection::Range(start..data.rows().min(start + ADDRESSES_PER_READ));
        let batch = data.read_fields(addresses.stored(), &rows, &Allowance::unlimited()).await?;
        let columns = batch.columns().iter().filter_map(|column| column.as_primitive_opt::<UInt64Type>());
        fragments.extend(columns.flat_map(|column| column.values().iter().copied()).map(fragment_of));
    }
    Ok(fragments)
}

/// Decodes and checks every page of a segment, if it is one that queries search.
pub(crate) async fn verify(table: &Storage, segment: &Index) -> Result<()> {
    if let Some(opened) = Cache::default().open(table, segment).await? {
        opened.fragments().await?;
    }
    Ok(())
}
