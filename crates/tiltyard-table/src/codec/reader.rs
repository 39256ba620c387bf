//! Reads Lance files of version 2.0 and later.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use bytes::Bytes;
use futures::{TryFutureExt, TryStreamExt};
use lance_core::cache::LanceCache;
use lance_core::datatypes::Schema as LanceSchema;
use lance_encoding::decoder::{DecoderConfig, FilterExpression};
use lance_file::reader::{FileReaderOptions, ReaderProjection};
use lance_file::versions;
use lance_io::ReadBatchParams;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::traits::Reader;
use object_store::path::Path;
use tiltyard_commit::{Result, Storage};

use super::meter::Meter;
use super::pages::Pages;
use super::source::Source;
use super::{Allowance, Selection, narrow_dictionaries};
use crate::scan::{batch_bytes, row_bytes};

const FOOTER_BYTES: usize = 40;
/// Room for the decoded page metadata of one open file.
const PAGE_CACHE_BYTES: usize = 16 << 20;

/// An open file. Clones share its metadata.
#[derive(Debug, Clone)]
pub(crate) struct FileReader {
    source: Source,
    decoder: lance_file::reader::FileReader,
    pages: Arc<Pages>,
}

impl FileReader {
    /// Opens a file, in one request when its `size` is known.
    pub(crate) async fn open(storage: &Storage, path: Path, size: Option<u64>) -> Result<Self> {
        Self::new(Source::open(storage, path, size).await?).await
    }

    pub(crate) async fn new(source: Source) -> Result<Self> {
        check_footer(&source)?;
        let open = |source| open_decoder(source).map_ok(|decoder| (Arc::new(Pages::of(&decoder)), decoder));
        let (pages, decoder) = source.decode(open).await?;
        Ok(Self { source, decoder, pages })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.decoder.num_rows()
    }

    pub(crate) fn size(&self) -> u64 {
        self.source.len()
    }

    /// The row at which each page of a column ends.
    pub(crate) fn page_ends(&self, column: u32) -> impl Iterator<Item = u64> {
        let column = self.decoder.metadata().column_infos.get(column as usize);
        column.into_iter().flat_map(|column| column.page_infos.iter()).scan(0_u64, |end, page| {
            *end = end.saturating_add(page.num_rows);
            Some(*end)
        })
    }

    /// Whether this column holds blobs of the older kind.
    pub(crate) fn has_older_blobs(&self, column: u32) -> bool {
        let mut schema = self.decoder.schema().as_ref().clone();
        // A file's own schema has the parts of a newer blob's descriptor as columns without ids.
        schema.fields.retain(|field| field.id >= 0);
        let (ids, columns) = versions::data_file_columns(self.decoder.version(), &schema);
        let id = ids.into_iter().zip(columns).find(|(_, own)| u32::try_from(*own) == Ok(column));
        id.and_then(|(id, _)| schema.field_by_id(id)).is_some_and(|it| it.is_blob() && !it.logical_type.is_struct())
    }

    /// The schema stored in the file, with its metadata.
    pub(crate) fn arrow_schema(&self) -> Schema {
        self.decoder.schema().as_ref().into()
    }

    /// Reads every column of the selected rows.
    pub(crate) async fn read_columns(&self, rows: Selection, allowance: &Allowance) -> Result<RecordBatch> {
        let whole = || Ok(versions::reader_projection_from_whole_schema(self.decoder.schema(), self.decoder.version()));
        self.read(whole, &rows, allowance).await
    }

    /// Reads one column of a file whose columns are not nested.
    pub(crate) async fn read_column(&self, column: u32, rows: Selection) -> Result<RecordBatch> {
        let field = self.decoder.schema().fields.get(column as usize);
        let field = field.ok_or_else(|| self.source.corrupt(format!("it has no column {column}")))?;
        let schema = LanceSchema { fields: vec![field.clone()], metadata: Default::default() };
        self.read_fields(&schema, &[(field.id.unsigned_abs(), column)].into(), &rows, &Allowance::unlimited()).await
    }

    pub(crate) async fn read_buffer(&self, number: u32) -> Result<Bytes> {
        self.source.decode(async |source| self.decoder.with_scheduler(source).read_global_buffer(number).await).await
    }

    /// Reads `fields`, whose ids `columns` maps to positions in the file. The names in the file play no part.
    pub(crate) async fn read_fields(
        &self,
        fields: &LanceSchema,
        columns: &BTreeMap<u32, u32>,
        rows: &Selection,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        let projection = || versions::reader_projection_from_field_ids(self.decoder.version(), fields, columns);
        self.read(projection, rows, allowance).await
    }

    async fn read(
        &self,
        projection: impl FnOnce() -> lance_core::Result<ReaderProjection>,
        rows: &Selection,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        let params = match rows {
            Selection::Range(range) => ReadBatchParams::Range(range.start as usize..range.end as usize),
            Selection::Offsets(offsets) => ReadBatchParams::Indices(UInt32Array::from(offsets.to_vec())),
        };
        let read = |source: Arc<Source>| async move {
            let projection = projection()?;
            let schema = Arc::new(Schema::from(projection.schema.as_ref()));
            if rows.len() == 0 {
                return Ok(RecordBatch::new_empty(schema));
            }
            let columns = projection.column_indices.clone();
            let at_a_time = self.pages.rows_at_a_time(&columns, rows);
            allowance.foresee(self.pages.constant_bytes(&columns, rows));
            // The batches of a narrow dictionary may not join.
            if at_a_time < rows.len() && narrow_dictionaries(&projection.schema).next().is_some() {
                allowance.refuse();
            }
            allowance.check()?;
            let (decoder, batch_rows) = (self.decoder.with_scheduler(source), at_a_time.try_into().unwrap_or(u32::MAX));
            let stream =
                decoder.read_stream_projected(params, batch_rows, 1, projection, FilterExpression::no_filter());
            let (mut stream, mut batches) = (stream.await?, Vec::new());
            // The dictionaries have been fetched by now, and nothing has been decoded.
            if self.pages.rows_at_a_time(&columns, rows) < at_a_time {
                allowance.refuse();
            }
            allowance.check()?;
            let mut unread = rows.len();
            while let Some(batch) = stream.try_next().await? {
                unread = unread.saturating_sub(batch.num_rows());
                allowance.hold(batch_bytes(&batch), row_bytes(&batch).saturating_mul(unread as u64));
                allowance.check()?;
                batches.push(if at_a_time < rows.len() { without_spare_room(batch)? } else { batch });
            }
            Ok(concat_batches(&schema, &batches)?)
        };
        let batch = self.source.metered(Meter::new(self.pages.clone(), allowance)).decode(read).await?;
        if batch.num_rows() != rows.len() {
            return Err(self.source.corrupt(format!("{} rows were read instead of {}", batch.num_rows(), rows.len())));
        }
        Ok(batch)
    }
}

/// The decoder reserves a dictionary's mean length for each row, however short the rows' own values are.
fn without_spare_room(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (schema, mut columns, _) = batch.into_parts();
    columns.iter_mut().for_each(Array::shrink_to_fit);
    RecordBatch::try_new(schema, columns)
}

/// The decoder allocates by the footer's counts before it checks them.
fn check_footer(source: &Source) -> Result<()> {
    let Some(footer) = source.tail().last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(b"LANC")) else {
        return Err(source.corrupt("it does not end with a Lance footer"));
    };
    let (counts, _) = footer[24..32].as_chunks::<4>();
    let table_entries: u64 = counts.iter().map(|count| u64::from(u32::from_le_bytes(*count))).sum();
    if table_entries * 16 > source.len() {
        return Err(source.corrupt("its footer counts more columns and buffers than it has room for"));
    }
    Ok(())
}

async fn open_decoder(source: Arc<Source>) -> lance_core::Result<lance_file::reader::FileReader> {
    // Lance reads metadata only through a scheduler, which takes tuning constants, and nothing else, from this store.
    static TUNING: LazyLock<Arc<lance_io::object_store::ObjectStore>> =
        LazyLock::new(|| Arc::new(lance_io::object_store::ObjectStore::memory()));
    static NO_CACHE: LazyLock<LanceCache> = LazyLock::new(LanceCache::no_cache);

    let scheduler = ScanScheduler::new(TUNING.clone(), SchedulerConfig::max_bandwidth(&TUNING).with_lite_scheduler());
    let metadata = lance_file::reader::FileReader::read_all_metadata(&scheduler.open_reader(source.clone())).await?;
    crate::schema::check_types(&metadata.file_schema.fields).map_err(lance_core::Error::schema)?;
    let cache = if source.is_in_memory() { NO_CACHE.clone() } else { LanceCache::with_capacity(PAGE_CACHE_BYTES) };
    // Validation keeps damaged offsets and text out of Arrow arrays. Scheduling inline keeps its panics in our task.
    let decoder_config =
        DecoderConfig { validate_on_decode: true, inline_scheduling: Some(true), ..Default::default() };
    let options = FileReaderOptions { decoder_config, ..Default::default() };
    let path = source.path().clone();
    lance_file::reader::FileReader::try_open_with_file_metadata(
        source,
        path,
        None,
        Arc::default(),
        Arc::new(metadata),
        &cache,
        options,
    )
    .await
}
