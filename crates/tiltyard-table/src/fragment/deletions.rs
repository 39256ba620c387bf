//! Reads the files that list a fragment's deleted rows.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use arrow::ipc::reader::{FileDecoder, read_footer_length};
use bytes::Bytes;
use roaring::RoaringBitmap;
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_format::Fragment;
use tiltyard_format::names::deletion_file_path;
use tiltyard_format::pb::{self, deletion_file::FileType};

use crate::cache::Cache;
use crate::task::catch_panic;
use crate::view::View;

/// Writers switch to a bitmap long before a list of offsets is this large.
const MAX_LIST_BYTES: i64 = 1 << 30;

type Decoded = Result<RoaringBitmap, Box<dyn std::error::Error + Send + Sync>>;

/// The offsets of the rows of fragment `id` that `file` lists as deleted.
pub(crate) async fn read_deletions(
    view: &View,
    id: u64,
    file: Option<&pb::DeletionFile>,
) -> Result<Arc<RoaringBitmap>> {
    let Some(base_id) = file.map(|file| file.base_id) else { return Ok(Arc::default()) };
    let own_id = view.cache().bases.get(base_id).and_then(|(_, own_id)| own_id);
    read_deletions_in(&view.base(base_id)?, view.cache(), own_id.unwrap_or(id), file).await
}

pub(crate) async fn deleted_rows(view: &View, fragment: &Fragment) -> Result<Arc<RoaringBitmap>> {
    read_deletions(view, fragment.id(), fragment.deletion_file()?.as_ref()).await
}

/// The same, for a file that is known to be in the table at `storage`.
pub(crate) async fn read_deletions_in(
    storage: &Storage,
    cache: &Cache,
    id: u64,
    file: Option<&pb::DeletionFile>,
) -> Result<Arc<RoaringBitmap>> {
    let Some(file) = file else { return Ok(Arc::default()) };
    let Some(name) = deletion_file_path(id, file) else {
        let corrupt = |cause| Error::corrupt(storage, format!("the inline deletions of fragment {id}: {cause}"));
        return decode_bitmap(&file.inline_bitmap).map(Arc::new).map_err(corrupt);
    };
    let path = storage.path(&name)?;
    if let Some(deleted) = cache.deletions.get(&path) {
        return Ok(deleted);
    }
    let kind = FileType::try_from(file.file_type).map_err(|_| {
        Error::unsupported(format!("fragment {id} has a deletion file of unknown type {}", file.file_type))
    })?;
    let bytes = storage.read(&path).await?;
    let decode = async {
        match kind {
            FileType::ArrowArray => decode_list(bytes),
            FileType::Bitmap => decode_bitmap(&bytes),
        }
    };
    let decoded = catch_panic(decode).await.and_then(|decoded| decoded.map_err(|cause| cause.to_string()));
    let deleted = Arc::new(decoded.map_err(|reason| Error::corrupt(storage.describe(&path), reason))?);
    cache.deletions.insert(path, deleted.clone());
    Ok(deleted)
}

fn decode_bitmap(bytes: &[u8]) -> Decoded {
    Ok(RoaringBitmap::deserialize_from(bytes)?)
}

/// Decodes an Arrow IPC file in place. Arrow's own file reader allocates whatever lengths the file claims.
fn decode_list(file: Bytes) -> Decoded {
    const CUT_SHORT: &str = "it is not a whole Arrow file";
    let (body, trailer) = file.split_last_chunk().ok_or(CUT_SHORT)?;
    let footer_start = body.len().checked_sub(read_footer_length(*trailer)?).ok_or(CUT_SHORT)?;
    let footer = arrow::ipc::root_as_footer(&body[footer_start..]).map_err(|_| CUT_SHORT)?;
    let schema = Schema::new(vec![Field::new("row_id", DataType::UInt32, true)]);
    let decoder = FileDecoder::new(Arc::new(schema), footer.version());

    let mut deleted = RoaringBitmap::new();
    for block in footer.recordBatches().ok_or(CUT_SHORT)? {
        let after_start = body.get(usize::try_from(block.offset())?..).ok_or(CUT_SHORT)?;
        let (message, rest) = after_start.split_at_checked(block.metaDataLength().try_into()?).ok_or(CUT_SHORT)?;
        let buffers = rest.get(..usize::try_from(block.bodyLength())?).ok_or(CUT_SHORT)?;
        check_decompressed_sizes(message, buffers).ok_or("it claims an impossible size")?;
        let block_bytes = Buffer::from(file.slice_ref(&after_start[..message.len() + buffers.len()]));
        let batch = decoder.read_record_batch(block, &block_bytes)?.ok_or(CUT_SHORT)?;
        let offsets = batch.column(0).as_primitive::<UInt32Type>();
        if offsets.null_count() > 0 {
            return Err("it lists a null as a deleted row".into());
        }
        deleted.extend(offsets.values());
    }
    Ok(deleted)
}

fn check_decompressed_sizes(message: &[u8], buffers: &[u8]) -> Option<()> {
    let message = message.strip_prefix(&[0xff; 4]).unwrap_or(message).get(4..)?;
    let batch = arrow::ipc::root_as_message(message).ok()?.header_as_record_batch()?;
    for buffer in batch.buffers()?.iter().filter(|buffer| batch.compression().is_some() && buffer.length() > 0) {
        let claimed = i64::from_le_bytes(*buffers.get(usize::try_from(buffer.offset()).ok()?..)?.first_chunk()?);
        (claimed <= MAX_LIST_BYTES).then_some(())?;
    }
    Some(())
}
