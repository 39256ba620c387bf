//! The bytes of one file, served to Lance's decoders from our storage.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use lance_core::deepsize::{Context, DeepSizeOf};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage, Subject};

use super::describe;
use super::meter::Meter;
use crate::task::{catch_panic, spawn};

/// Files up to this size are fetched whole, in the request that opens them.
const WHOLE_FILE_BYTES: u64 = 256 << 10;
/// How much of the end of a larger file is fetched when it is opened. Its metadata usually fits.
const TAIL_BYTES: u64 = 64 << 10;
/// Ranges closer than this are fetched in one request.
const GAP_BYTES: u64 = 16 << 10;
/// Ranges stop being joined once a request is this large.
const REQUEST_BYTES: u64 = 16 << 20;
const PARALLEL_REQUESTS: usize = 16;

#[derive(Clone)]
pub(crate) struct Source {
    storage: Storage,
    path: Path,
    size: u64,
    tail: Bytes,
    /// The decoders flatten errors into text, so the first failure is kept here with its kind.
    failure: Arc<Mutex<Option<Error>>>,
    meter: Option<Arc<Meter>>,
}

impl Source {
    /// A file that has not been uploaded yet.
    pub(crate) fn in_memory(storage: &Storage, path: Path, bytes: Bytes) -> Self {
        let size = bytes.len() as u64;
        Self { storage: storage.clone(), path, size, tail: bytes, failure: Arc::default(), meter: None }
    }

    /// The same file, for one read.
    pub(super) fn metered(&self, meter: Meter) -> Self {
        Self { meter: Some(Arc::new(meter)), ..self.clone() }
    }

    pub(crate) async fn open(storage: &Storage, path: Path, recorded_size: Option<u64>) -> Result<Self> {
        let size = match recorded_size {
            Some(size) => size,
            None => size_of(storage, &path).await?,
        };
        let mut source = Self { size, ..Self::in_memory(storage, path, Bytes::new()) };
        let start = if size <= WHOLE_FILE_BYTES { 0 } else { size - TAIL_BYTES };
        match source.fetch(start..size).await {
            Ok(tail) => source.tail = tail,
            Err(error) if error.is_not_found(Subject::File) => return Err(error),
            // Stores differ in how they answer a range past the end, so ask whether the file is short.
            Err(error) => {
                let short = check_size(storage, &source.path, size).await.err();
                return Err(short.filter(|short| matches!(short, Error::Corrupt(_))).unwrap_or(error));
            }
        }
        Ok(source)
    }

    pub(super) fn len(&self) -> u64 {
        self.size
    }

    /// The last bytes of the file.
    pub(super) fn tail(&self) -> &Bytes {
        &self.tail
    }

    pub(super) fn is_in_memory(&self) -> bool {
        self.tail.len() as u64 == self.size
    }

    pub(super) fn corrupt(&self, reason: impl Into<String>) -> Error {
        Error::corrupt(self.storage.describe(&self.path), reason.into())
    }

    /// Runs a decoder over this file. A storage failure keeps its kind; any other failure or panic means corruption.
    pub(super) async fn decode<T, F>(&self, decoder: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        F: Future<Output = lance_core::Result<T>>,
    {
        let source = Arc::new(Self { failure: Arc::default(), ..self.clone() });
        let reason = match catch_panic(decoder(source.clone())).await {
            Ok(Ok(decoded)) => return Ok(decoded),
            Ok(Err(error)) => describe(&error),
            Err(message) => message,
        };
        let failure = source.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        Err(failure.unwrap_or_else(|| self.corrupt(reason)))
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(self.corrupt(format!("it refers to bytes {range:?}, but has only {}", self.size)));
        }
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let tail_start = self.size - self.tail.len() as u64;
        if range.start >= tail_start {
            return Ok(self.tail.slice((range.start - tail_start) as usize..(range.end - tail_start) as usize));
        }
        let bytes = match self.storage.object_store().get_range(&self.path, range.clone()).await {
            Err(object_store::Error::NotFound { .. }) => return Err(not_found(&self.storage, &self.path)),
            fetched => fetched?,
        };
        if bytes.len() as u64 != range.end - range.start {
            return Err(self.corrupt(format!("it ends before byte {} of {}", range.end, self.size)));
        }
        Ok(bytes)
    }

    /// Fetches `ranges`, joining neighbours into one request.
    async fn fetch_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut requests: Vec<(Range<u64>, Vec<Range<u64>>)> = Vec::new();
        for range in ranges {
            match requests.last_mut() {
                Some((span, parts)) if can_join(span, range) => {
                    span.end = span.end.max(range.end);
                    parts.push(range.clone());
                }
                _ => requests.push((range.clone(), vec![range.clone()])),
            }
        }
        let mut fetched = Vec::with_capacity(ranges.len());
        for requests in requests.chunks(PARALLEL_REQUESTS) {
            let spans = try_join_all(requests.iter().map(|(span, _)| self.fetch(span.clone()))).await?;
            for ((span, parts), bytes) in requests.iter().zip(spans) {
                let within = |part: &Range<u64>| (part.start - span.start) as usize..(part.end - span.start) as usize;
                fetched.extend(parts.iter().map(|part| bytes.slice(within(part))));
            }
        }
        Ok(fetched)
    }

    fn remember(&self, error: Error) -> object_store::Error {
        let source = error.to_string().into();
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        object_store::Error::Generic { store: "table", source }
    }
}

/// Checks that a file exists and has its recorded size, unless that is 0, which stands for unknown.
pub(crate) async fn check_size(storage: &Storage, path: &Path, recorded: u64) -> Result<()> {
    match size_of(storage, path).await? {
        size if recorded == 0 || size == recorded => Ok(()),
        size => Err(Error::corrupt(storage.describe(path), format!("it has {size} bytes instead of {recorded}"))),
    }
}

async fn size_of(storage: &Storage, path: &Path) -> Result<u64> {
    storage.head(path).await?.map(|file| file.size).ok_or_else(|| not_found(storage, path))
}

fn not_found(storage: &Storage, path: &Path) -> Error {
    Error::not_found(Subject::File, storage.describe(path))
}

fn can_join(span: &Range<u64>, next: &Range<u64>) -> bool {
    span.start <= span.end
        && next.start <= next.end
        && (span.start..=span.end.saturating_add(GAP_BYTES)).contains(&next.start)
        && next.end - span.start <= REQUEST_BYTES
}

impl lance_encoding::EncodingsIo for Source {
    fn submit_request(&self, ranges: Vec<Range<u64>>, _: u64) -> BoxFuture<'static, lance_core::Result<Vec<Bytes>>> {
        if let Some(Err(refused)) = self.meter.as_ref().map(|meter| meter.before_fetching(&ranges)) {
            return std::future::ready(Err(refused)).boxed();
        }
        let (reader, source) = (self.clone(), self.clone());
        let fetch = async move { Ok((reader.fetch_all(&ranges).await?, ranges)) };
        // Decoders await one column after another; spawning puts all their requests in flight together.
        let fetch = if self.is_in_memory() { fetch.boxed() } else { spawn(fetch).boxed() };
        let pass_on = move |fetched: Result<(Vec<Bytes>, Vec<Range<u64>>)>| {
            let (fetched, ranges) = fetched.map_err(|error| source.remember(error))?;
            source.meter.iter().try_for_each(|meter| meter.before_decoding(&ranges, &fetched))?;
            Ok(fetched)
        };
        fetch.map(pass_on).boxed()
    }
}

impl lance_io::traits::Reader for Source {
    fn path(&self) -> &Path {
        &self.path
    }

    fn block_size(&self) -> usize {
        TAIL_BYTES as usize
    }

    fn io_parallelism(&self) -> usize {
        PARALLEL_REQUESTS
    }

    fn size(&self) -> BoxFuture<'_, object_store::Result<usize>> {
        std::future::ready(Ok(self.size as usize)).boxed()
    }

    fn get_range(&self, range: Range<usize>) -> BoxFuture<'static, object_store::Result<Bytes>> {
        let (source, range) = (self.clone(), range.start as u64..range.end as u64);
        async move {
            let admitted =
                source.meter.iter().try_for_each(|meter| meter.before_fetching(std::slice::from_ref(&range)));
            admitted.map_err(|refused| object_store::Error::Generic { store: "table", source: refused.into() })?;
            source.fetch(range).await.map_err(|error| source.remember(error))
        }
        .boxed()
    }

    fn get_all(&self) -> BoxFuture<'_, object_store::Result<Bytes>> {
        self.get_range(0..self.size as usize)
    }
}

impl DeepSizeOf for Source {
    fn deep_size_of_children(&self, _: &mut Context) -> usize {
        self.tail.len()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("path", &self.path).field("size", &self.size).finish_non_exhaustive()
    }
}
