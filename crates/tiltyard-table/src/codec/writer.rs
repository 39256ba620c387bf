//! Writes one Lance file in bounded memory.

use arrow::array::RecordBatch;
use bytes::Bytes;
use lance_file::writer::FileWriterOptions;
use object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage};

use super::dictionaries::{Pending, narrow_dictionaries};
use super::legacy::{self, LegacyEncoder};
use super::sink::Sink;
use super::{FileVersion, describe, lossless};
use crate::schema::TableSchema;
use crate::task::catch_panic;

/// A column's values are encoded as a page once they reach this size.
const PAGE_BYTES: u64 = 8 << 20;
/// Pages get smaller in a wide table, so that all columns together buffer no more than this.
const BUFFER_BYTES: u64 = 128 << 20;
/// Version 0.1 readers fetch whole groups of rows.
const LEGACY_GROUP_ROWS: usize = 1024;

/// The number of threads that encode pages. Lance settles it at the first use, from the environment: all cores but two,
/// unless `LANCE_IO_CORE_RESERVATION` or `LANCE_CPU_THREADS` says otherwise.
pub fn encoder_threads() -> usize {
    lance_core::utils::tokio::get_num_compute_intensive_cpus()
}

pub(crate) struct FileWriter {
    encoder: Encoder,
    sink: Sink,
    version: FileVersion,
    has_json: bool,
    /// Set if we gather the rows of a page, in place of the encoder.
    pending: Option<Pending>,
    rows: u64,
}

enum Encoder {
    Legacy(Box<LegacyEncoder>),
    Current(lance_file::writer::FileWriter),
}

/// A complete file. A small one is still in memory, so that its upload can overlap other requests.
#[derive(Debug, Clone)]
pub(crate) struct WrittenFile {
    pub(crate) path: Path,
    pub(crate) rows: u64,
    pub(crate) size: u64,
    pub(crate) unsent: Option<Bytes>,
}

impl WrittenFile {
    /// Makes sure that the file is in storage.
    pub(crate) async fn upload(&mut self, storage: &Storage) -> Result<()> {
        if let Some(bytes) = &self.unsent {
            storage.write(&self.path, bytes.clone()).await?;
            self.unsent = None;
        }
        Ok(())
    }
}

impl FileWriter {
    pub(crate) fn new(storage: &Storage, path: Path, schema: &TableSchema, version: FileVersion) -> Result<Self> {
        let sink = Sink::new(storage, path);
        let stored = schema.stored().clone();
        let pending = narrow_dictionaries(&stored).next().map(|_| Pending::default());
        let encoder = if version == FileVersion::Legacy {
            legacy::encoder(sink.inlet(), stored).map(|encoder| Encoder::Legacy(Box::new(encoder)))
        } else {
            let buffer = (PAGE_BYTES * stored.fields.len() as u64).min(BUFFER_BYTES);
            let options = FileWriterOptions {
                data_cache_bytes: Some(if pending.is_some() { 0 } else { buffer }),
                ..Default::default()
            };
            lance_file::versions::create_writer(version.into_lance(), sink.inlet(), stored, options)
                .map(Encoder::Current)
        };
        let encoder = encoder.map_err(|error| unencodable(version, &describe(&error)))?;
        Ok(Self { encoder, sink, version, has_json: schema.has_json(), pending, rows: 0 })
    }

    /// Adds a batch that has the writer's schema.
    pub(crate) async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        lossless::check(batch, self.version)?;
        super::screen::check(batch)?;
        self.rows += batch.num_rows() as u64;
        match self.pending.as_mut().map(|pending| pending.push(batch)) {
            None => self.encode_batch(batch).await,
            Some(PAGE_BYTES..) => self.encode_pending().await,
            Some(_) => Ok(()),
        }
    }

    async fn encode_pending(&mut self) -> Result<()> {
        for batch in self.pending.as_mut().map(|pending| pending.take(self.version)).unwrap_or_default() {
            self.encode_batch(&batch).await?;
        }
        Ok(())
    }

    async fn encode_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let write = async {
            let batch = if self.has_json { &lance_arrow::json::convert_json_columns(batch)? } else { batch };
            match &mut self.encoder {
                Encoder::Current(encoder) => encoder.write_batch(batch).await,
                Encoder::Legacy(encoder) => {
                    for start in (0..batch.num_rows()).step_by(LEGACY_GROUP_ROWS) {
                        encoder.write(&[batch.slice(start, LEGACY_GROUP_ROWS.min(batch.num_rows() - start))]).await?;
                    }
                    Ok(())
                }
            }
        };
        encode(self.version, write).await?;
        self.sink.drain().await
    }

    /// Adds an entry to the metadata of the schema stored in the file.
    pub(crate) fn add_metadata(&mut self, key: &str, value: &str) {
        match &mut self.encoder {
            Encoder::Current(encoder) => encoder.add_schema_metadata(key, value),
            Encoder::Legacy(encoder) => encoder.add_metadata(key, value),
        }
    }

    /// Adds a global buffer, and returns its number.
    pub(crate) async fn add_buffer(&mut self, bytes: Bytes) -> Result<u32> {
        let Encoder::Current(encoder) = &mut self.encoder else {
            return Err(unencodable(self.version, "it has no buffers"));
        };
        encode(self.version, encoder.add_global_buffer(bytes)).await
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes encoded so far.
    pub(crate) fn size(&self) -> u64 {
        self.sink.size()
    }

    pub(crate) async fn finish(self) -> Result<WrittenFile> {
        self.seal().await?.store().await
    }

    /// Encodes the rest of the file.
    pub(crate) async fn seal(mut self) -> Result<SealedFile> {
        self.encode_pending().await?;
        match &mut self.encoder {
            Encoder::Current(encoder) => encode(self.version, encoder.finish()).await?,
            Encoder::Legacy(encoder) => encode(self.version, encoder.finish()).await?,
        };
        Ok(SealedFile { sink: self.sink, rows: self.rows })
    }
}

/// A file that is encoded to its end. Dropping it leaves nothing in storage.
pub(crate) struct SealedFile {
    sink: Sink,
    rows: u64,
}

impl SealedFile {
    pub(crate) async fn store(mut self) -> Result<WrittenFile> {
        let unsent = self.sink.finish().await?;
        Ok(WrittenFile { path: self.sink.path().clone(), rows: self.rows, size: self.sink.size(), unsent })
    }
}

async fn encode<T>(version: FileVersion, step: impl Future<Output = lance_core::Result<T>>) -> Result<T> {
    let encoded = catch_panic(step).await.and_then(|encoded| encoded.map_err(|error| describe(&error)));
    encoded.map_err(|reason| unencodable(version, &reason))
}

fn unencodable(version: FileVersion, reason: &str) -> Error {
    Error::invalid_input(format!("the rows cannot be stored in data file version {version}: {reason}"))
}
