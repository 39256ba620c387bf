//! Puts the blobs of one data file where their sizes say, and describes them for its encoder.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeBinaryArray, RecordBatch, StringArray, StructArray, UInt8Array, UInt32Array,
    UInt64Array,
};
use arrow::datatypes::Field;
use bytes::Bytes;
use futures::TryStreamExt;
use lance_arrow::{BLOB_DEDICATED_SIZE_THRESHOLD_META_KEY, BLOB_INLINE_SIZE_THRESHOLD_META_KEY};
use lance_core::datatypes::BLOB_V2_PREPARED_FIELDS;
use tiltyard_commit::{Error, Result, StagedFiles};
use tiltyard_format::names::sidecar_name;

use super::nesting::{blobs_in, rebuilt};
use super::{Blob, CHUNK_BYTES, MAX_LOADED_BYTES, Value, is_reference, kind};
use crate::codec::Sink;
use crate::scan::unworkable;

/// Unless a column's metadata says otherwise, blobs up to this size are in the data file, and those above
/// [`MAX_LOADED_BYTES`] have a file each. The rest share files.
const MAX_INLINE_BYTES: u64 = 64 << 10;
const MAX_PACK_BYTES: u64 = 1 << 30;

pub(crate) struct Sidecars {
    files: StagedFiles,
    data_file: String,
    copies_external: bool,
    last_id: u32,
    pack: Option<(u32, Sink)>,
}

/// A row as the encoder takes it.
#[derive(Default)]
struct Prepared {
    kind: u8,
    data: Option<Bytes>,
    uri: Option<String>,
    id: Option<u32>,
    size: Option<u64>,
    position: Option<u64>,
}

impl Sidecars {
    pub(crate) fn new(files: &StagedFiles, data_file: &str, copies_external: bool) -> Self {
        Self { files: files.clone(), data_file: data_file.into(), copies_external, last_id: 0, pack: None }
    }

    pub(crate) async fn prepare(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (fields, mut prepared) = (batch.schema_ref().fields(), Vec::new());
        let found: Vec<_> =
            fields.iter().zip(batch.columns()).flat_map(|(field, column)| blobs_in(field, column)).collect();
        for (field, values) in found {
            let mut rows = Vec::with_capacity(values.len());
            for row in 0..values.len() {
                let value = Value::at(values.as_struct(), row);
                rows.push(
                    match value.map_err(|cause| Error::invalid_input(format!("column `{}`: {cause}", field.name())))? {
                        Some(value) => self.place(value, &field).await?,
                        None => Prepared::default(),
                    },
                );
            }
            let children: Vec<ArrayRef> = vec![
                Arc::new(rows.iter().map(|row| row.kind).collect::<UInt8Array>()),
                Arc::new(rows.iter().map(|row| row.data.as_deref()).collect::<LargeBinaryArray>()),
                Arc::new(rows.iter().map(|row| row.uri.as_deref()).collect::<StringArray>()),
                Arc::new(rows.iter().map(|row| row.id).collect::<UInt32Array>()),
                Arc::new(rows.iter().map(|row| row.size).collect::<UInt64Array>()),
                Arc::new(rows.iter().map(|row| row.position).collect::<UInt64Array>()),
            ];
            let column = StructArray::try_new(BLOB_V2_PREPARED_FIELDS.clone(), children, values.nulls().cloned());
            prepared.push(Arc::new(column.map_err(unworkable)?) as ArrayRef);
        }
        rebuilt(fields, batch, prepared).map_err(unworkable)
    }

    async fn place(&mut self, value: Value<'_>, field: &Field) -> Result<Prepared> {
        let (size, blob) = match value {
            Value::Reference { file, is_sealed: false, .. } if !self.copies_external => {
                return Err(Error::invalid_input(format!(
                    "a blob refers to {file}, and does not come from a scan in this process: ask for blobs to be copied"
                )));
            }
            Value::External(uri, _) if is_reference(uri) => {
                return Err(Error::invalid_input(format!("the blob {uri:?} has its position and size twice")));
            }
            Value::External(uri, range) if !self.copies_external => {
                url::Url::parse(uri)
                    .map_err(|_| Error::invalid_input(format!("the blob {uri:?} needs a whole URL")))?;
                let (position, size) = range.unzip();
                return Ok(Prepared {
                    kind: kind::EXTERNAL,
                    uri: Some(uri.into()),
                    position,
                    size,
                    ..Prepared::default()
                });
            }
            Value::Data(data) => (data.len() as u64, None),
            _ => {
                let blob = Blob::new(value, |uri| self.files.storage().locate(uri))?;
                (blob.size().await?, Some(blob))
            }
        };
        let limit =
            |key: &str, default| field.metadata().get(key).and_then(|bytes| bytes.parse().ok()).unwrap_or(default);
        let (kind, id, position, mut sink) = if size > limit(BLOB_DEDICATED_SIZE_THRESHOLD_META_KEY, MAX_LOADED_BYTES) {
            let (id, sink) = self.begin()?;
            (kind::DEDICATED, id, 0, sink)
        } else if size > limit(BLOB_INLINE_SIZE_THRESHOLD_META_KEY, MAX_INLINE_BYTES).min(MAX_LOADED_BYTES) {
            let (id, sink) = self.pack.take().map_or_else(|| self.begin(), Ok)?;
            (kind::PACKED, id, sink.size(), sink)
        } else {
            let data = blob
                .map_or_else(|| Blob::new(value, |uri| self.files.storage().locate(uri)), Ok)?
                .read(0..size)
                .await?;
            return Ok(Prepared { kind: kind::INLINE, data: Some(data), ..Prepared::default() });
        };
        if let Value::Data(data) = value {
            for chunk in data.chunks(CHUNK_BYTES as usize) {
                sink.write(chunk).await?;
            }
        } else if let Some(mut chunks) = blob.map(|blob| blob.stream()) {
            while let Some(chunk) = chunks.try_next().await? {
                sink.write(&chunk).await?;
            }
        }
        if kind == kind::PACKED && sink.size() < MAX_PACK_BYTES {
            self.pack = Some((id, sink));
        } else {
            sink.store().await?;
        }
        Ok(Prepared { kind, id: Some(id), size: Some(size), position: Some(position), ..Prepared::default() })
    }

    fn begin(&mut self) -> Result<(u32, Sink)> {
        self.last_id =
            self.last_id.checked_add(1).ok_or_else(|| Error::invalid_input("a data file has too many blobs"))?;
        let path = self.files.add_sidecar(&self.data_file, &sidecar_name(self.last_id));
        Ok((self.last_id, Sink::new(self.files.storage(), path)))
    }

    pub(crate) async fn finish(self) -> Result<()> {
        match self.pack {
            Some((_, sink)) => sink.store().await,
            None => Ok(()),
        }
    }
}
