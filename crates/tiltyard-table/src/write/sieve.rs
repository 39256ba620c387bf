//! A quick test that most of a table's rows fail, when a merge has few keys and those are integers.

use arrow::array::{Array, UInt32Array, downcast_integer_array};

const BITS_PER_KEY: usize = 64;
/// With more, the bits would not stay in the processor's cache.
const MAX_KEYS: usize = 1 << 17;

/// One bit for each hash of a key.
pub(super) struct Sieve {
    words: Vec<u64>,
    shift: u32,
}

impl Sieve {
    /// `None` where it would be of no use for this many keys.
    pub(super) fn new(keys: usize) -> Option<Self> {
        let bits = (1..=MAX_KEYS).contains(&keys).then(|| (keys * BITS_PER_KEY).next_power_of_two())?;
        Some(Self { words: vec![0; bits / 64], shift: u64::BITS - bits.ilog2() })
    }

    pub(super) fn add(&mut self, keys: &dyn Array) {
        each_hash(keys, self.shift, |_, bit| self.words[bit / 64] |= 1 << (bit % 64));
    }

    /// The rows that may have one of the keys. `None` unless they are integers.
    pub(super) fn candidates(&self, values: &dyn Array) -> Option<UInt32Array> {
        let mut rows = Vec::new();
        let test = |row, bit: usize| {
            if self.words[bit / 64] & 1 << (bit % 64) != 0 {
                rows.push(row as u32);
            }
        };
        each_hash(values, self.shift, test).then(|| rows.into())
    }
}

/// Tells whether the values are integers.
fn each_hash(values: &dyn Array, shift: u32, mut visit: impl FnMut(usize, usize)) -> bool {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    downcast_integer_array!(
        values => {
            for (row, value) in values.values().iter().enumerate() {
                visit(row, ((i128::from(*value) as u64).wrapping_mul(GOLDEN_RATIO) >> shift) as usize);
            }
            true
        }
        _ => false
    )
}
