//! Builds one BTREE segment: a scan feeds the sorter, whose output becomes the two files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::TryStreamExt;
use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, StagedFiles, Storage};
use tiltyard_format::{Fragment, Index, pb};
use tokio::sync::mpsc;

use super::files::{self, DATA_FILE, LOOKUP_FILE, PAGE_ROWS, PAGE_ROWS_KEY, PARTITIONED_KEY};
use super::inventory;
use super::segment::Segment;
use super::sort::{Chunk, Sort};
use crate::codec::{FileVersion, FileWriter};
use crate::progress::Observer;
use crate::scan::{Plan, unworkable};
use crate::schema::TableSchema;
use crate::sql::ColumnPath;
use crate::view::View;

const DEFAULT_MEMORY_BYTES: usize = 256 << 20;
/// How many chunks wait on each side of the sorter.
const CHUNKS_QUEUED: usize = 4;

/// What a build may use, and whom it tells.
#[derive(Debug, Clone)]
pub(super) struct Builder {
    pub(super) memory_bytes: usize,
    pub(super) spill_directory: PathBuf,
    pub(super) observer: Observer,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            memory_bytes: DEFAULT_MEMORY_BYTES,
            spill_directory: std::env::temp_dir(),
            observer: Observer::default(),
        }
    }
}

impl Builder {
    /// Writes a segment of the index `name` over `fragments`.
    pub(super) async fn build(
        &self,
        view: &View,
        staged: &StagedFiles,
        name: &str,
        key: &ColumnPath,
        fragments: &RoaringBitmap,
    ) -> Result<Segment> {
        let env = view.storage().env();
        let (id, started) = (env.uuid(), env.clock().now());
        let directory = files::directory(view.storage(), id)?;
        let field = inventory::field(view, key)?.id;
        staged.add(directory.path(DATA_FILE)?);
        staged.add(directory.path(LOOKUP_FILE)?);
        let files = self.write_files(view, key, fragments, &directory).await?;
        let mut metadata = pb::IndexMetadata {
            uuid: Some(pb::Uuid { uuid: id.as_bytes().to_vec() }),
            fields: vec![field],
            name: name.to_owned(),
            dataset_version: view.manifest().version,
            index_version: Some(0),
            created_at: started.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_millis() as u64),
            files,
            ..Default::default()
        };
        metadata.index_details.get_or_insert_default().type_url = Index::BTREE_DETAILS.to_owned();
        Segment::new(view, Index::from(metadata).with_coverage(Some(fragments))?)
    }

    async fn write_files(
        &self,
        view: &View,
        key: &ColumnPath,
        fragments: &RoaringBitmap,
        directory: &Storage,
    ) -> Result<Vec<pb::IndexFile>> {
        let sort = Sort {
            key_type: key.data_type().clone(),
            page_rows: PAGE_ROWS,
            memory_bytes: self.memory_bytes,
            spill_directory: self.spill_directory.clone(),
        };
        let (unsorted, mut input) = mpsc::channel(CHUNKS_QUEUED);
        let (output, mut sorted) = mpsc::channel(CHUNKS_QUEUED);
        let sorting = tokio::task::spawn_blocking(move || {
            // The input also ends when the build fails or is dropped, and then nobody is waiting for the rest.
            let input = std::iter::from_fn(|| input.blocking_recv().filter(|_| !output.is_closed()));
            sort.run(input, |chunk, page_rows| output.blocking_send((chunk, page_rows)).is_ok())
        });

        // Deleted rows are indexed too, so that the segment depends on data files alone and outlives a restore.
        let plan = Plan::new(view).columns([key.root()])?.only_fragments(fragments).with_deleted_rows();
        let column = key.clone();
        let mut chunks =
            plan.map(move |rows| Ok(Chunk { keys: column.extract(&rows.batch)?, addresses: rows.addresses() }));
        let (mut pass, mut rows) = (self.observer.start(recorded_rows(view, fragments)), 0);
        while let Some(chunk) = chunks.try_next().await? {
            pass.advance(chunk.keys.len());
            rows += chunk.keys.len() as u64;
            if unsorted.send(chunk).await.is_err() {
                break;
            }
        }
        drop((chunks, unsorted));

        let mut writer = TreeWriter::new(directory, key.data_type(), view.file_version()?)?;
        let mut pass = self.observer.start(Some(rows));
        while let Some((chunk, page_rows)) = sorted.recv().await {
            pass.advance(chunk.keys.len());
            writer.write(chunk, page_rows).await?;
        }
        sorting.await.map_err(Error::internal)?.map_err(|error| match error {
            arrow::error::ArrowError::IoError(_, cause) => {
                Error::storage(format!("cannot spill sorted keys to {}: {cause}", self.spill_directory.display()))
            }
            other => Error::invalid_input(format!("column {key} cannot be indexed: {other}")),
        })?;
        writer.finish(directory).await
    }
}

fn recorded_rows(view: &View, ids: &RoaringBitmap) -> Option<u64> {
    let rows = |fragment: &Fragment| fragment.physical_rows().ok().filter(|rows| *rows > 0);
    let fragments = inventory::fragments_among(view.manifest(), ids);
    fragments.values().try_fold(0_u64, |sum, fragment| sum.checked_add(rows(fragment)?))
}

/// Writes sorted chunks, each of which starts a page, to a segment's files.
struct TreeWriter {
    data: (SchemaRef, FileWriter),
    lookup: (SchemaRef, FileWriter),
    pages: u32,
    page_rows: usize,
}

impl TreeWriter {
    fn new(directory: &Storage, key_type: &DataType, table_version: FileVersion) -> Result<Self> {
        // Version 0.1 cannot store every null.
        let version = if table_version == FileVersion::Legacy { FileVersion::V2_0 } else { table_version };
        let open = |name, fields: Vec<Field>| {
            let schema = TableSchema::from_arrow(&Schema::new(fields))?;
            let writer = FileWriter::new(directory, directory.path(name)?, &schema, version)?;
            Ok::<_, Error>((schema.arrow().clone(), writer))
        };
        let key = |name| Field::new(name, key_type.clone(), true);
        let count = |name| Field::new(name, DataType::UInt32, false);
        let data = open(DATA_FILE, vec![key("values"), Field::new("ids", DataType::UInt64, false)])?;
        let mut lookup = open(LOOKUP_FILE, vec![key("min"), key("max"), count("null_count"), count("page_idx")])?;
        lookup.1.add_metadata(PARTITIONED_KEY, "false");
        Ok(Self { data, lookup, pages: 0, page_rows: PAGE_ROWS })
    }

    async fn write(&mut self, Chunk { keys, addresses }: Chunk, page_rows: usize) -> Result<()> {
        self.page_rows = page_rows;
        let pages = || (0..keys.len()).step_by(page_rows).map(|start| start..keys.len().min(start + page_rows));
        let keys_at = |rows: UInt32Array| take(&keys, &rows, None).map_err(unworkable);
        let null_counts = pages().map(|page| keys.slice(page.start, page.len()).null_count() as u32);
        let first_page = self.pages;
        self.pages += pages().len() as u32;
        let summary: Vec<ArrayRef> = vec![
            keys_at(pages().map(|page| page.start as u32).collect())?,
            keys_at(pages().map(|page| page.end as u32 - 1).collect())?,
            Arc::new(null_counts.collect::<UInt32Array>()),
            Arc::new((first_page..self.pages).collect::<UInt32Array>()),
        ];
        self.lookup.1.write(&RecordBatch::try_new(self.lookup.0.clone(), summary).map_err(unworkable)?).await?;
        let rows = RecordBatch::try_new(self.data.0.clone(), vec![keys, Arc::new(addresses)]).map_err(unworkable)?;
        self.data.1.write(&rows).await
    }

    async fn finish(mut self, directory: &Storage) -> Result<Vec<pb::IndexFile>> {
        self.lookup.1.add_metadata(PAGE_ROWS_KEY, &self.page_rows.to_string());
        let finish = async |name: &str, writer: FileWriter| {
            let mut file = writer.finish().await?;
            file.upload(directory).await?;
            Ok(pb::IndexFile { path: name.to_owned(), size_bytes: file.size })
        };
        // Both run to their end, so that neither lands after the files of a failed build were removed.
        let (data, lookup) = tokio::join!(finish(DATA_FILE, self.data.1), finish(LOOKUP_FILE, self.lookup.1));
        [data, lookup].into_iter().collect()
    }
}
