//! Where an encoder's bytes go: memory while the file is small, then a multipart upload.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use lance_io::object_writer::WriteResult;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use tiltyard_commit::{Error, Result, Storage};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::task::{Task, spawn};

/// Every part but the last has this size, as some stores require. Their 10,000 parts allow a file of 160 GB.
const PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 4;

#[derive(Default)]
struct Encoded {
    full_parts: Vec<Vec<u8>>,
    last_part: Vec<u8>,
    size: usize,
}

/// The end that an encoder writes to. It never fails, so storage errors do not pass through the encoder.
#[derive(Clone, Default)]
pub(super) struct Inlet(Arc<Mutex<Encoded>>);

impl Inlet {
    fn encoded(&self) -> MutexGuard<'_, Encoded> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsyncWrite for Inlet {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut encoded = self.encoded();
        if encoded.last_part.len() == PART_BYTES {
            let full = std::mem::replace(&mut encoded.last_part, Vec::with_capacity(PART_BYTES));
            encoded.full_parts.push(full);
        }
        let taken = bytes.len().min(PART_BYTES - encoded.last_part.len());
        encoded.last_part.extend_from_slice(&bytes[..taken]);
        encoded.size += taken;
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[async_trait]
impl lance_io::traits::Writer for Inlet {
    async fn tell(&mut self) -> lance_core::Result<usize> {
        Ok(self.encoded().size)
    }

    async fn shutdown(&mut self) -> lance_core::Result<WriteResult> {
        Ok(WriteResult { size: self.encoded().size, e_tag: None })
    }
}

/// The end that uploads. Dropping it unfinished aborts the upload.
pub(crate) struct Sink {
    storage: Storage,
    path: Path,
    inlet: Inlet,
    upload: Option<Box<dyn MultipartUpload>>,
    in_flight: std::collections::VecDeque<Task<()>>,
}

impl Sink {
    pub(crate) fn new(storage: &Storage, path: Path) -> Self {
        Self { storage: storage.clone(), path, inlet: Inlet::default(), upload: None, in_flight: Default::default() }
    }

    pub(super) fn inlet(&self) -> Box<Inlet> {
        Box::new(self.inlet.clone())
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn size(&self) -> u64 {
        self.inlet.encoded().size as u64
    }

    /// Adds bytes that no encoder has made.
    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.inlet.write_all(bytes).await.map_err(Error::internal)?;
        self.drain().await
    }

    /// Puts the whole file into storage.
    pub(crate) async fn store(mut self) -> Result<()> {
        match self.finish().await? {
            Some(whole) => self.storage.write(&self.path, whole).await.map(drop),
            None => Ok(()),
        }
    }

    /// Starts uploading the parts that are full, waiting while too many are in flight.
    pub(super) async fn drain(&mut self) -> Result<()> {
        let parts = std::mem::take(&mut self.inlet.encoded().full_parts);
        for part in parts {
            self.send(part).await?;
        }
        Ok(())
    }

    /// Completes the upload, or returns the whole file if it is small enough that none was started.
    pub(super) async fn finish(&mut self) -> Result<Option<Bytes>> {
        self.drain().await?;
        let last_part = std::mem::take(&mut self.inlet.encoded().last_part);
        if self.upload.is_none() {
            return Ok(Some(last_part.into()));
        }
        self.send(last_part).await?;
        self.wait_until_in_flight(0).await?;
        if let Some(upload) = &mut self.upload {
            upload.complete().await?;
        }
        self.upload = None;
        Ok(None)
    }

    async fn send(&mut self, part: Vec<u8>) -> Result<()> {
        self.wait_until_in_flight(PARTS_IN_FLIGHT - 1).await?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            unstarted => unstarted.insert(self.storage.object_store().put_multipart(&self.path).await?),
        };
        let sent = upload.put_part(part.into());
        self.in_flight.push_back(spawn(async move { Ok(sent.await?) }));
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, at_most: usize) -> Result<()> {
        while self.in_flight.len() > at_most
            && let Some(oldest) = self.in_flight.pop_front()
        {
            oldest.await?;
        }
        Ok(())
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.upload.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
