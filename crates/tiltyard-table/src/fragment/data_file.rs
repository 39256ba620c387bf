//! One of a fragment's data files, in whichever version it was written.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lance_core::datatypes::Schema as LanceSchema;
use tiltyard_commit::Result;
use tiltyard_format::pb;

use crate::codec::{Allowance, FileReader, FileVersion, LegacyReader, Selection, Source};
use crate::view::View;

#[derive(Debug, Clone)]
pub(crate) enum DataFileReader {
    /// With the field ids that it was opened under.
    Legacy(Arc<LegacyReader>, Vec<i32>),
    Current(Arc<FileReader>),
}

impl DataFileReader {
    pub(crate) async fn open(view: &View, file: &pb::DataFile) -> Result<Self> {
        let version = FileVersion::from_numbers(file.file_major_version, file.file_minor_version)?;
        let (storage, path) = view.data_file(file)?;
        let storage = &storage;
        let source = match view.unsent(&path) {
            Some(bytes) => Source::in_memory(storage, path, bytes),
            None => Source::open(storage, path, Some(file.file_size_bytes).filter(|size| *size > 0)).await?,
        };
        Ok(match version {
            FileVersion::Legacy => {
                Self::Legacy(Arc::new(LegacyReader::new(source, &file.fields).await?), file.fields.clone())
            }
            _ => Self::Current(Arc::new(FileReader::new(source).await?)),
        })
    }

    /// Lance mends a reused field id by giving the columns of a legacy file other ids.
    pub(super) fn still_reads(&self, file: &pb::DataFile) -> bool {
        !matches!(self, Self::Legacy(_, fields) if *fields != file.fields)
    }

    pub(crate) fn rows(&self) -> u64 {
        match self {
            Self::Legacy(reader, _) => reader.rows(),
            Self::Current(reader) => reader.rows(),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Legacy(reader, _) => reader.size(),
            Self::Current(reader) => reader.size(),
        }
    }

    pub(super) async fn read(
        &self,
        fields: &LanceSchema,
        columns: &BTreeMap<u32, u32>,
        rows: &Selection,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        match self {
            Self::Legacy(reader, _) => reader.read_fields(fields, rows, allowance).await,
            Self::Current(reader) => reader.read_fields(fields, columns, rows, allowance).await,
        }
    }
}

/// The position in the file of each field id that it holds. Negative ids and positions mark what it does not.
pub(super) fn columns(file: &pb::DataFile) -> BTreeMap<u32, u32> {
    // Version 0.1 files record no positions, and need none.
    let position = |index: usize| {
        if file.column_indices.is_empty() { i32::try_from(index).ok() } else { file.column_indices.get(index).copied() }
    };
    let column = |(index, id): (usize, &i32)| Some((u32::try_from(*id).ok()?, u32::try_from(position(index)?).ok()?));
    file.fields.iter().enumerate().filter_map(column).collect()
}
