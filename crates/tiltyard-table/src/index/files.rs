//! Where a BTREE segment's two files are, and how they are opened.

use std::error::Error as StdError;

use object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage, Subject};
use tiltyard_format::Index;
use tiltyard_format::names::INDICES_DIR;
use uuid::Uuid;

use crate::codec::FileReader;

/// Every key with its row's address, in order.
pub(super) const DATA_FILE: &str = "page_data.lance";
/// The first and last key of each page of [`DATA_FILE`].
pub(super) const LOOKUP_FILE: &str = "page_lookup.lance";
/// In the lookup's metadata: the rows per page.
pub(super) const PAGE_ROWS_KEY: &str = "batch_size";
/// In the lookup's metadata: whether the pages are spread over several data files.
pub(super) const PARTITIONED_KEY: &str = "range_partitioned";
/// The page size that we write unless keys are long, and that applies where the lookup names none.
pub(super) const PAGE_ROWS: usize = 4096;

/// The directory of one segment.
pub(super) fn directory(table: &Storage, id: Uuid) -> Result<Storage> {
    table.child(&format!("{INDICES_DIR}/{id}"))
}

/// An open lookup file, and the data file that goes with it.
pub(super) struct Pair {
    /// `None` for files in format 0.1, which older releases of Lance wrote.
    pub(super) lookup: Option<FileReader>,
    pub(super) lookup_name: String,
    pub(super) data_path: Path,
    pub(super) data_size: Option<u64>,
}

impl Pair {
    pub(super) async fn open(table: &Storage, segment: &Index) -> Result<Self> {
        let directory = directory(table, segment.uuid()?)?;
        match Self::open_with_prefix(&directory, segment, "").await {
            // Only absence sends us to the part files. Next to a lookup that exists, they are leftovers.
            Err(error) if is_absence(&error) => match only_part(&directory).await? {
                Some(prefix) => Self::open_with_prefix(&directory, segment, &prefix).await,
                None => Err(error),
            },
            other => other,
        }
    }

    async fn open_with_prefix(directory: &Storage, segment: &Index, prefix: &str) -> Result<Self> {
        let locate = |name: &str| {
            let name = format!("{prefix}{name}");
            let listed = segment.metadata().files.iter().find(|file| file.path == name && file.size_bytes > 0);
            directory.path(&name).map(|path| (path, listed.map(|file| file.size_bytes)))
        };
        let ((path, size), (data_path, data_size)) = (locate(LOOKUP_FILE)?, locate(DATA_FILE)?);
        let lookup = match FileReader::open(directory, path.clone(), size).await {
            Err(Error::Corrupt(_)) if directory.read(&path).await.is_ok_and(|bytes| is_legacy_file(&bytes)) => None,
            opened => Some(opened?),
        };
        Ok(Self { lookup, lookup_name: directory.describe(&path), data_path, data_size })
    }
}

fn is_legacy_file(bytes: &[u8]) -> bool {
    matches!(bytes, [.., 0, 0, 1 | 2, 0, b'L', b'A', b'N', b'C'])
}

/// Whether `error` is a "not found", perhaps inside the errors of stores that wrap other stores.
fn is_absence(error: &Error) -> bool {
    match error {
        Error::Storage(cause) | Error::Unavailable(cause) => says_not_found(&**cause),
        other => other.is_not_found(Subject::File),
    }
}

fn says_not_found(error: &(dyn StdError + 'static)) -> bool {
    if let Some(ours) = error.downcast_ref::<Error>() {
        return is_absence(ours);
    }
    if let Some(io) = error.downcast_ref::<std::io::Error>() {
        return io.kind() == std::io::ErrorKind::NotFound || io.get_ref().is_some_and(|inner| says_not_found(inner));
    }
    match error.downcast_ref() {
        Some(object_store::Error::NotFound { .. }) => true,
        Some(object_store::Error::Generic { .. }) | None => error.source().is_some_and(says_not_found),
        Some(_) => false,
    }
}

/// The `part_<id>_` that the one pair of part files starts with, or `None` if there is no part file at all.
async fn only_part(directory: &Storage) -> Result<Option<String>> {
    let files = directory.list(directory.root()).await?;
    let prefixes = |suffix: &str| {
        let names = files.iter().filter_map(|file| file.location.filename()?.strip_suffix(suffix));
        let mut prefixes: Vec<_> = names.filter(|name| name.starts_with("part_") && name.ends_with('_')).collect();
        prefixes.sort_unstable();
        prefixes
    };
    match (prefixes(LOOKUP_FILE).as_slice(), prefixes(DATA_FILE).as_slice()) {
        ([], []) => Ok(None),
        ([lookup], [data]) if lookup == data => Ok(Some((*lookup).to_owned())),
        (lookups, data) => Err(Error::corrupt(
            format!("the index segment {directory}"),
            format!(
                "without {LOOKUP_FILE} it needs one pair of part files, but has lookups {lookups:?} and data {data:?}"
            ),
        )),
    }
}
