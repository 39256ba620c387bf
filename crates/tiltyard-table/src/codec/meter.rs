//! Charges a read for the bytes that its decoder asks for, at what they will decode to.
//!
//! The values that `update` and `add_column` compute are sized from a sample of each batch.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::Allowance;
use super::pages::{Content, Pages};

/// One read of one file.
pub(super) struct Meter {
    pages: Arc<Pages>,
    allowance: Allowance,
    /// Where the first request of each kind began.
    firsts: Mutex<HashMap<Request, u64>>,
}

/// Even one row needs a whole one of these. The first is free, since fewer rows would not make it any smaller.
#[derive(PartialEq, Eq, Hash)]
enum Request {
    Chunk { buffer: u64 },
    Dictionary { column: u32 },
}

impl Meter {
    pub(super) fn new(pages: Arc<Pages>, allowance: &Allowance) -> Self {
        Self { pages, allowance: allowance.clone(), firsts: Mutex::default() }
    }

    fn is_free(&self, range: &Range<u64>, buffer: &Range<u64>, content: &Content) -> bool {
        let request = match content {
            Content::Chunks(_) => Request::Chunk { buffer: buffer.start },
            Content::Dictionary(dictionary) => Request::Dictionary { column: dictionary.column },
            Content::Values { .. } | Content::Compressed(_) => return false,
        };
        *self.firsts.lock().unwrap_or_else(PoisonError::into_inner).entry(request).or_insert(range.start) == range.start
    }

    pub(super) fn before_fetching(&self, ranges: &[Range<u64>]) -> lance_core::Result<()> {
        for range in ranges {
            let Some((buffer, content)) = self.pages.buffer_at(range.start) else { continue };
            let stored = range.end.saturating_sub(range.start);
            self.allowance.foresee(match content {
                _ if self.is_free(range, buffer, content) => 0,
                Content::Values { growth } => stored.saturating_mul(*growth),
                Content::Chunks(chunks) => chunks.decoded_bytes(stored),
                Content::Compressed(_) | Content::Dictionary(_) => stored,
            });
        }
        self.allowance.check()
    }

    pub(super) fn before_decoding(&self, ranges: &[Range<u64>], fetched: &[Bytes]) -> lance_core::Result<()> {
        for (range, bytes) in ranges.iter().zip(fetched) {
            let Some((buffer, content)) = self.pages.buffer_at(range.start) else { continue };
            let decoded = match content {
                Content::Compressed(values) => values.decoded_bytes(bytes),
                Content::Dictionary(dictionary) if buffer == range => dictionary.measure(bytes),
                _ => continue,
            };
            if !self.is_free(range, buffer, content) {
                self.allowance.foresee(decoded.saturating_sub(bytes.len() as u64));
                self.allowance.check()?;
            }
        }
        Ok(())
    }
}
