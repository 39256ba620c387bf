//! Reading files and describing them.

use std::borrow::Borrow;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path as FsPath, PathBuf};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use chrono::DateTime;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload, ObjectMeta, Result};
use sha2::{Digest, Sha256};
use tiltyard_commit::Heartbeat;

use crate::pool::blocking;
use crate::{error, paths, platform};

/// A longer read comes in pieces of this size, when the caller asks for them.
const MAX_EAGER_READ: u64 = 16 << 20;

/// How many bytes are read or written between two reports of progress.
pub(crate) const STRIDE: usize = 1 << 20;

/// The finest time that FAT and exFAT can store.
const COARSE_TICK_NANOS: u128 = 10_000_000;

/// How much of each end of a file goes into its e-tag when its timestamp is coarse.
const SAMPLE: u64 = 16 << 10;

/// The modification time and size. Inode numbers are left out because FUSE mounts make them up anew.
///
/// Where time is coarse, a file can be replaced within one tick, so a digest of both its ends is added.
pub(crate) fn e_tag<F: Borrow<File>>(metadata: &Metadata, open: impl FnOnce() -> io::Result<F>) -> io::Result<String> {
    let size = metadata.len();
    let nanos = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    if nanos % COARSE_TICK_NANOS != 0 {
        return Ok(format!("{nanos:x}-{size:x}"));
    }
    let file = open()?;
    let head_end = size.min(SAMPLE);
    let mut digest = Sha256::new();
    for range in [0..head_end, size.saturating_sub(SAMPLE).max(head_end)..size] {
        digest.update(read_range(file.borrow(), range)?);
    }
    let digest = digest.finalize().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    Ok(format!("{nanos:x}-{size:x}-{digest:x}"))
}

fn object_meta(location: Path, metadata: &Metadata, e_tag: Option<String>) -> io::Result<ObjectMeta> {
    let since_epoch = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = i64::try_from(since_epoch.as_secs()).unwrap_or(i64::MAX);
    let last_modified = DateTime::from_timestamp(seconds, since_epoch.subsec_nanos());
    let last_modified = last_modified.unwrap_or(DateTime::<chrono::Utc>::MAX_UTC);
    Ok(ObjectMeta { location, last_modified, size: metadata.len(), e_tag, version: None })
}

/// Describes the file at `path` without opening it, unless its e-tag needs that.
pub(crate) fn describe(location: Path, path: &FsPath) -> io::Result<ObjectMeta> {
    let metadata = not_a_directory(path.metadata()?)?;
    let e_tag = match e_tag(&metadata, || File::open(path)) {
        // A file that we may not read, or that is being rewritten in place, is still listed.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::UnexpectedEof) => None,
        other => Some(other?),
    };
    object_meta(location, &metadata, e_tag)
}

pub(crate) fn open(path: &FsPath) -> io::Result<(File, Metadata)> {
    let file = File::open(path).map_err(|error| if path.is_dir() { is_a_directory() } else { error })?;
    let metadata = not_a_directory(file.metadata()?)?;
    Ok((file, metadata))
}

fn not_a_directory(metadata: Metadata) -> io::Result<Metadata> {
    if metadata.is_dir() { Err(is_a_directory()) } else { Ok(metadata) }
}

fn is_a_directory() -> io::Error {
    io::Error::new(ErrorKind::NotFound, "it is a directory")
}

pub(crate) fn get(location: Path, options: &GetOptions) -> Result<GetResult> {
    let path = paths::resolve(&location);
    let failed = |cause| error::on_existing("read", &path, cause);
    let (file, meta) = if options.head {
        (None, describe(location, &path).map_err(failed)?)
    } else {
        let (file, metadata) = open(&path).map_err(failed)?;
        let e_tag = e_tag(&metadata, || Ok(&file)).map_err(failed)?;
        (Some(file), object_meta(location, &metadata, Some(e_tag)).map_err(failed)?)
    };
    options.check_preconditions(&meta)?;
    let range = match &options.range {
        Some(range) => clamp(range, meta.size).map_err(failed)?,
        None => 0..meta.size,
    };
    let payload = match file {
        None => GetResultPayload::Stream(stream::empty().boxed()),
        Some(file) if range.end - range.start > MAX_EAGER_READ => {
            GetResultPayload::Stream(pieces(file, path, range.clone()))
        }
        Some(file) => {
            let bytes = read_range(&file, range.clone()).map_err(failed)?;
            GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed())
        }
    };
    Ok(GetResult { payload, meta, range, attributes: Default::default(), extensions: Default::default() })
}

fn pieces(file: File, path: PathBuf, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
    let next = |(file, path, rest): (File, PathBuf, Range<u64>)| {
        blocking(move || {
            let end = rest.end.min(rest.start.saturating_add(MAX_EAGER_READ));
            let piece = read_range(&file, rest.start..end).map_err(|cause| error::failed("read", &path, cause))?;
            Ok((!piece.is_empty()).then_some((piece, (file, path, end..rest.end))))
        })
    };
    stream::try_unfold((file, path, range), next).boxed()
}

pub(crate) fn get_ranges(path: &FsPath, ranges: Vec<Range<u64>>) -> io::Result<Vec<Bytes>> {
    let (file, metadata) = open(path)?;
    let read = |range: Range<u64>| {
        if range.start == range.end {
            return Ok(Bytes::new());
        }
        read_range(&file, clamp(&range.into(), metadata.len())?)
    };
    ranges.into_iter().map(read).collect()
}

fn clamp(range: &GetRange, size: u64) -> io::Result<Range<u64>> {
    range.as_range(size).map_err(|invalid| io::Error::new(ErrorKind::InvalidInput, invalid))
}

fn read_range(mut file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let length = usize::try_from(range.end - range.start).map_err(|_| ErrorKind::OutOfMemory)?;
    if length <= STRIDE {
        return Ok(platform::read_at(file, range.start, length).inspect(|_| Heartbeat::current().beat())?.into());
    }
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(length)?;
    file.seek(SeekFrom::Start(range.start))?;
    while buffer.len() < length {
        if file.take(STRIDE.min(length - buffer.len()) as u64).read_to_end(&mut buffer)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Heartbeat::current().beat();
    }
    Ok(buffer.into())
}
