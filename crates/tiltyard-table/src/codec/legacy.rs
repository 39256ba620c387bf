//! Lance's first file format, 0.1.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use lance_core::datatypes::Schema as LanceSchema;
use lance_file::versions::v1;
use lance_io::traits::{Reader, Writer};
use object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage};

use super::meter::Meter;
use super::pages::Pages;
use super::source::Source;
use super::{Allowance, Selection};

#[derive(Debug, Clone)]
pub(crate) struct LegacyReader {
    source: Source,
    decoder: v1::reader::FileReader,
}

impl LegacyReader {
    /// Opens a file that holds the fields with these ids.
    pub(crate) async fn new(source: Source, field_ids: &[i32]) -> Result<Self> {
        // The file's page table starts at its lowest field id, which only the manifest records.
        let (Some(&first @ 0..), Some(&last)) = (field_ids.first(), field_ids.iter().max()) else {
            return Err(Error::unsupported(format!(
                "the first column of the 0.1 data file {} was replaced",
                source.path()
            )));
        };
        let open = |source: Arc<Source>| async move {
            let (path, schema) = (source.path().clone(), LanceSchema::default());
            v1::reader::FileReader::try_new_from_reader(&path, source, None, schema, 0, first, last, None).await
        };
        let decoder = source.decode(open).await?;
        Ok(Self { source, decoder })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.decoder.len() as u64
    }

    pub(crate) fn size(&self) -> u64 {
        self.source.len()
    }

    pub(crate) async fn read_fields(
        &self,
        fields: &LanceSchema,
        rows: &Selection,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        let read = |source: Arc<Source>| async move {
            let mut decoder = self.decoder.clone();
            decoder.object_reader = source;
            match rows {
                Selection::Range(range) => decoder.read_range(range.start as usize..range.end as usize, fields).await,
                Selection::Offsets(offsets) => decoder.take(offsets, fields).await,
            }
        };
        self.source.metered(Meter::new(Arc::new(Pages::uncompressed()), allowance)).decode(read).await
    }
}

/// Fills in the values of dictionary columns, which this format keeps in the manifest file.
pub(crate) async fn load_dictionaries(storage: &Storage, manifest: Path, schema: &mut LanceSchema) -> Result<()> {
    let load =
        |source: Arc<Source>| async move { v1::encoding::populate_schema_dictionaries(schema, source.as_ref()).await };
    Source::open(storage, manifest, None).await?.decode(load).await
}

pub(super) type LegacyEncoder = v1::writer::FileWriter<SchemaInManifest>;

pub(super) fn encoder(sink: Box<dyn Writer>, schema: LanceSchema) -> lance_core::Result<LegacyEncoder> {
    let without_statistics = v1::writer::FileWriterOptions { collect_stats_for_fields: Some(Vec::new()) };
    LegacyEncoder::with_object_writer(sink, schema, &without_statistics)
}

/// Readers of a table take the schema from its manifest, so the file does not repeat it.
pub(super) struct SchemaInManifest;

#[async_trait]
impl v1::writer::ManifestProvider for SchemaInManifest {
    async fn store_schema(_: &mut dyn Writer, _: &LanceSchema) -> lance_core::Result<Option<usize>> {
        Ok(None)
    }
}
