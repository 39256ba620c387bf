//! The kinds of buffer in a page, and how far the bytes of each grow when they are decoded.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use lance_encoding::buffer::LanceBuffer;
use lance_encoding::compression::{DecompressionStrategy, DefaultDecompressionStrategy};
use lance_encoding::format::metadata::compressive_encoding::Compression;
use lance_encoding::format::metadata::full_zip_layout::Details;
use lance_encoding::format::metadata::{CompressionScheme, CompressiveEncoding, FullZipLayout};

/// What text gains when its FSST codes are spelled out. It can be four times that, which the decoded size then shows.
const TEXT_GROWTH: u64 = 2;
/// A dictionary's values count as no longer than this in a chunk, so that a rare long one does not shrink every read.
pub(super) const LONGEST_IN_CHUNK: u64 = 1 << 10;

/// The bytes of a page's longest value, once they are known.
pub(super) type Longest = Arc<OnceLock<u64>>;

#[derive(Debug)]
pub(in crate::codec) enum Content {
    /// Each byte becomes about this many.
    Values {
        growth: u64,
    },
    Compressed(Compressed),
    Chunks(Chunks),
    Dictionary(Dictionary),
}

impl Content {
    /// Of a page in the full-zip layout, which holds large values.
    pub(super) fn zipped(layout: &FullZipLayout) -> Self {
        match (layout.value_compression.as_ref().and_then(|values| values.compression.as_ref()), &layout.details) {
            (Some(Compression::General(general)), Some(Details::BitsPerOffset(bits))) => {
                let is_zstd = |scheme| scheme == CompressionScheme::CompressionAlgorithmZstd;
                Self::Compressed(Compressed {
                    levels_bytes: layout.bits_rep.saturating_add(layout.bits_def).div_ceil(8) as usize,
                    definition_bits: layout.bits_def,
                    length_bytes: *bits as usize / 8,
                    size_bytes: if general.compression.as_ref().is_some_and(|how| is_zstd(how.scheme())) {
                        8
                    } else {
                        4
                    },
                })
            }
            (Some(Compression::Fsst(_)), _) => Self::Values { growth: TEXT_GROWTH },
            _ => Self::Values { growth: 1 },
        }
    }
}

/// Values that are compressed one by one. Each item is its levels, and unless it is null, a length and that many bytes.
/// Those begin with the size of the value.
#[derive(Debug)]
pub(in crate::codec) struct Compressed {
    levels_bytes: usize,
    definition_bits: u32,
    length_bytes: usize,
    size_bytes: usize,
}

impl Compressed {
    /// Of whole rows. Counting stops at damage, which the decoder reports.
    pub(in crate::codec) fn decoded_bytes(&self, mut items: &[u8]) -> u64 {
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0_u64, |high, low| high << 8 | u64::from(*low));
        let next_size = || {
            let levels = number(items.split_off(..self.levels_bytes)?);
            if levels != 0 && levels.trailing_zeros() < self.definition_bits {
                return Some(0);
            }
            let length = number(items.split_off(..self.length_bytes.max(1))?);
            let value = items.split_off(..usize::try_from(length).ok()?)?;
            Some(value.get(..self.size_bytes).map_or(0, number))
        };
        std::iter::from_fn(next_size).fold(0, u64::saturating_add)
    }
}

/// Small values in the mini-block layout, which are fetched in chunks of a few thousand.
#[derive(Debug)]
pub(in crate::codec) struct Chunks {
    /// The items of lists in a chunk, on average.
    pub(super) items: u64,
    pub(super) width: Option<u64>,
    pub(super) longest: Longest,
}

impl Chunks {
    pub(in crate::codec) fn decoded_bytes(&self, stored: u64) -> u64 {
        let item_bytes = self.width.or(self.longest.get().map(|longest| LONGEST_IN_CHUNK.min(*longest)));
        self.items.saturating_mul(item_bytes.unwrap_or(0)).max(stored.saturating_mul(TEXT_GROWTH))
    }
}

/// The distinct values of a page of text or bytes.
#[derive(Debug)]
pub(in crate::codec) struct Dictionary {
    pub(in crate::codec) column: u32,
    encoding: CompressiveEncoding,
    entries: u64,
    longest: Longest,
    bytes: OnceLock<u64>,
}

impl Dictionary {
    pub(super) fn new(column: u32, encoding: &CompressiveEncoding, entries: u64, longest: &Longest) -> Self {
        Self { column, encoding: encoding.clone(), entries, longest: longest.clone(), bytes: OnceLock::new() }
    }

    /// Returns its decoded size, and notes its longest value. It is on its way to the decoder, which reports any damage.
    pub(in crate::codec) fn measure(&self, stored: &Bytes) -> u64 {
        let measure = || {
            let decompressor =
                DefaultDecompressionStrategy::default().create_block_decompressor(&self.encoding).ok()?;
            let values =
                decompressor.decompress(Some(LanceBuffer::from_bytes(stored.clone(), 8)), self.entries).ok()?;
            let values = values.as_variable_width()?;
            let longest = match values.bits_per_offset {
                32 => longest_between(&values.offsets.borrow_to_typed_slice::<u32>()),
                _ => longest_between(&values.offsets.borrow_to_typed_slice::<u64>()),
            };
            self.longest.set(longest?).ok();
            Some(values.data.len() as u64)
        };
        *self.bytes.get_or_init(|| measure().unwrap_or(0))
    }
}

fn longest_between<T: Copy + Into<u64>>(offsets: &[T]) -> Option<u64> {
    offsets.iter().zip(offsets.iter().skip(1)).map(|(start, end)| (*end).into().saturating_sub((*start).into())).max()
}
