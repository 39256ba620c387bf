//! Stands in for index files: a segment is one file, which lists the rows of its fragments with their addresses.

use std::collections::BTreeSet;

use prost::Message;
use roaring::RoaringBitmap;
use tiltyard_commit::format::{Index, pb};
use tiltyard_commit::{Result, StagedFiles};

use crate::columns::type_code;
use crate::rows::{Located, Row};

/// A change to the index of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexChange {
    /// Adds a segment for the fragments that it does not cover.
    Extend,
    Replace,
    Drop,
}

/// A row's fragment and offset, the type of the column that was indexed, and the row.
pub(crate) type Entry = [u32; 5];

pub(crate) fn entry(field: &pb::Field, Located { fragment, offset, row: Row { call, key } }: Located) -> Entry {
    [fragment as u32, offset, type_code(field) as u32, call, key]
}

pub(crate) fn entries(file: &[u8]) -> BTreeSet<Entry> {
    let words: Vec<u32> = file.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    words.as_chunks().0.iter().copied().collect()
}

/// The path of a segment's file within its table.
pub(crate) fn path(segment: &pb::IndexMetadata) -> String {
    let id = segment.uuid.as_ref().and_then(|id| uuid::Uuid::from_slice(&id.uuid).ok());
    format!("_indices/{}/rows", id.unwrap_or_default())
}

/// Writes a segment of the index on `field`, which is named after that column.
pub(crate) async fn write(
    files: &StagedFiles,
    field: &pb::Field,
    covered: &RoaringBitmap,
    rows: &[Located],
) -> Result<Index> {
    let storage = files.storage();
    let uuid = Some(pb::Uuid { uuid: storage.env().uuid().into_bytes().into() });
    let segment = pb::IndexMetadata { uuid, name: field.name.clone(), fields: vec![field.id], ..Default::default() };
    let file = storage.path(&path(&segment))?;
    files.add(file.clone());
    storage
        .write(&file, Vec::from_iter(rows.iter().flat_map(|row| entry(field, *row)).flat_map(u32::to_le_bytes)))
        .await?;
    Ok(Index::from_bytes(segment.encode_to_vec().into())?.with_coverage(Some(covered))?)
}
