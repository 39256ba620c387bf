//! Deletions that cannot hit a later file of the same name.
//!
//! The directory is opened first, then the file is compared with its description, and then its name is removed from
//! the open directory. A drop removes a table's directories. So however long the last step is held up, it finds
//! nothing of a table that was created in the same place meanwhile.

use std::path::Path as FsPath;

use async_trait::async_trait;
use object_store::{ObjectMeta, Result};
use tiltyard_commit::ConditionalDelete;

use crate::error::{self, if_present};
use crate::platform::Directory;
use crate::store::DELETE_BATCH;
use crate::{LocalStore, list, paths};

#[async_trait]
impl ConditionalDelete for LocalStore {
    async fn delete_if_match(&self, file: &ObjectMeta) -> tiltyard_commit::Result<()> {
        self.delete_all_if_match(std::slice::from_ref(file)).await
    }

    async fn delete_all_if_match(&self, files: &[ObjectMeta]) -> tiltyard_commit::Result<()> {
        let mut files: Vec<_> = files.iter().map(|file| (file.location.parent(), file)).collect();
        files.sort_by(|(one, _), (other, _)| one.cmp(other));
        for siblings in files.chunk_by(|(one, _), (other, _)| one == other) {
            for batch in siblings.chunks(DELETE_BATCH) {
                let Some((Some(directory), _)) = batch.first() else { continue };
                let directory = paths::resolve(directory);
                let batch: Vec<ObjectMeta> = batch.iter().map(|(_, file)| ObjectMeta::clone(file)).collect();
                self.run(move |store| store.remove_unchanged(&directory, &batch)).await?;
            }
        }
        Ok(())
    }
}

impl LocalStore {
    fn remove_unchanged(&self, directory: &FsPath, files: &[ObjectMeta]) -> Result<()> {
        let opened = if_present(Directory::open(directory)).map_err(|cause| error::failed("open", directory, cause))?;
        let Some(opened) = opened else { return Ok(()) };
        let removed = files.iter().try_for_each(|file| {
            // By path, as a listing does it. If that leads to another directory by now, the open one is empty.
            let path = paths::resolve(&file.location);
            if list::describe_if_present(file.location.clone(), &path)?.is_some_and(|now| is_unchanged(file, &now)) {
                let removed = if_present(self.disk.remove_file_in(&opened, &path));
                removed.map_err(|cause| error::failed("remove", &path, cause))?;
            }
            Ok(())
        });
        removed.and(self.make_durable(directory))
    }
}

/// Only a file that may not be read has no e-tag.
fn is_unchanged(file: &ObjectMeta, now: &ObjectMeta) -> bool {
    file.e_tag == now.e_tag
        && (file.e_tag.is_some() || (file.size, file.last_modified) == (now.size, now.last_modified))
}
