//! Blob columns: large values that stay out of memory.
//!
//! In a batch such a column is a struct of `data` or a `uri`. A read gives the small values as data, and for a large
//! one a *reference* to the bytes where they are stored. A write copies what those refer to, so everything between the
//! two treats the column like any other.
//!
//! | Job | Where |
//! |-|-|
//! | one value, and its bytes | here |
//! | find the blobs within a column | [`nesting`] |
//! | from a data file's descriptors to values | [`read`] |
//! | from values to sidecar files | [`write`](mod@write) |

mod nesting;
mod read;
mod write;

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, UInt64Type};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::object_store::ObjectStoreExt;
use tiltyard_commit::object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage, Subject};

pub(crate) use self::nesting::{has_blobs, is_blob, is_reachable};
pub(crate) use self::read::BlobFile;
pub(crate) use self::write::Sidecars;
use crate::sql::ColumnPath;

/// A read gives larger blobs as references.
const MAX_LOADED_BYTES: u64 = 4 << 20;
const CHUNK_BYTES: u64 = 8 << 20;
/// In a reference it follows the file's URL, and comes before `POSITION+SIZE@SEAL`.
const RANGE_MARK: &str = "#bytes=";

/// The kinds of descriptor in a data file.
mod kind {
    pub(super) const INLINE: u8 = 0;
    pub(super) const PACKED: u8 = 1;
    pub(super) const DEDICATED: u8 = 2;
    pub(super) const EXTERNAL: u8 = 3;
    pub(super) const MANAGED: u8 = 4;
    pub(super) const MANAGED_IN_BASE: u8 = 5;
}

/// One value of a blob column, from [`Scan::blobs`](crate::Scan::blobs). A large one can be read for as long as cleanup
/// keeps its version.
#[derive(Clone, Debug)]
pub struct Blob(Content);

#[derive(Clone, Debug)]
enum Content {
    Loaded(Bytes),
    /// Some bytes of a file, or all.
    Stored(Box<Storage>, Option<Range<u64>>),
}

/// What a row of a blob column says.
#[derive(Clone, Copy)]
enum Value<'a> {
    Data(&'a [u8]),
    /// An object that is no table's, and perhaps a position and a size within it.
    External(&'a str, Option<(u64, u64)>),
    /// Likewise, for bytes in a table's files.
    Reference {
        file: &'a str,
        range: (u64, u64),
        is_sealed: bool,
    },
}

impl<'a> Value<'a> {
    fn at(column: &'a StructArray, row: usize) -> Result<Option<Self>> {
        let child = |name| column.column_by_name(name).filter(|values| values.is_valid(row));
        let number = |name| Some(child(name)?.as_primitive_opt::<UInt64Type>()?.value(row));
        let data = child("data").and_then(|data| data.as_binary_opt::<i64>()).map(|data| data.value(row));
        let uri = child("uri").and_then(|uri| uri.as_string_opt::<i32>()).map(|uri| uri.value(row));
        Ok(Some(match (data, uri, number("position"), number("size")) {
            _ if column.is_null(row) => return Ok(None),
            (Some(data), None, None, None) => Self::Data(data),
            (None, Some(uri), None, None) => Self::reference(uri).unwrap_or(Self::External(uri, None)),
            (None, Some(uri), Some(position), Some(size @ 1..)) => Self::External(uri, Some((position, size))),
            _ => {
                return Err(Error::invalid_input(
                    "a blob needs either `data` or a `uri`, and with that perhaps both a `position` and a `size` above 0",
                ));
            }
        }))
    }

    fn reference(uri: &'a str) -> Option<Self> {
        let (file, rest) = uri.rsplit_once(RANGE_MARK)?;
        let (range, given) = rest.split_once('@')?;
        let (position, size) = range.split_once('+')?;
        let range = (position.parse().ok()?, size.parse().ok()?);
        Some(Self::Reference { file, range, is_sealed: u64::from_str_radix(given, 16).ok()? == seal(file, range) })
    }
}

pub(crate) fn is_reference(uri: &str) -> bool {
    Value::reference(uri).is_some()
}

fn reference_to(file: &Storage, bytes: &Range<u64>) -> String {
    let (url, position, size) = (file.url(), bytes.start, bytes.end - bytes.start);
    format!("{url}{RANGE_MARK}{position}+{size}@{:016x}", seal(url.as_str(), (position, size)))
}

/// Shows that a read in this process has made a reference. Otherwise any row could have a writer copy any file.
fn seal(file: &str, range: (u64, u64)) -> u64 {
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SECRET.hash_one((file, range))
}

impl Blob {
    /// Fails if a file is missing or too short that one of the batch's large blobs is in.
    pub(crate) async fn check_stored(table: &Storage, batch: &RecordBatch) -> Result<()> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        for (_, blobs) in columns.flat_map(|(field, column)| nesting::blobs_in(field, column)).collect::<Vec<_>>() {
            for row in 0..blobs.len() {
                if let Some(Value::Reference { file, range: (position, size), .. }) = Value::at(blobs.as_struct(), row)?
                {
                    let whole = Self(Content::Stored(table.follow(file)?.into(), None));
                    if whole.size().await? < position.saturating_add(size) {
                        return Err(Error::corrupt(file, "it ends within a blob"));
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn check_column(column: &ColumnPath) -> Result<()> {
        if is_blob(column.field()) || matches!(column.data_type(), DataType::Binary | DataType::LargeBinary) {
            return Ok(());
        }
        Err(Error::invalid_input(format!("column {column} holds {}, not blobs or bytes", column.data_type())))
    }

    pub(crate) fn all_in(table: &Storage, column: &ArrayRef) -> Vec<Result<Option<Self>>> {
        let value = |row| match (column.as_struct_opt(), column.as_binary_opt::<i64>()) {
            (Some(blobs), _) => Value::at(blobs, row),
            (None, Some(bytes)) => Ok(Some(Value::Data(bytes.value(row)))),
            (None, None) => Ok(Some(Value::Data(column.as_binary::<i32>().value(row)))),
        };
        let blob = |row| {
            value(row)?.filter(|_| column.is_valid(row)).map(|it| Self::new(it, |uri| table.follow(uri))).transpose()
        };
        (0..column.len()).map(blob).collect()
    }

    fn new(value: Value<'_>, open: impl Fn(&str) -> Result<Storage>) -> Result<Self> {
        let (uri, range) = match value {
            Value::Data(data) => return Ok(Self(Content::Loaded(Bytes::copy_from_slice(data)))),
            Value::External(uri, range) => (uri, range),
            Value::Reference { file, range, .. } => (file, Some(range)),
        };
        Ok(Self(Content::Stored(
            open(uri)?.into(),
            range.map(|(position, size)| position..position.saturating_add(size)),
        )))
    }

    /// The number of its bytes.
    pub async fn size(&self) -> Result<u64> {
        match &self.0 {
            Content::Loaded(bytes) => Ok(bytes.len() as u64),
            Content::Stored(_, Some(range)) => Ok(range.end - range.start),
            Content::Stored(file, None) => file
                .head(file.root())
                .await?
                .map(|found| found.size)
                .ok_or_else(|| Error::not_found(Subject::File, file)),
        }
    }

    /// Those of these bytes that it has.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let size = self.size().await?;
        self.read_exactly(range.start.min(range.end).min(size)..range.end.min(size)).await
    }

    /// All its bytes, a few megabytes at a time.
    pub fn stream(&self) -> BoxStream<'static, Result<Bytes>> {
        let blob = self.clone();
        let chunks = async move {
            let size = blob.size().await?;
            let read = move |start: u64| {
                let blob = blob.clone();
                async move { blob.read_exactly(start..size.min(start.saturating_add(CHUNK_BYTES))).await }
            };
            Ok::<_, Error>(stream::iter((0..size).step_by(CHUNK_BYTES as usize)).map(read).buffered(2))
        };
        stream::once(chunks).try_flatten().boxed()
    }

    async fn read_exactly(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.0 {
            Content::Loaded(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Content::Stored(file, within) => {
                let start = within.as_ref().map_or(0, |within| within.start);
                read_range(file, file.root(), start + range.start..start + range.end).await
            }
        }
    }
}

async fn read_range(storage: &Storage, path: &Path, range: Range<u64>) -> Result<Bytes> {
    if range.is_empty() {
        return Ok(Bytes::new());
    }
    let bytes = storage.object_store().get_range(path, range.clone()).await?;
    if bytes.len() as u64 != range.end - range.start {
        return Err(Error::corrupt(path, format_args!("it ends before byte {}", range.end)));
    }
    Ok(bytes)
}
