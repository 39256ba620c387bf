//! The files that versions name.

use std::collections::HashSet;

use bytes::Bytes;
use object_store::path::Path;
use tiltyard_format::Manifest;
use tiltyard_format::names::{DATA_DIR, DELETIONS_DIR, INDICES_DIR, TRANSACTIONS_DIR, deletion_file_path};

use crate::Result;

/// The directories whose files belong to versions.
pub(super) const DIRECTORIES: [&str; 4] = [DATA_DIR, DELETIONS_DIR, TRANSACTIONS_DIR, INDICES_DIR];

/// Paths from the table's root. An index segment is entered by its directory.
#[derive(Default)]
pub(super) struct References {
    paths: HashSet<String>,
    /// Those of the version that was added last. Most are the same in the next, and need no decoding again.
    fragments: HashSet<Bytes>,
}

impl References {
    pub(super) fn add(&mut self, manifest: &Manifest) -> Result<()> {
        let entered = std::mem::replace(&mut self.fragments, HashSet::with_capacity(manifest.fragments.len()));
        for fragment in manifest.fragments.iter() {
            let encoded = fragment.as_bytes().clone();
            if entered.contains(&encoded) {
                self.fragments.insert(encoded);
                continue;
            }
            let fragment = fragment.decode()?;
            self.fragments.insert(encoded);
            self.paths
                .extend(fragment.files.iter().map(|file| Path::from(DATA_DIR).join(file.path.as_str()).to_string()));
            self.paths.extend(fragment.deletion_file.and_then(|file| deletion_file_path(fragment.id, &file)));
        }
        for segment in &manifest.indices {
            self.paths.insert(format!("{INDICES_DIR}/{}", segment.uuid()?));
        }
        self.paths.insert(format!("{TRANSACTIONS_DIR}/{}", manifest.transaction_file));
        Ok(())
    }

    pub(super) fn contains(&self, relative: &str) -> bool {
        let segment = relative.match_indices('/').nth(1).filter(|_| relative.starts_with(INDICES_DIR));
        self.paths.contains(segment.map_or(relative, |(end, _)| &relative[..end]))
    }
}

/// Whether a file is of a kind that Lance writers leave behind when a commit fails. Anything else is someone's own.
pub(super) fn looks_like_table_file(relative: &str) -> bool {
    match relative.split('/').collect::<Vec<_>>().as_slice() {
        [DATA_DIR, name] => name.ends_with(".lance"),
        [DELETIONS_DIR, name] => name.ends_with(".arrow") || name.ends_with(".bin"),
        [TRANSACTIONS_DIR, name] => name.ends_with(".txn"),
        [INDICES_DIR, segment, _, ..] => uuid::Uuid::try_parse(segment).is_ok(),
        _ => false,
    }
}
