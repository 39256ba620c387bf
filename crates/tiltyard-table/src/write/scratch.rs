//! The data files that a write has made and no version names yet.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use arrow::array::RecordBatch;
use bytes::Bytes;
use object_store::path::Path;
use roaring::RoaringBitmap;
use tiltyard_commit::{Result, StagedFiles, Storage, Transaction};
use tiltyard_format::{Fragment, pb};

use super::partitioned::Routes;
use crate::blob::{Sidecars, has_blobs};
use crate::codec::{FileVersion, FileWriter, SealedFile, Vocabulary, WrittenFile, narrow_dictionaries};
use crate::scan::leading_rows;
use crate::schema::TableSchema;
use crate::task::{Task, spawn};

pub(crate) const DEFAULT_ROWS_PER_FILE: u64 = 1 << 20;
/// A file is closed at this size, whatever its rows, to stay well within the limits of a multipart upload.
const MAX_FILE_BYTES: u64 = 32 << 30;
/// Larger batches reach the encoder in pieces, so that it never holds a second copy of one.
const PIECE_BYTES: u64 = 32 << 20;
/// Small files wait in memory for the commit, up to this many bytes in all.
const UNSENT_BYTES: u64 = 16 << 20;
const PARALLEL_REQUESTS: usize = 16;
/// Each attempt uploads the files that are attached to it, so after a conflict no more than these are.
const RESENT_FILES: usize = 4;
const RESENT_BYTES: u64 = 256 << 10;
/// Full files that are still being encoded. With two, the encoder has work while an older one is uploaded.
const FILES_SEALING: usize = 2;

#[derive(Debug)]
pub(crate) struct Scratch {
    pub(super) staged: StagedFiles,
    /// By name within the data directory.
    files: BTreeMap<String, WrittenFile>,
    unsent_bytes: u64,
    has_attached: bool,
    /// By the encoded fragment that was copied.
    pub(super) trimmed: HashMap<Bytes, Trimmed>,
    /// The base id of the partition that these files are in, if they are in one.
    base_id: Option<u32>,
    pub(super) routes: Routes,
}

/// The copy of a new fragment that lacks the rows which later changes of the same version delete.
#[derive(Debug)]
pub(super) struct Trimmed {
    pub(super) fields: Vec<pb::Field>,
    pub(super) deleted: RoaringBitmap,
    pub(super) fragments: Vec<Fragment>,
}

impl Scratch {
    pub(crate) fn new(staged: &StagedFiles) -> Self {
        Self {
            staged: staged.clone(),
            files: BTreeMap::new(),
            unsent_bytes: 0,
            has_attached: false,
            trimmed: HashMap::new(),
            base_id: None,
            routes: Routes::default(),
        }
    }

    /// For files in one of the table's partitions. None waits in memory, since there may be thousands.
    pub(super) fn in_partition(&self, partition: &Storage, base_id: u32) -> Self {
        Self { base_id: Some(base_id), ..Self::new(&self.staged.of_partition(partition)) }
    }

    /// A writer that starts a new file, and so a new fragment, every `rows_per_file` rows.
    pub(crate) fn writer(
        &mut self,
        schema: &TableSchema,
        version: FileVersion,
        rows_per_file: u64,
    ) -> FragmentWriter<'_> {
        let limits = Some((rows_per_file.clamp(1, u32::MAX.into()), MAX_FILE_BYTES));
        let vocabulary = narrow_dictionaries(schema.stored()).next().map(|_| Vocabulary::new(version));
        FragmentWriter {
            vocabulary,
            scratch: self,
            schema: schema.clone(),
            version,
            limits,
            open: None,
            sidecars: None,
            copies_blobs: false,
            sealing: VecDeque::new(),
            closed: Vec::new(),
        }
    }

    /// A writer of one file, however large, to go beside a fragment's others.
    pub(super) fn column_writer(&mut self, schema: &TableSchema, version: FileVersion) -> FragmentWriter<'_> {
        FragmentWriter { limits: None, vocabulary: None, ..self.writer(schema, version, 0) }
    }

    /// The files that are still in memory.
    pub(crate) fn unsent(&self) -> HashMap<Path, Bytes> {
        self.files.values().filter_map(|file| Some((file.path.clone(), file.unsent.clone()?))).collect()
    }

    /// Sees to the upload of those of the `used` files that are still in memory. A few are left to `transaction`.
    pub(crate) async fn attach(&mut self, transaction: Transaction, used: &[pb::DataFile]) -> Result<Transaction> {
        let used: HashSet<&str> = used.iter().map(|file| file.path.as_str()).collect();
        let is_redo = std::mem::replace(&mut self.has_attached, true);
        let (most_files, most_bytes) =
            if is_redo { (RESENT_FILES, RESENT_BYTES) } else { (PARALLEL_REQUESTS, u64::MAX) };
        let files = self.files.iter().filter(|(name, _)| used.contains(name.as_str()));
        let unsent: Vec<_> = files.filter_map(|(_, file)| Some((file.path.clone(), file.unsent.clone()?))).collect();
        if unsent.len() > most_files || unsent.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>() > most_bytes {
            self.upload_if(|name| used.contains(name)).await?;
            return Ok(transaction);
        }
        Ok(unsent.into_iter().fold(transaction, |transaction, (path, bytes)| transaction.attach(path, bytes)))
    }

    /// Puts every file into storage.
    pub(crate) async fn upload(&mut self) -> Result<()> {
        self.upload_if(|_| true).await
    }

    async fn upload_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let is_due = |(name, file): &(&String, &mut WrittenFile)| file.unsent.is_some() && is_wanted(name);
        let mut unsent: Vec<_> = self.files.iter_mut().filter(is_due).map(|(_, file)| file).collect();
        for files in unsent.chunks_mut(PARALLEL_REQUESTS) {
            // Every upload runs to its end, so that none lands after the files of a failed write were removed.
            let uploads =
                futures::future::join_all(files.iter_mut().map(|file| file.upload(self.staged.storage()))).await;
            uploads.into_iter().collect::<Result<()>>()?;
        }
        self.unsent_bytes = self.files.values().filter(|file| file.unsent.is_some()).map(|file| file.size).sum();
        Ok(())
    }

    async fn add(&mut self, name: String, file: WrittenFile) -> Result<()> {
        self.unsent_bytes += file.unsent.as_ref().map_or(0, |_| file.size);
        self.files.insert(name, file);
        if self.unsent_bytes > UNSENT_BYTES || self.base_id.is_some() { self.upload().await } else { Ok(()) }
    }
}

/// Turns batches into data files.
pub(crate) struct FragmentWriter<'a> {
    scratch: &'a mut Scratch,
    schema: TableSchema,
    version: FileVersion,
    /// The rows and the bytes at which a file is closed.
    limits: Option<(u64, u64)>,
    /// Of the open file, which is also closed when that is full.
    vocabulary: Option<Vocabulary>,
    open: Option<(String, FileWriter)>,
    /// Of the open file, if it has blobs.
    sidecars: Option<Sidecars>,
    copies_blobs: bool,
    sealing: VecDeque<(String, Task<SealedFile>)>,
    closed: Vec<(pb::DataFile, u64)>,
}

impl FragmentWriter<'_> {
    /// Rows that are only read back, and never committed, can have another file version than the table's.
    pub(super) fn in_version(self, version: FileVersion) -> Self {
        Self { version, vocabulary: self.vocabulary.map(|_| Vocabulary::new(version)), ..self }
    }

    /// Whether external blobs are copied into the table.
    pub(super) fn copying_blobs(self, copies_blobs: bool) -> Self {
        Self { copies_blobs, ..self }
    }

    /// Starts a new file after this many rows, if not before.
    pub(super) fn in_files_of(self, rows: u64) -> Self {
        Self { limits: self.limits.map(|(max_rows, max_bytes)| (rows.clamp(1, max_rows), max_bytes)), ..self }
    }

    /// Adds a batch that has the writer's schema.
    pub(crate) async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (max_rows, max_bytes) = self.limits.unwrap_or((u64::MAX, u64::MAX));
        let mut start = 0;
        while start < batch.num_rows() {
            let room = max_rows - self.open.as_ref().map_or(0, |(_, file)| file.rows());
            let rest = batch.slice(start, ((batch.num_rows() - start) as u64).min(room) as usize);
            let piece = rest.slice(0, leading_rows(&rest, PIECE_BYTES));
            let admitted = match &mut self.vocabulary {
                Some(vocabulary) => vocabulary.admit(&piece)?,
                None => Some(piece),
            };
            let Some(piece) = admitted else {
                self.close().await?;
                continue;
            };
            let (_, file) = match &mut self.open {
                Some(open) => open,
                unopened => {
                    let (storage, name) = (self.scratch.staged.storage(), self.scratch.staged.add_data_file());
                    let (path, has_blobs) =
                        (storage.data_path(&name), self.schema.stored().fields.iter().any(has_blobs));
                    self.sidecars = has_blobs.then(|| Sidecars::new(&self.scratch.staged, &name, self.copies_blobs));
                    unopened.insert((name, FileWriter::new(storage, path, &self.schema, self.version)?))
                }
            };
            start += piece.num_rows();
            let piece = match &mut self.sidecars {
                Some(sidecars) => sidecars.prepare(&piece).await?,
                None => piece,
            };
            if piece.num_rows() as u64 == room {
                self.seal_in_background(piece).await?;
                continue;
            }
            file.write(&piece).await?;
            if file.size() >= max_bytes {
                self.close().await?;
            }
        }
        Ok(())
    }

    /// Ends the open file with `last_rows`, and goes on while they are encoded.
    async fn seal_in_background(&mut self, last_rows: RecordBatch) -> Result<()> {
        let Some((name, mut file)) = self.take_open().await? else { return Ok(()) };
        let sealed = spawn(async move {
            file.write(&last_rows).await?;
            file.seal().await
        });
        self.sealing.push_back((name, sealed));
        self.wait_until_sealing(FILES_SEALING).await
    }

    /// Stores every file that has been begun.
    async fn close(&mut self) -> Result<()> {
        let Some((name, file)) = self.take_open().await? else { return self.wait_until_sealing(0).await };
        let (older, sealed) = futures::join!(self.wait_until_sealing(0), file.seal());
        self.store(name, older.and(sealed)?).await
    }

    async fn take_open(&mut self) -> Result<Option<(String, FileWriter)>> {
        if let Some(sidecars) = self.sidecars.take() {
            sidecars.finish().await?;
        }
        self.vocabulary = self.vocabulary.take().map(|_| Vocabulary::new(self.version));
        Ok(self.open.take())
    }

    async fn wait_until_sealing(&mut self, at_most: usize) -> Result<()> {
        while self.sealing.len() > at_most
            && let Some((name, sealed)) = self.sealing.pop_front()
        {
            self.store(name, sealed.await?).await?;
        }
        Ok(())
    }

    /// Never in the background, so that no file reaches storage after those of a failed write were removed.
    async fn store(&mut self, name: String, file: SealedFile) -> Result<()> {
        let file = file.store().await?;
        let (fields, column_indices) = self.version.columns(self.schema.stored());
        let (file_major_version, file_minor_version) = self.version.numbers();
        let entry = pb::DataFile {
            path: name.clone(),
            fields,
            column_indices,
            file_major_version,
            file_minor_version,
            file_size_bytes: file.size,
            base_id: self.scratch.base_id,
        };
        self.closed.push((entry, file.rows));
        self.scratch.add(name, file).await
    }

    /// A new fragment for each file. There are none if no row was written.
    pub(crate) async fn into_fragments(mut self) -> Result<Vec<Fragment>> {
        self.close().await?;
        Ok(self.closed.into_iter().map(|(file, rows)| Fragment::new(vec![file], rows)).collect())
    }

    /// The one file of a [`Scratch::column_writer`], unless no row was written.
    pub(super) async fn into_file(mut self) -> Result<Option<pb::DataFile>> {
        self.close().await?;
        Ok(self.closed.pop().map(|(file, _)| file))
    }
}
