//! Reads rows of one fragment under the table's current schema.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use futures::FutureExt;
use futures::future::try_join_all;
use lance_core::datatypes::{Field as LanceField, Schema as LanceSchema};
use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result};
use tiltyard_format::{Fragment, pb};

use super::assemble::{assemble, part_held, readable_together};
use super::data_file::{self, DataFileReader};
use super::read_deletions;
use crate::blob::BlobFile;
use crate::codec::{Allowance, Fit, Selection, narrow_dictionaries};
use crate::lineage::columns::SystemColumns;
use crate::scan::least_row_bytes;
use crate::schema::TableSchema;
use crate::view::View;

/// When more than one row in this many is wanted, reading them all and filtering beats picking them out.
const DENSE_ONE_IN: usize = 16;

pub(crate) struct FragmentReader {
    id: u32,
    physical_rows: u32,
    deleted: Arc<RoaringBitmap>,
    files: Vec<OpenFile>,
    /// Ascending offsets that one read must not cross, since a narrow dictionary starts anew there.
    breaks: Vec<u32>,
    system: SystemColumns,
    view: View,
}

struct OpenFile {
    reader: DataFileReader,
    columns: BTreeMap<u32, u32>,
    /// The table's schema with the values of its dictionaries, if this file needs them.
    dictionaries: Option<TableSchema>,
    /// Present if the table has blobs of either kind.
    blobs: Option<BlobFile>,
}

impl FragmentReader {
    /// Opens the files that hold any of the `wanted` columns, and reads the fragment's deletions.
    pub(crate) async fn open(view: &View, fragment: &Fragment, wanted: &TableSchema) -> Result<Self> {
        let (system, fragment) = (SystemColumns::new(view, fragment, wanted)?, view.decode(fragment)?);
        let invalid = |fault: &str| view.corrupt(format!("fragment {} {fault}", fragment.id));
        let id = u32::try_from(fragment.id).map_err(|_| invalid("has an id of more than 32 bits"))?;
        let recorded_rows = recorded_rows(view, &fragment);

        let is_wanted =
            |file: &&pb::DataFile| wanted.stored().fields_pre_order().any(|field| file.fields.contains(&field.id));
        let mut needed: Vec<_> = fragment.files.iter().filter(is_wanted).collect();
        if needed.is_empty() && recorded_rows.is_none() {
            needed.push(fragment.files.first().ok_or_else(|| invalid("has no data file"))?);
        }
        let (mut files, mut deleted) = futures::try_join!(
            try_join_all(needed.iter().map(|file| OpenFile::open(view, file))),
            read_deletions(view, fragment.id, fragment.deletion_file.as_ref()),
        )?;

        hide_dropped_columns(&mut files);

        let rows = recorded_rows.or(files.first().map(|file| file.reader.rows())).unwrap_or_default();
        if let Some((entry, file)) = needed.iter().zip(&files).find(|(_, file)| file.reader.rows() != rows) {
            let fault = format!("it has {} rows, but fragment {id} has {rows}", file.reader.rows());
            let (storage, path) = view.data_file(entry)?;
            return Err(Error::corrupt(storage.describe(&path), fault));
        }
        let physical_rows = u32::try_from(rows).map_err(|_| invalid("has more than 2^32 rows"))?;
        if deleted.max().is_some_and(|offset| offset >= physical_rows) {
            return Err(invalid("lists a deleted row that it does not have"));
        }
        if let Some(staged) = view.staged_deletions(id) {
            deleted = Arc::new(deleted.as_ref() | staged);
        }
        let mut breaks: Vec<u32> = files.iter().flat_map(|file| file.dictionary_ends(wanted)).collect();
        breaks.sort_unstable();
        Ok(Self { id, physical_rows, deleted, files, breaks, system, view: view.clone() })
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// The number of rows, deleted ones included.
    pub(crate) fn physical_rows(&self) -> u32 {
        self.physical_rows
    }

    pub(crate) fn deleted(&self) -> &RoaringBitmap {
        &self.deleted
    }

    /// Where a read that begins at `start` has to end, at the latest.
    pub(crate) fn next_break(&self, start: u32) -> u32 {
        let next = self.breaks.get(self.breaks.partition_point(|offset| *offset <= start));
        next.map_or(self.physical_rows, |offset| self.physical_rows.min(*offset))
    }

    /// The bytes that a row takes in the open files, on average.
    pub(crate) fn stored_row_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.reader.size() / u64::from(self.physical_rows.max(1))).sum()
    }

    /// Reads `columns`, which the fragment was opened for, of the selected rows. Deletions are the caller's concern.
    pub(crate) async fn read(&self, columns: &TableSchema, rows: &Selection) -> Result<Fit<RecordBatch>> {
        let allowance = Allowance::for_parts(rows.len());
        allowance.settle(self.read_within(columns, rows, &allowance).await)
    }

    async fn read_within(&self, columns: &TableSchema, rows: &Selection, allowance: &Allowance) -> Result<RecordBatch> {
        if let Selection::Offsets(offsets) = rows
            && let (Some(&first), Some(&last)) = (offsets.first(), offsets.last())
            && let span = (last - first) as usize + 1
            && span < offsets.len() * DENSE_ONE_IN
            && !columns.is_empty()
        {
            let all = Selection::Range(first.into()..u64::from(last) + 1);
            let batch = self.read_exactly(columns, &all, allowance).await?;
            let mut wanted = BooleanBufferBuilder::new(span);
            wanted.append_n(span, false);
            offsets.iter().for_each(|offset| wanted.set_bit((offset - first) as usize, true));
            return filter_record_batch(&batch, &BooleanArray::new(wanted.finish(), None)).map_err(|e| self.unfit(&e));
        }
        self.read_exactly(columns, rows, allowance).await
    }

    async fn read_exactly(
        &self,
        columns: &TableSchema,
        rows: &Selection,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        // A column that is all nulls, or in no file, takes its width too.
        allowance.foresee(least_row_bytes(columns.arrow().fields()).saturating_mul(rows.len() as u64));
        allowance.check().map_err(Error::internal)?;
        let parts = try_join_all(self.files.iter().map(|file| file.read(columns.stored(), rows, allowance))).await?;
        let parts: Vec<_> = parts.into_iter().flatten().chain(self.system.read(columns, rows)).collect();
        put_together(columns, &parts, rows.len()).map_err(|cause| self.unfit(&cause))
    }

    fn unfit(&self, cause: &ArrowError) -> Error {
        let fragment = format_args!("fragment {} of {}", self.id, self.view.storage());
        Error::corrupt(fragment, format_args!("its rows do not fit the schema: {cause}"))
    }
}

impl OpenFile {
    async fn open(view: &View, file: &pb::DataFile) -> Result<Self> {
        let (cache, path) = (&view.cache().data_files, view.data_file(file)?.1);
        let reader = match cache.get(&path).filter(|reader| reader.still_reads(file)) {
            Some(reader) => reader,
            None => {
                let reader = DataFileReader::open(view, file).await?;
                cache.insert(path, reader.clone());
                reader
            }
        };
        let needs_dictionaries = matches!(reader, DataFileReader::Legacy(..)) && view.schema().has_dictionaries();
        let dictionaries = if needs_dictionaries { Some(view.legacy_dictionaries().await?.clone()) } else { None };
        let has_blobs = matches!(reader, DataFileReader::Current(_))
            && view.schema().stored().fields_pre_order().any(LanceField::is_blob);
        Ok(Self {
            reader,
            columns: data_file::columns(file),
            dictionaries,
            blobs: has_blobs.then(|| BlobFile::new(view, file)),
        })
    }

    fn dictionary_ends(&self, wanted: &TableSchema) -> Vec<u32> {
        let DataFileReader::Current(reader) = &self.reader else { return Vec::new() };
        let columns =
            narrow_dictionaries(wanted.stored()).filter_map(|field| self.columns.get(&field.id.try_into().ok()?));
        columns.flat_map(|column| reader.page_ends(*column)).filter_map(|end| end.try_into().ok()).collect()
    }

    /// Reads whatever part of `wanted` this file holds.
    async fn read(&self, wanted: &LanceSchema, rows: &Selection, allowance: &Allowance) -> Result<Vec<RecordBatch>> {
        let holds = |id: i32| u32::try_from(id).is_ok_and(|id| self.columns.contains_key(&id));
        let filled = |field: &LanceField| self.dictionaries.as_ref()?.stored().field_by_id(field.id);
        let held = |field| part_held(filled(field).unwrap_or(field), &holds);
        let fields: Vec<_> = wanted.fields.iter().filter_map(held).collect();
        if fields.is_empty() || rows.len() == 0 {
            return Ok(Vec::new());
        }
        let read = |fields| async move {
            let fields = LanceSchema { fields, ..LanceSchema::default() };
            match self.blobs.as_ref().filter(|_| fields.fields_pre_order().any(LanceField::is_blob)) {
                Some(blobs) => self.read_blobs(blobs, &fields, rows, allowance).boxed().await,
                None => self.reader.read(&fields, &self.columns, rows, allowance).await,
            }
        };
        try_join_all(readable_together(fields).into_iter().map(read)).await
    }

    async fn read_blobs(
        &self,
        blobs: &BlobFile,
        fields: &LanceSchema,
        rows: &Selection,
        allowance: &Allowance,
    ) -> Result<RecordBatch> {
        let is_older = |id: i32| match (&self.reader, self.columns.get(&id.unsigned_abs())) {
            (DataFileReader::Current(reader), Some(column)) => reader.has_older_blobs(*column),
            _ => false,
        };
        let [described, with_sizes] =
            [false, true].map(|of_both_kinds| BlobFile::descriptors(fields, of_both_kinds, &is_older));
        // The codec itself fetches the older kind, whose sizes only the descriptors tell.
        if fields.fields.iter().any(has_older_blobs) && rows.len() > 1 {
            let mut older = with_sizes;
            older.fields.retain(|column| fields.field_by_id(column.id).is_some_and(has_older_blobs));
            let sizes = self.reader.read(&older, &self.columns, rows, &Allowance::unlimited()).await?;
            sizes.columns().iter().for_each(|column| allowance.foresee(BlobFile::described_bytes(column)));
            allowance.check().map_err(Error::internal)?;
        }
        let batch = self.reader.read(&described, &self.columns, rows, allowance).await?;
        blobs.load(fields, &batch, allowance).await
    }
}

fn has_older_blobs(field: &LanceField) -> bool {
    !field.is_blob_v2() && (field.is_blob() || field.children.iter().any(has_older_blobs))
}

/// Early Lance releases gave new columns the ids of dropped ones. The last file with an id holds the column of today.
fn hide_dropped_columns(files: &mut [OpenFile]) {
    let mut seen = HashSet::new();
    for file in files.iter_mut().rev().filter(|file| matches!(file.reader, DataFileReader::Legacy(..))) {
        file.columns.retain(|id, _| seen.insert(*id));
    }
}

fn put_together(columns: &TableSchema, parts: &[RecordBatch], rows: usize) -> Result<RecordBatch, ArrowError> {
    let stored = if columns.has_json() { Arc::new(Schema::from(columns.stored())) } else { columns.arrow().clone() };
    let arrays = stored.fields().iter().map(|field| {
        let parts: Vec<ArrayRef> = parts.iter().filter_map(|part| part.column_by_name(field.name()).cloned()).collect();
        assemble(field.data_type(), &parts, rows)
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(stored.clone(), arrays.collect::<Result<_, _>>()?, &options)?;
    if columns.has_json() { lance_arrow::json::convert_lance_json_to_arrow(&batch) } else { Ok(batch) }
}

fn recorded_rows(view: &View, fragment: &pb::DataFragment) -> Option<u64> {
    (view.manifest().has_reliable_row_counts() && fragment.physical_rows > 0).then_some(fragment.physical_rows)
}

/// A fragment's number of physical rows and of live rows, if the manifest has them and can be trusted.
pub(crate) fn recorded_live_rows(view: &View, fragment: &Fragment) -> Option<(u64, u64)> {
    if view.staged_deletions(fragment.id().try_into().ok()?).is_some() {
        return None;
    }
    let physical = fragment.physical_rows().ok().filter(|rows| (1..=u32::MAX.into()).contains(rows))?;
    let deleted = match fragment.deletion_file().ok()? {
        Some(file) => Some(file.num_deleted_rows).filter(|rows| *rows > 0)?,
        None => 0,
    };
    view.manifest().has_reliable_row_counts().then_some((physical, physical.checked_sub(deleted)?))
}

/// A fragment's number of physical rows and of live rows, from its files if need be.
pub(crate) async fn row_counts(view: &View, fragment: &Fragment) -> Result<(u64, u64)> {
    if let Some(counts) = recorded_live_rows(view, fragment) {
        return Ok(counts);
    }
    let reader = FragmentReader::open(view, fragment, &view.schema().retain(|_| false)).await?;
    Ok((reader.physical_rows.into(), u64::from(reader.physical_rows) - reader.deleted.len()))
}
