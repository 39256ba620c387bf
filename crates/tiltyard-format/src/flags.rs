//! Feature flags: what a program must understand to read or to write a table.

use crate::{Error, Manifest, Result};

/// Some fragment has deleted rows.
pub const DELETIONS: u64 = 1 << 0;
/// Rows keep their ids when they move, so index entries are not addresses.
pub const STABLE_ROW_IDS: u64 = 1 << 1;
/// The table's config is not empty.
pub const CONFIG: u64 = 1 << 3;
/// Some files lie in other tables, as those of a branch or a shallow clone do.
pub const BASE_PATHS: u64 = 1 << 4;
/// Data files differ in their 2.x version. Once set it stays set.
pub const MIXED_FILE_VERSIONS: u64 = 1 << 8;
/// Some fragments keep their rows' ids and versions in their data files.
pub const SPILLED_LINEAGE: u64 = 1 << 11;
/// The table has stable row ids, and an index that holds addresses all the same. For writers only.
pub const ADDRESS_INDICES: u64 = 1 << 18;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Support {
    None,
    Read,
    Write,
}

/// Each known bit, in order.
const FEATURES: [(&str, Support); 22] = [
    ("deletion files", Support::Write),
    ("stable row ids", Support::Write),
    ("the 2.0 format marker", Support::Write),
    ("table config", Support::Write),
    ("base paths (branches and shallow clones)", Support::Write),
    ("transactions without a file", Support::Write),
    ("overlay files", Support::None),
    ("covering index fields", Support::Read),
    ("mixed data file versions", Support::Write),
    ("fragment reuse with stable row ids", Support::None),
    ("a tagged fragment-reuse index", Support::Read),
    ("row lineage in data files", Support::Read),
    ("a fragment tree", Support::None),
    ("independent covering index fields", Support::Read),
    ("managed blobs", Support::Read),
    ("field ids that are never reused", Support::Read),
    ("zone statistics seeds", Support::Read),
    ("clustering", Support::Read),
    ("indices of addresses beside stable row ids", Support::Write),
    ("inline deletions", Support::Read),
    ("local fragment aliases", Support::None),
    ("explicit deletion file paths", Support::Read),
];

/// Bits that a sound manifest has in both words or in neither.
const PAIRED: u64 = MIXED_FILE_VERSIONS | 1 << 10 | 1 << 14 | 1 << 16 | 1 << 20;

/// Fails, naming the features, if Tiltyard would misread this version's rows.
pub fn check_readable(manifest: &Manifest) -> Result<()> {
    let lopsided = (manifest.reader_flags ^ manifest.writer_flags) & PAIRED;
    check(manifest.reader_flags, Support::Read, "read")?;
    if lopsided != 0 {
        let bit = lopsided.trailing_zeros();
        return Err(Error::corrupt(format!("feature flag bit {bit} is set for only one of readers and writers")));
    }
    Ok(())
}

/// Fails, naming the features, if Tiltyard could not keep this version's invariants in a commit or a cleanup.
pub fn check_writable(manifest: &Manifest) -> Result<()> {
    check_readable(manifest)?;
    check(manifest.reader_flags | manifest.writer_flags, Support::Write, "write")
}

fn check(flags: u64, needed: Support, verb: &str) -> Result<()> {
    let missing: Vec<String> = (0..u64::BITS as usize)
        .filter(|bit| flags >> bit & 1 == 1)
        .filter_map(|bit| match FEATURES.get(bit) {
            Some((_, support)) if *support >= needed => None,
            Some((name, _)) => Some(format!("{name} (feature flag bit {bit})")),
            None => Some(format!("an unknown feature (feature flag bit {bit})")),
        })
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::Unsupported(format!("Tiltyard cannot {verb} a table that uses {}", missing.join(" and "))))
}
