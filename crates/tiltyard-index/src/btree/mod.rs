//! BTREE: every key with its row's address, sorted, in pages.
//!
//! A segment is the files `page_lookup.lance` and `page_data.lance`. Only if the lookup is not found is the directory's
//! one pair of `part_<id>_` files read, which Lance's older distributed build leaves. Several pairs are an error.

mod search;
mod write;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use tiltyard_commit::format::Index;
use tiltyard_commit::{Error, Result, Subject};

pub(crate) use self::search::Tree;
use self::write::TreeWriter;
use crate::sort::Sorted;
use crate::{Chunks, FileReader, Files, Format, Kind, Resources};

/// Every key with its row's address, in order.
const DATA_FILE: &str = "page_data.lance";
/// The first and last key of each page of [`DATA_FILE`].
const LOOKUP_FILE: &str = "page_lookup.lance";
/// In the lookup's metadata: the rows per page.
const PAGE_ROWS_KEY: &str = "batch_size";
/// In the lookup's metadata: whether the pages are spread over several data files.
const PARTITIONED_KEY: &str = "range_partitioned";
/// The page size that we write unless keys are long, and that applies where the lookup names none.
const PAGE_ROWS: usize = 4096;

/// Sorted keys, for equality and ranges on a column with many values.
#[derive(Clone, Copy, Debug)]
pub struct BTree;

impl BTree {
    /// The name of the file that has a segment's addresses, if that is of format 0.1.
    pub async fn legacy_data_file(files: &dyn Files) -> Result<Option<String>> {
        let (prefix, lookup) = open_lookup(files).await?;
        Ok(lookup.is_none().then(|| format!("{prefix}{DATA_FILE}")))
    }
}

#[async_trait]
impl Kind for BTree {
    fn format(&self) -> Format {
        Format { type_url: Index::BTREE_DETAILS, details: Vec::new(), version: 0 }
    }

    async fn write(
        &self,
        key_type: &DataType,
        rows: Chunks<'_>,
        files: &dyn Files,
        resources: &Resources,
    ) -> Result<()> {
        let mut sorted = Sorted::new(key_type, rows, PAGE_ROWS, resources).await?;
        let mut writer = TreeWriter::new(files, key_type)?;
        while let Some((chunk, page_rows)) = sorted.next().await? {
            writer.write(chunk, page_rows).await?;
        }
        writer.finish().await
    }
}

/// What the names of the two files start with, and the lookup unless it is of format 0.1.
async fn open_lookup(files: &dyn Files) -> Result<(String, Option<Box<dyn FileReader>>)> {
    match files.open(LOOKUP_FILE).await {
        // Only absence sends us to the part files. Next to a lookup that exists, they are leftovers.
        Err(absent) if absent.is_not_found(Subject::File) => {
            let prefix = only_part(files).await?.ok_or(absent)?;
            files.open(&format!("{prefix}{LOOKUP_FILE}")).await.map(|lookup| (prefix, lookup))
        }
        lookup => Ok((String::new(), lookup?)),
    }
}

/// The `part_<id>_` that the one pair of part files starts with, or `None` if there is no part file at all.
async fn only_part(files: &dyn Files) -> Result<Option<String>> {
    let names = files.names().await?;
    let prefixes = |suffix: &str| {
        let names = names.iter().filter_map(|name| name.strip_suffix(suffix));
        let mut prefixes: Vec<_> = names.filter(|name| name.starts_with("part_") && name.ends_with('_')).collect();
        prefixes.sort_unstable();
        prefixes
    };
    match (prefixes(LOOKUP_FILE).as_slice(), prefixes(DATA_FILE).as_slice()) {
        ([], []) => Ok(None),
        ([lookup], [data]) if lookup == data => Ok(Some((*lookup).to_owned())),
        (lookups, data) => Err(Error::corrupt(
            format!("the index segment {files}"),
            format!(
                "without {LOOKUP_FILE} it needs one pair of part files, but has lookups {lookups:?} and data {data:?}"
            ),
        )),
    }
}
