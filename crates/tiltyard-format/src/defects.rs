//! What faulty Lance releases left in manifests that are otherwise well formed.

use std::collections::BTreeSet;

use crate::manifest::{LEGACY_FILE_VERSION, version_of};
use crate::{Manifest, Result};

impl Manifest {
    /// How this version contradicts itself, if it does. A change on top of it could hit other rows or columns than
    /// it means.
    pub fn contradiction(&self) -> Result<Option<String>> {
        if let Some(id) = self.fragments.repeated_id() {
            return Ok(Some(format!("two fragments have the id {id}")));
        }
        // The faults below were mended while every table still named the legacy format.
        if self.data_format.as_ref().is_some_and(|format| format.version != LEGACY_FILE_VERSION) {
            return Ok(None);
        }
        let table_version = self.file_version()?;
        for fragment in self.fragments.iter() {
            let files = fragment.decode()?.files;
            if let Some(other) = files.iter().map(version_of).find(|version| *version != table_version) {
                return Ok(Some(format!("its data files are of two versions, {table_version} and {other}")));
            }
            let mut seen = BTreeSet::new();
            if let Some(id) = files.iter().flat_map(|file| &file.fields).find(|id| **id >= 0 && !seen.insert(**id)) {
                return Ok(Some(format!("two data files of fragment {} hold the field with id {id}", fragment.id())));
            }
        }
        Ok(None)
    }
}
