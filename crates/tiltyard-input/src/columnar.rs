//! Files that bring their own types, and Arrow IPC in particular.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::iter::{once, once_with};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamDecoder, read_footer_length};

use crate::error::{Error, Result};
use crate::source::{Bytes, Stored};

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A file whose schema is known and whose rows are still to be read.
pub(crate) struct Columnar {
    pub(crate) schema: SchemaRef,
    pub(crate) rows: Option<u64>,
    pub(crate) batches: Batches,
}

const ARROW: &str = "Arrow IPC";

/// Runs a step of a decoder. On some damaged files these panic where they should fail.
pub(crate) fn decode<T, E: Display>(format: &str, step: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(step)) {
        Ok(result) => result.map_err(|error| Error::new(format!("cannot read this as {format}: {error}"))),
        Err(_) => Err(Error::new(format!("cannot read this as {format}: the file is damaged"))),
    }
}

pub(crate) fn guarded<E: Display>(
    format: &'static str,
    mut batches: impl Iterator<Item = Result<RecordBatch, E>> + Send + 'static,
) -> Batches {
    Box::new(std::iter::from_fn(move || decode(format, || batches.next().transpose()).transpose()))
}

/// Opens a file only when its first batch is wanted, so that thousands of files fit in one command.
pub(crate) fn lazily(open: impl FnOnce() -> Result<Batches> + Send + 'static) -> Batches {
    Box::new(once_with(open).flat_map(|opened| opened.unwrap_or_else(|error| Box::new(once(Err(error))))))
}

pub(crate) fn arrow_file(stored: Stored) -> Result<Columnar> {
    let open = move || decode(ARROW, || Ok::<_, Error>(FileReader::try_new(checked(stored.file()?)?, None)?));
    Ok(Columnar { schema: open()?.schema(), rows: None, batches: lazily(move || Ok(guarded(ARROW, open()?))) })
}

pub(crate) fn arrow_stream(mut input: Bytes) -> Result<Columnar> {
    let (mut decoder, mut unread) = (StreamDecoder::new(), Buffer::default());
    let first = decode(ARROW, || next_batch(&mut input, &mut decoder, &mut unread))?;
    let schema = decoder.schema().ok_or_else(|| Error::new("the Arrow IPC stream has no schema"))?;
    let rest = std::iter::from_fn(move || next_batch(&mut input, &mut decoder, &mut unread).transpose());
    Ok(Columnar { schema, rows: None, batches: guarded(ARROW, first.map(Ok).into_iter().chain(rest)) })
}

/// Arrow's file reader allocates whatever the footer asks for, so the footer has to fit the file.
fn checked(mut file: File) -> Result<File> {
    let damaged = || Error::new("the file is damaged or cut short");
    let mut tail = [0; 10];
    let footer_end = file.seek(SeekFrom::End(-10)).map_err(|_| damaged())?;
    file.read_exact(&mut tail)?;
    let length = read_footer_length(tail).map_err(|_| damaged())? as u64;
    file.seek(SeekFrom::Start(footer_end.checked_sub(length).ok_or_else(damaged)?))?;
    let mut bytes = Vec::new();
    (&file).take(length).read_to_end(&mut bytes)?;
    let footer = arrow::ipc::root_as_footer(&bytes).map_err(|_| damaged())?;
    let blocks = [footer.recordBatches(), footer.dictionaries()].into_iter().flatten().flatten();
    let mut sizes = blocks.flat_map(|block| [block.offset(), block.bodyLength(), block.metaDataLength().into()]);
    if sizes.all(|size| u64::try_from(size).is_ok_and(|size| size <= footer_end)) { Ok(file) } else { Err(damaged()) }
}

/// Feeds Arrow's push decoder, whose memory grows with the bytes that arrive and not with the lengths they claim.
fn next_batch(input: &mut Bytes, decoder: &mut StreamDecoder, unread: &mut Buffer) -> Result<Option<RecordBatch>> {
    loop {
        if let Some(batch) = decoder.decode(unread)? {
            return Ok(Some(batch));
        }
        let mut chunk = Vec::with_capacity(1 << 20);
        if input.take(1 << 20).read_to_end(&mut chunk)? == 0 {
            // The decoder accepts a stream that stops between batches. Only after the end marker does it refuse more.
            let ended = decoder.finish().is_ok() && decoder.decode(&mut Buffer::from([0_u8])).is_err();
            return if ended { Ok(None) } else { Err(Error::new("the stream is cut short: it has no end marker")) };
        }
        *unread = Buffer::from_vec(chunk);
    }
}
