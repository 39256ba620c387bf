//! Puts a file together without copying its large parts.

use bytes::Bytes;

/// Below this size, copying bytes costs less than writing them as a piece of their own.
pub(crate) const SHARED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Pieces {
    closed: Vec<Bytes>,
    open: Vec<u8>,
    size: usize,
}

impl Pieces {
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn copy(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
        self.size += bytes.len();
    }

    pub(crate) fn add(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES {
            return self.copy(bytes);
        }
        self.close();
        self.closed.push(bytes.clone());
        self.size += bytes.len();
    }

    pub(crate) fn finish(mut self) -> Vec<Bytes> {
        self.close();
        self.closed
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push(std::mem::take(&mut self.open).into());
        }
    }
}
