//! The storage itself. Each request takes effect here at one instant.

use std::ops::Bound;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, Result};
use tiltyard_commit::CreateOnly;
use tiltyard_commit::format::names::VERSION_HINT;

use super::State;
use super::process::EPOCH;
use crate::log::Change;
use crate::rng::Rng;
use crate::scenario::Fault;

#[derive(Clone)]
pub(super) struct File {
    bytes: Bytes,
    modified: SystemTime,
    /// Never the same for two writes.
    generation: u64,
    /// Its place in a listing that has no order.
    shuffled: u64,
}

/// Where a listing has got to.
pub(super) type Cursor = (u64, Path);

pub(super) fn not_found(path: &Path) -> Error {
    Error::NotFound { path: path.to_string(), source: "404".into() }
}

impl State {
    fn describe(&self, path: &Path, file: &File) -> ObjectMeta {
        ObjectMeta {
            location: path.clone(),
            last_modified: file.modified.into(),
            size: file.bytes.len() as u64,
            e_tag: self.scenario.e_tags.then(|| file.generation.to_string()),
            version: None,
        }
    }

    pub(crate) fn get(&self, path: &Path) -> Result<(Bytes, ObjectMeta)> {
        let file = self.files.get(path).ok_or_else(|| not_found(path))?;
        Ok((file.bytes.clone(), self.describe(path, file)))
    }

    /// Returns the ETag.
    pub(crate) fn put(&mut self, path: &Path, bytes: Bytes, create_only: bool) -> Result<Option<String>> {
        match self.scenario.create_only {
            CreateOnly::Unsupported if create_only => return Err(Error::NotSupported { source: "501".into() }),
            CreateOnly::Honoured if create_only && self.files.contains_key(path) => {
                return Err(Error::AlreadyExists { path: path.to_string(), source: "412".into() });
            }
            _ => {}
        }
        let generation = self.tick();
        self.note(format_args!("    + {path}"));
        self.log.changes.push(Change { at: generation, path: path.clone(), contents: Some(bytes.clone()) });
        let shuffled = match self.files.get(path) {
            _ if self.scenario.ordered_listing => 0,
            Some(earlier) => earlier.shuffled,
            None => Rng::new(generation).next(),
        };
        let modified = SystemTime::UNIX_EPOCH + EPOCH + self.now();
        self.files.insert(path.clone(), File { bytes, modified, generation, shuffled });
        Ok(self.scenario.e_tags.then(|| generation.to_string()))
    }

    pub(super) fn copy(&mut self, from: &Path, to: &Path, create_only: bool) -> Result<()> {
        self.put(to, self.get(from)?.0, create_only).map(drop)
    }

    /// Every file below `directory`, at one instant.
    pub(crate) fn below(&self, directory: &Path) -> Vec<(ObjectMeta, Bytes)> {
        let files = self.files.iter().filter(|(path, _)| path.prefix_matches(directory));
        files.map(|(path, file)| (self.describe(path, file), file.bytes.clone())).collect()
    }

    /// Whether nothing else has ever been at `path`.
    pub(crate) fn was_first_in(&self, path: &Path) -> bool {
        self.log.changes.iter().all(|change| change.path != *path || change.contents.is_some())
    }

    pub(crate) fn delete(&mut self, path: &Path) {
        if self.files.remove(path).is_some() {
            let at = self.tick();
            self.note(format_args!("    - {path}"));
            self.log.changes.push(Change { at, path: path.clone(), contents: None });
        }
    }

    /// One page of the files below `directory`. Files can come and go between pages.
    pub(super) fn list(&mut self, directory: &Path, after: Option<&Cursor>) -> (Vec<ObjectMeta>, Option<Cursor>) {
        if !self.scenario.ordered_listing {
            self.count(Fault::UnorderedListing);
        }
        let prefix = directory.as_ref();
        let mut files: Vec<(&Path, &File)> = (self.files.range((Bound::Excluded(directory), Bound::Unbounded)))
            .take_while(|(path, _)| path.as_ref().starts_with(prefix))
            .filter(|(path, _)| prefix.is_empty() || path.as_ref()[prefix.len()..].starts_with('/'))
            .filter(|(path, file)| after.is_none_or(|(shuffled, last)| (file.shuffled, *path) > (*shuffled, last)))
            .collect();
        files.sort_by_key(|(_, file)| file.shuffled);
        let more = files.len() > self.scenario.page_size;
        files.truncate(self.scenario.page_size);
        let cursor = files.last().filter(|_| more).map(|(path, file)| (file.shuffled, Path::clone(path)));
        (files.into_iter().map(|(path, file)| self.describe(path, file)).collect(), cursor)
    }

    /// Version hints are the only files that are written without a sync. Each may be lost, torn or an earlier one.
    pub(super) fn lose_unsynced_data(&mut self) {
        let hints = self.files.keys().filter(|path| path.filename() == Some(VERSION_HINT));
        for hint in hints.cloned().collect::<Vec<_>>() {
            let writes = self.log.changes.iter().filter(|change| change.path == hint);
            let writes: Vec<Bytes> = writes.filter_map(|change| change.contents.clone()).collect();
            let mut left = writes[self.rng.index(writes.len())].clone();
            if self.rng.percent(30) {
                left.truncate(self.rng.index(left.len() + 1));
            }
            self.delete(&hint);
            if self.rng.percent(70) {
                drop(self.put(&hint, left, false));
            }
        }
    }
}
