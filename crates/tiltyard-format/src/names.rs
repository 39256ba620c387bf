//! What the files of a table are called.

use uuid::Uuid;

use crate::pb;

/// The directory of manifests.
pub const VERSIONS_DIR: &str = "_versions";
/// The directory of transaction records.
pub const TRANSACTIONS_DIR: &str = "_transactions";
/// The directory of data files.
pub const DATA_DIR: &str = "data";
/// The directory of deletion files.
pub const DELETIONS_DIR: &str = "_deletions";
/// The directory that has one directory per index segment.
pub const INDICES_DIR: &str = "_indices";
/// The file in [`VERSIONS_DIR`] that names a recent version, for storage that lists in no order.
pub const VERSION_HINT: &str = "latest_version_hint.json";

const EXTENSION: &str = ".manifest";
const V2_DIGITS: usize = 20;

/// Set in the numbers of detached versions, which stand outside a table's history.
pub const DETACHED_BIT: u64 = 1 << 63;

/// Whether `version` is the number of a detached version.
pub fn is_detached(version: u64) -> bool {
    version & DETACHED_BIT != 0
}

/// How a table names its manifests. One table never mixes the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Naming {
    /// `7.manifest`.
    V1,
    /// The version subtracted from `u64::MAX`, so that the newest is listed first.
    #[default]
    V2,
}

impl Naming {
    /// The name of a version's manifest within [`VERSIONS_DIR`].
    pub fn file_name(self, version: u64) -> String {
        match self {
            _ if is_detached(version) => format!("d{version}{EXTENSION}"),
            Self::V1 => format!("{version}{EXTENSION}"),
            Self::V2 => format!("{:0V2_DIGITS$}{EXTENSION}", u64::MAX - version),
        }
    }

    /// The name under which a manifest waits to become `version`.
    pub fn staging_name(self, version: u64, id: Uuid) -> String {
        format!("{}-{id}", self.file_name(version))
    }
}

/// The scheme and version of a manifest's name, detached ones included. Any other name gives `None`.
pub fn parse_manifest_name(name: &str) -> Option<(Naming, u64)> {
    let stem = name.strip_suffix(EXTENSION)?;
    let (naming, version) = match stem.strip_prefix('d') {
        Some(digits) => (Naming::V2, digits.parse().ok()?),
        None if stem.len() == V2_DIGITS => (Naming::V2, u64::MAX - stem.parse::<u64>().ok()?),
        None => (Naming::V1, stem.parse().ok()?),
    };
    // Only the one spelling counts, so that a stray `007.manifest` is not version 7.
    (version != 0 && naming.file_name(version) == name).then_some((naming, version))
}

/// The scheme and version that a staged manifest waits for.
pub fn parse_staging_name(name: &str) -> Option<(Naming, u64)> {
    let (manifest, id) = name.split_once('-')?;
    Uuid::try_parse(id).ok().and(parse_manifest_name(manifest))
}

/// The name of a transaction's record within [`TRANSACTIONS_DIR`].
pub fn transaction_file_name(read_version: u64, id: Uuid) -> String {
    format!("{read_version}-{id}.txn")
}

/// The path of a fragment's deletion file from the table's root, or `None` if its bitmap is inline.
pub fn deletion_file_path(fragment_id: u64, file: &pb::DeletionFile) -> Option<String> {
    if !file.inline_bitmap.is_empty() {
        return None;
    }
    if !file.path.is_empty() {
        return Some(file.path.clone());
    }
    let extension = match file.file_type() {
        pb::deletion_file::FileType::ArrowArray => "arrow",
        pb::deletion_file::FileType::Bitmap => "bin",
    };
    Some(format!("{DELETIONS_DIR}/{fragment_id}-{}-{}.{extension}", file.read_version, file.id))
}

/// A name for a new data file. It opens with 24 binary digits, which spreads load over an object store's partitions.
pub fn data_file_name(id: Uuid) -> String {
    let bits = id.as_u128();
    format!("{:024b}{:026x}.lance", bits >> 104, bits & ((1 << 104) - 1))
}

/// The directory within [`DATA_DIR`] of the blobs that lie beside a data file.
pub fn sidecar_directory(data_file: &str) -> &str {
    data_file.strip_suffix(".lance").unwrap_or(data_file)
}

/// The name of a file in that directory. Ids count from 1, and are spelled with the lowest bit first.
pub fn sidecar_name(id: u32) -> String {
    format!("{:032b}.blob", id.reverse_bits())
}

/// The data file that a sidecar belongs to, if `path` is a sidecar's. Both paths start from the same directory.
pub fn sidecar_owner(path: &str) -> Option<String> {
    let (directory, digits) = path.strip_suffix(".blob")?.rsplit_once('/')?;
    (digits.len() == 32 && digits.bytes().all(|digit| matches!(digit, b'0' | b'1')))
        .then(|| format!("{directory}.lance"))
}
