//! The files that versions name.

use std::collections::HashSet;

use object_store::path::Path;
use tiltyard_format::names::{
    DATA_DIR, DELETIONS_DIR, INDICES_DIR, TRANSACTIONS_DIR, deletion_file_path, sidecar_owner,
};
use tiltyard_format::{Fragments, Manifest};

use crate::Result;

/// The directories whose files belong to versions.
pub(super) const DIRECTORIES: [&str; 4] = [DATA_DIR, DELETIONS_DIR, TRANSACTIONS_DIR, INDICES_DIR];

/// Paths from the table's root. An index segment is entered by its directory, and a sidecar by its data file.
#[derive(Default)]
pub(crate) struct References {
    paths: HashSet<String>,
    /// Those of the version that was added last. Most are the same in the next, and need no decoding again.
    fragments: Fragments,
}

impl References {
    pub(crate) fn add(&mut self, manifest: &Manifest) -> Result<()> {
        for fragment in manifest.fragments.not_in(&self.fragments) {
            let fragment = fragment.decode()?;
            self.paths
                .extend(fragment.files.iter().map(|file| Path::from(DATA_DIR).join(file.path.as_str()).to_string()));
            self.paths.extend(fragment.deletion_file.and_then(|file| deletion_file_path(fragment.id, &file)));
        }
        self.fragments = manifest.fragments.clone();
        for segment in &manifest.indices {
            self.paths.insert(format!("{INDICES_DIR}/{}", segment.uuid()?));
        }
        self.paths.insert(format!("{TRANSACTIONS_DIR}/{}", manifest.transaction_file));
        Ok(())
    }

    /// The data files, deletion files and index segments.
    pub(crate) fn contents(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str).filter(|path| !path.starts_with(TRANSACTIONS_DIR))
    }

    pub(super) fn contains(&self, relative: &str) -> bool {
        self.paths.contains(segment_directory(relative).unwrap_or(relative))
            || sidecar_owner(relative).is_some_and(|owner| self.paths.contains(&owner))
    }
}

/// The directory of the index segment that a file belongs to.
fn segment_directory(relative: &str) -> Option<&str> {
    let (end, _) = relative.match_indices('/').nth(1).filter(|_| relative.starts_with(INDICES_DIR))?;
    Some(&relative[..end])
}

/// The same, or that of a sidecar.
pub(super) fn own_directory(relative: &str) -> Option<&str> {
    segment_directory(relative).or_else(|| sidecar_owner(relative).and(relative.rsplit_once('/')).map(|(up, _)| up))
}

/// Whether a file is of a kind that Lance writers leave behind when a commit fails. Anything else is someone's own.
pub(super) fn looks_like_table_file(relative: &str) -> bool {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    match relative.split('/').collect::<Vec<_>>().as_slice() {
        [DATA_DIR, name] => name.ends_with(".lance"),
        [DATA_DIR, _, _] => sidecar_owner(relative).is_some(),
        [DELETIONS_DIR, name] => {
            name.strip_suffix(".arrow").or(name.strip_suffix(".bin")).is_some_and(|stem| stem.split('-').all(is_number))
        }
        [TRANSACTIONS_DIR, name] => {
            let parts = name.strip_suffix(".txn").and_then(|stem| stem.split_once('-'));
            parts.is_some_and(|(read_version, id)| is_number(read_version) && is_uuid(id))
        }
        [INDICES_DIR, segment, _, ..] => is_uuid(segment),
        _ => false,
    }
}

pub(super) fn is_uuid(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok()
}
