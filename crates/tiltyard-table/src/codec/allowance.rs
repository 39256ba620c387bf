//! How much memory one read may take.
//!
//! Nothing in a file says how large a row is. So a read is charged as it goes, and stopped before it takes too much.
//! Its caller then reads fewer rows at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tiltyard_commit::Result;

/// The decoded bytes that a batch aims at.
pub(crate) const BATCH_BYTES: u64 = 8 << 20;
/// Only a single row may take more than this.
pub(crate) const MAX_BATCH_BYTES: u64 = 4 * BATCH_BYTES;

/// Rows that have to be read in parts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TooLarge {
    /// What they take, as far as that was found out.
    pub(crate) bytes: u64,
}

/// What was asked for, if it fits one batch.
pub(crate) type Fit<T> = Result<T, TooLarge>;

impl TooLarge {
    /// How many of these `rows` rows to try at a time: half of them at most, and one at least.
    pub(crate) fn fewer(self, rows: usize) -> usize {
        (rows as u64).div_ceil((self.bytes / BATCH_BYTES).max(2)).max(1) as usize
    }
}

/// The account of one read. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Allowance(Arc<Account>);

#[derive(Debug, Default)]
struct Account {
    is_limited: bool,
    foreseen: AtomicU64,
    decoded: AtomicU64,
    is_refused: AtomicBool,
}

impl Allowance {
    /// For a read of this many parts, such as rows, that could each be read alone.
    pub(crate) fn for_parts(parts: usize) -> Self {
        Self(Arc::new(Account { is_limited: parts > 1, ..Account::default() }))
    }

    pub(crate) fn unlimited() -> Self {
        Self::default()
    }

    /// Charges an estimate, before the bytes are fetched or decoded. An overdraft fails the next [`Self::check`].
    pub(crate) fn foresee(&self, bytes: u64) {
        self.charge(&self.0.foreseen, bytes);
    }

    /// Charges what has been decoded, which catches an estimate that was too low. If the rows still to be decoded
    /// are like these, they take `rest`.
    pub(super) fn hold(&self, bytes: u64, rest: u64) {
        self.charge(&self.0.decoded, if rest > MAX_BATCH_BYTES { bytes.saturating_add(rest) } else { bytes });
    }

    fn charge(&self, total: &AtomicU64, bytes: u64) {
        // Damaged metadata can claim any size, and must not wrap the sum around.
        let bytes = bytes.min(u32::MAX.into());
        if total.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BATCH_BYTES {
            self.refuse();
        }
    }

    /// Asks for the read to be made in parts, if it has any.
    pub(super) fn refuse(&self) {
        self.0.is_refused.store(self.0.is_limited, Ordering::Relaxed);
    }

    pub(crate) fn check(&self) -> lance_core::Result<()> {
        if self.is_refused() { Err(lance_core::Error::internal("the rows are too large for one read")) } else { Ok(()) }
    }

    fn is_refused(&self) -> bool {
        self.0.is_refused.load(Ordering::Relaxed)
    }

    /// Tells a read that was stopped from one that failed.
    pub(crate) fn settle<T>(&self, read: Result<T>) -> Result<Fit<T>> {
        let bytes = self.0.foreseen.load(Ordering::Relaxed).max(self.0.decoded.load(Ordering::Relaxed));
        if self.is_refused() { Ok(Err(TooLarge { bytes })) } else { read.map(Ok) }
    }
}
