//! A segment's directory as `tiltyard-index` sees it: the table's storage, through the codec.

use std::error::Error as StdError;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use tiltyard_commit::{Error, Result, StagedFiles, Storage, Subject};
use tiltyard_format::names::INDICES_DIR;
use tiltyard_format::{Index, pb};
use tiltyard_index::Files;
use uuid::Uuid;

use crate::codec::{Allowance, FileReader, FileVersion, FileWriter, Selection};
use crate::scan::unworkable;
use crate::schema::TableSchema;
use crate::view::View;

/// The directory of one segment.
#[derive(Clone)]
pub(super) struct Directory {
    pub(super) storage: Storage,
    pub(super) id: Uuid,
    /// Those that the manifest lists, or that have been written.
    files: Arc<Mutex<Vec<pb::IndexFile>>>,
    /// Only a new segment can be written to.
    output: Option<(StagedFiles, FileVersion)>,
}

impl Directory {
    pub(super) fn of(table: &Storage, segment: &Index) -> Result<Self> {
        Self::new(table, segment.uuid()?, segment.metadata().files.clone())
    }

    pub(super) fn create(view: &View, staged: &StagedFiles) -> Result<Self> {
        // Version 0.1 cannot store every null.
        let version = Some(view.file_version()?).filter(|it| *it != FileVersion::Legacy).unwrap_or(FileVersion::V2_0);
        let empty = Self::new(view.storage(), view.storage().env().uuid(), Vec::new())?;
        Ok(Self { output: Some((staged.clone(), version)), ..empty })
    }

    fn new(table: &Storage, id: Uuid, files: Vec<pb::IndexFile>) -> Result<Self> {
        Ok(Self {
            storage: table.child(&format!("{INDICES_DIR}/{id}"))?,
            id,
            files: Arc::new(files.into()),
            output: None,
        })
    }

    pub(super) fn files(&self) -> Vec<pb::IndexFile> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.storage.fmt(f)
    }
}

#[async_trait]
impl Files for Directory {
    async fn open(&self, name: &str) -> Result<Option<Box<dyn tiltyard_index::FileReader>>> {
        let listed = self.files().into_iter().find(|file| file.path == name && file.size_bytes > 0);
        let path = self.storage.path(name)?;
        let name = self.storage.describe(&path);
        match FileReader::open(&self.storage, path.clone(), listed.map(|file| file.size_bytes)).await {
            Err(Error::Corrupt(_)) if self.storage.read(&path).await.is_ok_and(|bytes| is_legacy_file(&bytes)) => {
                Ok(None)
            }
            Err(error) if is_absence(&error) => Err(Error::not_found(Subject::File, name)),
            opened => Ok(Some(Box::new(Reader { file: opened?, name }))),
        }
    }

    async fn names(&self) -> Result<Vec<String>> {
        let files = self.storage.list(self.storage.root()).await?;
        Ok(files.iter().filter_map(|file| file.location.filename().map(str::to_owned)).collect())
    }

    fn create(&self, name: &str, columns: Vec<Field>) -> Result<Box<dyn tiltyard_index::FileWriter>> {
        let (staged, version) = self.output.as_ref().ok_or_else(|| Error::internal("a segment cannot be changed"))?;
        let (path, schema) = (self.storage.path(name)?, TableSchema::with_any_names(0, &Schema::new(columns))?);
        staged.add(path.clone());
        let file = FileWriter::new(&self.storage, path, &schema, *version)?;
        Ok(Box::new(Writer { file, schema: schema.arrow().clone(), name: name.to_owned(), directory: self.clone() }))
    }
}

struct Reader {
    file: FileReader,
    name: String,
}

#[async_trait]
impl tiltyard_index::FileReader for Reader {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema(&self) -> Schema {
        self.file.arrow_schema()
    }

    fn rows(&self) -> u64 {
        self.file.rows()
    }

    fn size(&self) -> u64 {
        self.file.size()
    }

    async fn read(&self, rows: Range<u64>) -> Result<RecordBatch> {
        self.file.read_columns(Selection::Range(rows), &Allowance::unlimited()).await
    }

    async fn read_if_small(&self, rows: Range<u64>) -> Result<Option<RecordBatch>> {
        let rows = Selection::Range(rows);
        let allowance = Allowance::for_parts(rows.len());
        Ok(allowance.settle(self.file.read_columns(rows, &allowance).await)?.ok())
    }

    async fn read_column(&self, column: usize, rows: Range<u64>) -> Result<ArrayRef> {
        Ok(self.file.read_column(column as u32, Selection::Range(rows)).await?.column(0).clone())
    }

    async fn buffer(&self, number: u32) -> Result<Bytes> {
        self.file.read_buffer(number).await
    }
}

struct Writer {
    file: FileWriter,
    schema: SchemaRef,
    name: String,
    directory: Directory,
}

#[async_trait]
impl tiltyard_index::FileWriter for Writer {
    async fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let rows = RecordBatch::try_new(self.schema.clone(), columns).map_err(unworkable)?;
        if rows.num_rows() == 0 { Ok(()) } else { self.file.write(&rows).await }
    }

    fn add_metadata(&mut self, key: &str, value: &str) {
        self.file.add_metadata(key, value);
    }

    async fn add_buffer(&mut self, bytes: Bytes) -> Result<u32> {
        self.file.add_buffer(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let mut file = self.file.finish().await?;
        file.upload(&self.directory.storage).await?;
        let listed = pb::IndexFile { path: self.name, size_bytes: file.size };
        self.directory.files.lock().unwrap_or_else(PoisonError::into_inner).push(listed);
        Ok(())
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
