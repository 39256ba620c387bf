//! Reads whole segments, to find what they cover and whether they are sound.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_format::Index;

use super::btree::{Tree, fragment_of};
use super::files::Pair;
use super::inventory::{is_plain_btree, kind};
use crate::codec::{Allowance, LegacyReader, Selection, Source};
use crate::schema::TableSchema;

const ADDRESSES_PER_READ: u64 = 1 << 20;

/// The fragments that a segment's files have rows of, or `None` unless it is a BTREE that we can read.
pub(crate) async fn coverage(table: &Storage, segment: &Index) -> Result<Option<RoaringBitmap>> {
    // The oldest segments do not say what they are, and then only their files can.
    if kind(segment).is_some() && !is_plain_btree(segment) {
        return Ok(None);
    }
    let read = async {
        let files = Pair::open(table, segment).await?;
        if files.lookup.is_none() {
            return legacy_coverage(table, files).await.map(Some);
        }
        let Some(tree) = Tree::new(table, segment, files).await? else { return Ok(None) };
        Ok(Some(tree.fragments().await?.clone()))
    };
    match read.await {
        // Unknown coverage is always safe, and a damaged index must not block the commit that drops it.
        Err(Error::NotFound { .. } | Error::Corrupt(_)) => Ok(None),
        other => other,
    }
}

/// Format 0.1 loses the nulls among the keys, so such a segment is never searched. Its addresses are whole.
async fn legacy_coverage(table: &Storage, files: Pair) -> Result<RoaringBitmap> {
    let data = LegacyReader::new(Source::open(table, files.data_path, files.data_size).await?, &[0, 1]).await?;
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
    if is_plain_btree(segment)
        && let Some(tree) = Tree::open(table, segment).await?
    {
        tree.fragments().await?;
    }
    Ok(())
}
