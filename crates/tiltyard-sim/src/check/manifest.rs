//! Reads manifests with nothing but the protobuf definitions.

use std::collections::BTreeSet;

use object_store::path::Path;
use prost::Message;
use tiltyard_commit::format::pb;

use crate::indices;
use crate::log::{Attempt, TABLE_ID};

/// What a power loss leaves of another program's manifest.
pub(crate) const TORN: &[u8] = b"torn";

/// The version whose manifest has this path within a table.
pub(super) fn version_at(path: &str) -> Option<u64> {
    let inverted: u64 = path.strip_prefix("_versions/")?.strip_suffix(".manifest")?.parse().ok()?;
    Some(u64::MAX - inverted)
}

fn section(file: &[u8], offset: u64) -> Option<&[u8]> {
    let (length, rest) = file.get(offset as usize..)?.split_first_chunk()?;
    rest.get(..u32::from_le_bytes(*length) as usize)
}

pub(super) fn decode(file: &[u8]) -> Option<(pb::Manifest, pb::Transaction)> {
    let footer = file.last_chunk::<16>()?;
    let manifest = pb::Manifest::decode(section(file, u64::from_le_bytes(*footer.first_chunk()?))?).ok()?;
    let transaction = pb::Transaction::decode(section(file, manifest.transaction_section?)?).ok()?;
    Some((manifest, transaction))
}

pub(super) fn segments(file: &[u8], manifest: &pb::Manifest) -> Vec<pb::IndexMetadata> {
    let indices = manifest.index_section.and_then(|offset| pb::IndexSection::decode(section(file, offset)?).ok());
    indices.unwrap_or_default().indices
}

pub(super) fn data_path(file: &pb::DataFile) -> String {
    format!("data/{}", file.path)
}

pub(super) fn deletion_path(fragment: &pb::DataFragment) -> Option<String> {
    let file = fragment.deletion_file.as_ref()?;
    Some(format!("_deletions/{}-{}-{}.bin", fragment.id, file.read_version, file.id))
}

/// The paths within its table of the files that a manifest names.
pub(crate) fn named_files(file: &[u8]) -> BTreeSet<String> {
    let Some((manifest, _)) = decode(file) else { return BTreeSet::new() };
    let of_rows = manifest.fragments.iter().flat_map(|it| it.files.iter().map(data_path).chain(deletion_path(it)));
    let of_indices = segments(file, &manifest).into_iter().map(|segment| indices::path(&segment));
    of_rows.chain(of_indices).chain([format!("_transactions/{}", manifest.transaction_file)]).collect()
}

pub(crate) fn table_id(file: &[u8]) -> String {
    decode(file).and_then(|(mut manifest, _)| manifest.table_metadata.remove(TABLE_ID)).unwrap_or_default()
}

/// `None` unless the file is a staged manifest.
pub(crate) fn attempt_in(path: &Path, file: &[u8]) -> Option<Attempt> {
    path.filename().filter(|name| name.contains(".manifest-"))?;
    let (manifest, transaction) = decode(file)?;
    Some(Attempt { id: transaction.uuid.parse().ok()?, version: manifest.version })
}
